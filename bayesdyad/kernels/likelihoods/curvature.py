"""Hessian-vector products for kernels that have an exact gradient and no closed second derivative."""

from collections.abc import Callable

import numpy as np

from bayesdyad._typing import Array

# Utilities have a natural unit, and in that unit this step balances truncation and rounding at about 1e-10.
STEP = 1e-5


def negative_slope(gradient: Callable[[Array], Array], point: Array, direction: Array) -> Array:
    """Multiply `direction` by the negative Hessian, by a central difference of the exact gradient."""
    step = STEP / (np.abs(direction).max(initial=0.0) or 1.0)
    return (gradient(point - step * direction) - gradient(point + step * direction)) / (2 * step)
