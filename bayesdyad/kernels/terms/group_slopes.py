"""Each entry's features times its group's slopes, where a group's entries are consecutive.

A row of a few features is too short to vectorise, so the entries of a group are taken `WIDTH` at a time.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import uint64

from bayesdyad._typing import Array
from bayesdyad.kernels.runtime.jit import kernel
from bayesdyad.kernels.runtime.native import open_tape
from bayesdyad.kernels.runtime.records import Floats, IndexMatrix, Offsets, Singles, reader, record
from bayesdyad.kernels.runtime.simd import WIDTH, interleave, lane_sum, load_doubles, repeated, store

# Features that overflow the cache are read at the speed of memory, so they are rounded to single precision.
_MAX_DOUBLE_BYTES = 2**22


class Chunks(NamedTuple):
    # Chunk c has the entries from offsets[c] to offsets[c + 1], and at most `WIDTH` of them.
    offsets: Offsets
    # By (chunk, feature, entry), padded with zeros. One of the two is empty.
    double_features: Floats
    single_features: Singles
    # By (chunk, feature): the slope's index among the values.
    indices: IndexMatrix


_read_chunks = reader(Chunks)


def find_offsets(group_codes: Array) -> Array:
    """Return the chunks' offsets: each run of equal codes, divided after every `WIDTH` entries."""
    entries = np.arange(len(group_codes))
    run_starts = np.maximum.accumulate(entries * (np.diff(group_codes, prepend=-1) != 0))
    return np.append(np.flatnonzero((entries - run_starts) % WIDTH == 0), len(entries))


def build_chunks(offsets: Array, features: Array, indices: Array) -> Chunks:
    padded = np.zeros((len(indices), WIDTH, features.shape[1]))
    padded[np.arange(WIDTH) < np.diff(offsets)[:, None]] = features
    values = interleave(padded.reshape(-1, features.shape[1]))
    doubles, singles = (values, []) if values.nbytes <= _MAX_DOUBLE_BYTES else ([], values)
    return record(Chunks, offsets=offsets, double_features=doubles, single_features=singles, indices=indices)


@kernel
def _load_features(chunks: Chunks, index: int) -> Any:
    if len(chunks.single_features):
        return load_doubles(chunks.single_features, index * WIDTH)
    return load_doubles(chunks.double_features, index * WIDTH)


@kernel
def add_utilities(chunks: Chunks, values: Array, utility: Array) -> None:
    chunk_count, width = chunks.indices.shape
    lanes = np.empty(WIDTH)
    for chunk in range(chunk_count):
        total = repeated(0.0)
        for j in range(width):
            total += values[uint64(chunks.indices[chunk, j])] * _load_features(chunks, chunk * width + j)
        store(lanes, 0, total)
        start = chunks.offsets[chunk]
        for lane in range(chunks.offsets[chunk + 1] - start):
            utility[uint64(start + lane)] += lanes[lane]


@kernel
def add_gradient(chunks: Chunks, grad_utility: Array, grad_values: Array) -> None:
    chunk_count, width = chunks.indices.shape
    tail = np.zeros(2 * WIDTH)
    tail_start = max(len(grad_utility) - WIDTH, 0)
    for entry in range(tail_start, len(grad_utility)):
        tail[entry - tail_start] = grad_utility[entry]
    for chunk in range(chunk_count):
        # The lanes past the chunk's end meet features of zero.
        start = chunks.offsets[chunk]
        weights = load_doubles(grad_utility, start) if start < tail_start else load_doubles(tail, start - tail_start)
        for j in range(width):
            products = weights * _load_features(chunks, chunk * width + j)
            grad_values[uint64(chunks.indices[chunk, j])] += lane_sum(products)


def stage(step: int, address: int, backward: bool) -> float:
    tape = open_tape(step, address)
    chunks = _read_chunks(tape.fields)
    if backward:
        add_gradient(chunks, tape.by_outputs, tape.by_inputs)
    else:
        add_utilities(chunks, tape.inputs, tape.outputs)
    return 0.0
