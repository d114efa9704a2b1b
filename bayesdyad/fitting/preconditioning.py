"""The sampler's set-up: coordinates in which the posterior is nearly a standard normal, from its approximation.

The maps are exact, with their Jacobians, so a poor approximation costs speed and never correctness.
"""

import contextlib
from dataclasses import replace

import numpy as np
from scipy import linalg

from bayesdyad._threads import one_blas_thread
from bayesdyad._typing import Array
from bayesdyad.data import Rankings
from bayesdyad.fitting.hierarchical_preconditioning import build_hierarchical_target, convert_to_joint_terms
from bayesdyad.fitting.modes import approximate_at_mode, build_centre, build_draws
from bayesdyad.fitting.sampler_target import DrawBuilder, Target
from bayesdyad.fitting.settings import Settings
from bayesdyad.fitting.shared_whitening import (
    DIAGONAL_DRAW_COUNT,
    MAX_DENSE_SIZE,
    approximate_posterior,
    whiten_shared,
)
from bayesdyad.inference.laplace import Laplace
from bayesdyad.inference.objective import compute_inverse_root, estimate_diagonal
from bayesdyad.inference.whitening import ConditionallyWhitened, Root, Whitened
from bayesdyad.model import native
from bayesdyad.model.density import Density
from bayesdyad.model.latent import build_latent_model
from bayesdyad.model.merging import merge_choices
from bayesdyad.model.specification import Specification
from bayesdyad.posterior.draws import KnownCentre
from bayesdyad.terms.residuals import ItemResiduals, Residuals

# A factorisation of this size at every gradient takes about 0.1 ms.
_MAX_CONDITIONAL_SIZE = 64
# The whitening's products with this many elements take as long as the likelihood of one entry.
_ELEMENTS_PER_ENTRY = 16
_MAX_DENSE_RESIDUAL_COUNT = 150
# A dense factorisation of this size takes about a second.
_MAX_FACTORIZED_SIZE = 4000
# A residual's centring depends on how far its variance is below the prior's, which needs more.
_RESIDUAL_DRAW_COUNT = 400


def whiten_by_prior(density: Density) -> Whitened:
    """Return the non-centred parametrisation."""
    priors = density.parameters.normal_priors()
    precision = priors.precision(priors.typical)
    root = np.where(precision > 0, precision, 1) ** -0.5
    return Whitened.around(density, priors, density.parameters.start(), priors.typical, root)


def compute_flat_root(laplace: Laplace) -> Array:
    """Return a covariance factor, or approximate standard deviations, of a model with no structured prior."""
    size = laplace.model.size
    if size <= MAX_DENSE_SIZE:
        with contextlib.suppress(linalg.LinAlgError):
            return compute_inverse_root(laplace.compute_dense_precision())
    prior_diagonal = laplace.prior_precision.multiply(np.ones(size))
    diagonal = estimate_diagonal(laplace.model.likelihood.information(laplace.mode.point), size, DIAGONAL_DRAW_COUNT)
    return np.maximum(diagonal + prior_diagonal, 1e-8) ** -0.5


def _compute_bordered_root(laplace: Laplace, density: Density) -> Array | Root:
    """Leave numerous residuals out of the dense part, which would otherwise cost far more than the likelihood."""
    specification, size = density.specification, density.size
    is_dense = np.ones(size, bool)
    slots = specification.split(density.parameters.slots).components
    for component, component_slots in zip(specification.components, slots, strict=True):
        for slot in component_slots if isinstance(component, Residuals) else ():
            is_dense[slot.free] = slot.coordinates.size <= _MAX_DENSE_RESIDUAL_COUNT
    dense = np.flatnonzero(is_dense)
    can_factorize = size <= _MAX_FACTORIZED_SIZE or density.is_better_sparse
    if len(dense) in (0, size) or size * len(dense) > MAX_DENSE_SIZE**2 or not can_factorize:
        return compute_flat_root(laplace)
    factorization = laplace.regularized_factorization
    units = np.zeros((len(dense), size))
    units[np.arange(len(dense)), dense] = 1.0
    covariances = factorization.solve(units)
    draws = factorization.sample(_RESIDUAL_DRAW_COUNT, np.random.default_rng(0))
    draws -= draws[:, dense] @ np.linalg.solve(covariances[:, dense], covariances)
    return Root.from_covariances(dense, covariances, np.mean(draws**2, axis=0))


def whiten_at_mode(
    density: Density, settings: Settings, *, is_conditional: bool = False
) -> tuple[Whitened, KnownCentre]:
    priors = density.parameters.normal_priors()
    laplace = approximate_at_mode(build_latent_model(density), density, settings)
    whitened = Whitened.around(
        density, priors, laplace.mode.point, laplace.log_scales, _compute_bordered_root(laplace, density)
    )
    if is_conditional:
        precision = laplace.compute_dense_precision()
        whitened = ConditionallyWhitened.from_whitened(whitened, priors, laplace.mode.point, precision)
    return whitened, build_centre(density.parameters, laplace.mode.point)


def build_target(specification: Specification, data: Rankings, settings: Settings) -> tuple[Target, DrawBuilder]:
    """Whiten by the Laplace approximation where the posterior has a useful mode, and by the prior elsewhere."""
    joint = convert_to_joint_terms(specification, data) if specification.is_linear else specification
    gaussian = None
    if joint.is_linear and joint.has_structured_priors:
        with one_blas_thread():
            gaussian = approximate_posterior(Density(joint, data, centred=True), settings)
            if joint.has_joint_slopes:
                return build_hierarchical_target(specification, gaussian)
    density = Density(specification, data)
    priors = density.parameters.normal_priors()
    centre = None
    if gaussian is not None:
        whitened = whiten_shared(gaussian, density, density.parameters.learned, priors)
        centre = build_centre(gaussian.density.parameters, gaussian.mode)
    elif specification.has_useful_mode:
        # An item's residual and its features explain the same utility.
        has_item_residuals = any(isinstance(component, ItemResiduals) for component in specification.components)
        is_conditional = has_item_residuals and density.size <= _MAX_CONDITIONAL_SIZE
        whitened, centre = whiten_at_mode(density, settings, is_conditional=is_conditional)
    else:
        whitened = whiten_by_prior(density)
    reason = native.find_unsupported_reason(specification, density.parameters, density.likelihood)
    compiled = None
    if reason is None:
        merged = merge_choices(density.data, specification) if density.likelihood.is_strict else density.data
        compiled = native.compile_density(density if merged is density.data else density.on(merged), whitened)
    target = Target(
        density=whitened,
        compiled=compiled,
        unsupported_reason=reason,
        gradient_cost=density.gradient_cost + whitened.matrix_size / _ELEMENTS_PER_ENTRY,
        is_whitened=centre is not None,
        is_dense=whitened.is_dense,
        is_near_gaussian=specification.has_useful_mode and not whitened.has_loose_scale,
    )
    return target, lambda points: replace(
        build_draws("nuts", density.parameters, *whitened.unwhiten(points)), centre=centre
    )
