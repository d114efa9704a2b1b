"""The continuous search, and the Gaussian process behind it."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import approx_fprime
from scipy.special import ndtr

import bayesdyad as bd
from bayesdyad.elicit import Query, Search, Setting
from bayesdyad.elicit.acquisition import compute_expected_maximum
from bayesdyad.terms.pair_process import NOISE, Comparisons, PairProcess, squared_exponential

BOUNDS = {"sugar": (0, 20), "pitch": (20, 20_000)}


@pytest.fixture
def process(rng):
    comparisons = Comparisons(rng.random((10, 3)), np.arange(5) == 2, np.array([0, 1, 1]), np.zeros(10))
    return PairProcess.prior(comparisons, np.array([0.4, 0.7])).propagated(40)


def test_the_posterior_is_that_of_weighted_prior_draws(process, rng):
    new = rng.random((3, 3))
    points = np.vstack([process.comparisons.points, new]) / [0.4, 0.7, 0.7]
    values = rng.multivariate_normal(np.zeros(13), 9 * squared_exponential(points, points), 300_000)
    gaps = (values[:, :10:2] - values[:, 1:10:2]) / np.sqrt(NOISE)
    weights = np.where(process.comparisons.is_tie, np.exp(-(gaps**2) / 2), ndtr(gaps)).prod(axis=1)
    covariance = np.cov(values[:, 10:].T, aweights=weights)
    errors = np.sqrt(covariance.diagonal() * (weights**2).sum()) / weights.sum()
    assert (np.abs(process.mean(new) - np.average(values[:, 10:], 0, weights)) < 4 * errors).all()
    assert (np.abs(np.sqrt(process.covariance(new).diagonal()) - np.sqrt(covariance.diagonal())) < 4 * errors).all()


def test_the_gradient_of_the_evidence(process):
    def value(hyperparameters):
        return replace(process, hyperparameters=hyperparameters).log_posterior()[0]

    point = process.hyperparameters + 0.3
    gradient = replace(process, hyperparameters=point).log_posterior()[1]
    np.testing.assert_allclose(gradient, approx_fprime(point, value, 1e-6), atol=1e-4)


def test_the_expected_best_is_the_simulated_one(rng):
    means, covariance = np.array([0.3, 1.0]), np.array([[2.0, 0.8], [0.8, 1.0]])
    best = rng.multivariate_normal(means, covariance, 100_000).max(axis=1)
    assert abs(compute_expected_maximum(means, covariance)[0, 1] - best.mean()) < 4 * best.std() / np.sqrt(len(best))


def tuned(seed, rng):
    """The best pitch is 440, and sugar does not matter."""
    search = Search(BOUNDS, random_seed=seed, budget=40, logarithmic=["pitch"])
    while query := search.ask():
        assert search.ask() == query
        search.tell(
            query, sorted(query.items, key=lambda setting: 10 * np.log(setting["pitch"] / 440) ** 2 - rng.gumbel())
        )
    return search


def test_a_feature_that_does_not_matter_gets_the_longer_length_scale(rng):
    lengths = pd.DataFrame([tuned(seed, rng).length_scales for seed in range(10)])
    ratios = np.log(lengths["sugar"] / lengths["pitch"])
    assert ratios.mean() > 3 * ratios.sem()


def test_it_finds_a_best_ratio(rng):
    search = tuned(0, rng)
    assert 350 < search.best()["pitch"] < 550
    shortfall = search.shortfall(pd.DataFrame([dict(search.best()), {"sugar": 10, "pitch": 5000}]))
    assert shortfall["mean"][0] == pytest.approx(0, abs=1e-6)
    assert shortfall["mean"][1] > 2 * shortfall["sd"][1]


def test_the_log_keeps_ties_skips_and_undos(tmp_path):
    log = tmp_path / "search.jsonl"
    with Search(BOUNDS, log, 0) as search:
        for _ in range(4):
            search.tell(query := search.ask(), query.items)
        search.tell(query := search.ask(), [set(query.items)])
        search.skip(skipped := search.ask())
        search.tell(query := search.ask(), query.items)
        assert set(query.items) != set(skipped.items)
        assert search.undo() == query == search.ask()
    with Search(BOUNDS, log, 0) as resumed:
        pd.testing.assert_frame_equal(resumed.history, search.history)
        assert resumed.ask() is not None
    data = bd.elicit.read_log(log)
    assert (len(data), data.tie_sizes) == (5, (2,))
    assert data.item_features.iloc[0].to_dict() == dict(search.history["ordering"][0][0])
    with pytest.raises(bd.DataError, match="differs in 'bounds'"):
        Search(BOUNDS | {"sugar": (0, 30)}, log)


@pytest.mark.parametrize("ends", [(3, 1), (0, np.inf), (1,), "ab", ("a", "b"), (0, np.nan), 5])
def test_bad_bounds_are_refused(ends):
    with pytest.raises(bd.ModelError, match="bounds of 'sugar'"):
        Search({"sugar": ends})


def test_a_setting_out_of_bounds_is_refused():
    search = Search({"sugar": (0, 1)})
    query = Query("all", [Setting({"sugar": 0.5}), Setting({"sugar": 2})])
    with pytest.raises(bd.DataError, match="within"):
        search.tell(query, query.items)
    with pytest.raises(bd.DataError, match="no answers"):
        search.best()


@pytest.mark.parametrize("side", ["item", "context"])
def test_a_kernel_learns_which_feature_matters(side, rng, tmp_path):
    features = pd.DataFrame(rng.normal(size=(300, 3)), columns=["wavy", "idle", "spare"])
    features["colour"] = rng.choice(["red", "green", "blue"], 300)
    utility = 3 * np.sin(3 * features["wavy"].to_numpy())
    if side == "item":
        orderings = [
            sorted(pair, key=lambda item: -utility[item] - rng.gumbel()) for pair in np.arange(300).reshape(-1, 2)
        ]
        data = bd.Rankings.from_orderings(orderings, item_features=features, unranked="omit")
    else:
        orderings = [["a", "b"] if own > rng.logistic() else ["b", "a"] for own in utility]
        data = bd.Rankings.from_orderings(orderings, context_features=features)
    train, test = data.split(0.3, random_seed=0)
    fixed, learned = (bd.Model(train, bd.Kernel(length_scale=own)).fit("map") for own in (None, "learned"))
    assert learned.score(test)["log_likelihood"] > fixed.score(test)["log_likelihood"]
    lengths = getattr(learned.posterior.specification.components[0], side).length_scale
    assert 2 * lengths[0] < lengths[1:].min()
    learned.save(tmp_path / "fit.nc")
    assert bd.load(tmp_path / "fit.nc").score(test)["log_likelihood"] == learned.score(test)["log_likelihood"]
    with pytest.raises(bd.ModelError, match="Search"):
        bd.Elicitation(bd.Kernel(length_scale="learned"), data=train)
