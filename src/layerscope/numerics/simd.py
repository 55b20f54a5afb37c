"""Vector operations that Numba does not find by itself.

They are written in LLVM's portable vector types, which it maps to AVX-512, AVX2 or NEON.
Numba's cache does not see edits to this file: touch `cpu_kernels.py` after one.
"""

from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils

MASK_LANES = 64
KEY_LANES = 8
# Callers leave out the first argument, which a type checker cannot know.
intrinsic: Any = extending.intrinsic


def _address(context: Any, builder: Any, kind: Any, array: Any, offset: Any, lanes: int) -> Any:
    data = context.make_array(kind)(context, builder, array).data
    vector = ir.VectorType(context.get_data_type(kind.dtype), lanes)
    return builder.bitcast(builder.gep(data, [offset]), vector.as_pointer())


def _load(context: Any, builder: Any, kind: Any, array: Any, offset: Any, lanes: int) -> Any:
    return builder.load(_address(context, builder, kind, array, offset, lanes), align=4)


def _splat(builder: Any, value: Any, lanes: int) -> Any:
    vector = ir.Constant(ir.VectorType(value.type, lanes), None)
    vector = builder.insert_element(vector, value, ir.IntType(32)(0))
    zeros = ir.Constant(ir.VectorType(ir.IntType(32), lanes), None)
    return builder.shuffle_vector(vector, vector, zeros)


@intrinsic
def mask_below(typing: Any, values: Any, start: Any, limits: Any, limit_start: Any) -> Any:
    """Set bit i where values.flat[start + i] < limits[limit_start + i], or a scalar limit."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        left = _load(context, builder, values, arguments[0], arguments[1], MASK_LANES)
        if isinstance(limits, types.Array):
            right = _load(context, builder, limits, arguments[2], arguments[3], MASK_LANES)
        else:
            right = _splat(builder, arguments[2], MASK_LANES)
        return builder.bitcast(builder.fcmp_ordered("<", left, right), ir.IntType(MASK_LANES))

    return types.int64(values, types.int64, limits, types.int64), build


@intrinsic
def lowest_bit(typing: Any, mask: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], cgutils.true_bit)

    return types.int64(types.int64), build


@intrinsic
def shift_in(typing: Any, keys: Any, start: Any, key: Any) -> Any:
    """One step of a branch-free insertion into descending keys, which drops the largest."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array, offset, new = arguments
        here = _load(context, builder, keys, array, offset, KEY_LANES)
        after = _load(context, builder, keys, array, builder.add(offset, offset.type(1)), KEY_LANES)
        new = _splat(builder, new, KEY_LANES)
        least = builder.select(builder.icmp_signed("<", new, here), new, here)
        merged = builder.select(builder.icmp_signed(">", after, least), after, least)
        builder.store(merged, _address(context, builder, keys, array, offset, KEY_LANES), align=8)
        return context.get_dummy_value()

    return types.none(keys, types.int64, types.int64), build
