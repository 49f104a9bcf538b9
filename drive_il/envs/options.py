"""Validation of the options and the highway-env `config` that the Gymnasium envs receive."""

from collections.abc import Mapping
from typing import Any

from highway_env.envs.common.abstract import AbstractEnv

from drive_il.runtime.errors import ConfigError
from drive_il.sim.suites import CONTROL_HZ

# Fixed: the expert, the gusts and the steering lag assume one Euler step per action.
CONFIG: dict[str, Any] = AbstractEnv.default_config() | {
    "observation": {"type": "Camera"},
    "action": {"type": "ContinuousAction", "longitudinal": False},
    "simulation_frequency": CONTROL_HZ,
    "policy_frequency": CONTROL_HZ,
    "offscreen_rendering": True,
}

_TASK_OPTIONS = ("track", "suite", "conditions", "lane", "camera", "recovery_m")
_MAKE_OPTIONS = (*_TASK_OPTIONS, "max_episode_steps", "render_mode", "config")
_OPTION_FOR_CONFIG_KEY = {
    "duration": "max_episode_steps",
    "lanes_count": "track",
    "observation": "camera",
    "other_vehicles": "conditions",
    "screen_height": "camera",
    "screen_width": "camera",
    "vehicles_count": "conditions",
}


def check_config(config: Mapping[str, Any] | None) -> None:
    """Raise `ConfigError` for the first entry of `config` that differs from `CONFIG`."""
    if not isinstance(config, Mapping | None):
        raise ConfigError(f"config must be a dict; got {config!r:.60}")
    for key, value in (config or {}).items():
        if key in CONFIG and value == CONFIG[key]:
            continue
        cause = f"is fixed at {CONFIG[key]!r}" if key in CONFIG else "is not supported"
        option = _OPTION_FOR_CONFIG_KEY.get(key)
        hint = f"; pass {option}= to gymnasium.make" if option else ""
        raise ConfigError(f"config[{key!r}] {cause} in DriveIL-v0; got {value!r:.60}{hint}")


def check_make_options(options: Mapping[str, Any], render_mode: str | None) -> None:
    """Raise `ConfigError` for an unknown keyword argument or an unsupported `render_mode`."""
    for name in options:
        if name not in _TASK_OPTIONS:
            raise ConfigError(f"unknown option {name!r}; choose from {', '.join(_MAKE_OPTIONS)}")
    if render_mode not in (None, "rgb_array"):
        raise ConfigError(f"render_mode must be None or 'rgb_array'; got {render_mode!r}")


def check_reset_options(options: Mapping[str, Any] | None) -> None:
    """Raise `ConfigError` for any option of `reset` but a `config` that `check_config` accepts."""
    for name, value in (options or {}).items():
        if name != "config":
            raise ConfigError(f"unknown reset option {name!r}; pass options to gymnasium.make")
        check_config(value)
