"""The posterior of the consensus in the Mallows model."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Literal, Self

import numpy as np
from scipy.interpolate import CubicSpline

from bayesdyad import limits
from bayesdyad._guard import guarded
from bayesdyad._random import generator
from bayesdyad._typing import Array, Seed, Tensor
from bayesdyad.aggregate import mallows_chains
from bayesdyad.aggregate.consensus import Consensus, Run, add_convergence_diagnostics, sample_jointly
from bayesdyad.aggregate.observed import Observed, require_strict_rankings
from bayesdyad.data import Rankings
from bayesdyad.data.comparison_graph import is_informative
from bayesdyad.errors import DataError, LimitError, ModelError, require_between, require_choice
from bayesdyad.kernels import layout
from bayesdyad.kernels.mallows import lattice
from bayesdyad.kernels.mallows.distances import DISTANCES
from bayesdyad.lovasz.functions import compute_subset_totals

Distance = Literal["kendall", "footrule", "spearman", "hamming", "cayley"]
# Up to here the exact posterior takes a few seconds.
_MAX_AUTO_EXACT_ITEMS = 14
# The grid in log θ covers the density down to this far below its peak, with this many points.
_LOG_DENSITY_RANGE, _GRID_POINT_COUNT = 25.0, 65


@dataclass(frozen=True)
class _Counts:
    """All that the likelihood needs: how often each item is above each, and how many stages had 1, 2, … choices."""

    above: Array
    stages: Array

    @classmethod
    def of(cls, data: Rankings) -> Self:
        require_strict_rankings(data)
        above, stages = np.zeros((len(data.items), len(data.items))), np.zeros(len(data.items))
        ranks = layout.ranks_of(data.offsets, data.links)
        for start, stop, weight in zip(data.offsets[:-1], data.offsets[1:], data.weights, strict=True):
            items, entry_ranks = data.item_codes[start:stop], ranks[start:stop]
            above[np.ix_(items, items)] += weight * (entry_ranks[:, None] < entry_ranks)
            stages[stop - start - entry_ranks[entry_ranks < entry_ranks[-1]]] += weight
        return cls(above, stages)

    def gains(self) -> Array:
        """Return, by (subset, item), minus the disagreements from putting the item above all outside the subset."""
        gains = np.empty((1 << len(self.above), len(self.above)))
        for item, against in enumerate(self.above.T):
            gains[:, item] = -compute_subset_totals(against)[::-1]
        return gains

    def log_normaliser(self, theta: float) -> float:
        return float(self.stages @ np.log(np.expm1(-theta * np.arange(1, len(self.stages) + 1)) / np.expm1(-theta)))

    def symbolic(self, ordering: Tensor, theta: Tensor) -> Tensor:
        import pytensor.tensor as pt

        from bayesdyad.distributions.mallows import stage_log_normaliser

        positions = pt.argsort(ordering)
        distance = ((positions[:, None] > positions) * self.above).sum()
        return -theta * distance - stage_log_normaliser(theta, np.arange(1.0, len(self.stages) + 1)) @ self.stages


def _sample_exactly(counts: _Counts, scale: float, run: Run) -> tuple[Array, Array]:
    """Draw θ from its marginal, by quadrature, and each ordering given its θ."""
    gains, size = counts.gains(), len(counts.above)

    def log_density(log_theta: float) -> float:
        theta = np.exp(log_theta)
        summed = lattice.subset_sums(np.full(size, theta), gains)[-1]
        return summed - counts.log_normaliser(theta) - theta / scale + log_theta

    # Zoom in until the grid is spent on where the mass is.
    low, high = (
        np.log(min(scale, 1 / counts.above.sum())) - _LOG_DENSITY_RANGE,
        np.log(scale) + np.log(50 + counts.stages.sum()),
    )
    while True:
        grid = np.linspace(low, high, _GRID_POINT_COUNT)
        values = np.array([log_density(point) for point in grid])
        first, last = np.flatnonzero(values > values.max() - _LOG_DENSITY_RANGE)[[0, -1]]
        low, high = grid[max(first - 1, 0)], grid[min(last + 1, _GRID_POINT_COUNT - 1)]
        if last - first > _GRID_POINT_COUNT // 2:
            break
    # Add points where the density is high, as the long tail towards θ = 0 takes most of the grid.
    first, last = np.flatnonzero(values > values.max() - 8)[[0, -1]]
    intervals = np.arange(max(first - 1, 0), min(last + 1, _GRID_POINT_COUNT - 1))
    extra = (grid[intervals, None] + (grid[1] - grid[0]) * np.array([0.25, 0.5, 0.75])).ravel()
    grid, values = np.append(grid, extra), np.append(values, [log_density(point) for point in extra])
    fine = np.linspace(low, high, 8193)
    density = np.exp(CubicSpline(np.sort(grid), values[np.argsort(grid)])(fine) - values.max())
    cumulative = np.append(0.0, np.cumsum(density[1:] + density[:-1]))
    theta = np.exp(np.interp(run.rng.random(run.chains * run.draws) * cumulative[-1], cumulative, fine))
    return _sample_orderings_given_theta(theta, counts, gains, run.rng), theta


def _sample_orderings_given_theta(theta: Array, counts: _Counts, gains: Array, rng: np.random.Generator) -> Array:
    """Draw an ordering for each θ, by rejection from the lattice of a slightly smaller one, which many draws share."""
    size = len(counts.above)
    orderings, shared_theta, mean_distance, sums = (
        np.empty((len(theta), size), np.int64),
        np.zeros(size),
        np.inf,
        np.zeros(0),
    )

    def distance(ordering: Array) -> float:
        return float(np.tril(counts.above[np.ix_(ordering, ordering)]).sum())

    # Scaled to count disagreements in millionths, the log sum is the best ordering's to within n log n of those.
    unit = 1e6 / counts.above.max()
    min_distance = -lattice.subset_sums(np.full(size, unit), gains)[-1] / unit
    for draw in np.argsort(theta):
        if not len(sums) or (theta[draw] - shared_theta[0]) * (mean_distance - min_distance) > 1.0:
            shared_theta = np.full(size, theta[draw])
            sums = lattice.subset_sums(shared_theta, gains)
            mean_distance = -lattice.log_sum_and_gains(shared_theta, gains)[1].sum()
        while True:
            orderings[draw] = lattice.draw_ordering(shared_theta, gains, sums, rng.random(size))
            if rng.standard_exponential() >= (theta[draw] - shared_theta[0]) * (
                distance(orderings[draw]) - min_distance
            ):
                break
    return orderings


def _sample_with_other_distance(data: Rankings, distance: str, scale: float, run: Run) -> Consensus:
    observed = Observed.of(data, distance)
    drawn = mallows_chains.sample(observed, 1, scale, run)
    by_tally = np.argsort(observed.weights @ observed.standings(), kind="stable")
    orderings = drawn.orderings[:, :, 0]
    return add_convergence_diagnostics(
        Consensus(data.items, None, orderings, drawn.theta[..., 0], "metropolis", _by_tally=by_tally)
    )


def require_consensus_data(data: Rankings, distance: str, scale: float, orderings: int) -> None:
    if not isinstance(data, Rankings):
        raise DataError(f"The data must be Rankings, not {type(data).__name__}. See Rankings.from_orderings.")
    require_choice("distance", distance, DISTANCES)
    require_between("scale", scale, 0, float("inf"))
    if not is_informative(data).any():
        raise DataError("No ranking has both some weight and two items to compare, so there is nothing to fit.")
    size = len(data.items)
    if 8 * size * max(size, orderings) > limits.RESULT_BYTES:
        raise LimitError(f"A consensus of {size:,} items would not fit in memory. Use Model(data, Items()).")


@guarded
def ranking_consensus(
    data: Rankings,
    *,
    distance: Distance = "kendall",
    method: Literal["auto", "exact", "metropolis"] = "auto",
    scale: float = 1.0,
    draws: int = 1000,
    tune: int = 300,
    chains: int = 4,
    random_seed: Seed = None,
    progressbar: bool = False,
) -> Consensus:
    """Return the posterior of the consensus and of θ in the `Mallows` model, with a uniform prior on the consensus.

    Parameters
    ----------
    data : Rankings
        Strict rankings, top-k lists and subsets, with any weights.
    distance : {"kendall", "footrule", "spearman", "hamming", "cayley"}
        As for `Mallows`. Spearman's takes rankings of up to 20 items, of which a top-k list may leave 8 unranked.
    method : {"auto", "exact", "metropolis"}
        Sum the consensus out and make independent draws (under Kendall's distance, up to 20 items), or sample it.
        By default, exact up to 14 items.
    scale : float
        The mean of θ's exponential prior.
    draws, tune, chains, random_seed, progressbar
        As for `Model.fit`.

    Returns
    -------
    Consensus

    Examples
    --------
    >>> import bayesdyad as bd
    >>> data = bd.Rankings.from_orderings([["a", "b", "c"], ["a", "b", "c"], ["b", "a", "c"]])
    >>> bd.aggregate.ranking_consensus(data, random_seed=0)
    Consensus (exact, 4 × 1,000 draws): a > b > c
    """
    require_choice("method", method, ("auto", "exact", "metropolis"))
    run = Run(draws, tune, chains, generator(random_seed), progressbar)
    require_consensus_data(data, distance, scale, chains * draws)
    refit = partial(
        ranking_consensus, distance=distance, method=method, scale=scale, draws=draws, tune=tune, chains=chains
    )
    consensus = _sample_consensus(data, distance, method, scale, run)
    return replace(consensus, distance=distance, data=data, _refit=refit)


def _sample_consensus(data: Rankings, distance: str, method: str, scale: float, run: Run) -> Consensus:
    size = len(data.items)
    if distance != "kendall":
        if method == "exact":
            raise ModelError('Only under Kendall\'s distance can the consensus be summed out. Use method="metropolis".')
        return _sample_with_other_distance(data, distance, scale, run)
    if method == "exact" and size > limits.LATTICE_ITEMS:
        raise LimitError(
            f'{size:,} items are past the limit of {limits.LATTICE_ITEMS} for an exact sum. Use method="metropolis".'
        )
    counts = _Counts.of(data)
    start = np.argsort((counts.above.T - counts.above).sum(axis=1), kind="stable")
    if method == "exact" or (method == "auto" and size <= min(_MAX_AUTO_EXACT_ITEMS, limits.LATTICE_ITEMS)):
        orderings, theta = _sample_exactly(counts, scale, run)
        drawn = orderings.reshape(run.chains, run.draws, -1), theta.reshape(run.chains, run.draws)
        return Consensus(data.items, None, *drawn, "exact", _by_tally=start)
    drawn = sample_jointly(start, scale, (), counts.symbolic, run)
    return add_convergence_diagnostics(Consensus(data.items, None, *drawn, "metropolis", _by_tally=start))
