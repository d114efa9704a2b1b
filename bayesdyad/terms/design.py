"""A linear term's map from its values to the utilities, stated once.

Utilities, gradients, Hessians, the PyTensor graph and the C function all derive from a `Design`.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from bayesdyad._typing import Array, Share, Tensor
from bayesdyad.errors import ModelError
from bayesdyad.kernels.runtime.native import Stage
from bayesdyad.kernels.runtime.records import record
from bayesdyad.kernels.terms import design as kernels
from bayesdyad.kernels.terms import group_slopes, lookup
from bayesdyad.terms.pairing import Pairing, as_writable

# A matrix is kept dense up to this many cells, or while a twelfth of them are filled: BLAS is that much faster.
_SMALL = 2**17
_BLAS_ADVANTAGE = 12
# `_GroupSlopes` copies the features for each entry, and pads each run.
_MAX_GROUP_SLOPE_COUNT = 24
_MIN_CHUNK_SIZE = 8
_IDENTITY = np.zeros((0, 0))


class Rows(NamedTuple):
    """For each entry, a row of a table.

    Attributes
    ----------
    codes : ndarray
        Each entry's row, such as ``data.item_codes``.
    table : ndarray or int
        A number stands for the identity of that size, which gives each code a value of its own.

    Examples
    --------
    >>> import bayesdyad as bd, numpy as np
    >>> bd.terms.Design.of(bd.terms.Rows(np.array([2, 0]), 3)).times(np.array([10.0, 20.0, 30.0]))
    array([30., 10.])
    """

    codes: Any
    table: Array | int

    @property
    def shape(self) -> tuple[int, int]:
        """The table's rows and columns."""
        return (self.table, self.table) if isinstance(self.table, int) else self.table.shape


_CONSTANT = Rows(None, np.ones((1, 1)))


def _check_codes(rows: Rows, entries: int) -> None:
    """The kernels do not check their indices."""
    if rows.codes is None:
        return
    if len(rows.codes) != entries:
        raise ModelError(f"Rows needs a code for each of the {entries:,} entries, and has {len(rows.codes):,}.")
    if entries and (rows.codes.min() < 0 or rows.codes.max() >= rows.shape[0]):
        raise ModelError(
            f"Rows has codes from {rows.codes.min()} to {rows.codes.max()}, for a table of {rows.shape[0]:,} rows."
        )


@dataclass(frozen=True, eq=False)
class _Product:
    """A left row × coefficients × a right row. Only the right table may be an identity."""

    left: Rows
    right: Rows
    # By (left column, right column): each coefficient's place among the values, or −1 where it is zero.
    places: Array

    @cached_property
    def _pairing(self) -> Pairing:
        return Pairing.of(self.left.codes, self.right.codes, (self.left.shape[0], self.right.shape[0]))

    @cached_property
    def _record(self) -> kernels.Product:
        left_rows, right_rows, cells = self._pairing.index
        return record(
            kernels.Product,
            left=self.left.table,
            right=_IDENTITY if isinstance(self.right.table, int) else self.right.table,
            places=self.places.T,
            left_rows=left_rows,
            right_rows=right_rows,
            cells=cells,
        )

    @property
    def filled(self) -> int:
        return len(self.places) if isinstance(self.right.table, int) else int((self.places >= 0).sum())

    def moved(self, places: Array) -> Self:
        return replace(self, places=np.append(places, -1)[self.places])

    def add(self, values: Array, utility: Array) -> None:
        kernels.add_product(self._record, values, utility)

    def add_gradient(self, grad_utility: Array, grad_values: Array) -> None:
        kernels.add_product_gradient(self._record, grad_utility, grad_values)

    def stage(self) -> Stage:
        return Stage(kernels.product_stage, self._record)

    def symbolic(self, padded: Tensor, share: Share) -> Tensor:
        right = padded[share("places", self.places.T)]
        if not isinstance(self.right.table, int):
            right = share("right", self.right.table) @ right
        return self._pairing.symbolic(share("left", np.asarray(self.left.table)), right, share)

    def matrix(self, entries: int, width: int) -> Any:
        def codes(side: Rows) -> Array:
            return np.zeros(entries, int) if side.codes is None else side.codes

        def rows(side: Rows) -> Array:
            return np.asarray(side.table)[codes(side)]

        if isinstance(self.right.table, int):
            numbers = rows(self.left)
            columns = self.places.T[codes(self.right)]
        else:
            left_columns, right_columns = np.nonzero(self.places >= 0)
            numbers = rows(self.left)[:, left_columns] * rows(self.right)[:, right_columns]
            columns = np.tile(self.places[left_columns, right_columns], (entries, 1))
        if (self.places < 0).any():
            numbers = numbers * (columns >= 0)
            columns = np.maximum(columns, 0)
        starts = np.arange(entries + 1) * numbers.shape[1]
        return sparse.csr_array((numbers.ravel(), columns.ravel(), starts), (entries, width))


@dataclass(frozen=True, eq=False)
class _Lookup(_Product):
    """A constant left row and an identity on the right, so that each entry takes one value."""

    @cached_property
    def _lookup(self) -> lookup.Lookup:
        return record(lookup.Lookup, indices=self.places[0, self.right.codes])

    def add(self, values: Array, utility: Array) -> None:
        lookup.add_values(self._lookup.indices, values, utility)

    def add_gradient(self, grad_utility: Array, grad_values: Array) -> None:
        lookup.add_gradient(self._lookup.indices, grad_utility, grad_values)

    def stage(self) -> Stage:
        return Stage(lookup.stage, self._lookup)


@dataclass(frozen=True, eq=False)
class _Sparse:
    rows: Any
    places: Array

    @property
    def filled(self) -> int:
        return math.ceil(self.rows.nnz / max(self.rows.shape[0], 1))

    def moved(self, places: Array) -> Self:
        return replace(self, places=places[self.places])

    def add(self, values: Array, utility: Array) -> None:
        utility += self.rows @ values[self.places]

    def add_gradient(self, grad_utility: Array, grad_values: Array) -> None:
        grad_values += np.bincount(self.places, self.rows.T @ grad_utility, len(grad_values))

    def stage(self) -> Stage:
        return build_sparse_stage(self.matrix(self.rows.shape[0], self.places.max() + 1), np.zeros(self.rows.shape[0]))

    def symbolic(self, padded: Tensor, share: Share) -> Tensor:
        import pytensor.tensor as pt

        cells = self.rows.tocoo()
        products = share("numbers", cells.data) * padded[share("columns", self.places[cells.col])]
        return pt.inc_subtensor(share("zeros", np.zeros(cells.shape[0]))[share("rows", cells.row)], products)

    def matrix(self, entries: int, width: int) -> Any:
        return sparse.csr_array((self.rows.data, self.places[self.rows.indices], self.rows.indptr), (entries, width))


@dataclass(frozen=True, eq=False)
class _GroupSlopes(_Product):
    """A few features on the left, and on the right an identity whose codes come in long runs."""

    offsets: Array

    @classmethod
    def specialize(cls, product: _Product) -> _Product:
        """Return the same product by this kernel, where that is faster."""
        left, right = product.left, product.right
        is_narrow = not isinstance(left.table, int) and 1 < left.shape[1] <= _MAX_GROUP_SLOPE_COUNT
        if not (is_narrow and isinstance(right.table, int)) or left.codes is None or right.codes is None:
            return product
        offsets = group_slopes.find_offsets(right.codes)
        is_faster = len(right.codes) > _MIN_CHUNK_SIZE * len(offsets) and (product.places >= 0).all()
        return cls(left, right, product.places, offsets) if is_faster else product

    @cached_property
    def _chunks(self) -> group_slopes.Chunks:
        indices = self.places.T[self.right.codes[self.offsets[:-1]]]
        return group_slopes.build_chunks(self.offsets, np.asarray(self.left.table)[self.left.codes], indices)

    def add(self, values: Array, utility: Array) -> None:
        group_slopes.add_utilities(self._chunks, values, utility)

    def add_gradient(self, grad_utility: Array, grad_values: Array) -> None:
        group_slopes.add_gradient(self._chunks, np.ascontiguousarray(grad_utility), grad_values)

    def stage(self) -> Stage:
        return Stage(group_slopes.stage, self._chunks)


def build_sparse_stage(matrix: Any, constant: Array) -> Stage:
    fields = {"starts": matrix.indptr, "columns": matrix.indices, "numbers": matrix.data, "constant": constant}
    return Stage(kernels.compressed_stage, record(kernels.Compressed, **fields))


@dataclass(frozen=True, eq=False)
class Design:
    """A design matrix in factored or sparse form: a row for each entry, and a column for each of a term's values.

    The values are those of the term's blocks, flattened and laid end to end. Build one with `of`, `from_matrix` or
    `fixed`, and add them where a term has several parts.

    Attributes
    ----------
    entries : int
    parts : tuple
    offset : ndarray or None
        What is added to the utilities whatever the values are.

    Examples
    --------
    >>> import bayesdyad as bd, numpy as np
    >>> person, price = bd.terms.Rows(np.array([0, 0, 1]), 2), bd.terms.Rows(np.arange(3), np.array([[1.0], [2], [3]]))
    >>> bd.terms.Design.of(person, price).times(np.array([-1.0, -10.0]))
    array([ -1.,  -2., -30.])
    """

    entries: int
    parts: tuple[_Product | _Sparse, ...] = ()
    offset: Array | None = None

    @classmethod
    def of(cls, left: Rows, right: Rows | None = None, places: Array | None = None) -> Self:
        """Return the design whose row is the Kronecker product of a left row and a right row. It is never formed.

        `places` says, by left column and right column, which value each coefficient is; −1 makes it zero. By default
        the values are that matrix, row by row.
        """
        entries = len(left.codes)
        right = right or Rows(None, 1)
        _check_codes(left, entries)
        _check_codes(right, entries)
        shape = (left.shape[1], right.shape[1])
        places = np.reshape(np.arange(math.prod(shape)) if places is None else places, shape)
        if isinstance(left.table, int) and isinstance(right.table, int):
            codes = left.codes if right.codes is None else left.codes * right.table + right.codes
            product: _Product = _Lookup(_CONSTANT, Rows(codes, places.size), places.reshape(1, -1))
        elif isinstance(left.table, int):
            product = _GroupSlopes.specialize(_Product(right, left, places.T))
        else:
            product = _Product(left, right, places)
        return cls(entries, (product,))

    @classmethod
    def from_matrix(cls, matrix: Any) -> Self:
        """Return the design of a SciPy sparse array."""
        rows = sparse.csr_array(matrix, dtype=float)
        return cls(rows.shape[0], (_Sparse(rows, np.arange(rows.shape[1])),))

    @classmethod
    def fixed(cls, offset: Array) -> Self:
        """Return the design of utilities that have no parameter."""
        return cls(len(offset), offset=offset)

    def __add__(self, other: Design) -> Design:
        if other.entries != self.entries:
            raise ModelError(f"A design needs a row for each of the {self.entries:,} entries, not {other.entries:,}.")
        offsets = [offset for offset in (self.offset, other.offset) if offset is not None]
        return Design(self.entries, self.parts + other.parts, np.sum(offsets, axis=0) if offsets else None)

    def moved(self, places: Array) -> Self:
        """Return the same design on other values, among which value j is at ``places[j]``."""
        return replace(self, parts=tuple(part.moved(places) for part in self.parts))

    @property
    def filled(self) -> int:
        """How many numbers of a row may not be zero."""
        return sum(part.filled for part in self.parts)

    def times(self, values: Array) -> Array:
        """Return the product with flat values, which leaves out the offset."""
        utility = np.zeros(self.entries)
        values = as_writable(values)
        for part in self.parts:
            part.add(values, utility)
        return utility

    def utility(self, values: Array) -> Array:
        """Return the utilities at flat values."""
        utility = self.times(values)
        if self.offset is not None:
            utility += self.offset
        return utility

    def gradient(self, grad_utility: Array, width: int) -> Array:
        """Return the transpose's product with a number for each entry."""
        grad_values = np.zeros(width)
        for part in self.parts:
            part.add_gradient(grad_utility, grad_values)
        return grad_values

    def matrix(self, width: int) -> Any:
        """Return the matrix itself, without the offset: an array, or a sparse array where that is faster."""
        first, *others = [part.matrix(self.entries, width) for part in self.parts] or [
            sparse.csr_array((self.entries, width))
        ]
        if self.entries * width > max(_SMALL, _BLAS_ADVANTAGE * self.entries * self.filled):
            return sum(others, first)
        matrix = first.toarray()
        for other in others:
            matrix += other.toarray()
        return matrix

    def symbolic(self, values: Sequence[Tensor], share: Share) -> Tensor:
        """Return the utilities as a PyTensor graph of the blocks' values."""
        import pytensor.tensor as pt

        # The last element is the zero that a place of −1 picks.
        padded = pt.concatenate([*(value.ravel() for value in values), np.zeros(1)])
        terms = [part.symbolic(padded, partial(_numbered, share, number)) for number, part in enumerate(self.parts)]
        if self.offset is not None:
            terms.append(share("offset", self.offset))
        return sum(terms[1:], terms[0])

    def stages(self) -> list[Stage]:
        """Return the stages of a C function that add the utilities."""
        stages = [part.stage() for part in self.parts]
        if self.offset is not None:
            stages.append(build_sparse_stage(sparse.csr_array((self.entries, 1)), self.offset))
        return stages


def _numbered(share: Share, number: int, name: str, array: Array) -> Tensor:
    return share(f"{name}_{number}", array)
