"""The regularised horseshoe, non-centred. Its coordinates are log τ, each log λ, and each offset z.

A value is z s / √(1 + s² / slab²) with s = τ λ, where τ is half Student-t, λ half Cauchy and z standard normal.
"""

import math
from typing import NamedTuple

from bayesdyad._typing import Array
from bayesdyad.kernels.priors.zero_sum import centre
from bayesdyad.kernels.runtime.jit import kernel
from bayesdyad.kernels.runtime.native import open_tape
from bayesdyad.kernels.runtime.records import Integer, Number, reader


class Shrinkage(NamedTuple):
    global_scale: Number
    global_nu: Number
    slab: Number
    # As `zero_sum.centre` takes it.
    row_size: Integer


_read_shrinkage = reader(Shrinkage)


@kernel
def _half_student_t(log_value: float, nu: float, scale: float) -> tuple[float, float]:
    """Return the log density of the logarithm, up to a constant, and its slope."""
    square = math.exp(2.0 * log_value) / (nu * scale**2)
    return log_value - 0.5 * (nu + 1.0) * math.log1p(square), 1.0 - (nu + 1.0) * square / (1.0 + square)


@kernel
def _spread(log_spread: float, slab: float) -> float:
    return 1.0 / math.sqrt(math.exp(-2.0 * log_spread) + slab**-2)


@kernel
def fill_values(prior: Shrinkage, free: Array, values: Array) -> None:
    count = len(values)
    for i in range(count):
        values[i] = free[1 + count + i] * _spread(free[0] + free[1 + i], prior.slab)
    centre(values, prior.row_size)


@kernel
def pull_back(prior: Shrinkage, free: Array, by_values: Array, gradient: Array) -> float:
    """Return the log prior up to a constant, and add the gradient of it plus ``by_values @ values``."""
    count = len(by_values)
    by_values = by_values.copy()
    centre(by_values, prior.row_size)
    total, by_global = _half_student_t(free[0], prior.global_nu, prior.global_scale)
    for i in range(count):
        offset = free[1 + count + i]
        spread = _spread(free[0] + free[1 + i], prior.slab)
        by_log_spread = by_values[i] * offset * spread * (1.0 - (spread / prior.slab) ** 2)
        log_local, by_local = _half_student_t(free[1 + i], 1.0, 1.0)
        total += log_local - 0.5 * offset**2
        by_global += by_log_spread
        gradient[1 + i] += by_local + by_log_spread
        gradient[1 + count + i] += by_values[i] * spread - offset
    gradient[0] += by_global
    return total


def stage(step: int, address: int, backward: bool) -> float:
    tape = open_tape(step, address)
    prior = _read_shrinkage(tape.fields)
    if backward:
        return pull_back(prior, tape.inputs, tape.by_outputs, tape.by_inputs)
    fill_values(prior, tape.inputs, tape.outputs)
    return 0.0
