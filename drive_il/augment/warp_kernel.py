"""The kernel that warps a frame by bilinear sampling, on the CPU and on CUDA.

A row takes three loops over scratch rows. LLVM vectorizes the first two, whose dependency chain
would stall a CPU if they were one, and `warp_vectors.py` vectorizes the third. Indices are
unsigned, which omits Numba's test for a negative one. A thread reads only the scratch columns that
it wrote, so a block needs no barrier.
"""

import numpy as np

from drive_il.augment.homography import Point, source_from_view
from drive_il.kernels.kernel import Kernel
from drive_il.kernels.language import (
    KernelArray,
    Real,
    f32,
    get_block_size,
    get_thread_index,
    kernel_function,
    set_cpu_variant,
)

# Of W uint32: the byte offset of each sample's top left neighbour, and the 16-bit weights of its
# upper and of its lower neighbours, with the left one's in the low half.
SCRATCH_ROW_COUNT = 3
i32, u32, u64 = np.int32, np.uint32, np.uint64


@kernel_function
def warp_frame(index: int, slot: int, arguments: tuple[KernelArray, ...]) -> None:
    """Fill `views[index]` from `frames[sources[index]]`.

    Args:
        arguments: `frames` (M, H × W × 3) uint8, `views` (N, H, W × 3) uint8, `sources` (N,) int64,
            `displacements` (3, N) float64 as in `warp_frames`, `planes` of `compute_planes`,
            `sky_rows`, and `scratch` (slots, `SCRATCH_ROW_COUNT`, W) uint32.
    """
    frames, views, sources, displacements, planes, sky_rows, scratch = arguments
    frame, view, rows = frames[sources[index]], views[index], scratch[slot]
    height, width = views.shape[1], views.shape[2] // 3
    yaw_rad, sign = displacements[1, index], 1.0 - 2.0 * displacements[2, index]
    for is_ground in range(2):
        plane, offset_m = planes[is_ground], is_ground * displacements[0, index]
        motion = np.cos(yaw_rad), np.sin(yaw_rad), 0.0, offset_m, sign
        is_identity = offset_m == 0 and yaw_rad == 0 and sign > 0
        step = source_from_view(plane, motion, (1.0, 0.0, 0.0))
        for row in range(is_ground * sky_rows, height if is_ground else sky_rows):
            if is_identity:
                _copy_row(frame, row * 3 * width, view[row])
            else:
                start = source_from_view(plane, motion, (0.0, np.float64(row), 1.0))
                _locate_samples(start, step, height, width, rows)
                _compute_weights(height, width, rows)
                _blend_neighbors(frame, rows, view[row])


WARP_KERNEL = Kernel(warp_frame, is_cooperative=True)


@kernel_function
def _copy_row(frame: KernelArray, start: int, output: KernelArray) -> None:
    for index in range(get_thread_index(), output.shape[0], get_block_size()):
        output[u64(index)] = frame[u64(start + index)]


@kernel_function
def _locate_samples(start: Point, step: Point, height: int, width: int, rows: KernelArray) -> None:
    """Store each sample's column and row, in 1/256 pixels, in `rows[1]` and `rows[2]`."""
    x0, y0, w0 = f32(start[0]), f32(start[1]), f32(start[2])
    dx, dy, dw = f32(step[0]), f32(step[1]), f32(step[2])
    for index in range(get_thread_index(), width, get_block_size()):
        column = f32(i32(index))
        scale = f32(256) / (w0 + dw * column)
        rows[1, u64(index)] = _round_coordinate((x0 + dx * column) * scale, width)
        rows[2, u64(index)] = _round_coordinate((y0 + dy * column) * scale, height)


@kernel_function
def _round_coordinate(coordinate: Real, length: int) -> Real:
    return u32(max(i32(min(coordinate + f32(0.5), f32(256 * (length - 1)))), i32(0)))


@kernel_function
def _compute_weights(height: int, width: int, rows: KernelArray) -> None:
    """Replace the coordinates by four weights that sum to 256, and store the byte offsets.

    Numba widens integers to 64 bits. The casts let LLVM keep twice as many in a vector.
    """
    for index in range(get_thread_index(), width, get_block_size()):
        column = u64(index)
        left, right = _split_coordinate(i32(rows[1, column]), width)
        top, bottom = _split_coordinate(i32(rows[2, column]), height)
        both = i32(i32(right * bottom + 128) >> 8)
        rows[0, column] = u32(3 * (top * width + left))
        rows[1, column] = u32(i32(256 + both - right - bottom) | i32(right - both) << 16)
        rows[2, column] = u32(i32(bottom - both) | both << 16)


@kernel_function
def _split_coordinate(coordinate: Real, length: int) -> tuple[Real, Real]:
    """Split a non-negative `coordinate` into a pixel in [0, `length` - 2] and 0 to 256.

    Both bounds of the pixel are applied to integers, so that they also hold for a NaN.
    """
    pixel = min(i32(coordinate >> 8), i32(length - 2))
    return pixel, i32(coordinate - (pixel << 8))


@kernel_function
def _blend_neighbors(frame: KernelArray, rows: KernelArray, output: KernelArray) -> None:
    start, stride = _blend_leading_columns(frame, rows, output), u64(output.shape[0])
    for column in range(start + get_thread_index(), output.shape[0] // 3, get_block_size()):
        offset, upper, lower = u64(rows[0, column]), rows[1, column], rows[2, column]
        for channel in range(3):
            top = _weigh_pair(frame, offset + u64(channel), upper)
            bottom = _weigh_pair(frame, offset + u64(channel) + stride, lower)
            output[3 * column + channel] = np.uint8(u32(top + bottom + u32(128)) >> u32(8))


@kernel_function
def _weigh_pair(frame: KernelArray, offset: Real, weights: Real) -> Real:
    left, right = u32(frame[offset]), u32(frame[offset + u64(3)])
    return u32(left * (weights & u32(0xFFFF)) + right * (weights >> u32(16)))


@kernel_function
def _blend_leading_columns(frame: KernelArray, rows: KernelArray, output: KernelArray) -> int:
    """Return the number of columns that SIMD code has blended. Only the CPU has such code."""
    return 0


set_cpu_variant(_blend_leading_columns, "drive_il.augment.warp_vectors:blend_leading_columns")
