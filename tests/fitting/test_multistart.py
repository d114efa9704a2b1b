"""The method "map" for networks and products of factors: the scales are learned, and noise is not fitted."""

import numpy as np
import pandas as pd
import pytest

import bayesdyad as bd
from bayesdyad.fitting import multistart
from bayesdyad.fitting.settings import Settings
from bayesdyad.model.density import Density

QUIET = {"random_seed": 0, "progressbar": False}


def simulate_low_rank(context_count=600, feature_count=40, item_count=12, dtype=float):
    """Return rankings from a rank-2 matrix, and that matrix with centred rows."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(context_count, feature_count)).astype(dtype)
    matrix = rng.normal(size=(feature_count, 2)) @ rng.normal(size=(2, item_count)) / np.sqrt(4 * feature_count)
    scores = x @ matrix + np.linspace(-1, 1, item_count) + rng.gumbel(size=(context_count, item_count))
    return bd.Rankings.from_scores(scores, context_features=x), matrix - matrix.mean(axis=1, keepdims=True)


def estimate_matrix(data, term):
    return bd.Model(data, term).fit("map", restarts=1 if term.rank else None, **QUIET).idata.posterior["W"].values[0, 0]


def test_the_rank_is_learned():
    data, expected = simulate_low_rank()
    automatic, oracle, full = (estimate_matrix(data, bd.Bilinear(rank=rank)) for rank in ("auto", 2, None))
    singular_values = np.linalg.svd(automatic, compute_uv=False)
    assert singular_values[2] < 0.1 * singular_values[1]
    assert np.linalg.norm(automatic - expected) < 1.1 * np.linalg.norm(oracle - expected)
    assert np.linalg.norm(automatic - expected) < 0.7 * np.linalg.norm(full - expected)


def test_factors_are_shrunk_so_that_their_predictions_are_calibrated():
    """A posterior mean has a regression slope of 1 for the truth."""
    data, expected = simulate_low_rank(150, 100)
    estimate = estimate_matrix(data, bd.Bilinear(rank=2))
    assert np.vdot(estimate, expected) / np.vdot(estimate, estimate) == pytest.approx(1, abs=0.12)


def test_main_effects_beside_factors_learn_the_scale_of_items():
    data, _ = simulate_low_rank(300)
    scales = [
        bd.Model(data, term).fit("map", **QUIET).summary().loc[name, "mean"]
        for term, name in ((bd.Bilinear(rank=2), "W_intercept_scale"), (bd.Bilinear(), "W_intercept_scale"))
    ]
    assert scales[0] == pytest.approx(scales[1], rel=0.15)


def test_latent_factors_survive_few_responses_from_each_person():
    rng = np.random.default_rng(1)
    tastes, loadings = rng.normal(size=200), np.linspace(-2, 2, 9)
    subsets = [rng.permutation(9)[:4] for _ in tastes]
    orderings = [
        items[np.argsort(-taste * loadings[items] - rng.gumbel(size=4))].tolist()
        for taste, items in zip(tastes, subsets, strict=True)
    ]
    data = bd.Rankings.from_orderings(orderings, items=range(9), unranked="omit")
    utility = bd.Model(data, bd.Items() + bd.Latent(1)).fit("map", **QUIET).utility().mean(("chain", "draw"))
    assert np.corrcoef(utility.to_numpy().ravel(), np.outer(tastes, loadings).ravel())[0, 1] > 0.6


def test_float32_features_are_not_widened_and_give_the_same_fit():
    narrow, wide = (simulate_low_rank(200, dtype=dtype)[0] for dtype in (np.float32, float))
    [component] = bd.Model(narrow, bd.Bilinear(rank=2)).specification.components
    [(_, product, _)] = component.prepare(narrow).products
    assert (product.left.table.dtype, product.left.table.shape) == (np.float32, (200, 40))
    np.testing.assert_allclose(*(estimate_matrix(data, bd.Bilinear(rank=2)) for data in (narrow, wide)), atol=5e-3)


def test_early_stopping_holds_out_whole_contexts(rng):
    contexts = np.repeat(np.arange(20), 5)
    votes = pd.DataFrame({"left": "a", "right": "b", "winner": rng.choice(["left", "right"], 100), "prompt": contexts})
    data = bd.Rankings.from_pairs(votes, context="prompt", context_features=rng.normal(size=(20, 2)))
    settings = Settings(method="map", draws=1, chains=1, rng=rng, progressbar=False, early_stopping=0.25)
    train, _ = multistart._split_for_validation(Density(bd.Model(data, bd.Neural(2)).specification, data), settings)
    assert sorted(set(np.bincount(train.data.units("context")))) == [5]
    assert len(train.data) == 75


def test_a_network_vanishes_where_the_utilities_are_linear():
    simulated = bd.datasets.simulate(150, 8, n_context_features=12, random_seed=0).data
    fits = [bd.Model(simulated, terms).fit("map", **QUIET) for terms in (bd.Bilinear(), bd.Bilinear() + bd.Neural())]
    expected, actual = (fit.utility().mean(("chain", "draw")) for fit in fits)
    assert np.corrcoef(expected.to_numpy().ravel(), actual.to_numpy().ravel())[0, 1] > 0.999


def test_adding_trees_does_not_remove_a_network_that_predicts_better():
    rng = np.random.default_rng(0)
    features = pd.DataFrame(rng.normal(size=(1200, 4))).add_prefix("x")
    projections = features.to_numpy() @ rng.normal(size=(4, 2))
    scores = -np.sum((projections[:, None] - rng.normal(size=(4, 2))) ** 2 * rng.uniform(0.3, 2, (4, 2)), axis=2)
    data = bd.Rankings.from_scores(scores, context_features=features)
    utilities = bd.Bilinear() + bd.Neural() + bd.Trees(), bd.Bilinear() + bd.Trees()
    fits = [bd.Model(data[:200], utility).fit("map", **QUIET) for utility in utilities]
    scores = np.array([[fit.score(data[200 + start :: 10])["kendall_tau"] for start in range(10)] for fit in fits])
    gains = scores[0] - scores[1]
    assert gains.mean() > 3 * gains.std(ddof=1) / np.sqrt(len(gains))


def test_a_network_alone_keeps_a_weak_linear_signal():
    rng = np.random.default_rng(0)
    features = pd.DataFrame(rng.normal(size=(1200, 7))).add_prefix("x")
    scores = features.to_numpy() @ rng.normal(0, 0.25, (7, 7)) + rng.normal(size=(1200, 7))
    data = bd.Rankings.from_scores(scores, context_features=features)
    network, linear = (
        bd.Model(data[:200], utility).fit("map", **QUIET).score(data[200:])["kendall_tau"]
        for utility in (bd.Neural(), bd.Bilinear())
    )
    # Of a random order of seven items, τ has an sd of 0.32.
    assert linear > 20 * 0.32 / np.sqrt(1000)
    assert network > 0.7 * linear


def test_an_unneeded_network_does_not_shrink_the_slopes_of_collinear_features():
    rng = np.random.default_rng(0)
    features = pd.DataFrame(rng.normal(size=(80, 1)) + 0.05 * rng.normal(size=(80, 4))).add_prefix("x")
    slopes = rng.normal(0, 10, (4, 4))
    scores = features.to_numpy() @ (slopes - 0.9 * slopes.mean(axis=0)) + rng.gumbel(size=(80, 4))
    data = bd.Rankings.from_scores(scores, context_features=features)
    with_network, alone = (
        bd.Model(data, utility).fit("map", **QUIET).posterior.draws.variables["W_scale"].mean()
        for utility in (bd.Bilinear() + bd.Neural(), bd.Bilinear())
    )
    assert with_network == pytest.approx(alone, rel=0.1)
