"""What a simulator is, and the checks on all that one returns."""

from typing import Any, Protocol

import numpy as np

from bayesdyad._typing import Array
from bayesdyad.errors import DataError, ModelError, show


class Simulator(Protocol):
    """A generative model of an environment, which can be started in any state. Any object with these methods is one.

    States are an array whose first axis runs over independent copies of the environment. One state may be a number, an
    array, or a record of a structured array.

    Examples
    --------
    >>> import numpy as np, bayesdyad as bd
    >>> class Homing:
    ...     def sample_states(self, n, rng):
    ...         return rng.uniform(-3, 3, n)
    ...     def step(self, states, actions, rng):
    ...         states = states + actions
    ...         return states, -np.abs(states), np.abs(states) < 0.5
    >>> bd.policy.iterate(Homing(), [-1, 1], rounds=1, horizon=3, random_seed=0).policy.act([-2.0, 2.0])
    array([ 1, -1])
    """

    def sample_states(self, n: int, rng: np.random.Generator) -> Array:
        """Return `n` states in which to compare actions."""

    def step(self, states: Array, actions: Array, rng: np.random.Generator) -> tuple[Array, Array, Array]:
        """Take one action in each state. Return the next states, the rewards, and whether each episode has ended."""


def require_methods(simulator: object, *names: str) -> None:
    if isinstance(simulator, type):
        raise ModelError(f"The simulator must be an object, and not its class: write {simulator.__name__}().")
    if hasattr(simulator, "action_space") and not hasattr(simulator, "sample_states"):
        raise ModelError("This is an environment, and not a simulator. Pass bd.policy.GymnasiumSimulator(environment).")
    for name in names:
        if not callable(getattr(simulator, name, None)):
            raise ModelError(f"The simulator {show(simulator)} has no method {name}. See bd.policy.Simulator.")


def as_numeric_array(values: Any, what: str) -> Array:
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise DataError(f"{what} differ in shape from row to row. They must form one array.") from error
    if array.dtype.kind not in "biuf" and array.dtype.names is None:
        raise DataError(f"{what} must be an array of numbers, not {show(values)}.")
    return array


def find_nonfinite_row(values: Array) -> int | None:
    """Return the first row that holds a NaN or an infinity."""
    if values.dtype.names:
        rows = (find_nonfinite_row(values[name]) for name in values.dtype.names)
        return min((row for row in rows if row is not None), default=None)
    if values.dtype.kind != "f" or (finite := np.isfinite(values)).all():
        return None
    return int(finite.reshape(len(values), -1).all(axis=1).argmin())


def validate_states(values: Any, what: str = "The states") -> Array:
    states = as_numeric_array(values, what)
    if states.ndim == 0 or len(states) == 0:
        raise DataError(f"{what} must have a row for each state, and at least one, but have shape {states.shape}.")
    if (row := find_nonfinite_row(states)) is not None:
        raise DataError(f"{what} hold NaN or infinity, first in row {row}: {show(states[row].tolist())}.")
    return states


def sample_states(simulator: Simulator, n: int, rng: np.random.Generator) -> Array:
    states = validate_states(simulator.sample_states(n, rng), "The states from the simulator's sample_states")
    if len(states) != n:
        raise DataError(f"The simulator's sample_states was asked for {n} states, and returned shape {states.shape}.")
    return states


def step(simulator: Simulator, states: Array, actions: Array, rng: np.random.Generator) -> tuple[Array, Array, Array]:
    # Copies both ways, as a simulator may work in place or reuse its own arrays.
    result = simulator.step(states.copy(), actions.copy(), rng)
    if not isinstance(result, tuple | list) or len(result) != 3:
        raise DataError(f"The simulator's step must return (states, rewards, done), and returned {show(result)}.")
    shapes = {"states": states.shape, "rewards": states.shape[:1], "done flags": states.shape[:1]}
    arrays = []
    for (name, shape), values in zip(shapes.items(), result, strict=True):
        array = as_numeric_array(values, f"The {name} from the simulator's step")
        if array.shape != shape:
            raise DataError(
                f"The simulator's step returned {name} of shape {array.shape}. For states of shape {states.shape} "
                f"they must have shape {shape}."
            )
        if (row := find_nonfinite_row(array)) is not None:
            raise DataError(
                f"The simulator's step returned NaN or infinity among its {name}, for the action "
                f"{show(actions[row : row + 1].tolist()[0])} in the state {show(states[row].tolist())}."
            )
        arrays.append(array.copy())
    next_states, rewards, done = arrays
    if done.dtype != bool:
        raise DataError(
            f"The simulator's step returned done flags of type {done.dtype}, and they must be True or False. The "
            "order is (states, rewards, done)."
        )
    return next_states, rewards.astype(float, copy=False), done
