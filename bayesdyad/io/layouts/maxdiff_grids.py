"""Qualtrics MaxDiff exports: a row for each respondent, and for each task a column for each item or position.

A matrix question has the items in its labels, and those shown in its display order columns. A MaxDiff project has
columns ``C1_1``, ``C1_2``, …, and the item at each position in ``1.1_MAXDIFF``, ``1.2_MAXDIFF``, ….
"""

import re
from collections import defaultdict

import numpy as np
import pandas as pd

from bayesdyad._typing import Array
from bayesdyad.errors import DataError, listing, show
from bayesdyad.io.known_headers import is_qualtrics
from bayesdyad.io.layouts.designs import ANSWER, Tasks, expand_tasks
from bayesdyad.io.layouts.options import Reading
from bayesdyad.io.sheet import Sheet, key

_ITEM_COLUMN = re.compile(r"(\d+)\.(\d+)_maxdiff", re.IGNORECASE)
_PART_COLUMN = re.compile(r"(?!.*_DO_)(.+)_(\d+)")
_BEST_LABEL = re.compile(r"\b(most|best)\b", re.IGNORECASE)
_WORST_LABEL = re.compile(r"\b(least|worst)\b", re.IGNORECASE)
# Qualtrics' code for an item that was displayed and not answered.
_SEEN = "-99"

# For each task's tag, its column for each choice id.
type Grids = dict[str, dict[str, str]]


def _get_cells(sheet: Sheet, columns: list[str]) -> Array:
    return np.column_stack([sheet.text(column).to_numpy(object) for column in columns])


def _get_marks(sheet: Sheet, columns: list[str]) -> frozenset[str]:
    return frozenset(cell for column in columns for cell in sheet.text(column).unique()) - {"", _SEEN}


def _find_grids(sheet: Sheet) -> Grids:
    """Return the largest set of questions that share two marks, each given at most once in a row."""
    questions: Grids = defaultdict(dict)
    for column in sheet.columns:
        if match := _PART_COLUMN.fullmatch(column):
            questions[match[1]][match[2]] = column
    by_marks: dict[frozenset[str], Grids] = defaultdict(dict)
    for tag, parts in questions.items():
        columns = list(parts.values())
        if len(columns) > 2 and len(marks := _get_marks(sheet, columns)) == 2:
            cells = _get_cells(sheet, columns)
            if all((cells == mark).sum(axis=1).max() == 1 for mark in marks):
                by_marks[marks][tag] = parts
    return max(by_marks.values(), key=len, default={})


def _identify_marks(reading: Reading, grids: Grids, *, is_project: bool) -> tuple[str, str] | None:
    """Return the marks of the best and the worst item, or None if the grids may be top-2 rankings."""
    options = reading.options
    marks = sorted(_get_marks(reading.sheet, list(next(iter(grids.values())).values())))
    for best, worst in (marks, marks[::-1]):
        given = {role: str(options[role]) for role in ("best", "worst") if role in options}
        is_named = bool(given) and given.items() <= {"best": best, "worst": worst}.items()
        if is_named or (not given and _BEST_LABEL.search(best) and _WORST_LABEL.search(worst)):
            for role in given:
                del options[role]
            return best, worst
    if is_project or (len(grids) > 1 and "question" not in options):
        raise DataError(
            f"The questions {listing(grids)} look like MaxDiff tasks with the codes {listing(marks)}. Say which is the "
            f'best with best="{marks[0]}" or best="{marks[1]}". If they are separate rankings, pick one with question=.'
        )
    return None


def _find_displayed(sheet: Sheet, tag: str, parts: dict[str, str], names: list[str]) -> Array | None:
    """Return (row, item) flags from the display order, in one column or in a column for each item."""
    if all(f"{tag}_DO_{choice}" in sheet.columns for choice in parts):
        return ~np.isin(_get_cells(sheet, [f"{tag}_DO_{choice}" for choice in parts]), ["", _SEEN])
    for column in sheet.called([key(f"{tag}_DO"), key(f"DO-Q-{tag}")]):
        orders = [{part.strip() for part in cell.split("|")} for cell in sheet.text(column)]
        return np.array([[bool({*ids} & order) for ids in zip(parts, names, strict=True)] for order in orders])
    cells = _get_cells(sheet, list(parts.values()))
    return cells != "" if (cells == _SEEN).any() else None


def _get_matrix_items(sheet: Sheet, grids: Grids) -> list[Array]:
    """Return, for each task, the (row, column) names of the displayed items, and "" for the others."""
    labels = {column: label for columns in sheet.questions.values() for column, label in columns.items()}
    names = {tag: [labels.get(column, choice) for choice, column in parts.items()] for tag, parts in grids.items()}
    offered = []
    for tag, parts in grids.items():
        is_displayed = _find_displayed(sheet, tag, parts, names[tag])
        if is_displayed is None and (list(names.values()).count(names[tag]) > 1 or not labels):
            raise DataError(
                f"The export does not say which items task {show(tag)} displayed. Export it again with the question "
                "labels and the viewing order of randomized surveys."
            )
        grid = np.tile(np.array(names[tag], object), (len(sheet.cells), 1))
        offered.append(grid if is_displayed is None else np.where(is_displayed, grid, ""))
    return offered


def expand_maxdiff_grids(reading: Reading) -> bool:
    """Replace a sheet of MaxDiff grids by a long one, and return whether it was one."""
    sheet = reading.sheet
    item_columns: dict[int, dict[int, str]] = defaultdict(dict)
    for match in filter(None, map(_ITEM_COLUMN.fullmatch, sheet.columns)):
        item_columns[int(match[1])][int(match[2])] = match[0]
    grids = _find_grids(sheet) if item_columns or is_qualtrics(sheet) else {}
    marks = _identify_marks(reading, grids, is_project=bool(item_columns)) if grids else None
    if marks is None:
        return False
    if item_columns:
        by_task = [[column for _, column in sorted(parts.items())] for _, parts in sorted(item_columns.items())]
        if list(map(len, by_task)) != list(map(len, grids.values())):
            raise DataError(
                f"The questions {listing(grids)} do not match the {len(by_task)} tasks of the _MAXDIFF columns."
            )
        offered = [_get_cells(sheet, columns) for columns in by_task]
    else:
        offered = _get_matrix_items(sheet, grids)

    def stack(tables: list[Array]) -> Array:
        """Return a row for each respondent and task, by respondent."""
        return pd.concat(map(pd.DataFrame, tables)).sort_index(kind="stable").fillna("").to_numpy(object)

    cells = stack([_get_cells(sheet, list(parts.values())) for parts in grids.values()])
    names = stack(offered)
    scores = (cells == marks[0]).astype(int) - (cells == marks[1])
    rows, task_indices = np.divmod(np.arange(len(cells)), len(grids))
    if (is_hidden := ((scores != 0) & (names == "")).any(axis=1)).any():
        raise DataError(f"In {sheet.source.where(rows[is_hidden.argmax()])}, an item is picked that was not displayed.")
    is_answered = scores.any(axis=1)
    tasks = Tasks(rows, np.array(list(grids), object)[task_indices], names, scores)
    answer_columns = [column for parts in grids.values() for column in parts.values()]
    expand_tasks(reading, Tasks(*(values[is_answered] for values in tasks)), answer_columns, {})
    reading.options |= {"score": ANSWER, "unordered": True}
    return True
