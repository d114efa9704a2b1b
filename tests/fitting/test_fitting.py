import itertools

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytest
from scipy import optimize, stats
from scipy.special import log_expit

import bayesdyad as bd
from tests import oracles
from tests.cases import featured

QUIET = {"random_seed": 0, "progressbar": False}
SMALL = [[0, 1, 2], [0, 2, 1], [1, 0, 2], [2, 0, 1], [0, 1, 2]]


def duel(wins, losses):
    """Pairs whose standardised feature is +1 and −1, so that the log odds are twice the coefficient."""
    features = pd.DataFrame({"x": [1.0, -1.0]}, index=["a", "b"])
    return bd.Rankings.from_orderings([["a", "b"], ["b", "a"]], weight=[wins, losses], item_features=features)


def assert_moments(draws, grid, mass):
    for function in (lambda x: x, np.square):
        assert abs(function(draws).mean() - np.average(function(grid), weights=mass)) < 4 * az.mcse(function(draws))


@pytest.mark.slow
def test_nuts_matches_quadrature():
    fit = bd.Model(bd.Rankings.from_orderings(SMALL), bd.Items(scale=1.5)).fit(draws=2000, **QUIET)
    a, b = np.array(list(itertools.product(np.linspace(-5, 5, 61), repeat=2))).T
    worths = np.column_stack([a, b, -a - b])
    mass = np.exp([sum(oracles.ordering_logp(u, o) for o in SMALL) - u @ u / (2 * 1.5**2) for u in worths])
    for item in range(3):
        assert_moments(fit.utility().values[:, :, 0, item], worths[:, item], mass)
    expected = np.average([oracles.rank_marginals(u) for u in worths[mass > 1e-9]], 0, mass[mass > 1e-9])
    marginals = fit.rank_marginals()[0]
    assert (np.abs(marginals - expected) < 4 * marginals["mcse"]).all()


def test_nuts_with_a_learned_scale_matches_quadrature():
    fit = bd.Model(duel(6, 2), bd.Linear()).fit(draws=2000, **QUIET)
    z, log_scale = np.meshgrid(np.linspace(-6, 6, 1201), np.linspace(-5, 5, 201))
    beta = z * np.exp(log_scale)
    mass = np.exp(6 * log_expit(2 * beta) + 2 * log_expit(-2 * beta) - z**2 / 2 - log_scale**2 / 2)
    assert_moments(fit.idata.posterior["beta"].values[..., 0], beta, mass)
    assert_moments(np.log(fit.idata.posterior["beta_scale"].values), log_scale, mass)


def test_a_constrained_custom_prior_under_each_method():
    model, grid = bd.Model(duel(3, 2), bd.Linear(prior=pm.Gamma.dist(3, 2))), np.linspace(1e-4, 6, 60_000)
    log_mass = 3 * log_expit(2 * grid) + 2 * log_expit(-2 * grid) + stats.gamma(3, scale=0.5).logpdf(grid)
    assert model.fit("map").summary()["mean"].item() == pytest.approx(grid[log_mass.argmax()], abs=2e-4)
    laplace = np.log(model.fit("laplace", **QUIET).idata.posterior["beta"].values[..., 0])
    # The tolerance is the approximation's. The mode is over twice as far off.
    assert abs(laplace.mean() - np.average(np.log(grid), weights=np.exp(log_mass))) < 0.15 * laplace.std()
    assert_moments(model.fit(**QUIET).idata.posterior["beta"].values[..., 0], grid, np.exp(log_mass))


def test_laplace_has_the_curvature_at_the_mode():
    mode = optimize.brentq(lambda b: 2 * (30 - 40 * np.exp(log_expit(2 * b))) - b / 4, -5, 5)
    sd = (160 * np.exp(log_expit(2 * mode) + log_expit(-2 * mode)) + 1 / 4) ** -0.5
    model = bd.Model(duel(30, 10), bd.Linear(scale=2))
    assert model.fit("map").summary().iloc[0, :2].tolist() == pytest.approx([mode, sd], rel=1e-6)
    draws = model.fit("laplace", **QUIET).idata.posterior["beta"].values.ravel()
    assert stats.kstest(draws, stats.norm(mode, sd).cdf).pvalue > 1e-4


@pytest.mark.parametrize("item_features", [0, 2])
def test_a_bilinear_truth_is_recovered_when_the_context_varies(item_features):
    truth = bd.datasets.simulate(
        1500, 5, size=3, n_context_features=2, n_item_features=item_features, context_varies=True, random_seed=3
    )
    fit = bd.Model(truth.data, bd.Bilinear()).fit("laplace", **QUIET)
    draws = fit.utility(contexts=truth.data.contexts[:8]).values.reshape(4000, -1)
    errors = draws - truth.utility.iloc[:8].to_numpy().ravel()
    errors -= errors.mean(axis=1, keepdims=True)
    assert (np.abs(errors.mean(axis=0)) < 4 * errors.std(axis=0)).all()
    assert errors.std(axis=0).mean() < 0.15 * draws.mean(axis=0).std()


def test_the_summary_is_in_the_features_own_units():
    data = featured(varies=True, count=80)
    fit = bd.Model(data, bd.Linear(["price", "offer", "region"]) + bd.Items() + bd.Bilinear()).fit("map")
    long, total = pd.get_dummies(data.to_long(), columns=["region", "brand"], prefix_sep="=", dtype=float), 0
    for label, value in fit.summary()["mean"].items():
        if "[" in label:
            factors = label.split("[")[1][:-1].split(", ")
            total += value * np.prod([long[f] if f in long else long["item"] == f for f in factors], axis=0)
    assert np.ptp(total - fit.contrasts(dyads=data)["mean"].to_numpy() - _set_means(total, long)) < 1e-9


def _set_means(values, long):
    return pd.Series(values).groupby(long["ranking"]).transform("mean").to_numpy()


def test_a_shared_effect_is_fitted_once_whatever_the_order():
    data = featured(count=80)
    alone = bd.Model(data, bd.Bilinear()).fit("mle")
    for utility in (
        bd.Linear(["price"]) + bd.Bilinear(),
        bd.Bilinear() + bd.Linear(["price"]) + bd.Bilinear(["age", "brand"], name="V"),
    ):
        fit = bd.Model(data, utility).fit("mle")
        assert len(fit.summary()) == len(alone.summary())
        np.testing.assert_allclose(
            fit.summary().loc["beta[price]"], alone.summary().loc["W_intercept[price]"], atol=1e-5
        )


def test_counts_are_repeats():
    counted = featured()
    repeated = counted[np.repeat(np.arange(len(counted)), counted.weights.astype(int))]
    repeated = bd.Rankings.from_long(
        repeated.to_long(), context="context", context_features=counted.context_features, dyad_features=["offer"]
    )
    for utility in (bd.Items(), bd.Linear(["offer"]) + bd.Bilinear(["age"])):
        a, b = (bd.Model(data, utility).fit("map").summary() for data in (counted, repeated))
        np.testing.assert_allclose(a, b, atol=1e-6)


def test_separable_features_have_no_maximum():
    table = pd.DataFrame({"ranking": np.arange(20) // 2, "item": np.arange(20), "rank": 1 + np.arange(20) % 2})
    table = table.assign(noise=np.sin(np.arange(20.0) ** 2), tell=1.0 * (table["item"] == 0))
    model = bd.Model(bd.Rankings.from_long(table, dyad_features=["noise", "tell"]), bd.Linear())
    with pytest.raises(bd.FitError, match=r"separable.*'beta\[tell\]' run"):
        model.fit("mle")
    assert np.isfinite(model.fit("laplace", **QUIET).summary().iloc[:2]).all(axis=None)


def test_only_ties_have_no_maximum():
    with pytest.raises(bd.FitError, match=r"tie\[2\]"):
        bd.Model(bd.Rankings.from_orderings([[{"a", "b"}]] * 3), bd.Items()).fit("mle")


def test_a_maximum_that_is_not_unique_has_no_standard_errors():
    model = bd.Model(featured(), bd.Items() + bd.Linear(["price", "offer"]))
    with pytest.warns(bd.DataWarning, match=r"beta\[price\].*not unique"):
        errors = model.fit("mle").summary()["sd"]
    assert errors.dropna().index.tolist() == ["beta[offer]"]


def test_poor_convergence_says_what_to_try():
    model = bd.Model(featured(), bd.Bilinear())
    with pytest.warns(bd.ConvergenceWarning, match="ESS.*Raise draws="):
        model.fit(draws=20, chains=2, **QUIET)
    with pytest.warns(bd.ConvergenceWarning, match="R-hat.*diverged.*target_accept="):
        bd.Model(featured(), bd.Latent(1)).fit(draws=100, target_accept=0.01, **QUIET)
    with pytest.warns(bd.ConvergenceWarning, match="max_iterations="):
        assert not model.fit("map", max_iterations=1).diagnostics["converged"]


def test_a_seed_fixes_the_draws_whatever_the_cores():
    model = bd.Model(featured(), bd.Items())
    a, b, c = (model.fit(random_seed=seed, cores=cores, progressbar=False) for seed, cores in ((1, 1), (1, 2), (2, 1)))
    assert a.utility().equals(b.utility())
    assert not a.utility().equals(c.utility())


def test_new_data_of_the_same_structure_compiles_nothing(monkeypatch):
    utility = bd.Items(prior=pm.StudentT.dist(nu=4)) + bd.Bilinear()
    bd.Model(featured(), utility).fit("map")
    monkeypatch.setattr(pytensor, "function", None)
    assert bd.Model(featured(count=50, seed=1), utility).fit("laplace", **QUIET).diagnostics["converged"]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda data: bd.Model(data, bd.Linear(["prize"])), "Did you mean 'price'"),
        (lambda data: bd.Model(data, bd.Bilinear(["offer"])), "Linear"),
        (lambda data: bd.Model(data, bd.Linear(feature_map=lambda d: d[["age"]])), "cancels.*Bilinear"),
        (lambda data: bd.Model(data, bd.Linear(["price"]) + bd.Linear(["offer"])), "name="),
        (lambda data: bd.Model(data, bd.Items), r"such as Items\(\)"),
        (lambda data: bd.Items(scale=0), "scale="),
        (lambda data: bd.Items(prior="normal"), "prior="),
        (lambda data: bd.Model(data, bd.Items(prior=pm.Normal.dist([0, 0]))).fit("map"), "PyMC keeps no labels"),
        (lambda data: bd.Model(data, bd.Items()).fit("NUTS"), "Did you mean 'nuts'"),
        (lambda data: bd.Model(data, bd.Items()).fit(draws=0), "draws="),
        (
            lambda data: bd.Model(bd.Rankings.concat([featured(ties=True), featured(unordered=True)]), bd.Items()),
            "unordered",
        ),
    ],
)
def test_impossible_models(make, message):
    with pytest.raises(bd.ModelError, match=message):
        make(featured())
