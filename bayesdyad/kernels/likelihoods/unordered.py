"""The Plackett-Luce likelihood of rankings with unordered groups, summed over the orders that were not seen.

With W the total worth below a group and ρ_a = w_a / W, the group's factor is ∫₀¹ Π_a (1 − t^ρ_a) dt.
"""

import math

import numpy as np

from bayesdyad._typing import Array
from bayesdyad.kernels.layout import BELOW
from bayesdyad.kernels.likelihoods.short_best_worst import first_and_last
from bayesdyad.kernels.runtime.jit import kernel, log_add

# Up to this size the sum over a group's subsets is cheaper than quadrature.
_LARGEST_SUMMED = 7
# The sum is not in log space, so it needs a product of that many odds to fit in a float.
_SUMMED_RANGE = 80.0
_NEGLIGIBLE = 36.0


@kernel
def _by_subsets(log_odds: Array, slope: Array, work: Array) -> float:
    """Sum over orders: F(S) = Σ_a ρ_a F(S∖a) / (1 + ρ(S)) is the chance that S all precede the rest."""
    size = len(log_odds)
    full = (1 << size) - 1
    chance, inverse, adjoint, odds = work[0], work[1], work[2], work[3]
    for a in range(size):
        odds[a], slope[a] = math.exp(log_odds[a]), 0.0
    chance[0] = 1.0
    for subset in range(1, full + 1):
        total, paths = 1.0, 0.0
        for a in range(size):
            if subset >> a & 1:
                total += odds[a]
                paths += odds[a] * chance[subset ^ (1 << a)]
        inverse[subset], chance[subset], adjoint[subset] = 1.0 / total, paths / total, 0.0
    adjoint[0], adjoint[full] = 0.0, 1.0 / chance[full]
    for subset in range(full, 0, -1):
        for a in range(size):
            if subset >> a & 1:
                flow = adjoint[subset] * (odds[a] * inverse[subset])
                adjoint[subset ^ (1 << a)] += flow
                slope[a] += flow * (chance[subset ^ (1 << a)] - chance[subset])
    return math.log(chance[full])


@kernel
def _log_integrand(log_odds: Array, log_time: float, slope: Array) -> float:
    """Evaluate at t = exp(−exp(log_time)), where the integrand is log-concave, with its slope in each log odds."""
    total, product = log_time - math.exp(log_time), 1.0
    for a in range(len(log_odds)):
        log_rate = log_odds[a] + log_time
        if log_rate < -_NEGLIGIBLE:
            total += log_rate
            slope[a] = 1.0
        elif log_rate > 3.7:
            slope[a] = 0.0
        else:
            rate = math.exp(log_rate)
            finished = -math.expm1(-rate)
            slope[a] = rate * (1.0 - finished) / finished
            product *= finished
            if product < 1e-250:
                total += math.log(product)
                product = 1.0
    return total + math.log(product)


@kernel
def _by_quadrature(log_odds: Array, slope: Array) -> float:
    """Apply the trapezoid rule outwards from the mode."""
    size = len(log_odds)
    local = np.empty(size)
    low, high = 0.0, math.log(size + 1.0)
    for _ in range(10):
        mode = 0.5 * (low + high)
        _log_integrand(log_odds, mode, local)
        if 1.0 + local.sum() > math.exp(mode):
            low = mode
        else:
            high = mode
    peak = _log_integrand(log_odds, low, local)
    # The peak is no narrower than 1 / sqrt(time × log size), and the left flank falls over about 1 / log size.
    sharpness = 1.0 + math.log(size)
    step = min(0.6 / math.sqrt(math.exp(low) * sharpness), 0.45 / sharpness)
    slope[:] = local
    area = 1.0
    for direction in (-step, step):
        log_time, log_height = low, 0.0
        while log_height > -_NEGLIGIBLE:
            log_time += direction
            log_height = _log_integrand(log_odds, log_time, local) - peak
            height = math.exp(log_height)
            area += height
            for a in range(size):
                slope[a] += height * local[a]
    slope /= area
    return peak + math.log(area * step)


@kernel
def with_unordered(
    utility: Array, offsets: Array, links: Array, weights: Array, _: Array
) -> tuple[Array, Array, Array]:
    """Return the log-probabilities and gradient of rankings whose groups are unordered."""
    count = len(offsets) - 1
    logp, gradient = first_and_last(utility, offsets, links, weights)
    log_rest, log_odds = np.empty(len(utility)), np.empty(len(utility))
    work = np.empty((4, 1 << _LARGEST_SUMMED))
    for r in range(count):
        if not math.isnan(logp[r]):
            continue
        start, stop = offsets[r], offsets[r + 1]
        logp[r] = 0.0
        gradient[start:stop] = 0.0
        below = -np.inf
        for i in range(stop - 1, start - 1, -1):
            below = log_add(utility[i], below)
            log_rest[i] = below
        # `pull` is the slope of the groups so far in log W, which the entries below share in proportion to worth.
        pull, first = 0.0, start
        while first < stop:
            last = first + 1
            while last < stop and links[last] != BELOW:
                last += 1
            slope, own_pull = gradient[first:last], 0.0
            if last < stop:
                widest = 0.0
                for i in range(first, last):
                    log_odds[i] = utility[i] - log_rest[last]
                    widest = max(widest, abs(log_odds[i]))
                if last - first == 1:
                    logp[r] -= log_add(0.0, -log_odds[first])
                    slope[0] = 1.0 / (1.0 + math.exp(log_odds[first]))
                elif last - first <= _LARGEST_SUMMED and widest < _SUMMED_RANGE:
                    logp[r] += _by_subsets(log_odds[first:last], slope, work)
                else:
                    logp[r] += _by_quadrature(log_odds[first:last], slope)
                own_pull = slope.sum()
            for i in range(first, last):
                gradient[i] = weights[r] * (gradient[i] - pull * math.exp(utility[i] - log_rest[first]))
            if last < stop:
                pull = pull * math.exp(log_rest[last] - log_rest[first]) + own_pull
            first = last
    return logp, gradient, np.zeros((count, 0))
