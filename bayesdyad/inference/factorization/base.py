"""What a factorisation of the posterior precision H = Q + AᵀWA provides. Vectors are rows, with any leading axis."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np

from bayesdyad._typing import Array
from bayesdyad.inference.gaussian_prior import Precision


class Factorization(ABC):
    """A root R of the covariance: R Rᵀ = H⁻¹. A matrix that is not positive definite raises LinAlgError."""

    size: int
    # False if each operation iterates, and so costs many products with H.
    is_direct = True

    @abstractmethod
    def multiply_root(self, noise: Array) -> Array:
        """Map standard normals to vectors with the covariance H⁻¹."""

    @abstractmethod
    def multiply_root_transposed(self, vectors: Array) -> Array: ...

    @property
    @abstractmethod
    def log_determinant(self) -> float:
        """Of H."""

    def solve(self, vectors: Array) -> Array:
        return self.multiply_root(self.multiply_root_transposed(vectors))

    def precondition(self, vectors: Array) -> Array:
        """Apply a cheap approximation to H⁻¹."""
        return self.solve(vectors)

    def sample(self, count: int, rng: np.random.Generator) -> Array:
        return self.multiply_root(rng.standard_normal((count, self.size)))


# The likelihood's curvature AᵀWA at one point, prepared so that it can be factorised with any prior precision Q.
type Factorizer = Callable[[Precision], Factorization]
