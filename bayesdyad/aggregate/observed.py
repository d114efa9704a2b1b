"""Rankings as the Mallows likelihood reads them, under any distance."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Self

import numpy as np
import pandas as pd
from scipy.interpolate import CubicSpline

from bayesdyad import limits
from bayesdyad._typing import Array
from bayesdyad.data import Rankings
from bayesdyad.data.outcomes import has_soft_labels
from bayesdyad.errors import LimitError, ModelError, show
from bayesdyad.kernels import layout
from bayesdyad.kernels.agreement import first_identical
from bayesdyad.kernels.mallows import consensus_moves, distances

# Under Spearman's distance every proposal sums over the subsets of each ranking's unranked items.
_MAX_UNRANKED = 8
# Past this many items its normaliser is interpolated, to about 1e-6, at these values of log θ.
_DIRECT_ITEMS = 10
_LOG_THETAS = np.linspace(-16, 3, 191)


def require_strict_rankings(data: Rankings) -> None:
    is_unsupported = layout.has_inner_unordered(data.offsets, data.links)
    is_unsupported[layout.owners(data.offsets)[data.links == layout.TIED]] = True
    if has_soft_labels(data):
        raise ModelError("The Mallows model takes no soft labels. Use Model(data, Items()).")
    if is_unsupported.any() or data.context_varies:
        raise ModelError(
            f"The Mallows model takes strict rankings, top-k lists and subsets, each in one context, and ranking "
            f"{show(data.ids[is_unsupported.argmax()])} or another is none of those. Use Model(data, Items())."
        )


@dataclass(frozen=True, eq=False)
class Observed:
    """The distinct rankings, and which of them each row of the data is."""

    kind: int
    item_count: int
    items: Array
    offsets: Array
    known: Array
    weights: Array
    rows: Array

    @classmethod
    def of(cls, data: Rankings, distance: str, labels: pd.Index | None = None) -> Self:
        """Items are numbered by their place among `labels`, which are the data's own by default."""
        labels = data.items if labels is None else labels
        require_strict_rankings(data)
        firsts = first_identical(data.item_codes, data.context_codes[:0], data.links, data.offsets)
        distinct_indices, rows = np.unique(firsts, return_inverse=True)
        entries, offsets = layout.entries_of(data.offsets, distinct_indices)
        known = np.add.reduceat(data.links[entries] == layout.BELOW, offsets[:-1], dtype=np.int64) - 1
        sizes = np.diff(offsets)
        if distance == "spearman" and (sizes.max() > limits.LATTICE_ITEMS or (sizes - known).max() > _MAX_UNRANKED):
            raise LimitError(
                f"Spearman's distance takes rankings of at most {limits.LATTICE_ITEMS} items, and at most "
                f'{_MAX_UNRANKED} unranked in a top-k list. Use distance="footrule", which has no such limit.'
            )
        items = labels.get_indexer(data.items)[data.item_codes[entries]]
        distance_code = distances.DISTANCES.index(distance)
        return cls(distance_code, len(labels), items, offsets, known, np.bincount(rows, data.weights), rows)

    @cached_property
    def _normalisers(self) -> tuple[list[Callable[[float], float]], Array]:
        sizes, size_of = np.unique(np.diff(self.offsets), return_inverse=True)
        return [_make_log_normaliser(self.kind, size) for size in sizes], size_of

    def log_normalisers(self, theta: float) -> Array:
        functions, size_of = self._normalisers
        return np.array([function(theta) for function in functions])[size_of]

    def log_probabilities(self, ordering: Array, theta: float) -> Array:
        weights = consensus_moves.log_weights(self.kind, self.items, self.offsets, self.known, ordering, theta)
        return weights - self.log_normalisers(theta)

    def standings(self) -> Array:
        """Return (ranking, item) places from −½ at the top to ½, with 0 where an item is absent."""
        ranking_indices = layout.owners(self.offsets)
        sizes = np.diff(self.offsets)[ranking_indices]
        positions = np.arange(len(ranking_indices)) - self.offsets[ranking_indices]
        positions = np.where(
            positions < self.known[ranking_indices], positions, (self.known[ranking_indices] + sizes - 1) / 2
        )
        table = np.zeros((len(self.known), self.item_count))
        table[ranking_indices, self.items] = (positions + 0.5) / sizes - 0.5
        return table


def _make_log_normaliser(distance_code: int, size: int) -> Callable[[float], float]:
    exact = partial(distances.log_normaliser, distance_code, size)
    if distance_code != distances.SPEARMAN or size <= _DIRECT_ITEMS:
        return exact
    spline = CubicSpline(_LOG_THETAS, [exact(theta) for theta in np.exp(_LOG_THETAS)], extrapolate=False)
    return lambda theta: value if np.isfinite(value := float(spline(np.log(theta)))) else exact(theta)
