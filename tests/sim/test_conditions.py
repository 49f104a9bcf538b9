from dataclasses import asdict

import numpy as np
import pytest
import torch

from drive_il.config.conditions import Conditions
from drive_il.sim.conditions import sample_conditions
from drive_il.sim.suites import SUITES

DYNAMICS = ("gust_rad", "min_speed_mps", "max_speed_mps", "bend_limit_mps2", "steering_lag_s")


@pytest.fixture(scope="module")
def baseline(make_calm_fleet):
    return make_calm_fleet(12).observe()


def test_every_suite_condition_is_a_setting():
    assert set(asdict(SUITES["hard"])) - {"name", "racetracks"} == set(Conditions.model_fields)


def test_sampled_conditions_span_the_suite_ranges():
    conditions = sample_conditions(SUITES["hard"], [1, 2] * 2000, np.random.default_rng(0))
    ranges = {
        "cruise_mps": (8, 18),
        "pitch_error_deg": (-1, 1),
        "yaw_error_deg": (-0.5, 0.5),
        "right_error_m": (-0.05, 0.05),
        "worn_share": (0, 0.3),
    }
    for name, bounds in ranges.items():
        samples = getattr(conditions, name)
        assert (samples.min(), samples.max()) == pytest.approx(bounds, abs=0.005 * np.ptp(bounds))
    fractions = [getattr(conditions, name).mean() for name in ("dusk", "night", "fog", "rain")]
    assert fractions == pytest.approx([0.2] * 4, abs=0.03)
    assert conditions.vehicles.tolist() == [False, True] * 2000


@pytest.mark.parametrize("name", [name for name in Conditions.model_fields if name not in DYNAMICS])
def test_visual_condition_changes_the_frames_but_not_the_labels(make_calm_fleet, baseline, name):
    value = getattr(SUITES["hard"], name) if "_" in name else 1
    observation = make_calm_fleet(12, **{name: value}).observe()
    assert ((baseline.frames.int() - observation.frames).abs() > 10).sum() > 100
    assert torch.equal(baseline.expert_steering, observation.expert_steering)
