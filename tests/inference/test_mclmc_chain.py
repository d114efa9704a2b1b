"""One MCLMC chain, on densities whose moments are known."""

from dataclasses import dataclass

import numpy as np
import pytest

import bayesdyad as bd
from bayesdyad.inference.mclmc import Schedule, sample_chain


@dataclass
class Gaussian:
    precision: np.ndarray

    @property
    def size(self):
        return len(self.precision)

    def value_and_gradient(self, point):
        gradient = -self.precision @ point
        return 0.5 * point @ gradient, gradient


def run_chain(density, schedule, seed=0):
    rng = np.random.default_rng(seed)
    return sample_chain(density, rng.uniform(-1, 1, density.size), schedule, rng, lambda step_count: None)


def test_moments_of_a_badly_scaled_correlated_normal():
    sds = np.geomspace(0.003, 1, 20)
    covariance = np.outer(sds, sds) * 0.5 ** np.abs(np.subtract.outer(np.arange(20), np.arange(20)))
    chains = [run_chain(Gaussian(np.linalg.inv(covariance)), Schedule(600, 1500, 500, 200), seed) for seed in range(12)]
    standardised = np.array([chain.points for chain in chains]) / sds
    products = standardised[..., 1:] * standardised[..., :-1]
    # Without a Metropolis test, second moments have a bias of up to 6%.
    for values, expected in ((standardised, 0.0), (standardised**2, 1.0), (products, 0.5)):
        means = values.mean(axis=(1, 2))
        assert abs(means.mean() - expected) < 4 * means.std(ddof=1) / np.sqrt(len(means)) + 0.06 * expected


def test_draws_carry_their_log_density_whatever_the_chunk_size():
    density = Gaussian(np.eye(3))
    for chunk_size in (7, 1000):
        chain = run_chain(density, Schedule(50, 101, 13, chunk_size))
        np.testing.assert_allclose(chain.log_densities, -0.5 * (chain.points**2).sum(axis=1))
        assert len(np.unique(chain.log_densities)) == 13


def test_steps_outside_the_support_are_rejected():
    class Truncated(Gaussian):
        def value_and_gradient(self, point):
            value, gradient = super().value_and_gradient(point)
            return (value if point[0] < 1 else np.nan), gradient

    chain = run_chain(Truncated(np.eye(4)), Schedule(200, 1000, 1000, 100))
    assert chain.points[:, 0].max() < 1
    assert chain.rejection_rate > 0


def test_an_exception_in_a_python_density_reaches_the_caller():
    class Failing(Gaussian):
        call_count = 0

        def value_and_gradient(self, point):
            self.call_count += 1
            if self.call_count == 5:
                raise ZeroDivisionError
            return super().value_and_gradient(point)

    density = Failing(np.eye(2))
    with pytest.raises(ZeroDivisionError):
        run_chain(density, Schedule(500, 500, 10, 100))
    assert density.call_count == 5


def test_one_dimension_is_refused():
    with pytest.raises(bd.ModelError, match="at least 2 parameters"):
        run_chain(Gaussian(np.eye(1)), Schedule(10, 10, 10, 10))
