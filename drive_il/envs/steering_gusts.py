"""Gusts for a user's env. Its car cannot be turned directly, so the steering is disturbed."""

import numpy as np

from drive_il.geometry.bicycle import Bicycle, curvature_from_steering, steering_from_curvature
from drive_il.sim.suites import CONTROL_HZ, GUST_PERIOD_STEPS

MAX_ADDED_MPS2 = 3.5  # of lateral acceleration; above it, a car with tyres slides and turns less


class SteeringGusts:
    """Every 3 s, adds the steering that turns the car by `gust_rad`, to a random side."""

    def __init__(
        self, gust_rad: float, car: Bicycle, control_hz: float, rng: np.random.Generator
    ) -> None:
        self._gust_rad, self._car, self._control_hz, self._rng = gust_rad, car, control_hz, rng
        self._period_steps = round(GUST_PERIOD_STEPS * control_hz / CONTROL_HZ)
        self._step, self._remaining_rad = int(rng.integers(self._period_steps)), 0.0

    def apply(self, steering: float, speed_mps: float) -> float:
        """Return the steering to execute. A turn continues over as many steps as it needs."""
        self._step += 1
        if self._gust_rad and self._step % self._period_steps == 0:
            self._remaining_rad = self._gust_rad * self._rng.choice([-1, 1])
        if abs(self._remaining_rad) < 1e-6 or speed_mps < self._car.standstill_mps:
            return steering
        car, step_m = self._car, speed_mps / self._control_hz
        curvature = curvature_from_steering(car, steering)
        limit = MAX_ADDED_MPS2 / speed_mps**2
        added = min(max(self._remaining_rad / step_m, -limit), limit)
        disturbed = steering_from_curvature(car, curvature + added)
        self._remaining_rad -= (curvature_from_steering(car, disturbed) - curvature) * step_m
        return float(disturbed)
