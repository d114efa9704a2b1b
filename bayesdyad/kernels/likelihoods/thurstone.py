"""Thurstone's model: items are ranked by utility plus independent standard normal noise.

A pair ties if its noisy utilities differ by less than `margin`, as in TrueSkill. Larger sets have no ties.
"""

import math
from typing import NamedTuple

import numpy as np

from bayesdyad._typing import Array
from bayesdyad.kernels.conversions import sort_within
from bayesdyad.kernels.layout import TIED, UNORDERED
from bayesdyad.kernels.likelihoods.normal import compute_cdf, compute_density, compute_log_cdf
from bayesdyad.kernels.likelihoods.order_integral import integrate_choice, integrate_order
from bayesdyad.kernels.likelihoods.plackett_luce import last_stage
from bayesdyad.kernels.likelihoods.stages import finish_stage
from bayesdyad.kernels.runtime.jit import kernel, reducing_kernel
from bayesdyad.kernels.runtime.native import open_tape
from bayesdyad.kernels.runtime.records import Floats, Links, Offsets, reader

# The margin where its parameter, the logarithm of a factor on it, is zero. Two equal items then tie 28% of the time.
MEDIAN_MARGIN = 0.5
# The standard deviation of the difference of two items' noise.
PAIR_SD = math.sqrt(2.0)
# The largest noisy utility is within this distance of the largest utility, except with probability 1e-12 for each item.
_RADIUS = 7.0


class Observed(NamedTuple):
    offsets: Offsets
    links: Links
    weights: Floats


_read_observed = reader(Observed)


@kernel
def _compute_pair_logp(difference: float, link: int, margin: float) -> tuple[float, float, float]:
    """Return the log-probability of a win or a tie, and its derivatives in `difference` and `margin`."""
    if link == UNORDERED:
        return 0.0, 0.0, 0.0
    if link != TIED:
        logp, slope = compute_log_cdf((difference - margin) / PAIR_SD)
        return logp, slope / PAIR_SD, -slope / PAIR_SD
    log_upper, upper_slope = compute_log_cdf((margin - abs(difference)) / PAIR_SD)
    log_lower, lower_slope = compute_log_cdf((-margin - abs(difference)) / PAIR_SD)
    fraction = -math.expm1(log_lower - log_upper)
    upper_slope /= fraction * PAIR_SD
    lower_slope *= (1.0 - fraction) / (fraction * PAIR_SD)
    return log_upper + math.log(fraction), np.sign(difference) * (lower_slope - upper_slope), upper_slope + lower_slope


@kernel
def compute_logp(
    utility: Array, offsets: Array, links: Array, weights: Array, margin: Array
) -> tuple[Array, Array, Array]:
    """Return the log-probabilities, the gradient of their weighted sum, and each one's weighted gradient in `margin`.

    `margin` has one element, or none for a model without ties.
    """
    logp = np.zeros(len(offsets) - 1)
    grad_utility = np.zeros(len(utility))
    grad_margin = np.zeros((len(logp), len(margin)))
    pair_margin = margin.sum()
    values = np.empty(len(utility))
    gradient = np.empty(len(utility))
    for r in range(len(logp)):
        start, stop = offsets[r], offsets[r + 1]
        ordered_count = last_stage(links, start, stop) - start
        if stop - start == 2:
            difference = utility[start] - utility[start + 1]
            logp[r], slope, margin_slope = _compute_pair_logp(difference, links[start + 1], pair_margin)
            grad_utility[start] = weights[r] * slope
            grad_utility[start + 1] = -weights[r] * slope
            for k in range(len(margin)):
                grad_margin[r, k] = weights[r] * margin_slope
        elif not math.isfinite(utility[start:stop].sum()):
            logp[r] = np.nan
        elif ordered_count == 1:
            logp[r] = integrate_choice(utility[start:stop], gradient)
            for k in range(stop - start):
                grad_utility[start + k] = weights[r] * gradient[k]
        elif ordered_count > 1:
            keys = -utility[start:stop]
            keys[:ordered_count] = -np.inf
            order = sort_within(keys, np.array([0, stop - start]))
            for k in range(len(order)):
                values[k] = utility[start + order[k]]
            logp[r] = integrate_order(values[: len(order)], ordered_count, gradient)
            for k in range(len(order)):
                grad_utility[start + order[k]] = weights[r] * gradient[k]
    return logp, grad_utility, grad_margin


@kernel
def compute_logp_from_log_factor(utility: Array, log_factor: Array, observed: Observed) -> tuple[Array, Array, Array]:
    """Do as `compute_logp` does, with a margin of MEDIAN_MARGIN × exp(log_factor)."""
    margin = MEDIAN_MARGIN * np.exp(log_factor)
    logp, grad_utility, grad_margin = compute_logp(utility, observed.offsets, observed.links, observed.weights, margin)
    return logp, grad_utility, margin * grad_margin.sum()


def run_stage(step: int, address: int, backward: bool) -> float:
    if not backward:
        return 0.0
    tape = open_tape(step, address)
    observed = _read_observed(tape.fields)
    count = len(tape.inputs) - len(observed.links)
    logp, grad_utility, grad_factor = compute_logp_from_log_factor(tape.inputs[count:], tape.inputs[:count], observed)
    return finish_stage(tape.by_inputs, logp, observed.weights, grad_utility, grad_factor)


@reducing_kernel
def _fill_choice(utility: Array, probabilities: Array) -> float:
    """Write each item's probability of coming first, by the trapezoid rule. Return the expected maximum."""
    # The maximum has a scale of about 1 / √(2 log n), and this step leaves an error near 1e-10.
    step = 0.45 / math.sqrt(2.0 * math.log(1 + len(utility)))
    node_count = int(2 * _RADIUS / step) + 1
    top = utility.max()
    joint_cdf = np.full(node_count, step)
    hazards = np.empty((len(utility), node_count))
    for j in range(len(utility)):
        start = top - utility[j] - _RADIUS
        for i in range(node_count):
            cdf = compute_cdf(start + step * i)
            joint_cdf[i] *= cdf
            hazards[j, i] = compute_density(start + step * i) / cdf
    total = moment = 0.0
    for j in range(len(utility)):
        probability = 0.0
        for i in range(node_count):
            probability += hazards[j, i] * joint_cdf[i]
            moment += hazards[j, i] * joint_cdf[i] * (step * i - _RADIUS)
        probabilities[j] = probability
        total += probability
    probabilities /= total
    return top + moment / total


@kernel
def compute_first_choices(utility: Array, offsets: Array) -> tuple[Array, Array]:
    """Return (draw, entry) probabilities of coming first without ties, and (draw, set) expected maxima."""
    probabilities = np.empty(utility.shape)
    maxima = np.empty((len(utility), len(offsets) - 1))
    for draw in range(len(utility)):
        for r in range(len(offsets) - 1):
            entries = slice(offsets[r], offsets[r + 1])
            maxima[draw, r] = _fill_choice(utility[draw][entries], probabilities[draw][entries])
    return probabilities, maxima


@reducing_kernel
def compute_expected_ranks(utility: Array, offsets: Array) -> Array:
    """Return each entry's expected rank without ties, averaged over the draws in (draw, entry) utilities."""
    ranks = np.zeros(utility.shape[1])
    for draw in range(len(utility)):
        for r in range(len(offsets) - 1):
            values = utility[draw][offsets[r] : offsets[r + 1]]
            for i in range(len(values)):
                rank = 0.5  # The item's comparison with itself adds the other half.
                for j in range(len(values)):
                    rank += compute_cdf((values[j] - values[i]) / PAIR_SD)
                ranks[offsets[r] + i] += rank
    return ranks / len(utility)


@kernel
def rank_with_margin(noisy_utility: Array, offsets: Array, margin: Array) -> tuple[Array, Array]:
    """Return the entries in descending order, and links that tie each pair that differs by less than `margin`."""
    order = sort_within(-noisy_utility, offsets)
    links = np.zeros(len(order), np.int8)
    pair_margin = margin.sum()
    for r in range(len(offsets) - 1):
        start = offsets[r]
        if offsets[r + 1] - start == 2 and abs(noisy_utility[start] - noisy_utility[start + 1]) < pair_margin:
            order[start], order[start + 1] = start, start + 1
            links[start + 1] = TIED
    return order, links
