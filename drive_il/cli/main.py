"""The entry point. It maps errors and signals to one line on standard error and an exit status."""

import errno
import json
import os
import signal
import sys
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from drive_il.runtime.errors import DriveILError
from drive_il.runtime.garbage_collection import tune_garbage_collector

_RESUME_HINT = "to continue, run the same command with --resume"
_DISK_FULL_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_SIGNAL_REPEAT_S = 2


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command in `argv`, which defaults to `sys.argv[1:]`.

    Returns:
        The exit status: 0 on success; 1 for a `DivergenceError`, or failed trials or checks; 2
        for bad input, an `OSError` or lack of memory; 128 + the signal number if interrupted.
    """
    tune_garbage_collector()
    os.environ.setdefault("OPENCV_LOG_LEVEL", "OFF")  # it logs each damaged image, without a path
    arguments = Namespace()
    with _handle_stop_signals() as signals:
        try:
            from drive_il.cli.parser import parse_arguments  # slow, so after the signal handlers

            arguments = parse_arguments(argv)
            return _run_command(arguments)
        except BaseException as error:
            # A library may convert the interrupt to another exception, especially during import.
            if signals or isinstance(error, KeyboardInterrupt):
                hint = f"; {_RESUME_HINT}" if "resume" in arguments else ""
                print(f"drive-il: stopped{hint}", file=sys.stderr)
                return 128 + (signals or [signal.SIGINT])[0]
            if not (isinstance(error, DriveILError | OSError) or _is_out_of_memory(error)):
                raise
            print(f"drive-il: error: {_describe_error(error, arguments)}", file=sys.stderr)
            return error.exit_status if isinstance(error, DriveILError) else 2


def _run_command(arguments: Namespace) -> int:
    from drive_il.cli.commands import COMMANDS

    result, text = COMMANDS[arguments.command](arguments)
    print(json.dumps(result, allow_nan=False) if arguments.json else text, flush=True)
    return 1 if result.get("failed") else 0


def _is_out_of_memory(error: BaseException) -> bool:
    text = str(error) if isinstance(error, RuntimeError) else ""  # the type that torch raises
    return isinstance(error, MemoryError) or "out of memory" in text or "allocate memory" in text


def _describe_error(error: BaseException, arguments: Namespace) -> str:
    if _is_out_of_memory(error):
        return "there is not enough memory; lower sim.cars, train.batch_size or the camera's size"
    if not isinstance(error, OSError) or not error.errno or error.errno < 0:
        return str(error)
    path, cause = error.filename or getattr(arguments, "out", None), os.strerror(error.errno)
    hint = ""
    if error.errno in _DISK_FULL_ERRNOS and "resume" in arguments:
        hint = f"; completed stages are saved. Free disk space and, {_RESUME_HINT}"
    return f"{path}: {cause}{hint}" if path else cause


@contextmanager
def _handle_stop_signals() -> Iterator[list[int]]:
    """Raise `KeyboardInterrupt` on SIGINT and SIGTERM, and yield the list of received signals.

    A timer raises it again every `_SIGNAL_REPEAT_S`, in case a library suppresses the exception.
    """
    received: list[int] = []

    def handle_signal(signum: int, _: object) -> None:
        received.append(signum)
        signal.setitimer(signal.ITIMER_REAL, _SIGNAL_REPEAT_S)
        if not isinstance(sys.exception(), KeyboardInterrupt | SystemExit | GeneratorExit):
            raise KeyboardInterrupt

    signums = (signal.SIGINT, signal.SIGTERM, signal.SIGALRM)
    previous_handlers = {signum: signal.signal(signum, handle_signal) for signum in signums}
    try:
        yield received
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        for signum, handler in previous_handlers.items():
            signal.signal(signum, handler)
