"""blank_features= gives what leaving the rows out by hand gives."""

import numpy as np
import pandas as pd
import pytest

import bayesdyad as bd
from bayesdyad import Rankings

SIDES = {"context_features": ["rain"], "item_features": ["team"], "dyad_features": ["grid"]}


@pytest.fixture
def races():
    return pd.DataFrame(
        {
            "ranking": np.repeat([10, 20, 30], 4),
            "item": list("abcd") * 3,
            "rank": [1, 2, 3, 4, 4, 3, 2, 1, 2, 1, None, None],
            "rain": np.repeat([0.0, 5.0, 2.0], 4),
            "team": list("uuvw") * 3,
            "grid": np.arange(12.0),
        }
    )


def omitting(build, *arguments, rule="omit", **options):
    with pytest.warns(bd.DataWarning, match="For a blank feature, left out"):
        return build(*arguments, blank_features=rule, **options)


@pytest.mark.parametrize(
    ("feature", "blank", "rule", "left_out"),
    [
        ("grid", [1], "omit", [1]),
        ("grid", [1], "omit_ranking", [0, 1, 2, 3]),
        ("grid", [0, 1, 2], "omit", [0, 1, 2, 3]),
        ("grid", [8, 9], "omit", [8, 9, 10, 11]),
        ("rain", [4, 5, 6, 7], "omit", [4, 5, 6, 7]),
        ("team", [3, 7, 11], "omit", [3, 7, 11]),
        ("team", [3], "omit", [3]),
    ],
)
def test_a_long_table(races, feature, blank, rule, left_out):
    expected = Rankings.from_long(races.drop(left_out), unranked="below", **SIDES)
    races.loc[blank, feature] = None
    if feature == "team":
        with pytest.raises(bd.DataError, match="blank_features="):
            Rankings.from_long(races, unranked="below", **SIDES)
    else:
        assert len(Rankings.from_long(races, unranked="below", **SIDES)) == 3
    data = omitting(Rankings.from_long, races, rule=rule, unranked="below", **SIDES)
    pd.testing.assert_frame_equal(data.to_long(), expected.to_long())
    assert data.items.equals(expected.items)


def test_tables_of_features():
    items = pd.DataFrame({"size": [1, None, 3]}, list("abc"))
    contexts = pd.DataFrame({"town": ["x", " ", "y"]})
    orderings = [list("bac"), list("abc"), ["c"]]
    data = omitting(
        Rankings.from_orderings, orderings, item_features=items, context_features=contexts, unranked="below"
    )
    assert data.to_orderings() == [["a", "c"], ["c", "a"]]
    assert data.context_features["town"].to_dict() == {0: "x", 2: "y"}
    assert data.items.tolist() == ["a", "c"]


def test_pairs_keep_their_own_counts_and_margins():
    games = pd.DataFrame({"left": list("abc"), "right": list("bca"), "won": [3, 4, 5], "lost": [0, 6, 7]})
    games = games.assign(ours=[1.0, None, 2.0], theirs=0.0)
    features = {"dyad_features": {"rest": ("ours", "theirs")}}
    counted = omitting(Rankings.from_pairs, games, counts={"won": "left", "lost": "right"}, **features)
    assert counted.weights.tolist() == [3, 5, 7]
    scored = omitting(Rankings.from_pairs, games, scores=("won", "lost"), **features)
    assert scored.to_orderings() == [["a", "b"], ["a", "c"]]
    np.testing.assert_array_equal(scored.margins, Rankings.from_pairs(games.drop(1), scores=("won", "lost")).margins)


def test_a_none_option_stays_and_a_set_without_its_choice_goes():
    tasks = pd.DataFrame({"task": [1, 1, 2, 2], "item": list("abab"), "chosen": [0, 0, 1, 0]})
    tasks["price"] = [None, 2, None, 3]
    data = omitting(Rankings.from_choices, tasks, "task", "item", dyad_features=["price"], none="none")
    assert data.to_orderings() == [["none", "b"]]


def test_refusals(races):
    with pytest.raises(bd.DataError, match="omit_ranking"):
        Rankings.from_long(races, blank_features="drop")
    with pytest.raises(bd.DataError, match="nothing is left"):
        Rankings.from_long(races.assign(grid=np.nan), unranked="below", blank_features="omit", **SIDES)
