"""Multilinear: its values against einsum, and cold start on each side."""

import numpy as np
import pandas as pd
import pytest

import bayesdyad as bd
from tests.cases import featured

SIDES = [["a0", "a1"], ["y0", "y1"], ["s0", "s1"]]


def triples(seed, count=400):
    """New users, items and situations for each seed, under one three-way product."""
    rng = np.random.default_rng(seed)
    contexts = pd.DataFrame(rng.normal(size=(count, 4)), columns=SIDES[0] + SIDES[2])
    items = pd.DataFrame(rng.normal(size=(6, 2)), [f"{seed}-{n}" for n in range(6)], SIDES[1])
    utility = 2 * np.outer((contexts["a0"] - contexts["a1"]) * contexts["s1"], items["y0"])
    scores = pd.DataFrame(utility + rng.gumbel(size=utility.shape), columns=items.index)
    data = bd.Rankings.from_scores(scores, context_features=contexts, item_features=items)
    return data, bd.metrics.kendall_tau(data.to_wide().to_numpy(), -utility)


@pytest.mark.parametrize("rank", [None, 1])
def test_a_three_way_effect_carries_over_to_new_members_of_every_side(rank):
    train, _ = triples(0)
    test, best = triples(1)
    fit = bd.Model(train, bd.Multilinear(SIDES, rank=rank)).fit("map", random_seed=0)
    assert fit.score(test)["kendall_tau"] > best - 0.04
    assert bd.Model(train, bd.Bilinear()).fit("map").score(test)["kendall_tau"] < 0.1


def test_the_full_tensor_is_the_sum_over_its_indices(rng):
    data = featured()
    *_, whole = bd.Model(data, bd.Multilinear(["who", ["price", "brand"], ["age"], "item"])).specification.components
    values = rng.normal(size=whole.blocks[0].shape)
    item, context = (mode.matrix(data) for mode in whole.modes[:2])
    who = np.repeat(data.groups["who"].to_numpy(), np.diff(data.offsets))
    expected = np.einsum("ei,ej,ije->e", item, context, values[:, :, who, data.item_codes])
    np.testing.assert_allclose(whole.design(data).times(values.ravel()), expected)


def test_only_subsets_that_differ_within_a_ranking_get_a_tensor():
    model = bd.Model(featured(), bd.Items() + bd.Multilinear([["age"], "item", "who"]))
    assert [block.stem for block in model.specification.blocks] == ["worth", "tensor_1x2", "tensor_2x3", "tensor_1x2x3"]


@pytest.mark.filterwarnings("ignore::bayesdyad.errors.ConvergenceWarning")
@pytest.mark.parametrize("rank", [None, 1])
def test_a_new_id_is_less_sure_than_a_known_one(rank):
    rng = np.random.default_rng(0)
    who = np.repeat(range(8), 40)
    rain = rng.choice([-1.0, 1.0], len(who))
    utility = np.outer(rng.choice([-1.5, 1.5], 8)[who] * rain, [1, 0, -1])
    scores = pd.DataFrame(utility + rng.gumbel(size=utility.shape))
    data = bd.Rankings.from_scores(scores, context_features=pd.DataFrame({"rain": rain}), groups={"who": who})
    model = bd.Model(data, bd.Multilinear(["who", "item", ["rain"]], rank=rank))
    fit = model.fit(
        "nuts" if rank else "laplace", draws=150, chains=1, random_seed=0, **({"tune": 150} if rank else {})
    )
    gaps = fit.contrasts(2, contexts=pd.DataFrame({"rain": rain[0], "who": [0, 99]}, ["known", "new"]))
    assert abs(gaps.loc[("known", 0), "mean"] - 2 * utility[0, 0]) < 3 * gaps.loc[("known", 0), "sd"]
    assert gaps.loc[("new", 0), "sd"] > 2 * gaps.loc[("known", 0), "sd"]


@pytest.mark.parametrize(
    ("sides", "reason"),
    [
        ([["age"]], "2 to 5 sides"),
        ([["age"], ["age"]], "two sides"),
        ([["age"], "who"], "cancels"),
        (["x", "item"], "x"),
    ],
)
def test_refusals(sides, reason):
    with pytest.raises(bd.ModelError, match=reason):
        bd.Model(featured(), bd.Multilinear(sides))


@pytest.mark.parametrize("sides", [[["age"], "item", ["price"]], [["age"], ["price"], "item"]])
def test_low_rank_keeps_every_interaction_whatever_the_order_of_the_sides(sides, rng):
    age = rng.normal(size=100)
    table = pd.DataFrame({"ranking": np.repeat(range(100), 3), "item": np.tile(range(3), 100)})
    table["price"] = rng.normal(size=300)
    table["score"] = 3 * age[table["ranking"]] * (table["item"] - 1) + rng.gumbel(size=300)
    data = bd.Rankings.from_long(
        table, score="score", dyad_features=["price"], context_features=pd.DataFrame({"age": age})
    )
    low, full = (bd.Model(data, bd.Multilinear(sides, rank=rank)).fit("map", random_seed=0) for rank in (1, None))
    assert low.score(data)["log_likelihood"] > full.score(data)["log_likelihood"] - 5
