"""Many trajectories under a policy, simulated side by side: Algorithm 9 of Schäfer (2018)."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesdyad import limits
from bayesdyad._random import generator
from bayesdyad._typing import Array, Seed
from bayesdyad.errors import LimitError, ModelError, require_between, require_count, show
from bayesdyad.policy import simulators
from bayesdyad.policy.policies import Policy
from bayesdyad.policy.simulators import Simulator


@dataclass(frozen=True, eq=False)
class Trajectory:
    """One episode.

    Attributes
    ----------
    states : ndarray
        From the first to the last, so one more than the actions.
    actions, rewards : ndarray
    done : bool
        Whether the simulator ended it, and not the horizon.

    Examples
    --------
    >>> import bayesdyad as bd
    >>> class Countdown:
    ...     def step(self, states, actions, rng):
    ...         return states - actions, actions, states - actions <= 0
    >>> [episode] = bd.policy.rollout(Countdown(), bd.policy.Policy([1]), [2], horizon=5, record=True).trajectories
    >>> len(episode), episode.done
    (2, True)
    """

    states: Array
    actions: Array
    rewards: Array
    done: bool

    def __len__(self) -> int:
        return len(self.rewards)


@dataclass(frozen=True, eq=False)
class Rollouts:
    """The outcome of `rollout`, with one value for each starting state.

    Attributes
    ----------
    returns : ndarray
        The discounted sums of rewards.
    steps : ndarray
        The numbers of actions taken.
    done : ndarray
        Whether the simulator ended the episode, and not the horizon.
    final_states : ndarray
    trajectories : list of Trajectory, or None
        Only with ``record=True``.

    Examples
    --------
    >>> import bayesdyad as bd
    >>> class Countdown:
    ...     def step(self, states, actions, rng):
    ...         return states - actions, actions, states - actions <= 0
    >>> outcome = bd.policy.rollout(Countdown(), bd.policy.Policy([1]), [2, 9], horizon=3)
    >>> outcome.steps.tolist(), outcome.done.tolist()
    ([2, 3], [True, False])
    """

    returns: Array
    steps: Array
    done: Array
    final_states: Array
    trajectories: list[Trajectory] | None


def require_schedule(horizon: int, discount: float) -> None:
    require_count("horizon", horizon)
    if isinstance(discount, bool) or discount != 1:
        require_between("discount", discount, 0, 1)


def rollout(
    simulator: Simulator,
    policy: Policy,
    states: Any,
    horizon: int,
    *,
    discount: float = 1.0,
    record: bool = False,
    random_seed: Seed = None,
) -> Rollouts:
    """Follow a policy from each state until the episode ends, or for `horizon` steps.

    Parameters
    ----------
    simulator : Simulator
    policy : Policy
    states : array
        A row for each episode.
    horizon : int
    discount : float
        Above 0, and at most 1. The first reward is not discounted.
    record : bool
        Whether to keep the whole trajectories.
    random_seed : int or Generator, optional

    Returns
    -------
    Rollouts

    Examples
    --------
    >>> import bayesdyad as bd
    >>> class Countdown:
    ...     def step(self, states, actions, rng):
    ...         return states - actions, actions, states - actions <= 0
    >>> bd.policy.rollout(Countdown(), bd.policy.Policy([1]), [2, 9], horizon=3, discount=0.5).returns
    array([1.5 , 1.75])
    """
    simulators.require_methods(simulator, "step")
    if not isinstance(policy, Policy):
        raise ModelError(f"The policy must be a Policy, such as iterate(...).policy, not {show(policy)}.")
    require_schedule(horizon, discount)
    states = simulators.validate_states(states)
    return simulate(simulator, policy, states, horizon, discount, generator(random_seed), record=record)[0]


def simulate(
    simulator: Simulator,
    policy: Policy,
    states: Array,
    horizon: int,
    discount: float,
    rng: np.random.Generator,
    *,
    first: Array | None = None,
    record: bool = False,
    measure: bool = False,
) -> tuple[Rollouts, Array]:
    """Roll out, after the actions at the positions `first` if they are given.

    With `measure`, the second result is each trajectory's mean Boltzmann probability of the policy's own choices.
    """
    count, starts, recorded_bytes = len(states), states, 0
    returns, confidence, steps, ended = np.zeros(count), np.zeros(count), np.zeros(count, int), np.zeros(count, bool)
    running, draws, history, finals = np.arange(count), policy._pick_draws(count, rng), [], []
    for time in range(horizon):
        if time == 0 and first is not None:
            chosen = first
        else:
            utilities = policy._compute_utilities(states, None if draws is None else draws[running])
            chosen = policy._choose_actions(utilities, rng)
            if measure:
                confidence[running] += policy._apply_softmax(utilities)[np.arange(len(chosen)), chosen]
        actions = policy.actions[chosen]
        states, rewards, done = simulators.step(simulator, states, actions, rng)
        returns[running] += discount**time * rewards
        steps[running] = time + 1
        if record:
            history.append((running, states, actions, rewards))
            _require_within_size_limit(recorded_bytes := recorded_bytes + states.nbytes)
        if done.any():
            ended[running[done]] = True
            finals.append((running[done], states[done]))
            running, states = running[~done], states[~done]
            if not len(running):
                break
    episode_indices, last = (np.concatenate(column) for column in zip(*finals, (running, states), strict=True))
    choices = steps - (first is not None)
    trajectories = _build_trajectories(starts, history, steps, ended) if record else None
    return Rollouts(returns, steps, ended, last[episode_indices.argsort()], trajectories), confidence / np.maximum(
        choices, 1
    )


def _require_within_size_limit(size: int) -> None:
    if size > limits.RESULT_BYTES:
        raise LimitError(
            f"The recorded trajectories pass the limit of {limits.RESULT_BYTES / 2**30:g} GiB. Use fewer states or "
            "rollouts, or a shorter horizon."
        )


def _build_trajectories(starts: Array, history: list[Any], steps: Array, ended: Array) -> list[Trajectory]:
    episode_indices, *columns = (np.concatenate(column) for column in zip(*history, strict=True))
    order = episode_indices.argsort(kind="stable")
    parts = zip(starts[:, None], *(np.split(column[order], steps.cumsum()[:-1]) for column in columns), strict=True)
    return [
        Trajectory(np.concatenate([start, states]), actions, rewards, bool(done))
        for (start, states, actions, rewards), done in zip(parts, ended, strict=True)
    ]
