"""The exponential of the lanes of `kernels.runtime.simd`, in single or double precision."""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from bayesdyad.kernels.runtime.jit import kernel
from bayesdyad.kernels.runtime.simd import at_least, at_most

# log 2 in two parts, of which the first times a small integer is exact.
_LOG2_HIGH = 355 / 512
_LOG2_LOW = math.log(2) - _LOG2_HIGH
_TAYLOR = tuple(1 / math.factorial(power) for power in range(14))


@intrinsic
def is_single(_: Any, lanes: Any) -> Any:
    """Return whether the lanes are in single precision, as a compile-time constant."""
    return types.boolean(lanes), lambda *_: ir.IntType(1)(lanes.number == types.float32)


@intrinsic
def _to_power_of_two(_: Any, shifted: Any) -> Any:
    """Turn the integer held in the low bits of each lane into that power of two."""
    float_format = np.finfo(shifted.number.name)
    lane_count = shifted.vector.count

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        integers = ir.VectorType(ir.IntType(float_format.bits), lane_count)
        biased = builder.add(builder.bitcast(arguments[0], integers), integers([float_format.maxexp - 1] * lane_count))
        return builder.bitcast(builder.shl(biased, integers([float_format.nmant] * lane_count)), shifted.vector)

    return shifted(shifted), generate


@kernel
def exp(x: Any, limit: float) -> Any:
    """Return the exponential of x clipped to ± `limit`, with a relative error of 2e-7 (single) or 1e-14 (double)."""
    x = at_least(at_most(x, limit), -limit)
    # Adding this leaves the nearest integer in the low bits.
    rounder = 1.5 * (2.0**23 if is_single(x) else 2.0**52)
    shifted = x * (1 / math.log(2)) + rounder
    twos = shifted - rounder
    remainder = (x - twos * _LOG2_HIGH) - twos * _LOG2_LOW
    degree = 6 if is_single(x) else 13
    series = remainder * _TAYLOR[degree]
    for power in range(degree - 1, 0, -1):
        series = (series + _TAYLOR[power]) * remainder
    return (series + 1.0) * _to_power_of_two(shifted)
