"""Answers in one file, and the sets that they refer to in another: the design of a MaxDiff or conjoint survey."""

import re
from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesdyad._typing import Array
from bayesdyad.data.choices import UNKNOWN_ANSWER_HINT
from bayesdyad.errors import DataError, listing, show, warn
from bayesdyad.io.known_headers import RESPONDENT_HEADERS, ROLES, TASK_HEADERS
from bayesdyad.io.layouts import choice_set_columns
from bayesdyad.io.layouts.attributes import refuse_level_codes
from bayesdyad.io.layouts.options import Reading, collect_column_keys
from bayesdyad.io.markers import MISSING
from bayesdyad.io.notes import note
from bayesdyad.io.sheet import TEXT, Sheet, key

_VERSIONS = ("version", "design", "questionnaire", "block")
_POSITIONS = ("position", "concept", "alt", "alternative", "option", "profile")
# The words in headers such as B1, MXD_3_w or CBC_Random2.
_ANSWER_WORDS = {
    "best": {"b", "best", "most"},
    "worst": {"w", "worst", "least"},
    "chosen": {"choice", "chosen", "task", "set", "random"},
}
# The columns that joining adds.
_TASK, _ITEM, ANSWER = "task", "item", "answer"


class _Design(NamedTuple):
    # A row for each item of each set, in order: its name, and its attributes.
    items: Array
    attributes: pd.DataFrame
    # Set by position: rows of the above, or -1.
    members: Array
    # The version and the task of each set.
    sets: pd.MultiIndex
    version_header: str | None


class _Answers(NamedTuple):
    """The answers to each task that was put."""

    # The row of the sheet.
    rows: Array
    tasks: Array
    # Task by question: the best and the worst, or the choice.
    picks: Array
    roles: list[str]
    columns: list[str]


class Tasks(NamedTuple):
    """The answered tasks of a survey that has a row for each respondent."""

    # The row of the sheet, and the name of the task.
    rows: Array
    names: Array
    # By task and position: the item or "", and 1 for the best or chosen item and -1 for the worst.
    offered: Array
    scores: Array


def _find_first_column(sheet: Sheet, names: Any, taken: Any = ()) -> str | None:
    return next((column for name in names for column in sheet.called([name]) if column not in taken), None)


def _read_labels(sheet: Sheet, column: str | None) -> Array:
    if column is None:
        return np.full(len(sheet.cells), "", object)
    return sheet.codes(column).str.lower().str.removesuffix(".0").to_numpy(object)


def _read_design(sheet: Sheet) -> _Design:
    task = _find_first_column(sheet, TASK_HEADERS)
    version = _find_first_column(sheet, (*_VERSIONS, *RESPONDENT_HEADERS), [task])
    versions = _read_labels(sheet, version)
    if task is None:
        tasks = (pd.Series(versions).groupby(versions).cumcount() + 1).astype(str).to_numpy(object)
    else:
        tasks = _read_labels(sheet, task)
    codes, sets = pd.MultiIndex.from_arrays([versions, tasks]).factorize()
    others = [column for column in sheet.columns if column not in (task, version)]
    if len(sets) == len(codes):  # A row for each set.
        columns = max(choice_set_columns.group_numbered_columns(others).values(), key=len, default=others)
        grid = np.column_stack([sheet.text(column).to_numpy(object) for column in columns or sheet.columns[:1]])
        members = np.where(grid == "", -1, np.arange(grid.size).reshape(grid.shape))
        if grid.shape[1] < 2:
            raise DataError("The design= needs columns such as version, set, item1, item2; or version, task, item.")
        if unused := [column for column in others if column not in columns]:
            note(f"Columns of the design not used: {listing(unused)}.")
        return _Design(grid.ravel(), pd.DataFrame(index=range(grid.size)), members, sets, version)

    position = _find_first_column(sheet, _POSITIONS)
    item = _find_first_column(sheet, [name for group in ROLES["item"] for name in group], [position]) or position
    order = np.zeros(len(codes))
    if position is not None and sheet.holds_numbers(position):
        order = sheet.numbers(position, "position")
    positions = pd.Series(order).groupby(codes).rank(method="first", na_option="bottom").to_numpy(int) - 1
    members = np.full((len(sets), positions.max() + 1), -1)
    members[codes, positions] = np.arange(len(codes))
    names = (positions + 1).astype(str).astype(object) if item is None else sheet.text(item).to_numpy(object)
    attributes = {column: sheet.text(column).array for column in others if column not in (position, item)}
    return _Design(names, pd.DataFrame(attributes, range(len(codes))), members, sets, version)


def _find_numbered_response_columns(reading: Reading) -> dict[str, dict[str, str]]:
    """Return the column of each task, for the best and the worst or else for the choice."""
    sheet, options = reading.sheet, reading.options
    columns_by_role: dict[str, dict[str, str]] = defaultdict(dict)
    if not options.keys().isdisjoint(_ANSWER_WORDS):
        for role in filter(options.__contains__, _ANSWER_WORDS):
            names = options.pop(role)
            names = [names] if isinstance(names, str) else names
            columns_by_role[role] = {str(task): sheet.find(name, role) for task, name in enumerate(names, start=1)}
        return columns_by_role
    for role, words in _ANSWER_WORDS.items():
        columns = [c for c in reading.unclaimed if words & set(re.findall("[a-z]+", key(c))) and re.search(r"\d", c)]
        numbers = [re.findall(r"\d+", column) for column in columns]
        # In Q5_2_best, the task is the number that changes.
        runs = [run for run in zip(*numbers, strict=False) if len(set(run)) == len(columns)]
        if runs and not (role == "chosen" and columns_by_role):
            columns_by_role[role] = {str(int(task)): column for task, column in zip(runs[-1], columns, strict=True)}
    return columns_by_role


def _read_answers(reading: Reading) -> _Answers:
    sheet = reading.sheet
    rows = np.arange(len(sheet.cells))
    roles = [role for role in ("best", "worst") if reading.has(role)] or ["chosen"] * reading.has("chosen")
    task = _find_first_column(sheet, TASK_HEADERS)
    if task is not None and roles:
        columns = [str(reading.find(role)) for role in roles]
        picks = np.column_stack([sheet.text(column).to_numpy(object) for column in columns])
        return _Answers(rows, _read_labels(sheet, task), picks, roles, [task, *columns])
    columns_by_role = _find_numbered_response_columns(reading)
    if (
        not columns_by_role
        or len({frozenset(columns) for columns in columns_by_role.values()}) > 1
        or {"best", "chosen"} <= columns_by_role.keys()
    ):
        raise DataError(
            "With design=, the file needs a column for the task, or columns for each task's answers, such as best1 and "
            "worst1. List those in the tasks' order, in best= and worst=, or in chosen=."
        )
    tasks = list(next(iter(columns_by_role.values())))
    grids = [
        np.column_stack([sheet.text(by_task[task]).to_numpy(object) for task in tasks])
        for by_task in columns_by_role.values()
    ]
    picks = np.column_stack([grid.ravel() for grid in grids])
    columns = [column for by_task in columns_by_role.values() for column in by_task.values()]
    return _Answers(
        np.repeat(rows, len(tasks)), np.tile(np.array(tasks, object), len(rows)), picks, list(columns_by_role), columns
    )


def _drop_unanswered(sheet: Sheet, answers: _Answers, design: _Design, none: Any) -> _Answers:
    blanks = (sheet.blank_codes | sheet.na_values | MISSING) - {str(name).lower() for name in (*design.items, none)}
    is_blank = np.vectorize(lambda pick: not pick or pick.lower() in blanks, otypes=[bool])(answers.picks)
    is_answered = ~is_blank.all(axis=1)
    if not is_answered.any():
        raise DataError(f"No task is answered in {listing(answers.columns)}. Name others with best= or chosen=.")
    if not is_answered.all():
        warn(f"Left out {(~is_answered).sum():,} task(s) with no answer.")
    picks = np.where(is_blank, "", answers.picks)[is_answered]
    return answers._replace(rows=answers.rows[is_answered], tasks=answers.tasks[is_answered], picks=picks)


def _match_design_sets(reading: Reading, answers: _Answers, design: _Design) -> Array:
    """Return the design's set for each task that was answered."""
    sheet = reading.sheet
    versions = design.sets.get_level_values(0).unique()
    if "version" in reading.options:
        matches = [sheet.find(reading.options.pop("version"), "version")]
    else:
        matches = sheet.called([key(design.version_header)]) or [c for c in sheet.columns if "version" in key(c)]
    if len(matches) == 1 and design.version_header is not None:
        note(f"The version of the design is in {show(matches[0])}.")
        reading.use(matches, "version")
        task_versions = _read_labels(sheet, matches[0])[answers.rows]
    elif len(versions) == 1:
        task_versions = np.full(len(answers.rows), versions[0], object)
    else:
        raise DataError(f"The design has {len(versions):,} versions. Say with version= which column has each person's.")
    sets = design.sets.get_indexer(pd.MultiIndex.from_arrays([task_versions, answers.tasks]))
    if (sets < 0).any():
        first = (sets < 0).argmax()
        raise DataError(
            f"The design= has no task {show(answers.tasks[first])} in version {show(task_versions[first])}, which "
            f"{sheet.source.where(answers.rows[first])} answers."
        )
    return sets


def _compute_scores(sheet: Sheet, answers: _Answers, offered: Array, options: dict[str, Any]) -> Array:
    """Return, task by position, 1 for the best or the chosen item and -1 for the worst."""
    none = [options["none"]] if "none" in options else []
    picks = choice_set_columns.as_names(answers.picks, offered, options, none)
    lines = Sheet(pd.DataFrame(picks, sheet.cells.index[answers.rows], answers.roles))
    scores = np.zeros(offered.shape, int)
    for role, names in zip(answers.roles, picks.T, strict=True):
        is_picked = choice_set_columns.match_names(names, offered)
        is_unknown = ~is_picked.any(axis=1) & ~lines.cells[role].isin(["", *none]).to_numpy()
        lines.source.refuse(
            is_unknown, lines.cells[role], "that is not among the row's items in the design", UNKNOWN_ANSWER_HINT
        )
        is_both = (is_picked & (scores != 0)).any(axis=1)
        lines.source.refuse(is_both, lines.cells[role], "the same item cannot be both best and worst")
        scores[is_picked] = -1 if role == "worst" else 1
    return scores


def expand_tasks(reading: Reading, tasks: Tasks, answer_columns: list[str], attributes: dict[str, Any]) -> None:
    """Replace the sheet by one with a row for each item of each task. `attributes` have a value for each such row."""
    sheet, options = reading.sheet, reading.options
    person = (
        sheet.find(options.pop("ranking"), "ranking")
        if "ranking" in options
        else _find_first_column(sheet, RESPONDENT_HEADERS)
    )
    cells = sheet.cells.drop(columns=answer_columns)
    if person is None:
        person = "row"
        cells = cells.assign(row=np.arange(len(cells)))
    is_offered = tasks.offered != ""
    task_indices = np.nonzero(is_offered)[0]
    added = {
        _TASK: tasks.names[task_indices],
        _ITEM: tasks.offered[is_offered],
        ANSWER: tasks.scores[is_offered].astype(str),
    }
    note(f"The answers in {listing(answer_columns)} become the columns {listing(added)}.")
    columns = {name: pd.array(values, TEXT) for name, values in (added | attributes).items()}
    reading.sheet = sheet.but(cells=cells.iloc[tasks.rows[task_indices]].assign(**columns))
    reading.frame = pd.DataFrame(index=reading.sheet.cells.index)
    reading.uses = {column: role for column, role in reading.uses.items() if column not in answer_columns}
    options |= {"ranking": [person, _TASK], "item": _ITEM}
    options.setdefault("groups", [person])


def join_design(reading: Reading, design_sheet: Sheet) -> str:
    """Replace the sheet by one with a row for each item of each task, set the options for it, and return its layout."""
    sheet, options = reading.sheet, reading.options
    design = _read_design(design_sheet)
    answers = _drop_unanswered(sheet, _read_answers(reading), design, options.get("none"))
    members = design.members[_match_design_sets(reading, answers, design)]
    offered = np.where(members < 0, "", design.items[members])
    offered = choice_set_columns.clear_missing(sheet, answers.picks, offered)[1]
    scores = _compute_scores(sheet, answers, offered, options)
    attributes = {name: values.array[members[offered != ""]] for name, values in design.attributes.items()}
    expand_tasks(reading, Tasks(answers.rows, answers.tasks, offered, scores), answers.columns, attributes)
    reading.sheet = reading.sheet.but(decimal=design_sheet.known_decimal or sheet.decimal)
    if "dyad_features" not in options:
        claimed = collect_column_keys(options, options.keys())
        options["dyad_features"] = [name for name in design.attributes if key(name) not in claimed]
        refuse_level_codes({name: reading.sheet.text(name) for name in options["dyad_features"]}, sheet.categories)
    if answers.roles == ["chosen"]:
        options["chosen"] = ANSWER
        return "choices"
    options |= {"score": ANSWER, "unordered": True}
    return "long"
