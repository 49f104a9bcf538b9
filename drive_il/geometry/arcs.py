"""Pose updates, and the Frenet coordinates of a point relative to a circular arc."""

import numpy as np

from drive_il.geometry.bicycle import Car, curvature_from_slip, slip_from_steering
from drive_il.kernels.language import Real, f32, kernel_function, sqrt

type Pose = tuple[Real, Real, Real]  # x, y and heading; a (3, ...) array unpacks like one


@kernel_function
def wrap_angle(angle: Real) -> Real:
    """Wrap an angle in radians to [-π, π)."""
    return angle - 2 * np.pi * np.floor(angle / (2 * np.pi) + 0.5)


@kernel_function
def local_from_world(dx: Real, dy: Real, cos: Real, sin: Real) -> tuple[Real, Real]:
    """Rotate (dx, dy) into the (forward, right) axes of the heading with this `cos` and `sin`."""
    return dx * cos + dy * sin, dy * cos - dx * sin


@kernel_function
def offset_pose(pose: Pose, right_m: Real, yaw_rad: Real) -> Pose:
    """Return `pose` translated `right_m` to its right, and then rotated by `yaw_rad`."""
    x, y, heading = pose
    return x - right_m * np.sin(heading), y + right_m * np.cos(heading), heading + yaw_rad


@kernel_function
def advance_pose(car: Car, pose: Pose, steering: Real, distance_m: Real) -> Pose:
    """Return `pose` after one Euler step of the kinematic bicycle model, `distance_m` long."""
    x, y, heading = pose
    slip = slip_from_steering(car, steering)
    return (
        x + distance_m * np.cos(heading + slip),
        y + distance_m * np.sin(heading + slip),
        heading + distance_m * curvature_from_slip(car, slip),
    )


@kernel_function
def compute_arc_offset(forward: Real, right: Real, curvature: Real) -> Real:
    """Return the lateral offset of a point from an arc, in metres, positive to the right.

    The offset is (1 - |(κ forward, 1 - κ right)|) / κ, evaluated in a form that is stable at κ = 0.

    Args:
        forward: The point's coordinate along the arc's tangent at the origin, in metres.
        right: Its coordinate to the right of that tangent, in metres.
        curvature: The arc's curvature κ, per metre.
    """
    radial = f32(1) - curvature * right
    tangential = curvature * forward
    radius = sqrt(radial * radial + tangential * tangential)
    return (right * (f32(1) + radial) - tangential * forward) / (f32(1) + radius)


@kernel_function
def compute_arc_length(forward: Real, right: Real, curvature: Real) -> Real:
    """Return the arc length from the origin to a point's projection onto an arc, in metres.

    It is atan2(κ forward, 1 - κ right) / κ. The arguments are those of `compute_arc_offset`.
    """
    nonzero = curvature + 1e-20
    return np.arctan2(nonzero * forward, 1 - nonzero * right) / nonzero
