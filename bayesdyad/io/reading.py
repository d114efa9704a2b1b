"""`read`: from any supported file to rankings."""

import os
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from bayesdyad.data.features import is_categorical
from bayesdyad.data.rankings import Rankings
from bayesdyad.errors import BayesDyadError, DataError, closest, listing, show
from bayesdyad.io.formats import blt, dyralib, letor, preflib, statistical, structured
from bayesdyad.io.formats.delimited import read_delimited
from bayesdyad.io.formats.files import ZIP_START, File, open_file
from bayesdyad.io.known_headers import ROLES
from bayesdyad.io.layouts import ballots, detection
from bayesdyad.io.notes import collect_notes, note
from bayesdyad.io.sheet import Sheet, key

_OPTIONS = (
    *("ranking", "item", "rank", "score", "ordering", "question", "unranked", "unordered", "calibration", "top"),
    *("left", "right", "winner", "loser", "outcomes", "counts", "scores", "margin", "advantage", "neutral"),
    *("probability", "controls"),
    *("offered", "available", "best", "worst", "chosen", "answers", "none", "anchor", "dual_response"),
    *("design", "version", "exclude", "na_values", "categories", "time", "date_format", *ballots.RULES),
    *("context", "weight", "groups", "items", "context_features", "item_features", "dyad_features"),
    *("weight_type", "blank_features"),
)
# For these, None says that no column has the role. For the rest it is the default.
_MAY_BE_NONE = ("item", "weight", "context", "winner", "available", "neutral")
_ROW_PER_RANKING_OPTIONS = ("left", "right", "winner", "loser", "ordering", "question", "best", "chosen", "design")
_TEXT_LAYOUTS = ("preflib", "letor", "dyralib", "blt")
_DOCUMENTATION_SHEET = re.compile("read_?me|notes?|about|info|instructions|codebook|metadata")
_TABLE_FILE = re.compile(
    r".+\.(csv|tsv|txt|tab|dat|xlsx|xlsm|parquet|jsonl?|ndjson|dta|z?sav|gz|bz2|xz|zst|zip)", re.IGNORECASE
)


@dataclass(frozen=True)
class Opened:
    """A file, with the options that say how to decode it."""

    path: Path
    encoding: str | None
    decimal: str | None
    quotes: bool = True
    # Whether a nested field of scores becomes a row for each item.
    explodes: bool = False

    @cached_property
    def file(self) -> File:
        return open_file(self.path)

    @cached_property
    def text(self) -> str:
        return self.file.text(self.encoding)

    @property
    def is_parquet(self) -> bool:
        return self.file.content.startswith(b"PAR1") and (
            self.file.suffix == ".parquet" or self.file.content.endswith(b"PAR1")
        )

    @cached_property
    def worksheets(self) -> dict[str, structured.Worksheet] | None:
        if self.file.content.startswith(b"\xd0\xcf\x11\xe0"):
            raise DataError("This is an old or password-protected Excel file. Save it as .xlsx or CSV.")
        return structured.load_worksheets(self.file) if self.file.content.startswith(ZIP_START) else None

    def worksheet_named(self, name: object) -> str | None:
        return next(
            (title for title in self.worksheets or () if isinstance(name, str) and key(title) == key(name)), None
        )

    def sheet(
        self, name: str | None = None, delimiter: str | None = None, header: int | bool | None = None, taken: Any = ()
    ) -> Sheet:
        if self.worksheets is not None:
            remaining = [title for title in self.worksheets if title not in taken]
            remaining = [title for title in remaining if not _DOCUMENTATION_SHEET.fullmatch(key(title))] or remaining
            title = self.worksheet_named(name or "rankings") or (
                remaining[0] if len(remaining) == 1 and name is None else None
            )
            if title is None:
                raise DataError(f"Say with sheet= which of the workbook's sheets to read: {listing(remaining)}.")
            note(f"Read the worksheet {show(title)}.")
            return structured.read_worksheet(self.worksheets[title], header, self.decimal)
        if name is not None:
            raise DataError("sheet= is for Excel workbooks, and this file is not one.")
        if self.is_parquet:
            return structured.read_parquet(self.file, self.decimal, explodes=self.explodes)
        if statistical.detect_program(self.file) is not None:
            return statistical.read_statistical(self.file, self.encoding, self.decimal)
        if self.file.suffix in (".json", ".jsonl", ".ndjson") or re.match(r'\s*(\{\s*"|\[\s*[\[{])', self.text):
            return structured.read_json(self.text, self.decimal, explodes=self.explodes)
        return read_delimited(self.text, delimiter, header, self.decimal, quotes=self.quotes)

    def text_layout(self) -> str | None:
        if self.worksheets is not None or self.is_parquet or statistical.detect_program(self.file) is not None:
            return None
        if self.file.suffix in preflib.SUFFIXES or preflib.looks_like_preflib(self.text):
            return "preflib"
        if self.file.suffix in dyralib.SUFFIXES:
            return "dyralib"
        if self.file.suffix == ".blt" or blt.looks_like_blt(self.text):
            return "blt"
        return "letor" if letor.looks_like_letor(self.text) else None

    def beside(self, suffix: str) -> Opened:
        name = re.sub(re.escape(self.file.suffix) + r"(?=(\.\w+)?$)", suffix, self.path.name, flags=re.IGNORECASE)
        return Opened(self.path.with_name(name), self.encoding, self.decimal)


def _build_feature_frame(sheet: Sheet, side: str, options: dict[str, Any]) -> pd.DataFrame:
    """Index a sheet of features by the column named as in the rankings, or else by its first."""
    roles = ("item",) if side == "item" else ("context", "ranking")
    names = [key(options[role]) for role in roles if isinstance(options.get(role), str)]
    candidates = sheet.called(names) or sheet.called([ROLES[role][0][0] for role in roles]) or sheet.columns
    ids = (sheet.text if side == "item" else sheet.ids)(candidates[0])
    sheet.source.refuse(ids.duplicated().to_numpy(), ids, f"each {side} has one row of features")
    columns = [column for column in sheet.columns if column != candidates[0]]
    labels = columns if sheet.has_header else [f"{'y' if side == 'item' else 'x'}{i + 1}" for i in range(len(columns))]
    frame = pd.DataFrame({label: sheet.feature(c) for label, c in zip(labels, columns, strict=True)}, sheet.cells.index)
    for label, values in () if "blank_features" in options else frame.items():
        sheet.source.refuse(
            (values.isna() | (values == "")).to_numpy(bool), values.rename(label), "features cannot be missing"
        )
    return frame.set_axis(ids.tolist())


def _load_features(opened: Opened, options: dict[str, Any], *, headerless: bool) -> list[str]:
    """Replace each path or worksheet name among the feature options by its table. Return the worksheets used."""
    taken = []
    for side in ("context", "item"):
        value = options.get(f"{side}_features")
        if (title := opened.worksheet_named(value)) is not None:
            taken.append(title)
            options[f"{side}_features"] = _build_feature_frame(opened.sheet(title), side, options)
        elif isinstance(value, os.PathLike) or (
            isinstance(value, str) and (_TABLE_FILE.fullmatch(value) or os.path.isfile(value))
        ):
            try:
                other = Opened(Path(value).expanduser(), opened.encoding, opened.decimal)
                bare = headerless and re.match(r"\s*[^,\n]+(,\s*[-+.\deE]+\s*)+(\n|$)", other.text)
                with collect_notes():  # They would pass for notes on the rankings.
                    sheet = other.sheet(header=False if bare else None)
                options[f"{side}_features"] = _build_feature_frame(sheet, side, options)
            except BayesDyadError as error:
                raise type(error)(f"in the {side} features {os.fspath(value)}: {error}") from error
        elif side == "item" and isinstance(value, pd.DataFrame):
            options["item_features"] = value.rename(index=str)
    return taken


def _load_design(opened: Opened, design: Any, taken: list[str]) -> Sheet | None:
    """Return the table of a survey's sets, from a frame, a worksheet or another file."""
    if design is None:
        return None
    if isinstance(design, pd.DataFrame):
        return structured.build_typed_sheet(design, opened.decimal)
    if (title := opened.worksheet_named(design)) is not None:
        taken.append(title)
        return opened.sheet(title)
    if not isinstance(design, str | os.PathLike):
        raise DataError(f"design= takes a path, a worksheet's name or a DataFrame, not {type(design).__name__}.")
    try:
        with collect_notes():  # They would pass for notes on the answers.
            return Opened(Path(design).expanduser(), opened.encoding, opened.decimal).sheet()
    except BayesDyadError as error:
        raise type(error)(f"in the design {os.fspath(design)}: {error}") from error


def read_frame(path: str | os.PathLike[str], like: Rankings, side: str | None) -> pd.DataFrame:
    """Read a table of contexts, of items, or (for no side) of dyads, with names and types as in `like`."""
    tables = like.context_features, like.item_features, like.dyad_features
    features = {name: values for table in tables for name, values in table.items()}
    roles = {"item": like.items, "context": like.contexts, "ranking": like.ids}
    labels = {like.columns.get(role, role): ids for role, ids in roles.items()} | roles
    labels |= {name: pd.Index(values) for name, values in like.groups.items()}
    labels |= {name: values.cat.categories for name, values in features.items() if is_categorical(values)}
    try:
        sheet, frame = Opened(Path(path).expanduser(), None, None).sheet(header=True), {}
        for column in sheet.columns:
            name = next((known for known in (*labels, *features) if key(known) == key(column)), column)
            if name in features and name not in labels:
                frame[name] = sheet.numbers(column, "feature")
                continue
            known = {str(label): label for label in labels.get(name, roles.get(side or "", ()))}
            text = sheet.text(column).astype(object).map(lambda cell, known=known: known.get(cell, cell or None))
            frame[name] = text.astype("category") if name in features else text
    except BayesDyadError as error:
        raise type(error)(f"{os.fspath(path)}: {error}") from error.__cause__
    table = pd.DataFrame(frame, sheet.cells.index)
    ids = [name for name in table.columns if name not in features and name not in like.groups.columns]
    return (
        table
        if side is None
        else table.set_index(ids[0])
        if ids
        else table.set_axis([f"line {n}" for n in table.index])
    )


def _read_rankings(opened: Opened, layout: str | None, table: dict[str, Any], options: dict[str, Any]) -> Rankings:
    layout = layout or opened.text_layout()
    taken = _load_features(opened, options, headerless=layout == "dyralib")
    if pd.api.types.is_list_like(options.get("items")):
        options["items"] = [str(item) for item in options["items"]]
    for role in {"none", "anchor"} & options.keys():
        options[role] = str(options[role])
    if layout not in _TEXT_LAYOUTS:
        design = _load_design(opened, options.pop("design", None), taken)
        sheet = opened.sheet(**table, taken=taken)
        try:
            return detection.interpret(sheet, layout, options, design)
        except DataError as error:
            raise type(error)(f"{error} {error.read_hint}".strip()) from error.__cause__
    options |= {"sheet" if name == "name" else name: value for name, value in table.items() if value is not None}
    if layout == "preflib":
        return preflib.read_preflib(opened.text, opened.file.suffix, options)
    if layout == "blt":
        return blt.read_blt(opened.text, options)
    if layout == "letor":
        return letor.read_letor(opened.text, options)
    if opened.file.suffix not in (".dya", ".dra"):
        return dyralib.read_dyralib(opened.text, None, options)
    pair = [opened.beside(suffix) for suffix in (".dra", ".dya")]
    if absent := [part.path.name for part in pair if not part.path.exists()]:
        raise DataError(f"A .dya and a .dra file go together, and {absent[0]} is not beside this one.")
    return dyralib.read_dyralib(pair[0].text, pair[1].text, options)


def read(
    path: str | os.PathLike[str],
    *,
    layout: str | None = None,
    sheet: str | None = None,
    header: int | bool | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    quotes: bool = True,
    **options: Any,
) -> Rankings:
    """Read rankings from a file.

    The file may be CSV, TSV, Excel, Parquet, JSON, JSON Lines, Stata, SPSS, PrefLib, BLT, LETOR or DyraLib, and may be
    compressed with gzip, bzip2, xz, Zstandard or zip. The layout is inferred from the headers and values. Where two
    readings are plausible, the error names the option to pass. The result's ``notes``, which it prints, say how the
    file was read and what was left out. Item names are always text.

    Parameters
    ----------
    path : str or path
    layout : str, optional
        ``"long"``, ``"ballots"``, ``"wide"``, ``"scores"``, ``"orderings"``, ``"pairs"``, ``"best_worst"``,
        ``"choices"``, ``"multilabel"``, ``"preflib"``, ``"blt"``, ``"letor"`` or ``"dyralib"``.
    sheet : str, optional
        The worksheet of an Excel file.
    header : int or False, optional
        The line of the header, from 1, or False if there is none.
    delimiter, decimal, encoding : str, optional
    quotes : bool
        False if double quotes are part of the text, and enclose no cell.
    **options
        Those of the `Rankings` constructor for the layout; columns are matched whatever their case.
        ``context_features`` and ``item_features`` may also be a path, or the name of another worksheet. Also:

        ``question``, ``ordering``
            One ranking question of a survey export; the column of whole orderings, or a list of the places' columns.
        ``exclude``
            A dict from a column to the value, or list of values, whose rows to leave out.
        ``na_values``, ``categories``, ``date_format``
            Further codes for no rank, or ``[]`` if 0 is a rank; columns whose values are labels; the pattern of the
            ``time`` column.
        ``top``
            Keep only this many places of each ranking, as `Rankings.top` does.
        ``overvotes``, ``gaps``, ``repeats``, ``write_ins``
            The rules for ballots: ``"skip"``, ``"stop"`` or ``"tie"``; ``"close"``, ``"stop"`` or ``"stop_at_two"``;
            ``"first"`` or ``"stop"``; ``"keep"`` or ``"skip"``.
        ``available``, ``loser``, ``neutral``
            The columns that say whether an item was on offer, who lost, and whether a match was on neutral ground.
        ``controls``
            For pairs: True also reads the position, and any complete columns of prompts, raters and style.
        ``design``, ``version``, ``answers``
            A path, worksheet or frame with a survey's sets; the column of each person's version of it; and whether
            answers are ``"names"`` or ``"positions"`` in the set.

    Returns
    -------
    Rankings

    Examples
    --------
    >>> import pathlib, bayesdyad as bd
    >>> path = pathlib.Path("votes.csv")
    >>> _ = path.write_text("Respondent;tea;coffee;water\\nann;1st;2nd;3rd\\nbob;;1st;\\n")
    >>> bd.read(path, unranked="below").to_orderings()
    [['tea', 'coffee', 'water'], ['coffee', Unordered(['tea', 'water'])]]
    """
    for name in options:
        if name not in _OPTIONS:
            known = (*_OPTIONS, "layout", "sheet", "header", "delimiter", "decimal", "encoding", "quotes")
            raise DataError(f"read has no option {name}=.{closest(name, known)}")
    if layout is not None and layout not in (choices := (*detection.LAYOUTS, *_TEXT_LAYOUTS)):
        raise DataError(f"layout= must be one of {listing(choices, 20)}, not {show(layout)}.")
    if decimal not in (None, ".", ","):
        raise DataError(f'decimal= must be "." or ",", not {show(decimal)}.')
    if not isinstance(path, str | os.PathLike):
        raise DataError(f"read takes a path, not {type(path).__name__}. For a DataFrame, see Rankings.from_long.")
    options = {name: value for name, value in options.items() if value is not None or name in _MAY_BE_NONE}
    top = options.pop("top", None)
    with collect_notes() as notes:
        try:
            may_be_long = layout in (None, "long", "scores") and options.keys().isdisjoint(_ROW_PER_RANKING_OPTIONS)
            opened = Opened(Path(path).expanduser(), encoding, decimal, quotes, explodes=may_be_long)
            data = _read_rankings(opened, layout, {"name": sheet, "delimiter": delimiter, "header": header}, options)
            if unused := ", ".join(f"{name}=" for name, value in options.items() if value is not None):
                raise DataError(f"{unused} has no use with this file's layout. Leave it out, or pass layout=.")
        except BayesDyadError as error:
            raise type(error)(f"{os.fspath(path)}: {error}") from error.__cause__
        if top is not None:
            data = data.top(top)
            note(f"Only the first {top} place(s) of each ranking are kept in order.")
    # The field is outside the constructor, so that a subset does not claim to be the file.
    object.__setattr__(data, "notes", tuple(notes))
    return data
