"""The user's track, code and data files that are sent to a worker with a trial."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import chdir, contextmanager
from dataclasses import dataclass
from pathlib import Path

from drive_il.pipeline.fingerprints.user_code import Fingerprint
from drive_il.runtime.errors import DataError
from drive_il.storage.package import hash_file

MAX_FILE_BYTES = 16 * 1024**2  # each queued trial holds its files in the scheduler's memory

Relocate = Callable[[Path], Path]  # from a path on the client to the path on this machine


@dataclass(frozen=True)
class TrialFiles:
    """The hashes of all files that a trial reads, and the contents of the small ones."""

    fingerprint: Fingerprint
    contents: dict[Path, bytes]  # of the files of up to `MAX_FILE_BYTES`
    working_directory: Path  # the client's, against which its code opens relative paths

    @classmethod
    def pack(cls, fingerprint: Fingerprint) -> "TrialFiles":
        """Read the files in `fingerprint`, on the client."""
        paths = (path for path in fingerprint.files if path.stat().st_size <= MAX_FILE_BYTES)
        return cls(fingerprint, {path: path.read_bytes() for path in paths}, Path.cwd())

    def get_portable_name(self, path: Path) -> str:
        """Return `path` relative to the files' common directory, so that they can be moved."""
        directory = os.path.commonpath([file.parent for file in (path, *self.fingerprint.files)])
        return path.relative_to(directory).as_posix()

    @contextmanager
    def unpack(self, directory: Path) -> Iterator[Relocate]:
        """Use the client's files where this machine has them all, else copies in `directory`."""
        if not self.fingerprint.files:
            yield Path
            return

        def relocate(path: Path) -> Path:
            return directory / path.relative_to(path.anchor) if needs_copies else path

        missing = [p for p, digest in self.fingerprint.files.items() if not _has_digest(p, digest)]
        for path in missing:
            if path not in self.contents:
                raise DataError(
                    f"{path} is missing or differs on the worker, and a file of over "
                    f"{MAX_FILE_BYTES:,} bytes is not sent; copy it to that path"
                )
        if needs_copies := bool(missing) or not self.working_directory.is_dir():
            relocate(self.working_directory).mkdir(parents=True)
            for path in self.fingerprint.files:
                relocate(path).parent.mkdir(parents=True, exist_ok=True)
                if path in self.contents:
                    relocate(path).write_bytes(self.contents[path])
                else:
                    relocate(path).symlink_to(path)
        sys_path = list(sys.path)
        sys.path += [str(relocate(entry)) for entry in self.fingerprint.import_paths]
        try:
            with chdir(relocate(self.working_directory)):
                yield relocate
        finally:
            sys.path[:] = sys_path

    def require_same(self, actual: Fingerprint, relocate: Relocate) -> None:
        """Raise unless the code, as imported on this machine, used the client's file contents."""
        expected = self.fingerprint
        outputs = {*expected.written_files, *map(relocate, expected.written_files)}
        for path, digest in actual.files.items():
            if digest not in expected.files.values() and path not in outputs:
                raise DataError(f"{path} on the worker differs from the client's file")
        for path, digest in expected.files.items():
            if digest not in actual.files.values() and not _has_digest(path, digest):
                raise DataError(
                    f"{path} is not read on the worker; open it by a relative path, "
                    "or copy it to that path"
                )


def _has_digest(path: Path, digest: str) -> bool:
    return os.access(path, os.R_OK) and path.is_file() and hash_file(path) == digest
