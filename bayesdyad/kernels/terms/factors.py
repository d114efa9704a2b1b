"""The dot product of two vectors that both have parameters, as a stage of a C function."""

from typing import Annotated, NamedTuple

import numpy as np
from numba import types, uint64

from bayesdyad._typing import Array
from bayesdyad.kernels.runtime.jit import kernel, reducing_kernel
from bayesdyad.kernels.runtime.native import open_tape
from bayesdyad.kernels.runtime.records import IndexMatrix, Indices, Matrix, reader

type Float32Matrix = Annotated[Array, types.Array(types.float32, 2, "C", readonly=True)]


class Side(NamedTuple):
    """An entry's vector is its row of a table × a matrix of values."""

    rows: Indices
    # At most one has rows. If neither has, the table is the identity.
    float64_table: Matrix
    float32_table: Float32Matrix
    # By (column of the table, factor): each value's index.
    indices: IndexMatrix


class Sides(NamedTuple):
    left: Side
    right: Side


_read_sides = reader(Sides)


@kernel
def _project(side: Side, values: Array) -> Array:
    matrix = np.empty(side.indices.shape)
    for column in range(len(matrix)):
        for factor in range(matrix.shape[1]):
            matrix[column, factor] = values[uint64(side.indices[column, factor])]
    if len(side.float32_table):
        return np.dot(side.float32_table, matrix.astype(np.float32)).astype(np.float64)
    return np.dot(side.float64_table, matrix) if len(side.float64_table) else matrix


@kernel
def _add_gradient(side: Side, other: Side, values: Array, grad_utility: Array, grad_values: Array) -> None:
    vectors = _project(other, values)
    rank = vectors.shape[1]
    gradient = np.zeros((len(side.float64_table) + len(side.float32_table) or len(side.indices), rank))
    for t in range(len(grad_utility)):
        row, other_row = uint64(side.rows[t]), uint64(other.rows[t])
        for factor in range(rank):
            gradient[row, factor] += grad_utility[t] * vectors[other_row, factor]
    if len(side.float32_table):
        gradient = np.dot(side.float32_table.T, gradient.astype(np.float32)).astype(np.float64)
    elif len(side.float64_table):
        gradient = np.dot(side.float64_table.T, gradient)
    for column in range(len(gradient)):
        for factor in range(rank):
            grad_values[uint64(side.indices[column, factor])] += gradient[column, factor]


@reducing_kernel
def _add_utilities(left: Side, right: Side, values: Array, utility: Array) -> None:
    left_vectors = _project(left, values)
    right_vectors = _project(right, values)
    for t in range(len(utility)):
        left_row, right_row = uint64(left.rows[t]), uint64(right.rows[t])
        total = 0.0
        for factor in range(left_vectors.shape[1]):
            total += left_vectors[left_row, factor] * right_vectors[right_row, factor]
        utility[t] += total


def stage(step: int, address: int, backward: bool) -> float:
    tape = open_tape(step, address)
    left, right = _read_sides(tape.fields)
    if backward:
        _add_gradient(left, right, tape.inputs, tape.by_outputs, tape.by_inputs)
        _add_gradient(right, left, tape.inputs, tape.by_outputs, tape.by_inputs)
    else:
        _add_utilities(left, right, tape.inputs, tape.outputs)
    return 0.0
