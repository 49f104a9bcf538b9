"""`drive_il.correct_steering`: the labels of the views that `side_view` gives."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import numpy as np
import torch
from torch import Tensor

from drive_il.augment.homography import FloatArray
from drive_il.config.base import Model
from drive_il.config.car import CarFields
from drive_il.config.sections import DEFAULT_RECOVERY_M, RecoveryDistance
from drive_il.geometry.bicycle import HIGHWAY_ENV_CAR, Bicycle
from drive_il.geometry.recovery import compute_corrected_steering
from drive_il.runtime.errors import ConfigError
from drive_il.runtime.validation import validate_model


class _Options(Model):
    car: CarFields
    recovery_m: RecoveryDistance | None


def correct_steering(
    steering: Any,
    offset_m: Any = 0.0,
    yaw_rad: Any = 0.0,
    *,
    car: Bicycle | Mapping[str, float] = HIGHWAY_ENV_CAR,
    recovery_m: float | None = None,
) -> Any:
    """Return the steering that takes a displaced car back to the recorded path.

    The first three arguments are numbers, arrays or tensors, and are broadcast together.

    Args:
        steering: The recorded fraction of full lock, in [-1, 1].
        offset_m: The lateral displacement, positive right, as for `side_view`.
        yaw_rad: The rotation, positive right, as for `side_view`.
        car: A dataset's `car`, or a dict with `wheelbase_m` and `full_lock_rad`.
        recovery_m: The distance after which the car rejoins the path. The default is that of
            training on simulated data: 6 m, and less for a model car.

    Returns:
        Labels in [-1, 1], computed on the CPU without a gradient. They are a tensor on the same
        device if any argument is one, and have the dtype of a floating-point `steering`.
    """
    fields = asdict(car) if isinstance(car, Bicycle) else car
    options = validate_model(_Options, {"car": fields, "recovery_m": recovery_m})
    car = Bicycle(options.car.wheelbase_m, options.car.full_lock_rad)
    arguments = {"steering": steering, "offset_m": offset_m, "yaw_rad": yaw_rad}
    recorded, offsets_m, yaws_rad = _broadcast_arguments(arguments)
    if (largest := np.abs(recorded).max(initial=0)) > 1:
        raise ConfigError(f"steering must be a fraction of full lock in [-1, 1]; got ±{largest:g}")
    recovery_m = options.recovery_m or DEFAULT_RECOVERY_M * car.scale
    labels = compute_corrected_steering(recorded, offsets_m, yaws_rad, car, recovery_m)

    if tensors := [value for value in arguments.values() if isinstance(value, Tensor)]:
        is_float = isinstance(steering, Tensor) and steering.is_floating_point()
        dtype = steering.dtype if is_float else torch.get_default_dtype()
        return torch.tensor(labels, dtype=dtype, device=tensors[0].device)
    return labels.astype(np.result_type(np.asarray(steering), 0.0))


def _broadcast_arguments(arguments: dict[str, Any]) -> tuple[FloatArray, ...]:
    arrays = {name: _convert_argument(name, value) for name, value in arguments.items()}
    try:
        return np.broadcast_arrays(*arrays.values())
    except ValueError:
        shapes = ", ".join(f"{name} {array.shape}" for name, array in arrays.items())
        raise ConfigError(f"these shapes cannot be broadcast together: {shapes}") from None


def _convert_argument(name: str, value: Any) -> FloatArray:
    if isinstance(value, Tensor):
        value = value.detach().cpu().double().numpy()
    try:
        if np.isfinite(array := np.asarray(value, np.float64)).all():
            return array
    except (ValueError, TypeError, OverflowError):
        pass
    raise ConfigError(f"{name} must be a finite number, or an array or tensor of them")
