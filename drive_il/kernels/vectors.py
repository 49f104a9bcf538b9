"""SIMD vectors for CPU kernels, as Numba intrinsics. Python and CUDA kernels cannot call them.

LLVM vectorizes loops, but does not keep a tile of sums in registers across an outer loop. A vector
is `VECTOR_SIZE` float32 values, which LLVM maps to the registers that the CPU has. No index is
checked.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, register_model

VECTOR_SIZE = 16
_LLVM_VECTOR = ir.VectorType(ir.FloatType(), VECTOR_SIZE)
_INTEGER_ZEROS = ir.VectorType(ir.IntType(32), VECTOR_SIZE)(None)
_FLAT_ARRAY = types.Array(types.float32, 1, "C")


class _VectorType(types.Type):
    pass


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _LLVM_VECTOR)


_VECTOR = _VectorType(f"float32x{VECTOR_SIZE}")


def _get_pointer(context: Any, builder: Any, array: Any, index: Any) -> Any:
    return builder.gep(context.make_array(_FLAT_ARRAY)(context, builder, array).data, [index])


@intrinsic
def load_vector(typing_context: Any, array: Any, index: Any) -> Any:
    """Return `array[index : index + VECTOR_SIZE]`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = _get_pointer(context, builder, *arguments)
        return builder.load(builder.bitcast(pointer, _LLVM_VECTOR.as_pointer()), align=4)

    return _VECTOR(_FLAT_ARRAY, types.intp), generate_code


@intrinsic
def store_vector(typing_context: Any, array: Any, index: Any, vector: Any) -> Any:
    """Set `array[index : index + VECTOR_SIZE]` to `vector`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer = _get_pointer(context, builder, *arguments[:2])
        builder.store(arguments[2], builder.bitcast(pointer, _LLVM_VECTOR.as_pointer()), align=4)

    return types.none(_FLAT_ARRAY, types.intp, _VECTOR), generate_code


@intrinsic
def add_product(typing_context: Any, total: Any, vector: Any, array: Any, index: Any) -> Any:
    """Return `total + vector * array[index]`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        scalar = builder.load(_get_pointer(context, builder, *arguments[2:]))
        first_lane = builder.insert_element(_LLVM_VECTOR(None), scalar, ir.IntType(32)(0))
        broadcast = builder.shuffle_vector(first_lane, first_lane, _INTEGER_ZEROS)
        return builder.fadd(arguments[0], builder.fmul(arguments[1], broadcast))

    return _VECTOR(_VECTOR, _VECTOR, _FLAT_ARRAY, types.intp), generate_code


@intrinsic
def find_nonzero_lanes(typing_context: Any, vector: Any) -> Any:
    """Return an integer whose bit `i` is set unless `vector[i]` is +0."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        lanes = builder.bitcast(arguments[0], _INTEGER_ZEROS.type)
        is_nonzero = builder.icmp_unsigned("!=", lanes, _INTEGER_ZEROS)
        return builder.zext(builder.bitcast(is_nonzero, ir.IntType(VECTOR_SIZE)), ir.IntType(64))

    return types.int64(_VECTOR), generate_code


@intrinsic
def find_lowest_bit(typing_context: Any, bits: Any) -> Any:
    """Return the index of the lowest set bit of `bits`, which is not 0."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], ir.IntType(1)(1))

    return types.int64(types.int64), generate_code


@intrinsic
def rectify_vector(typing_context: Any, vector: Any) -> Any:
    """Return `max(vector, 0)` as `(vector + abs(vector)) / 2`, which propagates NaN."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        without_sign = _INTEGER_ZEROS.type([2**31 - 1] * VECTOR_SIZE)
        bits = builder.and_(builder.bitcast(arguments[0], without_sign.type), without_sign)
        total = builder.fadd(arguments[0], builder.bitcast(bits, _LLVM_VECTOR))
        return builder.fmul(total, _LLVM_VECTOR([0.5] * VECTOR_SIZE))

    return _VECTOR(_VECTOR), generate_code
