"""Hamiltonian Monte Carlo with a fixed trajectory length, for a density that is close to a standard normal.

The normal's motion is integrated exactly (Shahbaba et al. 2014). About a quarter of its period decorrelates both the
coordinates and their squares, in half of the gradients that NUTS takes to find a U-turn. The remaining force is
applied at the nodes of Gauss-Lobatto quadrature (Laskar & Robutel 2001), which lowers the energy error by a third.
"""

import math
from functools import cache

import numpy as np
from scipy import special

from bayesdyad._typing import Array
from bayesdyad.inference.objective import LogDensity

# A quarter period is 1.57. A scale that is correlated with the groups' effects moves more slowly than that.
_MIN_DURATION = 1.45
_MAX_DURATION = 2.25
_MIN_STEP_COUNT = 2
_MAX_STEP_COUNT = 256
# As in Stan.
_DIVERGENT_ENERGY_ERROR = 1000.0


@cache
def _compute_lobatto_rule(step_count: int) -> tuple[Array, Array]:
    """Return the intervals between the nodes, and the nodes' weights. Both sum to one."""
    nodes = np.r_[-1, special.roots_jacobi(step_count - 1, 1, 1)[0], 1]
    return np.diff(nodes) / 2, special.eval_legendre(step_count, nodes) ** -2 / (step_count * (step_count + 1))


class Chain:
    def __init__(self, density: LogDensity, rng: np.random.Generator) -> None:
        self._density = density
        self._rng = rng
        self.point = rng.standard_normal(density.size)
        self._value, self._force = self._evaluate(self.point)
        # The energy error grows with the square root of the dimension, and the square of the step size.
        self.log_step_count = math.log(density.size) / 4

    def _evaluate(self, point: Array) -> tuple[float, Array]:
        """Return the log density, and the gradient of its log ratio to the standard normal."""
        value, gradient = self._density.value_and_gradient(point)
        return value, gradient + point

    @np.errstate(all="ignore")  # Overflow is a divergence, and is counted as one.
    def advance(self) -> dict[str, float]:
        """Make one transition, and return its statistics under PyMC's names."""
        step_count = min(max(round(math.exp(self.log_step_count)), _MIN_STEP_COUNT), _MAX_STEP_COUNT)
        duration = self._rng.uniform(_MIN_DURATION, _MAX_DURATION)
        angles, weights = (duration * fractions for fractions in _compute_lobatto_rule(step_count))
        point, momentum = self.point, self._rng.standard_normal(len(self.point))
        energy = float(momentum @ momentum / 2 - self._value)
        momentum += weights[0] * self._force
        for angle, weight in zip(angles, weights[1:], strict=True):
            cosine, sine = math.cos(angle), math.sin(angle)
            point, momentum = cosine * point + sine * momentum, cosine * momentum - sine * point
            value, force = self._evaluate(point)
            momentum += weight * force
        energy_error = float(momentum @ momentum / 2 - value - energy)
        energy_error = energy_error if math.isfinite(energy_error) else math.inf
        acceptance_rate = math.exp(-max(energy_error, 0))
        if self._rng.random() < acceptance_rate:
            self.point, self._value, self._force = point, value, force
            energy += energy_error
        return {
            "diverging": energy_error > _DIVERGENT_ENERGY_ERROR,
            "energy": energy,
            "energy_error": energy_error,
            "n_steps": step_count,
            "step_size": duration / step_count,
            "acceptance_rate": acceptance_rate,
            "lp": self._value,
        }

    def adapt(self, iteration: int, target_accept: float) -> None:
        """Make a warm-up transition, and update the number of steps by stochastic approximation."""
        shortfall = target_accept - self.advance()["acceptance_rate"]
        # The rejection rate is proportional to the square of the step size, which sets the gain.
        self.log_step_count += min(shortfall / (1 - target_accept) * (iteration + 8) ** -0.8, 0.5)
