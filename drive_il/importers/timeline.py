"""Assigns each frame of a log a time, and divides the log into drives."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from drive_il.data.signatures import Signatures
from drive_il.importers.file_names import Numbering, parse_numbering, parse_time
from drive_il.importers.ordering import MAX_REVERSAL_FRACTION, Order, is_time_ordered, restore_order
from drive_il.importers.records import LogFormat, Record
from drive_il.importers.timestamps import SECONDS_PER_UNIT
from drive_il.runtime.errors import DataError

Array = NDArray[np.float64]
Mask = NDArray[np.bool_]

# Shorter steps are timestamps of a format conversion, not of capture. Times of an unknown unit
# must fit the narrower range.
MIN_STEP_S, MAX_STEP_S, MAX_GUESSED_STEP_S = 1 / 125, 10.0, 0.6
PAUSE_S = 0.5
_MIN_TIMED_FRACTION = 0.8
_MAX_TIME = 1e20  # above any Unix time in nanoseconds


class Timeline(NamedTuple):
    """The records' time order, with (N,) times and drive indices in that order."""

    order: Order  # indices of the records
    time_s: Array  # NaN if the frames have no order
    drive: NDArray[np.int64]
    is_ordered: bool
    has_times: bool  # False: `time_s` follows from a frame rate alone


class _Clock(NamedTuple):
    times: Array
    is_in_seconds: bool


def build_log_timelines(
    records: Sequence[Record], signatures: Signatures, rate_hz: float | None, log_format: LogFormat
) -> Timeline:
    """Concatenate the timelines of the records' logs. It is ordered only if all of them are."""
    log_indices = np.array([record.log_index for record in records])
    parts, start_s, first_drive = list[Timeline](), 0.0, 0
    for log_index in np.unique(log_indices):
        rows = np.flatnonzero(log_indices == log_index)
        if log_format.has_stills:
            part = _create_unordered_timeline(np.arange(len(rows)))
        else:
            log_records, default_hz = (
                [records[row] for row in rows.tolist()],
                log_format.defaults.rate_hz,
            )
            part = build_timeline(log_records, signatures[rows], rate_hz, default_hz)
        time_s, drive = part.time_s + start_s, part.drive + first_drive
        parts.append(part._replace(order=rows[part.order], time_s=time_s, drive=drive))
        start_s, first_drive = time_s[-1] + MAX_STEP_S, drive[-1] + 1
    order, time_s, drive = (np.concatenate([part[field] for part in parts]) for field in range(3))
    if not all(part.is_ordered for part in parts):
        return _create_unordered_timeline(order)._replace(drive=log_indices[order])
    return Timeline(order, time_s, drive, True, all(part.has_times for part in parts))


def _create_unordered_timeline(order: Order) -> Timeline:
    no_times = np.full(len(order), np.nan)
    return Timeline(order, no_times, np.zeros(len(order), np.int64), False, False)


def build_timeline(
    records: Sequence[Record], signatures: Signatures, rate_hz: float | None, default_rate_hz: float
) -> Timeline:
    """Order the records, assign their times and divide them into drives.

    Args:
        records: Each has a centre image.
        signatures: Of those images.
        rate_hz: The user's frame rate. It replaces the log's times, but not its pauses.
        default_rate_hz: The frame rate if neither the log nor the user gives one.
    """
    paths = [record.unlabelled_path or record.images[0] for record in records]
    numbering = parse_numbering(paths)
    clocks = _collect_clocks(records, paths, numbering)
    sessions = _rank_by_first_occurrence([record.session for record in records])
    order = restore_order(clocks[0].times if clocks else None, sessions, numbering, signatures)
    usable = (_convert_to_seconds(clock.times[order], clock.is_in_seconds) for clock in clocks)
    log_time_s = next((times for times in usable if times is not None), None)
    steering = [records[index].steering for index in order]
    if log_time_s is None and not is_time_ordered(signatures[order], steering, bool(numbering)):
        return _create_unordered_timeline(order)

    step_s = 1 / (rate_hz or default_rate_hz)
    frame_steps, is_new_series = _count_frame_steps(records, order, numbering)
    is_break = np.diff(sessions[order]) != 0
    if log_time_s is not None:
        steps_s = np.diff(log_time_s)
        for rows in np.split(np.arange(len(steps_s)), np.flatnonzero(is_break)):
            # One session may have no times, or those of a format conversion.
            if len(rows) > 2 and np.median(steps_s[rows[1:]]) < MIN_STEP_S <= np.median(steps_s):
                steps_s[rows] = frame_steps[rows] * np.median(steps_s)
        is_break |= _find_pauses(steps_s, float(np.median(steps_s)))
        if rate_hz:
            steps_s = np.maximum(np.round(steps_s / np.median(steps_s)), 1) * step_s
    else:
        steps_s = frame_steps * step_s
        is_break |= is_new_series | _find_pauses(steps_s, step_s)
        for clock in clocks:  # one that is too coarse or too fine for frames still shows sessions
            if clock.is_in_seconds:
                is_break |= np.abs(np.diff(clock.times[order])) > MAX_STEP_S
    time_s = np.cumsum(np.r_[0, np.where(is_break, np.maximum(steps_s, 2 * PAUSE_S), steps_s)])
    return Timeline(order, time_s, np.cumsum(np.r_[0, is_break]), True, log_time_s is not None)


def _collect_clocks(
    records: Sequence[Record], paths: Sequence[str], numbering: Numbering | None
) -> list[_Clock]:
    """Return the time sources that most records have, with missing values interpolated."""
    columns = (
        ((record.time_s for record in records), True),
        ((record.ticks for record in records), False),
        (map(parse_time, paths), True),
    )
    clocks, orders = [], [np.arange(len(records))]
    if numbering:
        orders.append(np.lexsort((numbering.counter, numbering.series)))
    for values, is_in_seconds in columns:
        times = np.fromiter(values, np.float64)
        is_known = np.abs(times) < _MAX_TIME
        if is_known.mean() < _MIN_TIMED_FRACTION or not np.ptp(times[is_known]):
            continue
        reversals = [np.mean(np.diff(times[order[is_known[order]]]) < 0) for order in orders]
        if not is_known.all() and min(reversals) > MAX_REVERSAL_FRACTION:
            raise DataError(
                f"{records[int(is_known.argmin())].location}: the time is missing, and neither the "
                "rows nor the names are in time order; add the time, or remove the record"
            )
        order = orders[np.argmin(reversals)]
        timed = np.flatnonzero(is_known[order])
        times[order] = np.interp(np.arange(len(order)), timed, times[order[timed]])
        clocks.append(_Clock(times, is_in_seconds))
    return clocks


def _convert_to_seconds(times: Array, is_in_seconds: bool) -> Array | None:
    """Return seconds since the first frame, or None if the step is implausible for a camera."""
    times = times - times[0]
    ticks = np.flatnonzero(np.r_[True, np.diff(times) != 0])
    if (frames_per_tick := np.diff(ticks, append=len(times))).mean() >= 2 and len(ticks) > 3:
        # A coarse clock, such as integer seconds: distribute each tick's frames evenly over it.
        tick = np.median(np.diff(times[ticks]))
        counts = np.maximum(frames_per_tick, np.median(frames_per_tick)).repeat(frames_per_tick)
        times = times + tick * (np.arange(len(times)) - ticks.repeat(frames_per_tick)) / counts
    step = np.median(np.diff(times))
    units_s = [1.0] if is_in_seconds else SECONDS_PER_UNIT.values()
    max_step_s = MAX_STEP_S if is_in_seconds else MAX_GUESSED_STEP_S
    unit_s = next((u for u in units_s if MIN_STEP_S <= step * u <= max_step_s), None)
    return None if unit_s is None else (times * unit_s).round(6)  # a Unix time has no more digits


def _count_frame_steps(
    records: Sequence[Record], order: Order, numbering: Numbering | None
) -> tuple[Array, Mask]:
    """Return how many frames apart consecutive records are, and where a new series begins.

    This uses the file names' counter if it increases in `order`, and otherwise the row indices.
    """
    ordered = [records[index] for index in order]
    directories = _rank_by_first_occurrence([r.images[0].rpartition("/")[0] for r in ordered])
    is_new_series = np.diff(np.maximum.accumulate(directories)) > 0
    is_new_series |= np.diff([record.header_index for record in ordered]) != 0
    if numbering:
        is_same_series = np.diff(numbering.series[order]) == 0
        counts = np.diff(numbering.counter[order])
        if is_same_series.any() and (counts[is_same_series] > 0).all():
            return counts / np.median(counts[is_same_series]), is_new_series | ~is_same_series
    steps = np.diff([float(record.position) for record in ordered])
    return np.where((steps > 0).all(), steps, 1.0), is_new_series


def _find_pauses(steps_s: Array, median_step_s: float) -> Mask:
    return (steps_s < 0) | (steps_s > max(PAUSE_S, 4 * median_step_s))


def _rank_by_first_occurrence(keys: Sequence[str]) -> NDArray[np.intp]:
    ranks: dict[str, int] = {}
    return np.array([ranks.setdefault(key, len(ranks)) for key in keys])
