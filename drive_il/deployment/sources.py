"""Frame readers for an image, a directory of images, a video, or any log that can be imported."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from drive_il.config.log import FrameOptions
from drive_il.data.images import (
    IMAGE_SUFFIXES,
    MAX_WHITE_LEVEL,
    decode_image,
    inspect_image,
    read_image_file,
)
from drive_il.data.video.reader import open_video
from drive_il.importers import ros
from drive_il.importers.archives import unpack_source
from drive_il.importers.directories import TABLE_SUFFIXES
from drive_il.importers.file_names import get_natural_key
from drive_il.importers.image_copy import VALID, copy_images
from drive_il.importers.importer import quantize_signatures
from drive_il.importers.log_reader import Log, read_log
from drive_il.importers.registry import FORMATS
from drive_il.importers.timeline import build_log_timelines
from drive_il.runtime.errors import DataError, InputError

IMAGES_PER_S = 15  # for the overlay video of a directory
_LOG_SUFFIXES = (*TABLE_SUFFIXES, *ros.SUFFIXES, ".json", ".catalog", ".yaml")


class Frame(NamedTuple):
    """One image, or one frame of a video."""

    name: str  # the file name, or for a video the time in seconds
    time_s: float  # since the first frame
    pixels: NDArray[np.uint8] | None  # (H, W, 3) RGB; None if missing or damaged
    starts_drive: bool = False  # the earlier frames are not its past


class Source(NamedTuple):
    """An open input, whose frames are decoded lazily."""

    name_column: str  # the CSV header for `Frame.name`
    frame_count: int  # 0 if unknown
    rate_hz: float
    frames: Iterator[Frame]
    size_note: str = ""  # appended to an error about the frame size


@contextmanager
def open_source(
    path: Path, images_per_s: float = IMAGES_PER_S, options: FrameOptions | None = None
) -> Iterator[Source]:
    """Open a video, an image, a directory's images in natural sort order, or a log.

    Args:
        images_per_s: The frame rate of images that have no times.
        options: For a log. With any but `rate_hz` set, `path` must be one.
    """
    options = options or FrameOptions()
    needs_log = bool(options.model_fields_set - {"rate_hz"})
    with unpack_source(path) as (local, temporary_directory, _):
        if not local.exists():
            raise DataError(f"there is no file or directory {local}")
        is_image = local.suffix.lower() in IMAGE_SUFFIXES and not local.is_dir()
        if not needs_log and (is_image or _list_images(local)):
            log = None
            # A plot may lie beside a log whose images are elsewhere.
            with suppress(InputError, OSError):
                log = None if is_image else read_log(local, options, temporary_directory)
            if log and _has_other_images(log, local):
                yield _open_log(log, images_per_s, options)
            else:
                yield _open_images(local, images_per_s)
        elif needs_log or local.is_dir() or local.suffix.lower() in _LOG_SUFFIXES:
            yield _open_log(read_log(local, options, temporary_directory), images_per_s, options)
        else:
            with open_video(local) as video:
                frames = (Frame(f"{time_s:.4f}", time_s, pixels) for time_s, pixels in video.frames)
                yield Source("time_s", video.frame_count, video.rate_hz, frames, video.size_note)


def _has_other_images(log: Log, directory: Path) -> bool:
    """Return whether `log` has more images outside `directory` than there are in it."""
    paths = (Path(record.images[0]) for record in log.records if record.images[0])
    return sum(path.parent != directory for path in paths) > len(_list_images(directory))


def _open_log(log: Log, images_per_s: float, options: FrameOptions) -> Source:
    """Order the centre frames as `import` does. The unreadable ones come last."""
    entries = copy_images(log.records, None)
    is_valid = entries["state"][:, 0] == VALID
    if not is_valid.any():
        raise DataError(f"{log.path} has no readable frame")
    rows, white_level = (
        np.flatnonzero(is_valid),
        int(entries["white_level"].max()) or MAX_WHITE_LEVEL,
    )
    signatures = quantize_signatures(entries[rows], white_level)
    records = [log.records[row] for row in rows]
    timeline = build_log_timelines(records, signatures, options.rate_hz, FORMATS[log.format_name])
    is_continued = np.r_[False, np.diff(timeline.drive) == 0] & timeline.is_ordered
    steps_s = np.diff(timeline.time_s, prepend=0)[is_continued]
    period_s = float(np.median(steps_s)) if steps_s.any() else 0
    period_s = period_s or 1 / images_per_s
    rows = np.r_[rows[timeline.order], np.flatnonzero(~is_valid)]
    is_continued = np.pad(is_continued, (0, len(rows) - len(is_continued)))
    intervals_s = np.full(len(rows), period_s)  # a pause between drives is not played
    intervals_s[is_continued] = steps_s
    times_s = intervals_s.cumsum() - period_s

    def iterate_frames() -> Iterator[Frame]:
        for row, time_s, continues in zip(rows, times_s.tolist(), is_continued, strict=True):
            record, pixels = log.records[row], None
            if is_valid[row]:
                pixels = decode_image(read_image_file(record.images[0]), white_level)
            yield Frame(record.name, time_s, pixels, not continues)

    return Source("file", len(rows), 1 / period_s, iterate_frames())


def _list_images(directory: Path) -> list[Path]:
    paths = sorted(directory.glob("[!.]*"), key=lambda path: get_natural_key(path.name))
    return [path for path in paths if path.suffix.lower() in IMAGE_SUFFIXES and not path.is_dir()]


def _open_images(path: Path, rate_hz: float) -> Source:
    images = _list_images(path) if path.is_dir() else [path]
    white_level = _find_white_level(images)
    frames = (
        Frame(image.name, index / rate_hz, _read_image(image, white_level))
        for index, image in enumerate(images)
    )
    return Source("file", len(images), rate_hz, frames)


def _read_image(path: Path, white_level: int) -> NDArray[np.uint8] | None:
    data = _read_file(path)
    return decode_image(data, white_level) if inspect_image(data) else None


def _read_file(path: Path) -> bytes:
    return read_image_file(path) if path.is_file() else b""  # e.g. a dangling symlink


def _find_white_level(paths: list[Path]) -> int:
    """Return one white level for all images, as `import` does. 8-bit ones need no second pass."""
    levels = (info.white_level for path in paths if (info := inspect_image(_read_file(path))))
    return max(takewhile(bool, levels), default=MAX_WHITE_LEVEL)
