"""Warps float channels-first frames with torch's operations, on any device and differentiably."""

from functools import lru_cache

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import grid_sample

from drive_il.augment.homography import compute_planes, source_from_view
from drive_il.config.camera import Camera


def warp_images(images: Tensor, camera: Camera, offset_m: Tensor, yaw_rad: Tensor) -> Tensor:
    """Return the views of (N, 3, H, W) `images`, for (N,) displacements on any device."""
    # 16-bit coordinates would be off by a large fraction of a pixel.
    dtype, device = torch.promote_types(images.dtype, torch.float32), images.device
    planes, columns, rows = _upload_constants(camera, dtype, device)
    offset_m, yaw_rad = (value.to(device, dtype)[:, None] for value in (offset_m, yaw_rad))
    is_ground = (rows >= camera.sky_rows).long()
    motion = yaw_rad.cos(), yaw_rad.sin(), 0.0, offset_m * is_ground, 1.0
    row_planes = planes[..., is_ground]
    # The homogeneous source is linear in the column: (N, H, 1) starts and steps.
    starts = source_from_view(row_planes, motion, (0.0, rows, 1.0))
    steps = source_from_view(row_planes, motion, (1.0, 0.0, 0.0))
    x, y, w = (
        torch.addcmul(start[..., None], step[..., None], columns)
        for start, step in zip(starts, steps, strict=True)
    )
    grid = torch.stack([x / w, y / w], dim=-1)
    views = grid_sample(images.to(dtype), grid, padding_mode="border", align_corners=True)
    return views.to(images.dtype)


@lru_cache
@torch.inference_mode(False)  # a later call may need to save them for its gradient
def _upload_constants(
    camera: Camera, dtype: torch.dtype, device: torch.device
) -> tuple[Tensor, ...]:
    """Return `compute_planes` as (2, 3, 3, 2), with sources in [-1, 1]; the columns; the rows."""
    planes, width, height = compute_planes(camera).copy(), camera.width, camera.height
    grid_from_pixel = np.array([[2 / (width - 1), 0, -1], [0, 2 / (height - 1), -1], [0, 0, 1]])
    planes[:, 1] = grid_from_pixel @ planes[:, 1]
    arrays = np.moveaxis(planes, 0, -1), np.arange(width), np.arange(height)
    return tuple(torch.tensor(array, dtype=dtype, device=device) for array in arrays)
