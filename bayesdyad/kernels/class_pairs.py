"""Random pairs of pairs, the first of one class and the second of two: Figure 7.9 of Schäfer (2018).

The objects are sorted by class, and `bounds` has a row for each: where its class starts and stops.
"""

import numpy as np

from bayesdyad._typing import Array
from bayesdyad.errors import DataError
from bayesdyad.kernels.runtime.jit import kernel

# What the unlike pair shares with the like one, in the figure's order, and what that asks of the labels.
SCHEMES = {
    "nothing": "three classes, one of them with two objects",
    "class": "two classes, one of them with three objects",
    "object": "two classes, one of them with two objects",
}
NOTHING, CLASS, OBJECT = range(3)


def class_bounds(codes: Array) -> Array:
    """Return `bounds` for sorted class codes."""
    return np.column_stack([np.searchsorted(codes, codes, "left"), np.searchsorted(codes, codes, "right")])


def usable_schemes(bounds: Array, wanted: list[str] | None) -> Array:
    """Return the numbers of the schemes wanted, or of all that these classes allow."""
    classes, largest = len(np.unique(bounds[:, 0])), int(np.diff(bounds).max(initial=0))
    possible = {
        "nothing": classes >= 3 and largest >= 2,
        "class": classes >= 2 and largest >= 3,
        "object": classes >= 2 and largest >= 2,
    }
    names = wanted or [name for name in SCHEMES if possible[name]] or ["object"]
    for name in names:
        if not possible[name]:
            who = f'The scheme "{name}"' if wanted else "Learning a similarity"
            raise DataError(f"{who} needs {SCHEMES[name]}. Here y has {classes} class(es), the largest of {largest}.")
    return np.array([list(SCHEMES).index(name) for name in names])


@kernel
def below(rng: np.random.Generator, count: int) -> int:
    return int(rng.random() * count)


@kernel
def _outside(rng: np.random.Generator, start: int, stop: int, first: tuple[int, int], second: tuple[int, int]) -> int:
    """Draw from start to stop, but not from two ranges inside it, which do not overlap and may be empty."""
    if second < first:
        first, second = second, first
    i = start + below(rng, stop - start - (first[1] - first[0]) - (second[1] - second[0]))
    i += (i >= first[0]) * (first[1] - first[0])
    return i + (i >= second[0]) * (second[1] - second[0])


@kernel
def like_pair(rng: np.random.Generator, bounds: Array, scheme: int) -> tuple[int, int]:
    while True:
        a = below(rng, len(bounds))
        if bounds[a, 1] - bounds[a, 0] >= (3 if scheme == CLASS else 2):
            return a, _outside(rng, bounds[a, 0], bounds[a, 1], (a, a + 1), (0, 0))


@kernel
def unlike_pair(rng: np.random.Generator, bounds: Array, scheme: int, a: int, b: int) -> tuple[int, int]:
    own = (bounds[a, 0], bounds[a, 1])
    stranger = _outside(rng, 0, len(bounds), own, (0, 0))
    if scheme == OBJECT:
        return a, stranger
    if scheme == CLASS:
        return _outside(rng, own[0], own[1], (a, a + 1), (b, b + 1)), stranger
    return stranger, _outside(rng, 0, len(bounds), own, (bounds[stranger, 0], bounds[stranger, 1]))
