"""The utilities of a multi-layer perceptron, and their gradient in its weights.

The kernels work in the precision of the features. Python calls them in double precision. The stage of a C function uses
single precision, which is twice as fast: the rounding is a fixed function of the weights, so a sampler stays exact for
utilities that are off by about a millionth of the output weights. No activation is stored, as recomputing one in the
backward pass costs less than fetching it from memory.
"""

from typing import Annotated, NamedTuple

import numpy as np
from numba import types, uint64

from bayesdyad._typing import Array
from bayesdyad.kernels.runtime.jit import kernel
from bayesdyad.kernels.runtime.native import open_tape
from bayesdyad.kernels.runtime.records import Indices, Integer, Offsets, reader
from bayesdyad.kernels.runtime.simd import lane_sum, load, store
from bayesdyad.kernels.runtime.simd_exp import exp
from bayesdyad.kernels.terms.network_layers import (
    LARGEST_EXPONENT,
    TANH,
    Lanes,
    activate,
    add,
    add_outer,
    count_lanes,
    slope,
    tanh_of_product,
    times,
    zeros_like,
)

type Singles = Annotated[Array, types.Array(types.float32, 1, "C", readonly=True)]

# While the items' rows are within this, a context's row that had to be clipped saturates the unit anyway.
_LARGEST_ITEM_ROW = LARGEST_EXPONENT / 2 - 10


class Source(NamedTuple):
    """The features of one side, and where their weights are. A side without features has a width of 0."""

    # Row after row. C reads singles; from Python they may be doubles.
    features: Singles
    width: Integer
    start: Integer


class Layers(NamedTuple):
    """Weights lie end to end, each row padded to whole groups of lanes. A start counts in such groups."""

    activation: Integer
    # Each weight's index among the values, or −1 for padding.
    indices: Indices
    context: Source
    item: Source
    dyad: Source
    # The items' own rows, or −1.
    id_start: Integer
    item_count: Integer
    # For each hidden layer: its units, its groups of them, and the start of its bias, which its matrix follows.
    units: Offsets
    groups: Offsets
    bias_starts: Offsets
    output_start: Integer
    # The entries in order of context, with each one's item, and where each context's begin.
    entries: Indices
    items: Indices
    offsets: Offsets


_read_layers = reader(Layers)


@kernel
def _row(source: Source, row: int, weights: Array, group: int, groups: int) -> Lanes:
    return times(source.features, row * source.width, source.width, weights, source.start + group, groups)


@kernel
def _pull_row(source: Source, row: int, grad_weights: Array, group: int, groups: int, grad_row: Lanes) -> None:
    add_outer(source.features, row * source.width, source.width, grad_weights, source.start + group, groups, grad_row)


@kernel
def _item_rows(layers: Layers, weights: Array) -> Array:
    """Return what each item adds to the first layer, with the bias."""
    groups = layers.groups[0]
    rows = np.empty(layers.item_count * groups * count_lanes(weights), weights.dtype)
    for item in range(layers.item_count):
        for group in range(groups):
            row = load(weights, layers.bias_starts[0] + group) + _row(layers.item, item, weights, group, groups)
            if layers.id_start >= 0:
                row += load(weights, layers.id_start + item * groups + group)
            store(rows, item * groups + group, row)
    return rows


@kernel
def _pull_item_rows(layers: Layers, grad_rows: Array, grad_weights: Array) -> None:
    groups = layers.groups[0]
    for item in range(layers.item_count):
        for group in range(groups):
            grad_row = load(grad_rows, item * groups + group)
            add(grad_weights, layers.bias_starts[0] + group, grad_row)
            _pull_row(layers.item, item, grad_weights, group, groups, grad_row)
            if layers.id_start >= 0:
                add(grad_weights, layers.id_start + item * groups + group, grad_row)


@kernel
def _is_separable(layers: Layers, item_rows: Array) -> bool:
    """Whether tanh(x + y) = 1 − 2 / (exp(2x) exp(2y) + 1) applies, which takes one exponential per context and item."""
    too_large = 0
    for i in range(len(item_rows)):
        too_large += abs(item_rows[i]) > _LARGEST_ITEM_ROW
    return layers.activation == TANH and len(layers.groups) == 1 and layers.dyad.width == 0 and too_large == 0


@kernel
def _exponentiate(rows: Array) -> None:
    for group in range(len(rows) // count_lanes(rows)):
        store(rows, group, exp(2.0 * load(rows, group), LARGEST_EXPONENT))


@kernel
def _separable_forward(layers: Layers, weights: Array, of_items: Array, utility: Array) -> None:
    groups = layers.groups[0]
    for group in range(groups):
        output = load(weights, layers.output_start + group)
        for context in range(len(layers.offsets) - 1):
            row = _row(layers.context, context, weights, group, groups)
            of_context = exp(row + row, LARGEST_EXPONENT)
            for t in range(layers.offsets[context], layers.offsets[context + 1]):
                hidden = tanh_of_product(of_context, load(of_items, layers.items[uint64(t)] * groups + group))
                utility[uint64(layers.entries[uint64(t)])] += lane_sum(hidden * output)


@kernel
def _separable_backward(
    layers: Layers, weights: Array, of_items: Array, grad_utility: Array, grad_item_rows: Array, grad_weights: Array
) -> None:
    groups = layers.groups[0]
    for group in range(groups):
        output = load(weights, layers.output_start + group)
        grad_output = zeros_like(weights)
        for context in range(len(layers.offsets) - 1):
            row = _row(layers.context, context, weights, group, groups)
            of_context = exp(row + row, LARGEST_EXPONENT)
            grad_row = zeros_like(weights)
            for t in range(layers.offsets[context], layers.offsets[context + 1]):
                item = layers.items[uint64(t)] * groups + group
                pull = grad_utility[uint64(layers.entries[uint64(t)])]
                hidden = tanh_of_product(of_context, load(of_items, item))
                weighted = pull * hidden
                grad_output += weighted
                # The output weights are the same for every entry, so they multiply the sums.
                inner = pull - weighted * hidden
                grad_row += inner
                add(grad_item_rows, item, inner)
            _pull_row(layers.context, context, grad_weights, group, groups, grad_row * output)
        store(grad_weights, layers.output_start + group, grad_output)
        for item in range(group, layers.item_count * groups, groups):
            store(grad_item_rows, item, load(grad_item_rows, item) * output)


@kernel
def _deeper_forward(layers: Layers, weights: Array, hidden: Array) -> int:
    """Fill in the layers after the first, which lie end to end. Return the start of the last."""
    below = 0
    for depth in range(1, len(layers.groups)):
        groups = layers.groups[depth]
        own = below + layers.groups[depth - 1]
        for group in range(groups):
            bias = layers.bias_starts[depth] + group
            total = times(hidden, below * count_lanes(weights), layers.units[depth - 1], weights, bias + groups, groups)
            store(hidden, own + group, activate(layers.activation, total + load(weights, bias)))
        below = own
    return below


@kernel
def _deeper_backward(
    layers: Layers, weights: Array, hidden: Array, own: int, grad_hidden: Array, grad_weights: Array
) -> None:
    """Carry the gradient in the last layer's outputs, which start at `own`, down to the first's."""
    for depth in range(len(layers.groups) - 1, 0, -1):
        groups = layers.groups[depth]
        below = own - layers.groups[depth - 1]
        for group in range(below, own):
            store(grad_hidden, group, zeros_like(weights))
        for group in range(groups):
            bias = layers.bias_starts[depth] + group
            inner = load(grad_hidden, own + group) * slope(layers.activation, load(hidden, own + group))
            add(grad_weights, bias, inner)
            add_outer(
                hidden,
                below * count_lanes(weights),
                layers.units[depth - 1],
                grad_weights,
                bias + groups,
                groups,
                inner,
            )
            for unit in range(layers.units[depth - 1]):
                grad_unit = lane_sum(inner * load(weights, bias + (1 + unit) * groups))
                grad_hidden[uint64(below * count_lanes(weights) + unit)] += grad_unit
        own = below


@kernel
def _entry_by_entry(
    layers: Layers, weights: Array, item_rows: Array, numbers: Array, grad_item_rows: Array, grad_weights: Array
) -> None:
    """Add any network's utilities to `numbers`. If `grad_weights` is not empty, `numbers` is their gradient."""
    groups = layers.groups[0]
    hidden = np.empty(layers.groups.sum() * count_lanes(weights), weights.dtype)
    grad_hidden = np.empty(len(hidden), weights.dtype)
    context_row = np.empty(len(hidden), weights.dtype)
    grad_context_row = np.empty(len(hidden), weights.dtype)
    for context in range(len(layers.offsets) - 1):
        for group in range(groups):
            store(context_row, group, _row(layers.context, context, weights, group, groups))
            store(grad_context_row, group, zeros_like(weights))
        for t in range(layers.offsets[context], layers.offsets[context + 1]):
            entry = int(layers.entries[t])
            item = layers.items[t] * groups
            for group in range(groups):
                total = load(context_row, group) + load(item_rows, item + group)
                total += _row(layers.dyad, entry, weights, group, groups)
                store(hidden, group, activate(layers.activation, total))
            last = _deeper_forward(layers, weights, hidden)
            if len(grad_weights) == 0:
                for group in range(layers.groups[-1]):
                    numbers[entry] += lane_sum(load(hidden, last + group) * load(weights, layers.output_start + group))
                continue
            for group in range(layers.groups[-1]):
                add(grad_weights, layers.output_start + group, numbers[entry] * load(hidden, last + group))
                store(grad_hidden, last + group, numbers[entry] * load(weights, layers.output_start + group))
            _deeper_backward(layers, weights, hidden, last, grad_hidden, grad_weights)
            for group in range(groups):
                inner = load(grad_hidden, group) * slope(layers.activation, load(hidden, group))
                add(grad_context_row, group, inner)
                add(grad_item_rows, item + group, inner)
                _pull_row(layers.dyad, entry, grad_weights, group, groups, inner)
        for group in range(groups if len(grad_weights) else 0):
            _pull_row(layers.context, context, grad_weights, group, groups, load(grad_context_row, group))


@kernel
def _gather_weights(layers: Layers, values: Array) -> Array:
    weights = np.zeros(len(layers.indices), layers.context.features.dtype)
    for i in range(len(weights)):
        if layers.indices[i] >= 0:
            weights[i] = values[uint64(layers.indices[i])]
    return weights


# No arithmetic on lanes in the next three functions: having inlined it, numba would drop their writes as dead code.
@kernel
def add_utilities(layers: Layers, values: Array, utility: Array) -> None:
    weights = _gather_weights(layers, values)
    item_rows = _item_rows(layers, weights)
    if _is_separable(layers, item_rows):
        _exponentiate(item_rows)
        _separable_forward(layers, weights, item_rows, utility)
    else:
        _entry_by_entry(layers, weights, item_rows, utility, weights[:0], weights[:0])


@kernel
def add_gradient(layers: Layers, values: Array, grad_utility: Array, grad_values: Array) -> None:
    weights = _gather_weights(layers, values)
    item_rows = _item_rows(layers, weights)
    grad_weights = np.zeros_like(weights)
    grad_item_rows = np.zeros_like(item_rows)
    if _is_separable(layers, item_rows):
        _exponentiate(item_rows)
        _separable_backward(layers, weights, item_rows, grad_utility, grad_item_rows, grad_weights)
    else:
        _entry_by_entry(layers, weights, item_rows, grad_utility, grad_item_rows, grad_weights)
    _pull_item_rows(layers, grad_item_rows, grad_weights)
    for i in range(len(weights)):
        if layers.indices[i] >= 0:
            grad_values[uint64(layers.indices[i])] += grad_weights[i]


def stage(step: int, address: int, backward: bool) -> float:
    tape = open_tape(step, address)
    layers = _read_layers(tape.fields)
    if backward:
        add_gradient(layers, tape.inputs, tape.by_outputs, tape.by_inputs)
    else:
        add_utilities(layers, tape.inputs, tape.outputs)
    return 0.0
