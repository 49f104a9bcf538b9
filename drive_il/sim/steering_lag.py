"""The delay between a steering command and the wheels, and the expert's stability under it."""

import math
from typing import NamedTuple

import numpy as np
import torch

from drive_il.geometry.bicycle import HIGHWAY_ENV_CAR
from drive_il.geometry.recovery import compute_recovery_curvature
from drive_il.kernels.kernel import upload_array
from drive_il.kernels.language import KernelArray, clamp, kernel_function, lerp
from drive_il.runtime.errors import ConfigError
from drive_il.sim.suites import CONTROL_HZ, Suite


class SteeringLag(NamedTuple):
    """A delay line per car. A fractional number of steps interpolates between two commands."""

    lag_s: float
    older_weight: float
    commands: KernelArray  # (N, whole steps + 1), newest first


def create_steering_lag(lag_s: float, car_count: int, device: torch.device) -> SteeringLag:
    """Return delay lines of `lag_s` seconds, filled with zeros."""
    step_count, older_weight = _split_lag(lag_s)
    commands = upload_array(np.zeros((car_count, step_count + 1)), device)
    return SteeringLag(float(lag_s), float(older_weight), commands)


@kernel_function
def delay_command(lag: SteeringLag, car: int, command: float) -> float:
    """Enqueue `command`, clamped to [-1, 1]; return the steering that is applied in this step."""
    newer = older = clamp(command, -1.0, 1.0)
    for age in range(lag.commands.shape[1]):
        newer, older = older, lag.commands[car, age]
        lag.commands[car, age] = newer
    return lerp(newer, older, lag.older_weight)


@kernel_function
def reset_commands(lag: SteeringLag, car: int, steering: float) -> None:
    """Replace the pending commands with `steering`."""
    for age in range(lag.commands.shape[1]):
        lag.commands[car, age] = steering


def check_expert_stability(suite: Suite, recovery_m: float) -> None:
    """Raise `ConfigError` if the recovery law oscillates at the suite's top speed and lag."""
    if _is_unstable(suite, recovery_m):
        min_m = next(m for m in range(math.ceil(recovery_m), 1000) if not _is_unstable(suite, m))
        raise ConfigError(
            f"with recovery_m {recovery_m:g} the expert is unstable at {suite.max_speed_mps:g} m/s "
            f"with steering_lag_s {suite.steering_lag_s:g}; recovery_m must be {min_m} or more"
        )


def _is_unstable(suite: Suite, recovery_m: float) -> bool:
    """Return whether the linearized closed loop on a straight has a spectral radius above 1."""
    step_count, older_weight = _split_lag(suite.steering_lag_s)
    step_m = suite.max_speed_mps / CONTROL_HZ
    offset, heading, *pending = np.eye(step_count + 3)
    *commands, older = compute_recovery_curvature(offset, heading, recovery_m), *pending
    curvature = lerp(commands[-1], older, older_weight)
    course = heading + curvature * HIGHWAY_ENV_CAR.wheelbase_m / 2
    matrix = np.stack([offset + step_m * course, heading + step_m * curvature, *commands])
    return bool(np.abs(np.linalg.eigvals(matrix)).max() > 1)


def _split_lag(lag_s: float) -> tuple[int, float]:
    """Return the integer and fractional parts of `lag_s` in control steps."""
    step_count, fraction = divmod(round(lag_s * CONTROL_HZ, 9), 1)
    return int(step_count), fraction
