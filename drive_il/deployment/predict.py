"""Inference on images, a video or a log, written as a CSV file and an overlay video."""

import csv
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from itertools import chain, islice
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from drive_il.config.camera import Camera
from drive_il.config.log import FrameOptions
from drive_il.deployment import drawing as draw
from drive_il.deployment.sources import IMAGES_PER_S, Frame, Source, open_source
from drive_il.policy.inference import Prediction
from drive_il.policy.policy import Policy
from drive_il.runtime.errors import ConfigError, DataError
from drive_il.runtime.progress import show_progress
from drive_il.runtime.validation import validate_model
from drive_il.storage.files import escape_csv_formula, write_atomically
from drive_il.storage.video import open_video_writer

_BYTES_PER_BATCH = 16_000_000
_OVERLAY_WIDTH = 480  # small frames are enlarged to about this


def predict_source(
    policy: Policy,
    path: Path,
    csv_path: Path,
    video_path: Path | None,
    rate_hz: float | None = None,
    log_options: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Write the steering and its uncertainty for each frame. On failure, no file is written.

    Args:
        path: An image, a directory of images, a video, or any source of `import`.
        csv_path: Gets one row per frame. An unreadable frame's row has empty values.
        video_path: Gets the overlay video; None for no video.
        rate_hz: Of a directory's images. With `network.frames` above 1 it selects the past frames,
            and by default the images are `network.frame_interval_s` apart.
        log_options: `LogOptions` fields, which select the frames of a log.

    Returns:
        The counts of readable and unreadable frames, and the two output paths.
    """
    row_count = unreadable_count = 0
    log_rate = {"rate_hz": rate_hz} if rate_hz and 1 <= rate_hz <= 1000 else {}
    options = validate_model(FrameOptions, {**(log_options or {}), **log_rate})
    if rate_hz is None:
        rate_hz = 1 / policy.history.interval_s if policy.is_stateful else IMAGES_PER_S
    elif not 0.1 <= rate_hz <= 1000:
        raise ConfigError(f"--rate-hz must be from 0.1 to 1000, not {rate_hz:g}")
    with open_source(path, rate_hz, options) as source, ExitStack() as stack:
        predictions, enter = _iterate_predictions(policy, source, path), stack.enter_context
        first = list(islice(predictions, 1))  # raises most errors before any output is created
        csv_path.parent.mkdir(parents=True, exist_ok=True)
        partial_path = enter(write_atomically(csv_path))
        file = partial_path.open("w", encoding="utf-8", errors="backslashreplace", newline="")
        writer = csv.writer(enter(file))
        writer.writerow(["frame", source.name_column, "steering", "uncertainty"])
        write_image = video_path and enter(open_video_writer(video_path, source.rate_hz))
        advance = enter(show_progress("Steering", source.frame_count or None))
        placeholder = _draw_placeholder(policy.camera)
        for (name, time_s, pixels, _), values in chain(first, predictions):
            name = escape_csv_formula(name) if source.name_column == "file" else name
            writer.writerow([row_count, name, *([f"{value:.6f}" for value in values] or ["", ""])])
            if write_image and pixels is not None:
                write_image(_draw_overlay(pixels, policy.camera, *values), time_s)
            elif write_image:
                write_image(placeholder, time_s)
            row_count, unreadable_count = row_count + 1, unreadable_count + (not values)
            advance(1)
        if row_count == unreadable_count:
            raise DataError(f"{path} has no readable frame")
    paths = {"csv": str(csv_path.resolve()), "video": video_path and str(video_path.resolve())}
    return {"frames": row_count - unreadable_count, "unreadable": unreadable_count, **paths}


def _iterate_predictions(
    policy: Policy, source: Source, path: Path
) -> Iterator[tuple[Frame, tuple[float, ...]]]:
    """Yield each frame with its steering and uncertainty, or with () if it is unreadable."""
    shape, driver = policy.camera.frame_shape, policy.start_rollout()

    def predict_next(frame: Frame) -> Prediction:
        nonlocal driver
        driver = policy.start_rollout() if frame.starts_drive else driver
        return driver.predict(np.array([frame.pixels]), time_s=frame.time_s)

    while batch := list(islice(source.frames, max(1, _BYTES_PER_BATCH // int(np.prod(shape))))):
        images = [frame.pixels for frame in batch if frame.pixels is not None]
        for name, _, pixels, _ in batch:
            if pixels is not None and pixels.shape != shape:
                raise DataError(
                    f"{path} has a frame of {pixels.shape[1]}×{pixels.shape[0]} ({name}), but "
                    f"the policy's camera has {shape[1]}×{shape[0]}{source.size_note}"
                )
        predictions: Iterable[Prediction]
        if policy.is_stateful:
            predictions = (predict_next(frame) for frame in batch if frame.pixels is not None)
        else:
            predictions = [policy.predict(np.array(images, np.uint8).reshape(-1, *shape))]
        values = (row for prediction in predictions for row in zip(*prediction, strict=True))
        yield from ((frame, () if frame.pixels is None else next(values)) for frame in batch)


def _create_canvas(pixels: draw.Image, camera: Camera) -> tuple[draw.Image, int, int]:
    """Return the enlarged frame above an empty panel, and the enlarged frame's height and width."""
    scale = max(1, round(_OVERLAY_WIDTH / camera.width))
    image: Any = cv2.resize(pixels, None, fx=scale, fy=scale)
    height, width, _ = image.shape
    image = cv2.copyMakeBorder(image, 0, 48 + height % 2, 0, width % 2, cv2.BORDER_CONSTANT)
    return image, height, width


def _draw_placeholder(camera: Camera) -> draw.Image:
    """Return the overlay image for an unreadable frame."""
    image, height, _ = _create_canvas(np.zeros(camera.frame_shape, np.uint8), camera)
    draw.draw_text(image, "unreadable frame", (12, height + 41), draw.TEXT_COLOUR)
    return image


def _draw_overlay(
    pixels: draw.Image, camera: Camera, steering: float, uncertainty: float
) -> draw.Image:
    """Draw the steering as a bar from the centre, and ± the uncertainty as a line under it."""
    image, height, width = _create_canvas(pixels, camera)

    def draw_bar(start: float, end: float, row: int, colour: draw.Colour, thickness: int) -> None:
        columns = width / 2 + np.clip([start, end], -1, 1) * (width / 2 - 12)
        draw.draw_line(image, columns + 1j * (height + row), colour, thickness)

    draw_bar(-1, 1, 12, draw.GRID_COLOUR, 1)
    draw_bar(0, steering, 12, draw.POLICY_COLOUR, 7)
    draw_bar(steering - uncertainty, steering + uncertainty, 21, draw.TEXT_COLOUR, 1)
    draw.draw_text(image, f"steering {steering:+z.2f}", (12, height + 41), draw.POLICY_COLOUR)
    return image
