"""Data on which a mode, or the check that it exists, is easily got wrong."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import bayesdyad as bd


def pairs_with_gaps(gaps, weights=None):
    """The left item won each pair, and had this much more of the feature."""
    table = pd.DataFrame({"left": "a", "right": "b", "gap": gaps, "zero": 0.0})
    return bd.Rankings.from_pairs(table, winner=None, dyad_features={"x": ("gap", "zero")}, weight=weights)


def test_an_outlier_is_not_separation(rng):
    gaps = rng.normal(size=500)
    gaps *= np.where(gaps > rng.logistic(size=500), 1, -1)
    plain, outlying = (bd.Model(pairs_with_gaps(values), bd.Linear()).fit("mle") for values in (gaps, [*gaps, 99_999]))
    assert outlying.summary()["mean"].item() == pytest.approx(plain.summary()["mean"].item(), abs=1e-4)


@pytest.mark.parametrize("weights", [[1e-6] * 4, [1, 1, 1e6, 1e6]])
def test_separation_is_found_whatever_the_weights(weights):
    with pytest.raises(bd.FitError, match="separable"):
        bd.Model(pairs_with_gaps([1.0, 2.0, 0.0, 0.0], weights), bd.Linear()).fit("mle")


def test_the_unit_of_the_weights_does_not_move_the_estimate():
    data = bd.datasets.load_travel_mode()
    plain, tiny = (bd.Model(replace(data, weights=data.weights * unit), bd.Linear()).fit("mle") for unit in (1, 1e-12))
    np.testing.assert_allclose(tiny.summary()["mean"], plain.summary()["mean"], rtol=1e-6)
    assert tiny.diagnostics["log_density"] == pytest.approx(1e-12 * plain.diagnostics["log_density"])


def test_of_many_maxima_the_smallest_is_given():
    data = bd.datasets.simulate(200, 120, size=20, n_item_features=1, scale=0.5, random_seed=0).data
    with pytest.warns(bd.DataWarning, match="not unique"):
        fit = bd.Model(data, bd.Items() + bd.Linear()).fit("mle")
    worths, slope = (values.ravel() for values in fit.posterior.draws.values)
    feature = data.item_features.to_numpy().ravel()
    assert worths @ (feature - feature.mean()) / feature.std() == pytest.approx(slope.item(), abs=1e-6)


def test_a_chain_of_comparisons_does_not_collapse_the_scale():
    table = pd.DataFrame({"left": range(149), "right": range(1, 150), "won": 600, "lost": 400})
    data = bd.Rankings.from_pairs(table, counts={"won": "left", "lost": "right"})
    worths = bd.Model(data, bd.Items()).fit("map").utility().to_numpy().ravel()
    assert np.median(-np.diff(worths)) == pytest.approx(np.log(1.5), abs=0.02)
