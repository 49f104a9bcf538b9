"""Evaluation and DAgger with a simulator, a policy and an expert that use nothing of ours."""

import math
from dataclasses import dataclass

import numpy as np
import pytest
import torch

from drive_il import Camera, open_dataset
from drive_il.collection.collect import CollectionRequest, collect_dataset
from drive_il.collection.methods import create_demonstration_method
from drive_il.config.sections import DaggerConfig
from drive_il.data.aggregate import AggregatedDataset
from drive_il.evaluation.driving import evaluate_policy, plan_distance
from drive_il.geometry.bicycle import Bicycle
from drive_il.interfaces import Episode, Observation
from drive_il.runtime.seeds import Purpose, SeedStream
from drive_il.training.dagger import DaggerTask, Round, run_dagger

STREAM = SeedStream(0, Purpose.TRAINING, "test")
CAR_COUNT, DRIFT_M, SPEED_MPS = 4, 0.15, 10.0


class DriftingCars:
    """Each step adds `DRIFT_M` and the steering to the offset, which the brightness shows."""

    def __init__(self):
        self.episodes = [Episode(track_id) for track_id in range(CAR_COUNT)]
        self.offset_m = torch.zeros(CAR_COUNT)

    def observe(self):
        brightness = (128 + 100 * self.offset_m).round().to(torch.uint8)
        frames = brightness[:, None, None, None].repeat(1, *Factory.camera.frame_shape)
        zeros, pose = torch.zeros(CAR_COUNT), torch.zeros(CAR_COUNT, 3)
        return Observation(
            frames, zeros, pose, self.offset_m, zeros, zeros, zeros + SPEED_MPS, zeros
        )

    def step(self, steering):
        self.offset_m = self.offset_m + DRIFT_M + steering
        return self.offset_m

    def reset_to_lane_center(self, mask):
        self.offset_m = self.offset_m * ~mask


class OneSimulator(list):
    def count_cars_before(self, index):
        return index * CAR_COUNT


class Factory:
    camera, device, max_speed_mps, is_thread_safe = Camera(), torch.device("cpu"), SPEED_MPS, False
    car = Bicycle(wheelbase_m=2.5, full_lock_rad=0.6)

    def create_simulators(
        self, stream, total_steps, episode_steps, cars_per_track=2, unshared_count=0
    ):
        simulators = OneSimulator([DriftingCars()])
        simulators.step_count = math.ceil(total_steps / CAR_COUNT)
        return simulators

    def copy_without_gusts(self):
        return self


def label_offsets(episodes, observation, mask):
    return (-DRIFT_M - observation.offset_m / 2) * mask


@dataclass
class LinearPolicy:
    slope: float = 0.0
    intercept: float = 0.0

    def act(self, frames, is_reset):
        return self.slope * frames[:, 0, 0, 0].float() + self.intercept


def fit_policy(policy, data, stream, index):
    brightness = data.frames(np.arange(len(data)))[:, 0, 0, 0]
    return LinearPolicy(*np.polyfit(brightness, data.steering, 1)), []


def compute_score(policy):
    return evaluate_policy(policy, Factory(), plan_distance(Factory(), STREAM, 0.28)).score


def test_a_stateful_policy_is_told_of_every_reset():
    ages = [torch.full([CAR_COUNT], 99)]

    class AgeCounter:
        def act(self, frames, is_reset):
            ages.append((ages[-1] + 1) * ~is_reset)
            return torch.zeros(len(frames))

    score = compute_score(AgeCounter())
    # Each car drives 70 steps, and its 7th after a reset takes it 1.05 m from the lane centre.
    assert torch.stack(ages[1:]).T.tolist() == [[*range(7)] * 10] * CAR_COUNT
    assert (score.interventions, score.km) == (10 * CAR_COUNT, pytest.approx(0.28))
    assert score.mean_abs_offset_m == pytest.approx(4 * DRIFT_M)


def test_dagger_recovers_the_experts_law(tmp_path):
    request, method = CollectionRequest(tmp_path / "first", 40), create_demonstration_method(0)
    collect_dataset(Factory(), label_offsets, method, STREAM, request)
    data = AggregatedDataset([open_dataset(request.directory)])
    assert data.steering == pytest.approx(-DRIFT_M)  # the expert never leaves the centre

    start = Round(0, LinearPolicy(), data, compute_score(LinearPolicy()))
    task = DaggerTask(Factory(), label_offsets, fit_policy, compute_score, tmp_path, seed=0)
    (result,) = run_dagger(start, task, DaggerConfig(rounds=1, frames=80, beta=0))
    assert (len(result.data), result.score.interventions) == (120, 0)
    assert result.policy.slope == pytest.approx(-1 / 200, rel=0.01)
