"""Leaving out the items, or the rankings, that have a blank feature."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
import pandas as pd

from bayesdyad._typing import Array
from bayesdyad.data.features import is_table, validate_id_index
from bayesdyad.data.source import Features, Source, as_names, is_blank
from bayesdyad.errors import DataError, show, warn

if TYPE_CHECKING:
    from bayesdyad.data.assemble import Entries

type BlankFeatures = Literal["omit", "omit_ranking"] | None


def require_known_rule(rule: object) -> None:
    if rule not in ("omit", "omit_ranking", None):
        raise DataError(
            f'blank_features={show(rule)} is not known. "omit" leaves an item with a blank feature out of its ranking, '
            'and "omit_ranking" leaves out the whole ranking.'
        )


def _flag_missing_rows(frame: pd.DataFrame) -> Array:
    is_missing = np.zeros(len(frame), bool)
    for name, values in frame.items():
        try:
            is_missing |= is_blank(values)
        except TypeError as error:
            raise DataError(f"The feature {show(name)} holds lists or arrays. Give each number a column.") from error
    return is_missing


def drop_incomplete_rows(features: Features, side: str) -> Features:
    """Return a table of features without its rows that have a blank, or the names of columns as they are."""
    if not is_table(features):
        return features
    table = validate_id_index(features, side)
    return table[~_flag_missing_rows(table)]


def lacks_features(source: Source, features: Features, side: str, rows: Array, codes: Array, ids: pd.Index) -> Array:
    """Flag the entries whose item, or context, has a blank feature."""
    if is_table(features):
        table = validate_id_index(features, side)
        return ids.isin(table.index[_flag_missing_rows(table)])[codes]
    columns = {number: source.column(name, f"{side}_features") for number, name in enumerate(as_names(features))}
    return _flag_missing_rows(pd.DataFrame(columns))[rows] if columns else np.zeros(len(rows), bool)


@dataclass(frozen=True)
class KnownItems:
    """The items that have all their features."""

    source: Source
    features: Features
    labels: pd.Index
    # The none option or the anchor, which needs no features.
    exempt: list[Any]

    @classmethod
    def among(cls, source: Source, features: Features, entries: Entries, exempt: list[Any]) -> Self:
        every = cls(source, features, entries.labels, exempt)
        if is_table(features):
            codes = np.arange(len(entries.labels))
            is_kept = ~lacks_features(source, features, "item", codes, codes, entries.labels)
        else:
            rows = np.bincount(entries.item, minlength=len(entries.labels))
            blanks = np.bincount(entries.item[every.lacks(entries)], minlength=len(entries.labels))
            is_kept = (rows == 0) | (blanks < rows)
        return replace(every, labels=entries.labels[is_kept | entries.labels.isin(exempt)])

    def lacks(self, entries: Entries) -> Array:
        lacks = lacks_features(self.source, self.features, "item", entries.rows, entries.item, entries.labels)
        return lacks & ~entries.labels.isin(self.exempt)[entries.item]

    def keep(self, entries: Entries, is_kept: Array) -> Entries:
        selected = entries.take(np.flatnonzero(is_kept))
        return replace(selected, labels=self.labels, item=self.labels.get_indexer(entries.labels)[selected.item])


def drop_missing_features(entries: Entries, items: KnownItems, lacks_context: Array, rule: BlankFeatures) -> Entries:
    """Leave out the entries with a blank feature, and the rankings that then compare nothing or that the rule says."""
    lacks = lacks_context | items.lacks(entries)
    if entries.dyad_features is not None:
        lacks |= _flag_missing_rows(entries.dyad_features) & ~entries.labels.isin(items.exempt)[entries.item]
    count = len(entries.ids)
    is_affected = np.bincount(entries.ranking[lacks], minlength=count) > 0
    is_dropped = is_affected
    if rule == "omit":
        is_dropped = is_affected & ~_flag_informative(entries.take(np.flatnonzero(~lacks)))
    if is_dropped.all():
        raise DataError("Every ranking has a blank feature, and nothing is left. Leave out that column.")
    is_kept = ~lacks & ~is_dropped[entries.ranking]
    if is_affected.any():
        left_out = [f"{is_dropped.sum():,} of {count:,} rankings"]
        if rule == "omit":
            left_out.append(f"{(lacks & ~is_dropped[entries.ranking]).sum():,} item(s) from the other rankings")
        warn(f"For a blank feature, left out {' and '.join(left_out)}.")
    selected = items.keep(entries, is_kept)
    return replace(selected, ids=entries.ids[~is_dropped], ranking=(np.cumsum(~is_dropped) - 1)[selected.ranking])


def _flag_informative(entries: Entries) -> Array:
    """Flag the rankings that put one item above another, or tie two."""
    count = len(entries.ids)
    best = np.full(count, np.inf)
    np.minimum.at(best, entries.ranking, entries.rank)
    is_comparison = (entries.rank > best[entries.ranking]) | ~entries.unordered
    has_two = np.bincount(entries.ranking, minlength=count) > 1
    return has_two & (np.bincount(entries.ranking[is_comparison], minlength=count) > 0)
