"""Preferences among the actions in a state, from rollouts: "Evaluate Dyad Ranking" in Algorithm 8 of Schäfer (2018)."""

import itertools
import math
import numbers
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from bayesdyad._typing import Array
from bayesdyad.data import Rankings
from bayesdyad.errors import DataError, ModelError, require_between, require_count, show
from bayesdyad.policy.policies import Policy
from bayesdyad.policy.rollouts import Rollouts, Trajectory, require_schedule, simulate
from bayesdyad.policy.simulators import Simulator

type Comparison = Callable[[Trajectory, Trajectory], float | None]

# Means of equal returns can differ in their last digits, and that is no preference.
_RELATIVE_TOLERANCE = 1e-12


class Evidence(NamedTuple):
    """Rankings of actions, all of one size, with a row for each. Actions of equal rank are unordered."""

    state: Array
    actions: Array
    ranks: Array


class Verdict(NamedTuple):
    evidence: Evidence
    # The position of each state's best action.
    best: Array
    simulated_actions: int


@dataclass(frozen=True, kw_only=True)
class Judge:
    """The arguments of `iterate` that say how actions are compared, checked."""

    simulator: Simulator
    n_actions: int
    n_rollouts: int
    horizon: int
    discount: float
    compare: Comparison | None
    skip_above: float | None

    def __post_init__(self) -> None:
        require_count("n_actions", self.n_actions, 2)
        require_count("n_rollouts", self.n_rollouts)
        require_schedule(self.horizon, self.discount)
        if self.compare is not None and not callable(self.compare):
            raise ModelError(f"compare= must be a function of two trajectories, not {show(self.compare)}.")
        if self.compare is not None and self.discount != 1:
            raise ModelError("discount= is for returns, which compare= replaces. Discount inside the comparison.")
        if self.skip_above is not None:
            require_between("skip_above", self.skip_above, 0, 1)
            if self.n_rollouts == 1:
                raise ModelError("skip_above= skips the rollouts after the first, so n_rollouts= must be at least 2.")

    def __call__(self, policy: Policy, states: Array, rng: np.random.Generator) -> Verdict:
        tried = rng.random((len(states), len(policy.actions))).argsort(axis=1)[:, : self.n_actions]
        dyad, returns, trajectories, cost = self._roll_out(policy, states, tried.ravel(), rng)
        if self.compare is None:
            scores = (np.bincount(dyad, returns) / np.bincount(dyad)).reshape(tried.shape)
            evidence = _compare_returns(tried, scores)
        else:
            by_dyad: list[list[Trajectory]] = [[] for _ in range(tried.size)]
            for dyad_index, trajectory in zip(dyad, trajectories, strict=True):
                by_dyad[dyad_index].append(trajectory)
            evidence, scores = _compare_trajectories(tried, by_dyad, self.compare)
        return Verdict(evidence, tried[np.arange(len(tried)), scores.argmax(axis=1)], cost)

    def _roll_out(
        self, policy: Policy, states: Array, actions: Array, rng: np.random.Generator
    ) -> tuple[Array, Array, list[Trajectory], int]:
        """Return each trajectory's dyad and return, the trajectories if they are needed, and the steps in all."""

        def run(dyads: Array, *, measure: bool = False) -> Array:
            batch, confidence = simulate(
                self.simulator,
                policy,
                states[dyads // self.n_actions],
                self.horizon,
                self.discount,
                rng,
                first=actions[dyads],
                record=self.compare is not None,
                measure=measure,
            )
            dyad_indices.append(dyads)
            batches.append(batch)
            return confidence

        dyad_indices: list[Array] = []
        batches: list[Rollouts] = []
        dyads = np.arange(len(actions))
        if self.skip_above is None or policy._scorer is None:
            run(dyads.repeat(self.n_rollouts))
        elif len(uncertain_dyads := dyads[run(dyads, measure=True) < self.skip_above]):
            run(uncertain_dyads.repeat(self.n_rollouts - 1))
        return (
            np.concatenate(dyad_indices),
            np.concatenate([batch.returns for batch in batches]),
            [trajectory for batch in batches for trajectory in batch.trajectories or ()],
            sum(int(batch.steps.sum()) for batch in batches),
        )


def _compare_returns(tried: Array, returns: Array) -> Evidence:
    order = np.argsort(-returns, axis=1, kind="stable")
    tried, returns = (np.take_along_axis(values, order, axis=1) for values in (tried, returns))
    drops = -np.diff(returns, axis=1, prepend=returns[:, :1]) > _RELATIVE_TOLERANCE * np.abs(returns)
    state = np.flatnonzero(drops.any(axis=1))
    return Evidence(state, tried[state], 1 + drops[state].cumsum(axis=1))


def _compute_preference_sign(compare: Comparison, first: Trajectory, second: Trajectory) -> int:
    result = compare(first, second)
    if result is None:
        return 0
    # False would be read as "incomparable", where it is meant as "the second".
    if isinstance(result, bool) or not isinstance(result, numbers.Real) or math.isnan(result):
        raise DataError(
            f"compare= returned {show(result)}. It must return a positive number if the first trajectory is better, a "
            "negative one if the second is, and 0 or None if neither is."
        )
    return int(np.sign(float(result)))


def _compare_trajectories(tried: Array, by_dyad: list[list[Trajectory]], compare: Comparison) -> tuple[Evidence, Array]:
    """Prefer the action whose trajectories win more often (equation 6.2). Also return each one's wins less losses."""
    rows, scores, size = [], np.zeros(tried.shape), tried.shape[1]
    for state, (a, b) in itertools.product(range(len(tried)), itertools.combinations(range(size), 2)):
        first, second = by_dyad[state * size + a], by_dyad[state * size + b]
        pairings = range(max(len(first), len(second)))
        if net_wins := sum(
            _compute_preference_sign(compare, first[k % len(first)], second[k % len(second)]) for k in pairings
        ):
            pair = [a, b] if net_wins > 0 else [b, a]
            scores[state, pair] += 1, -1
            rows.append([state, *tried[state, pair]])
    table = np.array(rows, int).reshape(-1, 3)
    return Evidence(table[:, 0], table[:, 1:], np.tile([1, 2], (len(table), 1))), scores


def as_rankings(parts: Sequence[tuple[pd.DataFrame, Evidence]], actions: pd.DataFrame) -> Rankings:
    """Join evidence, each part with the features of its states."""
    starts = np.cumsum([0, *(len(states) for states, _ in parts)])
    shifted = [part._replace(state=part.state + start) for (_, part), start in zip(parts, starts, strict=False)]
    state, tried, ranks = (np.concatenate(column) for column in zip(*shifted, strict=True))
    table = pd.DataFrame(
        {
            "ranking": np.arange(len(state)).repeat(tried.shape[1]),
            "state": state.repeat(tried.shape[1]),
            "action": actions.index[tried.ravel()],
            "merit": -ranks.ravel(),
        }
    )
    features = pd.concat([states for states, _ in parts], ignore_index=True).iloc[np.unique(state)]
    return Rankings.from_long(
        table,
        item="action",
        score="merit",
        context="state",
        context_features=features,
        item_features=actions,
        unordered=True,
    )
