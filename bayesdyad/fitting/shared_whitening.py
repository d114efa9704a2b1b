"""Whitening of the coordinates that are not one group's, from a Gaussian approximation in centred coordinates."""

import contextlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bayesdyad._typing import Array
from bayesdyad.fitting.modes import approximate_at_mode, estimate_marginal_mode
from bayesdyad.fitting.settings import Settings
from bayesdyad.inference.factorization import Factorization
from bayesdyad.inference.gaussian_prior import NormalPriors
from bayesdyad.inference.laplace import LatentModel
from bayesdyad.inference.marginal_likelihood import Score
from bayesdyad.inference.moments import ApproximationError
from bayesdyad.inference.objective import LogDensity, compute_inverse_root
from bayesdyad.inference.whitening import Whitened
from bayesdyad.model.density import Density
from bayesdyad.model.latent import build_latent_model
from bayesdyad.model.parameters import Slot
from bayesdyad.priors.multivariate_coordinates import CentredSlopes

# Past this many coordinates a dense map costs more for each gradient than the likelihood usually does.
MAX_DENSE_SIZE = 1200
# Enough to estimate each standard deviation to about a tenth.
DIAGONAL_DRAW_COUNT = 50
_DIFFERENCE_STEP = 1e-4


class GaussianApproximation(NamedTuple):
    """What preconditioning takes from an approximation in centred coordinates."""

    density: Density
    model: LatentModel
    mode: Array
    mean: Array
    factorization: Factorization
    hyperparameters: Array
    score: Score | None
    step_count: int = 0


def approximate_posterior(density: Density, settings: Settings) -> GaussianApproximation:
    model = build_latent_model(density)
    laplace = approximate_at_mode(model, density, settings)
    mode = laplace.mode.point
    if density.specification.has_random_effects or laplace.score is None:
        with contextlib.suppress(ApproximationError):
            result = estimate_marginal_mode(laplace, settings)
            curvature = np.linalg.inv(result.hyperparameter_root @ result.hyperparameter_root.T)
            score = result.score._replace(curvature=curvature)
            means = result.mean, result.factorization, result.hyperparameter_mean
            return GaussianApproximation(density, model, mode, *means, score, result.moments.step_count)
    factorization = laplace.regularized_factorization
    return GaussianApproximation(density, model, mode, mode, factorization, laplace.hyperparameters, laplace.score)


def _compute_deviations(factorization: Factorization, indices: Array, *, is_dense: bool) -> Array:
    """Return rows whose Gram matrix is the covariance of some coordinates: exactly, or from a few draws."""
    if not is_dense:
        draws = factorization.sample(DIAGONAL_DRAW_COUNT, np.random.default_rng(0))
        return draws[:, indices] / np.sqrt(DIAGONAL_DRAW_COUNT)
    units = np.zeros((len(indices), factorization.size))
    units[np.arange(len(indices)), indices] = 1.0
    roots = factorization.multiply_root_transposed(units) if len(indices) else units
    return np.linalg.cholesky(roots @ roots.T).T


def whiten_shared(
    gaussian: GaussianApproximation, target: LogDensity, learned: Sequence[Slot], priors: NormalPriors
) -> Whitened:
    """Carry the approximation over to the sampler's shared coordinates, by linearising the map between the two."""
    parameters, prior = gaussian.density.parameters, gaussian.model.prior
    slots = sorted(parameters.slots, key=lambda slot: isinstance(slot.coordinates, CentredSlopes))
    parts = [
        np.r_[slot.free.start : slot.unshaped.start if isinstance(slot.coordinates, CentredSlopes) else slot.free.stop]
        for slot in slots
    ]
    indices = np.concatenate(parts)

    def to_sampler(shifts: Array, hyperparameter_shifts: Array) -> list[Array]:
        """Return rows of the sampler's coordinates and of its log scales."""
        hyperparameters = gaussian.hyperparameters + hyperparameter_shifts
        variables = prior.name_variables(hyperparameters)
        scales = zip(parameters.learned, np.exp(hyperparameters.T), strict=False)
        variables |= {slot.block.scale_name: values for slot, values in scales}
        by_slot = np.split(gaussian.mean[indices] + shifts, np.cumsum(list(map(len, parts))), axis=1)
        columns = [
            slot.coordinates.to_sampler_coordinates(free, variables) for slot, free in zip(slots, by_slot, strict=False)
        ]
        log_scales = np.log([variables[slot.block.scale_name] for slot in learned])
        return [np.hstack(columns), log_scales.reshape(-1, len(shifts)).T]

    count = len(prior.start)
    points, log_scales = to_sampler(np.zeros((count + 1, len(indices))), np.eye(count + 1, count))
    # The sampler's map follows the learned scales by itself. Any other hyperparameter is one of its coordinates.
    is_coordinate = (log_scales[:-1] == log_scales[-1]).all(axis=1)
    is_dense = target.size <= MAX_DENSE_SIZE
    shifts = _compute_deviations(gaussian.factorization, indices, is_dense=is_dense)
    hyperparameter_shifts = np.zeros((len(shifts) + is_coordinate.sum(), count))
    if is_coordinate.any():
        assert gaussian.score is not None
        root = compute_inverse_root(gaussian.score.curvature[np.ix_(is_coordinate, is_coordinate)])
        hyperparameter_shifts[len(shifts) :, is_coordinate] = root.T
        shifts = np.vstack([shifts, root.T @ gaussian.score.sensitivities[:, indices][is_coordinate]])
    moved, _ = to_sampler(_DIFFERENCE_STEP * shifts, _DIFFERENCE_STEP * hyperparameter_shifts)
    deviations = (moved - points[-1]) / _DIFFERENCE_STEP
    root = deviations.T if is_dense else np.linalg.norm(deviations, axis=0)
    return Whitened.around(target, priors, points[-1], log_scales[-1], root)
