import itertools

import numpy as np
import pandas as pd
import pytest
from scipy.special import digamma, expit, log_expit, polygamma, softmax

import bayesdyad as bd
from bayesdyad.inference.factorization.direct import DenseFactorization
from bayesdyad.inference.gaussian_prior import Precision
from bayesdyad.inference.moments import STEP_COUNT, compute_sd_ratios, estimate_moments

pytestmark = pytest.mark.filterwarnings("ignore::bayesdyad.errors.DataWarning")
QUIET = {"random_seed": 0, "progressbar": False}


def duel(wins, losses, term):
    return bd.Model(bd.Rankings.from_orderings([["a", "b"], ["b", "a"]], weight=[wins, losses]), term)


def gaps(fit):
    utility = fit.utility()
    return (utility.sel(item="a") - utility.sel(item="b")).values.ravel()


def assert_has_moments(drawn, grid, mass, effective):
    mean = np.average(grid, weights=mass)
    variance = np.average((grid - mean) ** 2, weights=mass)
    fourth = np.average((grid - mean) ** 4, weights=mass)
    assert abs(drawn.mean() - mean) < 4 * np.sqrt(variance / effective)
    assert abs(drawn.var() - variance) < 4 * np.sqrt((fourth - variance**2) / effective)


def sparse_pairs(items, count, spread):
    rng = np.random.default_rng(0)
    worths = rng.normal(0, spread, items)
    left = rng.integers(items, size=count)
    right = (left + rng.integers(1, items, size=count)) % items
    winner = np.where(rng.random(count) < expit(worths[left] - worths[right]), "left", "right")
    return bd.Rankings.from_pairs(pd.DataFrame({"left": left, "right": right, "winner": winner}))


def test_a_skewed_posterior_matches_quadrature_unless_the_correction_is_off():
    model = duel(9, 1, bd.Items(scale=3))
    grid = np.linspace(-10, 30, 4001)
    mass = softmax(9 * log_expit(grid) + log_expit(-grid) - grid**2 / 36)
    fit = model.fit("laplace", **QUIET)
    assert_has_moments(gaps(fit), grid, mass, fit.diagnostics["ess_bulk"])
    plain = gaps(model.fit("laplace", correct=False, **QUIET))
    assert plain.mean() == pytest.approx(grid[mass.argmax()], abs=4 * plain.std() / np.sqrt(plain.size))


def test_a_learned_scale_keeps_its_uncertainty():
    gap, log_scale = np.meshgrid(np.linspace(-6, 12, 3601), np.linspace(-5, 5, 201))
    log_prior = -(log_scale**2) / 2 - log_scale - gap**2 / (4 * np.exp(2 * log_scale))
    mass = softmax(9 * log_expit(gap) + 3 * log_expit(-gap) + log_prior)
    fit = duel(9, 3, bd.Items()).fit("laplace", **QUIET)
    [scales] = fit.posterior.scales()
    effective = fit.diagnostics.get("ess_bulk", 2000)
    assert_has_moments(gaps(fit), gap, mass, effective)
    assert_has_moments(np.log(scales.values), log_scale, mass, effective)


def test_the_chains_find_the_mean_and_variance_of_a_log_gamma():
    shape, size, chain_count = 3.0, 200, 32

    class LogGamma:
        def value_and_gradient(self, point):
            return float(np.sum(shape * point - np.exp(point))), shape - np.exp(point)

    no_prior = Precision(np.zeros(size))
    factorization = DenseFactorization(shape * np.eye(size), no_prior)
    mode = np.full(size, np.log(shape))
    moments = estimate_moments(LogGamma(), no_prior, mode, factorization, chain_count, STEP_COUNT, seed=0)
    # The coordinates are independent replicates.
    assert moments.mean.mean() == pytest.approx(digamma(shape), abs=4 * moments.mean.std() / np.sqrt(size))
    # The normal at the mode is 8% too narrow. Chains this short leave a bias of about 2%.
    sds = compute_sd_ratios(moments.covariances) / np.sqrt(shape)
    assert sds.mean() == pytest.approx(np.sqrt(polygamma(1, shape)), rel=0.025)


def test_many_items_with_few_comparisons_get_the_scale_that_nuts_gives():
    model = bd.Model(sparse_pairs(600, 1200, spread=1.5), bd.Items())
    fit = model.fit("laplace", draws=100, **QUIET)
    plain = model.fit("laplace", draws=100, correct=False, **QUIET)
    assert fit.method == "laplace"
    assert fit.diagnose().ok
    # NUTS gives 1.5, with a standard deviation of 0.16.
    assert plain.posterior.scales()[0].values.mean() < 1
    assert fit.posterior.scales()[0].values.mean() == pytest.approx(1.5, abs=0.08)


def test_plentiful_data_is_left_as_it_is_and_vouched_for():
    pairs = [list(pair) for pair in itertools.permutations("abcd", 2)]
    model = bd.Model(
        bd.Rankings.from_orderings(pairs, weight=range(500, 1700, 100), unranked="omit"), bd.Items(scale=1)
    )
    fit = model.fit("laplace", **QUIET)
    assert fit.diagnostics["approximation_error"] < 0.01
    assert fit.diagnose().ok
    assert len(np.unique(gaps(fit))) == 4000


def test_a_small_model_that_is_far_from_normal_is_sampled_and_says_so():
    model = bd.Model(bd.Rankings.from_orderings([list("abcdef")] * 3), bd.Items(scale=10))
    fit, exact = model.fit("laplace", **QUIET), model.fit("nuts", **QUIET)
    assert "these draws are by NUTS" in repr(fit.diagnose())
    assert fit.method == "nuts"
    assert fit.diagnostics["r_hat"] <= 1.01
    assert fit.idata.sample_stats["diverging"].shape == (4, 1000)
    error = gaps(exact).std() * np.sqrt(1 / fit.diagnostics["ess_bulk"] + 1 / exact.diagnostics["ess_bulk"])
    assert gaps(fit).mean() == pytest.approx(gaps(exact).mean(), abs=4 * error)


def test_draws_that_fail_the_check_and_cannot_be_replaced_give_no_intervals(monkeypatch):
    monkeypatch.setattr(bd.limits, "SAMPLING_BUDGET", 0)
    model = bd.Model(bd.Rankings.from_orderings([list("abcdef")] * 3), bd.Items(scale=10))
    with pytest.warns(bd.ConvergenceWarning, match='method="nuts"'):
        summary = model.fit("laplace", draws=100, **QUIET).summary()
    assert summary[["sd", "lower", "upper"]].isna().all(axis=None)
    assert 'method="nuts"' in summary.columns.name


def test_a_point_estimate_has_intervals_only_where_they_hold():
    assert duel(900, 300, bd.Items(scale=3)).fit("map").summary()[["lower", "upper"]].notna().all(axis=None)
    summary = duel(9, 0.01, bd.Items(scale=3)).fit("map").summary()
    assert summary[["lower", "upper"]].isna().all(axis=None)
    assert 'method="laplace"' in summary.columns.name


def test_only_laplace_has_a_correction():
    with pytest.raises(bd.ModelError, match='correct= is only for method="laplace"'):
        duel(2, 1, bd.Items()).fit("map", correct=False)


def test_an_uncertain_spread_of_sparse_effects_fails_the_check(monkeypatch):
    """The approximation's intervals would be about half as wide as those of NUTS."""
    rng = np.random.default_rng(0)
    contexts = np.repeat(np.arange(20), 2)
    left, right = rng.random((40, 6)).argsort()[:, :2].T
    utility = rng.normal(0, 3, (20, 6))
    winner = np.where(utility[contexts, left] - utility[contexts, right] > rng.logistic(size=40), "left", "right")
    table = pd.DataFrame({"left": left, "right": right, "winner": winner, "person": contexts})
    model = bd.Model(bd.Rankings.from_pairs(table, groups="person"), bd.Items() + bd.Varying("person"))
    monkeypatch.setattr(bd.limits, "SAMPLING_BUDGET", 0)
    with pytest.warns(bd.ConvergenceWarning, match="estimated error"):
        fit = model.fit("laplace", **QUIET)
    assert fit.summary()["upper"].isna().all()
