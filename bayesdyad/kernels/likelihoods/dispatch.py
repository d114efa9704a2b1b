"""The likelihood kernels by name, and each as the last stage of a C function.

Such a stage's inputs are the family's own parameters and then the utilities. It does all its work going backward.
"""

from typing import NamedTuple

import numpy as np

from bayesdyad._typing import Array
from bayesdyad.kernels.likelihoods.best_worst import paired, sequential
from bayesdyad.kernels.likelihoods.plackett_luce import strict
from bayesdyad.kernels.likelihoods.ties import with_ties
from bayesdyad.kernels.likelihoods.unordered import with_unordered
from bayesdyad.kernels.runtime.jit import reducing_kernel
from bayesdyad.kernels.runtime.native import open_tape
from bayesdyad.kernels.runtime.records import Floats, Links, Offsets, reader


class Observed(NamedTuple):
    offsets: Offsets
    links: Links
    weights: Floats
    # Each has one parameter, log δ divided by the size. They ascend.
    tie_sizes: Offsets


_read_observed = reader(Observed)


@reducing_kernel
def _add_up(logp: Array, weights: Array, gradient: Array, by_entry: Array) -> float:
    for i in range(len(gradient)):
        by_entry[i] += gradient[i]
    total = 0.0
    for i in range(len(logp)):
        total += logp[i] * weights[i]
    return total


def _strict_stage(step: int, address: int, backward: bool) -> float:
    if not backward:
        return 0.0
    tape = open_tape(step, address)
    seen = _read_observed(tape.fields)
    logp, gradient, _ = strict(tape.inputs, seen.offsets, seen.links, seen.weights, tape.outputs)
    return _add_up(logp, seen.weights, gradient, tape.by_inputs)


def _unordered_stage(step: int, address: int, backward: bool) -> float:
    if not backward:
        return 0.0
    tape = open_tape(step, address)
    seen = _read_observed(tape.fields)
    logp, gradient, _ = with_unordered(tape.inputs, seen.offsets, seen.links, seen.weights, tape.outputs)
    return _add_up(logp, seen.weights, gradient, tape.by_inputs)


def _sequential_stage(step: int, address: int, backward: bool) -> float:
    if not backward:
        return 0.0
    tape = open_tape(step, address)
    seen = _read_observed(tape.fields)
    logp, gradient, _ = sequential(tape.inputs, seen.offsets, seen.links, seen.weights, tape.outputs)
    return _add_up(logp, seen.weights, gradient, tape.by_inputs)


def _paired_stage(step: int, address: int, backward: bool) -> float:
    if not backward:
        return 0.0
    tape = open_tape(step, address)
    seen = _read_observed(tape.fields)
    logp, gradient, _ = paired(tape.inputs, seen.offsets, seen.links, seen.weights, tape.outputs)
    return _add_up(logp, seen.weights, gradient, tape.by_inputs)


def _ties_stage(step: int, address: int, backward: bool) -> float:
    if not backward:
        return 0.0
    tape = open_tape(step, address)
    seen = _read_observed(tape.fields)
    count = len(seen.tie_sizes)
    log_delta = np.full(seen.tie_sizes[-1] + 1, -np.inf)
    log_delta[1] = 0.0
    for number, size in enumerate(seen.tie_sizes):
        log_delta[size] = size * tape.inputs[number]
    logp, gradient, by_delta = with_ties(tape.inputs[count:], seen.offsets, seen.links, seen.weights, log_delta)
    for number, size in enumerate(seen.tie_sizes):
        total = 0.0
        for ranking in range(len(logp)):
            total += by_delta[ranking, size]
        tape.by_inputs[number] += size * total
    return _add_up(logp, seen.weights, gradient, tape.by_inputs[count:])


LIKELIHOODS = {
    "strict": strict,
    "unordered": with_unordered,
    "ties": with_ties,
    "sequential": sequential,
    "paired": paired,
}
STAGES = {
    "strict": _strict_stage,
    "unordered": _unordered_stage,
    "ties": _ties_stage,
    "sequential": _sequential_stage,
    "paired": _paired_stage,
}
