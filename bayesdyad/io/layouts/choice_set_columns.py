"""Columns that name the items on offer, and answers that pick from them by name or by position."""

import re
import string
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pandas as pd

from bayesdyad._typing import Array
from bayesdyad.data.near_duplicates import normalize_spelling
from bayesdyad.errors import DataError
from bayesdyad.io.known_headers import PLACE_STEMS, is_item_stem, parse_position_header, split_numbered_header
from bayesdyad.io.layouts.attributes import alternative_key
from bayesdyad.io.layouts.options import Reading, pop_choice
from bayesdyad.io.markers import NA_MARKERS
from bayesdyad.io.notes import note
from bayesdyad.io.sheet import Sheet, key

# Plain "none" is not here, as it may mean that there was no answer.
NONE_OF_THESE = frozenset(
    {"none_of_these", "none_of_the_above", "none_of_them", "neither", "neither_of_these", "no_purchase", "opt_out"}
)
_SAMPLE_ROWS = 200


def group_numbered_columns(columns: Sequence[str]) -> dict[str, list[str]]:
    """Group headers such as ``item1``, ``item2`` by their stem, in order."""
    runs = defaultdict(list)
    for column in columns:
        if (parts := split_numbered_header(column)) is not None:
            runs[parts[0]].append((parts[1], column))
    return {prefix: [column for _, column in sorted(run)] for prefix, run in runs.items() if len(run) > 1}


def _sample_answered_rows(sheet: Sheet, answer: str, columns: Sequence[str]) -> list[tuple[str, list[str]]]:
    cells = zip(*(sheet.text(column)[:_SAMPLE_ROWS] for column in (answer, *columns)), strict=True)
    return [(pick, [name for name in row if name.lower() not in NA_MARKERS]) for pick, *row in cells]


def find_best_worst_set_columns(reading: Reading, best: str) -> list[list[str]]:
    """Find the runs of headers whose cells name different items in each row, the best among them."""
    matches = []
    for columns in group_numbered_columns(reading.free).values():
        rows = _sample_answered_rows(reading.sheet, best, columns)
        fits = [
            len(set(row)) == len(row)
            and (pick in row or pick.lower() in NA_MARKERS or len(normalize_spelling(pick)) < 2)
            for pick, row in rows
        ]
        if np.mean(fits) > 0.9:
            matches.append(columns)
    return matches


def find_choice_set_columns(reading: Reading, chosen: str) -> list[str]:
    """Find the one such run for a choice. Attributes are numbered too, so its header or its names must show it."""
    matches = []
    for prefix, columns in group_numbered_columns(reading.unclaimed).items():
        if prefix in PLACE_STEMS or parse_position_header(columns[0]):
            continue
        rows = _sample_answered_rows(reading.sheet, chosen, columns)
        are_distinct = np.mean([len(set(row)) == len(row) for _, row in rows]) > 0.9
        are_picked = np.mean([pick in row and not normalize_spelling(pick).isdigit() for pick, row in rows]) > 0.5
        if are_distinct and (are_picked or is_item_stem(prefix)):
            matches.append(columns)
    return matches[0] if len(matches) == 1 else []


def _parse_positions(answers: Array, width: int) -> Array:
    """Read 2, B or "Option 2" as position 1, and anything else as -1."""
    meanings = {str(position + 1): position for position in range(width)}
    meanings |= {letter: position for position, letter in enumerate(string.ascii_lowercase[:width])}
    by_answer = {answer: meanings.get(alternative_key(answer), -1) for answer in set(answers.ravel())}
    return np.vectorize(by_answer.__getitem__, otypes=[int])(answers)


def match_names(answers: Array, offered: Array) -> Array:
    """Return (row, position) flags for the offered name that each answer is a spelling of."""
    codes, names = pd.factorize(np.column_stack([answers, offered]).ravel())
    spellings = pd.factorize(np.array([normalize_spelling(name) for name in names], object))[0]
    grid = spellings[codes].reshape(len(offered), -1)
    return (grid[:, 1:] == grid[:, :1]) & (offered != "")


def _is_in(cells: Array, markers: Collection[str]) -> Array:
    return np.isin(cells, [cell for cell in set(cells.ravel()) if cell.lower() in markers])


def clear_missing(sheet: Sheet, answers: Array, offered: Array) -> tuple[Array, Array]:
    """Return the answers and the offered names with "" for markers such as NA, unless they name an item.

    A marker is an item if it is the first answer to a row that offers it, or if it is offered before another item.
    """
    is_marker = _is_in(offered, NA_MARKERS)
    precedes_item = is_marker[:, :-1] & ~is_marker[:, 1:]
    is_picked = is_marker & (offered == answers[:, :1]) & ~_is_in(answers[:, 1:], NA_MARKERS).any(axis=1, keepdims=True)
    items = {name.lower() for name in (*offered[:, :-1][precedes_item], *offered[is_picked])} - {""}
    markers = (NA_MARKERS - items) | sheet.na_values
    return np.where(_is_in(answers, markers), "", answers), np.where(_is_in(offered, markers), "", offered)


def as_names(answers: Array, offered: Array, options: dict[str, Any], others: Collection[str]) -> Array:
    """Return the answers, row by question, with any positions in the row replaced by the names that are there.

    `others` are answers that pick nothing.
    """
    meaning = pop_choice(options, "answers", ("names", "positions"))
    if meaning == "names":
        return answers
    positions = _parse_positions(answers, offered.shape[1])
    by_position = np.where(positions >= 0, np.take_along_axis(offered, positions, axis=1), "")
    by_position = np.where(by_position == "", answers, by_position)
    if meaning is None:
        is_other = np.vectorize(lambda answer: answer in others or key(answer) in NONE_OF_THESE, otypes=[bool])
        is_pick = (answers != "") & ~is_other(answers)
        if (by_position == answers).all() or (positions < 0)[is_pick].any():
            return answers
        if np.column_stack([match_names(column, offered).any(axis=1) for column in answers.T])[is_pick].all():
            # Survey tools write a position as 2 or B, so an offered name such as "b" or "Option 2" is that name.
            if not all(re.fullmatch(r"[0-9.]+|[A-Z]", answer) for answer in set(answers[is_pick])):
                return answers
            raise DataError(
                "The answers could be the items' names or their positions in the set. Pass "
                'answers="names" or answers="positions".'
            )
    note("The answers are positions in the set.")
    return by_position
