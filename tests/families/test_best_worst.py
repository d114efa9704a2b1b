"""The sequential and paired families against a table of every (best, worst) pair."""

import itertools

import numpy as np
import pymc as pm
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logsumexp

import bayesdyad as bd
from bayesdyad.distributions.ragged import RaggedRankings
from bayesdyad.kernels import layout
from bayesdyad.kernels.likelihoods.dispatch import LIKELIHOODS
from bayesdyad.kernels.runtime.native import NativeDensity, PlacedStage
from tests import oracles

each_kind = pytest.mark.parametrize("kind", ["sequential", "paired"])
any_utility = st.one_of(st.floats(-6, 6), st.floats(-1000, 1000), st.sampled_from([-1000.0, -149.9, 149.9, 1000.0]))
SHAPES = [
    ["a", bd.Unordered("bcd"), "e"],
    ["b", bd.Unordered("acd")],
    [bd.Unordered("abe"), "c"],
    ["c", "a", "e"],
    ["d", "a"],
    ["e"],
    [bd.Unordered("abc")],
]


def log_table(kind, utility):
    """The log-probability of each (best, worst)."""
    gaps = np.subtract.outer(utility, utility)
    np.fill_diagonal(gaps, -np.inf)
    if kind == "paired":
        return gaps - logsumexp(gaps)
    return (utility - logsumexp(utility))[:, None] + gaps - logsumexp(gaps, axis=1, keepdims=True)


def answer_logp(kind, utility, links):
    if len(utility) == 1:
        return 0.0
    bests = [0] if links[1] == layout.BELOW else slice(None)
    worsts = [-1] if links[-1] == layout.BELOW else slice(None)
    return logsumexp(log_table(kind, utility)[bests][:, worsts])


def every_shape():
    return bd.Rankings.from_orderings(SHAPES, unranked="omit", weight=np.linspace(0.5, 2, len(SHAPES)))


def enumerated(kind, data, utility):
    parts = (np.split(values, data.offsets[1:-1]) for values in (utility, data.links))
    return np.array([answer_logp(kind, *answer) for answer in zip(*parts, strict=True)])


@each_kind
@given(draws=st.data())
def test_every_shape_of_answer_matches_enumeration(kind, draws):
    data = every_shape()
    utility = np.array(draws.draw(st.lists(any_utility, min_size=len(data.links), max_size=len(data.links))))
    likelihood = bd.BestWorstFamily(kind).likelihood(data)
    logp, gradient, _ = likelihood.evaluate(utility, [])
    np.testing.assert_allclose(logp, enumerated(kind, data, utility), rtol=1e-12, atol=1e-11)
    slopes = oracles.finite_difference(lambda u: data.weights @ likelihood.evaluate(u, [])[0], utility)
    np.testing.assert_allclose(gradient, slopes, atol=2e-6)


@each_kind
def test_sets_across_blocks_and_longer_than_one(kind, rng):
    sizes = [*rng.integers(3, 9, 300), 1100, 4]
    data = bd.Rankings.from_orderings([[0, bd.Unordered(range(2, size)), 1] for size in sizes], unranked="omit")
    utility = rng.normal(0, 3, len(data.links))
    logp = LIKELIHOODS[kind](utility, data.offsets, data.links, data.weights, np.zeros(0))[0]
    np.testing.assert_allclose(logp, enumerated(kind, data, utility), rtol=1e-12, atol=1e-12)


@each_kind
def test_the_c_stage_is_the_same_likelihood(kind, rng):
    data = every_shape()
    size = len(data.links)
    utility = rng.normal(size=size)
    likelihood = bd.BestWorstFamily(kind).likelihood(data)
    native = NativeDensity(size, [PlacedStage(likelihood.stage(), slice(0, size), slice(size, size))])
    logp, gradient, _ = likelihood.evaluate(utility, [])
    np.testing.assert_allclose(np.hstack(native.value_and_gradient(utility)), [data.weights @ logp, *gradient])


@each_kind
@pytest.mark.parametrize("utility", [[0.3, -1], [0.3, -1, 2], [0.3, -1, 2, 0, 0.5], [1000, 1, 0, -1000]])
def test_predictions_match_enumeration(kind, utility):
    family = bd.BestWorstFamily(kind)
    utility = np.array([utility], float)
    size = utility.shape[1]
    table = log_table(kind, utility[0])
    marginals = family.rank_marginals(utility, [], size)[0]
    np.testing.assert_allclose(marginals[:, 0], np.exp(table).sum(axis=1), atol=1e-12)
    np.testing.assert_allclose(marginals[:, -1], np.exp(table).sum(axis=0), atol=1e-12)
    np.testing.assert_allclose([marginals.sum(axis=0), marginals.sum(axis=1)], 1)
    expected_ranks = family.expected_ranks(utility, np.array([0, size]), [])
    np.testing.assert_allclose(expected_ranks, marginals @ np.arange(1, size + 1))

    def log_above(i, j):
        return logsumexp([*table[i], *np.delete(table[:, j], i)])

    pairwise = family.pairwise(utility, [])[0]
    for i, j in itertools.permutations(range(size), 2):
        assert pairwise[i, j] == pytest.approx(np.exp(log_above(i, j) - np.logaddexp(log_above(i, j), log_above(j, i))))


def assert_pairs_follow(kind, utility, bests, worsts):
    expected = dict(np.ndenumerate(np.exp(log_table(kind, utility))))
    oracles.assert_frequencies(zip(bests.tolist(), worsts.tolist(), strict=True), expected)


@each_kind
def test_draws_match_their_probabilities(kind, rng):
    utility = np.array([0.8, 0.0, -0.9, 0.3])
    count = 30_000
    order, links = bd.BestWorstFamily(kind).draw(np.tile(utility, count), 4 * np.arange(count + 1), [], rng, ties=True)
    assert links[:4].tolist() == [layout.BELOW, layout.BELOW, layout.UNORDERED, layout.BELOW]
    assert_pairs_follow(kind, utility, order[::4] % 4, order[3::4] % 4)


@pytest.mark.slow
@each_kind
def test_the_pymc_variable(kind, rng):
    data = every_shape()
    utility = rng.normal(size=len(data.links))
    with pm.Model() as model:
        bd.BestWorstFamily(kind).observe("y", data, pm.Flat("u", shape=len(utility)), [], lambda _, array: array)
    assert model.compile_logp()({"u": utility}) == pytest.approx(data.weights @ enumerated(kind, data, utility))

    count = 20_000
    hidden = np.tile([False, False, True, False], count)
    design = (4 * np.arange(count + 1), hidden, np.ones(count), np.zeros(0))
    ranks = pm.draw(RaggedRankings.dist(np.tile(utility[:4], count), *design, kind), random_seed=0).reshape(count, 4)
    assert_pairs_follow(kind, utility[:4], ranks.argmin(axis=1), ranks.argmax(axis=1))


@pytest.mark.slow
@each_kind
@pytest.mark.parametrize("spread", [1, 500])
def test_jax_matches_the_kernel(kind, spread, rng):
    jax = pytest.importorskip("jax")
    from bayesdyad.distributions.jax_ops import ranking_logp

    data = every_shape()
    inputs = (rng.normal(0, spread, len(data.links)), data.offsets, data.links, data.weights, np.zeros(0))
    found = jax.jit(ranking_logp, static_argnums=0)(kind, *inputs)
    np.testing.assert_allclose(np.hstack(found[:2]), np.hstack(LIKELIHOODS[kind](*inputs)[:2]), atol=1e-9)


@pytest.mark.parametrize(
    ("family", "expected"),
    [(None, -10314.83), (bd.BestWorstFamily("sequential"), -10284.83), (bd.BestWorstFamily("paired"), -10281.62)],
)
def test_pooled_maxima_on_the_maxdiff_study(download_cache, family, expected):
    data = bd.datasets.fetch_political_maxdiff()
    fit = bd.Model(data, bd.Items(), family).fit("mle")
    assert fit.score(data)["log_likelihood"] == pytest.approx(expected, abs=0.005)


def test_checks_pass_on_answers_from_the_model(rng):
    family = bd.BestWorstFamily("paired")
    order, _ = family.draw(np.tile([1.0, 0.5, 0, -0.5, -1], 600), 5 * np.arange(601), [], rng, ties=False)
    answers = [[best, bd.Unordered(middle), worst] for best, *middle, worst in (order % 5).reshape(-1, 5).tolist()]
    fit = bd.Model(bd.Rankings.from_orderings(answers), bd.Items(), family).fit("laplace", random_seed=0)
    assert bd.checks.predictive(fit, draws=200, random_seed=0).flagged == []
    bins = bd.checks.calibration(fit, bins=2, random_seed=0)
    assert bins["predicted"].between(bins["lower"], bins["upper"]).all()
    assert (bd.suggest(fit, 2, size=4, random_seed=0)["irreducible"] < np.log(4 * 3)).all()
    with pytest.raises(bd.ModelError, match="first 2 of 5"):
        fit.top_k_probabilities(2)


def test_only_a_sum_over_picks_is_not_log_concave():
    best_only = bd.Rankings.from_orderings(SHAPES[:2], unranked="omit")
    assert bd.BestWorstFamily("sequential").resolve(best_only).is_log_concave
    assert not bd.BestWorstFamily("paired").resolve(best_only).is_log_concave
    assert not bd.BestWorstFamily("sequential").resolve(every_shape()).is_log_concave


@pytest.mark.parametrize(
    ("ordering", "reason"),
    [(list("abcd"), "orders more"), ([bd.Unordered("ab"), bd.Unordered("cd")], "orders more"), ([{"a", "b"}], "a tie")],
)
def test_other_answers_are_refused(ordering, reason):
    with pytest.raises(bd.ModelError, match=reason):
        bd.BestWorstFamily().likelihood(bd.Rankings.from_orderings([ordering]))
