"""The coarse grid of pixels at which the ground is looked up.

What is looked up is smooth over the ground, so the pixels between are interpolated. Samples lie
in every fourth column, and in rows that are at most 2.5 times as far apart on the ground.
"""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from drive_il.config.camera import Camera
from drive_il.kernels.kernel import upload_array
from drive_il.kernels.language import KernelArray
from drive_il.sim.render.noise_texture import select_levels

CELL_PX = 4
MIN_HORIZON_DISTANCE_PX = 0.3  # a ray that is closer to the horizon, or above it, is lowered
_MAX_CELL_ASPECT = 2.5


class SampleGrid(NamedTuple):
    """S samples, row by row, that cover the ground in every frame of a fleet."""

    pixels: KernelArray  # (2, S) float32 columns and rows
    noise_levels: KernelArray  # (S,)
    # (4, S) factors of the differences to the samples above, below, left and right, whose sums are
    # the gradient per pixel. They are 0 for a neighbour outside the grid.
    gradient_weights: KernelArray
    # For each pixel row from `first_row`: the first sample of the grid row above it, and the
    # weight of the next grid row.
    upper_samples: KernelArray
    lower_weights: KernelArray
    column_count: int
    first_row: int  # of the pixel rows that may show ground
    sky_row_count: int  # the pixel rows that may show sky


def create_sample_grid(
    camera: Camera, pitch_rad: NDArray, height_m: NDArray, device: torch.device
) -> SampleGrid:
    """Return the grid for all of the (M,) mounts `pitch_rad` and `height_m` of `camera`."""
    pitch_rad, height_m = np.unique(np.stack([pitch_rad, height_m]), axis=1)[..., None]
    center_row, focal_px = (camera.height - 1) / 2, camera.focal_px
    horizon_rows = center_row - focal_px * np.tan(pitch_rad)
    sky_row_counts = (np.floor(horizon_rows + 1e-6) + 1).clip(0, camera.height).astype(int)
    top = min(camera.height - 2, sky_row_counts.min())
    ground_rows = np.maximum(np.arange(top, camera.height), horizon_rows + MIN_HORIZON_DISTANCE_PX)
    v, cos, sin = (ground_rows - center_row) / focal_px, np.cos(pitch_rad), np.sin(pitch_rad)
    depth_m = height_m / (sin + v * cos)
    ahead_m, width_m = depth_m * (cos - v * sin), depth_m * CELL_PX / focal_px

    indices, last = [0], ahead_m.shape[1] - 1
    for row in range(1, last):
        length_m = ahead_m[:, indices[-1]] - ahead_m[:, row + 1]
        if (length_m > _MAX_CELL_ASPECT * width_m[:, row]).any():
            indices.append(row)
    indices.append(last)
    spacing_m = np.maximum(-np.gradient(ahead_m[:, indices], axis=1), width_m[:, indices]).max(0)
    rows = top + np.array(indices)
    columns = np.arange(0, camera.width + CELL_PX, CELL_PX)
    upper_rows = np.searchsorted(rows[1:-1], np.arange(top, camera.height), "right")
    lower_weights = (np.arange(top, camera.height) - rows[upper_rows]) / np.diff(rows)[upper_rows]
    vertical, horizontal = _compute_gradient_weights(rows), _compute_gradient_weights(columns)
    weights = np.concatenate(np.broadcast_arrays(vertical[:, :, None], horizontal[:, None]))
    return SampleGrid(
        upload_array(np.array(np.meshgrid(columns, rows), np.float32).reshape(2, -1), device),
        upload_array(np.repeat(select_levels(spacing_m), len(columns)), device),
        upload_array(weights.reshape(4, -1).astype(np.float32), device),
        upload_array(upper_rows * len(columns), device),
        upload_array(lower_weights.astype(np.float32), device),
        len(columns),
        int(top),
        int(sky_row_counts.max()),
    )


def _compute_gradient_weights(positions: NDArray[np.int64]) -> NDArray[np.float64]:
    """Return (2, N): the weights that `np.gradient` gives to the previous and the next value."""
    matrix = np.asarray(np.gradient(np.eye(len(positions)), positions, axis=0))
    return np.array([np.r_[0, matrix.diagonal(-1)], np.r_[matrix.diagonal(1), 0]])
