"""A file of items to ask about: a bare list of names, or a table with features."""

import contextlib
import os
import re
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from bayesdyad.data.near_duplicates import merge_column_spellings
from bayesdyad.errors import BayesDyadError, DataError, listing
from bayesdyad.io.known_headers import ROLES
from bayesdyad.io.markers import is_total
from bayesdyad.io.reading import Opened
from bayesdyad.io.sheet import Sheet, key

_NAME_HEADERS = (*ROLES["item"][0], "items", "name", "names", "title", *ROLES["item"][1], "label")
_ID_HEADERS = ("id", "item_id")


class ItemList(NamedTuple):
    # Features, indexed by name.
    table: pd.DataFrame
    # Each guess that was made, in words.
    notes: list[str]


def read_items(path: str | os.PathLike[str], **options: Any) -> ItemList:
    try:
        return _read_item_list(
            Opened(Path(path).expanduser(), options.get("encoding"), options.get("decimal")), options
        )
    except BayesDyadError as error:
        raise type(error)(f"{os.fspath(path)}: {error}") from error.__cause__


def _read_item_sheet(opened: Opened, options: dict[str, Any], notes: list[str]) -> Sheet:
    delimiter = options.get("delimiter")
    if delimiter is None and opened.worksheets is None and opened.file.suffix in ("", ".csv", ".txt"):
        lines = [line for line in opened.text.split("\n") if line.strip()]
        if 2 * sum(bool(re.search(r"[,;\t|]", line)) for line in lines) < len(lines):
            delimiter = "\x1f"  # A bare list, in which a comma is part of a name.

    def read(header: Any) -> Sheet:
        return opened.sheet(options.get("sheet"), delimiter, header)

    def is_header(sheet: Sheet) -> bool:
        return sheet.has_header and bool(sheet.called([*_NAME_HEADERS, *_ID_HEADERS, key(options.get("item", "item"))]))

    if "header" in options:
        return read(options["header"])
    sheet = read(True) if delimiter == "\x1f" else None
    with contextlib.suppress(DataError):  # This finds a header below a title.
        sheet = sheet or (detected if is_header(detected := read(None)) else None)
    sheet = sheet or read(True)
    has_number = any(re.fullmatch(r"[-+]?[\d.,]+", name) for name in sheet.columns)
    if is_header(sheet) or (len(sheet.columns) > 1 and not has_number):
        notes.append(f"The header is {listing(sheet.columns, 4)}. If that line is an item, pass header=0.")
        return sheet
    sheet = read(False)
    if not sheet.has_header:
        notes.append("The first line is taken as an item. If it is a heading, pass header=1.")
    return sheet


def _is_counter(sheet: Sheet, column: str) -> bool:
    ids = sheet.ids(column)
    return ids.dtype.kind in "iu" and ids.iloc[0] in (0, 1) and bool((ids.diff().iloc[1:] == 1).all())


def _find_name_column(sheet: Sheet) -> str:
    """Prefer a header that says so, then the first text that tells the rows apart, then an id."""
    named, ids = ([c for name in names for c in sheet.called([name])] for names in (_NAME_HEADERS, _ID_HEADERS))
    texts = [c for c in sheet.columns if c not in ids and not sheet.holds_numbers(c) and sheet.text(c).is_unique]
    is_first_text = not sheet.holds_numbers(sheet.columns[0]) and sheet.columns[0] not in ids
    return (named or sheet.columns[:is_first_text] or texts or ids or sheet.columns)[0]


def _read_item_list(opened: Opened, options: dict[str, Any]) -> ItemList:
    notes: list[str] = []
    sheet = _read_item_sheet(opened, options, notes)
    labels = sheet.called([*_NAME_HEADERS, *_ID_HEADERS]) + sheet.columns[: _is_counter(sheet, sheet.columns[0])]
    column = sheet.find(options["item"], "item") if "item" in options else _find_name_column(sheet)
    names = merge_column_spellings(sheet.text(column))
    sheet.source.refuse((names == "").to_numpy(bool), names, "each item needs a name")
    sheet.source.refuse(names.duplicated().to_numpy(), names, "each item has one line. Name another column with item=")
    if len(sheet.columns) > 1 and is_total(names.iloc[-1].lower()):
        sheet.source.refuse(names.index == names.index[-1], names, "that looks like a row of totals. Remove it")
    if len(names) < 2:
        raise DataError("At least two items are needed, one on each line.")
    requested, features, unused = options.get("item_features"), {}, []
    for other in sheet.columns if requested is None else [sheet.find(name, "item_features") for name in requested]:
        if other == column:
            continue
        values = pd.Series(sheet.feature(other), sheet.cells.index, name=other)
        is_missing = (values.isna() | (values == "")).to_numpy(bool)
        is_label = other in labels or (values.dtype.kind != "f" and 2 * values.nunique() > len(values))
        if requested is None and (is_missing.any() or is_label or values.nunique() < 2):
            unused.append(other)
            continue
        sheet.source.refuse(is_missing, values, "features cannot be missing")
        features[other] = values
    if unused:
        notes.append(f"Not used, as they are labels, constant or have blanks: {', '.join(map(repr, unused))}.")
    return ItemList(pd.DataFrame(features, sheet.cells.index).set_axis(names.tolist()), notes)
