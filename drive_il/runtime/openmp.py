"""Keeps torch's OpenMP threads from spinning on cores that other processes need."""

import math
import os
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import torch

_WAIT_VARIABLES = "OMP_WAIT_POLICY", "GOMP_SPINCOUNT"
_PARALLEL_ELEMENT_COUNT = 2**17  # torch fills a smaller tensor on one thread
_is_active = threading.Event()


@contextmanager
def limit_openmp_spinning() -> Iterator[None]:
    """Make a waiting OpenMP thread block after 100 spins, unless the environment sets a policy.

    GNU OpenMP spins 300,000 times by default, and on busy cores that starves the thread which it
    waits for. It reads `_WAIT_VARIABLES` only when torch is imported. But it also spins just 100
    times while it has more threads than CPUs (see `GOMP_SPINCOUNT` in its manual), so this starts
    enough idle teams. They use no CPU time, and end with the context.
    """
    team_size = torch.get_num_threads()
    has_policy = any(name in os.environ for name in _WAIT_VARIABLES)
    if sys.platform != "linux" or team_size == 1 or has_policy or _is_active.is_set():
        yield
        return
    team_count = math.ceil(len(os.sched_getaffinity(0)) / (team_size - 1))
    is_done = threading.Event()

    def keep_team_alive() -> None:
        torch.ones(_PARALLEL_ELEMENT_COUNT)  # a thread's team lives as long as the thread
        is_done.wait()

    with ThreadPoolExecutor(team_count, "idle-openmp-team") as pool:
        try:
            _is_active.set()
            for _ in range(team_count):
                pool.submit(keep_team_alive)
            yield
        finally:
            _is_active.clear()
            is_done.set()
