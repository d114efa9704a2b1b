import numpy as np
import pytest
from scipy import special

from bayesdyad.inference.convergence import compute_ess_and_r_hat
from bayesdyad.inference.hmc import Chain

SHAPE = 3.0


class LogGamma:
    """Independent logarithms of gamma variables, scaled so that the curvature at the mode is one."""

    size = 30

    def value_and_gradient(self, point):
        logs = point / np.sqrt(SHAPE)
        return SHAPE * np.sum(logs - np.exp(logs)), np.sqrt(SHAPE) * (1 - np.exp(logs))


class TruncatedNormal:
    size = 2

    def value_and_gradient(self, point):
        return (-point @ point / 2, -point) if point[0] < 2 else (np.nan, np.full(2, np.nan))


def run_chain(density, target_accept, length):
    chain = Chain(density, np.random.default_rng(0))
    for iteration in range(300):
        chain.adapt(iteration, target_accept)
    statistics, points = zip(*((chain.advance(), chain.point) for _ in range(length)), strict=True)
    return np.array(points), {name: np.array([row[name] for row in statistics]) for name in statistics[0]}


def assert_mean(values, expected):
    ess = compute_ess_and_r_hat(values[None, :, None])["ess_bulk"].item()
    assert abs(values.mean() - expected) < 4 * values.std() / np.sqrt(ess)


@pytest.mark.parametrize("target_accept", [0.6, 0.95])
def test_the_moments_of_a_skewed_density_are_exact_at_any_step_size(target_accept):
    points, statistics = run_chain(LogGamma(), target_accept, 4000)
    deviations = points / np.sqrt(SHAPE) + np.log(SHAPE) - special.digamma(SHAPE)
    for power, expected in enumerate([0, special.polygamma(1, SHAPE), special.polygamma(2, SHAPE)], start=1):
        assert_mean(np.mean(deviations**power, axis=1), expected)
    # This holds for any reversible integrator that preserves volume.
    assert_mean(np.exp(-statistics["energy_error"]), 1)


def test_a_higher_target_takes_more_steps_and_rejects_less():
    low, high = (run_chain(LogGamma(), target_accept, 500)[1] for target_accept in (0.7, 0.97))
    assert high["n_steps"][0] > low["n_steps"][0]
    assert high["acceptance_rate"].mean() > max(low["acceptance_rate"].mean(), 0.94)


def test_a_density_that_is_not_finite_is_a_divergence_and_is_rejected():
    points, statistics = run_chain(TruncatedNormal(), 0.8, 500)
    assert points[:, 0].max() < 2
    assert statistics["diverging"].any()
    assert np.isfinite(statistics["energy"]).all()
