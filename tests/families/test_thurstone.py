"""The Thurstone family, against quadrature and closed forms."""

import itertools

import numpy as np
import pytest
from scipy import integrate, stats
from scipy.special import gammaln, log_ndtr, ndtr

import bayesdyad as bd
from bayesdyad.kernels.likelihoods.normal import compute_log_cdf
from tests import oracles

FAMILY = bd.ThurstoneFamily(ties=False)
WITH_TIES = bd.ThurstoneFamily(ties=True)
UTILITY = np.array([0.9, -0.4, 0.2, 1.5])
MARGIN = 0.8
EXTRAS = [np.log([MARGIN / 0.5])]


def integrate_ordering_logp(utility, k):
    """The trapezoid rule in log space, with two steps of Richardson extrapolation. The first k entries are ordered."""
    estimates = []
    for node_count in (1001, 2001, 4001):
        grid, step = np.linspace(utility.min() - 9, utility.max() + 9, node_count, retstep=True)
        log_below = log_ndtr(grid - utility[k:, None]).sum(axis=0)
        for mean in utility[:k][::-1]:
            integrand = log_below - (grid - mean) ** 2 / 2 - np.log(2 * np.pi) / 2
            areas = np.logaddexp(integrand[1:], integrand[:-1]) + np.log(step / 2)
            log_below = np.append(-np.inf, np.logaddexp.accumulate(areas))
        estimates.append(log_below[-1])
    return np.array([1, -20, 64]) @ estimates / 45


def evaluate(utility, k):
    size = len(utility)
    data = bd.Rankings.from_orderings([list(range(size))]).top(k)
    logp, gradient, _ = FAMILY.likelihood(data).evaluate(np.array(utility, float), [])
    return logp[0], gradient


@pytest.fixture(scope="module")
def probabilities():
    orders = itertools.permutations(range(4))
    return {order: np.exp(integrate_ordering_logp(UTILITY[list(order)], 3)) for order in orders}


def test_log_cdf_is_accurate_in_both_tails():
    points = np.concatenate([-np.logspace(-2, 5, 50), np.linspace(0, 30, 50)])
    np.testing.assert_allclose([compute_log_cdf(x)[0] for x in points], log_ndtr(points), rtol=1e-11)


@pytest.mark.parametrize(("size", "k"), [(2, 1), (3, 1), (3, 2), (12, 1), (7, 3), (10, 9)])
@pytest.mark.parametrize("sd", [0.5, 4])
def test_likelihood_matches_quadrature(size, k, sd, rng):
    utility = rng.normal(0, sd, size)
    logp, gradient = evaluate(utility, k)
    assert logp == pytest.approx(integrate_ordering_logp(utility, k), abs=1e-6)
    np.testing.assert_allclose(gradient, oracles.finite_difference(lambda at: evaluate(at, k)[0], utility), atol=1e-6)


@pytest.mark.parametrize(("size", "k"), [(201, 200), (500, 1), (300, 10)])
def test_equal_utilities_give_every_ordering_the_same_probability(size, k):
    assert evaluate(np.zeros(size), k)[0] == pytest.approx(gammaln(size - k + 1) - gammaln(size + 1), abs=1e-6)


@pytest.mark.parametrize("k", [1, 2, 3])
def test_extreme_utilities_reduce_to_one_upset(k):
    logp, gradient = evaluate([-1000, 1000, -5000, -9000], k)
    assert logp == pytest.approx(log_ndtr(-2000 / np.sqrt(2)), abs=1e-6)
    np.testing.assert_allclose(gradient, [1000, -1000, 0, 0], atol=1e-3)


def test_draws_and_marginals_match_the_probabilities(probabilities, rng):
    order, _ = FAMILY.draw(np.tile(UTILITY, 20_000), 4 * np.arange(20_001), [], rng, ties=True)
    oracles.assert_frequencies(map(tuple, (order % 4).reshape(-1, 4).tolist()), probabilities)
    ranks = np.argsort(list(probabilities))
    weights = np.array(list(probabilities.values()))
    by_rank = np.tensordot(weights, ranks[:, :, None] == np.arange(4), 1)
    above = np.tensordot(weights, ranks[:, :, None] < ranks[:, None], 1) + np.eye(4) / 2
    for count in (1, 2, 4):
        np.testing.assert_allclose(FAMILY.rank_marginals(UTILITY[None], [], count)[0], by_rank[:, :count], atol=1e-8)
    np.testing.assert_allclose(FAMILY.pairwise(UTILITY[None], [])[0], above, atol=1e-8)
    np.testing.assert_allclose(FAMILY.expected_ranks(UTILITY[None], np.array([0, 4]), []), 1 + weights @ ranks)


def test_the_inclusive_value_is_the_expected_maximum():
    choices = FAMILY.predict_choices(UTILITY[None], bd.Rankings.from_orderings([list("abcd")]), [])
    expected = integrate.quad(lambda t: 1 - ndtr(t - UTILITY).prod() - ndtr(-t - UTILITY).prod(), 0, 20)[0]
    assert choices.inclusive_values.item() == pytest.approx(expected)


def test_pairs_with_a_draw_margin(rng):
    utility = UTILITY[:2]
    difference = stats.norm(utility[0] - utility[1], np.sqrt(2))
    win, loss = difference.sf(MARGIN), difference.cdf(-MARGIN)
    data = bd.Rankings.from_orderings([["a", "b"], [{"a", "b"}], ["b", "a"], [{"a", "b"}]])
    logp, _, _ = WITH_TIES.likelihood(data).evaluate(np.concatenate([utility] * 2 + [utility[::-1]] * 2), EXTRAS)
    np.testing.assert_allclose(np.exp(logp), [win, 1 - win - loss, loss, 1 - win - loss])

    arguments = utility[None], [EXTRAS[0][None]]
    decisive = win / (win + loss)
    assert WITH_TIES.tie_probabilities(*arguments)[0, 0, 1] == pytest.approx(1 - win - loss)
    assert WITH_TIES.pairwise(*arguments)[0, 0, 1] == pytest.approx(decisive)
    np.testing.assert_allclose(WITH_TIES.rank_marginals(*arguments, 3)[0, 0], [decisive, 1 - decisive, 0])
    assert WITH_TIES.predict_choices(utility[None], data[:1], arguments[1])[0][0, 0] == pytest.approx(decisive)
    assert WITH_TIES.expected_ranks(utility[None], np.array([0, 2]), arguments[1])[0] == pytest.approx(2 - decisive)
    outcomes = {
        True: {(0, 0): win, (0, 1): 1 - win - loss, (1, 0): loss},
        False: {(0, 0): decisive, (1, 0): 1 - decisive},
    }
    for ties, expected in outcomes.items():
        order, links = WITH_TIES.draw(np.tile(utility, 20_000), 2 * np.arange(20_001), EXTRAS, rng, ties=ties)
        oracles.assert_frequencies(zip((order[::2] % 2).tolist(), links[1::2].tolist(), strict=True), expected)


@pytest.mark.parametrize("difference", [0.0, 0.7, -1000.0])
def test_gradient_of_pairs_with_ties(difference):
    likelihood = WITH_TIES.likelihood(bd.Rankings.from_orderings([["a", "b"], [{"a", "b"}]], weight=[2, 3]))
    point = np.array([difference, 0, difference, 0, 0.3])
    _, grad_utility, [grad_margin] = likelihood.evaluate(point[:4], [point[4:]])
    expected = oracles.finite_difference(lambda at: likelihood.evaluate(at[:4], [at[4:]])[0] @ [2, 3], point)
    np.testing.assert_allclose([*grad_utility, *grad_margin], expected, rtol=1e-6, atol=1e-8)


def test_maximum_likelihood_is_the_probit_of_the_win_rate():
    data = bd.Rankings.from_orderings([["a", "b"], ["b", "a"]], weight=[80, 20])
    contrast = bd.Model(data, bd.Items(), bd.ThurstoneFamily()).fit("mle").contrasts("b")
    assert contrast["mean"].iloc[0] == pytest.approx(np.sqrt(2) * stats.norm.ppf(0.8), abs=1e-5)


@pytest.mark.parametrize(
    ("ordering", "message"),
    [
        ([{"a", "b"}, "c"], "tie in a set of more than two"),
        (["a", bd.Unordered("bc"), "d"], "unordered group above"),
        ([{"a", "b"}], "ties=True"),
        (list(range(202)), "limit of 200"),
    ],
)
def test_unsupported_rankings_are_refused(ordering, message):
    with pytest.raises(bd.BayesDyadError, match=message):
        bd.Model(bd.Rankings.from_orderings([ordering]), bd.Items(), FAMILY)
