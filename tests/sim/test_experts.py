import runpy

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import drive_il
from drive_il.config.loading import build_settings
from drive_il.pipeline.contexts import create_training_context
from drive_il.pipeline.stages import collect_demonstrations
from drive_il.runtime.errors import ConfigError, InputError
from drive_il.sim.experts import load_expert


def steer_proportionally(car, gain_per_m=1.0, gain_per_rad=3.0):
    return -gain_per_m * car.offset_m - gain_per_rad * car.heading_error_rad


@pytest.fixture(scope="module")
def fleet(make_fleet):
    return make_fleet(4)


@pytest.fixture(scope="module")
def degree_experts(repository_root):
    steer_by_pursuit = runpy.run_path(repository_root / "examples/pure_pursuit.py")["steer"]
    return {
        "scripted": lambda car: 45 * car.scripted_steering,
        "limited": lambda car: np.clip(45 * car.scripted_steering, -10, 10),
        "pursuit": lambda car: 45 * steer_by_pursuit(car),
        "proportional": lambda car: steer_proportionally(car, 5, 20),
    }


@pytest.mark.parametrize("name", ["scripted", "limited", "pursuit", "proportional"])
def test_degrees_are_rejected_by_run_and_collect(degree_experts, name, tiny_config_path, tmp_path):
    message = r"returned -?\d.*fraction of full lock in \[-1, 1\], positive right"
    with pytest.raises(ConfigError, match=message):
        drive_il.run(tmp_path / "run", tiny_config_path, expert=degree_experts[name])
    assert not (tmp_path / "run").exists()
    settings = build_settings({"device": "cpu", "collect.frames": 400})
    context, expert = create_training_context(settings), load_expert(degree_experts[name])
    with pytest.raises(ConfigError, match=message):
        collect_demonstrations(context, expert, settings, tmp_path / "dataset")


def test_inverted_sign_is_rejected_before_any_output(tiny_config_path, tmp_path):
    with pytest.raises(InputError, match="steers away from the lane"):
        drive_il.run(tmp_path / "run", tiny_config_path, expert=lambda car: -car.scripted_steering)
    assert not (tmp_path / "run").exists()


@given(
    gains=st.tuples(st.floats(0, 2), st.floats(0, 8)),
    offset_m=st.floats(-2.5, 2.5),
    yaw_rad=st.floats(-0.8, 0.8),
)
def test_saturation_in_the_expected_unit_is_clipped(fleet, gains, offset_m, yaw_rad):
    expert = load_expert(lambda car: car.scripted_steering + steer_proportionally(car, *gains))
    fleet.restart(offset_m, yaw_rad)
    observation = fleet.observe()
    labels = expert(fleet.episodes, observation, torch.ones(4, dtype=torch.bool))
    unclipped = observation.expert_steering + steer_proportionally(observation, *gains)
    assert labels.numpy() == pytest.approx(np.clip(unclipped.numpy(), -1, 1), abs=1e-6)


def test_unclipped_controller_completes_a_run_with_dagger(tiny_config_path, tmp_path):
    outputs = []

    def steer(car):
        outputs.append(steer_proportionally(car))
        return outputs[-1]

    overrides = {"camera": {"width": 32, "height": 16}, "train.steps": 2, "dagger.steps": 2}
    evaluation = {"diagnosis_frames": 100, "km": 0.1, "laps": 0.01}
    metrics = drive_il.run(tmp_path, tiny_config_path, overrides, expert=steer, eval=evaluation)
    assert metrics["expert_labels"] == 600
    assert np.abs(outputs).max() > 2
