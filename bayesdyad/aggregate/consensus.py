"""A posterior over the consensus ordering, and the sampler for one that cannot be summed out."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesdyad._typing import Array, Seed, Tensor
from bayesdyad.aggregate.predictive import MallowsPredictive
from bayesdyad.data import Rankings
from bayesdyad.errors import ConvergenceWarning, FitError, require_between, require_count, warn
from bayesdyad.inference.convergence import compute_ess_and_r_hat
from bayesdyad.inference.diagnostics import MAX_R_HAT, MIN_ESS_PER_CHAIN
from bayesdyad.posterior import scoring
from bayesdyad.posterior.loo import Loo
from bayesdyad.posterior.tie_breaking import Means, select_variance_rows
from bayesdyad.posterior.tiers import assign_tiers


@dataclass(frozen=True, eq=False, repr=False)
class Consensus:
    """Draws of a consensus ordering, and of θ, the rankers' or scorers' reliability.

    Attributes
    ----------
    items : Index
    scorers : Index or None
        None where all share one θ.
    orderings : ndarray (chain, draw, place)
        Positions in `items`, best first.
    theta : ndarray (chain, draw) or (chain, draw, scorer)
    method : {"exact", "metropolis"}
        Whether the ordering was summed out and then drawn exactly, or sampled by Metropolis moves.
    distance : str or None
    data : Rankings or None
        The training rankings. Both are None for a consensus of scores.

    Examples
    --------
    >>> import bayesdyad as bd
    >>> data = bd.Rankings.from_orderings([["a", "b", "c"], ["a", "b", "c"], ["b", "a", "c"]])
    >>> bd.aggregate.ranking_consensus(data, random_seed=0).rank_marginals().idxmax(axis=1).to_dict()
    {'a': 1, 'b': 2, 'c': 3}
    """

    items: pd.Index
    scorers: pd.Index | None
    orderings: Array
    theta: Array
    method: str
    _statistics: Mapping[str, Array] = field(default_factory=dict)
    # The items' positions by their net wins or mean scores, which no seed changes.
    _by_tally: Array | None = None
    distance: str | None = None
    data: Rankings | None = None
    # Samples the same model of other rankings.
    _refit: Callable[..., Consensus] | None = None

    @cached_property
    def _ranks(self) -> Array:
        return np.argsort(self.orderings, axis=-1) + 1

    @property
    def ordering(self) -> list[Any]:
        """The items by posterior expected rank, best first.

        Those within the draws' Monte Carlo error of each other go by their net wins, or their mean scores.
        """
        return self.items[self._best_first].tolist()

    @cached_property
    def _best_first(self) -> Array:
        item_indices = np.arange(len(self.items))
        ranks = self._ranks.reshape(-1, len(item_indices))
        count = np.fmin(_compute_mixing_quietly(self._ranks)["ess_bulk"].min(), len(ranks))
        means = Means(
            ranks.mean(axis=0),
            ranks[select_variance_rows(len(ranks))],
            count,
            np.array([0, len(item_indices)]),
            item_indices,
        )
        return means.order_near(item_indices if self._by_tally is None else self._by_tally)

    def rank_marginals(self) -> pd.DataFrame:
        """Return the probability that each item has each rank in the consensus."""
        count, ranks = len(self.items), self._ranks.reshape(-1, len(self.items))
        probabilities = [np.bincount(column - 1, minlength=count) / len(ranks) for column in ranks.T]
        return pd.DataFrame(probabilities, self.items.rename("item"), pd.RangeIndex(1, count + 1, name="rank"))

    def tiers(self, *, probability: float = 0.95) -> pd.Series:
        """Return each item's tier in the consensus, best first, by the rule of `Fit.tiers`."""
        ranks = self._ranks.reshape(-1, len(self.items))[:, self._best_first]
        return pd.Series(assign_tiers(-ranks, probability), self.items[self._best_first].rename("item"), name="tier")

    @property
    def predictive(self) -> MallowsPredictive:
        """The probability of any ranking at each draw, from which `score` and `loo` are computed."""
        if self.distance is None:
            raise FitError("Only the result of ranking_consensus gives rankings a probability.")
        shares = np.ones((*self.theta.shape, 1))
        return MallowsPredictive(self.items, self.distance, [self.orderings], [self.theta], shares)

    def score(self, data: Rankings) -> pd.Series:
        """Measure how well the consensus predicts rankings, by the entries of `Fit.score`."""
        total = float(self.predictive.compute_log_densities(data) @ data.weights)
        expected_ranks = self._ranks.mean(axis=(0, 1))[self.items.get_indexer(data.items)][data.item_codes]
        return pd.Series(scoring.collect_scores(data, total, expected_ranks), dtype=float)

    def loo(self, by: str = "ranking", *, max_refits: int = 10, random_seed: Seed = None) -> Loo:
        """Return the leave-one-out estimate of `Fit.loo`, so that `bayesdyad.compare` takes a consensus too."""
        predictive = self.predictive
        assert self.data is not None
        assert self._refit is not None
        return predictive.loo(self.data, by, self._refit, max_refits, random_seed)

    def _stack_quantities(self) -> tuple[list[str], Array]:
        names = ["theta"] if self.scorers is None else [f"theta[{scorer}]" for scorer in self.scorers]
        values = np.concatenate([self.theta.reshape(*self.theta.shape[:2], -1), self._ranks], axis=-1)
        return names + [f"rank[{item}]" for item in self.items], values

    def summary(self, *, ci_prob: float | None = None) -> pd.DataFrame:
        """Summarise θ and each item's rank, with the columns of `Fit.summary`."""
        from arviz_base import rcParams

        ci_prob = rcParams["stats.ci_prob"] if ci_prob is None else ci_prob
        require_between("ci_prob", ci_prob, 0, 1)
        labels, values = self._stack_quantities()
        flat = pd.DataFrame(values.reshape(-1, len(labels)))
        lower, upper = np.quantile(flat, [(1 - ci_prob) / 2, (1 + ci_prob) / 2], axis=0, method="inverted_cdf")
        table = pd.DataFrame({"mean": flat.mean(), "sd": flat.std(), "lower": lower, "upper": upper})
        return table.join(_compute_mixing_quietly(values)).set_axis(labels)

    @cached_property
    def idata(self) -> Any:
        """The draws of ``theta`` and ``rank``, as ``pm.sample`` would return them."""
        lead, coords = ("chain", "draw"), dict(zip(("chain", "draw"), map(np.arange, self.theta.shape), strict=False))
        labels = {"item": self.items.to_numpy()} | ({} if self.scorers is None else {"scorer": self.scorers.to_numpy()})
        variables = {
            "theta": ((*lead, "scorer")[: self.theta.ndim], self.theta),
            "rank": ((*lead, "item"), self._ranks),
        }
        groups = {"posterior": xr.Dataset(variables, coords | labels)}
        if self._statistics:
            groups["sample_stats"] = xr.Dataset({name: (lead, v) for name, v in self._statistics.items()}, coords)
        return xr.DataTree.from_dict(groups)

    def __repr__(self) -> str:
        order = " > ".join(map(str, self.ordering))
        return f"Consensus ({self.method}, {self.theta.shape[0]} × {self.theta.shape[1]:,} draws): {order}"


def _compute_mixing_quietly(values: Array) -> pd.DataFrame:
    with np.errstate(all="ignore"), warnings.catch_warnings():  # A rank may never move in a chain, or in its tails.
        warnings.simplefilter("ignore", RuntimeWarning)
        return compute_ess_and_r_hat(values.astype(float))


def add_convergence_diagnostics(
    first: Consensus, *others: Consensus, advice: str = "Raise draws= and tune=."
) -> Consensus:
    """Return the first, with a warning if the chains of any disagree or are too short."""
    values = np.concatenate([consensus._stack_quantities()[1] for consensus in (first, *others)], axis=-1)
    table = _compute_mixing_quietly(values)
    divergences = int(np.sum(first._statistics.get("diverging", 0)))
    r_hat, ess = table["r_hat"].max(), table["ess_bulk"].min()
    if divergences or not (r_hat <= MAX_R_HAT and ess >= MIN_ESS_PER_CHAIN * min(len(values), 4)):
        warn(
            f"The chains may not have converged: R-hat reaches {r_hat:.3f}, the least effective sample size is "
            f"{ess:.0f}, and {divergences} transitions diverged. {advice}",
            ConvergenceWarning,
        )
    return first


@dataclass(frozen=True)
class Run:
    """How long to sample."""

    draws: int
    tune: int
    chains: int
    rng: np.random.Generator
    progressbar: bool

    def __post_init__(self) -> None:
        for name in ("draws", "tune", "chains"):
            require_count(name, getattr(self, name))


def sample_jointly(
    start: Array, scale: float, shape: tuple[int, ...], log_likelihood: Callable[[Tensor, Tensor], Tensor], run: Run
) -> tuple[Array, Array]:
    """Draw the ordering, under a uniform prior, and θ, under an exponential one. Chains start apart, near `start`."""
    import pymc as pm

    from bayesdyad.distributions import Mallows, PermutationMetropolis

    noise = run.rng.normal(0, len(start) / 4, (run.chains, len(start)))
    starts = [{"ordering": start[order]} for order in np.argsort(np.arange(len(start)) + noise, axis=1)]
    with pm.Model(model=None):
        ordering, theta = Mallows("ordering", start, 0.0), pm.Exponential("theta", 1 / scale, shape=shape)
        pm.Potential("likelihood", log_likelihood(ordering, theta))
        posterior = pm.sample(
            run.draws,
            tune=run.tune,
            chains=run.chains,
            cores=1,
            step=[PermutationMetropolis([ordering]), pm.Slice([theta])],
            initvals=starts,
            random_seed=run.rng,
            progressbar=run.progressbar,
            quiet=not run.progressbar,
            compute_convergence_checks=False,
        ).posterior
    return posterior["ordering"].to_numpy(), posterior["theta"].to_numpy()
