"""Offline (open-loop) evaluation: predicted against recorded steering, frame by frame."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from drive_il.config.history import SINGLE_FRAME
from drive_il.data.aggregate import AggregatedDataset, Indices
from drive_il.data.splits import estimate_frame_rate_hz
from drive_il.interfaces import SteeringPolicy
from drive_il.runtime.errors import DivergenceError
from drive_il.sim.rollout import start_rollout

Steering = NDArray[np.float32]

FRAMES_PER_READ = 256
COLLAPSED_STDDEV_RATIO = 0.05  # of the predictions' standard deviation to the labels'
_MIN_LABEL_STDDEV = 0.02  # a floor on that ratio's denominator


@dataclass(frozen=True)
class OfflineMetrics:
    """Steering errors, in fractions of full lock."""

    frames: int
    rmse: float
    mae: float
    straight_rmse: float  # of always steering straight
    straight_mae: float
    rmse_over_straight: float | None  # None if every label is 0
    constant_rmse: float  # of the best constant, the mean of the evaluated labels
    correlation: float | None  # Pearson's; None if either series is constant
    collapsed: bool  # the predictions are nearly constant
    mean_steering: float
    # The fraction of frames with more right steering for the left camera than for the right one.
    side_camera_agreement: float | None


def predict_steering(
    policy: SteeringPolicy, data: AggregatedDataset, indices: Indices, camera: str = "centre"
) -> Steering:
    """Return (N,) steering for the frames at `indices`, each after those of `policy.history`.

    Raises:
        DivergenceError: The steering is not finite.
    """
    history = getattr(policy, "history", SINGLE_FRAME)
    stacks = data.find_stacks(history).indices[indices] if history.stack_shape else indices[:, None]
    chunks = np.split(stacks, range(FRAMES_PER_READ, len(indices), FRAMES_PER_READ))
    rate_hz = 1 / history.interval_s
    return np.concatenate([_steer_steps(policy, data, c.T, camera, rate_hz)[-1] for c in chunks])


def predict_segments(
    policy: SteeringPolicy, data: AggregatedDataset, segments: Sequence[Indices], camera: str
) -> list[Steering]:
    """Return each segment's steering. A policy that `is_stateful` gets its frames in time order.

    Args:
        data: A single dataset.
        segments: The rows of each, in order of decreasing length.
    """
    (dataset,) = data.datasets
    if not (getattr(policy, "is_stateful", False) and dataset.is_ordered):
        return [predict_steering(policy, data, rows, camera) for rows in segments]
    steps = [[rows[t] for rows in segments if t < len(rows)] for t in range(len(segments[0]))]
    steering = _steer_steps(policy, data, steps, camera, estimate_frame_rate_hz(dataset.labels))
    return [np.array([s[car] for s in steering[: len(rows)]]) for car, rows in enumerate(segments)]


def _steer_steps(
    policy: SteeringPolicy, data: AggregatedDataset, steps: Any, camera: str, rate_hz: float
) -> list[Steering]:
    """Return the steering of one open-loop rollout. Each of `steps` has a row for each car."""
    policy, steering = start_rollout(policy, rate_hz), list[Steering]()
    for rows in steps:
        frames = torch.from_numpy(data.frames(np.asarray(rows), camera))
        is_reset = torch.full([len(frames)], not steering)
        steering.append(_require_finite(policy.act(frames, is_reset)))
    return steering


def _require_finite(steering: torch.Tensor) -> Steering:
    if not steering.isfinite().all():
        raise DivergenceError("the policy's steering is not finite, so it cannot be evaluated")
    return steering.numpy(force=True)


def compute_offline_metrics(
    predicted: Steering, recorded: Steering, agreements: NDArray[np.bool_]
) -> OfflineMetrics:
    """Compare two (N,) series. `agreements` has an entry for each frame with side cameras."""
    errors = predicted - recorded
    rmse, straight_rmse = (
        float(np.sqrt(np.square(values, dtype=np.float64).mean())) for values in (errors, recorded)
    )
    min_stddev = COLLAPSED_STDDEV_RATIO * max(float(recorded.std()), _MIN_LABEL_STDDEV)
    both_vary = np.ptp(predicted) > 0 and np.ptp(recorded) > 0
    return OfflineMetrics(
        frames=len(recorded),
        rmse=rmse,
        mae=float(np.abs(errors).mean()),
        straight_rmse=straight_rmse,
        straight_mae=float(np.abs(recorded).mean()),
        rmse_over_straight=rmse / straight_rmse if recorded.any() else None,
        constant_rmse=float(recorded.std()),
        correlation=float(np.corrcoef(predicted, recorded)[0, 1]) if both_vary else None,
        collapsed=bool(len(predicted) > 1 and predicted.std() < min_stddev),
        mean_steering=float(predicted.mean()),
        side_camera_agreement=float(agreements.mean()) if len(agreements) else None,
    )
