"""Where a displaced car was in the past frames of its stack.

A car that is yawed against the recorded path crosses it, so its offset differs between frames. Its
past steering also differs from the driver's by a random amount. Otherwise the motion between the
frames would reveal the driver's steering, and a policy would learn to repeat its own last one.
"""

import numpy as np
from numpy.typing import NDArray

from drive_il.augment.homography import FloatArray
from drive_il.geometry.bicycle import Bicycle


def compute_past_poses(
    pose: FloatArray,
    curvature: FloatArray | float,
    behind_m: NDArray[np.floating],
    car: Bicycle,
    limits: FloatArray,
) -> FloatArray:
    """Return (2, N, frames): each frame's offset in m and yaw in rad, from its recorded pose.

    To first order, a car at offset y and yaw ψ whose curvature exceeds the driver's by κ was, a
    distance d earlier, at offset y − ψ d + κ d (d − wheelbase) / 2 and yaw ψ − κ d. The term with
    the wheelbase is the change of the slip angle.

    Args:
        pose: (2, N) y and ψ in the last frame.
        curvature: (N,) κ, per metre.
        behind_m: (N, frames) d.
        limits: (2,) the largest offset and yaw, which the mask of valid pixels covers. First `pose`
            and then `curvature` is scaled down, until every frame is within them.
    """
    (offset_m, yaw_rad), bounds = pose[..., None], limits[:, None, None]
    poses = np.stack(np.broadcast_arrays(offset_m - yaw_rad * behind_m, yaw_rad))
    poses *= _find_scale(poses, bounds)
    turns = np.reshape(curvature, (-1, 1)) * behind_m
    changes = np.stack([turns * (behind_m - car.wheelbase_m) / 2, -turns])
    return poses + changes * _find_scale(changes, bounds - np.sign(changes) * poses)


def _find_scale(values: FloatArray, bounds: FloatArray) -> FloatArray:
    """Return the (N, 1) largest factors, up to 1, that keep (2, N, frames) |`values`| in bounds."""
    sizes, bounds = np.abs(values), np.maximum(bounds, 0)
    factors = np.divide(bounds, sizes, out=np.ones_like(sizes), where=sizes > bounds)
    return factors.min(axis=(0, 2))[:, None]
