"""Sums of structured terms: the Laplace approximation against NUTS, and what `Varying` can vary."""

import itertools
from functools import cache

import numpy as np
import pandas as pd
import pytest

import bayesdyad as bd

QUIET = {"random_seed": 0, "progressbar": False}
ITEM_COUNT = 8
TERMS = {
    "Items": bd.Items(),
    "Bilinear": bd.Bilinear(["age"], residuals=False),
    "Kernel": bd.Kernel(["age", "size"], inducing=4, residuals=False),
    "Category": bd.Category("brand"),
    "Members": bd.Members({item: [f"p{item % 5}", f"q{item % 3}"] for item in range(ITEM_COUNT)}),
    "Drift": bd.Drift(knots=4),
    "Varying": bd.Varying("person", ["x"], name="independent"),
    "correlated": bd.Varying("person", ["y", "z"], correlated=True),
    "crossed": bd.Varying("prompt", ["x", "y"], correlated=True),
    "nested": bd.Varying("site", ["x"]),
}


@cache
def simulate_choices(person_count=60, task_count=8):
    """Return choices among 3 items, by people in sites, on prompts, while the items' worths drift."""
    rng = np.random.default_rng(0)
    count = person_count * task_count
    tasks = pd.DataFrame({"task": range(count), "person": np.arange(count) // task_count})
    tasks = tasks.assign(
        site=tasks["person"] % 12, prompt=rng.integers(20, size=count), day=rng.integers(20, size=count)
    )
    table = tasks.assign(age=rng.normal(size=count)).loc[np.repeat(tasks.index, 3)].reset_index(drop=True)
    table["item"] = rng.random((count, ITEM_COUNT)).argsort()[:, :3].ravel()
    table[["x", "y", "z"]] = rng.normal(size=(len(table), 3))
    slopes = [1, -0.5, 0.5] + rng.normal(0, 0.8, (person_count, 3))[table["person"]]
    slopes += rng.normal(0, 0.4, (20, 3))[table["prompt"]] + rng.normal(0, 0.3, (12, 3))[table["site"]]
    worths = rng.normal(0, 0.7, ITEM_COUNT) + rng.normal(0, 0.15, (20, ITEM_COUNT)).cumsum(axis=0)
    utility = (slopes * table[["x", "y", "z"]]).sum(axis=1) + worths[table["day"], table["item"]]
    noisy = utility + rng.gumbel(size=len(table))
    table["chosen"] = noisy == noisy.groupby(table["task"]).transform("max")
    items = pd.DataFrame({"size": rng.normal(size=ITEM_COUNT), "brand": list("abcdabcd")})
    return bd.Rankings.from_choices(
        table,
        "task",
        "item",
        groups=["person", "site", "prompt"],
        time="day",
        context_features=["age"],
        item_features=items,
        dyad_features=["x", "y", "z"],
    )


def collect_draws(fit):
    """Return (draw, quantity) values: the reported parameters, the log scales, and some differences in utility."""
    posterior = fit.posterior.as_fitted()
    utility = posterior.utilities(fit.data[:40], posterior.evenly_spaced(None))
    columns = [table.values for table in (*posterior.tables(), *posterior.population_tables())]
    columns += [np.log(table.values) for table in posterior.scales()]
    return np.hstack([utility[:, ::3] - utility[:, 1::3], *(values.reshape(len(utility), -1) for values in columns)])


# A covering design: every pair of terms is in one of these sums.
SUMS = [
    ("Items", "Bilinear", "Drift", "Varying"),
    ("Items", "Kernel", "correlated", "nested"),
    ("Items", "Category", "Members", "crossed"),
    ("Bilinear", "Kernel", "Category", "crossed"),
    ("Bilinear", "Members", "correlated", "nested"),
    ("Kernel", "Members", "Drift", "Varying"),
    ("Category", "Drift", "correlated", "nested"),
    ("Varying", "correlated", "crossed", "Category"),
    ("Varying", "nested", "crossed", "Drift"),
]


def test_the_sums_cover_every_pair_of_terms():
    covered = {frozenset(pair) for names in SUMS for pair in itertools.combinations(names, 2)}
    assert covered == set(map(frozenset, itertools.combinations(TERMS, 2)))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::bayesdyad.errors.ConvergenceWarning")  # A rare divergence moves no mean.
@pytest.mark.parametrize("names", SUMS, ids="+".join)
def test_laplace_means_are_within_a_quarter_of_a_standard_deviation_of_nuts(names):
    model = bd.Model(simulate_choices(), sum((TERMS[name] for name in names), bd.Linear(["x", "y", "z"])))
    approximate = model.fit("laplace", chains=2, **QUIET)
    exact = model.fit("nuts", draws=1000, chains=2, tune=300, cores=1, **QUIET)
    assert approximate.method == "laplace"
    assert approximate.diagnose().ok
    assert exact.diagnostics["r_hat"] < 1.03
    actual, expected = collect_draws(approximate), collect_draws(exact)
    assert np.abs((actual.mean(axis=0) - expected.mean(axis=0)) / expected.std(axis=0)).max() < 0.25
    assert np.median(actual.std(axis=0) / expected.std(axis=0)) == pytest.approx(1, abs=0.07)


def test_map_integrates_out_the_random_effects_of_a_sum():
    utility = bd.Linear(["x", "y", "z"]) + TERMS["Drift"] + TERMS["correlated"] + TERMS["crossed"]
    model = bd.Model(simulate_choices(), utility)
    posterior = model.fit("laplace", chains=2, **QUIET).summary()[:3]
    estimate = model.fit("map", **QUIET).summary()[:3]
    assert (abs(estimate["mean"] - posterior["mean"]) < 0.4 * posterior["sd"]).all()
    assert estimate["lower"].isna().all()
    assert estimate.equals(model.fit("map", random_seed=1, progressbar=False).summary()[:3])


def simulate_panel(compute_utility, person_count=150, task_count=12):
    rng = np.random.default_rng(0)
    person, task, item = np.indices((person_count, task_count, 3)).reshape(3, -1)
    table = pd.DataFrame({"id": person, "task": person * task_count + task, "item": np.array(list("abc"))[item]})
    table["price"] = rng.uniform(1, 5, len(table))
    noisy = compute_utility(table, rng.normal(size=person_count)[person]) + rng.gumbel(size=len(table))
    table["chosen"] = noisy == noisy.groupby(table["task"]).transform("max")
    return table


def build_rankings(table, **features):
    return bd.Rankings.from_choices(table, "task", "item", groups="id", **features)


def test_each_item_has_its_own_spread_and_saves(tmp_path):
    """If only one of three worths varies, with the standard deviation s, the centred ones have 2s/3, s/3 and s/3."""
    data = build_rankings(simulate_panel(lambda table, normals: 3 * normals * (table["item"] == "b")))
    bd.Model(data, "(1 || id)").fit("laplace", draws=200, **QUIET).save(tmp_path / "fit.nc")
    spreads = bd.load(tmp_path / "fit.nc").population()["spread"]
    assert (abs(spreads.mean(["chain", "draw"]) - [1, 2, 1]) < 3 * spreads.std(["chain", "draw"])).all()


@pytest.mark.parametrize("bar", ["|", "||"])
def test_a_varying_formula_term_equals_its_computed_columns(bar, tmp_path):
    table = simulate_panel(lambda table, normals: (normals - 1) * np.log(table["price"]), 40)
    table = table.assign(log_price=np.log(table["price"]), squared=table["price"] ** 2)
    data = build_rankings(table, dyad_features=["price", "log_price", "squared"])
    terms = "log(price) + I(price ** 2)", "log_price + squared"
    computed, expected = (bd.Model(data, f"0 + {text} + ({text} {bar} id)").fit("map", **QUIET) for text in terms)
    computed.save(tmp_path / "fit.nc")
    computed = bd.load(tmp_path / "fit.nc")
    for name in ("mean", "spread"):
        np.testing.assert_allclose(computed.population()[name], expected.population()[name], rtol=1e-5)
    new = build_rankings(table[:72].assign(id=table["id"] + 100), dyad_features=["price", "log_price", "squared"])
    assert computed.score(new)["log_likelihood"] == pytest.approx(expected.score(new)["log_likelihood"], rel=1e-5)


def test_correlated_spline_slopes_get_population_means():
    table = simulate_panel(lambda table, normals: (normals - 2) * np.log(table["price"]), 40)
    model = bd.Model(build_rankings(table, dyad_features=["price"]), "0 + (bs(price, 3) | id)")
    means = model.fit("laplace", draws=200, **QUIET).population()["mean"].mean(["chain", "draw"])
    assert len(means) == 3
    assert means[-1] < -1
