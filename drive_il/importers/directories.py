"""Lists the visible files and subdirectories of a log's directory, in natural order."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from drive_il.importers.file_names import get_natural_key

MAX_DEPTH = 3  # of the subdirectories that are searched for logs and images
TABLE_SUFFIXES = (".csv", ".tsv", ".txt")
DOCUMENT_NAME = re.compile(r"(readme|licen[cs]e)\b", re.I)


def iterate_file_names(directory: Path, suffixes: tuple[str, ...] = ("",)) -> Iterator[str]:
    """Yield the names of the files with one of `suffixes`, in any letter case and any order."""
    try:
        entries = os.scandir(directory)
    except (NotADirectoryError, PermissionError, FileNotFoundError):
        return
    with entries:
        for entry in entries:
            name = entry.name
            if name.lower().endswith(suffixes) and name[0] != "." and entry.is_file():
                yield name


def list_file_names(directory: Path, suffixes: tuple[str, ...]) -> list[str]:
    """Return `iterate_file_names` in natural order."""
    return sorted(iterate_file_names(directory, suffixes), key=get_natural_key)


def list_subdirectories(directory: Path) -> list[Path]:
    """Return the subdirectories, without hidden ones and the metadata that macOS adds to a zip."""
    _, names, _ = next(os.walk(directory), ("", list[str](), []))
    visible = (name for name in names if not name.startswith((".", "__MACOSX")))
    return [directory / name for name in sorted(visible, key=get_natural_key)]


def walk_directories(directory: Path, depth: int = MAX_DEPTH) -> Iterator[Path]:
    """Yield `directory` and its descendants down to `depth`, each before its children."""
    yield directory
    for path in list_subdirectories(directory) if depth else ():
        yield from walk_directories(path, depth - 1)


def format_names(names: Sequence[object], limit: int = 5) -> str:
    """Join the first `limit` names for a message."""
    return ", ".join(map(str, names[:limit])) + ", …" * (len(names) > limit)
