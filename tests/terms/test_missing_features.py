"""A missing number is the feature's mean, with an indicator."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest

import bayesdyad as bd
from tests.cases import featured

SIDES = {"context_features": ["age"], "item_features": ["price"], "dyad_features": ["offer"], "groups": "who"}


@pytest.fixture(scope="module")
def table():
    table = featured(count=80).to_long()
    table.loc[table["ranking"] % 7 == 0, "age"] = np.nan
    table.loc[table["item"] == "c", "price"] = np.nan
    table.loc[::5, "offer"] = np.nan
    return table


def test_the_estimate_equals_that_of_explicit_columns(table):
    explicit = table.assign(is_missing=table["offer"].isna(), offer=table["offer"].fillna(table["offer"].mean()))
    expected = bd.Model(bd.Rankings.from_long(explicit, dyad_features=["offer", "is_missing"]), bd.Linear()).fit("mle")
    fit = bd.Model(bd.Rankings.from_long(table, dyad_features=["offer"]), bd.Linear()).fit("mle")
    assert fit.summary().index.tolist() == ["beta[offer]", "beta[offer=missing]"]
    np.testing.assert_allclose(fit.summary(), expected.summary(), rtol=1e-4)
    np.testing.assert_allclose(fit.top_k_probabilities(), expected.top_k_probabilities(), atol=1e-6)


@pytest.mark.parametrize(
    "utility", [bd.Bilinear(), bd.Kernel(inducing=4), bd.Neural(2), bd.Varying("who", ["offer"])], ids=repr
)
def test_every_ranking_is_kept_and_saved(table, utility, tmp_path):
    data = bd.Rankings.from_long(table, **SIDES)
    fit = bd.Model(data, utility).sample_prior(10, random_seed=0)
    fit.save(tmp_path / "fit.nc")
    assert len(data) == 80
    assert bd.load(tmp_path / "fit.nc").score(data)["log_likelihood"] == fit.score(data)["log_likelihood"] > -np.inf


def test_only_a_model_whose_source_had_missing_values_predicts_for_them(table):
    data = bd.Rankings.from_long(table, **SIDES)
    is_complete = data.context_features["age"].notna().to_numpy()
    fold = bd.Model(data[is_complete], bd.Bilinear(["age", "price"])).sample_prior(5, random_seed=0)
    ages = pd.DataFrame({"age": [np.nan, data.context_features["age"].mean()]}, ["missing", "mean"])
    np.testing.assert_allclose(*fold.utility(ages).transpose("context", ...), atol=1e-12)
    complete = bd.Model(featured(), bd.Bilinear(["age", "price"])).sample_prior(5, random_seed=0)
    with pytest.raises(bd.DataError, match="'age' has a missing value"):
        complete.utility(ages)


def test_uses_that_have_no_indicator_are_refused(table):
    data = bd.Rankings.from_long(table, **SIDES)
    for utility in (bd.Items() + bd.Offset("offer"), bd.Varying("who", ["offer"], signs={"offer": -1}), "price:age"):
        with pytest.raises(bd.BayesDyadError, match="missing"):
            bd.Model(data, utility).fit("map")
    with pm.Model():
        dyads = bd.Dyads(data)
        with pytest.raises(bd.DataError, match="fill="):
            dyads["offer"]
        np.testing.assert_array_equal(dyads.feature("offer", fill=2).get_value(), data.dyad_features["offer"].fillna(2))


def test_categories_that_differ_only_in_case_are_refused(table):
    data = bd.Rankings.from_long(table.assign(brand=table["item"].replace({"a": "B"})), dyad_features=["brand"])
    with pytest.raises(bd.DataError, match="differ only in case"):
        bd.Model(data, bd.Linear()).fit("map")
