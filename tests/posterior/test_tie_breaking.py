"""Orders that the seed does not decide."""

import itertools
import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bayesdyad as bd
from bayesdyad.kernels.tie_breaking import settle

FEW = {"draws": 200, "chains": 2, "progressbar": False}
# Neither the order of the columns nor its reverse.
TRUE_ORDER = ["kiwi", "plum", "fig", "lime"]


def near_draws(**options):
    """Every pair is won by the earlier of TRUE_ORDER, by two games in 40,000."""
    table = pd.DataFrame(itertools.combinations(TRUE_ORDER, 2), columns=["left", "right"])
    table = table.assign(wins=20_001, losses=19_999)
    return bd.Rankings.from_pairs(table, counts={"wins": "left", "losses": "right"}, **options)


def twins_and_a_favourite(**options):
    """x, y and z are exchangeable, and all are below top."""
    orderings = list(itertools.permutations(["top", "x", "y", "z"]))
    return bd.Rankings.from_orderings(orderings, weight=[4 - own.index("top") for own in orderings], **options)


def orders_of(fit):
    board = fit.utility_ranks().index.get_level_values("item")
    return fit.predict().iloc[0].sort_values().index.tolist(), board.tolist()


@pytest.mark.filterwarnings("ignore::bayesdyad.errors.ConvergenceWarning")
@pytest.mark.parametrize("method", ["nuts", "laplace", "map"])
@pytest.mark.parametrize(("data", "order"), [(near_draws, TRUE_ORDER), (twins_and_a_favourite, ["top", "x", "y", "z"])])
def test_predictions_and_leaderboards_are_the_same_for_every_seed(method, data, order):
    for seed in range(3):
        assert orders_of(bd.Model(data(), bd.Items()).fit(method, **FEW, random_seed=seed)) == (order, order)


@pytest.mark.filterwarnings("ignore::bayesdyad.errors.ConvergenceWarning")
@pytest.mark.parametrize("method", ["nuts", "laplace"])
def test_the_order_survives_saving_pickling_and_leaving_a_term_out(method, tmp_path):
    features = pd.DataFrame({"shelf": [0, 0, 0, 1e-9]}, near_draws().items)
    fit = bd.Model(near_draws(item_features=features), bd.Items() + bd.Offset("shelf")).fit(
        method, **FEW, random_seed=0
    )
    copies = [pickle.loads(pickle.dumps(fit)), fit.without("offset")]
    fit.save(tmp_path / "fit.nc")
    for copy in [*copies, bd.load(tmp_path / "fit.nc")]:
        assert orders_of(copy) == (TRUE_ORDER, TRUE_ORDER)


def test_an_update_has_the_order_of_all_the_data():
    even = bd.Rankings.from_orderings(list(itertools.permutations(TRUE_ORDER, 2)), weight=[900] * 12, unranked="omit")
    fit = bd.Model(even, bd.Items(scale=1)).fit("laplace", **FEW, random_seed=0)
    assert orders_of(fit.partial_fit(near_draws(), random_seed=1))[0] == TRUE_ORDER


def test_without_a_mode_equal_items_go_by_their_columns():
    model = bd.Model(twins_and_a_favourite(), bd.Items())
    for seed in range(3):
        assert model.sample_prior(random_seed=seed).predict().iloc[0].tolist() == [1, 2, 3, 4]
        assert bd.Elicitation(bd.Items(), items=TRUE_ORDER, random_seed=seed).standings().index.tolist() == TRUE_ORDER


@pytest.mark.filterwarnings("ignore:Never beaten")
def test_a_clear_expected_rank_overrules_the_mode():
    """One win over the leader gives a newcomer the highest mode, and so wide a posterior that it expects less."""
    others = [f"also-ran {number}" for number in range(8)]
    orderings = [["leader", other] for other in others] + [[other, "leader"] for other in others] + [["new", "leader"]]
    data = bd.Rankings.from_orderings(orderings, weight=[500] * 8 + [60] * 8 + [0.4], unranked="omit")
    model = bd.Model(data, bd.Items(scale=4))
    fit = model.fit("laplace", random_seed=0)
    expected = fit.rank_marginals()[0].to_pandas() @ np.arange(10)
    assert model.fit("map").predict().iloc[0].idxmin() == "new"
    assert fit.predict().iloc[0].idxmin() == expected.idxmin() == "leader"


def test_equal_items_are_not_ordered_by_the_observed_answer():
    fit = bd.Model(twins_and_a_favourite(), bd.Items()).fit("map")
    answers = bd.Rankings.from_orderings([["z", "y", "x"], ["y", "x", "z"]])
    assert fit.predict(dyads=answers)[["x", "y", "z"]].to_numpy().tolist() == [[1, 2, 3]] * 2


@pytest.mark.parametrize(("data", "order"), [(near_draws, TRUE_ORDER), (twins_and_a_favourite, ["top", "x", "y", "z"])])
def test_a_consensus_is_the_same_for_every_seed(data, order):
    for seed in range(3):
        assert bd.aggregate.ranking_consensus(data(), draws=100, random_seed=seed).ordering == order


@given(st.integers(0, 10**6))
def test_each_entry_is_the_most_preferred_that_nothing_left_clearly_beats(seed):
    rng = np.random.default_rng(seed)
    estimates = rng.normal(size=12)
    errors = 0.4 * rng.normal(size=(12, 3))
    preferred = np.concatenate([rng.permutation(5), 5 + rng.permutation(7)])
    expected = []
    for left in (preferred[:5].tolist(), preferred[5:].tolist()):
        while left:
            beaten = {
                i for i in left for j in left if estimates[i] - estimates[j] > np.linalg.norm(errors[i] - errors[j])
            }
            expected.append(next(entry for entry in left if entry not in beaten))
            left.remove(expected[-1])
    assert settle(estimates, errors, preferred, np.array([0, 5, 12])).tolist() == expected
