"""What a layer of a network does, on one group of lanes at a time, in the precision of its weights.

Arrays are flat. A matrix starts at a group of lanes, and each of its rows is `groups` groups long.
"""

import math
from typing import Any

from numba import uint64

from bayesdyad._typing import Array
from bayesdyad.kernels.runtime.jit import kernel
from bayesdyad.kernels.runtime.simd import WIDTH, at_least, at_most, load, repeated, store
from bayesdyad.kernels.runtime.simd_exp import exp, is_single

type Lanes = Any

KINDS = ("tanh", "relu", "sigmoid", "softplus")
TANH, RELU, SIGMOID, SOFTPLUS = range(len(KINDS))

# The exponential of more than this is not a normal single.
LARGEST_EXPONENT = 86.0
# A unit is saturated to the last digit long before these odds. Capping them keeps clear of subnormals, which are slow.
_LARGEST_ODDS = 1e12
_SATURATED = math.log(_LARGEST_ODDS)
# Turns any positive output into a slope of 1, once capped.
_STEEP = 1e30
_ATANH = tuple(2 / (2 * power + 1) for power in range(16))


@kernel
def count_lanes(array: Array) -> int:
    """Return the number of elements in a group of lanes."""
    return 8 * WIDTH // array.itemsize


@kernel
def zeros_like(array: Array) -> Lanes:
    return repeated(array.dtype.type(0))


@kernel
def tanh_of_product(a: Lanes, b: Lanes) -> Lanes:
    """Return tanh(x + y), given a = exp(2x) and b = exp(2y)."""
    return 1.0 - 2.0 / at_most(a * b + 1.0, _LARGEST_ODDS)


@kernel
def activate(kind: int, x: Lanes) -> Lanes:
    if kind == TANH:
        return 1.0 - 2.0 / (exp(x + x, _SATURATED) + 1.0)
    if kind == RELU:
        return at_least(x, 0.0)
    if kind == SIGMOID:
        return 1.0 / (exp(0.0 - x, _SATURATED) + 1.0)
    # log(1 + e) = 2 atanh(s), and s is at most a third.
    e = exp(at_most(x, 0.0 - x), _SATURATED)
    s = e / (e + 2.0)
    square = s * s
    degree = 6 if is_single(x) else 15
    series = square * _ATANH[degree]
    for power in range(degree - 1, 0, -1):
        series = (series + _ATANH[power]) * square
    return at_least(x, 0.0) + s * (series + _ATANH[0])


@kernel
def slope(kind: int, output: Lanes) -> Lanes:
    """Return the activation's slope, from its output."""
    if kind == TANH:
        return 1.0 - output * output
    if kind == RELU:
        return at_most(output * _STEEP, 1.0)
    if kind == SIGMOID:
        return output * (1.0 - output)
    return 1.0 - exp(0.0 - output, _SATURATED)


@kernel
def add(array: Array, index: int, value: Lanes) -> None:
    store(array, index, load(array, index) + value)


@kernel
def times(inputs: Array, first: int, count: int, matrix: Array, column: int, groups: int) -> Lanes:
    """Multiply a stretch of inputs by one column of a matrix's groups, which starts at `column`."""
    total = zeros_like(matrix)
    for k in range(count):
        total += inputs[uint64(first + k)] * load(matrix, column + k * groups)
    return total


@kernel
def add_outer(inputs: Array, first: int, count: int, by_matrix: Array, column: int, groups: int, by: Lanes) -> None:
    """Add to the gradient in the matrix of `times`, given that in its result."""
    for k in range(count):
        add(by_matrix, column + k * groups, inputs[uint64(first + k)] * by)
