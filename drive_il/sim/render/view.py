"""A frame's camera: its position, orientation and lens. All other stages project through it.

The *level* axes are forward, right and down, from the camera, without its pitch and roll.
"""

from typing import Any, NamedTuple

import numpy as np

from drive_il.config.camera import Camera
from drive_il.geometry.arcs import Pose, offset_pose
from drive_il.kernels.language import f32, kernel_function

type Vector = tuple[Any, Any, Any]
# The camera's position from `Track.origin`, the cosine and sine of its heading, and its height.
# All are float32.
type Eye = tuple[Any, Any, Any, Any, Any]
# The camera's optical, right and down axes, in the level axes.
type Tilt = tuple[Vector, Vector, Vector]


class Optics(NamedTuple):
    """The float32 constants of a `Camera` that all cars share."""

    focal_px: Any
    center_column: Any
    center_row: Any
    forward_m: Any
    right_m: Any


def create_optics(camera: Camera) -> Optics:
    center = (camera.width - 1) / 2, (camera.height - 1) / 2
    return Optics(*map(f32, (camera.focal_px, *center, camera.forward_m, camera.right_m)))


@kernel_function
def compute_eye(optics: Optics, car: Any, pose: Pose, right_m: float) -> Eye:
    """Return the camera of a `CAR_DTYPE` record, whose car is `right_m` right of `pose`."""
    x, y, heading = offset_pose(pose, right_m + car.right_error_m, car.yaw_error_rad)
    cos, sin = np.cos(heading), np.sin(heading)
    x += optics.forward_m * cos - optics.right_m * sin
    y += optics.forward_m * sin + optics.right_m * cos
    return f32(x - car.origin_x), f32(y - car.origin_y), f32(cos), f32(sin), car.height_m


@kernel_function
def compute_tilt(pitch_rad: float, roll_rad: float) -> Tilt:
    """Pitch the camera down, and then roll it about the forward axis, right side down."""
    cos_pitch, sin_pitch = f32(np.cos(pitch_rad)), f32(np.sin(pitch_rad))
    cos_roll, sin_roll = f32(np.cos(roll_rad)), f32(np.sin(roll_rad))
    return (
        (cos_pitch, -sin_pitch * sin_roll, sin_pitch * cos_roll),
        (f32(0), cos_roll, sin_roll),
        (-sin_pitch, -cos_pitch * sin_roll, cos_pitch * cos_roll),
    )


@kernel_function
def ray_from_pixel(optics: Optics, tilt: Tilt, column: Any, row: Any) -> Vector:
    """Return a pixel's ray in the level axes, scaled to a depth of 1."""
    u = (column - optics.center_column) / optics.focal_px
    v = (row - optics.center_row) / optics.focal_px
    axis, right, down = tilt
    return (
        axis[0] + u * right[0] + v * down[0],
        axis[1] + u * right[1] + v * down[1],
        axis[2] + u * right[2] + v * down[2],
    )


@kernel_function
def project_point(optics: Optics, tilt: Tilt, point: Vector) -> Vector:
    """Return (column, row, 1) × depth for a point in the level axes, from the frame's centre."""
    axis, right, down = tilt
    return optics.focal_px * dot(right, point), optics.focal_px * dot(down, point), dot(axis, point)


@kernel_function
def dot(first: Vector, second: Vector) -> Any:
    return first[0] * second[0] + first[1] * second[1] + first[2] * second[2]
