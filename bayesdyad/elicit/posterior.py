"""A Laplace approximation that follows a growing set of answers.

An answer moves the mode by a few steps under the old covariance, and adds its curvature as a low-rank update of that
covariance and of the draws. The curvature of the earlier answers is then out of date, as are the prior's scales. So
everything is computed afresh when the steps are slow to converge, when a probe finds the curvature off, or when the
data has grown by a set share.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from bayesdyad._typing import Array
from bayesdyad.data import Rankings
from bayesdyad.data.comparison_graph import is_informative
from bayesdyad.elicit.pool import drop_unused_rows
from bayesdyad.fitting import methods
from bayesdyad.fitting.modes import build_draws, require_laplace
from bayesdyad.fitting.multistart import find_modes
from bayesdyad.fitting.settings import Settings
from bayesdyad.inference import optimize
from bayesdyad.inference.laplace import Laplace, refine_laplace
from bayesdyad.inference.objective import PenalisedDensity
from bayesdyad.inference.progress import Progress
from bayesdyad.model.density import Density
from bayesdyad.model.latent import build_latent_model
from bayesdyad.model.specification import Specification
from bayesdyad.posterior.draws import Draws

_DRAW_COUNT = 256
# Past this many, half the draws keep a refit under a second.
_LARGE_MODEL_SIZE = 5000
_REFIT_GROWTH_FACTOR, _MAX_UPDATES = 1.25, 200
_MAX_STEPS = 12
# The remaining gain in log density at which the mode has converged: a twentieth of a standard deviation.
_GAIN_TOLERANCE = 1e-3
# The factor by which the probed curvature may be off.
_MAX_CURVATURE_RATIO = 1.25


class OnlinePosterior:
    def __init__(self, specification: Specification, coverage: Rankings, rng: np.random.Generator) -> None:
        self.specification = specification
        self._rng = rng
        self._density = Density(specification, coverage, smooth=True)
        require_laplace(self._density)
        self.size, self._priors = self._density.size, self._density.parameters.normal_priors()
        self._mode, self._log_scales = self._density.parameters.start(), self._priors.typical
        # How many rankings the draws reflect, and how many the last refit did.
        self._seen = self._refitted_at = -1
        self.refits = 0

    def forget(self) -> None:
        """Note that the data has changed otherwise than by growing."""
        self._seen = self._refitted_at = -1

    def draws(self, data: Rankings) -> Draws:
        if len(data) != self._seen:
            seen, self._seen = self._seen, -1  # An interruption must not leave half an update in use.
            self._draws = self._update_draws(data, len(data) - seen)
            self._seen = len(data)
        return self._draws

    def _update_draws(self, data: Rankings, added: int) -> Draws:
        specification = self.specification
        if not is_informative(data).any():
            return methods.sample_prior(specification, _DRAW_COUNT, self._rng).draws
        density = self._density.on(drop_unused_rows(data))
        is_due = len(data) > min(_REFIT_GROWTH_FACTOR * self._refitted_at, self._refitted_at + _MAX_UPDATES)
        if added != 1 or is_due or not specification.has_gaussian_priors or not self._try_incremental_update(density):
            self._refit(density, thorough=is_due)
            self._refitted_at, self.refits = len(data) if is_due else self._refitted_at, self.refits + 1
        half = self._deviations
        points = self._mode + np.concatenate([half, -half])
        draws = build_draws("laplace", density.parameters, points[None], self._log_scales)
        return draws if specification.is_linear else replace(draws, anchors=density.parameters.values(self._mode[None]))

    def _refit(self, density: Density, *, thorough: bool) -> None:
        model = build_latent_model(density)
        if self.specification.is_linear:
            find_mode = partial(optimize.newton, iterations=100, progress=Progress())
            laplace = refine_laplace(model, find_mode, self._mode, self._log_scales)
            mode, self._log_scales = laplace.mode, laplace.log_scales
        elif thorough:
            settings = Settings(method="map", draws=1, chains=1, rng=self._rng, progressbar=False)
            [mode], self._log_scales = find_modes(density, settings, 1)
        else:
            posterior = PenalisedDensity(density, self._priors.precision(self._log_scales))
            mode = optimize.run_lbfgs(posterior, self._mode, 100, Progress(), 1e-7)
        self._mode = mode.point
        self._factorization = Laplace(model, mode, self._log_scales).factorization
        # Later responses' downdates of that covariance, as rows u of Σ u uᵀ.
        self._downdates = np.zeros((0, density.size))
        pairs = _DRAW_COUNT // (2 if density.size <= _LARGE_MODEL_SIZE else 4)
        self._deviations = self._factorization.multiply_root(_sample_whitened_noise(pairs, density.size, self._rng))

    def _multiply_covariance(self, vector: Array, downdates: Array) -> Array:
        return self._factorization.solve(vector) - (downdates @ vector) @ downdates

    def _compute_last_curvature(self, density: Density, point: Array) -> list[Array]:
        """Return rows b such that the last ranking adds Σ b bᵀ to the precision."""
        utility, family_parameters, pullback, _ = density.linearize(point)
        information, entries = (
            density.likelihood.information(utility, family_parameters),
            slice(density.data.offsets[-2], None),
        )
        units, zero_tangents = (
            np.zeros((len(utility[entries]), len(utility))),
            [np.zeros_like(parameter) for parameter in family_parameters],
        )
        units[:, entries] = np.eye(len(units))
        values, vectors = np.linalg.eigh([information(unit, zero_tangents)[0][entries] for unit in units])
        roots = (vectors * np.sqrt(values.clip(0))).T[values > 1e-9]
        return [
            density.parameters.pull_back(point, pullback(root @ units, zero_tangents), jacobian=True)[1]
            for root in roots
        ]

    def _compute_downdates(self, rows: list[Array], deviations: Array | None = None) -> Array:
        """Return `_downdates` after adding `rows` to the precision, and shrink `deviations` in place."""
        downdates = self._downdates
        for row in rows:
            image = self._multiply_covariance(row, downdates)
            growth = 1 + max(float(row @ image), 0.0)
            downdates = np.vstack([downdates, image / np.sqrt(growth)])
            if deviations is not None:
                deviations -= np.outer(deviations @ row, image / (growth + np.sqrt(growth)))
        return downdates

    def _try_incremental_update(self, density: Density) -> bool:
        """Add the last ranking. Return whether the approximation is still valid."""
        posterior, point = PenalisedDensity(density, self._priors.precision(self._log_scales)), self._mode
        downdates, (value, gradient) = (
            self._compute_downdates(self._compute_last_curvature(density, point)),
            posterior.value_and_gradient(point),
        )
        length = 1.0
        for _ in range(_MAX_STEPS):
            step = self._multiply_covariance(gradient, downdates)
            if (directional_derivative := gradient @ step) < 2 * _GAIN_TOLERANCE:
                break
            new_value, new_gradient = posterior.value_and_gradient(point + length * step)
            # The secant along the step gives the length that would have been best.
            best = (
                length
                * directional_derivative
                / max(directional_derivative - new_gradient @ step, 0.25 * directional_derivative)
            )
            if new_value > value:
                point, value, gradient = point + length * step, new_value, new_gradient
            length = best if new_value > value or best < length else 1.0
        else:
            return False
        self._mode, self._downdates = (
            point,
            self._compute_downdates(self._compute_last_curvature(density, point), self._deviations),
        )
        # With a deviation d ~ N(0, Σ) and p = H d, the ratio pᵀΣp / dᵀp is 1 if Σ is still the inverse of H.
        deviation = self._deviations[self._rng.integers(len(self._deviations))]
        hessian_product = posterior.information(point)(deviation)
        return bool(
            1 / _MAX_CURVATURE_RATIO
            < hessian_product
            @ self._multiply_covariance(hessian_product, self._downdates)
            / (deviation @ hessian_product)
            < _MAX_CURVATURE_RATIO
        )


def _sample_whitened_noise(count: int, size: int, rng: np.random.Generator) -> Array:
    """Return standard normals; where there are enough, made to have exactly the identity as their second moment."""
    noise = rng.standard_normal((count, size))
    return np.linalg.qr(noise)[0] * np.sqrt(count) if size <= count else noise
