import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest

import bayesdyad as bd
from tests import oracles

UTILITY, DELTA, MODE = np.array([0.9, -0.4, 0.2, 0.0]), {2: 0.6, 4: 0.9}, "FAST_COMPILE"


def observable(k, items):
    probabilities = {}
    for order in oracles.weak_orders(items):
        ranks, place, cut = [0] * 4, 0, None
        for group in order:
            cut = place if cut is None and place >= k else cut
            for item in group:
                ranks[item] = 1 + (place if cut is None else cut)
            place += len(group)
        probability = np.exp(oracles.tied_logp(UTILITY, order, DELTA))
        probabilities[tuple(ranks)] = probabilities.get(tuple(ranks), 0) + probability
    return probabilities


@pytest.mark.parametrize(("k", "items"), [(4, [0, 1, 2, 3]), (1, [0, 1, 2, 3]), (2, [0, 1, 2, 3]), (4, [0, 2, 3])])
def test_logp_and_draws_match_enumeration(k, items):
    parameters, expected = (UTILITY, [0.6, 0.0, 0.9], k, np.isin(range(4), items)), observable(k, items)
    logp = pm.logp(bd.DavidsonLuce.dist(*parameters), np.array(list(expected))).eval(mode=MODE)
    np.testing.assert_allclose(np.exp(logp), list(expected.values()), atol=1e-13)
    draws = pm.draw(bd.DavidsonLuce.dist(*parameters, size=30_000), random_seed=2, mode=MODE)
    oracles.assert_frequencies(map(tuple, draws.tolist()), expected)


def test_invalid_ranks():
    values = np.array([[1, 1, 2, 3], [0, 1, 2, 3], [2, 3, 4, 5], [1, 1, 1, 4]])
    assert np.isneginf(pm.logp(bd.DavidsonLuce.dist(UTILITY, 0.5), values).eval(mode=MODE)).all()
    with pm.Model(), pytest.raises(bd.DataError, match="rankdata"):
        bd.DavidsonLuce("y", UTILITY, 0.5, observed=[[1, 1, 2, 3]])


def test_first_and_second_derivatives(rng):
    point, direction, at = pt.dvector("point"), rng.normal(size=6), np.append(UTILITY, [0.6, 0.3])
    values = np.array([[1, 1, 3, 4], [4, 1, 1, 1], [2, 1, 3, 4]])
    total = pm.logp(bd.DavidsonLuce.dist(point[:4], point[4:]), values) @ np.array([1, 2, 0.5])
    gradient = pt.grad(total, point)
    function = pytensor.function([point], [total, gradient, pt.grad(gradient @ direction, point)], mode=MODE)
    np.testing.assert_allclose(function(at)[1], oracles.finite_difference(lambda p: function(p)[0], at), atol=1e-7)
    np.testing.assert_allclose(
        function(at)[2], oracles.finite_difference(lambda p: function(p)[1], at) @ direction, atol=1e-6
    )


def test_each_ranking_may_have_its_own_delta(rng):
    deltas = np.array([[0.6, 0.0, 0.9], [0.1, 2.0, 0.3]])
    orders = [[(0, 3), (1,), (2,)], [(1,), (0, 2, 3)]]
    logp = pm.logp(bd.DavidsonLuce.dist(UTILITY, deltas), np.array([[1, 3, 4, 1], [2, 1, 2, 2]])).eval(mode=MODE)
    by_size = [{size: delta for size, delta in enumerate(row, start=2) if delta} for row in deltas]
    np.testing.assert_allclose(logp, [oracles.tied_logp(UTILITY, *own) for own in zip(orders, by_size, strict=True)])

    draws = pm.draw(bd.DavidsonLuce.dist(UTILITY, deltas, size=(10_000, 2)), random_seed=0, mode=MODE)
    oracles.assert_frequencies(map(tuple, draws[:, 0].tolist()), observable(4, range(4)))

    point = pt.dvector("point")
    values = np.array([[1, 1, 3, 4], [4, 1, 1, 1]])
    total = pm.logp(bd.DavidsonLuce.dist(point[:4], point[4:].reshape((2, 2))), values) @ np.array([1, 2.0])
    gradient = pt.grad(total, point)
    direction = rng.normal(size=8)
    function = pytensor.function([point], [total, gradient, pt.grad(gradient @ direction, point)], mode=MODE)
    at = np.append(UTILITY, [0.6, 0.3, 0.2, 1.1])
    np.testing.assert_allclose(function(at)[1], oracles.finite_difference(lambda p: function(p)[0], at), atol=1e-7)
    slopes = oracles.finite_difference(lambda p: function(p)[1], at)
    np.testing.assert_allclose(function(at)[2], slopes @ direction, atol=1e-5)


@pytest.mark.parametrize("utility", [np.zeros(2), np.zeros((2, 2))])
def test_a_vector_too_long_for_tie_sizes_runs_over_the_matches(utility):
    delta = np.array([0.5, 6.0])
    results = np.array([[1, 1], [2, 1]])
    expected = np.log([0.5 / 2.5, 1 / 8])
    np.testing.assert_allclose(pm.logp(bd.DavidsonLuce.dist(utility, delta), results).eval(mode=MODE), expected)
    with pm.Model(coords={"match": ["first", "second"]}) as model:
        bd.DavidsonLuce("y", utility, pm.Data("delta", delta, dims="match"), observed=results)
    np.testing.assert_allclose(model.logp(sum=False)[0].eval(mode=MODE), expected)


def test_a_vector_that_could_be_either_is_refused():
    values = np.array([[1, 1, 3, 4], [4, 1, 1, 1]])
    utility = np.tile(UTILITY, (2, 1))
    with pytest.raises(bd.ModelError, match=r"delta\[None, :\]"):
        bd.DavidsonLuce.dist(utility, [0.6, 0.3])
    by_size = bd.DavidsonLuce.dist(UTILITY, [0.6, 0.3])
    shared = bd.DavidsonLuce.dist(utility, [[0.6, 0.3]])
    np.testing.assert_allclose(pm.logp(by_size, values).eval(mode=MODE), pm.logp(shared, values).eval(mode=MODE))
