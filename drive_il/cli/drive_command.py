"""The handler of `drive-il drive`."""

import signal
import sys
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout

from drive_il.cli import display
from drive_il.cli.arguments import CommandResult, read_layers, read_options
from drive_il.cli.policy_argument import load_any_policy_argument
from drive_il.config.live import LiveOptions
from drive_il.config.loading import build_settings
from drive_il.runtime.validation import validate_model
from drive_il.storage.files import require_empty_directory


def handle_drive(arguments: Namespace) -> CommandResult:
    """Steer a live simulator until a limit is reached or the user stops it."""
    settings = build_settings(*read_layers(arguments))
    options = validate_model(LiveOptions, read_options(arguments, LiveOptions))
    if arguments.record:
        require_empty_directory(arguments.record, "--record")

    from drive_il.deployment.live.registry import resolve_options

    options = resolve_options(options)

    from drive_il.deployment.live.driver import drive_simulator

    with redirect_stdout(sys.stderr):  # a user's callable may print
        policy = load_any_policy_argument(arguments, settings)
        with _defer_stop_signal() as has_signal:
            result = drive_simulator(policy, options, arguments.record, has_signal)
    return result, display.format_drive(result)


@contextmanager
def _defer_stop_signal() -> Iterator[Callable[[], bool]]:
    """Yield a function that tells whether SIGINT or SIGTERM has arrived.

    The drive then ends between two frames, and saves its recording. A second signal has its usual
    effect.
    """
    received: list[int] = []

    def restore_handlers() -> None:
        for signum, handler in previous_handlers.items():
            signal.signal(signum, handler)

    def handle_signal(signum: int, _: object) -> None:
        received.append(signum)
        restore_handlers()

    signums = signal.SIGINT, signal.SIGTERM
    previous_handlers = {signum: signal.getsignal(signum) for signum in signums}
    try:
        for signum in signums:
            signal.signal(signum, handle_signal)
        yield lambda: bool(received)
    finally:
        restore_handlers()
