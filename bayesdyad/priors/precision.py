"""The sparse precision of a Gaussian prior, as a function of its hyperparameters. Vectors take any leading axes."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import linalg

from bayesdyad._typing import Array

# A learned scale is log-normal with this standard deviation around its prior median. That keeps it away from zero,
# and still lets the data move it by a factor of ten or more.
LOG_SCALE_SPREAD = 1.0


class Triplets(NamedTuple):
    """The lower triangle of a symmetric sparse matrix, with no element listed twice."""

    rows: Array
    columns: Array
    values: Array


@dataclass(frozen=True, eq=False)
class BlockPrecision(ABC):
    """The precision Q of one block's coordinates. It is linear in `elements`."""

    elements: Array

    @abstractmethod
    def multiply(self, vectors: Array) -> Array: ...

    @abstractmethod
    def solve(self, vectors: Array) -> Array: ...

    @abstractmethod
    def multiply_root(self, noise: Array) -> Array:
        """Map standard normals to vectors whose covariance is Q."""

    @abstractmethod
    def contract(self, left: Array, right: Array) -> Array:
        """Return the gradient of Σ leftᵀ Q right in `elements`, summed over the rows of both."""

    @abstractmethod
    def compute_log_determinant(self, size: int) -> float: ...

    @abstractmethod
    def to_triplets(self, size: int) -> Triplets: ...


class RepeatedPrecision(BlockPrecision):
    """One dense matrix, repeated along the diagonal: independent groups from one population."""

    def _apply(self, matrix: Array, vectors: Array) -> Array:
        if len(matrix) == 1:
            return matrix[0, 0] * vectors
        return (vectors.reshape(-1, len(matrix)) @ matrix.T).reshape(vectors.shape)

    def multiply(self, vectors: Array) -> Array:
        return self._apply(self.elements, vectors)

    def solve(self, vectors: Array) -> Array:
        return self._apply(np.linalg.inv(self.elements), vectors)

    def multiply_root(self, noise: Array) -> Array:
        return self._apply(np.linalg.cholesky(self.elements), noise)

    def contract(self, left: Array, right: Array) -> Array:
        width = len(self.elements)
        return left.reshape(-1, width).T @ right.reshape(-1, width)

    def compute_log_determinant(self, size: int) -> float:
        return size / len(self.elements) * np.linalg.slogdet(self.elements).logabsdet

    def to_triplets(self, size: int) -> Triplets:
        rows, columns = np.nonzero(np.tril(self.elements))
        starts = np.arange(0, size, len(self.elements))[:, None]
        values = np.tile(self.elements[rows, columns], len(starts))
        return Triplets((starts + rows).ravel(), (starts + columns).ravel(), values)


class TridiagonalPrecision(BlockPrecision):
    """A Markov process. `elements` is the diagonal and the subdiagonal, in LAPACK's banded storage."""

    @cached_property
    def _cholesky_factor(self) -> Array:
        return linalg.cholesky_banded(self.elements, lower=True)

    def multiply(self, vectors: Array) -> Array:
        diagonal, subdiagonal = self.elements
        products = diagonal * vectors
        products[..., 1:] += subdiagonal[:-1] * vectors[..., :-1]
        products[..., :-1] += subdiagonal[:-1] * vectors[..., 1:]
        return products

    def solve(self, vectors: Array) -> Array:
        return linalg.cho_solve_banded((self._cholesky_factor, True), vectors.T, check_finite=False).T

    def multiply_root(self, noise: Array) -> Array:
        diagonal, subdiagonal = self._cholesky_factor
        return diagonal * noise + np.roll(subdiagonal * noise, 1, axis=-1)

    def contract(self, left: Array, right: Array) -> Array:
        lagged = np.einsum("ij,ij->j", left[:, 1:], right[:, :-1]) + np.einsum("ij,ij->j", left[:, :-1], right[:, 1:])
        return np.array([np.einsum("ij,ij->j", left, right), np.append(lagged, 0.0)])

    def compute_log_determinant(self, size: int) -> float:
        return 2 * np.log(self._cholesky_factor[0]).sum()

    def to_triplets(self, size: int) -> Triplets:
        indices = np.arange(size)
        return Triplets(np.r_[indices, indices[1:]], np.r_[indices, indices[:-1]], self.elements.ravel()[:-1])


class CovarianceStructure(ABC):
    """A zero-mean Gaussian prior on a block, with the prior of its unconstrained hyperparameters."""

    # The hyperparameters at which a search starts, and which of them are log standard deviations.
    start: Array
    is_log_scale: Array

    @abstractmethod
    def compute_precision(self, hyperparameters: Array) -> BlockPrecision: ...

    def compute_log_hyperprior(self, hyperparameters: Array) -> tuple[float, Array]:
        """Return the log density up to a constant, and its gradient. By default they are normal around `start`."""
        standardised = (hyperparameters - self.start) / LOG_SCALE_SPREAD
        return -0.5 * float(standardised @ standardised), -standardised / LOG_SCALE_SPREAD

    def name_variables(self, hyperparameters: Array) -> dict[str, Array]:
        """Return the hyperparameters as the named variables of the PyMC model, for any leading axes."""
        return {}


class LearnedScale(CovarianceStructure):
    """Independent normals that share one standard deviation."""

    def __init__(self, log_median: float) -> None:
        self.start = np.array([log_median])
        self.is_log_scale = np.array([True])

    def compute_precision(self, hyperparameters: Array) -> BlockPrecision:
        return RepeatedPrecision(np.exp(-2 * hyperparameters)[None])
