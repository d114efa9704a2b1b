"""Dot products between a left row (a context) and a right row (an item), for the dyads that occur.

`cells` is each entry's place in the grid of left by right rows. Where most of the grid occurs, one matrix product
beats a dot product for each entry; otherwise `cells` is empty, and the grid is never formed.
"""

import numpy as np
from numba import uint64

from bayesdyad._typing import Array
from bayesdyad.kernels.runtime.jit import kernel, reducing_kernel


@reducing_kernel
def add_products(total: Array, left: Array, right: Array, left_rows: Array, right_rows: Array, cells: Array) -> None:
    """Add each entry's dot product to `total`."""
    if len(cells):
        # BLAS copies the operands of a matrix product, and not those of a product with a vector.
        grid = np.dot(left, right[0]) if len(right) == 1 else np.dot(left, right.T).ravel()
        for t in range(len(cells)):
            total[t] += grid[uint64(cells[t])]
        return
    for t in range(len(left_rows)):
        a, b, product = uint64(left_rows[t]), uint64(right_rows[t]), 0.0
        for j in range(left.shape[1]):
            product += left[a, j] * right[b, j]
        total[t] += product


@kernel
def add_up(values: Array, index: Array, size: int) -> Array:
    """Sum the values that share an index."""
    totals = np.zeros(size)
    for t in range(len(index)):
        totals[uint64(index[t])] += values[t]
    return totals


@kernel
def right_gradient(values: Array, left: Array, size: int, left_rows: Array, right_rows: Array, cells: Array) -> Array:
    """Return the gradient of ``values @ products`` with respect to the right matrix, which has `size` rows."""
    if len(cells) and size == 1:
        return np.dot(add_up(values, cells, len(left)), left).reshape(1, -1)
    if len(cells):
        return np.dot(add_up(values, cells, len(left) * size).reshape(len(left), size).T, left)
    totals = np.zeros((size, left.shape[1]))
    for t in range(len(left_rows)):
        a, b = uint64(left_rows[t]), uint64(right_rows[t])
        for j in range(left.shape[1]):
            totals[b, j] += values[t] * left[a, j]
    return totals
