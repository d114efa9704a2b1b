"""The common ``prior=`` distributions, against SciPy's densities and quadrature over one coefficient."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytest
from scipy import optimize, stats
from scipy.special import log_expit

import bayesdyad as bd
from bayesdyad.priors.conversion import as_prior
from bayesdyad.priors.from_pymc import FromPyMC
from bayesdyad.priors.independent import Independent

QUIET = {"random_seed": 0, "progressbar": False}
WINS = 22
LOSSES = 8


class HalfStudentT(stats.rv_continuous):
    def _pdf(self, x, nu):
        return 2 * stats.t.pdf(x, nu)

    def _cdf(self, x, nu):
        return 2 * stats.t.cdf(x, nu) - 1


COMMON = {
    "Normal": (pm.Normal.dist(-0.2, 0.3), stats.norm(-0.2, 0.3)),
    "Normal by tau": (pm.Normal.dist(0.1, tau=16), stats.norm(0.1, 0.25)),
    "StudentT": (pm.StudentT.dist(4, mu=0.1, sigma=0.3), stats.t(4, 0.1, 0.3)),
    "StudentT by lam": (pm.StudentT.dist(3, lam=4), stats.t(3, 0, 0.5)),
    "Cauchy": (pm.Cauchy.dist(0.1, 0.4), stats.cauchy(0.1, 0.4)),
    "Laplace": (pm.Laplace.dist(-0.1, 0.3), stats.laplace(-0.1, 0.3)),
    "HalfNormal": (pm.HalfNormal.dist(0.4), stats.halfnorm(0, 0.4)),
    "HalfNormal by tau": (pm.HalfNormal.dist(tau=4), stats.halfnorm(0, 0.5)),
    "bounded below": (pm.TruncatedNormal.dist(-1, 0.7, lower=0.1), stats.truncnorm(1.1 / 0.7, np.inf, -1, 0.7)),
    "bounded above": (pm.TruncatedNormal.dist(0, 0.5, upper=0.6), stats.truncnorm(-np.inf, 1.2, 0, 0.5)),
    "bounded twice": (pm.TruncatedNormal.dist(0, 2, lower=0.2, upper=0.8), stats.truncnorm(0.1, 0.4, 0, 2)),
    "HalfStudentT": (pm.HalfStudentT.dist(3, sigma=0.3), HalfStudentT(a=0)(3, scale=0.3)),
    "HalfCauchy": (pm.HalfCauchy.dist(0.5), stats.halfcauchy(0, 0.5)),
    "Exponential": (pm.Exponential.dist(lam=3), stats.expon(0, 1 / 3)),
    "LogNormal": (pm.LogNormal.dist(-1, 0.5), stats.lognorm(0.5, scale=np.exp(-1))),
    "LogNormal by tau": (pm.LogNormal.dist(-0.5, tau=4), stats.lognorm(0.5, scale=np.exp(-0.5))),
}
each_prior = pytest.mark.parametrize(("prior", "law"), COMMON.values(), ids=COMMON)


def model_with(prior):
    """The feature is ±1, so standardising leaves it alone."""
    table = pd.DataFrame({"ranking": [0, 0, 1, 1], "item": list("abab"), "x": [1.0, -1.0] * 2, "rank": [1, 2, 2, 1]})
    data = bd.Rankings.from_long(table.assign(n=[WINS, WINS, LOSSES, LOSSES]), weight="n", dyad_features=["x"])
    return bd.Model(data, bd.Linear(prior=prior))


def log_posterior(beta, law):
    return law.logpdf(beta) + WINS * log_expit(2 * beta) + LOSSES * log_expit(-2 * beta)


def moments(law):
    grid = np.linspace(*np.clip(law.support(), -3, 3), 20_001)
    density = np.exp(log_posterior(grid, law))
    mean = np.average(grid, weights=density)
    return mean, np.sqrt(np.average((grid - mean) ** 2, weights=density))


@pytest.fixture(autouse=True)
def no_graph_is_compiled(request, monkeypatch):
    if request.node.get_closest_marker("slow") is None:
        maker = type("Refused", (), {"__init__": lambda *_, **__: pytest.fail("A graph was compiled.")})
        monkeypatch.setattr(pytensor.compile.mode.Mode, "function_maker", maker, raising=False)
        monkeypatch.setattr(pytensor, "function", maker)


@each_prior
def test_map(prior, law):
    bounds = np.clip(law.support(), -3, 3)
    mode = optimize.minimize_scalar(lambda at: -log_posterior(at, law), bounds=bounds, options={"xatol": 1e-9}).x
    around = log_posterior(mode + np.array([-1e-4, 0, 1e-4]), law)
    row = model_with(prior).fit("map").summary().loc["beta[x]"]
    assert row["mean"] == pytest.approx(mode, abs=1e-4)
    assert row["sd"] == pytest.approx(1e-4 / np.sqrt(-np.diff(around, 2).item()), rel=1e-2)


@each_prior
def test_laplace(prior, law):
    """The tolerance is the approximation's, which is far above the Monte Carlo error."""
    draws = model_with(prior).fit("laplace", **QUIET).posterior.draws.values[0]
    mean, sd = moments(law)
    assert draws.mean() == pytest.approx(mean, abs=0.35 * sd)
    assert draws.std() == pytest.approx(sd, rel=0.15)
    assert np.isfinite(law.logpdf(draws)).all()


@pytest.mark.filterwarnings("ignore::bayesdyad.errors.ConvergenceWarning")
@each_prior
def test_nuts(prior, law):
    fit = model_with(prior).fit("nuts", 2000, 2, **QUIET)
    row = fit.summary().loc["beta[x]"]
    mean, sd = moments(law)
    assert row["ess_bulk"] > 500
    assert row["mean"] == pytest.approx(mean, abs=4 * sd / np.sqrt(row["ess_bulk"]))
    assert row["sd"] == pytest.approx(sd, rel=4 / np.sqrt(2 * min(row["ess_bulk"], row["ess_tail"])))
    assert not fit.posterior.draws.notes


@each_prior
def test_prior_draws_and_their_densities(prior, law):
    posterior = model_with(prior).sample_prior(2000, random_seed=0).posterior
    draws = posterior.draws.values[0].ravel()
    assert stats.kstest(draws, law.cdf).pvalue > 0.001
    [table] = posterior.log_priors()
    np.testing.assert_allclose(table.values.ravel(), law.logpdf(draws), atol=1e-6)


@pytest.mark.slow
@each_prior
def test_the_pymc_model_has_the_same_prior(prior, law):
    [variable] = model_with(prior).pymc_model.free_RVs
    assert pm.logp(variable, [0.5]).eval(mode="FAST_COMPILE") == pytest.approx(law.logpdf(0.5), abs=1e-6)


@pytest.mark.parametrize(
    ("prior", "mode"), [(pm.TruncatedNormal.dist(0, 1, upper=0), 0.0), (pm.Laplace.dist(0.1, 0.02), 0.1)]
)
def test_a_mode_on_a_bound_or_a_kink(prior, mode):
    assert model_with(prior).fit("map").summary().loc["beta[x]", "mean"] == pytest.approx(mode, abs=1e-4)


@pytest.mark.parametrize("scale", [0.02, 0.1, 1.0])
def test_map_under_a_laplace_prior_is_the_lasso(scale, rng):
    """The reference splits each coefficient into two positive parts, which makes the problem smooth."""
    x = rng.normal(size=(400, 12))
    x = (x - x.mean(axis=0)) / x.std(axis=0)
    score = x[:, :3] @ [1.5, -1.0, 0.3] + rng.gumbel(size=400)
    gaps = (x[::2] - x[1::2]) * np.sign(score[::2] - score[1::2])[:, None]

    def loss(parts):
        margins = gaps @ (parts[:12] - parts[12:])
        slopes = -np.exp(log_expit(-margins)) @ gaps
        return parts.sum() / scale - log_expit(margins).sum(), np.append(slopes, -slopes) + 1 / scale

    parts = optimize.minimize(loss, np.zeros(24), jac=True, bounds=[(0, None)] * 24, tol=1e-14).x
    table = pd.DataFrame(x).add_prefix("x")
    table = table.assign(ranking=np.arange(400) // 2, item=["a", "b"] * 200, score=score)
    data = bd.Rankings.from_long(table, score="score", dyad_features=table.columns[:12].tolist())
    fit = bd.Model(data, bd.Linear(prior=pm.Laplace.dist(0, scale))).fit("map")
    np.testing.assert_allclose(fit.summary()["mean"], parts[:12] - parts[12:], atol=1e-3)


def test_another_distribution_does_need_a_graph():
    with pytest.raises(pytest.fail.Exception, match="was compiled"):
        model_with(pm.Gamma.dist(2, 1)).fit("map")


def test_what_is_recognised():
    assert isinstance(as_prior(pm.Normal.dist(np.log(2), 1, shape=3)), Independent)
    assert isinstance(as_prior(pm.Gamma.dist(2, 1)), FromPyMC)
    assert isinstance(as_prior(pm.Normal.dist(0, pm.HalfNormal.dist())), FromPyMC)
    assert isinstance(as_prior(pm.Normal.dist(pytensor.shared(1.0), 1)), FromPyMC)


@pytest.mark.parametrize(
    "prior", [pm.Laplace.dist(0, -1), pm.Normal.dist(np.nan, 1), pm.TruncatedNormal.dist(0, 1, lower=1, upper=0)]
)
def test_impossible_parameters_are_refused(prior):
    with pytest.raises(bd.ModelError, match="The prior of beta"):
        model_with(prior)
