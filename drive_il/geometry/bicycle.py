"""The kinematic bicycle model, referenced to the wheelbase midpoint as in highway-env.

With wheel angle δ, the centre moves at the slip angle β = atan(tan δ / 2) to the heading, along a
path of curvature κ = sin β / (wheelbase / 2).
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from drive_il.kernels.language import Real, kernel_function

FULL_SIZE_WHEELBASE_M = 2.0
STANDSTILL_MPS = 0.5


class BicycleParameters(NamedTuple):
    """A `Bicycle` as an argument of a kernel."""

    wheelbase_m: float
    full_lock_rad: float


@dataclass(frozen=True)
class Bicycle:
    """Steering is a fraction of the wheel angle `full_lock_rad`, and curvature is per metre."""

    wheelbase_m: float
    full_lock_rad: float

    @property
    def parameters(self) -> BicycleParameters:
        return BicycleParameters(float(self.wheelbase_m), float(self.full_lock_rad))

    @property
    def scale(self) -> float:
        """The factor for distances and speeds: 1 for a full-size car, less for a model car."""
        return min(1.0, self.wheelbase_m / FULL_SIZE_WHEELBASE_M)

    @property
    def standstill_mps(self) -> float:
        """The speed below which the car counts as stationary."""
        return STANDSTILL_MPS * self.scale


HIGHWAY_ENV_CAR = Bicycle(wheelbase_m=5.0, full_lock_rad=math.pi / 4)

type Car = Bicycle | BicycleParameters


@kernel_function
def slip_from_steering(car: Car, steering: Real) -> Real:
    """Return β in radians, after clamping `steering` to [-1, 1]."""
    return np.arctan(np.tan(_clamp_magnitude(steering, 1.0) * car.full_lock_rad) / 2)


@kernel_function
def curvature_from_slip(car: Car, slip_rad: Real) -> Real:
    """Return κ = sin β / (wheelbase / 2)."""
    return np.sin(slip_rad) / (car.wheelbase_m / 2)


@kernel_function
def slip_from_curvature(car: Car, curvature: Real) -> Real:
    """Return β in radians, after clamping sin β to [-0.99, 0.99]."""
    return np.arcsin(_clamp_magnitude(curvature * (car.wheelbase_m / 2), 0.99))


@kernel_function
def steering_from_curvature(car: Car, curvature: Real) -> Real:
    """Return the steering that follows `curvature`, clamped to [-1, 1]."""
    wheel_rad = np.arctan(2 * np.tan(slip_from_curvature(car, curvature)))
    return _clamp_magnitude(wheel_rad / car.full_lock_rad, 1.0)


def curvature_from_steering(car: Car, steering: Real) -> Real:
    """Return the curvature that `steering` follows."""
    return curvature_from_slip(car, slip_from_steering(car, steering))


def convert_steering(steering: Real, source: Car, target: Car) -> Real:
    """Return the steering that gives `target` the curvature that `steering` gives `source`."""
    if source == target:
        return steering
    return steering_from_curvature(target, curvature_from_steering(source, steering))


@kernel_function
def _clamp_magnitude(value: Real, limit: float) -> Real:
    return np.minimum(np.maximum(value, -limit), limit)
