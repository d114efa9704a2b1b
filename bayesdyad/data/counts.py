"""Rows that stand for several rankings.

Weights that are all whole numbers are counts of separate rankings. Otherwise they are such as survey weights, among
which a 2 is no different from a 1.9: each row is one ranking, which counts for that much and is never divided.
"""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from bayesdyad._typing import Array
from bayesdyad.errors import LimitError
from bayesdyad.kernels import layout

if TYPE_CHECKING:
    from bayesdyad.data.rankings import Rankings

# Past this, a float cannot tell one count from the next.
_MAX_RANKINGS = 2**53


def has_counts(data: Rankings) -> bool:
    """Whether the weights count rankings."""
    return not (data.weights % 1).any()


def counts_of(data: Rankings) -> Array:
    """Return how many rankings each row stands for."""
    counts = data.weights if has_counts(data) else data.weights > 0
    if counts.sum() > _MAX_RANKINGS:
        raise LimitError(
            f"The weights add up to {counts.sum():.3g} rankings, which is too many to count one by one. If they are "
            "not counts, scale them to a mean of 1."
        )
    return counts.astype(np.int64)


def with_counts(data: Rankings, counts: Array) -> Rankings:
    """Keep this many of each row's rankings, and drop the rows that have none."""
    weights = counts.astype(float) if has_counts(data) else data.weights
    return replace(data, weights=weights)[counts > 0]


def divide(data: Rankings, tested: Array) -> tuple[Rankings, Rankings]:
    """Return the training and the test side, given how many of each row's rankings are tested."""
    counts = counts_of(data)
    remaining = replace(data, weights=data.weights - tested) if has_counts(data) else data
    return remaining[(tested < counts) | (counts == 0)], with_counts(data, tested)


def draw_counts(counts: Array, size: int, rng: np.random.Generator) -> Array:
    """Draw `size` rankings without replacement, and return how many came from each row.

    numpy's hypergeometric draws stop at a billion. Here coins take about the right number, and further coins put the
    difference right. Every ranking is treated alike, so every subset is equally likely.
    """
    taken = np.zeros_like(counts)
    while missing := size - taken.sum():
        pool = counts - taken if missing > 0 else taken
        taken = taken + np.sign(missing) * rng.binomial(pool, abs(missing) / pool.sum())
    return taken


def has_anonymous_contexts(data: Rankings) -> bool:
    """Whether a context is nothing but the occasion of one ranking: it has no name of its own, and no features."""
    return "context" not in data.columns and data.context_features.columns.empty


def divides_counts(data: Rankings, by: str) -> bool:
    """Whether a split that keeps each `by` whole may put one row's rankings on different sides."""
    is_by_ranking = by == "ranking" or (by == "context" and has_anonymous_contexts(data))
    return is_by_ranking and by not in data.groups.columns and bool((counts_of(data) > 1).any())


def expand_counts(data: Rankings, rows: int) -> Rankings:
    """Give each ranking a row of its own; or, if they are more than about `rows`, each of as many equal pieces."""
    counts = counts_of(data)
    if (counts <= 1).all():
        return data
    size = -(-counts.sum() // rows)
    pieces = -(-counts // size)
    source = np.repeat(np.arange(len(data)), pieces)
    piece_indices = np.arange(len(source)) - layout.offsets_of(pieces)[source]
    quotient, remainder = np.divmod(counts[source], pieces[source])
    divided = with_counts(data[source], quotient + (piece_indices < remainder))
    if not has_anonymous_contexts(data):
        return divided
    return replace(
        divided,
        context_codes=layout.owners(divided.offsets).astype(np.int32),
        context_features=pd.DataFrame(index=divided.ids),
        columns=data.columns,
    )


def observed_choices(data: Rankings) -> float:
    return float(data.weights @ (np.add.reduceat(data.links == layout.BELOW, data.offsets[:-1], dtype=int) - 1))
