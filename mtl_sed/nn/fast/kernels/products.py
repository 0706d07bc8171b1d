"""Matrix products inside a kernel, where a library's would need its operands copied out to memory first."""

from functools import partial, reduce
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from torch import Tensor

from mtl_sed.nn.fast.kernels.compiling import FUSABLE, HEIGHT, inlined, intrinsic
from mtl_sed.nn.fast.kernels.vectors import LANES, constant, scalar_at, spread, vector_at

UNROLLED = 4  # steps of a product that share the work of finding their rows


def panels(matrix: Tensor) -> Tensor:
    """Split (..., depth, columns) into panels, (..., columns / LANES, depth, LANES), for `multiply` to read."""
    return matrix.unflatten(-1, (-1, LANES)).transpose(-2, -3).contiguous()


@inlined
def multiply(out: Any, left: Any, right: Any, adds: bool) -> None:
    """Write left[: len(out), : len(right)] @ right[:, :LANES] to out[:, :LANES], or add it there if `adds`.

    `out` has a multiple of HEIGHT rows. `left` may have any strides.
    """
    for first in range(0, len(out), HEIGHT):
        _multiply_rows(out, left, right, first, adds)


@intrinsic
def _multiply_rows(_: Any, out: Any, left: Any, right: Any, first: Any, adds: Any) -> Any:
    def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> Any:
        outs, lefts, rights, first_row, is_added = values
        zero = first_row.type(0)
        rows = [builder.add(first_row, first_row.type(row)) for row in range(HEIGHT)]
        places = [vector_at(context, builder, out, outs, [row, zero]) for row in rows]
        before = [builder.load(place, align=1) for place in places]
        sums = [cgutils.alloca_once_value(builder, builder.select(is_added, old, old.type(None))) for old in before]
        depth = builder.extract_value(context.make_array(right)(context, builder, rights).shape, 0)

        def add_products(start: ir.Value, steps: int) -> None:
            for index in (builder.add(start, zero.type(step)) for step in range(steps)):
                vector = builder.load(vector_at(context, builder, right, rights, [index, zero]), align=1)
                for row, running in zip(rows, sums, strict=True):
                    factor = spread(builder, builder.load(scalar_at(context, builder, left, lefts, [row, index])))
                    product = builder.fmul(factor, vector, flags=FUSABLE)
                    builder.store(builder.fadd(builder.load(running), product, flags=FUSABLE), running)

        rounds = builder.udiv(depth, zero.type(UNROLLED))
        with cgutils.for_range(builder, rounds) as loop:
            add_products(builder.mul(loop.index, zero.type(UNROLLED)), UNROLLED)
        with cgutils.for_range(builder, depth, builder.mul(rounds, zero.type(UNROLLED))) as loop:
            add_products(loop.index, 1)
        for place, running in zip(places, sums, strict=True):
            builder.store(builder.load(running), place, align=1)

    return types.void(out, left, right, types.intp, types.boolean), generate


def linear_map(matrix: np.ndarray) -> Any:
    """Return a function that multiplies a tuple of vectors by this matrix, and skips the matrix's zeros."""

    @intrinsic
    def apply(_: Any, vectors: Any) -> Any:
        def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> Any:
            add, times = partial(builder.fadd, flags=FUSABLE), partial(builder.fmul, flags=FUSABLE)
            inputs, outputs = cgutils.unpack_tuple(builder, values[0]), []
            for row in matrix.tolist():
                terms = zip(row, inputs, strict=True)
                outputs.append(reduce(add, [times(x, constant(x.type, factor)) for factor, x in terms if factor]))
            return context.make_tuple(builder, signature.return_type, outputs)

        return types.UniTuple(vectors.dtype, len(matrix))(vectors), generate

    return apply
