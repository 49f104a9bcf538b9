"""Checks that a user's backbone still computes what it did when its policy was saved.

A policy file has the backbone's weights and name, but not its code. So it also holds the backbone's
output for a fixed input.
"""

import copy
import hashlib
from pathlib import Path

import torch
from torch import Tensor

from drive_il.config.user_code import wrap_user_error
from drive_il.policy.policy import Policy
from drive_il.runtime.errors import ConfigError

TOLERANCE = 1e-3  # relative to the features' norm; float32 on another CPU differs by about 1e-6
# Images are standardised, so these span the contrast of typical and of extreme pixels.
_AMPLITUDES = (0.5, 2.0, 8.0)
_CELL_SIZES = (1, 8)  # in pixels: fine and coarse noise are added


def create_reference(policy: Policy) -> Tensor | None:
    """Return the backbone's features for the reference images; None if they are random."""
    first, second = (_compute_features(policy, seed) for seed in (0, 1))
    return first if _compute_relative_error(first, second) < TOLERANCE / 10 else None


def require_reference(policy: Policy, expected: Tensor, path: Path) -> None:
    """Raise `ConfigError` if the backbone's features differ from `expected`, read from `path`."""
    if not (error := _compute_relative_error(_compute_features(policy, 0), expected)) <= TOLERANCE:
        raise ConfigError(
            f"network.backbone {policy.network.backbone} has changed since {path} was trained: its "
            f"output for the file's reference input differs by {error:.1%}; restore that code, or "
            "train again"
        )


def _compute_features(policy: Policy, seed: int) -> Tensor:
    backbone = copy.deepcopy(policy.backbone).cpu().eval()
    with torch.no_grad(), torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        try:
            return backbone(_create_images(*policy.window.size)).contiguous()
        except Exception as error:
            context = f"network.backbone: {policy.network.backbone} fails"
            raise wrap_user_error(context, error) from error


def _compute_relative_error(actual: Tensor, expected: Tensor) -> float:
    if actual.shape != expected.shape:
        return 1.0
    return float((actual - expected).norm() / expected.norm().clamp(min=1e-12))


def _create_images(height: int, width: int) -> Tensor:
    """Return (N, 3, height, width) noise from a hash, which no library release can change."""
    shape = len(_AMPLITUDES), height, width, 3
    data = hashlib.shake_128(b"reference").digest(torch.Size(shape).numel())
    noise = torch.frombuffer(bytearray(data), dtype=torch.uint8).view(shape) / 255 - 0.5
    rows, columns = torch.arange(height), torch.arange(width)
    images = sum(noise[:, rows // size][:, :, columns // size] for size in _CELL_SIZES)
    scaled = torch.tensor(_AMPLITUDES).view(-1, 1, 1, 1) * images
    return scaled.contiguous().permute(0, 3, 1, 2)  # channels last, as from `Preprocessor`
