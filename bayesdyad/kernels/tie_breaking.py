"""An order that follows estimates where they differ beyond their Monte Carlo error, and a fixed order elsewhere."""

import numpy as np

from bayesdyad._typing import Array
from bayesdyad.kernels.runtime.jit import reducing_kernel


@reducing_kernel
def _is_clearly_lower(estimates: Array, errors: Array, reaches: Array, first: int, second: int) -> bool:
    gap = estimates[second] - estimates[first]
    # Most pairs are decided without their covariance.
    if gap <= 0 or gap > reaches[first] + reaches[second]:
        return gap > 0
    variance = 0.0
    for column in range(errors.shape[1]):
        variance += (errors[first, column] - errors[second, column]) ** 2
    return gap**2 > variance


@reducing_kernel
def settle(estimates: Array, errors: Array, preferred: Array, offsets: Array) -> Array:
    """Return each set's entries in the `preferred` order, except that each waits for those that are clearly lower.

    A gap is clear if it is more than the distance between the two entries' rows of `errors`.
    """
    reaches = np.sqrt((errors**2).sum(axis=1))
    order = np.empty_like(preferred)
    # How many entries each has yet to wait for, and -1 once it is placed.
    waiting = np.zeros(len(preferred), np.int64)
    for number in range(len(offsets) - 1):
        start = offsets[number]
        entries = preferred[start : offsets[number + 1]]
        for entry in entries:
            for other in entries:
                waiting[entry] += _is_clearly_lower(estimates, errors, reaches, other, entry)
        for place in range(len(entries)):
            position = 0
            while waiting[entries[position]] != 0:
                position += 1
            chosen = entries[position]
            order[start + place] = chosen
            waiting[chosen] = -1
            for other in entries:
                if waiting[other] > 0:
                    waiting[other] -= _is_clearly_lower(estimates, errors, reaches, chosen, other)
    return order
