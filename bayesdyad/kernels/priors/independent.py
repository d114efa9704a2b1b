"""Independent values with a normal, Student-t, Laplace or log-normal prior, perhaps between bounds.

A bounded value is its free coordinate z clipped smoothly: lower + w softplus(a) − w softplus(b), with
a = (z − lower) / w and b = (z − upper) / w. Unlike a logarithm this is straight away from the bounds, so a posterior
that is normal there stays normal. A log-normal value is exp(z). A heavy tail is drawn in: with d = z − location,
the value is z + d⁵ / (5 c⁴), which is straight in the middle and leaves z close to normal.
"""

import math
from typing import NamedTuple

import numpy as np

from bayesdyad._typing import Array
from bayesdyad.kernels.priors.zero_sum import centre
from bayesdyad.kernels.runtime.jit import kernel, log_add
from bayesdyad.kernels.runtime.native import open_tape
from bayesdyad.kernels.runtime.records import Floats, Integer, reader

NORMAL = 0
STUDENT_T = 1
LAPLACE = 2
LOG_NORMAL = 3


class Laws(NamedTuple):
    """Each array has an element for each value."""

    kind: Integer
    location: Floats
    scale: Floats
    # Student's degrees of freedom; or for Laplace, the half-width in scales over which its peak is rounded.
    shape: Floats
    lower: Floats
    upper: Floats
    # The w above.
    softness: Floats
    # The c above, which is infinite for a light tail or a bounded value.
    reach: Floats
    # As `zero_sum.centre` takes it.
    row_size: Integer


_read_laws = reader(Laws)


@kernel
def _transform(laws: Laws, i: int, free: float) -> tuple[float, float, float]:
    """Return the value, the logarithm of its slope in the free coordinate, and that logarithm's own slope."""
    if laws.kind == LOG_NORMAL:
        return math.exp(free), free, 1.0
    if laws.reach[i] < np.inf:
        distance = free - laws.location[i]
        stretch = (distance / laws.reach[i]) ** 4
        bend = 4.0 * distance**3 / laws.reach[i] ** 4 / (1.0 + stretch)
        return free + 0.2 * distance * stretch, math.log1p(stretch), bend
    softness = laws.softness[i]
    value = free
    log_slope = 0.0
    bend = 0.0
    if laws.lower[i] > -np.inf:
        a = (free - laws.lower[i]) / softness
        softplus = log_add(0.0, a)
        value = laws.lower[i] + softness * softplus
        log_slope += a - softplus
        bend += math.exp(-softplus) / softness
    if laws.upper[i] < np.inf:
        b = (free - laws.upper[i]) / softness
        softplus = log_add(0.0, b)
        value = min(value - softness * softplus, laws.upper[i])
        log_slope += math.log1p(-math.exp((laws.lower[i] - laws.upper[i]) / softness)) - softplus
        bend -= math.exp(b - softplus) / softness
    return value, log_slope, bend


@kernel
def transform(laws: Laws, free: Array, values: Array, slopes: Array) -> None:
    """Fill in the uncentred values and their slopes, for any number of points laid end to end."""
    for position in range(len(free)):
        values[position], log_slope, _ = _transform(laws, position % len(laws.scale), free[position])
        slopes[position] = math.exp(log_slope)


@kernel
def pull_back(laws: Laws, free: Array, by_values: Array, jacobian: float, gradient: Array) -> float:
    """Return the log prior up to a constant, and add the gradient of it plus ``by_values @ values``."""
    by_values = by_values.copy()
    centre(by_values, laws.row_size)
    total = 0.0
    for i in range(len(free)):
        value, log_slope, bend = _transform(laws, i, free[i])
        slope = math.exp(log_slope)
        total += jacobian * log_slope
        gradient[i] += jacobian * bend + by_values[i] * slope
        if laws.kind == LOG_NORMAL:
            distance = (free[i] - laws.location[i]) / laws.scale[i]
            total -= 0.5 * distance**2 + free[i]
            gradient[i] -= distance / laws.scale[i] + 1.0
            continue
        distance = (value - laws.location[i]) / laws.scale[i]
        shape = laws.shape[i]
        if laws.kind == NORMAL:
            total -= 0.5 * distance**2
            pull = distance
        elif laws.kind == STUDENT_T:
            total -= 0.5 * (shape + 1.0) * math.log1p(distance**2 / shape)
            pull = (shape + 1.0) * distance / (shape + distance**2)
        else:
            length = math.sqrt(distance**2 + shape**2)
            total -= length
            pull = distance / max(length, 1e-300)
        gradient[i] -= pull * slope / laws.scale[i]
    return total


def stage(step: int, address: int, backward: bool) -> float:
    tape = open_tape(step, address)
    laws = _read_laws(tape.fields)
    if backward:
        return pull_back(laws, tape.inputs, tape.by_outputs, 1.0, tape.by_inputs)
    for i in range(len(tape.inputs)):
        tape.outputs[i] = _transform(laws, i, tape.inputs[i])[0]
    centre(tape.outputs, laws.row_size)
    return 0.0
