"""Maximum likelihood against R's PlackettLuce and mlogit, and against published figures."""

import numpy as np
import pandas as pd
import pytest

import bayesdyad as bd


def check_worths(data, expected):
    fit = bd.Model(data, bd.Items()).fit("mle")
    assert fit.score(data)["log_likelihood"] == pytest.approx(expected["loglik"], abs=1e-5)
    contrasts = fit.contrasts(next(iter(expected["log_worth"]))).loc["all"]
    assert set(contrasts.index) == set(expected["log_worth"])
    np.testing.assert_allclose(contrasts["mean"], [expected["log_worth"][item] for item in contrasts.index], atol=1e-3)
    np.testing.assert_allclose(contrasts["sd"], [expected["se"][item] for item in contrasts.index], atol=1e-3)
    if "tie_delta" in expected:
        tie = fit.summary().loc["tie[2]"]
        assert tie["mean"] == pytest.approx(expected["tie_delta"]["tie2"], rel=1e-3)
        assert tie["sd"] / tie["mean"] == pytest.approx(expected["se"]["tie2"], abs=1e-3)


@pytest.mark.parametrize(
    ("name", "file"),
    [
        ("nascar83", "nascar83_long.csv"),
        ("beans", "beans_long.csv"),
        ("pudding", "pudding_long.csv"),
        ("netflix", "netflix.soc"),
    ],
)
def test_worths(reference, reference_values, name, file):
    check_worths(bd.read(reference / file), reference_values[name])


def test_skaters(reference, reference_values):
    data = bd.read(reference / "skaters.toc")
    assert len(data.describe().unbeaten) == 1
    check_worths(
        data.select(items=data.items.drop(data.describe().unbeaten)), reference_values["skaters_without_winner"]
    )


def test_fetched_beans_and_nascar(download_cache, reference_values):
    check_worths(bd.datasets.fetch_beans(), reference_values["beans"])
    nascar = bd.datasets.fetch_nascar()
    check_worths(nascar.select(items=nascar.items.drop(nascar.describe().winless)), reference_values["nascar83"])


def test_salad(reference, reference_values):
    data, expected = (
        bd.read(reference / "salad.csv", item_features=reference / "salad_features.csv"),
        reference_values["salad"],
    )
    fit = bd.Model(data, bd.Linear()).fit("mle")
    assert fit.score(data)["log_likelihood"] == pytest.approx(expected["loglik"], abs=1e-5)
    for name, error in expected["se"].items():
        assert fit.summary().loc[f"beta[{name}]", ["mean", "sd"]].tolist() == pytest.approx(
            [expected["coef"][name], error], abs=1e-3
        )


@pytest.mark.parametrize("with_items", [False, True])
def test_game(reference, reference_values, with_items):
    data = bd.read(reference / "game.csv", item="platform", context_features=["age", "hours"], dyad_features=["own"])
    utility, expected = bd.Linear() + bd.Bilinear(), reference_values["game"]
    fit = bd.Model(data, utility + bd.Items() if with_items else utility).fit("mle")
    assert fit.score(data)["log_likelihood"] == pytest.approx(expected["loglik"], abs=1e-5)
    summary = fit.summary()
    assert summary.loc["beta[own]", ["mean", "sd"]].tolist() == pytest.approx(
        [expected["coef"]["own"], expected["se"]["own"]], abs=1e-3
    )
    for name, value in expected["coef"].items():
        feature, _, platform = name.partition(":")
        label = {"(Intercept)": "worth[{}]" if with_items else "W_intercept[{}]"}.get(feature, f"W[{feature}, {{}}]")
        if platform:
            assert summary["mean"][label.format(platform)] - summary["mean"][label.format("PC")] == pytest.approx(
                value, abs=1e-3
            )
    newborn = pd.DataFrame({"platform": data.items, "own": 0, "age": 0, "hours": 0})
    with pytest.warns(bd.DataWarning, match="far outside"):
        errors = fit.contrasts("PC", dyads=newborn).loc["all", "sd"].drop("PC")
    np.testing.assert_allclose(errors, [expected["se"][f"(Intercept):{item}"] for item in errors.index], atol=1e-3)


def test_travel_mode():
    data = bd.datasets.load_travel_mode()
    income_by_air = bd.Linear(
        feature_map=lambda d: pd.DataFrame({"income": d["income"] * (d["item"] == "air")}), name="air"
    )
    fit = bd.Model(data, bd.Items() + bd.Linear(["cost", "wait"]) + income_by_air).fit("mle")
    assert fit.score(data)["log_likelihood"] == pytest.approx(-199.128369, abs=1e-6)
    estimates = fit.summary().loc[["beta[cost]", "beta[wait]", "air[income]"], "mean"]
    assert estimates.tolist() == pytest.approx([-0.015502, -0.096125, 0.013287], abs=1e-6)
