"""The Mallows model under five distances between rankings.

`places` has, for each item of a ranking from best to worst, its place from 0 in the consensus of those items. Only the
first `known` are ordered, so a ranking's weight sums exp(−θ d) over the orders of the rest. With none known, that is
the normaliser.
"""

import math

import numpy as np

from bayesdyad._typing import Array
from bayesdyad.kernels.runtime.jit import kernel

DISTANCES = ("kendall", "footrule", "spearman", "hamming", "cayley")
KENDALL, FOOTRULE, SPEARMAN, HAMMING, CAYLEY = range(len(DISTANCES))
# Of θ times the largest distance, in a difference of second order.
_STEP = 1e-4


@kernel
def _cost(kind: int, gap: int) -> float:
    """What one item adds, for a distance that is a sum over items."""
    if kind == HAMMING:
        return 1.0 if gap else 0.0
    return float(abs(gap) if kind == FOOTRULE else gap * gap)


@kernel
def _known_distance(kind: int, places: Array, known: int) -> float:
    """Return the part of the distance that the order of the rest does not change."""
    total = 0.0
    for position in range(known):
        if kind == KENDALL:
            for later in range(position + 1, len(places)):
                total += places[later] < places[position]
        elif kind == CAYLEY:  # Every position counts, except the first of each closed cycle.
            reached = places[position]
            while position < reached < known:
                reached = places[reached]
            total += reached != position
        else:
            total += _cost(kind, places[position] - position)
    return total


@kernel
def _log_footrule_sum(places: Array, known: int, theta: float) -> float:
    """Walk down the ranks, counting the free positions that are still open. Each open end pays for each step."""
    size = len(places)
    is_free = np.zeros(size, np.bool_)
    is_free[places[known:]] = True
    sums = np.full(size - known + 2, -np.inf)
    sums[0] = 0.0
    # The open places outnumber the open positions by this.
    surplus = 0
    for rank in range(size):
        if rank >= known:  # A free position stays open, or takes an open place.
            for waiting in range(len(sums) - 1, -1, -1):
                taken = sums[waiting] + math.log(waiting + surplus) if waiting + surplus > 0 else -np.inf
                sums[waiting] = np.logaddexp(taken, sums[waiting - 1]) if waiting else taken
            surplus -= 1
        if is_free[rank]:  # A free place likewise.
            for waiting in range(len(sums) - 1):
                sums[waiting] = np.logaddexp(sums[waiting], sums[waiting + 1] + math.log(waiting + 1))
            surplus += 1
        for waiting in range(len(sums)):
            sums[waiting] -= theta * (2 * waiting + surplus)
    return sums[0]


@kernel
def _log_hamming_sum(places: Array, known: int, theta: float) -> float:
    """Sum over how many items are sure to be in their own place, of those that can be."""
    free = len(places) - known
    possible = (places[known:] >= known).sum()
    total = math.lgamma(free + 1) - theta * free
    for fixed in range(1, possible + 1 if theta > 0 else 0):
        ways = math.lgamma(possible + 1) - math.lgamma(fixed + 1) - math.lgamma(possible - fixed + 1)
        weight = fixed * math.log(-math.expm1(-theta)) - theta * (free - fixed)
        total = np.logaddexp(total, ways + math.lgamma(free - fixed + 1) + weight)
    return total


@kernel
def _subset_sums(factors: Array) -> Array:
    """Return, for each subset of the columns, its permanent with the first rows."""
    size = len(factors)
    sums = np.zeros(1 << size)
    counts = np.zeros(1 << size, np.int8)
    sums[0] = 1.0
    for subset in range(1, len(sums)):
        counts[subset] = counts[subset >> 1] + (subset & 1)
        row = factors[counts[subset] - 1]
        total = 0.0
        for column in range(size):
            total += row[column] * sums[subset & ~(1 << column)]  # The subset's own sum is still zero.
        sums[subset] = total
    return sums


@kernel
def _log_spearman_sum(places: Array, known: int, theta: float) -> float:
    """Costs are taken relative to the rest in its consensus order, the cheapest, so that nothing underflows."""
    free = np.sort(places[known:])
    size = len(free)
    # With position i and the j-th free place, the excess is twice the sum of (free[l] − free[j]) for l from j to i.
    running = np.cumsum(free)
    factors = np.empty((size, size))
    for i in range(size):
        for j in range(size):
            factors[i, j] = math.exp(-2 * theta * (running[i] - running[j] - (i - j) * free[j]))
    least = np.sum((free - np.arange(known, len(places))) ** 2)
    return math.log(_subset_sums(factors)[-1]) - theta * least


@kernel
def log_weight(kind: int, places: Array, known: int, theta: float) -> float:
    free = len(places) - known
    if free <= 1:
        return -theta * _known_distance(kind, places, len(places))
    total = -theta * _known_distance(kind, places, known)
    if kind == FOOTRULE:
        return total + _log_footrule_sum(places, known, theta)
    if kind == SPEARMAN:
        return total + _log_spearman_sum(places, known, theta)
    if kind == HAMMING:
        return total + _log_hamming_sum(places, known, theta)
    for choices in range(2, free + 1):
        if kind == CAYLEY:
            total += math.log1p((choices - 1) * math.exp(-theta))
        else:
            total += math.log(math.expm1(-theta * choices) / math.expm1(-theta) if theta > 0 else choices)
    return total


@kernel
def log_normaliser(kind: int, size: int, theta: float) -> float:
    return log_weight(kind, np.arange(size), 0, theta)


@kernel
def _with_slope(kind: int, places: Array, known: int, theta: float) -> tuple[float, float]:
    """The difference looks forwards only, as θ may be zero."""
    step = _STEP / (1 + len(places) * _cost(kind, len(places)) / 3)
    here = log_weight(kind, places, known, theta)
    near = log_weight(kind, places, known, theta + step)
    far = log_weight(kind, places, known, theta + 2 * step)
    return here, (4 * near - far - 3 * here) / (2 * step)


@kernel
def _places_of(ordering: Array, consensus: Array, known: int, available: Array) -> tuple[Array, bool]:
    """Return the places of the listed items and then the others, and whether the row is valid."""
    size = len(consensus)
    place_of = np.full(size, -1)
    seen = np.zeros(size, np.bool_)
    count = 0
    for item in consensus:
        if not 0 <= item < size or seen[item]:
            return place_of, False
        seen[item] = True
        if available[item]:
            place_of[item] = count
            count += 1
    places = np.empty(count, np.int64)
    listed = min(known, count)
    for position in range(listed):
        item = ordering[position] if position < len(ordering) else -1
        if not 0 <= item < size or place_of[item] < 0:
            return places, False
        places[position] = place_of[item]
        place_of[item] = -1
    places[listed:] = place_of[place_of >= 0]
    return places, True


@kernel
def log_probabilities(
    orderings: Array, consensus: Array, theta: Array, kinds: Array, k: Array, available: Array
) -> tuple[Array, Array]:
    """Return each row's log probability, and its slope in θ. Rows in a run of the same θ share a normaliser."""
    logp = np.full(len(theta), -np.inf)
    slopes = np.zeros(len(theta))
    last = (-1, -1, -1.0)
    normaliser = (0.0, 0.0)
    for row in range(len(theta)):
        places, is_valid = _places_of(orderings[row], consensus[row], max(k[row], 0), available[row])
        if not (is_valid and 0 <= theta[row] < np.inf):
            continue
        if last != (kinds[row], len(places), theta[row]):
            last = (kinds[row], len(places), theta[row])
            normaliser = _with_slope(kinds[row], np.arange(len(places)), 0, theta[row])
        weight, slope = _with_slope(kinds[row], places, min(max(k[row], 0), len(places)), theta[row])
        logp[row] = weight - normaliser[0]
        slopes[row] = slope - normaliser[1]
    return logp, slopes


@kernel
def _draw_by_swaps(size: int, theta: float, uniforms: Array) -> Array:
    """Under Cayley's distance, each item in turn stays or swaps with an earlier one."""
    places = np.arange(size)
    swap = math.exp(-theta)
    for position in range(1, size):
        drawn = uniforms[position] * (1 + position * swap)
        if drawn < position * swap:
            other = int(drawn / swap)
            places[position], places[other] = places[other], places[position]
    return places


@kernel
def _draw_from_subsets(factors: Array, sums: Array, uniforms: Array) -> Array:
    size = len(factors)
    places = np.empty(size, np.int64)
    subset = len(sums) - 1
    for position in range(size - 1, -1, -1):
        left = uniforms[position] * sums[subset]
        chosen = 0
        for place in range(size):
            weight = factors[position, place] * sums[subset ^ (1 << place)]
            if subset & (1 << place) and weight > 0:
                chosen = place
                left -= weight
                if left < 0:
                    break
        places[position] = chosen
        subset ^= 1 << chosen
    return places


@kernel
def draw_positions(consensus: Array, theta: Array, kinds: Array, available: Array, uniforms: Array) -> Array:
    """Draw each available item's position, under any distance but Kendall's."""
    positions = np.zeros(consensus.shape, np.int64)
    last = (-1, -1, -1.0)
    factors = np.zeros((0, 0))
    sums = np.zeros(0)
    for row in range(len(theta)):
        if not (_places_of(consensus[row], consensus[row], 0, available[row])[1] and theta[row] >= 0):
            raise ValueError("A Mallows draw needs an ordering of all the items, and θ ≥ 0.")
        offered = consensus[row][available[row][consensus[row]]]
        size = len(offered)
        if kinds[row] == CAYLEY:
            places = _draw_by_swaps(size, theta[row], uniforms[row])
        else:
            if last != (kinds[row], size, theta[row]):
                last = (kinds[row], size, theta[row])
                factors = np.empty((size, size))
                for position, place in np.ndindex(size, size):
                    factors[position, place] = math.exp(-theta[row] * _cost(kinds[row], place - position))
                sums = _subset_sums(factors)
            places = _draw_from_subsets(factors, sums, uniforms[row])
        for position in range(size):
            positions[row, offered[places[position]]] = position
    return positions
