"""Headlights and haze, for the ground and for faces."""

from typing import Any

from drive_il.kernels.language import f32, kernel_function

# The beam has half of its strength at this distance, and at this tangent from its axis.
_BEAM_REACH_M, _BEAM_HALF_WIDTH = f32(13), f32(0.75)


@kernel_function
def compute_light(ambient: Any, forward_m: Any, right_m: Any) -> Any:
    """Return the light at a point in the car's axes. Headlights add what `ambient` lacks of 1."""
    lateral, distance = right_m / (f32(1) + _BEAM_HALF_WIDTH * abs(forward_m)), forward_m
    lateral, distance = lateral * lateral, distance / _BEAM_REACH_M
    falloff = (f32(1) + lateral * lateral) * (f32(1) + distance * distance)
    return ambient + (f32(1) - ambient) / falloff


@kernel_function
def compute_transmittance(distance_m: Any, visibility_m: Any) -> Any:
    """Return exp(-`distance_m` / `visibility_m`) within 0.002, in a form that vectorizes."""
    x = min(distance_m / (f32(4) * visibility_m), f32(100))
    root = f32(1) / (f32(1) + x * (f32(1) + x * (f32(1 / 2) + x * f32(1 / 6))))
    return (root * root) * (root * root)
