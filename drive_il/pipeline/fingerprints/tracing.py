"""Record the files that user code opens or executes, through Python's audit events."""

import inspect
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from traceback import walk_stack
from types import FrameType
from typing import Any

from drive_il.pipeline.fingerprints.imports import Scope, normalize_path

_WRITE_FLAGS = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND


@dataclass
class Trace:
    """The files in `scope` that user code has executed, read and written."""

    scope: Scope
    executed: set[Path] = field(default_factory=set)  # includes dynamic imports
    read: set[Path] = field(default_factory=set)
    written: set[Path] = field(default_factory=set)


# The trace, and the frames that were on the stack when it began.
_ACTIVE = ContextVar[tuple[Trace, set[FrameType]] | None]("active_trace", default=None)


@contextmanager
def record_file_access(trace: Trace) -> Iterator[None]:
    """Add to `trace` the files in its scope that user code accesses in this thread."""
    _install_hook()
    token = _ACTIVE.set((trace, {frame for frame, _ in walk_stack(inspect.currentframe())}))
    try:
        yield
    finally:
        _ACTIVE.reset(token)


@cache
def _install_hook() -> None:
    """An audit hook cannot be removed, so it is installed once, and only if user code runs."""
    sys.addaudithook(_handle_event)


def _handle_event(event: str, arguments: tuple[Any, ...]) -> None:
    if event not in ("open", "exec") or not (active := _ACTIVE.get()):
        return
    trace, outer_frames = active
    if event == "exec":
        name, paths = getattr(arguments[0], "co_filename", "<"), trace.executed
    else:
        name, paths = arguments[0], trace.written if arguments[2] & _WRITE_FLAGS else trace.read
    if isinstance(name, int) or os.fsdecode(name).startswith("<"):  # a descriptor, or no file
        return
    path = normalize_path(name)
    is_bytecode = path.suffix == ".pyc" or "__pycache__" in path.parts
    if not is_bytecode and path in trace.scope and _is_called_by_user(trace.scope, outer_frames):
        paths.add(path)


def _is_called_by_user(scope: Scope, outer_frames: set[FrameType]) -> bool:
    """Return False for a library's import-time accesses, and for those of `linecache`."""
    for frame, _ in walk_stack(inspect.currentframe()):
        if frame in outer_frames or frame.f_globals.get("__name__") == "linecache":
            return False
        name = frame.f_globals.get("__file__") or frame.f_code.co_filename
        if not name.startswith("<frozen") and normalize_path(name) in scope:
            return True
        if frame.f_code.co_name == "<module>":
            return False
    return False
