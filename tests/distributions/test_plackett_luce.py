import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from pymc.distributions.distribution import support_point
from pymc.logprob.utils import ParameterValueError

import bayesdyad as bd
from tests import oracles

UTILITY = np.array([0.9, -0.4, 0.2, 0.0])
MODE = "FAST_COMPILE"


def logp(distribution, value):
    return pm.logp(distribution, np.asarray(value)).eval(mode=MODE)


def observable(k, available):
    """The probability of each value, as draws show it."""
    items = np.flatnonzero(available)
    probabilities = {}
    for order, probability in oracles.all_orderings(UTILITY[items]).items():
        listed = items[list(order)][:k].tolist()
        value = (*listed, *[-1] * (4 - len(listed)))
        probabilities[value] = probabilities.get(value, 0) + probability
    return probabilities


CASES = [(None, [1, 1, 1, 1]), (2, [1, 1, 1, 1]), (None, [1, 0, 1, 1]), (1, [0, 1, 1, 1])]


@pytest.mark.parametrize(("k", "available"), CASES)
def test_logp_and_draws_match_enumeration(k, available):
    distribution, expected = bd.PlackettLuce.dist(UTILITY, k=k, available=available), observable(k, available)
    np.testing.assert_allclose(np.exp(logp(distribution, list(expected))), list(expected.values()), rtol=1e-12)
    draws = pm.draw(bd.PlackettLuce.dist(UTILITY, k, available, size=30_000), random_seed=1, mode=MODE)
    oracles.assert_frequencies(map(tuple, draws.tolist()), expected)


def test_known_values():
    assert np.exp(logp(bd.PlackettLuce.dist(np.log([3, 2, 1])), [0, 1, 2])) == pytest.approx(1 / 3)
    assert np.exp(logp(bd.PlackettLuce.dist(np.zeros(4), k=2), [0, 1])) == pytest.approx(1 / 12)
    assert np.exp(logp(bd.PlackettLuce.dist(np.zeros(4), available=[1, 1, 0, 0]), [0, 1])) == pytest.approx(1 / 2)
    assert logp(bd.PlackettLuce.dist([1000.0, 999.0]), [0, 1]) == pytest.approx(-0.3133, abs=1e-4)


def test_invalid_values_have_no_probability_and_invalid_parameters_raise():
    values = [[0, 0, 1, 2], [1, 2, 3, 4], [0, 1, 2, -1], [0, 1, 2, 3]]
    assert np.isneginf(logp(bd.PlackettLuce.dist(UTILITY), values)).tolist() == [True, True, True, False]
    assert np.isneginf(logp(bd.PlackettLuce.dist(UTILITY, available=[1, 1, 0, 0]), [0, 2]))
    assert np.isneginf(logp(bd.PlackettLuce.dist(UTILITY), [0, 1]))
    for distribution in (bd.PlackettLuce.dist(UTILITY, k=-1), bd.PlackettLuce.dist([0, 1, 2, np.nan])):
        with pytest.raises(ParameterValueError):
            logp(distribution, [0, 1, 2, 3])


def test_batches_broadcast(rng):
    utility, k = rng.normal(size=(2, 1, 4)), np.array([1, 2, 4])
    values = np.array([rng.permutation(4) for _ in range(15)]).reshape(5, 1, 3, 4)
    distribution = bd.PlackettLuce.dist(utility, k=k)
    expected = [[[oracles.ordering_logp(u[0], v[0, j], k[j]) for j in range(3)] for u in utility] for v in values]
    np.testing.assert_allclose(logp(distribution, values), expected)
    assert pm.draw(distribution, mode=MODE).shape == (2, 3, 4)
    assert pm.draw(bd.PlackettLuce.dist(utility, k=k, size=(5, 2, 3)), mode=MODE).shape == (5, 2, 3, 4)


def test_support_point_is_the_most_likely_ordering():
    point = support_point(bd.PlackettLuce.dist(UTILITY, k=2, available=[1, 1, 0, 1], size=2)).eval(mode=MODE)
    assert point.tolist() == [[0, 3, -1, -1]] * 2


@pytest.mark.parametrize("mode", [MODE, pytest.param("NUMBA", marks=pytest.mark.slow)])
def test_gradient_and_hessian_product_match_finite_differences(mode, rng):
    values, weights, direction = (
        np.array([rng.permutation(4) for _ in range(3)]),
        np.array([1, 2, 0.5]),
        rng.normal(size=4),
    )
    utility = pt.dvector("utility")
    total = pm.logp(bd.PlackettLuce.dist(utility, k=[4, 2, 1]), values) @ weights
    gradient = pt.grad(total, utility)
    function = pytensor.function([utility], [total, gradient, pt.grad(gradient @ direction, utility)], mode=mode)
    _, slope, product = function(UTILITY)
    np.testing.assert_allclose(slope, oracles.finite_difference(lambda u: function(u)[0], UTILITY), atol=1e-8)
    np.testing.assert_allclose(
        product, oracles.finite_difference(lambda u: function(u)[1], UTILITY) @ direction, atol=1e-8
    )


@pytest.mark.parametrize("y_shape", [(4, 2), (5, 4, 2)])
def test_bilinear_form(y_shape, rng):
    W, x, y = rng.normal(size=(3, 2)), rng.normal(size=(5, 3)), rng.normal(size=y_shape)
    values = np.array([rng.permutation(4) for _ in range(5)])
    utility = np.einsum("cp,pq,cnq->cn", x, W, np.broadcast_to(y, (5, 4, 2)))
    expected = list(map(oracles.ordering_logp, utility, values, strict=True))
    np.testing.assert_allclose(logp(bd.BilinearPlackettLuce.dist(W, x, y), values), expected)


def test_mistakes_are_named_when_the_model_is_built():
    with pm.Model():
        with pytest.raises(bd.DataError, match="numbered 0 to 3"):
            bd.PlackettLuce("one_based", UTILITY, observed=[[1, 2, 3, 4]])
        with pytest.raises(bd.DataError, match="k="):
            bd.PlackettLuce("short", UTILITY, observed=[[1, 2]])
        with pytest.raises(bd.ModelError, match="mask"):
            bd.PlackettLuce("indices", UTILITY, available=[0, 2, 3], observed=[[0, 2, 3]])
        with pytest.raises(bd.ModelError, match="x has 3 features"):
            bd.BilinearPlackettLuce("shape", np.ones((2, 2)), np.ones((5, 3)), np.ones((4, 2)))


def test_a_matrix_for_each_ranking_meets_only_its_own_context(rng):
    W, x, y = rng.normal(size=(3, 2, 2)), rng.normal(size=(3, 2)), rng.normal(size=(4, 2))
    orderings = np.array([rng.permutation(4) for _ in range(3)])
    logp = pm.logp(bd.BilinearPlackettLuce.dist(W, x, y), orderings).eval(mode="FAST_COMPILE")
    np.testing.assert_allclose(logp, [oracles.ordering_logp(y @ (x[r] @ W[r]), orderings[r]) for r in range(3)])
