"""Inputs that other packages have been reported to misread, each with its right result."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest

import bayesdyad as bd
from bayesdyad import Rankings
from tests import oracles

ignore_data_warnings = pytest.mark.filterwarnings("ignore::bayesdyad.errors.DataWarning")


def subsets(orderings, **options):
    return Rankings.from_orderings(orderings, unranked="omit", **options)


def equal_worths(items):
    return bd.Model(Rankings.from_orderings([list(np.roll(items, k)) for k in range(len(items))]), bd.Items()).fit(
        "mle"
    )


def test_two_groups_that_never_meet():
    with pytest.warns(bd.DataWarning, match=r"\['A', 'B'\]; \['C', 'D'\]. Only the prior links them"):
        model = bd.Model(subsets(map(list, ["AB", "BA", "CD", "DC"])), bd.Items())
    contrasts = model.fit("laplace", random_seed=0).contrasts("A").loc["all", "sd"]
    assert contrasts["C"] > contrasts["B"]
    with pytest.raises(bd.FitError, match="'C', 'D'"):
        model.fit("mle")


def test_an_unbeaten_item():
    with pytest.warns(bd.DataWarning, match="Never beaten.*'A'"):
        model = bd.Model(subsets([["A", "B"]] * 3), bd.Items())
    for method in ("map", "laplace"):
        row = model.fit(method, random_seed=0).summary().loc["worth[A]"]
        assert np.isfinite(row[["mean", "sd"]]).all()
        assert np.isnan(row["lower"]) == (method == "map")
        assert 0 < row["mean"] < 3
    with pytest.raises(bd.FitError, match="'A' never beaten"):
        model.fit("mle")


def test_an_item_declared_but_never_ranked():
    with pytest.warns(bd.DataWarning, match="Never ranked.*'Z'"):
        model = bd.Model(subsets([["A", "B"], ["B", "A"]] * 30, items=list("ABZ")), bd.Items(scale=2))
    fit = model.fit("laplace", random_seed=0)
    with pytest.warns(bd.DataWarning, match="prior alone: 'Z'"):
        board = fit.utility_ranks().loc["all"]
    assert board.loc["Z", ["lower", "upper", "rankings"]].tolist() == [1, 3, 0]


def test_an_item_only_in_the_test_fold():
    fit = bd.Model(subsets([["A", "B"], ["B", "A"]]), bd.Items()).fit("map")
    with pytest.warns(bd.DataWarning, match="prior alone: 'Z'"):
        assert fit.score(subsets([["Z", "A"]]))["log_likelihood"] == pytest.approx(np.log(0.5))


def test_worths_three_two_one():
    assert np.exp(
        pm.logp(bd.PlackettLuce.dist(np.log([3, 2, 1])), [0, 1, 2]).eval(mode="FAST_COMPILE")
    ) == pytest.approx(1 / 3)


def test_two_of_four_is_top_k_or_a_subset_as_the_caller_says(tmp_path):
    (tmp_path / "a.soi").write_text("# NUMBER ALTERNATIVES: 4\n1: 1,2\n")
    for unranked, probability in (("below", 1 / 12), ("omit", 1 / 2)):
        score = equal_worths(list("1234")).score(bd.read(tmp_path / "a.soi", unranked=unranked))
        assert np.exp(score["log_likelihood"]) == pytest.approx(probability)
    with pytest.raises(bd.DataError, match=r'unranked="below".*unranked="omit"'):
        bd.read(tmp_path / "a.soi")


def test_ties_of_two_and_four_but_not_three():
    data = Rankings.from_orderings([[{"a", "b"}, "c", "d"], [set("abcd")], list("dcba"), list("acbd")])
    fit = bd.Model(data, bd.Items()).fit("mle")
    assert np.isfinite(fit.summary().loc[["tie[2]", "tie[4]"], ["mean", "sd"]]).all(axis=None)
    with pytest.raises(bd.ModelError, match=r"size 3.*tie_sizes=\[2, 3, 4\]"):
        fit.score(Rankings.from_orderings([[set("abc"), "d"]]))


@pytest.mark.parametrize("ranks", [[1, 1, 2, 3], [1, 1, 3, 4], [2, 2, 3, 4], [1.5, 1.5, 3, 4]])
def test_every_way_to_number_a_tie(ranks):
    assert Rankings.from_wide([ranks]).to_orderings() == [[{0, 1}, 2, 3]]


def test_only_the_first_and_last_rank():
    wide = pd.DataFrame([[5, None, 1, None, None]], columns=list("abcde"))
    assert Rankings.from_wide(wide, unranked="omit").to_orderings() == [["c", "a"]]
    with pytest.raises(bd.DataError, match="best-worst"):
        Rankings.from_wide(wide, unranked="below")


def test_a_ranking_of_one_item():
    data = subsets([["a", "b"], ["b", "a"], ["a"]])
    assert (len(data), data.describe().uninformative.tolist()) == (3, [2])
    with pytest.warns(bd.DataWarning, match="1 ranking.*uninformative"):
        assert bd.Model(data, bd.Items()).fit("mle").score(data)["log_likelihood"] == pytest.approx(2 * np.log(0.5))


def test_a_last_tie_that_holds_the_unranked(tmp_path):
    (tmp_path / "a.toc").write_text("# NUMBER ALTERNATIVES: 4\n2: 3,{1,2,4}\n")
    assert bd.read(tmp_path / "a.toc").tie_sizes == (3,)
    assert repr(bd.read(tmp_path / "a.toc", unranked="below").to_orderings()) == repr([["3", bd.Unordered("124")]])


def test_weights():
    orderings = [["a", "b"], ["b", "a"], ["b", "a"]]
    fit = bd.Model(subsets(orderings, weight=[0.3, 1, 0]), bd.Items()).fit("mle")
    assert fit.contrasts("b").loc[("all", "a"), "mean"] == pytest.approx(np.log(0.3))
    with pytest.raises(bd.DataError, match=r"-1.0 in row 2"):
        subsets(orderings, weight=[0.3, 1, -1])


def test_a_context_feature_as_a_main_effect():
    with pytest.raises(bd.ModelError, match=r"'income' cancels.*Bilinear"):
        bd.Model(bd.datasets.load_travel_mode(), bd.Linear(["cost", "income"]))


@ignore_data_warnings
def test_rankings_of_unequal_size():
    orderings = [[0, 3, 1, 2], [2, 4, 0], [4, 1, 0, 3, 2]]
    fit = bd.Model(subsets(orderings), bd.Items()).fit("map")
    expected = sum(oracles.ordering_logp(fit.utility().values.ravel(), ordering) for ordering in orderings)
    assert fit.score(fit.data)["log_likelihood"] == pytest.approx(expected)


def test_huge_utilities():
    utility = pt.dvector()
    logp = pm.logp(bd.PlackettLuce.dist(utility), [0, 1])
    at = {utility: [1000.0, 999.0]}
    assert logp.eval(at, mode="FAST_COMPILE") == pytest.approx(-0.3133, abs=1e-4)
    np.testing.assert_allclose(pt.grad(logp, utility).eval(at, mode="FAST_COMPILE"), [0.26894, -0.26894], atol=1e-5)


def test_an_unknown_winner():
    with pytest.raises(bd.DataError, match="'forfeit' in row 1"):
        Rankings.from_pairs(pd.DataFrame({"left": "a", "right": "b", "winner": ["left", "forfeit"]}))


def test_the_same_item_twice():
    with pytest.raises(bd.DataError, match="'a' appears twice"):
        subsets([["a", "b", "a"]])


@pytest.mark.parametrize(
    "content", ["ranking,item,rank\n1,NA,1\n1,None,2\n1,007,3\n1,1.0,4\n", "NA,None,007,1.0\n1,2,3,4\n"]
)
def test_names_that_look_like_other_things(tmp_path, content):
    (tmp_path / "a.csv").write_text(content)
    assert bd.read(tmp_path / "a.csv").to_orderings() == [["NA", "None", "007", "1.0"]]


def test_misspelt_and_unused_arguments(tmp_path):
    with pytest.raises(TypeError, match="weights"):
        Rankings.from_orderings([["a", "b"]], weights=[1])
    with pytest.raises(bd.DataError, match="Did you mean 'unranked'"):
        bd.read(tmp_path / "a.csv", unrankd="omit")
    with pytest.raises(bd.ModelError, match="tune="):
        bd.Model(subsets([["a", "b"], ["b", "a"]]), bd.Items()).fit("map", tune=100)
