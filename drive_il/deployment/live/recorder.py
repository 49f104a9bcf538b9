"""Records a live drive as a dataset.

Each frame is first written to a plain log, which outlives a killed process. The importer converts
that log when the drive ends.
"""

import math
import shutil
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from drive_il.config.log import LogOptions
from drive_il.deployment.live.link import Rig, Telemetry, print_status
from drive_il.importers.importer import import_log
from drive_il.importers.log_reader import Log
from drive_il.importers.records import Record
from drive_il.storage.files import remove_empty_directory

LOG_DIRECTORY = "log"
_NOTE = "The labels are the steering of the policy that drove, not demonstrations."


class Recorder:
    """Appends frames to the log in `directory`, whose open CSV file is `table`."""

    def __init__(self, directory: Path, table: TextIO, rig: Rig) -> None:
        self.records: list[Record] = []
        self._directory, self._table, self._scale = directory, table, rig.scale
        self._drive_count = 0
        table.write("image,steering,time_s,speed_mps\n")

    def add_frame(self, telemetry: Telemetry, steering: float, time_s: float) -> None:
        """Store the image as it was received, with the `steering` that answered it."""
        index, speed_mps = len(self.records), telemetry.speed_mps * self._scale
        path = self._directory / f"{index}.jpg"
        path.write_bytes(telemetry.image)
        self._drive_count += telemetry.is_reset
        record = Record(f"frame {index}", path.name, (str(path),), steering, index, time_s)
        self.records.append(record._replace(speed_mps=speed_mps, session=f"{self._drive_count}"))
        self._table.write(f"{path.name},{steering:.6f},{time_s:.6f},{speed_mps:.4f}\n")


@contextmanager
def record_dataset(directory: Path, log_format: str, rig: Rig) -> Iterator[Recorder]:
    """Yield a recorder, and write the dataset `directory` on exit, also after an error.

    Args:
        directory: A new or empty directory. Without any frame, nothing is left in it.
        log_format: The key in `FORMATS` whose camera applies if `rig` has none.
        rig: The camera and the car of the dataset.
    """
    is_new, log_directory = not directory.exists(), directory / LOG_DIRECTORY
    log_directory.mkdir(parents=True)
    with (log_directory / "log.csv").open("w", buffering=1, encoding="utf-8") as table:
        recorder = Recorder(log_directory, table, rig)
        try:
            yield recorder
        finally:
            if recorder.records:
                print_status(f"importing {len(recorder.records):,} frames from {log_directory}")
                log = Log(log_directory, log_format, 1.0, 0.0, recorder.records, Counter(), [_NOTE])
                _write_dataset(log, directory, rig)
            shutil.rmtree(log_directory)
            if is_new:
                remove_empty_directory(directory)


def _write_dataset(log: Log, directory: Path, rig: Rig) -> None:
    wheel_angle_deg = round(math.degrees(rig.car.full_lock_rad), 9)
    options = LogOptions(wheelbase_m=rig.car.wheelbase_m, wheel_angle_deg=wheel_angle_deg)
    import_log(log, directory, options, rig.camera.model_dump() if rig.camera else {})
