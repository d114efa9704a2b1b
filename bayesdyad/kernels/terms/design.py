"""The parts of a design matrix, times a vector of values and transposed."""

from typing import NamedTuple

import numpy as np
from numba import uint64

from bayesdyad._typing import Array
from bayesdyad.kernels.runtime.jit import kernel
from bayesdyad.kernels.runtime.native import open_tape
from bayesdyad.kernels.runtime.records import Floats, IndexMatrix, Indices, Matrix, Offsets, reader
from bayesdyad.kernels.terms.gather import add_products, right_gradient


class Product(NamedTuple):
    """An entry's utility is its left row × a matrix of coefficients × its right row."""

    left: Matrix
    # No rows stands for the identity.
    right: Matrix
    # By (right column, left column): each coefficient's place among the values, or −1 where it is zero.
    places: IndexMatrix
    # As `kernels.terms.gather` takes them.
    left_rows: Indices
    right_rows: Indices
    cells: Indices


class Compressed(NamedTuple):
    """A matrix in compressed sparse rows, and a constant to add to each row's product."""

    starts: Offsets
    columns: Indices
    numbers: Floats
    constant: Floats


_read_product = reader(Product)
_read_compressed = reader(Compressed)


@kernel
def add_product(product: Product, values: Array, utility: Array) -> None:
    places = product.places.ravel()
    flat = np.zeros(len(places))
    for i in range(len(places)):
        if places[i] >= 0:
            flat[i] = values[uint64(places[i])]
    right = flat.reshape(product.places.shape)
    if len(product.right):
        right = np.dot(product.right, right)
    add_products(utility, product.left, right, product.left_rows, product.right_rows, product.cells)


@kernel
def add_product_gradient(product: Product, by_entry: Array, by_values: Array) -> None:
    height = len(product.right) if len(product.right) else len(product.places)
    by_right = right_gradient(by_entry, product.left, height, product.left_rows, product.right_rows, product.cells)
    if len(product.right):
        by_right = np.dot(product.right.T, by_right)
    places = product.places.ravel()
    flat = by_right.ravel()
    for i in range(len(places)):
        if places[i] >= 0:
            by_values[uint64(places[i])] += flat[i]


def product_stage(step: int, address: int, backward: bool) -> float:
    tape = open_tape(step, address)
    product = _read_product(tape.fields)
    if backward:
        add_product_gradient(product, tape.by_outputs, tape.by_inputs)
    else:
        add_product(product, tape.inputs, tape.outputs)
    return 0.0


def compressed_stage(step: int, address: int, backward: bool) -> float:
    tape = open_tape(step, address)
    matrix = _read_compressed(tape.fields)
    for row in range(len(matrix.constant)):
        cells = range(matrix.starts[row], matrix.starts[row + 1])
        if backward:
            for cell in cells:
                tape.by_inputs[uint64(matrix.columns[cell])] += matrix.numbers[cell] * tape.by_outputs[row]
        else:
            total = matrix.constant[row]
            for cell in cells:
                total += matrix.numbers[cell] * tape.inputs[uint64(matrix.columns[cell])]
            tape.outputs[row] += total
    return 0.0
