import numpy as np
import pytest
from scipy import stats

import bayesdyad as bd
from bayesdyad.inference.whitening import Whitened
from bayesdyad.model import native
from bayesdyad.model.density import Density
from tests import oracles
from tests.cases import featured


@pytest.fixture(scope="module")
def model():
    return bd.Model(featured(), bd.Bilinear(ids=True, sparse=True, scale=1))


def test_the_density_is_that_of_its_definition(model, rng):
    block = model.specification.blocks[0]
    coordinates = block.prior.coordinates(block)

    def discrepancy(free):
        overall = np.exp(free[0])
        local = np.exp(free[1 : 1 + block.size])
        offset = free[1 + block.size :]
        regularised = 2.5**2 * local**2 / (2.5**2 + overall**2 * local**2)
        np.testing.assert_allclose(coordinates.values(free), offset * overall * np.sqrt(regularised))
        expected = stats.t.logpdf(overall, 3, scale=block.size**-0.5) + np.log(overall)
        expected += np.sum(stats.halfcauchy.logpdf(local) + np.log(local) + stats.norm.logpdf(offset))
        return coordinates.pull_back(free, np.zeros(block.size), jacobian=True)[0] - expected

    first, second = rng.normal(size=(2, coordinates.size))
    assert discrepancy(first) == pytest.approx(discrepancy(second))


def test_the_c_function(model, rng):
    density = Density(model.specification, model.data)
    priors = density.parameters.normal_priors()
    whitened = Whitened.around(density, priors, density.parameters.start(), priors.typical, np.ones(density.size))
    compiled = native.compile_density(density, whitened)
    point = rng.normal(0, 0.5, whitened.size)
    value, gradient = compiled.value_and_gradient(point)
    assert value == pytest.approx(whitened.value_and_gradient(point)[0])
    slopes = oracles.finite_difference(lambda at: compiled.value_and_gradient(at)[0], point)
    np.testing.assert_allclose(gradient, slopes, atol=1e-6)


@pytest.mark.filterwarnings("ignore::bayesdyad.errors.ConvergenceWarning")
def test_nuts_agrees_with_importance_sampling_from_the_prior():
    data = bd.datasets.simulate(12, 3, n_context_features=1, n_item_features=1, random_seed=0).data
    model = bd.Model(data, bd.Bilinear(sparse=True, scale=1))
    prior = model.sample_prior(20_000, random_seed=0).posterior
    [(_, logp)] = prior.log_likelihoods(data)
    weights = np.exp(logp.sum(axis=1))
    weights /= weights.sum()
    values = prior.tables()[0].values.ravel()
    mean = weights @ values

    fit = model.fit("nuts", 1500, 2, tune=300, random_seed=0, progressbar=False)
    row = fit.summary().iloc[0]
    error = np.sqrt(row["sd"] ** 2 / row["ess_bulk"] + weights**2 @ (values - mean) ** 2)
    assert row["mean"] == pytest.approx(mean, abs=4 * error)
    assert not fit.posterior.draws.notes
