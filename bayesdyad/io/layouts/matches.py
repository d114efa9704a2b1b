"""Sheets with a row for each pair: matches, games and arena votes."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayesdyad._typing import Array
from bayesdyad.data.pairs import ADVANTAGE, NEUTRAL
from bayesdyad.data.rankings import Rankings
from bayesdyad.data.source import as_names
from bayesdyad.errors import DataError, listing, show, warn
from bayesdyad.io.layouts.options import Reading
from bayesdyad.io.markers import MISSING
from bayesdyad.io.notes import note
from bayesdyad.io.sheet import key

# The words that tell the two sides' columns apart, as in home_score and away_score, or team1 and team2.
_SIDES = (("home", "away"), ("home", "visitor"), ("left", "right"), ("white", "black"), ("a", "b"), ("1", "2"))
_WINNERS = (("winner", "loser"), ("winning", "losing"), ("w", "l"))
# What the rest of such headers says, the most specific first.
_NAMES = ("", "name", "team", "teamname", "player", "playername", "model", "item", "id", "teamid", "playerid", "side")
_SCORES = ("score", "goals", "goal", "points", "pts", "runs", "teamscore", "playerscore", "teamgoals")
_WINS = ("wins", "win", "won", "votes", "nwins", "numwins")
_TIE_COUNTS = ("ties", "tie", "tied", "draws", "draw", "drawn")
# football-data.co.uk's names for the goals and the result at full time.
_FULL_TIME = ("fthg", "ftag")
_HOME_DRAW_AWAY = {"H": "left", "D": "tie", "A": "right"}
_SCORE_LINE = r"^(\d+(?:\.\d+)?|1/2|½)\s*[-–:]\s*(\d+(?:\.\d+)?|1/2|½)$"
_PROMPTS_AND_RATERS = [
    f"{noun}{suffix}"
    for noun in ("prompt", "question", "instruction", "judge", "rater", "annotator", "worker", "voter", "user")
    for suffix in ("", "_id")
]
_STYLE_FEATURES = ("length", "len", "tokens", "num_tokens", "words", "headers", "lists", "bold")
_RESULT_OPTIONS = ("winner", "outcomes", "counts", "scores", "margin", "probability")


def _find_column_pair(reading: Reading, sides: tuple[tuple[str, str], ...], nouns: tuple[str, ...]) -> list[str]:
    """Find two headers that are the same noun with the words of the two sides."""
    columns = {re.sub(r"[\W_]", "", key(column)): column for column in reading.unclaimed}
    for noun in nouns:
        for first, second in sides:
            if not noun and len(first) == 1:
                continue
            for pattern in (f"{{}}{noun}", f"{noun}{{}}"):
                # A third, as in player3, makes it no pair.
                has_third = first in "a1" and pattern.format("c" if first == "a" else "3") in columns
                if pattern.format(first) in columns and pattern.format(second) in columns and not has_third:
                    return [columns[pattern.format(first)], columns[pattern.format(second)]]
    return []


def _find_score_columns(reading: Reading) -> list[str]:
    full_time = [column for name in _FULL_TIME for column in reading.called([name])]
    if len(full_time) == 2:
        return full_time
    if both := _find_column_pair(reading, _SIDES, _SCORES):
        return both
    for column in reading.called(["score", "result", "final_score", "ft"]):
        cells = reading.sheet.text(column)[:200]
        cells = cells[~cells.str.lower().isin(MISSING)]
        if len(cells) and cells.str.fullmatch(_SCORE_LINE).mean() > 0.5:
            return [column]
    return []


def _find_count_columns(reading: Reading) -> list[str]:
    """Return the columns of each side's number of wins, and that of the ties if there is one."""
    wins = _find_column_pair(reading, _SIDES, _WINS) or [
        column for name in ("wins", "losses") for column in reading.called([name])
    ]
    return wins + reading.called(_TIE_COUNTS)[:1] if len(wins) == 2 else []


def _are_reversed(left: str, right: str) -> bool:
    """Whether the left item's header is the second side's, as with ``left="away_team", right="home_team"``."""
    left, right = (re.sub(r"[\W_]", "", key(column)) for column in (left, right))
    return any(
        (left.startswith(second) and right == first + left.removeprefix(second))
        or (left.endswith(second) and right == left.removesuffix(second) + first)
        for first, second in _SIDES
    )


def has_pairs(reading: Reading) -> bool:
    if reading.has("left", "right") or _find_column_pair(reading, _WINNERS, _NAMES):
        return True
    if not _find_column_pair(reading, _SIDES, _NAMES):
        return False
    return bool(reading.has("winner") or _find_score_columns(reading) or _find_count_columns(reading))


def _resolve_sides(reading: Reading) -> bool:
    """Name the two items' columns in the options, and return whether the left one always won."""
    options = reading.options
    if "loser" in options:
        winner = options.pop("winner", None) or _find_winner_column(reading, options["loser"])
        options |= {"left": winner, "right": options.pop("loser")}
        return True
    if "left" in options or "right" in options:
        has_result_option = not options.keys().isdisjoint(_RESULT_OPTIONS)
        return (
            not has_result_option and key(options.get("left", "")).startswith("winn") and not reading.detect("winner")
        )
    both = _find_column_pair(reading, _WINNERS, _NAMES)
    # Beside columns for the two sides, winner_id and loser_id only repeat the result.
    if both and (key(both[0]) == "winner" or not reading.has("left", "right")):
        if options.get("winner") is not None:
            both[0] = reading.sheet.find(options["winner"], "winner")
        options.pop("winner", None)
        options |= {"left": both[0], "right": both[1]}
        return True
    if not reading.has("left", "right") and (both := _find_column_pair(reading, _SIDES, _NAMES)):
        options |= {"left": both[0], "right": both[1]}
    return False


def _find_winner_column(reading: Reading, loser: Any) -> str:
    name = key(loser).replace("loser", "winner").replace("losing", "winning")
    matches = reading.called([name]) if name != key(loser) else []
    if not matches:
        raise DataError("With loser=, say with winner= which column names the winner.")
    return matches[0]


def _read_tie_flags(reading: Reading, *, checks_scores: bool) -> Array | None:
    """Return each row's result, if a column says which of the winners and losers in fact drew."""
    for column in reading.called(["tie", "tied", "draw", "drawn", "is_tie", "is_draw"]):
        flags = reading.sheet.flags(column)
        if flags is not None and flags.any():
            reading.use([column], "ties")
            return np.where(flags, "tie", "left")
    scores = _find_column_pair(reading, _WINNERS, _SCORES)
    if checks_scores and scores and all(map(reading.sheet.holds_numbers, scores)):
        is_equal = np.equal(*(reading.sheet.numbers(column, "score") for column in scores))
        if is_equal.any():
            raise DataError(
                f"The winner's score equals the loser's in {is_equal.sum():,} row(s), from "
                f"{reading.sheet.source.where(is_equal.argmax())}. For draws, pass scores={scores!r}; for "
                "wins, as after a shoot-out, pass winner=None."
            )
    return None


def _read_scores(reading: Reading, names: Any) -> tuple[Any, Any]:
    sheet = reading.sheet
    columns = sheet.find_each(as_names(names), "scores")
    reading.use(columns, "scores")
    if len(columns) == 2:
        scores = [sheet.numbers(column, "score") for column in columns]
    elif len(columns) == 1:
        text = sheet.text(columns[0])
        halves = text.astype(object).str.extract(_SCORE_LINE).replace(["1/2", "½"], "0.5").astype(float)
        is_missing = text.str.lower().isin(MISSING | sheet.na_values)
        sheet.source.refuse((halves[0].isna() & ~is_missing).to_numpy(bool), text, "that is not a score such as 2-1")
        scores = [halves[0].to_numpy(), halves[1].to_numpy()]
    else:
        raise DataError("scores= names the left and the right item's columns, or one column of scores such as 2-1.")
    is_unplayed = np.isnan(scores[0]) & np.isnan(scores[1])
    if is_unplayed.all():
        raise DataError(f"No row has a score in {listing(columns)}. Name other columns with scores= or winner=.")
    for column, values in zip(columns, scores, strict=False):
        sheet.source.refuse(np.isnan(values) & ~is_unplayed, sheet.cells[column], "the other side has a score")
    if is_unplayed.any():
        warn(
            f"Left out {is_unplayed.sum():,} match(es) with no score, from {sheet.source.where(is_unplayed.argmax())}."
        )
        reading.keep(~is_unplayed)
    return scores[0][~is_unplayed], scores[1][~is_unplayed]


def _resolve_outcomes(reading: Reading, winner: str, items: pd.Series) -> Any:
    outcomes = reading.options.pop("outcomes", None)
    if isinstance(outcomes, Mapping):
        return {str(value): meaning for value, meaning in outcomes.items()}
    answers = reading.frame[winner].unique()
    are_letters = set(answers) <= _HOME_DRAW_AWAY.keys() and not items.isin(list(_HOME_DRAW_AWAY)).any()
    if outcomes is None and are_letters and "home" in key(items.name):
        note("H is a win at home, D a draw and A a win away.")
        return _HOME_DRAW_AWAY
    return outcomes


def _read_result_arguments(reading: Reading, left: str, right: str) -> dict[str, Any]:
    """Return the arguments of `from_pairs` that say who won."""
    sheet, options = reading.sheet, reading.options
    if options.keys().isdisjoint(_RESULT_OPTIONS):
        one_hot = [column for side in ("model_a", "model_b", "tie") for column in sheet.called([f"winner_{side}"])]
        scores = _find_score_columns(reading)
        count_columns = one_hot if len(one_hot) == 3 else _find_count_columns(reading)
        # Columns that are detected follow the file's own sides.
        step = -1 if _are_reversed(left, right) else 1
        if count_columns and not scores and not reading.detect("winner"):
            options["counts"] = dict(zip(count_columns, (*("left", "right")[::step], "tie"), strict=False))
        elif scores and set(reading.detect("winner")) <= set(scores):
            return {"scores": _read_scores(reading, scores)[::step]}
        elif not reading.detect("winner"):
            raise DataError(
                "Say who won, with winner= for a column of names or sides, or scores= for two of scores. If the left "
                f"item always won, pass winner=None. The file has {listing(sheet.columns, 12)}."
            )
    if "scores" in options:
        return {"scores": _read_scores(reading, options.pop("scores"))}
    if "margin" in options:
        return {"margin": reading.column("margin", lambda column: sheet.numbers(column, "margin"))}
    if "probability" in options:
        probability = reading.column("probability", lambda column: sheet.numbers(column, "probability"))
        winner = reading.column("winner", sheet.text, required=False)
        return {"probability": probability, "winner": winner, "outcomes": options.pop("outcomes", None)}
    if "counts" in options:
        counts = options.pop("counts")
        if not isinstance(counts, Mapping):
            raise DataError(
                f"counts= maps each column of totals to the result that it counts, and is not {show(counts)}."
            )
        names = reading.columns(list(counts), "counts", lambda column: sheet.numbers(column, "count"))
        return {"winner": None, "counts": dict(zip(names, counts.values(), strict=True))}
    winner = reading.column("winner", sheet.text, required=options.get("winner", "") is not None)
    if winner is None:
        return {"winner": None}
    return {"winner": winner, "outcomes": _resolve_outcomes(reading, winner, reading.frame[left])}


def _read_advantage(reading: Reading) -> tuple[Any, str | None]:
    """Return the argument ``advantage=``, and the column of neutral ground if it comes from that."""
    sheet, options = reading.sheet, reading.options
    advantage = options.pop(ADVANTAGE, NEUTRAL in options)
    if not isinstance(advantage, bool):
        return reading.columns(advantage, ADVANTAGE, sheet.text)[0], None
    column = reading.find(NEUTRAL, required=False) if advantage else None
    if column is None:
        return advantage, None
    flags = sheet.flags(column)
    reading.frame[column] = ~(sheet.source.flags(column, NEUTRAL) if flags is None else flags)
    return column, column


def _find_sided_features(
    reading: Reading, names: Any, left: str, right: str, *, left_won: bool
) -> dict[str, list[str]]:
    """Return each feature's columns for the left and the right item, as ``length_a`` and ``length_b`` for "length"."""
    features = {}
    for name in as_names(names):
        pair = _find_column_pair(reading, _WINNERS if left_won else _SIDES, (re.sub(r"[\W_]", "", key(name)),))
        if not pair:
            raise DataError(
                f"For pairs, a dyad feature has a column for each side, and the file has none such as {name}_a and "
                f"{name}_b. Name them, as in dyad_features={ {name: ['left column', 'right column']} }."
            )
        features[str(name)] = pair[:: -1 if _are_reversed(left, right) else 1]
    return features


def _add_controls(reading: Reading) -> None:
    """Add the position, and any complete columns of prompts, raters and style, to the options."""
    options, sheet = reading.options, reading.sheet

    def is_complete(column: str) -> bool:
        return not sheet.text(column).str.lower().isin(MISSING | {""}).any()

    named = [key(name) for name in (*as_names(options.get("groups")), *as_names(options.get("context")))]
    groups = [column for column in reading.called(_PROMPTS_AND_RATERS) if key(column) not in named]
    if groups := [column for column in groups if is_complete(column) and not sheet.text(column).is_unique]:
        options["groups"] = [*as_names(options.get("groups")), *groups]
    options.setdefault(ADVANTAGE, True)
    pairs = {name: _find_column_pair(reading, _SIDES, (name.replace("_", ""),)) for name in _STYLE_FEATURES}
    names = [name for name, pair in pairs.items() if pair and all(map(is_complete, pair))]
    if names := [name for name in names if all(map(sheet.holds_numbers, pairs[name]))]:
        options.setdefault("dyad_features", names)


def read_pairs(reading: Reading) -> Rankings:
    reading.layout = "pairs"
    is_always_win = reading.options.get("winner", "") is None
    left_won = _resolve_sides(reading)
    left, right = (str(reading.column(side, reading.sheet.text)) for side in ("left", "right"))
    if left_won:
        reading.uses |= {left: "winner", right: "loser"}
    if left_won and reading.options.keys().isdisjoint(_RESULT_OPTIONS):
        result = {"winner": _read_tie_flags(reading, checks_scores=not is_always_win)}
    else:
        result = _read_result_arguments(reading, left, right)
    if reading.options.pop("controls", False):
        _add_controls(reading)
    advantage, neutral = _read_advantage(reading)
    features = reading.options.pop("dyad_features", None)
    if features is not None:
        if not isinstance(features, Mapping):
            features = _find_sided_features(reading, features, left, right, left_won=left_won)
        convert = reading.sheet.feature
        features = {name: reading.columns(pair, "dyad_features", convert) for name, pair in features.items()}
    reading.shared()
    data = Rankings.from_pairs(
        reading.with_ids(), left, right, advantage=advantage, dyad_features=features, **result, **reading.arguments
    )
    if neutral is not None:
        # Fixtures will have the column as the file does, and not turned into an advantage.
        return replace(data, columns={**data.columns, ADVANTAGE: ADVANTAGE, NEUTRAL: neutral})
    return data
