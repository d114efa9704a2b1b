"""The nested logit and Thurstone distributions."""

import itertools

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest

import bayesdyad as bd
from tests import oracles
from tests.families.test_nested_logit import compute_ordering_logp
from tests.families.test_thurstone import integrate_ordering_logp

UTILITY = np.array([0.6, -0.2, 0.3, 0.0])
NESTS = [0, -1, 0, 0]
MODE = "FAST_COMPILE"
DISTRIBUTIONS = {
    "nested logit": (
        lambda **options: bd.NestedLogit.dist(UTILITY, NESTS, [0.4], **options),
        lambda order, k: compute_ordering_logp(UTILITY, order, NESTS, [0.4], k),
    ),
    "thurstone": (
        lambda **options: bd.Thurstone.dist(UTILITY, **options),
        lambda order, k: integrate_ordering_logp(UTILITY[list(order)], k),
    ),
}


@pytest.mark.parametrize("name", DISTRIBUTIONS)
@pytest.mark.parametrize(("k", "available"), [(4, [1, 1, 1, 1]), (1, [1, 1, 0, 1])])
def test_logp_and_draws_match_enumeration(name, k, available):
    build, compute_logp = DISTRIBUTIONS[name]
    orders = itertools.permutations(np.flatnonzero(available).tolist())
    expected = {(*order[:k], *[-1] * (4 - k)): np.exp(compute_logp(order, k)) for order in orders}
    logp = pm.logp(build(k=k, available=available), [*expected, (0, 0, 0, 0) if k > 1 else (2, 0, 0, 0)])
    np.testing.assert_allclose(np.exp(logp.eval(mode=MODE)), [*expected.values(), 0], atol=1e-8)
    draws = pm.draw(build(k=k, available=available, size=5000), random_seed=0, mode=MODE)
    oracles.assert_frequencies(map(tuple, draws.tolist()), expected)


def test_each_ranking_may_have_its_own_dissimilarity():
    dissimilarity = pt.matrix(shape=(2, 1))
    orders, point = [(2, 0, 1, 3), (1, 3, 0, 2)], np.array([0.3, 0.8])
    logp = pm.logp(bd.NestedLogit.dist(UTILITY, NESTS, dissimilarity), orders) @ np.array([1.0, 3.0])

    def compute_expected(values):
        pairs = zip(orders, values, strict=True)
        return np.dot([1, 3], [compute_ordering_logp(UTILITY, order, NESTS, [value]) for order, value in pairs])

    actual = pt.concatenate([logp[None], pt.grad(logp, dissimilarity)[:, 0]])
    expected = [compute_expected(point), *oracles.finite_difference(compute_expected, point)]
    np.testing.assert_allclose(actual.eval({dissimilarity: point[:, None]}, mode=MODE), expected, rtol=1e-6)


@pytest.mark.parametrize("nests", [[0, 0, 1, 1], [0, 0, -1], [0.0, 0.5, 0.0, 0.0]])
def test_invalid_nests_are_refused(nests):
    with pytest.raises(bd.ModelError, match="nests= must"):
        bd.NestedLogit.dist(UTILITY, nests, [0.5])


@pytest.mark.slow
def test_both_sample_in_a_pymc_model(rng):
    choices = pm.draw(bd.NestedLogit.dist(UTILITY, NESTS, [0.4], k=2, size=400), random_seed=0, mode=MODE)
    orderings = np.argsort(-rng.normal(UTILITY, size=(50, 4)))
    with pm.Model():
        worth = pm.ZeroSumNormal("worth", shape=4)
        bd.NestedLogit("choices", worth, NESTS, pm.Uniform("dissimilarity"), k=2, observed=choices[:, :2])
        bd.Thurstone("orderings", worth, observed=orderings)
        idata = pm.sample(150, tune=150, chains=1, random_seed=0, progressbar=False, compute_convergence_checks=False)
    draws = idata.posterior["dissimilarity"]
    assert abs(draws.mean() - 0.4) < 3 * draws.std()
    assert draws.std() < 0.2  # The prior's is 0.29.
