"""Rankings written as orderings: lists of items, best first."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayesdyad import limits
from bayesdyad._memory import require_entries
from bayesdyad._typing import Array
from bayesdyad.data.alignment import in_pandas, is_labelled
from bayesdyad.data.assemble import (
    UNRANKED_CHOICE,
    Entries,
    Unranked,
    assemble,
    collect_shared_options,
    factorize,
    recode_items,
    resolve_known_items,
    row_ids,
)
from bayesdyad.data.feature_rows import index_item_features
from bayesdyad.data.missing_features import BlankFeatures
from bayesdyad.data.source import Column, Features, Groups, Source, is_blank
from bayesdyad.data.weights import WeightType
from bayesdyad.errors import DataError, LimitError, listing, show

_SCALAR_ID_TYPES = frozenset({int, str})


class Unordered(frozenset[Hashable]):
    """Items that have an order which was not seen, for use in an ordering. A plain set is a tie.

    Examples
    --------
    >>> import bayesdyad as bd
    >>> data = bd.Rankings.from_orderings([["best", bd.Unordered(["b", "c"]), "worst"]])
    >>> data.to_orderings()
    [['best', Unordered(['b', 'c']), 'worst']]
    """

    def __repr__(self) -> str:
        return f"Unordered({sorted(self, key=str)!r})"


def flatten(orderings: Sequence[Any], ids: pd.Index) -> tuple[Array, pd.Series, Array, Array]:
    """Return each listed item's ranking, name, place, and whether its group is unordered."""
    rows: list[int] = []
    names: list[Any] = []
    positions: list[int] = []
    unordered: list[bool] = []
    for row, ordering in enumerate(orderings):
        if isinstance(ordering, str | bytes | set | frozenset | Mapping) or not isinstance(ordering, Iterable):
            raise DataError(
                f"Ordering {show(ids[row])} is {show(ordering)}, but each ordering must be a list of items, best "
                "first. A single ordering goes in a list of its own: [['a', 'b', 'c']]."
            )
        if type(ordering) is list and _SCALAR_ID_TYPES.issuperset(
            map(type, ordering)
        ):  # Most have no group to look for.
            names += ordering
            rows += [row] * len(ordering)
            positions += range(1, len(ordering) + 1)
            unordered += [False] * len(ordering)
            continue
        position = 1
        if np.ma.isMaskedArray(ordering):
            ordering = np.ma.asarray(ordering).tolist()
        for element in ordering:
            if not isinstance(element, Hashable | set):
                raise DataError(f"Ordering {show(ids[row])} holds {show(element)}. Write a tie as a set: {{'a', 'b'}}.")
            members = sorted(element, key=str) if isinstance(element, set | frozenset) else [element]
            names += members
            rows += [row] * len(members)
            positions += [position] * len(members)
            unordered += [isinstance(element, Unordered)] * len(members)
            position += len(members)
    return (
        np.array(rows, np.int64),
        pd.Series(names, dtype=object),
        np.array(positions, float),
        np.array(unordered, bool),
    )


def build_ordering_entries(source: Source, rows: Array, names: pd.Series, places: Array, unordered: Array) -> Entries:
    """Return the entries of orderings, given row by row and best first. Blanks may only pad the end of one."""
    is_missing = is_blank(names)
    is_gap = is_missing[:-1] & ~is_missing[1:] & (rows[:-1] == rows[1:])
    if is_gap.any():
        raise DataError(
            f"The ordering in {source.where(rows[is_gap.argmax()])} has a blank at place {places[is_gap.argmax()]:g} "
            "and items after it. Close the gap, or use Rankings.from_best_worst if only the two ends were asked for."
        )
    codes, labels = factorize(names[~is_missing].infer_objects(), sort=True)
    rows = rows[~is_missing]
    return Entries(row_ids(source), rows, labels, codes, places[~is_missing], rows, unordered[~is_missing])


def add_unlisted_items(entries: Entries) -> Entries:
    """Add each item to the rankings that lack it, with a blank rank."""
    known = entries.labels
    if len(entries.ids) * len(known) > limits.ENTRIES:
        raise LimitError(
            f"{len(entries.ids):,} rankings of {len(known):,} items are more than the limit of {limits.ENTRIES:,} "
            'entries. unranked="omit" stores only the ranked items.'
        )
    require_entries(len(entries.ids) * len(known), 'unranked="omit" stores only the ranked items.')
    listed = np.zeros((len(entries.ids), len(known)), bool)
    listed[entries.ranking, entries.item] = True
    rows, codes = np.nonzero(~listed)
    ranking = np.concatenate([entries.ranking, rows])
    return replace(
        entries,
        ranking=ranking,
        rows=ranking,
        item=np.concatenate([entries.item, codes]),
        rank=np.concatenate([entries.rank, np.full(len(rows), np.nan)]),
        unordered=np.concatenate([entries.unordered, np.ones(len(rows), bool)]),
    )


def complete_orderings(source: Source, entries: Entries, unranked: Unranked, options: dict[str, Any]) -> dict[str, Any]:
    """Decide what becomes of the known items that an ordering leaves out, and assemble."""
    options = options | {
        "item_features": index_item_features(options["item_features"], options["items"], entries.labels)
    }
    known = resolve_known_items(options["items"], options["item_features"], entries.labels)
    entries = recode_items(entries, known)
    short = np.flatnonzero(np.bincount(entries.ranking, minlength=len(entries.ids)) < len(known))
    if len(short) and unranked is None:
        absent = known.delete(entries.item[entries.ranking == short[0]])
        raise DataError(f"The ordering in {source.where(short[0])} leaves out {listing(absent)}. {UNRANKED_CHOICE}")
    if len(short) and unranked == "below":
        entries = add_unlisted_items(entries)
    return assemble(source, entries, unranked=unranked, **options)


def from_orderings[R](
    cls: type[R],
    orderings: Iterable[Sequence[Any]] | Mapping[Hashable, Sequence[Any]] | Array,
    *,
    context: Column = None,
    weight: Column = None,
    groups: Groups = None,
    time: Column = None,
    items: Sequence[Any] | None = None,
    context_features: Features = None,
    item_features: Features = None,
    unranked: Unranked = None,
    blank_features: BlankFeatures = None,
    weight_type: WeightType = None,
) -> R:
    """Build rankings from orderings: lists of items, best first.

    Parameters
    ----------
    orderings : list of lists, dict of lists, 2-d array or DataFrame
        Within an ordering, a set is a tie and an `Unordered` is a group whose order was not seen. The keys of a
        dict, or the index of a frame, are the rankings' ids; otherwise they are numbered from 0.
    context, weight, time : sequence, optional
        One value for each ordering. Times are dates or numbers.
    groups : dict of sequences, optional
        Named labels, each with one value for each ordering.
    items, context_features, item_features, blank_features
        As for `from_long`. The features are frames indexed by id.
    weight_type
        As for `from_long`.
    unranked : {"below", "omit"}, optional
        Whether the known items that an ordering leaves out came below it (top-k) or were not on offer (subset).
        Required if one does.

    Returns
    -------
    Rankings

    Examples
    --------
    >>> import bayesdyad as bd
    >>> data = bd.Rankings.from_orderings([["a", "b", "c"], ["c"]], unranked="below")
    >>> data.to_orderings()
    [['a', 'b', 'c'], ['c', Unordered(['a', 'b'])]]
    """
    listed: Any = in_pandas(orderings)
    if np.ma.isMaskedArray(listed):
        listed = listed.tolist()
    if isinstance(listed, Mapping):
        ids, listed = pd.Index(list(listed), tupleize_cols=False), list(listed.values())
    elif isinstance(listed, pd.DataFrame | pd.Series):
        ids, listed = listed.index, listed.to_numpy()
    elif isinstance(listed, str) or not isinstance(listed, Iterable):
        raise DataError(f"orderings must be a list of lists of items, not {show(listed)}.")
    else:
        listed = listed if isinstance(listed, np.ndarray) else list(listed)
        ids = pd.RangeIndex(len(listed))
    source = Source(pd.DataFrame(index=ids), labelled=is_labelled(orderings) or isinstance(orderings, Mapping))
    if isinstance(listed, np.ndarray) and listed.ndim == 2 and listed.dtype != object:
        if listed.dtype.kind == "i" and items is None and (listed == -1).any():
            raise DataError("The orderings hold -1, which looks like padding. Pass lists of unequal length instead.")
        count, width = listed.shape
        rows, positions = np.repeat(np.arange(count), width), np.tile(np.arange(1.0, width + 1), count)
        entries = build_ordering_entries(
            source, rows, pd.Series(listed.ravel()), positions, np.zeros(listed.size, bool)
        )
    else:
        entries = build_ordering_entries(source, *flatten(listed, ids))
    if isinstance(groups, list | tuple) and len(groups) == len(ids):
        groups = {"group": list(groups)}
    context, weight, time = (
        list(column) if isinstance(column, tuple) else column for column in (context, weight, time)
    )
    options = collect_shared_options(
        context, weight, groups, items, context_features, item_features, time, blank_features, weight_type
    )
    return cls(**complete_orderings(source, entries, unranked, options))
