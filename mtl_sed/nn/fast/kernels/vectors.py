"""Vectors of 16 floats, which LLVM maps onto whatever registers the processor has.

Numba's own vectoriser takes only long loops, and cannot keep a block of sums in registers.
An index names a vector's first value along an array's last axis, which must be contiguous. No bound is checked.
"""

import operator
from functools import reduce
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import models, overload, register_model
from torch import Tensor, nn

from mtl_sed.nn.fast.kernels.compiling import FUSABLE, intrinsic

LANES = 16
WORDS = ir.VectorType(ir.IntType(32), LANES)


def widened(tensor: Tensor, axes: int = 1) -> Tensor:
    """Pad the last `axes` with zeros, up to a multiple of LANES."""
    padding = [edge for size in reversed(tensor.shape[-axes:]) for edge in (0, -size % LANES)]
    return (nn.functional.pad(tensor, padding) if any(padding) else tensor).contiguous()


class Vector(types.Type):
    def __init__(self, stored: types.Number) -> None:
        self.dtype = types.float32 if stored == types.uint16 else stored  # uint16 stands for bfloat16.
        super().__init__(f"Vector({self.dtype})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(manager.lookup(vector.dtype).get_value_type(), LANES))


def constant(kind: ir.VectorType, value: float) -> ir.Constant:
    return kind([value] * LANES)


def spread(builder: ir.IRBuilder, scalar: ir.Value) -> Any:
    first = builder.insert_element(ir.VectorType(scalar.type, LANES)(ir.Undefined), scalar, WORDS.element(0))
    return builder.shuffle_vector(first, first, WORDS(None))


def scalar_at(context: Any, builder: ir.IRBuilder, kind: Any, array: Any, indices: list[ir.Value]) -> Any:
    return cgutils.get_item_pointer(context, builder, kind, context.make_array(kind)(context, builder, array), indices)


def vector_at(context: Any, builder: ir.IRBuilder, kind: Any, array: Any, indices: list[ir.Value]) -> Any:
    stored = ir.VectorType(context.get_data_type(kind.dtype), LANES)
    return builder.bitcast(scalar_at(context, builder, kind, array, indices), stored.as_pointer())


def _indexed(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> Any:
    index = zip(cgutils.unpack_tuple(builder, values[1]), signature.args[1], strict=True)
    indices = [context.cast(builder, value, kind, types.intp) for value, kind in index]
    return vector_at(context, builder, signature.args[0], values[0], indices)


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> Any:
        stored = builder.load(_indexed(context, builder, signature, values), align=1)
        if array.dtype != types.uint16:
            return stored
        bits = builder.shl(builder.zext(stored, WORDS), constant(WORDS, 16))
        return builder.bitcast(bits, context.get_value_type(signature.return_type))

    return Vector(array.dtype)(array, index), generate


@intrinsic
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> Any:
        stored = _as_bfloat16(builder, values[2]) if array.dtype == types.uint16 else values[2]
        builder.store(stored, _indexed(context, builder, signature, values), align=1)

    return types.void(array, index, vector), generate


def _as_bfloat16(builder: ir.IRBuilder, vector: Any) -> Any:
    """Round float32 lanes to the nearest bfloat16, and at a tie to the even one."""
    bits, half = builder.bitcast(vector, WORDS), constant(WORDS, 16)
    is_odd = builder.and_(builder.lshr(bits, half), constant(WORDS, 1))
    rounded = builder.lshr(builder.add(builder.add(bits, constant(WORDS, 0x7FFF)), is_odd), half)
    kept = builder.select(builder.fcmp_ordered("==", vector, vector), rounded, constant(WORDS, 0x7FC0))
    return builder.trunc(kept, ir.VectorType(ir.IntType(16), LANES))


@intrinsic
def zeros(_: Any, array: Any) -> Any:
    """Return a vector of zeros, of the type that `load` gives for this array."""
    vector = Vector(array.dtype)
    return vector(array), lambda context, *_: context.get_constant_null(vector)


@intrinsic
def total(_: Any, vector: Any) -> Any:
    def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> Any:
        return reduce(builder.fadd, (builder.extract_element(values[0], WORDS.element(lane)) for lane in range(LANES)))

    return vector.dtype(vector), generate


@intrinsic
def where_above(_: Any, left: Any, right: Any, chosen: Any, other: Any) -> Any:
    """Return `chosen` in each lane where `left` is above `right` or either is NaN, and `other` elsewhere."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> Any:
        return builder.select(builder.fcmp_unordered(">", *values[:2]), *values[2:])

    return left(left, left, left, left), generate


def _define(instruction: str, *operators: Any) -> None:
    """Overload the `operators` with an LLVM instruction, for a vector with another vector or a number."""

    @intrinsic
    def apply(_: Any, left: Any, right: Any) -> Any:
        def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> Any:
            first, second = values
            if right != left:
                second = spread(builder, context.cast(builder, second, right, left.dtype))
            return getattr(builder, instruction)(first, second, flags=FUSABLE)

        return left(left, right), generate

    def implementation(left: Any, right: Any) -> Any:
        def applied(left: Any, right: Any) -> Any:
            return apply(left, right)

        return applied if isinstance(left, Vector) else None

    for each in operators:
        overload(each, jit_options={"forceinline": True})(implementation)


_define("fadd", operator.add, operator.iadd)
_define("fsub", operator.sub)
_define("fmul", operator.mul)
