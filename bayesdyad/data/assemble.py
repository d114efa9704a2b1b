"""From one entry for each ranked item to the checked, sorted fields of `Rankings`. Every constructor ends here."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

import numpy as np
import pandas as pd

from bayesdyad import limits
from bayesdyad._typing import Array
from bayesdyad.data import missing_features as blanks
from bayesdyad.data.alignment import in_pandas, is_columnar, is_labelled
from bayesdyad.data.feature_rows import context_rows, index_item_features
from bayesdyad.data.features import (
    clean_features,
    feature_table,
    is_table,
    locate,
    plain_index,
    sorted_if_possible,
    validate_id_index,
)
from bayesdyad.data.missing_features import BlankFeatures
from bayesdyad.data.near_duplicates import align_spellings, merge_column_spellings, merge_spellings, require_distinct
from bayesdyad.data.outside_option import (
    Outside,
    attributes_of_others,
    build_dyad_table,
    get_outside_option,
    insert_missing_rows,
)
from bayesdyad.data.source import Column, Features, Groups, Source, as_frame, as_names, is_name
from bayesdyad.data.times import read_times
from bayesdyad.data.weights import WeightType, scale_weights
from bayesdyad.errors import DataError, LimitError, listing, show, warn
from bayesdyad.kernels import layout

type Unranked = Literal["below", "omit"] | None

UNRANKED_CHOICE = (
    'Pass unranked="below" if the unranked items were on offer and came below the ranked ones (top-k), '
    'or unranked="omit" if they were not part of that ranking (subset).'
)
# Up to this many entries in a ranking, comparing them all is faster than sorting.
_MAX_SHORT_SIZE = 12


@dataclass(frozen=True)
class Entries:
    """Ranked items in any order. Every array has one value for each entry."""

    ids: pd.Index
    ranking: Array
    labels: pd.Index
    item: Array
    # Lower is better; NaN is blank.
    rank: Array
    # The source's row that each entry came from.
    rows: Array
    # Whether an entry that shares its rank is unordered with the others, and not tied.
    unordered: Array
    # False where `rank` only orders the entries, as a negated score does.
    are_places: bool = True
    dyad_features: pd.DataFrame | None = None
    # The source's names for "ranking", "item" and "context", by which later frames are read; and the
    # keys of `data.outside_option`.
    columns: Mapping[str, Any] = field(default_factory=dict)

    def take(self, chosen: Array) -> Self:
        arrays = {name: getattr(self, name)[chosen] for name in ("ranking", "item", "rank", "rows", "unordered")}
        features = None if self.dyad_features is None else self.dyad_features.iloc[chosen]
        return replace(self, **arrays, dyad_features=features)


def factorize(values: Any, *, sort: bool = False) -> tuple[Array, pd.Index]:
    """Return codes and distinct labels, in order of appearance or sorted."""
    codes, distinct = pd.factorize(values)
    if not sort:
        return codes, plain_index(distinct)
    labels = sorted_if_possible(pd.Index(distinct, tupleize_cols=False))
    return np.append(labels.get_indexer(plain_index(distinct)), -1)[codes], labels


def row_ids(source: Source) -> pd.Index:
    """Return the ids of a table with one ranking in each row: its index, if that can serve."""
    index = source.table.index if source.ids is None else source.ids
    return plain_index(index) if index.is_unique else pd.RangeIndex(len(index))


def resolve_known_items(items: Sequence[Any] | None, item_features: Features, seen: pd.Index) -> pd.Index:
    """Return the known items: those declared, else those with features, else those seen."""
    if items is not None:
        items = in_pandas(items)
        if not pd.api.types.is_list_like(items):
            raise DataError(f"items= must list the items, and not be {show(items)}.")
        known = plain_index(sorted(items, key=str) if isinstance(items, set | frozenset) else list(items))
        if known.has_duplicates:
            raise DataError(f"items= lists {listing(known[known.duplicated()].unique())} more than once.")
        locate(align_spellings(seen, known), known, "item", "items=", "Add it there, or mend the name.")
    elif is_table(item_features):
        known = validate_id_index(item_features, "item").index
        hint = "The table must be indexed by item, or have a column 'item'. An array needs items= in its order."
        locate(align_spellings(seen, known), known, "item", "the index of item_features=", hint)
    else:
        known = merge_spellings(seen).unique()
        require_distinct(known, "items", "list every item in items=")
    if len(known) > limits.ITEMS:
        raise LimitError(f"There are {len(known):,} items, and the limit is {limits.ITEMS:,}.")
    return known


def recode_items(entries: Entries, known: pd.Index) -> Entries:
    """Return the entries with item codes that index `known`."""
    codes = known.get_indexer(align_spellings(entries.labels, known)).astype(np.int32)
    return replace(entries, labels=known, item=codes.take(entries.item))


def match_items(answers: pd.Series, offered: Array, labels: pd.Index) -> Array:
    """Return the position in its row of the item that each answer names, or -1. `offered` holds codes in `labels`."""
    codes, distinct = factorize(answers)
    exact = np.append(labels.get_indexer(align_spellings(distinct, labels)), -1)[codes]
    matches = (offered == exact[:, None]) & (offered >= 0)
    # `labels` may still hold two spellings of one item.
    rows = np.flatnonzero((exact >= 0) & ~matches.any(axis=1))
    if len(rows):
        merged = np.append(pd.factorize(merge_spellings(labels))[0], -1)
        matches[rows] = merged[offered[rows]] == merged[exact[rows], None]
    return np.where(matches.any(axis=1), matches.argmax(axis=1), -1)


def resolve_known_products(
    items: Sequence[Any] | None, item_features: Features, seen: pd.Index, outside: Hashable
) -> pd.Index:
    """Return the known items other than `outside`, which need not be declared."""
    if items is not None:
        known = resolve_known_items(items, None, _drop_item(seen, outside))
        return known.drop([outside], errors="ignore")
    return resolve_known_items(None, _drop_feature_row(item_features, outside), _drop_item(seen, outside))


def _drop_item(labels: pd.Index, item: Hashable) -> pd.Index:
    return labels[~align_spellings(labels, plain_index([item])).isin([item])]


def _drop_feature_row(item_features: Features, item: Hashable) -> Features:
    if not is_table(item_features):
        return item_features
    table = as_frame(item_features, "item_features=")
    return attributes_of_others(table, table.index.isin([item]))


def list_named_columns(*arguments: Any) -> list[Any]:
    """Return the columns of the table that these arguments name."""
    names: list[Any] = []
    for argument in arguments:
        if isinstance(argument, Mapping):
            names += [name for name in argument.values() if is_name(name)]
        elif not is_table(argument) and not (isinstance(argument, np.ndarray) or is_columnar(argument)):
            names += as_names(argument)
    return names


def _collapse_by_id(
    source: Source, values: pd.Series, rows: Array, id_codes: Array, ids: pd.Index, noun: str
) -> pd.Series:
    """Return the value that each id's rows share."""
    first = np.full(len(ids), -1)
    first[id_codes[::-1]] = rows[::-1]
    if (first < 0).any():
        raise DataError(
            f"The {noun} {listing(ids[first < 0])} has no row from which to take {show(values.name)}. "
            f"Pass the {noun} features as a DataFrame indexed by id."
        )
    codes = pd.factorize(merge_column_spellings(values))[0]
    differs = codes[rows] != codes[first][id_codes]
    if differs.any():
        entry = differs.argmax()
        a, b = first[id_codes[entry]], rows[entry]
        hint = (
            " If it is a feature that varies within a ranking, list it in dyad_features=." if noun != "ranking" else ""
        )
        raise DataError(
            f"Column {show(values.name)} must have one value for each {noun}, but {noun} {show(ids[id_codes[entry]])} "
            f"has {show(values.iloc[a])} in {source.where(a)} and {show(values.iloc[b])} in {source.where(b)}.{hint}"
        )
    return values.iloc[first].set_axis(ids)


def _merge_levels(table: pd.DataFrame) -> pd.DataFrame:
    """Give each level of a categorical feature one spelling."""
    return table.assign(
        **{name: merge_column_spellings(values) for name, values in table.select_dtypes("category").items()}
    )


def _read_features(
    source: Source, features: Features, rows: Array, id_codes: Array, ids: pd.Index, side: str
) -> pd.DataFrame:
    if is_table(features):
        table = feature_table(features, side)
        hint = f"The table must be indexed by {side} id."
        return table.iloc[locate(ids, table.index, side, f"the index of {side}_features=", hint)].set_axis(ids)
    names = as_names(features)
    if not names:
        return pd.DataFrame(index=ids)
    columns = pd.concat([source.column(name, f"{side}_features") for name in names], axis=1)
    used = np.flatnonzero(np.bincount(rows, minlength=len(source)))
    clean_features(columns.iloc[used], side, lambda position: source.where(used[position]))
    shared = [_collapse_by_id(source, columns.iloc[:, i], rows, id_codes, ids, side) for i in range(len(names))]
    return clean_features(pd.concat(shared, axis=1), side)


def _build_item_table(source: Source, features: Features, entries: Entries, outside: Outside | None) -> pd.DataFrame:
    if outside is None:
        return _read_features(source, features, entries.rows, entries.item, entries.labels, "item")
    products = entries.labels[:-1]
    is_product = entries.item < len(products)
    rows = entries.rows[is_product]
    if names := list_named_columns(features):
        columns = pd.concat([source.column(name, "item_features") for name in names], axis=1)
        is_used = np.bincount(rows, minlength=len(source)) > 0
        source = Source(attributes_of_others(columns, ~is_used))
        rows = (np.cumsum(is_used) - 1)[rows]
    table = _read_features(
        source, _drop_feature_row(features, outside.item), rows, entries.item[is_product], products, "item"
    )
    is_blank = np.arange(len(entries.labels)) == len(products)
    return insert_missing_rows(table, is_blank, outside, "item").set_axis(entries.labels)


def _build_dyad_table(source: Source, entries: Entries, outside: Outside | None) -> pd.DataFrame:
    def where(entry: int) -> str:
        return source.where(entries.rows[entry])

    table = pd.DataFrame(index=pd.RangeIndex(len(entries.rank)))
    if entries.dyad_features is not None:
        table = entries.dyad_features.set_axis(table.index)
    if outside is not None:
        return build_dyad_table(table, entries.item == len(entries.labels) - 1, outside, where)
    return table if entries.dyad_features is None else clean_features(table, "dyad", where)


def read_groups(source: Source, groups: Groups, entries: Entries) -> pd.DataFrame:
    if is_columnar(groups):
        table = as_frame(groups, "groups=")
        groups = {name or "group": values.array for name, values in table.items()}
    elif isinstance(groups, pd.Series):
        groups = {str(groups.name or "group"): groups}
    elif isinstance(groups, np.ndarray):
        groups = {"group": groups}
    named = groups.items() if isinstance(groups, Mapping | pd.DataFrame) else [(n, n) for n in as_names(groups)]
    columns = {
        str(name): _collapse_by_id(
            source, source.get_ids(values, "groups").rename(name), entries.rows, entries.ranking, entries.ids, "ranking"
        )
        for name, values in named
    }
    return pd.DataFrame(columns, index=entries.ids)


def _read_weights(source: Source, weight: Column, entries: Entries) -> Array:
    if weight is None:
        return np.ones(len(entries.ids))
    values, numbers = source.column(weight, "weight"), source.numbers(weight, "weight")
    source.refuse(~(numbers >= 0), values, "a weight must be zero or more")
    column = pd.Series(numbers, name=values.name)
    return _collapse_by_id(source, column, entries.rows, entries.ranking, entries.ids, "ranking").to_numpy(copy=True)


def _read_ranking_times(source: Source, time: Column, entries: Entries) -> pd.Index | None:
    if time is None:
        return None
    column = pd.Series(read_times(source, time), name=source.column(time, "time").name)
    return pd.Index(_collapse_by_id(source, column, entries.rows, entries.ranking, entries.ids, "ranking").to_numpy())


def _read_margins(source: Source, margin: Column, entries: Entries, links: Array) -> Array | None:
    if margin is None:
        return None
    values = source.column(margin, "margin")
    numbers = source.numbers(margin, "margin")
    source.refuse(np.isnan(numbers), values, "margin= needs a value in every row")
    if (np.bincount(entries.ranking) != 2).any():
        raise DataError("margin= is for pairs, and some of these rankings do not have two items.")
    column = pd.Series(numbers, name=values.name)
    margins = _collapse_by_id(source, column, entries.rows, entries.ranking, entries.ids, "ranking").to_numpy(copy=True)
    disagrees = np.zeros(len(source), bool)
    disagrees[entries.rows[::2]] = links[1::2] != np.where(margins == 0, layout.TIED, layout.BELOW)
    source.refuse(disagrees, values, "the margin of a tie must be 0, and that of no other pair")
    return margins


def _may_repeat(ranking: Array, item: Array) -> bool:
    """Rule out repeats without sorting, where the rankings are short and each one's entries are adjacent."""
    if (ranking[1:] < ranking[:-1]).any() or (ranking[_MAX_SHORT_SIZE:] == ranking[:-_MAX_SHORT_SIZE]).any():
        return True
    for lag in range(1, _MAX_SHORT_SIZE):
        is_same_ranking = ranking[lag:] == ranking[:-lag]
        if not is_same_ranking.any():
            break
        if (is_same_ranking & (item[lag:] == item[:-lag])).any():
            return True
    return False


def _refuse_repeats(source: Source, entries: Entries, context: Array | None) -> None:
    if not _may_repeat(entries.ranking, entries.item):
        return
    scope = entries.ranking
    if context is not None:
        scope = pd.factorize(scope * (np.int64(context.max()) + 1) + context)[0]
    key = scope * np.int64(len(entries.labels))
    key += entries.item
    key.sort()
    repeats = key[1:][key[1:] == key[:-1]]
    if len(repeats):
        key = scope * np.int64(len(entries.labels)) + entries.item
        a, b = np.flatnonzero(key == repeats[0])[:2]
        locations = " and ".join(dict.fromkeys(source.where(entries.rows[entry]) for entry in (a, b)))
        raise DataError(
            f"Item {show(entries.labels[entries.item[a]])} appears twice in ranking "
            f"{show(entries.ids[entries.ranking[a]])} ({locations}). Remove one, or give each its own "
            "ranking or context.",
            read_hint='If several columns identify a ranking, list them in ranking=; on ballots, pass repeats="first".',
        )


def _require_unambiguous_zeros(source: Source, entries: Entries, unranked: Unranked) -> None:
    """Rank 0 is the best if every ranking has exactly one. Otherwise it may be a code for an unranked item."""
    zeros = np.flatnonzero(entries.rank == 0)
    if not (entries.are_places and len(zeros)):
        return
    is_ranked = ~np.isnan(entries.rank)
    zero_counts = np.bincount(entries.ranking[zeros], minlength=len(entries.ids))
    # With no blank rank, unranked= can only refer to the zeros.
    if (zero_counts[entries.ranking[is_ranked]] != 1).any() or (unranked is not None and is_ranked.all()):
        raise DataError(
            f"Rank 0 ({source.where(entries.rows[zeros[0]])}) may mean first or unranked. If it means unranked, make "
            "those cells blank; if it means first, add 1 to every rank.",
            read_hint="For a file, pass na_values=[0] if 0 means unranked, or na_values=[] if it means first.",
        )


def _resolve_missing_ranks(source: Source, entries: Entries, unranked: Unranked) -> Entries:
    if unranked not in ("below", "omit", None):
        raise DataError(f"unranked={show(unranked)} is not known. {UNRANKED_CHOICE}")
    _require_unambiguous_zeros(source, entries, unranked)
    is_missing = np.isnan(entries.rank)
    if not is_missing.any():
        return entries
    if unranked is None:
        entry = is_missing.argmax()
        raise DataError(
            f"Item {show(entries.labels[entries.item[entry]])} has no rank in ranking "
            f"{show(entries.ids[entries.ranking[entry]])} ({source.where(entries.rows[entry])}). {UNRANKED_CHOICE}"
        )
    if is_missing.all():
        raise DataError(f"Every rank is blank, from {source.where(entries.rows[0])} on, so there is nothing to fit.")
    ranked = np.bincount(entries.ranking[~is_missing], minlength=len(entries.ids))
    if unranked == "omit":
        return entries.take(np.flatnonzero(~is_missing))
    if entries.are_places:
        has_missing = np.bincount(entries.ranking[is_missing], minlength=len(entries.ids)) > 0
        is_beyond_top = (entries.rank + (np.nanmin(entries.rank) == 0) > ranked[entries.ranking]) & has_missing[
            entries.ranking
        ]
        if is_beyond_top.any():
            entry = is_beyond_top.argmax()
            raise DataError(
                f"Ranking {show(entries.ids[entries.ranking[entry]])} has rank {entries.rank[entry]:g} "
                f"({source.where(entries.rows[entry])}) but only {ranked[entries.ranking[entry]]} ranked items, so the "
                "blank ones cannot all be below. If only the best and worst were asked for, read it as best-worst "
                'data (Rankings.from_best_worst); unranked="omit" leaves the blank items out.',
                read_hint='If voters skipped a rank, pass gaps="close" or gaps="stop".',
            )
    return replace(entries, rank=np.where(is_missing, np.inf, entries.rank), unordered=entries.unordered | is_missing)


def _drop_empty(entries: Entries) -> Entries:
    filled = np.zeros(len(entries.ids), bool)
    filled[entries.ranking] = True
    if filled.all():
        return entries
    if not filled.any():
        raise DataError("The data is empty: no ranking has an item.")
    # Ids may identify respondents, and a report repeats this message.
    warn(f"Left out {(~filled).sum():,} ranking(s) in which nothing is ranked.")
    return replace(entries, ids=entries.ids[filled], ranking=(np.cumsum(filled) - 1)[entries.ranking])


def _sort_and_link(source: Source, entries: Entries) -> tuple[Entries, Array]:
    ranking, rank = entries.ranking, entries.rank
    if ((ranking[1:] < ranking[:-1]) | ((ranking[1:] == ranking[:-1]) & (rank[1:] < rank[:-1]))).any():
        rank_codes, distinct = pd.factorize(rank, sort=True)
        entries = entries.take(np.argsort(ranking * np.int64(len(distinct)) + rank_codes, kind="stable"))
        ranking, rank = entries.ranking, entries.rank
    shared = np.flatnonzero((ranking[1:] == ranking[:-1]) & (rank[1:] == rank[:-1])) + 1
    mixed = shared[entries.unordered[shared] != entries.unordered[shared - 1]]
    if len(mixed):
        raise DataError(
            f"In {source.where(entries.rows[mixed[0]])}, items that share a rank are marked as both tied and unordered."
        )
    links = np.full(len(rank), layout.BELOW, np.int8)
    links[shared] = np.where(entries.unordered[shared], layout.UNORDERED, layout.TIED)
    return entries, links


def find_tie_sizes(links: Array) -> tuple[int, ...]:
    if not (links == layout.TIED).any():
        return ()
    groups = layout.group_offsets(links)
    return tuple(np.unique(np.diff(groups)[layout.group_kinds(links, groups) == layout.TIED]).tolist())


def collect_shared_options(
    context: Column,
    weight: Column,
    groups: Groups,
    items: Sequence[Any] | None,
    context_features: Features,
    item_features: Features,
    time: Column = None,
    blank_features: BlankFeatures = None,
    weight_type: WeightType = None,
) -> dict[str, Any]:
    """Gather the arguments that every constructor passes on to `assemble`."""
    blanks.require_known_rule(blank_features)
    return {
        "context": context,
        "weight": weight,
        "groups": groups,
        "items": items,
        "context_features": context_features,
        "item_features": item_features,
        "time": time,
        "blank_features": blank_features,
        "weight_type": weight_type,
    }


def _encode_contexts(entries: Entries, row_contexts: Array | None, named: pd.Index | None) -> tuple[Array, pd.Index]:
    """Return each entry's context and the contexts in use. Unless they are `named`, each ranking is its own."""
    if row_contexts is None or named is None:
        return entries.ranking, entries.ids
    codes, used = pd.factorize(row_contexts[entries.rows])
    return codes, named[used]


def assemble(
    source: Source,
    entries: Entries,
    *,
    context: Column,
    weight: Column,
    groups: Groups,
    items: Sequence[Any] | None,
    context_features: Features,
    item_features: Features,
    time: Column = None,
    margin: Column = None,
    unranked: Unranked = None,
    blank_features: BlankFeatures = None,
    weight_type: WeightType = None,
) -> dict[str, Any]:
    """Check the entries, and return the fields of the `Rankings` that they make."""
    if len(entries.rank) > limits.ENTRIES:
        raise LimitError(f"There are {len(entries.rank):,} ranked entries, and the limit is {limits.ENTRIES:,}.")
    outside = get_outside_option(entries.columns)
    item_features = index_item_features(item_features, items, entries.labels, entries.columns.get("item"))
    if outside is None:
        known = resolve_known_items(items, item_features, entries.labels)
    else:
        known = plain_index([*resolve_known_products(items, item_features, entries.labels, outside.item), outside.item])
    entries = recode_items(entries, known)
    columns = {"ranking": "ranking", "item": "item", **entries.columns}
    if time is not None:
        columns["time"] = time if is_name(time) else "time"
    row_contexts = named_contexts = None
    if context is not None:
        row_contexts, named_contexts = factorize(source.get_ids(context, "context"))
        columns["context"] = context if is_name(context) else "context"
    if is_labelled(context_features):
        described = plain_index(getattr(context_features, "index", None))
        if named_contexts is None:
            entries = replace(entries, ids=align_spellings(entries.ids, described))
        else:
            named_contexts = align_spellings(named_contexts, described)
    if len(entries.rank):
        _refuse_repeats(source, entries, None if row_contexts is None else row_contexts[entries.rows])
    ranked = _drop_empty(_resolve_missing_ranks(source, entries, unranked))
    if is_table(context_features):
        codes, contexts = _encode_contexts(ranked, row_contexts, named_contexts)
        column = columns.get("context", entries.columns.get("ranking"))
        context_features = context_rows(
            source, context_features, contexts, ranked.rows, codes, column, named=context is not None
        )
    if blank_features is not None:
        complete = blanks.KnownItems.among(source, item_features, entries, [] if outside is None else [outside.item])
        codes, contexts = _encode_contexts(ranked, row_contexts, named_contexts)
        lacks = blanks.lacks_features(source, context_features, "context", ranked.rows, codes, contexts)
        ranked = blanks.drop_missing_features(ranked, complete, np.isin(codes, codes[lacks]), blank_features)
        entries = complete.keep(entries, ~complete.lacks(entries))
        item_features = blanks.drop_incomplete_rows(item_features, "item")
        context_features = blanks.drop_incomplete_rows(context_features, "context")
    # Features are read from the entries with a blank rank too, so that an item that nobody ranked keeps its own.
    item_table = _build_item_table(source, item_features, entries, outside)
    entries, links = _sort_and_link(source, ranked)

    context_codes, contexts = _encode_contexts(entries, row_contexts, named_contexts)
    if is_table(context_features):
        contexts = contexts.append(
            validate_id_index(context_features, "context").index.difference(contexts, sort=False)
        )
    context_table = _read_features(source, context_features, entries.rows, context_codes, contexts, "context")
    return {
        "ids": entries.ids,
        "offsets": np.append(np.flatnonzero(np.diff(entries.ranking, prepend=np.int32(-1))), len(links)),
        "links": links,
        "item_codes": entries.item.astype(np.int32),
        "context_codes": context_codes.astype(np.int32),
        "weights": scale_weights(_read_weights(source, weight, entries), weight_type),
        "groups": read_groups(source, groups, entries),
        "context_features": _merge_levels(context_table),
        "item_features": _merge_levels(item_table),
        "dyad_features": _merge_levels(_build_dyad_table(source, entries, outside)),
        "tie_sizes": find_tie_sizes(links),
        "columns": columns,
        "times": _read_ranking_times(source, time, entries),
        "margins": _read_margins(source, margin, entries, links),
    }
