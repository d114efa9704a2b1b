"""BLT, the ballot format of single transferable vote counts (Hill, Wichmann & Woodall 1987)."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesdyad.data.assemble import collect_shared_options
from bayesdyad.data.rankings import Rankings
from bayesdyad.data.source import Source
from bayesdyad.errors import DataError, listing, show
from bayesdyad.io.layouts.ballots import Marks, read_ballots
from bayesdyad.io.notes import note

_QUOTED = r'"((?:[^"]|"")*)"'
_NUMBER = "[0-9]{1,9}"
_WEIGHT = re.compile(r"[0-9]{1,18}(?:\.[0-9]+)?")
# A candidate, a tie, or "-" for a skipped rank.
_RANK = re.compile(rf"-|{_NUMBER}(?:={_NUMBER})*")
_BALLOT_ID = re.compile(r"\([^)]*\)")


class _Line(NamedTuple):
    number: int
    text: str


class _Ballot(NamedTuple):
    line: int
    weight: float
    # The candidates at each rank. Candidate 0 is a skipped rank.
    ranks: list[list[int]]


def looks_like_blt(text: str) -> bool:
    if not re.match(r"\s*(#.*\n\s*)*\d+[ \t,]+\d+[ \t,]*(#.*)?\n", text[:4000]):
        return False
    # The names follow the terminating 0, or in the comma-separated form of Scottish elections, the last ballot.
    return re.search(r'\n[ \t]*0[ \t,]*(#.*)?\n\s*[^\d\s]|\d,*\n"?Candidate 1\b', text) is not None


def _split_lines(text: str) -> list[_Line]:
    """Return the non-empty lines, without comments, and with single spaces outside quotes."""
    lines = []
    for number, line in enumerate(text.split("\n"), start=1):
        if '"' in line:
            line = re.sub(r'("[^"]*")|#.*', r"\1", line).strip()
        else:
            line = " ".join(line.partition("#")[0].split())
        if line:
            lines.append(_Line(number, line))
    return lines


def _split_names(lines: list[_Line], count: int) -> list[str]:
    """Read the names, which have a line each, perhaps with a party, or else follow one another."""
    matches: Sequence[re.Match[str] | None]
    quoted = sum(len(re.findall(_QUOTED, line.text)) for line in lines)
    are_all_quoted = all(line.text.startswith('"') for line in lines)
    # With a party on each line, there are more quoted words than the names and a title.
    if len(lines) >= count and not (are_all_quoted and quoted <= count + 1):
        matches = [re.match(f'{_QUOTED}|(.+?)(?= +"|$)', line.text) for line in lines[:count]]
    else:
        matches = list(re.finditer(rf"{_QUOTED}|(\S+)", " ".join(line.text for line in lines)))[:count]
    return [(match[1] or match[2] or "").replace('""', '"').strip() for match in matches if match]


def _read_candidates(lines: list[_Line], count: int, end: int, *, has_commas: bool) -> list[str]:
    if has_commas:
        rows = csv.reader([line.text for line in lines[:count]], skipinitialspace=True)
        names = [row[1 if re.fullmatch(r"Candidate \d+", row[0]) and any(row[1:2]) else 0].strip() for row in rows]
    else:
        names = _split_names(lines, count)
    if len(names) < count:
        raise DataError(
            f"Line {end} ends the ballots, and only {len(names)} of {count:,} names follow. Is the file cut short?"
        )
    uses = Counter(names)
    return [name if name and uses[name] == 1 else f"{name} ({n})".strip() for n, name in enumerate(names, start=1)]


def _split_tokens(line: _Line) -> list[str]:
    return re.sub(" ?= ?", "=", _BALLOT_ID.sub(" ", line.text)).replace(",", " ").split()


def _parse_ballot(line_number: int, tokens: list[str], candidate_count: int) -> _Ballot:
    if not (_WEIGHT.fullmatch(tokens[0]) and all(map(_RANK.fullmatch, tokens[1:]))):
        raise DataError(f"Line {line_number} is not a ballot such as '3 1 4 2 0': {show(' '.join(tokens))}.")
    ranks = [[int(number) for number in token.replace("-", "0").split("=")] for token in tokens[1:]]
    highest = max(map(max, ranks), default=0)
    if highest > candidate_count:
        raise DataError(f"Line {line_number} has candidate {highest}, but the file announces only {candidate_count}.")
    return _Ballot(line_number, float(tokens[0]), ranks)


def _parse_ballots(lines: list[_Line], candidate_count: int) -> list[_Ballot]:
    """A 0 ends a ballot, wherever the line breaks are. In a file without those, each line is a ballot."""
    by_line = {line.number: tokens for line in lines if (tokens := _split_tokens(line))}
    if not any("0" in tokens[1:] for tokens in by_line.values()):
        return [_parse_ballot(number, tokens, candidate_count) for number, tokens in by_line.items() if tokens != ["0"]]
    ballots = []
    pending: list[str] = []
    for number, tokens in by_line.items():
        for token in tokens:
            if token != "0" or not pending:
                pending.append(token)
                continue
            if len(pending) == 1 and len(tokens) > 2 and len(by_line) > 2:
                raise DataError(f"Line {number} has a 0 inside a ballot. Write a skipped rank as '-'.")
            ballots.append(_parse_ballot(number, pending, candidate_count))
            pending = []
    if pending not in ([], ["0"]):
        raise DataError(f"Line {lines[-1].number} is the last of the ballots, and no 0 ends its ballot.")
    return ballots


def read_blt(text: str, options: dict[str, Any]) -> Rankings:
    first, *lines = _split_lines(text) or [_Line(1, "")]
    if not re.fullmatch(f"{_NUMBER} {_NUMBER}", " ".join(_split_tokens(first))):
        raise DataError(f"Line {first.number} should give the numbers of candidates and of seats, as in '4 2'.")
    candidate_count = int(_split_tokens(first)[0])
    # The names start after the terminating 0, or else at the first line of text.
    end = next((index for index, line in enumerate(lines) if not re.match(r"[-\d(=,]", line.text)), len(lines))
    end = max((index + 1 for index, line in enumerate(lines[:end]) if _split_tokens(line) == ["0"]), default=end)
    last_line = [first, *lines][end].number
    names = _read_candidates(lines[end:], candidate_count, last_line, has_commas="," in first.text)

    withdrawn: set[int] = set()
    ballot_lines = []
    for line in lines[:end]:
        if re.fullmatch(f"-{_NUMBER}( -{_NUMBER})*", " ".join(tokens := _split_tokens(line))):
            withdrawn.update(-int(token) for token in tokens)
        else:
            ballot_lines.append(line)
    ballots = _parse_ballots(ballot_lines, candidate_count)
    active_names = [name for number, name in enumerate(names, start=1) if number not in withdrawn]
    items = options.pop("items", active_names)
    removed = {number for number, name in enumerate(names, start=1) if number in withdrawn and name not in items}
    if removed:
        note(f"Withdrawn, and left out unless items= lists them: {listing([names[n - 1] for n in sorted(removed)])}.")

    rows, marked, positions = [], [], []
    for row, (_, _, ballot) in enumerate(ballots):
        remaining = [
            active_numbers
            for rank in ballot
            if (active_numbers := [number for number in rank if number not in removed])
        ]
        for rank, numbers in enumerate(remaining, start=1):
            rows += [row] * len(numbers)
            marked += [names[number - 1] if number else "" for number in numbers]
            positions += [rank] * len(numbers)
    if not rows:
        raise DataError(f"Line {last_line} ends the ballots before any vote.")
    table = pd.DataFrame([ballot[:2] for ballot in ballots], columns=["line", "count"]).set_index("line")
    marks = Marks.of(np.array(rows), pd.Series(marked, dtype=object), np.array(positions, float))
    note("Read as BLT ballots.")
    if "unranked" not in options:
        note('The candidates that a ballot leaves out come below the others; see unranked="omit".')
        options["unranked"] = "below"
    features = options.pop("context_features", None), options.pop("item_features", None)
    shared = collect_shared_options(None, "count", None, items, *features, weight_type="frequency")
    return read_ballots(Source(table, pd.RangeIndex(len(table))), marks, options, shared)
