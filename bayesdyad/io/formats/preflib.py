"""PrefLib's ordinal formats, current and legacy, and its categories (Mattei & Walsh 2013)."""

import re
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from bayesdyad import limits
from bayesdyad.data.assemble import collect_shared_options
from bayesdyad.data.conventions import PREFLIB_SUFFIXES, UNRANKED_KEY
from bayesdyad.data.orderings import Unordered, build_ordering_entries, complete_orderings, flatten
from bayesdyad.data.rankings import Rankings
from bayesdyad.data.source import Source
from bayesdyad.errors import DataError, LimitError, listing, show
from bayesdyad.io.notes import note

SUFFIXES = (*PREFLIB_SUFFIXES, ".cat")
_GROUP = r"(?:[0-9]{1,18}|\{(?:[0-9]{1,18}(?:,[0-9]{1,18})*)?\})"
_ORDER = re.compile(f"(?:{_GROUP}(?:,{_GROUP})*)?")


def looks_like_preflib(text: str) -> bool:
    return (
        re.search(r"^#\s*(NUMBER ALTERNATIVES|ALTERNATIVE NAME)", text[:4000], re.MULTILINE | re.IGNORECASE) is not None
    )


@dataclass
class _Profile:
    names: dict[int, str] = field(default_factory=dict)
    # Header values, each with its line.
    about: dict[str, tuple[int, str]] = field(default_factory=dict)
    # The line, count and text of each order.
    orders: list[tuple[int, int, str]] = field(default_factory=list)

    def name(self, line: int, number: str, name: str) -> None:
        if _parse_integer(line, number) in self.names:
            raise DataError(f"Line {line} names alternative {number} a second time.")
        self.names[int(number)] = name.strip() or str(int(number))

    def state(self, line: int, key: str, value: str) -> None:
        self.about[key] = line, value.strip()
        if key == "NUMBER ALTERNATIVES" and _parse_integer(line, value) > limits.ITEMS:
            raise LimitError(f"Line {line} claims {int(value):,} alternatives, and the limit is {limits.ITEMS:,}.")

    def check(self, key: str, found: int) -> None:
        if key in self.about and _parse_integer(*self.about[key]) != found:
            line, value = self.about[key]
            raise DataError(f"Line {line} gives {key} as {value}, but the file has {found}. Is it cut short?")


def _parse_integer(line: int, text: str) -> int:
    if not re.fullmatch(r"\s*[0-9]{1,18}\s*", text):
        raise DataError(f"Line {line} has {show(text.strip())} where a whole number is needed.")
    return int(text)


def _parse_current(lines: list[tuple[int, str]]) -> _Profile:
    profile = _Profile()
    for line, text in lines:
        head, colon, rest = text.partition(":")
        if not text.startswith("#"):
            if not colon:
                raise DataError(f"Line {line} is not an order such as '3: 1,{{2,4}},3': {show(text)}.")
            profile.orders.append((line, _parse_integer(line, head), rest))
        elif (key := " ".join(head[1:].upper().split())).startswith("ALTERNATIVE NAME "):
            profile.name(line, key.removeprefix("ALTERNATIVE NAME "), rest)
        else:
            profile.state(line, key, rest)
    return profile


def _parse_legacy(lines: list[tuple[int, str]]) -> _Profile:
    profile = _Profile()
    profile.state(lines[0][0], "NUMBER ALTERNATIVES", lines[0][1])
    count = int(lines[0][1])
    if len(lines) < count + 2 or lines[count + 1][1].count(",") != 2:
        raise DataError(
            f"Line {lines[min(count + 1, len(lines) - 1)][0]} should hold three totals, after {count} names."
        )
    for line, text in lines[1 : count + 1]:
        profile.name(line, *text.partition(",")[::2])
    line, totals = lines[count + 1]
    profile.state(line, "NUMBER VOTERS", totals.split(",")[1])
    for line, text in lines[count + 2 :]:
        votes, _, order = text.partition(",")
        profile.orders.append((line, _parse_integer(line, votes), order))
    return profile


def _parse_ordering(line: int, text: str, names: dict[int, str], data_type: str) -> list[Any]:
    compact = re.sub(r"\s*([,{}])\s*", r"\1", text.strip())
    if not _ORDER.fullmatch(compact):
        raise DataError(f"Line {line} is not an order such as '1,{{2,4}},3': {show(text.strip())}.")
    groups = [[int(n) for n in group.strip("{}").split(",")] for group in re.findall(_GROUP, compact) if group != "{}"]
    listed = [number for group in groups for number in group]
    if unknown := [number for number in listed if number not in names]:
        raise DataError(f"Line {line} has alternative {unknown[0]}, which the header does not declare.")
    if len(set(listed)) < len(listed):
        raise DataError(f"Line {line} has alternative {Counter(listed).most_common(1)[0][0]} twice.")
    if data_type.endswith("c") and len(listed) < len(names):
        raise DataError(
            f"Line {line} has {len(listed)} of the {len(names)} alternatives, but .{data_type} orders are complete."
        )
    if data_type.startswith("s") and len(groups) < len(listed):
        raise DataError(f"Line {line} has a tie, but .{data_type} orders are strict.")
    return [names[group[0]] if len(group) == 1 else {names[number] for number in group} for group in groups]


def _count_items(ordering: list[Any]) -> int:
    return sum(1 if isinstance(group, str) else len(group) for group in ordering)


def _resolve_unranked_rest(
    orderings: list[list[Any]], profile: _Profile, unranked: str | None, options: dict[str, Any]
) -> list[list[Any]]:
    """PrefLib completes ("imbues") a file of partial orders by adding the unranked alternatives as a last tie."""
    is_imbued = profile.about.get("MODIFICATION TYPE", (0, ""))[1].lower() == "imbued"
    ends_in_tie = [isinstance(order[-1], set) for order in orderings]
    is_rest = options.pop("unordered", None)
    if is_rest is None and unranked is None and is_imbued and any(ends_in_tie):
        note(
            'The file is imbued, so each last tie is read as the unranked rest, as with unranked="below". To read it '
            "as a tie, pass unordered=False."
        )
        is_rest = True
    if is_imbued and unranked == "omit":
        return [order[:-1] if has_tie else order for order, has_tie in zip(orderings, ends_in_tie, strict=True)]
    if not (is_rest or unranked == "below"):
        return orderings
    pairs = zip(orderings, ends_in_tie, strict=True)
    return [[*order[:-1], Unordered(order[-1])] if has_tie else order for order, has_tie in pairs]


def _convert_categories(orderings: list[list[Any]], profile: _Profile, options: dict[str, Any]) -> list[list[Any]]:
    """A voter who approves of two alternatives has not said that they are equal, so a category is unordered."""
    categories = [name for key, (_, name) in profile.about.items() if key.startswith("CATEGORY NAME")]
    if categories:
        note(f"The categories are taken to run from best to worst: {listing(categories)}.")
    if not options.pop("unordered", True):
        return orderings
    return [[Unordered(group) if isinstance(group, set) else group for group in order] for order in orderings]


def read_preflib(text: str, suffix: str, options: dict[str, Any]) -> Rankings:
    lines = [(number, line.strip()) for number, line in enumerate(text.split("\n"), start=1) if line.strip()]
    if not lines:
        raise DataError("The file is empty.")
    profile = _parse_legacy(lines) if lines[0][1].isdigit() else _parse_current(lines)
    if not profile.names and "NUMBER ALTERNATIVES" in profile.about:
        profile.names = {n: str(n) for n in range(1, _parse_integer(*profile.about["NUMBER ALTERNATIVES"]) + 1)}
    profile.check("NUMBER ALTERNATIVES", len(profile.names))
    if not profile.orders:
        raise DataError(f"The file ends on line {lines[-1][0]} without any order.")
    uses = Counter(profile.names.values())
    names = {number: name if uses[name] == 1 else f"{name} ({number})" for number, name in profile.names.items()}
    line, data_type = profile.about.get("DATA TYPE", (1, suffix[1:] if suffix in SUFFIXES else "toi"))
    data_type = data_type.lower()
    if f".{data_type}" not in SUFFIXES:
        raise DataError(
            f"Line {line} gives the data type {show(data_type)}. Only soc, soi, toc, toi and cat hold rankings."
        )
    orderings = [_parse_ordering(line, order, names, data_type) for line, _, order in profile.orders]
    profile.check("NUMBER VOTERS", sum(count for _, count, _ in profile.orders))

    line, stated = profile.about.get(UNRANKED_KEY, (0, None))
    if stated not in (None, "below", "omit"):
        raise DataError(f"Line {line} must say below or omit, not {show(stated)}.")
    unranked: Any = options.pop("unranked", None) or stated
    note(f"Read as PrefLib, of type {data_type}.")
    if data_type == "toc":
        orderings = _resolve_unranked_rest(orderings, profile, unranked, options)
    if data_type == "cat":
        orderings = _convert_categories(orderings, profile, options)
        if unranked is None and any(_count_items(ordering) < len(names) for ordering in orderings):
            note('An alternative in no category is left out of that ranking; see unranked="below".')
            unranked = "omit"
    table = pd.DataFrame([order[:2] for order in profile.orders], columns=["line", "count"]).set_index("line")
    source = Source(table, pd.RangeIndex(len(table)))
    features = options.pop("context_features", None), options.pop("item_features", None)
    shared = collect_shared_options(None, "count", None, options.pop("items", list(names.values())), *features)
    return Rankings(
        **complete_orderings(source, build_ordering_entries(source, *flatten(orderings, table.index)), unranked, shared)
    )
