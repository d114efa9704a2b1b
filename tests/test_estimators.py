import pickle

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import bayesdyad as bd


@pytest.fixture(scope="module")
def truth():
    return bd.datasets.simulate(120, 6, n_context_features=2, n_item_features=2, scale=3, random_seed=1)


def test_in_a_pipeline_under_a_grid_search(truth):
    X, Y = truth.data.context_features, truth.data.to_wide()
    for ranker in (bd.LabelRanker(), bd.DyadRanker(truth.data.item_features)):
        name = f"{type(ranker).__name__.lower()}__utility"
        search = GridSearchCV(make_pipeline(StandardScaler(), ranker), {name: [bd.Items(), bd.Bilinear()]}, cv=3).fit(
            X, Y
        )
        assert search.best_index_ == 1
        assert bd.metrics.kendall_tau(truth.utility.rank(axis=1, ascending=False).values, search.predict(X)) > 0.9


def test_it_is_the_model_and_follows_the_conventions(truth):
    X, Y = truth.data.context_features, truth.data.to_wide()
    with pytest.raises(NotFittedError):
        bd.LabelRanker().predict(X)
    ranker = clone(bd.DyadRanker(truth.data.item_features.to_numpy(), bd.Bilinear(scale=2))).fit(X, Y)
    fit = bd.Model(truth.data, bd.Bilinear(scale=2)).fit("map")
    np.testing.assert_allclose(pickle.loads(pickle.dumps(ranker)).predict_proba(X), fit.rank_marginals(), atol=1e-6)
    assert ranker.score(X, Y) == pytest.approx(fit.score(truth.data)["kendall_tau"])
    np.testing.assert_array_equal(
        ranker.predict(X, truth.data.item_features.to_numpy()[::-1]), ranker.predict(X)[:, ::-1]
    )
    with pytest.raises(ValueError, match="feature names"):
        ranker.predict(X[["x2", "x1"]])
    with pytest.raises(bd.DataError, match="row of ranks"):
        ranker.fit(X, Y[0])


def test_partial_fit_improves_on_the_first_batch(truth):
    X, Y = truth.data.context_features.to_numpy(), truth.data.to_wide().to_numpy()
    ranker = bd.LabelRanker(bd.Bilinear(scale=3)).partial_fit(X[:10], Y[:10])
    before = ranker.score(X[90:], Y[90:])
    assert ranker.partial_fit(X[10:90], Y[10:90]).score(X[90:], Y[90:]) > before
