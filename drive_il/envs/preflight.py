"""A short drive in a user's env, which finds the mistakes that no single step reveals."""

import math

import numpy as np

from drive_il.envs.user_env import EnvState, UserEnv
from drive_il.runtime.errors import ConfigError

_SEED = 0  # in the training range
_STEERING, _MAX_DURATION_S = 0.3, 3
_TARGET_OFFSET_M, _MIN_DIFFERENCE_M = 0.4, 0.2  # for a full-size car
_MIN_LABEL_DIFFERENCE = 0.05
_MAX_SIDE_CAMERA_ERROR = 16  # the mean difference in grey levels; it allows for sensor noise


def check_env(env: UserEnv, needs_side_cameras: bool = False) -> None:
    """Steer left and right from one start, and raise `ConfigError` for a wrong sign."""
    left, right = (_drive_sideways(env, side * _STEERING) for side in (-1, 1))
    difference_m = (right.offset_m - left.offset_m) / env.description.car.scale
    if difference_m < -_MIN_DIFFERENCE_M:
        raise ConfigError(
            f"env {env.name}: the action +{_STEERING} gave offset_m {right.offset_m:.2f}, and "
            f"-{_STEERING} gave {left.offset_m:.2f}; both must be positive to the right"
        )
    label_difference = right.expert_steering - left.expert_steering
    if difference_m > _MIN_DIFFERENCE_M and label_difference > _MIN_LABEL_DIFFERENCE:
        raise ConfigError(
            f"env {env.name}: expert_steering steers away from the lane: it is "
            f"{left.expert_steering:.2f} at offset_m {left.offset_m:.2f} and "
            f"{right.expert_steering:.2f} at {right.offset_m:.2f}; both are positive to the right"
        )
    if needs_side_cameras:
        error = np.abs(env.render_side_camera(0.0).astype(int) - right.frame).mean()
        if error > _MAX_SIDE_CAMERA_ERROR:
            raise ConfigError(
                f"env {env.name}: render_side_camera(0) differs from the observation by "
                f"{error:.0f} grey levels; a wrapper that changes one must change both"
            )


def _drive_sideways(env: UserEnv, steering: float) -> EnvState:
    _, car, control_hz = env.description
    start = state = env.reset(_SEED)
    for _ in range(math.ceil(_MAX_DURATION_S * control_hz)):
        # Relative to the first label, so that a bend at the start does not decide the side.
        state = env.step(steering + np.nan_to_num(start.expert_steering))
        has_moved = abs(state.offset_m - start.offset_m) > _TARGET_OFFSET_M * car.scale
        if has_moved or state.terminated or state.truncated:
            break
    return state
