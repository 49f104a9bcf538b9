"""The homographies of a displaced view: a flat ground below the horizon, and a sky at infinity."""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from drive_il.config.camera import Camera
from drive_il.geometry.camera import ground_from_pixel
from drive_il.kernels.language import KernelArray, Real, kernel_function

FloatArray = NDArray[np.float64]
type Point = tuple[Real, Real, Real]  # homogeneous
# The yaw's cosine and sine, metres ahead and right, and -1 for a reflected scene or else 1.
type Motion = tuple[Real, Real, Real, Real, Real]


@lru_cache
def compute_planes(camera: Camera) -> FloatArray:
    """Return (2, 2, 3, 3): plane_from_pixel and pixel_from_plane, of the sky and of the ground."""
    # The image of a point at infinity does not depend on the camera's position.
    mounts = camera.model_copy(update={"forward_m": 0, "right_m": 0}), camera
    return np.array([(matrix, np.linalg.inv(matrix)) for matrix in map(ground_from_pixel, mounts)])


@kernel_function
def source_from_view(plane: KernelArray, motion: Motion, pixel: Point) -> Point:
    """Map a view's `pixel` to its source: pixel_from_plane × motion × plane_from_pixel.

    Args:
        plane: One of `compute_planes`.
        motion: The view's pose. For the sky, its translation must be 0.
    """
    cos, sin, ahead_m, right_m, sign = motion
    x, y, w = _transform_point(plane[0], pixel)
    moved = cos * x - sin * y + ahead_m * w, sign * (sin * x + cos * y + right_m * w), w
    return _transform_point(plane[1], moved)


@kernel_function
def _transform_point(matrix: KernelArray, point: Point) -> Point:
    x, y, w = point
    return (
        matrix[0, 0] * x + matrix[0, 1] * y + matrix[0, 2] * w,
        matrix[1, 0] * x + matrix[1, 1] * y + matrix[1, 2] * w,
        matrix[2, 0] * x + matrix[2, 1] * y + matrix[2, 2] * w,
    )


def compute_homographies(
    camera: Camera,
    offset_m: FloatArray,
    yaw_rad: FloatArray,
    mirrored: NDArray[np.bool_],
    ahead_m: FloatArray | float = 0.0,
) -> list[tuple[range, FloatArray]]:
    """Return the rows of the sky and of the ground, each with `source_from_view` as (N, 3, 3).

    A band without rows is omitted.

    Args:
        offset_m: (N,) lateral displacements, positive right.
        yaw_rad: (N,) rotations, positive right.
        mirrored: (N,) whether the scene is reflected about the car's longitudinal axis.
        ahead_m: Longitudinal displacements, positive forward.
    """
    cos, sin, sign = np.cos(yaw_rad), np.sin(yaw_rad), np.where(mirrored, -1, 1)
    (sky, ground), (x, y, w) = compute_planes(camera), np.eye(3)[..., None]
    bands = [
        (range(camera.sky_rows), sky, (cos, sin, 0.0, 0.0, sign)),
        (range(camera.sky_rows, camera.height), ground, (cos, sin, ahead_m, offset_m, sign)),
    ]
    return [
        (rows, np.stack(source_from_view(plane, motion, (x, y, w))).transpose(2, 0, 1).copy())
        for rows, plane, motion in bands
        if rows
    ]
