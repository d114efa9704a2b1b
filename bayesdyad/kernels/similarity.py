"""Stochastic gradient descent with selective sampling: Algorithms 5 and 11 of Schäfer (2018)."""

import math

import numpy as np

from bayesdyad._typing import Array
from bayesdyad.kernels.class_pairs import below, like_pair, unlike_pair
from bayesdyad.kernels.runtime.jit import reducing_kernel

# Without a bound, a model that has become sure of everything would look for ever.
MOST_TRIES = 20


@reducing_kernel
def _similarity(W: Array, x: Array, y: Array) -> float:
    total = 0.0
    for i in range(len(x)):
        row = 0.0
        for j in range(len(y)):
            row += W[i, j] * y[j]
        total += x[i] * row
    return total


@reducing_kernel
def _step(W: Array, keep: float, pull: float, a: Array, b: Array, c: Array, d: Array) -> None:
    """Shrink W, and add `pull` times the symmetric part of abᵀ − cdᵀ."""
    for i in range(len(W)):
        ai, bi, ci, di = 0.5 * pull * a[i], 0.5 * pull * b[i], 0.5 * pull * c[i], 0.5 * pull * d[i]
        for j in range(len(W)):
            W[i, j] = keep * W[i, j] + (ai * b[j] + bi * a[j]) - (ci * d[j] + di * c[j])


@reducing_kernel
def descend(
    W: Array,
    objects: Array,
    bounds: Array,
    schemes: Array,
    rates: Array,
    regularization: float,
    sure_margin: float,
    rng: np.random.Generator,
) -> int:
    """Update W in place, once for each rate, and return how many unlike pairs were tried.

    The unlike pair is drawn again while the like one leads it by `sure_margin` or more.
    """
    tried = 0
    for rate in rates:
        scheme = schemes[below(rng, len(schemes))]
        a, b = like_pair(rng, bounds, scheme)
        like, margin, c, d = _similarity(W, objects[a], objects[b]), np.inf, 0, 0
        for _ in range(MOST_TRIES):
            tried += 1
            i, j = unlike_pair(rng, bounds, scheme, a, b)
            lead = like - _similarity(W, objects[i], objects[j])
            if lead < margin:
                margin, c, d = lead, i, j
            if margin < sure_margin:
                break
        pull = rate / (1.0 + math.exp(margin))
        _step(W, 1.0 - rate * regularization, pull, objects[a], objects[b], objects[c], objects[d])
    return tried
