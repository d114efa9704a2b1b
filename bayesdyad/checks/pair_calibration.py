"""Whether pairs are won as often as the model says."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtri

from bayesdyad._random import generator
from bayesdyad._typing import Array, Seed
from bayesdyad.api import Fit
from bayesdyad.checks.replication import Observations, select_observations
from bayesdyad.data import Rankings
from bayesdyad.errors import require_count
from bayesdyad.kernels import layout
from bayesdyad.posterior.distribution import RankingDistribution
from bayesdyad.posterior.replicates import compute_leave_out_weights

_MAX_ENTRIES = 8000
# The draws, and the replicates, are as many as make this many comparisons of two items, within these bounds.
_COMPARISON_BUDGET = 5e7
_DRAW_COUNT_BOUNDS = (8, 100)
_REPLICATE_COUNT_BOUNDS = (24, 300)


class _Pairs(NamedTuple):
    """The pairs that the rankings order, with the entries of each and the probability that the winner comes higher."""

    rankings: Array
    winners: Array
    losers: Array
    chances: Array


def _compute_draw_weights(observed: Observations, distribution: RankingDistribution) -> Array:
    """Return (draw, ranking) weights, which take a training ranking back out of the posterior."""
    count = len(distribution.utility)
    if not observed.are_fitted or observed.posterior.draws.plug_in:
        return np.full((count, len(observed.sets)), 1 / count)
    return compute_leave_out_weights(distribution.log_likelihoods(), observed.sets.weights)


def _iterate_ordered_pairs(distribution: RankingDistribution, draw_weights: Array) -> Iterator[_Pairs]:
    sets = distribution.sets
    ranks = layout.ranks_of(sets.offsets, sets.links)
    for index, span in enumerate(map(slice, sets.offsets[:-1], sets.offsets[1:], strict=False)):
        above = np.tensordot(draw_weights[:, index], distribution.tables(type(distribution.family).pairwise, index), 1)
        winners, losers = np.nonzero(ranks[span, None] < ranks[None, span])
        yield _Pairs(np.full(len(winners), index), span.start + winners, span.start + losers, above[winners, losers])


def _estimate_untied_probabilities(
    pairs: _Pairs, distribution: RankingDistribution, draw_weights: Array, rng: np.random.Generator
) -> Array:
    """Return each winner's share of the replicates that order its pair."""
    won, ordered = np.zeros((2, len(pairs.chances)))
    for index in range(int(np.clip(_COMPARISON_BUDGET / len(won), *_REPLICATE_COUNT_BOUNDS))):
        draw = index % len(draw_weights)
        ranks = distribution.replicate(draw, rng)
        gaps = ranks[pairs.losers] - ranks[pairs.winners]
        weights = draw_weights[draw, pairs.rankings]
        won += weights * (gaps > 0)
        ordered += weights * (gaps != 0)
    return np.divide(won, ordered, out=pairs.chances.copy(), where=ordered > 0)


def _compute_wilson_interval(pairs: Array, won: Array, max_size: Array) -> tuple[Array, Array]:
    """Return the bounds from (ranking, bin) totals. A bin is worth at most `max_size` independent pairs."""
    total = pairs.sum(axis=0)
    win_rate = won.sum(axis=0) / total
    # The number of independent pairs that would give the variance seen between rankings.
    variance = ((won - win_rate * pairs) ** 2).sum(axis=0) / total**2
    size = np.divide(win_rate * (1 - win_rate), variance, out=1.0 * (pairs > 0).sum(axis=0), where=variance > 1e-12)
    size = np.minimum(size, max_size)
    z = ndtri(0.95)
    centre = win_rate + z**2 / (2 * size)
    half_width = z * np.sqrt(win_rate * (1 - win_rate) / size + z**2 / (4 * size**2))
    return (centre - half_width) / (1 + z**2 / size), (centre + half_width) / (1 + z**2 / size)


def calibration(fit: Fit, data: Rankings | None = None, *, bins: int = 10, random_seed: Seed = None) -> pd.DataFrame:
    """Compare the predicted probability that one item comes above another with how often it does.

    Each pair that a ranking orders counts once, for its favourite. With ties or unordered groups, the probability is
    given that the pair is ordered, which replicates estimate; the bins still go by `Fit.pairwise_probabilities`. Large
    data is sampled.

    Parameters
    ----------
    fit : Fit
    data : Rankings, optional
        Best held out. By default the training data, with each ranking left out of the draws that predict it.
    bins : int
        Equal steps of probability from 0.5 to 1.
    random_seed : int or Generator, optional
        Without it, every call gives the same result.

    Returns
    -------
    DataFrame
        For each bin that has ``pairs``: the mean ``predicted`` probability, the ``observed`` share, and a 90% Wilson
        interval from ``lower`` to ``upper``, which allows for pairs in one ranking being dependent.

    Examples
    --------
    >>> import bayesdyad as bd
    >>> fit = bd.Model(bd.datasets.load_travel_mode(), bd.Items() + bd.Linear()).fit("laplace", random_seed=0)
    >>> bd.checks.calibration(fit, bins=2).columns.tolist()
    ['predicted', 'observed', 'lower', 'upper', 'pairs']
    """
    require_count("bins", bins)
    rng = generator(0 if random_seed is None else random_seed)
    observed = select_observations(fit, data, _MAX_ENTRIES, rng)
    sets = observed.sets
    draws = int(np.clip(_COMPARISON_BUDGET / (np.diff(sets.offsets) ** 2.0).sum(), *_DRAW_COUNT_BOUNDS))
    distribution = observed.distribution(fit.posterior.evenly_spaced(draws))
    draw_weights = _compute_draw_weights(observed, distribution)
    pairs = _Pairs(*map(np.concatenate, zip(*_iterate_ordered_pairs(distribution, draw_weights), strict=True)))
    # The favourite and the bin never depend on the replicates, whose noise would look like overconfidence.
    favourite_won = 0.5 + 0.5 * np.sign(np.round(pairs.chances - 0.5, 12))
    bin_indices = np.minimum((2 * bins * np.abs(pairs.chances - 0.5)).astype(int), bins - 1)
    probabilities = pairs.chances
    if sets.links.any() or fit.posterior.family.possible_ties:
        probabilities = _estimate_untied_probabilities(pairs, distribution, draw_weights, rng)
    predicted = favourite_won * probabilities + (1 - favourite_won) * (1 - probabilities)

    used, columns = np.unique(bin_indices, return_inverse=True)
    weights = sets.weights[pairs.rankings]

    def sum_by_bin(values: Array) -> Array:
        cells = pairs.rankings * len(used) + columns
        return np.bincount(cells, values, len(sets) * len(used)).reshape(len(sets), -1)

    counted = sum_by_bin(weights)
    won = sum_by_bin(weights * favourite_won)
    total = counted.sum(axis=0)
    lower, upper = _compute_wilson_interval(counted, won, total**2 / np.bincount(columns, weights**2))
    table = {
        "predicted": np.bincount(columns, weights * predicted) / total,
        "observed": won.sum(axis=0) / total,
        "lower": lower,
        "upper": upper,
        "pairs": np.bincount(columns),
    }
    return pd.DataFrame(table, pd.Index(used, name="bin"))
