"""How kernels are compiled, and the scalar functions that they share."""

import math
from collections.abc import Callable
from typing import Any, cast

import numba
import numpy as np
from numba.core.ccallback import CFunc
from numba.core.sigutils import normalize_signature
from numba.extending import intrinsic

from bayesdyad.kernels.runtime.caching import create_disk_cache


def _lazily_compiled[Function: Callable[..., Any]](function: Function, fastmath: set[str]) -> Function:
    dispatcher = numba.njit(error_model="numpy", nogil=True, fastmath=fastmath)(function)
    # numba's public way to change a cache's key is a setting for the whole process, which would reach other packages.
    dispatcher._cache = create_disk_cache(function)
    return cast(Function, dispatcher)


def c_function(function: Callable[..., Any], signature: Any) -> Any:
    """Compile now, with a C calling convention."""
    # These are the steps of `numba.cfunc`, which would compile before its cache could be replaced.
    compiled = CFunc(function, normalize_signature(signature), locals={}, options={"error_model": "numpy"})
    compiled._cache = create_disk_cache(function)
    compiled.compile()
    return compiled


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile on first use, keeping IEEE infinities, NaNs and the order of sums."""
    return _lazily_compiled(function, fastmath={"contract"})


def reducing_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile on first use, and let sums be reordered so that they vectorise."""
    return _lazily_compiled(function, fastmath={"contract", "reassoc", "nsz"})


@intrinsic
def _power_of_two(_: Any, shifted: Any) -> Any:
    """Turn the integer held in the low bits of a float into that power of two."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        integer = context.get_value_type(numba.int64)
        exponent = builder.add(builder.bitcast(arguments[0], integer), integer(1023))
        return builder.bitcast(builder.shl(exponent, integer(52)), context.get_value_type(numba.float64))

    return numba.float64(numba.float64), generate


_ROUNDER = 1.5 * 2.0**52
_LOG2_HIGH = 0.6931471803691238
_LOG2_LOW = 1.9082149292705877e-10
_TAYLOR = tuple(1 / math.factorial(power) for power in range(13))


@kernel
def vector_exp(x: float) -> float:
    """Return exp(x) for |x| < 700, to two units in the last place, in a form that LLVM vectorises."""
    shifted = x * (1 / math.log(2)) + _ROUNDER
    twos = shifted - _ROUNDER
    r = (x - twos * _LOG2_HIGH) - twos * _LOG2_LOW
    c = _TAYLOR
    square = r * r
    # Even and odd powers go apart, which halves the chain of dependent multiplications.
    even = c[2] + square * (c[4] + square * (c[6] + square * (c[8] + square * (c[10] + square * c[12]))))
    odd = c[3] + square * (c[5] + square * (c[7] + square * (c[9] + square * c[11])))
    return (1.0 + (r + square * (even + r * odd))) * _power_of_two(shifted)


@intrinsic
def _split_float(_: Any, value: Any) -> Any:
    """Return m and e with value = m 2^e and m between √½ and √2, for a positive normal float."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        integer = context.get_value_type(numba.int64)
        double = context.get_value_type(numba.float64)
        bits = builder.bitcast(arguments[0], integer)
        exponent = builder.ashr(builder.sub(bits, integer(_ROOT_HALF_BITS)), integer(52))
        mantissa = builder.bitcast(builder.sub(bits, builder.shl(exponent, integer(52))), double)
        # Before AVX-512, only integers of 32 bits convert to floats as a vector.
        short = builder.trunc(exponent, context.get_value_type(numba.int32))
        return context.make_tuple(builder, signature.return_type, [mantissa, builder.sitofp(short, double)])

    return numba.types.UniTuple(numba.float64, 2)(numba.float64), generate


_ROOT_HALF_BITS = np.array(math.sqrt(0.5)).view(np.int64).item()
_ATANH = tuple(2 / (2 * power + 1) for power in range(10))


@kernel
def vector_log(x: float) -> float:
    """Return log(x) for a positive normal float, and NaN for NaN or infinity, in a form that LLVM vectorises."""
    mantissa, twos = _split_float(x)
    # log m = 2 atanh(s), and |s| < 0.172.
    s = (mantissa - 1.0) / (mantissa + 1.0)
    c = _ATANH
    square = s * s
    fourth = square * square
    odd = c[1] + fourth * (c[3] + fourth * (c[5] + fourth * (c[7] + fourth * c[9])))
    even = c[2] + fourth * (c[4] + fourth * (c[6] + fourth * c[8]))
    series = c[0] * s + s * square * (odd + square * even)
    nan_unless_finite = x - x
    return twos * _LOG2_HIGH + (series + twos * _LOG2_LOW) + nan_unless_finite


@kernel
def log_add(a: float, b: float) -> float:
    """Return log(exp(a) + exp(b))."""
    if a < b:
        a, b = b, a
    return a if b == -np.inf else a + math.log1p(math.exp(b - a))
