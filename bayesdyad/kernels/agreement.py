"""How well predicted ranks agree with observed rankings, and which rankings are identical."""

import numpy as np
from numba import uint64

from bayesdyad._typing import Array
from bayesdyad.kernels.layout import BELOW
from bayesdyad.kernels.runtime.jit import kernel


@kernel
def concordance(predicted: Array, offsets: Array, links: Array) -> Array:
    """Return (concordant − discordant) / ordered pairs for each ranking, or NaN if it orders none."""
    tau = np.empty(len(offsets) - 1)
    for r in range(len(tau)):
        balance = pairs = 0
        group = start = offsets[r]
        for i in range(start, offsets[r + 1]):
            if links[i] == BELOW:
                group = i
            pairs += group - start
            for j in range(start, group):
                balance += int(predicted[uint64(j)] < predicted[i]) - int(predicted[uint64(j)] > predicted[i])
        tau[r] = balance / pairs if pairs else np.nan
    return tau


@kernel
def first_identical(items: Array, contexts: Array, links: Array, offsets: Array) -> Array:
    """Return for each ranking the first one that equals it. With no `contexts`, they are not compared."""
    count, slots = len(offsets) - 1, 1
    while slots < 2 * count:
        slots *= 2
    table, first = np.full(slots, -1, np.int32), np.empty(count, np.int32)
    for r in range(count):
        start, size, code = offsets[r], offsets[r + 1] - offsets[r], uint64(0)
        for i in range(start, start + size):
            entry = (
                uint64(items[i]) * uint64(4)
                + uint64(links[i])
                + (uint64(contexts[i] if len(contexts) else 0) << uint64(32))
            )
            code = (code ^ entry ^ (code >> uint64(29))) * uint64(0x9E3779B97F4A7C15) + uint64(1)
        slot = np.int64(code >> uint64(32)) & (slots - 1)
        while table[slot] >= 0:
            other = offsets[table[slot]]
            same = offsets[table[slot] + 1] - other == size
            for i in range(size if same else 0):
                a, b = start + i, other + i
                same &= (
                    items[a] == items[b] and links[a] == links[b] and (len(contexts) == 0 or contexts[a] == contexts[b])
                )
            if same:
                break
            slot = (slot + 1) & (slots - 1)
        if table[slot] < 0:
            table[slot] = r
        first[r] = table[slot]
    return first


@kernel
def count_wins(items: Array, offsets: Array, links: Array, weights: Array, size: int) -> Array:
    """Return how often each item is ranked above each other. Items numbered `size` or more are left out."""
    wins = np.zeros((size, size))
    for r in range(len(offsets) - 1):
        group = offsets[r]
        for i in range(offsets[r], offsets[r + 1]):
            if links[i] == BELOW:
                group = i
            for j in range(offsets[r], group if items[i] < size else 0):
                if items[j] < size:
                    wins[items[j], items[i]] += weights[r]
    return wins
