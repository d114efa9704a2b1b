"""The utility (left row × A) · (right row × Bᵀ) of two thin matrices A and B, which never forms A × B."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesdyad._typing import Array, Share, Tensor
from bayesdyad.kernels.runtime.native import Stage
from bayesdyad.kernels.runtime.records import record
from bayesdyad.kernels.terms import factors
from bayesdyad.terms.base import Linearization
from bayesdyad.terms.design import Rows
from bayesdyad.terms.pairing import Pairing

# OpenBLAS copies both operands of a product with over a million multiplications, which takes a third of the time here.
_CHUNK_MULTIPLICATIONS = 900_000


def _list_chunks(table: Array, rank: int) -> list[slice]:
    row_count = max(_CHUNK_MULTIPLICATIONS // (table.shape[1] * rank), 1)
    return [slice(start, start + row_count) for start in range(0, len(table), row_count)]


def _multiply(table: Array | int, matrix: Array) -> Array:
    """Return table × matrix in the table's precision, as NumPy would otherwise copy a float32 table."""
    if isinstance(table, int):
        return matrix
    product = np.zeros((len(table), matrix.shape[1]))
    matrix = np.ascontiguousarray(matrix, table.dtype)
    for chunk in _list_chunks(table, matrix.shape[1]) if matrix.any() else ():
        product[chunk] = table[chunk] @ matrix
    return product


def _multiply_transposed(table: Array | int, matrix: Array) -> Array:
    """Return tableᵀ × matrix."""
    if isinstance(table, int):
        return matrix
    product = np.zeros((matrix.shape[1], table.shape[1]), table.dtype)
    matrix = matrix.astype(table.dtype, copy=False)
    for chunk in _list_chunks(table, matrix.shape[1]) if matrix.any() else ():
        product += matrix[chunk].T @ table[chunk]
    return product.T.astype(float)


@dataclass(frozen=True, eq=False)
class FactorProduct:
    """The rows that fixed dyads select. A is (left column, factor), and B is (factor, right column)."""

    left: Rows
    right: Rows

    @cached_property
    def _pairing(self) -> Pairing:
        return Pairing.of(self.left.codes, self.right.codes, (self.left.shape[0], self.right.shape[0]))

    def _project(self, values: Sequence[Array]) -> tuple[Array, Array]:
        return _multiply(self.left.table, values[0]), _multiply(self.right.table, values[1].T)

    def linearize(self, values: Sequence[Array]) -> Linearization:
        pairing = self._pairing
        left, right = self._project(values)

        def pullback(grad_utility: Array) -> list[Array]:
            return [
                _multiply_transposed(self.left.table, pairing.left_gradient(grad_utility, right)),
                _multiply_transposed(self.right.table, pairing.right_gradient(grad_utility, left)).T,
            ]

        def pushforward(direction: Sequence[Array]) -> Array:
            left_change, right_change = self._project(direction)
            return pairing.products(left_change, right, pairing.products(left, right_change))

        return Linearization(pairing.products(left, right), pullback, pushforward)

    def build_stage(self, indices: Sequence[Array]) -> Stage:
        """Take the indices of A and B among the flat values."""
        sides = record(
            factors.Sides, left=_pack_side(self.left, indices[0]), right=_pack_side(self.right, indices[1].T)
        )
        return Stage(factors.stage, sides)

    def build_graph(self, values: Sequence[Tensor], share: Share) -> Tensor:
        left, right = (
            matrix if isinstance(rows.table, int) else share(name, rows.table) @ matrix
            for name, rows, matrix in (("left", self.left, values[0]), ("right", self.right, values[1].T))
        )
        return self._pairing.symbolic(left, right, share)


def _pack_side(rows: Rows, indices: Array) -> factors.Side:
    tables = dict.fromkeys(("float64_table", "float32_table"), np.zeros((0, 0)))
    if not isinstance(rows.table, int):
        tables[f"{rows.table.dtype}_table"] = rows.table
    return record(factors.Side, rows=rows.codes, indices=indices, **tables)
