"""Parallel maps on threads. Kernels, torch and NumPy release the GIL while they compute.

These threads block while they wait, so on busy cores they slow down in proportion. `openmp.py`
makes torch's own threads do the same.
"""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import cache

import cv2
import torch

from drive_il.runtime.openmp import limit_openmp_spinning
from drive_il.runtime.processes import iterate_results

MAX_PENDING_CALLS = 4
_MAX_POOL_THREADS = 1024  # they start on demand


class _ThreadState(threading.local):
    thread_count: int | None = None  # None: torch's count
    cancelled: threading.Event | None = None


_state = _ThreadState()


def get_thread_count() -> int:
    """Return the number of threads that the calling thread may keep busy."""
    return _state.thread_count or torch.get_num_threads()


def raise_if_cancelled() -> None:
    """Raise `CancelledError` in a call of `map_parallel` whose result is no longer needed."""
    if _state.cancelled and _state.cancelled.is_set():
        raise CancelledError


@contextmanager
def limit_library_threads(thread_count: int) -> Iterator[None]:
    """Run torch with `thread_count` threads, also in new threads, and OpenCV with one."""
    torch_threads, opencv_threads = torch.get_num_threads(), cv2.getNumThreads()
    torch.set_num_threads(thread_count)
    cv2.setNumThreads(1)
    try:
        yield
    finally:
        torch.set_num_threads(torch_threads)
        cv2.setNumThreads(opencv_threads)


def run_parts[T](function: Callable[[int, range], T], count: int, part_count: int) -> list[T]:
    """Divide `range(count)` evenly, and return `function(part_index, part)` for each part.

    There are at most `get_thread_count()` parts. The caller runs the first, and a persistent pool
    the others. `function` should not use torch, whose own threads would exceed that count.
    """
    part_count = max(1, min(part_count, count, get_thread_count()))
    bounds = [index * count // part_count for index in range(part_count + 1)]
    futures = [
        _get_pool().submit(function, index, range(bounds[index], bounds[index + 1]))
        for index in range(1, part_count)
    ]
    try:
        return [function(0, range(bounds[1])), *(future.result() for future in futures)]
    except BaseException:
        wait(futures)  # they may write to memory that the caller is about to reuse
        raise


def map_in_parts[T](function: Callable[[int], T], count: int) -> list[T]:
    """Return `list(map(function, range(count)))`, computed by `run_parts`."""
    parts = run_parts(lambda _, indices: list(map(function, indices)), count, count)
    return [result for part in parts for result in part]


@cache
def _get_pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(_MAX_POOL_THREADS, initializer=_initialize_thread, initargs=(1,))


os.register_at_fork(after_in_child=_get_pool.cache_clear)  # threads do not survive a fork


def _initialize_thread(thread_count: int, cancelled: threading.Event | None = None) -> None:
    _state.thread_count, _state.cancelled = thread_count, cancelled


@contextmanager
def map_parallel[T](
    function: Callable[[int], T], count: int, is_thread_safe: bool = True
) -> Iterator[Iterator[T]]:
    """Yield `map(function, range(count))`, computed on threads if it `is_thread_safe`.

    The calls share `get_thread_count()`. A long call should poll `raise_if_cancelled`, because
    leaving the context waits for it.
    """
    thread_count, cancelled = get_thread_count(), threading.Event()
    worker_count = max(1, min(count, thread_count)) if is_thread_safe else 1
    with limit_library_threads(thread_count // worker_count), limit_openmp_spinning():
        if worker_count == 1:
            yield map(function, range(count))
            return
        arguments = thread_count // worker_count, cancelled
        pool = ThreadPoolExecutor(worker_count, "drive-il", _initialize_thread, arguments)
        try:
            max_pending = MAX_PENDING_CALLS * worker_count
            yield iterate_results(lambda i: pool.submit(function, i), range(count), max_pending)
        finally:
            cancelled.set()
            pool.shutdown(cancel_futures=True)


@contextmanager
def prefetch_in_threads[T](
    function: Callable[[int], T], indices: range, thread_count: int
) -> Iterator[Iterator[T]]:
    """Yield `map(function, indices)`, prefetched by `thread_count` threads."""
    with ThreadPoolExecutor(thread_count, initializer=_initialize_thread, initargs=(1,)) as pool:
        yield iterate_results(lambda index: pool.submit(function, index), indices, thread_count + 2)


@contextmanager
def run_in_background[T](function: Callable[[T], None]) -> Iterator[Callable[[T], None]]:
    """Yield a proxy whose calls run in order on another thread. Their exceptions are re-raised."""
    pending: deque[Future[None]] = deque()

    def submit_call(argument: T) -> None:
        if len(pending) == MAX_PENDING_CALLS:
            pending.popleft().result()
        pending.append(pool.submit(function, argument))

    with ThreadPoolExecutor(1, initializer=_initialize_thread, initargs=(1,)) as pool:
        yield submit_call
        for future in pending:
            future.result()
