"""Posterior draws as a strategy sees them."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property

import numpy as np

from bayesdyad._typing import Array
from bayesdyad.elicit.pool import Pool, Questions, drop_unused_rows
from bayesdyad.families import Family
from bayesdyad.model.inputs import Inputs
from bayesdyad.posterior.base import Posterior
from bayesdyad.posterior.tie_breaking import DECIMALS, Means, select_variance_rows

_MAX_DRAWS = 512
_COARSE_DRAW_COUNT = 32
# Each question of a batch narrows the draws in about one of their directions, so they cannot stand for many more.
_DRAWS_PER_QUESTION = 4


class PosteriorSamples(ABC):
    draws: int
    # The family's own parameters at their mean: questions are chosen to learn utilities.
    extras: list[Array]

    def __init__(self, inputs: Inputs, family: Family) -> None:
        self.inputs = inputs
        self.family = family
        self._shrinkages: list[tuple[Array, Array]] = []

    @abstractmethod
    def _compute_utilities(self, pool: Pool, questions: Questions) -> Array:
        """Return (draw, entry) utilities."""

    @abstractmethod
    def estimate_means(self, pool: Pool, questions: Questions) -> Array:
        """Return (question, item) utilities, averaged over enough draws to screen many questions by."""

    def best_first(self, utility: Array) -> Array:
        """Return the order of some (draw, item) utilities."""
        return np.argsort(-utility.mean(axis=0).round(DECIMALS), stable=True)

    def utility(self, pool: Pool, questions: Questions) -> Array:
        """Return (draw, question, item) utilities."""
        values = self._compute_utilities(pool, questions)
        for directions, losses in self._shrinkages:
            values -= directions.T @ (losses[:, None] * (directions @ values))
        return values.reshape(self.draws, *questions.entries.shape)

    def expect_answer(self, influence: Array) -> None:
        """Narrow the draws to the covariance expected after an answer, from its (answer, draw) influence.

        The mean stays, as the answer is not known. A question that would teach the same then scores less.
        """
        if _DRAWS_PER_QUESTION * len(self._shrinkages) >= self.draws:
            self._shrinkages.clear()
        _, singular_values, directions = np.linalg.svd(influence * np.sqrt(self.draws), full_matrices=False)
        self._shrinkages.append((directions, 1 - np.sqrt(np.clip(1 - singular_values**2, 0, 1))))


class FitSamples(PosteriorSamples):
    """The draws are fetched on first use, as random questions need none."""

    def __init__(
        self, inputs: Inputs, family: Family, fetch: Callable[[], Posterior], max_draw_count: int = _MAX_DRAWS
    ) -> None:
        super().__init__(inputs, family)
        self._fetch = fetch
        self._max_draw_count = max_draw_count

    @cached_property
    def _posterior(self) -> Posterior:
        return self._fetch().as_fitted()

    @cached_property
    def _draw_indices(self) -> Array:
        return self._posterior.evenly_spaced(self._max_draw_count)

    @cached_property
    def draws(self) -> int:  # type: ignore[override]
        return len(self._draw_indices)

    @cached_property
    def extras(self) -> list[Array]:  # type: ignore[override]
        return [values.mean(axis=0) for values in self._posterior.extras(self._draw_indices)]

    def _compute_utilities(self, pool: Pool, questions: Questions) -> Array:
        return self._posterior.utilities(drop_unused_rows(pool.unanswered(questions)), self._draw_indices)

    def estimate_means(self, pool: Pool, questions: Questions) -> Array:
        draw_indices = self._posterior.evenly_spaced(_COARSE_DRAW_COUNT)
        utility = self._posterior.utilities(drop_unused_rows(pool.unanswered(questions)), draw_indices)
        return utility.mean(axis=0).reshape(questions.entries.shape)

    def best_first(self, utility: Array) -> Array:
        if self._posterior.draws.method != "prior":
            # The draws come in opposed pairs, so their mean has no Monte Carlo error.
            return super().best_first(utility)
        count, size = utility.shape
        means = Means(
            -utility.mean(axis=0), utility[select_variance_rows(count)], count, np.array([0, size]), np.arange(size)
        )
        return means.order(self._posterior, None)
