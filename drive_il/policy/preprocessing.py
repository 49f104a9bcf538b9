"""Converts frames to a backbone's input: with tensor operations, or on the CPU with one kernel."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from drive_il.config.camera import Camera
from drive_il.geometry.camera import downsample_frames
from drive_il.kernels.kernel import Kernel, count_slots, view_tensor
from drive_il.kernels.language import (
    KernelArray,
    f32,
    kernel_function,
)

type Crop = tuple[int, int, int]  # the first row, the first column, and the downsampling factor

_STDDEV_OFFSET = 2  # in grey levels; it limits the gain for a frame without contrast
_MIN_VALUES_PER_THREAD = 1_000_000


class Preprocessor(nn.Module):
    """Crops the sky and the bonnet, downsamples by `shrink`, masks, and standardises each frame.

    The output is mask × (x − mean) / (stddev + 2), with x in [0, 255], and the mean and stddev
    taken over the unmasked values of the frame. With a `normalization`, for pretrained weights, it
    is mask × (x / 255 − mean) / stddev, with that mean and stddev for each channel.

    Attributes:
        rows: The crop, in rows of the downsampled frame.
        size: The output's height and width.
        mask: (height, width, 3); 0 for the pixels that a side view may sample outside the frame,
            and 1 for the others.
    """

    mask: Tensor
    normalization: Tensor | None

    def __init__(
        self,
        camera: Camera,
        shrink: int = 1,
        normalization: Sequence[Sequence[float]] | None = None,
    ) -> None:
        super().__init__()
        self._shrink, downsampled = shrink, camera.copy_downsampled(shrink)
        road = downsampled.road_rows
        # A multiple of 4, so that a stride-4 stem loses none of the nearest rows.
        self.rows = slice(max(0, road.stop - 4 * math.ceil(len(road) / 4)), road.stop)
        self.size = road.stop - self.rows.start, downsampled.width
        self.register_buffer("mask", torch.ones(*self.size, 3))
        self.register_buffer(
            "normalization", None if normalization is None else torch.tensor(normalization)
        )

    def restrict_mask(self, valid_mask: NDArray[np.bool_]) -> None:
        """Intersect the mask with `valid_mask`, which is (H, W) of the downsampled frame."""
        self.mask *= torch.from_numpy(valid_mask[self.rows, :, None]).to(self.mask)

    def compute_crop(self, frame_shape: tuple[int, ...]) -> Crop:
        """Return the crop of (N, H, W, 3) frames, which are full-size or already downsampled.

        Raises:
            ValueError: The crop does not fit `frame_shape`. Kernels do not check their indices.
        """
        _, height, width, channel_count = frame_shape
        factor = self._get_factor(width)
        has_rows = height // factor >= self.rows.stop
        if not has_rows or (width // factor, channel_count) != (self.size[1], 3):
            raise ValueError(f"frames of shape {tuple(frame_shape)} do not fit the policy's camera")
        return height % factor // 2 + self.rows.start * factor, width % factor // 2, factor

    def forward(self, frames: Tensor) -> Tensor:
        """Map (N, H, W, 3) frames, full-size or already downsampled, to (N, 3, *size) float32."""
        standardize = self._launch_kernel if self._has_kernel(frames) else self._standardize
        return standardize(frames).unflatten(1, self.mask.shape).permute(0, 3, 1, 2)

    def _get_factor(self, frame_width: int) -> int:
        return 1 if frame_width == self.size[1] else self._shrink

    def _standardize(self, frames: Tensor) -> Tensor:
        """The definition, which autograd differentiates and ONNX export traces."""
        mask = self.mask.flatten()
        pixels = downsample_frames(frames, self._get_factor(frames.shape[2]), self.rows)
        if self.normalization is not None:
            mean, stddev = self.normalization[0], self.normalization[1]
            return ((pixels / 255 - mean) / stddev * self.mask).flatten(1)
        pixels = pixels.flatten(1)
        centered = (pixels - (pixels @ mask)[:, None] / mask.sum()).mul_(mask)
        stddev = torch.linalg.vector_norm(centered, dim=1, keepdim=True) / mask.sum().sqrt()
        return centered / (stddev + _STDDEV_OFFSET)

    def _has_kernel(self, frames: Tensor) -> bool:
        return (
            (frames.dtype, self.mask.dtype) == (torch.uint8, torch.float32)
            and self.normalization is None
            and frames.is_cpu
            and self.mask.is_cpu
            and not (torch.compiler.is_compiling() or torch.jit.is_tracing())
            and len(frames) > 0
        )

    def _launch_kernel(self, frames: Tensor) -> Tensor:
        frame_count, mask = len(frames), self.mask.contiguous().flatten(1)
        min_frame_count = math.ceil(_MIN_VALUES_PER_THREAD / frames.shape[1:].numel())
        slot_count = count_slots(frames.device, frame_count, min_frame_count)
        images = mask.new_empty(frame_count, *mask.shape)
        arrays = map(view_tensor, (frames.contiguous().flatten(2), mask, images))
        arguments = self.compute_crop(frames.shape), *arrays
        _KERNEL.launch(frames.device, frame_count, arguments, slot_count)
        return images.flatten(1)


@kernel_function
def standardize_frame(
    crop: Crop, frame: KernelArray, mask: KernelArray, image: KernelArray
) -> None:
    """Compute `Preprocessor`'s output for one frame.

    Args:
        frame: (H, 3 W) uint8.
        mask: (height, 3 width) float32.
        image: The output, of the shape of `mask`.
    """
    top, left, factor = crop
    height, length = mask.shape
    # Moments about a value of the frame do not cancel when its contrast is low.
    origin = f32(frame[top + height // 2 * factor, length // 2 * factor])
    count, total, square_total = 0.0, 0.0, 0.0
    for row in range(height):
        source, target, weights = frame[top + row * factor], image[row], mask[row]
        row_count, row_total, row_square_total = f32(0), f32(0), f32(0)
        for column in range(length):
            if factor == 1:
                value = f32(source[column]) - origin
            else:
                first = 3 * (left + column // 3 * factor) + column % 3
                value = _average_block(frame, top + row * factor, first, factor) - origin
            weight = weights[column]
            target[column] = value
            row_count += weight
            row_total += weight * value
            row_square_total += weight * value * value
        count += float(row_count)
        total += float(row_total)
        square_total += float(row_square_total)

    variance = max(square_total / count - (total / count) * (total / count), 0.0)
    mean, gain = f32(total / count), f32(1 / (math.sqrt(variance) + _STDDEV_OFFSET))
    for row in range(height):
        target, weights = image[row], mask[row]
        for column in range(length):
            target[column] = (target[column] - mean) * gain * weights[column]


@kernel_function
def _average_block(frame: KernelArray, first_row: int, first_column: int, factor: int) -> Any:
    total = f32(0)
    for row in range(first_row, first_row + factor):
        for step in range(factor):
            total += f32(frame[np.uint64(row), np.uint64(first_column + 3 * step)])
    return total / f32(factor * factor)


@kernel_function
def _standardize_item(index: int, slot: int, arguments: Any) -> None:
    crop, frames, mask, images = arguments
    standardize_frame(crop, frames[index], mask, images[index])


_KERNEL = Kernel(_standardize_item)
