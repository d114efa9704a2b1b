"""Fits on a cluster of worker processes, against those on one machine."""

import os
import signal
import warnings

import numpy as np
import pandas as pd
import pymc as pm
import pytest

import bayesdyad as bd
from bayesdyad.distributed import PartitionedRankings, objective
from bayesdyad.inference.objective import to_dense
from bayesdyad.model.density import Density
from tests.extensions.logistic import Logistic
from tests.extensions.polynomial import Polynomial

pytestmark = pytest.mark.slow

FEATURES = {"context_features": ["age", "region"], "item_features": ["price", "brand"], "dyad_features": ["offer"]}
OPTIONS = {"weight": "weight", "groups": "who", **FEATURES}
QUIET = {"random_seed": 0, "progressbar": False}


def assert_same(found, expected):
    pd.testing.assert_frame_equal(found.summary(), expected.summary(), rtol=1e-6, atol=1e-6)
    for ours, theirs in zip(found.posterior.draws.values, expected.posterior.draws.values, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-6)
    pd.testing.assert_series_equal(found.coverage, expected.coverage, check_names=False)
    assert found.posterior.family == expected.posterior.family


@pytest.fixture(autouse=True)
def _use_the_fewest_draws(monkeypatch):
    """A cluster has no importance sampling or NUTS, and only estimates the cost of a gradient."""
    monkeypatch.setattr("bayesdyad.inference.correction._MAX_ENTRY_VISITS", 0.0)
    monkeypatch.setattr("bayesdyad.inference.correction._MIN_PAIR_COUNT", 1)
    monkeypatch.setattr(bd.limits, "SAMPLING_BUDGET", 0)
    monkeypatch.setattr("bayesdyad.inference.importance_sampling._MAX_ENTRY_VISITS", 0.0)


@pytest.fixture
def both(client, write):
    def both(table, constructor="from_long", files=3, **options):
        spread = getattr(PartitionedRankings, constructor)(write(table, files), client=client, **options)
        return spread, getattr(bd.Rankings, constructor)(table, **options)

    return both


def cheap_in_the_east(dyads):
    return pd.DataFrame({"squared": dyads["offer"] ** 2, "kind": np.where(dyads["price"] < 5, dyads["region"], "dear")})


CASES = {
    "learned scales": (bd.Items() + bd.Linear(["offer"]) + bd.Bilinear(), "laplace", {}),
    "shared contexts": (bd.Bilinear(ids=True, scale=1), "map", {"context": "site"}),
    "groups": (bd.Linear(scale=1) + bd.Varying("who", ["offer"], ids=True), "map", {}),
    "feature map": (bd.Linear(feature_map=cheap_in_the_east, scale=1), "map", {"unordered": True}),
    "an offset and a user's term": (bd.Offset("price") + Polynomial("offer", scale=1), "laplace", {}),
    "heavy tails": (bd.Items(prior=pm.StudentT.dist(4)) + bd.Linear(["offer"]), "map", {}),
    "a prior with a graph": (bd.Items(prior=pm.Logistic.dist(0, 1)), "laplace", {}),
    "priors by name": (
        bd.Linear(prior={"offer": pm.HalfNormal.dist(1), "brand": pm.StudentT.dist(4)}, scale=1, units="own"),
        "laplace",
        {},
    ),
}


@pytest.mark.parametrize(("utility", "method", "options"), CASES.values(), ids=CASES)
def test_long_tables(both, long_table, utility, method, options):
    spread, whole = both(long_table, **OPTIONS, **options)
    found = bd.distributed.fit(spread, utility, method=method, optimizer="newton", **QUIET)
    assert_same(found, bd.Model(whole, utility).fit(method, **QUIET))


def test_many_partitions_and_another_family(both, long_table):
    table = long_table.assign(first=long_table["ranking"] // 7, second=(long_table["ranking"] % 7).astype(str))
    spread, whole = both(table, files=18, ranking=["first", "second"], unordered=True)
    assert len(spread) == len(whole)
    model = bd.Items(scale=1), bd.LovaszMallowsFamily(bd.lovasz.DCG())
    found = bd.distributed.fit(spread, *model, method="map", optimizer="newton")
    assert_same(found, bd.Model(whole, *model).fit("map"))


def test_symmetric_form_and_contexts_that_vary(both):
    data = bd.datasets.simulate(40, 5, n_context_features=2, n_item_features=2, context_varies=True, random_seed=0).data
    tables = {"context_features": data.context_features, "item_features": data.item_features}
    tables["item_features"] = tables["item_features"].set_axis(data.context_features.columns, axis=1)
    spread, whole = both(data.to_long(), context="context", **tables)
    utility = bd.Bilinear(symmetric=True, scale=1)
    found, expected = bd.distributed.fit(spread, utility, method="map"), bd.Model(whole, utility).fit("map")
    assert_same(found, expected)
    pd.testing.assert_frame_equal(found.predict().sort_index(), expected.predict().sort_index())


def pairs(items, count):
    rng = np.random.default_rng(0)
    left = np.sort(rng.integers(items, size=count))
    right, worth = (left + rng.integers(1, items, size=count)) % items, rng.normal(size=items)
    gap = worth[left] - worth[right] + 0.3 + rng.logistic(size=count)
    return pd.DataFrame({"left": left, "right": right, "winner": np.where(gap > 0, "left", "right")})


def test_pairs_with_scales_from_random_probes(both):
    spread, whole = both(pairs(410, 12_000), "from_pairs", advantage=True)
    utility = bd.Items() + bd.Linear(scale=1)
    assert_same(bd.distributed.fit(spread, utility, **QUIET), bd.Model(whole, utility).fit("laplace", **QUIET))


def test_counts_of_pairs(both, rng):
    table = pairs(5, 30).assign(won=rng.integers(3, size=30), lost=rng.integers(3, size=30), drawn=1)
    counts = {"won": "left", "lost": "right", "drawn": "tie"}
    spread, whole = both(table, "from_pairs", counts=counts, items=[4, 3, 2, 1, 0])
    found = bd.distributed.fit(spread, bd.Items(scale=1), method="map")
    assert_same(found, bd.Model(whole, bd.Items(scale=1)).fit("map"))
    pd.testing.assert_frame_equal(bd.distributed.predict(found, dyads=spread), found.predict(dyads=whole))


def test_a_hessian_takes_one_round_trip_for_each_band(both, monkeypatch, rng):
    spread, whole = both(pairs(50, 2000), "from_pairs")
    specification, point = bd.Model(whole, bd.Items()).specification, rng.normal(size=49)
    likelihood = objective.ClusterLikelihood(spread._client, spread._parts, specification, priors=True)
    trips, combined = [], objective.reduce_partitions
    monkeypatch.setattr(objective, "reduce_partitions", lambda *arguments: trips.append(1) or combined(*arguments))
    for cells, expected in ((49 * 49, 1), (49 * 40, 2), (49 * 5, 10)):
        monkeypatch.setattr(objective, "_MAX_ELEMENT_COUNT", cells)
        trips.clear()
        found = to_dense(likelihood.information(point), 49)
        np.testing.assert_allclose(found, to_dense(Density(specification, whole).information(point), 49), atol=1e-10)
        assert len(trips) == expected


def test_warnings_are_about_the_whole(both):
    def messages(fit):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            fit()
        return [str(warning.message) for warning in caught if issubclass(warning.category, bd.BayesDyadWarning)]

    # Each file alone leaves items unbeaten and unlinked, and has a constant feature.
    table = pd.DataFrame({"left": list("abcbxyd"), "right": list("bcaayxa"), "zero": 0.0, "half": 0.5})
    table = table.assign(late=[0, 0, 0, 1, 1, 1, 2], twice=[0, 0, 0, 2, 2, 2, 4])
    columns = {"same": ("half", "half"), "late": ("late", "zero"), "twice": ("twice", "zero")}
    spread, whole = both(table, "from_pairs", winner=None, items=list("abcdxyq"), dyad_features=columns)
    utility = bd.Items(scale=1) + bd.Linear(scale=1)
    found = messages(lambda: bd.distributed.fit(spread, utility, method="map", optimizer="newton"))
    constant, collinear, items = messages(lambda: bd.Model(whole, utility))
    assert found == [constant, collinear, items]


def test_the_fit_predicts_saves_and_refuses_what_needs_the_rankings(both, long_table, tmp_path):
    spread, whole = both(long_table, **OPTIONS)
    utility = bd.Items(scale=1) + bd.Bilinear(["age", "price"], scale=1) + bd.Varying("who", ["price"], scale=1)
    fit = bd.distributed.fit(spread, utility, draws=50, optimizer="newton", **QUIET)
    expected = bd.Model(whole, utility).fit("laplace", draws=50, optimizer="newton", **QUIET)
    fit.save(tmp_path / "fit.nc")
    new = pd.DataFrame({"age": [1e6, 1e6 + 50], "who": [9, 77]})
    for found in (fit, bd.load(tmp_path / "fit.nc")):
        assert "120 rankings, 7 items" in repr(found)
        assert not found.diagnose().problems
        np.testing.assert_allclose(found.idata.posterior["worth"], expected.idata.posterior["worth"], atol=1e-6)
        np.testing.assert_allclose(found.rank_marginals(new), expected.rank_marginals(new), atol=1e-6)
        np.testing.assert_allclose(found.score(whole), expected.score(whole), atol=1e-6)
        assert_same(found.partial_fit(whole[:9], random_seed=0), expected.partial_fit(whole[:9], random_seed=0))
        for refused in (found.loo, found.data.to_long, lambda: bd.checks.predictive(found)):  # noqa: B023
            with pytest.raises(bd.DataError, match="needs the 120 training rankings"):
                refused()
        with pytest.raises(bd.DataError, match="does not keep its contexts"):
            found.predict()
        with pytest.raises(bd.DataError, match="has the id as text"):
            found.predict(new.assign(who="9"))


def test_what_cannot_be_fitted_is_refused(both, long_table):
    spread, whole = both(long_table, **OPTIONS)
    for utility, options, message in (
        (bd.Neural(), {}, "cannot be fitted to partitioned data"),
        (bd.Kernel(), {}, "cannot be fitted to partitioned data"),
        (bd.Bilinear(rank=1), {}, "not linear in its parameters"),
        (bd.Bilinear(sparse=True), {}, "horseshoe prior has its mode at zero"),
        (bd.Items(prior=Logistic()), {}, "has hyperparameters"),
        (bd.Linear(feature_map=cheap_in_the_east) + bd.Linear(feature_map=len), {}, "is taken"),
        (bd.Varying("context"), {}, "needs a group"),
        (bd.Varying("whom"), {}, "Did you mean 'who'"),
        (bd.Linear(["age"]), {}, "cancels"),
        (bd.Items(), {"method": "nuts"}, "method= must be one of"),
        (bd.Items(), {"optimizer": "sgd"}, "optimizer= must be one of"),
        (bd.Items(), {"family": bd.PlackettLuceFamily(tie_sizes=[2])}, "ties of size 3"),
    ):
        with pytest.raises(bd.ModelError, match=message):
            bd.distributed.fit(spread, utility, **options)
    with pytest.raises(bd.DataError, match="must be PartitionedRankings"):
        bd.distributed.fit(whole, bd.Items())


def test_a_worker_is_killed_during_the_fit(client, both, long_table, monkeypatch):
    spread, whole = both(long_table, files=4, **OPTIONS)
    utility, processes = bd.Items() + bd.Linear(["offer"]), client.run(os.getpid)
    evaluations, killed, combined = [], [], objective.reduce_partitions

    def kill_at_the_third(client, futures, combine):
        evaluations.append(1)
        if len(evaluations) == 3:
            holders = [workers[0] for workers in client.who_has(list(spread._parts)).values()]
            assert set(holders) == set(processes)  # Neither worker has all the partitions.
            killed.append(holders[0])
            os.kill(processes[holders[0]], signal.SIGKILL if hasattr(signal, "SIGKILL") else signal.SIGTERM)
        return combined(client, futures, combine)

    monkeypatch.setattr(objective, "reduce_partitions", kill_at_the_third)
    found = bd.distributed.fit(spread, utility, **QUIET)
    assert len(evaluations) > 3
    assert killed[0] not in client.nthreads()
    assert_same(found, bd.Model(whole, utility).fit("laplace", **QUIET))
    client.wait_for_workers(2)


def test_partitions_that_say_nothing_and_a_single_partition(both):
    table = pairs(3, 30).assign(weight=[0] * 10 + [1] * 20, day=pd.date_range("2020", periods=30), heat=range(30))
    for files in (3, 1):
        spread, whole = both(table, "from_pairs", files, weight="weight", context="day", context_features="heat")
        found = bd.distributed.fit(spread, bd.Bilinear(scale=1), method="map", optimizer="newton")
        assert_same(found, bd.Model(whole, bd.Bilinear(scale=1)).fit("map"))
