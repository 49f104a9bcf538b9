"""Splitting and smoothing of recordings.

Neighbouring frames are near-duplicates, so a margin separates training from held-out frames.
"""

import math

import numpy as np
from numpy.typing import NDArray

from drive_il.data.dataset import Dataset
from drive_il.data.signatures import Signatures, compute_distances, find_nearest

Labels = NDArray[np.void]
Mask = NDArray[np.bool_]

MARGIN_S = 1.0  # between a held-out frame and any that is trained on
MIN_SEGMENT_S, MAX_SEGMENT_S = 4.0, 30.0  # target duration of a held-out segment
SIMILAR_FRAME_COUNT = 12  # neighbours of each frame in an unordered recording
_TARGET_SEGMENT_COUNT = 20


def estimate_frame_rate_hz(labels: Labels) -> float:
    """Return the reciprocal of the median positive time step, or 1 if there is none."""
    steps_s = np.diff(labels["time_s"])
    return 1 / float(np.median(steps_s[steps_s > 0])) if (steps_s > 0).any() else 1.0


def split_recording(recording: Dataset, fraction: float) -> tuple[Mask, Mask]:
    """Return (N,) masks of the training and the held-out frames. The split needs no seed.

    The held-out `fraction` is evenly spaced segments or, in an unordered recording, clusters of
    similar frames. Their neighbours are in neither mask. Identical frames get the same masks.
    """
    distinct, first_rows, content_ids = np.unique(
        recording.signatures, return_index=True, return_inverse=True, axis=0
    )
    if recording.is_ordered:
        rate_hz = estimate_frame_rate_hz(recording.labels)
        selected = first_rows.argsort()[_select_segments(len(distinct), rate_hz, fraction)]
    else:
        selected = _select_clusters(distinct, fraction)
    held_out = np.isin(content_ids, selected)
    return ~np.isin(content_ids, content_ids[find_neighbours(recording, held_out)]), held_out


def find_neighbours(recording: Dataset, marked: Mask) -> Mask:
    """Return the marked frames and their near-duplicates: by time, or else by similarity."""
    if recording.is_ordered:
        return _dilate_in_time(recording.labels, marked)
    distinct, content_ids = np.unique(recording.signatures, return_inverse=True, axis=0)
    count = 1 + min(SIMILAR_FRAME_COUNT, len(distinct) // 20)  # the nearest is the frame itself
    nearest = find_nearest(distinct, distinct, count, tolerance=1)[1]
    is_marked = np.isin(np.arange(len(distinct)), content_ids[marked])
    is_neighbour = is_marked[nearest].any(axis=1)
    is_neighbour[nearest[is_marked]] = True  # the relation must be symmetric
    return is_neighbour[content_ids]


def _select_segments(frame_count: int, rate_hz: float, fraction: float) -> NDArray[np.intp]:
    length = frame_count / _TARGET_SEGMENT_COUNT
    length = min(max(length, MIN_SEGMENT_S * rate_hz), MAX_SEGMENT_S * rate_hz)
    count = max(1, round(fraction * frame_count / length))
    length = math.ceil(fraction * frame_count / count)
    starts = ((np.arange(count) + 0.5) * frame_count / count - length / 2).astype(int)
    return np.concatenate([np.arange(frame_count)[start : start + length] for start in starts])


def _select_clusters(signatures: Signatures, fraction: float) -> NDArray[np.intp]:
    """Return the frames nearest to a darker and to a brighter one, at the quartiles."""
    by_brightness, selected = signatures.sum(axis=1).argsort(kind="stable"), np.empty(0, np.intp)
    for centre in by_brightness[[len(signatures) // 4, 3 * len(signatures) // 4]]:
        distances = compute_distances(signatures, signatures[centre])
        distances[selected] = np.inf
        nearest = distances.argsort(kind="stable")[: math.ceil(fraction * len(signatures) / 2)]
        selected = np.r_[selected, nearest]
    return selected


def find_segments(labels: Labels, mask: Mask, max_duration_s: float) -> list[NDArray[np.intp]]:
    """Group the rows in `mask` into runs of consecutive frames of one drive.

    A run that lasts longer than `max_duration_s` is divided into equal parts.
    """
    rows = np.flatnonzero(mask)
    rows = rows[labels["drive"][rows].argsort(kind="stable")]
    if not len(rows):
        return []
    ranks = np.empty(len(labels), np.intp)  # a simulated dataset interleaves its drives
    ranks[labels["drive"].argsort(kind="stable")] = np.arange(len(labels))
    breaks = (np.diff(labels["drive"][rows]) != 0) | (np.diff(ranks[rows]) != 1)
    runs = np.split(rows, np.flatnonzero(breaks) + 1)
    durations_s = (np.nan_to_num(np.ptp(labels["time_s"][run])) for run in runs)
    counts = (max(1, math.ceil(duration_s / max_duration_s)) for duration_s in durations_s)
    return [part for run, n in zip(runs, counts, strict=True) for part in np.array_split(run, n)]


def smooth_steering(labels: Labels, training: Mask, sigma_m: float) -> NDArray[np.float32]:
    """Return (N,) labels with the `training` ones smoothed by a Gaussian over distance driven.

    Only `training` labels contribute, weighted by speed; the others are returned unchanged.
    `sigma_m` is the standard deviation in metres.
    """
    from scipy.ndimage import gaussian_filter1d  # slow to import

    is_new_drive = np.diff(labels["drive"], prepend=labels["drive"][0]) != 0
    step_m = np.diff(labels["time_s"], prepend=0).clip(0) * labels["speed_mps"]
    distance_m = np.cumsum(np.where(is_new_drive, 10 * sigma_m, step_m))
    bin_m = max(sigma_m / 10, distance_m[-1] / (10 * len(labels)))
    bins = np.round(distance_m / bin_m).astype(int)
    weights = training * (labels["speed_mps"] + 1e-6)
    total, weight = (
        gaussian_filter1d(np.bincount(bins, values), sigma_m / bin_m, mode="constant")[bins]
        for values in (weights * labels["steering"], weights)
    )
    return np.divide(total, weight, out=labels["steering"].copy(), where=training, casting="unsafe")


def _dilate_in_time(labels: Labels, marked: Mask) -> Mask:
    """Dilate `marked` by `MARGIN_S`, or by a tenth of the frames in a shorter recording."""
    margin = min(math.ceil(MARGIN_S * estimate_frame_rate_hz(labels) - 1e-6), len(labels) // 10)
    counts = np.cumsum(np.pad(marked, (margin + 1, margin)))
    return counts[2 * margin + 1 :] > counts[: len(marked)]
