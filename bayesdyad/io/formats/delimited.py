"""CSV, TSV and their relatives, with the line number of each record. CleverCSV detects the delimiter."""

import csv
import io
import itertools
import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from bayesdyad._typing import Array
from bayesdyad.errors import DataError, show
from bayesdyad.io.formats.headers import SAMPLE_ROWS, find_header, make_sheet, require_cells
from bayesdyad.io.notes import note
from bayesdyad.io.sheet import TEXT, Sheet

_DELIMITERS = ["\t", ";", ",", "|"]
# Characters shown to CleverCSV, which takes about 25 ms over this many.
_SAMPLE_CHARACTERS = 2**13
# Records held as Python objects at one time.
_BATCH_SIZE = 1024


def _detect_delimiter(text: str) -> str:
    if set(_DELIMITERS).intersection(text[:_SAMPLE_CHARACTERS]) <= {","}:
        return ","
    import clevercsv  # Slow to import, and only these files need it.

    dialect = clevercsv.Sniffer().sniff(text[:_SAMPLE_CHARACTERS], _DELIMITERS)
    return (dialect and dialect.delimiter) or ","


def _parse_rectangular(text: str, delimiter: str, quotes: bool) -> tuple[pa.Table, Array] | None:
    """Parse a table with one record of equal length on each line, or return None. Arrow is 7 times as fast as csv."""
    # Arrow cannot skip the spaces before an opening quote.
    if delimiter not in _DELIMITERS or (' "' in text and quotes):
        return None
    names = [str(index) for index in range(1 + text.count(delimiter, 0, text.index("\n")))]
    try:
        table = pa.csv.read_csv(
            pa.py_buffer(text.encode()),
            pa.csv.ReadOptions(column_names=names, use_threads=False),
            pa.csv.ParseOptions(delimiter=delimiter, quote_char='"' if quotes else False, newlines_in_values=True),
            pa.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string()), check_utf8=False),
        )
    except pa.ArrowInvalid:
        return None
    is_one_per_line = len(table) == text.count("\n") and "\n" not in table[-1][-1].as_py()
    return (table, np.full(len(table), len(names))) if is_one_per_line else None


def _parse_records(text: str, delimiter: str, quotes: bool) -> tuple[pa.Table, Array]:
    """Return every record, padded to the longest, and each one's number of cells."""
    csv.field_size_limit(max(csv.field_size_limit(), min(len(text), 2**31 - 1)))
    options = {"delimiter": delimiter, "skipinitialspace": True, "quotechar": '"' if quotes else None}
    batches = itertools.batched(csv.reader(io.StringIO(text), **options), _BATCH_SIZE, strict=False)  # type: ignore[arg-type]
    records = pa.concat_arrays([pa.array(batch, pa.large_list(pa.large_string())) for batch in batches])
    # A stray quote joins lines into one cell, as a valid multi-line cell does. Strict parsing tells them apart.
    if pc.any(pc.match_substring(records.values, "\n")).as_py():
        reader, last_line = csv.reader(io.StringIO(text), strict=True, **options), 0  # type: ignore[arg-type]
        try:
            for _ in reader:
                last_line = reader.line_num
        except csv.Error as error:
            raise DataError(
                f"Line {last_line + 1} has a quote that is not closed, or not doubled. If quotes are part of the text, "
                "pass quotes=False."
            ) from error
    offsets = records.offsets.to_numpy()
    widths = np.diff(offsets)
    require_cells(len(widths), widths.max())
    columns = {
        str(index): pc.fill_null(records.values.take(pa.array(offsets[:-1] + index, mask=widths <= index)), "")
        for index in range(max(widths.max(), 1))
    }
    return pa.table(columns), widths


def _get_first_lines(table: pa.Table, text: str) -> pd.Index:
    """Return the line on which each record starts."""
    if len(table) == text.count("\n"):
        return pd.RangeIndex(1, len(table) + 1, name="line")
    spans = 1 + sum(pc.count_substring(column, "\n").to_numpy() for column in table.columns)
    return pd.Index(np.cumsum(spans) - spans + 1, name="line")


def read_delimited(
    text: str, delimiter: str | None, header: int | bool | None, decimal: str | None, *, quotes: bool
) -> Sheet:
    # Excel's own way to state the delimiter.
    if declared := re.match(r'"?sep=(.)"?[ \t,;]*(?=\n)', text, re.IGNORECASE):
        delimiter = delimiter or declared[1]
        text = text[declared.end() :]
    if delimiter is not None and not (
        isinstance(delimiter, str) and len(delimiter) == 1 and delimiter not in '"\r\n\0'
    ):
        raise DataError(f"delimiter= must be one character, not {show(delimiter)}.")
    if not text.endswith("\n"):
        text += "\n"
    delimiter = delimiter or _detect_delimiter(text)
    table, widths = _parse_rectangular(text, delimiter, quotes) or _parse_records(text, delimiter, quotes)
    cells = table.to_pandas(types_mapper=lambda _: TEXT).set_axis(_get_first_lines(table, text))
    top = zip(*table[:SAMPLE_ROWS].to_pydict().values(), strict=True)
    rows = [row[:width] for row, width in zip(top, widths, strict=False)]
    detected_header = find_header(rows, cells.index[:SAMPLE_ROWS].tolist(), header)
    body = cells.iloc[detected_header.rows :, : widths[detected_header.rows :].max(initial=1)]
    if delimiter != "," and body.shape[1] > 1:
        note(f"Cells are separated by {show(delimiter)}.")
    return make_sheet(body, detected_header, decimal).but(delimiter=delimiter)
