"""A mixture's likelihood as stages of a C function: one for each class, and one that sums out the memberships.

A class's stage writes each ranking's log-probability, and after those the gradients that its backward pass weights.
"""

from typing import NamedTuple

import numpy as np

from bayesdyad._typing import Array
from bayesdyad.kernels.likelihoods import dispatch
from bayesdyad.kernels.likelihoods.best_worst import paired, sequential
from bayesdyad.kernels.likelihoods.dispatch import Observed
from bayesdyad.kernels.likelihoods.plackett_luce import strict
from bayesdyad.kernels.likelihoods.ties import with_ties
from bayesdyad.kernels.likelihoods.unordered import with_unordered
from bayesdyad.kernels.runtime.jit import kernel
from bayesdyad.kernels.runtime.native import StageFunction, Tape, open_tape
from bayesdyad.kernels.runtime.records import Floats, Indices, Integer, Matrix, reader


class Memberships(NamedTuple):
    class_count: Integer
    # For each ranking: its member, and how many times that member gave it.
    member_indices: Indices
    powers: Floats
    # For each member: how many it stands for, and its row of the shares' design matrix.
    counts: Floats
    design: Matrix


_read_observed = reader(Observed)
_read_memberships = reader(Memberships)


def count_class_outputs(observed: Observed) -> int:
    return len(observed.weights) * (1 + len(observed.tie_sizes)) + len(observed.links)


@kernel
def _gather_arguments(tape: Tape) -> tuple[Array, Array, Array, Array, Array]:
    observed = _read_observed(tape.fields)
    count = len(observed.tie_sizes)
    log_delta = np.full(observed.tie_sizes[-1] + 1 if count else 0, -np.inf)
    for index in range(count):
        log_delta[1] = 0.0
        log_delta[observed.tie_sizes[index]] = observed.tie_sizes[index] * tape.inputs[index]
    return tape.inputs[count:], observed.offsets, observed.links, observed.weights, log_delta


@kernel
def _store_results(tape: Tape, logp: Array, gradient: Array, grad_delta: Array) -> float:
    tie_sizes = _read_observed(tape.fields).tie_sizes
    for ranking in range(len(logp)):
        tape.outputs[ranking] = logp[ranking]
        for index, size in enumerate(tie_sizes):
            tape.outputs[len(gradient) + (1 + index) * len(logp) + ranking] = size * grad_delta[ranking, size]
    for entry in range(len(gradient)):
        tape.outputs[len(logp) + entry] = gradient[entry]
    return 0.0


@kernel
def _add_weighted_gradients(tape: Tape) -> float:
    observed = _read_observed(tape.fields)
    ranking_count, tie_count = len(observed.weights), len(observed.tie_sizes)
    for ranking in range(ranking_count):
        weight = tape.by_outputs[ranking]
        for index in range(tie_count):
            tape.by_inputs[index] += weight * tape.outputs[len(observed.links) + (1 + index) * ranking_count + ranking]
        for entry in range(observed.offsets[ranking], observed.offsets[ranking + 1]):
            tape.by_inputs[tie_count + entry] += weight * tape.outputs[ranking_count + entry]
    return 0.0


# A stage for each kernel, as numba cannot cache a function that takes another as its argument.
def _strict_stage(step: int, address: int, backward: bool) -> float:
    tape = open_tape(step, address)
    return _add_weighted_gradients(tape) if backward else _store_results(tape, *strict(*_gather_arguments(tape)))


def _unordered_stage(step: int, address: int, backward: bool) -> float:
    tape = open_tape(step, address)
    return (
        _add_weighted_gradients(tape) if backward else _store_results(tape, *with_unordered(*_gather_arguments(tape)))
    )


def _ties_stage(step: int, address: int, backward: bool) -> float:
    tape = open_tape(step, address)
    return _add_weighted_gradients(tape) if backward else _store_results(tape, *with_ties(*_gather_arguments(tape)))


def _sequential_stage(step: int, address: int, backward: bool) -> float:
    tape = open_tape(step, address)
    return _add_weighted_gradients(tape) if backward else _store_results(tape, *sequential(*_gather_arguments(tape)))


def _paired_stage(step: int, address: int, backward: bool) -> float:
    tape = open_tape(step, address)
    return _add_weighted_gradients(tape) if backward else _store_results(tape, *paired(*_gather_arguments(tape)))


# By the stage of the same likelihood in a model with one class.
CLASS_STAGES: dict[StageFunction, StageFunction] = {
    dispatch.STAGES["strict"]: _strict_stage,
    dispatch.STAGES["unordered"]: _unordered_stage,
    dispatch.STAGES["ties"]: _ties_stage,
    dispatch.STAGES["sequential"]: _sequential_stage,
    dispatch.STAGES["paired"]: _paired_stage,
}


@kernel
def _apply_softmax(logits: Array) -> float:
    """Replace logits by their probabilities, and return the log of their normalising constant."""
    maximum = -np.inf
    for logit in logits:
        maximum = max(maximum, logit)
    total = 0.0
    for index in range(len(logits)):
        logits[index] = np.exp(logits[index] - maximum)
        total += logits[index]
    for index in range(len(logits)):
        logits[index] /= total
    return maximum + np.log(total)


def membership_stage(step: int, address: int, backward: bool) -> float:
    """The inputs are the (covariate, class) coefficients of the shares' logits, and then each class's outputs."""
    if not backward:
        return 0.0
    tape = open_tape(step, address)
    class_count, member_indices, powers, counts, design = _read_memberships(tape.fields)
    coefficient_count = design.shape[1] * class_count
    stride = (len(tape.inputs) - coefficient_count) // class_count
    memberships = np.zeros((len(counts), class_count))
    for k in range(class_count):
        for ranking, member in enumerate(member_indices):
            memberships[member, k] += powers[ranking] * tape.inputs[coefficient_count + k * stride + ranking]
    shares = np.empty(class_count)
    total = 0.0
    for member in range(len(counts)):
        for k in range(class_count):
            shares[k] = 0.0
            for column in range(design.shape[1]):
                shares[k] += design[member, column] * tape.inputs[column * class_count + k]
            memberships[member, k] += shares[k]
        total += counts[member] * (_apply_softmax(memberships[member]) - _apply_softmax(shares))
        for k in range(class_count):
            for column in range(design.shape[1]):
                residual = counts[member] * (memberships[member, k] - shares[k])
                tape.by_inputs[column * class_count + k] += design[member, column] * residual
    for k in range(class_count):
        for ranking, member in enumerate(member_indices):
            weight = counts[member] * memberships[member, k] * powers[ranking]
            tape.by_inputs[coefficient_count + k * stride + ranking] += weight
    return total
