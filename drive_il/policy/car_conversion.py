"""Drive one car with a policy that was trained for another."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from drive_il.geometry.bicycle import Bicycle, convert_steering
from drive_il.interfaces import SteeringPolicy
from drive_il.sim.rollout import start_rollout


@dataclass(frozen=True)
class _ConvertedPolicy:
    policy: SteeringPolicy
    source: Bicycle
    target: Bicycle

    def start_rollout(self, control_hz: float) -> SteeringPolicy:
        return replace(self, policy=start_rollout(self.policy, control_hz))

    def act(self, frames: Tensor, is_reset: Tensor) -> Tensor:
        steering = self.policy.act(frames, is_reset).numpy(force=True)
        converted = convert_steering(steering, self.source, self.target)
        return torch.from_numpy(converted).to(frames.device, torch.float32)


def convert_policy(
    policy: SteeringPolicy, source: Bicycle | None, target: Bicycle
) -> SteeringPolicy:
    """Return a policy that gives `target` the curvature that `policy` gives `source`, if known."""
    if source is None or source == target:
        return policy
    return _ConvertedPolicy(policy, source, target)
