import math
from types import SimpleNamespace

import pytest
import torch

from drive_il.envs.env_simulator import HighwayEnvSimulator
from drive_il.evaluation.driving import DrivingPlan, evaluate_policy, plan_distance
from drive_il.interfaces import Episode, Observation
from drive_il.runtime.errors import DivergenceError
from drive_il.runtime.seeds import Purpose, SeedStream
from drive_il.sim.fleet import Fleet
from drive_il.sim.rollout import rollout
from drive_il.sim.tracks.catalog import load_track

STREAM = SeedStream(0, Purpose.VALIDATION, "test")


def drive_distance(policy, context, km):
    return evaluate_policy(policy, context, plan_distance(context, STREAM, km))


class DriftingSimulator:
    """A minimal `Simulator`: two cars at 1 m per step, whose offsets integrate the steering."""

    def __init__(self):
        self.episodes = [Episode(0, ("any",)), Episode(1, ("gravel",))]
        self._offset_m = torch.zeros(2)

    def observe(self):
        zeros, pose, speed_mps = torch.zeros(2), torch.zeros(2, 3), torch.full([2], 10.0).double()
        return Observation(zeros, zeros, pose, self._offset_m, zeros, zeros, speed_mps, zeros)

    def step(self, steering):
        self._offset_m = self._offset_m + steering
        return self._offset_m

    def reset_to_lane_center(self, mask):
        self._offset_m = self._offset_m * ~mask


def test_any_simulator_is_evaluated_and_only_interventions_reset_the_policy():
    reset_masks = []

    def act(frames, is_reset):
        reset_masks.append(is_reset)
        return torch.tensor([0.3, 0])  # car 0 departs on every fourth step

    factory = SimpleNamespace(max_speed_mps=10, is_thread_safe=False)
    plan = DrivingPlan(lambda index: (DriftingSimulator(), 240), 1, 240)
    score, by_condition, incidents = evaluate_policy(SimpleNamespace(act=act), factory, plan)
    # The 120 steps span three of the chunks in which the distance is read.
    assert torch.stack(reset_masks).tolist() == [[i % 4 == 0, i == 0] for i in range(120)]
    assert (score.km, score.interventions, incidents) == (0.24, 30, [])
    counts = {name: part.interventions for name, part in by_condition.items()}
    assert counts == {"any": 30, "gravel": 0}


def test_zero_steering_causes_many_interventions(make_small_context, make_policy):
    score = drive_distance(make_policy(0.0), make_small_context({"sim.cars": 3}), 1).score
    assert (score.km, score.tracks) == (1, 8)
    assert score.interventions > 50


def test_nan_steering_is_a_divergence(make_small_context, make_policy):
    with pytest.raises(DivergenceError, match="not finite"):
        drive_distance(make_policy(math.nan), make_small_context(), 0.1)


def test_hard_suite_covers_the_distance_and_is_scored_by_condition(make_small_context, make_policy):
    conditions = {"posts": 1, "fog": 0, "night": 0.4}
    context = make_small_context({"sim.suite": "hard", "sim.conditions": conditions})
    score, by_condition, incidents = drive_distance(make_policy(0.0), context, 1)
    assert 1 <= score.km < 1.02
    assert not {"posts", "fog"} & set(by_condition)  # in every episode, and in none
    for partition in (("daylight", "dusk", "night"), ("slow", "fast")):
        parts = [by_condition[name] for name in partition if name in by_condition]
        assert sum(part.km for part in parts) == pytest.approx(score.km)
        assert sum(part.interventions for part in parts) == score.interventions
    assert all(trajectory.intervened[steps[-1]] for trajectory, steps, _ in incidents)


def test_incident_frames_are_those_that_the_policy_received(make_context, make_policy):
    received = []
    policy = make_policy(lambda frames: received.append(frames) or torch.zeros(len(frames)))
    incidents = drive_distance(policy, make_context({"sim.suite": "hard"}), 0.3).incidents
    assert len(incidents) == 4
    for _, steps, frames in incidents:
        differences = (
            torch.stack(received)[steps].float() - torch.from_numpy(frames)[:, None]
        ).abs()
        assert differences.mean((0, 2, 3, 4)).min() < 0.05


def test_highway_env_and_the_fleet_agree_across_interventions(make_small_context):
    context = make_small_context({"sim.suite": "calm", "sim.conditions.steering_lag_s": 0.1})
    simulator = HighwayEnvSimulator(context, load_track(2), 0, STREAM.rng())
    starts, rng = simulator._env.fleet.starts, STREAM.rng()
    fleet = Fleet(starts, context.suite, context.camera, context.recovery_m, rng, context.device)

    def record_offsets(simulator):
        steps = rollout(simulator, lambda observation, _: observation.expert_steering + 0.5, 150)
        return torch.stack([step.reached_offset_m for step in steps])

    expected_m = record_offsets(simulator)
    assert (expected_m.abs() > 1).sum() > 10
    assert (expected_m - record_offsets(fleet)).abs().max() < 0.005
