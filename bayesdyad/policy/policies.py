"""Policies: from the utilities of actions to a choice."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
import pandas as pd
from scipy.special import softmax

from bayesdyad._random import generator
from bayesdyad._typing import Array, Seed
from bayesdyad.api import Fit
from bayesdyad.errors import ModelError, require_between, require_choice, show
from bayesdyad.policy.features import FeatureMap, build_action_table, compute_features, get_action_ids, validate_actions
from bayesdyad.policy.scorers import Scorer
from bayesdyad.policy.simulators import validate_states

type Strategy = Literal["greedy", "boltzmann", "posterior"]
STRATEGIES = ("greedy", "boltzmann", "posterior")
NEEDS_POSTERIOR = 'The strategy "posterior" needs draws to choose from: use DyadRanking(method="laplace") or "nuts".'


@dataclass(frozen=True, eq=False, repr=False)
class Policy:
    """A rule for choosing among actions, as `iterate` returns it. It never changes.

    Built directly, it has learned nothing and chooses at random.

    Parameters
    ----------
    actions : array
        What the simulator's ``step`` receives: numbers, names, or rows of numbers.
    state_features, action_features : function, optional
        From an array of states or actions to an array or a DataFrame with a row for each. By default they are their
        own features. Names and text columns are categories.
    strategy : {"greedy", "boltzmann", "posterior"}
        Take the action of highest mean utility; take each with probability ∝ exp(sharpness × mean utility); or draw
        parameters from the posterior, once for each trajectory, and be greedy under them.
    sharpness : float

    Examples
    --------
    >>> import bayesdyad as bd
    >>> bd.policy.Policy(["left", "right"]).probabilities([0.3])
       left  right
    0   0.5    0.5
    """

    actions: Array
    state_features: FeatureMap = field(default=None, kw_only=True)
    action_features: FeatureMap = field(default=None, kw_only=True)
    strategy: Strategy = field(default="greedy", kw_only=True)
    sharpness: float = field(default=1.0, kw_only=True)
    _scorer: Scorer | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        object.__setattr__(self, "actions", validate_actions(self.actions))
        require_choice("strategy", self.strategy, STRATEGIES)
        require_between("sharpness", self.sharpness, 0, float("inf"))
        for name in ("state_features", "action_features"):
            if not ((value := getattr(self, name)) is None or callable(value)):
                raise ModelError(f"{name}= must be a function of an array, not {show(value)}.")
        if self.strategy == "posterior" and self._scorer is not None and self._scorer.draws == 1:
            raise ModelError(NEEDS_POSTERIOR)

    @property
    def fit(self) -> Fit | None:
        """The fitted model, whose contexts are states and whose items are actions. Only dyad ranking has one."""
        return None if self._scorer is None else self._scorer.fit

    def with_strategy(self, strategy: Strategy, *, sharpness: float = 1.0) -> Policy:
        """Return the same utilities under another way of choosing.

        Examples
        --------
        >>> import bayesdyad as bd
        >>> bd.policy.Policy([-1, 1]).with_strategy("boltzmann", sharpness=3)
        Policy: boltzmann with sharpness 3, among 2 actions, untrained
        """
        return replace(self, strategy=strategy, sharpness=sharpness)

    def with_actions(self, actions: Any) -> Policy:
        """Return the policy for another set of actions. Dyad ranking scores new ones by their features.

        Examples
        --------
        >>> import bayesdyad as bd
        >>> bd.policy.Policy([-1, 1]).with_actions([-2, 0, 2]).actions
        array([-2,  0,  2])
        """
        actions = validate_actions(actions)
        if actions.shape[1:] != self.actions.shape[1:]:
            raise ModelError(f"Each action must have shape {self.actions.shape[1:]}, not {actions.shape[1:]}.")
        table = build_action_table(actions, self.action_features)
        return replace(self, actions=actions, _scorer=self._scorer and self._scorer.for_actions(table))

    def act(self, states: Any, *, random_seed: Seed = None) -> Array:
        """Choose an action for each row of `states`. Of equally good actions, one is taken at random.

        Examples
        --------
        >>> import bayesdyad as bd
        >>> bd.policy.Policy([-1, 1]).act([[0.1, 0.2], [0.3, 0.4]], random_seed=0).shape
        (2,)
        """
        states, rng = validate_states(states), generator(random_seed)
        return self.actions[
            self._choose_actions(self._compute_utilities(states, self._pick_draws(len(states), rng)), rng)
        ]

    def probabilities(self, states: Any) -> pd.DataFrame:
        """Return the probability that `act` takes each action, as a table of states by actions. See `Policy`."""
        return pd.DataFrame(self._compute_probabilities(validate_states(states)), columns=get_action_ids(self.actions))

    def _compute_probabilities(self, states: Array) -> Array:
        if self.strategy == "boltzmann":
            return self._apply_softmax(self._compute_utilities(states))
        if self.strategy == "greedy" or self._scorer is None:
            return _compute_greedy_probabilities(self._compute_utilities(states))
        total, count = np.zeros((len(states), len(self.actions))), self._scorer.draws
        for rows in np.array_split(np.arange(len(states)), min(len(states), -(-len(states) * count // 2**16))):
            utilities = self._compute_utilities(states[rows.repeat(count)], np.tile(np.arange(count), len(rows)))
            total[rows] = _compute_greedy_probabilities(utilities).reshape(len(rows), count, -1).mean(axis=1)
        return total

    def _compute_utilities(self, states: Array, draws: Array | None = None) -> Array:
        if self._scorer is None:
            return np.zeros((len(states), len(self.actions)))
        return self._scorer.utilities(compute_features(states, self.state_features, "state"), draws)

    def _apply_softmax(self, utilities: Array) -> Array:
        return softmax(self.sharpness * utilities, axis=1)

    def _pick_draws(self, count: int, rng: np.random.Generator) -> Array | None:
        if self.strategy != "posterior" or self._scorer is None:
            return None
        return rng.integers(self._scorer.draws, size=count)

    def _choose_actions(self, utilities: Array, rng: np.random.Generator) -> Array:
        """Return the position of each state's action."""
        if self._scorer is None:
            return rng.integers(len(self.actions), size=len(utilities))
        if self.strategy == "boltzmann":
            return _sample_categorical(self._apply_softmax(utilities), rng)
        chosen = utilities.argmax(axis=1)
        best = utilities == utilities[np.arange(len(chosen)), chosen, None]
        return chosen if np.count_nonzero(best) == len(chosen) else _sample_categorical(best, rng)

    def __repr__(self) -> str:
        sharpness = f" with sharpness {self.sharpness:g}" * (self.strategy == "boltzmann")
        source = "untrained" if self._scorer is None else "by label ranking" if self.fit is None else "by dyad ranking"
        return f"Policy: {self.strategy}{sharpness}, among {len(self.actions)} actions, {source}"


def _compute_greedy_probabilities(utilities: Array) -> Array:
    best = utilities == utilities.max(axis=1, keepdims=True)
    return best / best.sum(axis=1, keepdims=True)


def _sample_categorical(weights: Array, rng: np.random.Generator) -> Array:
    totals = weights.cumsum(axis=1)
    return (totals > rng.random((len(totals), 1)) * totals[:, -1:]).argmax(axis=1)
