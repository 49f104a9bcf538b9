"""Finds the past frames of a dataset's rows, for `network.frames`."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from drive_il.config.history import History
from drive_il.data.dataset import Dataset
from drive_il.data.frame_readers import Indices
from drive_il.data.splits import estimate_frame_rate_hz
from drive_il.runtime.errors import DataError

# Format 3 has one drive id across an intervention, which moves the car to the lane centre.
_CENTRED_M, _MIN_JUMP_M = 1e-4, 0.3


class Stacks(NamedTuple):
    """(N, frame count) arrays, with the oldest frame of each stack first."""

    indices: Indices
    behind_m: NDArray[np.float32]  # the distance from each frame to the stack's last


def require_history(dataset: Dataset, history: History) -> None:
    """Raise `DataError` unless `dataset` has the past frames that `history` needs."""
    if not dataset.is_ordered or np.isnan(dataset.labels["time_s"]).any():
        raise DataError(f"network.frames needs timestamped frames, and {dataset.path} has none")
    if dataset.log:
        history.require_rate(estimate_frame_rate_hz(dataset.labels), str(dataset.path))


def find_stacks(labels: NDArray[np.void], dataset_ids: Indices, history: History) -> Stacks:
    """Return the stack that ends at each row of `labels`. None spans two drives.

    Args:
        labels: `LABEL_DTYPE` rows with timestamps, in any order.
        dataset_ids: (N,) the dataset of each row, because two datasets can share drive ids.
    """
    order = np.lexsort((labels["time_s"], labels["drive"], dataset_ids))
    times_s, offsets_m = labels["time_s"][order], np.abs(labels["offset_m"][order])
    is_start = (np.diff(labels["drive"][order]) != 0) | (np.diff(dataset_ids[order]) != 0)
    is_start |= (offsets_m[1:] < _CENTRED_M) & (offsets_m[:-1] > _MIN_JUMP_M)
    # On one time axis, with gaps so long that no stack reaches across them.
    steps_s = np.where(is_start, 2 * history.duration_s + 1, np.diff(times_s))
    indices = np.empty((len(labels), history.frame_count), np.intp)
    indices[order] = order[history.select_frames(np.r_[0, steps_s.cumsum()], np.arange(len(order)))]
    ages_s = labels["time_s"][:, None] - labels["time_s"][indices]
    mean_speeds_mps = (labels["speed_mps"][:, None] + labels["speed_mps"][indices]) / 2
    return Stacks(indices, (ages_s * mean_speeds_mps).astype(np.float32))
