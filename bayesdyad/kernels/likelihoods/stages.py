"""What the last stage of a C function does with a likelihood kernel's results."""

from bayesdyad._typing import Array
from bayesdyad.kernels.runtime.jit import reducing_kernel


@reducing_kernel
def finish_stage(grad_inputs: Array, logp: Array, weights: Array, grad_utility: Array, grad_parameters: Array) -> float:
    """Add the gradients to `grad_inputs`, the family's parameters first. Return the weighted sum of `logp`."""
    count = len(grad_parameters)
    for k in range(count):
        grad_inputs[k] += grad_parameters[k]
    grad_entries = grad_inputs[count:]
    for i in range(len(grad_utility)):
        grad_entries[i] += grad_utility[i]
    total = 0.0
    for r in range(len(logp)):
        total += logp[r] * weights[r]
    return total
