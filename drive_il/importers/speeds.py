"""Detects a log's speed column and unit, and fills in missing speeds."""

import re
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from drive_il.importers.records import Record

_UNITS = {"m/s": r"m[/_ ]?p?s|m/sec", "km/h": r"km?[/_ ]?ph|km[/_ ]?hr?", "mph": "mph"}
_SPEED_NAME = re.compile(
    r"((car|vehicle|ego|enc|pos|gps|current|forward)[\W_]?)?(speed|velocity|vel)"
    rf"[\W_]*({'|'.join(_UNITS.values())}|knots|[cm]m[/_ ]?p?s)?\W*"
)
# Columns that identify writers whose `speed` is in m/s: udacity-driving-reader and AirSim.
_METRIC_WRITERS = ({"frame_id", "filename", "angle", "torque"}, {"pos_x", "handbrake", "rpm"})


@lru_cache
def find_speed_column(header: tuple[str, ...]) -> int | None:
    """Return the index of the first column whose name says that it holds the speed."""
    return next((i for i, name in enumerate(header) if _SPEED_NAME.fullmatch(name)), None)


@lru_cache
def find_speed_unit(header: tuple[str, ...], column: int) -> str | None:
    """Return the key of `MPS_PER_UNIT` that the header gives for this column, if any."""
    name = header[column] if column < len(header) else ""
    if name == "speed" and any(columns <= set(header) for columns in _METRIC_WRITERS):
        return "m/s"
    patterns = ((unit, rf"(speed|velocity|vel|[\W_])({text})\W*$") for unit, text in _UNITS.items())
    return next((unit for unit, pattern in patterns if re.search(pattern, name)), None)


def fill_speeds(
    records: Sequence[Record], drives: NDArray[np.int64], speed_mps: float | None, default: float
) -> tuple[NDArray[np.float64], bool]:
    """Return each record's speed in m/s, and whether any drive's had to be assumed.

    Args:
        records: In time order.
        drives: (N,) ascending drive indices. Gaps are interpolated within a drive. A session with
            no speed above 0 has no speedometer, and takes the median of the other drives.
        speed_mps: The user's speed, which replaces the log's wherever the car moves.
        default: The speed in m/s if neither the log nor the user gives one.
    """
    speeds = np.array([record.speed_mps for record in records])
    has_no_throttle = np.array([record.has_no_throttle for record in records])
    assumed_mps = speed_mps or (np.median(speeds[speeds > 0]) if (speeds > 0).any() else default)
    is_assumed = bool(speed_mps)
    measured_sessions = {record.session for record in records if record.speed_mps > 0}
    for rows in np.split(np.arange(len(speeds)), np.flatnonzero(np.diff(drives)) + 1):
        finite_rows = rows[np.isfinite(speeds[rows])]
        if len(finite_rows) and records[int(rows[0])].session in measured_sessions:
            speeds[rows] = np.interp(rows, finite_rows, speeds[finite_rows]).clip(0)
        else:
            is_standing = has_no_throttle[rows] & ~has_no_throttle[rows].all()
            speeds[rows], is_assumed = np.where(is_standing, 0, assumed_mps), True
    return np.where(speeds > 0, speed_mps, 0) if speed_mps else speeds, is_assumed
