"""Formulas against the same models written by hand."""

import numpy as np
import pandas as pd
import pytest
from scipy.interpolate import BSpline

import bayesdyad as bd
from bayesdyad.elicit.pool import Pool

FEATURES = {"context_features": ["age", "region"], "dyad_features": ["price", "brand", "pack size"], "groups": "who"}


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"ranking": np.repeat(range(300), 3), "item": list("xyz") * 300})
    table["who"] = table["ranking"] // 10
    table["age"] = np.repeat(rng.uniform(20, 70, 300), 3)
    table["region"] = np.repeat(rng.choice(["east", "west"], 300), 3)
    table["price"] = rng.uniform(1, 5, 900)
    table["pack size"] = rng.choice([1, 2, 4], 900)
    table["brand"] = rng.choice(["own", "posh"], 900)
    utility = -np.log(table["price"]) + np.sin(table["age"] / 10) * (table["brand"] == "posh") + rng.gumbel(size=900)
    return table.assign(rank=utility.groupby(table["ranking"]).rank(ascending=False))


@pytest.fixture(scope="module")
def data(table):
    return bd.Rankings.from_long(table, **FEATURES)


@pytest.mark.parametrize(
    ("formula", "terms"),
    [
        ("1", "Items()"),
        ("rank ~ price + brand", "Items() + Linear(features=['price', 'brand'])"),
        ("0 + (price + brand) ** 2", "Linear(features=['price', 'brand']) + Derived('price:brand')"),
        ("price - 1", "Linear(features=['price'])"),
        ("0 + item + offset(price)", "Items() + Offset(feature='price')"),
        ("0 + price + (price | who)", "Linear(features=['price']) + Varying(by='who', features=['price'])"),
        ("(1 | who)", "Items() + Varying(by='who', features=[], ids=True)"),
        ("(1 + price | who)", "Items() + Varying(by='who', features=['price'], ids=True, correlated=True)"),
        ("(0 + price + `pack size` || who)", "Items() + Varying(by='who', features=['price', 'pack size'])"),
        ("0 + (1 | item) + (1 | brand)", "Items() + Category(feature='brand')"),
    ],
)
def test_the_terms(data, formula, terms):
    assert repr(bd.Model(data, formula).utility) == terms


def splines(age, training):
    knots = np.r_[[training.min()] * 4, training.median(), [training.max()] * 4]
    return BSpline.design_matrix(age.clip(knots[0], knots[-1]), knots, 3).toarray()[:, 1:]


BY_HAND = {
    "log(price) + I(price ** 2 / `pack size`)": lambda d, _: np.c_[np.log(d.price), d.price**2 / d["pack size"]],
    "bs(age, 4):brand": lambda d, training: splines(d.age, training.age) * (d[["brand"]] == "posh").to_numpy(),
    "price:region": lambda d, _: pd.get_dummies(d.region).mul(d.price, axis=0),
    "np.sqrt(price) + np.sqrt(price):region": lambda d, _: np.c_[d.price**0.5, d.price**0.5 * (d.region == "west")],
    "scale(age):item": lambda d, training: pd.get_dummies(d["item"])[["y", "z"]].mul(
        d.age - training.age.mean(), axis=0
    ),
    "poly(price, 2) + C(`pack size`)": lambda d, _: np.c_[
        d.price, d.price**2, d["pack size"] == 2, d["pack size"] == 4
    ],
    "I((price > 2) & (brand == 'own'))": lambda d, _: 1.0 * ((d.price > 2) & (d.brand == "own")),
}


@pytest.mark.parametrize("formula", BY_HAND)
def test_new_data_and_a_saved_fit_get_the_training_transforms(table, data, formula, tmp_path):
    by_hand = bd.Linear(feature_map=lambda dyads: BY_HAND[formula](dyads, table))
    expected = bd.Model(data, by_hand).fit("mle")
    bd.Model(data, f"0 + {formula}").fit("mle").save(tmp_path / "fit.nc")
    new = table[:30].drop(columns="rank").assign(age=lambda d: d.age + 20, price=lambda d: d.price / 2)
    found, wanted = (fit.rank_marginals(dyads=new) for fit in (bd.load(tmp_path / "fit.nc"), expected))
    np.testing.assert_allclose(found, wanted, atol=1e-6)


def test_counts_are_repeats(table):
    counts = 1 + 4 * (table["age"] > 60)
    counted = bd.Rankings.from_long(table.assign(n=counts), weight="n", **FEATURES)
    copies = [table[counts > n].assign(ranking=lambda d, n=n: d.ranking + 1000 * n) for n in range(5)]
    repeated = bd.Rankings.from_long(pd.concat(copies), **FEATURES)
    found, expected = (bd.Model(own, "cr(age, 3):brand").fit("mle").summary() for own in (counted, repeated))
    pd.testing.assert_frame_equal(found, expected, atol=1e-6)


@pytest.mark.parametrize("method", ["map", "laplace", pytest.param("nuts", marks=pytest.mark.slow)])
def test_a_formula_works_with_the_other_tools(data, method):
    formula = "log(price) + bs(age, 4):brand"
    fit = bd.Model(data, formula).fit(method, random_seed=0, progressbar=False)
    row = fit.summary().loc["derived[log(price)]"]
    assert abs(row["mean"] + 1) < 3 * row["sd"]
    assert not bd.checks.predictive(fit, draws=200, random_seed=0).flagged
    assert len(bd.suggest(fit, 2, random_seed=0)) == 2


def test_estimators_loops_and_folds_take_formulas(data, rng):
    assert len(bd.cross_validate(data, "log(price)", cv=bd.RankingSplit(2, random_seed=0), method="map")) == 2
    x = pd.DataFrame({"age": rng.uniform(-2, 2, 200)})
    ranks = pd.DataFrame(np.where(x.abs().to_numpy() + rng.normal(0, 0.2, (200, 1)) > 1, [1, 2], [2, 1]))
    assert bd.LabelRanker("I(age ** 2):item").fit(x, ranks).score(x, ranks) > 0.7
    items = pd.DataFrame({"price": [1.0, 2, 4, 8]})
    loop = bd.Elicitation("0 + log(price)", items=items, budget=5, random_seed=0)
    while query := loop.ask():
        loop.tell(query, sorted(query.items))
    assert loop.standings().index.tolist() == [0, 1, 2, 3]


def test_the_none_option_has_no_price(table):
    chosen = table.assign(chosen=(table["rank"] == 1) & (table["price"] < 4))
    data = bd.Rankings.from_choices(chosen, "ranking", "item", "chosen", dyad_features=["price"], none="none")
    utility = bd.Model(data, "log(price)").fit("map").without("worth").utility(dyads=data[:5])
    assert np.ptp(utility.sel(item="none").to_numpy()) == 0


def test_what_cancels_is_explained(data):
    with pytest.warns(bd.DataWarning, match="'age'.*cancels"):
        assert repr(bd.Model(data, "0 + age * brand").utility) == "Linear(features=['brand']) + Derived('age:brand')"
    with pytest.raises(bd.ModelError, match=r"cancels.*log\(age\):item"):
        bd.Model(data, "price + log(age)")


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("prise", "Did you mean 'price'"),
        ("price +", "Cannot read"),
        ("price | age", "in brackets"),
        ("price:who", "is a group"),
        ("brand:(price | who)", "only be added"),
        ("log(brand)", "a number is needed"),
        ("log(price - 2)", "log.price - 2"),
        ("bs(price, 1)", "Cannot compute"),
        ("lag(price)", "no function"),
        ("I(price.mean())", "cannot compute"),
        ("I(price > 2 & age)", "in brackets"),
        ("price ^ 2", "For a square"),
        ("(1 | region/who)", "bracket of its own"),
        ("0", "no terms"),
    ],
)
def test_refusals(data, formula, message):
    with pytest.raises(bd.BayesDyadError, match=message):
        bd.Model(data, formula)


def test_a_stored_factor_is_checked_whenever_it_is_computed(data, tmp_path):
    fit = bd.Model(data, "log(price)").fit("map")
    marker = tmp_path / "ran"
    [[factor]] = fit.posterior.specification.components[-1].products
    object.__setattr__(factor, "text", f"open({str(marker)!r}, 'w')")
    with pytest.raises(bd.ModelError, match="no function 'open'"):
        fit.predict()
    assert not marker.exists()


def test_the_none_option_keeps_its_constant_its_blanks_and_a_slope_for_each_level():
    data = bd.datasets.simulate_conjoint(20, none=True, random_seed=0)
    fit = bd.Model(data, "0 + log(price) + weighting:brand + weighting:log(price)").fit("laplace", 10, random_seed=0)
    assert "beta[none]" in fit.summary().index
    assert len(fit.summary().filter(like="weighting:brand", axis=0)) == 3
    pool = Pool.offered(fit.set_builder, None, None, data[:1])
    found, expected = (
        fit.posterior.utilities(sets, np.arange(2)) for sets in (pool.unanswered(pool.whole(0)), data[:1])
    )
    np.testing.assert_allclose(np.sort(found), np.sort(expected))


def test_a_loop_keeps_every_column_of_an_interaction():
    loop = bd.Elicitation("region:item", pd.DataFrame({"region": list("abcdefgh")}), range(30), random_seed=0)
    assert len(loop.current_fit.summary().filter(like="derived[", axis=0)) == 7 * 29
