"""What a set of rankings can and cannot tell: who was compared with whom, and which features carry information."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.csgraph import connected_components

import bayesdyad
from bayesdyad._typing import Array
from bayesdyad.data.features import is_categorical
from bayesdyad.data.frames import html_table
from bayesdyad.data.outcomes import expand_soft_labels, has_soft_labels
from bayesdyad.errors import listing
from bayesdyad.kernels import layout

if TYPE_CHECKING:
    from bayesdyad.data.rankings import Rankings


def is_informative(data: Rankings) -> Array:
    """Flag the rankings that have some weight and state some comparison."""
    if len(data) == 0:
        return np.zeros(0, bool)
    statements, hidden = np.diff(data.offsets), data.links == layout.UNORDERED
    if hidden.any():
        statements -= np.diff(np.append(0, np.cumsum(hidden))[data.offsets])
    return (statements > 1) & (data.weights > 0)


def _build_win_graph(data: Rankings) -> sparse.csr_array:
    """Return a graph whose paths between items follow wins, and ties in both directions.

    Nodes past the items stand between two groups, so that the edges number their sum and not their product.
    """
    data = expand_soft_labels(data).data if has_soft_labels(data) else data
    informative = is_informative(data)
    data = data if informative.all() else data[informative]
    links, items = data.links, data.item_codes
    starts = links == layout.BELOW
    ends = np.append(starts[1:], True)
    step_down = starts.copy()
    step_down[data.offsets[:-1]] = False
    # Flags for each entry but the last: it is alone in its group, and so is the next one, which is below it.
    direct = step_down[1:] & starts[:-1] & ends[1:]
    grouped = np.flatnonzero(step_down[1:] & ~direct) + 1
    tied = np.flatnonzero(links == layout.TIED)
    above = np.flatnonzero(direct)
    winners = [items.take(above), items[tied - 1], items[tied]]
    losers = [items[1:].take(above), items[tied], items[tied - 1]]
    nodes = len(data.items)
    if len(grouped):
        groups = layout.group_offsets(links)
        below = np.searchsorted(groups, grouped)
        hubs = nodes + np.arange(len(below))
        nodes += len(below)
        upper_entries, upper_offsets = layout.entries_of(groups, below - 1)
        lower_entries, lower_offsets = layout.entries_of(groups, below)
        winners += [items[upper_entries], np.repeat(hubs, np.diff(lower_offsets))]
        losers += [np.repeat(hubs, np.diff(upper_offsets)), items[lower_entries]]
    edges = np.concatenate(winners), np.concatenate(losers)
    if nodes**2 < 4 * len(edges[0]):  # Marking cells is quicker than sorting out repeats.
        marked = np.zeros(nodes**2, bool)
        marked[edges[0] * np.int64(nodes) + edges[1]] = True
        cells = np.flatnonzero(marked)
        starts = np.searchsorted(cells, nodes * np.arange(nodes + 1))
        return sparse.csr_array((np.ones(len(cells), bool), cells % nodes, starts), shape=(nodes, nodes))
    return sparse.csr_array((np.ones(len(edges[0]), bool), edges), shape=(nodes, nodes))


def _compute_coverage(data: Rankings) -> pd.Series:
    weights = data.weights * is_informative(data)
    by_entry = None if (weights == 1).all() else np.repeat(weights, np.diff(data.offsets))
    return pd.Series(np.bincount(data.item_codes, by_entry, len(data.items)), data.items, float, name="rankings")


@dataclass(frozen=True, eq=False)
class Comparisons:
    """For each item: its weight of informative rankings, whether it ever wins or loses, and whom it is linked with."""

    coverage: pd.Series
    wins: Array
    loses: Array
    graph: sparse.csr_array

    @classmethod
    def of(cls, data: Rankings) -> Self:
        count = len(data.items)
        graph = _build_win_graph(data) if is_informative(data).any() else sparse.csr_array((count, count), dtype=bool)
        wins = np.diff(graph.indptr)[:count] > 0
        loses = np.bincount(graph.indices, minlength=count)[:count] > 0
        return cls(data.describe().coverage, wins, loses, graph)

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        """Add up rankings of the same items. To stay small, the graph keeps who is linked, and not who won."""
        count = len(parts[0].coverage)
        sources = np.tile(np.arange(count), len(parts))
        targets = np.concatenate([part._find_component_roots() for part in parts])
        return cls(
            sum((part.coverage for part in parts[1:]), parts[0].coverage),
            np.any([part.wins for part in parts], axis=0),
            np.any([part.loses for part in parts], axis=0),
            sparse.csr_array((np.ones(len(sources), bool), (sources, targets)), shape=(count, count)),
        )

    def _find_component_roots(self) -> Array:
        _, labels = connected_components(self.graph, connection="weak")
        _, firsts = np.unique(labels, return_index=True)
        return firsts[labels[: len(self.coverage)]]

    @property
    def never_ranked(self) -> pd.Index:
        return self.coverage.index[self.coverage.to_numpy() == 0]

    @property
    def unbeaten(self) -> pd.Index:
        return self.coverage.index[self.wins & ~self.loses]

    @property
    def winless(self) -> pd.Index:
        return self.coverage.index[~self.wins & self.loses]

    def linked(self, connection: str) -> list[pd.Index]:
        """Return the "weak" or "strong" components of the items that were compared, largest first."""
        compared = np.flatnonzero(self.wins | self.loses)
        labels = connected_components(self.graph, connection=connection)[1][compared]
        order = np.argsort(labels, kind="stable")
        parts = np.split(compared[order], np.flatnonzero(np.diff(labels[order])) + 1) if len(compared) else []
        return [self.coverage.index[part] for part in sorted(parts, key=lambda part: (-len(part), part[0]))]

    def problems(self) -> list[str]:
        components = self.linked("weak")
        problems = []
        if len(self.never_ranked):
            problems.append(f"Never ranked, so the worth stays at its prior: {listing(self.never_ranked)}.")
        if len(components) > 1:
            groups = "; ".join(f"[{listing(part, 5)}]" for part in components[:5])
            problems.append(
                f"The items fall into {len(components)} groups that were never compared with each other: "
                f"{groups}{'; …' * (len(components) > 5)}. Only the prior links them."
            )
        for label, items in (("Never beaten", self.unbeaten), ("Never winning", self.winless)):
            if len(items):
                problems.append(f"{label}, so only the prior bounds the worth: {listing(items)}.")
        return problems


_SCREENED_ROWS_PER_COLUMN = 4


def constant_columns(frame: pd.DataFrame) -> list[str]:
    """Return the columns that hold one value, to within rounding."""
    if frame.empty:
        return []

    def is_constant(values: pd.Series) -> bool:
        if is_categorical(values):
            return values.nunique() < 2
        numbers = values.to_numpy()
        low, high = float(numbers.min()), float(numbers.max())
        return high - low <= 1e-13 * max(high, -low)

    return [name for name, values in frame.items() if is_constant(values)]


def collinear_columns(frame: pd.DataFrame, constant: list[str] | None = None) -> list[str]:
    """Return the numeric columns that take part in an exact linear relation, if there are rows enough to tell."""
    if frame.shape[1] < 2:
        return []
    constant = constant_columns(frame) if constant is None else constant
    names = [name for name, dtype in frame.dtypes.items() if dtype.kind in "fiu" and name not in constant]
    names = [name for name in names if not frame[name].hasnans]
    if not 1 < len(names) < len(frame):
        return []
    numbers = (frame if len(names) == frame.shape[1] else frame[names]).to_numpy()
    # A relation among all the rows holds in any sample of them, so a large table is screened first.
    if (step := len(numbers) // (_SCREENED_ROWS_PER_COLUMN * len(names))) > 1:
        with np.errstate(invalid="ignore", divide="ignore"):
            correlations = np.corrcoef(numbers[::step], rowvar=False)
        if np.isfinite(correlations).all() and np.linalg.eigvalsh(correlations)[0] > 1e-6:
            return []
    eigenvalues, vectors = np.linalg.eigh(np.corrcoef(numbers, rowvar=False))
    relations = vectors[:, eigenvalues < 1e-12 * eigenvalues[-1]]
    return [names[position] for position in np.flatnonzero(np.linalg.norm(relations, axis=1) > 1e-4)]


def select_used_features(data: Rankings, side: str) -> pd.DataFrame:
    """Return the rows of the context, item or dyad features that occur in a ranking; with no rankings, all rows."""
    if side == "dyad":
        return data.dyad_features
    frame, codes = (
        (data.item_features, data.item_codes) if side == "item" else (data.context_features, data.context_codes)
    )
    if len(data) == 0 or frame.columns.empty:
        return frame
    return frame[np.bincount(codes, minlength=len(frame)) > 0]


@dataclass(frozen=True, eq=False, repr=False)
class Description:
    """What `Rankings.describe` finds. Print it, or read its attributes.

    Attributes
    ----------
    sizes, ties : Series
        How many rankings there are of each size, and how many ties of each size.
    coverage : Series
        For each item, how many informative rankings it is in, counted by weight.
    components : list of Index
        The sets of items that comparisons link, largest first.
    never_ranked, unbeaten, winless : Index
        Items in no informative ranking; items that never lose or tie; items that never win or tie.
    uninformative : Index
        Rankings that state no comparison, or have weight zero.
    constant_features, collinear_features : dict
        For each of ``"context"``, ``"item"`` and ``"dyad"`` that has any, the names of such features.
    """

    _data: bayesdyad.Rankings

    @property
    def sizes(self) -> pd.Series:
        return pd.Series(np.diff(self._data.offsets), name="size").value_counts().sort_index()

    @property
    def ties(self) -> pd.Series:
        groups = layout.group_offsets(self._data.links)
        tied = layout.group_kinds(self._data.links, groups) == layout.TIED
        return pd.Series(np.diff(groups)[tied], name="size").value_counts().sort_index()

    @cached_property
    def coverage(self) -> pd.Series:
        return _compute_coverage(self._data)

    @cached_property
    def uninformative(self) -> pd.Index:
        return self._data.ids[~is_informative(self._data)]

    @cached_property
    def _comparisons(self) -> Comparisons:
        return Comparisons.of(self._data)

    @property
    def never_ranked(self) -> pd.Index:
        return self._comparisons.never_ranked

    @property
    def unbeaten(self) -> pd.Index:
        return self._comparisons.unbeaten

    @property
    def winless(self) -> pd.Index:
        return self._comparisons.winless

    @cached_property
    def components(self) -> list[pd.Index]:
        return self._comparisons.linked("weak")

    @cached_property
    def strong_components(self) -> list[pd.Index]:
        """The sets within which every item beats every other, directly or through others. Largest first."""
        return self._comparisons.linked("strong")

    @property
    def constant_features(self) -> dict[str, list[str]]:
        names_by_side = {
            side: constant_columns(select_used_features(self._data, side)) for side in ("context", "item", "dyad")
        }
        return {side: names for side, names in names_by_side.items() if names}

    @property
    def collinear_features(self) -> dict[str, list[str]]:
        names_by_side = {
            side: collinear_columns(select_used_features(self._data, side)) for side in ("context", "item", "dyad")
        }
        return {side: names for side, names in names_by_side.items() if names}

    def item_problems(self) -> list[str]:
        """Say, in a sentence each, where the prior and not the data decides an item's own worth."""
        return self._comparisons.problems()

    def _build_summary_rows(self) -> dict[str, str]:
        def format_counts(counts: pd.Series) -> str:
            if len(counts) > 6:
                return f"{counts.sum():,}, of {counts.index[0]} to {counts.index[-1]} items"
            return ", ".join(f"{count:,} of {size} items" for size, count in counts.items()) or "none"

        def format_by_side(names_by_side: dict[str, list[str]]) -> str:
            return "; ".join(f"{side}: {listing(names)}" for side, names in names_by_side.items()) or "none"

        groups = layout.group_offsets(self._data.links)
        return {
            "rankings": format_counts(self.sizes),
            "total weight": f"{self._data.weights.sum():,.6g}",
            "ties": format_counts(self.ties),
            "unordered groups": f"{(layout.group_kinds(self._data.links, groups) == layout.UNORDERED).sum():,}",
            "rankings for each item": "fewest {:,.6g}, median {:,.6g}, most {:,.6g}".format(
                *self.coverage.quantile([0, 0.5, 1])
            ),
            "connected components": f"{len(self.components)}, of {listing([len(c) for c in self.components])} items",
            "never ranked": listing(self.never_ranked),
            "unbeaten": listing(self.unbeaten),
            "winless": listing(self.winless),
            "constant features": format_by_side(self.constant_features),
            "collinear features": format_by_side(self.collinear_features),
            "uninformative rankings": f"{len(self.uninformative):,}"
            + (f" ({listing(self.uninformative)})" if len(self.uninformative) else ""),
        }

    def __repr__(self) -> str:
        return "\n".join(f"{name:<23} {text}" for name, text in self._build_summary_rows().items())

    def _repr_html_(self) -> str:
        return html_table("Description of the rankings", self._build_summary_rows())
