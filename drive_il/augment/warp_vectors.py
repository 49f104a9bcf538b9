"""The warp's bilinear blend in SIMD code for the CPU, as a Numba intrinsic.

LLVM does not vectorize a loop that gathers bytes. This code loads each pair of neighbours as one
8-byte word, and its result equals that of the scalar loop in `warp_kernel.py`. It uses generic
vectors, which LLVM maps to the registers of any little-endian CPU. No index is checked.
"""

from itertools import product
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from drive_il.kernels.language import KernelArray

GROUP_SIZE = 4  # pixels; each has four 16-bit lanes, of which the last is unused
PREFETCH_ROWS = 4  # samples cross the source's rows, so the hardware does not predict them
_I8, _I16, _I32, _I64 = map(ir.IntType, (8, 16, 32, 64))
_BYTES, _LANES = ir.VectorType(_I8, 8 * GROUP_SIZE), ir.VectorType(_I16, 4 * GROUP_SIZE)
_PIXELS = range(GROUP_SIZE)
_ZERO = _BYTES.count  # in a shuffle, the index of a zero


def blend_leading_columns(frame: KernelArray, rows: KernelArray, output: KernelArray) -> int:
    """Blend the whole groups of one row of `output`, and return the number of their columns."""
    stride = output.shape[0]
    column_count = stride // (3 * GROUP_SIZE) * GROUP_SIZE
    for column in range(0, column_count, GROUP_SIZE):
        _blend_group(frame, rows[0], rows[1], rows[2], output, column, stride)
    return column_count


@intrinsic
def _blend_group(
    typing_context: Any,
    frame: Any,
    offsets: Any,
    upper_weights: Any,
    lower_weights: Any,
    output: Any,
    column: Any,
    stride: Any,
) -> Any:
    array_types = frame, offsets, upper_weights, lower_weights, output

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        *arrays, column, stride = arguments
        frame, *rows, output = (
            context.make_array(array_type)(context, builder, array).data
            for array_type, array in zip(array_types, arrays, strict=True)
        )
        offsets, upper, lower = (builder.gep(row, [column]) for row in rows)
        # Two spare bytes follow the upper pair and precede the lower one: all are in the frame.
        next_row = builder.gep(frame, [builder.sub(stride, _I64(2))])
        top = _weigh_pairs(builder, _gather_words(builder, frame, offsets), 0, upper)
        bottom = _weigh_pairs(builder, _gather_words(builder, next_row, offsets), 2, lower)
        total = builder.add(builder.add(top, bottom), _LANES([128] * _LANES.count))
        high_bytes = [8 * pixel + 2 * channel + 1 for pixel, channel in product(_PIXELS, range(3))]
        colors = _shuffle(builder, builder.bitcast(total, _BYTES), high_bytes)
        target = builder.gep(output, [builder.mul(column, _I64(3))])
        builder.store(colors, builder.bitcast(target, colors.type.as_pointer()), align=1)
        ahead = builder.gep(frame, [builder.mul(stride, _I64(PREFETCH_ROWS))])
        _prefetch(builder, builder.gep(ahead, [builder.zext(builder.load(offsets), _I64)]))

    return types.none(*array_types, types.intp, types.intp), generate_code


def _gather_words(builder: Any, data: Any, offsets: Any) -> Any:
    """Return the 8 bytes at each of a group's `offsets` from `data`."""
    words = ir.VectorType(_I64, GROUP_SIZE)(None)
    for pixel in map(_I32, _PIXELS):
        offset = builder.zext(builder.load(builder.gep(offsets, [pixel])), _I64)
        word = _load_unaligned(builder, builder.gep(data, [offset]), _I64)
        words = builder.insert_element(words, word, pixel)
    return builder.bitcast(words, _BYTES)


def _weigh_pairs(builder: Any, words: Any, first_byte: int, weights: Any) -> Any:
    """Return left × its weight + right × its weight, for the pair at `first_byte` of each word."""
    pairs, products = _load_unaligned(builder, weights, ir.VectorType(_I16, 2 * GROUP_SIZE)), []
    for side in range(2):
        starts = [8 * pixel + first_byte + 3 * side for pixel in _PIXELS]
        lanes = [index for start in starts for index in (start, start + 1, start + 2, _ZERO)]
        levels = _shuffle(builder, words, [index for lane in lanes for index in (lane, _ZERO)])
        factors = _shuffle(
            builder, pairs, [2 * pixel + side for pixel in _PIXELS for _ in range(4)]
        )
        products.append(builder.mul(builder.bitcast(levels, _LANES), factors))
    return builder.add(*products)


def _prefetch(builder: Any, pointer: Any) -> None:
    """Start to load `pointer` into the L1 data cache. An invalid address has no effect."""
    function_type = ir.FunctionType(ir.VoidType(), [pointer.type, _I32, _I32, _I32])
    function = builder.module.declare_intrinsic("llvm.prefetch.p0", fnty=function_type)
    builder.call(function, [pointer, _I32(0), _I32(3), _I32(1)])


def _load_unaligned(builder: Any, pointer: Any, value_type: Any) -> Any:
    return builder.load(builder.bitcast(pointer, value_type.as_pointer()), align=1)


def _shuffle(builder: Any, vector: Any, indices: list[int]) -> Any:
    mask = ir.VectorType(_I32, len(indices))(indices)
    return builder.shuffle_vector(vector, vector.type(None), mask)
