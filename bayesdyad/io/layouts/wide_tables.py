"""Sheets with a row for each ranking: ranks under items, items under places, or a whole ordering in one cell."""

import itertools
import re

import numpy as np
import pandas as pd

from bayesdyad._typing import Array
from bayesdyad.data.rankings import Rankings
from bayesdyad.data.source import Source
from bayesdyad.data.tables import CALIBRATION, assemble_multilabel, assemble_wide
from bayesdyad.errors import DataError, listing, show
from bayesdyad.io.known_headers import (
    COUNT_HEADERS,
    COUNTERS,
    PLACE_STEMS,
    find_metadata_columns,
    parse_position_header,
    split_numbered_header,
)
from bayesdyad.io.layouts import ballots, ordering_columns
from bayesdyad.io.layouts.attributes import find_availability_columns, read_availability
from bayesdyad.io.layouts.ballots import Marks, read_ballots
from bayesdyad.io.layouts.options import Reading
from bayesdyad.io.layouts.questions import are_ranks, pick_question
from bayesdyad.io.layouts.totals import drop_total_columns
from bayesdyad.io.sheet import Sheet, key

_AMBIGUOUS = (
    "The cells could be ranks (a column for each item) or orderings (a column for each place). "
    'Pass layout="wide" for ranks, or layout="orderings".'
)
_SAMPLE_ROWS = 5000
_COMMENT_HEADER = re.compile(r"(notes?|comments?|remarks?|feedback)")


def _select_item_columns(reading: Reading, columns: dict[str, str], layout: str | None) -> dict[str, str]:
    """Leave out the columns that cannot be items: text, a survey's own records, and ranks far too large."""
    sheet = reading.sheet
    if (items := reading.arguments.get("items")) is not None and set(items) & set(columns.values()):
        return {column: label for column, label in columns.items() if label in items}
    if layout == "multilabel":
        return drop_total_columns(sheet, columns, are_ranks=False)
    others = {*find_metadata_columns(sheet), *find_availability_columns(reading, list(columns)).values()}
    selected = {c: label for c, label in columns.items() if c not in others and sheet.holds_numbers(c, "rank")}
    selected = drop_total_columns(sheet, selected, are_ranks=layout != "scores")
    parsed = {column: sheet.parse(column, "score" if layout == "scores" else "rank")[0] for column in selected}
    dropped = _find_empty_columns(reading, parsed)
    if layout != "scores":
        dropped += _find_large_columns({column: parsed[column] for column in selected if column not in dropped})
    return {column: label for column, label in selected.items() if column not in dropped}


def _find_empty_columns(reading: Reading, parsed: dict[str, Array]) -> list[str]:
    """Return the columns without a value. In a top-k table one may be an item that nobody ranked."""
    empty = [column for column in parsed if (reading.sheet.text(column) == "").all()]
    possible_items = [column for column in empty if not _COMMENT_HEADER.fullmatch(key(column))]
    if possible_items and reading.options.get("unranked") == "below":
        raise DataError(
            f"The empty column(s) {listing(possible_items)} may be items that nobody ranked. List the columns that "
            "are items in items=."
        )
    return empty


def _find_large_columns(parsed: dict[str, Array]) -> list[str]:
    """Return the columns whose numbers are mostly too large to be ranks, unless the rest of them complete the ranks."""
    large = [
        column for column, values in parsed.items() if 2 * (values > len(parsed)).sum() > (~np.isnan(values)).sum()
    ]
    if len(parsed) - len(large) < 2:
        return []
    for column in large:
        cells = np.column_stack([parsed[column], *(parsed[other] for other in parsed if other not in large)])
        cells = cells[parsed[column] <= len(parsed)]
        # A code for no answer is one number, unlike an age or a duration.
        has_one_code = len(np.unique(parsed[column][parsed[column] > len(parsed)])) == 1
        if has_one_code and len(cells) and are_ranks(cells).all():
            raise DataError(
                f"Column {show(column)} may be an item whose code for unranked is {np.nanmax(parsed[column]):g}. If "
                "so, list that code in na_values=; if not, list the items in items=."
            )
    return large


def _make_layout_error(sheet: Sheet) -> DataError:
    return DataError(
        f"The layout is not certain from the header on or near line {sheet.cells.index[0] - 1}: "
        f"{listing(sheet.columns, 12)}. For a row for each item, pass ranking=, item= and rank=; for pairs, left=, "
        "right= and winner=; for a choice, chosen=; for whole orderings in one column, ordering=; otherwise layout=."
    )


def _refuse_stray_columns(labels: list[str], cells: Array) -> None:
    """Refuse apparent ties if a run of the columns is a strict ranking in every row: the rest are other questions."""

    def is_strict(block: Array) -> bool:
        ordered = np.sort(block, axis=1)
        return bool(((ordered == np.arange(1, block.shape[1] + 1)) | np.isnan(ordered)).all())

    if len(cells) < 6 or is_strict(cells):
        return
    for before, after in sorted(itertools.product(range(8), repeat=2), key=sum):
        run = cells[:, before : len(labels) - after]
        if before + after + 2 <= len(labels) and (~np.isnan(run)).sum() >= 2 * len(run) and is_strict(run):
            raise DataError(
                f"The columns {listing(labels[before : len(labels) - after])} hold strict rankings, and the others may "
                'not be items. Say which are with items=, or pass layout="wide" if all are.'
            )


def _refuse_other_layouts(reading: Reading, columns: dict[str, str], cells: Array) -> None:
    """Refuse numbers that pass for ranks, where the other columns show choices or named items."""
    sheet = reading.sheet
    for column, values in zip(columns, cells.T, strict=True):
        if not np.isin(values, (0, 1)).all():
            continue
        for id_column in reading.frame.columns.difference(list(reading.uses)):
            sets = pd.Series(values).groupby(reading.frame[id_column].to_numpy())
            if (sets.sum() == 1).all() and (sets.size() > 1).all():
                raise DataError(
                    f"Column {show(column)} flags one row for each {show(id_column)}, as in a table of choices. If it "
                    f'is one, pass chosen={column!r} and item=; if the cells are ranks, layout="wide".'
                )
    # As in player, player_rank, opponent, opponent_rank.
    others = {re.sub("_?(name|id)$", "", key(column)) for column in sheet.columns if column not in columns}
    if all(re.sub("_?(rank|ranking|seed|position)$", "", key(column)) in others for column in columns):
        raise DataError(
            f"The columns {listing(columns)} seem to describe items that other columns name. For pairs, pass left=, "
            'right= and winner=; if they are the items, layout="wide".'
        )


def _has_numbered_headers(sheet: Sheet, columns: dict[str, str], *, is_survey: bool) -> bool:
    """Whether the headers only number the columns, and so could stand for items or for places."""
    # LimeSurvey writes places as Q1[1], and Google Forms writes items as Question [1].
    if all(label == str(n) and re.search(r"\S\[\d+\]$", c) for n, (c, label) in enumerate(columns.items(), start=1)):
        return True
    stems = {parts[0] if (parts := split_numbered_header(label)) else None for label in columns.values()}
    return not sheet.has_header or stems <= set(PLACE_STEMS if is_survey else COUNTERS)


def _require_certain_ranks(reading: Reading, columns: dict[str, str], cells: Array, *, is_survey: bool) -> None:
    sheet = reading.sheet
    if _has_numbered_headers(sheet, columns, is_survey=is_survey):
        raise DataError(_AMBIGUOUS)
    _refuse_other_layouts(reading, columns, cells)
    step = max(len(cells) // _SAMPLE_ROWS, 1)
    sample = cells[::step]
    # Two columns of 0 and 1 may be ranks, but ranks have only one way to write a tie.
    if np.isin(sample, (0, 1)).all() and (sample.shape[1] > 2 or {0, 2} <= set(sample.sum(axis=1))):
        raise DataError(
            'The cells are all 0 or 1. Pass layout="multilabel" if 1 means that a label applies, or chosen= if a '
            "column flags the chosen rows."
        )
    _refuse_stray_columns(list(columns.values()), sample)
    # A gap beside a blank or a 0 is for unranked= and na_values= to settle.
    is_valid = are_ranks(sample) | (
        (np.isnan(sample) | (sample == 0)).any(axis=1) & ~(sample > sample.shape[1]).any(axis=1)
    )
    if not is_valid.all():
        row = int(is_valid.argmin()) * step
        raise DataError(
            f"The numbers in {sheet.source.where(row)} ({listing([f'{cell:g}' for cell in cells[row]])}) under "
            f'{listing(columns.values())} are not places 1, 2, 3…. Pass layout="scores" if higher is better, '
            'layout="wide" if lower is better, items= to say which columns are items, na_values= for a code that '
            "means unranked, ordering= if the cells name the items, or left=, right= and scores= for matches."
        )


def _detect_label_ranking_features(reading: Reading) -> bool:
    columns = reading.sheet.columns
    if not re.fullmatch(r"(A\d+ )+(L\d+ )+", " ".join(columns).upper() + " "):
        return False
    reading.options.setdefault("context_features", [column for column in columns if column[0] in "Aa"])
    return True


def _resolve_weight_column(reading: Reading, layout: str | None) -> None:
    """Among columns that are items, one called "weight" may be an item too; beside orderings, "votes" is a count."""
    sheet, options = reading.sheet, reading.options
    if "weight" in options:
        return
    matches = reading.detect("weight")
    if matches and matches[0] in (options.get("items") or ()):
        options["weight"] = None
    elif matches and layout in ("scores", "multilabel"):
        raise DataError(
            f"Column {show(matches[0])} may be an item. Pass weight=None if so, or else weight={matches[0]!r}."
        )
    elif not matches and len(counts := sheet.called(COUNT_HEADERS - {"count"})) == 1:
        others = [column for column in sheet.columns if column != counts[0]]
        if any(map(parse_position_header, others)) or sum(sheet.holds_numbers(column, "rank") for column in others) < 2:
            options["weight"] = counts[0]


def _read_marks(reading: Reading, source: Source, marks: Marks) -> Rankings:
    return read_ballots(source, marks, reading.options, reading.for_assembly(), reading.sheet.na_values)


def _read_cells(reading: Reading, source: Source, column: str) -> Rankings:
    reading.layout = "orderings in one cell"
    reading.use([column], "orderings")
    return _read_marks(reading, source, ordering_columns.read_cell_marks(reading, column))


def _read_position_columns(reading: Reading, source: Source, columns: list[str]) -> Rankings:
    reading.layout = "orderings, with a column for each place"
    reading.use(columns, "places")
    return _read_marks(reading, source, ordering_columns.read_position_marks(reading, columns))


def _flag_omitted(reading: Reading, columns: dict[str, str], cells: Array) -> Array:
    """Flag the cells whose item was not part of the ranking."""
    sheet = reading.sheet
    omitted = np.zeros(cells.shape, bool)
    flags = find_availability_columns(reading, list(columns.values()))
    for position, (column, label) in enumerate(columns.items()):
        omitted[:, position] = sheet.find_omitted(column)
        if label in flags:
            omitted[:, position] |= ~read_availability(reading, flags[label], ~np.isnan(cells[:, position]))
    return omitted


def _read_wide(
    reading: Reading, source: Source, columns: dict[str, str], layout: str | None, *, is_survey: bool
) -> Rankings:
    sheet, options = reading.sheet, reading.options
    shared = reading.for_assembly()
    labels = list(columns.values()) if sheet.has_header else [str(number) for number in range(1, len(columns) + 1)]
    if (repeated := pd.Index(labels).duplicated()).any():
        raise DataError(f"More than one column is for the item {show(labels[repeated.argmax()])}.")
    value_type = {"multilabel": "label", "scores": "score"}.get(layout or "", "rank")
    reading.layout = f"{value_type}s, with a column for each item"
    reading.use(columns, f"{value_type}s")
    if layout == "multilabel":
        flags = np.column_stack([sheet.source.flags(column, "labels") for column in columns])
        return Rankings(**assemble_multilabel(source, labels, flags, options.pop("calibration", CALIBRATION), shared))
    if value_type == "rank":
        cells = sheet.get_ranks(list(columns))
    else:
        cells = np.column_stack([sheet.numbers(column, value_type) for column in columns])
    has_rules = value_type == "rank" and not options.keys().isdisjoint(ballots.RULES)
    # Ballots may skip and repeat places, but far larger numbers are something else, such as candidates' ids.
    if layout is None and (not has_rules or (cells > 2 * cells.shape[1]).any()):
        _require_certain_ranks(reading, columns, cells, is_survey=is_survey)
    elif layout is None and _has_numbered_headers(sheet, columns, is_survey=is_survey):
        raise DataError(_AMBIGUOUS)
    is_blank = np.isnan(cells)
    omitted = _flag_omitted(reading, columns, cells)
    if has_rules and not omitted.any():
        rows, items = np.nonzero(~is_blank)
        marks = Marks(rows, items, pd.Index(labels), cells[rows, items], np.zeros(len(rows), bool))
        return _read_marks(reading, source, marks.in_order())
    unranked = options.pop("unranked", None)
    # A respondent who skipped the question says nothing under either meaning of unranked.
    if unranked is None and not (is_blank & ~omitted)[~is_blank.all(axis=1)].any() and is_blank.all(axis=1).any():
        unranked = "omit"
    rank_options = {
        "unranked": unranked,
        "unordered": options.pop("unordered", False),
        "omitted": omitted if omitted.any() else None,
    }
    return Rankings(**assemble_wide(source, labels, cells, shared, are_scores=value_type == "score", **rank_options))


def read_grid(reading: Reading, layout: str | None) -> Rankings:
    sheet, options = reading.sheet, reading.options
    question = None if "ordering" in options else pick_question(reading, layout)
    if _detect_label_ranking_features(reading):
        layout = layout or "wide"
    _resolve_weight_column(reading, layout)
    reading.shared()
    may_be_orderings = layout in (None, "orderings")
    if may_be_orderings and isinstance(options.get("ordering"), list | tuple):
        named = [sheet.find(name, "ordering") for name in options.pop("ordering")]
        reading.use(named, "places")
        return _read_position_columns(reading, reading.with_ids(), named)
    if may_be_orderings and question is None and (column := ordering_columns.find_ordering_column(reading)):
        reading.use([column], "orderings")
        return _read_cells(reading, reading.with_ids(), column)
    source = reading.with_ids()
    columns = question or {column: column for column in reading.free}
    if may_be_orderings and (
        matches := ordering_columns.find_position_columns(sheet, columns, told=layout is not None)
    ):
        ordering_columns.refuse_stray_places(sheet, matches, columns)
        return _read_position_columns(reading, source, matches)
    columns = question or _select_item_columns(reading, columns, layout)
    if len(columns) > 1 or (columns and (layout == "multilabel" or "items" in reading.arguments)):
        return _read_wide(reading, source, columns, layout, is_survey=question is not None)
    if may_be_orderings and (column := ordering_columns.find_permutation_column(reading)):
        return _read_cells(reading, source, column)
    raise _make_layout_error(sheet)
