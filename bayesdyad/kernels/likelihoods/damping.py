"""Plackett-Luce rankings whose later places are noisier (Henery 1981; Benter 1994).

Place m goes to item i of those that remain with a probability proportional to exp(γ_m u_i). ``log_damping`` holds
log γ by place, and its last value serves for any place after those.
"""

import math
from typing import NamedTuple

import numpy as np

from bayesdyad._typing import Array
from bayesdyad.kernels.likelihoods.plackett_luce import last_stage
from bayesdyad.kernels.likelihoods.successive_choices import add_marginals, invert_cdf, list_members
from bayesdyad.kernels.runtime.jit import kernel, reducing_kernel, vector_exp
from bayesdyad.kernels.runtime.native import open_tape
from bayesdyad.kernels.runtime.records import Floats, Links, Matrix, Offsets, reader


class Observed(NamedTuple):
    offsets: Offsets
    links: Links
    weights: Floats
    # From the parameters to log γ by place.
    basis: Matrix


_read_observed = reader(Observed)


@kernel
def _factor(log_damping: Array, place: int) -> float:
    return math.exp(log_damping[min(place, len(log_damping) - 1)])


@reducing_kernel
def _fill_chances(utility: Array, factor: float, chances: Array) -> float:
    """Fill in each item's chance of being chosen, and return the logarithm of the first one's."""
    top = utility[0]
    for i in range(len(utility)):
        top = max(top, utility[i])
    total = 0.0
    for i in range(len(utility)):
        chances[i] = vector_exp(max(factor * (utility[i] - top), -690.0))
        total += chances[i]
    share = 1.0 / total
    for i in range(len(utility)):
        chances[i] *= share
    return factor * (utility[0] - top) - math.log(total)


@reducing_kernel
def damped(
    utility: Array, offsets: Array, links: Array, weights: Array, log_damping: Array
) -> tuple[Array, Array, Array]:
    """Return the log-probabilities of rankings and top-k lists, the gradient, and each one's gradient in log γ."""
    count = len(offsets) - 1
    logp = np.zeros(count)
    gradient = np.zeros(len(utility))
    by_place = np.zeros((count, len(log_damping)))
    chances = np.empty(len(utility))
    for r in range(count):
        start = offsets[r]
        stop = offsets[r + 1]
        for first in range(start, last_stage(links, start, stop)):
            factor = _factor(log_damping, first - start)
            rest = utility[first:stop]
            by_rest = gradient[first:stop]
            logp[r] += _fill_chances(rest, factor, chances)
            pull = weights[r] * factor
            lead = 0.0
            for i in range(len(rest)):
                lead += chances[i] * (rest[0] - rest[i])
                by_rest[i] -= pull * chances[i]
            by_rest[0] += pull
            by_place[r, min(first - start, len(log_damping) - 1)] += pull * lead
    return logp, gradient, by_place


def stage(step: int, address: int, backward: bool) -> float:
    if not backward:
        return 0.0
    tape = open_tape(step, address)
    offsets, links, weights, basis = _read_observed(tape.fields)
    places, count = basis.shape
    log_damping = np.zeros(places)
    for place in range(places):
        for k in range(count):
            log_damping[place] += basis[place, k] * tape.inputs[k]
    logp, gradient, by_place = damped(tape.inputs[count:], offsets, links, weights, log_damping)
    total = 0.0
    for r in range(len(logp)):
        total += logp[r] * weights[r]
        for place in range(places):
            for k in range(count):
                tape.by_inputs[k] += basis[place, k] * by_place[r, place]
    for i in range(len(gradient)):
        tape.by_inputs[count + i] += gradient[i]
    return total


@kernel
def draw_damped(utility: Array, offsets: Array, log_damping: Array, uniforms: Array) -> Array:
    """Turn a uniform for each entry into the entries in a drawn order."""
    order = np.arange(len(utility))
    values = utility.copy()
    chances = np.empty(len(utility))
    for r in range(len(offsets) - 1):
        stop = offsets[r + 1]
        for first in range(offsets[r], stop - 1):
            _fill_chances(values[first:stop], _factor(log_damping, first - offsets[r]), chances)
            chosen = first + invert_cdf(chances[: stop - first], uniforms[first])
            order[first], order[chosen] = order[chosen], order[first]
            values[first], values[chosen] = values[chosen], values[first]
    return order


@kernel
def exact_marginals(utility: Array, log_damping: Array) -> tuple[Array, Array]:
    """Return the (draw, item, rank) and (draw, item, opponent) probabilities, summed over the sets that can lead."""
    draws, size = utility.shape
    by_rank = np.zeros((draws, size, size))
    above = np.zeros((draws, size, size))
    members = np.empty(size, np.int64)
    remaining = np.empty(size)
    probabilities = np.empty((1 << size, size))
    for draw in range(draws):
        for subset in range(1, 1 << size):
            count = list_members(subset, members)
            for k in range(count):
                remaining[k] = utility[draw, members[k]]
            _fill_chances(remaining[:count], _factor(log_damping[draw], size - count), probabilities[subset])
        add_marginals(probabilities, by_rank[draw], above[draw])
    return by_rank, above
