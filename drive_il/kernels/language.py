"""The primitives of kernel code. This module imports neither Numba nor torch.

A *kernel function* is plain Python on scalars and arrays. Python can call it, and so can a kernel
on either device. It uses NumPy's functions, not `math`'s, if Python also calls it on arrays. A
Python float is a float64, so float32 code wraps its literals in `f32`. It cannot allocate an
array, raise, or construct a `NamedTuple`, because the CUDA compiler cannot, and the
arguments of `np.arctan2` must have one type.

A *cooperative* kernel gives each item to a block of threads, which divide its loops:

    for row in range(get_thread_row(), height, get_block_rows()):
        for column in range(get_thread_column(), width, get_block_columns()):

On the CPU a block is one thread, so these are ordinary loops, and LLVM vectorizes the inner one.
`cuda.py` replaces the bodies of the functions below that differ on a GPU.
"""

from collections.abc import Callable
from pkgutil import resolve_name
from types import FunctionType
from typing import Any

import numpy as np

# A NumPy array on the CPU, and a view of a tensor on a GPU. Its elements may be records.
type KernelArray = Any
# A scalar in a kernel, or in Python also an array of them.
type Real = Any
type Integer = Any  # of any width

f32 = np.float32
KERNEL_FUNCTIONS: list[Callable[..., Any]] = []
_CPU_VARIANTS: dict[Callable[..., Any], str] = {}


def kernel_function[F: Callable[..., Any]](function: F) -> F:
    """Make `function` callable from kernels, and return it unchanged."""
    KERNEL_FUNCTIONS.append(function)
    return function


def set_cpu_variant(function: Callable[..., Any], name: str) -> None:
    """Compile `name` ("module:function") for the CPU in place of the kernel function `function`.

    The variant may call Numba intrinsics, because its module is imported only with the compiler.
    """
    _CPU_VARIANTS[function] = name


def load_cpu_variant(function: Callable[..., Any]) -> Callable[..., Any]:
    """Return the function that `set_cpu_variant` named, or else `function`."""
    return resolve_name(_CPU_VARIANTS[function]) if function in _CPU_VARIANTS else function


def bind_callees(
    function: Callable[..., Any], convert: Callable[[Any], Any], **names: Any
) -> Callable[..., Any]:
    """Return a copy of `function` that calls `convert(callee)` for each kernel function `callee`.

    `names` override its global variables.
    """
    namespace = function.__globals__ | names
    for name in function.__code__.co_names:
        callee = namespace.get(name)  # `name` may also be an attribute, as in `np.sqrt`
        if callable(callee) and callee in KERNEL_FUNCTIONS and callee is not function:
            namespace[name] = convert(callee)
    return FunctionType(function.__code__, namespace, argdefs=function.__defaults__)


@kernel_function
def get_thread_column() -> int:
    """Return this thread's column in its block. Adjacent columns should access adjacent memory."""
    return 0


@kernel_function
def get_thread_row() -> int:
    """Return this thread's row in its block."""
    return 0


@kernel_function
def get_block_columns() -> int:
    """Return the number of thread columns in a block."""
    return 1


@kernel_function
def get_block_rows() -> int:
    """Return the number of thread rows in a block."""
    return 1


@kernel_function
def get_thread_index() -> int:
    """Return this thread's index in its block, for a loop with one dimension."""
    return get_thread_row() * get_block_columns() + get_thread_column()


@kernel_function
def get_block_size() -> int:
    """Return the number of threads in a block."""
    return get_block_rows() * get_block_columns()


@kernel_function
def synchronize_block() -> None:
    """Wait until all threads of the block are here, and their writes are visible."""


@kernel_function
def store_maximum(array: KernelArray, index: Integer, value: Integer) -> None:
    """Atomically set `array[index]` to its maximum with `value`. `array` has one dimension."""
    array[index] = max(array[index], value)


@kernel_function
def sqrt(value: Real) -> Real:
    """`np.sqrt`, which the CUDA compiler lacks for scalars."""
    return np.sqrt(value)


@kernel_function
def clamp(value: Real, low: Real, high: Real) -> Real:
    """Return the scalar `value`, limited to [`low`, `high`]."""
    return min(max(value, low), high)


@kernel_function
def lerp(start: Real, end: Real, weight: Real) -> Real:
    """Interpolate linearly: `start` at a `weight` of 0, and `end` at 1."""
    return start + (end - start) * weight


@kernel_function
def interpolate_bilinear(
    image: KernelArray, index: Any, stride: Any, column_weight: Any, row_weight: Any
) -> Any:
    """Interpolate a flattened image, from its element `index` to the right and downwards."""
    # An unsigned index needs no test for a negative value.
    top, bottom, one = np.uint64(index), np.uint64(index + stride), np.uint64(1)
    upper = lerp(f32(image[top]), f32(image[top + one]), column_weight)
    return lerp(
        upper, lerp(f32(image[bottom]), f32(image[bottom + one]), column_weight), row_weight
    )
