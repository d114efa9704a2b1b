"""Constructors for answers that pick from a set: the best, or the best and the worst."""

import string
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import pandas as pd

from bayesdyad._typing import Array
from bayesdyad.data import thresholds
from bayesdyad.data.assemble import (
    Entries,
    assemble,
    collect_shared_options,
    factorize,
    list_named_columns,
    match_items,
    recode_items,
    resolve_known_products,
    row_ids,
)
from bayesdyad.data.feature_rows import index_item_features
from bayesdyad.data.missing_features import BlankFeatures
from bayesdyad.data.near_duplicates import align_spellings
from bayesdyad.data.orderings import add_unlisted_items, complete_orderings
from bayesdyad.data.outside_option import ANCHOR, NONE
from bayesdyad.data.source import Column, Columns, Features, Groups, Source, as_names, is_blank
from bayesdyad.data.tables import build_long_entries
from bayesdyad.data.thresholds import BEST, REST, WORST
from bayesdyad.data.weights import WeightType
from bayesdyad.errors import DataError, show

type AnswerType = Literal["names", "positions"] | None

UNKNOWN_ANSWER_HINT = (
    'If it means none of these, name it with none=; for positions in the row, pass answers="positions".'
)


def _locate_picks(
    source: Source, answers: dict[str, Hashable], offered: Array, labels: pd.Index, answer_type: AnswerType
) -> dict[str, Array]:
    """Return which of its row's items each answer picks, and -1 for a blank. All are names, or all are letters."""
    if answer_type not in ("names", "positions", None):
        raise DataError(f'answers= must be "names" or "positions", not {show(answer_type)}.')
    has_capitals = False
    letters = {letter: position for position, letter in enumerate(string.ascii_uppercase[: offered.shape[1]])}
    by_name, by_letter, is_missing = (np.empty((len(answers), len(source)), dtype) for dtype in (int, int, bool))
    for index, (argument, column) in enumerate(answers.items()):
        values = source.column(column, argument)
        (codes, distinct), is_missing[index] = factorize(values), is_blank(values)
        by_name[index] = match_items(values, offered, labels)
        has_capitals |= any(value in letters for value in distinct)
        by_letter[index] = np.array([letters.get(str(value).strip().upper(), -1) for value in distinct] + [-1])[codes]
    by_letter[offered[np.arange(len(source)), by_letter] < 0] = -1
    if answer_type is None:
        if has_capitals and ((by_letter >= 0) == (by_name >= 0)).all() and (by_letter != by_name).any():
            raise DataError(
                "The answers could be the items' names or letters for positions in the row. Pass "
                'answers="names" or answers="positions".'
            )
        answer_type = "positions" if (by_letter >= 0).sum() > (by_name >= 0).sum() else "names"
    picks = by_letter if answer_type == "positions" else by_name
    for column, unknown in zip(answers.values(), (picks < 0) & ~is_missing, strict=True):
        reason = "that is not among the row's items, by name or by letter (A for the first)"
        source.refuse(unknown, source.table[column], reason, UNKNOWN_ANSWER_HINT)
    return dict(zip(answers, picks, strict=True))


def _build_choice_entries(
    source: Source, offered: Columns, best: Hashable, worst: Hashable, answer_type: AnswerType, none: Hashable = None
) -> Entries:
    columns = [source.column(name, "offered") for name in as_names(offered)]
    if len(columns) < 2:
        raise DataError("offered= must list the columns that name the items on offer, at least two.")
    if none is not None:  # It takes the last place, and letter, of each row that does not list it.
        is_listed = np.any([column.isin([none]) for column in columns], axis=0)
        columns.append(pd.Series([none] * len(source), dtype=object).mask(is_listed))
    names = pd.concat(columns, ignore_index=True)
    codes, labels = factorize(names.mask(is_blank(names)), sort=True)
    grid = codes.reshape(len(columns), -1).T
    ranks = np.full(grid.shape, REST)
    answers = {argument: column for argument, column in (("best", best), ("worst", worst)) if column is not None}
    for argument, picks in _locate_picks(source, answers, grid, labels, answer_type).items():
        rows, taken = np.flatnonzero(picks >= 0), np.zeros(len(source), bool)
        taken[rows] = ranks[rows, picks[rows]] != REST
        source.refuse(taken, source.table[answers[argument]], "the same item cannot be both best and worst")
        ranks[rows, picks[rows]] = BEST if argument == "best" else WORST
    rows, positions = np.nonzero(grid >= 0)
    return Entries(
        row_ids(source),
        rows,
        labels,
        grid[rows, positions],
        ranks[rows, positions],
        rows,
        np.ones(len(rows), bool),
        False,
    )


def from_best_worst[R](
    cls: type[R],
    table: pd.DataFrame,
    offered: Columns,
    best: Hashable = "best",
    worst: Hashable = "worst",
    *,
    context: Column = None,
    weight: Column = None,
    groups: Groups = None,
    time: Column = None,
    items: Sequence[Any] | None = None,
    context_features: Features = None,
    item_features: Features = None,
    passes: pd.DataFrame | None = None,
    dual_response: Column = None,
    anchor: Hashable = None,
    blank_features: BlankFeatures = None,
    weight_type: WeightType = None,
    answers: AnswerType = None,
) -> R:
    """Build rankings from best-worst (MaxDiff) answers or tricot trials, one in each row.

    The items between the best and the worst are unordered, and not tied. For a long table that scores the best 1, the
    worst -1 and the others 0, use `from_long` with ``score=`` and ``unordered=True``.

    Parameters
    ----------
    table : DataFrame
    offered : list of str
        The columns that name the items on offer. A blank cell makes a smaller set.
    best, worst : str or None
        The columns with the answers, as names or as letters (A for the first of `offered`). A blank is no answer.
    context, weight, groups, time, items, context_features, item_features, blank_features
        As for `from_long`. `item_features` is a frame indexed by item.
    weight_type
        As for `from_long`.
    answers : {"names", "positions"}, optional
        Required if the answers could be either names or letters.
    passes : DataFrame, optional
        Direct binary anchoring: a row for each person of `groups`, and a yes-or-no column for each item, saying whether
        it matters at all. Each cell that is not blank adds a ranking of that item against the anchor, with the groups,
        context and weight of the person's first task.
    dual_response : str, optional
        Dual-response anchoring: the column that says whether ``"all"``, ``"some"`` or ``"none"`` of the set's items
        matter. The anchor joins the set last, among the middle items, or first. A blank leaves it out.
    anchor : optional
        The id of the item that stands for the threshold, by default ``"anchor"``. It is kept in ``columns["anchor"]``.

    Returns
    -------
    Rankings

    Examples
    --------
    >>> import pandas as pd, bayesdyad as bd
    >>> trial = pd.DataFrame({"a": ["red"], "b": ["black"], "c": ["pinto"], "best": ["C"], "worst": ["A"]})
    >>> bd.Rankings.from_best_worst(trial, offered=["a", "b", "c"]).to_orderings()
    [['pinto', 'black', 'red']]
    >>> bd.Rankings.from_best_worst(trial.assign(good="all"), ["a", "b", "c"], dual_response="good").to_orderings()
    [['pinto', 'black', 'red', 'anchor']]
    """
    if list_named_columns(item_features):
        raise DataError("For best-worst data, item_features= must be a DataFrame indexed by item.")
    if best is None and worst is None:
        raise DataError("Name the column of at least one answer, as best= or worst=.")
    source = Source(table)
    options = collect_shared_options(
        context, weight, groups, items, context_features, item_features, time, blank_features, weight_type
    )
    entries = _build_choice_entries(source, offered, best, worst, answers)
    if passes is not None or dual_response is not None:
        anchor = ANCHOR if anchor is None else anchor
        entries = thresholds.add_anchor(source, entries, anchor, passes, dual_response, groups)
    elif anchor is not None:
        raise DataError("anchor= only names the anchor. Give the answers that place it, as passes= or dual_response=.")
    return cls(**assemble(source, entries, **options))


def from_choices[R](
    cls: type[R],
    table: pd.DataFrame,
    ranking: Columns = None,
    item: Hashable = None,
    chosen: Hashable = "chosen",
    *,
    offered: Columns = None,
    context: Column = None,
    weight: Column = None,
    groups: Groups = None,
    time: Column = None,
    items: Sequence[Any] | None = None,
    context_features: Features = None,
    item_features: Features = None,
    dyad_features: Features = None,
    none: Hashable = None,
    dual_response: Column = None,
    blank_features: BlankFeatures = None,
    weight_type: WeightType = None,
    answers: AnswerType = None,
) -> R:
    """Build rankings from single choices: one item above the unordered rest.

    Parameters
    ----------
    table : DataFrame
        Either a row for each item on offer (give `ranking` and `item`), or a row for each choice (give neither).
    ranking, item : str, optional
        As for `from_long`.
    chosen : str
        With a row for each item, a yes-or-no column. With a row for each choice, the chosen item's name.
    offered : list of str, optional
        With a row for each choice, the columns that name the items on offer. By default, every known item was.
    context, weight, groups, time, items, context_features, item_features, dyad_features, blank_features
        As for `from_long`. `dyad_features` needs a row for each item.
    weight_type
        As for `from_long`.
    answers : {"names", "positions"}, optional
        As for `from_best_worst`, with `offered`.
    none : optional
        The id of a "none of these" option, which is then on offer in every set and kept in ``columns["none"]``. It has
        no attributes, so its features may be blank; its constant is the slope of a new dyad feature, ``"none"``. With
        a row for each item its rows may be left out, and a set with no chosen row then means none.
    dual_response : str, optional
        The yes-or-no column that says whether the chosen product would really be bought. Yes puts the none option
        (by default ``"none"``) among the rest, no puts it above the chosen product, and a blank leaves it out.

    Returns
    -------
    Rankings

    Examples
    --------
    >>> import pandas as pd, bayesdyad as bd
    >>> trips = pd.DataFrame({"trip": [1, 1, 1], "mode": ["air", "bus", "car"], "chosen": [0, 0, 1]})
    >>> bd.Rankings.from_choices(trips, "trip", "mode").to_orderings()
    [['car', Unordered(['air', 'bus'])]]
    >>> bd.Rankings.from_choices(trips.assign(go="no"), "trip", "mode", dual_response="go").to_orderings()
    [['none', 'car', Unordered(['air', 'bus'])]]
    """
    source = Source(table)
    options = collect_shared_options(
        context, weight, groups, items, context_features, item_features, time, blank_features, weight_type
    )
    if dual_response is not None and none is None:
        none = NONE
    # In a dual response the first choice is forced.
    offered_none = none if dual_response is None else None
    if ranking is None and item is None:
        if dyad_features is not None or list_named_columns(item_features):
            raise DataError("Features in the table's own columns need a row for each item: pass ranking= and item=.")
        names = source.labels(chosen, "chosen")
        if offered is not None:
            entries = _build_choice_entries(source, offered, chosen, None, answers, offered_none)
        elif items is None and names.isin([0, 1]).all():
            raise DataError(f"Column {show(chosen)} holds yes or no, and not names: pass ranking= and item=.")
        elif none is None:
            return cls(**complete_orderings(source, _build_chosen_entries(source, names), "below", options))
        else:
            entries = _build_chosen_entries(source, names)
            options["item_features"] = index_item_features(item_features, items, entries.labels)
            entries = _add_unchosen_products(
                entries, resolve_known_products(items, options["item_features"], entries.labels, none)
            )
    elif ranking is None or item is None or offered is not None:
        raise DataError("Pass both ranking= and item= (a row for each item), or neither (a row for each choice).")
    else:
        entries = build_long_entries(
            source, ranking, item, np.where(source.flags(chosen, "chosen"), BEST, REST), dyad_features
        )
        entries = replace(entries, unordered=np.ones(len(source), bool))
    if offered_none is not None:
        entries = thresholds.add_none_option(entries, none)
    _require_one_choice(source, entries, chosen)
    if dual_response is not None:
        entries = thresholds.add_dual_response(source, entries, none, dual_response)
    data: Any = cls(**assemble(source, entries, **options))
    if none is not None and data.context_varies:
        raise DataError("The context varies within these sets, so the none option would have no context of its own.")
    return data


def _build_chosen_entries(source: Source, names: pd.Series) -> Entries:
    rows = np.arange(len(source))
    codes, labels = factorize(names, sort=True)
    return Entries(row_ids(source), rows, labels, codes, np.full(len(rows), BEST), rows, np.zeros(len(rows), bool))


def _add_unchosen_products(chosen: Entries, products: pd.Index) -> Entries:
    """Put every other product on offer beside each chosen item."""
    labels = products.append(align_spellings(chosen.labels, products).difference(products))
    entries = add_unlisted_items(recode_items(chosen, labels))
    return replace(entries, rank=np.nan_to_num(entries.rank, nan=REST), unordered=np.ones(len(entries.rank), bool))


def _require_one_choice(source: Source, entries: Entries, chosen: Hashable) -> None:
    picks = np.bincount(entries.ranking, entries.rank == BEST)
    if (picks != 1).any():
        wrong = int((picks != 1).argmax())
        row = entries.rows[(entries.ranking == wrong).argmax()]
        raise DataError(
            f"Ranking {show(entries.ids[wrong])} ({source.where(row)}) has {picks[wrong]:.0f} chosen items, and not "
            f"one. If any number may be chosen, use from_long with score={show(chosen)} and unordered=True.",
            read_hint="If several columns identify a choice set, list them in ranking=."
            if picks[wrong]
            else "If that means none of these, name that option with none=.",
        )
