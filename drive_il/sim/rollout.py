"""The rollout loop that collection, DAgger, evaluation and videos share."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from drive_il.interfaces import (
    EpisodicSimulator,
    Observation,
    Simulator,
    StatefulPolicy,
    SteeringPolicy,
)
from drive_il.runtime.cuda_graphs import GraphedFunction
from drive_il.runtime.errors import DivergenceError
from drive_il.runtime.parallelism import raise_if_cancelled
from drive_il.sim.suites import CONTROL_HZ, INTERVENTION_OFFSET_M

GPU_STEPS_PER_CHECK = 100  # each check of the steering synchronizes the host and the device

# From an observation and the (N,) mask of cars that were reset, to (N,) steering.
Driver = Callable[[Observation, Tensor], Tensor]


class RolloutStep(NamedTuple):
    """One transition of N cars. The tensors are (N,)."""

    observation: Observation
    steering: Tensor
    reached_offset_m: Tensor  # after the step, and before any intervention
    intervened: Tensor


def rollout(
    simulator: Simulator,
    driver: Driver,
    step_count: int,
    max_offset_m: float = INTERVENTION_OFFSET_M,
) -> Iterator[RolloutStep]:
    """Drive in closed loop. A car whose offset exceeds `max_offset_m` is reset to the centre.

    An `EpisodicSimulator` has its own criterion instead.

    The mask that `driver` receives is True for every car at the first step, and afterwards for the
    cars that were reset, or began a new episode, at the previous step.

    If both the simulator and the driver are capturable, each step is one replay of a CUDA graph.

    Raises:
        DivergenceError: The driver's steering is not finite.
    """
    episodic = simulator if isinstance(simulator, EpisodicSimulator) else None
    if isinstance(driver, _PolicyDriver):
        driver = _PolicyDriver(start_rollout(driver.policy, simulator.episodes[0].control_hz))

    def advance(is_reset: Tensor | None = None) -> RolloutStep:
        observation = simulator.observe()
        if is_reset is None:
            is_reset = torch.ones_like(observation.offset_m, dtype=torch.bool)
        elif episodic:
            is_reset = is_reset | episodic.is_restarted
        steering = driver(observation, is_reset[: len(observation.offset_m)])
        offset_m = simulator.step(steering.nan_to_num())
        intervened = episodic.has_failed if episodic else offset_m.abs() > max_offset_m
        simulator.reset_to_lane_center(intervened)
        return RolloutStep(observation, steering, offset_m, intervened)

    unchecked, step, call = list[Tensor](), None, advance
    for step_number in range(1, step_count + 1):
        raise_if_cancelled()
        with torch.inference_mode():
            step = call(step.intervened) if step else advance()
            if step_number == 1 and is_capturable(simulator) and is_capturable(driver):
                call = _capture_step(advance, step.steering.device)
            unchecked.append(step.steering)
            is_due = step_number == step_count or step_number % GPU_STEPS_PER_CHECK == 0
            if step.steering.is_cpu or is_due:
                _require_finite(torch.cat(unchecked))
                unchecked.clear()
        yield step


def is_capturable(component: object) -> bool:
    """Return whether a simulator, policy or driver declares that a CUDA graph can capture it."""
    return getattr(component, "is_capturable", False)


def _capture_step(
    advance: Callable[[Tensor], RolloutStep], device: torch.device
) -> Callable[..., RolloutStep]:
    replay = GraphedFunction(advance, device)

    def copy_replayed_step(is_reset: Tensor) -> RolloutStep:
        observation, *results = replay(is_reset)
        return RolloutStep(
            Observation._make(t.clone() for t in observation), *(t.clone() for t in results)
        )

    return copy_replayed_step


@dataclass(frozen=True)
class _StatelessDriver:
    """A `Driver` whose Python code need not run at every step."""

    drive: Driver
    is_capturable: bool = True

    def __call__(self, observation: Observation, is_reset: Tensor) -> Tensor:
        return self.drive(observation, is_reset)


@dataclass(frozen=True)
class _PolicyDriver:
    policy: SteeringPolicy

    @property
    def is_capturable(self) -> bool:
        return is_capturable(self.policy)

    def __call__(self, observation: Observation, is_reset: Tensor) -> Tensor:
        return self.policy.act(observation.frames, is_reset)


def create_policy_driver(policy: SteeringPolicy) -> Driver:
    """Return a driver that gives the policy the frames, and none of the true state.

    Each `rollout` with it calls `start_rollout`, so rollouts on several threads may share it.
    """
    return _PolicyDriver(policy)


def start_rollout(policy: SteeringPolicy, control_hz: float = CONTROL_HZ) -> SteeringPolicy:
    """Return a `StatefulPolicy` with a new state, and any other policy as it is."""
    return policy.start_rollout(control_hz) if isinstance(policy, StatefulPolicy) else policy


# A driver that follows the simulator's built-in expert.
drive_with_expert: Driver = _StatelessDriver(lambda observation, _: observation.expert_steering)


def steer_first_frames(policy: SteeringPolicy, frames: Tensor) -> Tensor:
    """Return (N,) steering for unrelated frames, each taken as the first of an episode."""
    is_reset = torch.ones(len(frames), dtype=torch.bool, device=frames.device)
    return start_rollout(policy).act(frames, is_reset)


def _require_finite(steering: Tensor) -> None:
    if not (steering.is_meta or steering.isfinite().all()):  # meta tensors hold no values
        raise DivergenceError("the policy's steering is not finite, so it cannot drive")
