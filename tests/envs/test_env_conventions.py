"""highway-env's ways to change an env either take effect or raise `ConfigError`."""

from functools import cache

import gymnasium
import numpy as np
import pytest
from highway_env.envs.common.abstract import AbstractEnv
from highway_env.road.road import Road, RoadNetwork
from highway_env.vehicle.behavior import IDMVehicle
from highway_env.vehicle.kinematics import Vehicle
from highway_env.vehicle.objects import Obstacle

from drive_il.runtime.errors import ConfigError

ENV_ID = "drive_il:DriveIL-v0"


def create_env(**options):
    env = gymnasium.make(ENV_ID, **{"track": 1} | options).unwrapped
    env.reset(seed=0)
    return env


@cache
def compute_unmodified_transitions():
    env = create_env()
    return [env.step([0.1]) for _ in range(3)]


def assert_matches_unmodified_env(env):
    for expected_frame, *expected in compute_unmodified_transitions():
        frame, *outcome = env.step([0.1])
        assert outcome == expected
        assert np.array_equal(frame, expected_frame)


@pytest.mark.parametrize("key", [*AbstractEnv.default_config(), "duration", "vehicles_count"])
def test_config_change_is_rejected_by_every_route(key):
    env, config = create_env(), {key: 5}
    for apply_config in (
        lambda: env.reset(options={"config": config}),
        lambda: env.configure(config),
        lambda: (env.config.update(config), env.step([0])),
        lambda: (env.config.update(config), env.reset()),
        lambda: gymnasium.make(ENV_ID, config=config),
        lambda: gymnasium.make_vec(ENV_ID, config=config),
        lambda: gymnasium.make_vec(ENV_ID).reset(options={"config": config}),
    ):
        with pytest.raises(ConfigError, match=rf"config\['{key}'\].*got 5"):
            apply_config()
    assert_matches_unmodified_env(env)


def test_nested_config_change_is_rejected():
    env = create_env()
    env.config["action"]["longitudinal"] = True
    with pytest.raises(ConfigError, match=r"config\['action'\]"):
        env.step([0])
    assert_matches_unmodified_env(env)


def test_unchanged_config_is_accepted():
    env = create_env(config={"policy_frequency": 10})
    env.reset(seed=0, options={"config": dict(env.config)})
    assert_matches_unmodified_env(env)


@pytest.mark.parametrize("create", [gymnasium.make, gymnasium.make_vec])
def test_unknown_options_are_rejected(create):
    with pytest.raises(ConfigError, match="unknown option 'cars'"):
        create(ENV_ID, cars=2)
    with pytest.raises(ConfigError, match="unknown reset option 'track'"):
        create(ENV_ID).reset(options={"track": "racetrack"})


def test_vector_env_rejects_an_unsupported_render_mode():
    with pytest.raises(ConfigError, match="render_mode"):
        gymnasium.make_vec(ENV_ID, render_mode="human")


@pytest.mark.parametrize(
    ("modify_env", "message"),
    [
        (lambda e: e.road.vehicles.append(Vehicle(e.road, e.vehicle.position)), "road.vehicles"),
        (lambda e: e.road.vehicles.clear(), "road.vehicles"),
        (lambda e: e.road.objects.append(Obstacle(e.road, e.vehicle.position)), "road.objects"),
        (lambda e: setattr(e, "vehicle", Vehicle.create_from(e.vehicle)), "road.vehicles"),
        (lambda e: setattr(e, "vehicle", IDMVehicle(e.road, [0, 0])), "kinematics.Vehicle"),
        (lambda e: setattr(e, "road", Road(e.road.network, [e.vehicle])), "cannot be replaced"),
        (lambda e: setattr(e.road, "network", RoadNetwork()), "cannot be replaced"),
        (lambda e: setattr(e.vehicle, "speed", -1), "vehicle.speed"),
        (lambda e: setattr(e.vehicle, "speed", np.nan), "vehicle.speed"),
        (lambda e: setattr(e.vehicle, "speed", 41), "vehicle.speed"),
        (lambda e: e.vehicle.position.fill(np.nan), "vehicle.position"),
        (lambda e: e.vehicle.position.fill(1e30), "vehicle.position"),
        (lambda e: setattr(e.vehicle, "heading", np.inf), "vehicle.heading"),
    ],
)
def test_unsupported_scene_change_is_rejected_and_reverted(modify_env, message):
    env = create_env()
    modify_env(env)
    with pytest.raises(ConfigError, match=message):
        env.step([0])
    assert_matches_unmodified_env(env)


def test_vehicle_can_be_replaced_by_a_kinematic_one():
    env = create_env()
    env.vehicle = env.road.vehicles[0] = Vehicle.create_from(env.vehicle)
    assert_matches_unmodified_env(env)


@pytest.mark.parametrize("suite", ["calm", "hard"])
@pytest.mark.parametrize("speed_mps", [0, 4, 17])
def test_assigned_speed_is_driven_and_reported_until_reset(suite, speed_mps):
    env = create_env(suite=suite, conditions={"gust_rad": 0})
    initial_info = info = env.reset(seed=0)[1]
    env.vehicle.speed = speed_mps
    for _ in range(150):
        position = env.vehicle.position.copy()
        info = env.step([info["expert_steering"]])[-1]
        assert np.hypot(*(env.vehicle.position - position)) == pytest.approx(speed_mps / 10)
        assert info["speed_mps"] == env.vehicle.speed == speed_mps
        assert abs(info["offset_m"]) < 0.25
    assert env.reset(seed=0)[1] == initial_info


def test_assigned_speed_gives_the_labels_of_that_speed_condition():
    env, reference = create_env(), create_env(conditions={"min_speed_mps": 20, "max_speed_mps": 20})
    env.vehicle.speed, env.vehicle.heading = 20, reference.vehicle.heading
    steering = 0
    for _ in range(100):
        info, expected = env.step([steering])[-1], reference.step([steering])[-1]
        assert info == pytest.approx(expected, abs=1e-6)
        steering = expected["expert_steering"]


def test_speed_at_which_the_expert_is_unstable_is_rejected():
    env = create_env(suite="hard")
    env.vehicle.speed = 35
    with pytest.raises(ConfigError, match="unstable at 35 m/s"):
        env.step([0])
    assert env.step([0])[-1]["speed_mps"] <= 18
