"""The cumulative logit likelihood of paired comparisons with grades (Agresti 1992).

The first item's lead in utility, plus logistic noise, falls between the cutpoints ±c_1 < ±c_2 < …: within ±c_1 for a
tie, and from c_k to c_(k+1) for a win of grade k. With K cutpoints a pair's answer is coded as 0 for a tie, 1 to K for
the first item's grade, K + 1 for its win by an unknown grade, and K + 2 if nothing was seen.
"""

import math
from typing import NamedTuple

import numpy as np

from bayesdyad._typing import Array
from bayesdyad.kernels.likelihoods.stages import finish_stage
from bayesdyad.kernels.runtime.jit import kernel, vector_exp, vector_log
from bayesdyad.kernels.runtime.native import open_tape
from bayesdyad.kernels.runtime.records import Floats, Indices, reader

# Within this lead no odds leave the range of a float. Past it, the log-probability is linear or flat.
_PLAIN_RANGE = 300.0


class Observed(NamedTuple):
    answers: Indices
    weights: Floats
    # Each step up to a cutpoint, where its parameter is zero. With no ties the first is 0, and has no parameter.
    typical_steps: Floats


_read_observed = reader(Observed)


@kernel
def _intervals(cutpoints: Array) -> tuple[Array, Array]:
    """Return the lower and the upper end for each answer."""
    count = len(cutpoints)
    lower = np.full(count + 3, -np.inf)
    upper = np.full(count + 3, np.inf)
    lower[0] = -cutpoints[0]
    lower[count + 1] = cutpoints[0]
    for k in range(count):
        lower[k + 1] = upper[k] = cutpoints[k]
    return lower, upper


@kernel
def graded(utility: Array, answers: Array, weights: Array, cutpoints: Array) -> tuple[Array, Array, Array]:
    """Return the log-probabilities, and the gradients of their weighted sum in the utilities and the cutpoints."""
    lower, upper = _intervals(cutpoints)
    # The chance of an interval is σ(lead − lower) σ(upper − lead) (1 − exp(lower − upper)).
    lower_odds = np.exp(lower)
    upper_odds = np.exp(-upper)
    widths = -np.expm1(lower - upper)
    count = len(answers)
    under = np.empty(count)
    over = np.empty(count)
    logp = np.empty(count)
    for r in range(count):
        under[r] = lower_odds[answers[r]]
        over[r] = upper_odds[answers[r]]
        logp[r] = widths[answers[r]]
    gradient = np.empty(2 * count)
    for r in range(count):  # With the look-ups done, this vectorises.
        lead = utility[2 * r] - utility[2 * r + 1]
        clipped = max(min(lead, _PLAIN_RANGE), -_PLAIN_RANGE)
        odds = vector_exp(clipped)
        above_lower = odds / (odds + under[r])
        below_upper = 1.0 / (1.0 + odds * over[r])
        slope = below_upper - above_lower
        logp[r] = vector_log(above_lower * below_upper * logp[r]) + slope * (lead - clipped)
        gradient[2 * r] = weights[r] * slope
        gradient[2 * r + 1] = -weights[r] * slope
        under[r] = weights[r] * (above_lower - 1.0)
        over[r] = weights[r] * (1.0 - below_upper)
    by_lower = np.zeros(len(lower))
    by_upper = np.zeros(len(lower))
    totals = np.zeros(len(lower))
    for r in range(count):
        by_lower[answers[r]] += under[r]
        by_upper[answers[r]] += over[r]
        totals[answers[r]] += weights[r]
    for answer in range(len(lower)):
        if totals[answer] != 0:
            by_width = totals[answer] / math.expm1(upper[answer] - lower[answer])
            by_lower[answer] -= by_width
            by_upper[answer] += by_width
    grades = len(cutpoints)
    by_cutpoint = by_lower[1 : grades + 1] + by_upper[:grades]
    by_cutpoint[0] += by_lower[grades + 1] - by_lower[0]
    return logp, gradient, by_cutpoint


@kernel
def graded_by_steps(utility: Array, log_factors: Array, seen: Observed) -> tuple[Array, Array, Array]:
    """Do as `graded` does, with a parameter for the logarithm of each step's ratio to its typical size."""
    steps = seen.typical_steps.copy()
    fixed = len(steps) - len(log_factors)
    for k in range(len(log_factors)):
        steps[fixed + k] *= math.exp(log_factors[k])
    logp, gradient, by_cutpoint = graded(utility, seen.answers, seen.weights, np.cumsum(steps))
    by_factor = np.empty(len(log_factors))
    by_step = 0.0
    for k in range(len(steps) - 1, fixed - 1, -1):
        by_step += by_cutpoint[k]
        by_factor[k - fixed] = by_step * steps[k]
    return logp, gradient, by_factor


def stage(step: int, address: int, backward: bool) -> float:
    if not backward:
        return 0.0
    tape = open_tape(step, address)
    seen = _read_observed(tape.fields)
    count = len(tape.inputs) - 2 * len(seen.answers)
    logp, gradient, by_factor = graded_by_steps(tape.inputs[count:], tape.inputs[:count], seen)
    return finish_stage(tape.by_inputs, logp, seen.weights, gradient, by_factor)
