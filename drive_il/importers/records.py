"""The interface between a log format and the importer."""

import math
from collections.abc import Callable, Iterator
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple

from drive_il.config.log import LogOptions
from drive_il.runtime.errors import DataError

MAX_RECORDS = 10_000_000
LABEL_COLUMN_OPTIONS = ("steering_column", "throttle_column", "time_column", "speed_column")
TABLE_OPTIONS = (
    *LABEL_COLUMN_OPTIONS,
    *("image_column", "left_column", "right_column", "image_directory", "image_match"),
)


class Record(NamedTuple):
    """One time step of a log."""

    location: str  # for messages: the file, and the line or record
    name: str  # of its first image, as the log has it
    images: tuple[str, ...]  # paths of the centre, and perhaps left and right image; empty: missing
    steering: float  # in the log's unit
    position: int  # in the log, in frames
    time_s: float = math.nan
    ticks: float = math.nan  # a time whose unit the log does not give
    speed_mps: float = math.nan
    has_no_throttle: bool = False
    session: str = ""  # records of different sessions are never in one drive
    header_index: int = 0  # how many times the table's header has changed
    camera: str = ""  # in a table with a row for each camera, the cell that names it
    throttle: float = math.nan  # in the log's unit
    log_index: int = 0  # among the logs of a directory; each has its own clock
    unlabelled_path: str = ""  # the centre image's path without the labels in its name


class Note(NamedTuple):
    """A sentence for the user on what a reader chose or assumed."""

    text: str


class NotALogError(DataError):
    """A table has no identifiable steering or images, so another one may be the log."""


class Skip(StrEnum):
    """The reason that a record is not imported. The values are keys in `dataset.json`."""

    DAMAGED = "damaged records"
    MISSING_IMAGE = "missing images"
    EMPTY_IMAGE = "empty images"
    UNREADABLE_IMAGE = "cut or unreadable images"
    OTHER_SIZE = "images of another size"
    DELETED = "deleted records"
    MODEL_DRIVEN = "frames that a model drove"
    EMPTY_CATALOG = "empty or missing catalogs"
    REPEATED = "repeated rows"
    OTHER_CAMERA = "other cameras' rows without a centre image"
    UNSELECTED_SIZE = "images of a size that was not selected"
    UNLABELLED = "frames without steering"
    NO_FRAME = "rows without a video frame"

    @property
    def is_lost_demonstration(self) -> bool:
        """Whether this reason is data loss, which counts towards `--max-lost`."""
        return self in (
            Skip.DAMAGED,
            Skip.MISSING_IMAGE,
            Skip.EMPTY_IMAGE,
            Skip.UNREADABLE_IMAGE,
            Skip.OTHER_SIZE,
            Skip.NO_FRAME,
        )


class FormatDefaults(NamedTuple):
    """The camera and car that are assumed for a format, unless the user overrides them."""

    hfov_deg: float
    height_m: float
    pitch_deg: float
    bonnet_fraction: float  # of the frame's height
    wheelbase_m: float
    wheel_angle_deg: Callable[[float], float]  # at full lock, from the log's value for it
    rate_hz: float
    speed_mps: float
    side_cameras_m: float = 0.0
    is_estimate: bool = True  # False: the camera is known, not only typical of the format


Entries = Iterator[Record | Skip | Note]


class LogFormat(NamedTuple):
    """A log format: an entry of `registry.FORMATS`."""

    recognize: Callable[[Path, LogOptions], bool]  # takes a file or a directory
    # The second path is a temporary directory, for images that are decoded from a container.
    read: Callable[[Path, LogOptions, Path], Entries]
    defaults: FormatDefaults
    full_lock: float | None  # the logged steering at full lock; None requires --full-lock
    positive: str | None  # the direction of positive steering; None requires --positive
    wheel_angle_follows_lock: bool = False  # `defaults.wheel_angle_deg` holds for any full lock
    unit_hint: str = ""  # for the error that asks for --full-lock
    options: tuple[str, ...] = ()  # the `LogOptions` fields that only some formats accept
    is_fallback: bool = False  # ignored in a directory that has a tub or a table of image paths
    has_stills: bool = False  # the images are separate shots, not consecutive frames
