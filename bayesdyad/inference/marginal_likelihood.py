"""The outer optimiser: the mode of the hyperparameters' posterior, with the coordinates integrated out.

With Σ the coordinates' posterior covariance, m their mean and Q′ the derivative of the prior's precision in a
hyperparameter, the log marginal likelihood has the derivative ½ tr((Q⁻¹ − Σ) Q′) − ½ mᵀQ′m. Its curvature is
approximated by the average information ½ (Q′m)ᵀ (Q⁻¹ − Σ) Q′m (Gilmour, Thompson & Cullis 1995).
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from bayesdyad._typing import Array
from bayesdyad.inference.factorization import MAX_SMALL_SIZE, Factorization
from bayesdyad.inference.gaussian_prior import GaussianPrior, Precision

# With n probes of the trace, a hyperparameter is off by about 1 / √n of its posterior standard deviation.
_DIRECT_PROBE_COUNT = 64
_ITERATIVE_PROBE_COUNT = 6
# No hyperprior is taken to curve less than this, though that of a correlation flattens in its tails.
MIN_HYPERPRIOR_CURVATURE = 0.5
# The trust region's first and largest radius, in any one hyperparameter, and its growth after a good step.
_MAX_RADIUS = 1.5
_RADIUS_GROWTH = 1.5
# A longer step says little of the local curvature, so it gives no secant correction.
_MAX_SECANT_STEP = 0.6
_SECANT_COUNT = 4
# The search also ends when no hyperparameter would move by more than this: 1% of a scale.
_STEP_TOLERANCE = 0.01


class Score(NamedTuple):
    """Derivatives of the hyperparameters' log posterior."""

    gradient: Array
    # An approximation to the negative Hessian, which is positive definite.
    curvature: Array
    # The derivative of the coordinates' mean in each hyperparameter, by row.
    sensitivities: Array


class Optimum(NamedTuple):
    hyperparameters: Array
    score: Score
    iterations: int
    converged: bool


def estimate_trace(
    precision: Precision, factorization: Factorization, rng: np.random.Generator, probe_count: int | None = None
) -> Array:
    """Return the gradient of ½ tr((Q⁻¹ − Σ) Q) in Q's elements, at a fixed Q⁻¹ − Σ. It is exact for a small matrix."""
    size = factorization.size
    if size <= MAX_SMALL_SIZE and factorization.is_direct:
        noise = np.eye(size)
    else:
        probe_count = probe_count or (_DIRECT_PROBE_COUNT if factorization.is_direct else _ITERATIVE_PROBE_COUNT)
        noise = rng.choice([-1.0, 1.0], (probe_count, size)) / np.sqrt(probe_count)
    # Probes with the covariance Q have no variance in the directions that the data says nothing about.
    probes = precision.multiply_block_roots(noise)
    prior_solutions = precision.solve_blocks(probes)
    return 0.5 * precision.contract(prior_solutions - factorization.solve(probes), prior_solutions)


def compute_score(
    prior: GaussianPrior, hyperparameters: Array, factorization: Factorization, mean: Array, element_gradient: Array
) -> Score:
    """`element_gradient` is that of the log marginal likelihood in the precision's flattened elements."""
    precision = prior.compute_precision(hyperparameters)
    jacobian = prior.compute_jacobian(hyperparameters)
    gradient = jacobian @ element_gradient + prior.compute_log_hyperprior(hyperparameters)[1]
    changes = np.array([precision.replace_elements(row).multiply(mean) for row in jacobian]).reshape(-1, len(mean))
    sensitivities = -factorization.solve(changes)
    information = 0.5 * (precision.solve_blocks(changes) + sensitivities) @ changes.T
    # Where the likelihood is not log-concave, the posterior can be wider than the prior.
    eigenvalues, eigenvectors = np.linalg.eigh((information + information.T) / 2)
    information = eigenvectors * np.maximum(eigenvalues, 0) @ eigenvectors.T
    diagonal = np.maximum(prior.compute_hyperprior_curvature(hyperparameters), MIN_HYPERPRIOR_CURVATURE)
    # Data that only bounds a scale s has a log-likelihood like −s². At the optimum its slope balances the prior's.
    diagonal += 2 * prior.is_log_scale * np.maximum(prior.compute_log_hyperprior(hyperparameters)[1], 0)
    return Score(gradient, information + np.diag(diagonal), sensitivities)


def _correct_curvature(curvature: Array, secants: list[tuple[Array, Array]]) -> Array:
    """Apply BFGS updates for recent (step, decrease in the gradient) pairs, with Powell's damping."""
    for step, decrease in secants[-_SECANT_COUNT:]:
        expected = curvature @ step
        ratio = (step @ decrease) / (step @ expected)
        if ratio < 0.25:
            decrease = expected + 0.75 / (1 - ratio) * (decrease - expected)
        curvature = (
            curvature
            + np.outer(decrease, decrease) / (step @ decrease)
            - np.outer(expected, expected) / (step @ expected)
        )
    return curvature


def maximize_marginal_likelihood(
    evaluate: Callable[[Array], Score], start: Array, is_log_scale: Array, tolerance: float, max_iterations: int
) -> Optimum:
    """Take quasi-Newton steps in a trust region. The last call of `evaluate` is at the result.

    `tolerance` is the root mean square of the remaining step, in posterior standard deviations.
    """
    hyperparameters = start
    score = evaluate(hyperparameters)
    radius = _MAX_RADIUS
    secants: list[tuple[Array, Array]] = []
    for iteration in range(1, max_iterations + 1):
        curvature = _correct_curvature(score.curvature, secants)
        step = np.linalg.solve(curvature, score.gradient)
        is_converged = step @ score.gradient <= tolerance**2 * len(step) or np.abs(step).max() < _STEP_TOLERANCE
        if is_converged or radius < _STEP_TOLERANCE or iteration == max_iterations:
            break
        # The marginal likelihood is nearly quadratic in a precision, and far from that in a log scale.
        step = np.where(is_log_scale, -0.5 * np.log(np.maximum(1 - 2 * step, np.exp(-2 * radius))), step)
        step /= max(np.abs(step).max() / radius, 1)
        previous, score = score, evaluate(hyperparameters + step)
        hyperparameters = hyperparameters + step
        has_overshot = score.gradient @ step < -0.5 * abs(previous.gradient @ step)
        radius = np.abs(step).max() / 2 if has_overshot else min(_RADIUS_GROWTH * radius, _MAX_RADIUS)
        secants = [*secants, (step, previous.gradient - score.gradient)] if max(abs(step)) < _MAX_SECANT_STEP else []
    is_converged = bool(is_converged or radius < _STEP_TOLERANCE)
    return Optimum(hyperparameters, score._replace(curvature=curvature), iteration, is_converged)
