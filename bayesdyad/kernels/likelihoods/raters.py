"""Stages of a C function for parameters that each rater has. A stage's inputs start with one for each rater."""

from typing import NamedTuple

import numpy as np

from bayesdyad.kernels.likelihoods.ties import with_shifted_ties
from bayesdyad.kernels.runtime.native import open_tape
from bayesdyad.kernels.runtime.records import Floats, Indices, Integer, Links, Offsets, reader


class Scaling(NamedTuple):
    rater_count: Integer
    # Each entry's rater.
    raters: Indices


class TiesByRater(NamedTuple):
    rater_count: Integer
    # Each ranking's rater.
    raters: Indices
    offsets: Offsets
    links: Links
    weights: Floats
    tie_sizes: Offsets


_read_scaling = reader(Scaling)
_read_ties = reader(TiesByRater)


def scaling_stage(step: int, address: int, backward: bool) -> float:
    """Pass on the other extras as they are, and then the utilities times their raters' reliabilities."""
    tape = open_tape(step, address)
    count, raters = _read_scaling(tape.fields)
    factors = np.exp(tape.inputs[:count])
    others = len(tape.outputs) - len(raters)
    first = count + others
    if not backward:
        for i in range(others):
            tape.outputs[i] = tape.inputs[count + i]
        for i in range(len(raters)):
            tape.outputs[others + i] = factors[raters[i]] * tape.inputs[first + i]
        return 0.0
    for i in range(others):
        tape.by_inputs[count + i] += tape.by_outputs[i]
    for i in range(len(raters)):
        slope = tape.by_outputs[others + i]
        tape.by_inputs[first + i] += factors[raters[i]] * slope
        tape.by_inputs[raters[i]] += tape.outputs[others + i] * slope
    return 0.0


def ties_stage(step: int, address: int, backward: bool) -> float:
    """After the raters' shifts come log δ divided by each size of tie, and then the utilities."""
    if not backward:
        return 0.0
    tape = open_tape(step, address)
    count, raters, offsets, links, weights, tie_sizes = _read_ties(tape.fields)
    first = count + len(tie_sizes)
    log_delta = np.full(tie_sizes[-1] + 1, -np.inf)
    log_delta[1] = 0.0
    for number, size in enumerate(tie_sizes):
        log_delta[size] = size * tape.inputs[count + number]
    shifts = np.empty(len(raters))
    for r in range(len(raters)):
        shifts[r] = tape.inputs[raters[r]]
    logp, gradient, by_delta = with_shifted_ties(tape.inputs[first:], offsets, links, weights, log_delta, shifts)
    for number, size in enumerate(tie_sizes):
        by_size = 0.0
        for r in range(len(raters)):
            by_size += by_delta[r, size]
            tape.by_inputs[raters[r]] += by_delta[r, size]
        tape.by_inputs[count + number] += size * by_size
    for i in range(len(gradient)):
        tape.by_inputs[first + i] += gradient[i]
    total = 0.0
    for r in range(len(raters)):
        total += logp[r] * weights[r]
    return total
