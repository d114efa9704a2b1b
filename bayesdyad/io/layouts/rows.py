"""Rows that are not responses: those that the user excludes, void ones, and totals."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import pandas as pd

from bayesdyad._typing import Array
from bayesdyad.data.near_duplicates import normalize_spelling
from bayesdyad.data.source import as_names
from bayesdyad.errors import DataError, closest, listing, show, warn
from bayesdyad.io.known_headers import is_qualtrics
from bayesdyad.io.layouts.options import collect_column_keys
from bayesdyad.io.layouts.totals import drop_total_rows
from bayesdyad.io.notes import note
from bayesdyad.io.sheet import Sheet, cell_text, key

_STATUS_HEADERS = (
    *("status", "response_type", "response_status", "ballot_status", "disposition"),
    *("distributionchannel", "distribution_channel"),
)
_VOID_STATUS = (
    "((offline )?survey )?(preview|test)|(.+ )?spam|invalid|spoil(ed|t)|rejected|void(ed)?|cancell?ed|duplicate"
)
_UNFINISHED_STATUS = "partial|incomplete|in progress|abandoned|screened[ -]?out|terminated|over ?quota"
# Qualtrics numbers its statuses by bits: 1 is a preview, 2 a test and 8 spam.
_QUALTRICS_VOID_BITS = 1 | 2 | 8
_FINISHED_HEADERS = ("finished", "complete", "completed")
_SUBMITTED_HEADERS = ("submitdate", "date_submitted")


def _match_cells(sheet: Sheet, column: str, pattern: str) -> Array:
    return sheet.text(column).str.lower().str.fullmatch(f"(?:{pattern})").to_numpy(bool)


def _get_values(sheet: Sheet, column: str, rows: Array) -> list[str]:
    return sheet.text(column)[rows].unique().tolist()


def _find_false_rows(sheet: Sheet, column: str) -> Array:
    flags = sheet.flags(column)
    return np.zeros(len(sheet.cells), bool) if flags is None else ~flags


def _refuse_misspelt(column: str, value: str, cells: Collection[str]) -> None:
    """Refuse a word that resembles a cell. Ids resemble each other, and "incomplete" is no misspelt "complete"."""
    if any(map(str.isdigit, value)):
        return
    if hint := closest(value, [cell for cell in cells if not value.endswith(cell)]):
        raise DataError(f"exclude= lists {show(value)}, which column {show(column)} does not hold.{hint}")


def _find_excluded_rows(sheet: Sheet, column: str, values: Any) -> Array:
    rows = np.zeros(len(sheet.cells), bool)
    spellings = [
        (cells, {cell: normalize_spelling(cell).lower() for cell in cells.unique()})
        for cells in (sheet.text(column), sheet.codes(column))
    ]
    for value in [None] if values is None else as_names(values):
        expected = normalize_spelling(cell_text(value)).lower()
        matches = np.any(
            [cells.isin([cell for cell, text in texts.items() if text == expected]) for cells, texts in spellings], 0
        )
        if not matches.any():
            _refuse_misspelt(column, expected, spellings[0][1].values())
        rows |= matches
    note(f"exclude= leaves out {rows.sum():,} row(s) by {show(column)}.")
    return rows


def _find_void_rows(sheet: Sheet, column: str) -> Array:
    if key(column) == "valid":
        return _find_false_rows(sheet, column)
    rows = _match_cells(sheet, column, _VOID_STATUS)
    if is_qualtrics(sheet):
        codes = pd.to_numeric(sheet.codes(column).astype(object), errors="coerce").fillna(0).to_numpy(int)
        rows = rows | (codes & _QUALTRICS_VOID_BITS != 0)
    return rows


def _find_unfinished_rows(sheet: Sheet, column: str) -> Array:
    if key(column) in _SUBMITTED_HEADERS:
        return _match_cells(sheet, column, "")
    if key(column) in _FINISHED_HEADERS:
        return _find_false_rows(sheet, column)
    # In a table of race results, "disqualified" describes a competitor and not the response.
    is_race = bool(sheet.called(["position", "place"]))
    return _match_cells(sheet, column, _UNFINISHED_STATUS + ("" if is_race else "|disqualified"))


def drop_excluded_rows(sheet: Sheet, options: dict[str, Any]) -> Sheet:
    """Apply ``exclude=``, drop void rows and totals, and refuse unfinished rows in a column that no option names."""
    exclude = options.pop("exclude", {})
    if not isinstance(exclude, Mapping):
        raise DataError(f"exclude= maps columns to the values whose rows to leave out, and is not {show(exclude)}.")
    exclude = {sheet.find(name, "exclude"): values for name, values in exclude.items()}
    is_kept = np.ones(len(sheet.cells), bool)
    for column, values in exclude.items():
        is_kept &= ~_find_excluded_rows(sheet, column, values)
    if not is_kept.any():
        raise DataError("exclude= leaves no row.")
    # An empty list turns off the checks of that column.
    unchecked = [column for column, values in exclude.items() if values is not None and not as_names(values)]
    named = collect_column_keys(options, options.keys()) | set(map(key, unchecked))

    for column in sheet.called({*_STATUS_HEADERS, "valid"} - named) if named.isdisjoint(_STATUS_HEADERS) else ():
        rows = _find_void_rows(sheet, column) & is_kept
        description = f"void: {show(column)} is {listing(_get_values(sheet, column, rows))}"
        hint = f"To keep them, pass exclude={ {column: []} }."
        if rows.sum() == is_kept.sum():
            raise DataError(f"All the rows are {description}. {hint}")
        if rows.any():
            warn(f"Left out {rows.sum():,} row(s) as {description}. {hint}")
        is_kept &= ~rows
    for column in sheet.called({*_STATUS_HEADERS, *_FINISHED_HEADERS, *_SUBMITTED_HEADERS} - named):
        rows = _find_unfinished_rows(sheet, column) & is_kept
        if rows.any() and column not in exclude:
            values = _get_values(sheet, column, rows)
            raise DataError(
                f"{rows.sum():,} row(s) may be unfinished, from {sheet.source.where(rows.argmax())}: {show(column)} is "
                f"{listing(values)}. To omit them, pass exclude={ {column: values} }; to keep them, "
                f"exclude={ {column: []} }."
            )
    sheet = sheet if is_kept.all() else sheet.but(cells=sheet.cells[is_kept])
    # `to_csv` writes these headers, with no blank cell and no totals, so there "Total" is an item.
    headers = [column for column in sheet.columns if column != "context"][:3]
    if headers == ["ranking", "item", "rank"] and (
        "declares" in sheet.columns or (sheet.cells[headers] != "").all(axis=None)
    ):
        return sheet
    return drop_total_rows(sheet, options.get("items") or (), unchecked)
