"""Matching one container's rows to another's: a pandas object by label, and anything else by position."""

from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np
import pandas as pd

from bayesdyad._typing import Array
from bayesdyad.data.near_duplicates import difference, match_near_duplicates
from bayesdyad.errors import DataError, listing

_BY_POSITION = "To match by position, pass .to_numpy()."


def is_columnar(value: object) -> bool:
    """Whether this is a frame or a column of Polars or Arrow. Those have no labels for their rows."""
    return type(value).__module__.partition(".")[0] in ("polars", "pyarrow")


def is_labelled(value: object) -> bool:
    return isinstance(value, pd.DataFrame | pd.Series)


def is_numbered(labels: pd.Index) -> bool:
    """Whether the labels are the row numbers, which pandas gives to anything that has none."""
    return labels.dtype.kind in "iu" and labels.equals(pd.RangeIndex(len(labels)))


def is_renumbered(labels: pd.Index) -> bool:
    """Whether the labels are the row numbers in another order, as sorting a frame leaves them."""
    return labels.dtype.kind in "iu" and not is_numbered(labels) and is_numbered(labels.sort_values())


def in_pandas(value: Any) -> Any:
    """Convert a frame or a column of Polars or Arrow, and leave anything else as it is."""
    if not is_columnar(value):
        return value
    if hasattr(value, "collect"):
        value = value.collect()
    return value.to_pandas() if hasattr(value, "to_pandas") else value


def by_id_column(value: Any, names: Iterable[Hashable]) -> Any:
    """Convert as `in_pandas` does. Such a frame holds its ids in a column, so index it by the first of `names`."""
    table = in_pandas(value)
    if table is value or not isinstance(table, pd.DataFrame):
        return table
    present = [name for name in names if name in table.columns]
    return table.set_index(present[0]) if present else table


def as_floats(values: Any) -> Array:
    """Return an array with NaN for whatever is missing or masked."""
    values = in_pandas(values)
    if is_labelled(values):
        return values.astype(object).where(values.notna(), np.nan).to_numpy(float)
    if isinstance(values, list | tuple) and any(map(np.ma.isMaskedArray, values)):
        values = np.ma.stack(values)
    return np.ma.filled(values.astype(float), np.nan) if np.ma.isMaskedArray(values) else np.asarray(values, float)


def match_label_positions(labels: pd.Index, wanted: pd.Index, argument: str, *, strict: bool = False) -> slice | Array:
    """Return where each wanted label is among `labels`.

    Where labels cannot decide and the lengths agree, position does if `labels` are only row numbers. If `strict`,
    one side must also have a default index.
    """
    if labels.equals(wanted):
        return slice(None)
    labels, wanted = labels.to_flat_index(), wanted.to_flat_index()
    has_same_length = len(labels) == len(wanted)
    # Row numbers pick nothing out of a longer Series, and repeated labels would leave a part of one as long unread.
    can_decide = wanted.is_unique if has_same_length else not is_numbered(wanted)
    if can_decide and labels.is_unique and ((positions := labels.get_indexer(wanted)) >= 0).all():
        return positions
    if not has_same_length:
        raise DataError(f"{argument} must have one value for each of the {len(wanted)} rows, and has {len(labels)}.")
    if near_duplicates := match_near_duplicates(labels, wanted):
        if [near_duplicates.get(label, label) for label in labels] == wanted.tolist():
            return slice(None)
        reason = difference(*next(iter(near_duplicates.items())))
        raise DataError(f"The index of {argument} does not match. {reason} {_BY_POSITION}")
    is_ranged = isinstance(labels, pd.RangeIndex) or isinstance(wanted, pd.RangeIndex)
    if strict and (not is_ranged or wanted.has_duplicates):
        raise DataError(f"{argument} is a Series whose index is not the table's. Align it, or pass an array.")
    if not is_numbered(labels):
        raise DataError(
            f"The index of {argument} ({listing(labels, 3)}) does not hold the labels {listing(wanted, 3)}. "
            f"{_BY_POSITION}"
        )
    return slice(None)


def reorder_rows(values: Any, wanted: pd.Index | None, argument: str) -> Any:
    """Put a pandas object's rows in the order of `wanted`, if there are such labels. Convert Polars and Arrow."""
    if wanted is None or not is_labelled(values):
        return in_pandas(values)
    positions = match_label_positions(values.index, wanted, argument)
    # Row numbers may be labels, or only what is left of a conversion to an array and back.
    is_ambiguous = len(values) == len(wanted) and (is_numbered(values.index) or is_numbered(wanted))
    if is_ambiguous and not isinstance(positions, slice):
        raise DataError(
            f"{argument} has the same row numbers in another order, so labels and positions disagree. To match by "
            f"label, reorder it with .loc or .sort_index(). {_BY_POSITION}"
        )
    return values.iloc[positions]


def get_labels(value: Any) -> pd.Index | None:
    return value.index if is_labelled(value) else None
