"""The `SimulatorFactory` and the `Simulator` that drive a user's env, one episode after another."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from drive_il.config.camera import Camera
from drive_il.envs.steering_gusts import SteeringGusts
from drive_il.envs.user_env import EnvState, UserEnv
from drive_il.geometry.bicycle import Bicycle
from drive_il.interfaces import Episode, Observation
from drive_il.runtime.errors import ConfigError
from drive_il.runtime.seeds import Purpose, SeedStream
from drive_il.sim.context import MIN_TRACK_COUNT
from drive_il.sim.suites import INTERVENTION_OFFSET_M, Suite

SEEDS_PER_PURPOSE = 2**29  # all seeds then fit a signed 32-bit integer
MAX_STANDSTILL_S = 60


def sample_env_seed(rng: np.random.Generator, purpose: Purpose) -> int:
    """Sample a seed for `reset` from the range of `purpose`. The ranges are disjoint."""
    return purpose * SEEDS_PER_PURPOSE + int(rng.integers(SEEDS_PER_PURPOSE))


@dataclass(frozen=True)
class EnvContext:
    """The counterpart of `SimulationContext`. Only its newest simulator may be used."""

    env: UserEnv
    suite: Suite  # only its name and `gust_rad` apply
    episode_steps: int

    device = torch.device("cpu")
    max_speed_mps = math.inf
    is_thread_safe = False

    @property
    def camera(self) -> Camera:
        return self.env.description.camera

    @property
    def car(self) -> Bicycle:
        return self.env.description.car

    def create_simulators(
        self,
        stream: SeedStream,
        total_steps: int,
        episode_steps: int,
        cars_per_track: int = 2,
        unshared_count: int = 0,
    ) -> "EnvSequence":
        """Cover at least `total_steps`, with one car per simulator.

        An env may start every episode at the same point, so short ones would not see its whole
        route. `self.episode_steps` therefore replaces any `episode_steps` above 1.
        """
        episode_steps = self.episode_steps if episode_steps > 1 else 1
        count = max(math.ceil(total_steps / episode_steps), min(total_steps, MIN_TRACK_COUNT))
        return EnvSequence(self, stream, count, math.ceil(total_steps / count))

    def copy_without_gusts(self) -> Self:
        return replace(self, suite=self.suite.copy_without_gusts())

    def copy_with_suite_tracks(self) -> Self:
        """An env selects its own tracks, so there is no override to remove."""
        return self


@dataclass(frozen=True)
class EnvSequence:
    """A `SimulatorSequence`. Indexing it resets the env."""

    context: EnvContext
    stream: SeedStream
    count: int
    step_count: int

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> "EnvSimulator":
        if index >= self.count:
            raise IndexError(index)
        return EnvSimulator(self.context, self.stream.rng(f"drives {index}"), self.stream.purpose)

    def count_cars_before(self, index: int) -> int:
        return index


class EnvSimulator:
    """An `EpisodicSimulator` of one car. When the env's episode ends, it resets with a new seed."""

    def __init__(self, context: EnvContext, rng: np.random.Generator, purpose: Purpose) -> None:
        self._env, self._rng, self._purpose = context.env, rng, purpose
        _, car, self._control_hz = self._env.description
        self._gusts = SteeringGusts(context.suite.gust_rad, car, self._control_hz, rng.spawn(1)[0])
        self._max_offset_m = INTERVENTION_OFFSET_M * car.scale
        self._standstill_mps, self._standstill_steps = car.standstill_mps / 10, 0
        seed = sample_env_seed(rng, purpose)
        # Hashed, because the validation split holds out the lowest ids.
        track_id = int.from_bytes(hashlib.sha256(f"env {seed}".encode()).digest()[:7])
        self.episodes: Sequence[Episode] = [Episode(track_id, control_hz=self._control_hz)]
        self.has_failed = self.is_restarted = torch.tensor([False])
        self._state = self._reset_env(seed)

    def observe(self) -> Observation:
        """The pose, the station and the curvature are unknown, and so NaN."""
        state = self._state
        values = [state.offset_m, state.heading_error_rad, state.speed_mps, state.expert_steering]
        table = torch.from_numpy(np.array([*values, math.nan])[:, None])
        offset_m, heading_error, speed_mps, label, unknown = table.unbind()
        frames, pose = torch.from_numpy(state.frame[None]), unknown.expand(1, 3)
        return Observation(
            frames, label.float(), pose, offset_m, heading_error, unknown, speed_mps, unknown
        )

    def render_side_camera(self, right_m: float) -> Tensor:
        return torch.from_numpy(self._env.render_side_camera(right_m)[None])

    def step(self, steering: Tensor) -> Tensor:
        disturbed = self._gusts.apply(steering.item(), self._state.speed_mps)
        self._state = state = self._env.step(disturbed)
        self._check_progress(state)
        has_failed = state.terminated or abs(state.offset_m) > self._max_offset_m
        self.has_failed = torch.from_numpy(np.array([has_failed]))
        return torch.from_numpy(np.array([state.offset_m]))

    def reset_to_lane_center(self, mask: Tensor) -> None:
        """Intervene if `mask` is set, and start a new episode if that fails or this one is over."""
        is_over, is_failed = self._state.terminated or self._state.truncated, bool(mask)
        if is_failed and not is_over and self._env.has_method("reset_to_lane_center"):
            self._env.reset_to_lane_center()
            # Only `step` passes the new frame through the env's wrappers. It is not scored.
            self._state = state = self._env.step(0.0)
            is_over = state.terminated or state.truncated
            is_failed = abs(state.offset_m) > self._max_offset_m
        if is_restarted := is_over or is_failed:
            self._state = self._reset_env(sample_env_seed(self._rng, self._purpose))
        self.is_restarted = torch.from_numpy(np.array([is_restarted]))

    def _reset_env(self, seed: int) -> EnvState:
        state = self._env.reset(seed)
        if abs(state.offset_m) > self._max_offset_m:
            raise ConfigError(
                f"env {self._env.name}: reset(seed={seed}) gave offset_m {state.offset_m:.3g}, "
                f"but an intervention occurs at {self._max_offset_m:.3g}"
            )
        return state

    def _check_progress(self, state: EnvState) -> None:
        """Evaluation drives a distance, so it would never end."""
        is_moving = state.speed_mps > self._standstill_mps
        self._standstill_steps = 0 if is_moving else self._standstill_steps + 1
        if self._standstill_steps > MAX_STANDSTILL_S * self._control_hz:
            raise ConfigError(
                f"env {self._env.name}: speed_mps has been about 0 for {MAX_STANDSTILL_S} s; "
                "the action is only the steering, so the env must control the speed"
            )
