"""The utility of each action in many states at once, from whatever was trained."""

from abc import ABC, abstractmethod

import numpy as np
import pandas as pd
from scipy.special import expit

from bayesdyad._typing import Array
from bayesdyad.api import Fit
from bayesdyad.data.features import is_categorical
from bayesdyad.errors import ModelError, holding_warnings, listing
from bayesdyad.policy.features import Features, as_matrix, as_table
from bayesdyad.terms import Bilinear, Items
from bayesdyad.terms.base import Utility

# Utilities held at once by a model that is asked through `Fit.utility`: 32 MB.
_MAX_ELEMENT_COUNT = 2**22


class Scorer(ABC):
    fit: Fit | None = None
    # How many posterior draws there are to choose from.
    draws: int = 1

    @abstractmethod
    def utilities(self, states: Features, draws: Array | None = None) -> Array:
        """Return (state, action) utilities: the posterior mean, or under the draw given for each state."""

    @abstractmethod
    def for_actions(self, actions: pd.DataFrame) -> Scorer: ...


class FitScorer(Scorer):
    """Any model. One that is affine in the state is read off once, so that a step is one matrix product."""

    fit: Fit

    def __init__(self, fit: Fit, utility: Utility, actions: pd.DataFrame) -> None:
        self.fit, self._utility, self._actions = fit, utility, actions
        seen = fit.data.context_features
        self._names, self._slopes = seen.columns, None
        self.draws = len(self._predict_utilities(seen[:1]))
        is_numeric = not any(is_categorical(values) for _, values in seen.items())
        if is_numeric and all(type(term) in (Bilinear, Items) for term in utility.terms):
            # Probes of the data's own size lose no precision, whatever the features' units.
            self._state_mean, sd = seen.to_numpy().mean(axis=0), seen.to_numpy().std(axis=0)
            steps = np.where(sd > 0, sd, 1.0)
            probes = self._predict_utilities(
                pd.DataFrame(self._state_mean + np.vstack([0 * steps, np.diag(steps)]), columns=self._names)
            )
            self._levels, self._slopes = probes[:, 0], (probes[:, 1:] - probes[:, :1]) / steps[:, None]
            self._mean_level, self._mean_slopes = self._levels.mean(axis=0), self._slopes.mean(axis=0)

    def _predict_utilities(self, states: pd.DataFrame) -> Array:
        """Return (draw, state, action) utilities. Ids below zero are those of no training state."""
        # Rollouts routinely leave the training range, and would warn of extrapolation at every step.
        with holding_warnings():
            values = self.fit.utility(states.set_axis(-1 - np.arange(len(states))), self._actions).to_numpy()
        return values.reshape(-1, *values.shape[2:])

    def utilities(self, states: Features, draws: Array | None = None) -> Array:
        if self._slopes is not None:
            offsets = as_matrix(states, self._names) - self._state_mean
            if draws is None:
                return self._mean_level + offsets @ self._mean_slopes
            return self._levels[draws] + np.einsum("sf,sfa->sa", offsets, self._slopes[draws])
        table = as_table(states if isinstance(states, pd.DataFrame) else as_matrix(states, self._names), "state")
        _, first, state_codes = np.unique(pd.util.hash_pandas_object(table, index=False), True, True)
        result, chunk_size = (
            np.empty((len(table), len(self._actions))),
            max(_MAX_ELEMENT_COUNT // (self.draws * len(self._actions)), 1),
        )
        for start in range(0, len(first), chunk_size):
            values = self._predict_utilities(table.iloc[first[start : start + chunk_size]])
            rows = np.flatnonzero(state_codes // chunk_size == start // chunk_size)
            within = state_codes[rows] - start
            result[rows] = values.mean(axis=0)[within] if draws is None else values[draws[rows], within]
        return result

    def for_actions(self, actions: pd.DataFrame) -> FitScorer:
        return FitScorer(self.fit, self._utility, actions)


class VoteScorer(Scorer):
    """A logistic regression for each pair of actions. An action's utility is the sum of its chances of winning."""

    def __init__(self, weights: Array, names: pd.Index, known: pd.Index, actions: pd.Index) -> None:
        """`weights` is (action, opponent, 1 + feature), the first being the intercept."""
        if len(new := actions.difference(known)):
            raise ModelError(
                f"Label ranking knows only the actions that it was trained on, and {listing(new)} are new. "
                "Use DyadRanking, which scores an action by its features."
            )
        self._weights, self._names, self._known = weights, names, known
        positions, (first, second) = known.get_indexer(actions), np.triu_indices(len(actions), 1)
        self._pairs = weights[positions[first], positions[second]].T
        self._tally = np.eye(len(actions))[first] - np.eye(len(actions))[second]

    def utilities(self, states: Features, draws: Array | None = None) -> Array:
        probabilities = expit(self._pairs[0] + as_matrix(states, self._names) @ self._pairs[1:])
        return (probabilities - 0.5) @ self._tally + (self._tally.shape[1] - 1) / 2

    def for_actions(self, actions: pd.DataFrame) -> VoteScorer:
        return VoteScorer(self._weights, self._names, self._known, actions.index)
