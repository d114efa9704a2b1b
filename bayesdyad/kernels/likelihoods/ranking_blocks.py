"""Rankings taken a block at a time, so that the exponentials and logarithms of short ones vectorise."""

import numpy as np
from numba import uint64

from bayesdyad._typing import Array
from bayesdyad.kernels.runtime.jit import kernel, vector_exp, vector_log

# Entries handled together: enough for short rankings to vectorise, few enough to stay in the first-level cache.
BLOCK = 1024


@kernel
def block_end(offsets: Array, first: int) -> int:
    """Return the ranking after the block that starts at `first`. Only a block of one ranking can exceed `BLOCK`."""
    limit = offsets[first] + BLOCK
    low = first + 1
    high = min(first + BLOCK, len(offsets) - 1)
    while low < high:
        middle = (low + high + 1) // 2
        if offsets[middle] <= limit:
            low = middle
        else:
            high = middle - 1
    return low


@kernel
def fill_worths(utility: Array, base: int, width: int, plain_range: float, worth: Array) -> None:
    """Write exp(u) for a block's entries. Out of range it is NaN, which spreads to the total of that ranking alone."""
    for j in range(width):
        u = utility[uint64(base + j)]
        worth[j] = vector_exp(u) if abs(u) <= plain_range else np.nan


@kernel
def take_logs(values: Array, first: int, last: int) -> bool:
    """Replace a stretch of probabilities by their logarithms, and return whether any is NaN."""
    missing = 0
    for r in range(last - first):
        value = values[uint64(first + r)]
        missing += value != value
        values[uint64(first + r)] = vector_log(value)
    return missing > 0
