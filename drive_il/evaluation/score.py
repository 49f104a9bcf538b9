"""Closed-loop driving metrics, accumulated over trajectories."""

import math
from collections import defaultdict
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from drive_il.evaluation.statistics import compute_rate_bounds
from drive_il.interfaces import Episode
from drive_il.runtime.errors import DivergenceError

SECONDS_PER_INTERVENTION = 6.0


@dataclass(frozen=True)
class Score:
    """Closed-loop metrics. An intervention is a reset after a lane departure."""

    km: float
    interventions: int
    interventions_per_km: float
    interventions_per_km_ci95: tuple[float, float]
    km_between_interventions_lower95: float
    autonomy: float  # 1 − interventions × `SECONDS_PER_INTERVENTION` / seconds driven
    mean_abs_offset_m: float
    max_abs_offset_m: float
    steering_rate_rms_per_s: float  # in full locks per second
    steering_mae: float | None  # against the expert, on the frames driven; None without one
    tracks: int  # or segments, in a re-drive
    tracks_trained_on: int


class Trajectory(NamedTuple):
    """One car's episode. Each array has one entry per step. The pose is NaN if it is unknown."""

    episode: Episode
    x: NDArray[np.float64]
    y: NDArray[np.float64]
    heading_rad: NDArray[np.float64]
    offset_m: NDArray[np.float64]
    steering: NDArray[np.float64]
    expert_steering: NDArray[np.float64]
    speed_mps: NDArray[np.float64]
    intervened: NDArray[np.bool_]  # the step ended in an intervention


class StepRecords(NamedTuple):
    """The per-step inputs to a `Score`, for one car in the simulator or in a re-drive."""

    offset_m: NDArray[np.float64]
    steering: NDArray[np.float64]
    expert_steering: NDArray[np.float64]
    distance_m: NDArray[np.float64]
    duration_s: NDArray[np.float64]


class ScoreAccumulator:
    """Running totals, so that a long evaluation need not store its trajectories."""

    def __init__(self) -> None:
        self._km_and_interventions: dict[int, NDArray] = defaultdict(partial(np.zeros, 2))
        # Steps, seconds, |offset|, |steering error|, (steering change)² and steering changes.
        self._sums, self._max_offset_m = np.zeros(6), 0.0

    def add_trajectory(self, trajectory: Trajectory) -> None:
        """Add an episode that was driven at a constant rate."""
        episode, _, _, _, offset_m, steering, labels, speed_mps, intervened = trajectory
        duration_s = np.full(len(offset_m), 1 / episode.control_hz)
        distance_m = speed_mps / episode.control_hz
        records = StepRecords(offset_m, steering, labels, distance_m, duration_s)
        self.add_steps(episode.track_id, records, intervened)

    def add_steps(self, track_id: int, records: StepRecords, intervened: NDArray[np.bool_]) -> None:
        """Add one car's steps. `intervened` marks those that ended in an intervention.

        Raises:
            DivergenceError: The steering is not finite.
        """
        offset_m, steering, labels, distance_m, duration_s = records
        if not np.isfinite(steering).all():
            raise DivergenceError("the policy's steering is not finite, so it cannot be scored")
        offset_m, errors = np.abs(offset_m), np.abs(steering - labels)
        self._km_and_interventions[track_id] += distance_m.sum() / 1000, intervened.sum()
        self._max_offset_m = max(self._max_offset_m, offset_m.max())
        changes = np.diff(steering)[~intervened[:-1]]  # the jump after a reset is excluded
        sums = (values.sum() for values in (duration_s, offset_m, errors, np.square(changes)))
        self._sums += len(steering), *sums, len(changes)

    def merge(self, other: "ScoreAccumulator") -> None:
        """Add the totals of `other` in place."""
        for track_id, totals in other._km_and_interventions.items():
            self._km_and_interventions[track_id] += totals
        self._max_offset_m = max(self._max_offset_m, other._max_offset_m)
        self._sums += other._sums

    def compute_score(self, trained_tracks: frozenset[int]) -> Score:
        """Return the metrics. `trained_tracks` has the ids of the policy's training tracks."""
        step_count, seconds, offset_m, error, squared_change, change_count = self._sums.tolist()
        change_rms = math.sqrt(squared_change / max(change_count, 1))
        distances, counts = np.array(list(self._km_and_interventions.values())).T
        km, interventions = round(float(distances.sum()), 9), int(counts.sum())
        bounds = compute_rate_bounds(counts, distances)
        return Score(
            km=km,
            interventions=interventions,
            interventions_per_km=interventions / km,
            interventions_per_km_ci95=(bounds.low, bounds.high),
            km_between_interventions_lower95=1 / bounds.one_sided_high,
            autonomy=1 - SECONDS_PER_INTERVENTION * interventions / seconds,
            mean_abs_offset_m=offset_m / step_count,
            max_abs_offset_m=float(self._max_offset_m),
            steering_rate_rms_per_s=step_count / seconds * change_rms,
            steering_mae=None if math.isnan(error) else error / step_count,
            tracks=len(distances),
            tracks_trained_on=len(trained_tracks & self._km_and_interventions.keys()),
        )
