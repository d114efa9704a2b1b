"""Approximations for sets too large for `levels`, on its log weights.

The sum over orderings is a permanent. Its Bethe approximation is the maximum of a concave function of the marginals,
which belief propagation finds (Vontobel 2013). So its gradient is those marginals, and it is convex in the utilities.
"""

import math

import numpy as np
from numba import uint64

from bayesdyad._typing import Array
from bayesdyad.kernels.runtime.jit import kernel

_ROUNDS = 5_000
_TOLERANCE = 1e-13
# Where an item is certain of its place, the messages would otherwise grow without bound.
_FLOOR = 1e-120
# Metropolis proposals for each item in an approximate draw.
_PROPOSALS = 400


@kernel
def _propagate(weights: Array, counts: Array) -> Array:
    """Return each item's belief in one place of each level.

    A message leaves out its receiver by joining a sum from each side, since subtracting would cancel.
    """
    size, levels = weights.shape
    to_item, to_place, beliefs = np.ones((size, levels)), np.empty((size, levels)), np.zeros((size, levels))
    for _ in range(_ROUNDS):
        change = 0.0
        for item in range(size):
            total = _FLOOR
            for level in range(levels):
                to_place[item, level] = total
                total += counts[level] * weights[item, level] * to_item[item, level]
            after = 0.0
            for level in range(levels - 1, -1, -1):
                own = weights[item, level] * to_item[item, level]
                others = to_place[item, level] + after + (counts[level] - 1) * own
                to_place[item, level] = weights[item, level] / others
                after += counts[level] * own
                change = max(change, abs(own / total - beliefs[item, level]))
                beliefs[item, level] = own / total
        if change < _TOLERANCE:
            break
        above, below = np.zeros(levels), np.zeros(levels)
        for item in range(size):
            for level in range(levels):
                to_item[item, level] = above[level] + _FLOOR
                above[level] += to_place[item, level]
        for item in range(size - 1, -1, -1):
            for level in range(levels):
                to_item[item, level] = 1.0 / (to_item[item, level] + below[level])
                below[level] += to_place[item, level]
    return beliefs


@kernel
def bethe_sum(logs: Array, counts: Array) -> tuple[float, Array]:
    """Approximate `levels.deal_sum`, with the constant added that makes it exact for equal utilities."""
    size, levels = logs.shape
    shares = _propagate(np.exp(logs), counts)
    total = math.lgamma(size + 1.0) - size * (math.log(size) + (size - 1) * math.log1p(-1.0 / max(size, 2)))
    for item in range(size):
        for level in range(levels):
            belief = shares[item, level]
            if belief > 0:
                total += counts[level] * belief * (logs[item, level] - math.log(belief))
            if belief < 1:
                total += counts[level] * (1 - belief) * math.log1p(-belief)
            shares[item, level] *= counts[level]
    return total, shares


@kernel
def _next_uniform(state: Array) -> float:
    """Advance a SplitMix64 generator."""
    state[0] += uint64(0x9E3779B97F4A7C15)
    bits = (state[0] ^ (state[0] >> uint64(30))) * uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> uint64(27))) * uint64(0x94D049BB133111EB)
    return ((bits ^ (bits >> uint64(31))) >> uint64(11)) * 2.0**-53


@kernel
def draw_by_swaps(utility: Array, increments: Array, seed: float) -> Array:
    """Draw an ordering approximately, by a Metropolis chain of its own that starts at the mode."""
    size, state = len(utility), np.empty(1, np.uint64)
    ordering, state[0] = np.arange(size), uint64(seed * 2.0**53)
    for _ in range(_PROPOSALS * size):
        a = int(_next_uniform(state) * size)
        # Distances are log-uniform. Those that leave the ordering keep the chain aperiodic.
        b = a + int(size ** _next_uniform(state))
        if b < size:
            change = (utility[ordering[b]] - utility[ordering[a]]) * (increments[a] - increments[b])
            if change >= 0 or _next_uniform(state) < math.exp(change):
                ordering[a], ordering[b] = ordering[b], ordering[a]
    return ordering
