"""Approximate policy iteration on preferences: Algorithms 8 and 10 of Schäfer (2018)."""

import math
import numbers
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import entr

from bayesdyad._random import generator
from bayesdyad._typing import Array, Seed
from bayesdyad.errors import DataError, FitError, ModelError, require_between, require_count, show
from bayesdyad.inference.progress import Progress
from bayesdyad.policy import simulators
from bayesdyad.policy.features import FeatureMap, as_table, build_action_table, compute_features
from bayesdyad.policy.policies import NEEDS_POSTERIOR, Policy, Strategy
from bayesdyad.policy.preferences import Comparison, Evidence, Judge, as_rankings
from bayesdyad.policy.rankers import DyadRanking, LabelRanking
from bayesdyad.policy.simulators import Simulator


@dataclass(frozen=True, eq=False, repr=False)
class Training:
    """The outcome of `iterate`.

    Attributes
    ----------
    policy : Policy
        The greedy policy of the round with the highest score, or without ``score=`` of the last round.
    policies : tuple of Policy
        The greedy policy after each round.
    history : DataFrame
        By round, from 1: the ``rankings`` that it gave, the ``simulated_actions`` so far, and any ``score``.

    Examples
    --------
    >>> import numpy as np, bayesdyad as bd
    >>> class Thermostat:
    ...     def sample_states(self, n, rng):
    ...         return rng.uniform(10, 30, n)
    ...     def step(self, degrees, heat, rng):
    ...         return degrees + heat, -np.abs(degrees + heat - 20), np.zeros(len(degrees), bool)
    >>> bd.policy.iterate(Thermostat(), [-1, 1], horizon=5, rounds=2, random_seed=0).history.index.tolist()
    [1, 2]
    """

    policy: Policy
    policies: tuple[Policy, ...]
    history: pd.DataFrame

    def __repr__(self) -> str:
        return f"{self.policy!r}\n{self.history}"


def iterate(
    simulator: Simulator,
    actions: Any,
    ranker: DyadRanking | LabelRanking | None = None,
    *,
    horizon: int,
    rounds: int = 10,
    n_states: int = 100,
    n_actions: int | None = None,
    n_rollouts: int = 1,
    discount: float = 1.0,
    compare: Comparison | None = None,
    state_features: FeatureMap = None,
    action_features: FeatureMap = None,
    strategy: Strategy = "greedy",
    sharpness: float | Sequence[float] = 1.0,
    skip_above: float | None = None,
    n_candidates: int | None = None,
    depth: int = 1,
    memory: int | None = 3,
    score: Callable[[Policy], float] | None = None,
    target: float | None = None,
    patience: int | None = None,
    random_seed: Seed = None,
    progressbar: bool = True,
) -> Training:
    """Learn a policy from preferences between actions.

    Each round samples states, tries actions in each and follows the current policy afterwards, ranks the actions by
    how that went, and fits a ranker, which becomes the next policy. The first policy chooses at random.

    Parameters
    ----------
    simulator : Simulator
    actions : array
        What the simulator's ``step`` receives: numbers, names, or rows of numbers.
    ranker : DyadRanking or LabelRanking
        By default ``DyadRanking()``: a bilinear utility, by the Laplace approximation.
    horizon : int
        The most steps in a rollout.
    rounds : int
        The most rounds.
    n_states : int
        States in each round.
    n_actions : int, optional
        Actions to try in each state, drawn at random. By default, all.
    n_rollouts : int
        Rollouts of each action in each state.
    discount : float
        Actions are ranked by their mean discounted return. Equal returns leave them unordered.
    compare : function, optional
        Replaces returns. Given two `Trajectory` objects, it returns a positive number if the first is better, a
        negative one if the second is, and 0 or None if they are equal or incomparable. Of two actions, the one whose
        trajectories win more often is preferred.
    state_features, action_features : function, optional
        See `Policy`.
    strategy : {"greedy", "boltzmann", "posterior"}
        How the policy chooses within rollouts. See `Policy`.
    sharpness : float or list of float
        Of the Boltzmann distribution, or one value for each round.
    skip_above : float, optional
        Uncertainty rollouts: an action gets no rollout after its first if, along that one, the Boltzmann probability
        of the policy's choices averaged at least this.
    n_candidates : int, optional
        Uncertainty sampling: draw this many states, and keep the `n_states` in which the Boltzmann distribution (under
        ``"posterior"``, that of the best action) has the highest entropy.
    depth : int
        After ranking the actions in a state, take the best and rank those in the next, up to this many states in a row.
    memory : int or None
        Fit to the rankings of this many of the latest rounds that gave any. None keeps all.
    score : function, optional
        Judges each round's greedy policy by a number, higher better. Its simulations are not counted.
    target : float, optional
        Stop once the score reaches this.
    patience : int, optional
        Stop after this many rounds without a higher score.
    random_seed : int or Generator, optional
    progressbar : bool

    Returns
    -------
    Training

    Raises
    ------
    DataError
        If the simulator returns NaN or a wrong shape.
    FitError
        If no round found any action better than another.

    Examples
    --------
    >>> import numpy as np, bayesdyad as bd
    >>> class Thermostat:
    ...     def sample_states(self, n, rng):
    ...         return rng.uniform(10, 30, n)
    ...     def step(self, degrees, heat, rng):
    ...         return degrees + heat, -np.abs(degrees + heat - 20), np.zeros(len(degrees), bool)
    >>> policy = bd.policy.iterate(Thermostat(), [-1, 0, 1], horizon=5, rounds=2, random_seed=0).policy
    >>> policy.act([15, 25]), policy.with_actions([-3, 3]).act([15, 25])
    (array([ 1, -1]), array([ 3, -3]))
    """
    simulators.require_methods(simulator, "sample_states", "step")
    policy = Policy(actions, state_features=state_features, action_features=action_features, strategy=strategy)
    ranker, rng = _validate_ranker(ranker, strategy), generator(random_seed)
    _check_counts(rounds=rounds, n_states=n_states, depth=depth)
    _check_counts(**{name: n for name, n in {"memory": memory, "patience": patience}.items() if n is not None})
    _check_stopping(score, target, patience)
    if n_candidates is not None:
        require_count("n_candidates", n_candidates, n_states)
    if len(policy.actions) < 2:
        raise ModelError("actions= must list at least two actions to choose between.")
    judge = Judge(
        simulator=simulator,
        n_actions=len(policy.actions) if n_actions is None else n_actions,
        n_rollouts=n_rollouts,
        horizon=horizon,
        discount=discount,
        compare=compare,
        skip_above=skip_above,
    )
    if judge.n_actions > len(policy.actions):
        raise ModelError(f"n_actions={n_actions} is more than the {len(policy.actions)} actions that there are.")
    is_used = strategy == "boltzmann" or skip_above is not None or n_candidates is not None
    schedule, items = (
        _build_sharpness_schedule(sharpness, rounds, is_used=is_used),
        build_action_table(policy.actions, action_features),
    )

    replay_buffer: deque[list[tuple[pd.DataFrame, Evidence]]] = deque(maxlen=memory)
    policies, rows, scores, cost = [], [], [], 0
    with Progress("Policy iteration", enabled=progressbar) as progress:
        for round_number, value in enumerate(schedule, start=1):
            progress(f"round {round_number} of {rounds}")
            policy = policy.with_strategy(strategy, sharpness=value)
            parts, steps = _collect_evidence(
                judge, policy, _pick_states(simulator, policy, n_states, n_candidates, rng), depth, rng
            )
            if ranking_count := sum(len(evidence.state) for _, evidence in parts):
                replay_buffer.append(parts)
                data = as_rankings([part for round_parts in replay_buffer for part in round_parts], items)
                policy = replace(policy, _scorer=ranker._train(data, rng))
            policies.append(policy.with_strategy("greedy"))
            rows.append({"rankings": ranking_count, "simulated_actions": (cost := cost + steps)})
            if score is not None:
                scores.append(_validate_score(score(policies[-1])))
                stalled = patience is not None and len(scores) - 1 - np.argmax(scores) >= patience
                if replay_buffer and (stalled or (target is not None and scores[-1] >= target)):
                    break
    if not replay_buffer:
        raise FitError(
            f"In {len(rows)} round(s), no action did better than another, so there is nothing to learn. Lengthen "
            "horizon=, sample states nearer to a reward, or, if only the time to a reward differs, lower discount=."
        )
    history = pd.DataFrame(rows, pd.RangeIndex(1, len(rows) + 1, name="round"))
    if score is None:
        return Training(policies[-1], tuple(policies), history)
    history["score"] = scores
    trained = history["rankings"].cumsum() > 0
    return Training(policies[history["score"][trained][::-1].idxmax() - 1], tuple(policies), history)


def _pick_states(
    simulator: Simulator, policy: Policy, n: int, candidate_count: int | None, rng: np.random.Generator
) -> Array:
    if candidate_count is None or policy._scorer is None:
        return simulators.sample_states(simulator, n, rng)
    states = simulators.sample_states(simulator, candidate_count, rng)
    stochastic_policy = replace(policy, strategy="boltzmann") if policy.strategy == "greedy" else policy
    return states[np.argsort(-entr(stochastic_policy._compute_probabilities(states)).sum(axis=1), kind="stable")[:n]]


def _collect_evidence(
    judge: Judge, policy: Policy, states: Array, depth: int, rng: np.random.Generator
) -> tuple[list[tuple[pd.DataFrame, Evidence]], int]:
    """Return one round's evidence with the features of its states, and the actions simulated for it."""
    parts, cost = [], 0
    for remaining in reversed(range(depth)):
        features = as_table(compute_features(states, policy.state_features, "state"), "state")
        verdict = judge(policy, states, rng)
        parts.append((features, verdict.evidence))
        cost += verdict.simulated_actions
        if remaining:
            cost += len(states)
            states, _, done = simulators.step(judge.simulator, states, policy.actions[verdict.best], rng)
            if not len(states := states[~done]):
                break
    return parts, cost


def _validate_ranker(ranker: Any, strategy: str) -> DyadRanking | LabelRanking:
    ranker = DyadRanking() if ranker is None else ranker
    if not isinstance(ranker, DyadRanking | LabelRanking):
        raise ModelError(f"ranker= must be DyadRanking(utility) or LabelRanking(), not {show(ranker)}.")
    if strategy == "posterior" and not (isinstance(ranker, DyadRanking) and ranker.method not in ("map", "mle")):
        raise ModelError(NEEDS_POSTERIOR)
    return ranker


def _check_counts(**counts: int) -> None:
    for name, count in counts.items():
        require_count(name, count)


def _check_stopping(score: Any, target: float | None, patience: int | None) -> None:
    if score is None and (target is not None or patience is not None):
        raise ModelError("target= and patience= need score=, a function that judges a policy.")
    if score is not None and not callable(score):
        raise ModelError(f"score= must be a function of a policy, not {show(score)}.")
    if target is not None and not (isinstance(target, numbers.Real) and math.isfinite(target)):
        raise ModelError(f"target= must be a finite number, not {show(target)}.")


def _validate_score(value: Any) -> float:
    if not isinstance(value, numbers.Real | np.bool_) or math.isnan(value):
        raise DataError(f"score= must return one number, and returned {show(value)}.")
    return float(value)


def _build_sharpness_schedule(sharpness: Any, rounds: int, *, is_used: bool) -> list[float]:
    values = [sharpness] * rounds if np.ndim(sharpness) == 0 else list(sharpness)
    if len(values) != rounds:
        raise ModelError(f"sharpness= has {len(values)} values for {rounds} rounds. Give one, or one for each round.")
    for value in values:
        require_between("sharpness", value, 0, math.inf)
    if not is_used and set(values) != {1}:
        raise ModelError('sharpness= is only for strategy="boltzmann", skip_above= and n_candidates=.')
    return values
