"""The prior of a drift, and its fits against dense computations and NUTS."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import linalg, stats

import bayesdyad as bd
from bayesdyad.errors import holding_warnings
from bayesdyad.inference.factorization import selection
from tests.leagues import HALF_LIFE, RATE, UTILITY, covariance, fitted, league


def full(tridiagonal):
    diagonal, below = tridiagonal
    return np.diag(diagonal) + np.diag(below[:-1], 1) + np.diag(below[:-1], -1)


def test_both_forms_of_the_prior_are_the_process():
    [component] = bd.Model(league().data, bd.Drift(scale=RATE, half_life=HALF_LIFE)).specification.components
    [block] = component.blocks
    by_path = np.split(component.knots.value_times, component.knots.offsets[1:-1])
    assert [len(times) for times in by_path] == [6, 12, 12, 12, 12, 6]
    expected = linalg.block_diag(*map(covariance, by_path))
    np.testing.assert_allclose(np.linalg.inv(full(block.prior.precision(RATE, HALF_LIFE))), expected, atol=1e-9)
    root = RATE * block.prior.coordinates(block).values(np.eye(block.size))
    np.testing.assert_allclose(root.T @ root, expected, atol=1e-12)


def test_the_mode_is_that_of_the_general_optimiser():
    model = bd.Model(league().data, bd.Items(scale=1) + bd.Drift(scale=RATE, half_life=HALF_LIFE))
    smoothed, general = (model.fit("map", optimizer=name, progressbar=False) for name in ("auto", "lbfgs"))
    np.testing.assert_allclose(smoothed.trajectories(), general.trajectories(), atol=1e-4)


@pytest.mark.slow
def test_laplace_agrees_with_nuts():
    times = [1.0, 3.0, 5.5, 7.0]
    exact, approximate = (fitted(method).trajectories(times=times) for method in ("nuts", "laplace"))
    assert ((approximate["mean"] - exact["mean"]).abs() < 0.25 * exact["sd"]).all()
    np.testing.assert_allclose(approximate["sd"], exact["sd"], rtol=0.2)
    for name, truth in (("drift_scale", RATE), ("drift_half_life", HALF_LIFE)):
        logs = [np.log(fitted(method).posterior.draws.variables[name]) for method in ("nuts", "laplace")]
        assert abs(logs[1].mean() - logs[0].mean()) < 0.4 * logs[0].std()
        assert logs[1].std() == pytest.approx(logs[0].std(), rel=0.3)
        assert abs(logs[0].mean() - np.log(truth)) < 3 * logs[0].std()


def test_the_unit_of_time_and_counts_change_nothing():
    table = league().table
    in_days = bd.Rankings.from_pairs(table.assign(year=365 * table["year"] + 1e6), advantage=True, time="year")
    totals = table.value_counts().reset_index()
    counted = bd.Rankings.from_pairs(totals, advantage=True, time="year", weight="count")
    expected = fitted("map").leaderboard()["utility"]
    for data in (in_days, counted):
        fit = bd.Model(data, UTILITY).fit("map", progressbar=False)
        np.testing.assert_allclose(fit.leaderboard()["utility"], expected, atol=0.01)


def test_data_without_drift_is_given_little(rng):
    data = bd.datasets.simulate(1500, 5, random_seed=0).data
    timed = bd.Rankings.from_long(data.to_long().assign(day=lambda table: table["ranking"] // 30), time="day")
    paths = bd.Model(timed, bd.Items() + bd.Drift()).fit("map", progressbar=False).trajectories()
    assert paths["mean"].groupby("item").std().max() < 0.05


@pytest.mark.slow
def test_many_items_take_iterations_and_fewer_draws(monkeypatch):
    monkeypatch.setattr(selection, "_MAX_MULTIPLICATIONS", 0)
    monkeypatch.setattr(selection, "MAX_SMALL_SIZE", 0)
    fit = bd.Model(league().data, UTILITY).fit("laplace", random_seed=0, progressbar=False)
    assert fit.posterior.draws.count == bd.limits.ITERATED_DRAWS
    assert "limits.ITERATED_DRAWS" in repr(fit)
    found, exact = fit.trajectories(), fitted("nuts").trajectories()
    assert ((found["mean"] - exact["mean"]).abs() < 0.5 * exact["sd"]).all()


@pytest.mark.parametrize(("team_count", "match_count", "worth_sd"), [(8, 112, 3.0), (4, 30, 5.0), (12, 400, 0.1)])
def test_the_rate_stays_small_when_worths_are_constant(team_count, match_count, worth_sd, monkeypatch):
    monkeypatch.setattr(bd.limits, "SAMPLING_BUDGET", 0)
    rng = np.random.default_rng(2)
    worths = rng.normal(0, worth_sd, team_count)
    pairs = rng.random((match_count, team_count)).argsort()[:, :2]
    orderings = np.take_along_axis(pairs, np.argsort(-worths[pairs] - rng.gumbel(size=pairs.shape)), axis=1)
    data = bd.Rankings.from_orderings(orderings.tolist(), time=np.arange(match_count) // 4, unranked="omit")
    with holding_warnings():
        model = bd.Model(data, bd.Items() + bd.Drift())
        fits = [model.fit(method, random_seed=0, progressbar=False) for method in ("map", "laplace")]
    median = model.specification.blocks[-1].prior.rate
    assert all(fit.summary().loc["drift_scale", "mean"] < 5 * median for fit in fits)


def test_a_row_with_zero_weight_does_not_change_a_forecast():
    table = league().table.assign(count=1)
    extended = pd.concat([table, table[:1].assign(count=0, year=1000)], ignore_index=True)
    fixtures = table[["left", "right"]][-3:].assign(year=7.0)
    models = (
        bd.Model(bd.Rankings.from_pairs(rows, time="year", weight="count"), bd.Items() + bd.Drift())
        for rows in (table, extended)
    )
    np.testing.assert_allclose(*(model.fit("map").outcome_probabilities(fixtures) for model in models), atol=1e-6)


def test_an_unsure_rate_widens_the_draws_that_have_a_high_one():
    """At one covariance, the spread of the worths about their mode would not depend on the drawn rate."""
    fit = bd.Model(league(matches=200).data, bd.Drift()).fit("laplace", random_seed=0)
    values = fit.posterior.draws.values[0].reshape(2000, 2, -1)
    spreads = (values[:, 0] - values[:, 1]).std(axis=1)
    rates = np.log(fit.idata.posterior["drift_scale"].to_numpy()).reshape(2000, 2).mean(axis=1)
    assert stats.spearmanr(rates, spreads).statistic > 0.3


def test_every_method_learns_a_drift_with_damping(rng):
    worths = np.linspace(1.5, -1.5, 5)
    orderings = np.argsort(-worths - rng.gumbel(size=(40, 5))).tolist()
    data = bd.Rankings.from_orderings(orderings, time=np.arange(40) // 10)
    family = bd.PlackettLuceFamily(damping=True)
    with holding_warnings():  # The chains are short.
        fixed = bd.Model(data, bd.Items() + bd.Drift(scale=0.1, half_life=5), family).fit("laplace", 200, 2, 0)
        model = bd.Model(data, bd.Items() + bd.Drift(), family)
        learned = model.fit("nuts", 200, 2, 0, tune=300, progressbar=False)
        approximate = model.fit("laplace", 200, 2, 0, progressbar=False)
    estimate = model.fit("map", progressbar=False).leaderboard()["utility"]
    assert (abs(estimate - learned.leaderboard()["utility"]) < 2 * learned.leaderboard()["sd"]).all()
    for fit in (fixed, learned, approximate):
        board = fit.leaderboard().sort_index()
        assert (np.abs(board["utility"] - worths) < 4 * board["sd"]).all()
        assert board["sd"].max() < 2


@pytest.mark.parametrize("seed", range(4))
def test_raters_who_do_not_differ_leave_the_drift_as_it_was(seed):
    table = league().table.assign(judge=np.random.default_rng(seed).integers(3, size=600))
    data = bd.Rankings.from_pairs(table, advantage=True, time="year", groups="judge")
    rated = bd.Model(data, UTILITY, bd.PlackettLuceFamily(scale_by="judge")).fit("map")
    assert rated.score(data)["mean_log_likelihood"] == pytest.approx(
        fitted("map").score(data)["mean_log_likelihood"], abs=0.02
    )


def test_a_search_that_is_cut_short_warns():
    with pytest.warns(bd.ConvergenceWarning, match="did not converge in 2 iterations"):
        bd.Model(league().data, UTILITY).fit("map", max_iterations=2, progressbar=False)


@pytest.mark.slow
def test_simulation_based_calibration_is_uniform():
    data = league(teams=4, rounds=5, matches=60).data
    model = bd.Model(replace(data, dyad_features=data.dyad_features[[]]), bd.Items(scale=1) + bd.Drift())
    shares = bd.calibrate(model, 40, draws=150, tune=100, random_seed=0, progressbar=False).drop(columns="converged")
    assert {"drift_scale", "drift_half_life", "utility difference"} <= set(shares)
    assert min(stats.kstest(shares[name], "uniform").pvalue for name in shares) > 0.01 / shares.shape[1]
