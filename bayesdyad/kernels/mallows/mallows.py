"""The stages of the Mallows model under Kendall's distance (Fligner & Verducci 1986).

At each stage the ranker skips some of the remaining items that the consensus prefers, and takes the next. The skips
are independent, and they sum to Kendall's distance.
"""

import math

import numpy as np

from bayesdyad._typing import Array
from bayesdyad.kernels.runtime.jit import kernel


@kernel
def _on_offer(consensus: Array, available: Array, remaining: Array) -> int:
    """List the available items in the consensus's order. Return their number, or -1 if it is not an ordering."""
    seen, count = np.zeros(len(consensus), np.bool_), 0
    for item in consensus:
        if not 0 <= item < len(available) or seen[item]:
            return -1
        seen[item], remaining[count] = True, item
        count += available[item]
    return count


@kernel
def _take(remaining: Array, count: int, skipped: int) -> int:
    item = remaining[skipped]
    for j in range(skipped, count - 1):
        remaining[j] = remaining[j + 1]
    return item


@kernel
def count_skips(orderings: Array, consensus: Array, k: Array, available: Array) -> tuple[Array, Array, Array]:
    """Return each stage's skips and number of choices (1 if it is not observed), and whether each row is valid."""
    rows, size = consensus.shape
    skips, choices, valid = np.zeros((rows, size), np.int64), np.ones((rows, size), np.int64), np.ones(rows, np.bool_)
    remaining = np.empty(size, np.int64)
    for row in range(rows):
        count = _on_offer(consensus[row], available[row], remaining)
        valid[row] = count >= 0
        for stage in range(min(k[row], count)):
            item, skipped = orderings[row, stage] if stage < orderings.shape[1] else -1, 0
            while skipped < count - stage and remaining[skipped] != item:
                skipped += 1
            if skipped == count - stage:
                valid[row] = False
                break
            skips[row, stage], choices[row, stage] = skipped, count - stage
            _take(remaining, count - stage, skipped)
    return skips, choices, valid


@kernel
def draw_places(consensus: Array, theta: Array, available: Array, uniforms: Array) -> Array:
    """Draw each available item's place, by inverting each stage's truncated geometric law."""
    rows, size = consensus.shape
    places, remaining = np.zeros((rows, size), np.int64), np.empty(size, np.int64)
    for row in range(rows):
        count = _on_offer(consensus[row], available[row], remaining)
        for stage in range(size):
            if count < 0 or not theta[row, stage] >= 0:
                raise ValueError("A Mallows draw needs an ordering of all the items, and θ ≥ 0.")
        for stage in range(count):
            rate, choices, uniform = theta[row, stage], count - stage, uniforms[row, stage]
            skipped = -math.log1p(uniform * math.expm1(-rate * choices)) / rate if rate > 1e-100 else uniform * choices
            places[row, _take(remaining, choices, min(int(skipped), choices - 1))] = stage
    return places
