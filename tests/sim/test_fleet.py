import math

import numpy as np
import pytest
import torch
from highway_env.vehicle.kinematics import Vehicle

from drive_il.sim.rollout import drive_with_expert, rollout
from drive_il.sim.tracks.catalog import RACETRACKS

CALM = {"sim.suite": "calm"}


def assert_matches_highway_env(fleet, commands, applied_steering):
    """Step `fleet` with `commands`, and highway-env's vehicles with `applied_steering`."""
    states = zip(fleet.pose.tolist(), fleet.speed_mps.tolist(), strict=True)
    vehicles = [Vehicle(None, [x, y], heading, speed) for (x, y, heading), speed in states]
    for command, steering in zip(commands, applied_steering, strict=True):
        fleet.step(torch.from_numpy(command))
        for vehicle, value in zip(vehicles, steering.tolist(), strict=True):
            vehicle.act({"steering": value * math.pi / 4, "acceleration": 0})
            vehicle.step(0.1)
    assert np.abs(fleet.pose[:, :2].numpy() - [v.position for v in vehicles]).max() < 1e-6


def test_kinematics_match_highway_env(make_calm_fleet):
    commands = np.random.default_rng(0).uniform(-1, 1, (500, 8)).astype(np.float32)
    assert_matches_highway_env(make_calm_fleet(8), commands, commands)


def test_kinematics_with_varied_speed_and_steering_lag_match_highway_env(make_calm_fleet):
    fleet = make_calm_fleet(4, min_speed_mps=8, max_speed_mps=18, steering_lag_s=0.1)
    commands = np.random.default_rng(0).uniform(-0.5, 0.5, (100, 4))
    fleet.step(torch.from_numpy(commands[0]))
    assert_matches_highway_env(fleet, commands[1:], commands[:-1])


def test_offsets_match_highway_env_lateral_coordinates(make_unrendered_fleet):
    fleet = make_unrendered_fleet(8)
    for observation, *_ in rollout(fleet, lambda state, _: state.expert_steering + 0.1, 40):
        states = zip(fleet.starts, observation.pose, observation.offset_m, strict=True)
        for start, pose, offset in states:
            point = pose[:2].numpy()
            lanes = [section[start.lane] for section in start.track.sections]
            lane = min(lanes, key=lambda lane, point=point: lane.distance(point))
            assert offset.item() == pytest.approx(lane.local_coordinates(point)[1], abs=0.01)
    assert fleet.offset_m.mean() > 0.15  # positive steering gives a positive offset


@pytest.mark.parametrize(
    ("overrides", "mean_m"), [(CALM, 0.003), ({}, 0.03), (CALM | {"sim.tracks": RACETRACKS}, 0.01)]
)
def test_expert_tracks_the_lane_center(make_unrendered_fleet, overrides, mean_m):
    steps = rollout(make_unrendered_fleet(32, overrides), drive_with_expert, 400)
    offsets = torch.stack([step.reached_offset_m for step in steps])
    assert offsets.abs().mean() < mean_m
    assert offsets.abs().max() < 0.3


@pytest.mark.parametrize("tracks", [[], RACETRACKS])
def test_expert_drives_the_hard_suite_and_slows_only_in_curves(make_unrendered_fleet, tracks):
    fleet = make_unrendered_fleet(24, {"sim.suite": "hard", "sim.tracks": tracks})
    steps = list(rollout(fleet, drive_with_expert, 300))
    speed = torch.stack([step.observation.speed_mps for step in steps])
    curvature = torch.stack([step.observation.curvature for step in steps])
    assert torch.stack([step.reached_offset_m for step in steps]).abs().max() < 0.5
    assert 6.9 < (speed**2 * curvature.abs()).max() < 7.1
    assert speed.amax(0).numpy() == pytest.approx(fleet.conditions.cruise_mps)


def test_gust_rotates_each_car_every_three_seconds(make_fleet):
    fleet = make_fleet(16)
    headings = [fleet.pose[:, 2]]
    for _ in range(90):
        fleet.step(torch.zeros(16))
        headings.append(fleet.pose[:, 2])
    turns = torch.stack(headings).diff(dim=0).numpy().round(9)
    assert set(turns.flat) == {-0.1, 0, 0.1}
    assert all(np.diff(np.flatnonzero(car)).tolist() == [30, 30] for car in turns.T)
