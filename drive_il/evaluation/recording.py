"""Evaluate a policy on recordings: the offline steering error, and a closed-loop re-drive."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from drive_il.data.aggregate import AggregatedDataset, Indices
from drive_il.data.dataset import Dataset
from drive_il.evaluation.offline import OfflineMetrics, compute_offline_metrics, predict_segments
from drive_il.evaluation.redrive import RedriveSimulator
from drive_il.evaluation.score import Score, ScoreAccumulator, StepRecords
from drive_il.interfaces import Observation, SteeringPolicy
from drive_il.runtime.openmp import limit_openmp_spinning
from drive_il.runtime.progress import show_progress
from drive_il.runtime.seeds import Purpose, SeedStream
from drive_il.sim.rollout import create_policy_driver, rollout
from drive_il.sim.suites import INTERVENTION_OFFSET_M, Suite

MAX_CAR_COUNT = 256  # of one re-drive simulator
# A simulated car that is within this offset in fewer of its frames was not steered by its labels.
_CENTRED_OFFSET_M, _MIN_CENTRED_FRACTION = 0.1, 0.95


class RecordingSegment(NamedTuple):
    """Rows of one dataset. They are consecutive frames if the dataset is ordered."""

    data: AggregatedDataset  # of that dataset alone
    rows: Indices


class Trace(NamedTuple):
    """The time series of one segment, for plotting."""

    time_s: NDArray[np.float64]
    recorded: NDArray[np.float32]
    predicted: NDArray[np.float32]
    offset_m: NDArray[np.float64] | None  # of the re-drive, after each frame but the last


class RecordingEvaluation(NamedTuple):
    """The result of `evaluate_recording`. Both scores are None if there is a `why_no_redrive`."""

    suite: str
    offline: OfflineMetrics | None  # None if no frame is held out
    score: Score | None  # of the re-drive
    straight_score: Score | None  # of the same re-drive, with zero steering
    why_no_redrive: str | None
    intervention_offset_m: float
    excluded_frame_count: int  # training frames and their neighbours
    speed_assumed: bool
    traces: list[Trace]
    segments_by_length: list[RecordingSegment]  # every segment, in order of decreasing length

    def to_dict(self) -> dict[str, Any]:
        """Return the keys of `eval --data --json`."""
        redrive = asdict(self.score) if self.score else dict.fromkeys(Score.__annotations__)
        return {
            "suite": self.suite,
            **redrive,
            "straight_interventions": self.straight_score and self.straight_score.interventions,
            "intervention_offset_m": self.intervention_offset_m,
            "why_no_redrive": self.why_no_redrive,
            "speed_assumed": self.speed_assumed,
            "offline": self.offline
            and asdict(self.offline) | {"frames_left_out": self.excluded_frame_count},
        }


@limit_openmp_spinning()
def evaluate_recording(
    policy: SteeringPolicy,
    datasets: Sequence[Dataset],
    segments: Sequence[RecordingSegment],
    suite: Suite,
    seed: int,
) -> RecordingEvaluation:
    """Compare the policy with the recorded steering, and re-drive with `suite`'s gusts.

    Only `segments` are evaluated. The other frames of `datasets` are reported as excluded.
    """
    predicted, agreements = _predict_segments(policy, segments)
    recorded = [data.steering[rows] for data, rows in segments]
    offline = compute_offline_metrics(np.hstack(predicted), np.hstack(recorded), agreements)
    score = straight_score = None
    offsets_m: dict[int, NDArray[np.float64]] = {}
    if not (why_no_redrive := _explain_missing_redrive(segments)):
        score, offsets_m = _redrive_segments(segments, policy, suite, seed)
        straight_score, _ = _redrive_segments(segments, None, suite, seed)
    times_s = (data.datasets[0].labels["time_s"][rows] for data, rows in segments)
    return RecordingEvaluation(
        suite.name,
        offline,
        score,
        straight_score,
        why_no_redrive,
        get_intervention_offset_m(segments[0].data),
        sum(map(len, datasets)) - offline.frames,
        _is_speed_assumed(datasets),
        [Trace(t, recorded[i], predicted[i], offsets_m.get(i)) for i, t in enumerate(times_s)],
        sorted(segments, key=lambda segment: -len(segment.rows)),
    )


def skip_evaluation(data: AggregatedDataset, suite: Suite) -> RecordingEvaluation:
    """Return the result for a policy that trained on all of `data`, which would flatter it."""
    reason, limit_m = (
        "train.validation_share is 0, so no frame is held out",
        get_intervention_offset_m(data),
    )
    speed_assumed = _is_speed_assumed(data.datasets)
    return RecordingEvaluation(
        suite.name, None, None, None, reason, limit_m, len(data), speed_assumed, [], []
    )


def _is_speed_assumed(datasets: Sequence[Dataset]) -> bool:
    return any(dataset.log and dataset.log.speed_assumed for dataset in datasets)


def get_intervention_offset_m(data: AggregatedDataset) -> float:
    """Return the simulator's intervention threshold, scaled to the size of `data`'s car."""
    return INTERVENTION_OFFSET_M * data.car.scale


def _predict_segments(
    policy: SteeringPolicy, segments: Sequence[RecordingSegment]
) -> tuple[list[NDArray[np.float32]], NDArray[np.bool_]]:
    """Return each segment's steering, and the side-camera agreement of each frame that has any."""
    predicted, agreements = dict[int, NDArray[np.float32]](), [np.empty(0, dtype=bool)]
    with show_progress("Steering", sum(len(rows) for _, rows in segments)) as advance:
        for data, indices in _batch_segments(segments, min_length=1):
            predict = partial(predict_segments, policy, data, [segments[i].rows for i in indices])
            predicted |= dict(zip(indices, predict("centre"), strict=True))
            if data.datasets[0].side_cameras_m:
                agreements.append(np.hstack(predict("left")) > np.hstack(predict("right")))
            advance(sum(len(segments[i].rows) for i in indices))
    return [predicted[index] for index in range(len(segments))], np.concatenate(agreements)


def _explain_missing_redrive(segments: Sequence[RecordingSegment]) -> str | None:
    """Return why `segments` cannot be re-driven, or None if they can."""
    if unordered := [data.datasets[0] for data, _ in segments if not data.datasets[0].is_ordered]:
        return f"the frames of {unordered[0].path.name} are in no time order"
    tables = [data.datasets[0].labels[rows] for data, rows in segments]
    if any(np.isnan(labels["time_s"]).any() for labels in tables):
        return "the dataset is of an older format, without timestamps and speeds; collect it again"
    offsets_m = np.abs(np.concatenate([labels["offset_m"] for labels in tables]))
    if (offsets_m > _CENTRED_OFFSET_M).mean() > 1 - _MIN_CENTRED_FRACTION:
        return "the dataset's car was disturbed, or was not steered by its labels"
    total_m = sum((np.diff(labels["time_s"]) * labels["speed_mps"][:-1]).sum() for labels in tables)
    return None if total_m > 0 else "the car does not move in these frames"


def _redrive_segments(
    segments: Sequence[RecordingSegment], policy: SteeringPolicy | None, suite: Suite, seed: int
) -> tuple[Score, dict[int, NDArray[np.float64]]]:
    """Return the score, and the offsets by segment index. With no policy, the steering is 0."""
    driver = _drive_straight if policy is None else create_policy_driver(policy)
    rng = SeedStream(seed, Purpose.EVALUATION, "re-drive").rng()
    title = "Re-driving straight" if policy is None else "Re-driving"
    accumulator, offsets_m = ScoreAccumulator(), {}
    with show_progress(title, sum(len(rows) - 1 for _, rows in segments)) as advance:
        for data, indices in _batch_segments(segments):
            rows, limit_m = [segments[i].rows for i in indices], get_intervention_offset_m(data)
            simulator = RedriveSimulator(data, rows, suite.gust_rad, rng, policy is not None)
            reached_m, steering = np.zeros((2, *simulator.distance_m.shape))
            for t, step in enumerate(rollout(simulator, driver, len(rows[0]) - 1, limit_m)):
                car_count = len(step.steering)
                reached_m[:car_count, t] = step.reached_offset_m.numpy()
                steering[:car_count, t] = step.steering.numpy(force=True)
                advance(car_count)
            recorded = simulator.recorded_steering, simulator.distance_m, simulator.duration_s
            for car, index in enumerate(indices):
                span = np.s_[car, : simulator.step_counts[car]]
                records = StepRecords(*(table[span] for table in (reached_m, steering, *recorded)))
                if records.distance_m.any():
                    accumulator.add_steps(index, records, np.abs(records.offset_m) > limit_m)
                offsets_m[index] = records.offset_m
    return accumulator.compute_score(frozenset()), offsets_m


def _drive_straight(observation: Observation, is_reset: Tensor) -> Tensor:
    return 0 * observation.offset_m


def _batch_segments(
    segments: Sequence[RecordingSegment], min_length: int = 2
) -> Iterator[tuple[AggregatedDataset, list[int]]]:
    """Yield a dataset and the indices of its segments for each simulator, longest first."""
    by_length = sorted(range(len(segments)), key=lambda index: -len(segments[index].rows))
    by_length = [index for index in by_length if len(segments[index].rows) >= min_length]
    for data in dict.fromkeys(segment.data for segment in segments):
        indices = [index for index in by_length if segments[index].data is data]
        for start in range(0, len(indices), MAX_CAR_COUNT):
            yield data, indices[start : start + MAX_CAR_COUNT]
