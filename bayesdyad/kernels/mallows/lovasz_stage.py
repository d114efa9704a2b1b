"""The Lovász-Mallows likelihood as the last stage of a C function. Its inputs are any log drops, then the utilities."""

import math
from typing import NamedTuple

import numpy as np

from bayesdyad.kernels.mallows.lovasz_mallows import log_probabilities
from bayesdyad.kernels.runtime.native import open_tape
from bayesdyad.kernels.runtime.records import Floats, Links, Offsets, reader


class Observed(NamedTuple):
    """The arguments of `log_probabilities`. Learned increments replace the first of these."""

    offsets: Offsets
    links: Links
    weights: Floats
    bits: Offsets
    starts: Offsets
    increments: Floats
    tables: Floats
    options: Offsets


_read_observed = reader(Observed)


def stage(step: int, address: int, backward: bool) -> float:
    if not backward:
        return 0.0
    tape = open_tape(step, address)
    seen = _read_observed(tape.fields)
    for value in tape.inputs:
        if not math.isfinite(value):
            return np.nan
    count = len(tape.inputs) - len(seen.links)
    drops = np.empty(count)
    increments = seen.increments.copy()
    if count:
        top = tape.inputs[:count].max()
        total = 0.0
        for place in range(count - 1, -1, -1):
            drops[place] = math.exp(tape.inputs[place] - top)
            total += drops[place]
            increments[place] = total
        for place in range(count):
            drops[place] /= total
            increments[place] /= total

    # Copies are writable, so the kernel that Python calls serves here too, and is not compiled again.
    rankings = seen.offsets.copy(), seen.links.copy(), seen.weights.copy(), seen.bits.copy(), seen.starts.copy()
    function = increments, seen.tables.copy(), seen.options.copy()
    logp, gradient, by_increment = log_probabilities(tape.inputs[count:], *rankings, *function)

    for entry in range(len(gradient)):
        tape.by_inputs[count + entry] += gradient[entry]
    # A drop raises the increments of its own place and of those above.
    by_drop = 0.0
    mean = 0.0
    for place in range(count):
        for ranking in range(len(logp)):
            by_drop += by_increment[ranking, place]
        tape.by_inputs[place] += drops[place] * by_drop
        mean += drops[place] * by_drop
    for place in range(count):
        tape.by_inputs[place] -= drops[place] * mean
    value = 0.0
    for ranking in range(len(logp)):
        value += logp[ranking] * seen.weights[ranking]
    return value
