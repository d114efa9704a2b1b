"""Cells as a file holds them, and what they mean as names, numbers and ranks."""

import datetime
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bayesdyad._typing import Array
from bayesdyad.data.conventions import FORMULA_START
from bayesdyad.data.source import Source
from bayesdyad.errors import DataError, closest, listing, show
from bayesdyad.io.markers import MISSING, NA_MARKERS, NON_FINISHERS, NON_STARTERS, SPREADSHEET_ERRORS, is_undervote

TEXT = pd.StringDtype("pyarrow")

# The columns of each survey question, with each column's item or place.
type Questions = dict[str, dict[str, str]]

_YES = frozenset({"1", "1.0", "true", "yes", "y", "x"})
_NO = frozenset({"0", "0.0", "false", "no", "n"})
_NOT_A_RANK_HINT = "List the codes for no answer in na_values=, or name another column with rank= or score=."
_REPEAT = " (repeat "
ORDINAL_WORDS = ("first", "second", "third", "fourth", "fifth", "sixth", "seventh", "eighth", "ninth", "tenth")
_RANK = re.compile(r"(?:#|=|t|rank\s*)?(\d+)\s*(?:st|nd|rd|th|\.|=)?(?:\s+(?:choice|place))?(?:\s*\([^)]*\))?")
# Numbers whose one separator could mark either thousands or decimals.
_AMBIGUOUS_NUMBER = r"[+-]?[1-9]\d{0,2}[.,]\d{3}"
_AMBIGUOUS_MARK_MESSAGE = 'could mark thousands or decimals. Pass decimal="." or decimal=","'
_NUMBER = {
    ".": r"[+-]?(?:(?:\d+|[1-9]\d{0,2}(?:,\d{3})+)(?:\.\d*)?|\.\d+)(?:[eE][+-]?\d+)?",
    ",": r"[+-]?(?:(?:\d+|[1-9]\d{0,2}(?:\.\d{3})+)(?:,\d*)?|,\d+)(?:[eE][+-]?\d+)?",
}


def key(name: object) -> str:
    """Return a header as it is compared: without case, and with one underscore for any gap."""
    return re.sub(r"[\s_\-]+", "_", unicodedata.normalize("NFC", str(name)).strip().casefold())


def strip_cells(cells: pd.Series) -> pd.Series:
    """Strip stray spaces, and the apostrophe that kept a cell from being a formula."""
    cells = cells.str.strip()
    guarded = cells.str.startswith("'")
    return cells.mask(guarded & cells.str.match(f"'{FORMULA_START}"), cells.str[1:]) if guarded.any() else cells


def parse_rank(text: str) -> float:
    text = text.casefold()
    if match := _RANK.fullmatch(text):
        return float(match[1])
    word = text.removesuffix(" choice").removesuffix(" place")
    return ORDINAL_WORDS.index(word) + 1.0 if word in ORDINAL_WORDS else np.nan


def _strip_number_formatting(texts: pd.Series) -> pd.Series:
    """Drop spaces between thousands, and a unit that every cell shares."""
    texts = texts.str.replace("−", "-").str.replace("(\\d)[ '’\u00a0\u202f](\\d{3})", r"\1\2", regex=True)
    texts = texts.str.replace("(\\d)[ '’\u00a0\u202f](\\d{3})", r"\1\2", regex=True)
    written = texts[texts.str.contains(r"\d")]
    for unit in "%$€£¥":
        if len(written) and written.str.contains(unit, regex=False).all():
            return texts.str.replace(unit, "", regex=False).str.strip()
    return texts


def _detect_decimal_marks(texts: pd.Series) -> set[str]:
    """Return the decimal marks that some cell proves."""
    texts = texts[texts.str.contains("[.,]")]
    fits = {mark: texts.str.fullmatch(pattern) for mark, pattern in _NUMBER.items()}
    return {mark for mark, other in (".,", ",.") if (fits[mark] & ~fits[other] & ~texts.str.endswith(mark)).any()}


@dataclass(frozen=True, eq=False)
class Sheet:
    """A table of tidy text, or of numbers where the format has them. Its index holds line numbers, if there are any."""

    cells: pd.DataFrame
    has_header: bool = True
    # The decimal mark, if it is known.
    decimal: str | None = None
    questions: Questions = field(default_factory=dict)
    # Rank cells that mean "unranked", and those that mean "not part of this ranking".
    blank_codes: frozenset[str] = MISSING
    omit_codes: frozenset[str] = NON_STARTERS
    # None for a format whose cells are typed.
    delimiter: str | None = None
    # The survey tool whose header rows were found.
    origin: str | None = None
    # What the numbers in a column of a Stata or SPSS file stand for.
    value_labels: Mapping[str, Mapping[Any, str]] = field(default_factory=dict)
    # The user's codes for no answer, in lower case, and features to read as labels, as `key` writes them.
    na_values: frozenset[str] = frozenset()
    categories: frozenset[str] = frozenset()
    # The user has said that rank 0 is first, and not a code for no answer.
    is_zero_based: bool = False

    @property
    def columns(self) -> list[str]:
        return list(self.cells.columns)

    @cached_property
    def source(self) -> Source:
        return Source(self.cells)

    def but(self, **changes: Any) -> Sheet:
        return replace(self, **changes)

    def head(self, rows: int) -> Sheet:
        return self.but(cells=self.cells.iloc[:rows])

    @property
    def twins(self) -> list[str]:
        """The columns that had the same header as another."""
        repeated = {get_header(column) for column in self.columns if _REPEAT in column}
        return [column for column in self.columns if get_header(column) in repeated]

    def find(self, name: Any, argument: str) -> str:
        """Return the column that the user means, whatever its case."""
        matches = [c for c in self.columns if c == str(name)] or [c for c in self.columns if key(c) == key(name)]
        if len(matches) != 1:
            raise DataError(
                f"{argument}={show(name)} is not a column of the file, which has {listing(self.columns, 12)}."
                f"{closest(name, self.columns)}"
            )
        return matches[0]

    def find_each(self, names: Sequence[Any], argument: str) -> list[str]:
        """Return a column for each name. A repeated name refers to the next column with that header."""
        headers = name_columns([self.find(name, argument) for name in names])
        for header in set(headers).difference(self.columns):
            raise DataError(f"{argument}= lists the column {show(get_header(header))} more than once.")
        return headers

    def called(self, names: Collection[str]) -> list[str]:
        return [column for column in self.columns if key(column) in names]

    def is_numeric(self, column: str) -> bool:
        return bool(pd.api.types.is_numeric_dtype(self.cells[column]))

    def text(self, column: str) -> pd.Series:
        codes = self.codes(column)
        if column not in self.value_labels:
            return codes
        labels = {cell_text(code): label.strip() for code, label in self.value_labels[column].items()}
        return codes.astype(object).map(labels).fillna(codes.astype(object)).astype(TEXT)

    def flags(self, column: str) -> Array | None:
        """Return a column of yes and no, or of marks and blanks, or None if it is neither."""
        for cells in (self.text(column), self.codes(column)):
            words = {word.lower() for word in cells.unique()}
            if words <= _YES | _NO or (words <= _YES | {""} and words != {""}):
                return cells.str.lower().isin(_YES).to_numpy(bool)
        return None

    def codes(self, column: str) -> pd.Series:
        """Return the cells as text, without value labels."""
        values = self.cells[column]
        if not self.is_numeric(column):
            return values
        if values.dtype.kind == "f" and (values.dropna() % 1 == 0).all() and not (values.abs() > 2**53).any():
            values = values.astype("Int64")
        return values.astype(TEXT).fillna("")

    def ids(self, column: str) -> pd.Series:
        """Return ids as integers if all are written plainly as such, and otherwise as text."""
        if self.cells[column].dtype.kind in "iu" and column not in self.value_labels:
            return self.cells[column]
        text = self.text(column)
        if key(column) in self.categories:
            return text.astype(object).astype("category")
        # A program writes 12.0 in a column that once had a missing value.
        if not text.str.fullmatch(r"(0|-?[1-9][0-9]{0,17})(\.0+)?").all():
            return text
        if text.str.contains(".", regex=False).any():
            text = text.str.replace(r"\.0+$", "", regex=True)
        return text.astype("int64[pyarrow]").astype(np.int64)

    def get_ranking_ids(self, column: str) -> pd.Series:
        """Return `ids`, refusing a missing-value marker among numbers, which would make a ranking of its own."""
        ids = self.ids(column)
        if ids.dtype == TEXT and ids.str.isdigit().any():
            is_missing = ids.str.lower().isin(NA_MARKERS | SPREADSHEET_ERRORS).to_numpy(bool)
            self.source.refuse(is_missing, ids, "every row needs the id of its ranking")
        return ids

    def find_omitted(self, column: str) -> Array:
        """Flag the rank cells whose item was not part of the ranking. ``na_values=`` makes a code unranked instead."""
        if self.is_numeric(column):
            return np.zeros(len(self.cells), bool)
        cells = self.cells[column]
        codes = self.omit_codes - self.na_values
        return cells.isin([cell for cell in cells.unique() if cell.lower() in codes]).to_numpy(bool)

    @cached_property
    def _sheet_decimal_marks(self) -> set[str]:
        samples = [_strip_number_formatting(self.cells[c].iloc[:2000]) for c in self.columns if not self.is_numeric(c)]
        numeric = [s for s in samples if s.str.fullmatch(r"[-+0-9.,eE]*").mean() > 0.9]
        return {mark for sample in numeric for mark in _detect_decimal_marks(sample)}

    @property
    def known_decimal(self) -> str | None:
        """The decimal mark, if it was given or some column proves it."""
        if self.decimal is None and len(self._sheet_decimal_marks) == 1:
            return next(iter(self._sheet_decimal_marks))
        return self.decimal

    def _resolve_decimal_mark(self, column: str, texts: pd.Series, codes: Array, value_type: str) -> str:
        if self.decimal is not None:
            return self.decimal
        marks = _detect_decimal_marks(texts)
        is_ambiguous = texts.str.fullmatch(_AMBIGUOUS_NUMBER).to_numpy(bool)
        if len(marks) == 1 or not is_ambiguous.any():
            return min(marks, key=".,".index, default=".")
        if not marks and self.known_decimal is not None:
            return self.known_decimal
        has_comma = is_ambiguous & texts.str.contains(",").to_numpy(bool)
        # A count is whole, so beside the delimiter of its locale, 1,200 or 1.200 is 1200.
        if value_type == "count" and (self.delimiter, bool(has_comma.any())) in ((",", True), (";", False)):
            return "." if has_comma.any() else ","
        self.source.refuse(has_comma[codes], self.cells[column], f"the comma {_AMBIGUOUS_MARK_MESSAGE}")
        # Where the comma is not the delimiter, the point may mark thousands: 1.234 beside 987.
        has_integers = texts.str.fullmatch(r"[+-]?\d+").any()
        if value_type != "rank" and (self.delimiter == ";" or (has_integers and self.delimiter not in (None, ","))):
            self.source.refuse(is_ambiguous[codes], self.cells[column], f"the point {_AMBIGUOUS_MARK_MESSAGE}")
        return "."

    def parse(self, column: str, what: str = "number") -> tuple[Array, Array]:
        """Return a column's numbers, NaN where there is none, and which cells are neither numbers nor blank.

        A "rank" may be written as 1st, and it or a "score" may be a code for no answer.
        """
        blanks = MISSING
        if what in ("rank", "score"):
            blanks = self.blank_codes | self.omit_codes | self.na_values | NON_FINISHERS
        blank_numbers = [float(code) for code in blanks if re.fullmatch(r"-?[0-9]+(\.[0-9]+)?", code)]
        if self.is_numeric(column):
            numbers = self.cells[column].to_numpy(float, na_value=np.nan)
            return np.where(np.isin(numbers, blank_numbers), np.nan, numbers), np.zeros(len(numbers), bool)
        codes, distinct = pd.factorize(self.cells[column])
        written = pd.Series(distinct, dtype=TEXT)
        texts = _strip_number_formatting(written)
        mark = self._resolve_decimal_mark(column, texts, codes, what)
        plain = texts.str.replace("," if mark == "." else ".", "", regex=False).str.replace(",", ".", regex=False)
        plain = plain.where(texts.str.fullmatch(_NUMBER[mark].replace(r"\d", "[0-9]")))
        numbers = plain.str.removeprefix("+").astype("float64[pyarrow]").to_numpy(float, na_value=np.nan).copy()
        is_missing_text = np.fromiter(
            (text.lower() in blanks or is_undervote(text.lower()) for text in written[np.isnan(numbers)]), bool
        )
        is_blank = np.isin(numbers, blank_numbers)
        is_blank[np.isnan(numbers)] = is_missing_text
        if what == "rank" and 0 < (is_unparsed := np.isnan(numbers) & ~is_blank).sum() <= 100_000:
            numbers[is_unparsed] = [parse_rank(text) for text in written[is_unparsed]]
        numbers[is_blank] = np.nan
        return numbers[codes], (np.isnan(numbers) & ~is_blank)[codes]

    def numbers(self, column: str, what: str) -> Array:
        numbers, is_unparsed = self.parse(column, what)
        hint = _NOT_A_RANK_HINT if what in ("rank", "score") else ""
        self.source.refuse(is_unparsed, self.cells[column], f"a {what} must be a number", hint)
        return numbers

    def get_ranks(self, columns: Sequence[str]) -> Array:
        """Return (row, column) ranks, shifted to count from 1 if the user has said that they count from 0."""
        ranks = np.column_stack([self.numbers(column, "rank") for column in columns])
        return ranks + 1 if self.is_zero_based and (ranks == 0).any() else ranks

    def holds_numbers(self, column: str, what: str = "number") -> bool:
        """Whether numbers are at least half of the cells that are not blank, so that the rest are mistakes."""
        sample = self.cells[[column]].iloc[:5000]
        readings = (self.but(cells=sample, decimal=mark).parse(column, what) for mark in ".,")
        return any(is_unparsed.sum() <= (~np.isnan(numbers)).sum() for numbers, is_unparsed in readings)

    def feature(self, column: str) -> Any:
        """Return a feature as numbers if it is mostly numbers, and otherwise as text."""
        is_labelled = column in self.value_labels and self.cells[column].isin(list(self.value_labels[column])).all()
        if is_labelled or key(column) in self.categories:
            labels = self.text(column).astype(object)
            return labels.mask(labels == "").astype("category")
        if self.holds_numbers(column):
            numbers, is_unparsed = self.parse(column)
            # With no number at all, words such as "none" are categories and not gaps.
            if not np.isnan(numbers).all():
                self.source.refuse(
                    is_unparsed,
                    self.cells[column],
                    "the column's other values are numbers",
                    "To read it as labels, list it in categories=.",
                )
                return numbers
        text = self.text(column)
        if text.str.lower().isin(["true", "false"]).all():
            return (text.str.lower() == "true").to_numpy(float)
        return text.mask(text.isin(["NA", "N/A", "#N/A", "NaN", "NULL", "null"]), "")


def get_header(column: str) -> str:
    """Return the header of a column that `name_columns` may have renamed as a repeat."""
    return column.partition(_REPEAT)[0]


def is_unnamed(column: str) -> bool:
    """Whether `name_columns` made this name for an empty header cell."""
    return re.fullmatch(r"column \d+", column) is not None


def name_columns(header: Sequence[str]) -> list[str]:
    """Give each column a name of its own."""
    names = []
    uses = Counter[str]()
    for number, cell in enumerate(header, start=1):
        name = " ".join(cell.split()) or f"column {number}"
        uses[name] += 1
        names.append(name if uses[name] == 1 else f"{name}{_REPEAT}{uses[name]})")
    return names


def cell_text(value: Any, dump: Callable[[Any], str] = str) -> str:
    """Write a typed cell as text that reads back the same."""
    if isinstance(value, str):
        return value
    if value is None or (isinstance(value, float) and value != value):
        return ""
    if isinstance(value, datetime.date):
        return str(value)
    return str(int(value)) if isinstance(value, float) and value.is_integer() and abs(value) < 2**53 else dump(value)
