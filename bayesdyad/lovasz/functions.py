"""Submodular set functions, each with f(∅) = 0."""

import itertools
import math
import numbers
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from bayesdyad import limits
from bayesdyad._typing import Array, Tensor
from bayesdyad.data.alignment import as_floats
from bayesdyad.errors import LimitError, ModelError, listing, require_between, require_count, show
from bayesdyad.registry import register

# Makes a constant of an array: `np.asarray`, or PyTensor's `as_tensor`.
type Lift = Callable[[Array], Tensor]

# Up to this many items a user's function is checked on every subset when it is made; past it, on this many samples.
_MAX_EXHAUSTIVE_ITEMS, _CHECK_SAMPLE_COUNT = 12, 2000
_RELATIVE_TOLERANCE = 1e-10


def as_finite_array(values: Any, name: str, error: type[Exception] = ModelError) -> Array:
    try:
        array = np.array(as_floats(values))
    except (TypeError, ValueError) as cause:
        raise error(f"{name} must be an array of numbers, not {show(values)}.") from cause
    if not np.isfinite(array).all():
        masked = " A masked value counts as missing." if np.ma.is_masked(values) else ""
        raise error(f"{name} must be finite, but holds {show(array[~np.isfinite(array)][0])}.{masked}")
    return array


def compute_subset_totals(values: Array) -> Array:
    """Return the sum of the values in each subset, by bit mask."""
    totals = np.zeros(1)
    for value in values:
        totals = np.concatenate([totals, totals + value])
    return totals


class Submodular:
    """A set function with diminishing returns. Call it on a set of item numbers, add two, or scale one.

    Examples
    --------
    >>> from bayesdyad.lovasz import DCG, TopK
    >>> f = DCG() + 2 * TopK(1)
    >>> f, f({4})
    (DCG() + 2 * TopK(k=1), 3.0)
    """

    # Makes a numpy number on the left defer to `__rmul__`.
    __array_ufunc__ = None

    @property
    def size(self) -> int | None:
        """The number of items, if it tells items apart; None for a function of cardinality."""
        return None

    @property
    def labels(self) -> pd.Index | None:
        """The items' ids, if it was given any."""
        return None

    def by_place(self, count: int) -> Array:
        """Return the increments of the first `count` places, for a function of cardinality."""
        raise ModelError(f"{self!r} tells items apart, so its increments do not depend on the place alone.")

    def gains(self, places: Tensor, count: int, lift: Lift = np.asarray) -> Tensor:
        """Return what each of `count` items adds to those before it, given their places from 0."""
        return lift(self.by_place(count))[places]

    def table(self, items: Array) -> Array:
        """Return f on each subset of these items, by bit mask."""
        if len(items) > limits.LATTICE_ITEMS:
            raise LimitError(
                f"{self!r} needs every subset of {len(items):,} items, past the limit of {limits.LATTICE_ITEMS}. Use "
                "smaller sets, or a function of cardinality such as TopK(k) or DCG(k), which has faster routes."
            )
        return self._compute_table(np.asarray(items))

    def _compute_table(self, items: Array) -> Array:
        return np.append(0.0, np.cumsum(self.by_place(len(items))))[np.bitwise_count(np.arange(1 << len(items)))]

    def _evaluate_subset(self, members: list[int]) -> float:
        return float(self.by_place(len(members)).sum())

    def __call__(self, items: Iterable[int]) -> float:
        members = sorted(set(items))
        if wrong := [i for i in members if not isinstance(i, numbers.Integral) or not 0 <= i < (self.size or math.inf)]:
            raise ModelError(f"{listing(wrong)} is not an item of {self!r}. Items are numbered from 0.")
        return self._evaluate_subset(members)

    @property
    def _parts(self) -> tuple[tuple[float, Submodular], ...]:
        return ((1.0, self),)

    def __add__(self, other: Submodular) -> Submodular:
        return Combination(self._parts + other._parts) if isinstance(other, Submodular) else NotImplemented

    def __mul__(self, factor: float) -> Submodular:
        if isinstance(factor, numbers.Real) and factor < 0:
            raise ModelError(f"{factor:g} times a submodular function is not submodular. Use a positive factor.")
        require_between("factor", factor, 0, math.inf)
        return Combination(tuple((float(factor) * weight, part) for weight, part in self._parts))

    __rmul__ = __mul__


def require_function(f: Any, count: int | None = None) -> None:
    """Refuse what is not a set function, or is one for another number of items."""
    if not isinstance(f, Submodular):
        raise ModelError(
            "f must be a set function such as lovasz.DCG(), TopK(k), Cardinality(increments) or Cut(weights), not "
            f"{show(f)}. Wrap your own in lovasz.SetFunction(fn, n)."
        )
    if count is not None and f.size not in (None, count):
        raise ModelError(f"{f!r} is defined on {f.size} items, but there are {count}.")


@register("Cardinality")
@dataclass(frozen=True, eq=False, repr=False)
class Cardinality(Submodular):
    """A concave function of a set's size: f(S) is the sum of the first ``|S|`` increments.

    Parameters
    ----------
    increments : array_like of float
        What each place is worth, never rising. A smaller set uses the first of them.

    Examples
    --------
    >>> import bayesdyad as bd
    >>> bd.lovasz.Cardinality([3, 2, 0])({0, 2})
    5.0
    """

    increments: Any

    def __post_init__(self) -> None:
        values = as_finite_array(self.increments, "increments")
        if values.ndim != 1 or not len(values):
            raise ModelError(f"increments must be a list with a number for each place, not {show(self.increments)}.")
        if len(rises := np.flatnonzero(np.diff(values) > 1e-13 * np.abs(values).max())):
            raise ModelError(
                f"The function is not submodular: the increment rises from {values[rises[0]]:g} to "
                f"{values[rises[0] + 1]:g} at place {rises[0] + 2}. List the increments in descending order."
            )
        object.__setattr__(self, "increments", tuple(np.minimum.accumulate(values).tolist()))

    def by_place(self, count: int) -> Array:
        if count > len(self.increments):
            raise ModelError(f"{self!r} has {len(self.increments)} increments for {count} items. Give one a place.")
        return np.array(self.increments[:count])

    def __repr__(self) -> str:
        return f"Cardinality([{listing([round(value, 4) for value in self.increments])}])"


@register("TopK")
@dataclass(frozen=True)
class TopK(Submodular):
    """``f(S) = min(|S|, k)``. Only who is in the first `k` places counts, and not their order.

    Examples
    --------
    >>> import bayesdyad as bd
    >>> bd.lovasz.TopK(2)({0, 3, 7})
    2.0
    """

    k: int

    def __post_init__(self) -> None:
        require_count("k", self.k)

    def by_place(self, count: int) -> Array:
        return (np.arange(count) < self.k).astype(float)


@register("DCG")
@dataclass(frozen=True, repr=False)
class DCG(Submodular):
    """The discounts of DCG: place m is worth 1 / log2(1 + m). The divergence is the ideal DCG less the DCG.

    Parameters
    ----------
    k : int, optional
        Places past this one are worth nothing, which makes exact sums linear in the number of items.

    Examples
    --------
    >>> import bayesdyad as bd
    >>> round(bd.lovasz.DCG()({0, 1, 2}), 4), round(bd.lovasz.DCG(2)({0, 1, 2}), 4)
    (2.1309, 1.6309)
    """

    k: int | None = None

    def __post_init__(self) -> None:
        if self.k is not None:
            require_count("k", self.k)

    def by_place(self, count: int) -> Array:
        return (np.arange(count) < (self.k or count)) / np.log2(np.arange(count) + 2)

    def __repr__(self) -> str:
        return "DCG()" if self.k is None else f"DCG(k={self.k})"


@register("Cut")
@dataclass(frozen=True, eq=False, repr=False)
class Cut(Submodular):
    """The weight of the edges that leave a set: f(S) = Σ weights[i, j] over i in S and j outside it.

    The divergence is ``Σ (weights[i, j] + weights[j, i]) |x_i − x_j|`` over the discordant pairs.

    Parameters
    ----------
    weights : array_like or DataFrame, shape (n, n)
        Not negative. The diagonal is ignored. In a `Model`, a frame is matched to the items by its labels, and an
        array follows ``data.items``.

    Examples
    --------
    >>> import bayesdyad as bd
    >>> bd.lovasz.Cut([[0, 1, 2], [1, 0, 4], [2, 4, 0]])({0, 1})
    6.0
    """

    weights: Any
    # A frame's labels. They are a field so that a copy made from the fields keeps them.
    items: pd.Index | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        given = self.weights
        if isinstance(given, pd.DataFrame):
            if not (given.index.is_unique and given.columns.is_unique and set(given.index) == set(given.columns)):
                raise ModelError("A frame of weights must list the same items, once each, in its rows and columns.")
            object.__setattr__(self, "items", given.index)
            given = given[given.index]
        weights = as_finite_array(given, "weights")
        if weights.ndim != 2 or weights.shape[0] != weights.shape[1] or not weights.size:
            raise ModelError(f"weights must be a square matrix, item by item, not of shape {weights.shape}.")
        if self.items is not None and not (isinstance(self.items, pd.Index) and len(self.items) == len(weights)):
            raise ModelError("To label the items of a cut, pass its weights as a DataFrame.")
        np.fill_diagonal(weights, 0.0)
        if (weights < 0).any():
            i, j = np.argwhere(weights < 0)[0]
            raise ModelError(
                f"A cut with a negative weight is not submodular: weights[{i}, {j}] is {weights[i, j]:g}. "
                "Use weights of 0 or more."
            )
        weights.setflags(write=False)
        object.__setattr__(self, "weights", weights)

    @property
    def size(self) -> int:
        return len(self.weights)

    @property
    def labels(self) -> pd.Index | None:
        return self.items

    def gains(self, places: Tensor, count: int, lift: Lift = np.asarray) -> Tensor:
        both, leaving = lift(self.weights + self.weights.T), lift(self.weights.sum(axis=1))
        if lift is not np.asarray:
            return leaving - ((places[..., None, :] < places[..., :, None]) * both).sum(axis=-1)
        # An item at a time, so that a batch never needs a matrix for each row.
        return leaving - np.stack([(places < places[..., [i]]) @ both[i] for i in range(count)], axis=-1)

    def _compute_table(self, items: Array) -> Array:
        table, both = np.zeros(1), self.weights + self.weights.T
        for bit, item in enumerate(items):
            table = np.concatenate(
                [table, table + self.weights[item].sum() - compute_subset_totals(both[item, items[:bit]])]
            )
        return table

    def _evaluate_subset(self, members: list[int]) -> float:
        return float(np.delete(self.weights[members], members, axis=1).sum())

    def __repr__(self) -> str:
        return f"Cut({self.size} items)"


@register("SetFunction")
@dataclass(frozen=True, eq=False, repr=False)
class SetFunction(Submodular):
    """Your own submodular function.

    Up to 12 items, submodularity is checked on every subset at once. Past that it is checked on 2,000 random cases,
    and on every subset of each set that a model sums over.

    Parameters
    ----------
    fn : callable
        From a frozenset of item numbers to a number. Its value on the empty set is subtracted.
    n : int
        The number of items. In a `Model` they follow ``data.items``.

    Examples
    --------
    >>> import bayesdyad as bd
    >>> topics = [{"tax"}, {"tax", "law"}, {"art"}]
    >>> bd.lovasz.SetFunction(lambda items: len(set().union(*(topics[i] for i in items))), 3)({0, 1})
    2.0
    """

    fn: Callable[[frozenset[int]], float]
    n: int
    _tables: dict[tuple[int, ...], Array] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        require_count("n", self.n)
        if not callable(self.fn):
            raise ModelError(f"fn must be a function of a set of item numbers, not {show(self.fn)}.")
        if self.n <= _MAX_EXHAUSTIVE_ITEMS:
            self._compute_table(np.arange(self.n))
            return
        rng = np.random.default_rng(0)
        for _ in range(_CHECK_SAMPLE_COUNT):
            i, j, *rest = rng.permutation(self.n)[: rng.integers(2, self.n + 1)].tolist()
            values = np.array([self._call_function([*rest, *extra]) for extra in ((), (i,), (j,), (i, j))])
            if values[3] - values[2] - values[1] + values[0] > _RELATIVE_TOLERANCE * np.abs(values).max():
                raise self._make_violation_error(sorted(rest), i, j)

    @property
    def size(self) -> int:
        return self.n

    def _call_function(self, members: Iterable[int]) -> float:
        subset = frozenset(members)
        value: Any = self.fn(subset)
        if not isinstance(value, numbers.Real | np.bool_) or not math.isfinite(value):
            raise ModelError(f"fn must return a finite number, but gives {show(value)} for {show(sorted(subset))}.")
        return float(value)

    def _evaluate_subset(self, members: list[int]) -> float:
        return self._call_function(members) - self._call_function(())

    def _make_violation_error(self, base: list[int], i: int, j: int) -> ModelError:
        alone, after = (self._call_function([*rest, i]) - self._call_function(rest) for rest in (base, [*base, j]))
        return ModelError(
            f"The function is not submodular: item {i} adds {alone:g} to {show(base)}, but {after:g} once item {j} is "
            "there too. Use one with diminishing returns, such as a concave function of a sum of positive weights."
        )

    def _compute_table(self, items: Array) -> Array:
        key = tuple(items.tolist())
        if key not in self._tables:
            choices = itertools.product(*(((), (item,)) for item in reversed(key)))
            values = np.fromiter(
                (self._call_function(itertools.chain(*choice)) for choice in choices), float, 1 << len(key)
            )
            cube, tolerance = values.reshape((2,) * len(key)).T, _RELATIVE_TOLERANCE * np.abs(values).max()
            for a, b in itertools.combinations(range(len(key)), 2):
                if (rises := np.diff(np.diff(cube, axis=a), axis=b) > tolerance).any():
                    raise self._make_violation_error(items[np.argwhere(rises)[0] > 0].tolist(), key[a], key[b])
            self._tables[key] = values - values[0]
        return self._tables[key].copy()

    def gains(self, places: Tensor, count: int, lift: Lift = np.asarray) -> Tensor:
        if lift is not np.asarray or count <= _MAX_EXHAUSTIVE_ITEMS:
            table, bits = lift(self.table(np.arange(count))), 1 << np.arange(count)
            before = ((places[..., None, :] < places[..., :, None]) * bits).sum(axis=-1)
            return table[before + bits] - table[before]
        orderings = np.argsort(places, axis=-1).reshape(-1, count).tolist()
        chains = [[self._call_function(ordering[:position]) for position in range(count + 1)] for ordering in orderings]
        return np.take_along_axis(np.diff(chains).reshape(places.shape), places, axis=-1)

    def __repr__(self) -> str:
        return f"SetFunction({getattr(self.fn, '__name__', 'fn')}, {self.n})"


@register("sum of set functions")
@dataclass(frozen=True, eq=False, repr=False)
class Combination(Submodular):
    """A sum of functions with positive weights."""

    parts: tuple[tuple[float, Submodular], ...]

    def __post_init__(self) -> None:
        if len(sizes := {part.size for _, part in self.parts} - {None}) > 1:
            raise ModelError(f"Functions of {listing(sizes)} items cannot be added. Define them on the same items.")
        if any(part.labels is not None and not part.labels.equals(self.labels) for _, part in self.parts):
            raise ModelError("Functions that are added must list the same item labels, in the same order.")

    @property
    def _parts(self) -> tuple[tuple[float, Submodular], ...]:
        return self.parts

    @property
    def size(self) -> int | None:
        return next((part.size for _, part in self.parts if part.size is not None), None)

    @property
    def labels(self) -> pd.Index | None:
        return next((part.labels for _, part in self.parts if part.labels is not None), None)

    def _sum_parts(self, of: Callable[[Submodular], Any]) -> Any:
        return sum(weight * of(part) for weight, part in self.parts)

    def by_place(self, count: int) -> Array:
        return self._sum_parts(lambda part: part.by_place(count))

    def gains(self, places: Tensor, count: int, lift: Lift = np.asarray) -> Tensor:
        return self._sum_parts(lambda part: part.gains(places, count, lift))

    def _compute_table(self, items: Array) -> Array:
        return self._sum_parts(lambda part: part._compute_table(items))

    def _evaluate_subset(self, members: list[int]) -> float:
        return self._sum_parts(lambda part: part._evaluate_subset(members))

    def __repr__(self) -> str:
        return " + ".join(f"{weight:g} * " * (weight != 1) + repr(part) for weight, part in self.parts)
