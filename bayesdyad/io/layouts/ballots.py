"""Ballots as voters mark them: skipped ranks, overvotes, repeats and write-ins."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from bayesdyad._typing import Array
from bayesdyad.data.assemble import Entries, factorize, resolve_known_items, row_ids
from bayesdyad.data.orderings import complete_orderings
from bayesdyad.data.rankings import Rankings
from bayesdyad.data.source import Source
from bayesdyad.errors import DataError, listing, show
from bayesdyad.io.layouts.options import pop_choice
from bayesdyad.io.markers import MISSING, is_overvote, is_undervote, is_write_in
from bayesdyad.io.notes import note

RULES: dict[str, tuple[str, ...]] = {
    "overvotes": ("skip", "stop", "tie"),
    "gaps": ("close", "stop", "stop_at_two"),
    "repeats": ("first", "stop"),
    "write_ins": ("keep", "skip"),
}
_RULE_MESSAGES = {
    "overvotes": 'an overvote at place {place}. Pass overvotes="skip" to go on to the next place, overvotes="stop" to '
    'end the ballot there, or overvotes="tie" where the file names the candidates',
    "gaps": 'a blank (a skipped rank) and then more items, near place {place}. Pass gaps="close" to move them up, or '
    'gaps="stop" to end the ballot there. If only the two ends were asked for, pass best= and worst=',
    "repeats": '{name} twice. Pass repeats="first" to keep its first place, or repeats="stop" to end the ballot at '
    "the repeat. If it stands for no answer, list it in na_values=",
}


@dataclass(frozen=True)
class Marks:
    """What is written at each place of each ballot, ballot by ballot and best first."""

    rows: Array
    # Positions in `names`.
    codes: Array
    names: pd.Index
    places: Array
    unordered: Array

    @classmethod
    def of(cls, rows: Array, names: Any, places: Array, unordered: Array | None = None) -> Self:
        codes, distinct = factorize(names, sort=True)
        return cls(rows, codes, distinct, places, np.zeros(len(rows), bool) if unordered is None else unordered)

    def take(self, chosen: Array) -> Self:
        arrays = {name: getattr(self, name)[chosen] for name in ("rows", "codes", "places", "unordered")}
        return replace(self, **arrays)

    def in_order(self) -> Self:
        return self.take(np.lexsort((self.places, self.rows)))

    @property
    def starts_ballot(self) -> Array:
        return np.diff(self.rows, prepend=-1) != 0

    @property
    def starts_place(self) -> Array:
        return self.starts_ballot | (np.diff(self.places, prepend=-1) != 0)

    @property
    def positions(self) -> Array:
        """Count each ballot's marks from 1."""
        indices = np.arange(len(self.rows))
        return indices - np.maximum.accumulate(indices * self.starts_ballot) + 1

    def from_first(self, flags: Array) -> Array:
        """Flag each ballot's marks from its first flagged one on."""
        indices = np.arange(len(flags))
        return np.maximum.accumulate(np.where(flags, indices, -1)) > indices - self.positions

    def up_to_last(self, flags: Array) -> Array:
        """Flag each ballot's marks as far as its last flagged one."""
        last = np.full(self.rows.max(initial=0) + 1, -1)
        last[self.rows[flags]] = np.flatnonzero(flags)
        return np.arange(len(flags)) <= last[self.rows]

    def repeats(self) -> Array:
        return pd.Index(self.rows * np.int64(len(self.names)) + self.codes).duplicated()


class _MarkTypes(NamedTuple):
    """Flags for each distinct name."""

    blank: Array
    overvote: Array
    write_in: Array


def has_ballot_marks(names: pd.Series) -> bool:
    return any(is_undervote(name.lower()) or is_overvote(name.lower()) for name in names.unique())


def _is_padding(marks: Marks, code: int, is_blank: Array) -> bool:
    """Whether a name such as NA fills the ends of short ballots. One that precedes an item is an item."""
    is_name = marks.codes == code
    if (is_name & marks.up_to_last(~is_name & ~is_blank[marks.codes])).any():
        return False
    name = str(marks.names[code])
    # "None" may be an option, and 0 the id of an item among numbered ones, unless some ballot has it twice.
    are_numbered = all(str(other).isdigit() for other in marks.names[~is_blank])
    if (name.lower() == "none" or are_numbered) and not (is_name & marks.repeats()).any():
        if (np.bincount(marks.rows, ~is_blank[marks.codes]) == (~is_blank).sum()).all():
            return False
        raise DataError(
            f"{show(name)} only ever comes last, so it may be an item or padding. If it is padding, pass "
            f"na_values={[name]}; if not, list every item in items=."
        )
    note(f"{show(name)} pads the short orderings, and is no item.")
    return True


def _classify_marks(marks: Marks, na_values: Collection[str], items: Collection[str]) -> _MarkTypes:
    # Whatever the user declares to be an item is one.
    words = ["item" if name in items else str(name).strip().lower() for name in marks.names]
    is_missing = np.array([not word or is_undervote(word) or word in na_values for word in words], bool)
    for code, word in enumerate(words):
        if not is_missing[code] and (word in MISSING or word == "0"):
            is_missing[code] = _is_padding(marks, code, is_missing)
    overvote = np.array([is_overvote(word) for word in words], bool)
    write_in = np.array([is_write_in(word) for word in words], bool)
    if undervotes := [name for name, word in zip(marks.names, words, strict=True) if is_undervote(word)]:
        note(f"{listing(undervotes)} marks an empty place.")
    return _MarkTypes(is_missing, overvote & ~is_missing, write_in & ~is_missing)


def _count_skipped_ranks(marks: Marks) -> Array:
    """Count the ranks that have no mark at all. Ties may be numbered 1, 1, 2 or 1, 1, 3."""
    previous = np.where(marks.starts_ballot, 0, np.roll(marks.places, 1))
    return np.maximum(marks.places - np.maximum(previous + 1, marks.positions), 0)


def _flag_irregular_marks(
    marks: Marks, mark_types: _MarkTypes, is_vote: Array, rules: dict[str, Any]
) -> dict[str, Array]:
    """Flag the marks at which each rule applies."""
    is_blank = mark_types.blank[marks.codes]
    is_overvoted = mark_types.overvote[marks.codes]
    if rules["overvotes"] in ("skip", "stop"):
        rank_index = np.cumsum(marks.starts_place)
        is_overvoted |= (np.bincount(rank_index, is_vote)[rank_index] > 1) & ~marks.unordered
    skipped = _count_skipped_ranks(marks)
    if rules["gaps"] == "stop_at_two":
        is_gap = (is_blank & np.roll(is_blank, 1) & ~marks.starts_ballot) | (skipped > 1)
    else:
        is_gap = is_blank | (skipped > 0)
    is_repeat = np.zeros(len(is_vote), bool)
    counted = np.flatnonzero(is_vote & ~is_overvoted)
    is_repeat[counted] = marks.take(counted).repeats()
    return {"overvotes": is_overvoted, "gaps": is_gap, "repeats": is_repeat}


def _flag_counted_marks(
    source: Source, marks: Marks, irregular: dict[str, Array], is_vote: Array, rules: dict[str, Any]
) -> Array:
    """Flag the marks that count. Counting rules differ, so require any that changes the result."""
    is_valid = is_vote & ~irregular["overvotes"] & ~irregular["repeats"]
    is_ended = np.zeros(len(is_vote), bool)
    for name, flags in irregular.items():
        if (rules[name] or "").startswith("stop"):
            is_ended |= marks.from_first(flags)
    for name, flags in irregular.items():
        # A repeat may also show that the file is not what it seems, so it is asked about even at the end.
        is_relevant = flags if name == "repeats" else flags & marks.up_to_last(is_valid)
        if rules[name] is not None and is_relevant.any():
            note(f"{name}={show(rules[name])} applies to {len(np.unique(marks.rows[is_relevant])):,} ballot(s).")
        elif name == "overvotes" and flags.any():
            note(f"{len(np.unique(marks.rows[flags])):,} ballot(s) end in an overvote, which is no candidate.")
        if rules[name] is not None:
            continue
        is_relevant = flags & (~is_ended if name == "repeats" else marks.up_to_last(is_valid & ~is_ended))
        if is_relevant.any():
            first = is_relevant.argmax()
            message = _RULE_MESSAGES[name].format(
                place=int(marks.places[first]), name=show(marks.names[marks.codes[first]])
            )
            raise DataError(f"The ordering in {source.where(marks.rows[first])} has {message}.")
    return is_valid & ~is_ended


def _build_entries(source: Source, marks: Marks, is_candidate: Array) -> Entries:
    """Renumber the places and the candidates that are left."""
    indices = np.arange(len(marks.rows))
    ranks = marks.positions[np.maximum.accumulate(indices * marks.starts_place)].astype(float)
    codes = (np.cumsum(is_candidate) - 1)[marks.codes]
    return Entries(row_ids(source), marks.rows, marks.names[is_candidate], codes, ranks, marks.rows, marks.unordered)


def read_ballots(
    source: Source, marks: Marks, options: dict[str, Any], shared: dict[str, Any], na_values: Collection[str] = ()
) -> Rankings:
    """Build a ranking for each row of `source`, using up the options for ballots and ``unranked=``."""
    rules = {name: pop_choice(options, name, choices) for name, choices in RULES.items()}
    if (marks.places < 1).any():
        first = marks.places.argmin()
        raise DataError(
            f"The ballot in {source.where(marks.rows[first])} has rank {marks.places[first]:g}, and ranks count from "
            "1. If that stands for no answer, list it in na_values=."
        )
    mark_types = _classify_marks(marks, na_values, set(shared["items"]) if isinstance(shared["items"], list) else ())
    is_candidate = ~mark_types.blank & ~mark_types.overvote
    if rules["write_ins"] == "skip":
        is_candidate &= ~mark_types.write_in
        note(f"Write-ins left out: {listing(marks.names[mark_types.write_in])}.")
    elif rules["write_ins"] is None and mark_types.write_in.any():
        raise DataError(
            f"{listing(marks.names[mark_types.write_in])} may stand for several people. Pass "
            'write_ins="skip" to leave write-ins out, or write_ins="keep" to count each such name as one candidate.'
        )
    is_vote = is_candidate[marks.codes]
    is_counted = _flag_counted_marks(
        source, marks, _flag_irregular_marks(marks, mark_types, is_vote, rules), is_vote, rules
    )
    if not is_counted.any():
        raise DataError(f"No ordering names an item, from {source.where(0)} on.")
    entries = _build_entries(source, marks.take(is_counted), is_candidate)
    unranked = options.pop("unranked", None)
    known = resolve_known_items(shared["items"], shared["item_features"], entries.labels)
    # A ballot with no mark says nothing under either meaning of unranked.
    if unranked is None and np.isin(np.bincount(entries.ranking), (0, len(known))).all():
        unranked = "omit"
    return Rankings(**complete_orderings(source, entries, unranked, shared))
