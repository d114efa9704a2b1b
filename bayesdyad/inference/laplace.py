"""A latent Gaussian model, and its Laplace approximation: x ~ Normal(0, Q(θ)⁻¹), with any likelihood of x."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Protocol

import numpy as np
from scipy import linalg

from bayesdyad._typing import Array
from bayesdyad.errors import FitError
from bayesdyad.inference.factorization import (
    MAX_SMALL_SIZE,
    Assembler,
    Factorization,
    Factorizer,
    Sparsity,
    select_assembler,
)
from bayesdyad.inference.factorization.direct import DenseFactorization
from bayesdyad.inference.gaussian_prior import GaussianPrior, Precision
from bayesdyad.inference.marginal_likelihood import Score, compute_score, estimate_trace, maximize_marginal_likelihood
from bayesdyad.inference.objective import LogDensity, Objective, Operator, PenalisedDensity, to_dense
from bayesdyad.inference.optimize import GAIN, Mode

MAX_OUTER_ITERATIONS = 50
# In posterior standard deviations of the hyperparameters. An iterative factorisation has more noise than the second.
_OUTER_TOLERANCE = 0.08
_ITERATIVE_OUTER_TOLERANCE = 0.2
# While the hyperparameters still move, a large model's mode is needed only to a twentieth of a standard deviation.
_INNER_TOLERANCE = 1e-3
# After a long step of theirs, it is needed only to this fraction of the log density that the step gained.
_RELATIVE_INNER_TOLERANCE = 1e-2
_DIFFERENCE_STEP = 1e-3
_HESSIAN_TERM_RADIUS = 0.1
# With this many entries for each coordinate the term is negligible, as it falls with their number.
_MAX_HESSIAN_TERM_ENTRIES = 2000
# A log scale that ends this far below its prior median may be at a local optimum, so it is restarted this far above.
_COLLAPSED_OFFSET = 2.5
_RESTART_OFFSET = 4.0
# Added to the diagonal, in turn, until a matrix is positive definite.
_RIDGES = (0.0, 0.1, 1.0, 10.0, 1e3, 1e5)
NOT_POSITIVE_DEFINITE = (
    "The negative Hessian at the posterior's mode is not positive definite, so there is no Laplace approximation. Use "
    'method="nuts", a simpler model, or a proper, smooth prior.'
)


class Optimizer(Protocol):
    def __call__(
        self,
        objective: PenalisedDensity,
        start: Array,
        *,
        precondition: Operator | None = None,
        tolerance: float = GAIN,
    ) -> Mode:
        """Find the mode. `precondition` approximates the inverse Hessian, and `tolerance` is in log density."""


@dataclass(frozen=True, eq=False)
class LatentModel:
    # It includes the priors that are not Gaussian, with any kink rounded off.
    likelihood: Objective
    prior: GaussianPrior
    start: Array
    sparsity: Sparsity = field(default_factory=Sparsity)
    # The same with its kinks, if it has any.
    exact_likelihood: Objective | None = None
    # In ranked entries. It sets how many gradients a correction can afford.
    gradient_cost: float = 1.0
    # The coordinates of each block of parameters. The checks judge each alone, so that a large one hides no other.
    block_spans: Sequence[slice] = (slice(None),)
    _assemblers: dict[bool, Assembler] = field(default_factory=dict, init=False)

    @property
    def size(self) -> int:
        return self.likelihood.size

    def build_posterior(self, precision: Precision) -> LogDensity:
        return PenalisedDensity(self.exact_likelihood or self.likelihood, precision)

    def assemble(self, point: Array, *, for_sampling: bool = True) -> Factorizer:
        """Return the likelihood's curvature at a point."""
        information = self.likelihood.information(point)
        for_sampling |= bool(self.sparsity)
        if for_sampling not in self._assemblers:
            assembler = select_assembler(information, self.size, self.sparsity, for_sampling=for_sampling)
            self._assemblers[for_sampling] = assembler
        return self._assemblers[for_sampling](information)


def factorize_with_ridge(factorizer: Factorizer, precision: Precision) -> Factorization:
    """Factorise where the likelihood may not be log-concave, for uses that an inexact covariance does not bias."""
    for ridge in _RIDGES:
        try:
            return factorizer(replace(precision, diagonal=precision.diagonal + ridge) if ridge else precision)
        except linalg.LinAlgError:
            continue
    raise FitError(NOT_POSITIVE_DEFINITE)


@dataclass(frozen=True, eq=False)
class Laplace:
    """The normal at the mode, at fixed hyperparameters. Its matrices are computed on first use."""

    model: LatentModel
    mode: Mode
    hyperparameters: Array
    # That of the search which chose the hyperparameters.
    score: Score | None = None
    # The curvature at that search's last iterate, which is within a fraction of a standard deviation of the mode.
    last_factorizer: Factorizer | None = None

    @property
    def log_scales(self) -> Array:
        return self.hyperparameters[: self.model.prior.scale_count]

    @cached_property
    def prior_precision(self) -> Precision:
        return self.model.prior.compute_precision(self.hyperparameters)

    @cached_property
    def factorizer(self) -> Factorizer:
        return self.last_factorizer or self.model.assemble(self.mode.point)

    @cached_property
    def factorization(self) -> Factorization:
        try:
            return self.factorizer(self.prior_precision)
        except linalg.LinAlgError as error:
            raise FitError(NOT_POSITIVE_DEFINITE) from error

    @cached_property
    def regularized_factorization(self) -> Factorization:
        try:
            return self.factorization
        except FitError:
            return factorize_with_ridge(self.factorizer, self.prior_precision)

    def compute_dense_precision(self) -> Array:
        information = PenalisedDensity(self.model.likelihood, self.prior_precision).information(self.mode.point)
        return to_dense(information, self.model.size)

    def sample(self, shape: tuple[int, int], rng: np.random.Generator) -> Array:
        """Return (chain, draw, coordinate) points."""
        try:
            points = self.factorization.sample(shape[0] * shape[1], rng)
        except linalg.LinAlgError as error:
            raise FitError(NOT_POSITIVE_DEFINITE) from error
        points += self.mode.point
        return points.reshape(*shape, -1)

    def compute_log_evidence(self) -> float:
        """Return the hyperparameters' log posterior, up to a constant."""
        log_hyperprior, _ = self.model.prior.compute_log_hyperprior(self.hyperparameters)
        log_determinant = self.regularized_factorization.log_determinant
        return self.mode.value + log_hyperprior + 0.5 * (self.prior_precision.log_determinant - log_determinant)


class _ModeTracker:
    """Evaluates the Laplace approximation's score, starting each search for the mode from the last."""

    factorizer: Factorizer

    def __init__(self, model: LatentModel, optimize: Optimizer, start: Array) -> None:
        self._model = model
        self._optimize = optimize
        self.point = start
        self.precondition: Operator | None = None
        self._hessian_term = np.zeros(len(model.prior.start))
        self._hessian_term_at = np.full(len(model.prior.start), np.inf)
        self._previous: tuple[Array, Score] | None = None

    def __call__(self, hyperparameters: Array) -> Score:
        model = self._model
        precision = model.prior.compute_precision(hyperparameters)
        posterior = PenalisedDensity(model.likelihood, precision)
        tolerance = _INNER_TOLERANCE
        if self._previous is not None:
            step = hyperparameters - self._previous[0]
            tolerance = max(tolerance, _RELATIVE_INNER_TOLERANCE * step @ self._previous[1].gradient)
            predicted = self.point + step @ self._previous[1].sensitivities
            self.point = max(self.point, predicted, key=lambda point: posterior.value_and_gradient(point)[0])
        elif model.sparsity and model.size > MAX_SMALL_SIZE:
            self._factorize(precision)
        tolerance = GAIN if model.size <= MAX_SMALL_SIZE else tolerance
        self.mode = self._optimize(posterior, self.point, precondition=self.precondition, tolerance=tolerance)
        self.point = self.mode.point
        factorization = self._factorize(precision)
        # The same probes in every iteration make the search converge, and the result independent of any seed.
        element_gradient = estimate_trace(precision, factorization, np.random.default_rng(0))
        element_gradient -= 0.5 * precision.contract(self.point[None], self.point[None])
        score = compute_score(model.prior, hyperparameters, factorization, self.point, element_gradient)
        if model.size <= MAX_SMALL_SIZE and model.gradient_cost < _MAX_HESSIAN_TERM_ENTRIES * model.size:
            # The term takes a Hessian for each hyperparameter, and changes slowly with them.
            is_far = self._previous is None and score.gradient @ np.linalg.solve(score.curvature, score.gradient) > 4
            if not is_far and np.abs(hyperparameters - self._hessian_term_at).max() > _HESSIAN_TERM_RADIUS:
                self._hessian_term = self._differentiate_hessian(factorization, score)
                self._hessian_term_at = hyperparameters
            score = score._replace(gradient=score.gradient + self._hessian_term)
        self._previous = hyperparameters, score
        return score

    def _factorize(self, precision: Precision) -> Factorization:
        if self._model.size <= MAX_SMALL_SIZE:
            self._dense_matrix = to_dense(self._model.likelihood.information(self.point), self._model.size)
            self.factorizer = partial(DenseFactorization, self._dense_matrix)
        else:
            self.factorizer = self._model.assemble(self.point, for_sampling=False)
        factorization = factorize_with_ridge(self.factorizer, precision)
        self.precondition = factorization.precondition
        return factorization

    def _differentiate_hessian(self, factorization: Factorization, score: Score) -> Array:
        """Return −½ tr(Σ ∂H/∂θ) through the mode. Without it, scales are too small where there is little data."""
        likelihood = self._model.likelihood
        covariance = factorization.solve(np.eye(likelihood.size))
        points = self.point + _DIFFERENCE_STEP * score.sensitivities
        changes = (to_dense(likelihood.information(point), likelihood.size) - self._dense_matrix for point in points)
        return np.array([-0.5 * np.vdot(covariance, change) / _DIFFERENCE_STEP for change in changes])


def refine_laplace(
    model: LatentModel,
    optimize: Optimizer,
    point: Array,
    hyperparameters: Array,
    max_iterations: int = MAX_OUTER_ITERATIONS,
) -> Laplace:
    """Return the approximation at the nearest maximum of the hyperparameters' marginal posterior."""
    if not len(hyperparameters):
        posterior = PenalisedDensity(model.likelihood, model.prior.compute_precision(hyperparameters))
        return Laplace(model, optimize(posterior, point), hyperparameters)
    tracker = _ModeTracker(model, optimize, point)
    tolerance = _OUTER_TOLERANCE if model.size <= MAX_SMALL_SIZE else _ITERATIVE_OUTER_TOLERANCE
    optimum = maximize_marginal_likelihood(
        tracker, hyperparameters, model.prior.is_log_scale, tolerance, max_iterations
    )
    mode = tracker.mode
    if model.size > MAX_SMALL_SIZE:
        posterior = PenalisedDensity(model.likelihood, model.prior.compute_precision(optimum.hyperparameters))
        mode = optimize(posterior, mode.point, precondition=tracker.precondition)
    if not optimum.converged:
        remaining = 0.5 * optimum.score.gradient @ np.linalg.solve(optimum.score.curvature, optimum.score.gradient)
        mode = replace(mode, iterations=optimum.iterations, converged=False, remaining=float(remaining))
    # Otherwise the search may have used another back end than sampling needs.
    factorizer = tracker.factorizer if model.sparsity and model.size > MAX_SMALL_SIZE else None
    return Laplace(model, mode, optimum.hyperparameters, optimum.score, factorizer)


def find_laplace(model: LatentModel, optimize: Optimizer, max_iterations: int = MAX_OUTER_ITERATIONS) -> Laplace:
    """Choose the hyperparameters by the marginal likelihood, and find the mode at them.

    A scale that collapses may be at a local optimum: along a chain of comparisons, the worths explain nothing until
    they may spread far. So the search is then repeated from above.
    """
    prior = model.prior
    first = refine_laplace(model, optimize, model.start, prior.start, max_iterations)
    has_collapsed = prior.is_log_scale & (first.hyperparameters < prior.start - _COLLAPSED_OFFSET)
    has_collapsed[prior.scale_count :] = False
    if not has_collapsed.any():
        return first
    restart = np.where(has_collapsed, prior.start + _RESTART_OFFSET, first.hyperparameters)
    second = refine_laplace(model, optimize, model.start, restart, max_iterations)
    if np.abs(second.hyperparameters - first.hyperparameters).max() < 1 or not second.mode.converged:
        return first
    return max(first, second, key=Laplace.compute_log_evidence)
