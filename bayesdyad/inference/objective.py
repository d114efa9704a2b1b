"""The log density that every fitting method works on, and linear algebra on its curvature."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np
from scipy import linalg

from bayesdyad._interrupts import stop_if_interrupted
from bayesdyad._memory import require_memory
from bayesdyad._threads import map_in_parallel
from bayesdyad._typing import Array
from bayesdyad.inference.gaussian_prior import Precision

type Operator = Callable[[Array], Array]

# With this many coordinates, a gradient spends most of its time in kernels, which release the GIL.
_MIN_THREADED_SIZE = 20_000


class LogDensity(Protocol):
    """A log density of a flat, unconstrained vector."""

    @property
    def size(self) -> int: ...

    def value_and_gradient(self, point: Array) -> tuple[float, Array]: ...


@runtime_checkable
class BatchedLogDensity(Protocol):
    def evaluate_rows(self, points: Array) -> tuple[Array, Array]:
        """Return the value and the gradient at each row, faster than one call for each would."""


def evaluate_rows(density: LogDensity, points: Array) -> tuple[Array, Array]:
    if isinstance(density, BatchedLogDensity):
        return density.evaluate_rows(points)
    thread_count = None if points.shape[1] >= _MIN_THREADED_SIZE else 1
    values, gradients = zip(*map_in_parallel(density.value_and_gradient, points, thread_count), strict=True)
    return np.array(values), np.array(gradients)


class Objective(LogDensity, Protocol):
    def information(self, point: Array) -> Operator:
        """Return the product with the negative Hessian; for a nonlinear utility, its Gauss-Newton part."""


class SparseOperator(NamedTuple):
    # It takes any leading axes.
    product: Operator
    # Approximate, as a preconditioner needs it.
    diagonal: Array
    # From the indices of coordinates that are values themselves to the sparse matrix among them, if it is assembled.
    submatrix: Callable[[Array], Any] | None = None


@dataclass(frozen=True)
class Assemblable:
    """An operator that can also form its matrix directly, at the cost of `cost` products."""

    product: Operator
    assemble: Callable[[], Array]
    cost: float
    # It takes ``assembled=``: whether to form the sparse matrix, or to multiply by its factors.
    sparse: Callable[..., SparseOperator] | None = None
    # Whether so few elements are nonzero that iterating is faster than a dense factorisation.
    is_sparse: bool = False

    def __call__(self, direction: Array) -> Array:
        return self.product(direction)


def add_precision(operator: Operator, precision: Precision) -> Operator:
    def product(direction: Array) -> Array:
        return operator(direction) + precision.multiply(direction)

    if not isinstance(operator, Assemblable):
        return product
    return Assemblable(product, lambda: precision.add_to(to_dense(operator, len(precision.diagonal))), operator.cost)


def estimate_dense_cost(operator: Operator, size: int) -> float:
    """Return how many products take as long as `to_dense`."""
    return min(operator.cost, size) if isinstance(operator, Assemblable) else size


class PenalisedDensity:
    """An objective times a zero-mean Gaussian prior. An array is a diagonal precision, whose zeros mean no prior."""

    def __init__(self, base: Objective, precision: Precision | Array) -> None:
        self.base = base
        self.precision = precision if isinstance(precision, Precision) else Precision(precision)
        self.size = base.size

    def value_and_gradient(self, point: Array) -> tuple[float, Array]:
        value, gradient = self.base.value_and_gradient(point)
        penalty_gradient = self.precision.multiply(point)
        return value - 0.5 * float(penalty_gradient @ point), gradient - penalty_gradient

    def evaluate_rows(self, points: Array) -> tuple[Array, Array]:
        values, gradients = evaluate_rows(self.base, points)
        penalty_gradients = self.precision.multiply(points)
        return values - 0.5 * np.vecdot(penalty_gradients, points), gradients - penalty_gradients

    def information(self, point: Array) -> Operator:
        return add_precision(self.base.information(point), self.precision)


def estimate_dense_bytes(size: int) -> int:
    """Return the memory that a dense curvature takes, with its Cholesky factor and that factor's inverse."""
    return 3 * 8 * size**2


def to_dense(operator: Operator, size: int) -> Array:
    """Return the matrix of a symmetric operator. Its users read one triangle, so rounding need not be evened out."""
    require_memory(estimate_dense_bytes(size), f"The curvature in {size:,} parameters", "Use a model with fewer.")
    if isinstance(operator, Assemblable) and operator.cost < size:
        return operator.assemble()
    return multiply_rows(operator, np.eye(size))


def multiply_rows(operator: Operator, vectors: Array) -> Array:
    """Apply an operator that takes one vector at a time to each row."""
    products = np.empty(vectors.shape)
    for index in np.ndindex(vectors.shape[:-1]):
        stop_if_interrupted()
        products[index] = operator(np.array(vectors[index]))
    return products


def solve_by_conjugate_gradients(
    operator: Operator, targets: Array, precondition: Operator, tolerance: float, max_iterations: int
) -> Array:
    """Solve ``operator(x) = targets`` for any leading axes, stopping at a direction without positive curvature.

    That stop, which SciPy's solver lacks, keeps the result a direction of ascent.
    """
    solutions = np.zeros_like(targets)
    residuals = targets.copy()
    directions = precondition(residuals)
    norms = initial_norms = np.vecdot(residuals, directions)[..., None]
    tiny = np.finfo(float).tiny
    for iteration in range(max_iterations):
        stop_if_interrupted()
        is_active = norms > tolerance**2 * initial_norms
        if not is_active.any():
            break
        products = operator(directions)
        curvatures = np.vecdot(directions, products)[..., None]
        if (is_active & (curvatures <= 1e-14 * norms)).any():
            return solutions if iteration else directions
        step_sizes = is_active * norms / np.maximum(curvatures, tiny + ~is_active)
        solutions += step_sizes * directions
        residuals = residuals - step_sizes * products
        preconditioned = precondition(residuals)
        previous_norms, norms = norms, np.vecdot(residuals, preconditioned)[..., None]
        directions = preconditioned + norms / (previous_norms + tiny) * directions
    return solutions


def estimate_diagonal(operator: Operator, size: int, probes: int = 12) -> Array:
    """Estimate the diagonal of a positive operator, well enough to precondition, as the norm of each row."""
    rng = np.random.default_rng(0)
    squares = sum(operator(rng.choice([-1.0, 1.0], size)) ** 2 for _ in range(probes))
    norms = np.sqrt(squares / probes)
    return np.maximum(norms, 1e-10 * norms.max(initial=0.0) + 1e-300)


def compute_cholesky(matrix: Array) -> Array:
    """Return an upper triangular U with ``U.T @ U`` the matrix, or raise LinAlgError."""
    factor, status = linalg.lapack.dpotrf(matrix)
    if status or not np.isfinite(factor.diagonal()).all():
        raise linalg.LinAlgError("The matrix is not positive definite.")
    return factor


def compute_inverse_root(matrix: Array) -> Array:
    """Return an upper triangular R with ``R @ R.T`` the matrix's inverse, or raise LinAlgError."""
    return linalg.lapack.dtrtri(compute_cholesky(matrix), overwrite_c=True)[0] if matrix.size else matrix
