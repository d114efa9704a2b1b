"""From partitions of a table to `Rankings` that agree on the items, the categories and the sizes of ties."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from bayesdyad.data import Rankings
from bayesdyad.data.assemble import list_named_columns, resolve_known_items
from bayesdyad.distributed.cluster import Sized
from bayesdyad.distributed.tables import (
    collect_categories,
    deduplicate_by_id,
    join_labels,
    stack_frames,
    with_categories,
)
from bayesdyad.errors import BayesDyadWarning, DataError, holding_warnings, listing

# This is true of the table only if it is true of every partition.
_NO_MISSING_RANKS_WARNING = 'unranked="below" changes nothing'
_MAX_WARNINGS = 5


@dataclass(frozen=True)
class Vocabulary:
    """What some partitions hold. The context and dyad tables have no rows, only columns with their categories."""

    item_features: pd.DataFrame
    context_features: pd.DataFrame
    dyad_features: pd.DataFrame
    tie_sizes: tuple[int, ...]
    columns: Mapping[str, Any]
    groups: pd.Index
    warnings: Sequence[BayesDyadWarning]

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        items = deduplicate_by_id(stack_frames(part.item_features for part in parts), "item")
        order = join_labels([part.item_features.index for part in parts])
        warnings = {str(warning): warning for part in parts for warning in part.warnings}
        if not all(any(_NO_MISSING_RANKS_WARNING in str(warning) for warning in part.warnings) for part in parts):
            warnings = {text: warning for text, warning in warnings.items() if _NO_MISSING_RANKS_WARNING not in text}
        return cls(
            items.iloc[items.index.get_indexer(order)],
            stack_frames(part.context_features for part in parts),
            stack_frames(part.dyad_features for part in parts),
            tuple(sorted({size for part in parts for size in part.tie_sizes})),
            parts[0].columns,
            parts[0].groups,
            list(warnings.values())[:_MAX_WARNINGS],
        )

    def with_items(self, items: Sequence[Any] | None) -> Self:
        known = resolve_known_items(items, None, self.item_features.index)
        positions = self.item_features.index.get_indexer(known)
        if (positions < 0).any():
            raise DataError(
                f"The item {listing(known[positions < 0])} has no row from which to take its features. Pass the item "
                "features as a DataFrame indexed by id."
            )
        return replace(self, item_features=self.item_features.iloc[positions])


def attach_size(data: Rankings) -> Sized[Rankings]:
    frames = data.groups, data.context_features, data.item_features, data.dyad_features
    return Sized(data, 9 * len(data.links) + 24 * len(data) + sum(int(frame.memory_usage().sum()) for frame in frames))


def build(
    table: pd.DataFrame | None, constructor: str, options: Mapping[str, Any]
) -> tuple[Sized[Rankings], Vocabulary] | None:
    """Read one partition, in which every ranking is whole."""
    if table is None:
        return None
    if list_named_columns(options["item_features"]):  # Only the whole table need have a row for each declared item.
        options = {**options, "items": None}
    with holding_warnings() as held:
        data = getattr(Rankings, constructor)(table.sort_index(), **options)
    tables = data.item_features, data.context_features.iloc[[]], data.dyad_features.iloc[[]]
    if len(data.contexts) > data.context_codes.max() + 1:
        data = data[:]  # Drops the rest of a table of contexts.
    return attach_size(data), Vocabulary(*tables, data.tie_sizes, data.columns, data.groups.columns, held)


def count_rankings(built: tuple[Sized[Rankings], Vocabulary] | None) -> int:
    return 0 if built is None else len(built[0].value)


def align(built: tuple[Sized[Rankings], Vocabulary], vocabulary: Vocabulary, first_id: int | None) -> Sized[Rankings]:
    """Recode a partition. With `first_id`, its rankings were numbered from 0, and are numbered on from there."""
    data = built[0].value
    if first_id is not None:
        ids = data.ids + first_id
        contexts = data.context_features if "context" in data.columns else data.context_features.set_axis(ids)
        data = replace(data, ids=ids, groups=data.groups.set_axis(ids), context_features=contexts)
    tables = {
        name: with_categories(getattr(data, name), collect_categories([getattr(vocabulary, name)]))
        for name in ("context_features", "dyad_features")
    }
    codes = vocabulary.item_features.index.get_indexer(data.items).astype(np.int32)[data.item_codes]
    tables["item_features"] = vocabulary.item_features
    return attach_size(replace(data, **tables, item_codes=codes, tie_sizes=vocabulary.tie_sizes))
