"""Parses and validates a log's records and normalizes their steering, without opening images."""

import hashlib
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from drive_il.config.log import LogOptions
from drive_il.importers import video
from drive_il.importers.archives import unpack_source
from drive_il.importers.camera_rows import join_camera_rows
from drive_il.importers.discovery import find_logs
from drive_il.importers.log_selection import read_selected_logs, select_usable_logs
from drive_il.importers.records import Record, Skip
from drive_il.importers.registry import FORMATS
from drive_il.importers.timeline import PAUSE_S
from drive_il.runtime.errors import ConfigError, DataError

MAX_ABS_STEERING = 1.1  # joysticks and radio receivers overshoot a little


class Log(NamedTuple):
    """A parsed log. Its records' steering is in [-1, 1], and positive steers right."""

    path: Path
    format_name: str
    full_lock: float  # in the log's unit
    side_cameras_m: float  # 0: the records have only a centre image
    records: list[Record]
    skipped: Counter[Skip]
    notes: list[str]

    def compute_digest(self) -> str:
        """Return a hash of every value that was read. It does not cover the images' content."""
        digest = hashlib.sha256(repr(sorted(self.skipped.items())).encode())
        for record in self.records:
            # Without the paths, which depend on how the user spelled the source.
            values = record._replace(
                location="",
                images=(),
                unlabelled_path="",
                session=record.session.rpartition("/")[2],
            )
            digest.update(ascii(values).encode())
        return digest.hexdigest()


@contextmanager
def open_log(source: Path, options: LogOptions) -> Iterator[Log]:
    """`read_log` for any source, also an archive. The images may be deleted on exit."""
    with unpack_source(source) as (path, temporary_directory, notes):
        log = read_log(path, options, temporary_directory)
        log.notes.extend(notes)
        yield log if path == source else log._replace(path=source)


def read_log(source: Path, options: LogOptions, temporary_directory: Path) -> Log:
    """Read the log at `source`, or all the logs in that directory.

    The frames of a video or a bag are written to `temporary_directory`.

    Steering is normalized to ±(value - `options.straight`) / full lock, and clipped to [-1, 1].

    Raises:
        DataError: The log is missing, ambiguous or inconsistent.
        ConfigError: A required option is missing, or a given one does not apply to this log.
    """
    if source.suffix.lower() in video.SUFFIXES and source.is_file() and not options.video:
        options = options.model_copy(update={"video": source.name})
    records, skipped, notes = list[Record](), Counter[Skip](), list[str]()
    files = select_usable_logs(find_logs(source, options), options, temporary_directory, notes)
    if len({file.format_name for file in files}) == 1:  # before a video is decoded
        _check_options(*files[0], options)
    logs = read_selected_logs(source, files, options, temporary_directory, notes)
    path, name = logs[0].file
    log_format, full_lock = FORMATS[name], _check_options(path, name, options)
    indices = {log.file.path: index for index, log in enumerate(logs)}
    while logs:
        file, log_records, log_skipped = logs.pop(0)
        skipped += log_skipped
        # A tub inside a tub has the same clock.
        index = next(indices[p] for p in (*file.path.parents[::-1], file.path) if p in indices)
        session = f"{file.path}/" * (len(indices) > 1)
        for record in join_camera_rows(_drop_duplicates(log_records, skipped), skipped):
            records.append(record._replace(log_index=index, session=record.session or session))
        log_records.clear()
    if len(indices) > 1:
        path = source
        notes.append(f"{len(indices):,} logs are imported, as separate drives.")
    _check_speed_options(path, records, options)
    default_m = log_format.defaults.side_cameras_m
    side_cameras_m = _resolve_side_cameras_m(path, records, default_m, options, notes)
    if not options.reads_labels:
        records = [record._replace(images=record.images[:1]) for record in records]
        return Log(path, name, full_lock, 0.0, records, skipped, notes)
    sign = 1 if (options.positive or log_format.positive) == "right" else -1
    steering = [sign * (r.steering - options.straight) / full_lock + 0.0 for r in records]
    _check_steering_range(records, steering, full_lock, notes)
    camera_count = 3 if side_cameras_m else 1
    for index, (record, value) in enumerate(zip(records, steering, strict=True)):
        images = record.images[:camera_count]
        records[index] = record._replace(steering=min(max(value, -1), 1), images=images)
    return Log(path, name, full_lock, side_cameras_m, records, skipped, notes)


def _check_options(path: Path, format_name: str, options: LogOptions) -> float:
    """Return the full lock. Raise `ConfigError` if an option is missing or does not apply."""
    log_format = FORMATS[format_name]
    for name in (name for other in FORMATS.values() for name in other.options):
        if name not in log_format.options and getattr(options, name) is not None:
            flag = f"--{name.replace('_', '-')}"
            raise ConfigError(f"{flag} does not apply to {path}, of the format {format_name}")
    if not options.reads_labels:
        return 1.0
    full_lock, missing = options.full_lock or log_format.full_lock, []
    if not full_lock:
        missing.append(f"--full-lock, its value at full lock ({log_format.unit_hint})")
    if not (options.positive or log_format.positive):
        missing.append("--positive left or right, the direction in which a larger value steers")
    if missing or not full_lock:
        raise ConfigError(f"{path} has no known steering scale; give {', and '.join(missing)}")
    return full_lock


def _drop_duplicates(records: Sequence[Record], skipped: Counter[Skip]) -> list[Record]:
    """Keep one record per image. A logger that is faster than its camera repeats images."""
    unique: dict[str | int, Record] = {}
    previous_image = ""
    for index, record in enumerate(records):
        image = record.images[0]
        first = unique.setdefault(image or index, record)
        if first is not record:
            skipped[Skip.REPEATED] += 1
            is_near = abs(record.time_s - first.time_s) <= PAUSE_S
            if record.steering != first.steering and not (is_near or image == previous_image):
                raise DataError(
                    f"{record.location}: {record.name} has the steering {record.steering:g}, but "
                    f"{first.steering:g} at {first.location.rpartition(', ')[2]}; remove the rows "
                    "that do not belong to the image files"
                )
            if record.time_s < first.time_s:
                unique[image] = record
        previous_image = image
    return list(unique.values())


def _check_speed_options(path: Path, records: Sequence[Record], options: LogOptions) -> None:
    if not (options.speed_unit or options.speed_column):
        return
    flag = "--speed-column" if options.speed_column else "--speed-unit"
    if options.speed_mps:
        raise ConfigError(f"--speed-mps replaces the log's speed, so it conflicts with {flag}")
    if records and not any(record.speed_mps > 0 for record in records):
        hint = "--speed-mps" if options.speed_column else "--speed-column or --speed-mps"
        raise ConfigError(f"{flag} is given, but no speed in {path} is above 0; give {hint}")


def _resolve_side_cameras_m(
    path: Path, records: Sequence[Record], default_m: float, options: LogOptions, notes: list[str]
) -> float:
    has_sides = any(len(record.images) > 1 for record in records)
    side_cameras_m = options.side_cameras_m
    if side_cameras_m and records and not has_sides:
        raise ConfigError(
            f"--side-cameras-m is given, but {path} has no side images; omit it"
            + ", or give --left-column and --right-column" * path.is_file()
        )
    if side_cameras_m is None:
        side_cameras_m = default_m
        if has_sides and not side_cameras_m:
            notes.append("The side cameras are dropped: give their offset with --side-cameras-m.")
    if not side_cameras_m and (options.left_column or options.right_column):
        raise ConfigError("--left-column and --right-column need a --side-cameras-m above 0")
    return side_cameras_m if has_sides else 0.0


def _check_steering_range(
    records: Sequence[Record], steering: Sequence[float], full_lock: float, notes: list[str]
) -> None:
    for record, value in zip(records, steering, strict=True):
        if abs(value) > MAX_ABS_STEERING:
            raise DataError(
                f"{record.location}: the steering is {record.steering:g}, but full lock is "
                f"{full_lock:g}; correct the record, or give the right --full-lock"
            )
    if clipped_count := sum(abs(value) > 1 for value in steering):
        notes.append(f"Steering slightly beyond full lock was clipped in {clipped_count:,} rows.")
