"""Unpacks a zip or tar archive into a temporary directory, within limits and without links."""

import bz2
import gzip
import io
import lzma
import shutil
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import IO, Any, NamedTuple

from drive_il.importers.directories import DOCUMENT_NAME, iterate_file_names, list_subdirectories
from drive_il.runtime.errors import DataError, InputError
from drive_il.storage.files import check_disk_space

ARCHIVE_SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tbz2", ".tar.xz", ".txz")
MAX_MEMBERS = 2_000_000
MAX_PATH_DEPTH = 32
# The content may take this many bytes, plus this multiple of the archive's size.
FREE_BYTES, MAX_EXPANSION = 256 * 1024**2, 100

_BLOCK_BYTES = 4096  # the disk space of a small file or a directory
_MAX_HEADER_BYTES = 1024**2  # `tarfile` holds a member's extended headers in memory
_DECOMPRESSORS: dict[bytes, Callable[[Any], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
}
_DAMAGE_ERRORS = (
    *(zipfile.BadZipFile, tarfile.TarError, gzip.BadGzipFile, zlib.error, lzma.LZMAError),
    *(EOFError, ValueError, OverflowError, NotImplementedError, RecursionError),
    *(FileExistsError, NotADirectoryError, IsADirectoryError),  # a path is a file and a directory
)


class UnpackedSource(NamedTuple):
    """A source as a plain file or directory."""

    path: Path
    temporary_directory: Path  # deleted on exit; readers may add files
    notes: list[str]


@contextmanager
def unpack_source(source: Path) -> Iterator[UnpackedSource]:
    """Unpack `source` if it is an archive, a path inside one, or a directory of archives only.

    An `InputError` in the body names the archive, not the temporary directory.
    """
    with TemporaryDirectory(prefix="drive-il-") as name:
        directory = Path(name).resolve()
        content, notes = directory / "unpacked", list[str]()
        origin = next(filter(is_archive, (source, *source.parents)), None)
        if origin:
            _unpack_archive(origin, content, notes)
        elif archives := _list_only_archives(source):
            origin = source
            content.mkdir()
            for archive in archives:
                _unpack_archive(archive, target := directory / f"{archive.name}.content", notes)
                _skip_wrappers(target).rename(content / archive.name)
        path = _skip_wrappers(content / source.relative_to(origin)) if origin else source
        try:
            yield UnpackedSource(path, directory, notes)
        except InputError as error:
            error.args = (str(error).replace(str(content), str(origin)),)
            raise


def is_archive(path: Path) -> bool:
    """Return whether `path` is a file with the suffix of a zip or tar archive."""
    return path.name.lower().endswith(ARCHIVE_SUFFIXES) and path.is_file()


def _skip_wrappers(path: Path) -> Path:
    """Descend through the directories that hold nothing but one subdirectory."""
    while not any(iterate_file_names(path)) and len(children := list_subdirectories(path)) == 1:
        path = children[0]
    return path


def _list_only_archives(directory: Path) -> list[Path]:
    archives = []
    for name in iterate_file_names(directory):
        if is_archive(directory / name):
            archives.append(directory / name)
        elif not DOCUMENT_NAME.match(name):
            return []
    return [] if list_subdirectories(directory) else archives


class _Extractor:
    """Validates and writes the members of one archive."""

    def __init__(self, archive: Path, directory: Path) -> None:
        self.archive, self._directory = archive, directory
        self.link_count = self._member_count = self._total_bytes = 0
        self._max_bytes = FREE_BYTES + MAX_EXPANSION * archive.stat().st_size
        self._free_bytes = shutil.disk_usage(directory).free
        self._directories = {directory}

    def reserve_member(self, name: str, size: int) -> None:
        """Raise `InputError` if this member has an unsafe path, or exceeds a limit."""
        path = PurePosixPath(name.replace("\\", "/"))
        if path.is_absolute() or ".." in path.parts or len(path.parts) > MAX_PATH_DEPTH:
            raise self.create_error(f"has a member with the unsafe path {name!r:.100}")
        self._member_count += 1
        self._total_bytes += max(size, _BLOCK_BYTES)
        if self._member_count > MAX_MEMBERS:
            raise self.create_error(f"is over the limit of {MAX_MEMBERS:,} members")
        if self._total_bytes > self._max_bytes:
            raise self.create_error(f"expands beyond its limit of {self._max_bytes:,} bytes")
        if self._total_bytes > self._free_bytes:
            check_disk_space(self._directory, self._total_bytes)
            self._free_bytes = self._total_bytes

    def write_member(self, name: str, content: IO[bytes]) -> None:
        """Write a regular file that `reserve_member` has accepted."""
        path = self._directory / name.replace("\\", "/")
        if path.parent not in self._directories:
            self._total_bytes += _BLOCK_BYTES * len(path.relative_to(self._directory).parents)
            self._directories.add(path.parent)
            path.parent.mkdir(parents=True, exist_ok=True)
        with content, path.open("wb") as file:
            shutil.copyfileobj(content, file)

    def create_error(self, cause: str) -> DataError:
        """Return the error for an archive that is refused."""
        return DataError(
            f"{self.archive} {cause}; if you trust it, unpack it and import the result"
        )


class _LimitedReader(io.RawIOBase):
    """Raises `tarfile.ReadError` when more than `remaining_bytes` are read from `file`."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self.remaining_bytes = file, _MAX_HEADER_BYTES

    def read(self, size: int = -1) -> bytes:
        data = self._file.read(size)
        self.remaining_bytes -= len(data)
        if self.remaining_bytes < 0:
            raise tarfile.ReadError(f"a header is over the limit of {_MAX_HEADER_BYTES:,} bytes")
        return data


def _unpack_archive(archive: Path, directory: Path, notes: list[str]) -> None:
    directory.mkdir(parents=True)
    extractor = _Extractor(archive, directory)
    try:
        with archive.open("rb") as file:
            (_unpack_zip if file.peek(2).startswith(b"PK") else _unpack_tar)(file, extractor)
    except InputError:
        raise
    except (*_DAMAGE_ERRORS, OSError) as error:
        if not isinstance(error, _DAMAGE_ERRORS) and error.errno:  # bz2 sets no `errno`
            raise
        cause = getattr(error, "strerror", None) or error
        raise DataError(f"{archive} is damaged or incomplete ({cause}); copy it again") from None
    if extractor.link_count:
        count = extractor.link_count
        notes.append(f"Links and special files in {archive.name} are ignored: {count:,}.")


def _unpack_zip(file: IO[bytes], extractor: _Extractor) -> None:
    with zipfile.ZipFile(file) as archive:
        for member in archive.infolist():
            extractor.reserve_member(member.filename, member.file_size)
            if member.flag_bits & 1:
                raise extractor.create_error("is encrypted")
            # `zipfile` bounds the output of only these methods by the declared size.
            if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise extractor.create_error("uses a compression method other than Deflate")
        for member in archive.infolist():
            if stat.S_ISLNK(member.external_attr >> 16):
                extractor.link_count += 1
            elif not member.filename.endswith(("/", "\\")):
                extractor.write_member(member.filename, archive.open(member))


def _unpack_tar(file: io.BufferedReader, extractor: _Extractor) -> None:
    openers = (opener for magic, opener in _DECOMPRESSORS.items() if file.peek(6).startswith(magic))
    with next(openers, lambda plain: plain)(file) as stream:
        reader = _LimitedReader(stream)
        with tarfile.open(fileobj=reader, mode="r|", bufsize=2**16) as archive:
            while member := archive.next():
                extractor.reserve_member(member.name, member.size)
                reader.remaining_bytes = member.size + _MAX_HEADER_BYTES
                if member.isfile() and (content := archive.extractfile(member)):
                    extractor.write_member(member.name, content)
                elif not member.isdir():
                    extractor.link_count += 1
                reader.remaining_bytes = _MAX_HEADER_BYTES
                archive.members.clear()  # type: ignore[attr-defined]  # or memory grows
        stream.read(_MAX_HEADER_BYTES)  # the decompressor verifies its checksum at the end
