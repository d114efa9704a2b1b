"""The Plackett-Luce likelihood of short best-worst answers, worked out for many of one size at once.

Let ρ be the odds against the worst item. The best is chosen with probability ρ_best / (1 + Σ ρ). The middle items M
then all precede the worst with probability G(M) Π_M ρ, where G(∅) = 1 and G(S) = Σ_{a∈S} G(S∖a) / (1 + ρ(S)). Every
term is positive, so nothing cancels. Each answer has a lane, the last axis of every table, along which loops vectorise.
"""

from typing import NamedTuple

import numpy as np
from numba import uint64

from bayesdyad._typing import Array
from bayesdyad.kernels.layout import BELOW
from bayesdyad.kernels.runtime.jit import kernel, vector_exp, vector_log

# Surveys seldom show more. The tables double with each further item.
_LARGEST = 7
# With these lanes, the tables for sets of six fit in the first-level cache.
_LANES = 64
# A probability can be as small as exp(−_LARGEST × this), which must be a normal float.
_PLAIN_RANGE = 80.0


class _Tables(NamedTuple):
    # By place, without the worst.
    odds: Array
    slope: Array
    # By subset of the middle: 1 / (1 + ρ(S)), G(S), and the slope of log G(M) in G(S).
    inverse: Array
    paths: Array
    adjoint: Array
    # By lane alone.
    chance: Array
    total: Array


@kernel
def _sum_over_orders(middle: int, lanes: int, tables: _Tables) -> None:
    """Fill in G, going up through the subsets. Bit a of a subset is place a + 1."""
    odds, _, inverse, paths, adjoint, _, total = tables
    paths[0, :lanes] = 1.0
    for subset in range(1, 1 << middle):
        total[:lanes] = 1.0
        paths[subset, :lanes] = 0.0
        for a in range(middle):
            if subset >> a & 1:
                without = uint64(subset ^ (1 << a))
                for lane in range(lanes):
                    total[lane] += odds[uint64(a + 1), lane]
                for lane in range(lanes):
                    paths[uint64(subset), lane] += paths[without, lane]
        for lane in range(lanes):
            share = 1.0 / total[lane]
            inverse[uint64(subset), lane] = share
            paths[uint64(subset), lane] *= share
        adjoint[subset, :lanes] = 0.0


@kernel
def _solve_lanes(size: int, lanes: int, tables: _Tables) -> None:
    """Turn log odds into `chance`, the log-probability, and `slope`, its gradient."""
    odds, slope, inverse, paths, adjoint, chance, total = tables
    middle = size - 2
    full = uint64((1 << middle) - 1)
    for place in range(size - 1):
        for lane in range(lanes):
            log_odds = odds[place, lane]
            odds[place, lane] = vector_exp(log_odds) if abs(log_odds) <= _PLAIN_RANGE else np.nan
    _sum_over_orders(middle, lanes, tables)

    total[:lanes] = 1.0
    for lane in range(lanes):
        chance[lane] = paths[full, lane]
        adjoint[full, lane] = 1.0 / paths[full, lane]
    for place in range(size - 1):
        for lane in range(lanes):
            total[lane] += odds[place, lane]
            chance[lane] *= odds[place, lane]
    for lane in range(lanes):
        total[lane] = 1.0 / total[lane]
        chance[lane] = vector_log(chance[lane] * total[lane])

    # Until the last loop, `slope` holds Σ 1 / (1 + ρ(S)) over the sets that an item is expected to be chosen from.
    for place in range(size - 1):
        for lane in range(lanes):
            slope[place, lane] = total[lane]
    for subset in range((1 << middle) - 1, 0, -1):
        for lane in range(lanes):
            total[lane] = adjoint[uint64(subset), lane] * inverse[uint64(subset), lane]
        for a in range(middle):
            if subset >> a & 1:
                without = uint64(subset ^ (1 << a))
                for lane in range(lanes):
                    adjoint[without, lane] += total[lane]
                    slope[uint64(a + 1), lane] += total[lane] * paths[uint64(subset), lane]
    for place in range(size - 1):
        for lane in range(lanes):
            slope[place, lane] = 1.0 - odds[place, lane] * slope[place, lane]


@kernel
def _run_lanes(
    rankings: Array, utility: Array, offsets: Array, weights: Array, tables: _Tables, logp: Array, gradient: Array
) -> None:
    """Evaluate answers of one size."""
    odds, slope, _, _, _, chance, total = tables
    lanes = len(rankings)
    size = offsets[rankings[0] + 1] - offsets[rankings[0]]
    for place in range(size - 1):
        for lane in range(lanes):
            start = offsets[uint64(rankings[lane])]
            odds[place, lane] = utility[uint64(start + place)] - utility[uint64(start + size - 1)]
    _solve_lanes(size, lanes, tables)
    # Only differences of utility matter, so the worst item's slope balances the others'.
    total[:lanes] = 0.0
    for place in range(size - 1):
        for lane in range(lanes):
            total[lane] -= slope[place, lane]
    for lane in range(lanes):
        slope[uint64(size - 1), lane] = total[lane]
        logp[uint64(rankings[lane])] = chance[lane]
    for place in range(size):
        for lane in range(lanes):
            r = uint64(rankings[lane])
            gradient[uint64(offsets[r] + place)] = weights[r] * slope[place, lane]


@kernel
def first_and_last(utility: Array, offsets: Array, links: Array, weights: Array) -> tuple[Array, Array]:
    """Return log-probabilities and gradient. A ranking of another shape or out of range gets NaN, and no gradient."""
    count = len(offsets) - 1
    logp = np.full(count, np.nan)
    gradient = np.empty(len(utility))
    by_place = (_LARGEST, _LANES)
    by_subset = (1 << (_LARGEST - 2), _LANES)
    tables = _Tables(
        np.empty(by_place),
        np.empty(by_place),
        np.empty(by_subset),
        np.empty(by_subset),
        np.zeros(by_subset),
        np.empty(_LANES),
        np.empty(_LANES),
    )
    # Answers wait, by size, until they fill the lanes.
    waiting = np.empty((_LARGEST + 1, _LANES), np.int64)
    filled = np.zeros(_LARGEST + 1, np.int64)
    for r in range(count):
        start = offsets[r]
        size = offsets[r + 1] - start
        if not 2 <= size <= _LARGEST:
            continue
        is_best_worst = links[uint64(start + 1)] == BELOW and links[uint64(start + size - 1)] == BELOW
        for i in range(start + 2, start + size - 1):
            is_best_worst &= links[uint64(i)] != BELOW
        if is_best_worst:
            row = uint64(size)
            waiting[row, uint64(filled[row])] = r
            filled[row] += 1
            if filled[row] == _LANES:
                _run_lanes(waiting[size][:_LANES], utility, offsets, weights, tables, logp, gradient)
                filled[row] = 0
    for size in range(2, _LARGEST + 1):
        if filled[size]:
            _run_lanes(waiting[size][: filled[size]], utility, offsets, weights, tables, logp, gradient)
    return logp, gradient
