"""Formats whose cells have types: Excel, Parquet, JSON and JSON Lines."""

import io
import json
import re
import unicodedata
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from bayesdyad.errors import BayesDyadError, DataError, listing
from bayesdyad.io.formats.files import File, require_size
from bayesdyad.io.formats.headers import group_bracketed_questions, require_cells, sheet_from_rows
from bayesdyad.io.known_headers import KNOWN_HEADERS, ROLES
from bayesdyad.io.sheet import TEXT, Sheet, cell_text, key, name_columns

# The names of nested fields, each with the column that its numbers become.
_NESTED_ROLES = {
    **dict.fromkeys(("score", "scores", "rating", "ratings", "relevance"), "score"),
    **dict.fromkeys(("rank", "ranks"), "rank"),
}
_RESULT_ROLES = ("item", "left", "winner", "best", "chosen")
_NESTED_ITEM_KEYS = ("model", "name", "system", "id")
# An escaped backslash or a whole pair of surrogates, or else a lone one.
_SURROGATES = re.compile(r"(\\\\|\\u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w)|\\u[dD][89a-fA-F]\w\w")


class Worksheet(NamedTuple):
    rows: list[list[str]]
    # The coordinates of formula cells that have no cached value.
    uncomputed: list[str]


def _load_cells(file: File, *, data_only: bool) -> dict[str, list[list[tuple[Any, str]]]]:
    """Return the value and the type of every cell in each visible worksheet."""
    import openpyxl

    sheets: dict[str, list[list[tuple[Any, str]]]] = {}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="openpyxl")  # About styles and extensions, never values.
        for worksheet in openpyxl.load_workbook(
            io.BytesIO(file.content), read_only=True, data_only=data_only
        ).worksheets:
            if worksheet.sheet_state != "visible":
                continue
            worksheet.reset_dimensions()  # Some programs write a wrong extent.
            rows = sheets[worksheet.title] = []
            width = 0
            for row in worksheet.iter_rows():
                rows.append([(cell.value, cell.data_type) for cell in row])
                width = max(width, len(row))
                require_cells(len(rows), width)
    return sheets


def load_worksheets(file: File) -> dict[str, Worksheet]:
    """Return the text of every worksheet that is visible and not empty."""
    try:
        sheets = _load_cells(file, data_only=False)
        formulas = {
            title: [(i, j) for i, row in enumerate(rows) for j, (_, data_type) in enumerate(row) if data_type == "f"]
            for title, rows in sheets.items()
        }
        if any(formulas.values()):
            sheets = _load_cells(file, data_only=True)
    except ImportError as error:
        raise DataError("Reading Excel files needs openpyxl: pip install openpyxl.") from error
    except BayesDyadError:
        raise
    except Exception as error:  # A damaged workbook can fail anywhere in the zip and XML layers.
        raise DataError(f"The workbook is damaged: {error}.") from error
    worksheets = {}
    for title, rows in sheets.items():
        # A formula whose cached value is empty text has the type "str".
        uncomputed = [f"row {i + 1}, column {j + 1}" for i, j in formulas[title] if rows[i][j] == (None, "n")]
        texts = [[unicodedata.normalize("NFC", cell_text(value)) for value, _ in row] for row in rows]
        if any(map(any, texts)):
            worksheets[title] = Worksheet(texts, uncomputed)
    return worksheets


def read_worksheet(worksheet: Worksheet, header: int | bool | None, decimal: str | None) -> Sheet:
    rows, uncomputed = worksheet
    if uncomputed:
        raise DataError(
            f"The formula in {uncomputed[0]} has no cached value. Open the workbook in a spreadsheet program and save "
            "it, which computes the values."
        )
    return sheet_from_rows(rows, list(range(1, len(rows) + 1)), header, decimal)


def _get_nested_rows(name: str, value: Any) -> list[dict[str, Any]] | None:
    """Return a row for each item of a nested field: {"a": 7, "b": 5}, or [{"model": "a", "score": 7}, …]."""
    if isinstance(value, dict) and value and (role := _NESTED_ROLES.get(key(name))):
        return [{"item": item, role: number} for item, number in value.items()]
    if isinstance(value, dict) and value and all(isinstance(part, dict) for part in value.values()):
        value = [{"item": item, **part} for item, part in value.items()]
    is_records = pd.api.types.is_list_like(value) and len(value) and all(isinstance(part, dict) for part in value)
    if is_records and any(key(field) in _NESTED_ROLES for part in value for field in part):
        return list(value)
    return None


def _explode_scores(frame: pd.DataFrame, *, is_enabled: bool) -> pd.DataFrame:
    """Give each item of a nested field of scores or ranks its own row. Other frames are returned unchanged."""
    # Beside a result of its own, such as the winner of a pair, a nested field is only metadata.
    result_headers = {name for role in _RESULT_ROLES for group in ROLES[role] for name in group}
    if not is_enabled or not result_headers.isdisjoint(map(key, frame.columns)):
        return frame
    samples = {name: values.dropna() for name, values in frame.select_dtypes(object).items()}
    nested = [name for name, values in samples.items() if any(_get_nested_rows(name, value) for value in values[:20])]
    if len(nested) > 1:
        raise DataError(f"The fields {listing(nested)} each hold scores or ranks. Keep one of them.")
    if not nested:
        return frame
    by_record = [_get_nested_rows(nested[0], value) or [] for value in frame[nested[0]]]
    outer = frame.drop(columns=nested)
    id_headers = {name for group in ROLES["ranking"] for name in group}
    ids = [name for name in outer if key(name) in id_headers]
    if len(ids) != 1 or not outer[ids[0]].is_unique:
        outer = outer.assign(ranking=range(len(outer)))
    outer = outer.iloc[np.repeat(np.arange(len(outer)), list(map(len, by_record)))]
    inner = pd.DataFrame([row for rows in by_record for row in rows], outer.index, dtype=object)
    if not any(key(name) in group for name in inner for group in ROLES["item"]):
        inner = inner.rename(columns=dict.fromkeys([name for name in _NESTED_ITEM_KEYS if name in inner][:1], "item"))
    return pd.concat(
        [outer, inner.rename(columns=lambda name: f"{nested[0]}.{name}" if name in outer else name)], axis=1
    )


def _dump_json(value: Any) -> str:
    return json.dumps(value, default=lambda other: other.tolist() if hasattr(other, "tolist") else str(other))


def build_typed_sheet(frame: pd.DataFrame, decimal: str | None) -> Sheet:
    def convert_column(values: pd.Series) -> pd.Series:
        if values.dtype.kind in "iuf":
            return values
        if not isinstance(values.dtype, pd.StringDtype):
            values = values.astype(object).where(values.notna(), None).map(lambda value: cell_text(value, _dump_json))
        return values.astype(TEXT).fillna("").str.strip()

    names = name_columns([str(name) for name in frame.columns])
    cells = frame.set_axis(names, axis=1)
    if cells.empty:
        raise DataError("The file is empty.")
    cells = pd.DataFrame({name: convert_column(values) for name, values in cells.items()})
    return Sheet(cells, decimal=decimal, questions=group_bracketed_questions(names))


def read_parquet(file: File, decimal: str | None, *, explodes: bool) -> Sheet:
    try:
        parquet = pa.parquet.ParquetFile(pa.BufferReader(file.content))
        metadata = parquet.metadata
        require_cells(metadata.num_rows, metadata.num_columns)
        size = sum(metadata.row_group(group).total_byte_size for group in range(metadata.num_row_groups))
        require_size(size, len(file.content))
        frame = parquet.read().to_pandas(integer_object_nulls=True, maps_as_pydicts="strict")
    except BayesDyadError:
        raise
    except (pa.ArrowException, OSError, ValueError, KeyError, TypeError) as error:
        raise DataError(f"The Parquet file is damaged: {error}.") from error
    # A stored index holds ids, unless it is only row numbers.
    has_ids = frame.index.name is not None or frame.index.dtype.kind not in "iu"
    frame = frame.reset_index(drop=not has_ids or frame.index.name in frame.columns)
    return build_typed_sheet(_explode_scores(frame, is_enabled=explodes), decimal)


def _build_unique_dict(pairs: Sequence[tuple[str, Any]]) -> dict[str, Any]:
    record = dict(pairs)
    if len(record) < len(pairs):
        names = pd.Index([name for name, _ in pairs])
        raise ValueError(f"the key {listing(names[names.duplicated()].unique())} appears twice")
    return record


def _parse_json(text: str) -> tuple[Any, pd.Index | None]:
    """Return one JSON value, or the list of those on separate lines with their line numbers."""
    decoder = json.JSONDecoder(object_pairs_hook=_build_unique_dict)
    values, lines, first_line = [], [], 1
    try:
        try:
            return decoder.decode(text), None
        except json.JSONDecodeError as error:
            if error.msg != "Extra data":
                raise
        for first_line, line in enumerate(text.split("\n"), start=1):
            if line and not line.isspace():
                values.append(decoder.decode(line))
                lines.append(first_line)
    except (ValueError, RecursionError) as error:
        line_number = first_line + getattr(error, "lineno", 1) - 1
        raise DataError(f"Line {line_number} is not valid JSON: {getattr(error, 'msg', error)}.") from error
    return values, pd.Index(lines, name="line")


def _replace_lone_surrogates(text: str) -> str:
    """Replace half of an escaped emoji, which is left where a program cut a string, and is no character."""
    return _SURROGATES.sub(lambda match: match[1] or "\ufffd", text)


def _flatten_mapping(mapping: dict[str, dict[str, Any]]) -> list[dict[str, Any]]:
    """Return the records of a mapping of mappings, whose outer keys may be columns or rows."""
    inner_keys = {name for inner in mapping.values() for name in inner}
    if any(key(name) in {*KNOWN_HEADERS, *_NESTED_ROLES} for name in inner_keys):
        return [{"ranking": name, **inner} for name, inner in mapping.items()]
    # pandas writes {column: {row number: value}}.
    if inner_keys == set(map(str, range(len(inner_keys)))) or any(key(name) in KNOWN_HEADERS for name in mapping):
        return list(pd.DataFrame(mapping, dtype=object).to_dict("records"))
    # Either level may name the items, so the layout's error asks for item= and for score= or rank=.
    return [
        {"outer key": outer_key, "inner key": inner_key, "value": value}
        for outer_key, inner in mapping.items()
        for inner_key, value in inner.items()
    ]


def read_json(text: str, decimal: str | None, *, explodes: bool) -> Sheet:
    value, lines = _parse_json(_replace_lone_surrogates(text))
    if isinstance(value, dict):
        lists = [inner for inner in value.values() if isinstance(inner, list)]
        tables = [inner for inner in lists if inner and isinstance(inner[0], dict | list)]
        if {"columns", "data"} <= value.keys() and len(lists) > 1 and all(isinstance(r, list) for r in value["data"]):
            value = [dict(zip(map(str, value["columns"]), row, strict=False)) for row in value["data"]]
        elif len(lists) == len(tables) == 1:
            value = tables[0]
        elif len(lists) == len(value) and len({len(inner) for inner in lists}) == 1:
            value = [dict(zip(value, row, strict=True)) for row in zip(*lists, strict=True)]
        elif value and all(isinstance(inner, dict) for inner in value.values()):
            value = _flatten_mapping(value)
        else:
            value = [value]
    if not isinstance(value, list) or not value:
        raise DataError("The file is empty, or is not a list of records.")
    index = pd.RangeIndex(1, len(value) + 1) if lines is None else lines
    record_type = type(value[0])
    for label, record in zip(index, value, strict=True):
        if type(record) is not record_type or record_type not in (dict, list):
            raise DataError(f"{'Row' if lines is None else 'Line'} {label} is not a record like the others.")
    if record_type is list:
        if all(isinstance(cell, int | float | None) for row in value for cell in row):
            return build_typed_sheet(
                pd.DataFrame(value, index, dtype=object).rename(columns=lambda _: ""), decimal
            ).but(has_header=False)
        value = [{"ordering": row} for row in value]
    require_cells(len(value), len({name for record in value for name in record}))
    frame = pd.DataFrame(value, index, dtype=object)
    # Whole numbers beside a null would turn into floats, and long ids would lose digits.
    typed = frame.infer_objects()
    typed = typed.assign(**{c: frame[c] for c in frame if typed[c].hasnans})
    return build_typed_sheet(_explode_scores(typed, is_enabled=explodes), decimal)
