"""The constructor for paired comparisons."""

import math
import re
from collections.abc import Hashable, Mapping, Sequence
from numbers import Real
from typing import Any, Literal

import numpy as np
import pandas as pd

from bayesdyad._typing import Array
from bayesdyad.data.assemble import (
    Entries,
    assemble,
    collect_shared_options,
    factorize,
    list_named_columns,
    match_items,
    row_ids,
)
from bayesdyad.data.missing_features import BlankFeatures
from bayesdyad.data.outcomes import BOTH_BAD, OUTCOME_COUNT, add_tie_size, are_probabilities
from bayesdyad.data.source import Column, Features, Groups, Source, is_name
from bayesdyad.data.weights import WeightType
from bayesdyad.errors import DataError, listing, show

type Outcome = Literal["left", "right", "tie", "both_bad"]

# In the order of the columns of `Rankings.outcomes`.
_OUTCOMES = ("left", "right", "tie", "both_bad")
_LEFT, _RIGHT, _TIE, _UNKNOWN = 0, 1, 2, -1
_WORDS = {
    **dict.fromkeys(("left", "model_a"), _LEFT),
    **dict.fromkeys(("right", "model_b"), _RIGHT),
    **dict.fromkeys(("tie", "both_bad", "both_good", "draw"), _TIE),
}
_QUALIFIED_TIE = re.compile(r"^(tie|draw)\s*\(.*\)$")
_SIGNS = {
    **dict.fromkeys(("1", "1.0", "+1", "true", "yes"), 1.0),
    **dict.fromkeys(("0", "0.0", "-0.0", "false", "no"), 0.0),
    **dict.fromkeys(("-1", "-1.0"), -1.0),
}
# The dyad feature that says who had it.
ADVANTAGE = "advantage"
NEUTRAL = "neutral"
# Finer than any score is recorded, and coarser than the rounding error of a difference of two.
_MARGIN_DECIMALS = 10


def _are_grades(outcomes: Any) -> bool:
    """Whether a dict gives each answer a margin, and not a side."""
    if not isinstance(outcomes, Mapping) or not outcomes:
        return False
    return all(
        isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value) for value in outcomes.values()
    )


def _classify_margins(margins: Array) -> Array:
    return np.select([margins > 0, margins < 0], [_LEFT, _RIGHT], _TIE)


def _compute_score_margins(source: Source, scores: Any) -> Array:
    if not isinstance(scores, tuple | list) or len(scores) != 2:
        raise DataError(
            "scores= names two columns, the left item's and the right item's: ('home_goals', 'away_goals')."
        )
    left, right = (_read_required_numbers(source, column, "score") for column in scores)
    # Without rounding, 0.3 - 0.1 and 0.4 - 0.2 would be different margins.
    return np.round(left - right, _MARGIN_DECIMALS)


def _read_required_numbers(source: Source, column: Column, argument: str) -> Array:
    numbers = source.numbers(column, argument)
    reason = f"every pair needs a {argument}. Drop the rows that have no result yet"
    source.refuse(np.isnan(numbers), source.column(column, argument), reason)
    return numbers


def _read_graded_margins(source: Source, winner: Column, grades: Mapping[Any, Any]) -> Array:
    values = source.column(winner, "winner")
    codes, distinct = factorize(values)
    margins = np.array([grades.get(value, np.nan) for value in distinct] + [np.nan], float)[codes]
    source.refuse(np.isnan(margins), values, f"outcomes= gives a margin only for {listing(grades, 12)}")
    return margins


def _read_row_margins(source: Source, winner: Any, outcomes: Any, scores: Any, margin: Column) -> Array | None:
    """Return by how much each row's left item led, if the table says."""
    if scores is not None:
        return _compute_score_margins(source, scores)
    if margin is not None:
        return _read_required_numbers(source, margin, "margin")
    return _read_graded_margins(source, winner, outcomes) if _are_grades(outcomes) else None


def _require_one_result(winner: Any, outcomes: Any, counts: Any, scores: Any, margin: Any, probability: Any) -> None:
    if probability is not None and (_are_grades(outcomes) or any(way is not None for way in (counts, scores, margin))):
        raise DataError("probability= cannot be combined with counts=, scores=, margin= or graded outcomes=.")
    if outcomes is not None and (counts is not None or winner is None):
        raise DataError("outcomes= explains the winner column, so it cannot go with counts= or winner=None.")
    if scores is None and margin is None:
        return
    named = None if is_name(winner) and winner == "winner" else winner
    ways = {"winner=": named, "outcomes=": outcomes, "counts=": counts, "scores=": scores, "margin=": margin}
    if len(given := [name for name, value in ways.items() if value is not None]) > 1:
        raise DataError(f"{' and '.join(given)} each say who won. Pass only one.")


def advantages(source: Source, advantage: Any) -> Array:
    """Return (row, side) flags for who had the advantage."""
    signs = np.ones(len(source))
    if advantage is not True:
        values = source.column(advantage, "advantage")
        codes, distinct = pd.factorize(values)
        signs = np.array([_SIGNS.get(str(value).strip().lower(), np.nan) for value in distinct] + [np.nan])[codes]
        reason = "advantage= takes 1 (or true, or yes) for the left item, -1 for the right, 0 (false, no) for neither"
        source.refuse(np.isnan(signs), values, reason)
    return np.column_stack([signs > 0, signs < 0]).astype(float)


def _encode_outcomes(outcomes: Mapping[Any, Any], argument: str) -> dict[Any, int]:
    if _are_grades(outcomes):
        return dict(zip(outcomes, _classify_margins(np.array(list(outcomes.values()))), strict=True))
    if not isinstance(outcomes, Mapping) or not all(meaning in _OUTCOMES for meaning in outcomes.values()):
        raise DataError(
            f"{argument}= must be a dict whose values are {listing(_OUTCOMES)}, or are all margins (numbers), "
            f"not {show(outcomes)}."
        )
    return {value: _OUTCOMES.index(meaning) for value, meaning in outcomes.items()}


def _read_results(
    source: Source,
    sides: tuple[Any, Any],
    items: Array,
    labels: pd.Index,
    winner: Any,
    outcomes: Any,
    is_required: Array | bool = True,
) -> Array:
    """Read each row's result from a word for a side, or from the winner's name."""
    values = source.column(winner, "winner")
    codes, distinct = factorize(values)
    words = _WORDS | {str(sides[0]).casefold(): _LEFT, str(sides[1]).casefold(): _RIGHT}
    given = {} if outcomes is None else _encode_outcomes(outcomes, "outcomes")
    by_user = np.array([given.get(value, _UNKNOWN) for value in distinct] + [_UNKNOWN])[codes]
    texts = [_QUALIFIED_TIE.sub("tie", str(value).strip().casefold()) for value in distinct]
    by_word = np.array([words.get(text, _UNKNOWN) for text in texts] + [_UNKNOWN])[codes]
    # The positions 0, 1 and -1 equal _LEFT, _RIGHT and _UNKNOWN.
    by_name = match_items(values, items, labels)
    undecided = by_user == _UNKNOWN
    source.refuse(
        is_required & undecided & (by_word != _UNKNOWN) & (by_name != _UNKNOWN) & (by_word != by_name),
        values,
        "that is both an item's name and a word for another result. Say what it means with outcomes=",
    )
    results = np.where(undecided, np.where(by_name == _UNKNOWN, by_word, by_name), by_user)
    source.refuse(
        is_required & (results == _UNKNOWN),
        values,
        f"that is neither of the row's items nor one of {listing(words, 12)}. "
        'Say what it means with outcomes={value: "left", "right" or "tie"}, or drop the row',
    )
    return results


def _read_soft_labels(
    source: Source,
    probability: Column,
    sides: tuple[Any, Any],
    items: Array,
    labels: pd.Index,
    winner: Any,
    outcomes: Any,
) -> Array:
    """Return each row's probability of each of `_OUTCOMES`. A row with no `probability` reads `winner`."""
    values, numbers = source.column(probability, "probability"), source.numbers(probability, "probability")
    source.refuse((numbers < 0) | (numbers > 1), values, "probability= must be from 0 to 1")
    soft_labels = np.zeros((len(source), OUTCOME_COUNT))
    soft_labels[:, _LEFT], soft_labels[:, _RIGHT] = numbers, 1 - numbers
    is_missing = np.isnan(numbers)
    if winner is None or (is_name(winner) and winner not in source.table.columns):
        source.refuse(is_missing, values, "a row needs a probability, or a result in the winner column")
    elif is_missing.any():
        results = _read_results(source, sides, items, labels, winner, outcomes, is_missing)
        soft_labels[is_missing] = np.eye(OUTCOME_COUNT)[results[is_missing]]
    return soft_labels


def _find_likeliest(soft_labels: Array) -> Array:
    """Return each row's likeliest result. Equal probabilities for the two sides give the left."""
    return np.column_stack([soft_labels[:, :_TIE], soft_labels[:, _TIE:].sum(axis=1)]).argmax(axis=1)


def _encode_items(source: Source, left: Hashable, right: Hashable) -> tuple[Array, pd.Index]:
    both = pd.concat([source.labels(left, "left"), source.labels(right, "right")], ignore_index=True)
    codes, labels = factorize(both, sort=True)
    return codes.astype(np.int32).reshape(2, -1).T, labels


def _stack_sides(source: Source, columns: Sequence[Any]) -> pd.Series:
    """Return a left and a right column as one, the left's values first."""
    return pd.concat([source.column(name, "dyad_features") for name in columns], ignore_index=True)


def _collect_fixture_columns(left: Hashable, right: Hashable, advantage: Any, dyad_features: Any) -> dict[str, Any]:
    """Return the table's names, by which a list of fixtures is read later."""
    given = {"left": left, "right": right, ADVANTAGE: None if advantage is False else advantage}
    names: dict[str, Any] = {role: name for role, name in given.items() if name is not None and is_name(name)}
    sided = {str(name): tuple(pair) for name, pair in (dyad_features or {}).items() if all(map(is_name, pair))}
    return names | ({"sided_features": sided} if sided else {})


def from_pairs[R](
    cls: type[R],
    table: pd.DataFrame,
    left: Hashable = "left",
    right: Hashable = "right",
    winner: Hashable = "winner",
    outcomes: Mapping[Any, Outcome] | Mapping[Any, float] | None = None,
    *,
    counts: Mapping[Hashable, Outcome] | Mapping[Hashable, float] | None = None,
    scores: tuple[Hashable, Hashable] | None = None,
    margin: Column = None,
    probability: Column = None,
    advantage: bool | Column = False,
    context: Column = None,
    weight: Column = None,
    groups: Groups = None,
    time: Column = None,
    items: Sequence[Any] | None = None,
    context_features: Features = None,
    item_features: Features = None,
    dyad_features: Mapping[str, tuple[Hashable, Hashable]] | None = None,
    blank_features: BlankFeatures = None,
    weight_type: WeightType = None,
) -> R:
    """Build rankings from paired comparisons, one in each row.

    Parameters
    ----------
    table : DataFrame
    left, right : str
        The columns that name the two items.
    winner : str or None
        The column with the result: the winner's name; ``left``, ``model_a`` or the left column's name; the same for
        the right; or ``tie``, ``tie (…)``, ``both_bad`` or ``draw``. None means that the left item always won.
    outcomes : dict, optional
        The meaning of other values of `winner`, each ``"left"``, ``"right"``, ``"tie"`` or ``"both_bad"``. The last
        is an outcome of its own, which `PlackettLuceFamily` takes as evidence against both items. For graded answers,
        the margin of every value instead, positive if it favours the left: ``{"much better": 2, "better": 1, ...}``.
    counts : dict, optional
        In place of `winner`, for a table of totals: the result, or the margin, that each column counts. Fractions
        that sum to 1 in every row are soft labels, as for `probability`.
    scores : (str, str), optional
        In place of `winner`, the columns with the left and the right item's score. The higher wins, equal scores tie,
        and the left's less the right's is kept in ``margins``.
    margin : str, optional
        In place of `scores`, one column with that difference.
    probability : str, optional
        In place of `winner`, a soft label: the probability that the left item wins. Each row is one observation, whose
        log-likelihood is the negative cross-entropy. A row in which it is missing takes its result from `winner`.
    advantage : bool or str
        True adds the dyad feature ``"advantage"``, 1 for the left (first, home) item, for `Linear` to fit. The name
        of a column says who had it in each row: 1 or yes for the left item, -1 for the right, 0 or no for neither.
    dyad_features : dict, optional
        For each feature's name, its columns for the left and the right item.
    context, weight, groups, time, items, context_features, item_features, blank_features
        As for `from_long`. `item_features` is a frame indexed by item.
    weight_type
        As for `from_long`.

    Returns
    -------
    Rankings

    Examples
    --------
    >>> import pandas as pd, bayesdyad as bd
    >>> games = pd.DataFrame({"home": ["a", "b"], "away": ["b", "c"], "result": ["H", "A"]})
    >>> bd.Rankings.from_pairs(games, "home", "away", "result", {"H": "left", "A": "right"}).to_orderings()
    [['a', 'b'], ['c', 'b']]
    >>> games = games.assign(scored=[3, 0], conceded=[1, 1], date=["2024-03-02", "2024-03-09"])
    >>> bd.Rankings.from_pairs(games, "home", "away", scores=("scored", "conceded"), time="date").margins.tolist()
    [2.0, -1.0]
    """
    source = Source(table)
    if list_named_columns(item_features):
        raise DataError("For pairs, item_features= must be a DataFrame indexed by item.")
    _require_one_result(winner, outcomes, counts, scores, margin, probability)
    pairs, labels = _encode_items(source, left, right)
    margins = _read_row_margins(source, winner, outcomes, scores, margin)

    soft_labels = None
    if probability is not None:
        soft_labels = _read_soft_labels(source, probability, (left, right), pairs, labels, winner, outcomes)
    if counts is not None:
        if weight is not None:
            raise DataError("Pass counts= or weight=, and not both.")
        meanings = _encode_outcomes(counts, "counts")
        totals = np.column_stack([source.numbers(name, "count") for name in meanings])
        for name, column in zip(meanings, totals.T, strict=True):
            source.refuse(~(column >= 0), source.table[name], "a count must be zero or more")
        if not _are_grades(counts) and are_probabilities(totals):
            soft_labels = totals / totals.sum(axis=1, keepdims=True) @ np.eye(OUTCOME_COUNT)[list(meanings.values())]
            counts = None
    if counts is not None:
        rows, outcome_indices = np.nonzero(totals)
        results, ids = np.array(list(meanings.values()))[outcome_indices], pd.RangeIndex(len(rows))
        if _are_grades(counts):
            margins = np.array(list(counts.values()), float)[outcome_indices]
    else:
        rows, ids = np.arange(len(source), dtype=np.int32), row_ids(source)
        results = np.full(len(source), _LEFT, np.int8)
        if soft_labels is not None:
            results = _find_likeliest(soft_labels)
        elif margins is not None:
            results = _classify_margins(margins)
        elif winner is not None:
            results = _read_results(source, (left, right), pairs, labels, winner, outcomes)

    if soft_labels is None and (results == BOTH_BAD).any():
        soft_labels = np.eye(OUTCOME_COUNT)[results]
    results = np.minimum(results, _TIE)

    features = {}
    for name, columns in (dyad_features or {}).items() if isinstance(dyad_features, Mapping | None) else [(None, ())]:
        if not isinstance(columns, tuple | list) or len(columns) != 2:
            raise DataError(
                "For pairs, dyad_features= maps each name to two columns: {'price': ('p_left', 'p_right')}."
            )
        features[name] = _stack_sides(source, columns)
    if advantage is not False:
        features[ADVANTAGE] = pd.Series(advantages(source, advantage).T.ravel())
    # The winner goes first, so that nothing needs sorting.
    sides = np.array([[0, 1], [1, 0], [0, 1]], np.int8).take(results, axis=0)
    stacked_indices = (rows[:, None] + np.int64(len(source)) * sides).ravel()
    entries = Entries(
        ids=ids,
        ranking=np.repeat(np.arange(len(rows), dtype=np.int32), 2),
        labels=labels,
        item=pairs.T.take(stacked_indices),
        rank=np.array([[1, 2], [1, 2], [1, 1]], np.float32).take(results, axis=0).ravel(),
        rows=np.repeat(rows, 2),
        unordered=np.zeros(2 * len(rows), bool),
        dyad_features=pd.DataFrame(features, copy=False).take(stacked_indices) if features else None,
    )
    if counts is not None and context is None and context_features is not None:
        context = row_ids(source).to_numpy()  # A row's results share its context.
    fields = assemble(
        source,
        entries,
        **collect_shared_options(
            context, weight, groups, items, context_features, item_features, time, blank_features, weight_type
        ),
    )
    selected_indices = slice(None) if len(fields["ids"]) == len(ids) else ids.get_indexer(fields["ids"])
    if counts is not None:
        fields["weights"] = totals[rows, outcome_indices][selected_indices]
    fields["columns"] |= _collect_fixture_columns(left, right, advantage, dyad_features)
    if (results == _RIGHT).any():
        fields["columns"]["reordered"] = True
    fields["margins"] = None if margins is None else margins[selected_indices].copy()
    if soft_labels is not None:
        soft_labels[:, :_TIE] = np.take_along_axis(soft_labels, sides, axis=1)
        fields["outcomes"] = soft_labels[selected_indices]
        fields["tie_sizes"] = add_tie_size(fields["tie_sizes"], fields["outcomes"])
    return cls(**fields)
