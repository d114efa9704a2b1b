"""The statistic of ``by=``: what wins, at each level of a feature, a group, the item or the time."""

from collections.abc import Hashable, Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from bayesdyad._typing import Array
from bayesdyad.checks.statistics import Layout, Outcome, Statistic, find_largest_indices
from bayesdyad.data import Rankings
from bayesdyad.data.features import is_categorical
from bayesdyad.errors import DataError, ModelError, closest, listing, show
from bayesdyad.terms.base import SIDES, codes_of, features_of

# A numeric feature with more distinct values is binned at its quantiles.
_MAX_UNBINNED_VALUES = 12
_BIN_COUNT = 6
# These bound the time and memory of a check.
_MAX_LEVELS = 500
_MAX_CATEGORIES = 30
_MAX_FEATURES = 50
_MAX_ELEMENT_COUNT = 30_000


class _Levels(NamedTuple):
    """Each entry's level, or −1 for none."""

    codes: Array
    labels: pd.Index


def _get_entry_feature(sets: Rankings, side: str, name: Hashable) -> pd.Series:
    return features_of(sets, side)[name].iloc[codes_of(sets, side)]


def _get_entry_values(sets: Rankings, ranking_indices: Array, name: Hashable) -> pd.Series:
    """Return each entry's value of whatever has this name."""
    if name in list(sets.groups.columns):
        return sets.groups[name].astype("category").iloc[ranking_indices]
    for side in SIDES[::-1]:
        if name in list(features_of(sets, side).columns):
            return _get_entry_feature(sets, side, name)
    for side, ids in (("item", sets.items), ("context", sets.contexts)):
        if name in (side, sets.columns.get(side, side)):
            return pd.Series(pd.Categorical.from_codes(codes_of(sets, side), ids))
    if sets.times is not None and name in ("time", sets.columns.get("time", "time")):
        return pd.Series(sets.times[ranking_indices])
    features = [feature for side in SIDES for feature in features_of(sets, side).columns]
    known = ["item", "context", *["time"] * (sets.times is not None), *sets.groups.columns, *features]
    raise ModelError(
        f"by= takes a feature, a group or the item, and the data has {listing(known, 20)}, not {show(name)}."
        f"{closest(name, known)} A column that the model does not use must still be named when building the Rankings."
    )


def _encode_levels(values: pd.Series, max_count: int) -> _Levels:
    if not is_categorical(values) and values.nunique() > _MAX_UNBINNED_VALUES:
        edges = values.quantile(np.linspace(0, 1, _BIN_COUNT + 1), interpolation="lower").drop_duplicates()
        if len(edges) <= _BIN_COUNT // 2:  # One value fills most of the bins.
            edges = values.drop_duplicates().quantile(np.linspace(0, 1, _BIN_COUNT + 1), interpolation="lower")
        bin_indices = np.maximum(edges.searchsorted(values), 1)
        spans = values.groupby(bin_indices).agg(["min", "max"])
        codes = spans.index.get_indexer(bin_indices)
        labels = pd.Index(
            [f"{_format_bound(low)} to {_format_bound(high)}" for low, high in spans.itertuples(index=False)]
        )
    else:
        codes, labels = pd.factorize(values, sort=True)
    selected_codes = find_largest_indices(np.bincount(codes[codes >= 0], minlength=len(labels)), max_count)
    return _Levels(
        pd.Index(selected_codes).get_indexer(codes), pd.Index(list(labels[selected_codes]), tupleize_cols=False)
    )


def _format_bound(value: object) -> str:
    return f"{value:.6g}" if isinstance(value, float) else str(value).removesuffix(" 00:00:00")


class _Part(NamedTuple):
    """Cells that are weighted sums over entries."""

    levels: Array
    names: list[str]
    # (cell, entry).
    matrix: sparse.csr_array


class Breakdown(Statistic):
    """For each level: the win share of each item and category, and its slope on each number.

    Where the level is the same throughout a ranking, as a person is, the agreement with the utility shows who is more
    or less consistent than the others. A model of ties adds the share of ties.
    """

    def __init__(self, design: Layout, by: Hashable, *, with_utility: bool, with_ties: bool) -> None:
        self.name = f"by_{by}"
        self._design = design
        self._levels = _encode_levels(_get_entry_values(design.sets, design.owners, by), _MAX_LEVELS)
        if len(self._levels.labels) < 2:
            raise DataError(f"by={show(by)} has only one value in these rankings, so there is nothing to compare.")
        self._is_within_sets = self._varies_within_sets(self._levels.codes)
        parts: list[_Part] = []
        for part in self._partition_by_features(by):
            if sum(len(part.names) for part in parts) < _MAX_ELEMENT_COUNT:
                parts.append(part)
        self._win_matrix = sparse.vstack(
            [sparse.csr_array((0, len(design.owners))), *(part.matrix for part in parts)], "csr"
        )
        self._tie_matrix = None
        self._utility_matrix = None
        if with_ties:
            parts.append(part := self._build_mean_part("ties"))
            self._tie_matrix = part.matrix
        if with_utility and not self._is_within_sets:
            parts.append(part := self._build_mean_part("utility"))
            self._utility_matrix = part.matrix
        if not parts:
            raise DataError(f"Nothing varies within these rankings to compare between the levels of {show(by)}.")
        levels = self._levels.labels[np.concatenate([part.levels for part in parts])]
        names = [name for part in parts for name in part.names]
        self.labels = pd.MultiIndex.from_arrays([levels, names], names=["level", "of"])
        self.parts = np.repeat(np.arange(len(parts)), [len(part.names) for part in parts])

    def _varies_within_sets(self, values: Array) -> bool:
        return bool((values != values[self._design.stops - 1]).any())

    def _partition_by_features(self, by: Hashable) -> Iterator[_Part]:
        sets = self._design.sets
        if self._is_within_sets:
            yield self._build_mean_part("wins")
        else:
            yield self._build_category_part("item", pd.Series(pd.Categorical.from_codes(sets.item_codes, sets.items)))
        features = [(side, name) for side in SIDES[::-1] for name in features_of(sets, side).columns if name != by]
        for side, name in features[:_MAX_FEATURES]:
            values = _get_entry_feature(sets, side, name)
            if self._is_within_sets or self._varies_within_sets(pd.factorize(values)[0]):
                yield (
                    self._build_category_part(name, values)
                    if is_categorical(values)
                    else self._build_slope_part(name, values.to_numpy())
                )

    def _build_ratio_matrix(
        self, cells: Array, numerators: Array, denominators: Array
    ) -> tuple[Array, sparse.csr_array]:
        """Return the cells that have any weight, and what turns a value for each entry into their weighted ratios."""
        weights = self._design.weights
        entries = np.flatnonzero((cells >= 0) & (denominators > 0))
        present, rows = np.unique(cells[entries], return_inverse=True)
        totals = np.bincount(rows, (weights * denominators)[entries])
        factors = (weights * numerators)[entries] / totals[rows]
        return present, sparse.csr_array((factors, (rows, entries)), (len(present), len(cells)))

    def _build_mean_part(self, name: str) -> _Part:
        ones = np.ones(len(self._levels.codes))
        levels, matrix = self._build_ratio_matrix(self._levels.codes, ones, ones)
        return _Part(levels, [name] * len(levels), matrix)

    def _build_category_part(self, name: Hashable, values: pd.Series) -> _Part:
        categories = _encode_levels(values, _MAX_CATEGORIES)
        ones = np.ones(len(values))
        cells = np.where(categories.codes < 0, -1, self._levels.codes * _MAX_CATEGORIES + categories.codes)
        present, matrix = self._build_ratio_matrix(cells, ones, ones)
        levels, codes = np.divmod(present, _MAX_CATEGORIES)
        return _Part(levels, [f"{name}[{label}]" for label in categories.labels[codes]], matrix)

    def _build_slope_part(self, name: Hashable, values: Array) -> _Part:
        units = self._levels.codes + 1 if self._is_within_sets else self._design.owners
        grouped = pd.Series(values, dtype=float).groupby(units)
        # A constant less its mean is not quite zero.
        centred = (
            (values - grouped.transform("mean")) * (grouped.transform("max") > grouped.transform("min"))
        ).to_numpy()
        levels, matrix = self._build_ratio_matrix(self._levels.codes, centred, centred**2)
        return _Part(levels, [str(name)] * len(levels), matrix)

    @property
    def reads_utility(self) -> bool:
        return self._utility_matrix is not None

    def of(self, outcome: Outcome, utility: Array) -> Array:
        cells = [self._win_matrix @ outcome.win_shares]
        if self._tie_matrix is not None:
            cells.append(self._tie_matrix @ outcome.by_entry(outcome.is_tied))
        if self._utility_matrix is not None:
            leads = (outcome.win_shares - 0.5) * utility
            cells.append(self._utility_matrix @ leads - np.average(leads, weights=self._design.weights))
        return np.concatenate(cells)
