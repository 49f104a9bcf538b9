"""The location and the keys of Numba's on-disk cache of compiled code."""

import hashlib
import inspect
import os
import stat
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from drive_il.kernels.language import KERNEL_FUNCTIONS, load_cpu_variant

_CONSTANT_TYPES = int, float, tuple, np.generic


def set_cache_key[F: Callable[..., Any]](entry_point: F, function: Callable[..., Any]) -> F:
    """Name `entry_point` after `function` and a digest of all the code that it reaches.

    Numba names a cache file after the entry point, and invalidates it only when the entry point's
    own source file changes. It would otherwise load stale code after an upgrade.
    """
    digest = hashlib.sha256("".join(_describe_code(function, set())).encode()).hexdigest()
    entry_point.__qualname__ = f"{function.__name__}_{digest[:16]}"
    return entry_point


def _describe_code(function: Callable[..., Any], visited: set[Any]) -> Iterator[str]:
    visited.add(function)
    code = function.__code__
    yield repr((code.co_code, code.co_consts, code.co_names, function.__defaults__))
    yield _hash_module(function.__module__)  # for the field order of its named tuples
    if (variant := load_cpu_variant(function)) is not function:
        yield from _describe_code(variant, visited)
    for value in map(function.__globals__.get, code.co_names):
        if isinstance(value, _CONSTANT_TYPES):
            yield repr(value)
        elif isinstance(value, np.ndarray):  # Numba compiles a global array in as a constant
            yield repr((value.dtype, value.tolist()))
        elif callable(value) and value in KERNEL_FUNCTIONS and value not in visited:
            yield from _describe_code(value, visited)
        elif callable(value):  # such as an intrinsic
            yield _hash_module(getattr(value, "__module__", None))


@cache
def _hash_module(name: str | None) -> str:
    """Return a digest of the source of one of this package's modules, and "" for any other."""
    if not (name and name.startswith("drive_il.")):
        return ""
    return hashlib.sha256(Path(inspect.getfile(sys.modules[name])).read_bytes()).hexdigest()


@cache
def prepare_cache_directory() -> None:
    """Set `NUMBA_CACHE_DIR` to a temporary directory if none of Numba's locations is writable.

    Numba tries that variable, the package's `__pycache__`, and the user's cache directory. A
    read-only install that runs under a user id without a home directory has none of them.
    """
    home_cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    locations = [os.environ.get("NUMBA_CACHE_DIR"), Path(__file__).parent / "__pycache__"]
    if Path(home_cache).is_absolute():  # without a home, it is `~` in the working directory
        locations.append(home_cache)
    if not any(_is_writable(Path(location)) for location in locations if location):
        os.environ["NUMBA_CACHE_DIR"] = str(_create_private_directory())


def _is_writable(directory: Path) -> bool:
    try:
        directory.mkdir(parents=True, exist_ok=True)
    except OSError:
        return False
    return os.access(directory, os.W_OK)


def _create_private_directory() -> Path:
    """Numba unpickles its cache, so a directory that another user can write to is not reused."""
    directory = Path(tempfile.gettempdir(), f"drive-il-kernels-{os.getuid()}")
    directory.mkdir(mode=stat.S_IRWXU, exist_ok=True)
    status = directory.lstat()
    if (status.st_uid, status.st_mode) == (os.getuid(), stat.S_IFDIR | stat.S_IRWXU):
        return directory
    return Path(tempfile.mkdtemp(prefix="drive-il-kernels-"))
