"""Masked observations, missing features and ``pymc.dims`` arguments."""

import itertools

import numpy as np
import pymc as pm
import pymc.dims as pmd
import pytest
from scipy.special import logsumexp

import bayesdyad as bd

MODE = "FAST_COMPILE"
UTILITY = np.array([0.3, -1.0, 0.8, 0.0])
DISTRIBUTIONS = {
    "PlackettLuce": (UTILITY,),
    "LovaszMallows": (UTILITY, bd.lovasz.DCG()),
    "Mallows": ([2, 0, 3, 1], 0.7),
}


def compute_logp(model):
    return model.logp(model.observed_RVs, sum=False)[0].eval(mode=MODE)


@pytest.mark.parametrize("name", DISTRIBUTIONS)
@pytest.mark.parametrize("as_missing", [np.ma.masked_invalid, np.array])
def test_missing_positions_are_summed_out(name, as_missing):
    distribution, parameters = getattr(bd, name), DISTRIBUTIONS[name]
    observed = as_missing([[1, 0, 3, 2], [3, 1, np.nan, np.nan], [np.nan] * 4])
    with pm.Model() as model:
        distribution("y", *parameters, observed=observed)
    orderings = np.array(list(itertools.permutations(range(4))))
    logp = pm.logp(distribution.dist(*parameters), orderings).eval(mode=MODE)
    is_consistent = ((orderings[:, None] == np.ma.getdata(observed)) | np.isnan(np.ma.getdata(observed))).all(axis=-1)
    np.testing.assert_allclose(compute_logp(model), logsumexp(logp[:, None], 0, is_consistent), atol=1e-9)


def test_missing_values_that_cannot_be_summed_out_are_refused():
    with pm.Model():
        with pytest.raises(bd.DataError, match="missing position before a known one"):
            bd.PlackettLuce("y", UTILITY, observed=[[1, np.nan, np.nan, 2]])
        with pytest.raises(bd.DataError, match="some ranks missing"):
            bd.DavidsonLuce("z", UTILITY, 0.5, observed=[[1, np.nan, np.nan, 2]])


def test_a_nan_utility_gives_no_ordering():
    draws = pm.draw(bd.PlackettLuce.dist(np.array([[0.0, np.nan, 1.0], [0.0, 50.0, 99.0]])), random_seed=0, mode=MODE)
    np.testing.assert_array_equal(draws, [[-1, -1, -1], [2, 1, 0]])


@pytest.mark.parametrize("dims", [None, ("person", "position")])
def test_a_dims_variable_is_read_by_name_whatever_its_order(dims, rng):
    utility = rng.normal(size=(4, 4))
    observed = np.argsort(rng.normal(size=(4, 4)))
    with pm.Model(coords=dict.fromkeys(["item", "person", "position"], range(4))) as model:
        bd.PlackettLuce("y", pmd.Data("utility", utility.T, dims=("item", "person")), observed=observed, dims=dims)
    np.testing.assert_allclose(compute_logp(model), pm.logp(bd.PlackettLuce.dist(utility), observed).eval(mode=MODE))
