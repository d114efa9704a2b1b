"""One respondent's posterior, by a regularised particle filter on draws from the population.

Each response reweights the particles, so the posterior is exact for any model and family until few particles carry the
weight. They are then resampled and jittered, in a way that keeps their mean and covariance (Liu & West 2001).
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import softmax

from bayesdyad._typing import Array

PARTICLE_COUNT = 8192
_MIN_EFFECTIVE_COUNT = PARTICLE_COUNT / 8
# The draws from which the subspace of the utilities is found, which bounds its dimension.
_BASIS_DRAWS = 1024
# Relative to the largest. A direction with a smaller singular value holds only rounding error.
_MIN_SINGULAR_VALUE = 1e-7


def _count_effective(log_weights: Array) -> float:
    return float(1 / np.sum(softmax(log_weights) ** 2))


def _resample_systematically(weights: Array, count: int, rng: np.random.Generator) -> Array:
    return np.searchsorted(np.cumsum(weights)[:-1], (np.arange(count) + rng.random()) / count)


@dataclass(frozen=True, eq=False)
class Particles:
    """The (particle, entry) utilities are ``origin + coordinates @ basis``."""

    origin: Array
    basis: Array
    coordinates: Array
    log_weights: Array

    @classmethod
    def from_draws(cls, utility: Array, rng: np.random.Generator) -> Self:
        origin = utility.mean(axis=0)
        centred = utility - origin
        _, singular_values, directions = np.linalg.svd(centred[:: -(-len(centred) // _BASIS_DRAWS)], False)
        basis = directions[singular_values > _MIN_SINGULAR_VALUE * singular_values[0]]
        particles = cls(origin, basis, centred @ basis.T, np.zeros(len(utility)))
        return particles if len(utility) >= PARTICLE_COUNT else particles._regularise(rng)

    def get_utilities(self, entries: Array) -> Array:
        return self.origin[entries] + self.coordinates @ self.basis[:, entries]

    def thin(self, count: int, rng: np.random.Generator) -> Self:
        """Return this many particles of equal weight."""
        selected = _resample_systematically(softmax(self.log_weights), count, rng)
        return replace(self, coordinates=self.coordinates[selected], log_weights=np.zeros(count))

    def _regularise(self, rng: np.random.Generator) -> Self:
        weights = softmax(self.log_weights)
        mean = weights @ self.coordinates
        centred = self.coordinates - mean
        variances, directions = np.linalg.eigh(centred.T * weights @ centred)
        dimension = len(mean)
        # Silverman's bandwidth, squared: the fraction of the variance that the jitter replaces.
        fraction = min((4 / ((dimension + 2) * _count_effective(self.log_weights))) ** (2 / (dimension + 4)), 1.0)
        half = rng.standard_normal((PARTICLE_COUNT // 2, dimension)) @ (directions * np.sqrt(variances.clip(0))).T
        resampled = centred[_resample_systematically(weights, PARTICLE_COUNT, rng)]
        coordinates = mean + np.sqrt(1 - fraction) * resampled + np.sqrt(fraction) * np.concatenate([half, -half])
        return replace(self, coordinates=coordinates, log_weights=np.zeros(PARTICLE_COUNT))

    def condition(self, entries: Array, log_likelihood: Callable[[Array], Array], rng: np.random.Generator) -> Self:
        """Return the particles after one response. If it would leave too few, it is applied in fractional powers."""
        particles = self
        remaining_power = 1.0
        while True:
            logp = log_likelihood(particles.get_utilities(entries))
            power = remaining_power
            while power > 2**-20 and _count_effective(particles.log_weights + power * logp) < _MIN_EFFECTIVE_COUNT:
                power /= 2
            particles = replace(particles, log_weights=particles.log_weights + power * logp)
            remaining_power -= power
            if remaining_power <= 0:
                return particles
            particles = particles._regularise(rng)
