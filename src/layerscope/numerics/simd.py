"""Vector operations that Numba does not find by itself.

All but `integer_tile` are in LLVM's portable vector types, which it maps to AVX-512, AVX2 or NEON.
Numba's cache does not see edits to this file: touch the files that import it after one.
"""

from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.core.registry import cpu_target

MASK_LANES = 64
KEY_LANES = 8
TILE_ROWS = 6  # Their sums take 24 of the 32 registers.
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
def count_bits(typing: Any, mask: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.ctpop(arguments[0])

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


def has_integer_tiles() -> bool:
    """Ask for the features that Numba compiles for, which a user can set below the processor's."""
    return "+avx512vnni" in cpu_target.target_context.codegen().magic_tuple()[2].split(",")


@intrinsic
def integer_tile(
    typing: Any, tile: Any, line: Any, rows: Any, steps: Any, norms: Any, which: Any, top: Any,
    panels: Any, their_steps: Any, their_norms: Any, left: Any,
) -> Any:  # fmt: skip
    """Fill tile[line:] with the squared distances from rows[which[top:]] to the panel at `left`.

    Past the end of `which`, its last row is repeated.
    """
    kinds = (tile, types.int64, rows, steps, norms, which, types.int64)
    kinds += (panels, their_steps, their_norms, types.int64)  # type: ignore[assignment]

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        tile, line, rows, steps, norms, which, top, panels, their_steps, their_norms, left = (
            context.make_array(kind)(context, builder, value)
            if isinstance(kind, types.Array)
            else value
            for kind, value in zip(kinds, arguments, strict=True)
        )
        number, lanes = top.type, 16
        integers, floats = (ir.VectorType(kind, lanes) for kind in (ir.IntType(32), ir.FloatType()))
        # LLVM 22 takes int16 vectors here, but it still reads this form, which older ones need.
        add_products = cgutils.get_or_insert_function(
            builder.module,
            ir.FunctionType(integers, [integers] * 3),
            "llvm.x86.avx512.vpdpwssd.512",
        )
        multiply_add = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(floats, [floats] * 3), "llvm.fma.v16f32"
        )

        def item(start: Any, offset: Any) -> Any:
            return builder.load(builder.gep(start, [offset]))

        def vectors(start: Any, offset: Any, kind: Any) -> list[Any]:
            start = builder.bitcast(builder.gep(start, [offset]), kind.as_pointer())
            return [builder.gep(start, [number(i)]) for i in range(MASK_LANES // lanes)]

        def loaded(start: Any, offset: Any, kind: Any) -> list[Any]:
            return [builder.load(address, align=4) for address in vectors(start, offset, kind)]

        pairs, last = builder.extract_value(rows.shape, 1), builder.sub(which.nitems, number(1))
        places = [builder.add(top, number(i)) for i in range(TILE_ROWS)]
        places = [builder.select(builder.icmp_signed("<", p, last), p, last) for p in places]
        chosen = [item(which.data, place) for place in places]
        starts = [builder.gep(rows.data, [builder.mul(row, pairs)]) for row in chosen]
        panel = builder.gep(panels.data, [builder.mul(left, pairs)])
        sums = [
            [cgutils.alloca_once_value(builder, integers(None)) for _ in range(MASK_LANES // lanes)]
            for _ in chosen
        ]
        with cgutils.for_range(builder, pairs) as loop:
            columns = loaded(panel, builder.mul(loop.index, number(MASK_LANES)), integers)
            for start, totals in zip(starts, sums, strict=True):
                pair = _splat(builder, item(start, loop.index), lanes)
                for total, column in zip(totals, columns, strict=True):
                    added = builder.call(add_products, [builder.load(total), pair, column])
                    builder.store(added, total)

        theirs = [loaded(array.data, left, floats) for array in (their_steps, their_norms)]
        for i, (row, totals) in enumerate(zip(chosen, sums, strict=True)):
            step = _splat(builder, builder.fmul(item(steps.data, row), floats.element(-2)), lanes)
            norm = _splat(builder, item(norms.data, row), lanes)
            offset = builder.mul(builder.add(line, number(i)), number(MASK_LANES))
            outputs = vectors(tile.data, offset, floats)
            for total, their_step, their_norm, out in zip(totals, *theirs, outputs, strict=True):
                product = builder.fmul(builder.sitofp(builder.load(total), floats), their_step)
                squared = builder.call(multiply_add, [product, step, their_norm])
                builder.store(builder.fadd(squared, norm), out, align=4)
        return context.get_dummy_value()

    return types.none(*kinds), build
