"""Sandwich standard errors and the estimation table, against a logit's formulas and Biogeme."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

import bayesdyad as bd
from tests.swissmetro import read_swissmetro

FEATURES = ["x0", "x1"]
PERSON_COUNT, TASK_COUNT = 60, 8


@pytest.fixture(scope="module")
def panel():
    """People's slopes differ, so a pooled logit is wrong. Return the data and its (task, item, feature) array."""
    rng = np.random.default_rng(0)
    features = rng.normal(size=(PERSON_COUNT * TASK_COUNT, 3, 2))
    slopes = np.repeat(rng.normal([-1, 0.5], [1.0, 1.5], (PERSON_COUNT, 2)), TASK_COUNT, axis=0)
    chosen = (np.einsum("tif,tf->ti", features, slopes) + rng.gumbel(size=features.shape[:2])).argmax(axis=1)
    rows = np.arange(features.size // 2)
    table = pd.DataFrame(features.reshape(-1, 2), columns=FEATURES)
    table = table.assign(
        task=rows // 3, item=rows % 3, id=rows // (3 * TASK_COUNT), chosen=rows % 3 == chosen[rows // 3]
    )
    return bd.Rankings.from_choices(table, "task", "item", groups="id", dyad_features=FEATURES), features, chosen


def compute_sandwich(panel, slopes, cluster_size, prior_precision=0.0):
    _, features, chosen = panel
    probabilities = softmax(features @ slopes, axis=1)
    deviations = features - np.einsum("ti,tif->tf", probabilities, features)[:, None]
    scores = deviations[np.arange(len(chosen)), chosen].reshape(-1, cluster_size, 2).sum(axis=1)
    bread = np.linalg.inv(np.einsum("ti,tif,tig->fg", probabilities, deviations, deviations) + prior_precision)
    return bread @ (len(scores) / (len(scores) - 1) * scores.T @ scores + prior_precision) @ bread


@pytest.mark.parametrize(("cluster", "cluster_size"), [("id", TASK_COUNT), ("ranking", 1), ("task", 1)])
def test_maximum_likelihood_matches_the_formula(panel, cluster, cluster_size):
    fit = bd.Model(panel[0], bd.Linear()).fit("mle")
    summary = fit.summary(cluster=cluster)
    slopes = summary["mean"].to_numpy()
    covariance = compute_sandwich(panel, slopes, cluster_size)
    np.testing.assert_allclose(summary["sd"], np.sqrt(np.diag(covariance)), rtol=1e-4)
    gradient = np.array([slopes[1] / slopes[0] ** 2, -1 / slopes[0]])
    actual = bd.market.willingness_to_pay(fit, "x0", cluster=cluster)["sd"].item()
    assert actual == pytest.approx(np.sqrt(gradient @ covariance @ gradient), rel=1e-4)


@pytest.mark.parametrize(("method", "tolerance"), [("map", 1e-3), ("laplace", 4 / np.sqrt(4000))])
def test_a_prior_keeps_its_part_of_the_uncertainty(panel, method, tolerance):
    fit = bd.Model(panel[0], bd.Linear(scale=0.1, units="own")).fit(method, random_seed=0)
    summary = fit.summary(cluster="id")
    covariance = compute_sandwich(panel, summary["mean"].to_numpy(), TASK_COUNT, 100 * np.eye(2))
    np.testing.assert_allclose(summary["mean"], fit.summary()["mean"])
    np.testing.assert_allclose(summary["sd"], np.sqrt(np.diag(covariance)), rtol=tolerance)


def test_counts_are_separate_rankings_and_survey_weights_have_no_unit(panel):
    data = panel[0]
    counts = 1 + np.arange(len(data)) % 3

    def compute_errors(rankings):
        return bd.Model(rankings, bd.Linear()).fit("mle").summary(cluster="ranking")["sd"]

    repeated = data[np.repeat(np.arange(len(data)), counts)]
    np.testing.assert_allclose(compute_errors(replace(data, weights=1.0 * counts)), compute_errors(repeated), rtol=1e-4)
    np.testing.assert_allclose(
        *(compute_errors(replace(data, weights=unit * counts)) for unit in (0.7, 90.1)), rtol=1e-4
    )


def test_unsupported_fits_are_refused(panel, hierarchical):
    data = panel[0]
    with pytest.raises(bd.FitError, match="has some by 'id'"):
        hierarchical.summary(cluster="id")
    with pytest.raises(bd.ModelError, match="Did you mean 'id'"):
        bd.Model(data, bd.Linear()).fit("mle").summary(cluster="ID")
    with pytest.raises(bd.DataError, match="gives 5 clusters"):
        bd.Model(data[:40], bd.Linear()).fit("mle").summary(cluster="id")
    with pytest.raises(bd.DataError, match="partial_fit keeps only"):
        bd.Model(data[:240], bd.Linear()).fit("map").partial_fit(data[240:]).summary(cluster="id")
    with pytest.raises(bd.FitError, match='method="mle"'):
        hierarchical.estimation_table()


def test_estimation_table_of_travel_modes():
    fit = bd.Model(bd.datasets.load_travel_mode(), bd.Items() + bd.Linear(["cost"]) + bd.Bilinear(["income"])).fit(
        "mle"
    )
    table = fit.estimation_table("car")
    summary = fit.summary()["mean"]
    assert not any("car" in label for label in table.coefficients.index)
    for label in ("worth[{}]", "W[income, {}]"):
        expected = summary[label.format("air")] - summary[label.format("car")]
        assert table.coefficients.loc[label.format("air"), "estimate"] == pytest.approx(expected)
    assert table.coefficients.loc["beta[cost]", "robust_se"] == fit.summary(cluster="ranking").loc["beta[cost]", "sd"]
    log_likelihood, null = fit.score(fit.data)["log_likelihood"], 210 * np.log(1 / 4)
    expected = [210, 7, log_likelihood, null, 1 - log_likelihood / null, 1 - (log_likelihood - 7) / null]
    np.testing.assert_allclose(
        table.statistics, [*expected, 14 - 2 * log_likelihood, 7 * np.log(210) - 2 * log_likelihood]
    )


def test_a_categorys_reference_level(conjoint):
    fit = bd.Model(conjoint, bd.Linear()).fit("mle")
    coefficients = fit.estimation_table({"brand": "bolt"}).coefficients
    table = conjoint.to_long()
    dummies = table.assign(**{level: 1.0 * (table["brand"] == level) for level in ("acme", "core")})
    data = bd.Rankings.from_long(dummies, unordered=True, dyad_features=["acme", "core", "price", "warranty", "none"])
    expected = bd.Model(data, bd.Linear()).fit("mle").summary()[["mean", "sd"]]
    np.testing.assert_allclose(coefficients[["estimate", "se"]][:2], expected[:2], rtol=1e-4)


def test_the_null_model_of_pairs_fits_the_rate_of_ties():
    data = bd.Rankings.from_orderings([["a", "b"], ["b", "a"], [{"a", "b"}]], weight=[50, 30, 20])
    for family in (None, bd.ThurstoneFamily()):
        statistics = bd.Model(data, bd.Items(), family).fit("mle").estimation_table().statistics
        assert statistics["null_log_likelihood"] == pytest.approx(80 * np.log(0.4) + 20 * np.log(0.2))


def test_swissmetro_value_of_time_matches_biogeme(reference):
    fit = bd.Model(read_swissmetro(reference), "time + cost").fit("mle")
    rows = [
        bd.market.willingness_to_pay(fit, "cost", cluster=cluster).loc["time"] for cluster in (None, "ranking", "ID")
    ]
    np.testing.assert_allclose(
        [-60 * rows[0]["mean"], *(60 * row["sd"] for row in rows)], [70.7, 4.2, 6.1, 13.8], atol=0.05
    )
