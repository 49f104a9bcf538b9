"""Recovery from a displaced start, and the critical push: the median limit of recovery."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from drive_il.evaluation.statistics import compute_median_bounds
from drive_il.interfaces import RestartableSimulator, SimulatorFactory, SteeringPolicy
from drive_il.runtime.openmp import limit_openmp_spinning
from drive_il.runtime.progress import show_progress
from drive_il.runtime.seeds import SeedStream
from drive_il.sim.rollout import create_policy_driver, rollout
from drive_il.sim.suites import CONTROL_HZ

RECOVERY_STEPS = 4 * CONTROL_HZ
SETTLED_OFFSET_M = 0.5  # a recovered car stays within this throughout the last second
MAX_OFFSET_M = 4.0  # a recovered car never exceeds this
TURN_RAD_PER_M = 0.3  # a push offsets the car laterally, and yaws it in the same direction
MAX_PUSH_M = 3.0
BISECTION_STEPS = 7
RESOLUTION_M = MAX_PUSH_M / 2**BISECTION_STEPS


class CriticalPush(NamedTuple):
    """The median push as an offset, with its 95% interval, and the matching yaw."""

    critical_push_m: float
    critical_push_m_ci95: tuple[float, float]
    critical_push_rad: float


def simulate_recovery(
    policy: SteeringPolicy, simulator: RestartableSimulator, offset_m: Tensor, yaw_rad: Tensor
) -> Tensor:
    """Return (N,) whether each car recovers, unassisted, from the (N,) offsets and yaws."""
    simulator.restart(offset_m, yaw_rad)
    steps = rollout(simulator, create_policy_driver(policy), RECOVERY_STEPS, MAX_OFFSET_M)
    offsets_m = torch.stack([step.reached_offset_m for step in steps]).abs()
    is_settled = offsets_m[-CONTROL_HZ:].amax(0) <= SETTLED_OFFSET_M
    return is_settled & (offsets_m.amax(0) <= MAX_OFFSET_M)


@limit_openmp_spinning()
def measure_critical_push(
    policy: SteeringPolicy,
    factory: SimulatorFactory[RestartableSimulator],
    stream: SeedStream,
    start_count: int,
) -> CriticalPush:
    """Return the median, over starts without gusts, of the largest push that is recovered from.

    Each of the `start_count` starts is bisected on [0, `MAX_PUSH_M`], to `RESOLUTION_M`. Starts
    with an even index are pushed right, and the others left.
    """
    simulators = factory.copy_without_gusts().create_simulators(stream, start_count, 1)
    largest_m: list[Tensor] = []
    with show_progress("Critical push", start_count * BISECTION_STEPS) as advance:
        for index in range(len(simulators)):
            simulator, first_car = simulators[index], simulators.count_cars_before(index)
            cars = first_car + torch.arange(len(simulator.episodes), device=factory.device)
            side, lower_m = 1 - 2 * (cars % 2), torch.zeros_like(cars, dtype=torch.float64)
            for step in range(1, BISECTION_STEPS + 1):
                push_m = lower_m + MAX_PUSH_M / 2**step
                offset_m, yaw_rad = side * push_m, side * push_m * TURN_RAD_PER_M
                recovered = simulate_recovery(policy, simulator, offset_m, yaw_rad)
                lower_m = push_m.where(recovered, lower_m)
                advance(len(cars))
            largest_m.append(lower_m)
    pushes_m = torch.cat(largest_m).numpy(force=True)
    median_m, bounds = float(np.median(pushes_m)), compute_median_bounds(pushes_m, 0, MAX_PUSH_M)
    return CriticalPush(median_m, bounds, median_m * TURN_RAD_PER_M)
