"""The fitting methods for a mixture. Each starts from the best mode of several random starts."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from bayesdyad._random import generator
from bayesdyad._typing import Array, Seed
from bayesdyad.data import Rankings
from bayesdyad.errors import FitError, require_choice, require_count
from bayesdyad.fitting import methods
from bayesdyad.fitting.label_switching import relabel
from bayesdyad.fitting.laplace import (
    add_diagnostics,
    describe_fallback,
    sample_laplace,
)
from bayesdyad.fitting.memory import require_draws_within_limit
from bayesdyad.fitting.modes import ITERATIONS, build_draws
from bayesdyad.fitting.preconditioning import compute_flat_root
from bayesdyad.fitting.reruns import plan_fallback, sample_until_converged
from bayesdyad.fitting.sampler_target import Target
from bayesdyad.fitting.sampling import choose_sampling, list_python_notes, sample_points, thin_draws
from bayesdyad.fitting.settings import Settings
from bayesdyad.inference import nuts, optimize
from bayesdyad.inference.diagnostics import check_sampler
from bayesdyad.inference.gaussian_prior import GaussianPrior
from bayesdyad.inference.laplace import Laplace, LatentModel, find_laplace
from bayesdyad.inference.objective import PenalisedDensity
from bayesdyad.inference.whitening import Whitened
from bayesdyad.kernels.priors import zero_sum
from bayesdyad.model.mixture import LOGIT_SCALE, MixtureDensity, MixtureSpecification
from bayesdyad.posterior.draws import Draws, flatten
from bayesdyad.posterior.mixture_posterior import MixturePosterior
from bayesdyad.posterior.term_posterior import TermPosterior

# Labels are matched on at most this many members, evenly spaced.
_RELABELLED_MEMBERS = 1000
# Random starts are this fraction of the prior's scale from zero, where no class is so extreme that it begins empty.
_START_SPREAD = 0.5
# The starts only have to be told apart. The best is then polished.
_COARSE_TOLERANCE = 1e-8
# Two starts whose log densities end this close have found the same mode.
_SAME_MODE = 0.05


class RelabelledDraws(NamedTuple):
    """Every array leads with (chain, draw, component), and the largest component is first."""

    parameters: Array
    log_scales: Array
    coefficients: Array
    shares: Array


def _find_best_mode(density: MixtureDensity, settings: Settings, restarts: int) -> tuple[Laplace, list[str]]:
    """Return the approximation at the best mode, with a note if there may be a better one."""
    priors = density.normal_priors()
    precision = priors.precision(priors.typical)
    objective = PenalisedDensity(density, precision)
    starts = _START_SPREAD * settings.rng.standard_normal((restarts, density.size)) / np.sqrt(precision)
    with settings.progress("Finding the mode") as progress:
        modes = [optimize.run_lbfgs(objective, start, ITERATIONS, progress, _COARSE_TOLERANCE) for start in starts]
        best = max(modes, key=lambda mode: mode.value)
        cost = density.count * density.single.gradient_cost
        model = LatentModel(density, GaussianPrior(priors), best.point, gradient_cost=cost)
        laplace = find_laplace(model, partial(optimize.lbfgs, iterations=ITERATIONS, progress=progress))
    is_repeated = sum(mode.value > best.value - _SAME_MODE for mode in modes) > 1
    note = f"Only one of {restarts} random start(s) reached this mode, so there may be a better one. Raise restarts=."
    return laplace, [] if is_repeated else [note]


def label_components(density: MixtureDensity, points: Array, log_scales: Array) -> RelabelledDraws:
    """Give each label the same meaning in every draw."""
    shape = (*points.shape[:2], density.count)
    counts = density.members.counts
    kept = slice(None, None, -(-len(counts) // _RELABELLED_MEMBERS))
    memberships = [density.memberships(point)[kept].copy() for point in points.reshape(-1, density.size)]
    orders = relabel(np.stack(memberships), counts[kept]).reshape(shape)
    parameters, coefficients = density.split(points)
    shares = density.shares(coefficients)
    sizes = np.take_along_axis(shares, orders, axis=2).mean(axis=(0, 1))
    orders = orders[..., np.argsort(-sizes)]
    log_scales = log_scales.reshape(*shape, len(density.single.parameters.learned))
    return RelabelledDraws(
        parameters=np.take_along_axis(parameters, orders[..., None], axis=2),
        log_scales=np.take_along_axis(log_scales, orders[..., None], axis=2),
        coefficients=np.take_along_axis(coefficients.swapaxes(2, 3), orders[..., None], axis=2),
        shares=np.take_along_axis(shares, orders, axis=2),
    )


def _build_posterior(
    specification: MixtureSpecification, density: MixtureDensity, labelled: RelabelledDraws, method: str
) -> MixturePosterior:
    components = []
    for index in range(specification.count):
        parameters = labelled.parameters[:, :, index]
        draws = build_draws(method, density.single.parameters, parameters, labelled.log_scales[:, :, index])
        components.append(TermPosterior(specification.component, draws))
    draws = Draws(method, [labelled.coefficients], {"share": labelled.shares})
    return MixturePosterior(tuple(components), draws, specification.by, specification.covariates)


def _sample_by_nuts(
    specification: MixtureSpecification, density: MixtureDensity, laplace: Laplace, settings: Settings, kept_count: int
) -> MixturePosterior:
    root = compute_flat_root(laplace)
    whitened = Whitened.around(density, density.normal_priors(), laplace.mode.point, laplace.log_scales, root)
    reason = density.find_unsupported_reason()
    compiled = None if reason else density.compile(whitened)
    # A mixture is further from normal than one of its components, so its mass matrix is learned at length.
    target = Target(whitened, compiled, reason, laplace.model.gradient_cost, is_whitened=True)
    posteriors: list[MixturePosterior] = []

    def run(sampling: nuts.Sampling) -> Draws:
        points, statistics = sample_points(target, sampling, settings.rng)
        labelled = label_components(density, *whitened.unwhiten(points))
        posteriors[:] = [_build_posterior(specification, density, labelled, "nuts")]
        labels, values = flatten(posteriors[0].tables())
        convergence = check_sampler(values, labels, statistics)
        return replace(
            posteriors[0].draws, statistics=statistics, figures=convergence.figures, problems=convergence.problems
        )

    draws = thin_draws(sample_until_converged(run, choose_sampling(target, settings), settings, target), kept_count)
    components = tuple(replace(part, draws=thin_draws(part.draws, kept_count)) for part in posteriors[0].components)
    return replace(
        posteriors[0], components=components, draws=replace(draws, notes=[*list_python_notes(reason), *draws.notes])
    )


def _fit(
    specification: MixtureSpecification, density: MixtureDensity, laplace: Laplace, settings: Settings
) -> MixturePosterior:
    if settings.method == "nuts":
        return _sample_by_nuts(specification, density, laplace, settings, settings.draws)
    corrected = None
    points, log_scales = laplace.mode.point[None, None], laplace.log_scales[None, None]
    if settings.method == "laplace":
        try:
            corrected = sample_laplace(laplace, settings.chains * settings.draws, settings)
        except FitError as error:
            raise FitError(f"{error} A mixture may have too many components.") from error
        if corrected.failure and (fallback := plan_fallback(laplace.model.gradient_cost, settings)):
            posterior = _sample_by_nuts(specification, density, laplace, fallback, settings.draws)
            notes = [describe_fallback(corrected.failure, "nuts"), *posterior.draws.notes]
            return replace(posterior, draws=replace(posterior.draws, notes=notes))
        points, log_scales = corrected.sample.reshape(settings.chains)
    posterior = _build_posterior(specification, density, label_components(density, points, log_scales), settings.method)
    mode = laplace.mode
    problems = [] if mode.converged else ["The search for the mode did not converge. Use fewer components."]
    draws = replace(
        posterior.draws, figures={"log_density": mode.value, "converged": mode.converged}, problems=problems
    )
    draws = draws if corrected is None else add_diagnostics(draws, corrected)
    components = [
        replace(part, draws=replace(part.draws, has_intervals=draws.has_intervals)) for part in posterior.components
    ]
    return replace(posterior, components=tuple(components), draws=draws)


def run(
    specification: MixtureSpecification, data: Rankings, options: Mapping[str, Any], seed: Seed, *, progressbar: bool
) -> MixturePosterior:
    others = dict(options)
    restarts = others.pop("restarts")
    require_choice("method", options["method"], ("nuts", "laplace", "map"))
    require_count("restarts", restarts)
    settings = Settings(**others, rng=generator(seed), progressbar=progressbar)
    density = MixtureDensity(specification, data)
    require_draws_within_limit(density.size, settings.chains, settings.draws)
    laplace, notes = _find_best_mode(density, settings, restarts)
    posterior = _fit(specification, density, laplace, settings)
    posterior = replace(posterior, draws=replace(posterior.draws, notes=[*posterior.draws.notes, *notes])).having_seen(
        data
    )
    methods.report_problems(posterior, settings)
    return posterior


def sample_prior(
    specification: MixtureSpecification, data: Rankings, count: int, rng: np.random.Generator
) -> MixturePosterior:
    components = tuple(methods.sample_prior(specification.component, count, rng) for _ in range(specification.count))
    shape = (1, count, 1 + specification.covariates.width, specification.count - 1)
    coefficients = zero_sum.extend(rng.normal(0, LOGIT_SCALE, shape))
    shares = MixtureDensity(specification, data).shares(coefficients)
    draws = Draws("prior", [coefficients.swapaxes(2, 3)], {"share": shares})
    return MixturePosterior(components, draws, specification.by, specification.covariates)
