"""Which sum serves a set function at a size, the refusal when none does, and one set's marginals by that sum."""

import math
from dataclasses import dataclass

import numpy as np

from bayesdyad import limits
from bayesdyad._typing import Array
from bayesdyad.errors import LimitError
from bayesdyad.kernels.mallows import lattice, levels
from bayesdyad.kernels.mallows.lovasz_mallows import level_shares
from bayesdyad.lovasz.functions import compute_subset_totals

APPROXIMATIONS = (None, "bethe")


def _get_max_steps() -> int:
    return limits.LATTICE_ITEMS << limits.LATTICE_ITEMS


def kernel_options(approximation: str | None, *, by_increment: bool = False) -> Array:
    return np.array([_get_max_steps(), approximation is not None, by_increment], np.int64)


def exact_steps(increments: Array) -> float:
    """Return the work of the exact sum, or infinity if it is past the limit."""
    counts = np.diff(np.flatnonzero(np.diff(increments, prepend=np.nan, append=np.nan) != 0))
    log_steps = np.log(max(len(counts), 1)) + np.log1p(counts).sum()
    return math.exp(log_steps) if len(counts) < 2 or log_steps < math.log(_get_max_steps()) + 1e-9 else math.inf


def require_route(increments: Array, approximation: str | None) -> None:
    """Refuse a set with these increments unless it can be summed, exactly or as the user allowed."""
    if math.isfinite(exact_steps(increments)):
        return
    if approximation is None:
        raise LimitError(
            f"A set of {len(increments):,} items with {len(np.unique(increments)):,} distinct increments is past the "
            f"exact limit, which is the work of {limits.LATTICE_ITEMS} items with distinct increments. Use fewer "
            'distinct increments, as in TopK(k) or DCG(k), or smaller sets, or pass approximation="bethe".'
        )
    if len(increments) > limits.BETHE_ITEMS:
        raise LimitError(
            f"A set of {len(increments):,} items is past the limit of {limits.BETHE_ITEMS:,} for the Bethe "
            "approximation. Use TopK(k) or DCG(k) with a small k, which are exact, or the Plackett-Luce family."
        )


def compute_max_score_terms(count: int) -> int:
    """Return how long the series for the normaliser of `count` scores may be, or refuse that many."""
    if count > limits.SCORE_ITEMS:
        raise LimitError(
            f"The distribution over scores takes at most {limits.SCORE_ITEMS} items, not {count:,}. Use fewer, or "
            "aggregate.combine_scores, which has no limit."
        )
    return limits.SCORE_STEPS >> max(count, 8)


@dataclass(frozen=True)
class OneSet:
    """The Lovász-Mallows distribution on one set, given its increments or else its table over subsets."""

    increments: Array
    table: Array
    options: Array

    def _compute_level_probabilities(self, utility: Array) -> tuple[Array, Array]:
        """Return (item, level) probabilities, and each level's number of places."""
        if len(self.table):
            return lattice.marginals(np.array(utility), self.table, False)[0], np.ones(len(utility), np.int64)
        order = np.argsort(-utility)
        _, marginal, _, counts = level_shares(utility[order], self.increments, self.options)
        return marginal[np.argsort(order)], counts

    def rank_marginals(self, utility: Array, ranks: int) -> Array:
        marginal, counts = self._compute_level_probabilities(utility)
        marginals, level = np.zeros((len(utility), ranks)), np.repeat(np.arange(len(counts)), counts)[:ranks]
        marginals[:, : len(level)] = (marginal / counts)[:, level]
        return marginals

    def expected_ranks(self, utility: Array) -> Array:
        marginal, counts = self._compute_level_probabilities(utility)
        return marginal @ (np.cumsum(counts) - (counts - 1) / 2)

    def pairwise(self, utility: Array) -> Array:
        size, table = len(utility), self.table
        if not len(table):
            steps = exact_steps(self.increments)
            if not math.isfinite(steps):
                return self._approximate_pairwise(utility)
            if size > limits.LATTICE_ITEMS or steps * len(np.unique(self.increments)) < size * 2**size / 8:
                return self._compute_pairwise_by_conditioning(utility)
            table = np.append(0.0, np.cumsum(self.increments))[compute_subset_totals(np.ones(size)).astype(int)]
        return lattice.marginals(np.array(utility), table, True)[1]

    def _compute_pairwise_by_conditioning(self, utility: Array) -> Array:
        """Condition on each item's level in turn, and sum over the others'."""
        order, (values, counts) = np.argsort(-utility), levels.levels_of(self.increments)
        logs = levels.log_weights(utility[order], values, counts)[0]
        marginal, above = levels.deal_sum(logs, counts)[1], np.zeros((len(utility), len(utility)))
        for item, level in np.argwhere(marginal > 1e-18):
            conditioned = logs.copy()
            conditioned[item, np.arange(len(counts)) != level] = -np.inf
            others = levels.deal_sum(conditioned, counts)[1]
            above[order[item], order] += marginal[item, level] * (others[:, level + 1 :].sum(1) + others[:, level] / 2)
        return above

    def _approximate_pairwise(self, utility: Array) -> Array:
        """Approximate each pair's places as independent, except that they differ."""
        marginal, counts = self._compute_level_probabilities(utility)
        below = np.cumsum(marginal[:, ::-1], axis=1)[:, ::-1] - marginal * (1 + 1 / counts) / 2
        above = np.maximum(marginal @ below.T, 0.0) + 1e-300
        return above / (above + above.T)
