"""Executors for trials: a pool of local processes, or a Dask cluster."""

import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from queue import SimpleQueue
from threading import Lock
from types import ModuleType

import cloudpickle

from drive_il.ablation.allocation import Allocation
from drive_il.ablation.directory import clear_scratch
from drive_il.ablation.process import run_pickled_trial
from drive_il.ablation.trial import Trial, TrialOutput
from drive_il.runtime.errors import ConfigError, DriveILError
from drive_il.runtime.processes import Worker

Submit = Callable[[Trial], Future[TrialOutput]]

CONNECT_TIMEOUT_S = 10


@contextmanager
def start_local_pool(allocations: Sequence[Allocation], scratch: Path) -> Iterator[Submit]:
    """Start a process per allocation, when a trial needs it. If it dies, only that trial fails."""
    workers, idle_indices, lock = dict[int, Worker[TrialOutput]](), SimpleQueue[int](), Lock()
    for index in range(len(allocations)):
        idle_indices.put(index)

    def execute(trial: Trial) -> TrialOutput:
        allocation = allocations[index := idle_indices.get()]
        try:
            with lock:  # it is held only to create the process, and not while that imports
                if is_closed:
                    raise CancelledError
                if index not in workers or not workers[index].is_alive():
                    with _hide_main_module():
                        workers[index] = Worker(run_pickled_trial, "spawn")
            trial = trial.copy_with(device=allocation.device, threads=allocation.thread_count)
            workers[index].submit(
                allocation.environment, cloudpickle.dumps(trial), scratch.absolute()
            )
            try:
                return workers[index].result()
            except DriveILError:
                raise
            except Exception:  # after a CUDA error, every later call in that process fails too
                workers[index].kill()
                raise
        finally:
            idle_indices.put(index)

    scratch.mkdir(exist_ok=True)
    pool, is_closed = ThreadPoolExecutor(len(allocations)), False
    try:
        yield lambda trial: pool.submit(execute, trial)
    finally:
        with lock:
            is_closed = True
            for worker in workers.values():
                worker.kill()
        pool.shutdown(cancel_futures=True)
        clear_scratch(scratch)


@contextmanager
def _hide_main_module() -> Iterator[None]:
    """Keep a spawned process from executing the user's script, which would start the study again.

    cloudpickle sends the script's functions and classes by value.
    """
    main, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = main


@contextmanager
def connect_cluster(address: str, threads: int | None) -> Iterator[Submit]:
    """Run trials through the Dask scheduler at `address`, with `threads` or its worker's."""
    try:
        from distributed import Client

        from drive_il.ablation.cluster import ClusterExecutor
    except ImportError:
        raise ConfigError('--scheduler needs Dask; in a clone: pip install ".[cluster]"') from None
    try:
        client = Client(address, timeout=CONNECT_TIMEOUT_S, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ConfigError(f"no Dask scheduler answers at {address}: {error}") from None
    with client:
        executor = ClusterExecutor(client)
        try:
            yield lambda trial: executor.submit(trial.copy_with(threads=threads))
        finally:
            executor.shutdown()
