"""Subsets and concatenations of rankings."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesdyad._typing import Array
from bayesdyad.data import outside_option, times
from bayesdyad.data.alignment import in_pandas, reorder_rows
from bayesdyad.data.assemble import find_tie_sizes
from bayesdyad.data.features import cells_differ, is_categorical, locate, plain_index
from bayesdyad.data.near_duplicates import (
    align_spellings,
    find_near_duplicates,
    merge_column_spellings,
    merge_spellings,
    require_distinct,
)
from bayesdyad.data.outcomes import add_tie_size, concatenate_outcomes
from bayesdyad.errors import DataError, listing, show
from bayesdyad.kernels import layout

if TYPE_CHECKING:
    from bayesdyad.data.rankings import Rankings


def _normalize_key(key: Any, ids: pd.Index) -> Any:
    """Match a Series of flags to the ids. A flag that is missing or masked selects nothing, as in pandas."""
    values = in_pandas(key)
    if isinstance(values, pd.Series) and pd.api.types.infer_dtype(values) == "boolean":
        values = values.astype("boolean").fillna(False).astype(bool)
        try:
            return reorder_rows(values, ids, "The mask") if isinstance(key, pd.Series) else values
        except DataError as error:
            raise IndexError(str(error)) from error
    if np.ma.isMaskedArray(values):
        return values.filled(False) if values.dtype == bool else values.compressed()
    return values


def resolve_positions(key: Any, ids: pd.Index) -> Array:
    """Turn an integer, slice, mask or list of positions into positions."""
    count = len(ids)
    if isinstance(key, slice):
        return np.arange(*key.indices(count))
    positions = np.atleast_1d(np.asarray(_normalize_key(key, ids)))
    if positions.dtype == bool and positions.shape == (count,):
        return np.flatnonzero(positions)
    if positions.ndim != 1 or (positions.size and positions.dtype.kind not in "iu"):
        raise IndexError(f"Index rankings by position, slice or a mask of length {count}. For ids, use select(ids=).")
    positions = positions.astype(np.int64)
    if ((positions < -count) | (positions >= count)).any():
        raise IndexError(f"A position is out of range for {count} rankings.")
    return np.where(positions < 0, positions + count, positions)


def times_and_margins(data: Rankings, rankings: Array | slice) -> dict[str, Any]:
    """Return, for these rankings, the fields that only some data has."""
    fields = {"times": data.times, "margins": data.margins, "outcomes": data.outcomes}
    return {name: values[rankings] for name, values in fields.items() if values is not None}


def subset(data: Rankings, rankings: Array, entries: Array, offsets: Array, links: Array) -> Rankings:
    """Keep these rankings and entries, with every known item and only the contexts in use."""
    ids, columns = data.ids[rankings], data.columns
    if ids.has_duplicates:
        ids, columns = pd.RangeIndex(len(ids)), {"context": "context", **columns}
    context_codes, used = pd.factorize(data.context_codes[entries])
    return replace(
        data,
        ids=ids,
        offsets=offsets,
        links=links,
        item_codes=data.item_codes[entries],
        context_codes=context_codes.astype(np.int32),
        weights=data.weights[rankings],
        groups=data.groups.iloc[rankings].set_axis(ids),
        context_features=data.context_features.iloc[used],
        dyad_features=data.dyad_features.iloc[entries].reset_index(drop=True),
        columns=columns,
        **times_and_margins(data, rankings),
    )


def take(data: Rankings, rankings: Array) -> Rankings:
    entries, offsets = layout.entries_of(data.offsets, rankings)
    return subset(data, rankings, entries, offsets, data.links[entries])


def keep_entries(data: Rankings, kept: Array) -> Rankings:
    """Keep the flagged entries, in their groups, and the rankings that have any."""
    entries = np.flatnonzero(kept)
    group = np.cumsum(data.links == layout.BELOW)[entries]
    links = np.where(np.diff(group, prepend=-1) > 0, layout.BELOW, data.links[entries]).astype(np.int8)
    sizes = np.bincount(layout.owners(data.offsets)[entries], minlength=len(data))
    rest = subset(data, np.flatnonzero(sizes), entries, layout.offsets_of(sizes[sizes > 0]), links)
    return replace(rest, tie_sizes=add_tie_size(find_tie_sizes(links), rest.outcomes))


def keep_top(data: Rankings, places: int) -> Rankings:
    """Join the groups that start below the first places into one that is unordered."""
    ranking_indices = layout.owners(data.offsets)
    is_rest = layout.ranks_of(data.offsets, data.links) > places
    follows_rest = np.append(False, is_rest[:-1])
    links = np.where(is_rest & follows_rest, layout.UNORDERED, data.links).astype(np.int8)
    # The rest are sorted, so that no trace of their order is left.
    entries = np.lexsort((np.where(is_rest, data.item_codes, -1), ranking_indices))
    return replace(
        data,
        links=links,
        item_codes=data.item_codes[entries],
        context_codes=data.context_codes[entries],
        dyad_features=data.dyad_features.iloc[entries].reset_index(drop=True),
        tie_sizes=add_tie_size(find_tie_sizes(links), data.outcomes),
    )


def keep_items(data: Rankings, items: pd.Index) -> Rankings:
    """Remove every other item from the rankings and from the known items."""
    positions = locate(items, data.items, "item", "the known items")
    new_codes = np.full(len(data.items), -1, np.int32)
    new_codes[positions] = np.arange(len(positions))
    result = keep_entries(data, new_codes[data.item_codes] >= 0)
    threshold = outside_option.get_outside_option(data.columns)
    if threshold is not None and threshold.item not in items:
        result = replace(
            result, columns={key: name for key, name in result.columns.items() if key not in outside_option.KEYS}
        )
    return replace(result, item_codes=new_codes[result.item_codes], item_features=data.item_features.iloc[positions])


def _stack_frames(frames: Sequence[pd.DataFrame], description: str) -> pd.DataFrame:
    names = frames[0].columns
    for frame in frames[1:]:
        if len(mismatched := names.symmetric_difference(frame.columns)):
            raise DataError(f"Only some of the rankings to concatenate have the {description} {listing(mismatched)}.")
    stacked = pd.concat([frame[names] for frame in frames])
    for name in names if description != "group" else ():
        categorical_flags = {is_categorical(frame[name]) for frame in frames}
        if len(categorical_flags) > 1:
            raise DataError(f"The {description} {show(name)} is a number in some rankings and a category in others.")
        if categorical_flags == {True} and not is_categorical(stacked[name]):
            stacked[name] = merge_column_spellings(stacked[name].astype("category"))
    return stacked


def merge_features(frames: Sequence[pd.DataFrame], side: str) -> pd.DataFrame:
    """Join feature tables by id, where they agree."""
    stacked = _stack_frames(frames, f"{side} feature")
    merged = stacked[~stacked.index.duplicated()]
    differs = cells_differ(merged.iloc[merged.index.get_indexer(stacked.index)].to_numpy(), stacked.to_numpy())
    if differs.any():
        row, column = np.argwhere(differs)[0]
        raise DataError(
            f"The rankings to concatenate disagree on feature {show(stacked.columns[column])} of {side} "
            f"{show(stacked.index[row])}. Give different {side}s different ids."
        )
    return merged


def _merge_column_roles(parts: Sequence[Rankings]) -> dict[str, Any]:
    named = {outside_option.get_outside_option(part.columns) for part in parts} - {None}
    if len(named) > 1:
        raise DataError("The rankings to concatenate have different none options or anchors. Give them the same id.")
    return {
        key: part.columns[key] for part in parts for key in (*outside_option.KEYS, "reordered") if key in part.columns
    }


def _concatenate_margins(parts: Sequence[Rankings]) -> Array | None:
    present = [part.margins for part in parts if part.margins is not None]
    if not present:
        return None
    if len(present) < len(parts):
        raise DataError("Only some of the rankings to concatenate have margins. Give scores to all of them, or none.")
    return np.concatenate(present)


def _unify_ids(labels: Sequence[pd.Index], noun: str) -> list[pd.Index]:
    """Return each part's ids with one spelling for each. Ids that a single part holds as distinct stay so."""
    by_part = [plain_index(part_labels.unique()) for part_labels in labels]
    combined = by_part[0].append(by_part[1:]).unique()
    if len(combined) == max(map(len, by_part)):
        return list(labels)
    declared = [find_near_duplicates(part) for part in by_part]
    known = merge_spellings(combined[~combined.isin([label for part in declared for label in part])]).unique()
    require_distinct(known, noun, "declare both in one of the parts")
    canonical = known.append(declared).unique()
    return [align_spellings(part_labels, canonical) for part_labels in labels]


def _unify_parts(parts: Sequence[Rankings]) -> list[Rankings]:
    """Return the parts with one spelling for each item, named context and group label."""
    items = _unify_ids([part.items for part in parts], "items")
    contexts = [part.contexts for part in parts]
    if any("context" in part.columns for part in parts):
        contexts = _unify_ids(contexts, "contexts")
    groups = [part.groups.copy() for part in parts]
    for name in [name for name in groups[0] if all(name in table for table in groups)]:
        originals = [pd.Index(table[name], tupleize_cols=False) for table in groups]
        for table, original, labels in zip(groups, originals, _unify_ids(originals, f"{show(name)} ids"), strict=True):
            if labels is not original:
                table[name] = labels
    return [
        replace(
            part,
            item_features=part.item_features.set_axis(items[index]),
            context_features=part.context_features.set_axis(contexts[index]),
            groups=groups[index],
        )
        for index, part in enumerate(parts)
    ]


def concatenate(parts: Sequence[Rankings]) -> Rankings:
    parts = _unify_parts(parts)
    ids = parts[0].ids.append([part.ids for part in parts[1:]])
    context_tables = [part.context_features for part in parts]
    named = [part.columns["context"] for part in parts if "context" in part.columns]
    if ids.has_duplicates:
        ids = pd.RangeIndex(len(ids))
        if not named:  # Each ranking is its own context, so the contexts are renumbered with the rankings.
            parts = [part[:] for part in parts]
            starts = np.cumsum([0, *map(len, parts)])
            context_tables = [
                p.context_features.set_axis(ids[a : a + len(p)]) for p, a in zip(parts, starts, strict=False)
            ]
    contexts, items = (
        merge_features(context_tables, "context"),
        merge_features([part.item_features for part in parts], "item"),
    )
    groups = _stack_frames([part.groups for part in parts], "group").set_axis(ids)
    context_codes = [
        contexts.index.get_indexer(table.index)[part.context_codes]
        for part, table in zip(parts, context_tables, strict=True)
    ]
    return replace(
        parts[0],
        ids=ids,
        offsets=layout.offsets_of(np.concatenate([np.diff(part.offsets) for part in parts])),
        links=np.concatenate([part.links for part in parts]),
        item_codes=np.concatenate([items.index.get_indexer(p.items)[p.item_codes] for p in parts]).astype(np.int32),
        context_codes=np.concatenate(context_codes).astype(np.int32),
        weights=np.concatenate([part.weights for part in parts]),
        groups=groups,
        context_features=contexts,
        item_features=items,
        dyad_features=_stack_frames([part.dyad_features for part in parts], "dyad feature").reset_index(drop=True),
        tie_sizes=tuple(sorted({size for part in parts for size in part.tie_sizes})),
        columns={**parts[0].columns, **_merge_column_roles(parts), **({"context": named[0]} if named else {})},
        times=times.concatenate_times([part.times for part in parts]),
        margins=_concatenate_margins(parts),
        outcomes=concatenate_outcomes(parts),
    )
