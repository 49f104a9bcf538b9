"""Fingerprint the dependencies of a user's expert and backbone, for `--resume` and studies."""

import inspect
import sys
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from importlib import invalidate_caches
from pathlib import Path
from typing import NamedTuple

from torch import nn

from drive_il.config.user_code import Source, get_source_name, is_user_code, unload_sources
from drive_il.pipeline.fingerprints.callables import CallableHasher
from drive_il.pipeline.fingerprints.imports import (
    Scope,
    find_module_files,
    follow_imports,
    get_locations,
    normalize_path,
)
from drive_il.pipeline.fingerprints.tracing import Trace, record_file_access
from drive_il.storage.package import hash_file


class Fingerprint(NamedTuple):
    """Digests of the inputs that user code depends on."""

    files: dict[Path, str]  # digests of modules, and of the data files that they read
    values: dict[str, str]  # digests of the parts of callables, keyed by description
    written_files: list[Path]  # logs and caches, which are not inputs
    import_paths: list[Path]  # the entries of `sys.path` that contain `files`


class UserCode:
    """A context manager that reimports user code, and unloads it on exit.

    A cached module would not reflect an edit, nor open its data files again.

    Args:
        sources: The value of each setting that may refer to user code.
    """

    def __init__(self, sources: Mapping[str, Source]) -> None:
        self._sources = {name: value for name, value in sources.items() if is_user_code(value)}
        self._files = set[Path]()

    def __enter__(self) -> "UserCode":
        if self._sources:
            unload_sources()
            invalidate_caches()
        self._sys_path, self._loaded_modules = list(sys.path), set(sys.modules)
        self._trace = Trace(Scope(map(_get_module_name, self._sources.values())))
        return self

    def __exit__(self, *_: object) -> None:
        if self._sources:
            self._unload_modules()
            unload_sources()
            sys.path[:] = self._sys_path

    def trace_files(self) -> AbstractContextManager[None]:
        """Return a context that records file access. Import and first call the code inside it."""
        return record_file_access(self._trace) if self._sources else nullcontext()

    def compute_fingerprint(self) -> Fingerprint:
        """Hash the code's modules, data files and values.

        Call it after `trace_files`, because the code may extend `sys.path` or fill a cache.
        """
        trace, hasher = self._trace, CallableHasher(self._trace.scope)
        scripts, modules, values = [], set(trace.executed), dict[str, str]()
        for setting, source in self._sources.items():
            if not isinstance(source, str):
                parts = hasher.hash_callable(source)
                values |= {f"the {setting}'s {part}": digest for part, digest in parts.items()}
            elif (location := source.rpartition(":")[0]).endswith(".py"):
                scripts.append(Path(location).expanduser().resolve())
            else:
                modules.update(find_module_files(location))
        self._files = follow_imports(modules | hasher.module_files, trace.scope, scripts)
        paths = sorted(self._files | set(filter(Path.is_file, trace.read - trace.written)))
        directories = map(normalize_path, sys.path)
        import_paths = [d for d in directories if any(f.is_relative_to(d) for f in self._files)]
        files = {path: hash_file(path) for path in paths}
        return Fingerprint(files, values, sorted(filter(Path.exists, trace.written)), import_paths)

    def _unload_modules(self) -> None:
        """Unload the user's packages that were first imported in this context."""
        files, packages = self._files | self._trace.executed, set[str]()
        for name in sys.modules.keys() - self._loaded_modules:
            spec = inspect.getattr_static(sys.modules[name], "__spec__", None)
            if spec and "." not in name:
                roots = get_locations(spec)
                suffixes = {f.suffix for f in files if any(map(f.is_relative_to, roots))}
                if suffixes == {".py"}:  # an extension module cannot be imported twice
                    packages.add(name)
        for name in [name for name in sys.modules if name.partition(".")[0] in packages]:
            del sys.modules[name]


def _get_module_name(source: Source) -> str:
    """Return the module that defines `source`; "" for a script or an `nn.Module` instance."""
    if isinstance(source, partial):
        return _get_module_name(source.func)
    location = get_source_name(source).rpartition(":")[0]
    return "" if isinstance(source, nn.Module) or location.endswith(".py") else location
