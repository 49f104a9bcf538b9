"""Atomic writes, and checks that keep the user's files from being overwritten or deleted."""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from drive_il.runtime.errors import ConfigError, DataError, DeviceError


def require_empty_directory(directory: Path, flag: str = "--out") -> None:
    """Raise `ConfigError` unless `directory`, the value of `flag`, is absent or empty."""
    if directory.exists() and not directory.is_dir():
        raise ConfigError(f"{directory} is a file; {flag} takes a new or empty directory")
    if directory.is_dir() and any(directory.iterdir()):
        raise ConfigError(f"{directory} is not empty; {flag} takes a new or empty directory")


def check_disk_space(directory: Path, required_bytes: int) -> None:
    """Raise `DeviceError` if the file system of `directory`, which need not exist, is too full."""
    existing = next(filter(Path.exists, (directory.resolve(), *directory.resolve().parents)))
    if required_bytes > (free_bytes := shutil.disk_usage(existing).free):
        required, free = f"{required_bytes / 1e9:.1f} GB", f"{free_bytes / 1e9:.1f} GB"
        raise DeviceError(f"the frames need {required}, but {existing} has {free} free")


def require_new_file(path: Path) -> None:
    """Raise `ConfigError` if `path` exists, even as a dangling symbolic link."""
    if os.path.lexists(path):
        raise ConfigError(f"{path} exists already, and will not be overwritten")


def find_unused_path(stem: str, *suffixes: str) -> Path:
    """Return the first of `stem`, `stem-2`, ... that is unused with all `suffixes`.

    The result is relative to the working directory, and has the first suffix.
    """
    stems = (f"{stem}{f'-{n}' * (n > 1)}" for n in count(1))
    endings = [suffix + partial for suffix in suffixes for partial in ("", ".partial")]
    unused = next(s for s in stems if not any(os.path.lexists(s + ending) for ending in endings))
    return Path(unused + suffixes[0])


def escape_csv_formula(text: str) -> str:
    """Prefix a quote to a CSV cell that a spreadsheet would evaluate as a formula."""
    return "'" + text if text.lstrip().startswith(("=", "+", "-", "@")) else text


def write_text(path: Path, text: str) -> None:
    """Write UTF-8 atomically, creating the parent directory. Lone surrogates are escaped."""
    path.parent.mkdir(exist_ok=True)
    write_bytes(path, text.encode(errors="backslashreplace"))


def write_bytes(path: Path, content: bytes) -> None:
    """Write `content` atomically."""
    with write_atomically(path) as partial_path:
        partial_path.write_bytes(content)


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path; atomically rename it to `path` on success, or else delete it."""
    if path.is_symlink():  # drive_il creates no links, so it is the user's
        raise DataError(f"{path} is a symbolic link, and will not be overwritten; move it")
    partial_path = get_partial_path(path)
    try:
        partial_path.touch(exist_ok=False)
    except FileExistsError:
        hint = "if that process was killed, delete the file"
        raise DataError(f"{partial_path} belongs to another process; {hint}") from None
    try:
        yield partial_path
        _sync_to_disk(partial_path)  # or after a power failure `path` could be incomplete
        partial_path.replace(path)
        _sync_to_disk(path.parent)
    finally:
        partial_path.unlink(missing_ok=True)


def get_partial_path(path: Path) -> Path:
    """Return the temporary path under which `path` is written."""
    return path.with_name(f"{path.name}.partial")


def remove_files(paths: Iterable[Path]) -> None:
    """Delete those `paths` that are regular files. A link or a directory is the user's."""
    for path in paths:
        if path.is_file() and not path.is_symlink():
            path.unlink()


def remove_empty_directory(directory: Path) -> None:
    """Delete `directory`, unless it is absent, is a symbolic link, or contains anything."""
    with suppress(OSError):
        directory.rmdir()


def _sync_to_disk(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
