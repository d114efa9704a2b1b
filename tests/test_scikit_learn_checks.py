"""scikit-learn's own checks of an estimator."""

import numpy as np
import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

import bayesdyad as bd

OWN_WORDS = "The input is refused, in words that name the feature or the cause and are not scikit-learn's."
EXCEPTIONS = {
    "check_all_zero_sample_weights_error": OWN_WORDS,
    "check_complex_data": OWN_WORDS,
    "check_dtype_object": OWN_WORDS,
    "check_estimators_nan_inf": OWN_WORDS,
    "check_estimators_empty_data_messages": "With no features, the labels' own worths can still be fitted.",
    "check_estimator_sparse_array": "predict_proba has an axis for the ranks, where the check wants two classes.",
    "check_estimator_sparse_matrix": "predict_proba has an axis for the ranks, where the check wants two classes.",
}


def as_ranks(y):
    """The checks have only classes and numbers for targets. An even one puts the first of two items on top."""
    if y is None:
        return None
    first = np.asarray(y).reshape(len(np.asarray(y)), -1)[:, :1].astype(float)
    return np.where(first.round() % 2 == 0, [1, 2], [2, 1])


class OnRanks:
    def fit(self, X, y, sample_weight=None):
        return super().fit(X, as_ranks(y), sample_weight)

    def partial_fit(self, X, y, sample_weight=None):
        return super().partial_fit(X, as_ranks(y) if hasattr(self, "fit_") else y, sample_weight)

    def score(self, X, y, sample_weight=None):
        return super().score(X, as_ranks(y), sample_weight)


class LabelRanker(OnRanks, bd.LabelRanker):
    pass


class DyadRanker(OnRanks, bd.DyadRanker):
    pass


@pytest.mark.filterwarnings("ignore")
@parametrize_with_checks(
    [LabelRanker(random_state=0), DyadRanker(((0.0,), (1.0,)), random_state=0)],
    expected_failed_checks=lambda estimator: EXCEPTIONS,
)
def test_the_check_passes(estimator, check):
    check(estimator)


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_feature_that_is_not_finite_is_refused(value):
    X, Y = np.arange(4.0)[:, None], [[1, 2], [1, 2], [2, 1], [2, 1]]
    if np.isinf(value):  # In training, NaN is a missing value with its own indicator.
        with pytest.raises(bd.DataError, match="x0"):
            bd.LabelRanker().fit(np.where(X == 2, value, X), Y)
    with pytest.raises(bd.DataError, match="x0"):
        bd.LabelRanker().fit(X, Y).predict([[value]])
