"""The vector entry point of `DriveIL-v0`: one fleet, with one car per env."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from gymnasium.error import ResetNeeded
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from numpy.typing import NDArray

from drive_il.envs.options import check_config, check_make_options, check_reset_options
from drive_il.envs.road_bounds import RoadBounds
from drive_il.envs.task import INFO_ROWS, Task, compute_reward
from drive_il.runtime.errors import ConfigError
from drive_il.sim.dynamics import STATION
from drive_il.sim.fleet import Fleet
from drive_il.sim.suites import CONTROL_HZ

Frames = NDArray[np.uint8]
Mask = NDArray[np.bool_]


class DriveILVectorEnv(VectorEnv):
    """`num_envs` copies of the task of `DriveILEnv`. `Task` documents the `options`.

    In the step after its episode ends, a car restarts at a random station of the same lane. Only
    `reset` samples new tracks.
    """

    def __init__(
        self,
        num_envs: int = 1,
        max_episode_steps: int = 1000,
        render_mode: str | None = None,
        config: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> None:
        check_make_options(options, render_mode)
        check_config(config)
        self._task, self._max_steps = Task(car_count=num_envs, **options), max_episode_steps
        self.num_envs, self.render_mode = num_envs, render_mode
        self.metadata = {
            "autoreset_mode": AutoresetMode.NEXT_STEP,
            "render_modes": ["rgb_array"],
            "render_fps": CONTROL_HZ,
        }
        self.single_observation_space = spaces.Box(0, 255, self._task.camera.frame_shape, np.uint8)
        self.single_action_space = spaces.Box(-1, 1, (1,), np.float32)
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self._fleet: Fleet | None = None

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Frames, dict[str, Any]]:
        if options and "reset_mask" in options:
            raise ConfigError('the reset option "reset_mask" requires vectorization_mode="sync"')
        check_reset_options(options)
        super().reset(seed=seed)
        self._fleet = fleet = self._task.create_fleet(self.np_random)
        self._road_bounds = RoadBounds(fleet.starts)
        self._step_counts = np.zeros(self.num_envs, int)
        self._is_done = np.zeros(self.num_envs, bool)
        return self._observe(fleet)

    def step(self, actions: Any) -> tuple[Frames, NDArray[np.float64], Mask, Mask, dict[str, Any]]:
        if not (fleet := self._fleet):
            raise ResetNeeded("call reset before step")
        steering = np.array(actions, dtype=np.float64).ravel()
        if steering.size != self.num_envs or not np.isfinite(steering).all():
            raise ConfigError(f"actions must be {self.num_envs} finite steering values")
        fleet.step(torch.from_numpy(steering))
        if (is_reset := self._is_done).any():
            station_m = self.np_random.random(self.num_envs) * self._road_bounds.lap_m
            fleet.reset_to_station(torch.from_numpy(is_reset), torch.from_numpy(station_m))
        self._step_counts = np.where(is_reset, 0, self._step_counts + 1)

        frames, info = self._observe(fleet)
        offset_m = info["offset_m"]
        terminated = self._road_bounds.is_off_road(fleet.state.numpy()[STATION], offset_m)
        truncated = self._step_counts == self._max_steps
        self._is_done = terminated | truncated
        reward = compute_reward(offset_m) * ~(terminated | is_reset)
        return frames, reward, terminated, truncated, info

    def render(self) -> tuple[Any, ...] | None:
        return tuple(self._observe(self._fleet)[0]) if self.render_mode and self._fleet else None

    def _observe(self, fleet: Fleet) -> tuple[Frames, dict[str, Any]]:
        info = {key: fleet.state.numpy()[row].copy() for key, row in INFO_ROWS.items()}
        masks = {f"_{key}": np.ones(self.num_envs, bool) for key in INFO_ROWS}
        return fleet.render_frames().numpy(), info | masks
