"""Sequential and paired best-worst likelihoods (Marley & Louviere 2005), with their marginals and draws.

With w = exp(u) and v = exp(−u), both pick the worst given the best b with probability v_j / Σ_{k≠b} v_k. They differ
in the best, whose probability is proportional to w_b (sequential) or to w_b Σ_{k≠b} v_k (paired). The latter makes a
pair's probability proportional to exp(u_b − u_j).

A ranking gives a best if its first entry stands alone, and a worst if its last does. A missing answer is summed over.
"""

import math
from typing import NamedTuple

import numpy as np
from numba import uint64

from bayesdyad._typing import Array
from bayesdyad.kernels.layout import BELOW, UNORDERED
from bayesdyad.kernels.likelihoods.ranking_blocks import BLOCK, block_end, fill_worths, take_logs
from bayesdyad.kernels.runtime.jit import kernel, log_add

# An answer's probability can be as small as exp(−4 × this), which must be a normal float.
_PLAIN_RANGE = 150.0
# Kernels pass numpy's booleans: numba would compile a callee again for each literal True or False.
type _Flag = bool | np.bool_


class _Chances(NamedTuple):
    """Log-probabilities for each item of one set."""

    best: Array
    worst: Array
    # log Σ v over the other items, which normalises the worst when this item is the best.
    rest: Array


@kernel
def _log_sum_of_others(values: Array) -> Array:
    """Leave each value out of a log-sum-exp. Subtracting it from the whole would cancel."""
    others = np.empty(len(values))
    before = -np.inf
    for i in range(len(values)):
        others[i] = before
        before = log_add(before, values[i])
    after = -np.inf
    for i in range(len(values) - 1, -1, -1):
        others[i] = log_add(others[i], after)
        after = log_add(after, values[i])
    return others


@kernel
def _normalise(log_masses: Array) -> None:
    top = log_masses.max()
    total = 0.0
    for value in log_masses:
        total += math.exp(value - top)
    log_total = math.log(total)
    for i in range(len(log_masses)):
        log_masses[i] = (log_masses[i] - top) - log_total


@kernel
def _worst_given(log_best: Array, utility: Array, rest: Array) -> Array:
    """Return the log-probability that each item is the worst, under any distribution of the best."""
    return _log_sum_of_others(log_best - rest) - utility


@kernel
def _chances(utility: Array, is_paired: _Flag) -> _Chances:
    if len(utility) == 1:
        return _Chances(np.zeros(1), np.zeros(1), np.zeros(1))
    rest = _log_sum_of_others(-utility)
    best = utility.copy()
    if is_paired:
        best += rest
    _normalise(best)
    return _Chances(best, _worst_given(best, utility, rest), rest)


@kernel
def _in_log_space(utility: Array, links: Array, weight: float, is_paired: _Flag, gradient: Array) -> float:
    """Fill in the gradient of one answer and return its log-probability, for any finite utilities."""
    size = len(utility)
    has_best = size > 1 and links[1] == BELOW
    has_worst = size > 1 and links[size - 1] == BELOW
    if not (has_best or has_worst):
        gradient[:] = 0.0
        return 0.0
    chances = _chances(utility, is_paired)
    # The gradient is that of a whole answer, averaged over what is known of the best and of the worst.
    known_best = np.full(size, -np.inf)
    if has_best:
        logp = chances.best[0]
        known_best[0] = 0.0
        if has_worst:
            logp -= utility[-1] + chances.rest[0]
    else:
        logp = chances.worst[-1]
        for i in range(size - 1):
            known_best[i] = chances.best[i] - chances.rest[i]
        _normalise(known_best)
    worst_after_best = _worst_given(known_best, utility, chances.rest)
    expected_worst = chances.worst if is_paired else worst_after_best
    for i in range(size):
        known_worst = 1.0 * (i == size - 1) if has_worst else math.exp(worst_after_best[i])
        as_best = math.exp(known_best[i]) - math.exp(chances.best[i])
        as_worst = known_worst - math.exp(expected_worst[i])
        gradient[i] = weight * (as_best - as_worst)
    return logp


@kernel
def _best_worst(
    utility: Array, offsets: Array, links: Array, weights: Array, is_paired: _Flag
) -> tuple[Array, Array, Array]:
    count = len(offsets) - 1
    logp = np.empty(count)
    gradient = np.empty(len(utility))
    worth = np.empty(BLOCK)
    inverse = np.empty(BLOCK)
    first = 0
    while first < count:
        last = block_end(offsets, first)
        base = offsets[first]
        width = offsets[last] - base
        if width > len(worth):
            worth = np.empty(width)
            inverse = np.empty(width)
        fill_worths(utility, base, width, _PLAIN_RANGE, worth)
        for j in range(width):
            inverse[j] = 1.0 / worth[j]

        for r in range(first, last):
            start = offsets[uint64(r)]
            size = offsets[uint64(r + 1)] - start
            logp[uint64(r)] = np.nan
            if size < 2 or links[uint64(start + 1)] != BELOW:
                continue
            has_worst = links[uint64(start + size - 1)] == BELOW
            if is_paired and not has_worst:
                continue
            best = start - base
            worths = worth[uint64(best)]
            inverses = 0.0
            for j in range(best + 1, best + size):
                worths += worth[uint64(j)]
                inverses += inverse[uint64(j)]
            # An item's chance of being picked as best is w × per_worth, and as worst v × per_inverse.
            if is_paired:
                inverses += inverse[uint64(best)]
                # The product is at least size², so taking out the pairs of an item with itself does not cancel.
                per_pair = 1.0 / (worths * inverses - size)
                per_worth = inverses * per_pair
                per_inverse = worths * per_pair
                chance = worth[uint64(best)] * inverse[uint64(best + size - 1)] * per_pair
            else:
                per_worth = 1.0 / worths
                per_inverse = has_worst / inverses
                chance = worth[uint64(best)] * per_worth
                if has_worst:
                    chance *= inverse[uint64(best + size - 1)] * per_inverse
                inverse[uint64(best)] = 0.0
            weight = weights[uint64(r)]
            for j in range(best, best + size):
                gradient[uint64(base + j)] = weight * (inverse[uint64(j)] * per_inverse - worth[uint64(j)] * per_worth)
            gradient[uint64(start)] += weight
            gradient[uint64(start + size - 1)] -= weight * has_worst
            logp[uint64(r)] = chance

        if take_logs(logp, first, last):
            for r in range(first, last):
                if math.isnan(logp[r]):
                    own = slice(offsets[r], offsets[r + 1])
                    logp[r] = _in_log_space(utility[own], links[own], weights[r], is_paired, gradient[own])
        first = last
    return logp, gradient, np.zeros((count, 0))


@kernel
def sequential(utility: Array, offsets: Array, links: Array, weights: Array, _: Array) -> tuple[Array, Array, Array]:
    """Return the log-probabilities and gradient of picking the best, and then the worst of the rest."""
    return _best_worst(utility, offsets, links, weights, np.bool_(False))


@kernel
def paired(utility: Array, offsets: Array, links: Array, weights: Array, _: Array) -> tuple[Array, Array, Array]:
    """Return the log-probabilities and gradient of picking the pair that differs most."""
    return _best_worst(utility, offsets, links, weights, np.bool_(True))


@kernel
def pick_probabilities(utility: Array, offsets: Array, is_paired: _Flag) -> tuple[Array, Array]:
    """Return the chances of being picked as best and as worst, from and as (draw, entry)."""
    best = np.empty(utility.shape)
    worst = np.empty(utility.shape)
    for draw in range(len(utility)):
        for r in range(len(offsets) - 1):
            start = offsets[r]
            chances = _chances(utility[draw][start : offsets[r + 1]], is_paired)
            for i in range(len(chances.best)):
                best[draw, start + i] = math.exp(chances.best[i])
                worst[draw, start + i] = math.exp(chances.worst[i])
    return best, worst


@kernel
def pairwise(utility: Array, is_paired: _Flag) -> Array:
    """Return P(i is above j, given that one of them is picked), as (draw, i, j), from (draw, item) utilities."""
    draws, size = utility.shape
    above = np.empty((draws, size, size))
    log_above = np.zeros((size, size))
    for draw in range(draws):
        chances = _chances(utility[draw], is_paired)
        for i in range(size):
            for j in range(size):
                if i != j:
                    # Item i is best or j is worst. Both at once, which this counts twice, is at most half of it.
                    either = log_add(chances.best[i], chances.worst[j])
                    both = chances.best[i] - utility[draw, j] - chances.rest[i]
                    log_above[i, j] = either + math.log1p(-math.exp(both - either))
        for i in range(size):
            for j in range(size):
                above[draw, i, j] = 1.0 / (1.0 + math.exp(log_above[j, i] - log_above[i, j]))
    return above


@kernel
def draw_best_worst(utility: Array, offsets: Array, is_paired: Array, gumbels: Array) -> tuple[Array, Array]:
    """Turn two Gumbel variates for each entry into answers: the entries with the best first, and their links."""
    order = np.arange(len(utility))
    links = np.full(len(utility), BELOW, np.int8)
    for r in range(len(offsets) - 1):
        start = offsets[r]
        stop = offsets[r + 1]
        if stop - start < 2:
            continue
        log_best = _chances(utility[start:stop], is_paired[0]).best
        best = start
        for i in range(start, stop):
            if log_best[i - start] + gumbels[i, 0] > log_best[best - start] + gumbels[best, 0]:
                best = i
        order[start], order[best] = order[best], order[start]
        worst = stop - 1
        for i in range(start + 1, stop):
            if gumbels[i, 1] - utility[order[i]] > gumbels[worst, 1] - utility[order[worst]]:
                worst = i
        order[stop - 1], order[worst] = order[worst], order[stop - 1]
        links[start + 2 : stop - 1] = UNORDERED
    return order, links
