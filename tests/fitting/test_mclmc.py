"""The method "mclmc", and the choice that "auto" makes."""

import signal

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import log_expit

import bayesdyad as bd
from bayesdyad.fitting import mclmc
from bayesdyad.inference.progress import Progress
from tests.cases import featured

QUIET = {"random_seed": 0, "progressbar": False}
ignore_convergence = pytest.mark.filterwarnings("ignore::bayesdyad.errors.ConvergenceWarning")


def simulate_curves(count, seed=0):
    rng = np.random.default_rng(seed)
    x = pd.DataFrame({"x": rng.uniform(-2, 2, count)})
    utility = np.column_stack([3 * np.cos(2 * x["x"]), x["x"], np.zeros(count)])
    return bd.Rankings.from_scores(utility + rng.gumbel(size=utility.shape), context_features=x), utility


def compute_gaps(fit, contexts):
    utility = fit.utility(contexts)
    return (utility.sel(item=0) - utility.sel(item=2)).to_numpy()


@pytest.fixture(scope="module")
def network_fit():
    return bd.Model(simulate_curves(150)[0], bd.Neural(8)).fit(draws=200, **QUIET)


def test_a_learned_scale_and_a_worth_match_quadrature():
    data = bd.Rankings.from_orderings([["a", "b"], ["b", "a"]], weight=[9, 3])
    log_scales, offsets = np.meshgrid(np.linspace(-5, 5, 401), np.linspace(-6, 6, 2001))
    gaps = np.sqrt(2) * offsets * np.exp(log_scales)
    mass = np.exp(9 * log_expit(gaps) + 3 * log_expit(-gaps) - (offsets**2 + log_scales**2) / 2)
    posterior = bd.Model(data, bd.Items()).fit("mclmc", draws=500, chains=16, **QUIET).idata.posterior
    sampled_gaps = -np.diff(posterior["worth"].to_numpy())[..., 0]
    for draws, grid in ((sampled_gaps, gaps), (np.log(posterior["worth_scale"].to_numpy()), log_scales)):
        mean = np.average(grid, weights=mass)
        sd = np.sqrt(np.average((grid - mean) ** 2, weights=mass))
        assert abs(draws.mean() - mean) < 4 * stats.sem(draws.mean(axis=1)) + 0.03 * sd
        assert draws.std() == pytest.approx(sd, rel=0.08)


def test_a_network_recovers_a_curve_within_its_intervals(network_fit):
    test, utility = simulate_curves(100, seed=1)
    gaps = compute_gaps(network_fit, test.context_features)
    z_scores = (gaps.mean(axis=(0, 1)) - utility[:, 0]) / gaps.std(axis=(0, 1))
    assert np.abs(z_scores).max() < 3.5
    assert gaps.std(axis=(0, 1)).mean() < 0.5 * utility[:, 0].std()


def test_the_fit_is_labelled_and_supports_loo_and_saving(network_fit, tmp_path):
    assert network_fit.method == "mclmc"
    assert "MCLMC is approximate" in repr(network_fit.diagnose())
    test, _ = simulate_curves(1000, seed=1)
    loo = network_fit.loo(max_refits=0)
    assert abs(loo.elpd - 150 * network_fit.score(test)["mean_log_likelihood"]) < 3 * loo.se
    network_fit.save(tmp_path / "fit.nc")
    pd.testing.assert_series_equal(bd.load(tmp_path / "fit.nc").score(test[:20]), network_fit.score(test[:20]))


def test_the_reported_error_matches_the_spread_between_seeds(monkeypatch):
    monkeypatch.setattr(mclmc, "_TARGET_ERROR", 1.0)
    data = simulate_curves(40)[0]
    fits = [bd.Model(data, bd.Neural(4)).fit(draws=100, random_seed=seed, progressbar=False) for seed in range(8)]
    utilities = np.array([fit.posterior.utilities(data, np.arange(400)).reshape(400, -1, 3) for fit in fits])
    probabilities = stats.logistic.cdf(np.diff(utilities)).mean(axis=1)
    reported = np.sqrt(np.mean([fit.diagnostics["prediction_mcse"] ** 2 for fit in fits]))
    assert np.sqrt(probabilities.var(axis=0, ddof=1).mean()) == pytest.approx(reported, rel=0.5)


def test_chains_are_added_up_to_a_limit_and_share_the_draws(monkeypatch):
    for name, value in {"_TARGET_ERROR": 0.0, "_MAX_ERROR": 0.0, "_MAX_CHAINS": 10}.items():
        monkeypatch.setattr(mclmc, name, value)
    with pytest.warns(bd.ConvergenceWarning, match="Monte Carlo standard error.*Raise chains="):
        fit = bd.Model(simulate_curves(20)[0], bd.Neural(2)).fit(draws=50, chains=2, **QUIET)
    assert fit.utility().shape[:2] == fit.idata.sample_stats["lp"].shape == (10, 10)


def test_draws_do_not_depend_on_the_number_of_cores():
    model = bd.Model(simulate_curves(20)[0], bd.Neural(2))
    serial, parallel = (model.fit(draws=50, cores=cores, **QUIET).utility() for cores in (1, 2))
    assert serial.equals(parallel)


def test_chains_that_start_at_modes_reach_the_same_posterior(network_fit, monkeypatch):
    monkeypatch.setattr(mclmc, "LARGE_ENTRY_COUNT", 0)
    fit = bd.Model(network_fit.data, bd.Neural(8)).fit(draws=200, **QUIET)
    contexts = pd.DataFrame({"x": np.linspace(-1.8, 1.8, 10)})
    expected, actual = (compute_gaps(each, contexts) for each in (network_fit, fit))
    errors = np.hypot(*(stats.sem(gaps.mean(axis=1)) for gaps in (expected, actual)))
    assert (np.abs(expected.mean(axis=(0, 1)) - actual.mean(axis=(0, 1))) < 6 * errors).all()


@ignore_convergence
@pytest.mark.parametrize(
    ("utility", "options", "expected"),
    [
        (bd.Bilinear(), {}, "nuts"),
        (bd.Bilinear(rank=1), {}, "mclmc"),
        (bd.Latent(1), {}, "mclmc"),
        (bd.Bilinear(sparse=True) + bd.Neural(2), {}, "mclmc"),
        (bd.Neural(2), {"method": "laplace"}, "mclmc"),
        (bd.Neural(2), {"target_accept": 0.6, "tune": 10}, "nuts"),
    ],
    ids=repr,
)
def test_the_method_names_what_ran(utility, options, expected):
    fit = bd.Model(featured(), utility).fit(draws=10, chains=1, **options, **QUIET)
    assert fit.method == expected
    assert ("prediction_mcse" in fit.diagnostics) == (expected == "mclmc")


def test_ctrl_c_stops_the_chains(monkeypatch, request):
    # A background process inherits an ignored SIGINT.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, handler))
    calls = []
    report = Progress.__call__

    def interrupt_once(self, status):
        calls.append(status)
        if len(calls) == 1:
            signal.raise_signal(signal.SIGINT)
        report(self, status)

    monkeypatch.setattr(Progress, "__call__", interrupt_once)
    with pytest.raises(KeyboardInterrupt):
        bd.Model(simulate_curves(20)[0], bd.Neural(2)).fit(cores=1, **QUIET)
    assert len(calls) == 1
