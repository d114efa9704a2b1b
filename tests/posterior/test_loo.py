import runpy
from dataclasses import replace
from pathlib import Path

import arviz as az
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import bayesdyad as bd
from bayesdyad.errors import holding_warnings
from bayesdyad.posterior import loo
from tests.cases import featured

QUIET = {"random_seed": 0, "progressbar": False}
GAP = np.linspace(-10, 10, 4001)


def exact(wins, losses, outcome):
    """Log predictive probability of (wins, losses) more, by quadrature, under Items(scale=1)."""
    mass = expit(GAP) ** wins * expit(-GAP) ** losses * np.exp(-(GAP**2) / 4)
    return np.log(np.average(expit(GAP) ** outcome[0] * expit(-GAP) ** outcome[1], weights=mass))


def duel(wins, losses, counted, **options):
    orderings = [["a", "b"], ["b", "a"]] if counted else [["a", "b"]] * wins + [["b", "a"]] * losses
    data = bd.Rankings.from_orderings(orderings, weight=[wins, losses] if counted else None, **options)
    return bd.Model(data, bd.Items(scale=1)).fit(draws=2000, **QUIET)


def test_counted_and_repeated_rows_match_exact_refits():
    counted, repeated = duel(7, 3, True), duel(7, 3, False)
    a, b = counted.loo(), repeated.loo()
    assert (a.elpd, a.se, a.p_loo) == pytest.approx((b.elpd, b.se, b.p_loo), rel=1e-6)
    weights = np.exp(-repeated.idata.log_likelihood["rankings"].values[..., [0, -1]])
    errors = [np.squeeze(az.mcse(weights[..., i])) / weights[..., i].mean() for i in range(2)]
    assert (np.abs(a.pointwise["elpd"] - [exact(6, 3, (1, 0)), exact(7, 2, (0, 1))]) < 4 * np.array(errors)).all()


def test_a_whole_group_is_refitted_when_its_weights_fail():
    fit = duel(40, 3, True, groups={"who": ["ann", "bob"]})
    with pytest.warns(bd.ConvergenceWarning, match="'ann'.*max_refits="):
        assert "ann" in fit.loo("who", max_refits=0).unreliable
    ann = fit.loo("who").pointwise.loc["ann"]
    assert ann["refitted"]
    relative_error = np.sqrt(np.exp(exact(0, 3, (80, 0)) - 2 * exact(0, 3, (40, 0))) / 2000)
    assert ann["elpd"] <= exact(0, 3, (40, 0)) + np.log1p(4 * relative_error)
    assert ann["elpd"] < exact(40, 3, (40, 0)) - 3


def test_more_failures_than_refits_are_left_out_together():
    data = bd.datasets.simulate(40, 3, n_context_features=1, scale=0.5, random_seed=0).data
    fit = bd.Model(data, bd.Bilinear(scale=1)).fit("laplace", **QUIET)
    draws = replace(fit.posterior.draws, figures={"approximation_error": 0.5})
    rough = replace(fit.posterior, draws=draws)
    removed = []

    def refit(weights):
        removed.append(np.flatnonzero(weights == 0))
        return fit.posterior

    result = loo.leave_one_out(rough, data, "ranking", refit, 10)
    assert sorted(np.concatenate(removed)) == list(range(40))
    assert [len(fold) for fold in removed] == [4] * 10
    likelihoods = np.exp(fit.idata.log_likelihood["rankings"].values)
    np.testing.assert_allclose(result.pointwise["elpd"], np.log(likelihoods.mean(axis=(0, 1))))
    with pytest.warns(bd.ConvergenceWarning, match=r"too high or too low.*Laplace"):
        assert len(loo.leave_one_out(rough, data, "ranking", refit, 2).unreliable) >= 30


def test_compare_refuses_only_where_unreliable_estimates_could_reverse_the_order():
    def result(elpd, k):
        rows = pd.DataFrame({"elpd": [elpd] * 50, "p_loo": 0.4, "count": 1.0, "pareto_k": k, "refitted": False})
        return loo.Loo(rows, 0.7, "ranking")

    with pytest.raises(bd.FitError, match=r"'wild' has 50 unreliable.*'tame'.*max_refits="):
        bd.compare({"tame": result(-1.2, 0.1), "wild": result(-1.0, 1.1)})
    assert bd.compare({"tame": result(-2.0, 0.1), "wild": result(-1.0, 1.1)}).index[0] == "wild"


@pytest.mark.slow
def test_loo_after_laplace_on_nearly_separable_data_prefers_the_prior_that_predicts_better():
    simulated = bd.datasets.simulate(560, 4, n_context_features=10, scale=3, random_seed=1).data
    with holding_warnings():
        terms = {"learned": bd.Bilinear(), "tight": bd.Bilinear(scale=0.4)}
        fits = {name: bd.Model(simulated[:60], term).fit("laplace", **QUIET) for name, term in terms.items()}
        table = bd.compare(fits)
    for name, fit in fits.items():
        held_out = fit.score(simulated[60:])["log_likelihood"] * 60 / 500
        assert table.loc[name, "elpd"] == pytest.approx(held_out, abs=3 * table.loc[name, "se"])
    assert table.index[0] == "learned"


@pytest.mark.slow
def test_arviz_takes_the_idata_as_it_is():
    data = bd.datasets.simulate(60, 4, n_context_features=1, random_seed=0).data
    fits = {"items": bd.Model(data, bd.Items()).fit(**QUIET), "bilinear": bd.Model(data, bd.Bilinear()).fit(**QUIET)}
    ours, theirs = bd.compare(fits), az.compare({name: fit.idata for name, fit in fits.items()})
    assert ours.index.tolist() == theirs.index.tolist() == ["bilinear", "items"]
    np.testing.assert_allclose(ours["weight"], theirs["weight"], atol=0.02)
    idata = fits["bilinear"].idata
    own = az.loo(idata)
    assert ours.loc["bilinear", "elpd"] == pytest.approx(own.elpd, abs=0.02)
    assert np.isfinite(az.summary(idata)["r_hat"].astype(float)).all()
    assert np.isfinite(az.psense(idata, var_names=["W"])["W"]).all()
    for plot in (az.plot_trace, az.plot_forest, az.plot_rank):
        assert plot(idata, var_names=["W"]) is not None
    assert az.plot_energy(idata) is not None


def test_what_cannot_be_compared():
    a, b = (bd.Model(featured(seed=seed), bd.Items()).fit("laplace", **QUIET) for seed in (0, 1))
    with pytest.raises(bd.ModelError, match="'b' is not of the same rankings"):
        bd.compare({"a": a, "b": b})
    with pytest.raises(bd.FitError, match="cross_validate"):
        bd.Model(a.data, bd.Items()).fit("map").loo()


@pytest.mark.filterwarnings("ignore::bayesdyad.errors.DataWarning")
def test_diagnosis_of_a_laplace_fit():
    assert bd.Model(featured(count=200), bd.Items()).fit("laplace", **QUIET).diagnose().ok
    one_sided = bd.Model(bd.Rankings.from_orderings([list("abcdefgh")] * 3), bd.Items(scale=100))
    skewed = one_sided.fit("laplace", correct=False, **QUIET)
    assert skewed.diagnostics["pareto_k"] > 0.7
    assert all(text in repr(skewed.diagnose()) for text in ('Use method="nuts"', "Never beaten"))


@pytest.mark.slow
def test_simulation_based_calibration_passes_the_model_and_fails_a_wrong_likelihood():
    p_values = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "sbc.py"))["p_values"]
    assert p_values("wrong", 60).min() < 1e-3 < p_values("ties", 60).min()


@pytest.mark.parametrize(("p_loo", "expected"), [(0.5, -30.0), (9.0, np.nan)])
def test_a_total_that_unreliable_rows_could_move_is_nan(p_loo, expected):
    rows = {"elpd": -10.0, "p_loo": [p_loo, 0.1, 0.1], "count": 1.0, "pareto_k": [1.2, 0.1, 0.1], "refitted": False}
    np.testing.assert_equal(loo.Loo(pd.DataFrame(rows), 0.7, "ranking").elpd, expected)
