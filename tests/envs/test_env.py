import copy
import os
import subprocess
import sys

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from highway_env.envs.common.abstract import AbstractEnv
from highway_env.vehicle.kinematics import Vehicle

from drive_il.runtime.errors import ConfigError
from drive_il.sim.tracks.catalog import load_track


def create_env(**options):
    return gymnasium.make("drive_il:DriveIL-v0", **options)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "options", [{}, {"track": "racetrack", "suite": "hard"}, {"suite": "highway-env"}]
)
def test_env_passes_gymnasium_checks(options):
    check_env(create_env(**options).unwrapped)


def test_env_works_in_a_new_process_without_a_display():
    code = "import gymnasium; print(gymnasium.make('drive_il:DriveIL-v0').reset()[0].shape)"
    environment = {key: value for key, value in os.environ.items() if "DISPLAY" not in key}
    command = [sys.executable, "-c", code]
    process = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert (process.stdout, process.stderr) == ("(48, 128, 3)\n", "")


@pytest.mark.parametrize("kind", ["name", "seed", "file", "network"])
def test_expert_drives_until_truncation(repository_root, kind):
    tracks = {
        "name": "racetrack",
        "seed": 7,
        "file": repository_root / "data/tracks/chicane.yaml",
        "network": load_track(8).network,
    }
    env = create_env(track=tracks[kind], max_episode_steps=400)
    _, info = env.reset(seed=1)
    assert isinstance(env.unwrapped, AbstractEnv)
    assert type(env.unwrapped.vehicle).step is Vehicle.step
    assert env.unwrapped.road.vehicles == [env.unwrapped.vehicle]
    for step in range(1, 401):
        _, reward, terminated, truncated, info = env.step([info["expert_steering"]])
        assert (terminated, truncated) == (False, step == 400)
        assert reward > 0.8


@pytest.mark.parametrize(
    ("lane", "steering", "edge_m"), [(0, -0.1, -4), (0, 0.1, 4), (1, -0.1, -4)]
)
def test_episode_terminates_at_the_road_edge_not_the_lane_edge(
    repository_root, lane, steering, edge_m
):
    env = create_env(track=repository_root / "data/tracks/oval.yaml", lane=lane)
    env.reset(seed=0)
    vehicle = env.unwrapped.vehicle
    vehicle.position[:], vehicle.heading = (5, 4 * lane - 2), 0
    while not env.step([steering])[2]:
        assert abs(vehicle.position[1]) <= 4
    assert 1 < vehicle.position[1] / edge_m < 1.15


@pytest.mark.parametrize(("suite", "gust_count"), [("calm", 0), ("standard", 2)])
def test_suite_sets_the_gusts(suite, gust_count):
    env = create_env(track=1, suite=suite)
    _, info = env.reset(seed=0)
    errors = []
    for _ in range(60):
        *_, info = env.step([info["expert_steering"]])
        errors.append(info["heading_error_rad"])
    assert (np.abs(errors) > 0.09).sum() == gust_count


def test_hard_suite_applies_speed_and_lag_to_the_highway_env_vehicle(repository_root):
    conditions = {"gust_rad": 0, "min_speed_mps": 18}
    env = create_env(
        track=repository_root / "data/tracks/oval.yaml", suite="hard", conditions=conditions
    )
    _, info = env.reset(seed=0)
    vehicle, commands, applied, speeds = env.unwrapped.vehicle, [], [], []
    for _ in range(250):
        previous_position, speed_mps = vehicle.position.copy(), info["speed_mps"]
        commands.append(info["expert_steering"])
        *_, info = env.step([commands[-1]])
        assert np.hypot(*(vehicle.position - previous_position)) == pytest.approx(speed_mps / 10)
        assert abs(info["offset_m"]) < 0.15
        applied.append(vehicle.action["steering"] / (np.pi / 4))
        speeds.append(speed_mps)
    assert applied[1:] == pytest.approx(commands[:-1], abs=1e-6)
    assert min(speeds) < 16 < max(speeds) == 18


def test_single_condition_can_be_overridden():
    day, night = (
        create_env(conditions={"night": fraction}).reset(seed=0)[0] for fraction in (0, 1)
    )
    assert night[:5].mean() < day[:5].mean() / 5


def test_camera_is_configurable_and_returned_frames_are_not_overwritten():
    env = create_env(camera={"width": 64, "height": 32}, render_mode="rgb_array")
    first, _ = env.reset(seed=0)
    snapshot = first.copy()
    second, *_ = env.step([0.5])
    assert first.shape == (32, 64, 3)
    assert np.array_equal(first, snapshot)
    assert not np.array_equal(first, second)
    assert np.array_equal(env.render(), second)


def test_deep_copy_continues_identically():
    env = create_env(suite="standard")
    env.reset(seed=0)
    env_copy = copy.deepcopy(env)
    for instance in (env, env_copy):
        for _ in range(31):
            instance.step([0.1])
    assert np.array_equal(env.step([0])[0], env_copy.step([0])[0])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"track": "monza"}, "unknown track"),
        ({"track": -1}, "unknown track"),
        ({"suite": "windy"}, "choose from standard"),
        ({"track": "racetrack", "lane": 2}, "lanes 0 to 1"),
        ({"conditions": {"snow": 1}}, "unknown setting 'snow'"),
        ({"suite": "hard", "recovery_m": 4}, "expert is unstable"),
        ({"camera": {"width": 1}}, "camera.width"),
    ],
)
def test_invalid_options_are_rejected(options, message):
    with pytest.raises(ConfigError, match=message):
        create_env(**options)


@pytest.mark.parametrize("action", [[0.1, 0.2], [np.nan]])
def test_invalid_actions_are_rejected(action):
    with pytest.raises(ConfigError, match="one finite steering value"):
        create_env().unwrapped.step(action)


def test_lazy_nearest_lane_matches_highway_env():
    env, lanes = create_env(track="racetrack"), set()
    _, info = env.reset(seed=0)
    for _ in range(100):
        info, vehicle = env.step([info["expert_steering"]])[-1], env.unwrapped.vehicle
        reference = Vehicle(vehicle.road, vehicle.position, vehicle.heading)
        assert (vehicle.lane_index, vehicle.lane) == (reference.lane_index, reference.lane)
        lanes.add(vehicle.lane_index)
    assert len(lanes) > 1
