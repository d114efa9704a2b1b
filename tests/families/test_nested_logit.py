"""The nested logit family, against its formula written out and against Biogeme."""

import itertools

import numpy as np
import pandas as pd
import pytest
from scipy.special import logsumexp, ndtri

import bayesdyad as bd
from bayesdyad.families import successive_choices
from tests import oracles
from tests.swissmetro import read_swissmetro

NESTS = {"first": ["a", "c"], "second": ["b", "e", "f"]}
NEST_INDICES = [0, 1, 0, -1, 1, 1]
DISSIMILARITY = np.array([0.3, 0.7])
EXTRAS = [ndtri(DISSIMILARITY)]
UTILITY = np.array([0.8, 0.3, 0.5, 0.0, -0.9, 0.1])
ITEMS = list("abcdef")


def compute_ordering_logp(utility, ordering, nests=NEST_INDICES, dissimilarity=DISSIMILARITY, k=None):
    """The derivative form of the generating function G = Σ_m (Σ_{j∈m} exp(u_j / λ_m))^λ_m, at each stage."""
    total = 0.0
    for stage, chosen in enumerate(ordering[:k]):
        groups = {}
        for item in ordering[stage:]:
            groups.setdefault(nests[item] if nests[item] >= 0 else f"alone {item}", []).append(item)
        scales = {key: 1.0 if isinstance(key, str) else dissimilarity[key] for key in groups}
        log_sums = {key: logsumexp(utility[members] / scales[key]) for key, members in groups.items()}
        [nest] = [key for key, members in groups.items() if chosen in members]
        total += utility[chosen] / scales[nest] + (scales[nest] - 1) * log_sums[nest]
        total -= logsumexp([scales[key] * log_sums[key] for key in groups])
    return total


@pytest.fixture(scope="module")
def family():
    return bd.NestedLogitFamily(NESTS).resolve(bd.Rankings.from_orderings([ITEMS]))


@pytest.fixture(scope="module")
def choice_set():
    return bd.Rankings.from_orderings([ITEMS[:5]])


@pytest.fixture(scope="module")
def probabilities():
    return {order: np.exp(compute_ordering_logp(UTILITY, order)) for order in itertools.permutations(range(5))}


@pytest.mark.parametrize("scale", [1, 1000])
def test_likelihood_of_rankings_top_k_lists_and_choices(family, scale):
    orderings = [list("ebfacd"), ["c", "f", bd.Unordered("abe")], ["d", bd.Unordered("ac")], list("fb")]
    data = bd.Rankings.from_orderings(orderings, unranked="omit", weight=[1, 2, 3, 1])
    utility = scale * UTILITY[data.item_codes]
    logp, gradient, _ = family.likelihood(data).evaluate(utility, EXTRAS)
    listed = np.split(data.item_codes, data.offsets[1:-1])
    counts = [None, 2, 1, None]
    expected = [compute_ordering_logp(scale * UTILITY, order, k=k) for order, k in zip(listed, counts, strict=True)]
    np.testing.assert_allclose(logp, expected, atol=1e-9)
    assert np.isfinite(gradient).all()


def test_information_is_the_negative_hessian(family, rng):
    orderings = [list("ebfacd"), ["c", "f", bd.Unordered("abe")], ["d", bd.Unordered("ac")]]
    likelihood = family.likelihood(bd.Rankings.from_orderings(orderings, unranked="omit", weight=[1, 2, 3]))
    point = rng.normal(size=16)

    def compute_gradient(at):
        _, grad_utility, [grad_probits] = likelihood.evaluate(at[:14], [at[14:]])
        return np.append(grad_utility, grad_probits)

    multiply = likelihood.information(point[:14], [point[14:]])
    actual = [np.append(*multiply(direction[:14], [direction[14:]])) for direction in np.eye(16)]
    np.testing.assert_allclose(actual, -oracles.finite_difference(compute_gradient, point), rtol=1e-6, atol=1e-6)


def test_draws_match_the_probabilities(family, choice_set, probabilities, rng):
    assert sum(probabilities.values()) == pytest.approx(1)
    offered = family.for_offer(choice_set)
    order, _ = offered.draw(np.tile(UTILITY[:5], 20_000), 5 * np.arange(20_001), EXTRAS, rng, ties=True)
    oracles.assert_frequencies(map(tuple, (order % 5).reshape(-1, 5).tolist()), probabilities)


@pytest.mark.parametrize("is_simulated", [False, True])
def test_marginals_match_enumeration(family, choice_set, probabilities, is_simulated, monkeypatch):
    if is_simulated:
        monkeypatch.setattr(successive_choices, "_MAX_EXACT_ITEMS", 2)
    tolerance = 4.5 * 0.5 / np.sqrt(20_000) if is_simulated else 1e-12
    ranks = np.argsort(list(probabilities))
    weights = np.array(list(probabilities.values()))
    by_rank = np.tensordot(weights, ranks[:, :, None] == np.arange(5), 1)
    above = np.tensordot(weights, ranks[:, :, None] < ranks[:, None], 1) + np.eye(5) / 2
    offered, utility, extras = family.for_offer(choice_set), UTILITY[None, :5], [EXTRAS[0][None]]
    np.testing.assert_allclose(offered.rank_marginals(utility, extras, 5)[0], by_rank, atol=tolerance)
    np.testing.assert_allclose(offered.rank_marginals(utility, extras, 1)[0], by_rank[:, :1])
    np.testing.assert_allclose(family.predict_choices(utility, choice_set, extras).probabilities[0], by_rank[:, 0])
    np.testing.assert_allclose(offered.pairwise(utility, extras)[0], above, atol=tolerance)
    expected_ranks = offered.expected_ranks(utility, choice_set.offsets, extras)
    np.testing.assert_allclose(expected_ranks, 1 + weights @ ranks, atol=7 * tolerance)


def build_conjoint(rng, task_count=150):
    """Return choices among four positions, whose brand is a dyad feature and whose noise is shared within a brand."""
    table = pd.DataFrame({"task": np.arange(4 * task_count) // 4, "item": np.arange(4 * task_count) % 4})
    table = table.assign(brand=rng.choice(["x", "y"], len(table)), price=rng.normal(size=len(table)))
    shared_noise = rng.normal(size=(task_count, 2))[table["task"], 1 * (table["brand"] == "y")]
    noisy_utility = shared_noise + rng.gumbel(0, 0.4, len(table)) - table["price"]
    table["chosen"] = noisy_utility == noisy_utility.groupby(table["task"]).transform("max")
    return bd.Rankings.from_choices(table, "task", "item", dyad_features=["brand", "price"])


def test_nests_by_a_dyad_feature_that_the_utility_does_not_read(rng):
    data = build_conjoint(rng)
    fit = bd.Model(data, "0 + price", bd.NestedLogitFamily("brand")).fit("mle")
    slope, *dissimilarity = fit.summary()["mean"]
    assert max(dissimilarity) < 0.8
    products = pd.DataFrame({"item": [0, 1, 2, 3], "brand": ["y", "x", "y", "new"], "price": [0.0, 0.2, 0.5, 1.0]})
    utility = slope * products["price"].to_numpy()
    expected = [
        np.exp(compute_ordering_logp(utility, np.roll(range(4), -item), [1, 0, 1, -1], dissimilarity, 1))
        for item in range(4)
    ]
    np.testing.assert_allclose(fit.top_k_probabilities(1, dyads=products)[0], expected)
    np.testing.assert_allclose(bd.market.shares(fit, products)["mean"], expected)
    with pytest.raises(bd.DataError, match="nest 'new', which has no dissimilarity"):
        fit.top_k_probabilities(1, dyads=products.assign(brand="new"))


def test_checks_and_suggestions_read_the_nests_of_reordered_dyads(rng):
    fit = bd.Model(build_conjoint(rng), "0 + price", bd.NestedLogitFamily("brand")).fit("map")
    prior = bd.Model(fit.data, "0 + price", fit.posterior.family).sample_prior(32, random_seed=0)
    assert not bd.checks.predictive(fit, random_seed=0).flagged
    assert (bd.suggest(prior, 2, dyads=fit.data[:5], size=3, random_seed=0)["reducible"] > 0).all()


def test_nests_by_an_item_feature_equal_the_listed_nests(rng):
    items = pd.DataFrame({"kind": ["first", "second", "first", "alone", "second", "second"]}, ITEMS)
    data = bd.Rankings.from_orderings([rng.permutation(ITEMS).tolist() for _ in range(30)], item_features=items)
    fits = [bd.Model(data, bd.Items(scale=1), bd.NestedLogitFamily(nests)).fit("map") for nests in (NESTS, "kind")]
    np.testing.assert_allclose(*(fit.rank_marginals() for fit in fits), atol=1e-7)


def test_maximum_likelihood_stops_at_a_dissimilarity_of_one():
    """In these data air and train are worse substitutes than the multinomial logit implies."""
    data = bd.datasets.load_travel_mode()
    logit = bd.Model(data, "cost + wait + time").fit("mle")
    nested = bd.Model(data, "cost + wait + time", bd.NestedLogitFamily({"fast": ["air", "train"]})).fit("mle")
    np.testing.assert_allclose(nested.summary()["mean"], [*logit.summary()["mean"], 1.0], atol=1e-3)


def test_swissmetro_matches_biogeme(reference):
    family = bd.NestedLogitFamily({"existing": ["TRAIN", "CAR"]})
    fit = bd.Model(read_swissmetro(reference), "time + cost", family).fit("mle")
    estimates = fit.summary()["mean"]
    constants = estimates[["worth[TRAIN]", "worth[CAR]"]] - estimates["worth[SM]"]
    actual = [*100 * estimates[["beta[time]", "beta[cost]"]], *constants, 1 / estimates["dissimilarity[existing]"]]
    np.testing.assert_allclose(actual, [-0.8987, -0.8567, -0.5120, -0.1671, 2.0539], atol=1e-3)
    assert fit.score(fit.data)["log_likelihood"] == pytest.approx(-5236.900, abs=0.01)


@pytest.mark.parametrize(
    ("nests", "message"),
    [
        (["a", "b"], "takes each nest's items"),
        ({"x": ["a", "b"], "y": ["b", "c"]}, "'b' in more than one nest"),
        ({"x": ["a", "B"]}, "Unknown item 'B'"),
        ({"x": ["a"]}, "has two items"),
        ({"x": ["a", "b", "c"]}, "holds every item"),
        ("brand", "not an item feature or a dyad feature"),
    ],
)
def test_invalid_nests_are_refused(nests, message):
    with pytest.raises(bd.BayesDyadError, match=message):
        bd.Model(bd.Rankings.from_orderings([list("abc")]), bd.Items(), bd.NestedLogitFamily(nests))


def test_ties_and_items_of_unknown_nest_are_refused(family):
    with pytest.raises(bd.ModelError, match="has a tie"):
        family.likelihood(bd.Rankings.from_orderings([[{"a", "b"}, "c"]]))
    with pytest.raises(bd.DataError, match="Its nest is not known"):
        family.for_offer(bd.Rankings.from_orderings([["a", "z"]]))


@pytest.mark.filterwarnings("ignore::bayesdyad.errors.ConvergenceWarning")  # The data has one class.
def test_a_mixture_and_an_elicitation(rng):
    data = bd.Rankings.from_orderings(
        [rng.permutation(ITEMS)[:4].tolist() for _ in range(40)], unranked="omit", groups={"who": np.arange(40) % 8}
    )
    model = bd.Model(data, bd.Items(scale=1), bd.NestedLogitFamily(NESTS))
    fit = bd.Mixture(model, 2, by="who").fit("map", restarts=1, random_seed=0)
    expected = fit.top_k_probabilities(1, dyads=data).fillna(0).mean("context")
    np.testing.assert_allclose(bd.market.forecast_shares(fit)["mean"], expected)
    loop = bd.Elicitation(bd.Items(), items=ITEMS, family=bd.NestedLogitFamily(NESTS), size=3, random_seed=0)
    for _ in range(8):
        query = loop.ask()
        loop.tell(query, sorted(query.items))
    assert "a" in loop.standings().index[:2]
