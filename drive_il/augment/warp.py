"""Warps frames to the views from a displaced car."""

import math
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from drive_il.augment.float_warp import warp_images
from drive_il.augment.homography import FloatArray, compute_planes
from drive_il.augment.warp_kernel import SCRATCH_ROW_COUNT, WARP_KERNEL
from drive_il.config.camera import Camera
from drive_il.geometry.camera import BYTE_DTYPES, describe_array
from drive_il.kernels.kernel import count_slots, upload_array, view_tensor
from drive_il.kernels.language import KernelArray
from drive_il.runtime.errors import ConfigError, DataError

type Displacement = ArrayLike | Tensor

_CPU = torch.device("cpu")
_MIN_PIXELS_PER_THREAD = 50_000


def side_view[Frames: (Tensor, NDArray[np.uint8])](
    frames: Frames, camera: Camera, offset_m: Displacement = 0.0, yaw_rad: Displacement = 0.0
) -> Frames:
    """Warp frames to the view from a displaced car. `correct_steering` gives its label.

    Args:
        frames: RGB from `camera`: a uint8 array or tensor of shape (N, H, W, 3), or a uint8 or
            float tensor of shape (N, 3, H, W). Without N, it is one frame. uint8 frames are warped
            on the CPU, and float frames differentiably on their device.
        offset_m: The lateral displacement, positive right: a scalar, or (N,).
        yaw_rad: The rotation, positive right: a scalar, or (N,).

    Returns:
        Frames of the same shape, type and device. Outside the source frame, its edge is replicated.
    """
    is_channels_first = _is_channels_first(frames, camera)
    if frames.ndim == 3:
        return side_view(frames[None], camera, offset_m, yaw_rad)[0]
    count = len(frames)
    if isinstance(frames, Tensor) and frames.is_floating_point():
        offsets = _broadcast_to_tensor("offset_m", offset_m, count)
        return warp_images(frames, camera, offsets, _broadcast_to_tensor("yaw_rad", yaw_rad, count))
    displacements, sources = np.zeros((3, count)), np.arange(count)
    _broadcast_argument("offset_m", offset_m, displacements[0])
    _broadcast_argument("yaw_rad", yaw_rad, displacements[1])
    if not isinstance(frames, Tensor):
        return _warp_arrays(frames, camera, displacements, sources)
    pixels = (frames.movedim(1, 3) if is_channels_first else frames).numpy(force=True)
    views = torch.from_numpy(_warp_arrays(pixels, camera, displacements, sources)).to(frames.device)
    return views.movedim(3, 1).contiguous() if is_channels_first else views


def mirror_frames(frames: Tensor, camera: Camera) -> Tensor:
    """Reflect the scene about the car's longitudinal axis. A CUDA graph can capture this."""
    displacements = frames.new_zeros((3, len(frames)), dtype=torch.float64)
    displacements[2].fill_(1)
    sources = torch.arange(len(frames), device=frames.device)
    return warp_frames(frames, camera, displacements, sources)


def warp_frames(frames: Tensor, camera: Camera, displacements: Tensor, sources: Tensor) -> Tensor:
    """Return (N, H, W, 3) views. The arguments are not checked, and must be on one device.

    Args:
        frames: (M, H, W, 3) uint8.
        displacements: (3, N) contiguous float64: the offset in metres, the yaw in radians, and 1 to
            reflect the scene first or else 0.
        sources: (N,) int64 indices of each view's frame.
    """
    if frames.is_cpu:
        views = _warp_arrays(frames.numpy(), camera, displacements.numpy(), sources.numpy())
        return torch.from_numpy(views)
    device, output = frames.device, frames.new_empty((len(sources), *camera.frame_shape))
    if len(sources):
        slot_count = count_slots(device, len(sources))
        scratch_shape = slot_count, SCRATCH_ROW_COUNT, camera.width
        scratch = frames.new_empty(scratch_shape, dtype=torch.uint32)
        tensors = frames.contiguous().flatten(1), output.flatten(2), sources, displacements
        constants = _upload_constants(camera, device)
        arguments = *map(view_tensor, tensors), *constants, view_tensor(scratch)
        WARP_KERNEL.launch(device, len(sources), arguments, slot_count)
    return output


def _warp_arrays(
    frames: NDArray[np.uint8], camera: Camera, displacements: FloatArray, sources: NDArray[np.int64]
) -> NDArray[np.uint8]:
    """`warp_frames` without torch, whose calls would take as long as the warp of one frame."""
    if not frames.flags.carray:  # a strided or read-only array would compile the kernel again
        frames = frames.copy()
    count, height, width = len(sources), camera.height, camera.width
    slot_count = count_slots(_CPU, count, 1 + _MIN_PIXELS_PER_THREAD // (height * width))
    views = np.empty((count, height, 3 * width), np.uint8)
    # A spare row keeps the threads' scratch rows out of each other's cache lines.
    scratch = np.empty((slot_count, SCRATCH_ROW_COUNT + 1, width), np.uint32)
    arrays = frames.reshape(-1, 3 * height * width), views, sources, displacements
    arguments = *arrays, *_upload_constants(camera, _CPU), scratch
    WARP_KERNEL.launch(_CPU, count, arguments, slot_count)
    return views.reshape(count, height, width, 3)


@lru_cache
def _upload_constants(camera: Camera, device: torch.device) -> tuple[KernelArray, int]:
    return upload_array(compute_planes(camera), device), camera.sky_rows


def _is_channels_first(frames: Any, camera: Camera) -> bool:
    """Raise `DataError` unless `side_view` accepts `frames`."""
    height, width = camera.height, camera.width
    if isinstance(frames, np.ndarray | Tensor) and frames.ndim in (3, 4):
        is_uint8, shape = frames.dtype in BYTE_DTYPES, frames.shape[-3:]
        if is_uint8 and shape == (height, width, 3):
            return False
        is_tensor = isinstance(frames, Tensor) and (is_uint8 or frames.is_floating_point())
        if is_tensor and shape == (3, height, width):
            return True
    raise DataError(
        f"frames must be uint8 RGB of shape (N, {height}, {width}, 3), or a float or uint8 tensor "
        f"of shape (N, 3, {height}, {width}), with or without N; got {describe_array(frames)}"
    )


def _broadcast_to_tensor(name: str, value: Any, count: int) -> Tensor:
    """Return (`count`,) values. A tensor keeps its gradient, and a GPU's values are not read."""
    values, is_tensor = np.empty(count), isinstance(value, Tensor)
    checked = np.zeros(value.shape) if is_tensor and not value.is_cpu else value
    _broadcast_argument(name, checked, values)
    return value.reshape(-1).expand(count) if is_tensor else torch.from_numpy(values)


def _broadcast_argument(name: str, value: Any, output: FloatArray) -> None:
    try:
        output[:] = value.tolist() if isinstance(value, Tensor) else value
        is_valid = all(map(math.isfinite, output.tolist()))
    except (ValueError, TypeError, OverflowError):
        is_valid = False
    if not is_valid:
        count = len(output)
        raise ConfigError(f"{name} must be one finite number, or one for each of {count} frames")
