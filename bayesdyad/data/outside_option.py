"""The one item that has no attributes: a survey's "none of these" option, or the anchor of MaxDiff.

Its numbers are 0 and its categories are blank, which is the only place that a feature may be. A blank encodes as no
level at all, so that no attribute's coefficient moves this item. An indicator named after its role is its constant.
"""

from collections.abc import Callable, Hashable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from bayesdyad._typing import Array
from bayesdyad.data.features import clean_features, is_categorical
from bayesdyad.data.source import as_frame
from bayesdyad.errors import DataError, show

if TYPE_CHECKING:
    from bayesdyad.data.rankings import Rankings

# The keys of `Rankings.columns` that hold such an item's id, and the one that marks dual-response answers.
NONE = "none"
ANCHOR = "anchor"
DUAL_RESPONSE = "dual_response"
KEYS = (NONE, ANCHOR, DUAL_RESPONSE)


class Outside(NamedTuple):
    role: str
    item: Hashable

    @property
    def side(self) -> str:
        """Which features hold its indicator."""
        return "dyad" if self.role == NONE else "item"


def get_outside_option(columns: Mapping[str, Any]) -> Outside | None:
    """Return the item without attributes, if `Rankings.columns` names one."""
    matches = [Outside(role, columns[role]) for role in (NONE, ANCHOR) if columns.get(role) is not None]
    if len(matches) > 1:
        raise DataError("The same rankings cannot have both a none option and an anchor. Pass none= or anchor=.")
    return matches[0] if matches else None


def is_outside(data: Rankings) -> Array:
    """Flag the entries that are the none option or the anchor."""
    outside = get_outside_option(data.columns)
    if outside is None:
        return np.zeros(len(data.links), bool)
    return data.items.isin([outside.item])[data.item_codes]


def attributes_of_others(frame: pd.DataFrame, is_blank: Array) -> pd.DataFrame:
    """Drop the flagged rows, and the categories that only they have."""
    others = frame[~is_blank].copy()
    for position, (_, values) in enumerate(frame.items()):
        if is_categorical(values):
            spurious = set(values[is_blank].dropna()) - set(values[~is_blank])
            others.isetitem(position, values[~is_blank].cat.remove_categories(list(spurious)))
    return others


def insert_missing_rows(others: pd.DataFrame, is_blank: Array, outside: Outside, side: str) -> pd.DataFrame:
    """Spread checked features over the rows that are not flagged, and add the indicator if it belongs on this side."""
    sources = np.where(is_blank, -1, np.cumsum(~is_blank) - 1)
    columns: dict[Hashable, Any] = {}
    for name, values in others.items():
        if is_categorical(values):
            columns[name] = values.array.take(sources, allow_fill=True)
        else:
            columns[name] = np.append(values.to_numpy(), 0.0)[sources]
    # Among items that have only ids, `Items` gives the anchor its worth as it does the others.
    if side == outside.side and (columns or outside.role == NONE):
        if outside.role in others and (is_categorical(others[outside.role]) or others[outside.role].any()):
            raise DataError(
                f"The {side} feature {show(outside.role)} has the name that is kept for the constant of item "
                f"{show(outside.item)}. Rename it."
            )
        columns[outside.role] = is_blank.astype(float)
    return pd.DataFrame(columns, pd.RangeIndex(len(is_blank)))


def build_dyad_table(
    frame: pd.DataFrame, is_blank: Array, outside: Outside, where: Callable[[int], str]
) -> pd.DataFrame:
    """Check the other entries' dyad features, and blank those of the flagged entries."""
    entries = np.flatnonzero(~is_blank)
    others = clean_features(attributes_of_others(frame, is_blank), "dyad", lambda row: where(entries[row]))
    return insert_missing_rows(others, is_blank, outside, "dyad")


def append_none(data: Rankings, products: Any) -> pd.DataFrame:
    frame = as_frame(products, "products")
    if NONE not in data.columns:
        raise DataError("These rankings have no none option. Build them with none= or dual_response= in from_choices.")
    none = data.columns[NONE]

    def find_column(*roles: str) -> list[Any]:
        names = (name for role in roles for name in (data.columns.get(role), role))
        return [name for name in names if name in frame.columns][:1]

    item_column = find_column("item")
    set_column = find_column("ranking", "context")
    items = frame[item_column[0]] if item_column else frame.index
    frame = frame[~np.asarray(items.isin([none]))]
    if frame.empty:
        raise DataError("products is empty: at least one product is needed beside the none option.")

    # Each new row starts as its set's first, and so keeps the set's id, context and groups.
    rows = frame.drop_duplicates(set_column) if set_column else frame.iloc[:1]
    table = pd.concat([frame, rows], ignore_index=bool(item_column))
    is_none = np.arange(len(table)) >= len(frame)
    for features in (data.item_features, data.dyad_features):
        for name in features.columns.intersection(table.columns):
            if is_categorical(features[name]):
                table[name] = table[name].astype("category").mask(is_none)
            else:
                table[name] = table[name].mask(is_none, 0)
    table[NONE] = is_none.astype(float)
    if not item_column:
        return table.set_axis(pd.Index([*frame.index, *[none] * len(rows)], name=frame.index.name))
    table[item_column[0]] = [*frame[item_column[0]], *[none] * len(rows)]
    return table
