"""The kernels of `ties`, where each ranking has its own row of `log_delta`."""

import numpy as np

from bayesdyad._typing import Array
from bayesdyad.kernels.likelihoods.ties import draw_with_ties, with_ties
from bayesdyad.kernels.runtime.jit import kernel


@kernel
def with_own_ties(
    utility: Array, offsets: Array, links: Array, weights: Array, log_delta: Array
) -> tuple[Array, Array, Array]:
    logp = np.empty(len(weights))
    gradient = np.empty(len(utility))
    delta_gradient = np.empty(log_delta.shape)
    for r in range(len(weights)):
        entries = slice(offsets[r], offsets[r + 1])
        own = with_ties(
            utility[entries].copy(),
            offsets[r : r + 2] - offsets[r],
            links[entries].copy(),
            weights[r : r + 1].copy(),
            log_delta[r].copy(),
        )
        logp[r] = own[0][0]
        gradient[entries] = own[1]
        delta_gradient[r] = own[2][0]
    return logp, gradient, delta_gradient


@kernel
def draw_with_own_ties(utility: Array, offsets: Array, log_delta: Array, uniforms: Array) -> tuple[Array, Array]:
    order = np.empty(len(utility), np.int64)
    links = np.empty(len(utility), np.int8)
    for r in range(len(offsets) - 1):
        entries = slice(offsets[r], offsets[r + 1])
        own_order, own_links = draw_with_ties(
            utility[entries].copy(), offsets[r : r + 2] - offsets[r], log_delta[r].copy(), uniforms[entries].copy()
        )
        order[entries] = offsets[r] + own_order
        links[entries] = own_links
    return order, links
