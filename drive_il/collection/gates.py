"""Uncertainty measures for gated DAgger. A gate has no access to the true state."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from drive_il.augment.warp import mirror_frames
from drive_il.config.camera import Camera
from drive_il.interfaces import SteeringPolicy, UncertaintyPolicy
from drive_il.runtime.devices import to_device

# From a policy, frames, the reset mask, the camera and a generator, to (2, N): the steering and
# its uncertainty. Only the ranking of the uncertainties matters.
Gate = Callable[[Any, Tensor, Tensor, Camera, np.random.Generator], Tensor]


def measure_stddev(policy: UncertaintyPolicy, frames: Tensor, is_reset: Tensor, *_: Any) -> Tensor:
    """Return the steering, and the standard deviation that the policy predicts for it."""
    return policy.act_with_uncertainty(frames, is_reset)


def measure_asymmetry(
    policy: SteeringPolicy, frames: Tensor, is_reset: Tensor, camera: Camera, *_: Any
) -> Tensor:
    """Return the steering π(x), and |π(x) + π(mirror(x))|, which is 0 for a symmetric policy.

    The mirrored frames are N further cars, so that each has its own history in a stateful policy.
    """
    both = torch.cat([frames, mirror_frames(frames, camera)])
    steering, mirrored = policy.act(both, is_reset.repeat(2)).chunk(2)
    return torch.stack([steering, (steering + mirrored).abs()])


def sample_uncertainty(
    policy: SteeringPolicy, frames: Tensor, is_reset: Tensor, _: Camera, rng: np.random.Generator
) -> Tensor:
    """Return the steering, and a uniform random number: the baseline for the other gates."""
    steering = policy.act(frames, is_reset)
    return torch.stack([steering, to_device(rng.random(len(frames)), steering.device).float()])


GATES: dict[str, Gate] = {
    "spread": measure_stddev,
    "mirror": measure_asymmetry,
    "random": sample_uncertainty,
}
