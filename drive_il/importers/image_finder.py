"""Resolves the image paths of a log that has moved from the machine that wrote them."""

import re
import unicodedata
from collections import Counter
from functools import cache
from os.path import isfile
from pathlib import Path, PurePosixPath

from drive_il.data.images import IMAGE_SUFFIXES
from drive_il.runtime.errors import DataError

_DEFAULT_DIRECTORIES = [("IMG",), ("images",)]  # as path parts
_LAST_NUMBER = re.compile(r"0*(\d+)\D*$")


class ImageFinder:
    """Maps each directory in the log to one local directory, the first in which an image is found.

    So a missing image is never replaced by a file of the same name from another directory.

    Args:
        root: The log's directory.
        names_are_unique: Whether file names alone identify the images, so that several logged
            directories may map to one file.
        by_stem: Whether the logged names lack their suffix. An integer then also matches the only
            image whose name ends in that number, such as `frame_0007.jpg`.
    """

    def __init__(self, root: Path, names_are_unique: bool = False, by_stem: bool = False) -> None:
        self._root, self._names_are_unique = root, names_are_unique
        self._local_directories: dict[str, str] = {}
        self._logged_directories: dict[str, str] = {}
        self._get_candidates = cache(self._list_candidates)
        self._index_directory = cache(_index_directory)
        self._index_stems = cache(_index_stems) if by_stem else None
        self._join_root = cache(lambda directory: str(root / directory))

    def __call__(self, logged_path: str) -> str:
        """Return the local path of `logged_path`, or "" if the image does not exist."""
        directory, _, name = logged_path.replace("\\", "/").rpartition("/")
        resolved = self._local_directories.get(directory)
        for local in (resolved,) if resolved else self._get_candidates(directory):
            if path := self._find_file(local, name):
                self._local_directories[directory] = local
                if not self._names_are_unique and local != self._join_root(directory):
                    self._require_one_source(directory, path)
                return path
        return ""

    def _require_one_source(self, directory: str, path: str) -> None:
        if (other := self._logged_directories.setdefault(path, directory)) != directory:
            raise DataError(
                f"the log has images of one name in {other!r} and {directory!r}, but only "
                f"{path} exists; put each directory beside the log"
            )

    def _find_file(self, directory: str, name: str) -> str:
        if self._index_stems:
            stems = self._index_stems(directory)
            number = name.removesuffix(".0")  # as pandas writes an integer column with gaps
            file_name = stems.get(_normalize_name(name)) or stems.get(
                number.lstrip("0") or number[:1]
            )
            return f"{directory}/{file_name}" if file_name else ""
        if isfile(path := f"{directory}/{name}"):  # noqa: PTH113 - pathlib is 3 times slower
            return path
        path = f"{directory}/{self._index_directory(directory).get(_normalize_name(name), '')}"
        return path if Path(path).is_file() else ""

    def _list_candidates(self, directory: str) -> list[str]:
        """Return the directory as logged, or else ever shorter suffixes of it under the root."""
        path = PurePosixPath(directory)
        if path.parts and (self._root / path).is_dir() and not path.is_absolute():
            return [str(self._root / path)]
        parts = path.relative_to(path.anchor).parts
        suffixes = [parts[i:] for i in range(len(parts) + 1)] + _DEFAULT_DIRECTORIES
        absolute = [str(path)] * (path.is_absolute() and Path(directory).is_dir())
        return absolute + list(filter(None, map(self._resolve_under_root, suffixes)))

    def _resolve_under_root(self, parts: tuple[str, ...]) -> str:
        local = str(self._root)
        for part in parts:
            exists = Path(local, part).is_dir()
            name = part if exists else self._index_directory(local).get(_normalize_name(part))
            if not name or not Path(local := f"{local}/{name}").is_dir():
                return ""
        return local


def _index_directory(directory: str) -> dict[str, str]:
    """Index a directory by normalized name: Windows and macOS ignore case, and macOS uses NFD."""
    return {_normalize_name(path.name): path.name for path in Path(directory).iterdir()}


def _index_stems(directory: str) -> dict[str, str]:
    """Index a directory's images by normalized stem, and by its last number if that is unique."""
    files = _index_directory(directory).items()
    stems = {key.rpartition(".")[0]: n for key, n in sorted(files) if key.endswith(IMAGE_SUFFIXES)}
    numbers = [(m[1], name) for stem, name in stems.items() if (m := _LAST_NUMBER.search(stem))]
    counts = Counter(number for number, _ in numbers)
    return {number: name for number, name in numbers if counts[number] == 1} | stems


def _normalize_name(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
