"""Rankers of several kinds, each around a consensus of its own."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment

from bayesdyad._guard import guarded
from bayesdyad._random import generator
from bayesdyad._typing import Array, Seed
from bayesdyad.aggregate import mallows_chains
from bayesdyad.aggregate.consensus import Consensus, Run, add_convergence_diagnostics
from bayesdyad.aggregate.from_rankings import Distance, require_consensus_data
from bayesdyad.aggregate.mallows_chains import Chains
from bayesdyad.aggregate.observed import Observed
from bayesdyad.aggregate.predictive import MallowsPredictive
from bayesdyad.data import Rankings
from bayesdyad.errors import ModelError, require_count
from bayesdyad.posterior.loo import Loo

# Draws behind memberships and scores.
_RELABELLING_ROUNDS = 3


@dataclass(frozen=True, eq=False, repr=False)
class ConsensusMixture:
    """What `consensus_mixture` returns. The clusters are in order of size, from 0.

    Attributes
    ----------
    clusters : tuple of Consensus
    shares : ndarray (chain, draw, cluster)
    distance : str
    data : Rankings

    Examples
    --------
    >>> import bayesdyad as bd
    >>> data = bd.Rankings.from_orderings([list("abc"), list("cba")], weight=[30, 10])
    >>> mixture = bd.aggregate.consensus_mixture(data, 2, random_seed=0)
    >>> mixture.memberships(data).idxmax(axis=1).tolist()
    [0, 1]
    """

    clusters: tuple[Consensus, ...]
    shares: Array
    distance: str
    data: Rankings
    # Samples the same model of other rankings.
    _refit: Callable[..., ConsensusMixture]

    def summary(self) -> pd.DataFrame:
        """Return each cluster's share and θ, with their standard deviations, and its ordering."""
        rows = [
            (share.mean(), share.std(), cluster.theta.mean(), cluster.theta.std(), cluster.ordering)
            for cluster, share in zip(self.clusters, np.moveaxis(self.shares, -1, 0), strict=True)
        ]
        return pd.DataFrame(rows, columns=["share", "share_sd", "theta", "theta_sd", "ordering"]).rename_axis("cluster")

    @property
    def predictive(self) -> MallowsPredictive:
        """The probability of any ranking at each draw, from which `score` and `loo` are computed."""
        orderings = [cluster.orderings for cluster in self.clusters]
        theta = [cluster.theta for cluster in self.clusters]
        return MallowsPredictive(self.clusters[0].items, self.distance, orderings, theta, self.shares)

    def memberships(self, data: Rankings) -> pd.DataFrame:
        """Return the probability that each ranking comes from each cluster."""
        joint, rows = self.predictive.compute_log_joint(data)
        probabilities = np.exp(joint - np.logaddexp.reduce(joint, axis=1, keepdims=True)).mean(axis=0)
        return pd.DataFrame(probabilities.T[rows], data.ids, pd.RangeIndex(len(self.clusters), name="cluster"))

    def score(self, data: Rankings) -> float:
        """Return the mean log predictive probability of a ranking. On held-out rankings, it compares models."""
        return float(np.average(self.predictive.compute_log_densities(data), weights=data.weights))

    def loo(self, by: str = "ranking", *, max_refits: int = 10, random_seed: Seed = None) -> Loo:
        """Return the leave-one-out estimate of `Fit.loo`, so that `bayesdyad.compare` takes this mixture too."""
        return self.predictive.loo(self.data, by, self._refit, max_refits, random_seed)

    def __repr__(self) -> str:
        rows = self.summary().itertuples()
        lines = [f"  {row.share:.0%}, θ = {row.theta:.2g}: {' > '.join(map(str, row.ordering))}" for row in rows]
        return "\n".join([f"ConsensusMixture ({self.distance})", *lines])


def _relabel_clusters(drawn: Chains) -> Chains:
    """Match each draw's clusters to their mean ranks, starting from the likeliest draw, and sort them by size."""
    ranks = np.argsort(drawn.orderings, axis=-1)
    reference = ranks[np.unravel_index(drawn.log_likelihoods.argmax(), drawn.log_likelihoods.shape)]
    labels = np.empty(drawn.shares.shape, np.int64)
    for _ in range(_RELABELLING_ROUNDS):
        for draw in np.ndindex(labels.shape[:2]):
            # A large cluster's place matters more than that of one that is almost empty.
            costs = ((reference[:, None] - ranks[draw]) ** 2).sum(axis=-1) * drawn.shares[draw]
            labels[draw] = linear_sum_assignment(costs)[1]
        reference = np.take_along_axis(ranks, labels[..., None], axis=2).mean(axis=(0, 1))
    labels = labels[..., np.argsort(-np.take_along_axis(drawn.shares, labels, axis=2).mean(axis=(0, 1)))]
    return drawn._replace(
        orderings=np.take_along_axis(drawn.orderings, labels[..., None], axis=2),
        theta=np.take_along_axis(drawn.theta, labels, axis=2),
        shares=np.take_along_axis(drawn.shares, labels, axis=2),
    )


@guarded
def consensus_mixture(
    data: Rankings,
    n_clusters: int,
    *,
    distance: Distance = "kendall",
    scale: float = 1.0,
    draws: int = 1000,
    tune: int = 300,
    chains: int = 4,
    random_seed: Seed = None,
    progressbar: bool = False,
) -> ConsensusMixture:
    """Return the posterior of a mixture of `Mallows` models, each with its own consensus and θ.

    Each ranking belongs to one cluster, and the clusters' shares have a flat Dirichlet prior.

    Parameters
    ----------
    data : Rankings
    n_clusters : int
    distance, scale, draws, tune, chains, random_seed, progressbar
        As for `ranking_consensus`.

    Returns
    -------
    ConsensusMixture

    Examples
    --------
    >>> import bayesdyad as bd
    >>> data = bd.Rankings.from_orderings([list("abcd"), list("dcba")], weight=[30, 10])
    >>> bd.aggregate.consensus_mixture(data, 2, distance="footrule", random_seed=0).summary()["ordering"].tolist()
    [['a', 'b', 'c', 'd'], ['d', 'c', 'b', 'a']]
    """
    require_count("n_clusters", n_clusters)
    run = Run(draws, tune, chains, generator(random_seed), progressbar)
    require_consensus_data(data, distance, scale, n_clusters * chains * draws)
    observed = Observed.of(data, distance)
    if (distinct := len(np.unique(observed.standings()[observed.weights > 0], axis=0))) < n_clusters:
        raise ModelError(f"{distinct} distinct ranking(s) are too few for {n_clusters} clusters. Ask for fewer.")
    drawn = _relabel_clusters(mallows_chains.sample(observed, n_clusters, scale, run))
    clusters = tuple(
        Consensus(data.items, None, drawn.orderings[:, :, index], drawn.theta[:, :, index], "metropolis")
        for index in range(n_clusters)
    )
    add_convergence_diagnostics(*clusters, advice="Raise draws= and tune=, or ask for fewer clusters.")
    refit = partial(
        consensus_mixture, n_clusters=n_clusters, distance=distance, scale=scale, draws=draws, tune=tune, chains=chains
    )
    return ConsensusMixture(clusters, drawn.shares, distance, data, refit)
