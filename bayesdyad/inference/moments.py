"""Monte Carlo moments of the coordinates at fixed hyperparameters, relative to a normal approximation N(m, Σ).

For a draw x = m + d, the residual r = Σ ∇log p(x) + d is zero if the posterior is that normal. By Stein's identity the
posterior's mean is m + E[r], its covariance is Σ + Cov(r, d), and the marginal likelihood's score is the normal's less
E[rᵀQ′(m + d/2)]. So the estimates have little noise, and hold for any Σ.

The draws come from short Hamiltonian chains that follow the normal's motion exactly (Shahbaba et al. 2014). They have
no Metropolis test, whose acceptance rate would fall with the number of groups; the energy error bounds their bias.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import linalg

from bayesdyad._typing import Array
from bayesdyad.errors import FitError
from bayesdyad.inference.factorization import Factorization
from bayesdyad.inference.gaussian_prior import Precision
from bayesdyad.inference.objective import LogDensity, evaluate_rows

# Leapfrog steps in a quarter period of the normal's motion, which makes a draw independent of the last.
STEP_COUNT = 3
_MAX_STEP_COUNT = 48
_MAX_WARM_UP = 5
_RECORDED_TRAJECTORIES = 2
# The step size is halved if a trajectory's mean energy error passes a constant plus this much for each coordinate.
_MAX_ENERGY_ERROR = 0.3
_MAX_ENERGY_ERROR_PER_COORDINATE = 0.01


class ApproximationError(FitError):
    """The posterior is too far from the normal for the chains to be stable."""


class State(NamedTuple):
    """Every array has a row for each chain."""

    deviations: Array
    gradients: Array
    # Rᵀ∇log p + z in the whitened coordinates z, where d = R z.
    forces: Array
    log_densities: Array


class Moments(NamedTuple):
    mean: Array
    # For each coordinate: the variance of d, its covariance with r, and the variance of r.
    covariances: Array
    # Of the log marginal likelihood in the prior precision's elements, without the term of `estimate_trace`.
    element_gradient: Array
    # What the chains needed to be stable; 0 if the draws were from the normal itself.
    step_count: int
    # The mean squared norm of r in the whitened coordinates.
    squared_force: float


def compute_sd_ratios(covariances: Array) -> Array:
    """Return each coordinate's posterior standard deviation over the normal's."""
    return np.clip(1 - covariances[1] / covariances[0], 0.1, 10) ** -0.5


def compute_nonlinearity(covariances: Array) -> Array:
    """Return the standard deviation of the part of r that is not linear in d, in units of d's: about 0.7 × skewness."""
    variances, cross_covariances, residual_variances = covariances
    return np.sqrt(np.maximum(residual_variances / variances - (cross_covariances / variances) ** 2, 0))


def run_chains(
    posterior: LogDensity, centre: Array, factorization: Factorization, chain_count: int, step_count: int, seed: int
) -> Iterator[State]:
    """Yield the chains' states after warm-up; with no steps, one set of draws from the normal."""
    rng = np.random.default_rng(seed)

    def draw_antithetic() -> Array:
        noise = rng.standard_normal((-(-chain_count // 2), len(centre)))
        return np.concatenate([noise, -noise])[:chain_count]

    def evaluate(positions: Array) -> State:
        deviations = np.ascontiguousarray(factorization.multiply_root(positions))
        with np.errstate(all="ignore"):
            values, gradients = evaluate_rows(posterior, centre + deviations)
        if not (np.abs(gradients) < 1e100).all():
            raise ApproximationError("The gradient is not finite at a draw from the normal approximation.")
        return State(deviations, gradients, factorization.multiply_root_transposed(gradients) + positions, values)

    positions = draw_antithetic()
    state = evaluate(positions)
    if not step_count:
        yield state
        return
    angle = np.pi / 2 / step_count
    for trajectory in range(-min(step_count - 1, _MAX_WARM_UP), _RECORDED_TRAJECTORIES):
        momenta = draw_antithetic()
        initial_energies = 0.5 * np.vecdot(momenta, momenta) - state.log_densities
        for step in range(1, step_count + 1):
            momenta += angle / 2 * state.forces
            positions, momenta = (
                np.cos(angle) * positions + np.sin(angle) * momenta,
                np.cos(angle) * momenta - np.sin(angle) * positions,
            )
            state = evaluate(positions)
            momenta += angle / 2 * state.forces
            if trajectory >= 0 and step * STEP_COUNT % step_count == 0:
                yield state
        energy_error = np.mean(0.5 * np.vecdot(momenta, momenta) - state.log_densities - initial_energies)
        if trajectory >= 0 and not energy_error <= _MAX_ENERGY_ERROR + _MAX_ENERGY_ERROR_PER_COORDINATE * len(centre):
            raise ApproximationError(f"The mean energy error is {energy_error:.3g} with {step_count} leapfrog steps.")


def estimate_moments(
    posterior: LogDensity,
    precision: Precision,
    centre: Array,
    factorization: Factorization,
    chain_count: int,
    step_count: int,
    seed: int,
) -> Moments:
    """Estimate the moments, with at least `step_count` steps. Equal seeds give common random numbers."""
    sums = np.zeros((5, len(centre)))
    element_gradient = np.zeros(())
    squared_force = 0.0
    count = 0
    try:
        for state in run_chains(posterior, centre, factorization, chain_count, step_count, seed):
            deviations = state.deviations
            residuals = factorization.multiply_root(state.forces)
            factors = (deviations, residuals, deviations**2, deviations * residuals, residuals**2)
            sums += [factor.sum(axis=0) for factor in factors]
            element_gradient = element_gradient - precision.contract(residuals, centre + deviations / 2)
            squared_force += float(np.square(state.forces).sum())
            count += chain_count
    except ApproximationError:
        if not 0 < step_count < _MAX_STEP_COUNT:
            raise
        return estimate_moments(posterior, precision, centre, factorization, chain_count, 2 * step_count, seed)
    except linalg.LinAlgError as error:
        raise ApproximationError(str(error)) from error
    deviation, residual, *products = sums / count
    covariances = np.array(products) - [deviation**2, deviation * residual, residual**2]
    element_gradient = element_gradient / count - 0.5 * precision.contract(centre[None], centre[None])
    return Moments(centre + residual, covariances, element_gradient, step_count, squared_force / count)
