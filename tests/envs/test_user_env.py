"""`--env`: the contract's errors, interventions, seeds, and the commands."""

import json
import math
import runpy
import subprocess
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import drive_il
from drive_il.envs.preflight import check_env
from drive_il.envs.steering_gusts import SteeringGusts
from drive_il.envs.user_env import UserEnv
from drive_il.envs.user_simulator import EnvContext
from drive_il.evaluation.driving import evaluate_policy, plan_distance
from drive_il.geometry.bicycle import Bicycle
from drive_il.pipeline.api import resolve_settings
from drive_il.runtime.seeds import Purpose, SeedStream
from drive_il.sim.suites import Suite

EXAMPLE = Path(__file__).parents[2] / "examples/own_env.py"
SOURCE = f"{EXAMPLE}:WindingRoad"
WindingRoad = runpy.run_path(str(EXAMPLE))["WindingRoad"]


class Drift(gymnasium.Env):
    """Each step is 0.25 m long, and adds 0.15 m to the offset. The frame shows the step count."""

    def __init__(self, wheelbase_m=2.5, terminate_at=None, truncate_at=None):
        self.camera, self.metadata = {"width": 32}, {"render_fps": 20}
        self.car = {"wheelbase_m": wheelbase_m, "full_lock_rad": 0.5}
        self.action_space = gymnasium.spaces.Box(-1, 1, (1,), np.float32)
        self.buffer, self.seeds = np.zeros((48, 32, 3), np.uint8), []
        self.terminate_at, self.truncate_at = terminate_at, truncate_at

    def reset(self, *, seed=None, options=None):
        self.seeds.append(seed)
        self.offset_m, self.step_count = 0.0, 0
        return self.observe()

    def step(self, action):
        self.offset_m, self.step_count = self.offset_m + 0.15 + action[0], self.step_count + 1
        frame, info = self.observe()
        ends = self.step_count == self.terminate_at, self.step_count == self.truncate_at
        return frame, 0, *ends, info

    def observe(self):
        self.buffer[:] = self.step_count
        return self.buffer[..., ::-1], {"offset_m": self.offset_m, "speed_mps": 5}


class RecenteringDrift(Drift):
    def reset_to_lane_center(self):
        self.offset_m = -0.15  # the step that follows ends on the centre


class StraightPolicy:
    def __init__(self):
        self.frames, self.resets = [], []

    def act(self, frames, is_reset):
        self.frames.append(frames)
        self.resets.append(bool(is_reset))
        return torch.zeros(1)


def drive_straight(env, purpose=Purpose.EVALUATION):
    """Drive 8 simulators for 7 m, which is 28 steps, each."""
    context, policy = EnvContext(UserEnv(lambda: env, False), Suite("env"), 1000), StraightPolicy()
    plan = plan_distance(context, SeedStream(0, purpose, "test"), 0.056)
    return evaluate_policy(policy, context, plan).score, policy


@pytest.mark.parametrize(
    ("env", "period", "interventions", "reset_count"),
    [
        (RecenteringDrift(), 7, 4, 1),
        (Drift(), 7, 4, 5),
        (RecenteringDrift(terminate_at=4), 4, 7, 8),
        (RecenteringDrift(truncate_at=4), 4, 0, 8),
        (RecenteringDrift(wheelbase_m=0.5), 2, 14, 1),  # the limit is 0.25 m
    ],
)
def test_interventions_and_episode_ends(env, period, interventions, reset_count):
    score, policy = drive_straight(env)
    assert (score.km, score.interventions) == (pytest.approx(0.056), 8 * interventions)
    assert score.mean_abs_offset_m == pytest.approx(0.15 * (period + 1) / 2)
    assert score.autonomy == pytest.approx(1 - 6 * interventions / (28 / 20))
    assert score.steering_mae is None
    assert policy.resets == [step % period == 0 for step in range(28)] * 8
    assert len(set(env.seeds)) == 8 * reset_count


def test_frames_are_copied_and_pass_through_wrappers_after_an_intervention():
    env = gymnasium.wrappers.TransformObservation(RecenteringDrift(), lambda f: f + 100, None)
    frames = drive_straight(env)[1].frames[:9]
    assert [int(frame.max()) - 100 for frame in frames] == [0, 1, 2, 3, 4, 5, 6, 8, 9]
    assert [int(frame.max()) for frame in drive_straight(Drift())[1].frames[:3]] == [0, 1, 2]


def test_seeds_are_in_disjoint_32_bit_ranges():
    ranges = []
    for purpose in Purpose:
        drive_straight(env := Drift(), purpose)
        ranges += min(env.seeds), max(env.seeds)
    assert ranges == sorted(set(ranges)) and ranges[-1] < 2**31


def test_a_car_that_does_not_move_is_an_error():
    env = Drift()
    env.observe = lambda: (env.buffer, {"offset_m": 0, "speed_mps": 0})
    with pytest.raises(drive_il.ConfigError, match="speed_mps has been about 0"):
        drive_straight(env)


@given(st.floats(-0.3, 0.3), st.floats(3, 20), st.sampled_from([10, 20, 50]))
def test_a_gust_turns_the_car_by_its_angle(steering, speed_mps, control_hz):
    gusts = SteeringGusts(0.1, Bicycle(2.5, 0.6), control_hz, np.random.default_rng(0))
    executed = np.array([gusts.apply(steering, speed_mps) for _ in range(7 * control_hz)])

    def compute_turn_rad(values):  # highway-env's kinematics
        return np.sin(np.arctan(np.tan(0.6 * values) / 2)) / 1.25 * speed_mps / control_hz

    turns_rad = compute_turn_rad(executed) - compute_turn_rad(steering)
    first = np.flatnonzero(turns_rad)[0]
    for start in (first, first + 3 * control_hz):
        assert abs(turns_rad[start : start + control_hz].sum()) == pytest.approx(0.1, abs=1e-5)


def break_env(frame=lambda frame: frame, info=lambda info: info, sign=1, **attributes):
    class Broken(gymnasium.Wrapper):
        def reset(self, **options):
            observation, values = self.env.reset(**options)
            return frame(observation), info(values)

        def step(self, action):
            observation, *rest, values = self.env.step(sign * action)
            return frame(observation), *rest, info(values)

    env = WindingRoad()
    for name, value in attributes.items():
        delattr(env, name) if value is None else setattr(env, name, value)
    return Broken(env)


def drop_key(key):
    return lambda info: {name: value for name, value in info.items() if name != key}


def scale_key(key, factor):
    return lambda info: info | {key: info[key] * factor}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        *(({"info": drop_key(k)}, f"no key '{k}'") for k in ("offset_m", "speed_mps")),
        ({"info": drop_key("expert_steering")}, "no key 'expert_steering'"),
        ({"info": scale_key("offset_m", math.nan)}, r"info\['offset_m'\] must be one finite"),
        ({"info": scale_key("expert_steering", 29)}, "expected a fraction of full lock"),
        ({"info": scale_key("expert_steering", -1)}, "steers away from the lane"),
        ({"info": scale_key("offset_m", -1)}, "both must be positive to the right"),
        ({"sign": -1}, "both must be positive to the right"),
        ({"info": lambda info: None}, "must be a dict"),
        ({"info": lambda info: 1 / 0}, r"reset failed: ZeroDivisionError.*test_user_env.py, line"),
        ({"frame": lambda f: f.transpose(2, 0, 1)}, r"\(48, 96, 3\); got uint8 of shape \(3, 48"),
        ({"frame": lambda f: f / 255}, "got float64"),
        ({"frame": lambda f: {"image": f}}, "got dict"),
        ({"frame": lambda f: 255 - f}, r"render_side_camera\(0\) differs"),
        ({"camera": None}, "no attribute 'camera'"),
        ({"camera": {"fov": 90}}, "camera: unknown setting 'fov'"),
        ({"car": None}, "no attribute 'car'"),
        ({"car": {"wheelbase_m": 2}}, "full_lock_rad: Field required"),
        ({"car": {"wheelbase_m": 2, "full_lock_rad": 30}}, "full_lock_rad: should be less"),
        ({"metadata": {}}, "render_fps"),
        ({"action_space": gymnasium.spaces.Box(-1, 1, (2,))}, r"action_space must be.*\(2,\)"),
        ({"action_space": gymnasium.spaces.Discrete(3)}, "action_space must be"),
    ],
)
def test_a_broken_contract_is_named(changes, message):
    with pytest.raises(drive_il.ConfigError, match=message):
        check_env(UserEnv(lambda: break_env(**changes), True), needs_side_cameras=True)


def test_defaults_follow_the_envs_camera_and_car():
    def create_env():
        camera = {"width": 320, "height": 160}
        return break_env(camera=camera, car={"wheelbase_m": 0.2, "full_lock_rad": 0.3})

    settings = resolve_settings({"env": create_env})
    assert (settings.camera.width, settings.network.shrink) == (320, 3)
    assert (settings.recovery_m, settings.side_views.offset_m) == (0.6, 0.08)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--env", "Missing-v0"], "`Missing` doesn't exist"),
        (["--env", f"{EXAMPLE}:missing"], "no function or class called 'missing'"),
        (["--env", EXAMPLE], "file.py:name"),
        (["--env", "builtins:dict"], "must return a gymnasium.Env"),
        (["--env", "CartPole-v1"], "no attribute 'camera'"),
        (["--env", SOURCE, "--camera.width", 64], "the env's camera has 96"),
        (["--env", SOURCE, "--suite", "hard"], "sim.suite is for the built-in simulator"),
        (["--env", SOURCE, "--night", 1], "night is for the built-in simulator"),
    ],
)
def test_bad_flags_are_rejected_before_any_output(flags, message, tmp_path, run_rejected_command):
    assert message in run_rejected_command("collect", *flags, "--out", tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("source", [SOURCE, "DriveIL-v0", "drive_il:DriveIL-v0"])
def test_collected_side_cameras_match_the_warp(source, tmp_path, run_command):
    flags = "--frames", 40, "--collect.side_cameras_m", 0.8, "--out", tmp_path
    run_command("collect", "--env", source, *flags)
    dataset = drive_il.open_dataset(tmp_path)
    assert dataset.labels["time_s"].max() == pytest.approx(0.2 if source == SOURCE else 0.4)
    window = np.s_[:, 24:36, 30:-30]
    views = drive_il.side_view(dataset.frames(slice(None)), dataset.camera, -0.8)[window]
    left, right = (dataset.frames(slice(None), side)[window] for side in ("left", "right"))
    assert np.abs(views - left.astype(int)).mean() < np.abs(views - right.astype(int)).mean() / 3


@pytest.fixture(scope="module")
def env_run(tmp_path_factory, tiny_config_path):
    directory = tmp_path_factory.mktemp("env") / "run"
    settings = {"train.steps": 150, "dagger.method": "takeover", "dagger.frames": 10}
    gusts = {"sim.conditions.gust_rad": 0.1, "dagger.takeover_offset_m": 0.05}
    drive_il.run(directory, tiny_config_path, settings, gusts, env=SOURCE)
    return directory


def test_a_policy_trained_in_an_env_drives_it(env_run):
    metrics = json.loads((env_run / "metrics.json").read_text())
    assert list(metrics["suites"]) == ["env (gust_rad 0.1)"]
    assert (metrics["interventions"], metrics["tracks_trained_on"]) == (0, 0)
    assert metrics["km"] == pytest.approx(0.4) and metrics["expert_labels"] == 410
    assert drive_il.load_policy(env_run).car == Bicycle(2.6, 0.5)
    assert (env_run / "drive.mp4").is_file() and "env (" in (env_run / "report.html").read_text()


@pytest.mark.usefixtures("no_report_or_video")
def test_a_run_does_not_choose_its_env(env_run, tmp_path, run_command, run_rejected_command):
    command = "dagger", "--policy", env_run, "--out", tmp_path / "out"
    assert "name it with --env" in run_rejected_command(*command)
    assert run_command(*command, "--env", SOURCE)["expert_labels"] == 420


def test_data_of_another_car_is_not_validated_in_the_built_in_simulator(
    env_run, tmp_path, run_rejected_command
):
    data = env_run / "datasets/demonstrations"
    assert "give the --env" in run_rejected_command("train", "--data", data, "--out", tmp_path)


def test_a_script_without_a_main_guard_ablates_its_own_env(tmp_path, tiny_config_path):
    (script := tmp_path / "script.py").write_text(
        f"""{EXAMPLE.read_text()}
import json
study = {{"grid": {{"side_views.mode": ["none", "recorded"]}}}}
options = {{"seeds": 1, "jobs": 1, "env": WindingRoad, "dagger": {{"rounds": 0}}}}
print(json.dumps(drive_il.ablate(study, "study", {str(tiny_config_path)!r}, **options)))
"""
    )
    output = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True)
    assert output.returncode == 0, output.stderr
    summary = json.loads(output.stdout)
    assert (summary["ran"], summary["failed"]) == (2, [])
    assert (tmp_path / "study/report.html").is_file()
