"""Constructors for tables of ranks, scores and labels, long or wide."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayesdyad._typing import Array
from bayesdyad.data.alignment import is_labelled
from bayesdyad.data.assemble import (
    Entries,
    Unranked,
    assemble,
    collect_shared_options,
    factorize,
    list_named_columns,
    row_ids,
)
from bayesdyad.data.feature_rows import index_item_features
from bayesdyad.data.features import is_table, locate, plain_index
from bayesdyad.data.missing_features import BlankFeatures
from bayesdyad.data.outcomes import extract_outcomes
from bayesdyad.data.outside_option import ANCHOR, NONE
from bayesdyad.data.source import Column, Columns, Features, Groups, Source, as_frame, as_names, is_name
from bayesdyad.data.weights import WeightType
from bayesdyad.errors import DataError, show

CALIBRATION = "calibration"
_NEGATIVE_RANK_MESSAGE = "a rank cannot be negative. If this is a code for no answer, make it blank"
_NA_VALUES_HINT = "List the codes for no answer in na_values=."


def build_long_entries(source: Source, ranking: Columns, item: Column, rank: Array, dyad_features: Features) -> Entries:
    """Return one entry for each row."""
    if isinstance(ranking, list) and len(ranking) > 1:
        codes, ids = factorize(pd.MultiIndex.from_arrays([source.get_ids(name, "ranking") for name in ranking]))
    else:
        ranking = as_names(ranking)[0] if isinstance(ranking, list) and ranking else ranking
        codes, ids = factorize(source.get_ids(ranking, "ranking"))
    item_codes, labels = factorize(source.labels(item, "item"), sort=True)
    if is_table(dyad_features):
        columns = [
            source.column(values if is_labelled(dyad_features) else values.array, "dyad_features").rename(name)
            for name, values in as_frame(dyad_features, "dyad_features=").items()
        ]
    else:
        columns = [source.column(name, "dyad_features") for name in as_names(dyad_features)]
    return Entries(
        ids=ids,
        ranking=codes,
        labels=labels,
        item=item_codes,
        rank=rank,
        rows=np.arange(len(source)),
        unordered=np.zeros(len(source), bool),
        dyad_features=pd.concat(columns, axis=1) if columns else None,
        columns={role: name for role, name in (("ranking", ranking), ("item", item)) if is_name(name)},
    )


def _parse_marked_numbers(source: Source, cells: pd.Series, meanings: Mapping[Any, Any]) -> tuple[Array, Array]:
    """Return the numbers, with NaN for each mark, and whether each row is left out."""
    if not set(meanings.values()) <= {"below", "omit"}:
        raise DataError(f'In unranked=, each mark means "below" or "omit", and not as in {show(meanings)}.')
    codes, distinct = pd.factorize(cells, use_na_sentinel=False)
    marks = pd.Series([cell.strip() if isinstance(cell, str) else cell for cell in distinct], dtype=object)
    actions = marks.map(lambda mark: meanings.get(None if pd.isna(mark) or mark == "" else mark)).to_numpy(object)
    is_marked = ~pd.isna(actions)
    numbers = pd.to_numeric(marks.mask(is_marked), errors="coerce").to_numpy(float, na_value=np.nan)
    reason = 'that is not a number, so add it to unranked= as "below" or "omit" (None stands for a blank)'
    source.refuse((~np.isfinite(numbers) & ~is_marked)[codes], cells, reason)
    return numbers[codes], (actions == "omit")[codes]


def from_long[R](
    cls: type[R],
    table: pd.DataFrame,
    ranking: Columns = "ranking",
    item: Hashable = "item",
    rank: Hashable = None,
    *,
    score: Hashable = None,
    context: Column = None,
    weight: Column = None,
    groups: Groups = None,
    time: Column = None,
    items: Sequence[Any] | None = None,
    context_features: Features = None,
    item_features: Features = None,
    dyad_features: Features = None,
    unranked: Unranked | Mapping[Any, Unranked] = None,
    unordered: bool | Hashable = None,
    none: Hashable = None,
    anchor: Hashable = None,
    margin: Column = None,
    blank_features: BlankFeatures = None,
    weight_type: WeightType = None,
) -> R:
    """Build rankings from a table with one row for each item in each ranking.

    An item with no row in a ranking was not on offer. Items that share a rank are tied.

    Parameters
    ----------
    table : DataFrame
        The rows, in any order. It is not changed.
    ranking : str or list of str
        The column, or columns together, that say which ranking a row belongs to.
    item : str
        The column that names the item.
    rank, score : str
        Give one. A lower rank is better, and a higher score is better. The default is ``rank="rank"``.
    context : str, optional
        The column that names the context, which may vary within a ranking. By default each ranking is its own.
    weight : str or array, optional
        A weight of zero or more for each ranking. Whole numbers are counts; others scale the likelihood.
    weight_type : {"frequency", "sampling"}, optional
        ``"sampling"`` rescales survey weights to a mean of 1, and ``"frequency"`` keeps the weights as given. Required
        if they are fractional, at least 1, and have a mean of 5 or more.
    groups : str, list of str or dict, optional
        Columns of labels that are not features, such as respondent or site, with one value for each ranking.
    time : str or array, optional
        When each ranking was made, for `Drift` and `ForwardSplit`: dates, or numbers in any unit.
    items : sequence, optional
        Every known item, in the order that results show them. By default, those with features, or those seen.
    context_features, item_features : DataFrame or list of str, optional
        A frame indexed by id, or columns of `table`. Numbers are numeric features; text is categorical. An array goes
        by position: with the table's rows for contexts, and with `items` for items.
    dyad_features : list of str, optional
        Columns that describe the item in this ranking, such as its price on that day.
    unranked : {"below", "omit"} or dict, optional
        What a blank rank means: below every ranked item (top-k), or not in this ranking (subset).
        Required if there is one. A dict says so for each mark that stands in place of a rank, with None for a blank:
        ``{"DNF": "below", "DNS": "omit"}``. Those below are unordered among themselves.
    unordered : bool or str, optional
        Whether items that share a rank have an order that was not seen, as in graded relevance, and are not tied.
        A column name decides row by row. By default a column called ``"unordered"`` does, if there is one.
    none, anchor : optional
        The id of the item that is a "none of these" option, or the anchor of MaxDiff. Its features may be blank, and
        are not read. See `from_choices` and `from_best_worst`, which also add its rows.
    blank_features : {"omit", "omit_ranking"}, optional
        What becomes of a row with a blank feature, which is otherwise refused: its item leaves that ranking, or the
        whole ranking is left out. A warning gives the counts.
    margin : str, optional
        For pairs, the column that holds each pair's margin in both its rows, as `to_long` writes it. See `from_pairs`.

    Returns
    -------
    Rankings

    Examples
    --------
    >>> import pandas as pd, bayesdyad as bd
    >>> table = pd.DataFrame({"race": [1, 1, 2, 2], "driver": list("abba"), "position": [1, 2, 1, 2]})
    >>> bd.Rankings.from_long(table, ranking="race", item="driver", rank="position").to_orderings()
    [['a', 'b'], ['b', 'a']]
    """
    source = Source(table)
    if rank is not None and score is not None:
        raise DataError("Pass rank= (lower is better) or score= (higher is better), and not both.")
    argument = "rank" if score is None else "score"
    column = score if score is not None else "rank" if rank is None else rank
    is_omitted = np.zeros(len(source), bool)
    if isinstance(unranked, Mapping):
        values, is_omitted = _parse_marked_numbers(source, source.column(column, argument), unranked)
        unranked = "below" if np.isnan(values[~is_omitted]).any() else None
    else:
        values = source.numbers(column, argument)
    if score is None:
        source.refuse(values < 0, source.column(column, argument), _NEGATIVE_RANK_MESSAGE, _NA_VALUES_HINT)
    else:
        values = -values
    entries = build_long_entries(source, ranking, item, values, dyad_features)
    if unordered is None:
        unordered = "unordered" if "unordered" in source.table.columns else False
    flags = np.full(len(source), unordered) if isinstance(unordered, bool) else source.flags(unordered, "unordered")
    if unranked == "below" and not np.isnan(values).any() and len(source) < len(entries.ids) * len(entries.labels):
        raise DataError(
            'unranked="below" applies to blank ranks, and there is none: in a long table an item with no row was not '
            "on offer. If that is meant, omit unranked=. For top-k data, add a row with a blank rank for each such "
            "item, or use from_orderings.",
            read_hint='For a file of top-k lists, pass layout="ballots".',
        )
    options = collect_shared_options(
        context, weight, groups, items, context_features, item_features, time, blank_features, weight_type
    )
    roles = {role: label for role, label in ((NONE, none), (ANCHOR, anchor)) if label is not None}
    for role, label in roles.items():
        locate(plain_index([label]), entries.labels, f"{role} item", "the table's items")
    entries = replace(entries, unordered=flags, are_places=score is None, columns={**entries.columns, **roles})
    if is_omitted.any():
        entries = entries.take(np.flatnonzero(~is_omitted))
    return cls(**extract_outcomes(assemble(source, entries, unranked=unranked, margin=margin, **options)))


def _select_item_columns(source: Source, options: dict[str, Any]) -> list[Any]:
    """Return the columns of a wide table that no other argument takes."""
    if list_named_columns(options["item_features"]):
        raise DataError("In a table with a column for each item, item_features= must be a DataFrame indexed by item.")
    taken = [options[name] for name in ("context", "weight", "time") if is_name(options[name])]
    taken += list_named_columns(options["groups"], options["context_features"])
    for name in taken:
        if name is not None:
            source.column(name, "A column")
    columns = [name for name in source.table.columns if name not in taken]
    if not columns:
        raise DataError("The table has no column left for the items.")
    return columns


def assemble_wide(
    source: Source,
    labels: Sequence[Any],
    cells: Array,
    options: dict[str, Any],
    *,
    are_scores: bool,
    unordered: bool,
    unranked: Unranked = None,
    omitted: Array | None = None,
) -> dict[str, Any]:
    """Assemble a ranking from each row of `cells`, leaving out those that `omitted` marks."""
    if not isinstance(unordered, bool):
        raise DataError("For a table with a column for each item, unordered= must be True or False.")
    if options["items"] is None:
        options = options | {
            "item_features": index_item_features(options["item_features"], labels, plain_index(labels))
        }
    max_rank = max(len(labels), len(as_names(options["items"])))
    for label, column in zip(labels, cells.T, strict=True) if not are_scores else ():
        ranks = pd.Series(column, name=label)
        source.refuse(column < 0, ranks, _NEGATIVE_RANK_MESSAGE, _NA_VALUES_HINT)
        source.refuse(
            column > max_rank,
            ranks,
            f"a rank among {max_rank} items cannot be that large. If the column is not an item, drop it or name it in "
            "context_features= or groups=; if the cells are scores, read them as scores",
            f'{_NA_VALUES_HINT} For scores, pass layout="scores".',
        )
    rows, items = np.divmod(np.arange(cells.size), len(labels))
    ranks = -cells.ravel() if are_scores else cells.ravel()
    entries = Entries(
        row_ids(source), rows, plain_index(labels), items, ranks, rows, np.full(cells.size, unordered), not are_scores
    )
    if omitted is not None:
        entries = entries.take(np.flatnonzero(~omitted))
    return assemble(source, entries, unranked=unranked, **options)


def assemble_multilabel(
    source: Source, labels: Sequence[Any], flags: Array, calibration: Hashable, options: dict[str, Any]
) -> dict[str, Any]:
    """Assemble the labels that apply above the calibration item, and the others below it."""
    cells = flags.astype(float)
    if calibration is not None:
        if calibration in labels:
            raise DataError(f"A label is already called {show(calibration)}. Pass another name as calibration=.")
        labels, cells = [*labels, calibration], np.column_stack([cells, np.full(len(source), 0.5)])
    return assemble_wide(source, labels, cells, options, are_scores=True, unordered=True)


def from_wide[R](
    cls: type[R],
    ranks: pd.DataFrame | Array,
    *,
    context: Column = None,
    weight: Column = None,
    groups: Groups = None,
    time: Column = None,
    items: Sequence[Any] | None = None,
    context_features: Features = None,
    item_features: Features = None,
    unranked: Unranked = None,
    unordered: bool = False,
    blank_features: BlankFeatures = None,
    weight_type: WeightType = None,
) -> R:
    """Build rankings from a table with a row for each ranking and a column for each item, whose cells are ranks.

    Parameters
    ----------
    ranks : DataFrame or 2-d array
        Ranks, 1 best. The index gives the rankings' ids. Every column that no other argument names is an item.
    context, weight, groups, time, items, context_features, item_features, unranked, unordered, blank_features
        As for `from_long`.
    weight_type
        As for `from_long`.

    Returns
    -------
    Rankings

    Examples
    --------
    >>> import pandas as pd, bayesdyad as bd
    >>> bd.Rankings.from_wide(pd.DataFrame({"tea": [1, 2], "coffee": [2, 1]})).to_orderings()
    [['tea', 'coffee'], ['coffee', 'tea']]
    """
    source = Source(ranks)
    options = collect_shared_options(
        context, weight, groups, items, context_features, item_features, time, blank_features, weight_type
    )
    labels = _select_item_columns(source, options)
    cells = np.column_stack([source.numbers(name, "rank") for name in labels])
    return cls(
        **assemble_wide(source, labels, cells, options, are_scores=False, unordered=unordered, unranked=unranked)
    )


def from_scores[R](
    cls: type[R],
    scores: pd.DataFrame | Array,
    *,
    context: Column = None,
    weight: Column = None,
    groups: Groups = None,
    time: Column = None,
    items: Sequence[Any] | None = None,
    context_features: Features = None,
    item_features: Features = None,
    unranked: Unranked = None,
    unordered: bool = False,
    blank_features: BlankFeatures = None,
    weight_type: WeightType = None,
) -> R:
    """Build rankings from a table with a column for each item, whose cells are scores. Higher is better.

    Only the order of the scores in each row is kept. For a long table, use `from_long` with ``score=``.

    Parameters
    ----------
    scores : DataFrame or 2-d array
        Every column that no other argument names is an item.
    context, weight, groups, time, items, context_features, item_features, unranked, unordered, blank_features
        As for `from_long`.
    weight_type
        As for `from_long`.

    Returns
    -------
    Rankings

    Examples
    --------
    >>> import pandas as pd, bayesdyad as bd
    >>> bd.Rankings.from_scores(pd.DataFrame({"svm": [0.91], "forest": [0.94]})).to_orderings()
    [['forest', 'svm']]
    """
    source = Source(scores)
    options = collect_shared_options(
        context, weight, groups, items, context_features, item_features, time, blank_features, weight_type
    )
    labels = _select_item_columns(source, options)
    cells = np.column_stack([source.numbers(name, "score") for name in labels])
    return cls(**assemble_wide(source, labels, cells, options, are_scores=True, unordered=unordered, unranked=unranked))


def from_multilabel[R](
    cls: type[R],
    labels: pd.DataFrame | Array,
    *,
    calibration: Hashable = CALIBRATION,
    context: Column = None,
    weight: Column = None,
    groups: Groups = None,
    time: Column = None,
    items: Sequence[Any] | None = None,
    context_features: Features = None,
    item_features: Features = None,
    blank_features: BlankFeatures = None,
    weight_type: WeightType = None,
) -> R:
    """Build rankings from multi-label data: the labels that apply, unordered, above those that do not.

    Parameters
    ----------
    labels : DataFrame or 2-d array
        A column of 1 and 0 for each label.
    calibration : str or None
        The name of an extra item placed between the two groups (Fürnkranz et al. 2008), so that a label is predicted
        to apply when it ranks above that item. None adds no such item.
    context, weight, groups, time, items, context_features, item_features, blank_features
        As for `from_long`. `items` and `item_features` include the calibration item.
    weight_type
        As for `from_long`.

    Returns
    -------
    Rankings

    Examples
    --------
    >>> import pandas as pd, bayesdyad as bd
    >>> bd.Rankings.from_multilabel(pd.DataFrame({"calm": [1], "sad": [0]})).to_orderings()
    [['calm', 'calibration', 'sad']]
    """
    source = Source(labels)
    options = collect_shared_options(
        context, weight, groups, items, context_features, item_features, time, blank_features, weight_type
    )
    names = _select_item_columns(source, options)
    flags = np.column_stack([source.flags(name, "labels") for name in names])
    return cls(**assemble_multilabel(source, names, flags, calibration, options))
