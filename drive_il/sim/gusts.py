"""Gusts: heading disturbances of ±`gust_rad`, every `GUST_PERIOD_STEPS` at a random phase."""

from typing import NamedTuple

import numpy as np
import torch

from drive_il.kernels.kernel import upload_array
from drive_il.kernels.language import Integer, KernelArray, kernel_function
from drive_il.sim.suites import GUST_PERIOD_STEPS

GUST_COUNT = 64  # per car, sampled in advance; after that the directions repeat


class Gusts(NamedTuple):
    """The gusts of N cars."""

    first_step: KernelArray  # (N,)
    turn_rad: KernelArray  # (N, GUST_COUNT)


def sample_gusts(
    gust_rad: float, car_count: int, rng: np.random.Generator, device: torch.device
) -> Gusts:
    """Sample each car's phase and directions."""
    first_step = GUST_PERIOD_STEPS - 1 - rng.integers(GUST_PERIOD_STEPS, size=car_count)
    turn_rad, cars = np.zeros((car_count, GUST_COUNT)), np.arange(car_count)
    for index in range(GUST_COUNT if gust_rad else 0):
        is_left = rng.random((GUST_PERIOD_STEPS, car_count))[first_step, cars] < 0.5
        turn_rad[:, index] = np.where(is_left, -gust_rad, gust_rad)
    return Gusts(upload_array(first_step, device), upload_array(turn_rad, device))


@kernel_function
def get_gust_rad(gusts: Gusts, car: int, step: Integer) -> float:
    """Return the change of heading in `step`, which counts from 0."""
    if step % GUST_PERIOD_STEPS != gusts.first_step[car]:
        return 0.0
    return gusts.turn_rad[car, step // GUST_PERIOD_STEPS % GUST_COUNT]
