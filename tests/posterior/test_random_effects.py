"""What a fit says of the population, in the features' own units."""

import numpy as np
import pandas as pd
import pytest

import bayesdyad as bd
from tests.surveys import FEATURES, QUIET, TRAITS, rankings_of, survey, survey_table, table_of

pytestmark = pytest.mark.filterwarnings("ignore::bayesdyad.errors.ConvergenceWarning")

EVERYTHING = bd.Varying(
    "person", FEATURES, correlated=True, signs={"x0": -1}, covariates=["age", "region"], weights="stands_for", scale=0.4
)


def slopes_of_strangers(fit, count, **traits):
    """Return (draw, person, slope) values, read from the utilities of items that have one feature each."""
    offer = pd.DataFrame(
        {"item": list("abc") * count, "x0": [0.0, 1.0, 0.0] * count, "x1": [0.0, 0.0, 1.0] * count, **traits}
    )
    offer["ranking"] = offer["person"] = 1000 + np.arange(3 * count) // 3
    [utility] = fit.utility(dyads=offer).sel(item=list("abc")).values
    return utility[..., 1:] - utility[..., :1]


def assert_mean(values, expected):
    """`values` is (draw, person, ...), and `expected` is (draw, ...)."""
    errors = values.std(axis=1) / np.sqrt(values.shape[1])
    assert (np.abs(values.mean(axis=1) - expected) < 4.5 * errors).all()


def test_the_moments_are_those_of_new_people_under_signs_covariates_and_weights():
    fit = bd.Model(survey(), EVERYTHING).sample_prior(3, random_seed=0)
    population = fit.population().isel(chain=0)
    slopes = slopes_of_strangers(fit, 3000)
    assert (slopes[..., 0] < 0).all()
    assert_mean(slopes, population["mean"].values)
    centred = slopes - population["mean"].values[:, None]
    spread = population["spread"].values
    covariance = population["correlation"].values * spread[:, None] * spread[..., None]
    assert_mean(centred[..., None] * centred[..., None, :], covariance)


def test_a_shift_is_the_change_for_a_unit_of_a_covariate():
    fit = bd.Model(survey(), EVERYTHING).sample_prior(3, random_seed=0)

    def linear_part(age, region):
        slopes = slopes_of_strangers(fit, 2, age=age, region=region)[:, 0]
        return np.column_stack([np.log(-slopes[:, 0]), slopes[:, 1]])

    [shift] = fit.population()["shift"]
    start = linear_part(30.0, "north")
    np.testing.assert_allclose(linear_part(40.0, "north") - start, 10 * shift.sel(covariate="age"))
    between = shift.sel(covariate="region=west") - shift.sel(covariate="region=north")
    np.testing.assert_allclose(linear_part(30.0, "west") - start, between)


def test_results_follow_the_units_of_features_and_covariates():
    table = survey_table()
    rescaled = table.assign(x0=100 * table["x0"] + 5, x1=table["x1"] / 4, age=12 * table["age"])
    first, second = (
        bd.Model(rankings_of(own, context_features=TRAITS), EVERYTHING).sample_prior(5, random_seed=0)
        for own in (table, rescaled)
    )
    factors = np.array([100, 1 / 4])
    np.testing.assert_allclose(second.individuals() * factors, first.individuals())
    for name in ("mean", "spread"):
        np.testing.assert_allclose(second.population()[name] * factors, first.population()[name])
    np.testing.assert_allclose(second.population()["correlation"], first.population()["correlation"])
    shifts = [fit.population()["shift"].sel(covariate="age") for fit in (first, second)]
    np.testing.assert_allclose(shifts[1] * 12 * [1, 1 / 4], shifts[0])


def test_individuals_are_the_slopes_of_the_utility_with_a_sites_included():
    data = survey()
    utility = bd.Varying("person", FEATURES, correlated=True) + bd.Varying("site", ["x1"])
    fit = bd.Model(data, utility).sample_prior(3, random_seed=0)
    table = survey_table()
    slopes = fit.individuals("person").sel(person=table["person"].to_numpy()).values
    expected = (slopes * table[FEATURES].to_numpy()).sum(axis=-1).reshape(1, 3, -1, 3)
    np.testing.assert_allclose(np.diff(fit.utility(dyads=data).sel(item=list("abc"))), np.diff(expected))
    with pytest.raises(bd.ModelError, match="several Varying terms"):
        fit.population()


def test_survey_weights_recover_the_population_and_leave_each_persons_evidence_alone(rng):
    # Half of the sample is from a tenth of the population.
    is_rare = np.arange(160) % 2 == 0
    weights = np.where(is_rare, 1.0, 9.0)
    slopes = rng.normal(np.where(is_rare, -1.0, 1.0), 0.5)
    table = table_of(slopes[:, None], 6, rng)
    table["stands_for"] = weights[table["person"]]
    table["stratum"] = np.where(is_rare, "rare", "common")[table["person"]]
    data = rankings_of(table, context_features=["stands_for", "stratum"])
    weighted, stratified = (
        bd.Model(data, bd.Varying("person", ["x0"], **option)).fit("laplace", 200, 2, **QUIET)
        for option in ({"weights": "stands_for"}, {"covariates": ["stratum"]})
    )
    for fit, expected in ((weighted, np.average(slopes, weights=weights)), (stratified, slopes.mean())):
        means = fit.population()["mean"]
        assert abs(means.mean() - expected) < 3 * means.std() < 0.35
    # Counting a person's answers nine times would make their interval a third as wide.
    ratios = weighted.individuals().std(["chain", "draw"]) / stratified.individuals().std(["chain", "draw"])
    for stratum in (is_rare, ~is_rare):
        assert ratios[stratum].mean() == pytest.approx(1, abs=0.15)
    np.testing.assert_allclose(weighted.individuals()["weight"], weights / weights.mean())


def test_without_the_term_the_means_that_it_fitted_stay():
    data = survey()
    fit = bd.Model(data, bd.Varying("person", FEATURES, correlated=True)).sample_prior(3, random_seed=0)
    np.testing.assert_allclose(slopes_of_strangers(fit.without("by_person"), 2)[:, 0], fit.population()["mean"][0])
    with pytest.raises(bd.ModelError, match="would have no effect"):
        bd.Model(data, EVERYTHING).sample_prior(3).without("by_person")


def test_a_true_model_passes_the_check_of_stages_and_people_who_tire_do_not(rng):
    table = table_of(rng.normal(1.5, 1, (300, 2)), 1, rng, items=5)
    tired = table.copy()
    is_late = tired["rank"] > 1
    tired.loc[is_late, "rank"] = 1 + tired[is_late].groupby("ranking").cumcount().add(1)
    utility = bd.Linear() + bd.Varying("person", FEATURES)
    fits = [bd.Model(rankings_of(own), utility).fit("laplace", 200, 2, **QUIET) for own in (table, tired)]
    p_values = [bd.checks.predictive(fit, random_seed=0).p_values["stages"] for fit in fits]
    assert p_values[1] < 0.01 < p_values[0]
