"""A few rankings on which a model makes every choice as it would on all of them, but for means and scales."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from bayesdyad._typing import Array
from bayesdyad.data import Rankings
from bayesdyad.data.comparison_graph import is_informative
from bayesdyad.data.features import is_categorical
from bayesdyad.data.outcomes import BOTH_BAD
from bayesdyad.kernels import layout


def _to_numeric(values: pd.Series) -> Array:
    return values.array.codes if is_categorical(values) else values.to_numpy()


def _iterate_example_entries(
    data: Rankings, ranking_indices: Array, derived: Mapping[str, pd.DataFrame]
) -> Iterator[Array]:
    weighted = np.flatnonzero(data.weights[ranking_indices])
    is_same_ranking = ranking_indices[1:] == ranking_indices[:-1]

    def find_first_change(numbers: Array) -> Array:
        return np.flatnonzero(is_same_ranking & (numbers[1:] != numbers[:-1]))[:1]

    yield find_first_change(data.context_codes)
    if data.outcomes is not None:
        yield np.flatnonzero(data.outcomes[ranking_indices, BOTH_BAD])[:1]
    sides: list[tuple[pd.DataFrame, Any]] = [
        (data.context_features, data.context_codes),
        (data.item_features, data.item_codes),
    ]
    sides += [(frame, slice(None)) for frame in (data.dyad_features, *derived.values())]
    for frame, rows in sides:
        for _, values in frame.items():
            numbers = _to_numeric(values)[rows]
            yield find_first_change(numbers)
            if len(weighted):
                yield weighted[[numbers[weighted].argmin(), numbers[weighted].argmax()]]
    for frame in derived.values():
        for _, values in frame.select_dtypes("category").items():
            yield np.unique(_to_numeric(values), return_index=True)[1]


def pick_examples(data: Rankings, derived: Mapping[str, pd.DataFrame]) -> Rankings:
    """Keep rankings that show each size, each feature's extremes, what varies within rankings, and derived categories.

    Picking again from several partitions' examples gives examples of the whole.
    """
    ranking_indices = layout.owners(data.offsets)
    of_each_size = np.unique(2 * np.diff(data.offsets) + is_informative(data), return_index=True)[1]
    return data[
        np.union1d(
            of_each_size,
            ranking_indices[np.concatenate(list(_iterate_example_entries(data, ranking_indices, derived)))],
        )
    ]
