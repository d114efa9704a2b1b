"""Each option's chance in its own set, had one of its features been different and its rivals the same."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from bayesdyad._typing import Array
from bayesdyad.data import Rankings
from bayesdyad.data.outside_option import is_outside
from bayesdyad.errors import DataError
from bayesdyad.families import Family
from bayesdyad.kernels import layout
from bayesdyad.posterior.first_choices import predict_choice_probabilities
from bayesdyad.posterior.summaries import Summariser
from bayesdyad.priors.blocks import CONTEXT, ITEM
from bayesdyad.terms.base import ids_of
from bayesdyad.terms.derived import Source, get_source_column, resolve_source

# Estimated seconds for one pass over the options, past which they are sampled; and the overhead for each.
_TIME_BUDGET_SECONDS = 0.6
_CALL_SECONDS = 1e-4
_VECTORISED_SECONDS = 2e-6
_MIN_OPTIONS_PER_CELL = 30
# Utilities held at once.
_MAX_ELEMENT_COUNT = 2**22


class Chances(NamedTuple):
    # (draw, cell) averages over the options, and each option's average over the draws.
    by_cell: Array
    by_option: Array


def _get_grouping_values(data: Rankings, name: str) -> pd.Series:
    """Return a group, a feature or the item, for each entry."""
    if name not in data.groups.columns:
        return get_source_column(data, resolve_source(data, name))
    codes, labels = ids_of(data, f"group:{name}")
    return pd.Series(labels[codes])


class Options:
    """The entries to average over, in cells by the values of `by`."""

    def __init__(self, summariser: Summariser, data: Rankings, side: str | None, by: Sequence[str], k: int) -> None:
        self.summariser = summariser
        self._data = data
        self._k = k
        self._changes_the_set = side == CONTEXT and not data.context_varies
        sizes = np.diff(data.offsets)
        family = summariser.source.family
        self._can_tie = k == 1 and bool(family.possible_ties) and bool((sizes == 2).all())
        self.quantity = f"Probability of making the top {k}" if k > 1 else "Probability of coming first"
        if k == 1 and (sizes == 2).all():
            self.quantity = "Probability of winning"

        weights = np.repeat(data.weights * (sizes > 1), sizes)
        lacks_feature = is_outside(data) & (side in (ITEM, "dyad"))
        entries = np.flatnonzero((weights > 0) & ~lacks_feature)
        if not len(entries):
            raise DataError("There are no sets of two or more items to average over.")
        keys = pd.DataFrame(
            {name: _get_grouping_values(data, name).iloc[entries].array for name in by}, pd.RangeIndex(len(entries))
        )
        cells = np.zeros(len(entries), int)
        if len(by):
            cells = keys.groupby(list(by), observed=True, dropna=False).ngroup().to_numpy()
        self.labels = keys.iloc[np.unique(cells, return_index=True)[1]].reset_index(drop=True)

        self._is_vectorised = k == 1 and not self._can_tie
        seconds = _VECTORISED_SECONDS if self._is_vectorised else _CALL_SECONDS
        seconds += len(summariser.draw_indices) * family.seconds(int(sizes.mean())).likelihood * k
        totals = np.bincount(cells)
        quotas = np.minimum(
            totals, np.maximum(totals * _TIME_BUDGET_SECONDS / seconds // len(entries), _MIN_OPTIONS_PER_CELL)
        )
        shuffled = np.random.default_rng(0).permutation(len(entries))
        indices_in_cell = pd.Series(shuffled).groupby(cells[shuffled]).cumcount().to_numpy()
        selected_indices = np.sort(shuffled[indices_in_cell < quotas[cells[shuffled]]])
        self.entries = entries[selected_indices]
        self.cells = cells[selected_indices]
        self._unsampled_fraction = 1 - quotas / totals
        self._weights_in_cell = weights[self.entries] / np.bincount(self.cells, weights[self.entries])[self.cells]

    def sampling_errors(self, values: Array) -> Array:
        """Return the standard error of each cell's average of a number for each option, where those were sampled."""
        deviations = values - np.bincount(self.cells, self._weights_in_cell * values)[self.cells]
        return np.sqrt(self._unsampled_fraction * np.bincount(self.cells, (self._weights_in_cell * deviations) ** 2))

    def _compute_probabilities(self, family: Family, utility: Array, family_parameters: Sequence[Array]) -> Array:
        probabilities = family.rank_marginals(utility, family_parameters, min(self._k, utility.shape[1])).sum(axis=-1)
        return (
            probabilities * (1 - family.tie_probabilities(utility, family_parameters)[:, 0, 1:])
            if self._can_tie
            else probabilities
        )

    def chances(self, source: Source | None = None, values: Any = None, units: Any = 1.0) -> Chances:
        """`values` has the feature's new value for each option, or one for all. Chances are divided by `units`."""
        summariser = self.summariser
        values = np.broadcast_to(np.asarray(values, object), len(self.entries))
        by_cell = np.zeros((len(self.labels), len(summariser.draw_indices)))
        by_option = np.empty(len(self.entries))
        step = max(_MAX_ELEMENT_COUNT // (len(summariser.draw_indices) * int(np.diff(self._data.offsets).max())), 1)
        for start in range(0, len(self.entries), step):
            part = slice(start, start + step)
            sets, positions = self._copy_sets(self.entries[part])
            if source is not None:
                sets = self._set_feature(sets, positions, source, values[part])
            distribution = summariser.source.distribution(sets, summariser.draw_indices)
            if self._is_vectorised:
                probabilities = predict_choice_probabilities(distribution).T[sets.offsets[:-1] + positions]
            else:
                probabilities = np.array(
                    [distribution.tables(self._compute_probabilities, n)[:, i] for n, i in enumerate(positions)]
                )
            probabilities /= np.broadcast_to(units, len(self.entries))[part, None]
            weights = (self._weights_in_cell[part], (self.cells[part], np.arange(len(probabilities))))
            by_cell += sparse.csr_array(weights, (len(by_cell), len(probabilities))) @ probabilities
            by_option[part] = probabilities.mean(axis=1)
        return Chances(by_cell.T, by_option)

    def _copy_sets(self, options: Array) -> tuple[Rankings, Array]:
        """Return a copy of each option's set, and its position."""
        data = self._data
        rankings = np.searchsorted(data.offsets, options, side="right") - 1
        entries, offsets = layout.entries_of(data.offsets, rankings)
        ids = pd.RangeIndex(len(rankings))
        contexts, context_codes = np.unique(data.context_codes[entries], return_inverse=True)
        sets = replace(
            data,
            ids=ids,
            weights=np.ones(len(ids)),
            groups=data.groups.iloc[rankings].set_axis(ids),
            context_features=data.context_features.iloc[contexts],
            dyad_features=data.dyad_features.iloc[entries].reset_index(drop=True),
            offsets=offsets,
            links=data.links[entries],
            item_codes=data.item_codes[entries],
            context_codes=context_codes.astype(np.int32),
            times=None if data.times is None else data.times[rankings],
            margins=None,
            outcomes=None,
        )
        return sets, options - data.offsets[rankings]

    def _set_feature(self, sets: Rankings, positions: Array, source: Source, values: Array) -> Rankings:
        side, name = source
        table = getattr(sets, f"{side}_features")
        new = pd.Series(values).astype(table[name].dtype).array
        options = sets.offsets[:-1] + positions
        if side == "dyad":
            column = table[name].copy()
            column.iloc[options] = new
            return replace(sets, dyad_features=table.assign(**{str(name): column}))
        # An altered row keeps its id, and so any parameters of its own.
        codes = getattr(sets, f"{side}_codes").copy()
        pairs = pd.DataFrame({"row": codes[options], "value": new})
        pair_codes = pairs.groupby(["row", "value"], sort=False, observed=True).ngroup().to_numpy()
        distinct = pairs.drop_duplicates()
        altered = table.iloc[distinct["row"]].assign(**{str(name): distinct["value"].array})
        if self._changes_the_set:
            codes = np.repeat(pair_codes, np.diff(sets.offsets)).astype(np.int32)
            return replace(sets, context_features=altered, context_codes=codes)
        codes[options] = len(table) + pair_codes
        changes: dict[str, Any] = {f"{side}_features": pd.concat([table, altered]), f"{side}_codes": codes}
        return replace(sets, **changes)
