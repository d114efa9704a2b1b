"""Gymnasium environments as simulators."""

from collections.abc import Callable
from typing import Any

import numpy as np

from bayesdyad._typing import Array
from bayesdyad.errors import ModelError, show

_STATE_ACCESS_HINT = "Pass get_state= and set_state= that read and write all of its state."


def _get_state(environment: Any) -> Any:
    if getattr(environment, "state", None) is None:
        raise ModelError(f"{environment} keeps no attribute called state. {_STATE_ACCESS_HINT}")
    return environment.state


def _set_state(environment: Any, state: Any) -> None:
    environment.state = state


def _flatten_outcome(outcome: tuple[Array, float, bool]) -> Array:
    return np.append(outcome[0], outcome[1:])


class GymnasiumSimulator:
    """A Gymnasium environment whose state can be set, as a `Simulator`. It steps through the states one by one.

    A policy sees states, and not observations. Wrappers of actions and rewards apply. A time limit does not, as
    ``horizon=`` takes its place. The environment is reset and reseeded as needed, so do not share it.

    Parameters
    ----------
    environment : gymnasium.Env or str
        Or its id, such as ``"CartPole-v1"``.
    get_state, set_state : function, optional
        ``get_state(unwrapped)`` returns the state as a number or an array, and ``set_state(unwrapped, state)`` restores
        it. By default they use the attribute ``state``, as the classic control tasks do. A few trial steps check them.
    sample_states : function, optional
        ``sample_states(n, rng)``. By default, the states in which episodes start.

    Examples
    --------
    >>> import bayesdyad as bd
    >>> simulator = bd.policy.GymnasiumSimulator("CartPole-v1")  # doctest: +SKIP
    >>> training = bd.policy.iterate(simulator, [0, 1], horizon=50, rounds=3)  # doctest: +SKIP
    """

    def __init__(
        self,
        environment: Any,
        *,
        get_state: Callable[[Any], Any] | None = None,
        set_state: Callable[[Any, Any], None] | None = None,
        sample_states: Callable[[int, np.random.Generator], Array] | None = None,
    ) -> None:
        try:
            import gymnasium
        except ImportError as error:
            raise ModelError('GymnasiumSimulator needs Gymnasium. In a clone: pip install ".[gymnasium]".') from error
        if isinstance(environment, str):
            try:
                environment = gymnasium.make(environment)
            except gymnasium.error.Error as error:
                raise ModelError(f"Gymnasium cannot make {show(environment)}: {error}") from error
        if not isinstance(environment, gymnasium.Env):
            raise ModelError(f"The environment must be one gymnasium.Env, or its id, not {show(environment)}.")
        if (get_state is None) != (set_state is None):
            raise ModelError("Pass both get_state= and set_state=, or neither.")
        if environment.action_space.shape is None:
            raise ModelError(f"Actions must be numbers or arrays, and these are {environment.action_space}.")
        self.environment: Any = environment
        self._sample = sample_states
        self._get, self._set = get_state or _get_state, set_state or _set_state
        self._require_settable()

    def _read_state(self) -> Array:
        return np.array(self._get(self.environment.unwrapped))

    def _step_environment(self, action: Any) -> tuple[Array, float, bool]:
        _, reward, terminated, truncated, _ = self.environment.step(action)
        state = self._read_state()
        if terminated or truncated:  # Some environments remember that they have ended, outside their state.
            self.environment.reset()
        return state, float(reward), bool(terminated)

    def _require_settable(self) -> None:
        """Refuse an environment in which a step from a restored state does not repeat what first followed it."""
        unwrapped, space, trials = self.environment.unwrapped, self.environment.action_space, []
        space.seed(0)
        self.environment.reset(seed=0)
        for seed in range(8):
            state, action, unwrapped.np_random = self._read_state(), space.sample(), np.random.default_rng(seed)
            trials.append((seed, state, action, self._step_environment(action)))
        self.environment.reset(seed=1)
        for seed, state, action, first in reversed(trials):
            self._set(unwrapped, state[()])
            unwrapped.np_random = np.random.default_rng(seed)
            if not np.allclose(
                _flatten_outcome(first), _flatten_outcome(self._step_environment(action)), equal_nan=True
            ):
                raise ModelError(f"{unwrapped} does not repeat a step once its state is restored. {_STATE_ACCESS_HINT}")

    def _as_action(self, value: Array) -> Any:
        space = self.environment.action_space
        if value.dtype.kind in "biuf" and value.size == np.prod(space.shape):
            action = value.astype(space.dtype).reshape(space.shape)[()]
            if np.allclose(action, value.reshape(space.shape)) and space.contains(action):
                return action
        raise ModelError(f"The action {show(value.tolist())} is not in the environment's action space, {space}.")

    def sample_states(self, n: int, rng: np.random.Generator) -> Array:
        """Return `n` states in which to compare actions."""
        if self._sample is not None:
            return self._sample(n, rng)
        self.environment.unwrapped.np_random, states = rng, []
        for _ in range(n):
            self.environment.reset()
            states.append(self._read_state())
        return np.array(states)

    def step(self, states: Array, actions: Array, rng: np.random.Generator) -> tuple[Array, Array, Array]:
        """Take one action in each state. Return the next states, the rewards, and whether each episode has ended."""
        unwrapped, results = self.environment.unwrapped, []
        if states.shape[1:] != (shape := self._read_state().shape):
            raise ModelError(f"Each state of {unwrapped} has shape {shape}, and these have {states.shape[1:]}.")
        distinct, action_indices = np.unique(actions, axis=0, return_inverse=True)
        allowed, unwrapped.np_random = [self._as_action(np.asarray(action)) for action in distinct], rng
        for state, position in zip(states, action_indices.ravel(), strict=True):
            self._set(unwrapped, state)
            results.append(self._step_environment(allowed[position]))
        next_states, rewards, done = (np.array(column) for column in zip(*results, strict=True))
        return next_states, rewards, done
