"""The Lovász-Mallows distribution over score vectors, p(x) = exp(−θ d(x‖σ)) / Z on the unit cube.

With the slack g(S) = f(S) − h_σ(S) ≥ 0, d is the sum of g over x's level sets, each times its gap in x. So Z is the
(∅, V) entry of exp(A), where A moves up the lattice of subsets and has −θ g on its diagonal. Adding c = θ max g to the
diagonal leaves no negative term:

    Z = Σ_j Poisson(j; c) t_j,    t_j = j! / (j + n)! × the weight of the paths with j loops,

where a loop at S weighs 1 − g(S) / max g. The t_j fall from 1 towards 1 / n! or more, and do not depend on θ.
"""

import math

import numpy as np
from numba import uint64

from bayesdyad._typing import Array
from bayesdyad.kernels.runtime.bits import trailing_zeros
from bayesdyad.kernels.runtime.jit import kernel


@kernel
def loop_weights(table: Array, ordering: Array) -> tuple[Array, float]:
    """Return each subset's loop weight, and the largest slack."""
    gains, prefix = np.empty(len(ordering)), 0
    for item in ordering:
        gains[item] = table[prefix | 1 << item] - table[prefix]
        prefix |= 1 << item
    weights, widest = np.zeros(len(table)), 0.0
    for subset in range(1, len(table)):
        weights[subset] = weights[subset & (subset - 1)] + gains[trailing_zeros(subset)]
    for subset in range(len(table)):
        weights[subset] = max(table[subset] - weights[subset], 0.0)
        widest = max(widest, weights[subset])
    for subset in range(len(table)):
        weights[subset] = 1.0 - weights[subset] / widest if widest > 0 else 1.0
    return weights, widest


@kernel
def terms_needed(rate: float) -> float:
    """Return how many terms leave a Poisson tail below 1e-16."""
    return np.ceil(rate + 9 * math.sqrt(rate) + 25)


@kernel
def path_sums(loops: Array, size: int, terms: int, kept: int) -> tuple[Array, Array]:
    """Return the t_j, and the paths' weights by (loops, subset), of which the last `kept` rows are held, in turn."""
    series, paths = np.empty(terms), np.zeros((kept, len(loops)))
    for j in range(terms):
        fewer, row = paths[max(j - 1, 0) % kept], paths[j % kept]
        row[0] = 1.0
        for subset in range(1, len(loops)):
            total, rest = loops[subset] * fewer[subset], subset
            while rest:
                total += row[uint64(subset ^ (rest & -rest))]
                rest &= rest - 1
            row[subset] = total
        series[j] = row[-1]
        for factor in range(j + 1, j + size + 1):
            series[j] /= factor
    return series, paths


@kernel
def _poisson(rate: float) -> Array:
    """Return the Poisson probabilities up to a factor, built outwards from the mode so that none overflows."""
    weights, mode = np.zeros(int(terms_needed(rate))), int(rate)
    weights[mode] = 1.0
    for j in range(mode + 1, len(weights)):
        weights[j] = weights[j - 1] * rate / j
    for j in range(mode, 0, -1):
        weights[j - 1] = weights[j] * j / rate
    return weights


@kernel
def sum_series(series: Array, rate: float) -> tuple[float, float]:
    """Return log Z and its slope in the rate. The series must have one term more than `terms_needed`."""
    weights, mass, total, slope = _poisson(rate), 0.0, 0.0, 0.0
    for j in range(len(weights)):
        mass += weights[j]
        total += weights[j] * series[j]
        slope += weights[j] * (series[j + 1] - series[j])
    return math.log(total / mass), slope / total


@kernel
def _run(table: Array, orderings: Array, theta: Array, first: int, most_terms: int) -> tuple[int, Array, float, int]:
    """Take the rows that repeat one ordering. Return their end, loop weights, largest slack and series' length.

    The length is 0 if that ordering is not one, and covers only the θ that are valid and within reach.
    """
    last, seen, size = first + 1, 0, orderings.shape[1]
    for item in orderings[first]:
        seen |= 1 << item if 0 <= item < size else 0
    if seen != len(table) - 1 or 1 << size != len(table):
        return last, table.copy(), 0.0, 0
    while last < len(theta):
        differences = 0
        for place in range(size):
            differences += orderings[last, place] != orderings[first, place]
        if differences:
            break
        last += 1
    loops, widest = loop_weights(table, orderings[first].copy())
    terms = 0
    for row in range(first, last):
        if theta[row] >= 0 and terms_needed(theta[row] * widest) < most_terms:
            terms = max(terms, int(terms_needed(theta[row] * widest)) + 1)
    return last, loops, widest, terms


@kernel
def log_normalisers(table: Array, orderings: Array, theta: Array, most_terms: Array) -> tuple[Array, Array]:
    """Return each row's log Z and its slope in θ. Log Z is infinite for a row that is invalid or out of reach."""
    values, slopes, first = np.full(len(theta), np.inf), np.zeros(len(theta)), 0
    while first < len(theta):
        last, loops, widest, terms = _run(table, orderings, theta, first, most_terms[0])
        series = path_sums(loops, orderings.shape[1], terms, 1)[0]
        for row in range(first, last):
            if theta[row] >= 0 and terms_needed(theta[row] * widest) < terms:
                values[row], slope = sum_series(series, theta[row] * widest)
                slopes[row] = slope * widest
        first = last
    return values, slopes


@kernel
def _draw_term(series: Array, rate: float, uniform: float) -> int:
    weights = _poisson(rate)
    for j in range(len(weights)):
        weights[j] = weights[j] * series[j] + (weights[j - 1] if j else 0.0)
    term = 0
    while weights[term] < uniform * weights[-1]:
        term += 1
    return term


@kernel
def draw_paths(table: Array, orderings: Array, theta: Array, most_terms: Array, uniforms: Array) -> tuple[Array, Array]:
    """Draw each row's places of the items, and its loops at each of the n + 1 sets, from 2n + 1 uniforms.

    The gaps between 1, the sorted scores and 0 are then Dirichlet(1 + loops).
    """
    size, first = orderings.shape[1], 0
    places, counts = np.empty((len(theta), size), np.int64), np.zeros((len(theta), size + 1), np.int64)
    while first < len(theta):
        last, loops, widest, terms = _run(table, orderings, theta, first, most_terms[0])
        series, paths = path_sums(loops, size, terms, max(terms, 1))
        for row in range(first, last):
            if not (theta[row] >= 0 and terms_needed(theta[row] * widest) < terms):
                raise ValueError("Scores need a valid ordering, and a θ from 0 up to what limits.SCORE_STEPS allows.")
            j, subset = _draw_term(series, theta[row] * widest, uniforms[row, 2 * size]), len(table) - 1
            for place in range(size - 1, -1, -1):
                threshold, stay = uniforms[row, 2 * place] * paths[j, subset], loops[subset]
                while j > 0 and stay * paths[j - 1, subset] > threshold:
                    j, stay = j - 1, stay * loops[subset]
                    counts[row, place + 1] += 1
                left, chosen = 0.0, 0
                for item in range(size):
                    left += paths[j, subset ^ 1 << item] if subset >> item & 1 else 0.0
                left *= uniforms[row, 2 * place + 1]
                for item in range(size):
                    if subset >> item & 1 and left >= 0:
                        left, chosen = left - paths[j, subset ^ 1 << item], item
                places[row, chosen] = place
                subset ^= 1 << chosen
            counts[row, 0] = j
        first = last
    return places, counts
