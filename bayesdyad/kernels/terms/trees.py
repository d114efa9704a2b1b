"""Regression trees as flat arrays. A node's children come after it, and a leaf's feature is negative."""

import numpy as np

from bayesdyad._typing import Array
from bayesdyad.kernels.runtime.jit import kernel


@kernel
def leaves_of(rows: Array, features: Array, thresholds: Array, children: Array) -> Array:
    """Return the node at which each row ends."""
    leaves = np.empty(len(rows), np.int64)
    for row in range(len(rows)):
        node = 0
        while features[node] >= 0:
            node = children[node, int(rows[row, features[node]] > thresholds[node])]
        leaves[row] = node
    return leaves


@kernel
def shrunk(means: Array, weights: Array, children: Array, prior_weight: float) -> Array:
    """Shrink each split by the weight of the node that it divides (Agarwal et al. 2022)."""
    values = means.copy()
    for node in range(len(means)):
        kept = weights[node] / (weights[node] + prior_weight)
        for child in children[node]:
            if child > 0:
                for output in range(means.shape[1]):
                    values[child, output] = values[node, output] + kept * (means[child, output] - means[node, output])
    return values
