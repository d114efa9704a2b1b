"""Scores against sums over every answer, written out from the Plackett-Luce formula."""

import itertools

import numpy as np
import pytest
from scipy.special import entr, softmax

import bayesdyad as bd
from bayesdyad.elicit.candidates import Candidates
from bayesdyad.elicit.pool import Pool
from bayesdyad.elicit.posterior_samples import FitSamples


@pytest.fixture(scope="module")
def data():
    return bd.datasets.simulate(6, 6, random_seed=0).data


def candidates_for(fit, size, rng, count=4, only_best=False):
    pool = Pool.offered(fit.set_builder, None, None, None)
    posterior_samples = FitSamples(fit.posterior.inputs, fit.posterior.family, lambda: fit.posterior)
    return Candidates(posterior_samples, pool, pool.sample(np.array([0]), size, count, rng), rng, only_best=only_best)


def every_ordering(utility):
    columns = []
    for order in itertools.permutations(range(utility.shape[-1])):
        worths = np.exp(utility[..., order])
        columns.append((worths / np.cumsum(worths[..., ::-1], axis=-1)[..., ::-1]).prod(axis=-1))
    return np.stack(columns, axis=-1)


def assert_split(found, p):
    np.testing.assert_allclose(found.entropy, entr(p.mean(axis=0)).sum(axis=-1), atol=1e-9)
    np.testing.assert_allclose(found.irreducible, entr(p).sum(axis=-1).mean(axis=0), atol=1e-9)
    np.testing.assert_allclose(found.likeliest, -np.sort(-p.mean(axis=0))[:, :2], atol=1e-9)


@pytest.mark.parametrize(("size", "only_best"), [(2, False), (4, False), (5, True)])
def test_uncertainty_and_its_split(data, rng, size, only_best):
    found = candidates_for(bd.Model(data, bd.Items()).fit("laplace", random_seed=0), size, rng, only_best=only_best)
    p = softmax(found.utility, axis=-1) if only_best else every_ordering(found.utility)
    assert_split(found, p)
    quantity = found.utility[:, 0, :1]
    means = np.einsum("sqo,s->qo", p, quantity[:, 0]) / p.sum(axis=0)
    expected = (p.mean(axis=0) * (means - quantity.mean()) ** 2).sum(axis=1)
    np.testing.assert_allclose(found._compute_variance_reduction(quantity)[:, 0], expected, rtol=1e-3, atol=1e-8)


def test_sampled_answers_estimate_the_same(data, rng):
    fit = bd.Model(data, bd.Items()).fit("laplace", 50, random_seed=0)
    rows = []
    for _ in range(40):  # One at a time, as the candidates of a batch share their noise.
        found = candidates_for(fit, 5, rng, count=1)
        p = every_ordering(found.utility)
        entropy = entr(p.mean(axis=0)).sum(axis=-1)
        rows.append([found.entropy - entropy, found.reducible - entropy + entr(p).sum(axis=-1).mean(axis=0)])
    for errors in np.hstack(rows):
        assert abs(errors.mean()) < 4 * errors.std() / np.sqrt(len(errors))


def test_a_tie_is_a_third_answer(rng):
    data = bd.Rankings.from_orderings([["a", "b"], [{"a", "b"}], ["b", "c"], ["c", "a"]], unranked="omit")
    found = candidates_for(bd.Model(data, bd.Items()).fit("laplace", random_seed=0), 2, rng)
    tie = found.utility.mean(axis=-1, keepdims=True) + 2 * found._posterior_samples.extras[0]
    assert_split(found, softmax(np.concatenate([found.utility, tie], axis=-1), axis=-1))


def test_lovasz_mallows_answers_follow_their_own_family(data, rng):
    family = bd.LovaszMallowsFamily(bd.lovasz.DCG())
    found = candidates_for(bd.Model(data, bd.Items(), family).fit("laplace", 50, random_seed=0), 3, rng)
    energies = [found.utility[..., order] @ (1 / np.log2([2, 3, 4])) for order in itertools.permutations(range(3))]
    assert_split(found, softmax(np.stack(energies, axis=-1), axis=-1))


def test_a_batch_expects_the_variance_left_by_an_answer(data, rng):
    found = candidates_for(bd.Model(data, bd.Items()).fit("laplace", random_seed=0), 3, rng)
    before = found.utility[:, 0]
    left = before.var(axis=0) - found._compute_variance_reduction(before)[0]
    found._posterior_samples.expect_answer(found._influence[0])
    after = found._posterior_samples.utility(found._pool, found._questions)[:, 0]
    np.testing.assert_allclose(after.var(axis=0), left, rtol=1e-4)
    np.testing.assert_allclose(after.mean(axis=0), before.mean(axis=0), atol=1e-9)


def test_questions_are_sampled_uniformly(data, rng):
    pool = Pool.listed(data[:1])
    counts = np.unique(pool.sample(np.array([0]), 3, 24_000, rng).entries, axis=0, return_counts=True)[1]
    assert len(counts) == 6 * 5 * 4
    assert np.abs(counts - 200).max() < 4.5 * np.sqrt(200)
