"""The method "laplace" for a linear model: the approximation is corrected and checked, or replaced by NUTS."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bayesdyad import limits
from bayesdyad._threads import one_blas_thread
from bayesdyad._typing import Array
from bayesdyad.data import Rankings
from bayesdyad.fitting import memory
from bayesdyad.fitting.modes import (
    approximate_at_mode,
    build_centre,
    build_draws,
    estimate_marginal_mode,
    find_conditional_mode,
    get_max_outer_iterations,
    require_laplace,
)
from bayesdyad.fitting.quadratic import build_quadratic
from bayesdyad.fitting.reruns import plan_fallback
from bayesdyad.fitting.sampling import fit_nuts
from bayesdyad.fitting.settings import Settings
from bayesdyad.inference.correction import (
    Approximation,
    Sample,
    approximate_to_first_order,
    estimate_hyperparameters,
    integrate_hyperparameters,
    is_pilot_sufficient,
)
from bayesdyad.inference.importance_sampling import resample
from bayesdyad.inference.laplace import Laplace, LatentModel
from bayesdyad.inference.moments import ApproximationError
from bayesdyad.model.density import Density
from bayesdyad.model.latent import build_latent_model
from bayesdyad.model.specification import Specification
from bayesdyad.posterior.draws import MAX_APPROXIMATION_ERROR, Draws
from bayesdyad.posterior.term_posterior import TermPosterior

_RESAMPLED = "Importance sampling corrected the normal approximation, so some draws are repeated."


class CorrectedApproximation(NamedTuple):
    sample: Sample
    # The posterior means of the coordinates and of the hyperparameters.
    mean: Array
    hyperparameters: Array
    diagnostics: dict[str, float]
    # Why the approximation failed its check, if it did.
    failure: str | None = None


def _sample_uncorrected(laplace: Laplace, count: int, rng: np.random.Generator) -> CorrectedApproximation:
    sample = Sample(laplace.sample((1, count), rng)[0], np.tile(laplace.hyperparameters, (count, 1)))
    return CorrectedApproximation(sample, laplace.mode.point, laplace.hyperparameters, {})


def _correct_approximation(
    laplace: Laplace, count: int, settings: Settings, log_likelihoods: Callable[[Array], Array] | None
) -> CorrectedApproximation:
    def try_resampling(approximation: Approximation) -> CorrectedApproximation | None:
        if log_likelihoods is None or (approximation.is_tight and not approximation.step_count):
            return None
        if (resampled := resample(approximation, log_likelihoods, count, settings.rng)) is None:
            return None
        sample = resampled.sample
        diagnostics = {
            "pareto_k": resampled.pareto_k,
            "ess_bulk": resampled.effective_count,
            "approximation_error": 0.0,
        }
        return CorrectedApproximation(
            sample, sample.points.mean(axis=0), sample.hyperparameters.mean(axis=0), diagnostics
        )

    with settings.progress("Correcting the approximation") as progress, one_blas_thread():
        pilot = approximate_to_first_order(laplace)
        if corrected := try_resampling(pilot):
            return corrected
        approximation = estimate_hyperparameters(laplace, pilot, progress, get_max_outer_iterations(settings))
        if not is_pilot_sufficient(pilot):
            approximation = integrate_hyperparameters(approximation, settings.rng, progress)
        if corrected := try_resampling(approximation):
            return corrected
    failure = None
    if not approximation.converged:
        failure = "the hyperparameters' posterior is far from normal"
    elif not approximation.error <= MAX_APPROXIMATION_ERROR:
        failure = f"its estimated error is {approximation.error:.2g}, above {MAX_APPROXIMATION_ERROR}"
    sample = approximation.sample(count, settings.rng)
    diagnostics = {"approximation_error": approximation.error}
    return CorrectedApproximation(sample, approximation.mean, approximation.hyperparameter_mean, diagnostics, failure)


def sample_laplace(
    laplace: Laplace, count: int, settings: Settings, log_likelihoods: Callable[[Array], Array] | None = None
) -> CorrectedApproximation:
    """`log_likelihoods` evaluates rows of points quickly. Without it there is no importance sampling."""
    if not settings.correct:
        return _sample_uncorrected(laplace, count, settings.rng)
    try:
        return _correct_approximation(laplace, count, settings, log_likelihoods)
    except ApproximationError as error:
        uncorrected = _sample_uncorrected(laplace, count, settings.rng)
        return uncorrected._replace(diagnostics={"approximation_error": np.inf}, failure=f"{error}".lower().rstrip("."))


def add_diagnostics(draws: Draws, corrected: CorrectedApproximation) -> Draws:
    """Record the correction's result. Draws that failed its check give no intervals."""
    notes = [*draws.notes, *[_RESAMPLED] * ("pareto_k" in corrected.diagnostics)]
    draws = replace(draws, figures={**draws.figures, **corrected.diagnostics}, notes=notes)
    if corrected.failure is None:
        return draws
    problem = f'The Laplace approximation failed its check, as {corrected.failure}. For intervals, use method="nuts".'
    return replace(draws, problems=[*draws.problems, problem], has_intervals=False)


def describe_fallback(failure: str, method: str) -> str:
    return f"The Laplace approximation failed its check, as {failure}, so these draws are by {method.upper()}."


def draw_laplace(model: LatentModel, density: Density, data: Rankings, settings: Settings, *, is_local: bool) -> Draws:
    """`is_local` says that `density` holds all the rankings, so that importance sampling and NUTS can use them."""
    specification = density.specification
    laplace = approximate_at_mode(model, density, settings)
    if not settings.correct and laplace.score is None and len(laplace.hyperparameters):
        # Only the correction can estimate this model's hyperparameters.
        estimate = estimate_marginal_mode(laplace, settings).hyperparameter_mean
        laplace = Laplace(model, find_conditional_mode(model, density, settings, estimate, laplace.mode), estimate)
    is_iterative = bool(model.sparsity) and not laplace.factorization.is_direct
    draw_count, notes = memory.limit_draw_count(
        specification, settings, limits.ITERATED_DRAWS if is_iterative else None
    )
    corrected = sample_laplace(laplace, settings.chains * draw_count, settings, density.at_points if is_local else None)
    point, hyperparameters = laplace.mode.point, laplace.hyperparameters
    if specification.has_random_effects:
        point, hyperparameters = corrected.mean, corrected.hyperparameters
    curvature = build_quadratic(density, data, laplace, point, hyperparameters, jacobian=True)
    if corrected.failure and is_local and (fallback := plan_fallback(model.gradient_cost, settings)):
        sampled = fit_nuts(specification, data, fallback, kept_count=settings.draws).draws
        note = describe_fallback(corrected.failure, sampled.method)
        return replace(sampled, curvature=curvature, notes=[note, *sampled.notes])
    points, hyperparameters = corrected.sample.reshape(settings.chains)
    draws = build_draws("laplace", density.parameters, points, hyperparameters, [laplace.mode])
    # The joint mode of a multivariate population is far from its posterior mean.
    centre = None if specification.has_joint_slopes else build_centre(density.parameters, laplace.mode.point)
    return add_diagnostics(replace(draws, curvature=curvature, centre=centre, notes=notes), corrected)


def fit_laplace(specification: Specification, data: Rankings, settings: Settings) -> TermPosterior:
    density = Density(specification, data, centred=True)
    model = build_latent_model(density)
    if not model.sparsity:
        require_laplace(density)
        memory.require_curvature(density)
    return TermPosterior(specification, draw_laplace(model, density, data, settings, is_local=True))
