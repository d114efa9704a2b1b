"""Sheets with a row for each choice, or for each pair of best and worst."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesdyad._typing import Array
from bayesdyad.data.choices import UNKNOWN_ANSWER_HINT
from bayesdyad.data.near_duplicates import normalize_spelling
from bayesdyad.data.rankings import Rankings
from bayesdyad.data.source import Source, as_names
from bayesdyad.errors import DataError, listing, show, warn
from bayesdyad.io.known_headers import PLACE_STEMS
from bayesdyad.io.layouts import choice_set_columns, long_tables
from bayesdyad.io.layouts.attributes import (
    Attributes,
    alternative_key,
    find_attribute_columns,
    is_availability,
    iterate_header_splits,
    mentions_availability,
    read_availability,
    refuse_level_codes,
)
from bayesdyad.io.layouts.options import Reading
from bayesdyad.io.layouts.questions import holds_rankings
from bayesdyad.io.markers import NA_MARKERS
from bayesdyad.io.notes import note
from bayesdyad.io.sheet import TEXT, Sheet, key

# Headers such as Q1 and Q2 number questions, and not alternatives.
_NOT_ATTRIBUTES = ("q", "question", "v", "var", "col", "column", "choice", *PLACE_STEMS)
# The level of a categorical attribute for an alternative that has no column for it.
_NO_LEVEL = "(none)"


class _Sets(NamedTuple):
    """What was on offer in each row."""

    # Row by alternative; blank where nothing was.
    names: Array
    # Each alternative as `alternative_key` writes it.
    keys: list[str]
    attributes: Attributes


def _build_text_grid(reading: Reading, columns: Sequence[str]) -> Array:
    return np.column_stack([reading.sheet.text(column).to_numpy(object) for column in columns])


def _filter_attributes(reading: Reading, attributes: Attributes) -> Attributes:
    """Keep the attributes that the user names, or that several alternatives have."""
    named = [key(name) for option in ("dyad_features", "available") for name in as_names(reading.options.get(option))]
    return {
        name: columns
        for name, columns in attributes.items()
        if key(name) in named or is_availability(name) or (len(columns) > 1 and key(name) not in _NOT_ATTRIBUTES)
    }


def _find_header_attributes(reading: Reading, answers: Sequence[str]) -> Attributes:
    known = {alternative_key(answer) for answer in answers if answer}
    return _filter_attributes(reading, find_attribute_columns(reading.unclaimed, known, others=True))


def shows_alternatives(reading: Reading, chosen: str) -> bool:
    """Whether other columns name or describe the alternatives that this one picks from."""
    if choice_set_columns.find_choice_set_columns(reading, chosen):
        return True
    attributes = _find_header_attributes(reading, reading.sheet.text(chosen).unique().tolist())
    grids = [list(columns.values()) for columns in attributes.values()]
    return any(len(grid) > 1 and not _could_be_ranks(reading.sheet, grid) for grid in grids)


def find_chosen_by_suffix(reading: Reading) -> str | None:
    """Return the column whose values all name alternatives, as ``mode`` does beside ``fare.bus`` and ``fare.tram``."""
    sheet = reading.sheet
    parts = {
        alternative_key(part)
        for column in reading.unclaimed
        for cut in iterate_header_splits(column, attribute_first=True)
        for part in cut
    }
    for column in reading.unclaimed if parts else ():
        first = alternative_key(str(sheet.cells[column].iloc[0]))
        if first not in parts or first.isdigit():
            continue
        answers = sheet.text(column).unique().tolist()
        described = {
            alternative for columns in _find_header_attributes(reading, answers).values() for alternative in columns
        }
        is_described = set(map(alternative_key, answers)) - choice_set_columns.NONE_OF_THESE <= described
        if is_described and shows_alternatives(reading, column):
            return column
    return None


def _could_be_ranks(sheet: Sheet, columns: list[str]) -> bool:
    """Prices are distinct within a row, as ranks are, but mostly larger than any place."""
    if not holds_rankings(sheet, dict(zip(columns, columns, strict=True))):
        return False
    cells = np.concatenate([sheet.parse(column, "rank")[0] for column in columns])
    return bool(np.isin(cells[~np.isnan(cells)], range(len(columns) + 1)).mean() > 0.5)


def _read_named_sets(reading: Reading, offered: list[str], names: Array) -> _Sets:
    """Read the sets from columns that name their items. ``option2`` goes with ``price2``."""
    keys = []
    for column in offered:
        ends = [alternative for _, alternative in iterate_header_splits(column, attribute_first=True)]
        keys.append(alternative_key(ends[-1] if ends else column))
    attributes = (
        _filter_attributes(reading, find_attribute_columns(reading.unclaimed, keys))
        if len(set(keys)) == len(keys)
        else {}
    )
    return _Sets(names, keys, attributes)


def _get_header_spelling(alternative: str, attributes: Attributes) -> str:
    """Return an alternative's name as its first header writes it."""
    header = next(columns[alternative] for columns in attributes.values() if alternative in columns)
    cuts = [*iterate_header_splits(header, attribute_first=True), *iterate_header_splits(header, attribute_first=False)]
    return min((option for _, option in cuts if alternative_key(option) == alternative), key=len)


def _read_header_sets(reading: Reading, chosen: str, none: str | None) -> _Sets | None:
    """Read the sets from headers such as ``price1`` or ``bus_time``, if there are any."""
    sheet = reading.sheet
    answers = reading.frame[chosen]
    declared = reading.arguments.get("items")
    if declared is None and isinstance(table := reading.arguments.get("item_features"), pd.DataFrame):
        declared = table.index.tolist()
    names = {alternative_key(name): name for name in [*answers.unique(), *(declared or ())] if name and name != none}
    attributes = _find_header_attributes(reading, list(names.values()))
    if not attributes and chosen in sheet.value_labels:
        names = dict(zip(sheet.codes(chosen), answers, strict=True))
        attributes = _find_header_attributes(reading, list(names))
    if not attributes:
        return None
    described = list(dict.fromkeys(option for columns in attributes.values() for option in columns))
    if declared is None:
        names = {option: _get_header_spelling(option, attributes) for option in described} | names
    if undescribed := [
        name for option, name in names.items() if option not in described and name not in (declared or ())
    ]:
        raise DataError(
            f"No column describes the answer {listing(undescribed)}. If it means none of these, name it with none=; "
            f"if it means no answer, pass exclude={ {chosen: undescribed} }; if it is an alternative "
            "whose attributes are 0, list "
            "every alternative in items=."
        )
    grid = np.tile(np.array(list(names.values()), object), (len(answers), 1))
    return _Sets(grid, list(names), attributes)


def _map_numbers_to_items(reading: Reading, chosen: str) -> None:
    """Read choices 1, 2, … as the first, second, … of ``items=``, where no item has such a name."""
    items = reading.arguments.get("items")
    answers = reading.frame[chosen]
    if not isinstance(items, list) or answers.isin(items).any():
        return
    numbered = {str(number): item for number, item in enumerate(items, start=1)}
    names = {
        answer: numbered[number] for answer in answers.unique() if (number := normalize_spelling(answer)) in numbered
    }
    if names:
        note(f"The numbers in {show(chosen)} count the items from 1: {listing(items)}.")
        reading.frame[chosen] = answers.map(lambda answer: names.get(answer, answer))


def _find_undescribed(sheet: Sheet, sets: _Sets) -> Array:
    """Flag the (row, alternative) cells whose attributes are all missing: that alternative was not on offer."""
    is_undescribed = np.zeros(sets.names.shape, bool)
    attributes = [columns for name, columns in sets.attributes.items() if not is_availability(name)]
    for position, alternative in enumerate(sets.keys):
        if columns := [columns[alternative] for columns in attributes if alternative in columns]:
            is_missing = [sheet.text(column).str.lower().isin(NA_MARKERS | sheet.na_values) for column in columns]
            is_undescribed[:, position] = np.all(is_missing, axis=0)
    if is_undescribed.any():
        warn(f"Left out {is_undescribed.sum():,} alternative(s) from rows in which all their attributes are missing.")
    return is_undescribed


def _flag_available(reading: Reading, sets: _Sets, is_chosen: Array) -> Array:
    is_offered = (sets.names != "") & (is_chosen | ~_find_undescribed(reading.sheet, sets))
    requested = reading.options.pop("available", True)
    if requested is True:
        names = list(filter(is_availability, sets.attributes))
    else:
        names = [_find_attribute(sets, name, "available") for name in as_names(requested)]
    for name in names:
        for alternative, column in sets.attributes[name].items():
            if alternative in sets.keys:
                position = sets.keys.index(alternative)
                is_offered[:, position] &= read_availability(reading, column, is_chosen[:, position])
    return is_offered


def _find_attribute(sets: _Sets, name: Any, argument: str) -> str:
    for attribute in sets.attributes:
        if key(attribute) == key(name):
            return attribute
    raise DataError(
        f"With a row for each choice, {argument}= names the shared part of headers such as price1 and price2. "
        f"{show(name)} is not one; the file has {listing(sets.attributes)}."
    )


def _read_dyad_features(reading: Reading, sets: _Sets, is_offered: Array) -> pd.DataFrame:
    """Return the attributes of each alternative on offer."""
    sheet = reading.sheet
    requested = reading.options.pop("dyad_features", None)
    if requested is None:
        names = [name for name, option in sets.attributes.items() if reading.uses.keys().isdisjoint(option.values())]
        names = [name for name in names if not is_availability(name)]
    else:
        names = [_find_attribute(sets, name, "dyad_features") for name in as_names(requested)]
    lines = sheet.cells.index[np.nonzero(is_offered)[0]]
    features, texts = {}, {}
    for name in names:
        columns = sets.attributes[name]
        are_numbers = all(sheet.holds_numbers(c) and c not in sheet.value_labels for c in columns.values())
        cells = np.full(is_offered.shape, "0" if are_numbers else _NO_LEVEL, object)
        for position, alternative in enumerate(sets.keys):
            if alternative in columns:
                cells[:, position] = sheet.text(columns[alternative])
        stacked = pd.DataFrame({name: pd.array(cells[is_offered], TEXT)}, lines)
        texts[name] = stacked[name]
        values = pd.Series(sheet.but(cells=stacked, decimal=sheet.known_decimal).feature(name), lines)
        if lacking := [option for option in sets.keys if option not in columns]:
            note(f"The attribute {show(name)} is {'0' if are_numbers else _NO_LEVEL} for {listing(lacking)}.")
        reading.use(columns.values(), f"attribute {name!r}")
        features[name] = values.array
    if requested is None:
        refuse_level_codes(texts, sheet.categories)
    return pd.DataFrame(features, lines)


def _read_sets(reading: Reading, source: Source, chosen: str, sets: _Sets) -> Rankings:
    """Give each alternative on offer a row of its own."""
    answers = source.labels(chosen, "chosen")
    none = reading.arguments.get("none")
    is_chosen = choice_set_columns.match_names(answers.to_numpy(object), sets.names)
    is_unknown = ~is_chosen.any(axis=1) & ~answers.isin([none]).to_numpy(bool)
    source.refuse(is_unknown, answers, "that is not among the row's items", UNKNOWN_ANSWER_HINT)
    is_offered = _flag_available(reading, sets, is_chosen) & (sets.names != none)
    features = _read_dyad_features(reading, sets, is_offered)
    rows = np.nonzero(is_offered)[0]
    return Rankings.from_choices(
        reading.frame.iloc[rows],
        np.asarray(source.ids)[rows],
        sets.names[is_offered],
        is_chosen[is_offered],
        dyad_features=features if len(features.columns) else None,
        **reading.arguments,
    )


def _find_none(reading: Reading, answers: Array, offered: Array | None) -> None:
    """Take an answer such as "none of these" for the outside option, unless it is listed like any item."""
    matches = [answer for answer in pd.unique(answers) if key(answer) in choice_set_columns.NONE_OF_THESE]
    if "none" not in reading.arguments and len(matches) == 1 and (offered is None or matches[0] not in offered):
        note(f"{show(matches[0])} is an outside option, on offer in every set.")
        reading.arguments["none"] = matches[0]


def _is_long(reading: Reading, chosen: str) -> bool:
    options = reading.options
    if options.get("item") is not None or reading.detect("item") or isinstance(options.get("ranking"), list):
        return True
    if "offered" in options:
        return False
    if "ranking" in options:
        return not reading.sheet.text(reading.sheet.find(options["ranking"], "ranking")).is_unique
    if reading.sheet.flags(chosen) is None or "items" in options or len(reading.sheet.columns) <= 2:
        return False
    # The alternatives may be numbered from 0.
    answers = reading.sheet.text(chosen).unique().tolist()
    described = _find_header_attributes(reading, answers).values()
    return not any(len(columns) > 1 and set(answers) <= columns.keys() for columns in described)


def read_choices(reading: Reading) -> Rankings:
    sheet, options = reading.sheet, reading.options
    chosen = str(reading.find("chosen"))
    if long_tables.is_best_worst(sheet, chosen):
        options["score"] = chosen
        options.setdefault("unordered", True)
        return long_tables.read_long(reading)
    if "dual_response" in options:
        reading.arguments["dual_response"] = reading.column("dual_response", sheet.text)
    reading.pass_on("none")
    if _is_long(reading, chosen):
        return long_tables.read_long_choices(reading, chosen)
    reading.layout = "choices, with a row for each"
    reading.convert(chosen, sheet.text, "chosen")
    offered = options.pop("offered", None) or choice_set_columns.find_choice_set_columns(reading, chosen)
    offered = reading.columns(offered, "offered", sheet.text)
    reading.shared()
    source = reading.with_ids()
    answers = _build_text_grid(reading, [chosen])
    if offered:
        answers, grid = choice_set_columns.clear_missing(sheet, answers, _build_text_grid(reading, offered))
        reading.frame[offered] = grid
        sets: _Sets | None = _read_named_sets(reading, offered, grid)
        _find_none(reading, answers[:, 0], grid)
        named = choice_set_columns.as_names(answers, grid, options, [reading.arguments.get("none", "")])
        reading.frame[chosen] = named[:, 0]
    else:
        _map_numbers_to_items(reading, chosen)
        if _find_header_attributes(reading, reading.frame[chosen].unique().tolist()):
            _find_none(reading, answers[:, 0], None)
        sets = _read_header_sets(reading, chosen, reading.arguments.get("none"))
    if sets is not None and sets.attributes:
        return _read_sets(reading, source, chosen, sets)
    flags = [
        column for column in reading.unclaimed if mentions_availability(column) and sheet.flags(column) is not None
    ]
    if flags and options.get("available", True) is not None:
        raise DataError(
            f"The columns {listing(flags)} seem to give availability, but do not name the alternatives as "
            f"{show(chosen)} does. If its numbers count them, list them in order in items=; or pass available=None."
        )
    return Rankings.from_choices(source, chosen=chosen, offered=offered or None, answers="names", **reading.arguments)


def read_best_worst(reading: Reading) -> Rankings:
    sheet, options = reading.sheet, reading.options
    best = str(reading.find("best"))
    worst = reading.find("worst", required=False)
    flags = [sheet.flags(column) for column in (best, worst) if column is not None]
    if "offered" not in options and len(flags) == 2 and flags[0] is not None and flags[1] is not None:
        return long_tables.read_flagged_best_worst(reading, best, flags[0], flags[1])
    reading.layout = "best and worst, with a row for each set"
    if "dual_response" in options:
        reading.arguments["dual_response"] = reading.column("dual_response", sheet.text)
    reading.pass_on("anchor")
    reading.shared()
    matches = (
        [options.pop("offered")]
        if "offered" in options
        else choice_set_columns.find_best_worst_set_columns(reading, best)
    )
    if len(matches) != 1:
        raise DataError(
            f"Say with offered= which columns name the items on offer, among {listing(reading.free, 12)}. If another "
            "file lists the sets, pass it as design=."
        )
    offered = reading.columns(matches[0], "offered", sheet.text)
    columns = [column for column in (best, worst) if column is not None]
    answers, grid = choice_set_columns.clear_missing(
        sheet, _build_text_grid(reading, columns), _build_text_grid(reading, offered)
    )
    reading.frame[offered] = grid
    names = choice_set_columns.as_names(answers, grid, options, ())
    for column, values in zip(columns, names.T, strict=True):
        reading.frame[column] = values
    return Rankings.from_best_worst(reading.with_ids(), offered, best, worst, answers="names", **reading.arguments)
