"""A Metropolis sampler for one or several Mallows models, under any distance."""

from typing import NamedTuple

import numpy as np

from bayesdyad._typing import Array
from bayesdyad.aggregate.consensus import Run
from bayesdyad.aggregate.observed import Observed
from bayesdyad.inference.progress import Progress
from bayesdyad.kernels.mallows import consensus_moves

_PROPOSALS_PER_ITEM = 10
_SCALAR_STEPS = 3
_TARGET_ACCEPTANCE = 0.44


class Chains(NamedTuple):
    """Each has the axes (chain, draw, cluster), and the orderings a last one of places."""

    orderings: Array
    theta: Array
    shares: Array
    # By (chain, draw).
    log_likelihoods: Array


class _Chain:
    """The shares are independent exponentials over their sum, which is a flat Dirichlet prior."""

    def __init__(self, observed: Observed, orderings: Array, scale: float, rng: np.random.Generator) -> None:
        self.observed = observed
        self.scale = scale
        self.rng = rng
        self.orderings = orderings
        self.log_theta = np.array([self._find_best_log_theta(ordering) for ordering in orderings])
        self.log_sizes = np.zeros(len(orderings))
        self.logp = np.array(
            [self._compute_cluster_logp(cluster, value) for cluster, value in enumerate(self.log_theta)]
        )
        self.steps = np.full((2, len(orderings)), 0.3)

    def _find_best_log_theta(self, ordering: Array) -> float:
        totals = [self.observed.weights @ self.observed.log_probabilities(ordering, 2.0**p) for p in range(-12, 2)]
        return (np.argmax(totals) - 12) * np.log(2)

    def _compute_cluster_logp(self, cluster: int, log_theta: float) -> Array:
        return self.observed.log_probabilities(self.orderings[cluster], float(np.exp(log_theta)))

    def log_shares(self) -> Array:
        return self.log_sizes - np.logaddexp.reduce(self.log_sizes)

    def log_likelihood(self) -> float:
        return float(self.observed.weights @ np.logaddexp.reduce(self.logp + self.log_shares()[:, None]))

    def _compute_log_density(self) -> float:
        theta_log_prior = self.log_theta - np.exp(self.log_theta) / self.scale
        return self.log_likelihood() + float(np.sum(theta_log_prior + self.log_sizes - np.exp(self.log_sizes)))

    def _move_ordering(self, cluster: int) -> None:
        observed = self.observed
        theta = float(np.exp(self.log_theta[cluster]))
        log_shares = self.log_shares()
        others = np.logaddexp.reduce(np.delete(self.logp + log_shares[:, None], cluster, axis=0), initial=-np.inf)
        constants = log_shares[cluster] - observed.log_normalisers(theta)
        uniforms = self.rng.random((_PROPOSALS_PER_ITEM * observed.item_count, 4))
        rankings = (observed.kind, observed.items, observed.offsets, observed.known, observed.weights)
        ordering = self.orderings[cluster]
        self.orderings[cluster] = consensus_moves.sweep(*rankings, ordering, theta, constants, others, uniforms)
        self.logp[cluster] = self._compute_cluster_logp(cluster, self.log_theta[cluster])

    def _update_scalar(self, cluster: int, *, is_theta: bool, adaptation: float) -> None:
        values = self.log_theta if is_theta else self.log_sizes
        current = self._compute_log_density()
        for _ in range(_SCALAR_STEPS):
            before = values[cluster], self.logp[cluster].copy()
            values[cluster] += self.steps[int(is_theta), cluster] * self.rng.standard_normal()
            if is_theta:
                self.logp[cluster] = self._compute_cluster_logp(cluster, values[cluster])
            proposed = self._compute_log_density()
            is_accepted = -self.rng.standard_exponential() < proposed - current
            if is_accepted:
                current = proposed
            else:
                values[cluster], self.logp[cluster] = before
            self.steps[int(is_theta), cluster] *= np.exp(adaptation * (is_accepted - _TARGET_ACCEPTANCE))

    def step(self, adaptation: float) -> None:
        for cluster in range(len(self.orderings)):
            self._move_ordering(cluster)
            self._update_scalar(cluster, is_theta=True, adaptation=adaptation)
            if len(self.orderings) > 1:
                self._update_scalar(cluster, is_theta=False, adaptation=adaptation)


def _initialize_orderings(observed: Observed, clusters: int, rng: np.random.Generator) -> Array:
    """Order the items by their standings in each cluster of k-means, with noise so that the chains start apart."""
    standings = observed.standings()
    centres = np.average(standings, axis=0, weights=observed.weights)[None]
    if clusters > 1:
        from sklearn.cluster import KMeans

        search = KMeans(clusters, n_init=5, random_state=int(rng.integers(2**31)))
        centres = search.fit(standings, sample_weight=observed.weights).cluster_centers_
    return np.argsort(centres + rng.normal(0, 0.25 * centres.std(), centres.shape), axis=1)


def sample(observed: Observed, clusters: int, scale: float, run: Run) -> Chains:
    shape = (run.chains, run.draws, clusters)
    orderings = np.empty((*shape, observed.item_count), np.int64)
    drawn = Chains(orderings, np.empty(shape), np.empty(shape), np.empty(shape[:2]))
    with Progress("Sampling", enabled=run.progressbar) as progress:
        for chain_index in range(run.chains):
            chain = _Chain(observed, _initialize_orderings(observed, clusters, run.rng), scale, run.rng)
            for draw in range(-run.tune, run.draws):
                progress(f"chain {chain_index + 1}, draw {max(draw, 0):,}")
                chain.step(adaptation=(run.tune + draw + 4) ** -0.5 if draw < 0 else 0.0)
                if draw >= 0:
                    drawn.orderings[chain_index, draw] = chain.orderings
                    drawn.theta[chain_index, draw] = np.exp(chain.log_theta)
                    drawn.shares[chain_index, draw] = np.exp(chain.log_shares())
                    drawn.log_likelihoods[chain_index, draw] = chain.log_likelihood()
    return drawn
