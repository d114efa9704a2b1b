from dataclasses import replace

import numpy as np
import pytest

import bayesdyad as bd
from bayesdyad.evaluate import calibration


@pytest.fixture(params=[False, True], ids=["fixed context", "varying context"])
def data(request):
    return bd.datasets.simulate(
        40, 12, n_context_features=1, n_item_features=2, context_varies=request.param, random_seed=0
    ).data


def dyads(data):
    return set(zip(data.contexts[data.context_codes], data.items[data.item_codes], strict=True))


@pytest.mark.parametrize(
    ("dyad_type", "new"), [(1, (False, False)), (2, (True, False)), (3, (False, True)), (4, (True, True))]
)
def test_each_split_has_its_dyad_type(data, dyad_type, new):
    for train, test in bd.DyadSplit(dyad_type, 3, random_seed=0).split(data):
        assert not dyads(train) & dyads(test)
        assert {(context not in train.contexts, item not in train.items) for context, item in dyads(test)} == {new}
        for ranking, ordering in zip(test.ids, test.to_orderings(), strict=True):
            assert [dyad for dyad in data.select(ids=[ranking]).to_orderings()[0] if dyad in ordering] == ordering


def test_held_out_features_do_not_reach_the_fit(data):
    splitter = bd.DyadSplit(4, 3, random_seed=0)
    train, test = next(splitter.split(data))
    contexts, items = data.context_features.copy(), data.item_features.copy()
    contexts.loc[test.contexts] += 1000
    items.loc[test.items] *= 1000
    altered, _ = next(splitter.split(replace(data, context_features=contexts, item_features=items)))
    assert (
        bd.Model(train, bd.Bilinear())
        .fit("map")
        .summary()
        .equals(bd.Model(altered, bd.Bilinear()).fit("map").summary())
    )


def test_cross_validation_is_a_fit_and_a_score_for_each_fold(data):
    splitter = bd.DyadSplit(3, 3, random_seed=0)
    scores = bd.cross_validate(data, bd.Bilinear(), cv=splitter)
    expected = [
        bd.Model(train, bd.Bilinear()).fit("map").score(test)["log_likelihood"] for train, test in splitter.split(data)
    ]
    np.testing.assert_allclose(scores["log_likelihood"], expected)
    assert bd.cross_validate(data, bd.Bilinear(), cv=4, random_seed=0)["test_rankings"].tolist() == [10] * 4


def test_impossible_splits():
    pairs = bd.datasets.simulate(20, 4, size=2, random_seed=0).data
    for splitter, message in (
        (bd.DyadSplit(1), "no two dyads"),
        (bd.DyadSplit(3), "there are 4"),
        (bd.RankingSplit(21), "there are 20"),
    ):
        with pytest.raises(bd.DataError, match=message):
            list(splitter.split(pairs))


@pytest.mark.slow
def test_calibration_passes_the_right_posterior_and_fails_a_wrong_one(monkeypatch):
    orderings = [["a", "b", "c"], ["b", {"a", "c"}], ["c"]]
    data = bd.Rankings.from_orderings(orderings, unranked="below", weight=[30, 20, 20])
    model, options = bd.Model(data, bd.Items(scale=0.5)), {"method": "laplace", "draws": 200, "random_seed": 0}
    error = np.sqrt(0.8 * 0.2 / 100)

    def coverage():
        return bd.calibrate(model, 100, **options)["worth[a]"].between(0.1, 0.9).mean()

    assert abs(coverage() - 0.8) < 3 * error
    simulate = calibration._simulate_rankings
    monkeypatch.setattr(
        calibration, "_simulate_rankings", lambda *given: replace(simulate(*given), weights=np.full(70, 9.0))
    )
    assert coverage() < 0.8 - 3 * error
    with pytest.raises(bd.ModelError, match="not counts"):
        bd.calibrate(bd.Model(replace(data, weights=data.weights / 7), bd.Items()))
