"""Sheets with a row for each item in each ranking: ranks, scores, a chosen flag, or best and worst."""

import re
from typing import Any

import numpy as np
import pandas as pd

from bayesdyad._typing import Array
from bayesdyad.data.assemble import factorize
from bayesdyad.data.conventions import MARGIN_HEADER
from bayesdyad.data.near_duplicates import normalize_spelling
from bayesdyad.data.outside_option import ANCHOR, NONE
from bayesdyad.data.rankings import Rankings
from bayesdyad.data.source import Source, as_names
from bayesdyad.errors import DataError, listing, show
from bayesdyad.io.known_headers import BALLOT_HEADERS, BEST_WORST_HEADERS, RESPONDENT_HEADERS, ROLES, TASK_HEADERS
from bayesdyad.io.layouts import ballots
from bayesdyad.io.layouts.attributes import read_availability
from bayesdyad.io.layouts.choice_set_columns import match_names
from bayesdyad.io.layouts.options import Reading
from bayesdyad.io.markers import NA_MARKERS
from bayesdyad.io.notes import note
from bayesdyad.io.sheet import Sheet, key

# The rows, and the unused columns, that are searched for another reading.
_SAMPLE_ROWS = 5000
_SAMPLE_COLUMNS = 50
_POSITION = "item position"
_BEST_WORST = {
    "1": 1,
    "+1": 1,
    "1.0": 1,
    "best": 1,
    "most": 1,
    "-1": -1,
    "−1": -1,
    "-1.0": -1,
    "worst": -1,
    "least": -1,
}
_MIDDLE = NA_MARKERS | {"0", "0.0"}
_RESULT_HEADER = re.compile(
    r"rank|position|place|pos|placing|position_?order|(final|finish(ing)?)(_?(rank|pos\w*|place))?"
)
_OTHER_RANK_HEADER = re.compile(r"(?!.*(start|grid|qual|seed|prev|display|screen)).*(rank(?!ing)|position|place).*")


def is_best_worst(sheet: Sheet, column: str) -> bool:
    """Whether a column holds 1 for the best, -1 for the worst and 0 for the rest, or those words."""
    if sheet.cells[column].iloc[:_SAMPLE_ROWS].nunique() > len(_BEST_WORST):
        return False
    words = {word.lower() for word in sheet.codes(column).unique()}.difference(_MIDDLE)
    return {_BEST_WORST.get(word) for word in words} == {1, -1}


def _parse_best_worst_scores(sheet: Sheet, column: str, *, keeps_blanks: bool) -> Array:
    """A blank is an item in the middle, unless those have 0."""
    words = sheet.codes(column).str.lower().astype(object)
    scores = words.map(_BEST_WORST | {"0": 0, "0.0": 0}).to_numpy(float)
    return scores if keeps_blanks or (scores == 0).any() else np.nan_to_num(scores)


def _count_rows_per_set(cells: pd.DataFrame, columns: list[str]) -> pd.Series:
    return cells.groupby(columns, sort=False, dropna=False).size()


def _find_respondent_and_task(reading: Reading, item: str | None, *, has_one_pick: bool) -> list[str] | None:
    """Find a column of people and one of their tasks, if neither alone can be the ranking."""
    matches = reading.detect("ranking")
    respondents = [column for column in matches if key(column) in RESPONDENT_HEADERS]
    tasks = reading.called(TASK_HEADERS)
    if len(respondents) != 1 or len(tasks) != 1 or set(matches) - {*respondents, *tasks} or reading.has("context"):
        return None
    cells = reading.sheet.cells.iloc[:_SAMPLE_ROWS]
    sizes = _count_rows_per_set(cells, respondents + tasks)
    is_divided = len(sizes) > cells[respondents[0]].nunique()
    if (sizes > 1).mean() < 0.5 or not (is_divided or tasks[0] in matches):
        return None
    # A person's ranks of different items may be one ranking with ties, which `_refuse_merged_rankings` asks about.
    if tasks[0] in matches or has_one_pick or item is None or cells.duplicated([*respondents, item]).any():
        return respondents + tasks
    return None


def _number_alternatives(reading: Reading, ranking: Any) -> str:
    """Add an item column that numbers the rows of each ranking from 1, and return its name."""
    codes = pd.Series(_compute_ranking_codes(reading, ranking))
    reading.frame[_POSITION] = (codes.groupby(codes).cumcount() + 1).astype(str).to_numpy()
    note("No column names the items, so the rows of each ranking are numbered from 1.")
    return _POSITION


def _could_name_items(reading: Reading, ranking: Any, column: str) -> bool:
    cells = reading.sheet.cells[column].iloc[:_SAMPLE_ROWS].to_numpy()
    return (
        not pd.DataFrame({"ranking": _compute_ranking_codes(reading, ranking, _SAMPLE_ROWS), "item": cells})
        .duplicated()
        .any()
    )


def _find_ranking_and_item(reading: Reading, *, has_one_pick: bool, hint: str = "") -> tuple[Any, str]:
    sheet, options = reading.sheet, reading.options
    has_no_item = options.get("item", "") is None
    item = reading.column("item", sheet.text, required=False)
    if "ranking" not in options and (both := _find_respondent_and_task(reading, item, has_one_pick=has_one_pick)):
        options["ranking"] = both
        options.setdefault("groups", both[:1])
    if isinstance(options.get("ranking"), list | tuple):
        ranking: Any = reading.columns(options.pop("ranking"), "ranking", sheet.get_ranking_ids)
    else:
        ranking = reading.column("ranking", sheet.get_ranking_ids, required=False)
    reading.features("dyad")
    reading.shared()
    unused = [column for column in reading.free if column not in reading.detect("available")]
    if ranking is None and item is not None and len(unused) == 1:
        return reading.convert(unused[0], sheet.get_ranking_ids, "ranking"), item
    if ranking is not None and item is None and "dyad_features" in reading.arguments:
        if has_no_item or (has_one_pick and not any(_could_name_items(reading, ranking, column) for column in unused)):
            return ranking, _number_alternatives(reading, ranking)
        hint += " If no column names the items, pass item=None."
    if ranking is not None and item is None and len(unused) == 1:
        return ranking, reading.convert(unused[0], sheet.text, "item")
    if ranking is None or item is None:
        missing = [f"{role}=" for role, column in (("ranking", ranking), ("item", item)) if column is None]
        raise DataError(
            f"Say which column is which with {' and '.join(missing)}; the choices are {listing(unused)}.{hint}"
        )
    return ranking, item


def _compute_ranking_codes(reading: Reading, ranking: Any, rows: int | None = None) -> Array:
    return reading.frame.iloc[:rows].groupby(as_names(ranking), sort=False, dropna=False).ngroup().to_numpy()


def _extract_declared_items(reading: Reading) -> None:
    """Take out the rows with which the long writer declares items that are in no ranking.

    The same column marks the rows of a none option or an anchor.
    """
    sheet = reading.sheet
    if "declares" not in sheet.columns or "item" not in sheet.columns:
        return
    for role in (NONE, ANCHOR):
        for item in sheet.text("item")[sheet.text("declares") == role].iloc[:1]:
            reading.arguments[role] = item
    items = Reading(sheet.but(cells=sheet.cells[~sheet.text("item").duplicated()]), {})
    items.features("item")
    table = items.frame.set_axis(items.sheet.text("item").tolist()).sort_index()
    reading.options.setdefault("item_features", table)
    reading.use(["declares", *table.columns], "item_features")
    reading.keep((sheet.text("declares") != "item").to_numpy(bool))


def _refuse_merged_rankings(reading: Reading, ranking: str, rank: str) -> None:
    """Refuse apparent ties if an unused column, such as the question, divides them into rankings of their own."""
    rows = reading.frame[[ranking, rank]].iloc[:_SAMPLE_ROWS].dropna().set_axis(["ranking", "rank"], axis=1)
    for column in reading.free[:_SAMPLE_COLUMNS] if rows.duplicated().any() else ():
        divided = rows.assign(part=reading.sheet.cells[column])
        ranks = divided.groupby(["ranking", "part"])["rank"]
        if not divided.duplicated().any() and ((ranks.min() == 1) & (ranks.size() > 1)).mean() > 0.95:
            raise DataError(
                f"Ranks start again for each value of {show(column)}. If each is a ranking of its own, pass "
                f"ranking={[ranking, column]}; if these are ties, ranking={[ranking]}."
            )


def _has_discordant_pair(codes: Array, ranks: Array, others: Array) -> bool:
    """Whether two columns, each lower for better, put some pair of one ranking in opposite orders."""
    known = np.flatnonzero(~np.isnan(ranks) & ~np.isnan(others))
    order = known[np.lexsort((others[known], ranks[known], codes[known]))]
    return bool(((np.diff(codes[order]) == 0) & (np.diff(others[order]) < 0)).any())


def _refuse_conflicting_columns(reading: Reading, ranking: Any, role: str) -> None:
    """Refuse an unused column that could be the result as well, and gives another order."""
    column = reading.arguments[role]
    sheet = reading.sheet.head(_SAMPLE_ROWS)
    ranks = reading.frame[column].to_numpy()[:_SAMPLE_ROWS] * (1 if role == "rank" else -1)

    def contradicts(others: Array) -> bool:
        return _has_discordant_pair(_compute_ranking_codes(reading, ranking, _SAMPLE_ROWS), ranks, others)

    for other in reading.free:
        name = key(other)
        message = f"The columns {show(column)} and {show(other)} give different orders"
        if name in ROLES["chosen"][0] + ROLES["chosen"][1]:
            flags = sheet.flags(other)
            if flags is not None and contradicts(-flags.astype(float)):
                raise DataError(f"{message}. Say which is the answer, with {role}={column!r} or chosen={other!r}.")
            continue
        is_result = _RESULT_HEADER.fullmatch(name)
        is_score = role == "rank" and name in ROLES["score"][0] + ROLES["score"][1]
        if not (is_result or is_score or _OTHER_RANK_HEADER.fullmatch(name)):
            continue
        others, _ = sheet.but(decimal=sheet.known_decimal or ".").parse(other, "rank")
        # A score may be better high or low.
        if not contradicts(others) or (is_score and not contradicts(-others)):
            continue
        hint = f"Say which is the result, with {role}={column!r} or {'score' if is_score else 'rank'}={other!r}."
        raise DataError(f"{message}. {hint}")


def _drop_unavailable_rows(reading: Reading, is_picked: Array) -> None:
    column = reading.find("available", required=False)
    if column is not None:
        is_offered = read_availability(reading, column, is_picked)
        note(f"Left out {(~is_offered).sum():,} row(s) whose item was not available.")
        reading.keep(is_offered)


def _are_ballots(reading: Reading, ranking: Any, item: str) -> bool:
    """Whether the rows are marks on ballots, so that a candidate with no row is unranked, and not absent."""
    options = reading.options
    if "rank" not in reading.arguments or "dyad_features" in reading.arguments:
        return False
    if not options.keys().isdisjoint(ballots.RULES) or ballots.has_ballot_marks(reading.frame[item]):
        return True
    if BALLOT_HEADERS.isdisjoint(map(key, [*as_names(ranking), item])):
        return False
    if reading.frame[reading.arguments["rank"]].hasnans:
        return False
    candidates = len(reading.arguments.get("items") or reading.frame[item].unique())
    if len(reading.frame) >= candidates * (_compute_ranking_codes(reading, ranking).max() + 1):
        return False
    if "unranked" not in options:
        raise DataError(
            'Some ballots have no row for some candidates. Pass unranked="below" if the ballots list only their top '
            'choices, or unranked="omit" if those candidates were not on the ballot.'
        )
    return options.get("unranked") == "below"


def _read_long_ballots(reading: Reading, ranking: Any, item: str) -> Rankings:
    reading.layout = "ballots, with a row for each mark"
    source = Source(reading.frame)
    labels = [source.get_ids(column, "ranking") for column in as_names(ranking)]
    rows, ids = factorize(labels[0] if len(labels) == 1 else pd.MultiIndex.from_arrays(labels))
    is_first = ~pd.Index(rows).duplicated()
    shared = reading.for_assembly()
    for argument in ("context", "weight", "time", "groups", "context_features"):
        for column in as_names(shared[argument]) if isinstance(shared[argument], str | list) else ():
            codes = pd.factorize(source.column(column, argument))[0]
            source.refuse(codes != codes[is_first][rows], reading.frame[column], "a ballot's rows must agree on it")
    if isinstance(shared["item_features"], list):
        table = reading.frame[[item, *shared["item_features"]]].drop_duplicates()
        shared["item_features"] = table.set_index(item).sort_index()
    ranks = reading.frame[reading.arguments["rank"]].to_numpy()
    marks = ballots.Marks.of(rows, reading.frame[item], ranks).take(np.flatnonzero(~np.isnan(ranks)))
    ballot_source = Source(reading.frame[is_first], ids)
    return ballots.read_ballots(ballot_source, marks.in_order(), reading.options, shared, reading.sheet.na_values)


def _picks_both_ends(reading: Reading, ranking: Any, scores: Array) -> bool:
    """Whether scores of 1, 0 and -1 are MaxDiff answers, and not wins, draws and losses."""
    codes = _compute_ranking_codes(reading, ranking)
    best, middle, worst = (np.bincount(codes, scores == score) for score in (1, 0, -1))
    return best.max() == worst.max() == 1 and bool((best * middle * worst).any())


def _drop_omitted_rows(reading: Reading, column: str) -> None:
    """Drop the rows of items that were not in their ranking, such as a driver marked DNS."""
    is_omitted = reading.sheet.find_omitted(column)
    if is_omitted.any():
        codes = reading.sheet.text(column)[is_omitted].unique()
        note(
            f"Left out {is_omitted.sum():,} row(s) marked {listing(codes)}. To rank them last, list that in na_values=."
        )
        reading.keep(~is_omitted)
        if reading.options.get("unranked") == "below" and not reading.frame[column].hasnans:
            del reading.options["unranked"]


def _build_rankings(reading: Reading, ranking: Any, item: str, unordered: Any) -> Rankings:
    role = "rank" if "rank" in reading.arguments else "score"
    values = reading.frame[reading.arguments[role]].to_numpy()
    is_picked = ~np.isnan(values) if role == "rank" else np.nan_to_num(values) != 0
    _drop_unavailable_rows(reading, is_picked)
    if MARGIN_HEADER in reading.sheet.columns:
        reading.options.setdefault("margin", MARGIN_HEADER)
    if "margin" in reading.options:
        reading.arguments["margin"] = reading.column("margin", lambda column: reading.sheet.numbers(column, "margin"))
    reading.pass_on("unranked", NONE, ANCHOR)
    return Rankings.from_long(reading.frame, ranking, item, unordered=unordered, **reading.arguments)


def find_best_worst_column(reading: Reading) -> str | None:
    matches = [column for column in reading.called(BEST_WORST_HEADERS) if is_best_worst(reading.sheet, column)]
    return matches[0] if len(matches) == 1 else None


def read_long(reading: Reading, *, are_ballots: bool = False) -> Rankings:
    _extract_declared_items(reading)
    sheet, options = reading.sheet, reading.options
    is_explicit = "rank" in options or "score" in options
    is_inferred = not is_explicit and not reading.detect("score") and find_best_worst_column(reading) is not None
    if is_inferred:
        options["score"] = find_best_worst_column(reading)
    has_scores = "score" in options or (not reading.has("rank") and reading.has("score"))
    role = "score" if has_scores else "rank"
    column = reading.arguments[role] = str(reading.find(role))
    has_ends = has_scores and is_best_worst(sheet, column)
    if has_ends:
        reading.frame[column] = _parse_best_worst_scores(sheet, column, keeps_blanks="unranked" in options)
    else:
        reading.frame[column] = sheet.numbers(column, role) if has_scores else sheet.get_ranks([column])[:, 0]
        _drop_omitted_rows(reading, column)
        sheet = reading.sheet
    reading.layout = f"{role}s, with a row for each item"

    unordered = options.pop("unordered", next(iter(sheet.called(["unordered"])), None))
    if not isinstance(unordered, bool | None):
        unordered = reading.columns(unordered, "unordered", sheet.text)[0]
    ranking, item = _find_ranking_and_item(reading, has_one_pick=has_ends)
    if has_ends and unordered is None and _picks_both_ends(reading, ranking, reading.frame[column].to_numpy()):
        note(f"{show(column)} marks the best and the worst, so the rest are read as with unordered=True, not as ties.")
        unordered = True
    elif is_inferred and unordered is None:
        raise DataError(
            f"Column {show(column)} holds 1 and -1, but not one of each among the items of every ranking. Say which "
            f"columns make a set with ranking=, or pass score={column!r} if the numbers are scores."
        )
    if not is_explicit:
        _refuse_conflicting_columns(reading, ranking, role)
    if role == "rank" and not isinstance(ranking, list):
        _refuse_merged_rankings(reading, ranking, column)
    if role == "rank" and not unordered and (are_ballots or _are_ballots(reading, ranking, item)):
        return _read_long_ballots(reading, ranking, item)
    return _build_rankings(reading, ranking, item, unordered or False)


def read_flagged_best_worst(reading: Reading, column: str, is_best: Array, is_worst: Array) -> Rankings:
    reading.layout = "best and worst, with a row for each item"
    reading.sheet.source.refuse(
        is_best & is_worst, reading.sheet.cells[column], "the same item cannot be the worst too"
    )
    reading.frame[column] = is_best.astype(float) - is_worst
    reading.arguments["score"] = column
    ranking, item = _find_ranking_and_item(reading, has_one_pick=True)
    return _build_rankings(reading, ranking, item, True)


def read_long_choices(reading: Reading, chosen: str) -> Rankings:
    reading.layout = "choices, with a row for each item"
    sheet = reading.sheet
    hint = f" If {show(chosen)} is no flag, but names the chosen item, list the items in items=."
    ranking, item = _find_ranking_and_item(reading, has_one_pick=True, hint=hint)
    is_chosen = sheet.flags(chosen)
    if is_chosen is None:
        # Each row may repeat the name of its set's chosen item.
        none = reading.arguments.get(NONE)
        names = {normalize_spelling(name) for name in reading.frame[item].unique()} | {none}
        if not names.issuperset(map(normalize_spelling, sheet.text(chosen).unique())):
            sheet.source.flags(chosen, "chosen")
        is_chosen = match_names(sheet.text(chosen).to_numpy(object), reading.frame[[item]].to_numpy(object))[:, 0]
    reading.frame[chosen] = is_chosen
    _drop_unavailable_rows(reading, is_chosen)
    return Rankings.from_choices(reading.frame, ranking, item, chosen, **reading.arguments)
