"""The method "map" for a nonlinear utility: modes from random starts, at the scales that `ScaleSearch` learns."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bayesdyad._typing import Array
from bayesdyad.data import Rankings
from bayesdyad.errors import holding_warnings
from bayesdyad.fitting.modes import build_draws
from bayesdyad.fitting.scale_search import ScaleSearch, ValidationScore
from bayesdyad.fitting.settings import Settings
from bayesdyad.inference import optimize
from bayesdyad.model.density import Density
from bayesdyad.model.specification import Specification
from bayesdyad.posterior.term_posterior import TermPosterior

_MAX_ITERATIONS = 500
_DEFAULT_VALIDATION_FRACTION = 0.1
_HELD_OUT_FRACTION = 0.25
_MIN_SPLIT_CONTEXTS = 20


class Modes(NamedTuple):
    modes: list[optimize.Mode]
    log_scales: Array


def _split_for_validation(density: Density, settings: Settings) -> tuple[Density, ValidationScore | None]:
    if not settings.early_stopping:
        return density, None
    data = density.data
    fraction = _DEFAULT_VALIDATION_FRACTION if settings.early_stopping is True else settings.early_stopping
    by_context = "context" in data.columns and not data.context_varies and data.units("context").max() > 0
    with holding_warnings():  # This split makes no claim to be a forecast.
        train, test = data.split(fraction, by="context" if by_context else "ranking", random_seed=settings.rng)
    return density.on(train, data.weights.sum()), density.on(test).log_likelihood


def find_modes(
    density: Density, settings: Settings, restart_count: int | None, *, hold_residuals: bool = True
) -> Modes:
    """Return a mode from each restart, or the best alone if `settings.ensemble` is false."""
    density, validate = _split_for_validation(density, settings)
    search = ScaleSearch(density.for_learning_scales(), settings.rng)
    with settings.progress("Learning the scales") as progress:
        start = search.learn_scales(settings, progress, hold_residuals=hold_residuals)
    search.density = density
    restart_count = restart_count or search.effort.restart_count
    iterations = settings.max_iterations or _MAX_ITERATIONS
    modes = []
    for restart in range(restart_count):
        # The point at which the scales were learned is past where early stopping would end.
        if restart or validate is not None:
            start = search.perturb(density.parameters.start())
        with settings.progress(f"Restart {restart + 1} of {restart_count}") as progress:
            mode = search.maximise(start, iterations, search.effort.restart_tolerance, progress, validate)
        # A network's weights keep moving long after its predictions have converged.
        modes.append(replace(mode, converged=mode.converged or mode.remaining <= max(3.0, 0.02 * abs(mode.value))))
    return Modes(modes if settings.ensemble else [max(modes, key=lambda mode: mode.value)], search.log_scales)


def _fit_modes(
    density: Density, settings: Settings, restart_count: int | None, *, hold_residuals: bool
) -> TermPosterior:
    modes, log_scales = find_modes(density, settings, restart_count, hold_residuals=hold_residuals)
    points = np.array([mode.point for mode in modes])[:, None]
    return TermPosterior(density.specification, build_draws("map", density.parameters, points, log_scales, modes))


def _should_hold_residuals(
    specification: Specification, data: Rankings, settings: Settings, density_type: type[Density]
) -> bool:
    """Return whether to keep the scale of the factors' residuals at its prior median.

    With few responses in a context, a joint mode underestimates that scale, and the features then interpolate the
    residuals. So it is learned only if that predicts held-out contexts better, by a standard error.
    """
    products = (product for component in specification.components for product in component.outer_products)
    if not any(product.left_residuals for product in products) or data.units("context").max() < _MIN_SPLIT_CONTEXTS:
        return False
    with holding_warnings():
        train, test = data.split(_HELD_OUT_FRACTION, by="context", random_seed=settings.rng)
        density = density_type(
            Specification.build(train, specification.utility, specification.family), train, jacobian=False
        )
        fits = (_fit_modes(density, settings, 1, hold_residuals=hold) for hold in (False, True))
        learned, held = (np.hstack([logp[0] for _, logp in fit.log_likelihoods(test)]) for fit in fits)
    gains = np.bincount(test.units("context"), test.weights * (learned - held))
    return bool(gains.mean() <= gains.std() / np.sqrt(len(gains)))


def fit_map(
    specification: Specification, data: Rankings, settings: Settings, density_type: type[Density] = Density
) -> TermPosterior:
    """Each mode is a chain of one draw."""
    hold_residuals = _should_hold_residuals(specification, data, settings, density_type)
    density = density_type(specification, data, jacobian=False)
    return _fit_modes(density, settings, settings.restarts, hold_residuals=hold_residuals)
