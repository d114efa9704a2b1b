import numpy as np
import pandas as pd
import pytest

import bayesdyad as bd
from bayesdyad import Rankings, Unordered


@pytest.fixture
def table():
    return pd.DataFrame(
        {
            "race": ["r1", "r2", "r1", "r2", "r1"],
            "driver": ["b", "c", "a", "a", "c"],
            "position": [1, 1, 3, 2, 2],
            "rain": [0.5, 1.5, 0.5, 1.5, 0.5],
            "team": ["x", "y", "x", "x", "y"],
            "grid": [3, 1, 2, 2, 1],
            "site": ["north", "south", "north", "south", "north"],
            "n": [2, 1, 2, 1, 2],
        },
        index=[10, 11, 12, 13, 14],
    )


def build(table, **options):
    roles = {"context_features": ["rain"], "item_features": ["team"], "dyad_features": ["grid"], "groups": "site"}
    return Rankings.from_long(table, "race", "driver", "position", **(roles | {"weight": "n"} | options))


def test_long_table_with_everything(table):
    before = table.copy()
    data = build(table)
    assert data.to_orderings() == [["b", "c", "a"], ["c", "a"]]
    assert data.context_features["rain"].to_dict() == {"r1": 0.5, "r2": 1.5}
    assert data.item_features["team"].to_dict() == {"a": "x", "b": "x", "c": "y"}
    assert data.dyad_features["grid"].tolist() == [3, 1, 2, 1, 2]
    assert data.groups["site"].tolist() == ["north", "south"]
    assert data.weights.tolist() == [2, 1]
    pd.testing.assert_frame_equal(table, before)


def test_later_changes_to_the_callers_frames_do_not_reach_the_rankings(table):
    features = pd.DataFrame({"power": [1.0, 2.0, 3.0]}, index=list("abc"))
    data = build(table, item_features=features)
    features.iloc[0, 0], table.loc[10, "grid"] = 99.0, 99
    assert data.item_features["power"].max() == data.dyad_features["grid"].max() == 3


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("rain", np.nan, r"'rain' must have one value for each context.*nan in row 12"),
        ("rain", np.inf, r"'rain' is inf for row 12"),
        ("rain", 0.7, r"'rain' must have one value for each context.*row 12"),
        ("grid", "n/a", r"'grid' is 'n/a' for row 12"),
        ("team", None, r"'team' .* row 12"),
        ("driver", "b", r"'b' appears twice in ranking 'r1' \(row 10 and row 12\)"),
        ("driver", " ", r"'driver' .* row 12"),
        ("position", np.nan, r"'a' has no rank in ranking 'r1' \(row 12\).*below.*omit"),
        ("position", "DNF", r"'DNF' in row 12"),
        ("position", -99, r"-99 in row 12.*negative"),
        ("n", -1, r"'n' holds -1 in row 12"),
        ("n", 5, r"'n' must have one value for each ranking"),
    ],
)
def test_a_bad_cell_is_named_with_its_row(table, column, value, message):
    table[column] = table[column].astype(object)
    table.loc[12, column] = value
    with pytest.raises(bd.DataError, match=message):
        build(table)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"context_features": ["rian"]}, "Did you mean 'rain'"),
        ({"items": ["a", "b"]}, "Unknown item 'c'"),
        ({"item_features": pd.DataFrame({"x": [1, 2]}, index=["a", "b"])}, "Unknown item 'c'"),
        ({"item_features": pd.DataFrame({"x": [1, 2, 3, 4]}, index=list("abca"))}, "more than one row for 'a'"),
        ({"context_features": pd.DataFrame({"x": [1, 2]})}, "Unknown context 'r1'"),
        ({"score": "grid"}, "not both"),
        ({"unranked": "top"}, "below"),
    ],
)
def test_bad_arguments(table, options, message):
    with pytest.raises(bd.DataError, match=message):
        build(table, **options)


def test_empty_data(table):
    for make in (lambda: build(table[:0]), lambda: Rankings.from_orderings([]), lambda: Rankings.from_orderings([[]])):
        with pytest.raises(bd.DataError, match="empty"):
            make()


def test_the_context_may_vary_within_a_ranking():
    rows = pd.DataFrame({"ranking": 0, "who": ["p", "q", "p"], "item": ["a", "a", "b"], "rank": [2, 1, 3]})
    data = Rankings.from_long(rows, context="who")
    assert data.context_varies
    assert data.to_orderings() == [[("q", "a"), ("p", "a"), ("p", "b")]]


def test_three_forms_of_one_top_k_list_agree():
    expected = [["c", "a", Unordered("bd")]]
    wide = pd.DataFrame({"a": [2], "b": [None], "c": [1], "d": [None]})
    long = wide.melt(var_name="item", value_name="rank").assign(ranking=0)
    for data in (
        Rankings.from_wide(wide, unranked="below"),
        Rankings.from_long(long, unranked="below"),
        Rankings.from_orderings([["c", "a"]], items=list("abcd"), unranked="below"),
    ):
        assert repr(data.to_orderings()) == repr(expected)


def test_below_with_no_blank_in_a_long_table_is_refused(table):
    with pytest.raises(bd.DataError, match="not on offer"):
        build(table, unranked="below")


def test_a_wide_column_that_is_no_item_is_refused():
    wide = pd.DataFrame({"a": [1, 2], "b": [2, 1], "age": [31, 45]})
    with pytest.raises(bd.DataError, match=r"'age' holds 31.0 in row 0"):
        Rankings.from_wide(wide)
    assert Rankings.from_wide(wide, context_features=["age"]).items.tolist() == ["a", "b"]


@pytest.mark.parametrize("orderings", [["a", "b"], [{"a", "b"}], [["a", ["b", "c"]]], np.array([[0, 1, -1]])])
def test_what_is_not_a_list_of_orderings_is_refused(orderings):
    with pytest.raises(bd.DataError):
        Rankings.from_orderings(orderings)


def test_pairs_with_words_names_and_an_advantage():
    games = pd.DataFrame(
        {"home": list("abca"), "away": list("bcac"), "won": ["home", "c", "Tie", "X"], "crowd": [1, 1, 0, 1]}
    )
    data = Rankings.from_pairs(games, "home", "away", "won", {"X": "right"}, advantage="crowd")
    assert data.to_orderings() == [["a", "b"], ["c", "b"], [{"a", "c"}], ["c", "a"]]
    assert data.dyad_features["advantage"].tolist() == [1, 0, 0, 1, 0, 0, 0, 1]


def test_pairs_from_totals_stay_counts():
    totals = pd.DataFrame({"left": ["a"], "right": ["b"], "w": [10**9], "l": [0], "t": [3]})
    data = Rankings.from_pairs(totals, counts={"w": "left", "l": "right", "t": "tie"})
    assert (data.to_orderings(), data.weights.tolist()) == ([["a", "b"], [{"a", "b"}]], [10**9, 3])


def test_a_winner_that_is_both_a_name_and_a_word_is_refused():
    with pytest.raises(bd.DataError, match="both an item's name"):
        Rankings.from_pairs(pd.DataFrame({"left": ["tie"], "right": ["scarf"], "winner": ["tie"]}))


def test_best_worst_leaves_the_middle_unordered():
    rows = pd.DataFrame(
        [["p", "q", "r", "s", "r", "p"], ["p", "q", "r", None, "q", None]], columns=[*"wxyz", "best", "worst"]
    )
    data = Rankings.from_best_worst(rows, list("wxyz"))
    assert repr(data.to_orderings()) == repr([["r", Unordered("qs"), "p"], ["q", Unordered("pr")]])
    assert data.tie_sizes == ()
    for best, message in (("p", "both best and worst"), ("zz", "'zz' in row 0")):
        with pytest.raises(bd.DataError, match=message):
            Rankings.from_best_worst(rows.assign(best=[best, "q"]), list("wxyz"))


def test_choices():
    data = Rankings.from_choices(pd.DataFrame({"chosen": ["b", "a"]}), items=list("abc"))
    assert repr(data.to_orderings()) == repr([["b", Unordered("ac")], ["a", Unordered("bc")]])
    with pytest.raises(bd.DataError, match="2 chosen items"):
        Rankings.from_choices(pd.DataFrame({"r": 0, "i": list("abc"), "chosen": [1, 1, 0]}), "r", "i")


def test_multilabel_with_and_without_calibration():
    labels = pd.DataFrame({"a": [1, 0], "b": [1, 0], "c": [0, 0]})
    expected = [[Unordered("ab"), "calibration", "c"], ["calibration", Unordered("abc")]]
    assert repr(Rankings.from_multilabel(labels).to_orderings()) == repr(expected)
    assert Rankings.from_multilabel(labels, calibration=None).describe().uninformative.tolist() == [1]
