"""Orderings in a sheet: items under a column for each place, or a whole ordering in one cell."""

import json
import re
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pandas as pd

from bayesdyad.data.orderings import flatten
from bayesdyad.errors import DataError, listing, show
from bayesdyad.io.known_headers import COUNTERS, parse_position_header, split_numbered_header
from bayesdyad.io.layouts.ballots import Marks
from bayesdyad.io.layouts.options import Reading
from bayesdyad.io.markers import OVERVOTE
from bayesdyad.io.sheet import Sheet, cell_text, is_unnamed

_SAMPLE_ROWS = 200


def _split_cell(text: str, separator: str | None) -> list[Any]:
    if separator == "[":
        parts = json.loads(text or "[]")
        return [{cell_text(name) for name in part} if isinstance(part, list) else cell_text(part) for part in parts]
    groups = text.split(separator) if separator else re.sub(r"\s*=\s*", "=", text).split()
    groups = groups[:-1] if groups and not groups[-1].strip() and separator != ">" else groups
    tied = [[name.strip() for name in group.split("=")] for group in groups] if text else []
    if any(not name or names.count(name) > 1 for names in tied for name in names):
        raise ValueError(text)
    return [names[0] if len(names) == 1 else set(names) for names in tied]


def _split_names(text: str, separator: str) -> list[str]:
    return [part.strip() for part in text.removesuffix(separator).split(separator)] if text else []


def _are_permutations(texts: Collection[str], separator: str) -> bool:
    """Whether every cell lists the same several names. Boxes to tick are written alike, but their sets differ."""
    lists = {tuple(sorted(_split_names(text, separator))) for text in texts if text}
    return len(lists) == 1 and all(1 < len(names) == len(set(names)) for names in lists)


def _is_from_forms(texts: Collection[str]) -> bool:
    """Microsoft Forms ends every name with a semicolon, and the names may hold any other mark."""
    return all(text[-1:] in (";", "") for text in texts) and _are_permutations(texts, ";")


def _split_joined_ties(orderings: list[list[Any]], items: Collection[str]) -> list[list[Any]]:
    """Read ``c>ab`` as ``c>a=b``, if `items` lists only the letters and no ordering has both ab and a."""
    names = {name for ordering in orderings for name in ordering if isinstance(name, str)}
    letters = {name for name in names if len(name) == 1 and name.isalpha()}
    joined = names - letters
    if not joined or any(name in items or not set(name) <= letters for name in joined):
        return orderings
    written = ["".join(name for group in ordering for name in group) for ordering in orderings]
    if any(len(set(text)) < len(text) for text in written):
        return orderings
    if not items:
        raise DataError(
            f"{listing(sorted(joined))} may be an item or a tie of single letters. List every item in items=; a name "
            "that it lacks is then read as a tie."
        )
    return [[set(g) if isinstance(g, str) and g in joined else g for g in ordering] for ordering in orderings]


def read_cell_marks(reading: Reading, column: str) -> Marks:
    sheet = reading.sheet
    codes, distinct = pd.factorize(sheet.text(column).str.replace("≻", ">"))
    texts = distinct.tolist()
    separator = next((mark for mark in ">;|," if any(mark in text for text in texts)), None)
    if all(text[:1] in ("[", "") for text in texts):
        separator = "["
    if separator is None and any("<" in text for text in texts):
        raise DataError(
            f'Column {show(column)} uses "<", which could point either way. Write the best first, with ">".'
        )
    parsed = []
    is_forms = _is_from_forms(texts)
    for index, text in enumerate(texts):
        try:
            parsed.append(_split_names(text, ";") if is_forms else _split_cell(text, separator))
        except ValueError, TypeError:
            sheet.source.refuse(codes == index, sheet.cells[column], "that is not an ordering such as b>a=c")
    if separator in (">", None):
        parsed = _split_joined_ties(parsed, reading.arguments.get("items") or ())
    return Marks.of(*flatten([parsed[code] for code in codes], sheet.cells.index))


def _split_shared_ranks(reading: Reading, marks: Marks) -> Marks:
    """Split a cell that joins candidates: ``a=b`` is a tie, and ``a|b`` an overvote."""
    known = set(marks.names) - {""}
    declared = reading.arguments.get("items") or ()
    splits = [[part.strip() for part in re.split("[=|]", name)] for name in marks.names]
    splits = [
        parts if set(parts) <= known and name not in declared else [name]
        for name, parts in zip(marks.names, splits, strict=True)
    ]
    if all(len(parts) == 1 for parts in splits):
        return marks
    if reading.options.get("overvotes") != "tie":
        for code, name in enumerate(marks.names):
            if len(splits[code]) > 1 and "|" in name:
                splits[code] = [OVERVOTE]
    names = pd.Series(splits).iloc[marks.codes].reset_index(drop=True).explode()
    return Marks.of(marks.rows[names.index], names, marks.places[names.index])


def read_position_marks(reading: Reading, columns: Sequence[str]) -> Marks:
    names = pd.concat([reading.sheet.text(column) for column in columns], ignore_index=True)
    names = names.iloc[np.arange(len(names)).reshape(len(columns), -1).T.ravel()]
    rows, positions = np.divmod(np.arange(len(names)), len(columns))
    return _split_shared_ranks(reading, Marks.of(rows, names, positions + 1.0))


def find_ordering_column(reading: Reading) -> str | None:
    sheet = reading.sheet
    if "ordering" in reading.options:
        return sheet.find(reading.options.pop("ordering"), "ordering")
    samples = {column: sheet.text(column)[:_SAMPLE_ROWS] for column in reading.free if not sheet.is_numeric(column)}
    named = [c for c in reading.detect("ordering") if c in samples and samples[c].str.contains(r"\S[\s;,|=>]+\S").any()]
    marked = []
    forms = []
    for column, sample in samples.items():
        texts = sample.tolist()
        if 2 * sum(re.search(r'[^-<>]\s*[>≻]|^\[[\["]', text) is not None for text in texts) >= len(texts):
            marked.append(column)
        if _is_from_forms(texts) and len(set(texts) - {""}) > 1:
            forms.append(column)
    matches = named or forms or marked or (sheet.columns if len(sheet.columns) == 1 else [])
    if len(matches) > 1:
        raise DataError(f"Several columns hold orderings: {listing(matches)}. Pick one with ordering=.")
    return matches[0] if matches else None


def find_permutation_column(reading: Reading) -> str | None:
    """Return the one column that lists the same names in various orders. A last resort: it may be a display order."""
    matches = []
    for column in reading.free:
        texts = set(reading.sheet.text(column)[:_SAMPLE_ROWS]) - {""}
        if len(texts) > 1 and any(_are_permutations(texts, separator) for separator in ";,"):
            matches.append(column)
    return matches[0] if len(matches) == 1 else None


def find_position_columns(sheet: Sheet, columns: dict[str, str], *, told: bool) -> list[str] | None:
    """Return the columns that stand for places, in order, if the headers or the user say that some do."""
    positions = {column: position for column, label in columns.items() if (position := parse_position_header(label))}
    if len(positions) < 2:
        counted = {
            c: parts[1]
            for c, label in columns.items()
            if (parts := split_numbered_header(label)) and parts[0] in COUNTERS
        }
        if sheet.has_header:  # An empty header cell is called "column 2".
            counted = {column: rank for column, rank in counted.items() if not is_unnamed(column)}
        # Value labels, as in an SPSS file, turn numbers into names.
        coded = [column for column in list(counted)[:2] if column not in sheet.value_labels]
        holds_names = not any(sheet.holds_numbers(column, "rank") for column in coded)
        if len(counted) > 1 and (told or holds_names):
            positions = counted
        elif told:
            positions = {column: position for position, column in enumerate(columns)}
        else:
            return None
    first = min(positions.values(), default=0)
    if sorted(positions.values()) != list(range(first, first + len(positions))):
        raise DataError(
            f"The columns {listing(positions)} skip or repeat a place. List the places, best first, in ordering=."
        )
    return sorted(positions, key=positions.__getitem__) or None


def refuse_stray_places(sheet: Sheet, places: list[str], columns: dict[str, str]) -> None:
    """Refuse to ignore a column that holds the same names as the places do."""
    names = {name for column in places for name in sheet.text(column)[:2000]} - {""}
    others = [c for c in columns if c not in places and not sheet.holds_numbers(c)]
    stray = [c for c in others if sheet.text(c)[:2000].isin(names).mean() > 0.3]
    if stray or (parse_position_header(columns[places[0]]) or 1) > 1:
        raise DataError(
            f"The header has the places {listing(places)}, but {listing(stray or others)} may be one too. List the "
            "places, best first, in ordering=."
        )
