"""The standard normal distribution, accurate far into its tails and in a form that LLVM vectorises."""

import math
from typing import Any

import numpy as np
from numpy.polynomial import chebyshev
from scipy.special import erfcx

from bayesdyad.kernels.runtime.jit import kernel, vector_exp

# `vector_exp` is valid above this exponent.
MIN_EXPONENT = -690.0
LOG_DENSITY_AT_ZERO = -0.5 * math.log(2 * math.pi)
# In t = (x − c) / (x + c), (x + c) times the Mills ratio is smooth on [−1, 1] (Shepherd & Laframboise 1981). With this
# c, the interpolant of this degree has a relative error under 1e-13.
_PIVOT = 5.0
_DEGREE = 19


def _compute_scaled_mills_ratio(t: Any) -> Any:
    x = _PIVOT * (1 + t) / (1 - t)
    return (x + _PIVOT) * np.sqrt(np.pi / 2) * erfcx(x / np.sqrt(2))


_COEFFICIENTS = chebyshev.cheb2poly(chebyshev.chebinterpolate(_compute_scaled_mills_ratio, _DEGREE))


@kernel
def compute_mills_ratio(x: float) -> float:
    """Return Φ(−x) / φ(x) for x ≥ 0."""
    inverse = 1.0 / (x + _PIVOT)
    t = 1.0 - 2.0 * _PIVOT * inverse
    even = odd = 0.0
    for power in range(_DEGREE - 1, -1, -2):
        even = even * (t * t) + _COEFFICIENTS[power]
        odd = odd * (t * t) + _COEFFICIENTS[power + 1]
    return (even + t * odd) * inverse


@kernel
def compute_density(x: float) -> float:
    """Return φ(x), or about 1e-300 where that is larger."""
    return vector_exp(max(LOG_DENSITY_AT_ZERO - 0.5 * x * x, MIN_EXPONENT))


@kernel
def compute_cdf(x: float) -> float:
    tail = compute_density(x) * compute_mills_ratio(abs(x))
    return tail if x < 0 else 1.0 - tail


@kernel
def compute_log_cdf(x: float) -> tuple[float, float]:
    """Return log Φ(x) and its derivative."""
    ratio = compute_mills_ratio(abs(x))
    if x < 0:
        return LOG_DENSITY_AT_ZERO - 0.5 * x * x + math.log(ratio), 1.0 / ratio
    density = compute_density(x)
    return math.log1p(-density * ratio), density / (1.0 - density * ratio)
