"""Converts a parsed driving log to a dataset."""

import hashlib
import math
from collections.abc import Mapping, Sequence
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from drive_il.config.camera import Camera
from drive_il.config.log import LogOptions
from drive_il.data import dataset
from drive_il.data.arrays import ArrayWriter
from drive_il.data.images import MAX_WHITE_LEVEL, decode_image
from drive_il.data.signatures import Mask, Signatures
from drive_il.data.steering_scale import SteeringScale
from drive_il.geometry.bicycle import Bicycle
from drive_il.importers.image_copy import ABSENT, SKIPS, VALID, compute_file_checksums, copy_images
from drive_il.importers.log_reader import Log
from drive_il.importers.records import FormatDefaults, Record, Skip
from drive_il.importers.registry import FORMATS
from drive_il.importers.speeds import fill_speeds
from drive_il.importers.stereo import fit_camera
from drive_il.importers.timeline import Timeline, build_log_timelines
from drive_il.runtime.errors import ConfigError, DataError
from drive_il.runtime.validation import validate_model

Entries = NDArray[np.void]
CameraOverrides = Mapping[str, Any]

MAX_MISSING_SIDE_FRACTION = 0.1  # above this, drop the side cameras instead of the incomplete rows
FIT_VIEW_COUNT = 16


def import_log(log: Log, directory: Path, options: LogOptions, overrides: CameraOverrides) -> None:
    """Write `log` as the dataset `directory`. `overrides` holds the user's `Camera` fields."""
    log_format, skipped, notes = FORMATS[log.format_name], log.skipped, log.notes
    defaults = log_format.defaults
    size_filter = overrides.get("height"), overrides.get("width")
    with dataset.create_dataset(directory, dataset.RECORDING_FILES) as (files, write_manifest):
        images, spans, checksums, signatures_file, throttle, labels = files
        entries = copy_images(log.records, images, size_filter)
        sizes = _describe_sizes(entries, overrides)
        images_digest = _compute_digest(entries["checksum"])
        is_usable, camera_count = _select_usable(entries, log, options)
        entries, records = entries[is_usable], list(compress(log.records, is_usable))
        _check_lost_fraction(log, len(entries), options.max_lost, sizes)
        if skipped[Skip.OTHER_SIZE]:
            notes.append(f"Only the most common size is imported: {sizes}.")
        white_level = int(entries["white_level"][:, :camera_count].max()) or MAX_WHITE_LEVEL
        signatures = quantize_signatures(entries, white_level)
        timeline = build_log_timelines(records, signatures, options.rate_hz, log_format)
        order, side_cameras_m = timeline.order, log.side_cameras_m * (camera_count > 1)
        entries, records = entries[order], [records[index] for index in order]
        camera = _build_camera(defaults, entries["size"][0, 0], overrides)
        if side_cameras_m and not {"height_m", "pitch_deg"} & set(overrides):
            camera = _calibrate_camera(camera, log, entries, images, white_level)
        elif defaults.is_estimate and not overrides:
            notes.append("The camera is this format's default. Check it with `drive-il inspect`.")
        rows, speed_assumed = _build_labels(log, records, timeline, options)
        rows["image"] = entries["image"]
        spans.append(entries["span"][:, :camera_count])
        checksums.append(entries["checksum"][:, :camera_count])
        signatures_file.append(signatures[order])
        throttle.append(np.array([record.throttle for record in records]).clip(-1e38, 1e38))
        labels.append(rows)
        wheel_deg = options.wheel_angle_deg or defaults.wheel_angle_deg(log.full_lock)
        has_default = log_format.wheel_angle_follows_lock or log.full_lock == log_format.full_lock
        wheel_angle_known = bool(options.wheel_angle_deg) or has_default
        scale = SteeringScale(full_lock=log.full_lock, wheel_angle_known=wheel_angle_known)
        origin = dataset.LogOrigin(
            format=log.format_name,
            skipped={reason.value: skipped[reason] for reason in Skip if skipped[reason]},
            speed_assumed=speed_assumed,
            notes=notes,
            ordered=timeline.is_ordered,
            white_level=white_level,
            images_digest=images_digest,
            steering_scale=scale,
        )
        car = Bicycle(options.wheelbase_m or defaults.wheelbase_m, math.radians(wheel_deg))
        write_manifest(camera=camera, car=car, side_cameras_m=side_cameras_m, log=origin)


def require_same_images(log: Log, dataset: dataset.Dataset) -> None:
    """Raise `DataError` if the log's images changed after the import, or the dataset is damaged."""
    digest = _compute_digest(compute_file_checksums(log.records))
    if dataset.log and dataset.log.images_digest != digest:
        raise DataError(
            f"the images of {log.path} have changed since {dataset.path} was imported; that "
            "dataset is still usable, so give another --out"
        )
    dataset.compute_digest()


def _compute_digest(checksums: NDArray[np.uint64]) -> str:
    return hashlib.sha256(checksums.tobytes()).hexdigest()


def _select_usable(entries: Entries, log: Log, options: LogOptions) -> tuple[Mask, int]:
    """Return a mask of the entries with valid images of the modal size, and the camera count."""
    states = entries["state"].copy()
    if (is_valid := states[:, 0] == VALID).any():
        sizes, counts = np.unique(entries["size"][is_valid, 0], axis=0, return_counts=True)
        is_other_size = (states == VALID) & (entries["size"] != sizes[counts.argmax()]).any(axis=-1)
        states[is_other_size] = SKIPS.index(Skip.OTHER_SIZE)
    is_incomplete = (states[states[:, 0] == VALID] != VALID).any(axis=1)
    row_count, incomplete_count = len(is_incomplete), int(is_incomplete.sum())
    has_sides = incomplete_count <= max(MAX_MISSING_SIDE_FRACTION * row_count, row_count > 4)
    if log.side_cameras_m and not has_sides:
        if options.side_cameras_m or options.left_column or options.right_column:
            raise DataError(
                f"{log.path}: {incomplete_count:,} of {row_count:,} rows lack a valid side image; "
                "to import the centre camera alone, give --side-cameras-m 0"
            )
        log.notes.append(f"The side cameras are dropped: {incomplete_count:,} rows lack an image.")
    camera_count = 3 if log.side_cameras_m and has_sides else 1
    states = np.where(states == ABSENT, SKIPS.index(Skip.MISSING_IMAGE), states)[:, :camera_count]
    row_states = states[np.arange(len(states)), (states != VALID).argmax(axis=1)]  # first per row
    log.skipped.update(SKIPS[state] for state in row_states[row_states != VALID].tolist())
    return row_states == VALID, camera_count


def _describe_sizes(entries: Entries, overrides: CameraOverrides) -> str:
    """Return the centre images' sizes and how to select one. Raise if `overrides` match none."""
    centre_sizes = entries["size"][:, 0]
    sizes, counts = np.unique(centre_sizes[centre_sizes.any(axis=1)], axis=0, return_counts=True)
    common = [(*sizes[index], counts[index]) for index in np.argsort(-counts)[:4]]
    text = "the images have " + ", ".join(f"{w}×{h} ({count:,})" for h, w, count in common)
    if len(sizes) and not (entries["state"][:, 0] == VALID).any():
        given = (f"camera.{n} is {overrides[n]}" for n in ("width", "height") if n in overrides)
        raise ConfigError(f"{' and '.join(given)}, but {text}")
    return f"{text}; select a size with --camera.width and --camera.height"


def quantize_signatures(entries: Entries, white_level: int) -> Signatures:
    """Return uint8 signatures, in the range that `decode_image` gives the frames."""
    scales = np.where(entries["white_level"][:, :1], 255 / white_level, 1).astype(np.float32)
    scaled = entries["signature"] * scales
    return scaled.round(out=scaled).clip(0, 255, out=scaled).astype(np.uint8)


def _check_lost_fraction(log: Log, usable_count: int, max_lost: float, sizes: str) -> None:
    path, skipped = log.path, log.skipped
    lost_count = sum(count for reason, count in skipped.items() if reason.is_lost_demonstration)
    causes = ", ".join(f"{reason}: {count:,}" for reason, count in skipped.most_common())
    if skipped and skipped.most_common(1)[0][0] == Skip.MISSING_IMAGE:
        causes += "; images are searched for at the logged paths and beside the log"
        causes += ", or in --image-directory" * (
            "image_directory" in FORMATS[log.format_name].options
        )
    if skipped[Skip.OTHER_SIZE]:
        causes += f"; {sizes}"
    if not usable_count:
        raise DataError(f"{path} has no usable demonstration ({causes or 'no records'})")
    if lost_count > max_lost * (usable_count + lost_count):
        raise DataError(
            f"{path}: {lost_count:,} of {usable_count + lost_count:,} records are lost ({causes}); "
            "to import the rest, give --max-lost 1"
        )


def _build_camera(defaults: FormatDefaults, size: NDArray, overrides: CameraOverrides) -> Camera:
    height, width = size.tolist()
    image_size = {"width": width, "height": height}
    fields = {name: getattr(defaults, name) for name in ("hfov_deg", "height_m", "pitch_deg")}
    fields["crop_bottom"] = round(defaults.bonnet_fraction * height)
    return validate_model(Camera, fields | image_size | dict(overrides), "camera")


def _calibrate_camera(
    camera: Camera, log: Log, entries: Entries, images: ArrayWriter, white_level: int
) -> Camera:
    """Return `camera` with its height and pitch fitted to the side images, if they show a road."""
    sampled_spans = entries["span"][np.linspace(0, len(entries) - 1, FIT_VIEW_COUNT).astype(int)]
    views = [
        np.array([decode_image(images.read_rows(*span), white_level) for span in spans])
        for spans in sampled_spans.tolist()
    ]
    if fitted := fit_camera(camera, log.side_cameras_m, views):
        log.notes.append("The camera's height and pitch are fitted to the side cameras' images.")
    elif fit_camera(camera, log.side_cameras_m, (view[[0, 2, 1]] for view in views)):
        raise DataError(
            "the left images are taken from the right of the centre camera, and the right ones "
            "from its left; swap them with --left-column and --right-column"
        )
    else:
        log.notes.append(
            "The side cameras show no flat road to fit to, so the camera's height and pitch are "
            "this format's defaults. Check them with `drive-il inspect`."
        )
    return fitted or camera


def _build_labels(
    log: Log, records: Sequence[Record], timeline: Timeline, options: LogOptions
) -> tuple[NDArray[np.void], bool]:
    """Return the labels of records in time order, and whether a speed had to be assumed."""
    defaults = FORMATS[log.format_name].defaults
    labels = np.zeros(len(records), dataset.LABEL_DTYPE)
    if options.time_column and not (timeline.has_times or options.rate_hz):
        raise ConfigError(
            f"--time-column {options.time_column} of {log.path} does not hold the times of a "
            "camera's frames; name another column, or give --rate-hz"
        )
    if options.rate_hz and not timeline.is_ordered:
        raise ConfigError(
            f"--rate-hz is given, but the frames of {log.path} are in no time order, by their "
            "times, names or rows; omit it, or give --time-column"
        )
    if not (timeline.is_ordered or FORMATS[log.format_name].has_stills):
        log.notes.append(
            "The frames are in no time order, by their times, names or rows. So they have no frame "
            "rate, their labels are not smoothed, and they cannot be re-driven."
        )
    elif timeline.is_ordered and not (timeline.has_times or options.rate_hz):
        rate = f"{defaults.rate_hz:g} frames a second"
        log.notes.append(f"The log has no usable times, so {rate} are assumed (--rate-hz).")
    speeds, is_assumed = fill_speeds(records, timeline.drive, options.speed_mps, defaults.speed_mps)
    if is_assumed and not options.speed_mps:
        log.notes.append(
            "Drives that have no speed take the median of the others."
            if any(record.speed_mps > 0 for record in records)
            else f"The log has no speed, so {defaults.speed_mps:g} m/s is assumed (--speed-mps)."
        )
    labels["steering"], labels["speed_mps"] = [record.steering for record in records], speeds
    labels["time_s"], labels["drive"] = timeline.time_s, timeline.drive
    labels["offset_m"] = labels["heading_error_rad"] = np.nan
    return labels, is_assumed
