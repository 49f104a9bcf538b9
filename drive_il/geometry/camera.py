"""Pinhole geometry over flat ground. A pixel is (column, row, 1), with integer pixel centres."""

import math
from typing import Any

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import avg_pool2d

from drive_il.config.camera import Camera
from drive_il.runtime.errors import DataError

BYTE_DTYPES = {np.dtype(np.uint8), torch.uint8}


def ray_from_pixel(camera: Camera) -> NDArray[np.float64]:
    """Return the 3×3 matrix from a pixel to its ray direction in the car's axes."""
    f, pitch = camera.focal_px, math.radians(camera.pitch_deg)
    center_column, center_row = (camera.width - 1) / 2, (camera.height - 1) / 2
    optical = [[0, 0, 1], [1 / f, 0, -center_column / f], [0, 1 / f, -center_row / f]]
    cos, sin = math.cos(pitch), math.sin(pitch)
    return np.array([[cos, 0, -sin], [0, 1, 0], [sin, 0, cos]]) @ np.array(optical)


def ground_from_pixel(camera: Camera) -> NDArray[np.float64]:
    """Return the 3×3 homography from a pixel to the ground point (forward, right, 1).

    The point is homogeneous, in metres from the car's centre.
    """
    height = camera.height_m
    mount = np.array([[height, 0, camera.forward_m], [0, height, camera.right_m], [0, 0, 1]])
    return mount @ ray_from_pixel(camera)


def create_pixel_grid(columns: NDArray[Any], rows: NDArray[Any]) -> NDArray[np.float64]:
    """Return the (rows, columns, 3) homogeneous pixels at these coordinates."""
    column, row = np.meshgrid(columns, rows)
    return np.stack([column, row, np.ones(row.shape)], axis=-1)


def is_inside_frame(pixels: NDArray[np.float64], camera: Camera) -> NDArray[np.bool_]:
    """Return which (..., 3) homogeneous pixels lie in the frame, excluding `crop_bottom`."""
    last = np.array([camera.width - 1, camera.road_rows.stop - 1])
    from_center = pixels[..., :2] / pixels[..., 2:] - last / 2
    return (np.abs(from_center) <= last / 2 + 1e-6).all(axis=-1) & (pixels[..., 2] > 0)


def downsample_frames(frames: Tensor, factor: int, rows: slice = slice(None)) -> Tensor:
    """Average each `factor` × `factor` block of pixels, matching `Camera.copy_downsampled`.

    Args:
        frames: (N, H, W, 3). A remainder of H or W is cropped from both edges.
        factor: The side of a block, in pixels.
        rows: The rows of the downsampled frames to compute.

    Returns:
        (N, rows, W // factor, 3) float32.
    """
    frames = _crop_to_blocks(frames, factor, rows)
    if factor == 1:
        return frames.float()
    return avg_pool2d(frames.permute(0, 3, 1, 2).float(), factor).permute(0, 2, 3, 1)


def downsample_bytes(frames: NDArray[np.uint8], factor: int) -> NDArray[np.uint8]:
    """`downsample_frames`, rounded to uint8. OpenCV is faster, because it needs no float copy."""
    blocks = _crop_to_blocks(frames, factor, slice(None))
    count, height, width, _ = blocks.shape
    downsampled = np.empty((count, height // factor, width // factor, 3), np.uint8)
    for source, target in zip(blocks, downsampled, strict=True):
        cv2.resize(source, target.shape[1::-1], target, interpolation=cv2.INTER_AREA)
    return downsampled


def _crop_to_blocks[F: (Tensor, NDArray[np.uint8])](frames: F, factor: int, rows: slice) -> F:
    _, height, width, _ = frames.shape
    first, last, _ = rows.indices(height // factor)
    top, left = height % factor // 2, width % factor // 2
    frames = frames[:, top + first * factor : top + last * factor]
    return frames[:, :, left : left + width // factor * factor]


def check_frames(frames: Any, camera: Camera) -> None:
    """Raise `DataError` unless `frames` is an (N, H, W, 3) uint8 array or tensor of `camera`."""
    is_uint8 = getattr(frames, "dtype", None) in BYTE_DTYPES
    if not is_uint8 or tuple(frames.shape[1:]) != camera.frame_shape:
        shape = f"(N, {camera.height}, {camera.width}, 3)"
        raise DataError(f"frames must be uint8 RGB of shape {shape}; got {describe_array(frames)}")


def describe_array(value: Any) -> str:
    """Return the dtype and shape of an array or tensor, or else its type, for an error message."""
    if not hasattr(value, "dtype"):
        return f"{type(value).__name__}, which is not an array or tensor"
    return f"{str(value.dtype).removeprefix('torch.')} of shape {tuple(value.shape)}"


def to_tensor(frames: Tensor | NDArray[np.uint8]) -> Tensor:
    """Return a contiguous tensor. It shares memory unless `frames` is strided or read-only."""
    if isinstance(frames, Tensor):
        return frames.contiguous()
    return torch.from_numpy(np.require(frames, requirements=["C", "W"]))
