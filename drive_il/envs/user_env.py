"""A user's Gymnasium env, with every part of its contract checked. docs/own-simulator.md has it."""

import math
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, redirect_stdout, suppress
from functools import cached_property, partial
from importlib import import_module
from numbers import Real
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from numpy.typing import NDArray

from drive_il.config import user_code
from drive_il.config.base import Model
from drive_il.config.camera import Camera
from drive_il.config.car import CarFields
from drive_il.geometry.bicycle import Bicycle
from drive_il.runtime.errors import ConfigError
from drive_il.runtime.validation import validate_model

MIN_CONTROL_HZ, MAX_CONTROL_HZ = 1, 1000
_REQUIRED_KEYS = ("offset_m", "speed_mps")
_LABEL_KEY = "expert_steering"
_MAX_LABEL = 2.0  # an unclipped controller stays below this, and an angle in degrees does not


class EnvDescription(NamedTuple):
    """What an env states about itself."""

    camera: Camera
    car: Bicycle
    control_hz: float


class EnvState(NamedTuple):
    """The result of `reset` or `step`. An optional key that `info` lacks is NaN."""

    frame: NDArray[np.uint8]
    offset_m: float
    speed_mps: float
    heading_error_rad: float
    expert_steering: float
    terminated: bool = False
    truncated: bool = False


class UserEnv:
    """Creates the env on first use. Every violation of the contract raises `ConfigError`.

    Args:
        source: A Gymnasium id, or user code that returns an env when called without arguments.
        needs_labels: Require `expert_steering` in `info`.
    """

    def __init__(self, source: user_code.Source, needs_labels: bool) -> None:
        self._source, self.name = source, user_code.get_source_name(source)
        self.needs_labels = needs_labels
        self._instance: gymnasium.Env | None = None

    @cached_property
    def description(self) -> EnvDescription:
        """The camera, the car and the control rate, after a check of both spaces."""
        camera = self._read_fields("camera", Camera, "a drive_il.Camera or a dict of its fields")
        car = self._read_fields("car", CarFields, "a dict with wheelbase_m and full_lock_rad")
        rate_hz, space = self._env.metadata.get("render_fps"), self._env.action_space
        if not (isinstance(rate_hz, Real) and MIN_CONTROL_HZ <= float(rate_hz) <= MAX_CONTROL_HZ):
            raise self._create_error(
                f'metadata["render_fps"] must be its steps per second, from {MIN_CONTROL_HZ} to '
                f"{MAX_CONTROL_HZ}; got {rate_hz!r:.60}"
            )
        is_scalar = isinstance(space, gymnasium.spaces.Box) and math.prod(space.shape) == 1
        if not (is_scalar and (space.low.item(), space.high.item()) == (-1, 1)):  # type: ignore[attr-defined]
            raise self._create_error(
                f"action_space must be Box(-1, 1, (1,)), one steering value; got {space!r:.80}"
            )
        return EnvDescription(camera, Bicycle(car.wheelbase_m, car.full_lock_rad), float(rate_hz))

    def has_method(self, name: str) -> bool:
        """Return whether the env or one of its wrappers has this optional method."""
        return self._env.has_wrapper_attr(name)

    def reset(self, seed: int) -> EnvState:
        result = self._call("reset", partial(self._env.reset, seed=seed))
        if not (isinstance(result, tuple) and len(result) == 2):
            raise self._create_error("reset must return (frame, info)")
        return self._read_state("reset", *result)

    def step(self, steering: float) -> EnvState:
        space = self._env.action_space
        action = np.full(space.shape or (), min(max(steering, -1), 1), space.dtype)
        result = self._call("step", partial(self._env.step, action))
        if not (isinstance(result, tuple) and len(result) == 5):
            raise self._create_error(
                "step must return (frame, reward, terminated, truncated, info)"
            )
        frame, _, terminated, truncated, info = result
        state = self._read_state("step", frame, info)
        return state._replace(terminated=bool(terminated), truncated=bool(truncated))

    def reset_to_lane_center(self) -> None:
        self._call("reset_to_lane_center", self._env.get_wrapper_attr("reset_to_lane_center"))

    def render_side_camera(self, right_m: float) -> NDArray[np.uint8]:
        name = "render_side_camera"
        if not self.has_method(name):
            raise self._create_error(f"true side cameras need a method {name}(right_m)")
        frame = self._call(name, partial(self._env.get_wrapper_attr(name), right_m))
        return self._copy_frame(name, frame)

    def close(self) -> None:
        if self._instance:
            self._call("close", self._instance.close)

    @property
    def _env(self) -> gymnasium.Env:
        if self._instance is None:
            # torch imports it later, which crashes if the env has loaded Mesa's build of LLVM.
            with suppress(ImportError):
                import_module("triton")
            with redirect_stdout(sys.stderr):
                create = _load_factory(self._source)
            if not isinstance(env := self._call("its constructor", create), gymnasium.Env):
                raise self._create_error(f"it must return a gymnasium.Env, not {env!r:.60}")
            self._instance = env
        return self._instance

    def _call(self, name: str, function: Callable[[], Any]) -> Any:
        try:
            with redirect_stdout(sys.stderr):  # standard output is for the command's result
                return function()
        except Exception as error:
            raise user_code.wrap_user_error(f"env {self.name}: {name} failed", error) from error

    def _read_fields[M: Model](self, name: str, model: type[M], expected: str) -> M:
        if not self._env.has_wrapper_attr(name):
            raise self._create_error(f"it has no attribute {name!r}, which must be {expected}")
        if not isinstance(value := self._env.get_wrapper_attr(name), model | dict):
            raise self._create_error(f"{name} must be {expected}; got {value!r:.60}")
        return validate_model(model, value, f"env {self.name}: {name}")

    def _read_state(self, method: str, frame: Any, info: Any) -> EnvState:
        frame = self._copy_frame(method, frame)
        if not isinstance(info, Mapping):
            raise self._create_error(f"the info of {method} must be a dict; got {info!r:.60}")
        for key in (*_REQUIRED_KEYS, *[_LABEL_KEY] * self.needs_labels):
            if key not in info:
                raise self._create_error(f"the info of {method} has no key {key!r}")
        keys = *_REQUIRED_KEYS, "heading_error_rad", _LABEL_KEY
        *values, label = (self._read_number(info, key) for key in keys)
        if abs(label) > _MAX_LABEL + 2 * abs(values[0]):
            raise self._create_error(
                f"info[{_LABEL_KEY!r}] is {label:.3g}; expected a fraction of full lock in [-1, 1]"
            )
        offset_m, speed_mps, heading_error_rad = values
        return EnvState(frame, offset_m, abs(speed_mps), heading_error_rad, np.clip(label, -1, 1))

    def _read_number(self, info: Mapping[str, Any], key: str) -> float:
        if key not in info:
            return math.nan
        value = info[key]
        if isinstance(value, np.ndarray) and value.size == 1:
            value = value.item()
        if not (isinstance(value, Real) and math.isfinite(value)):
            raise self._create_error(f"info[{key!r}] must be one finite number; got {value!r:.60}")
        return float(value)

    def _copy_frame(self, method: str, frame: Any) -> NDArray[np.uint8]:
        """An env may reuse its buffer, or return a view with reversed channels."""
        shape, is_array = self.description.camera.frame_shape, isinstance(frame, np.ndarray)
        if not is_array or (frame.dtype, frame.shape) != (np.uint8, shape):
            actual = f"{frame.dtype} of shape {frame.shape}" if is_array else type(frame).__name__
            raise self._create_error(
                f"the frame of {method} must be a uint8 RGB array of its camera's shape {shape}; "
                f"got {actual}"
            )
        return np.array(frame, order="C")

    def _create_error(self, cause: str) -> ConfigError:
        return ConfigError(f"env {self.name}: {cause}")


@contextmanager
def open_env(
    source: user_code.Source | None, needs_labels: bool = True
) -> Iterator[UserEnv | None]:
    """Yield the env of the `env` setting, or None if it is unset, and close it on exit."""
    env = None if source is None else UserEnv(source, needs_labels)
    try:
        yield env
    finally:
        if env:
            env.close()


def _load_factory(source: user_code.Source) -> Callable[[], Any]:
    """In `location:name`, `name` is a Gymnasium id that `location` registers, or a callable."""
    if not isinstance(source, str):
        return source
    location, _, name = source.rpartition(":")
    if location:
        user_code.import_location("env", location)
    if name in gymnasium.registry or not (location and name.isidentifier()):
        return partial(gymnasium.make, name, disable_env_checker=True)  # `UserEnv` checks more
    return user_code.load_source("env", source)
