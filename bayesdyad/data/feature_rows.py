"""Which row of a table of features is whose, where no index says: an array, or a frame with its ids in a column."""

from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np
import pandas as pd

from bayesdyad._typing import Array
from bayesdyad.data.alignment import in_pandas, is_columnar, is_labelled, is_numbered, is_renumbered
from bayesdyad.data.features import cells_differ, is_table, plain_index, sorted_if_possible
from bayesdyad.data.source import Features, Source, as_frame, as_names
from bayesdyad.errors import DataError


def _index_by_id_column(features: Any, names: Iterable[Hashable], ids: pd.Index) -> pd.DataFrame | None:
    """Index a frame by its column of ids, if it has one in place of an index."""
    frame = in_pandas(features)
    if not isinstance(frame, pd.DataFrame):
        return None
    if not is_numbered(frame.index):
        return frame
    for name in names:
        if name not in frame.columns or frame.columns.has_duplicates:
            continue
        column_ids = plain_index(frame[name])
        could_be_ids = column_ids.isin(ids).any()
        if _are_row_numbers(ids, len(frame)):
            # The index would serve too, and the column may be a feature that only shares the name.
            could_be_ids = column_ids.dtype.kind in "iu" and column_ids.is_unique and ids.isin(column_ids).all()
        if could_be_ids and (is_columnar(features) or not is_numbered(column_ids)):
            return frame.set_index(name)
    return None


def _are_row_numbers(ids: pd.Index, rows: int) -> bool:
    return bool(ids.isin(pd.RangeIndex(rows)).all())


def index_item_features(features: Features, listed: Any, seen: pd.Index, column: Hashable = "item") -> Features:
    """Index a table of item features by item. An array follows `listed`: the declared items, or a table's columns."""
    if not is_table(features):
        return features
    if (frame := _index_by_id_column(features, [column, "item"], seen)) is not None:
        return frame
    if is_labelled(features) or listed is None or isinstance(listed, set | frozenset):
        return features
    frame = as_frame(features, "item_features=")
    order = plain_index(as_names(listed))
    if len(order) != len(frame) or order.has_duplicates:
        return features
    if is_renumbered(order):
        raise DataError(
            "The rows of item_features= could follow the order in which the items are listed, or the items' numbers. "
            "Pass a DataFrame indexed by item."
        )
    return frame.set_axis(order)


def _collapse_to_contexts(frame: pd.DataFrame, rows: Array, codes: Array, count: int) -> Array | None:
    """Return a row for each context, if all of a context's rows agree."""
    row_indices = np.empty(count, np.int64)
    row_indices[codes] = rows
    others = rows != row_indices[codes]
    values = frame.to_numpy()
    return None if cells_differ(values[rows[others]], values[row_indices[codes[others]]]).any() else row_indices


def context_rows(
    source: Source, features: Features, contexts: pd.Index, rows: Array, codes: Array, column: Hashable, *, named: bool
) -> Features:
    """Index a table of context features by context. Each entry has a row of the source, and its context's code.

    An array has a row for each row of the source, or else for each context. Contexts that are not `named` are the
    rankings themselves.
    """
    if not is_table(features):
        return features
    hint = "To say which is meant, pass a DataFrame indexed by context."
    frame = _index_by_id_column(features, [] if column is None else [column], contexts)
    if frame is not None or is_labelled(features):
        table: Any = features if frame is None else frame
        if not (named or source.is_labelled or column is not None) and is_renumbered(table.index):
            raise DataError(
                "The index of context_features= holds row numbers in another order, and the rankings have no labels. "
                "To match by position, call reset_index(drop=True) on it; to match by label, call sort_index()."
            )
        return table

    frame = as_frame(features, "context_features=")
    are_numbers = _are_row_numbers(contexts, len(frame))
    row_indices = _collapse_to_contexts(frame, rows, codes, len(contexts)) if len(frame) == len(source) else None
    if row_indices is not None:
        if are_numbers and (contexts == row_indices).all():
            return frame
        if are_numbers and cells_differ(frame.to_numpy()[row_indices], frame.to_numpy()[contexts.astype(int)]).any():
            raise DataError(f"The rows of context_features= could follow the table's rows or the context ids. {hint}")
        return frame.iloc[row_indices].set_axis(contexts)
    is_one_each = len(frame) == len(contexts)
    is_sorted = contexts.equals(sorted_if_possible(contexts))
    if are_numbers:
        if is_one_each and not (is_sorted or named):
            raise DataError(f"The rows of context_features= could follow the rankings' ids or their order. {hint}")
        return frame
    if is_one_each and is_sorted:
        return frame.set_axis(contexts)
    raise DataError(
        f"context_features= has no index, and its {len(frame):,} rows could not be matched to the {len(contexts):,} "
        "contexts. Pass a DataFrame indexed by context, or the same features in each of a context's rows of the table."
    )
