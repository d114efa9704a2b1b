"""How well one or several Mallows models predict rankings, on the same scale as any `Fit`."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import logsumexp

from bayesdyad._random import generator
from bayesdyad._typing import Array, Seed
from bayesdyad.aggregate.observed import Observed
from bayesdyad.data import Rankings
from bayesdyad.errors import DataError, require_count, show
from bayesdyad.model.inputs import Inputs
from bayesdyad.posterior.draws import Draws
from bayesdyad.posterior.loo import Loo, leave_one_out

# Evenly spaced draws that are evaluated, in all chains together. Each costs a call for every cluster.
_MAX_DRAWS = 1000


@dataclass(frozen=True, eq=False)
class MallowsPredictive:
    """A mixture of Mallows models, perhaps of one. It is a `PointwisePredictive`."""

    items: Any
    distance: str
    # For each cluster: (chain, draw, position) and (chain, draw).
    orderings: Sequence[Array]
    theta: Sequence[Array]
    # (chain, draw, cluster).
    shares: Array

    inputs = Inputs({}, frozenset(), reads_context_ids=False)

    @property
    def draws(self) -> Draws:
        return Draws("mcmc", [self.shares], {})

    def compute_log_joint(self, data: Rankings) -> tuple[Array, Array]:
        """Return log p(cluster, ranking) by (draw, cluster, distinct ranking), and each row's distinct ranking."""
        if not isinstance(data, Rankings):
            raise DataError(f"The data must be Rankings, not {type(data).__name__}.")
        if len(unknown := data.items.difference(self.items, sort=False)):
            raise DataError(f"The consensus has no place for the item {show(unknown[0])}.")
        observed = Observed.of(data, self.distance, self.items)
        selected = np.unique(np.linspace(0, self.draws.count - 1, _MAX_DRAWS).astype(int))
        joint = np.empty((len(selected), len(self.theta), len(observed.weights)))
        for row, draw in zip(joint, zip(*np.divmod(selected, self.shares.shape[1]), strict=True), strict=True):
            clusters = zip(self.orderings, self.theta, strict=True)
            row[:] = [observed.log_probabilities(ordering[draw], theta[draw]) for ordering, theta in clusters]
            row += np.log(self.shares[draw])[:, None]
        return joint, observed.rows

    def compute_log_densities(self, data: Rankings) -> Array:
        """Return the log of each ranking's mean probability over the draws."""
        joint, rows = self.compute_log_joint(data)
        return (logsumexp(joint, axis=(0, 1)) - np.log(len(joint)))[rows]

    def unit_log_likelihoods(
        self, data: Rankings, units: Array, powers: Array, by: str
    ) -> Iterator[tuple[Array, Array]]:
        is_selected = units >= 0
        joint, rows = self.compute_log_joint(data[is_selected])
        unit_indices, positions = np.unique(units[is_selected], return_inverse=True)
        logp = np.zeros((len(unit_indices), len(joint)))
        np.add.at(logp, positions, powers[is_selected, None] * logsumexp(joint, axis=1).T[rows])
        yield unit_indices, logp

    def unit_log_densities(self, data: Rankings, units: Array, powers: Array, by: str) -> Iterator[tuple[Array, Array]]:
        for unit_indices, logp in self.unit_log_likelihoods(data, units, powers, by):
            yield unit_indices, logsumexp(logp, axis=1) - np.log(logp.shape[1])

    def loo(self, data: Rankings, by: str, refit: Callable[..., Any], max_refits: int, random_seed: Seed) -> Loo:
        """`refit` takes rankings and a ``random_seed``, and returns a result that has a ``predictive``."""
        require_count("max_refits", max_refits, 0)
        rng = generator(0 if random_seed is None else random_seed)

        def refit_with(weights: Array) -> MallowsPredictive:
            return refit(replace(data, weights=weights), random_seed=rng).predictive

        return leave_one_out(self, data, by, refit_with, max_refits)
