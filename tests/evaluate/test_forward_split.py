import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import KFold, TimeSeriesSplit

import bayesdyad as bd


def votes(times, weights=None):
    orderings = [["a", "b"], ["b", "a"]] * (len(times) // 2)
    return bd.Rankings.from_orderings(orderings, time=times, weight=weights, groups={"who": [0] * len(times)})


@pytest.mark.parametrize("n_splits", [1, 3, 9])
def test_no_fold_trains_on_the_future_and_none_is_empty(n_splits, rng):
    data = votes(rng.permutation([*range(10), *[0] * 150, *[7] * 40]))
    folds = list(bd.ForwardSplit(n_splits).split(data))
    assert len(folds) == n_splits
    for train, test in folds:
        assert train.times.max() < test.times.min()
        assert len(train) == (data.times < test.times.min()).sum()
    assert len(folds[0][0]) + sum(len(test) for _, test in folds) == len(data)


def test_stretches_hold_equal_numbers_of_rankings_and_not_of_rows():
    data = votes(range(6), [1, 1, 1, 1, 4, 4])
    assert [test.times.tolist() for _, test in bd.ForwardSplit(2).split(data)] == [[4], [5]]


def test_starts_are_years_or_dates():
    data = votes(pd.date_range("2019-07-01", periods=6, freq="6MS"))
    for starts in ([2020, 2021], ["2021-01-01", "2020-01-01"]):
        assert [(len(train), len(test)) for train, test in bd.ForwardSplit(starts=starts).split(data)] == [
            (1, 2),
            (3, 3),
        ]


@pytest.mark.parametrize(
    ("splitter", "times", "message"),
    [
        (bd.ForwardSplit(2), [1, 1, 2, 2], "need 3 different times"),
        (bd.ForwardSplit(starts=[1]), [1, 1, 2, 2], "no rankings before 1"),
        (bd.ForwardSplit(starts=[2, 3]), [1, 1, 2, 2], "no rankings in the stretch from 3"),
        (bd.ForwardSplit(2), None, "Pass time="),
    ],
)
def test_folds_that_cannot_be_made(splitter, times, message):
    with pytest.raises(bd.DataError, match=message):
        next(splitter.split(bd.Rankings.from_orderings([["a", "b"]] * 4, time=times)))


@pytest.mark.filterwarnings("ignore::bayesdyad.errors.ConvergenceWarning")
def test_drift_is_cross_validated_forward():
    data = votes(np.arange(24) // 2)
    drift = bd.Items(scale=1) + bd.Drift()

    def count_training_rankings(utility, cv):
        scores = bd.cross_validate(data, utility, cv=cv, progressbar=False, random_seed=0)
        return scores["train_rankings"].tolist()

    assert count_training_rankings(drift, 2) == count_training_rankings(drift, TimeSeriesSplit(2)) == [8, 16]
    assert count_training_rankings(bd.Items(scale=1), 2) == [12, 12]
    for splitter in (KFold(2), bd.RankingSplit(2, random_seed=0)):
        with pytest.raises(bd.ModelError, match="ForwardSplit"):
            count_training_rankings(drift, splitter)
    assert count_training_rankings(drift, list(bd.RankingSplit(2, random_seed=0).split(data))) == [12, 12]
