"""Validation of the steering that a user's callable or ONNX model returns."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from drive_il.runtime.errors import ConfigError

# An unbounded regression head or controller stays below this, and an angle in degrees does not.
MAX_UNCLIPPED_STEERING = 4.0


def validate_steering(output: Any, car_count: int, policy_name: str) -> NDArray[np.float32]:
    """Return a new (`car_count`,) array of `output`, clipped to [-1, 1].

    Raises:
        ConfigError: `output` is not (N,) or (N, 1) finite numbers, or a magnitude exceeds
            `MAX_UNCLIPPED_STEERING`.
    """
    steering = _convert_to_array(output)
    if steering is None:
        raise ConfigError(
            f"policy {policy_name} returned {type(output).__name__} {output!r:.40}; "
            "expected an array of N steering values"
        )
    is_scalar_for_one_car = steering.shape == () and car_count == 1  # the result of `squeeze()`
    if steering.shape not in ((car_count,), (car_count, 1)) and not is_scalar_for_one_car:
        raise ConfigError(
            f"policy {policy_name} returned shape {steering.shape} for {car_count} frames; "
            f"expected ({car_count},) or ({car_count}, 1), one steering value per frame"
        )
    if not np.isfinite(magnitude := np.abs(steering).max()):
        raise ConfigError(f"policy {policy_name} returned steering that is not finite")
    if magnitude > MAX_UNCLIPPED_STEERING:
        raise ConfigError(
            f"policy {policy_name} returned steering of magnitude {magnitude:.3g}; expected a "
            "fraction of full lock in [-1, 1], not degrees"
        )
    return steering.reshape(car_count).clip(-1, 1).astype(np.float32, copy=False)


def _convert_to_array(output: Any) -> NDArray[np.floating] | None:
    """Return None unless `output` consists of real numbers."""
    if isinstance(output, Tensor):
        is_floating = output.is_floating_point()  # NumPy has no bfloat16
        output = (output.float() if is_floating else output).numpy(force=True)
    try:
        array = np.asarray(output)
    except (ValueError, TypeError, RuntimeError):  # ragged, or tensors that NumPy cannot read
        return None
    return array.astype(np.float64) if array.dtype.kind in "fiu" else None
