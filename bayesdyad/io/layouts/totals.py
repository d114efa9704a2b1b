"""Rows and columns of totals: dropped if they equal the sum or mean of the others, and otherwise refused."""

from collections.abc import Collection

import numpy as np
import pandas as pd

from bayesdyad._typing import Array
from bayesdyad.errors import DataError, show
from bayesdyad.io.markers import MEAN_LABEL, SUM_LABEL, is_total
from bayesdyad.io.notes import note
from bayesdyad.io.sheet import Sheet

# Rows at each end of a table that are searched for a label, so that a large table without totals costs nothing.
_EDGE_ROW_COUNT = 100
# Totals are often displayed, and so saved, with three significant digits.
_RELATIVE_TOLERANCE = 5e-3
_MAX_COLUMN_COUNT = 20


def _is_close(actual: Array, expected: Array) -> Array:
    return np.isclose(actual, expected, rtol=_RELATIVE_TOLERANCE, atol=0)


def _find_sum_labels(cells: Collection[str]) -> list[str]:
    """Return labels such as "Total", and a spreadsheet's "Ann Total" beside "Ann"."""
    lowered = {cell.lower() for cell in cells}
    return [
        cell
        for cell in cells
        if SUM_LABEL.fullmatch(text := cell.lower()) or (text.endswith(" total") and text[:-6] in lowered)
    ]


def _parse_numeric_columns(sheet: Sheet) -> dict[str, pd.Series]:
    sheet = sheet.but(decimal=sheet.known_decimal or ".")
    parsed = {column: pd.Series(sheet.parse(column)[0]) for column in sheet.columns}
    return {column: numbers for column, numbers in parsed.items() if numbers.notna().any()}


def _are_sums(sheet: Sheet, is_labelled: Array) -> bool:
    """Whether in some column each labelled row sums the whole table, the rows above it, or the rows with its id."""
    blocks = {"table": np.zeros(len(is_labelled), int), "run": np.cumsum(is_labelled) - is_labelled}
    groups = {column: pd.factorize(sheet.cells[column])[0] for column in sheet.columns[:_MAX_COLUMN_COUNT]}
    for column, numbers in _parse_numeric_columns(sheet).items():
        is_sum = np.zeros(len(numbers), bool)
        for codes in [*blocks.values(), *(codes for name, codes in groups.items() if name != column)]:
            parts = numbers.mask(is_labelled).groupby(codes)
            is_sum |= _is_close(numbers.to_numpy(), parts.transform("sum", min_count=2).to_numpy())
        if is_sum[is_labelled].all() and numbers[is_labelled].any():
            return True
    return False


def _are_means(sheet: Sheet, is_labelled: Array) -> bool:
    return any(
        numbers[~is_labelled].nunique() > 1 and _is_close(numbers[is_labelled], numbers[~is_labelled].mean()).all()
        for numbers in _parse_numeric_columns(sheet).values()
    )


def _find_total_rows(sheet: Sheet, column: str, items: Collection[str]) -> Array | None:
    cells = sheet.cells[column]
    edges = {*cells.iloc[:_EDGE_ROW_COUNT], *cells.iloc[-_EDGE_ROW_COUNT:]}.difference(items)
    if _find_sum_labels(edges):
        is_labelled = cells.isin(_find_sum_labels(set(cells.unique()).difference(items))).to_numpy(bool)
        if _are_sums(sheet, is_labelled):
            return is_labelled
    # "Average" is also a level of many ratings, so it labels a mean only if it is unique and last.
    elif cells.iloc[-1] in edges and MEAN_LABEL.fullmatch(cells.iloc[-1].lower()):
        is_labelled = (cells == cells.iloc[-1]).to_numpy(bool)
        if is_labelled.sum() > 1:
            return None
        if _are_means(sheet, is_labelled):
            return is_labelled
    else:
        return None
    for row in (0, -1):
        others = sheet.but(cells=sheet.cells.iloc[[row]].drop(columns=column))
        is_summary = bool(_parse_numeric_columns(others)) or (others.cells == "").all(axis=None)
        if is_labelled[row] and is_summary and (row == -1 or is_labelled.sum() == 1):
            raise DataError(
                f"{show(cells.iloc[row])} in {sheet.source.where(row)} may label a total, but the row is not the sum "
                f"or mean of the others. To omit it, pass exclude={ {column: [cells.iloc[row]]} }; to keep it, "
                f"exclude={ {column: []} }."
            )
    return None


def drop_total_rows(sheet: Sheet, items: Collection[str], skipped_columns: Collection[str]) -> Sheet:
    """Return the sheet without its rows of totals. The names in `items` are never labels of totals."""
    for column in sheet.columns:
        if sheet.is_numeric(column) or column in skipped_columns:
            continue
        # A mean may stand below a sum.
        while (is_total_row := _find_total_rows(sheet, column, items)) is not None:
            note(f"Left out {is_total_row.sum():,} row(s) of totals, labelled in {show(column)}.")
            sheet = sheet.but(cells=sheet.cells[~is_total_row])
    return sheet


def drop_total_columns(sheet: Sheet, columns: dict[str, str], *, are_ranks: bool) -> dict[str, str]:
    """Return the item columns without those of totals. A column that holds valid ranks is an item."""
    labelled = [column for column, label in columns.items() if is_total(label.lower())]
    others = {column: label for column, label in columns.items() if column not in labelled}
    if not labelled or len(others) < 2:
        return columns
    parts = pd.DataFrame({column: sheet.parse(column, "score")[0] for column in others})
    dropped = []
    for column in labelled:
        numbers = sheet.parse(column, "score")[0]
        expected = parts.sum(axis=1) if SUM_LABEL.fullmatch(columns[column].lower()) else parts.mean(axis=1)
        if (_is_close(numbers, expected.to_numpy()) | np.isnan(numbers)).all():
            note(f"Left out the column of totals {show(column)}.")
            dropped.append(column)
        elif not are_ranks:
            raise DataError(
                f"Column {show(column)} may hold totals, but is not the sum or mean of the others. List the columns "
                "that are items in items=."
            )
    return {column: label for column, label in columns.items() if column not in dropped}
