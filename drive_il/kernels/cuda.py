"""Compiles kernel functions for CUDA, and launches them on torch's current stream."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from drive_il.kernels import language
from drive_il.kernels.cache import prepare_cache_directory, set_cache_key
from drive_il.kernels.language import get_thread_index

prepare_cache_directory()  # the compiler reads its environment on import

from numba_cuda_mlir import cuda  # noqa: E402

BLOCK_SHAPE = 32, 4  # columns and rows of threads
BLOCK_SIZE = BLOCK_SHAPE[0] * BLOCK_SHAPE[1]
# The compiler warns of a smaller grid. A block without an item returns at once.
_MIN_BLOCK_COUNT = 128
_OPTIONS = {"fastmath": True, "annotations_as_signatures": False}


def _get_thread_column() -> Any:
    return np.int64(cuda.threadIdx.x)


def _get_thread_row() -> Any:
    return np.int64(cuda.threadIdx.y)


def _get_block_columns() -> int:
    return BLOCK_SHAPE[0]


def _get_block_rows() -> int:
    return BLOCK_SHAPE[1]


def _synchronize_block() -> None:
    cuda.syncthreads()


def _store_maximum(array: Any, index: int, value: int) -> None:
    cuda.atomic.max(array, index, value)


def _sqrt(value: Any) -> Any:
    return math.sqrt(value)


_IMPLEMENTATIONS: dict[Callable[..., Any], Callable[..., Any]] = {
    language.get_thread_column: _get_thread_column,
    language.get_thread_row: _get_thread_row,
    language.get_block_columns: _get_block_columns,
    language.get_block_rows: _get_block_rows,
    language.synchronize_block: _synchronize_block,
    language.store_maximum: _store_maximum,
    language.sqrt: _sqrt,
}


def _process_item(index: Any, slot: Any, arguments: Any) -> None:
    """Stands for a kernel's function, which `create_entry_point` binds to this name."""


def _run_block(item_count: int, slot_count: int, arguments: Any) -> None:
    slot = np.int64(cuda.blockIdx.x)
    if slot < slot_count:
        for index in range(slot, item_count, slot_count):
            _process_item(index, slot, arguments)
            cuda.syncthreads()  # the next item reuses the slot


def _run_thread(item_count: int, slot_count: int, arguments: Any) -> None:
    index = np.int64(cuda.blockIdx.x) * BLOCK_SIZE + get_thread_index()
    if index < item_count:
        _process_item(index, index, arguments)


def create_entry_point(function: Callable[..., None], is_cooperative: bool) -> Callable[..., None]:
    """Return the uncompiled CUDA kernel `(item_count, slot_count, arguments)` of `function`."""
    template = _run_block if is_cooperative else _run_thread
    entry_point = language.bind_callees(template, _create_device_function, _process_item=function)
    return set_cache_key(entry_point, function)


@cache
def _create_device_function(function: Callable[..., Any]) -> Any:
    """`register_jitable` would compile each call site again, and take six times as long."""
    bound = language.bind_callees(_IMPLEMENTATIONS.get(function, function), _create_device_function)
    return cuda.jit(bound, device=True, **_OPTIONS)


@cache
def _compile_kernel(function: Callable[..., None], is_cooperative: bool) -> Any:
    entry_point = create_entry_point(function, is_cooperative)
    return cuda.jit(entry_point, cache=True, **_OPTIONS)


def launch_kernel(
    function: Callable[..., None],
    is_cooperative: bool,
    device: torch.device,
    item_count: int,
    slot_count: int,
    arguments: Any,
) -> None:
    """Queue the kernel on the current stream of `device`."""
    block_count = slot_count if is_cooperative else -(-item_count // BLOCK_SIZE)
    with torch.cuda.device(device):
        stream = _wrap_stream(torch.cuda.current_stream().cuda_stream)
        kernel = _compile_kernel(function, is_cooperative)
        grid = max(block_count, _MIN_BLOCK_COUNT)
        kernel[grid, BLOCK_SHAPE, stream](item_count, slot_count, arguments)


@cache
def _wrap_stream(handle: int) -> Any:
    return cuda.external_stream(handle)


def view_cuda_tensor(tensor: Tensor) -> Any:
    """Return `tensor` as a device array, which keeps it alive."""
    with torch.cuda.device(tensor.device):
        return cuda.as_cuda_array(tensor, sync=False)
