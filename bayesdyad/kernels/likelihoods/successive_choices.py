"""Draws and exact marginals of a ranking that is a sequence of choices from the items that remain."""

import numpy as np

from bayesdyad._typing import Array
from bayesdyad.kernels.runtime.jit import kernel


@kernel
def invert_cdf(probabilities: Array, uniform: float) -> int:
    """Return the first index at which the cumulative probability exceeds `uniform`."""
    for index in range(len(probabilities) - 1):
        uniform -= probabilities[index]
        if uniform < 0:
            return index
    return len(probabilities) - 1


@kernel
def list_members(subset: int, members: Array) -> int:
    """Write the indices of the bits set in `subset` to `members`, and return their count."""
    count = 0
    for i in range(len(members)):
        if subset >> i & 1:
            members[count] = i
            count += 1
    return count


@kernel
def add_marginals(choice_probabilities: Array, by_rank: Array, above: Array) -> None:
    """Add to the (item, rank) and (item, opponent) probabilities, by dynamic programming over the subsets.

    ``choice_probabilities[subset, k]`` is the probability that the k-th member of `subset` is chosen from it.
    """
    size = len(by_rank)
    reached = np.zeros(1 << size)
    reached[-1] = 1.0
    members = np.empty(size, np.int64)
    for subset in range((1 << size) - 1, 0, -1):
        count = list_members(subset, members)
        for k in range(count):
            flow = reached[subset] * choice_probabilities[subset, k]
            reached[subset ^ 1 << members[k]] += flow
            by_rank[members[k], size - count] += flow
            for other in range(count):
                above[members[k], members[other]] += flow
