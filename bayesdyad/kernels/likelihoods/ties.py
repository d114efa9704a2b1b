"""The Davidson-Luce likelihood of rankings with ties (Firth, Kosmidis & Turner 2019), and draws from it.

At each stage a group C is chosen from the remaining set A with probability δ_|C| exp(mean of u over C) / Z(A), where
Z(A) = Σ_k δ_k e_k(exp(u_i / k), i ∈ A) and e_k is the elementary symmetric polynomial. ``log_delta[k]`` is −inf for
a size that cannot occur, and 0 at k = 1.
"""

import math

import numpy as np

from bayesdyad._typing import Array
from bayesdyad.kernels.layout import BELOW, TIED, UNORDERED
from bayesdyad.kernels.likelihoods.plackett_luce import last_stage
from bayesdyad.kernels.runtime.jit import kernel, log_add, vector_exp, vector_log

# Utilities are measured from a reference, which moves up when one exceeds it by this much.
_HEADROOM = 20.0
# Past this half gap the weaker of a pair, and a tie, add nothing to the normaliser. Its square is still a normal float.
_WIDEST_HALF_GAP = 350.0


@kernel
def _tie_sizes(log_delta: Array) -> Array:
    return np.array([size for size in range(1, len(log_delta)) if log_delta[size] > -np.inf])


@kernel
def _longest(offsets: Array) -> int:
    longest = 0
    for r in range(len(offsets) - 1):
        longest = max(longest, offsets[r + 1] - offsets[r])
    return longest


@kernel
def _are_pairs(offsets: Array) -> bool:
    others = 0
    for r in range(len(offsets)):
        others += offsets[r] != 2 * r
    return others == 0


@kernel
def _pairs_with_ties(
    utility: Array, links: Array, weights: Array, log_delta: Array, shifts: Array | None
) -> tuple[Array, Array, Array]:
    """Do as `with_ties` does, for pairs, in a form that vectorises. This is Davidson's (1970) model."""
    count = len(weights)
    logp = np.empty(count)
    gradient = np.empty(2 * count)
    by_tie = np.empty(count)
    log_prevalence = log_typical = log_delta[2] - log_delta[1]
    prevalence = math.exp(log_prevalence)
    for r in range(count):
        if shifts is not None:  # numba settles this as it compiles.
            log_prevalence = max(min(log_typical + shifts[r], 690.0), -690.0)
            prevalence = vector_exp(log_prevalence)
        half_gap = 0.5 * (utility[2 * r] - utility[2 * r + 1])
        is_tie = links[2 * r + 1] == TIED
        is_seen = 1.0 * (links[2 * r + 1] != UNORDERED)
        # Masses are relative to a win by the stronger item.
        root = vector_exp(-min(abs(half_gap), _WIDEST_HALF_GAP))
        normaliser = 1.0 + root * (root + prevalence)
        share = 1.0 / normaliser
        log_mass = (log_prevalence if is_tie else half_gap) - abs(half_gap)
        logp[r] = is_seen * (log_mass - vector_log(normaliser))
        weight = is_seen * weights[r]
        expected_margin = math.copysign((1.0 - root * root) * share, half_gap)
        slope = 0.5 * weight * (1.0 - is_tie - expected_margin)
        gradient[2 * r] = slope
        gradient[2 * r + 1] = -slope
        by_tie[r] = weight * (is_tie - prevalence * root * share)
    delta_gradient = np.zeros((count, len(log_delta)))
    for r in range(count):
        delta_gradient[r, 1] = -by_tie[r]
        delta_gradient[r, 2] = by_tie[r]
    return logp, gradient, delta_gradient


@kernel
def with_ties(
    utility: Array, offsets: Array, links: Array, weights: Array, log_delta: Array
) -> tuple[Array, Array, Array]:
    """Return the log-probabilities and gradients of rankings with ties, in time (entries × sum of tie sizes)."""
    return with_shifted_ties(utility, offsets, links, weights, log_delta, None)


@kernel
def with_shifted_ties(
    utility: Array, offsets: Array, links: Array, weights: Array, typical: Array, shifts: Array | None
) -> tuple[Array, Array, Array]:
    """Do as `with_ties` does, with each ranking's shift added to the `typical` log δ of every size of tie."""
    if len(typical) > 2 and 2 * len(weights) == len(utility) and _are_pairs(offsets):
        return _pairs_with_ties(utility, links, weights, typical, shifts)
    log_delta = typical.copy()
    count, longest = len(offsets) - 1, _longest(offsets)
    logp, gradient, delta_gradient = np.zeros(count), np.zeros(len(utility)), np.zeros((count, len(log_delta)))
    sizes, delta = _tie_sizes(log_delta), np.exp(log_delta)
    # Row m holds, for each tie size in turn, e_0 … e_size of the entries below place m.
    below = np.empty((longest, sizes.sum() + len(sizes)))
    current = np.empty(below.shape[1])
    roots, complete = np.empty((longest, len(sizes))), np.empty((longest, len(sizes)))
    rises, normalisers = np.empty(longest), np.empty(longest)

    for r in range(count):
        start, stop = offsets[r], offsets[r + 1]
        if stop - start < 2:
            continue
        if shifts is not None:
            for size in sizes[1:]:
                log_delta[size] = typical[size] + shifts[r]
                delta[size] = math.exp(log_delta[size])
        end = last_stage(links, start, stop) if links[stop - 1] == UNORDERED else stop
        column = 0
        for size in sizes:
            for j in range(size + 1):
                current[column + j] = 1.0 if j == 0 else 0.0
            column += size + 1
        reference, group_end, total = utility[stop - 1], stop, 0.0
        for i in range(stop - 1, start - 1, -1):
            m = i - start
            rises[m] = 0.0
            if utility[i] > reference + _HEADROOM:
                rises[m], reference = utility[i] - reference, utility[i]
            column, normaliser = 0, 0.0
            for s in range(len(sizes)):
                size = sizes[s]
                if rises[m] > 0.0:
                    for j in range(1, size + 1):
                        current[column + j] *= math.exp(-rises[m] * j / size)
                root = roots[m, s] = math.exp((utility[i] - reference) / size)
                for j in range(size, 0, -1):
                    below[m, column + j - 1] = current[column + j - 1]
                    current[column + j] += root * current[column + j - 1]
                complete[m, s] = delta[size] * current[column + size]
                normaliser += complete[m, s]
                column += size + 1
            normalisers[m] = np.inf  # No choice is made here, unless a group starts.
            if links[i] == BELOW:
                if i < end:
                    size, normalisers[m] = group_end - i, normaliser
                    if size < len(log_delta):
                        total += log_delta[size] - math.log(normaliser)
                        delta_gradient[r, size] += weights[r]
                    else:
                        total = -np.inf
                    for member in range(i, group_end):
                        total += (utility[member] - reference) / size
                        gradient[member] = weights[r] / size
                group_end = i
        logp[r] = total

        # The same recursion in reverse; `current` now holds the slope of Σ log Z in each polynomial.
        current[:] = 0.0
        for m in range(stop - start):
            column, share = 0, weights[r] / normalisers[m]
            for s in range(len(sizes)):
                size = sizes[s]
                current[column + size] += share * delta[size]
                delta_gradient[r, size] -= share * complete[m, s]
                slope = 0.0
                for j in range(1, size + 1):
                    slope += current[column + j] * below[m, column + j - 1]
                    current[column + j - 1] += roots[m, s] * current[column + j]
                gradient[start + m] -= slope * roots[m, s] / size
                if rises[m] > 0.0:
                    for j in range(1, size + 1):
                        current[column + j] *= math.exp(-rises[m] * j / size)
                column += size + 1
    return logp, gradient, delta_gradient


@kernel
def _log_polynomials(utility: Array, size: int) -> Array:
    """Return log e_j(exp(u_l / size), l ≥ i) for every i and every j ≤ size."""
    table = np.full((len(utility) + 1, size + 1), -np.inf)
    table[:, 0] = 0.0
    for i in range(len(utility) - 1, -1, -1):
        for j in range(1, size + 1):
            table[i, j] = log_add(table[i + 1, j], utility[i] / size + table[i + 1, j - 1])
    return table


@kernel
def _pick(log_masses: Array, uniform: float) -> int:
    cumulative = np.cumsum(np.exp(log_masses - log_masses.max()))
    index = 0
    while index < len(cumulative) - 1 and cumulative[index] <= uniform * cumulative[-1]:
        index += 1
    return index


@kernel
def draw_with_ties(utility: Array, offsets: Array, log_delta: Array, uniforms: Array) -> tuple[Array, Array]:
    """Turn two uniforms for each entry into rankings with ties: the entries in drawn order, and their links."""
    return draw_with_shifted_ties(utility, offsets, log_delta, np.zeros(len(offsets) - 1), uniforms)


@kernel
def draw_with_shifted_ties(
    utility: Array, offsets: Array, log_delta: Array, shifts: Array, uniforms: Array
) -> tuple[Array, Array]:
    order, links = np.arange(len(utility)), np.full(len(utility), TIED, np.int8)
    sizes = _tie_sizes(log_delta)
    masses = np.empty(len(sizes))
    for r in range(len(offsets) - 1):
        place, stop = offsets[r], offsets[r + 1]
        while place < stop:
            rest = utility[order[place:stop]]
            for s in range(len(sizes)):
                masses[s] = log_delta[sizes[s]] + _log_polynomials(rest, sizes[s])[0, sizes[s]]
            masses[1:] += shifts[r]
            size = sizes[_pick(masses, uniforms[place, 0])]
            table = _log_polynomials(rest, size)
            links[place], first = BELOW, 0
            for member in range(size):
                # The next member is the first one after `first` that the group includes.
                first += _pick(rest[first:] / size + table[first + 1 :, size - member - 1], uniforms[place + member, 1])
                order[place + member], order[place + first] = order[place + first], order[place + member]
                first += 1
            place += size
    return order, links
