"""Where a table starts: title rows, the header, and the several header rows of survey exports."""

import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from itertools import islice, pairwise
from typing import Any

import numpy as np
import pandas as pd

from bayesdyad import limits
from bayesdyad.errors import DataError, LimitError, listing, show
from bayesdyad.io.formats import qualtrics
from bayesdyad.io.known_headers import KNOWN_HEADERS, parse_position_header
from bayesdyad.io.markers import MISSING, NON_STARTERS
from bayesdyad.io.notes import note
from bayesdyad.io.sheet import TEXT, Questions, Sheet, is_unnamed, key, name_columns, strip_cells

type Row = Sequence[str]

# How many rows are looked at to find the header.
SAMPLE_ROWS = 60


@dataclass(frozen=True)
class Header:
    # The number of rows before the data.
    rows: int
    # None where the file has no header.
    names: list[str] | None
    extras: dict[str, Any] = field(default_factory=dict)


def _count_filled(row: Row) -> int:
    return sum(map(bool, row))


def _is_number(text: str) -> bool:
    return re.fullmatch(r"[-+]?[\d.,]+(e[-+]?\d+)?", text) is not None


def _detect_qualtrics_header(rows: Sequence[Row]) -> Header | None:
    filled = [(i, row) for i, row in enumerate(rows) if _count_filled(row)]
    with_ids = [n for n, (_, row) in enumerate(filled) if n >= 2 and any(map(qualtrics.IMPORT_ID.match, row))]
    if with_ids:
        (_, tags), (_, labels), (last, import_ids) = filled[with_ids[0] - 2 : with_ids[0] + 1]
    else:
        pairs = [pair for pair in pairwise(filled[:10]) if qualtrics.are_tags_and_labels(pair[0][1], pair[1][1])]
        if not pairs:
            return None
        (_, tags), (last, labels) = pairs[0]
        import_ids = ()
    names = name_columns(qualtrics.get_column_names(tags, labels))
    questions = qualtrics.group_questions(names, labels, import_ids)
    return Header(last + 1, names, {"questions": questions, "blank_codes": MISSING | {"-99"}, "origin": "Qualtrics"})


def _detect_surveymonkey_header(rows: Sequence[Row]) -> Header | None:
    """Find a row of questions, each spanning the blank cells after it, above a row of items."""
    filled = [(i, row) for i, row in enumerate(rows) if _count_filled(row)]
    for (_, top), (last, below) in pairwise(filled[:10]):
        top = [*top, *[""] * (len(below) - len(top))]
        spanned = [b for a, b in zip(top, below, strict=False) if b and not a]
        if (
            below[0]
            or not top[0]
            or _count_filled(top) < 2
            or not spanned
            or (all(map(_is_number, spanned)) and key(top[0]) != "respondent_id")
        ):
            if _count_filled(top) > 2:
                return None
            continue
        names, question = [], ""
        questions: Questions = defaultdict(dict)
        for above, item in zip(top, [*below, *[""] * (len(top) - len(below))], strict=True):
            question, item = " ".join(above.split()) or question, " ".join(item.split())
            is_part = item not in ("", "Response", "Open-Ended Response")
            names.append(f"{question} - {item}" if is_part else above)
            if is_part:
                questions[question][names[-1]] = item
        extras = {"questions": dict(questions), "omit_codes": NON_STARTERS | {"n/a"}, "origin": "SurveyMonkey"}
        return Header(last + 1, name_columns(names), extras)
    return None


def group_bracketed_questions(names: Sequence[str]) -> Questions:
    """Group headers of the form ``Question [Item]``, as Google Forms writes them."""
    questions: Questions = defaultdict(dict)
    for name in names:
        if match := re.fullmatch(r"(.*?) ?\[((?:[^\[\]]|\[[^\[\]]*\])+)\]", name):
            questions[match[1]][name] = match[2].strip()
    return {question: columns for question, columns in questions.items() if len(columns) > 1}


def _detect_label_ranking_header(rows: Sequence[Row]) -> Header | None:
    """Find a first line of three counts, or headers A1…, L1… above a line of types."""
    (first, top), *rest = [(i, [cell for cell in row if cell]) for i, row in enumerate(rows) if _count_filled(row)][:2]
    if not rest:
        return None
    second, below = rest[0]
    if (
        len(top) == 3
        and all(re.fullmatch("[0-9]{1,9}", cell) for cell in top)
        and int(top[1]) + int(top[2]) == len(below) > 3
    ):
        names = [f"{letter}{i + 1}" for letter, count in zip("AL", top[1:], strict=True) for i in range(int(count))]
        return Header(first + 1, names, {"count": int(top[0])})
    if re.fullmatch(r"(A\d+ )+(L\d+ )+", " ".join(top).upper() + " ") and not any(map(_is_number, below)):
        return Header(second + 1, top)
    return None


def _find_header_row(filled: Sequence[tuple[int, Row]], median_width: int) -> tuple[int, bool]:
    """Return the first row that is no title, and whether its cells are headers with a known meaning."""
    first, first_cells = next((i, row) for i, row in filled if _count_filled(row) + (not row[0]) >= median_width)
    for i, row in filled[:20]:
        known, position_count = (
            sum(key(cell) in KNOWN_HEADERS for cell in row),
            sum(bool(parse_position_header(cell)) for cell in row),
        )
        # Cells such as "1st" are as likely to be data, below a header of the same width.
        if i <= first or _count_filled(row) > _count_filled(first_cells) + (not first_cells[0]):
            known += position_count
        if known >= min(median_width, 2) and (i <= first or _count_filled(row) >= median_width):
            return i, True
    return first, False


def _refuse_possible_item(title: str, names: Collection[str], hint: str) -> None:
    """Refuse a first line that is as short as the names below it, and so may be an ordering of one item."""
    if len(title) <= 2 * max(map(len, names)) and title.count(" ") <= max(name.count(" ") for name in names):
        raise DataError(
            f"{show(title)} at the top of the file may be a title or an ordering of one item. If it is data, pass "
            f"header=False; if not, {hint}."
        )


def _detect_generic_header(rows: Sequence[Row]) -> Header:
    filled = [(i, row) for i, row in enumerate(rows) if _count_filled(row) and not row[0].startswith("# ")]
    if not filled:
        raise DataError("The file holds no table.")
    widths = [_count_filled(row) for _, row in filled if _count_filled(row) > 1]
    median_width = statistics.median_low(widths) if 3 * len(widths) > len(filled) else 1
    start, is_known = _find_header_row(filled, median_width)
    cells, counts = [cell for cell in rows[start] if cell], Counter(cell for _, row in filled for cell in set(row))
    repeats = 2 * sum(counts[cell] > 1 for cell in cells) >= len(cells)
    listed = {name.strip() for _, row in filled[1:] if ">" in row[0] for name in re.split("[>=]", row[0])}
    if not is_known and median_width == 1 and listed and not re.search("[>=]", cells[0]) and cells[0] not in listed:
        _refuse_possible_item(cells[0], listed, "pass header=1")
        is_known = True
    ordered = [any(">" in cell for cell in row) for i, row in filled if i >= start]
    if not is_known and (
        all(map(_is_number, cells)) or (ordered[0] and 2 * sum(ordered) > len(ordered)) or repeats or median_width == 1
    ):
        # With no header, a short row above is data too, if it is made of the same names.
        is_data = [i for i, row in filled if i >= start or any(counts[cell] > 1 for cell in row if cell)]
        for i, row in filled:
            if i == is_data[0] - 1:
                _refuse_possible_item(row[0], [cell for _, data in filled[1:] for cell in data], "remove the line")
        return Header(is_data[0], None)
    return Header(start + 1, name_columns(rows[start]))


def find_header(rows: Sequence[Row], lines: Sequence[int], header: int | bool | None) -> Header:
    """Find the header among the first rows, unless the user gave its line, or False for none."""
    cells = iter(strip_cells(pd.Series([cell for row in rows for cell in row], dtype=TEXT)).tolist())
    rows = [list(islice(cells, len(row))) or [""] for row in rows]
    if not any(map(_count_filled, rows)):
        raise DataError("The file is empty.")
    if header is False:
        return Header(0, None)
    if header is not None:
        if header is not True and header not in lines:
            raise DataError(f"header={header!r} must be the line on which the header starts, from 1, or False.")
        start = next(i for i, row in enumerate(rows) if _count_filled(row)) if header is True else lines.index(header)
        return Header(start + 1, name_columns(rows[start]))
    return (
        _detect_qualtrics_header(rows)
        or _detect_label_ranking_header(rows)
        or _detect_surveymonkey_header(rows)
        or _detect_generic_header(rows)
    )


def _drop_footnotes(cells: pd.DataFrame, filled: pd.DataFrame) -> pd.DataFrame:
    """Drop lone cells at the end that a blank row sets apart from a table of several columns."""
    counts = filled.sum(axis=1).to_numpy()
    body = np.flatnonzero(counts > 1)
    if len(body) and body[-1] + 1 < len(counts) and counts[body[-1] + 1] == 0 and 2 * len(body) > (counts > 0).sum():
        notes = cells.index[body[-1] + 1 :][counts[body[-1] + 1 :] > 0]
        # A lone cell that also occurs in the table is an ordering of one item.
        if cells.iloc[: body[-1] + 1].isin(set(cells.loc[notes].to_numpy().ravel()) - {""}).any(axis=None):
            return cells[counts > 0]
        if len(notes):
            note(f"Ignored the note below the table, on line {listing(notes)}.")
        return cells.iloc[: body[-1] + 1][counts[: body[-1] + 1] > 0]
    return cells if counts.all() else cells[counts > 0]


def make_sheet(cells: pd.DataFrame, header: Header, decimal: str | None) -> Sheet:
    """Name the text below a header, and drop empty rows and columns and any repeats of the header."""
    cells = pd.DataFrame({index: strip_cells(values) for index, (_, values) in enumerate(cells.items())}, cells.index)
    filled = cells != ""
    names = header.names or name_columns([""] * cells.shape[1])
    while (
        len(names) > 1
        and header.names
        and is_unnamed(names[-1])
        and not filled.iloc[:, len(names) - 1 :].any(axis=None)
    ):
        names = names[:-1]
    if (overlong := filled.iloc[:, len(names) :].any(axis=1)).any():
        raise DataError(
            f"Line {overlong.idxmax()} has more cells than the {len(names)} of the header. A cell that holds the "
            "delimiter must be in quotes; if the header is elsewhere, pass its line as header=."
        )
    cells = _drop_footnotes(cells, filled).reindex(columns=range(len(names)), fill_value="").astype(TEXT)
    unnamed = [is_unnamed(name) and not (cells[i] != "").any() for i, name in enumerate(names)]
    cells = cells.set_axis(names, axis=1).loc[:, ~np.array(unnamed)]
    if header.names and cells.shape[1] and len(candidate_rows := cells[cells.iloc[:, -1] == cells.columns[-1]]):
        cells = cells.drop(candidate_rows.index[(candidate_rows == list(cells.columns)).all(axis=1)])
    extras = dict(header.extras)
    if (count := extras.pop("count", len(cells))) != len(cells):
        raise DataError(f"Line {header.rows} announces {count:,} rows, but the file has {len(cells):,}.")
    if cells.empty:
        raise DataError(f"The file is empty after its header on line {header.rows}.")
    extras.setdefault("questions", group_bracketed_questions(names))
    if "origin" in extras:
        note(f"The header rows are those of {extras['origin']}.")
    elif header.names is None or header.rows > 1:
        note(f"The data starts on line {cells.index[0]}, {'below the' if header.names else 'with no'} header.")
    return Sheet(cells, header.names is not None, decimal, **extras)


def sheet_from_rows(rows: Sequence[Row], lines: Sequence[int], header: int | bool | None, decimal: str | None) -> Sheet:
    detected_header = find_header(rows[:SAMPLE_ROWS], lines[:SAMPLE_ROWS], header)
    body = rows[detected_header.rows :]
    width = max(map(len, body), default=0)
    require_cells(len(body), width)
    body = [row if len(row) == width else [*row, *[""] * (width - len(row))] for row in body]
    cells = pd.DataFrame(body or [[""]], pd.Index(lines[detected_header.rows :] or [0], name="line"), dtype=object)
    return make_sheet(cells.astype(TEXT), detected_header, decimal)


def require_cells(rows: int, columns: int) -> None:
    if rows * columns > limits.CELLS:
        raise LimitError(
            f"The table has {rows:,} rows of {columns:,} columns, past the limit of {limits.CELLS:,} cells."
        )
