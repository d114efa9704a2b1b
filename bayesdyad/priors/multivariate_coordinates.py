"""The coordinates of a `Multivariate` prior: non-centred for a sampler, and centred for the Laplace approximation."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from bayesdyad._typing import Array
from bayesdyad.kernels import group_whitening
from bayesdyad.kernels.priors import covariance
from bayesdyad.kernels.runtime.native import Stage
from bayesdyad.priors.blocks import Block
from bayesdyad.priors.coordinates import Coordinates, Gaussian, Tangent, vectorize_rows
from bayesdyad.priors.precision import CovarianceStructure, RepeatedPrecision

if TYPE_CHECKING:
    from bayesdyad.priors.multivariate import Multivariate


class NonCentredSlopes(Coordinates):
    """Each group's standard normals, and then the hyperparameters."""

    def __init__(self, prior: Multivariate, block: Block) -> None:
        self._prior = prior
        self._block = block
        self._people = prior.people(prior.traits)
        self._normals = len(prior.traits) * prior.size
        self.size = self._normals + len(prior.start())

    def start(self) -> Array:
        return np.append(np.zeros(self._normals), self._prior.start())

    def _evaluate(self, free: Array) -> tuple[Array, Array]:
        values = np.empty(self._block.size)
        log_priors = np.empty(self._people.count)
        group_whitening.fill_values(self._people, free.copy(), values, log_priors)
        return values, log_priors

    def values(self, free: Array) -> Array:
        return vectorize_rows(lambda point: self._evaluate(point)[0])(free)

    def variables(self, free: Array) -> dict[str, Array]:
        return self._prior.named(self._block, free[..., self._normals :])

    def pull_back(self, free: Array, grad_values: Array, *, jacobian: bool) -> tuple[float, Array]:
        """Only NUTS takes these coordinates, so the Jacobian is always in."""
        free = free.copy()
        gradient = np.zeros(self.size)
        _, log_priors = self._evaluate(free)
        group_whitening.add_gradient(self._people, free, grad_values, gradient)
        hyperprior = covariance.log_hyperprior(self._prior.structure, free[self._normals :], gradient[self._normals :])
        return float(log_priors.sum()) + hyperprior, gradient

    def stage(self) -> Stage:
        return Stage(group_whitening.stage, self._people)


class _PopulationCovariance(CovarianceStructure):
    """The hyperparameters are the log standard deviations and the unconstrained partial correlations."""

    def __init__(self, prior: Multivariate, block: Block) -> None:
        self._prior = prior
        self._block = block
        structure = prior.structure
        self.start = prior.start()[: len(structure.typical) + len(structure.concentrations)]
        self.is_log_scale = np.arange(len(self.start)) < len(structure.typical)

    def compute_precision(self, hyperparameters: Array) -> RepeatedPrecision:
        root = covariance.covariance_root(self._prior.structure, hyperparameters.copy())
        return RepeatedPrecision(covariance.precision_of(root)[0])

    def compute_log_hyperprior(self, hyperparameters: Array) -> tuple[float, Array]:
        padded = np.append(hyperparameters, np.zeros(len(self._prior.structure.effect_scales)))
        gradient = np.zeros(len(padded))
        return covariance.log_hyperprior(self._prior.structure, padded, gradient), gradient[: len(hyperparameters)]

    def name_variables(self, hyperparameters: Array) -> dict[str, Array]:
        return self._prior.named(self._block, hyperparameters)


class CentredSlopes(Coordinates):
    """The covariates' standardised effects, and then each group's deviation from the mean that those give it."""

    is_vectorised = True

    def __init__(self, prior: Multivariate, block: Block) -> None:
        self._prior = prior
        self._block = block
        self._effect_count = len(prior.structure.effect_scales)
        self._is_signed = prior.signs != 0
        self.size = self._effect_count + len(prior.traits) * prior.size
        self.gaussian = Gaussian(np.inf, learned=False, shaping=self._effect_count)
        self.structure = _PopulationCovariance(prior, block)

    def _get_effects(self, free: Array) -> Array:
        return free[..., : self._effect_count] * self._prior.structure.effect_scales

    def compute_slopes(self, free: Array) -> Array:
        """Return the (..., group, slope) slopes before any sign is applied, which are linear in the coordinates."""
        prior = self._prior
        slopes = free[..., self._effect_count :].reshape(*free.shape[:-1], -1, prior.size)
        return slopes + prior.traits @ prior.effects(self._get_effects(free)) if self._effect_count else slopes

    def _to_values(self, slopes: Array) -> Array:
        values = slopes @ self._prior.basis if self._prior.worth_slopes else slopes
        return values.reshape(*slopes.shape[:-2], -1)

    def _compute_derivatives(self, free: Array) -> Array:
        """Return the derivative of each signed slope's value, which is that value, and 1 for any other slope."""
        if not self._is_signed.any():
            return np.ones(1)
        return np.where(self._is_signed, self._prior.signs * np.exp(self._is_signed * self.compute_slopes(free)), 1.0)

    def values(self, free: Array) -> Array:
        slopes = self.compute_slopes(free)
        if self._is_signed.any():
            slopes = np.where(self._is_signed, self._compute_derivatives(free), slopes)
        return self._to_values(slopes)

    def variables(self, free: Array) -> dict[str, Array]:
        return {f"{self._block.stem}_effect": self._get_effects(free)} if self._effect_count else {}

    def _pull_back(self, derivatives: Array, grad_values: Array) -> Array:
        prior, structure = self._prior, self._prior.structure
        lead = grad_values.shape[:-1]
        grad_slopes = grad_values.reshape(*lead, len(prior.traits), -1)
        grad_slopes = derivatives * (grad_slopes @ prior.basis.T if prior.worth_slopes else grad_slopes)
        if not self._effect_count:
            return grad_slopes.reshape(*lead, -1)
        grad_effects = (prior.traits.T @ grad_slopes)[..., structure.effect_traits, structure.effect_slopes]
        return np.concatenate([structure.effect_scales * grad_effects, grad_slopes.reshape(*lead, -1)], axis=-1)

    def pull_back(self, free: Array, grad_values: Array, *, jacobian: bool) -> tuple[float, Array]:
        return 0.0, self._pull_back(self._compute_derivatives(free), grad_values)

    def tangent(self, free: Array, grad_values: Array, *, jacobian: bool) -> Tangent:
        """A signed slope gets the Gauss-Newton curvature, which is never negative."""
        prior, structure = self._prior, self._prior.structure
        derivatives = self._compute_derivatives(free)

        def compute_diagonal(of_values: Array) -> Array:
            of_slopes = derivatives**2 * (of_values.reshape(len(prior.traits), -1) @ prior.basis.T**2)
            of_effects = (prior.traits.T**2 @ of_slopes)[structure.effect_traits, structure.effect_slopes]
            return np.append(structure.effect_scales**2 * of_effects, of_slopes)

        return Tangent(
            push=lambda direction: self._to_values(derivatives * self.compute_slopes(direction)),
            pull=lambda cotangent: self._pull_back(derivatives, cotangent),
            curvature=None,
            diagonal=compute_diagonal,
        )

    def to_sampler_coordinates(self, free: Array, variables: Mapping[str, Array]) -> Array:
        """Only the hyperparameters, as the sampler whitens the groups' slopes conditionally on those."""
        return self._prior.hyperparameters(self._block, {**variables, **self.variables(free)}, free.shape[:-1])
