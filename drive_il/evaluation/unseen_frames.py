"""Select the frames that a policy was not trained on."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from drive_il.data.aggregate import MIN_TRACKS_TO_SPLIT, AggregatedDataset
from drive_il.data.dataset import MANIFEST_FILE, Dataset, open_dataset
from drive_il.data.history import require_history
from drive_il.data.preprocessing import Rig
from drive_il.data.splits import Mask, find_neighbours, find_segments
from drive_il.evaluation.recording import RecordingSegment
from drive_il.policy.policy import Policy
from drive_il.runtime.errors import DataError

MAX_SEGMENT_S = 50.0  # the duration of an evaluation episode in the simulator


def restore_signatures(policy: Policy, dataset_paths: Sequence[str]) -> None:
    """Rebuild a version 3 policy's `trained_frames` from those of its datasets that still exist."""
    if len(policy.trained_frames.marked):
        return
    for path in dataset_paths:
        if Path(path, MANIFEST_FILE).is_file() and (dataset := open_dataset(path)).log:
            is_trained = np.isin(dataset.labels["image"], policy.trained_on)
            policy.trained_frames = policy.trained_frames.add(dataset.signatures, is_trained)


def select_unseen_segments(policy: Policy, datasets: Sequence[Dataset]) -> list[RecordingSegment]:
    """Return `select_segments` for the policy's camera and car, without its training data."""
    rig = Rig(policy.camera, policy.car, "the policy", policy.steering_scale)
    return select_segments(datasets, rig, policy.network.shrink, policy)


def select_segments(
    datasets: Sequence[Dataset], rig: Rig, shrink: int = 1, policy: Policy | None = None
) -> list[RecordingSegment]:
    """Return the segments that `policy` has not trained on, converted to `rig` as in training.

    An unordered dataset yields a single segment. Without a `policy`, no frame is excluded.

    Raises:
        DataError: A dataset's frame size is not the rig's, or no frame is held out.
    """
    segments, camera = [], rig.camera
    for dataset in datasets:
        if dataset.camera.frame_shape != camera.frame_shape:
            raise DataError(
                f"{dataset.path} has frames of {dataset.camera.width}×{dataset.camera.height}, but "
                f"the policy's camera has {camera.width}×{camera.height}"
            )
        if policy and policy.is_stateful:
            require_history(dataset, policy.history)
        data = AggregatedDataset([dataset], shrink, rig)
        is_unseen = _find_unseen(policy, dataset) if policy else np.ones(len(dataset), bool)
        if dataset.is_ordered:
            row_groups = find_segments(dataset.labels, is_unseen, MAX_SEGMENT_S)
            segments += [RecordingSegment(data, rows) for rows in row_groups]
        elif is_unseen.any():
            segments.append(RecordingSegment(data, np.flatnonzero(is_unseen)))
    if not segments:
        raise DataError(
            f"the policy has trained on all of {datasets[0].path}, so it has no frame to evaluate"
            + "; collect with another --seed" * (not datasets[0].log)
        )
    return segments


def _find_unseen(policy: Policy, dataset: Dataset) -> Mask:
    """Exclude a recording's training frames and their neighbours, or else the training tracks."""
    labels = dataset.labels
    if dataset.log:
        is_trained = np.isin(labels["image"], policy.trained_on)
        return ~find_neighbours(
            dataset, is_trained | policy.trained_frames.match(dataset.signatures)
        )
    if (is_unseen := ~np.isin(labels["track"], policy.trained_on)).any():
        return is_unseen
    is_split_by_drive = len(np.unique(labels["track"])) < MIN_TRACKS_TO_SPLIT
    return ~np.isin(labels["drive"], policy.trained_on) & is_split_by_drive
