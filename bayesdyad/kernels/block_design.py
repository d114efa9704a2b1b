"""Annealing of an incomplete block design, for the determinant of its information matrix."""

import math

import numpy as np

from bayesdyad._typing import Array
from bayesdyad.kernels.runtime.jit import kernel


@kernel
def _column_sums(inverse: Array, first: Array, second: Array, out: int, into: int, row: int) -> float:
    """Multiply one row of the inverse by s: the first task's other items, less the second's."""
    total = inverse[row, into] - inverse[row, out]
    for place in range(len(first)):
        total += inverse[row, first[place]] - inverse[row, second[place]]
    return total


@kernel
def anneal(tasks: Array, inverse: Array, temperatures: Array, uniforms: Array) -> Array:
    """Swap items between tasks, once for each temperature and row of three uniforms, and return the best design seen.

    `tasks` and the `inverse` of its information are overwritten. With d the difference of the two items' indicators, a
    swap takes (dsᵀ + sdᵀ) / size from the information, so the determinant and the inverse have updates of rank 2.
    """
    size = tasks.shape[1]
    best = tasks.copy()
    gain = best_gain = 0.0
    for step in range(len(temperatures)):
        task, place = divmod(int(uniforms[step, 0] * tasks.size), size)
        other_task, other_place = divmod(int(uniforms[step, 1] * tasks.size), size)
        first, second = tasks[task], tasks[other_task]
        out, into = first[place], second[other_place]
        if into in first or out in second:
            continue
        dd = inverse[into, into] - 2 * inverse[into, out] + inverse[out, out]
        ds = _column_sums(inverse, first, second, out, into, into) - _column_sums(
            inverse, first, second, out, into, out
        )
        ss = ds
        for member in range(size):
            ss += _column_sums(inverse, first, second, out, into, first[member])
            ss -= _column_sums(inverse, first, second, out, into, second[member])
        ratio = ((size - ds) ** 2 - dd * ss) / size**2
        if not (ratio > 0 and math.log(ratio) > temperatures[step] * math.log(uniforms[step, 2])):
            continue
        by_d = inverse[into] - inverse[out]
        by_s = np.array([_column_sums(inverse, first, second, out, into, row) for row in range(len(inverse))])
        left = (ss * by_d + (size - ds) * by_s) / (ratio * size**2)
        right = ((size - ds) * by_d + dd * by_s) / (ratio * size**2)
        for row in range(len(inverse)):
            for column in range(len(inverse)):
                inverse[row, column] += left[row] * by_d[column] + right[row] * by_s[column]
        first[place], second[other_place] = into, out
        gain += math.log(ratio)
        if gain > best_gain:
            best_gain = gain
            best = tasks.copy()
    return best
