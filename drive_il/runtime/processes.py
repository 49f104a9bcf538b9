"""Worker processes that never outlive their parent."""

import multiprocessing
import os
import signal
import threading
import traceback
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from typing import Any, Self

from drive_il.runtime.errors import DeviceError

PROCESS_DIED_MESSAGE = "a worker process died, perhaps for lack of memory"


class Worker[T]:
    """A process that calls `function` on request, and can be killed at any time.

    `ProcessPoolExecutor` cannot: it hangs if a worker is killed while it sends a result.

    Args:
        function: It is pickled, unless the start method is `fork`.
        start_method: One of multiprocessing's.
    """

    def __init__(self, function: Callable[..., T], start_method: str) -> None:
        context: Any = multiprocessing.get_context(start_method)
        self.connection, child_connection = context.Pipe()
        self._process = context.Process(target=_serve_calls, args=(function, child_connection))
        self._process.start()
        child_connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    def is_alive(self) -> bool:
        """Return whether the process is running."""
        return self._process.is_alive()

    def kill(self) -> None:
        """Send SIGKILL, and wait for the process to exit."""
        self._process.kill()
        self._process.join()

    def submit(self, *arguments: Any) -> Self:
        """Queue a call, and return `self` as its future. `result` returns the results in order."""
        with suppress(ConnectionError):  # `result` reports it
            self.connection.send(arguments)
        return self

    def result(self) -> T:
        """Return the next result, or raise its exception; `DeviceError` if the process died."""
        try:
            result, error = self.connection.recv()
        except (EOFError, OSError):
            self.kill()
            raise DeviceError(
                f"{PROCESS_DIED_MESSAGE}; lower --jobs, threads or sim.cars"
            ) from None
        if error:
            raise error
        return result


def iterate_results[A, T](
    submit: Callable[[A], Future[T]], tasks: Iterable[A], max_pending: int
) -> Iterator[T]:
    """Yield the tasks' results in order, with at most `max_pending` submitted and not consumed."""
    pending: deque[Future[T]] = deque()
    for task in tasks:
        pending.append(submit(task))
        if len(pending) == max_pending:
            yield pending.popleft().result()
    while pending:
        yield pending.popleft().result()


def exit_with_parent() -> None:
    """Make this child process ignore Ctrl-C, which its parent handles, and exit when that dies."""

    def exit_when_ready(sentinel: int) -> None:
        wait([sentinel])
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    if parent := multiprocessing.parent_process():
        threading.Thread(target=exit_when_ready, args=[parent.sentinel], daemon=True).start()


def _serve_calls(function: Callable[..., Any], connection: Connection) -> None:
    exit_with_parent()
    with suppress(EOFError, ConnectionError):  # the parent has exited
        while True:
            arguments = connection.recv()
            try:
                reply: tuple[Any, Exception | None] = function(*arguments), None
            except Exception as error:
                error.add_note(f"In the worker process:\n{traceback.format_exc()}")
                reply = None, error
            connection.send(reply)
