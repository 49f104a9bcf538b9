"""Benchmark importing a log, against a `cv2.imread` loop."""

import tempfile
from datetime import datetime, timedelta
from pathlib import Path

import cv2

from drive_il.bench.plan import Case, Timers
from drive_il.bench.timing import create_timer, render_frames
from drive_il.config.loading import build_settings
from drive_il.config.log import LogOptions
from drive_il.importers.log_reader import read_log
from drive_il.pipeline.api import import_log

_START_TIME = datetime(2020, 1, 1)
_UDACITY_CAMERA = {"width": 320, "height": 160, "hfov_deg": 98.2, "pitch_deg": 8.5}


def prepare_import(case: Case, directory: Path) -> Timers:
    """Import `case.source`, which must need no options, or else a generated Udacity log."""
    source = case.source or _write_udacity_log(directory, case.amount)
    records = read_log(source, LogOptions(), directory).records
    images = [image for record in records for image in record.images if image]

    def read_images() -> None:
        for image in images:
            cv2.imread(image)

    timer = create_timer(lambda: import_log(source, tempfile.mkdtemp(dir=directory)), len(images))
    return {"ours": timer, "a cv2.imread loop": create_timer(read_images, len(images))}


def _write_udacity_log(directory: Path, row_count: int) -> Path:
    frames = render_frames(build_settings({"camera": _UDACITY_CAMERA}), 16)
    jpegs, lines = [cv2.imencode(".jpg", frame)[1].tobytes() for frame in frames], []
    (directory / "IMG").mkdir()
    for row in range(row_count):
        timestamp = f"{_START_TIME + timedelta(seconds=row / 10):%Y_%m_%d_%H_%M_%S_%f}"[:-3]
        names = [f"IMG/{camera}_{timestamp}.jpg" for camera in ("center", "left", "right")]
        for name in names:
            (directory / name).write_bytes(jpegs[row % len(jpegs)])
        lines.append(f"{','.join(names)},{row % 7 / 10},0.5,0,20.5\n")
    (table := directory / "driving_log.csv").write_text("".join(lines))
    return table
