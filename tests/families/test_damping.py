"""Rankings whose later places are noisier."""

import itertools

import numpy as np
import pytest
from scipy.special import logsumexp

import bayesdyad as bd
from bayesdyad.families import successive_choices
from tests import oracles
from tests.cases import featured

DAMPED = bd.PlackettLuceFamily(damping=True)
EXTRAS = [np.array([-0.8, 0.3])]
UTILITY = np.array([1.5, 0.3, -0.2, 0.0, -1.4])


def ordering_logp(utility, ordering, factors, k=None):
    ordered = np.asarray(utility)[list(ordering)]
    stages = zip(range(k or len(ordered) - 1), factors, strict=False)
    return sum(factor * ordered[m] - logsumexp(factor * ordered[m:]) for m, factor in stages)


@pytest.fixture(scope="module")
def family():
    return DAMPED.resolve(bd.Rankings.from_orderings([list("abcd")]))


@pytest.fixture(scope="module")
def factors(family):
    """For five items, of which training had four: the fourth choice keeps the third's factor."""
    [table] = family.tables(EXTRAS)
    return [1.0, *table.values, table.values[-1]]


@pytest.fixture(scope="module")
def chances(factors):
    return {order: np.exp(ordering_logp(UTILITY, order, factors)) for order in itertools.permutations(range(5))}


@pytest.mark.parametrize("spread", [1, 1000])
def test_the_likelihood_of_whole_and_top_k_rankings(family, factors, spread):
    data = bd.Rankings.from_orderings([list("abcde"), ["a", "b", bd.Unordered("cde")]])
    logp, gradient, _ = family.likelihood(data).evaluate(np.tile(spread * UTILITY[::-1], 2), EXTRAS)
    expected = [ordering_logp(spread * UTILITY[::-1], range(5), factors, k) for k in (None, 2)]
    np.testing.assert_allclose(logp, expected)
    assert np.isfinite(gradient).all()


def test_draws(family, chances, rng):
    order, _ = family.draw(np.tile(UTILITY, 20_000), 5 * np.arange(20_001), EXTRAS, rng, ties=True)
    oracles.assert_frequencies(map(tuple, (order % 5).reshape(-1, 5).tolist()), chances)


@pytest.mark.parametrize("simulated", [False, True])
def test_marginals(family, chances, simulated, monkeypatch):
    if simulated:
        monkeypatch.setattr(successive_choices, "_MAX_EXACT_ITEMS", 2)
    error = 4.5 * 0.5 / np.sqrt(20_000) if simulated else 1e-12
    places = np.argsort(list(chances))
    weights = np.array(list(chances.values()))
    arguments = UTILITY[None], [EXTRAS[0][None]]
    by_rank = np.tensordot(weights, places[:, :, None] == np.arange(5), 1)
    above = np.tensordot(weights, places[:, :, None] < places[:, None], 1) + np.eye(5) / 2
    np.testing.assert_allclose(family.rank_marginals(*arguments, 5)[0], by_rank, atol=error)
    np.testing.assert_allclose(family.rank_marginals(*arguments, 1)[0], by_rank[:, :1], atol=1e-12)
    np.testing.assert_allclose(family.pairwise(*arguments)[0], above, atol=error)
    ranks = family.expected_ranks(UTILITY[None], np.array([0, 5]), arguments[1])
    np.testing.assert_allclose(ranks, 1 + weights @ places, atol=7 * error)


def test_the_factors_are_recovered(rng):
    worths = np.linspace(2.5, -2.5, 8)
    truth = 0.8 ** np.arange(7)
    remaining = np.ones((400, 8), bool)
    picks = []
    for factor in [*truth, 1]:
        picks.append(np.where(remaining, factor * worths + rng.gumbel(size=remaining.shape), -np.inf).argmax(axis=1))
        remaining[np.arange(400), picks[-1]] = False
    data = bd.Rankings.from_orderings(np.transpose(picks).tolist())
    for method in ("laplace", "mle"):
        found = bd.Model(data, bd.Items(), DAMPED).fit(method, random_seed=0).summary().filter(like="damping", axis=0)
        assert (abs(found["mean"] - truth[1:]) < 3 * found["sd"]).all()
        assert (found["sd"] < 0.08).all()


def test_refusals():
    pairs = bd.Rankings.from_orderings([["a", "b"], ["b", "a"]])
    refusals = {"a tie spans": featured(ties=True), "Only the last": featured(unordered=True), "first choice": pairs}
    for reason, data in refusals.items():
        with pytest.raises(bd.ModelError, match=reason):
            bd.Model(data, bd.Items(), DAMPED)
