"""Samples steering, speed and throttle at the times of a camera that has its own rate."""

import numpy as np
from numpy.typing import NDArray

from drive_il.importers.timeline import PAUSE_S

Array = NDArray[np.float64]


def align_samples(
    times_s: Array, values: Array, frame_times_s: Array, is_command: bool = False
) -> Array:
    """Return (frames, K) values at `frame_times_s`; NaN outside the samples and in their pauses.

    Args:
        times_s: (N,) sample times in any order, N > 0.
        values: (N, K) samples.
        is_command: A frame takes the nearest sample within half a frame interval, or else the
            latest one, which is still in effect. Otherwise samples are interpolated linearly.
    """
    order = times_s.argsort(kind="stable")
    times_s, values = times_s[order], values[order]
    max_gap_s = max(PAUSE_S, 4 * _compute_interval_s(times_s))
    tolerance_s = _compute_interval_s(frame_times_s) / 2
    after = np.searchsorted(times_s, frame_times_s, "right")
    before, after = np.clip([after - 1, after], 0, len(times_s) - 1)
    age_s, wait_s = frame_times_s - times_s[before], times_s[after] - frame_times_s
    nearest = np.where(np.abs(age_s) <= np.abs(wait_s), before, after)
    is_near = np.abs(times_s[nearest] - frame_times_s) <= tolerance_s
    aligned = np.where(is_near[:, None], values[nearest], np.nan)
    if is_command:
        is_held = ~is_near & (age_s >= 0) & (age_s <= max_gap_s)
        aligned[is_held] = values[before[is_held]]
    else:
        is_between = (age_s > 0) & (wait_s > 0) & (age_s + wait_s <= max_gap_s)
        for column, samples in enumerate(values.T):
            aligned[is_between, column] = np.interp(frame_times_s[is_between], times_s, samples)
    return aligned


def _compute_interval_s(times_s: Array) -> float:
    steps_s = np.diff(np.unique(times_s))
    return float(np.median(steps_s)) if len(steps_s) else 0.0
