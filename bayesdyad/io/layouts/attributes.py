"""Columns that describe one alternative each, such as ``price1``, ``time.bus`` or ``CAR_AV``."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence

import pandas as pd

from bayesdyad._typing import Array
from bayesdyad.data.near_duplicates import normalize_spelling
from bayesdyad.errors import DataError, listing, show, warn
from bayesdyad.io.known_headers import AVAILABLE, ITEM_STEMS, UNAVAILABLE
from bayesdyad.io.layouts.options import Reading
from bayesdyad.io.sheet import Sheet, key

# For each attribute, the column of each alternative.
type Attributes = dict[str, dict[str, str]]

# Above this fraction of picked items, contradictions are not recording errors.
_MAX_CONTRADICTION_FRACTION = 0.05
_HEADER_SEPARATOR = re.compile(r"[\s._:\-]+|(?<=[A-Za-z])(?=\d+$)|(?<=[a-z])(?=[A-Z]$)")
_NUMBERED_ALTERNATIVE = re.compile(rf"(?:{'|'.join([*ITEM_STEMS, 'choice'])})(?:_?(\d+)|_([a-z]))")


def alternative_key(name: str) -> str:
    """Return an alternative's name as it is compared, so that ``Option 2``, ``alt2`` and ``2.0`` are ``2``."""
    name = key(re.sub(r"(?<=[a-z])(?=[A-Z]$)", "_", normalize_spelling(name)).replace(".", "_"))
    match = _NUMBERED_ALTERNATIVE.fullmatch(name)
    return (match[1] or match[2]) if match else name


def iterate_header_splits(header: str, *, attribute_first: bool) -> Iterator[tuple[str, str]]:
    """Yield each way to cut a header into an attribute and an alternative, with the longest alternative first."""
    cuts = [(header[: cut.start()], header[cut.end() :]) for cut in _HEADER_SEPARATOR.finditer(header)]
    if not attribute_first:
        cuts = [(after, before) for before, after in reversed(cuts)]
    yield from ((attribute, alternative) for attribute, alternative in cuts if attribute and alternative)


def _classify_alternative(alternative: str) -> str:
    if alternative.isdigit():
        return "number"
    return "letter" if len(alternative) == 1 else "word"


def _group_by_attribute(
    columns: Sequence[str], known: Collection[str], *, attribute_first: bool, others: bool
) -> Attributes:
    attributes: Attributes = defaultdict(dict)
    spellings: dict[str, str] = {}
    rest = []
    for column in columns:
        cuts = [
            (name, alternative_key(suffix))
            for name, suffix in iterate_header_splits(column, attribute_first=attribute_first)
        ]
        if matches := [cut for cut in cuts if cut[1] in known]:
            name, alternative = matches[0]
            attributes[spellings.setdefault(key(name), name)][alternative] = column
        else:
            rest += [(key(name), alternative, column) for name, alternative in cuts]
    rest = [
        (spellings[name], alternative, column) for name, alternative, column in rest if others and name in spellings
    ]
    # An alternative that nobody chose shows only in the headers. One word, as in price_sensitivity, is not enough.
    counts = Counter(alternative for _, alternative, _ in rest)
    described = sum(not is_availability(name) for name in spellings)
    shapes = {_classify_alternative(alternative) for alternative in known}
    for name, alternative, column in rest:
        if _classify_alternative(alternative) in shapes and (
            _classify_alternative(alternative) != "word" or counts[alternative] >= min(described, 2)
        ):
            attributes[name][alternative] = column
    return dict(attributes)


def find_attribute_columns(columns: Sequence[str], known: Collection[str], *, others: bool = False) -> Attributes:
    """Group the headers that name a known alternative, or with `others`, any further one that has its attributes."""
    after, before = (
        _group_by_attribute(columns, known, attribute_first=is_first, others=others) for is_first in (True, False)
    )
    main, extra = sorted((after, before), key=lambda attributes: -sum(map(len, attributes.values())))
    # A file may have both av_car and car_time.
    taken = {column for by_alternative in main.values() for column in by_alternative.values()}
    return {
        name: by_alternative for name, by_alternative in extra.items() if taken.isdisjoint(by_alternative.values())
    } | main


def is_availability(attribute: str) -> bool:
    return key(attribute) in (*AVAILABLE, *UNAVAILABLE)


def mentions_availability(header: str) -> bool:
    cuts = [*iterate_header_splits(header, attribute_first=True), *iterate_header_splits(header, attribute_first=False)]
    return any(is_availability(attribute) for attribute, _ in cuts)


def parse_availability(sheet: Sheet, column: str) -> Array | None:
    """Return whether each row's item was on offer, from flags or words such as "sold out". None if it is neither."""
    flags = sheet.flags(column)
    if flags is not None:
        return ~flags if any(word in key(column) for word in UNAVAILABLE) else flags
    cells = sheet.text(column)
    words = {cell: key(cell) for cell in cells.unique()}
    if not set(words.values()) <= {*AVAILABLE, *UNAVAILABLE}:
        return None
    return cells.isin([cell for cell, word in words.items() if word in AVAILABLE]).to_numpy(bool)


def find_availability_columns(reading: Reading, labels: Sequence[str]) -> dict[str, str]:
    """Return, for each of these items that has one, the yes-or-no column that says whether it was on offer."""
    if reading.options.get("available", True) is None:
        return {}
    by_key = {alternative_key(label): label for label in labels}
    flags = [
        c for c in reading.unclaimed if mentions_availability(c) and parse_availability(reading.sheet, c) is not None
    ]
    attributes = find_attribute_columns(flags, by_key)
    return {
        by_key[alternative]: column
        for name in filter(is_availability, attributes)
        for alternative, column in attributes[name].items()
    }


def read_availability(reading: Reading, column: str, is_picked: Array) -> Array:
    """Read a column of availability. An item that was picked or ranked was on offer, whatever the column says."""
    sheet = reading.sheet
    reading.use([column], "availability")
    flags = parse_availability(sheet, column)
    if flags is None:
        raise DataError(
            f"Column {show(column)} may say what was on offer, but holds {listing(sheet.text(column).unique())}. List "
            "the values of unavailable rows in exclude=, and pass available=None."
        )
    contradicts = is_picked & ~flags
    if contradicts.any():
        message = (
            f"In {contradicts.sum():,} row(s), from {sheet.source.where(contradicts.argmax())}, an item is picked or "
            f"ranked although {show(column)} marks it unavailable"
        )
        if contradicts.sum() > _MAX_CONTRADICTION_FRACTION * is_picked.sum():
            raise DataError(f"{message}. If the column means something else, pass available=None.")
        warn(f"{message}. It is kept in those rows.")
    return flags | is_picked


def refuse_level_codes(features: Mapping[str, pd.Series], categories: Collection[str]) -> None:
    """Refuse detected attributes numbered 1, 2, 3, …, which may be quantities or the codes of levels."""
    coded = []
    for name, cells in features.items():
        levels = {normalize_spelling(cell) for cell in cells.unique()} - {"", "0"}
        if key(name) not in categories and len(levels) > 2 and levels == {str(n + 1) for n in range(len(levels))}:
            coded.append(name)
    if coded:
        raise DataError(
            f"The attributes {listing(coded)} are numbered 1, 2, 3, …. If those are levels, pass categories={coded}; "
            f"if they are quantities, pass dyad_features={list(features)}."
        )
