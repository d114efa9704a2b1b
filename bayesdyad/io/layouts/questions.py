"""Which columns make up a survey's ranking question, or one contest of a cast vote record."""

import re
from collections import defaultdict

import numpy as np

from bayesdyad._typing import Array
from bayesdyad.errors import DataError, listing, show
from bayesdyad.io.known_headers import LIMESURVEY_HEADERS, parse_position_header
from bayesdyad.io.layouts.options import Reading
from bayesdyad.io.notes import note
from bayesdyad.io.sheet import ORDINAL_WORDS, Questions, Sheet, key

_SAMPLE_ROWS = 2000
# Most rows of a grid of ratings repeat a value and skip a place, so few of them pass for ranks.
_MIN_RANKED_FRACTION = 0.7
_POSITION_IN_HEADER = re.compile(
    rf"(?<![a-z\d])(?:(\d{{1,3}}(?:st|nd|rd|th)|{'|'.join(ORDINAL_WORDS)})[ _](?:choice|preference)"
    r"|(?:rank|choice|preference)[ _#]*(\d{1,3}))(?![a-z\d])",
    re.IGNORECASE,
)
_OUT_OF = re.compile(r" of \d", re.IGNORECASE)


def are_ranks(cells: Array) -> Array:
    """Flag the rows that count places from 1 or 0, with ties sharing a place in any of the usual ways."""
    from scipy.stats import rankdata

    ranks = cells + (cells == 0).any(axis=1, keepdims=True)
    ways = (rankdata(cells, way, axis=1, nan_policy="omit") for way in ("min", "dense", "average", "max"))
    return np.any([((ranks == way) | np.isnan(cells)).all(axis=1) for way in ways], axis=0)


def holds_rankings(sheet: Sheet, columns: dict[str, str]) -> bool:
    if len(columns) < 2:
        return False
    if all(map(parse_position_header, columns.values())) or all(key(column).endswith("_rank") for column in columns):
        return True
    if not all(sheet.holds_numbers(column, "rank") for column in columns):
        return False
    cells = np.column_stack([sheet.parse(column, "rank")[0][:_SAMPLE_ROWS] for column in columns])
    cells = cells[~np.isnan(cells).all(axis=1)]
    distinct = ~(np.diff(np.sort(cells, axis=1), axis=1) == 0).any(axis=1)
    # Boxes to tick never count past one.
    return len(cells) > 0 and (are_ranks(cells) | distinct).mean() > _MIN_RANKED_FRACTION and np.nanmax(cells) > 1


def _find_limesurvey_rankings(sheet: Sheet) -> Questions:
    """Find the questions whose n-th column holds the answer put in place n, as ``Q1[2]`` or ``Question [Rank 2]``."""
    counted: Questions = defaultdict(dict)
    for column in sheet.columns:
        if match := re.fullmatch(r"(.+?) ?[\[._](?:\w+ )?(\d{1,3})[\].]?", column):
            counted[match[1]][column] = f"place {int(match[2])}"
    rankings = {}
    for question, columns in counted.items():
        rows = zip(*(sheet.text(column)[:_SAMPLE_ROWS] for column in columns), strict=True)
        answers = [[cell for cell in row if cell] for row in rows]
        is_consecutive = list(columns.values()) == [f"place {number + 1}" for number in range(len(columns))]
        if is_consecutive and any(answers) and all(len(set(row)) == len(row) for row in answers):
            rankings[question] = columns
    return rankings


def _find_contests(reading: Reading) -> Questions:
    """Group headers that differ only in a place, such as ``Mayor 1st Choice`` or ``Mayor - Rank 2``."""
    contests: Questions = defaultdict(dict)
    for column in reading.unclaimed:
        if parse_position_header(column):
            return {}
        match = _POSITION_IN_HEADER.search(column)
        # Numbers under "Rank 2" could be the ranks of an item.
        if match and (match[1] or _OUT_OF.match(column, match.end()) or not _is_numbers(reading.sheet, column)):
            rest = f"{column[: match.start()]} {column[match.end() :]}"
            rest = re.sub(r"\(\d+\)$", "", rest)  # A voting system's id for the column.
            contests[" ".join(rest.split()).strip(" -_:,.()")][column] = match[1] or f"place {match[2]}"
    return {name: columns for name, columns in contests.items() if name and len(columns) > 1}


def _is_numbers(sheet: Sheet, column: str) -> bool:
    return sheet.holds_numbers(column, "rank") and not np.isnan(sheet.parse(column, "rank")[0]).all()


def _find_survey_questions(sheet: Sheet, layout: str | None) -> Questions:
    present = set(sheet.columns)
    questions = {name: columns for name, columns in sheet.questions.items() if set(columns) <= present}
    if layout in (None, "orderings") and sheet.called(LIMESURVEY_HEADERS):
        questions |= _find_limesurvey_rankings(sheet)
    return questions


def has_question(reading: Reading) -> bool:
    if "question" in reading.options:
        return True
    return any(
        holds_rankings(reading.sheet, columns) for columns in _find_survey_questions(reading.sheet, None).values()
    )


def pick_question(reading: Reading, layout: str | None) -> dict[str, str] | None:
    """Return the columns of the ranking question, each with its item or its place."""
    questions = _find_survey_questions(reading.sheet, layout)
    if layout in (None, "orderings"):
        taken = {column for columns in questions.values() if len(columns) > 1 for column in columns}
        questions |= {name: columns for name, columns in _find_contests(reading).items() if taken.isdisjoint(columns)}
    if "question" in reading.options:
        requested = reading.options.pop("question")
        matches = [name for name in questions if key(requested) in (key(name), *map(key, name.split(": ", 1)))]
        matches = matches or [name for name in questions if f"_{key(requested)}_" in f"_{key(name)}_"]
        matches = matches or [name for name in questions if key(requested) in key(name)]
        if not questions:
            raise DataError("No question has several columns. Name a column of whole orderings with ordering=.")
        if len(matches) != 1:
            raise DataError(f"question={show(requested)} must pick one of {listing(questions)}.")
    else:
        matches = [name for name, columns in questions.items() if holds_rankings(reading.sheet, columns)]
        matches = matches or [name for name, columns in questions.items() if len(columns) > 1]
        if len(matches) > 1:
            raise DataError(f"The export has several ranking questions: {listing(matches)}. Pick one with question=.")
    if not matches:
        return None
    note(f"The question is {show(matches[0])}.")
    return questions[matches[0]]
