import itertools
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import gammaln

from bayesdyad.kernels import layout
from bayesdyad.kernels.likelihoods.plackett_luce import information_product, stage_probabilities, strict
from bayesdyad.kernels.likelihoods.ties import draw_with_ties, with_ties
from bayesdyad.kernels.likelihoods.unordered import with_unordered
from bayesdyad.kernels.runtime.jit import vector_exp, vector_log
from tests import oracles

NO_TIES = np.zeros(0)
moderate = st.floats(-6, 6)
any_utility = st.one_of(moderate, st.floats(-1000, 1000), st.sampled_from([-1000.0, -300.0, 299.9, 300.1, 1000.0]))


def links_of(sizes, kind):
    return np.array([layout.BELOW if i == 0 else kind for size in sizes for i in range(size)], np.int8)


def groups_of(sizes):
    return [tuple(range(a, b)) for a, b in itertools.pairwise(np.cumsum([0, *sizes]))]


def log_delta_of(delta):
    values = np.full(max(delta, default=1) + 1, -np.inf)
    values[[1, *delta]] = np.log([1, *delta.values()])
    return values


def one(kernel, utility, links, log_delta=NO_TIES, weight=1.0):
    utility = np.ascontiguousarray(utility, float)
    logp, gradient, delta_gradient = kernel(utility, np.array([0, len(utility)]), links, np.array([weight]), log_delta)
    return logp[0], gradient, delta_gradient[0]


@st.composite
def top_k_batches(draw, utilities=any_utility):
    rows = draw(st.lists(st.lists(utilities, min_size=1, max_size=7), min_size=1, max_size=5))
    ks = [draw(st.integers(0, len(row))) for row in rows]
    links = np.concatenate(
        [links_of([1] * k + [len(row) - k], layout.UNORDERED) for row, k in zip(rows, ks, strict=True)]
    )
    weights = np.array([draw(st.floats(0, 3)) for _ in rows])
    return rows, ks, (layout.offsets_of(np.array([len(row) for row in rows])), links, weights)


def test_vector_exp_is_accurate():
    points = np.linspace(-699, 699, 20001)
    np.testing.assert_allclose([vector_exp(x) for x in points], np.exp(points), rtol=6e-16)


@pytest.mark.parametrize("size", [1, 2, 5])
def test_probabilities_sum_to_one(size, rng):
    orderings = np.array(list(itertools.permutations(range(size))))
    utility = rng.normal(size=size)[orderings].ravel()
    offsets = np.arange(len(orderings) + 1) * size
    logp = strict(utility, offsets, np.zeros(len(utility), np.int8), np.ones(len(orderings)), NO_TIES)[0]
    assert np.exp(logp).sum() == pytest.approx(1, abs=1e-13)


@pytest.mark.parametrize("kernel", [strict, with_unordered, with_ties])
@given(batch=top_k_batches())
def test_every_kernel_matches_the_definition_on_ragged_top_k(kernel, batch):
    rows, ks, design = batch
    log_delta = log_delta_of({})
    logp, gradient, _ = kernel(np.concatenate(rows), *design, log_delta)
    expected = [oracles.ordering_logp(row, range(len(row)), k) for row, k in zip(rows, ks, strict=True)]
    np.testing.assert_allclose(logp, expected, rtol=1e-12, atol=1e-11)
    slopes = oracles.finite_difference(lambda u: design[2] @ kernel(u, *design, log_delta)[0], np.concatenate(rows))
    np.testing.assert_allclose(gradient, slopes, atol=2e-6)


@given(top_k_batches())
def test_information_product_matches_differences_of_the_gradient(batch):
    rows, _, design = batch
    utility = np.concatenate(rows)
    hessian = oracles.finite_difference(lambda u: strict(u, *design, NO_TIES)[1], utility)
    shares = stage_probabilities(utility, design[0])
    products = [information_product(*shares, *design, direction) for direction in np.eye(len(utility))]
    np.testing.assert_allclose(products, -hessian, atol=1e-6)


def test_rankings_longer_than_a_block_and_across_blocks(rng):
    sizes = np.array([3000, *rng.integers(1, 40, 200), 1025])
    offsets = layout.offsets_of(sizes)
    utility = rng.normal(0, 5, offsets[-1])
    logp = strict(utility, offsets, np.zeros(len(utility), np.int8), np.ones(len(sizes)), NO_TIES)[0]
    expected = [(u - np.logaddexp.accumulate(u[::-1])[::-1]).sum() for u in np.split(utility, offsets[1:-1])]
    np.testing.assert_allclose(logp, expected, rtol=1e-12, atol=1e-12)


@given(st.lists(st.integers(1, 3), min_size=1, max_size=3), st.data())
def test_unordered_groups_match_enumeration(sizes, data):
    utility = np.array(data.draw(st.lists(any_utility, min_size=sum(sizes), max_size=sum(sizes))))
    links = links_of(sizes, layout.UNORDERED)
    logp, gradient, _ = one(with_unordered, utility, links, weight=2.0)
    assert logp == pytest.approx(oracles.unordered_logp(utility, groups_of(sizes)), abs=1e-10)
    slopes = oracles.finite_difference(lambda u: one(with_unordered, u, links)[0], utility)
    np.testing.assert_allclose(gradient, 2 * slopes, atol=1e-6)


@pytest.mark.parametrize("size", [8, 30, 300, 5000])
@pytest.mark.parametrize("lead", [-40.0, -3.0, 0.0, 1.0, 3.0, 8.0, 60.0])
def test_large_unordered_groups_match_the_closed_form_for_equal_worths(size, lead):
    logp = one(with_unordered, [lead] * size + [0.0], links_of([size, 1], layout.UNORDERED))[0]
    assert logp == pytest.approx(-np.log1p(np.exp(-lead) / np.arange(1, size + 1)).sum(), rel=1e-11, abs=1e-10)


def test_quadrature_matches_inclusion_exclusion(rng):
    utility, links = rng.normal(1, 1, 11), links_of([10, 1], layout.UNORDERED)
    odds = np.exp(utility[:10] - utility[10])
    subsets = itertools.chain.from_iterable(itertools.combinations(odds, size) for size in range(11))
    expected = math.fsum((-1) ** len(subset) / (1 + sum(subset)) for subset in subsets)
    logp, gradient, _ = one(with_unordered, utility, links)
    assert np.exp(logp) == pytest.approx(expected, abs=1e-13)
    np.testing.assert_allclose(
        gradient, oracles.finite_difference(lambda u: one(with_unordered, u, links)[0], utility), atol=1e-8
    )


@pytest.mark.parametrize("delta", [{2: 0.7}, {2: 0.4, 4: 1.5}, {2: 2.0, 3: 0.3, 4: 0.1, 5: 1.0}])
def test_tie_probabilities_sum_to_one_over_weak_orders(delta, rng):
    utility = rng.normal(size=5)
    logps = [
        one(with_ties, utility[list(sum(order, ()))], links_of(map(len, order), layout.TIED), log_delta_of(delta))[0]
        for order in oracles.weak_orders(range(5))
    ]
    assert np.exp(logps).sum() == pytest.approx(1, abs=1e-13)


@given(st.lists(st.sampled_from([1, 1, 2, 4]), min_size=1, max_size=3), st.integers(0, 3), st.data())
def test_ties_match_enumeration_with_an_unranked_rest(sizes, rest, data):
    delta, count = {2: 0.6, 4: 0.2}, sum(sizes) + rest
    utility = np.array(data.draw(st.lists(any_utility, min_size=count, max_size=count)))
    links = np.concatenate([links_of(sizes, layout.TIED), links_of([rest], layout.UNORDERED)])
    logp, gradient, delta_gradient = one(with_ties, utility, links, log_delta_of(delta), weight=2.0)
    assert logp == pytest.approx(oracles.tied_logp(utility, groups_of([*sizes, rest]), delta, len(sizes)), abs=1e-10)

    def at(point):
        return one(with_ties, point[2:], links, log_delta_of({2: np.exp(point[0]), 4: np.exp(point[1])}))[0]

    slopes = oracles.finite_difference(at, np.concatenate([np.log([0.6, 0.2]), utility]))
    np.testing.assert_allclose(np.concatenate([delta_gradient[[2, 4]], gradient]), 2 * slopes, atol=1e-6)


def test_a_tie_of_a_hundred_among_thousands_is_finite():
    links = np.concatenate([links_of([100], layout.TIED), links_of([9900], layout.UNORDERED)])
    logp, gradient, _ = one(with_ties, np.zeros(10000), links, log_delta_of({100: 1.0}))
    assert logp == pytest.approx(gammaln(101) + gammaln(9901) - gammaln(10001))
    assert gradient.sum() == pytest.approx(0, abs=1e-10)


def test_tied_draws_match_their_probabilities(rng):
    utility, delta, count = np.array([0.8, 0.0, -0.5, 0.3]), {2: 0.5, 3: 0.8}, 40_000
    order, links = draw_with_ties(
        np.tile(utility, count), np.arange(count + 1) * 4, log_delta_of(delta), rng.random((4 * count, 2))
    )
    outcomes = [
        tuple(tuple(sorted(group)) for group in np.split(row, np.flatnonzero(link == layout.BELOW)[1:]))
        for row, link in zip((order % 4).reshape(-1, 4), links.reshape(-1, 4), strict=True)
    ]
    oracles.assert_frequencies(
        outcomes, {order: np.exp(oracles.tied_logp(utility, order, delta)) for order in oracles.weak_orders(range(4))}
    )


def test_vector_log_is_accurate():
    points = np.concatenate([np.exp(np.linspace(-700, 700, 5001)), np.linspace(0.5, 2, 5001), [1 - 1e-12]])
    np.testing.assert_allclose([vector_log(x) for x in points], np.log(points), rtol=6e-16)
    assert np.isnan([vector_log(np.nan), vector_log(np.inf)]).all()


def with_outliers(rng, size, limit):
    """Moderate utilities, with some at the edge of a fast path's range and some far past it."""
    utility = rng.normal(0, 2, size)
    utility[rng.choice(size, 12)] = np.tile([limit - 1, 1 - limit, 1000, -1000], 3)
    return utility


@pytest.mark.parametrize("extreme", [False, True])
def test_blocks_of_single_choices(rng, extreme):
    sizes = rng.integers(2, 6, 900)
    offsets = layout.offsets_of(sizes)
    links = np.concatenate([links_of([1, size - 1], layout.UNORDERED) for size in sizes])
    utility = with_outliers(rng, len(links), 300) if extreme else rng.normal(0, 2, len(links))
    weights = rng.random(len(sizes))
    logp, gradient, _ = strict(utility, offsets, links, weights, NO_TIES)
    log_shares = utility - np.repeat(np.logaddexp.reduceat(utility, offsets[:-1]), sizes)
    np.testing.assert_allclose(logp, log_shares[offsets[:-1]], atol=1e-12)
    chosen = np.isin(np.arange(len(links)), offsets)
    np.testing.assert_allclose(gradient, np.repeat(weights, sizes) * (chosen - np.exp(log_shares)), atol=1e-12)


def test_many_best_worst_answers_of_mixed_sizes(rng):
    middles = rng.choice(6, 400, p=[0.1, 0.1, 0.5, 0.22, 0.06, 0.02])
    shapes = [[1, middle, 1] for middle in middles] + [[2, 2], [1, 3], [1, 1, 1, 1]]
    offsets = layout.offsets_of(np.array([sum(shape) for shape in shapes]))
    design = (offsets, np.concatenate([links_of(shape, layout.UNORDERED) for shape in shapes]), rng.random(len(shapes)))
    utility = with_outliers(rng, offsets[-1], 75)
    logp, gradient, _ = with_unordered(utility, *design, NO_TIES)
    sets = np.split(utility, offsets[1:-1])
    for number in [*range(0, len(shapes), 10), *np.flatnonzero([np.ptp(values) > 50 for values in sets]), -3, -2, -1]:
        assert logp[number] == pytest.approx(oracles.unordered_logp(sets[number], groups_of(shapes[number])), abs=1e-10)
    direction = rng.normal(size=len(utility))
    slopes = oracles.finite_difference(lambda t: with_unordered(utility + t * direction, *design, NO_TIES)[0], [0.0])
    np.testing.assert_allclose(np.add.reduceat(gradient * direction, offsets[:-1]), design[2] * slopes[:, 0], atol=1e-6)


@pytest.mark.parametrize("delta", [{2: 0.6}, {2: 1e30, 3: 2.0}, {3: 1.0}])
def test_pairs_with_ties_match_the_general_recursion(rng, delta):
    count = 200
    links = np.zeros(2 * count + 1, np.int8)
    links[1::2] = rng.choice([layout.BELOW, layout.UNORDERED] + [layout.TIED] * (2 in delta), count)
    utility = with_outliers(rng, len(links), 700)
    offsets = np.append(2 * np.arange(count + 1), len(links))
    weights = rng.random(count + 1)
    # A last ranking of one item keeps the whole from being pairs.
    expected = with_ties(utility, offsets, links, weights, log_delta_of(delta))
    found = with_ties(utility[:-1], offsets[:-1], links[:-1], weights[:-1], log_delta_of(delta))
    for fast, general in zip(found, expected, strict=True):
        np.testing.assert_allclose(fast, general[:-1], atol=1e-12)
