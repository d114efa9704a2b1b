"""The probability of each set of items that can come above a threshold item in a Plackett-Luce ranking."""

import math

import numpy as np

from bayesdyad._typing import Array
from bayesdyad.kernels.runtime.jit import kernel

# An item this far from the threshold is on its side of it to within e⁻³⁰⁰, however much farther it is.
_FAR = 300.0


@kernel
def above_threshold(margins: Array) -> Array:
    """Return (draw, set) probabilities from (draw, item) utilities less the threshold's. Bit a of a set is item a.

    The chance that S comes first is F(S) = Σ_a F(S∖a) w_a / R(S∖a), with R the worth that remains, the threshold's 1
    included. The threshold comes next with chance 1 / R(S).
    """
    draws, size = margins.shape
    full = (1 << size) - 1
    chances, remaining, worth = np.empty((draws, full + 1)), np.empty(full + 1), np.empty(size)
    for draw in range(draws):
        remaining[full] = 1.0
        for a in range(size):
            worth[a] = math.exp(min(max(margins[draw, a], -_FAR), _FAR))
            for left in range(1 << a):
                remaining[full ^ (left | 1 << a)] = remaining[full ^ left] + worth[a]
        chances[draw, 0] = 1.0 / remaining[0]
        for subset in range(1, full + 1):
            first = 0.0
            for a in range(size):
                if subset >> a & 1:
                    first += chances[draw, subset ^ (1 << a)] * worth[a]
            chances[draw, subset] = first / remaining[subset]
    return chances
