"""Applies sequences of per-channel lookup tables to frames, on the CPU and on CUDA."""

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from drive_il.kernels.kernel import Kernel, count_slots, view_tensor
from drive_il.kernels.language import (
    KernelArray,
    get_block_size,
    get_thread_index,
    kernel_function,
    synchronize_block,
)
from drive_il.runtime.devices import to_device

TABLE_SHAPE = 256, 3  # the output for each input level and channel
_MIN_PIXELS_PER_THREAD = 150_000


def apply_tables_(frames: Tensor, tables: Tensor, table_indices: NDArray[np.int64]) -> None:
    """Map the colours of (N, H, W, 3) contiguous uint8 `frames` in place.

    Args:
        tables: (T, *`TABLE_SHAPE`) uint8, on the device of `frames`. Table 0 is the identity.
        table_indices: (N, K) indices of the tables that each frame passes through, in order.
    """
    frame_indices, device = np.flatnonzero(table_indices.any(axis=1)), frames.device
    if not len(frame_indices):
        return
    min_frame_count = 1 + _MIN_PIXELS_PER_THREAD // (frames.shape[1] * frames.shape[2])
    slot_count = count_slots(device, len(frame_indices), min_frame_count)
    indices = (to_device(array, device) for array in (frame_indices, table_indices[frame_indices]))
    tensors = frames.flatten(1), tables, *indices, tables.new_empty((slot_count, *TABLE_SHAPE))
    _KERNEL.launch(device, len(frame_indices), tuple(map(view_tensor, tensors)), slot_count)


@kernel_function
def map_colors(index: int, slot: int, arguments: tuple[KernelArray, ...]) -> None:
    """Compose one frame's tables in `scratch[slot]`, and then look up each of its bytes."""
    frames, tables, frame_indices, table_indices, scratch = arguments
    frame, composed = frames[frame_indices[index]], scratch[slot]
    for level in range(get_thread_index(), 256, get_block_size()):
        for channel in range(3):
            value = np.uint64(level)
            for position in range(table_indices.shape[1]):
                value = np.uint64(tables[table_indices[index, position], value, channel])
            composed[level, channel] = np.uint8(value)
    synchronize_block()
    for pixel in range(get_thread_index(), frame.shape[0] // 3, get_block_size()):
        for channel in range(3):
            offset = np.uint64(3 * pixel + channel)
            frame[offset] = composed[np.uint64(frame[offset]), channel]


_KERNEL = Kernel(map_colors, is_cooperative=True)
