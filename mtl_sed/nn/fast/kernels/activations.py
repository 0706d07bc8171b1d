"""The sigmoid and dropout, on vectors."""

import math
from functools import partial
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from mtl_sed.nn.fast.kernels.compiling import FUSABLE, intrinsic
from mtl_sed.nn.fast.kernels.vectors import LANES, WORDS, constant, spread

LARGEST_POWER = 60
ROUNDER = 1.5 * 2**23 + 127  # adding it rounds a float32 to a whole number, and leaves its exponent in the low bits


@intrinsic
def sigmoid(_: Any, vector: Any) -> Any:
    """Return each lane's sigmoid, accurate to the rounding of the vector's type."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> Any:
        power = builder.fneg(values[0])
        if vector.dtype == types.float32:
            exponential = _quick_exp(builder, power)
        else:
            exp = ir.FunctionType(power.type, [power.type])
            exponential = builder.call(
                cgutils.get_or_insert_function(builder.module, exp, f"llvm.exp.v{LANES}f64"), [power]
            )
        one = constant(power.type, 1)
        return builder.fdiv(one, builder.fadd(one, exponential, flags=FUSABLE))

    return vector(vector), generate


def _quick_exp(builder: ir.IRBuilder, power: ir.Value) -> Any:
    """Compute exp as a power of two times a Taylor series, since the C library's exp takes one number at a time."""
    add, times = partial(builder.fadd, flags=FUSABLE), partial(builder.fmul, flags=FUSABLE)
    number = partial(constant, power.type)
    for beyond, limit in ((">", number(LARGEST_POWER)), ("<", number(-LARGEST_POWER))):
        power = builder.select(builder.fcmp_ordered(beyond, power, limit), limit, power)
    shifted = add(times(power, number(1 / math.log(2))), number(ROUNDER))
    rest = add(times(add(shifted, number(-ROUNDER)), number(-math.log(2))), power)
    series = number(1 / math.factorial(6))
    for order in reversed(range(6)):
        series = add(times(series, rest), number(1 / math.factorial(order)))
    return times(series, builder.bitcast(builder.shl(builder.bitcast(shifted, WORDS), constant(WORDS, 23)), power.type))


@intrinsic
def dropped(_: Any, vector: Any, counter: Any, threshold: Any) -> Any:
    """Zero each lane whose 32 random bits are under the threshold.

    The bits are Wellons's lowbias32 of the counter plus the lane, so a backward pass can draw a mask again.
    """

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> Any:
        first, lowest = (spread(builder, builder.trunc(value, WORDS.element)) for value in values[1:])
        bits = builder.add(first, WORDS(list(range(LANES))))
        for shift, factor in ((16, 0x7FEB352D), (15, 0x846CA68B), (16, 1)):
            bits = builder.mul(builder.xor(bits, builder.lshr(bits, constant(WORDS, shift))), constant(WORDS, factor))
        return builder.select(builder.icmp_unsigned(">=", bits, lowest), values[0], values[0].type(None))

    return vector(vector, types.int64, types.int64), generate
