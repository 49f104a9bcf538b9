"""Find the user's modules that code imports, transitively and without executing any of them."""

import dis
import os
import sys
import sysconfig
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec
from pathlib import Path
from types import CodeType

from drive_il.storage.package import PACKAGE_DIRECTORY

_LIBRARY_DIRECTORY_NAMES = {"site-packages", "dist-packages"}
_LIBRARY_PACKAGES = {"drive_il", "timm", "torch", "torchvision"}  # even if a setting names them
_LIBRARY_ROOTS = (
    PACKAGE_DIRECTORY,
    Path(sysconfig.get_path("stdlib")),
    *map(Path, ("/dev", "/etc", "/proc", "/sys", "/usr/share")),
)


class Scope:
    """The set of user files: all but those of Python, drive_il, libraries and the system.

    Args:
        modules: Modules that define the user's code. Their top-level packages count as user code
            even when they are installed in `site-packages`, except `_LIBRARY_PACKAGES`.
    """

    def __init__(self, modules: Iterable[str]) -> None:
        packages = {name.partition(".")[0] for name in modules}
        specs = map(_find_top_level, packages - sys.stdlib_module_names - _LIBRARY_PACKAGES)
        self._roots = [path for spec in specs if spec for path in get_locations(spec)]

    def __contains__(self, path: Path) -> bool:
        if any(map(path.is_relative_to, self._roots)):
            return True
        is_installed = not _LIBRARY_DIRECTORY_NAMES.isdisjoint(path.parts)
        return not (is_installed or any(map(path.is_relative_to, _LIBRARY_ROOTS)))


def normalize_path(path: str | bytes | os.PathLike[str]) -> Path:
    """Make `path` absolute without resolving symbolic links, as the import system does."""
    return Path(os.path.normpath(Path(os.fsdecode(path)).absolute()))


def get_locations(spec: ModuleSpec) -> list[Path]:
    """Return a package's directories, or a module's file."""
    origin = [spec.origin] if spec.has_location and spec.origin else []
    return [normalize_path(path) for path in spec.submodule_search_locations or origin]


def find_module_files(name: str, directory: Path | None = None) -> Iterator[Path]:
    """Yield the files that `import name` executes. `directory` anchors a relative import."""
    search_path = None if directory is None else [str(directory)]
    for part in filter(None, name.split(".")):
        is_top_level = search_path is None
        spec = _find_top_level(part) if is_top_level else PathFinder.find_spec(part, search_path)
        if spec is None:
            return
        if spec.has_location and spec.origin:
            yield normalize_path(spec.origin)
        search_path = list(spec.submodule_search_locations or ())


def find_imported_files(code: CodeType) -> Iterator[Path]:
    """Yield the files named by the import statements of `code` and of its nested functions."""
    parents = normalize_path(code.co_filename).parents
    for block in walk_code(code):
        instructions = [op for op in dis.get_instructions(block) if op.opname != "EXTENDED_ARG"]
        for index, instruction in enumerate(instructions):
            if instruction.opname != "IMPORT_NAME":
                continue
            level, members = instructions[index - 2].argval, instructions[index - 1].argval
            directory = parents[min(level, len(parents)) - 1] if level else None
            for member in members or [""]:  # a member may be a submodule
                yield from find_module_files(f"{instruction.argval}.{member}", directory)


def follow_imports(paths: Iterable[Path], scope: Scope, roots: Sequence[Path] = ()) -> set[Path]:
    """Return `roots`, the `paths` in `scope`, and every file in `scope` that these import."""
    visited, pending = set[Path](), [*roots, *(path for path in paths if path in scope)]
    while pending:
        if (path := pending.pop()) in visited or not path.is_file():
            continue
        visited.add(path)
        if path.suffix == ".py":
            # A module that does not compile imports nothing; executing it reports the error.
            with suppress(SyntaxError), warnings.catch_warnings(action="ignore"):
                code = compile(path.read_bytes(), path, "exec", dont_inherit=True)
                pending += [file for file in set(find_imported_files(code)) if file in scope]
    return visited


def walk_code(code: CodeType) -> Iterator[CodeType]:
    """Yield `code` and every code object nested in it, depth first."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from walk_code(constant)


def _find_top_level(name: str) -> ModuleSpec | None:
    with suppress(ImportError, ValueError):  # ValueError: a loaded module has no `__spec__`
        return None if name == "__main__" else find_spec(name)
    return None
