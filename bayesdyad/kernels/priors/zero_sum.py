"""An orthonormal map between n − 1 free numbers and n numbers that sum to zero, in linear time."""

import math
from typing import NamedTuple

import numpy as np

from bayesdyad._typing import Array
from bayesdyad.kernels.runtime.jit import kernel
from bayesdyad.kernels.runtime.native import open_tape
from bayesdyad.kernels.runtime.records import Integer, reader


def extend(free: Array) -> Array:
    """Map the last axis to one more value, summing to zero, with lengths and angles kept."""
    size = free.shape[-1] + 1
    total = free.sum(axis=-1, keepdims=True)
    return np.concatenate([free - total / (math.sqrt(size) + size), -total / math.sqrt(size)], axis=-1)


def reduce(values: Array) -> Array:
    """Apply the adjoint of `extend`, which is also its inverse on values that sum to zero."""
    size, head = values.shape[-1], values[..., :-1]
    return head - (head.sum(axis=-1, keepdims=True) / (math.sqrt(size) + size) + values[..., -1:] / math.sqrt(size))


@kernel
def centre(values: Array, row_size: int) -> None:
    """Take each row's mean from it, in place. This is its own adjoint. A `row_size` of 0 leaves the values alone."""
    if row_size == 0:
        return
    for start in range(0, len(values), row_size):
        total = 0.0
        for i in range(start, start + row_size):
            total += values[i]
        for i in range(start, start + row_size):
            values[i] -= total / row_size


class Extension(NamedTuple):
    # The length of the rows that sum to zero, or 0 to copy the free numbers as they are.
    row_size: Integer


_read_extension = reader(Extension)


def stage(step: int, address: int, backward: bool) -> float:
    """Apply `extend` to each row, and going backward `reduce`."""
    tape = open_tape(step, address)
    size = _read_extension(tape.fields).row_size
    if size == 0:
        for i in range(len(tape.inputs)):
            if backward:
                tape.by_inputs[i] += tape.by_outputs[i]
            else:
                tape.outputs[i] = tape.inputs[i]
        return 0.0
    root = math.sqrt(size)
    for row in range(len(tape.outputs) // size):
        free = row * (size - 1)
        start = row * size
        last = start + size - 1
        total = 0.0
        for i in range(size - 1):
            total += tape.by_outputs[start + i] if backward else tape.inputs[free + i]
        shift = total / (root + size)
        if backward:
            shift += tape.by_outputs[last] / root
            for i in range(size - 1):
                tape.by_inputs[free + i] += tape.by_outputs[start + i] - shift
        else:
            for i in range(size - 1):
                tape.outputs[start + i] = tape.inputs[free + i] - shift
            tape.outputs[last] = -total / root
    return 0.0
