"""Side-view augmentation: frames from a displaced pose, with labels that steer back."""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from drive_il.augment.homography import FloatArray, compute_homographies
from drive_il.augment.past_poses import compute_past_poses
from drive_il.augment.warp import warp_frames
from drive_il.config.camera import Camera
from drive_il.config.sections import AugmentConfig, SideViewConfig
from drive_il.data.aggregate import AggregatedDataset, Indices
from drive_il.data.dataset import Dataset
from drive_il.data.history import Stacks
from drive_il.geometry.bicycle import Bicycle
from drive_il.geometry.camera import create_pixel_grid, is_inside_frame
from drive_il.geometry.recovery import compute_corrected_steering, compute_recovery_curvature
from drive_il.runtime.devices import to_device
from drive_il.runtime.errors import ConfigError

MIN_VALID_FRACTION = 0.2  # of the pixels in the camera's road rows
PERTURBATION_UNIFORM_COUNT = 4
CAMERAS = "centre", "right", "left"  # a side of -1, 0 or 1 indexes them


class Augmentation(NamedTuple):
    """The settings that data augmentation depends on."""

    side_views: SideViewConfig
    augment: AugmentConfig
    recovery_m: float  # of the recovery law that corrects the side views' labels


class ViewPerturbations(NamedTuple):
    """(N,) displacements of a batch's frames, positive right. All are zero for an unchanged one."""

    offset_m: FloatArray  # applied by warping
    yaw_rad: FloatArray
    mirrored: NDArray[np.bool_]
    side_camera: NDArray[np.int64]  # the recorded camera to read: -1 left, 0 centre, 1 right
    past_curvature: FloatArray | float = 0.0  # per metre, over the driver's, along a stack


def sample_perturbations(augmentation: Augmentation, uniforms: FloatArray) -> ViewPerturbations:
    """Displace each of N frames with probability `side_views.share`, and flip half.

    A warp's offset and yaw are uniform within ± their limits; in the mode `fixed` the offset is at
    its limit, and the yaw 0. In the mode `both`, half of the side views are from recorded cameras.

    Args:
        uniforms: (`PERTURBATION_UNIFORM_COUNT`, N) random numbers in [0, 1). A further row samples
            `past_curvature`, up to the curvature that recovers from the largest offset.
    """
    config, flip = augmentation.side_views, augmentation.augment.flip
    (offset, yaw), selector = 2 * uniforms[:2] - 1, uniforms[2]
    recorded = selector < config.share * {"recorded": 1, "both": 0.5}.get(config.mode, 0)
    warped, side = (selector < config.share) & ~recorded, np.sign(offset).astype(np.int64)
    max_offset_m, max_yaw_rad = _get_warp_limits(config)
    offset_m = warped * (side if config.mode == "fixed" else offset) * max_offset_m
    mirrored = (uniforms[3] < 0.5) & flip
    yaw_rad, curvature = warped * yaw * max_yaw_rad, np.zeros(len(yaw))
    if len(uniforms) > PERTURBATION_UNIFORM_COUNT:
        max_curvature = compute_recovery_curvature(max_offset_m, 0.0, augmentation.recovery_m)
        curvature = warped * (2 * uniforms[PERTURBATION_UNIFORM_COUNT] - 1) * max_curvature
    return ViewPerturbations(offset_m, yaw_rad, mirrored, recorded * side, curvature)


def synthesize_views(
    data: AggregatedDataset,
    indices: Indices,
    steering: NDArray[np.float32],
    perturbations: ViewPerturbations,
    augmentation: Augmentation,
    device: torch.device,
    resident_frames: Tensor | None = None,
    stacks: Stacks | None = None,
) -> tuple[Tensor, Tensor]:
    """Return (N, H, W, 3) uint8 views and (N,) labels on `device`.

    A flip is applied before the displacement, and negates the steering.

    Args:
        indices: (N,) rows of `data`.
        steering: (N,) their labels before the perturbation.
        resident_frames: (cameras, frames of `data`, H, W, 3) on `device`, in the order of
            `CAMERAS`. Without them, the frames are read from disk.
        stacks: Those of `data.find_stacks`. The views are then (N, frames, H, W, 3).
    """
    offset_m, yaw_rad, mirrored, side_camera, curvature = perturbations
    sign = np.where(mirrored, -1, 1)
    camera_indices = side_camera * sign % len(CAMERAS)
    rows, displacements = indices, np.array([offset_m, yaw_rad, mirrored], np.float64)
    if stacks:
        limits = np.array(_get_warp_limits(augmentation.side_views))
        behind_m = stacks.behind_m[indices]
        poses = compute_past_poses(displacements[:2], curvature, behind_m, data.car, limits)
        (offset_m, yaw_rad), rows = poses[..., -1], stacks.indices[indices].ravel()
        camera_indices = camera_indices.repeat(frame_count := behind_m.shape[1])
        displacements = np.vstack([poses.reshape(2, -1), mirrored.repeat(frame_count)])
    if resident_frames is None:
        frames = to_device(_read_frames(data, rows, camera_indices), device)
        sources = np.arange(len(rows))
    else:
        frames = resident_frames.flatten(0, 1)
        sources = camera_indices * resident_frames.shape[1] + rows
    total_offset_m = offset_m + side_camera * data.get_side_cameras_m(indices)
    labels = _correct_labels(steering * sign, total_offset_m, yaw_rad, data.car, augmentation)
    views = warp_frames(
        frames, data.camera, *(to_device(a, device) for a in (displacements, sources))
    )
    views = views.unflatten(0, (len(indices), stacks.indices.shape[1])) if stacks else views
    return views, to_device(labels.astype(np.float32), device)


def compute_valid_mask(camera: Camera, augmentation: Augmentation) -> NDArray[np.bool_]:
    """Return the (H, W) mask of road pixels whose source is inside the frame in every side view.

    A warp pads the pixels outside the frame, and the padding's shape reveals the displacement, and
    so the label. The policy receives only the valid pixels, in training and in inference.

    Raises:
        ConfigError: Less than `MIN_VALID_FRACTION` of the road rows is valid.
    """
    max_offset_m, max_yaw_rad = _get_warp_limits(augmentation.side_views)
    yaws, flips = np.linspace(-1, 1, 9) * max_yaw_rad, {False, augmentation.augment.flip}
    extremes = set(product((-max_offset_m, max_offset_m), yaws, flips))
    offset_m, yaw_rad, mirrored = np.array(sorted(extremes)).T
    _, matrices = compute_homographies(camera, offset_m, yaw_rad, mirrored.astype(bool))[-1]

    mask, rows = np.zeros((camera.height, camera.width), dtype=bool), camera.road_rows
    pixels = create_pixel_grid(np.arange(camera.width), np.array(rows))
    mask[rows] = np.all([is_inside_frame(pixels @ matrix.T, camera) for matrix in matrices], axis=0)
    if mask[rows].mean() < MIN_VALID_FRACTION:
        raise ConfigError(
            f"under {MIN_VALID_FRACTION:.0%} of the road pixels are inside the frame in every side "
            "view; lower side_views.offset_m or side_views.yaw_rad"
        )
    return mask


def require_side_cameras(config: SideViewConfig, datasets: Sequence[Dataset]) -> None:
    """Raise `ConfigError` if `config.mode` reads side cameras that one of `datasets` lacks."""
    for dataset in datasets:
        if config.needs_cameras and not dataset.side_cameras_m:
            raise ConfigError(
                f"side_views.mode is {config.mode}, but {dataset.path} has no side cameras"
                + "; collect with --collect.side_cameras_m" * (not dataset.log)
            )


def _read_frames(
    data: AggregatedDataset, indices: Indices, camera_indices: Indices
) -> NDArray[np.uint8]:
    frames = np.empty((len(indices), *data.camera.frame_shape), np.uint8)
    for camera_index in set(camera_indices.tolist()):
        positions = np.flatnonzero(camera_indices == camera_index)
        data.read_into(frames, positions, indices[positions], CAMERAS[camera_index])
    return frames


def _correct_labels(
    steering: NDArray[np.floating],
    offset_m: FloatArray,
    yaw_rad: FloatArray,
    car: Bicycle,
    augmentation: Augmentation,
) -> FloatArray:
    config, recovery_m = augmentation.side_views, augmentation.recovery_m
    if config.label == "constant":
        return np.clip(steering - config.constant * np.sign(offset_m), -1, 1)
    sign = {"geometric": 1, "uncorrected": 0, "wrong-sign": -1}[config.label]
    return compute_corrected_steering(steering, sign * offset_m, sign * yaw_rad, car, recovery_m)


def _get_warp_limits(config: SideViewConfig) -> tuple[float, float]:
    """Return the largest offset in metres, and the largest yaw in radians, of a warp."""
    if config.mode in ("none", "recorded") or not config.share:
        return 0.0, 0.0
    return config.offset_m, config.yaw_rad if config.mode != "fixed" else 0.0
