"""Sums over all orderings, as paths through the lattice of subsets, in O(2ⁿ n).

A subset is a bit mask. Placing item i last in S scores ``utility[i] * gain``, where the gain is f(S) − f(S∖i) for a
`table` of f over the subsets, or ``table[S, i]`` for a table with two axes.
"""

import math

import numpy as np
from numba import uint64

from bayesdyad._typing import Array
from bayesdyad.kernels.runtime.bits import leading_zeros, trailing_zeros
from bayesdyad.kernels.runtime.jit import kernel, vector_exp


@kernel
def _gain(table: Array, subset: int, item: int) -> float:
    if table.ndim == 2:
        return table[uint64(subset), uint64(item)]
    return table[uint64(subset)] - table[uint64(subset ^ (1 << item))]


@kernel
def _share(log_share: float) -> float:
    return vector_exp(log_share if log_share > -690.0 else -690.0)


@kernel
def subset_sums(utility: Array, table: Array) -> Array:
    """Return, for each subset, the log of the sum over its orderings. The last is the log normaliser."""
    sums, terms = np.zeros(1 << len(utility)), np.empty(len(utility))
    for subset in range(1, len(sums)):
        rest, count, top = subset, 0, -np.inf
        while rest:
            item = trailing_zeros(rest)
            rest &= rest - 1
            term = sums[uint64(subset ^ (1 << item))] + utility[uint64(item)] * _gain(table, subset, item)
            terms[uint64(count)], top = term, term if term > top else top
            count += 1
        total = 0.0
        for j in range(count):
            total += _share(terms[uint64(j)] - top)
        sums[subset] = top + math.log(total)
    return sums


@kernel
def _chance_last(utility: Array, table: Array, sums: Array, subset: int, item: int) -> float:
    """Return the chance that the item comes last, given that the subset comes first."""
    score = utility[uint64(item)] * _gain(table, subset, item)
    return _share(sums[uint64(subset ^ (1 << item))] + score - sums[uint64(subset)])


@kernel
def log_sum_and_gains(utility: Array, table: Array) -> tuple[float, Array]:
    """Return the log normaliser, and its gradient in the utilities.

    Each step is weighed against the best path into its subset. No weight is then above 1, and no sum below 1, so one
    vectorised exp for each step serves both passes.
    """
    size = len(utility)
    sums, weights, edge = np.zeros(1 << size), np.empty(size << size >> 1), 0
    for subset in range(1, len(sums)):
        rest, first, top = subset, edge, -np.inf
        while rest:
            item = trailing_zeros(rest)
            rest &= rest - 1
            term = sums[uint64(subset ^ (1 << item))] + utility[uint64(item)] * _gain(table, subset, item)
            weights[uint64(edge)], top = term, term if term > top else top
            edge += 1
        sums[subset] = top
        while first < edge:
            weights[uint64(first)] -= top
            first += 1
    for step in range(len(weights)):
        weights[step] = _share(weights[step])
    best, sums[0], edge = sums[-1], 1.0, 0
    for subset in range(1, len(sums)):
        rest, total = subset, 0.0
        while rest:
            total += weights[uint64(edge)] * sums[uint64(subset ^ (rest & -rest))]
            rest &= rest - 1
            edge += 1
        sums[subset] = total
    onward, gains = np.zeros(len(sums)), np.zeros(size)
    onward[-1] = 1.0 / sums[-1]
    for subset in range(len(sums) - 1, 0, -1):
        rest, mass = subset, onward[subset]
        while rest:
            item = 63 - leading_zeros(rest)
            rest ^= 1 << item
            edge -= 1
            before, flow = uint64(subset ^ (1 << item)), mass * weights[uint64(edge)]
            onward[before] += flow
            gains[uint64(item)] += flow * sums[before] * _gain(table, subset, item)
    return best + math.log(sums[-1]), gains


@kernel
def marginals(utility: Array, table: Array, with_pairs: bool) -> tuple[Array, Array]:
    """Return (item, place) probabilities and, if asked, the (item, opponent) probabilities of coming first."""
    size, sums = len(utility), subset_sums(utility, table)
    reached, by_place, above = np.zeros(len(sums)), np.zeros((size, size)), np.zeros((size, size))
    members = np.empty(size, np.int64)
    reached[-1] = 1.0
    for subset in range(len(sums) - 1, 0, -1):
        rest, count = subset, 0
        while rest and reached[subset] > 1e-30:
            members[count] = trailing_zeros(rest)
            rest &= rest - 1
            count += 1
        for j in range(count):
            item = members[j]
            flow = reached[subset] * _chance_last(utility, table, sums, subset, item)
            reached[subset ^ (1 << item)] += flow
            by_place[item, count - 1] += flow
            for m in range(count if with_pairs else 0):
                above[uint64(members[m]), uint64(item)] += flow
    for item in range(size):
        above[item, item] = 0.5
    return by_place, above


@kernel
def draw_ordering(utility: Array, table: Array, sums: Array, uniforms: Array) -> Array:
    """Draw an ordering exactly, from the last place up, with one uniform for each place."""
    ordering, subset = np.empty(len(utility), np.int64), len(sums) - 1
    for place in range(len(utility) - 1, -1, -1):
        rest, left, item = subset, uniforms[place], 0
        while rest and left >= 0:
            item = trailing_zeros(rest)
            rest &= rest - 1
            left -= _chance_last(utility, table, sums, subset, item)
        ordering[place] = item
        subset ^= 1 << item
    return ordering


@kernel
def restrict(tables: Array, origin: int, bits: Array) -> Array:
    """Return the table over the subsets of some items, each joined to the set at `origin`."""
    index, table = np.empty(1 << len(bits), np.int64), np.empty(1 << len(bits))
    index[0], table[0] = origin, tables[origin]
    for subset in range(1, len(table)):
        index[subset] = index[subset & (subset - 1)] + (1 << bits[trailing_zeros(subset)])
        table[subset] = tables[index[subset]]
    return table


@kernel
def best_extensions(scores: Array, table: Array, betters: Array) -> Array:
    """Return each row's highest score over the orderings that put every item after the mask of its `betters`."""
    tops, best = np.empty(len(scores)), np.zeros(len(table))
    for row in range(len(scores)):
        for subset in range(1, len(table)):
            best[subset] = -np.inf
            for item in range(len(betters)):
                if subset >> item & 1 and subset & betters[item] == betters[item]:
                    score = best[subset ^ (1 << item)] + scores[row, item] * _gain(table, subset, item)
                    best[subset] = max(best[subset], score)
        tops[row] = best[-1]
    return tops
