"""The correction of a Laplace approximation: its mean and variances by Monte Carlo, and integration over θ.

A normal at the mode is too close to zero and too narrow wherever a parameter has little data, and the Laplace marginal
likelihood then underestimates variance components. So:

1. `estimate_hyperparameters` maximises the marginal likelihood again, with the score of `moments`.
2. `integrate_hyperparameters` fits a normal to θ's posterior, from that score at a design of points. Under the best
   normal the mean score is zero, and the score's regression on θ is the precision (Opper & Archambeau 2009).
3. `Approximation.sample` draws θ, and then the coordinates from a normal that follows it.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from bayesdyad._typing import Array
from bayesdyad.inference.factorization import Factorization, Factorizer
from bayesdyad.inference.laplace import MAX_OUTER_ITERATIONS, Laplace, LatentModel, factorize_with_ridge
from bayesdyad.inference.marginal_likelihood import (
    MIN_HYPERPRIOR_CURVATURE,
    Score,
    compute_score,
    estimate_trace,
    maximize_marginal_likelihood,
)
from bayesdyad.inference.moments import (
    STEP_COUNT,
    Moments,
    compute_nonlinearity,
    compute_sd_ratios,
    estimate_moments,
)
from bayesdyad.inference.objective import compute_inverse_root
from bayesdyad.inference.progress import Progress

# Draws from the normal that show how far the posterior is from it.
_PILOT_DRAW_COUNT = 32
# Residuals below this, in standard deviations, need no chains: what the normal's draws miss is of second order.
_MAX_FIRST_ORDER_RESIDUAL = 0.1
# Below this, the quadratic stands for the likelihood at every θ, which spares the gradients of the design.
_NEGLIGIBLE_RESIDUAL = 0.01
# The Monte Carlo error of a mean to aim for, in standard deviations, and the bounds on the draws that it takes.
_TARGET_ERROR = 0.03
_MAX_DRAW_COUNT = 512
_MAX_ENTRY_VISITS = 3e7
# A chain is worth about this many independent draws.
_DRAWS_PER_CHAIN = 4
# In posterior standard deviations of the hyperparameters.
_OUTER_TOLERANCE = 0.15
_DESIGN_TOLERANCE = 0.5
_MAX_DESIGN_ROUNDS = 5
# A hyperparameter with a larger posterior standard deviation changes the covariance, and not only the mean.
_MAX_TIGHT_SD = 0.2
_MIN_PAIR_COUNT = 12
# Past this many coordinates, a factorisation for each of those pairs would take most of the time.
_MAX_MIXTURE_SIZE = 3000
_DESIGN_PROBE_COUNT = 8
# The fraction of θ's variance that lies within the mixture's components, and smooths θ's marginals.
_JITTER_VARIANCE = 0.1
_BATCH_SIZE = 250
# With a smaller effective number of parameters, the likelihood is too weak to cut off the prior's tail.
_MIN_PARAMETER_COUNT = 3.0
# Both are fitted to the ratio of interval widths to those of NUTS on sparse simulated data, which a greater force
# did not lower further.
_TAIL_ERROR_FACTOR = 0.72
_MAX_TAIL_FORCE = 0.55


class Sample(NamedTuple):
    """Both arrays lead with (draw,)."""

    points: Array
    hyperparameters: Array

    def reshape(self, chain_count: int) -> list[Array]:
        """Return both arrays with (chain, draw) as their leading axes."""
        return [values.reshape(chain_count, len(values) // chain_count, values.shape[1]) for values in self]


def draw_design(pair_count: int, size: int, rng: np.random.Generator) -> Array:
    """Return antithetic pairs of rows with normal marginals, whose covariance is exactly the identity."""
    quantiles = ndtri(0.5 + (np.arange(pair_count) + 0.5) / (2 * pair_count))
    rows = rng.permuted(np.tile(quantiles, (size, 1)), axis=1).T * rng.choice([-1.0, 1.0], (pair_count, size))
    left, _, right = np.linalg.svd(rows, full_matrices=False)
    rows = math.sqrt(pair_count) * left @ right
    return np.stack([rows, -rows], axis=1).reshape(2 * pair_count, size)


@dataclass(frozen=True, eq=False)
class Approximation:
    """θ is normal. Given θ, the coordinates are normal, with the likelihood replaced by one quadratic."""

    model: LatentModel
    # The quadratic's curvature, and the mean that it gives at the reference hyperparameters.
    factorizer: Factorizer
    factorization: Factorization
    reference: Array
    moments: Moments
    score: Score
    # The number of draws behind `moments`, and the number that would reach the target error.
    draw_count: int
    required_draw_count: int
    # The mean of θ and a root of its covariance.
    hyperparameter_mean: Array
    hyperparameter_root: Array
    # What the quadratic misses of the coordinates' mean: a constant row, and then a slope in each hyperparameter.
    mean_regression: Array
    converged: bool = True
    # See `_estimate_tail_error`. It is zero until a design has been measured.
    tail_error: float = 0.0

    @property
    def is_tight(self) -> bool:
        """Whether θ is treated as moving only the mean. One factorisation then serves every draw."""
        sds = np.linalg.norm(self.hyperparameter_root, axis=1)
        return self.model.size > _MAX_MIXTURE_SIZE or bool((sds <= _MAX_TIGHT_SD).all())

    @property
    def mean(self) -> Array:
        shift = self.hyperparameter_mean - self.reference
        return self.moments.mean + np.r_[1, shift] @ self.mean_regression + shift @ self.score.sensitivities

    @cached_property
    def sd_ratios(self) -> Array:
        return compute_sd_ratios(self.moments.covariances)

    @property
    def step_count(self) -> int:
        """The leapfrog steps that further measurements need; 0 if the normal's own draws are enough."""
        is_far = _measure_residual(self.model, self.moments) > _MAX_FIRST_ORDER_RESIDUAL
        return max(self.moments.step_count, STEP_COUNT * is_far)

    @property
    def error(self) -> float:
        """The typical relative error of an interval's half-width: from skewness and Monte Carlo noise, or θ's tail."""
        squares = compute_nonlinearity(self.moments.covariances) ** 2
        squared_nonlinearity = max(squares[span].mean() for span in self.model.block_spans)
        local_error = math.hypot(0.1 * squared_nonlinearity, math.sqrt(squared_nonlinearity / self.draw_count))
        return max(local_error, self.tail_error)

    def condition_quadratic(self, hyperparameters: Array) -> tuple[Array, Factorization]:
        """Return the mean and the factorisation that the quadratic gives at other hyperparameters."""
        if np.array_equal(hyperparameters, self.reference):
            return self.moments.mean, self.factorization
        precision = self.model.prior.compute_precision(hyperparameters)
        factorization = factorize_with_ridge(self.factorizer, precision)
        mean = self.moments.mean
        return mean + factorization.solve(self._reference_gradient - precision.multiply(mean)), factorization

    @cached_property
    def _reference_gradient(self) -> Array:
        return self.model.prior.compute_precision(self.reference).multiply(self.moments.mean)

    def condition(self, hyperparameters: Array) -> tuple[Array, Factorization]:
        """Return the coordinates' mean given θ, and a factorisation whose draws are to be scaled by `sd_ratios`."""
        mean, factorization = self.condition_quadratic(hyperparameters)
        return mean + np.r_[1, hyperparameters - self.reference] @ self.mean_regression, factorization

    def sample(self, count: int, rng: np.random.Generator) -> Sample:
        """Return draws in antithetic pairs. Where θ is tight, one factorisation serves them all."""
        size, root = len(self.reference), self.hyperparameter_root
        pair_count = math.ceil(count / 2)
        shifts = rng.standard_normal((pair_count, size)) @ root.T
        offsets = np.zeros((1, size))
        if not self.is_tight:
            offsets = draw_design(max(_MIN_PAIR_COUNT, size), size, rng) @ root.T
            shifts *= math.sqrt(_JITTER_VARIANCE)
        points = np.empty((pair_count, 2, self.model.size))
        hyperparameters = self.hyperparameter_mean + np.stack([shifts, -shifts], axis=1)
        for offset, rows in zip(offsets, np.array_split(rng.permutation(pair_count), len(offsets)), strict=True):
            if self.is_tight:
                mean, factorization = self.mean, self.factorization
            else:
                mean, factorization = self.condition(self.hyperparameter_mean + offset)
                hyperparameters[rows] += math.sqrt(1 - _JITTER_VARIANCE) * offset
            for batch in np.split(rows, range(_BATCH_SIZE, len(rows), _BATCH_SIZE)):
                deviations = self.sd_ratios * factorization.sample(len(batch), rng)
                if self.is_tight:
                    deviations += shifts[batch] @ (self.score.sensitivities + self.mean_regression[1:])
                points[batch, 0] = mean + deviations
                points[batch, 1] = mean - deviations
        return Sample(*(pairs.reshape(2 * pair_count, pairs.shape[2])[:count] for pairs in (points, hyperparameters)))


def _measure_residual(model: LatentModel, moments: Moments) -> float:
    """Return the size of r among the least normal coordinates, in their standard deviations."""
    variances, _, residual_variances = moments.covariances
    ratios = residual_variances / variances
    return math.sqrt(max(np.quantile(ratios[span], 0.9) for span in model.block_spans))


def _count_chains(draw_count: float, step_count: int) -> int:
    return 2 * math.ceil(draw_count / (_DRAWS_PER_CHAIN if step_count else 1) / 2)


def _approximate_at(laplace: Laplace, centre: Array, draw_count: int, step_count: int) -> Approximation:
    """Measure the posterior at fixed hyperparameters, by draws around `centre`."""
    model, hyperparameters, precision = laplace.model, laplace.hyperparameters, laplace.prior_precision
    factorization = laplace.regularized_factorization
    chain_count = _count_chains(draw_count, step_count)
    posterior = model.build_posterior(precision)
    moments = estimate_moments(posterior, precision, centre, factorization, chain_count, step_count, seed=0)
    element_gradient = moments.element_gradient
    if len(hyperparameters):
        element_gradient = element_gradient + estimate_trace(precision, factorization, np.random.default_rng(0))
    score = compute_score(model.prior, hyperparameters, factorization, moments.mean, element_gradient)
    affordable_count = _MAX_ENTRY_VISITS / model.gradient_cost
    # A hyperparameter that each coordinate constrains weakly needs more draws than the coordinates do.
    required_count = max(
        (_measure_residual(model, moments) / _TARGET_ERROR) ** 2, min(affordable_count / 16, _MAX_DRAW_COUNT / 2)
    )
    required_count = max(min(required_count, affordable_count, _MAX_DRAW_COUNT), _PILOT_DRAW_COUNT)
    return Approximation(
        model=model,
        factorizer=laplace.factorizer,
        factorization=factorization,
        reference=hyperparameters,
        moments=moments,
        score=score,
        draw_count=draw_count,
        required_draw_count=math.ceil(required_count),
        hyperparameter_mean=hyperparameters,
        hyperparameter_root=compute_inverse_root(score.curvature),
        mean_regression=np.zeros((len(hyperparameters) + 1, model.size)),
    )


def approximate_to_first_order(laplace: Laplace) -> Approximation:
    """Correct the mean and the variances from the normal's own draws."""
    return _approximate_at(laplace, laplace.mode.point, _PILOT_DRAW_COUNT, 0)


def is_pilot_sufficient(pilot: Approximation) -> bool:
    """Whether a large model's correction is so small that neither chains nor a design would change it.

    The spread of a few groups is skewed, and always needs the design.
    """
    model = pilot.model
    is_small = _measure_residual(model, pilot.moments) <= _TARGET_ERROR * math.sqrt(pilot.draw_count)
    is_large_model = model.size > _MAX_MIXTURE_SIZE and not model.sparsity.groups
    return is_large_model and is_small and _measure_remaining_step(pilot.score) <= 1


def estimate_hyperparameters(
    laplace: Laplace, pilot: Approximation, progress: Progress, max_iterations: int = MAX_OUTER_ITERATIONS
) -> Approximation:
    """Return the approximation at the mode of the hyperparameters' marginal posterior. No seed affects it."""
    model = laplace.model
    is_near_mode = not pilot.step_count and _measure_remaining_step(pilot.score) <= _DESIGN_TOLERANCE
    if is_near_mode or is_pilot_sufficient(pilot):
        return replace(pilot, hyperparameter_mean=pilot.reference + _compute_newton_step(pilot.score))
    # A design of points follows with the full number of draws, unless there is no hyperparameter.
    draw_count = max(pilot.required_draw_count // (4 if len(pilot.reference) else 1), _PILOT_DRAW_COUNT)
    # The pilot's mean can overshoot far where the likelihood is one-sided, so the chains start from the mode.
    current = _approximate_at(laplace, laplace.mode.point, _PILOT_DRAW_COUNT, pilot.step_count)

    def evaluate(hyperparameters: Array) -> Score:
        nonlocal current
        progress("integrating over the parameters")
        mean = current.moments.mean
        # The curvature is taken at the last mean, and the next is predicted by one Newton step.
        normal = Laplace(model, replace(laplace.mode, point=mean), hyperparameters)
        change = model.prior.compute_precision(current.reference).multiply(mean) - normal.prior_precision.multiply(mean)
        centre = mean + normal.regularized_factorization.solve(change)
        current = _approximate_at(normal, centre, draw_count, current.step_count)
        return current.score

    start = pilot.reference + np.clip(_compute_newton_step(current.score), -0.5, 0.5)
    optimum = maximize_marginal_likelihood(evaluate, start, model.prior.is_log_scale, _OUTER_TOLERANCE, max_iterations)
    return replace(
        current, hyperparameter_root=compute_inverse_root(optimum.score.curvature), converged=optimum.converged
    )


def _compute_newton_step(score: Score) -> Array:
    return np.linalg.solve(score.curvature, score.gradient)


def _measure_remaining_step(score: Score) -> float:
    return math.sqrt(score.gradient @ _compute_newton_step(score) / max(len(score.gradient), 1))


def _estimate_tail_error(parameter_counts: Array, squared_forces: Array) -> float:
    """Return by what fraction intervals may be too narrow, from the effective numbers of parameters over θ's design.

    A likelihood that is not quadratic flattens at larger scales, so the quadratic cuts off their upper tail. That
    matters as far as the utilities' variance, which follows the effective number of parameters, depends on θ.
    """
    force_per_parameter = min(math.sqrt(squared_forces.sum() / parameter_counts.sum()), _MAX_TAIL_FORCE)
    return _TAIL_ERROR_FACTOR * float(np.log(parameter_counts).std()) * force_per_parameter


def _measure_design(
    approximation: Approximation, rng: np.random.Generator, progress: Progress, step_size: float
) -> Approximation:
    """Update the coordinates' moments, and by `step_size` θ's normal, from one design of points."""
    model, root = approximation.model, approximation.hyperparameter_root
    prior = model.prior
    design = draw_design(max(len(root), 0 if approximation.is_tight else _MIN_PAIR_COUNT), len(root), rng)
    step_count = approximation.step_count
    chain_count = _count_chains(approximation.required_draw_count / len(design), step_count)
    seeds = np.repeat(rng.integers(2**32, size=len(design) // 2), 2).tolist()
    is_quadratic = _measure_residual(model, approximation.moments) < _NEGLIGIBLE_RESIDUAL
    gradients = np.empty(design.shape)
    regression = np.zeros((len(root) + 1, model.size))
    covariances = np.zeros((3, model.size))
    parameter_counts, squared_forces = np.empty((2, len(design)))
    for index, (offset, seed) in enumerate(zip(design, seeds, strict=True)):
        progress(f"integrating over the hyperparameters, point {index + 1} of {len(design)}")
        hyperparameters = approximation.hyperparameter_mean + root @ offset
        precision = prior.compute_precision(hyperparameters)
        centre, factorization = approximation.condition(hyperparameters)
        if is_quadratic:
            element_gradient = -0.5 * precision.contract(centre[None], centre[None])
            moments = approximation.moments._replace(mean=centre, element_gradient=element_gradient)
        else:
            posterior = model.build_posterior(precision)
            moments = estimate_moments(posterior, precision, centre, factorization, chain_count, step_count, seed)
        probe_count = max(_DESIGN_PROBE_COUNT, 64 // len(design))
        trace = estimate_trace(precision, factorization, np.random.default_rng(seed), probe_count)
        gradients[index] = prior.compute_jacobian(hyperparameters) @ (moments.element_gradient + trace)
        gradients[index] += prior.compute_log_hyperprior(hyperparameters)[1]
        regression += np.outer(np.r_[1, offset] / len(design), moments.mean - centre)
        covariances += moments.covariances / len(design)
        parameter_counts[index] = max(2 * trace @ precision.elements, _MIN_PARAMETER_COUNT)
        squared_forces[index] = moments.squared_force

    # In the design's units, θ's precision is the identity if the present normal is right.
    gradients = gradients @ root
    slopes = -design.T @ gradients / len(design)
    floor = MIN_HYPERPRIOR_CURVATURE * root.T @ root
    eigenvalues, eigenvectors = np.linalg.eigh((slopes + slopes.T) / 2 - floor)
    measured_precision = eigenvectors * np.clip(eigenvalues, 0.1, 10) @ eigenvectors.T + floor
    factor = compute_inverse_root(measured_precision)
    step = factor.T @ gradients.mean(axis=0)
    distance = np.sqrt(np.mean(step**2))
    change = np.sqrt(np.mean(np.log(np.linalg.svdvals(factor)) ** 2))
    factor = compute_inverse_root((1 - step_size) * np.eye(len(root)) + step_size * measured_precision)
    step = step_size * factor.T @ gradients.mean(axis=0)
    regression[1:] = np.linalg.solve(root.T, regression[1:])
    regression[0] += (approximation.reference - approximation.hyperparameter_mean) @ regression[1:]
    return replace(
        approximation,
        moments=approximation.moments._replace(covariances=covariances, step_count=step_count),
        draw_count=len(design) * chain_count * (_DRAWS_PER_CHAIN if step_count else 1),
        hyperparameter_mean=approximation.hyperparameter_mean + root @ factor @ step / max(distance / 2, 1),
        hyperparameter_root=root @ factor,
        mean_regression=approximation.mean_regression + regression,
        converged=bool(max(distance, change) <= _DESIGN_TOLERANCE),
        tail_error=_estimate_tail_error(parameter_counts, squared_forces),
    )


def integrate_hyperparameters(
    approximation: Approximation, rng: np.random.Generator, progress: Progress
) -> Approximation:
    """Fit θ's normal. The average information can be three times its precision, as it holds the curvature fixed."""
    if not len(approximation.reference):
        return approximation
    for index in range(_MAX_DESIGN_ROUNDS):
        # Where θ's posterior is curved, full steps alternate between a normal that is too wide and one too narrow.
        used_chains = approximation.step_count > 0
        approximation = _measure_design(approximation, rng, progress, step_size=0.5 if index else 1.0)
        # The residual may be small at θ's mode, and need chains elsewhere.
        if approximation.converged and (used_chains or not approximation.step_count):
            break
    return approximation


def estimate_plug_in_error(laplace: Laplace) -> float:
    """Return by what fraction intervals about the mode, at fixed hyperparameters, are typically too narrow or wide."""
    approximation = approximate_to_first_order(laplace)
    rng = np.random.default_rng(0)
    size = len(approximation.reference)
    offsets = draw_design(max(size, 2), size, rng) @ approximation.hyperparameter_root.T
    offsets += _compute_newton_step(approximation.score)
    # The same noise for every variance leaves little in their ratios.
    noise = rng.standard_normal((_PILOT_DRAW_COUNT, laplace.model.size))
    plug_in_variances = np.mean(approximation.factorization.multiply_root(noise) ** 2, axis=0)
    ratios = np.zeros(laplace.model.size)
    for offset in offsets:
        mean, factorization = approximation.condition(approximation.reference + offset)
        variances = approximation.sd_ratios**2 * np.mean(factorization.multiply_root(noise) ** 2, axis=0)
        # A small bias costs as much coverage as the same squared amount of variance does.
        ratios += (variances + (mean - laplace.mode.point) ** 2) / plug_in_variances / len(offsets)
    return float(np.sqrt(np.mean(np.log(ratios) ** 2))) / 2
