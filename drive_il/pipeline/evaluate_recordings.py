"""The part of `evaluate` for recordings: the offline error and the re-drive."""

import sys
from collections.abc import Sequence
from typing import Any

from drive_il.config.settings import Settings
from drive_il.data.dataset import Dataset, open_dataset, select_matching_recordings
from drive_il.data.history import require_history
from drive_il.data.preprocessing import Rig
from drive_il.evaluation.recording import RecordingSegment, evaluate_recording
from drive_il.evaluation.unseen_frames import (
    restore_signatures,
    select_segments,
    select_unseen_segments,
)
from drive_il.pipeline.contexts import create_redrive_suite
from drive_il.pipeline.evaluation_request import EvaluationRequest
from drive_il.policy.loading import LoadedPolicy
from drive_il.policy.policy import Policy
from drive_il.report.figures import write_png
from drive_il.report.recording_figures import plot_steering


def evaluate_recordings(
    loaded: LoadedPolicy, request: EvaluationRequest, settings: Settings
) -> dict[str, Any]:
    """Evaluate on `settings.data`, and write any `request.out`."""
    datasets = [open_dataset(directory) for directory in settings.data]
    if "data" not in request.overrides:
        datasets = select_matching_recordings(datasets)
    if isinstance(policy := loaded.policy, Policy):
        restore_signatures(policy, request.training_data)
        segments = select_unseen_segments(policy, datasets)
    else:
        segments = _select_all_segments(loaded, datasets)
    suite = create_redrive_suite(settings)
    evaluation = evaluate_recording(policy, datasets, segments, suite, settings.seed)
    if not request.out:
        return evaluation.to_dict()
    write_png(request.out, plot_steering(evaluation))
    return evaluation.to_dict() | {"plot": str(request.out.resolve())}


def _select_all_segments(
    loaded: LoadedPolicy, datasets: Sequence[Dataset]
) -> list[RecordingSegment]:
    """A policy that states no camera or car is taken to be for those of the first dataset."""
    stated, first = loaded.metadata, datasets[0]
    rig = Rig(
        stated.camera or first.camera, stated.car or first.car, "the policy", stated.steering_scale
    )
    loaded.require_camera(rig.camera, "the dataset's ")
    if loaded.history.stack_shape:
        for dataset in datasets:
            require_history(dataset, loaded.history)
    segments = select_segments(datasets, rig)
    message = f"{loaded.name} does not identify its training frames, so no frame is excluded"
    print(f"drive-il: {message}", file=sys.stderr)
    return segments
