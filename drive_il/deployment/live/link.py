"""The interface between a live simulator's protocol and the driving loop."""

import math
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from drive_il.config.camera import Camera
from drive_il.config.live import LiveOptions
from drive_il.geometry.bicycle import Bicycle
from drive_il.runtime.errors import DataError, InputError

MAX_MESSAGE_BYTES = 4 * 1024**2
POLL_INTERVAL_S = 0.1


class Telemetry(NamedTuple):
    """One frame, and the car's state."""

    image: bytes  # the content of an image file
    speed_mps: float
    time_s: float  # the simulator's clock, or else `received_s`
    received_s: float  # `time.perf_counter()` when the message had arrived
    is_reset: bool  # the first frame of a connection, or after the car was moved
    offset_m: float = math.nan  # from the path; NaN if the simulator does not report it
    is_intervention: bool = False


@dataclass
class LinkStats:
    """Counts of connections, and of the messages that the policy did not answer."""

    connections: int = 0
    stale_frames: int = 0  # a newer frame had already arrived
    unreadable_messages: int = 0

    def count_unreadable(self, cause: str) -> None:
        """Count a message that is skipped, and report the first one's `cause`."""
        if not self.unreadable_messages:
            print_status(f"skipping an unreadable message: {cause:.200}")
        self.unreadable_messages += 1

    @contextmanager
    def skip_unreadable(self) -> Iterator[None]:
        """Suppress and count the errors that parsing a malformed message raises."""
        try:
            yield
        except InputError:
            raise
        except (ValueError, TypeError, LookupError, OverflowError, RecursionError) as error:
            self.count_unreadable(f"{type(error).__name__}: {error}")


class Link(Protocol):
    """The connection to a simulator. It is re-established when it is lost."""

    stats: LinkStats

    def receive_telemetry(self) -> Telemetry | None:
        """Return the newest frame, or None if none arrives in about `POLL_INTERVAL_S`."""

    def send_controls(self, steering: float, throttle: float) -> None:
        """Answer the last frame. Both values are in [-1, 1], and a negative throttle brakes."""


class Rig(NamedTuple):
    """The simulator's camera and car, at the scale of the world that the policy was trained in."""

    camera: Camera | None  # the policy's, if it states one
    car: Bicycle
    scale: float = 1.0  # metres in the policy's world, per metre of `Telemetry`
    frame_size: tuple[int, int] | None = None  # (H, W); None if the policy takes any size


class LiveSimulator(NamedTuple):
    """A live simulator: an entry of `registry.SIMULATORS`."""

    # From the policy's camera and car, each None if the policy does not state it.
    select_rig: Callable[[Camera | None, Bicycle | None], Rig]
    open_link: Callable[[LiveOptions, Rig], AbstractContextManager[Link]]
    log_format: str  # the key in `importers.registry.FORMATS` of the simulator's own logs
    option_defaults: Mapping[str, Any]  # of `port`, and of the options that only it accepts


def parse_finite(value: Any) -> float:
    """Return `value` as a float. Raise `ValueError` if it is not finite."""
    if not math.isfinite(number := float(value)):
        raise ValueError(f"{value!r} is not finite")
    return number


def create_size_error() -> DataError:
    """Return the error for a message that exceeds `MAX_MESSAGE_BYTES`."""
    return DataError(f"the simulator sent a message of over {MAX_MESSAGE_BYTES // 1024**2} MiB")


def print_status(message: str) -> None:
    """Write one line to standard error."""
    print(f"drive-il: {message}", file=sys.stderr, flush=True)
