"""The identity of the installed drive_il. Installs from git share a version, but not a source."""

import hashlib
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

PACKAGE_DIRECTORY = Path(__file__).parents[1]


class Package(NamedTuple):
    """The release number, and the SHA-256 digest of the source tree."""

    version: str
    digest: str

    def __str__(self) -> str:
        return f"{self.version} (source {self.digest[:8]})"


@cache
def get_package() -> Package:
    """Return the installed package. Cached, because a process runs the source that it imported."""
    return Package(version("drive-il"), hash_source_tree(PACKAGE_DIRECTORY))


def hash_source_tree(directory: Path) -> str:
    """Hash the modules and templates under `directory`, without bytecode or hidden files."""
    digest = hashlib.sha256()
    for path in sorted(directory.rglob("*")):
        name = path.relative_to(directory).as_posix()
        if path.suffix in (".py", ".jinja") and "/." not in f"/{name}":
            digest.update(f"{name} {hash_file(path)}\n".encode())
    return digest.hexdigest()


def hash_file(path: Path) -> str:
    """Return the hexadecimal SHA-256 digest of the file's content."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
