"""Sums over all orderings when a place's increment does not depend on who is above it.

Places with equal increments form a level. Items are dealt to levels in turn, and a state counts how many each level
has, in mixed radix. That is Π (places + 1) states: 2ⁿ for distinct increments, and (k + 1)(n − k + 1) for top-k.
Utilities come in descending order, and increments never rise.
"""

import math

import numpy as np
from numba import uint64

from bayesdyad._typing import Array
from bayesdyad.kernels.runtime.jit import kernel, log_add

# No weight is above 1 and the best deal's is 1, so plain floats serve until there are this many deals, in logs.
_PLAIN_RANGE = 600.0


@kernel
def levels_of(increments: Array) -> tuple[Array, Array]:
    """Return each level's increment, and its number of places."""
    values, counts, level = np.empty(len(increments)), np.zeros(len(increments), np.int64), -1
    for place in range(len(increments)):
        if place == 0 or increments[place] != increments[place - 1]:
            level += 1
            values[level] = increments[place]
        counts[level] += 1
    return values[: level + 1], counts[: level + 1]


@kernel
def steps(counts: Array) -> float:
    """Return the work of an exact sum: the states times the levels."""
    total = float(len(counts))
    for count in counts:
        total *= count + 1.0
    return total


@kernel
def log_weights(utility: Array, values: Array, counts: Array) -> tuple[Array, float]:
    """Return (item, level) log weights, and the best ordering's score, which they leave out.

    Rows and columns are shifted by the assignment problem's dual solution, so that no log weight is above zero.
    """
    prices, logs = np.zeros(len(values)), np.empty((len(utility), len(values)))
    place = 0
    for level in range(1, len(values)):
        place += counts[level - 1]
        threshold = (utility[place - 1] + utility[place]) / 2
        prices[level] = prices[level - 1] + threshold * (values[level] - values[level - 1])
    item, best = 0, 0.0
    for own in range(len(values)):
        for _ in range(counts[own]):
            best += utility[item] * values[own]
            for level in range(len(values)):
                logs[item, level] = utility[item] * (values[level] - values[own]) - (prices[level] - prices[own])
            item += 1
    return logs, best


@kernel
def _log_orders_within(counts: Array) -> float:
    total = 0.0
    for count in counts:
        total += math.lgamma(count + 1.0)
    return total


@kernel
def deal_forward(logs: Array, counts: Array) -> tuple[Array, Array, Array, bool]:
    """Return the weights, each state's sum, the levels' strides, and whether weights and sums are held as logs."""
    size, levels = logs.shape
    in_logs = math.lgamma(size + 1.0) - _log_orders_within(counts) > _PLAIN_RANGE
    weights, strides = np.empty((size, levels)), np.ones(levels + 1, np.int64)
    for level in range(levels):
        strides[level + 1] = strides[level] * (counts[level] + 1)
        for item in range(size):
            weights[item, level] = logs[item, level] if in_logs else math.exp(logs[item, level])
    sums, filled, used = np.empty(strides[levels]), np.zeros(levels, np.int64), np.empty(levels, np.int64)
    sums[0], item, depth = 0.0 if in_logs else 1.0, -1, 0
    for state in range(1, len(sums)):
        # Count up by one, keeping a stack of the levels in use with the first on top.
        level = 0
        while filled[uint64(level)] == counts[uint64(level)]:
            item -= counts[uint64(level)]
            filled[uint64(level)] = 0
            depth -= 1
            level += 1
        if filled[uint64(level)] == 0:
            used[uint64(depth)] = level
            depth += 1
        filled[uint64(level)] += 1
        item += 1
        total = -np.inf if in_logs else 0.0
        for j in range(depth):
            to = uint64(used[j])
            before, weight = sums[uint64(state - strides[to])], weights[uint64(item), to]
            total = log_add(total, before + weight) if in_logs else total + before * weight
        sums[state] = total
    return weights, sums, strides, in_logs


@kernel
def deal_sum(logs: Array, counts: Array) -> tuple[float, Array]:
    """Return the log of the sum over orderings, and the (item, level) probabilities."""
    weights, sums, strides, in_logs = deal_forward(logs, counts)
    size, levels = logs.shape
    shares, filled, used = np.zeros((size, levels)), counts.copy(), np.empty(levels, np.int64)
    for j in range(levels):
        used[j] = levels - 1 - j
    # In logs this is the chance of reaching a state; otherwise that chance divided by the state's sum.
    reached, item, depth = np.zeros(len(sums)), size - 1, levels
    reached[-1] = 1.0 if in_logs else 1.0 / sums[-1]
    for state in range(len(sums) - 1, 0, -1):
        mass = reached[state]
        for j in range(depth if mass > 0 else 0):
            to = uint64(used[j])
            before, weight = uint64(state - strides[to]), weights[uint64(item), to]
            flow = mass * (math.exp(sums[before] + weight - sums[state]) if in_logs else weight)
            reached[before] += flow
            shares[uint64(item), to] += flow if in_logs else flow * sums[before]
        level = used[uint64(depth - 1)]
        filled[uint64(level)] -= 1
        depth -= filled[uint64(level)] == 0
        item -= 1
        for lower in range(level - 1, -1, -1):
            filled[uint64(lower)], used[uint64(depth)] = counts[uint64(lower)], lower
            item += counts[uint64(lower)]
            depth += 1
    return (sums[-1] if in_logs else math.log(sums[-1])) + _log_orders_within(counts), shares


@kernel
def draw_deal(forward: tuple[Array, Array, Array, bool], counts: Array, uniforms: Array) -> Array:
    """Draw an ordering exactly, given `deal_forward` and two uniforms for each item."""
    weights, sums, strides, in_logs = forward
    ordering, first, left = np.empty(len(weights), np.int64), np.zeros(len(counts), np.int64), counts.copy()
    for level in range(1, len(counts)):
        first[level] = first[level - 1] + counts[level - 1]
    state = len(sums) - 1
    for item in range(len(weights) - 1, -1, -1):
        rest, chosen = uniforms[item, 0], 0
        for level in range(len(counts)):
            if left[level] and rest >= 0:
                before, weight = sums[state - strides[level]], weights[item, level]
                chance = math.exp(before + weight - sums[state]) if in_logs else before * weight / sums[state]
                if not chance <= 0:
                    rest, chosen = rest - chance, level
        # The inside-out shuffle: every order within a level is equally likely.
        seated = counts[chosen] - left[chosen]
        seat = first[chosen] + min(int(uniforms[item, 1] * (seated + 1)), seated)
        ordering[first[chosen] + seated] = ordering[seat]
        ordering[seat] = item
        left[chosen] -= 1
        state -= strides[chosen]
    return ordering
