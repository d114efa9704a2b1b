"""Metropolis moves of one consensus in a mixture of Mallows models, whose memberships are summed out."""

import numpy as np

from bayesdyad._typing import Array
from bayesdyad.kernels.mallows.distances import log_weight
from bayesdyad.kernels.runtime.jit import kernel


@kernel
def log_weights(kind: int, items: Array, offsets: Array, known: Array, ordering: Array, theta: float) -> Array:
    """Return each ranking's log probability, but for the normaliser."""
    place_of = np.argsort(ordering)
    weights = np.empty(len(known))
    places = np.empty(len(ordering), np.int64)
    for ranking in range(len(known)):
        first = offsets[ranking]
        size = offsets[ranking + 1] - first
        for position in range(size):
            places[position] = place_of[items[first + position]]
            if size < len(ordering):
                above = 0
                for other in range(first, first + size):
                    above += place_of[items[other]] < places[position]
                places[position] = above
        weights[ranking] = log_weight(kind, places[:size], known[ranking], theta)
    return weights


@kernel
def _proposal(ordering: Array, start: float, reach: float, kind: float) -> Array:
    """Swap two items or move one, mostly by a few places. Each proposal is as likely as its reverse."""
    distance = int(len(ordering) ** (reach * reach))
    upper = int(start * (len(ordering) - distance))
    lower = upper + distance
    moved = ordering.copy()
    if kind < 0.05:  # Staying put keeps the chain aperiodic.
        return moved
    if kind < 0.4:
        moved[upper], moved[lower] = ordering[lower], ordering[upper]
    elif kind < 0.7:
        moved[lower] = ordering[upper]
        for place in range(upper, lower):
            moved[place] = ordering[place + 1]
    else:
        moved[upper] = ordering[lower]
        for place in range(upper, lower):
            moved[place + 1] = ordering[place]
    return moved


@kernel
def _total(weights: Array, own: Array, constants: Array, others: Array) -> float:
    total = 0.0
    for ranking in range(len(weights)):
        logp = own[ranking] + constants[ranking]
        total += weights[ranking] * (logp if others[ranking] == -np.inf else np.logaddexp(logp, others[ranking]))
    return total


@kernel
def sweep(
    kind: int,
    items: Array,
    offsets: Array,
    known: Array,
    weights: Array,
    ordering: Array,
    theta: float,
    constants: Array,
    others: Array,
    uniforms: Array,
) -> Array:
    """Make a proposal for each row of four `uniforms`, and return the last ordering.

    For each ranking, `constants` has the cluster's log share less its normaliser, and `others` the others' part.
    """
    current = _total(weights, log_weights(kind, items, offsets, known, ordering, theta), constants, others)
    for row in uniforms:
        moved = _proposal(ordering, row[0], row[1], row[2])
        proposed = _total(weights, log_weights(kind, items, offsets, known, moved, theta), constants, others)
        if np.log(row[3]) < proposed - current:
            ordering = moved
            current = proposed
    return ordering
