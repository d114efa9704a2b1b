"""The distributions under PyMC's own tools, against a posterior computed by quadrature."""

import arviz as az
import numpy as np
import pymc as pm
import pytest

import bayesdyad as bd
from tests import oracles

pytestmark = pytest.mark.slow

X, Y = np.array([[1.0], [0.5], [-1.0], [2.0], [1.0], [-0.3]]), np.array([[-1.0], [0.0], [1.5]])
ORDERINGS = np.array([[2, 1], [2, 0], [0, 1], [2, 1], [1, 2], [2, 0]])
QUIET = {"progressbar": False, "random_seed": 3}


def pointwise(w):
    return np.array(
        [oracles.ordering_logp(w * x * Y[:, 0], [*o, 3 - o.sum()]) for x, o in zip(X, ORDERINGS, strict=True)]
    )


@pytest.fixture(scope="module")
def exact():
    grid = np.linspace(-3, 5, 801)
    mass = np.exp([pointwise(w).sum() - w**2 / 2 for w in grid])
    mean = np.average(grid, weights=mass)
    return {"mean": mean, "sd": np.sqrt(np.average((grid - mean) ** 2, weights=mass)), "mode": grid[mass.argmax()]}


@pytest.fixture
def model():
    with pm.Model(coords={"ranking": range(6), "place": [1, 2]}) as model:
        W = pm.Normal("W", shape=(1, 1))
        bd.BilinearPlackettLuce("y", W, pm.Data("x", X), Y, k=2, observed=ORDERINGS, dims=("ranking", "place"))
    return model


@pytest.mark.parametrize("sampler", ["pymc", "nutpie"])
def test_nuts_then_likelihood_and_predictions(model, exact, sampler):
    idata = pm.sample(500, tune=300, chains=2, cores=1, nuts_sampler=sampler, model=model, **QUIET)
    draws = idata.posterior["W"].values[..., 0, 0]
    assert abs(draws.mean() - exact["mean"]) < 4 * az.mcse(draws)
    pm.compute_log_likelihood(idata, model=model, progressbar=False)
    assert idata.log_likelihood["y"].dims == ("chain", "draw", "ranking")
    np.testing.assert_allclose(idata.log_likelihood["y"][0, 0], pointwise(draws[0, 0]))
    replicated = pm.sample_posterior_predictive(idata, model=model, **QUIET).posterior_predictive["y"].values
    chance = np.mean([np.exp(pointwise(w)[0]) for w in draws.ravel()])
    oracles.assert_frequencies((replicated[:, :, 0] == ORDERINGS[0]).all(-1).ravel(), {True: chance, False: 1 - chance})


def test_prior_predictive(model):
    draws = pm.sample_prior_predictive(400, model=model, random_seed=0).prior_predictive["y"]
    assert draws.dims == ("chain", "draw", "ranking", "place")
    assert set(np.unique(draws)) == {0, 1, 2}
    assert (draws[..., 0] != draws[..., 1]).all()


def test_find_map(model, exact):
    assert pm.find_MAP(model=model, progressbar=False)["W"].item() == pytest.approx(exact["mode"], abs=0.01)


def test_variational_fit(model, exact):
    approximation = pm.fit(6000, model=model, obj_n_mc=3, obj_optimizer=pm.adam(learning_rate=0.003), **QUIET)
    assert approximation.mean.eval().item() == pytest.approx(exact["mean"], abs=0.3 * exact["sd"])


def test_smc(model, exact):
    draws = pm.sample_smc(1000, chains=2, cores=1, model=model, **QUIET).posterior["W"].values[..., 0, 0]
    assert abs(draws.mean() - exact["mean"]) < 4 * az.mcse(draws)


@pytest.mark.parametrize(("k", "available"), [(4, [1, 1, 1, 1]), (2, [1, 1, 0, 1])])
def test_an_unobserved_ordering_is_sampled_over_permutations(k, available):
    utility, items = np.array([0.9, -0.4, 0.2, 0.0]), np.flatnonzero(available)
    with pm.Model():
        ordering = bd.PlackettLuce("ordering", utility, k=k, available=available)
        pm.Potential("prefers_item_1_first", 1.0 * pm.math.eq(ordering[0], 1))
        draws = pm.sample(3000, tune=50, chains=2, cores=1, compute_convergence_checks=False, **QUIET).posterior[
            "ordering"
        ]
    expected = {}
    for order, probability in oracles.all_orderings(utility[items]).items():
        top = tuple(items[list(order)][:k])
        expected[top] = expected.get(top, 0) + probability * np.exp(top[0] == 1)
    for top, mass in expected.items():
        hits = (draws.values[..., :k] == top).all(axis=-1).astype(float)
        assert abs(hits.mean() - mass / sum(expected.values())) < 4.5 * az.mcse(hits)


def test_an_unobserved_ordering_beside_continuous_parameters_in_parallel_chains():
    with pm.Model():
        bd.PlackettLuce("ordering", pm.Normal("utility", 0, 0.3, shape=6))
        idata = pm.sample(400, tune=200, chains=2, cores=2, compute_convergence_checks=False, **QUIET)
    draws = idata.posterior["ordering"].values.reshape(-1, 6)
    assert (np.sort(draws) == np.arange(6)).all()
    assert len(np.unique(draws, axis=0)) > 400


def test_ties_under_nutpie():
    ranks = np.array([[1, 1], [1, 1], [1, 2], [2, 1], [1, 1]])
    with pm.Model():
        bd.DavidsonLuce("y", np.zeros(2), pm.LogNormal("delta"), observed=ranks)
        idata = pm.sample(1000, chains=2, nuts_sampler="nutpie", **QUIET)
        replicated = pm.sample_posterior_predictive(idata, **QUIET).posterior_predictive["y"].values
    grid = np.linspace(-6, 6, 601)
    mass = np.exp(3 * grid - grid**2 / 2) / (2 + np.exp(grid)) ** 5
    draws = np.log(idata.posterior["delta"].values)
    assert abs(draws.mean() - np.average(grid, weights=mass)) < 4 * az.mcse(draws)
    tie = np.mean(1 / (1 + 2 * np.exp(-draws)))
    oracles.assert_frequencies((replicated[:, :, 0] == 1).all(-1).ravel(), {True: tie, False: 1 - tie})
