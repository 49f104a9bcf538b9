"""Evaluate a policy in closed loop."""

import math
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import NamedTuple

import torch
from torch import Tensor

from drive_il.evaluation.incidents import (
    STILL_COUNT,
    FrameRecorder,
    Incident,
    render_incidents,
    select_worst,
)
from drive_il.evaluation.score import Score, ScoreAccumulator, Trajectory
from drive_il.interfaces import RenderingSimulator, Simulator, SimulatorFactory, SteeringPolicy
from drive_il.runtime.parallelism import map_parallel
from drive_il.runtime.progress import show_progress
from drive_il.runtime.seeds import SeedStream
from drive_il.sim.conditions import GROUPS
from drive_il.sim.rollout import RolloutStep, create_policy_driver, rollout

EPISODE_M = 500
_MAX_CHUNK_STEPS = 50
_ALL_EPISODES = ""  # the key of the overall accumulator, among those of the conditions


class DrivingResult(NamedTuple):
    """The result of a closed-loop evaluation."""

    score: Score
    by_condition: dict[str, Score]  # omits the conditions that all episodes had, or none
    incidents: list[Incident]  # worst first; empty for several cars that cannot be rendered again


class DrivingPlan(NamedTuple):
    """`create_simulator(index)` returns a simulator and its cars' total distance in metres."""

    create_simulator: Callable[[int], tuple[Simulator, float]]
    simulator_count: int
    total_m: float


def plan_distance(factory: SimulatorFactory, stream: SeedStream, km: float) -> DrivingPlan:
    """Divide `km` into episodes of about `EPISODE_M`, assuming one metre per step."""
    total_m = math.ceil(km * 1000)
    simulators = factory.create_simulators(stream, total_m, EPISODE_M)

    def create_simulator(index: int) -> tuple[Simulator, float]:
        simulator = simulators[index]
        return simulator, len(simulator.episodes) * simulators.step_count

    return DrivingPlan(create_simulator, len(simulators), total_m)


def evaluate_policy(
    policy: SteeringPolicy,
    factory: SimulatorFactory,
    plan: DrivingPlan,
    title: str = "Driving",
    trained_tracks: frozenset[int] = frozenset(),
    clip_count: int = 0,
) -> DrivingResult:
    """Drive `plan`, and score the trajectories.

    Args:
        factory: The source of `plan`'s simulators, for `max_speed_mps` and `is_thread_safe`.
        title: The label of the progress bar.
        trained_tracks: The ids of the tracks in the policy's data, for `tracks_trained_on`.
        clip_count: The number of incidents to return with the frames for a video. With 0, they
            suffice only for a report.
    """

    def drive_simulator(index: int) -> tuple[dict[str, ScoreAccumulator], list[Incident]]:
        simulator, distance_m = plan.create_simulator(index)
        steps = _drive_distance(simulator, policy, distance_m, factory.max_speed_mps, advance)
        return _score_steps(simulator, steps, clip_count)

    totals = defaultdict[str, ScoreAccumulator](ScoreAccumulator)
    incidents = list[Incident]()
    with (
        show_progress(title, plan.total_m) as advance,
        map_parallel(drive_simulator, plan.simulator_count, factory.is_thread_safe) as results,
    ):
        for accumulators, new_incidents in results:
            for name, accumulator in accumulators.items():
                totals[name].merge(accumulator)
            incidents = select_worst(incidents + new_incidents, clip_count or STILL_COUNT)
    score = totals.pop(_ALL_EPISODES).compute_score(trained_tracks)
    names = [name for name in dict.fromkeys([*GROUPS, *totals]) if name in totals]
    scores = ((name, totals[name].compute_score(trained_tracks)) for name in names)
    by_condition = {name: part for name, part in scores if part.km < score.km}
    return DrivingResult(score, by_condition, incidents)


def _drive_distance(
    simulator: Simulator,
    policy: SteeringPolicy,
    distance_m: float,
    max_speed_mps: float,
    advance: Callable[[float], None],
) -> Iterator[RolloutStep]:
    """Drive until the cars' total distance is `distance_m`. The host reads it once per chunk."""
    steps = rollout(simulator, create_policy_driver(policy), sys.maxsize)
    control_hz = simulator.episodes[0].control_hz
    max_step_m = len(simulator.episodes) * max_speed_mps / control_hz
    while distance_m > 1e-6:
        speeds = []
        for step in islice(
            steps, max(1, min(math.floor(distance_m / max_step_m), _MAX_CHUNK_STEPS))
        ):
            speeds.append(step.observation.speed_mps)
            yield step
        covered_m = torch.stack(speeds).sum().item() / control_hz
        advance(covered_m)
        distance_m -= covered_m


def _score_steps(
    simulator: Simulator, steps: Iterable[RolloutStep], clip_count: int
) -> tuple[dict[str, ScoreAccumulator], list[Incident]]:
    """Return an accumulator for each condition, and the worst incidents."""
    recorder, episodes = None, simulator.episodes
    if len(episodes) == 1 and not isinstance(simulator, RenderingSimulator):
        recorder = FrameRecorder(episodes[0].control_hz, clip_count or STILL_COUNT)
        steps = recorder.record_steps(steps)
    table = torch.stack([_stack_columns(step) for step in steps]).permute(2, 1, 0)  # (N, 9, steps)
    trajectories = [
        Trajectory._make([episode, *columns[:3], *columns[4:-1], columns[-1] > 0])
        for episode, columns in zip(episodes, table.numpy(force=True), strict=True)
    ]
    accumulators = defaultdict[str, ScoreAccumulator](ScoreAccumulator)
    for trajectory in trajectories:
        for name in (_ALL_EPISODES, *trajectory.episode.conditions):
            accumulators[name].add_trajectory(trajectory)
    if isinstance(simulator, RenderingSimulator):
        return accumulators, render_incidents(simulator, trajectories, table[:, :4], clip_count)
    return accumulators, recorder.create_incidents(trajectories[0]) if recorder else []


def _stack_columns(step: RolloutStep) -> Tensor:
    """Return (9, N): the pose and station, and then the other fields of a `Trajectory`."""
    state = step.observation
    fields = step.reached_offset_m, step.steering, state.expert_steering, state.speed_mps
    return torch.stack([*state.pose.unbind(1), state.station_m, *fields, step.intervened])
