"""A `Simulator` of one car, stepped by highway-env."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from drive_il.envs.env import DriveILEnv, Frame
from drive_il.interfaces import Episode, Observation
from drive_il.sim.context import SimulationContext
from drive_il.sim.tracks.track import Track


class HighwayEnvSimulator:
    """Adapts `DriveILEnv`, which runs on the CPU whatever `context.device` is."""

    def __init__(
        self, context: SimulationContext, track: Track, lane: int, rng: np.random.Generator
    ) -> None:
        self._env = DriveILEnv(track, context.suite, lane, context.camera, context.recovery_m)
        self._frame: Frame | None = self._env.reset(seed=int(rng.integers(2**63)))[0]
        self.episodes: Sequence[Episode] = self._env.fleet.episodes

    def observe(self) -> Observation:
        frames = None if self._frame is None else torch.from_numpy(self._frame[None])
        return self._env.fleet.observe(frames)

    def render(
        self, pose: Tensor, station_m: Tensor, first_car: int = 0, right_m: float = 0.0
    ) -> Tensor:
        return self._env.fleet.render(pose, station_m, first_car, right_m)

    def step(self, steering: Tensor) -> Tensor:
        self._frame = self._env.step(steering.item())[0]
        return self._env.fleet.offset_m

    def reset_to_lane_center(self, mask: Tensor) -> None:
        if mask.item():
            self._env.reset_to_lane_center()
            self._frame = None
