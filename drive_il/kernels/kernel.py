"""Launches a kernel function on a torch device, and converts its array arguments."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from drive_il.kernels.cpu import compile_loop
from drive_il.kernels.language import KernelArray
from drive_il.runtime.parallelism import get_thread_count, run_parts

_BLOCKS_PER_MULTIPROCESSOR = 6


class Kernel:
    """Calls `function(index, slot, arguments)` for each index, in parallel.

    Args:
        function: A kernel function. `arguments` is a tuple of scalars, kernel arrays and tuples.
        is_cooperative: A block of threads runs each index, as `language.py` describes. No two
            concurrent calls then have the same `slot`, so it can select scratch memory.
    """

    def __init__(self, function: Callable[..., None], is_cooperative: bool = False) -> None:
        self.function, self.is_cooperative = function, is_cooperative

    @cached_property
    def _loop(self) -> Callable[[int, int, int, Any], None]:
        return compile_loop(self.function)

    def launch(
        self, device: torch.device, item_count: int, arguments: Any, slot_count: int = 1
    ) -> None:
        """Run `item_count` items, on at most `slot_count` CPU threads or cooperative blocks.

        On a GPU it returns at once, and a CUDA graph can capture it. On `meta` it does nothing.
        """
        slot_count = min(slot_count, item_count)
        if device.type == "cpu":
            loop = self._loop
            if slot_count <= 1:
                loop(0, item_count, 0, arguments)
            else:
                run_parts(
                    lambda slot, part: loop(part.start, part.stop, slot, arguments),
                    item_count,
                    slot_count,
                )
        elif device.type == "cuda" and item_count:
            from drive_il.kernels.cuda import launch_kernel

            launch_kernel(
                self.function, self.is_cooperative, device, item_count, slot_count, arguments
            )


def count_slots(device: torch.device, item_count: int, min_items_per_thread: int = 1) -> int:
    """Return the number of threads or blocks that keeps `device` busy with `item_count` items.

    Args:
        min_items_per_thread: The minimum work for a CPU thread, whose wake-up takes about 0.1 ms.
    """
    if device.type == "cuda":
        multiprocessor_count = torch.cuda.get_device_properties(device).multi_processor_count
        return max(1, min(item_count, _BLOCKS_PER_MULTIPROCESSOR * multiprocessor_count))
    return max(1, min(item_count // min_items_per_thread, get_thread_count()))


def view_tensor(tensor: Tensor) -> KernelArray:
    """Return a kernel array that shares the memory of a contiguous tensor."""
    if not tensor.is_cuda:
        return tensor.numpy() if tensor.is_cpu else tensor
    from drive_il.kernels.cuda import view_cuda_tensor

    return view_cuda_tensor(tensor)


def create_zeros(shape: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> KernelArray:
    """Return a kernel array of zeros. NumPy fills it on the CPU.

    torch would start OpenMP's threads, after which a forked `AsyncVectorEnv` worker deadlocks.
    """
    if device.type != "cpu":
        return view_tensor(torch.zeros(shape, dtype=dtype, device=device))
    array = torch.empty(shape, dtype=dtype).numpy()
    array.fill(0)
    return array


def upload_array(array: NDArray[Any], device: torch.device) -> KernelArray:
    """Return `array`, whose elements may be records, on `device`. The CPU shares its memory."""
    array = np.ascontiguousarray(array)
    if device.type == "cpu":
        return array
    if not array.size:  # an empty tensor has no address
        array = np.zeros([max(1, side) for side in array.shape], array.dtype)
    if not array.dtype.names:
        return view_tensor(torch.from_numpy(array).to(device))
    data = view_tensor(torch.from_numpy(array.reshape(-1).view(np.uint8)).to(device))
    return data.view(array.dtype).reshape(array.shape) if device.type == "cuda" else data
