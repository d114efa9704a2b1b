"""Ornstein-Uhlenbeck paths, laid end to end, from their independent steps.

The coordinates are a standard normal for the log half-life, if that is learned, and then a step for each value. A value
is φ times the one before it plus c times its step, where φ = exp(−λ gap), c² = (1 − φ²) / 2λ and λ = log 2 / half-life.
The gap before a path's first value is infinite.
"""

import math
from typing import NamedTuple

import numpy as np

from bayesdyad._typing import Array
from bayesdyad.kernels.runtime.jit import kernel
from bayesdyad.kernels.runtime.native import open_tape
from bayesdyad.kernels.runtime.records import Floats, Indices, Number, reader


class Gaps(NamedTuple):
    distinct: Floats
    # Which of them comes before each value.
    codes: Indices
    # The half-life, or its prior's median, and the prior's standard deviation of its logarithm.
    half_life: Number
    spread: Number


_read_gaps = reader(Gaps)


@kernel
def _factors(gaps: Gaps, free: Array) -> Array:
    """Return, for each distinct gap, φ and c and their slopes in the log half-life."""
    pull = math.log(2.0) / gaps.half_life
    if len(free) > len(gaps.codes):
        pull *= math.exp(-gaps.spread * free[0])
    factors = np.empty((len(gaps.distinct), 4))
    for number, gap in enumerate(gaps.distinct):
        kept = math.exp(-pull * gap)
        renewed = -math.expm1(-2.0 * pull * gap)
        size = math.sqrt(renewed / (2.0 * pull))
        kept_slope = kept * pull * gap if kept > 0.0 else 0.0
        factors[number, 0] = kept
        factors[number, 1] = size
        factors[number, 2] = kept_slope
        factors[number, 3] = size * (0.5 - kept * kept_slope / renewed)
    return factors


@kernel
def fill_values(gaps: Gaps, free: Array, values: Array) -> None:
    factors = _factors(gaps, free)
    first = len(free) - len(values)
    value = 0.0
    for i, code in enumerate(gaps.codes):
        value = factors[code, 0] * value + factors[code, 1] * free[first + i]
        values[i] = value


@kernel
def pull_back(gaps: Gaps, free: Array, values: Array, by_values: Array, gradient: Array) -> None:
    """Add the gradient of ``by_values @ values``."""
    factors = _factors(gaps, free)
    first = len(free) - len(values)
    by_log_half_life = 0.0
    carried = 0.0
    for i in range(len(values) - 1, -1, -1):
        code = gaps.codes[i]
        carried += by_values[i]
        gradient[first + i] += factors[code, 1] * carried
        by_log_half_life += carried * (factors[code, 2] * values[max(i - 1, 0)] + factors[code, 3] * free[first + i])
        carried *= factors[code, 0]
    if first:
        gradient[0] += gaps.spread * by_log_half_life


def stage(step: int, address: int, backward: bool) -> float:
    tape = open_tape(step, address)
    gaps = _read_gaps(tape.fields)
    if backward:
        pull_back(gaps, tape.inputs, tape.outputs, tape.by_outputs, tape.by_inputs)
    else:
        fill_values(gaps, tape.inputs, tape.outputs)
    return 0.0
