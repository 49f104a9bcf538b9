"""The recovery law: the expert's feedback term, and the label correction for side views."""

import numpy as np

from drive_il.geometry.arcs import compute_arc_length, compute_arc_offset
from drive_il.geometry.bicycle import (
    Car,
    curvature_from_slip,
    slip_from_steering,
    steering_from_curvature,
)
from drive_il.kernels.language import Real, kernel_function


@kernel_function
def compute_recovery_curvature(offset_m: Real, heading_error_rad: Real, recovery_m: float) -> Real:
    """Return the curvature, per metre, of the arc that rejoins the path after D = `recovery_m`.

    κ = -2 (offset + D × heading error) / D². D is a distance, not a time, so κ is independent of
    the speed and is defined at a standstill.
    """
    return (offset_m + recovery_m * heading_error_rad) * (-2 / (recovery_m * recovery_m))


@kernel_function
def compute_corrected_steering(
    steering: Real, offset_m: Real, yaw_rad: Real, car: Car, recovery_m: float
) -> Real:
    """Return the steering label for a car that is displaced from its recorded pose.

    No map is needed, because `steering` defines the arc that the driver followed. The arc's tangent
    differs from the heading by the slip angle, so in a curve a lateral shift also has a small
    component along the arc.

    Args:
        steering: The recorded fraction of full lock.
        offset_m: The translation to the right.
        yaw_rad: The rotation to the right.
        car: The vehicle that `steering` refers to.
        recovery_m: The distance D of `compute_recovery_curvature`.
    """
    slip = slip_from_steering(car, steering)
    curvature = curvature_from_slip(car, slip)
    forward, right = offset_m * np.sin(slip), offset_m * np.cos(slip)
    heading_error = yaw_rad - curvature * compute_arc_length(forward, right, curvature)
    arc_offset_m = compute_arc_offset(forward, right, curvature)
    recovery = compute_recovery_curvature(arc_offset_m, heading_error, recovery_m)
    return steering_from_curvature(car, curvature + recovery)
