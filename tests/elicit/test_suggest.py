import numpy as np
import pandas as pd
import pytest

import bayesdyad as bd
from bayesdyad.elicit import STRATEGIES, Query
from tests.cases import CASES, featured


@pytest.fixture(scope="module")
def fit():
    """Items a to d are well known; e and f have met once."""
    known = [list("abcd"), list("bacd"), list("abdc"), list("acbd")] * 15
    data = bd.Rankings.from_orderings([*known, ["e", "b"], ["c", "f"], ["f", "e"]], unranked="omit")
    return bd.Model(data, bd.Items()).fit("laplace", random_seed=0)


def sets_in(table):
    return [frozenset(row) for row in table.filter(like="item_").to_numpy().tolist()]


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize(("size", "answer"), [(2, "ranking"), (3, "best"), (5, "ranking")])
def test_every_strategy_gives_distinct_questions(fit, strategy, size, answer):
    table = bd.suggest(fit, 4, size, strategy=strategy, answer=answer, k=2, random_seed=0)
    assert {len(items) for items in sets_in(table)} == {size}
    assert len(set(sets_in(table))) == 4
    assert (table[["score", "reducible", "irreducible"]] >= 0).all(axis=None)
    assert table.equals(bd.suggest(fit, 4, size, strategy=strategy, answer=answer, k=2, random_seed=0))


@pytest.mark.filterwarnings("ignore::bayesdyad.errors.BayesDyadWarning")
@pytest.mark.parametrize("case", [name for name in CASES if name not in ("custom priors", "ties")])
def test_every_term_can_suggest(case):
    prior = CASES[case]().sample_prior(64, random_seed=0)
    assert (bd.suggest(prior, 2, random_seed=0)["reducible"] > 0).all()


@pytest.mark.parametrize("strategy", ["auto", "information", "predictive"])
def test_asks_about_what_is_least_known(fit, strategy):
    assert all(items & {"e", "f"} for items in sets_in(bd.suggest(fit, 3, strategy=strategy, random_seed=0)))


def test_a_batch_spreads_over_what_is_unknown():
    data = bd.Rankings.from_orderings([["a", "b"]], items=list("abcdefghij"), unranked="omit")
    with pytest.warns(bd.DataWarning):
        fit = bd.Model(data, bd.Items(scale=2)).fit("laplace", random_seed=0)
    assert len(frozenset().union(*sets_in(bd.suggest(fit, 3, strategy="information", random_seed=0)))) == 6


def test_exclusions_costs_and_repeats(fit):
    first = bd.suggest(fit, 5, random_seed=0)
    assert not set(sets_in(first)) & set(sets_in(bd.suggest(fit, 10, exclude=first, random_seed=0)))
    with pytest.warns(bd.DataWarning, match="only 8 of n=15"):
        rest = sets_in(bd.suggest(fit, 15, exclude=["f", ("a", "e"), Query("all", ["c", "b"])], random_seed=0))
    assert not {frozenset("ae"), frozenset("bc"), frozenset("ef")} & set(rest)
    assert all("a" in items for items in sets_in(bd.suggest(fit, 5, exclude=lambda query: "a" not in query.items)))
    cost = dict.fromkeys("abcdf", 1.0) | {"e": 1e6}
    assert not any("e" in items for items in sets_in(bd.suggest(fit, 5, cost=cost, random_seed=0)))
    assert not {frozenset("eb"), frozenset("cf"), frozenset("ef")} & set(sets_in(bd.suggest(fit, 12, repeats=False)))


def test_a_fixed_respondent_or_a_free_choice():
    data = featured()
    fit = bd.Model(data, bd.Bilinear()).fit("laplace", random_seed=0)
    newcomer = pd.DataFrame({"age": [30], "region": ["n"]}, ["new"])
    assert set(bd.suggest(fit, 3, contexts=newcomer, items=list("abc"))["context"]) == {"new"}
    assert bd.suggest(fit, 8, targets=newcomer, random_seed=0)["context"].nunique() > 1
    by_person = bd.Model(data, bd.Items() + bd.Varying("who")).sample_prior(64, random_seed=0)
    assert set(bd.suggest(by_person, 8, random_seed=0)["context"]) <= set(range(5))


def test_a_huge_pool_is_never_listed():
    data = bd.Rankings.from_orderings([[0, 1]], items=range(3000), unranked="omit")
    with pytest.warns(bd.DataWarning):
        prior = bd.Model(data, bd.Items()).sample_prior(64, random_seed=0)
    assert len(set(sets_in(bd.suggest(prior, 3, 10, answer="best", random_seed=0)))) == 3


def test_a_strategy_of_ones_own(fit):
    table = bd.suggest(
        fit, 1, strategy=lambda found: [set(query.items) == {"a", "d"} for query in found.queries], random_seed=0
    )
    assert sets_in(table) == [{"a", "d"}]


def test_a_point_estimate_has_only_the_strategies_of_the_thesis(fit):
    point = bd.Model(fit.data, bd.Items()).fit("map")
    assert bd.suggest(point, 2)["reducible"].isna().all()
    with pytest.raises(bd.ModelError, match="point estimate"):
        bd.suggest(point, strategy="information")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n": 0}, "n="),
        ({"size": 7}, "needs 7 items"),
        ({"size": 21}, "at most 20"),
        ({"strategy": "entrpy"}, "Did you mean 'entropy'"),
        ({"strategy": lambda found: np.full(len(found), np.nan)}, "none of them NaN"),
        ({"k": 6}, "less than the 6 items"),
        ({"exclude": ["z"]}, "'z'"),
        ({"cost": {"a": 1}}, "no cost for"),
        ({"cost": lambda query: 0}, "above 0"),
    ],
)
def test_refusals(fit, options, message):
    with pytest.raises(bd.BayesDyadError, match=message):
        bd.suggest(fit, **options)
