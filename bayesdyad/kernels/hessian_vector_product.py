"""Products with JᵀWJ that never form it: J is a sparse design, and W has a dense block for each ranking.

`blocks` holds W's blocks end to end, each by rows. `starts`, `columns` and `numbers` hold J by compressed rows.
"""

import numpy as np
from numba import uint64

from bayesdyad._typing import Array
from bayesdyad.kernels.runtime.jit import kernel
from bayesdyad.kernels.runtime.simd import WIDTH, load, repeated, store


@kernel
def times(offsets: Array, blocks: Array, starts: Array, columns: Array, numbers: Array, vector: Array) -> Array:
    """One ranking is finished at a time, while its rows are still in the cache."""
    product = np.zeros_like(vector)
    utility = np.empty(len(starts) - 1)
    cell = 0
    for ranking in range(len(offsets) - 1):
        first, last = uint64(offsets[ranking]), uint64(offsets[ranking + 1])
        for entry in range(first, last):
            total = 0.0
            for t in range(uint64(starts[entry]), uint64(starts[entry + uint64(1)])):
                total += numbers[t] * vector[uint64(columns[t])]
            utility[entry - first] = total
        for entry in range(first, last):
            pull = 0.0
            for place in range(last - first):
                pull += blocks[uint64(cell)] * utility[place]
                cell += 1
            for t in range(uint64(starts[entry]), uint64(starts[entry + uint64(1)])):
                product[uint64(columns[t])] += numbers[t] * pull
    return product


@kernel
def times_lanes(offsets: Array, blocks: Array, starts: Array, columns: Array, numbers: Array, vectors: Array) -> Array:
    """As `times`, for `WIDTH` interleaved vectors."""
    products = np.zeros_like(vectors)
    utilities = np.empty(WIDTH * np.diff(offsets).max())
    cell = 0
    for ranking in range(len(offsets) - 1):
        first, last = offsets[ranking], offsets[ranking + 1]
        for entry in range(first, last):
            total = repeated(0.0)
            for t in range(uint64(starts[entry]), uint64(starts[entry + 1])):
                total = total + numbers[t] * load(vectors, columns[t])
            store(utilities, entry - first, total)
        for entry in range(first, last):
            pull = repeated(0.0)
            for place in range(last - first):
                pull = pull + blocks[uint64(cell)] * load(utilities, place)
                cell += 1
            for t in range(uint64(starts[entry]), uint64(starts[entry + 1])):
                store(products, columns[t], load(products, columns[t]) + numbers[t] * pull)
    return products


@kernel
def diagonal(offsets: Array, blocks: Array, starts: Array, columns: Array, numbers: Array, width: int) -> Array:
    """Entries of one ranking may share a column, so each row is matched against the others."""
    totals = np.zeros(width)
    row = np.zeros(width)
    cell = 0
    for ranking in range(len(offsets) - 1):
        for entry in range(offsets[ranking], offsets[ranking + 1]):
            for t in range(starts[entry], starts[entry + 1]):
                row[columns[t]] += numbers[t]
            for other in range(offsets[ranking], offsets[ranking + 1]):
                for t in range(starts[other], starts[other + 1]):
                    totals[columns[t]] += row[columns[t]] * blocks[cell] * numbers[t]
                cell += 1
            for t in range(starts[entry], starts[entry + 1]):
                row[columns[t]] = 0.0
    return totals
