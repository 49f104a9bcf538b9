import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from drive_il import ConfigError, correct_steering
from drive_il.geometry.bicycle import Bicycle

CARS = [(5.0, math.pi / 4, 6), (2.7, 0.44, 6), (0.25, 0.4, 0.75)]  # and the default recovery_m


@given(st.sampled_from(CARS), st.floats(-0.1, 0.1), st.floats(-0.1, 0.1), st.booleans())
def test_labels_on_a_straight_road_follow_the_closed_form(car, offset, yaw_rad, is_default):
    wheelbase_m, full_lock_rad, default_m = car
    recovery_m, offset_m = default_m if is_default else 16, offset * default_m
    curvature = -2 * (offset_m + recovery_m * yaw_rad) / recovery_m**2
    expected = math.atan(2 * math.tan(math.asin(curvature * wheelbase_m / 2))) / full_lock_rad
    options = {} if is_default else {"recovery_m": recovery_m}
    fields = {"wheelbase_m": wheelbase_m, "full_lock_rad": full_lock_rad}
    for value in (fields, Bicycle(**fields)):
        label = correct_steering(0, offset_m, yaw_rad, car=value, **options)
        assert label == pytest.approx(expected, abs=1e-9)


def test_labels_steer_back_and_stay_within_full_lock():
    steering = np.linspace(-1, 1, 21)
    assert correct_steering(steering) == pytest.approx(steering)
    labels = correct_steering(steering, offset_m=-0.8, yaw_rad=0.0)
    assert (labels[:-1] > steering[:-1]).all()
    assert labels.max() == 1


def test_the_result_has_the_type_of_the_arguments():
    steering, offsets_m = np.array([0.1, -0.2], np.float32), np.array([0.5, -0.25])
    expected = correct_steering(steering, offsets_m)
    assert expected.dtype == np.float32
    assert isinstance(correct_steering(0.1, 0.5), float)
    assert correct_steering([0.1, -0.2], [0.5, -0.25]) == pytest.approx(expected)
    assert correct_steering(0, offsets_m).shape == (2,)
    assert correct_steering(steering[:0], 0.5).shape == (0,)
    tensor = torch.tensor(steering, requires_grad=True)
    for arguments in ((tensor, offsets_m), (steering, torch.tensor(offsets_m))):
        assert torch.equal(correct_steering(*arguments), torch.from_numpy(expected))
    assert correct_steering(tensor.bfloat16(), 0.5).dtype == torch.bfloat16


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"steering": [0, -25]}, r"fraction of full lock in \[-1, 1\]; got ±25"),
        ({"steering": None}, "steering must be a finite number"),
        ({"offset_m": "left"}, "offset_m must be a finite number"),
        ({"yaw_rad": torch.tensor(np.nan)}, "yaw_rad must be a finite number"),
        ({"offset_m": [1, 2, 3]}, r"steering \(2,\), offset_m \(3,\)"),
        ({"recovery_m": 0}, "recovery_m: should be greater"),
        ({"car": {"wheelbase_m": 2.7}}, "car.full_lock_rad"),
        ({"car": {"wheelbase_m": 2.7, "full_lock_rad": 25}}, "car.full_lock_rad: should be less"),
    ],
)
def test_invalid_arguments_are_rejected(arguments, message):
    with pytest.raises(ConfigError, match=message):
        correct_steering(**{"steering": [0, 0]} | arguments)
