"""Runs a `Policy` without gradients: with the CPU kernels where they apply, or else with torch.

The kernels take and return arrays, because one call of torch takes as long as a small layer.
"""

from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from drive_il.geometry.camera import to_tensor
from drive_il.policy.backbones import BACKBONES
from drive_il.policy.heads import GaussianHead, MseHead

if TYPE_CHECKING:
    from drive_il.policy.policy import Policy

Frames = NDArray[np.uint8] | Tensor
Values = NDArray[np.float32] | Tensor  # an array from the kernels, or a tensor from torch

_CPU_PIXELS_PER_PASS = 800_000
_GPU_PIXELS_PER_PASS = 20_000_000


class Prediction(NamedTuple):
    """(N,) arrays, as fractions of full lock."""

    steering: NDArray[np.float32]  # in [-1, 1], positive right
    uncertainty: NDArray[np.float32]  # the predicted standard deviation of the steering's error


def infer_features(policy: "Policy", frames: Frames) -> Values:
    """Return the backbone's (N, F) output for (N, H, W, 3) `frames`, which are not checked."""
    if (features := _compute_cpu_features(policy, frames)) is not None:
        return features
    max_pixels = _CPU_PIXELS_PER_PASS if policy.device.type == "cpu" else _GPU_PIXELS_PER_PASS
    batches = to_tensor(frames).split(max(1, max_pixels // (frames.shape[1] * frames.shape[2])))
    with torch.inference_mode():
        images = (policy.preprocess(batch.to(policy.device)) for batch in batches)
        return torch.cat([policy.encode_images(batch) for batch in images])


def infer_outputs(policy: "Policy", features: Values, has_uncertainty: bool) -> Values:
    """Return (2, N) steering in [-1, 1] and uncertainty, or (1, N) steering alone.

    Args:
        features: Those of N stacks' frames, with F as the last axis.
    """
    if isinstance(features, Tensor):
        with torch.inference_mode():
            distribution = policy.decode_features(features)
            steering = distribution.mean.clamp(-1, 1)
            return (
                torch.stack([steering, distribution.stddev]) if has_uncertainty else steering[None]
            )
    from drive_il.policy.cpu.inference import apply_linear

    head: Any = policy.head
    if neck := policy.neck:
        features = np.maximum(apply_linear(neck, features.reshape(-1, neck.in_features)), 0)
    if type(head) in (GaussianHead, MseHead):
        outputs = np.minimum(np.maximum(apply_linear(head.linear, features).T, -1), 1)
    else:
        with torch.inference_mode():
            outputs = head(torch.from_numpy(features)).mean.clamp(-1, 1).numpy()[None]
    if not has_uncertainty:
        return outputs
    with torch.inference_mode():
        return np.vstack([outputs, head(torch.from_numpy(features)).stddev.numpy()])


def to_array(values: Values) -> NDArray[np.float32]:
    """Return `values` on the host."""
    return values.numpy(force=True) if isinstance(values, Tensor) else values


def disable_tf32(device: torch.device) -> AbstractContextManager[object]:
    """Return a context in which convolutions use float32. TF32 keeps 10 bits of the mantissa."""
    if device.type != "cuda":
        return nullcontext()
    return torch.backends.cudnn.flags(enabled=True, allow_tf32=False)


def _compute_cpu_features(policy: "Policy", frames: Frames) -> NDArray[np.float32] | None:
    """Return the backbone's output from the CPU kernels, or None if torch must compute it."""
    mask = (window := policy.window).mask
    is_float32 = mask.dtype is torch.float32 and not policy.uses_bfloat16
    if not (is_float32 and mask.is_cpu and policy.network.backbone in BACKBONES):
        return None
    array = frames.numpy(force=True) if isinstance(frames, Tensor) else np.asarray(frames)
    if array.dtype != np.uint8:
        return None
    from drive_il.policy.cpu.inference import compute_features  # it imports Numba

    return compute_features(window, policy.backbone, array)
