"""Compiles kernel functions for the CPU. Numba is imported, and code is compiled, on first use."""

import threading
from collections.abc import Callable
from functools import cache, wraps
from pickle import UnpicklingError
from typing import Any

from drive_il.kernels.cache import prepare_cache_directory, set_cache_key
from drive_il.kernels.language import KERNEL_FUNCTIONS, kernel_function, load_cpu_variant

# Loops vectorize only if sums may be reordered, and if a division has no check that raises.
_FAST_OPTIONS = {"fastmath": True, "error_model": "numpy"}
_INLINE_OPTIONS = _FAST_OPTIONS | {"forceinline": True}
_registered: set[Callable[..., Any]] = set()
_lock = threading.Lock()


def compile_loop(function: Callable[..., None]) -> Callable[[int, int, int, Any], None]:
    """Return `loop(start, stop, slot, arguments)`, which calls `function` for each index."""

    def run_loop(start: int, stop: int, slot: int, arguments: Any) -> None:
        for index in range(start, stop):
            function(index, slot, arguments)

    return _compile(set_cache_key(run_loop, function))


def host_function[F: Callable[..., Any]](function: F) -> F:
    """Compile a kernel function for calls from Python, on NumPy arrays. It releases the GIL."""

    @cache
    def get_compiled() -> Callable[..., Any]:
        def call_function(*arguments: Any) -> Any:
            return function(*arguments)

        return _compile(set_cache_key(call_function, function))

    @wraps(function)
    def call_compiled(*arguments: Any) -> Any:
        return get_compiled()(*arguments)

    # Numba pickles the entry point's closure, and a function is pickled by its name.
    kernel_function(function).__qualname__ += ".__wrapped__"
    return call_compiled  # type: ignore[return-value]


def _create_overload(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *arguments, **keywords: load_cpu_variant(function)


def _compile(entry_point: Callable[..., Any]) -> Callable[..., Any]:
    with _lock:
        prepare_cache_directory()
        import numba.extending

        numba.config.reload_config()
        for function in KERNEL_FUNCTIONS:
            if function not in _registered:
                _registered.add(function)
                register = numba.extending.overload(function, _INLINE_OPTIONS, strict=False)
                register(_create_overload(function))
        dispatcher = numba.njit(nogil=True, cache=True, **_FAST_OPTIONS)(entry_point)

    def call_dispatcher(*arguments: Any) -> Any:
        try:
            return dispatcher(*arguments)
        except (EOFError, UnpicklingError):  # a cache file was truncated, as by a power failure
            dispatcher.recompile()
            return dispatcher(*arguments)

    return call_dispatcher
