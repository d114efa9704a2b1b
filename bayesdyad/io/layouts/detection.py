"""Which layout a sheet has. Each has a module of its own."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import pandas as pd

from bayesdyad.data.conventions import CATEGORY_MARK, MARKED, TIME_HEADER
from bayesdyad.data.rankings import Rankings
from bayesdyad.data.source import as_names
from bayesdyad.errors import DataError, listing
from bayesdyad.io.known_headers import ROLES
from bayesdyad.io.layouts import (
    choice_tables,
    designs,
    long_tables,
    matches,
    maxdiff_grids,
    questions,
    rows,
    wide_tables,
)
from bayesdyad.io.layouts.attributes import mentions_availability
from bayesdyad.io.layouts.options import Reading, collect_column_keys
from bayesdyad.io.markers import SPREADSHEET_ERRORS
from bayesdyad.io.sheet import Sheet, cell_text, get_header, key


def _read_ballots(reading: Reading) -> Rankings:
    if reading.has("rank"):
        return long_tables.read_long(reading, are_ballots=True)
    return wide_tables.read_grid(reading, "orderings")


LAYOUTS: dict[str, Callable[[Reading], Rankings]] = {
    "long": long_tables.read_long,
    "ballots": _read_ballots,
    "pairs": matches.read_pairs,
    "best_worst": choice_tables.read_best_worst,
    "choices": choice_tables.read_choices,
    **{name: partial(wide_tables.read_grid, layout=name) for name in ("wide", "scores", "multilabel", "orderings")},
}
_LAYOUT_OPTIONS = {
    "pairs": {"left", "right", "winner", "loser", "outcomes", "counts", "scores"},
    "best_worst": {"best", "worst"},
    "choices": {"chosen"},
    "long": {"rank", "score"},
    "orderings": {"ordering"},
}


def _has_choices(reading: Reading) -> bool:
    matches = reading.detect("chosen")
    if not matches and (column := choice_tables.find_chosen_by_suffix(reading)):
        reading.options["chosen"] = column
        return True
    if len(matches) != 1:
        return bool(matches) and reading.has("item")
    if reading.has("item") or "offered" in reading.options:
        return key(matches[0]) == "chosen" or not reading.has("score")
    flags = reading.sheet.flags(matches[0])
    # A flag on a row for each respondent is another question, and a table of choices repeats its ids.
    repeats_ids = any(not reading.sheet.text(column).is_unique for column in reading.detect("ranking"))
    is_flagged = flags is not None and repeats_ids and 0 < flags.mean() < 1
    has_availability = sum(map(mentions_availability, reading.unclaimed)) > 1
    return bool(is_flagged) or has_availability or choice_tables.shows_alternatives(reading, matches[0])


def _detect_layout(reading: Reading) -> str | None:
    """Return the layout that the options or the headers make certain, or None for a row for each ranking."""
    for layout, names in _LAYOUT_OPTIONS.items():
        if names & reading.options.keys():
            return layout
    if reading.options.get("item") is None and questions.has_question(reading):
        return None
    if reading.has("rank") or reading.has("item", "score") or long_tables.find_best_worst_column(reading):
        # Beside two sides, "place" is the venue and "rank" a standing.
        is_pairs = not reading.has("item") and matches.has_pairs(reading)
        return "pairs" if is_pairs else "long"
    if reading.options.get("item") is None and matches.has_pairs(reading):
        return "pairs"
    if reading.has("best", "worst"):
        return "best_worst"
    if _has_choices(reading):
        return "choices"
    return "long" if reading.options.get("item") is not None else None


def _strip_header_prefixes(data: Rankings) -> Rankings:
    """Strip the writer's marks from the names of groups and features."""
    pattern = re.compile(f"^(?:{'|'.join(MARKED)}):(.*?)(?:{CATEGORY_MARK})?$")
    tables: dict[str, pd.DataFrame] = {
        name: getattr(data, name).rename(columns=lambda column: pattern.sub(r"\1", column))
        for name in ("groups", "context_features", "item_features", "dyad_features")
    }
    columns = dict(data.columns)
    if columns.get("time") == TIME_HEADER:
        columns["time"] = "time"
    return replace(data, **tables, columns=columns)


def _require_distinct(reading: Reading, named: set[str]) -> None:
    """Refuse to guess among columns with the same header. Those that are not used do no harm."""
    duplicates = reading.sheet.twins
    if guessed := [column for column in reading.uses if column in duplicates and key(get_header(column)) not in named]:
        raise DataError(
            f"The header has {listing(guessed[:1])} more than once; these columns are now {listing(duplicates)}. Name "
            "the one to use, as in item=, rank=, items= or ordering=."
        )


def interpret(sheet: Sheet, layout: str | None, options: dict[str, Any], design: Sheet | None) -> Rankings:
    """Build rankings from a sheet, removing from `options` those that it uses."""
    # item=None applies only where no header names the item.
    if options.get("item", "") is None and any(map(sheet.called, ROLES["item"])):
        del options["item"]
    named = collect_column_keys(options, options.keys())
    if "question" in options or sheet.origin == "Qualtrics":
        named.update(key(column) for columns in sheet.questions.values() for column in columns)
    is_zero_based = "na_values" in options and not as_names(options["na_values"])
    na_values = frozenset(cell_text(value).lower() for value in as_names(options.pop("na_values", None)))
    categories = frozenset(key(name) for name in as_names(options.pop("categories", None)))
    sheet = sheet.but(na_values=na_values, categories=categories, is_zero_based=is_zero_based)
    sheet = rows.drop_excluded_rows(sheet, options)
    reading = Reading(sheet, options)
    if design is not None:
        layout = designs.join_design(reading, design)
    elif (layout in (None, "best_worst") and maxdiff_grids.expand_maxdiff_grids(reading)) or (
        layout == "scores" and reading.has("item", "score")
    ):
        layout = "long"
    layout = layout or _detect_layout(reading)
    data = _strip_header_prefixes(wide_tables.read_grid(reading, None) if layout is None else LAYOUTS[layout](reading))
    _require_distinct(reading, named)
    if errors := [item for item in data.items if str(item).lower() in SPREADSHEET_ERRORS]:
        raise DataError(
            f"The item {listing(errors)} is a spreadsheet error. Correct it, or omit its rows with exclude=."
        )
    used = (*reading.uses, *data.context_features, *data.item_features, *data.dyad_features, *data.groups)
    if unknown := categories - set(map(key, used)):
        raise DataError(f"categories= lists {listing(unknown)}, which is not used. Name it as a feature too.")
    reading.report()
    return data
