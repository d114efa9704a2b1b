"""Priors by feature name, in the features' own units, and with vectors of parameters."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

import bayesdyad as bd
from tests.cases import featured

DATA = featured()
DRAWS = 4000


def prior_of(utility):
    return bd.Model(DATA, utility).sample_prior(DRAWS, random_seed=0)


def coefficients(utility):
    [table] = prior_of(utility).posterior.tables()
    return pd.DataFrame(table.values[0], columns=table.coords["beta_feature"])


def follows(draws, law):
    return stats.kstest(draws, law.cdf).pvalue > 0.001


def test_each_feature_gets_its_own_prior():
    prior = {"offer": pm.LogNormal.dist(0, 0.5), "price": pm.Normal.dist(-2, 0.1)}
    own = coefficients(bd.Linear(prior=prior, scale=0.3, units="own"))
    assert own.columns.tolist() == ["price", "brand=x", "brand=y", "offer"]
    assert follows(own["price"], stats.norm(-2, 0.1))
    assert follows(own["offer"], stats.lognorm(0.5))
    assert follows(own["brand=x"] - own["brand=y"], stats.norm(0, 0.3 * np.sqrt(2)))
    standardised = coefficients(bd.Linear(prior=prior))
    assert follows(standardised["price"] * DATA.item_features["price"].std(ddof=0), stats.norm(-2, 0.1))


@pytest.mark.parametrize(
    ("options", "law"),
    [
        ({"scale": 0.2}, stats.norm(0, 0.2)),
        ({"prior": pm.HalfNormal.dist(0.2)}, stats.halfnorm(0, 0.2)),
        ({"prior": pm.LogNormal.dist(0, 0.5)}, stats.lognorm(0.5)),
        ({"prior": bd.priors.Normal(0.2)}, stats.norm(0, 0.2)),
        pytest.param(
            {"prior": lambda name, shape: pm.Gamma(name, 3, 2, shape=shape)},
            stats.gamma(3, scale=0.5),
            marks=pytest.mark.slow,
        ),
    ],
)
def test_one_prior_for_features_with_different_units(options, law):
    draws = coefficients(bd.Linear(["price", "offer"], units="own", **options))
    assert follows(draws["price"], law)
    assert follows(draws["offer"], law)


def test_a_category_in_its_own_units_has_an_effect_for_each_level():
    draws = coefficients(bd.Linear(["brand"], prior={"brand": pm.Normal.dist(1, 0.1)}, units="own"))
    assert follows(draws["brand=y"] - draws["brand=x"], stats.norm(0, 0.1 * np.sqrt(2)))
    np.testing.assert_allclose(draws.sum(axis=1), 0, atol=1e-12)


@pytest.mark.parametrize("who", [0, 99], ids=["known", "new"])
def test_varying_slopes_in_their_own_units(who):
    prior = {"price": pm.HalfNormal.dist(0.2)}
    fit = prior_of(bd.Varying("who", ["price", "brand"], prior=prior, scale=0.5, units="own"))
    items = pd.DataFrame({"price": [1.0, 2.0, 1.0], "brand": list("xxy")}, ["base", "dearer", "other"])
    utility = fit.utility(pd.DataFrame({"who": [who]}), items).squeeze().to_pandas()
    assert follows(utility["dearer"] - utility["base"], stats.halfnorm(0, 0.2))
    assert follows(utility["other"] - utility["base"], stats.norm(0, 0.5 * np.sqrt(2)))


@pytest.mark.filterwarnings("ignore::bayesdyad.errors.ConvergenceWarning")
@pytest.mark.parametrize("method", ["map", "laplace"])
def test_a_change_of_units_changes_nothing_else(method):
    def utilities(unit):
        items = DATA.item_features.assign(price=DATA.item_features["price"] * unit)
        data = replace(DATA, item_features=items, dyad_features=DATA.dyad_features * unit)
        prior = {"price": pm.LogNormal.dist(np.log(0.1 / unit), 0.5), "offer": pm.StudentT.dist(4, sigma=0.1 / unit)}
        linear = bd.Linear(["price", "offer"], prior=prior, units="own")
        varying = bd.Varying("who", ["offer"], scale=0.3 / unit, units="own")
        return bd.Model(data, linear + varying).fit(method, 10, 1, random_seed=0).utility(dyads=data)

    np.testing.assert_allclose(utilities(1000.0), utilities(1.0), atol=1e-5)


@pytest.mark.parametrize("units", ["standardised", "own"])
def test_a_vector_of_parameters_is_refused(units):
    prior = pm.Normal.dist(pd.Series({"offer": -2.0, "price": 0.0}), 0.01)
    with pytest.raises(bd.ModelError, match="by name"):
        bd.Model(DATA, bd.Linear(["price", "offer"], prior=prior, units=units))
    with pytest.raises(bd.ModelError, match=r"has shape \(3,\)"):
        bd.Model(DATA, bd.Linear(["price", "offer"], prior=pm.Normal.dist([0, 1, 2]), units=units))


def test_a_model_prints_the_prior_as_it_was_written():
    model = bd.Model(DATA, bd.Linear(["price", "offer"], prior=pm.Normal.dist(-0.05, 0.02), units="own"))
    assert "Normal(-0.05, 0.02), in own units" in repr(model)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: bd.Linear(prior={"prize": pm.Normal.dist()}), "Did you mean 'price'"),
        (lambda: bd.Varying("who", ["offer"], prior={"price": pm.Normal.dist()}), "does not fit"),
        (lambda: bd.Items(prior={"a": pm.Normal.dist()}), "Only Linear and Varying"),
        (lambda: bd.Linear(units="own"), "neither is given"),
        (lambda: bd.Linear(prior={"price": 1.0}), "must be an unnamed PyMC distribution"),
    ],
)
def test_refusals(make, message):
    with pytest.raises(bd.ModelError, match=message):
        bd.Model(DATA, make())
