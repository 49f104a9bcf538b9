"""Implementations of `Expert`: the scripted expert, and the adapter for a user function."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from numbers import Real
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from drive_il.config import user_code
from drive_il.interfaces import Episode, Expert, Observation
from drive_il.runtime.errors import ConfigError, look_up_option

if TYPE_CHECKING:
    from highway_env.road.road import RoadNetwork

# An unclipped controller exceeds full lock in proportion to the tracking error, whereas an angle
# in degrees exceeds it on the lane centre too. These bound a plausible controller's output.
_MAX_CENTERED_STEERING = 2.0
_MAX_GAIN_PER_M = 2.0
_MAX_GAIN_PER_RAD = 8.0
# The fields of `Observation` that begin a `CarState`, in order.
_STATE_FIELDS = ("offset_m", "heading_error_rad", "curvature", "speed_mps", "expert_steering")


class CarState(NamedTuple):
    """The argument of a user's expert: one car's true state and its read-only frame."""

    offset_m: float
    heading_error_rad: float
    curvature_per_m: float
    speed_mps: float
    scripted_steering: float
    x_m: float
    y_m: float
    heading_rad: float
    lane: int
    network: RoadNetwork
    frame: NDArray[np.uint8]


def query_scripted_expert(
    episodes: Sequence[Episode], observation: Observation, mask: Tensor
) -> Tensor:
    """The `Expert` that returns the labels that the simulator has already computed."""
    return observation.expert_steering * mask


def load_expert(source: user_code.Source) -> Expert:
    """Return the `Expert` for "scripted", or for a function from `CarState` to steering.

    The function is called once per masked car, and its result is clamped to [-1, 1]. The expert
    raises `ConfigError` if the function raises, or returns anything but one plausible number.
    """
    name = user_code.get_source_name(source)
    if not user_code.is_user_code(source):
        return look_up_option("expert", name, {"scripted": query_scripted_expert})
    function = user_code.load_source("expert", source)

    def query_labels(episodes: Sequence[Episode], observation: Observation, mask: Tensor) -> Tensor:
        columns = [getattr(observation, field) for field in _STATE_FIELDS]
        rows = torch.column_stack([*columns, observation.pose]).tolist()
        frames = observation.frames.numpy(force=True)
        frames.flags.writeable = False  # the caller stores these frames
        labels = [0.0] * len(episodes)
        for car in mask.nonzero()[:, 0].tolist():
            episode = episodes[car]
            state = CarState._make([*rows[car], episode.lane, episode.track.network, frames[car]])
            labels[car] = _call_user_expert(function, state, name)
        return observation.expert_steering.new_tensor(labels).clamp(-1, 1)

    return query_labels


def _call_user_expert(function: Callable[..., Any], state: CarState, name: str) -> float:
    try:
        steering = function(state)
    except Exception as error:
        raise user_code.wrap_user_error(f"expert {name} failed", error) from error
    if isinstance(steering, np.ndarray | Tensor) and math.prod(steering.shape) == 1:
        steering = steering.item()
    if not isinstance(steering, Real) or not math.isfinite(steering):
        raise ConfigError(f"expert {name} must return one finite number, not {steering!r:.60}")
    _check_steering_unit(float(steering), state, name)
    return float(steering)


def _check_steering_unit(steering: float, state: CarState, name: str) -> None:
    """Raise `ConfigError` if `steering` is too large to be a saturated fraction of full lock."""
    limit = _MAX_CENTERED_STEERING + _MAX_GAIN_PER_M * abs(state.offset_m)
    if abs(steering) > limit + _MAX_GAIN_PER_RAD * abs(state.heading_error_rad):
        raise ConfigError(
            f"expert {name} returned {steering:.3g} at offset_m {state.offset_m:z.2f} and "
            f"heading_error_rad {state.heading_error_rad:z.2f}; expected a fraction of full lock "
            "in [-1, 1], positive right (divide a wheel angle in degrees by 45)"
        )
