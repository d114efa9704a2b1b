"""Reports on dyad models."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayesdyad as bd
from bayesdyad.reporting import overview
from bayesdyad.reporting.holdout import estimate_mean, split_by_context


def test_a_new_algorithm_is_ranked_and_accuracy_is_held_out(write_report, rng):
    """A high rate is best on large problems and worst on small ones, so one fixed order is no better than chance."""
    sizes, rates = np.linspace(-1, 1, 40), np.linspace(-1, 1, 12)
    scores = pd.DataFrame(20 * np.outer(sizes, rates) + rng.gumbel(size=(40, 12)), columns=list("abcdefghijkl"))
    features = {
        "context_features": pd.DataFrame({"size": sizes}),
        "item_features": pd.DataFrame({"rate": rates}, scores.columns),
    }
    fit = bd.Model(bd.Rankings.from_scores(scores, **features), bd.Bilinear(scale=10)).fit("map")
    new_items = pd.DataFrame({"rate": [0.0]}, ["new"])
    _, text, tables = write_report(fit, new_items=new_items, labels={"item": "algorithm", "context": "problem"})
    assert "On 10 problems held out" in text
    assert "which is reliably worse" in text
    assert "were held out too" in text
    accuracy = tables["held_out_accuracy"].iloc[0]
    assert accuracy["This model"] > 0.8 > 0.65 > accuracy["One fixed order"]
    # By symmetry, an algorithm with the middle rate has the middle rank.
    assert tables["new_items"].set_index("Algorithm").loc["new", "Average rank"] == pytest.approx(7, abs=0.1)
    np.testing.assert_allclose(tables["rank_probabilities"].filter(regex="^Rank").sum(axis=1), 1)
    assert tables["recommendations"]["Best algorithm"][[0, 2]].tolist() == ["a", "l"]
    with pytest.raises(bd.DataError, match="which the training data ranks"):
        write_report(fit, new_items=new_items.set_axis(["a"]))


def test_a_model_that_memorises_contexts_scores_no_better_than_chance(write_report, rng):
    """Each context repeats one random order three times under different ids, and its features are noise."""
    orders = np.repeat([rng.permutation(list("abcd")) for _ in range(48)], 3, axis=0).tolist()
    features = pd.DataFrame(np.repeat(rng.normal(size=(48, 46)), 3, axis=0)).add_prefix("x")
    fit = bd.Model(bd.Rankings.from_orderings(orders, context_features=features), bd.Bilinear(scale=10)).fit("map")
    train, test, _ = split_by_context(fit)
    assert not set(train.to_long()["x0"]) & set(test.to_long()["x0"])
    assert fit.score(fit.data)["kendall_tau"] > 0.9
    # The pair accuracy of a random order of four items has an sd of 0.245, and 12 contexts are held out.
    accuracy = write_report(fit).tables["held_out_accuracy"]["This model"][0]
    assert accuracy == pytest.approx(0.5, abs=3 * 0.245 / np.sqrt(12))


def test_the_interval_of_a_mean_is_clustered(rng):
    values = rng.random(10)
    expected = stats.ttest_1samp(values, 0).confidence_interval(0.9)
    actual = estimate_mean(np.repeat(values, 3), np.ones(30), np.repeat(np.arange(10), 3))
    np.testing.assert_allclose(actual, [values.mean(), *expected])


def test_simulated_rank_probabilities_match_the_exact_ones(monkeypatch):
    fit = bd.Model(bd.datasets.load_travel_mode()[:30], "0 + time").fit("mle")
    exact = overview.compute_rank_probabilities(fit)
    monkeypatch.setattr(overview, "_EXACT_SECONDS", 0.0)
    monkeypatch.setattr(overview, "_SIMULATED_ENTRY_COUNT", 120 * 2500)
    simulated = overview.compute_rank_probabilities(fit)
    assert not simulated.marginals.equals(exact.marginals)
    np.testing.assert_allclose(simulated.marginals, exact.marginals, atol=4.5 * 0.5 / np.sqrt(2500))
    np.testing.assert_allclose(simulated.mean_ranks, exact.mean_ranks, atol=4.5 * 1.5 / np.sqrt(2500))


def test_an_untestable_new_item_is_flagged_and_not_recommended(write_report, rng):
    sizes, rates = np.linspace(1, 2, 20), np.linspace(0, 1, 5)
    scores = pd.DataFrame(4 * np.outer(sizes, rates) + rng.gumbel(size=(20, 5)), columns=list("abcde"))
    items = pd.DataFrame({"rate": rates}, scores.columns)
    data = bd.Rankings.from_scores(scores, context_features=pd.DataFrame({"size": sizes}), item_features=items)
    fit = bd.Model(data, bd.Bilinear(scale=3)).fit("map")
    _, text, tables = write_report(fit, new_items=pd.DataFrame({"rate": [5.0]}, ["new"]))
    for expected in ("new: rate 5.", "far outside the range", "too few items to test", "e has the best average rank"):
        assert expected in text
    assert set(tables["recommendations"]["Best item"]) == {"e"}
