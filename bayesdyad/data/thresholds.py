"""Survey answers that place a threshold among the items: "none of these", dual response, and MaxDiff's anchor."""

import re
from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayesdyad._typing import Array
from bayesdyad.data.alignment import by_id_column, is_columnar
from bayesdyad.data.assemble import Entries, factorize, read_groups
from bayesdyad.data.features import locate, plain_index
from bayesdyad.data.outside_option import ANCHOR, DUAL_RESPONSE, NONE
from bayesdyad.data.source import Column, Groups, Source, as_frame, is_blank, is_name
from bayesdyad.errors import DataError, closest, listing, show, warn

# The ranks of an answer's entries, and two beyond them. None is 0, which might be taken for "unranked".
ABOVE = 0.5
BEST = 1.0
REST = 2.0
WORST = 3.0
BENEATH = 4.0
_NONE_OPTION = re.compile(r"(none|neither|nothing|no[ _-]?(purchase|choice)|opt[ _-]?out)(\b|_)", re.IGNORECASE)


def _find_first_entries(entries: Entries) -> Array:
    first = np.full(len(entries.ids), -1)
    first[entries.ranking[::-1]] = np.arange(len(entries.ranking))[::-1]
    return first


def _is_item(entries: Entries, item: Hashable) -> Array:
    return entries.labels.isin([item])[entries.item]


def _count_flagged(entries: Entries, flags: Array) -> Array:
    """Count the flagged entries of each ranking."""
    return np.bincount(entries.ranking[flags], minlength=len(entries.ids))


def _add_item(entries: Entries, item: Hashable, ranks: Array) -> Entries:
    """Add an item to each ranking for which `ranks` is not NaN. It is read from the row of that ranking's first."""
    labels = entries.labels if item in entries.labels else entries.labels.append(plain_index([item]))
    first = _find_first_entries(entries)
    rankings = np.flatnonzero(~np.isnan(ranks) & (first >= 0))
    extended = entries.take(np.append(np.arange(len(entries.rank)), first[rankings]))
    items = np.append(entries.item, np.full(len(rankings), labels.get_loc(item)))
    return replace(extended, labels=labels, item=items, rank=np.append(entries.rank, ranks[rankings]))


def _record_outside_role(entries: Entries, role: str, item: Hashable, dual_response: Column) -> Entries:
    columns = {**entries.columns, role: item}
    if dual_response is not None:
        columns[DUAL_RESPONSE] = dual_response if is_name(dual_response) else DUAL_RESPONSE
    return replace(entries, columns=columns)


def _parse_yes_no(source: Source, column: Column, argument: str) -> Array:
    """Return 1 for yes, 0 for no and NaN for a blank."""
    values = source.column(column, argument)
    answered = ~is_blank(values)
    answers = np.full(len(values), np.nan)
    if answered.any():
        answers[answered] = Source(values[answered].to_frame()).flags(values.name, argument)
    return answers


def add_none_option(entries: Entries, none: Hashable) -> Entries:
    """Offer the none option wherever it is not yet. Where nothing else was chosen, it was."""
    ranks = np.where(_count_flagged(entries, entries.rank == BEST) > 0, REST, BEST)
    ranks[_count_flagged(entries, _is_item(entries, none)) > 0] = np.nan
    is_listed = none in entries.labels
    products = entries.labels
    entries = _add_item(entries, none, ranks)
    if not (_is_item(entries, none) & (entries.rank == BEST)).any():
        similar = [item for item in products if closest(none, [item]) or _NONE_OPTION.match(str(item))]
        if similar and not is_listed:
            raise DataError(
                f"none={show(none)} is never chosen and is not among the items, which include {show(similar[0])}. If "
                "that is the none option, pass it as none=; if not, add rows for the none option to the table."
            )
        warn(f"The none option {show(none)} is never chosen.")
    return _record_outside_role(entries, NONE, none, None)


def add_dual_response(source: Source, entries: Entries, none: Hashable, dual_response: Column) -> Entries:
    """Put the none option among the rest where the chosen product would be bought, and above it where not."""
    is_listed = _is_item(entries, none)
    if is_listed.any():
        raise DataError(
            f"With dual_response= the first answer is among the products alone, but {show(none)} is on offer in "
            f"{source.where(entries.rows[is_listed.argmax()])}. Leave it out."
        )
    answers = _parse_yes_no(source, dual_response, "dual_response")[entries.rows]
    is_chosen = entries.rank == BEST
    buys = np.full(len(entries.ids), np.nan)
    buys[entries.ranking[is_chosen]] = answers[is_chosen]
    # A table may repeat the answer on every row, or mark the chosen row alone and leave the others 0 or blank.
    of_set = buys[entries.ranking]
    is_misplaced = (answers > of_set) | (np.isnan(of_set) & ~np.isnan(answers))
    bad_rows = np.bincount(entries.rows[is_misplaced], minlength=len(source)) > 0
    source.refuse(bad_rows, source.column(dual_response, "dual_response"), "the chosen item's row must say so too")
    ranks = np.select([buys == 1, buys == 0], [REST, ABOVE], np.nan)
    return _record_outside_role(_add_item(entries, none, ranks), NONE, none, dual_response)


def add_anchor(
    source: Source, entries: Entries, anchor: Hashable, passes: Any, dual_response: Column, groups: Groups
) -> Entries:
    """Add the anchor to best-worst answers, from either kind of question or both."""
    if anchor in entries.labels:
        raise DataError(f"An item is already called {show(anchor)}. Give the anchor another name with anchor=.")
    ranks = np.full(len(entries.ids), np.nan)
    if dual_response is not None:
        ranks = _read_anchor_ranks(source, entries, dual_response)
    if passes is not None:
        passes = by_id_column(passes, read_groups(source, groups, entries).columns) if is_columnar(passes) else passes
        entries, against_one = _add_single_item_rankings(source, entries, as_frame(passes, "passes="), groups)
        ranks = np.append(ranks, against_one)
    return _record_outside_role(_add_item(entries, anchor, ranks), ANCHOR, anchor, dual_response)


def _read_anchor_ranks(source: Source, entries: Entries, dual_response: Column) -> Array:
    values = source.column(dual_response, "dual_response")
    meanings = {"all": BENEATH, "some": REST, "none": ABOVE}
    codes, distinct = factorize(values)
    ranks = np.array([meanings.get(str(value).strip().lower(), np.nan) for value in distinct] + [np.nan])[codes]
    source.refuse(np.isnan(ranks) & ~is_blank(values), values, 'dual_response= takes "all", "some" or "none"')
    lacks_an_end = _count_flagged(entries, entries.rank != REST) < 2
    source.refuse((ranks == REST) & lacks_an_end, values, "that places the anchor only given both a best and a worst")
    return ranks


def _find_first_rows(source: Source, entries: Entries, groups: Groups, respondents: pd.Index) -> Array:
    """Return the row of each person's first task."""
    table = read_groups(source, groups, entries)
    if respondents.name not in table.columns and len(table.columns) != 1:
        raise DataError(
            "passes= has a row for each person, so groups= must name the person. If it names several groups, give the "
            "index of passes= the name of one."
        )
    ranking_respondents = table[respondents.name if respondents.name in table.columns else table.columns[0]]
    rows = np.flatnonzero(~ranking_respondents.duplicated())
    hint = "passes= must be indexed by person."
    return rows[
        locate(plain_index(respondents), plain_index(ranking_respondents.iloc[rows]), "person", "the answers", hint)
    ]


def _add_single_item_rankings(
    source: Source, entries: Entries, passes: pd.DataFrame, groups: Groups
) -> tuple[Entries, Array]:
    """Add a ranking of one item for each cell that is not blank, and return the anchor's rank in each."""
    if passes.index.has_duplicates:
        raise DataError(f"passes= has more than one row for {listing(passes.index[passes.index.duplicated()])}.")
    cells = Source(passes)
    items = locate(plain_index(passes.columns), entries.labels, "item", "the sets", "passes= has a column for each.")
    answers = np.column_stack([_parse_yes_no(cells, item, "passes") for item in passes.columns])
    person, column = np.nonzero(~np.isnan(answers))
    if entries.ids.dtype.kind in "iu":
        ids = pd.Index(entries.ids.max() + 1 + np.arange(len(person)))
    else:
        ids = pd.Index([f"{passes.index[p]}: {passes.columns[c]}" for p, c in zip(person, column, strict=True)])
    extended = replace(
        entries,
        ids=entries.ids.append(ids),
        ranking=np.append(entries.ranking, len(entries.ids) + np.arange(len(ids))),
        item=np.append(entries.item, items[column]),
        rank=np.append(entries.rank, np.full(len(ids), BEST)),
        rows=np.append(entries.rows, _find_first_rows(source, entries, groups, passes.index)[person]),
        unordered=np.append(entries.unordered, np.ones(len(ids), bool)),
    )
    return extended, np.where(answers[person, column] == 1, BENEATH, ABOVE)
