"""Spellings of one id are merged, in any row order; case and type twins are refused; survey weights are rescaled."""

import numpy as np
import pandas as pd
import pytest

import bayesdyad as bd
from bayesdyad import Rankings

SPELLINGS = [("p q", "p\u00a0q"), ("p q", " p  q"), ("é", "e\u0301"), ("12", "12.0"), ("A1", "Ａ１")]


@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize(("normal", "other"), SPELLINGS)
def test_spellings_are_one_id_in_every_role(normal, other, step):
    ids = [normal, other][::step]
    long = pd.DataFrame({"ranking": ids, "item": ["x", "y"], "rank": [1, 2], "site": ids, "who": ids})
    data = Rankings.from_long(long, groups="site", context="who")
    assert data.ids.tolist() == data.contexts.tolist() == data.groups["site"].tolist() == [normal]

    pairs = pd.DataFrame({"left": ids, "right": "z", "winner": ids[::-1]})
    assert Rankings.from_pairs(pairs).to_orderings() == [[normal, "z"]] * 2
    assert Rankings.from_best_worst(pairs, ["left", "right"], "winner", None).to_orderings() == [[normal, "z"]] * 2
    parts = [Rankings.from_orderings([[name, "z"]], groups={"site": [name]}) for name in ids]
    joined = Rankings.concat(parts)
    assert (joined.to_orderings(), joined.groups["site"].tolist()) == ([[normal, "z"]] * 2, [normal] * 2)


@pytest.mark.parametrize(("normal", "other"), SPELLINGS)
def test_feature_tables_match_any_spelling(normal, other):
    features = pd.DataFrame({"size": [1.0, 2.0]}, [other, "z"])
    data = Rankings.from_orderings([[normal, "z"]], context=[normal], item_features=features, context_features=features)
    assert data.to_long()[["item_size", "context_size"]].values.tolist() == [[1, 1], [2, 1]]


def test_spellings_of_a_level_are_one_level():
    table = pd.DataFrame({"ranking": 0, "item": list("xyz"), "rank": [1, 2, 3], "brand": ["a b", "a\u00a0b ", "c"]})
    assert Rankings.from_long(table, dyad_features=["brand"]).dyad_features["brand"].tolist() == ["a b", "a b", "c"]
    data = Rankings.from_long(table.assign(brand=["Ab", "ab", "c"]), dyad_features=["brand"])
    with pytest.raises(bd.DataError, match="only in case"):
        bd.Model(
            Rankings.concat([data, Rankings.from_long(data.to_long().assign(rank=[3, 2, 1]), dyad_features=["brand"])]),
            bd.Linear(),
        )


@pytest.mark.parametrize("twins", [["Tea", "tea"], [12, "12"], ["Jr", "Jr."]])
def test_case_and_type_twins_are_distinct_only_if_declared(twins):
    orderings = [[name, "z"] for name in twins]
    with pytest.raises(bd.DataError, match="items="):
        Rankings.from_orderings(orderings, unranked="omit")
    with pytest.raises(bd.DataError, match="differ only in case"):
        Rankings.concat([Rankings.from_orderings([ordering]) for ordering in orderings])
    with pytest.raises(bd.DataError, match="category"):
        Rankings.from_orderings([["x", "y"]] * 2, groups={"site": twins})
    data = Rankings.from_orderings(
        orderings, unranked="omit", items=[*twins, "z"], groups={"site": pd.Categorical(twins)}
    )
    assert data.groups["site"].tolist() == twins
    assert (
        Rankings.concat([data, Rankings.from_orderings([["z", "new"]], groups={"site": ["s"]})]).to_orderings()[:2]
        == orderings
    )


def test_expansion_weights_need_a_type():
    orderings, weights = [["x", "y"], ["y", "x"]], [1500.5, 499.5]
    with pytest.raises(bd.DataError, match='weight_type="sampling"'):
        Rankings.from_orderings(orderings, weight=weights)
    sampling = Rankings.from_orderings(orderings, weight=weights, weight_type="sampling")
    np.testing.assert_allclose(sampling.weights, [1.5005, 0.4995])
    assert Rankings.from_orderings(orderings, weight=weights, weight_type="frequency").weights.tolist() == weights


def test_answers_that_are_both_names_and_letters_need_a_type():
    table = pd.DataFrame({"first": ["B"], "second": ["A"], "best": ["A"], "worst": ["B"]})
    with pytest.raises(bd.DataError, match="answers="):
        Rankings.from_best_worst(table, ["first", "second"])
    for answers, expected in (("names", ["A", "B"]), ("positions", ["B", "A"])):
        assert Rankings.from_best_worst(table, ["first", "second"], answers=answers).to_orderings() == [expected]


def test_a_misspelt_none_option_is_refused():
    table = pd.DataFrame({"task": 0, "item": ["x", "None of these"], "chosen": [0, 1]})
    with pytest.raises(bd.DataError, match="'None of these'"):
        Rankings.from_choices(table, "task", "item", none="none")
