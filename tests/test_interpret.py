"""Average effects against probabilities worked out by hand."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax

import bayesdyad as bd
from bayesdyad.interpret import avg_comparisons, avg_predictions, avg_slopes, counterfactual


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"ranking": np.repeat(range(60), 3), "item": list("xyz") * 60, "size": [1.0, 2, 4] * 60})
    table["age"] = np.repeat(rng.uniform(20, 70, 60), 3)
    table["n"] = np.repeat(rng.integers(1, 4, 60), 3)
    table["site"] = np.repeat(["north", "south"], 90)
    table["price"] = rng.uniform(1, 5, 180)
    table["brand"] = rng.choice(["own", "posh"], 180)
    table["score"] = rng.gumbel(size=180) - 0.5 * table["price"] + 0.3 * table["size"]
    features = {"context_features": ["age"], "item_features": ["size"], "dyad_features": ["price", "brand"]}
    return bd.Rankings.from_long(table, score="score", weight="n", groups="site", **features)


@pytest.fixture(scope="module")
def fit(data):
    return bd.Model(data, "0 + price + brand + size + age:size").fit("mle")


def utilities(fit, **changes):
    table = fit.data.to_long().sort_values(["ranking", "item"]).assign(**changes)
    beta = fit.summary()["mean"]
    utility = beta["beta[price]"] * table["price"] + 2 * beta["beta[brand=posh]"] * (table["brand"] == "posh")
    return (
        (utility + (beta["beta[size]"] + beta["derived[age:size]"] * table["age"]) * table["size"])
        .to_numpy()
        .reshape(-1, 3)
    )


def own_chances(fit, k=1, **changes):
    """Of three items, the top two are those that are not last."""
    worths = np.exp(utilities(fit))
    own = np.exp(utilities(fit, **changes))
    a, b = np.roll(worths, 1, axis=1), np.roll(worths, 2, axis=1)
    if k == 1:
        return own / (own + a + b)
    return 1 - (a * b / (own + b) + b * a / (own + a)) / (own + a + b)


def mean(fit, values):
    return np.average(values, axis=0, weights=fit.data.weights)


@pytest.mark.parametrize("k", [1, 2])
def test_one_option_changes_at_a_time(fit, k):
    found = avg_comparisons(fit, {"price": 0.5, "brand": None, "size": [1, 3]}, "item", k=k)
    expected = [
        own_chances(fit, k, price=lambda d: d.price + 0.5) - own_chances(fit, k),
        own_chances(fit, k, brand="posh") - own_chances(fit, k, brand="own"),
        own_chances(fit, k, size=3) - own_chances(fit, k, size=1),
    ]
    np.testing.assert_allclose(found["estimate"], np.ravel([mean(fit, own) for own in expected]), atol=1e-7)
    assert found["contrast"].unique().tolist() == ["+0.5", "posh - own", "3 - 1"]


def test_a_context_feature_changes_for_the_whole_set(fit):
    found = avg_comparisons(fit, {"age": [30, 60]}, comparison="ratio")
    old, young = (mean(fit, softmax(utilities(fit, age=age), axis=1)) for age in (60, 30))
    np.testing.assert_allclose(found["estimate"], old / young)
    assert found["item"].tolist() == list("xyz")


def test_a_slope_is_the_logits(fit):
    chances = own_chances(fit)
    slopes = fit.summary().loc["beta[price]", "mean"] * (chances * (1 - chances)).mean(axis=1)
    expected = [np.average(slopes[rows], weights=fit.data.weights[rows]) for rows in (slice(30), slice(30, None))]
    np.testing.assert_allclose(avg_slopes(fit, "price", "site")["estimate"], expected, rtol=1e-4)


def test_predictions_and_their_plot(fit):
    np.testing.assert_allclose(avg_predictions(fit)["estimate"], mean(fit, own_chances(fit)))
    table = avg_predictions(fit, {"price": [1, 2, 3]})
    expected = [mean(fit, own_chances(fit, price=price)).mean() for price in (1, 2, 3)]
    np.testing.assert_allclose(bd.plots.effects(table).lines[0].get_xydata(), np.c_[[1, 2, 3], expected])
    effects = avg_comparisons(fit)
    np.testing.assert_allclose(bd.plots.effects(effects).lines[0].get_xdata(), effects["estimate"])


def test_the_interval_is_that_of_the_draws_and_a_tie_is_no_win():
    games = pd.DataFrame(
        {"left": list("ab") * 20, "right": list("ba") * 20, "winner": ["left", "left", "tie", "right"] * 10}
    )
    data = bd.Rankings.from_pairs(games, advantage=True)
    fit = bd.Model(data, bd.Linear(scale=1), bd.GradedPairsFamily([1])).fit("laplace", 100, random_seed=0)
    beta, cutpoint = (fit.idata.posterior[name].to_numpy().ravel() for name in ("beta", "cutpoint"))
    wins = (expit(-cutpoint) + expit(beta - cutpoint)) / 2
    row = avg_predictions(fit, {"advantage": [1]}, ci_prob=0.8).iloc[0]
    np.testing.assert_allclose([row.estimate, row.lower, row.upper], [wins.mean(), *np.quantile(wins, [0.1, 0.9])])


def test_sampled_options_widen_the_interval(fit, monkeypatch):
    whole = avg_comparisons(fit, "price").iloc[0]
    monkeypatch.setattr(counterfactual, "_TIME_BUDGET_SECONDS", 0)
    sampled = avg_comparisons(fit, "price").iloc[0]
    error = np.sqrt(sampled.sd**2 - whole.sd**2)
    assert 0 < abs(sampled.estimate - whole.estimate) < 4 * error


@pytest.mark.parametrize("model", ["people", "mixture", "kernel"])
@pytest.mark.filterwarnings("ignore::bayesdyad.ConvergenceWarning")
def test_other_models_agree_with_their_own_predictions(data, model):
    utility = {"people": "(size | site)", "mixture": "size", "kernel": bd.Kernel(inducing=5)}[model]
    model = bd.Mixture(bd.Model(data, utility), 2) if model == "mixture" else bd.Model(data, utility)
    fit = model.fit("map", random_seed=0)
    sets = data.to_long()
    chances = fit.top_k_probabilities(dyads=sets.assign(size=sets["size"].where(sets["item"] != "y", 3.0)))
    found = avg_predictions(fit, {"size": [3]}, "item").set_index("item")
    assert found["estimate"]["y"] == pytest.approx(mean(fit, chances.sel(item="y")))


def test_refusals(fit):
    with pytest.raises(bd.ModelError, match="Did you mean 'price'"):
        avg_slopes(fit, "prise")
    with pytest.raises(bd.DataError, match="has the levels"):
        avg_predictions(fit, {"brand": ["cheap"]})


def test_a_prediction_far_outside_the_data_warns(fit):
    sets = fit.data[:2].to_long()
    fit.predict(dyads=sets.assign(price=sets["price"] + 2))
    for predict in (
        lambda: fit.predict(dyads=sets.assign(price=100 * sets["price"])),
        lambda: avg_predictions(fit, {"price": [300]}),
        lambda: bd.market.shares(fit, pd.DataFrame({"price": [300, 2], "brand": "own", "size": 2})),
    ):
        with pytest.warns(bd.DataWarning, match="far outside the data: 'price' is"):
            predict()


def test_one_stray_tie_is_pointed_out():
    data = bd.Rankings.from_orderings([list("abc"), list("cba")] * 20 + [[{"a", "b"}, "c"]])
    with pytest.warns(bd.DataWarning, match="40 have a tie"):
        bd.Model(data, "1")
    assert bd.Model(data, "1", bd.PlackettLuceFamily()).family.tie_sizes == (2,)


def test_steps_have_no_slope_and_a_number_made_a_category_has_levels(data):
    fit = bd.Model(data, "0 + I(price > 3) + C(size)").fit("map")
    with pytest.raises(bd.ModelError, match="steps"):
        avg_slopes(fit, "price")
    assert avg_slopes(fit, "size")["contrast"].tolist() == ["2 - 1", "4 - 1"]
