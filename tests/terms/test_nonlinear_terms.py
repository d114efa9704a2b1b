import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats
from scipy.spatial.distance import cdist

import bayesdyad as bd
from bayesdyad.model.density import Density
from tests import oracles
from tests.cases import CASES, featured, same_features

QUIET = {"random_seed": 0, "progressbar": False}
ignore_convergence = pytest.mark.filterwarnings("ignore::bayesdyad.errors.ConvergenceWarning")


def wavy(count, seed=0):
    """One feature, on which the first item's utility depends as a cosine."""
    rng = np.random.default_rng(seed)
    x = pd.DataFrame({"x": rng.uniform(-2, 2, count)})
    truth = np.column_stack([3 * np.cos(2 * x["x"]), x["x"], np.zeros(count)])
    return bd.Rankings.from_scores(truth + rng.gumbel(size=truth.shape), context_features=x), truth


def respondents(people, each, spread, seed=0):
    rng = np.random.default_rng(seed)
    truth = np.linspace(-1, 1, 4) + rng.normal(0, spread, (people, 4))
    who = np.repeat(np.arange(people), each)
    return bd.Rankings.from_scores(truth[who] + rng.gumbel(size=(len(who), 4)), groups={"who": who}), truth


@pytest.mark.parametrize("activation", ["tanh", "relu", "sigmoid"])
@pytest.mark.parametrize("layers", [[4], [4, 3]])
def test_the_term_and_the_distribution_compute_the_same_network(activation, layers, rng):
    data = wavy(5)[0]
    density = Density(bd.Model(data, bd.Neural(layers, activation, residuals=False)).specification, data)
    point = rng.normal(size=density.size)
    by_context, by_id, *rest = density.parameters.values(point)
    pairs = [(np.vstack([by_context, by_id]), rest[0]), *zip(rest[1:-1:2], rest[2:-1:2], strict=True)]
    x, orderings = stats.zscore(data.context_features.to_numpy()), np.array(data.to_orderings())
    hidden = np.array([[[*context, *item] for item in np.eye(3)] for context in x])
    for weights, bias in pairs:
        hidden = {"tanh": np.tanh, "relu": lambda z: z.clip(0), "sigmoid": stats.logistic.cdf}[activation](
            hidden @ weights + bias
        )
    expected = [oracles.ordering_logp(u, ordering) for u, ordering in zip(hidden @ rest[-1], orderings, strict=True)]
    distribution = bd.NeuralPlackettLuce.dist([*pairs, rest[-1]], x, np.eye(3), activation=activation)
    np.testing.assert_allclose(pm.logp(distribution, orderings).eval(mode="FAST_COMPILE"), expected)
    assert density.value_and_gradient(point)[0] == pytest.approx(sum(expected))


@pytest.mark.parametrize("term", [bd.Neural(8), bd.Kernel(length_scale=0.7)])
def test_a_curved_truth_is_found_where_a_bilinear_model_fails(term):
    (train, _), (test, truth) = wavy(300), wavy(300, seed=1)
    best = np.mean([oracles.ordering_logp(u, ordering) for u, ordering in zip(truth, test.to_orderings(), strict=True)])
    flexible, rigid = (
        bd.Model(train, u).fit("map", **QUIET).score(test)["mean_log_likelihood"]
        for u in (bd.Bilinear() + term, bd.Bilinear())
    )
    assert best - flexible < 0.2 * (best - rigid)


def test_a_network_fades_on_noise():
    rng = np.random.default_rng(0)
    data = bd.Rankings.from_scores(rng.gumbel(size=(500, 5)), context_features=rng.normal(size=(500, 6)))
    score = bd.Model(data[:200], bd.Bilinear() + bd.Neural()).fit("map", **QUIET).score(data[200:])
    assert score["mean_log_likelihood"] > -np.log(120) - 0.15


def test_restarts_ensembles_and_early_stopping():
    model = bd.Model(wavy(60)[0], bd.Neural(16, scale=30))
    test, options = wavy(300, seed=1)[0], {"restarts": 3, "max_iterations": 2000, **QUIET}
    ensemble, best = model.fit("map", **options), model.fit("map", ensemble=False, **options)
    assert (ensemble.utility().shape[:2], best.utility().shape[:2]) == ((3, 1), (1, 1))
    assert best.diagnostics["log_density"] == ensemble.diagnostics["log_density"]
    stopped = model.fit("map", early_stopping=0.3, **options)
    assert (
        stopped.score(test)["log_likelihood"]
        > ensemble.score(test)["log_likelihood"]
        > best.score(test)["log_likelihood"]
    )


def test_the_kernel_has_the_product_covariance_and_keeps_its_variance_far_away():
    data = featured()
    weightless = bd.Rankings.from_long(
        data.to_long().assign(weight=1e-12), weight="weight", context_features=["age"], item_features=["price"]
    )
    fit = bd.Model(weightless, bd.Kernel(scale=2, length_scale=1.0)).fit("laplace", draws=2500, **QUIET)
    ages, prices = pd.DataFrame({"age": [35.0, 45.0, 400.0]}), weightless.item_features[:2]
    x = (ages - weightless.context_features.mean()) / weightless.context_features.std(ddof=0)
    y = (prices - weightless.item_features.mean()) / weightless.item_features.std(ddof=0)
    expected = 4 * np.kron(*(np.exp(-0.5 * cdist(z, z, "sqeuclidean")) for z in (x, y)))
    with pytest.warns(bd.DataWarning, match="far outside"):
        draws = fit.utility(ages, prices).values.reshape(10_000, -1)
    assert np.abs(np.cov(draws.T) - expected).max() < 4.5 * 4 * np.sqrt(2 / 10_000)


@pytest.mark.slow
def test_varying_beats_pooling_and_draws_new_groups_from_the_population():
    data, _ = respondents(40, 8, 1.5)
    train, test = data.split(random_seed=0)
    varying, pooled = (bd.Model(train, u).fit("laplace", **QUIET) for u in (bd.Items() + bd.Varying("who"), bd.Items()))
    assert varying.score(test)["mean_log_likelihood"] > pooled.score(test)["mean_log_likelihood"] + 0.3
    gaps = varying.contrasts(0, pd.DataFrame({"who": [3, "stranger"]}), [0, 1])["sd"]
    assert gaps[1, 1] == pytest.approx(np.sqrt(2) * varying.summary().loc["by_who_scale", "mean"], rel=0.08)
    assert gaps[0, 1] < 0.6 * gaps[1, 1]
    assert varying.predict().index.tolist() == ["all"]


@pytest.mark.slow
def test_the_optimizer_does_not_change_a_fit_with_little_data_for_each_group(monkeypatch):
    data, _ = respondents(30, 1, 1.5)
    model = bd.Model(data, bd.Items() + bd.Varying("who"))
    # The spread is too uncertain for the approximation, which is compared here and not the NUTS run that replaces it.
    monkeypatch.setattr(bd.limits, "SAMPLING_BUDGET", 0)
    with pytest.warns(bd.ConvergenceWarning, match="estimated error"):
        fits = [model.fit("laplace", 50, optimizer=optimizer, **QUIET) for optimizer in ("lbfgs", "newton")]
    assert all(fit.diagnostics["converged"] for fit in fits)
    np.testing.assert_allclose(*(fit.summary()["mean"] for fit in fits), atol=1e-2)


def test_a_learned_scale_matches_quadrature_and_does_not_collapse():
    data = bd.Rankings.from_orderings([["a", "b"], ["b", "a"]], weight=[30, 10])
    log_scales, z = np.meshgrid(np.linspace(-3, 3, 601), np.linspace(-8, 8, 4001))
    gap = np.sqrt(2) * z * np.exp(log_scales)
    mass = np.exp(
        30 * stats.logistic.logcdf(gap) + 10 * stats.logistic.logcdf(-gap) - z**2 / 2 - log_scales**2 / 2
    ).sum(axis=0)
    learned = bd.Model(data, bd.Items()).fit("map").summary().loc["worth_scale", "mean"]
    assert np.log(learned) == pytest.approx(log_scales[0, mass.argmax()], abs=0.04)
    alike = bd.Model(respondents(30, 4, 0.0)[0], bd.Items() + bd.Varying("who")).fit("map")
    assert 0.03 < alike.summary().loc["by_who_scale", "mean"] < 0.5


def test_low_rank_and_symmetric_matrices():
    truth = bd.datasets.simulate(200, 6, n_context_features=3, n_item_features=3, random_seed=0)
    W = bd.Model(truth.data, bd.Bilinear(rank=1)).fit("map", **QUIET).idata.posterior["W"].values[0, 0]
    assert np.linalg.matrix_rank(W, tol=1e-9) == 1
    data = same_features()
    fit, points = bd.Model(data, bd.Bilinear(symmetric=True)).fit("mle"), data.item_features
    utility = fit.utility(points, points).values[0, 0]
    np.testing.assert_allclose(utility, utility.T, atol=1e-12)


@pytest.mark.slow
@ignore_convergence
def test_the_horseshoe_shrinks_what_is_null_and_keeps_what_is_not(rng):
    x, y = rng.normal(size=(80, 5)), rng.normal(size=(6, 3))
    data = bd.Rankings.from_scores(
        2 * np.outer(x[:, 0], y[:, 0]) + rng.gumbel(size=(80, 6)), context_features=x, item_features=y
    )
    sparse, dense = (
        bd.Model(data, bd.Bilinear(sparse=flag))
        .fit(draws=150, tune=200, chains=1, **QUIET)
        .idata.posterior["W"]
        .values[0]
        .reshape(150, -1)
        for flag in (True, False)
    )
    assert abs(sparse[:, 0].mean() - 2) < 4 * sparse[:, 0].std()
    assert (sparse[:, 1:] ** 2).mean() < 0.5 * (dense[:, 1:] ** 2).mean()


@ignore_convergence
@pytest.mark.parametrize("method", ["map", "laplace", pytest.param("nuts", marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", CASES)
def test_every_model_predicts_by_every_method(name, method):
    model = CASES[name]()
    options = {"tune": 30} if method == "nuts" else {} if model.specification.is_linear else {"max_iterations": 30}
    fit = model.fit(method, draws=12, chains=2, **QUIET, **options)
    marginals = fit.rank_marginals(dyads=model.data[:3])
    np.testing.assert_allclose(marginals.sum("item").values[:, :2], 1)
    assert np.isfinite(fit.score(model.data)).all()
    assert np.isfinite(fit.summary()["mean"]).all()
    assert fit.idata.log_likelihood["rankings"].shape[-1] == model.data.weights.sum()


@pytest.mark.slow
def test_a_network_is_diagnosed_on_its_utilities():
    with pytest.warns(bd.ConvergenceWarning, match=r"for utility\["):
        bd.Model(wavy(20)[0], bd.Neural(2)).fit("nuts", draws=30, tune=60, chains=2, **QUIET)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: bd.Neural([4, 0]), "layers="),
        (lambda: bd.Neural(activation="tahn"), "Did you mean 'tanh'"),
        (lambda: bd.Model(featured(), bd.Neural([10**5, 10**5])), "limit"),
        (lambda: bd.Model(featured(), bd.Varying("whom")), "Did you mean 'who'"),
        (lambda: bd.Bilinear(rank="atuo"), "Did you mean 'auto'"),
        (lambda: bd.Bilinear(rank="auto", scale=1.0), "scale for each factor"),
        (lambda: bd.Kernel(residuals="no"), "residuals="),
        (lambda: bd.Model(featured(), bd.Latent(7)), "rank=7"),
        (lambda: bd.Model(featured(), bd.Bilinear(symmetric=True)), "same features"),
        (lambda: bd.Model(featured(), bd.Neural()).fit("mle"), 'method="map"'),
        (lambda: bd.Model(featured(), bd.Neural()).fit("map", optimizer="newton"), "one mode"),
        (lambda: bd.Model(featured(), bd.Items()).fit("map", restarts=3), "many modes"),
        (lambda: bd.Model(featured(), bd.Bilinear(sparse=True)).fit("map"), "nuts"),
        (lambda: bd.Model(featured(ties=True), bd.Items()).fit("map", optimizer="mm"), "without ties"),
        (
            lambda: bd.NeuralPlackettLuce.dist([(np.ones((3, 4)), np.ones(4)), np.ones(4)], np.ones((5, 1)), np.eye(3)),
            "4 inputs",
        ),
    ],
)
def test_impossible_settings(make, message):
    with pytest.raises(bd.BayesDyadError, match=message):
        make()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "method"),
    [("Kernel()", "nuts"), ("Varying()", "nuts"), ("Neural(4)", "mclmc"), ("Bilinear(rank=1)", "mclmc")],
)
def test_intervals_cover_a_simulated_truth(name, method):
    coverage = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "calibration.py"))["measure_coverage"]
    shares = [coverage(name, "plentiful", method, seed)["covered"] for seed in range(100, 112)]
    assert abs(np.mean(shares) - 0.9) < 4 * stats.sem(shares)
