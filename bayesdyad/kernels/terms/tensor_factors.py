"""A sum over factors of the product of several sides' vectors, as a stage of a C function."""

from typing import NamedTuple

import numpy as np
from numba import uint64

from bayesdyad._typing import Array
from bayesdyad.kernels.runtime.jit import kernel
from bayesdyad.kernels.runtime.native import open_tape
from bayesdyad.kernels.runtime.records import Floats, IndexMatrix, Indices, Offsets, reader


class Factors(NamedTuple):
    """The sides' tables are the diagonal blocks of one sparse matrix, whose product with the values gives vectors."""

    # That matrix, in compressed sparse rows.
    row_starts: Offsets
    columns: Indices
    elements: Floats
    # By (column of that matrix, factor): each value's index.
    indices: IndexMatrix
    # What is added to each row's vector.
    shifts: Floats
    # By (entry, side): the row.
    rows: IndexMatrix


_read_factors = reader(Factors)


@kernel
def _project(factors: Factors, values: Array) -> Array:
    vectors = np.empty((len(factors.shifts), factors.indices.shape[1]))
    for row in range(len(vectors)):
        for factor in range(vectors.shape[1]):
            total = factors.shifts[row]
            for k in range(factors.row_starts[row], factors.row_starts[row + 1]):
                total += factors.elements[k] * values[uint64(factors.indices[uint64(factors.columns[k]), factor])]
            vectors[row, factor] = total
    return vectors


@kernel
def _multiply_sides(factors: Factors, vectors: Array, entry: int, factor: int, omitted_side: int) -> float:
    product = 1.0
    for side in range(factors.rows.shape[1]):
        if side != omitted_side:
            product *= vectors[uint64(factors.rows[entry, side]), factor]
    return product


@kernel
def _add_gradient(factors: Factors, vectors: Array, grad_utility: Array, grad_values: Array) -> None:
    grad_vectors = np.zeros(vectors.shape)
    for entry in range(len(grad_utility)):
        for side in range(factors.rows.shape[1]):
            for factor in range(vectors.shape[1]):
                others = _multiply_sides(factors, vectors, entry, factor, side)
                grad_vectors[uint64(factors.rows[entry, side]), factor] += grad_utility[entry] * others
    for row in range(len(vectors)):
        for k in range(factors.row_starts[row], factors.row_starts[row + 1]):
            for factor in range(vectors.shape[1]):
                index = uint64(factors.indices[uint64(factors.columns[k]), factor])
                grad_values[index] += factors.elements[k] * grad_vectors[row, factor]


def stage(step: int, address: int, backward: bool) -> float:
    tape = open_tape(step, address)
    factors = _read_factors(tape.fields)
    vectors = _project(factors, tape.inputs)
    if backward:
        _add_gradient(factors, vectors, tape.by_outputs, tape.by_inputs)
        return 0.0
    for entry in range(len(tape.outputs)):
        for factor in range(vectors.shape[1]):
            tape.outputs[entry] += _multiply_sides(factors, vectors, entry, factor, -1)
    return 0.0
