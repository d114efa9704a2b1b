"""Cholesky factorisations: dense, and block-arrow with a block-diagonal or a banded leading part."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
from scipy import sparse
from scipy.linalg import blas

from bayesdyad._typing import Array
from bayesdyad.inference.factorization.base import Factorization
from bayesdyad.inference.gaussian_prior import Precision
from bayesdyad.inference.objective import compute_cholesky, compute_inverse_root
from bayesdyad.priors.precision import Triplets

# Rows of a band that are eliminated together: enough for BLAS to run at full speed.
_PANEL_SIZE = 192


def _compute_log_determinant(roots: Array) -> float:
    return -2 * np.log(np.diagonal(roots, axis1=-2, axis2=-1)).sum()


class DenseFactorization(Factorization):
    def __init__(self, likelihood_matrix: Array, precision: Precision) -> None:
        self._upper_factor = compute_cholesky(precision.add_to(likelihood_matrix.copy()))
        self.size = len(self._upper_factor)

    def _solve_triangular(self, vectors: Array, *, transposed: bool) -> Array:
        if not vectors.size:
            return vectors
        columns = vectors.reshape(-1, self.size).T
        return blas.dtrsm(1.0, self._upper_factor, columns, trans_a=transposed).T.reshape(vectors.shape)

    def multiply_root(self, noise: Array) -> Array:
        return self._solve_triangular(noise, transposed=False)

    def multiply_root_transposed(self, vectors: Array) -> Array:
        return self._solve_triangular(vectors, transposed=True)

    @property
    def log_determinant(self) -> float:
        return -_compute_log_determinant(self._upper_factor)


class _LeadingFactor(Protocol):
    """A root of the inverse of an arrow matrix's sparse part. Here vectors are columns, and may be overwritten."""

    log_determinant: float

    def multiply(self, columns: Array) -> Array: ...

    def multiply_transposed(self, columns: Array) -> Array: ...


class BlockDiagonalFactor:
    def __init__(self, blocks: Array, prior: Triplets) -> None:
        width = blocks.shape[-1]
        blocks = blocks.copy()
        blocks.reshape(-1, width)[prior.rows, prior.columns % width] += prior.values
        self._roots = np.ascontiguousarray(np.linalg.inv(np.linalg.cholesky(blocks)).mT)
        self.log_determinant = _compute_log_determinant(self._roots)

    def multiply(self, columns: Array) -> Array:
        return (self._roots @ columns.reshape(*self._roots.shape[:2], -1)).reshape(columns.shape)

    def multiply_transposed(self, columns: Any) -> Any:
        if sparse.issparse(columns):
            indices = np.arange(len(self._roots) + 1)
            return sparse.bsr_array((self._roots.mT, indices[:-1], indices)).tocsr() @ columns
        return (self._roots.mT @ columns.reshape(*self._roots.shape[:2], -1)).reshape(columns.shape)


class _Panel(NamedTuple):
    rows: slice
    # The later rows that these are coupled to.
    coupled_rows: slice
    # The inverse of the Cholesky factor's diagonal block, and the factor's block to the right of that.
    root: Array
    coupling: Array


def compute_envelope(band: Any) -> Array:
    """Return the index at which each row of a sparse symmetric matrix's Cholesky factor ends."""
    ends = np.arange(1, band.shape[0] + 1)
    elements = band.tocoo()
    np.maximum.at(ends, elements.row, elements.col + 1)
    return np.maximum.accumulate(ends)


class BandedFactor:
    def __init__(self, likelihood_band: Any, prior: Triplets) -> None:
        lower = sparse.csr_array((prior.values, (prior.rows, prior.columns)), likelihood_band.shape)
        band = likelihood_band + lower + sparse.triu(lower.T, 1, "csr")
        envelope = compute_envelope(band)
        self._panels: list[_Panel] = []
        # What the earlier panels subtract from the rows and columns that come next.
        update = np.zeros((0, 0))
        for start in range(0, len(envelope), _PANEL_SIZE):
            stop = min(start + _PANEL_SIZE, len(envelope))
            count = stop - start
            end = envelope[stop - 1]
            update = np.pad(update, (0, end - start - len(update)))
            rows = band[start:stop, start:end].toarray() - update[:count]
            root = compute_inverse_root(rows[:, :count])
            coupling = root.T @ rows[:, count:]
            update = update[count:, count:] + coupling.T @ coupling
            self._panels.append(_Panel(slice(start, stop), slice(stop, end), root, coupling))
        self.log_determinant = sum(_compute_log_determinant(panel.root) for panel in self._panels)

    def multiply(self, columns: Array) -> Array:
        for rows, coupled_rows, root, coupling in reversed(self._panels):
            columns[rows] = root @ (columns[rows] - coupling @ columns[coupled_rows])
        return columns

    def multiply_transposed(self, columns: Array) -> Array:
        for rows, coupled_rows, root, coupling in self._panels:
            columns[rows] = root.T @ columns[rows]
            columns[coupled_rows] -= coupling.T @ columns[rows]
        return columns


@dataclass(frozen=True)
class ArrowMatrix:
    """A symmetric matrix [[S, B], [Bᵀ, D]], where S is sparse."""

    # The coordinates of S, in its order, and those of D.
    leading_indices: Array
    border_indices: Array
    # S, as (block, row, column) or as a sparse band.
    leading: Any
    # B. Beside blocks it may be sparse, as eliminating them does not fill it in.
    border: Any
    corner: Array


class ArrowFactorization(Factorization):
    """No block of the prior's precision may lie partly in S and partly in D."""

    def __init__(self, matrix: ArrowMatrix, precision: Precision) -> None:
        self._matrix = matrix
        self.size = len(precision.diagonal)
        leading_prior, corner_prior = self._split_precision(precision)
        factor_type = BandedFactor if sparse.issparse(matrix.leading) else BlockDiagonalFactor
        self._leading: _LeadingFactor = factor_type(matrix.leading, leading_prior)
        self._border: Any = self._leading.multiply_transposed(matrix.border.copy())
        # BLAS forms the Gram matrix faster than a sparse product does.
        border = self._border if isinstance(self._border, np.ndarray) else self._border.toarray()
        schur_complement = matrix.corner - border.T @ border
        # The factorisation reads only the upper triangle.
        schur_complement[corner_prior.columns, corner_prior.rows] += corner_prior.values
        self._corner_root = compute_inverse_root(schur_complement)

    def _split_precision(self, precision: Precision) -> tuple[Triplets, Triplets]:
        positions = np.argsort(np.r_[self._matrix.leading_indices, self._matrix.border_indices])
        rows, columns, values = precision.triplets
        is_diagonal = rows == columns
        diagonal = precision.diagonal.copy()
        diagonal[rows[is_diagonal]] += values[is_diagonal]
        first, second = (np.r_[positions, positions[indices[~is_diagonal]]] for indices in (rows, columns))
        lower = Triplets(np.maximum(first, second), np.minimum(first, second), np.r_[diagonal, values[~is_diagonal]])
        leading_size = len(self._matrix.leading_indices)
        is_leading = lower.rows < leading_size
        corner = Triplets(*(part[~is_leading] for part in lower))
        return (
            Triplets(*(part[is_leading] for part in lower)),
            Triplets(corner.rows - leading_size, corner.columns - leading_size, corner.values),
        )

    def _split(self, vectors: Array) -> tuple[Array, Array]:
        columns = vectors.T
        return np.ascontiguousarray(columns[self._matrix.leading_indices]), columns[self._matrix.border_indices]

    def _join(self, leading: Array, border: Array) -> Array:
        columns = np.empty((self.size, *leading.shape[1:]))
        columns[self._matrix.leading_indices] = leading
        columns[self._matrix.border_indices] = border
        return columns.T

    def multiply_root(self, noise: Array) -> Array:
        leading, border = self._split(noise)
        border = self._corner_root @ border
        return self._join(self._leading.multiply(leading - self._border @ border), border)

    def multiply_root_transposed(self, vectors: Array) -> Array:
        leading, border = self._split(vectors)
        leading = self._leading.multiply_transposed(leading)
        return self._join(leading, self._corner_root.T @ (border - self._border.T @ leading))

    @property
    def log_determinant(self) -> float:
        return self._leading.log_determinant + _compute_log_determinant(self._corner_root)
