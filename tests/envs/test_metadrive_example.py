"""Check examples/metadrive_env.py against MetaDrive itself. `make test-metadrive` installs it."""

import math
import subprocess
import sys
from contextlib import closing
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

import drive_il
from drive_il.ablation.plan import compute_budget, load_study_plan
from drive_il.config.loading import build_settings, read_config
from drive_il.config.user_code import import_location
from drive_il.geometry.bicycle import Bicycle, curvature_from_steering
from drive_il.geometry.camera import ground_from_pixel

EXAMPLES = Path(__file__).parents[2] / "examples"
OVERLAPPING_MAP_SEED = 922411687
LARGE_CAMERA = drive_il.Camera(
    width=320, height=160, hfov_deg=90, pitch_deg=10, height_m=1.3, forward_m=0.5, right_m=0.2
)


@pytest.fixture(scope="module")
def example():
    if not find_spec("metadrive"):
        pytest.skip("MetaDrive is not installed")
    return import_location("env", str(EXAMPLES / "metadrive_env.py"))


@pytest.fixture
def env(example):
    with closing(example.MetaDriveLanes()) as env:
        yield env


def drive_expert(env, info, step_count):
    for _ in range(step_count):
        frame, _, _, _, info = env.step([info["expert_steering"]])
    return frame, info


def render_marker(env, forward_m, right_m):
    """Return the frame with a black square on the ground, relative to the axles' midpoint."""
    from panda3d.core import CardMaker

    vehicle, card, radius_m = env.simulator.vehicle, CardMaker("marker"), 0.012 * forward_m**1.5
    center_m = (vehicle.FRONT_WHEELBASE - vehicle.REAR_WHEELBASE) / 2
    card.setFrame(-radius_m, radius_m, -radius_m, radius_m)
    node = env.simulator.engine.render.attachNewNode(card.generate())
    node.setPos(vehicle.origin, right_m, center_m + forward_m, 0)
    node.setZ(0)
    node.setP(-90)
    node.setLightOff()
    node.setDepthTest(False)
    node.setBin("fixed", 1)
    node.setColor(0, 0, 0, 1)
    frame = env.render_side_camera(0)
    node.removeNode()
    return frame


def test_config_is_valid_and_study_has_equal_budgets():
    assert build_settings(read_config(EXAMPLES / "metadrive.yaml")).eval.km == 20
    plan = load_study_plan(EXAMPLES / "metadrive-side-cameras.yaml", [])
    assert len(plan.arms) == 3 and len(set(map(compute_budget, plan.arms.values()))) == 1


@pytest.mark.parametrize("camera", [drive_il.Camera(), LARGE_CAMERA], ids=["default", "large"])
def test_ground_points_appear_where_the_camera_projects_them(example, camera):
    with closing(example.MetaDriveLanes(camera)) as env:
        frame, _ = drive_expert(env, env.reset(seed=3)[1], 20)
        for point in [(3, 0), (3, -2), (3, 2), (5, 1), (5, -4), (8, 3), (8, -1)]:
            weights = np.abs(render_marker(env, *point) - frame.astype(int)).sum(axis=2)
            centroid = [np.average(axis, weights=weights) for axis in np.indices(weights.shape)]
            column, row, scale = np.linalg.solve(ground_from_pixel(camera), [*point, 1])
            assert centroid == pytest.approx([row / scale, column / scale], abs=0.3)


def test_side_view_is_closest_to_the_side_camera_at_its_true_offset(env):
    offsets_m, info = [0, 0.72, 0.8, 0.88], env.reset(seed=3)[1]
    errors = np.zeros(len(offsets_m))
    for side in (-1, 1) * 3:
        frame, info = drive_expert(env, info, 20)
        views = [drive_il.side_view(frame, env.camera, side * offset_m) for offset_m in offsets_m]
        differences = np.abs(np.array(views, int) - env.render_side_camera(side * 0.8))
        errors += differences[:, 14:38, 24:104].mean(axis=(1, 2, 3))
    assert errors.argmin() == 2 and errors[2] < errors[0] / 4


@pytest.mark.parametrize("steering", [-0.12, 0.05])
def test_car_follows_the_curvature_of_its_bicycle_model(env, steering):
    env.reset(seed=3)
    vehicle = env.simulator.vehicle
    for _ in range(8):
        heading_rad = vehicle.heading_theta
        info = env.step([steering])[-1]
    turn_rad = math.remainder(vehicle.heading_theta - heading_rad, math.tau)
    curvature = turn_rad * env.metadata["render_fps"] / info["speed_mps"]
    expected = curvature_from_steering(Bicycle(**env.car), steering)
    assert curvature == pytest.approx(expected, rel=0.05)


def test_expert_finishes_the_route_after_an_intervention(env):
    _, info = drive_expert(env, env.reset(seed=3)[1], 55)
    while abs(info["offset_m"]) < 1:
        info = env.step([0.3])[-1]
    env.reset_to_lane_center()
    offsets_m, truncated, info = [], False, env.step([0])[-1]
    while not truncated:
        _, _, terminated, truncated, info = env.step([info["expert_steering"]])
        offsets_m.append(abs(info["offset_m"]))
        assert not terminated
    assert len(offsets_m) > 300 and max(offsets_m) < 0.2 and np.mean(offsets_m) < 0.02


def test_overlapping_map_is_replaced(example, env):
    env.reset(seed=OVERLAPPING_MAP_SEED)
    assert env.simulator.current_seed == OVERLAPPING_MAP_SEED + example.SEED_STRIDE
    env.reset(seed=2**30)
    assert env.simulator.current_seed == 2**30


def test_frame_does_not_depend_on_earlier_envs(example):
    frames = []
    for create_env in (example.MetaDriveLanes, example.create_dark_env, example.MetaDriveLanes):
        with closing(create_env()) as env:
            frames.append(env.reset(seed=5)[0])
    assert np.array_equal(frames[0], frames[2])
    assert frames[1][-8:].mean() < frames[0][-8:].mean() - 40


@pytest.mark.usefixtures("env")
def test_child_process_starts_beside_an_open_env():
    subprocess.run([sys.executable, "-c", ""], check=True)
