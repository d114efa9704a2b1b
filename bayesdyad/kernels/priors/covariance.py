"""The covariance of a multivariate normal population, from unconstrained hyperparameters.

Those are the learned log spreads, then the inverse tanh of partial correlations, then the traits' effects. The
covariance is F Fᵀ, where each row of F is a spread times a unit vector. Each partial correlation takes its share of
what is left of that vector's length, and the rest goes to a column of the row's own. With independent Beta partial
correlations this gives the LKJ distribution (Lewandowski, Kurowicka & Joe 2009), and with a few to a row, a
factor model.
"""

import math
from typing import NamedTuple

import numpy as np

from bayesdyad._typing import Array
from bayesdyad.kernels.runtime.jit import kernel
from bayesdyad.kernels.runtime.records import Floats, Indices, Integer, Number


class Structure(NamedTuple):
    # For each slope: the number of its learned spread, or −1 and then its fixed log spread.
    spread_of: Indices
    fixed_log_spreads: Floats
    # The prior's mean for each learned log spread, and its standard deviation.
    typical: Floats
    log_spread_sd: Number
    # How many partial correlations each row has, and the column of F that is the first row's own.
    partials: Indices
    first_own: Integer
    # Both parameters of each partial correlation's Beta prior.
    concentrations: Floats
    # For each effect of a trait on a slope: which trait, which slope, and its prior's standard deviation.
    effect_traits: Indices
    effect_slopes: Indices
    effect_scales: Floats


@kernel
def covariance_root(structure: Structure, hyperparameters: Array) -> Array:
    size = len(structure.spread_of)
    root = np.zeros((size, structure.first_own + size))
    position = len(structure.typical)
    for row in range(size):
        learned = structure.spread_of[row]
        remaining = math.exp(hyperparameters[learned] if learned >= 0 else structure.fixed_log_spreads[row])
        for column in range(structure.partials[row]):
            root[row, column] = remaining * math.tanh(hyperparameters[position])
            remaining /= math.cosh(hyperparameters[position])
            position += 1
        root[row, structure.first_own + row] = remaining
    return root


@kernel
def precision_of(root: Array) -> tuple[Array, float]:
    """Return the inverse of F Fᵀ, and the log determinant of F Fᵀ. Both are NaN if it is singular."""
    size = len(root)
    matrix = np.dot(root, root.T)
    log_determinant = 0.0
    # Gauss-Jordan elimination in place, which a positive definite matrix allows without pivoting.
    for pivot in range(size):
        log_determinant += np.log(matrix[pivot, pivot])
        inverse = 1.0 / matrix[pivot, pivot]
        matrix[pivot, pivot] = 1.0
        for column in range(size):
            matrix[pivot, column] *= inverse
        for row in range(size):
            if row != pivot:
                multiple = matrix[row, pivot]
                matrix[row, pivot] = 0.0
                for column in range(size):
                    matrix[row, column] -= multiple * matrix[pivot, column]
    return matrix, log_determinant


@kernel
def add_root_gradient(structure: Structure, hyperparameters: Array, root: Array, by_root: Array, total: Array) -> None:
    position = len(structure.typical)
    for row in range(len(root)):
        own = structure.first_own + row
        # The slope in the log of the length that is left after a column.
        by_remaining = by_root[row, own] * root[row, own]
        remaining = root[row, own]
        for column in range(structure.partials[row] - 1, -1, -1):
            free = hyperparameters[position + column]
            slope = by_root[row, column] * remaining / math.cosh(free) - by_remaining * math.tanh(free)
            total[position + column] += slope
            by_remaining += by_root[row, column] * root[row, column]
            remaining *= math.cosh(free)
        if structure.spread_of[row] >= 0:
            total[structure.spread_of[row]] += by_remaining
        position += structure.partials[row]


@kernel
def log_hyperprior(structure: Structure, hyperparameters: Array, gradient: Array) -> float:
    """Return the log density of the unconstrained hyperparameters up to a constant, and add its gradient."""
    total = 0.0
    position = 0
    for typical in structure.typical:
        surprise = (hyperparameters[position] - typical) / structure.log_spread_sd
        total -= 0.5 * surprise**2
        gradient[position] -= surprise / structure.log_spread_sd
        position += 1
    for concentration in structure.concentrations:
        total -= 2.0 * concentration * math.log(math.cosh(hyperparameters[position]))
        gradient[position] -= 2.0 * concentration * math.tanh(hyperparameters[position])
        position += 1
    for scale in structure.effect_scales:
        total -= 0.5 * (hyperparameters[position] / scale) ** 2
        gradient[position] -= hyperparameters[position] / scale**2
        position += 1
    return total
