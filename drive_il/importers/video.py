"""A video with a table of steering, aligned by frame number, by row or by time."""

import math
import re
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from drive_il.config.log import LogOptions
from drive_il.importers import table
from drive_il.importers.alignment import Array, align_samples
from drive_il.importers.columns import read_table_records, resolve_column
from drive_il.importers.directories import TABLE_SUFFIXES, list_file_names
from drive_il.importers.frame_files import extract_video_frames
from drive_il.importers.image_lists import select_views
from drive_il.importers.records import LABEL_COLUMN_OPTIONS, Entries, Note, Record, Skip
from drive_il.importers.rows import Row, parse_number, read_first_rows, read_numeric_rows
from drive_il.importers.timestamps import SECONDS_PER_UNIT
from drive_il.runtime.errors import ConfigError, DataError

SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".flv", ".wmv", ".mpg", ".mpeg", ".ts"),
    *(".mts", ".h264", ".h265", ".hevc", ".mjpeg", ".mjpg"),
)
_FRAME_NAME = re.compile(r"(video[ _-]?)?frame[ _-]?(id|idx|index|no|nr|num(ber)?|count(er)?|#)?")
_OTHER_TIME_NAME = re.compile(r"t|sec(ond)?s?|millis\w*|(ts|time(stamp)?)[ _-]\w+|video[ _-]?time")
_MAX_DURATION_MISMATCH = 0.05  # if the table's first row is assumed to be at the first frame

Labels = Iterator[tuple[int, Record] | Skip | Note]  # a frame's index, and its labels


def recognize_log(path: Path, options: LogOptions) -> bool:
    """Return whether `path` is a table of numbers that belongs to a video."""
    has_video = path.is_file() and (options.video or _list_videos(path))
    return bool(has_video and _read_first_rows(path, options))


def list_tables(video: Path) -> list[Path]:
    """Return the tables beside `video` that may belong to it."""
    tables = [video.parent / name for name in list_file_names(video.parent, TABLE_SUFFIXES)]
    return [path for path in tables if video.name in _list_videos(path)]


def read_records(path: Path, options: LogOptions, temporary_directory: Path) -> Entries:
    """Yield a `Record` or a `Skip` for each video frame, with the labels of the table `path`."""
    video, first_row = _select_video(path, options), _read_first_rows(path, options)[0]
    if not options.time_column and not any(
        re.fullmatch("time(stamp)?", n) for n in first_row.header
    ):
        names = filter(_OTHER_TIME_NAME.fullmatch, first_row.header)
        options = options.model_copy(update={"time_column": next(names, None)})
    list_rows = partial(read_numeric_rows, path, options.columns)
    entries = list(read_table_records(list_rows, None, options))
    rows = [entry for entry in entries if isinstance(entry, Record)]
    yield from (entry for entry in entries if isinstance(entry, Skip))
    if not rows:
        return
    directory, times_s = extract_video_frames(video, temporary_directory)
    numbers = [_read_frame_number(row, options) for row in list_rows()]
    has_times = any(math.isfinite(row.time_s) or math.isfinite(row.ticks) for row in rows)
    labels: Labels
    if options.video_start is None and any(number is not None for number in numbers):
        labels = _align_by_number(rows, numbers, len(times_s), options.first_frame)
    elif options.first_frame is not None:
        raise ConfigError(f"--first-frame needs frame numbers in {path}; give --frame-column")
    elif options.video_start is None and rows[-1].position < len(times_s) <= len(entries):
        labels = _align_by_number(rows, range(len(entries)), len(times_s), 0)
    elif has_times:
        labels = _align_by_time(path, rows, times_s, options.video_start)
    else:
        raise DataError(
            f"{path} has {len(entries):,} rows, but {video.name} has {len(times_s):,} frames; "
            "give --frame-column or --time-column to align them"
        )
    labelled, session = set(), f"{video}/"
    for label in labels:
        if isinstance(label, Skip | Note):
            yield label
            continue
        index, record = label
        labelled.add(index)
        name, images = f"{video.name}#{index}", (f"{directory}/{index}.jpg",)
        record = record._replace(name=name, images=images, position=index, session=session)
        # A table's times are measured, whereas a recorder may write any nominal frame rate.
        yield record._replace(camera="", time_s=record.time_s if has_times else times_s.item(index))
    yield from [Skip.UNLABELLED] * (len(times_s) - len(labelled))


def _read_first_rows(path: Path, options: LogOptions) -> list[Row]:
    return read_first_rows(path, partial(read_numeric_rows, column_names=options.columns))


def _list_videos(path: Path) -> list[str]:
    """Return the videos beside a table that share its stem, or else its numbers, or else all."""
    names = list_file_names(path.parent, SUFFIXES)
    numbers = re.findall(r"\d+", path.stem)
    same_numbers = [name for name in names if re.findall(r"\d+", Path(name).stem) == numbers]
    contained = [name for name in same_numbers if Path(name).stem in path.stem]
    exact = [name for name in contained if Path(name).stem == path.stem]
    numbered = numbers and any(re.search(r"\d", Path(name).stem) for name in names)
    return exact or contained or same_numbers or ([] if numbered else names)


def _select_video(path: Path, options: LogOptions) -> Path:
    if not options.video:
        names = _list_videos(path)
        return path.parent / select_views(names, options.image_match, path)[0]
    given = Path(options.video).expanduser()
    if video := next(filter(Path.is_file, (path.parent / given, given)), None):
        return video
    raise ConfigError(f"--video is not a file: {path.parent / given}")


def _read_frame_number(row: Row | Skip, options: LogOptions) -> int | None:
    if isinstance(row, Skip):
        return None
    named = (index for index, name in enumerate(row.header) if _FRAME_NAME.fullmatch(name))
    requested = options.frame_column
    text = row.get_cell(resolve_column(row, requested) if requested else next(named, None))
    if (number := parse_number(text)) is None:
        return None
    if not number.is_integer():
        raise row.create_error(f"the frame number is {text!r:.40}, which is not an integer")
    return int(number)


def _align_by_number(
    rows: Sequence[Record], numbers: Sequence[int | None], frame_count: int, first: int | None
) -> Labels:
    """`numbers` are indexed by `Record.position`. `first` is the number of the first frame."""
    known = [number for number in numbers if number is not None]
    if first is None:
        low, high = min(known), max(known)
        is_complete = high - low + 1 == frame_count
        first = low if is_complete or low == 1 else int(high == frame_count and low > 0)
        if low and not is_complete:
            yield Note(f"The video's first frame is taken to be number {first} (--first-frame).")
    for row in rows:
        if (number := numbers[row.position]) is None:
            yield Skip.DAMAGED
        else:
            yield (number - first, row) if 0 <= number - first < frame_count else Skip.NO_FRAME


def _align_by_time(
    path: Path, rows: Sequence[Record], frame_times_s: Array, video_start: float | None
) -> Labels:
    """Interpolate the rows at the frames' times. `video_start` is in the unit of the table."""
    times_s, ticks = np.array([(row.time_s, row.ticks) for row in rows]).T
    duration_s = max(frame_times_s[-1], 1e-3)
    if np.isnan(times_s).all():  # the unit that makes the two durations most similar
        span = max(np.nanmax(ticks) - np.nanmin(ticks), 1e-9)
        unit_s = min(SECONDS_PER_UNIT.values(), key=lambda u: abs(math.log(span * u / duration_s)))
        times_s = ticks * unit_s
    values = np.array([(row.steering, row.speed_mps, row.throttle) for row in rows])
    is_intact = np.isfinite(times_s) & np.isfinite(values[:, 0])
    yield from [Skip.DAMAGED] * int((~is_intact).sum())
    if not is_intact.any():
        return
    first_s, last_s = np.nanmin(times_s), np.nanmax(times_s)
    has_first_time = not rows[0].position and np.isfinite(times_s[0])
    max_mismatch_s = max(_MAX_DURATION_MISMATCH * duration_s, 0.5)
    if video_start is not None:
        last = np.nanargmax(np.abs(times_s))
        start_s = video_start * (times_s[last] / ticks[last] if abs(ticks[last]) > 0 else 1)
    elif first_s < duration_s:
        start_s = 0.0
        yield Note("The table is aligned by time, with 0 at the first video frame (--video-start).")
    elif has_first_time and abs(last_s - first_s - duration_s) <= max_mismatch_s:
        start_s = first_s
        yield Note("The table's first row is taken to be at the first video frame (--video-start).")
    else:
        raise DataError(
            f"{path} spans {last_s - first_s:.1f} s and its video {duration_s:.1f} s, on different "
            "clocks; give --video-start, the table's time at the first video frame"
        )
    aligned = align_samples(
        (times_s[is_intact] - start_s).round(6), values[is_intact], frame_times_s.round(6)
    )
    for index, (steering, speed_mps, throttle) in enumerate(aligned.tolist()):
        if math.isfinite(steering):
            time_s = frame_times_s.item(index)
            record = Record(f"{path}, at {time_s:.2f} s", "", (), steering, index, time_s)
            yield index, record._replace(speed_mps=speed_mps, throttle=throttle)


FORMAT = table.FORMAT._replace(
    recognize=recognize_log,
    read=read_records,
    options=(
        *LABEL_COLUMN_OPTIONS,
        *("frame_column", "image_match", "video", "first_frame", "video_start"),
    ),
    is_fallback=True,
)
