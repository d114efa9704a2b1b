"""The probability that independent unit normals fall in a given order, and its gradient in their means u.

It is a chain of integrals from the last item up: F_k(t) = ∫_{−∞}^t φ(s − u_k) F_{k+1}(s) ds. An unordered remainder
starts the chain with Π_j Φ(t − u_j).

An improbable order would make these functions arbitrarily steep, so they are exponentially tilted around the mode c of
the ordered variables, which is the isotonic regression of u. With multipliers ν_k = Σ_{i≤k} (c_i − u_i) ≥ 0, the
probability is exp(−|u − c|² / 2) F_1(∞), where now F_k' = −ν_k F_k + φ(t − c_k) F_{k+1}. These are smooth at any u.
Gauss-Legendre collocation on equal panels solves them, and it is stable at any ν.
"""

import math

import numpy as np
from numpy.polynomial import legendre

from bayesdyad._typing import Array
from bayesdyad.kernels.likelihoods.normal import MIN_EXPONENT, compute_density, compute_mills_ratio
from bayesdyad.kernels.runtime.jit import kernel, reducing_kernel, vector_exp

_PANEL_NODES = 12
# Each variable is integrated over this distance on both sides of its mode. Φ(−6.5) is 4e-11.
_RADIUS = 6.5
# The trapezoid rule's step, in units of the integrand's smallest scale. Its error is about exp(−2π² / step²).
_CHOICE_STEP = 0.94
# With this many ordered variables the error in logp is under 1e-6, and it grows quickly past that.
MAX_ORDERED_COUNT = 200


def _build_collocation() -> tuple[Array, Array, Array]:
    """Return the nodes and weights on [0, 1], and the matrix from values to their integrals up to each node."""
    nodes, weights = legendre.leggauss(_PANEL_NODES)
    basis = np.linalg.inv(legendre.legvander(nodes, _PANEL_NODES - 1))
    integrals = legendre.legval(nodes, legendre.legint(basis, lbnd=-1)).T
    return (nodes + 1) / 2, weights / 2, np.ascontiguousarray(integrals / 2)


_NODES, _WEIGHTS, _INTEGRALS = _build_collocation()


@kernel
def _choose_panel_width(size: int, ordered_count: int) -> float:
    """The integrands narrow with the density of the ordered variables. The constants were tuned against quadrature."""
    return 8.0 / (1.0 + math.sqrt(size) + 0.25 * min(size, 6 * (ordered_count - 1)))


@kernel
def _regress_isotonic(values: Array) -> Array:
    """Return the closest non-increasing sequence, by pooling adjacent violators."""
    means = np.empty(len(values))
    counts = np.empty(len(values), np.int64)
    top = -1
    for value in values:
        top += 1
        means[top] = value
        counts[top] = 1
        while top > 0 and means[top - 1] < means[top]:
            top -= 1
            counts[top] += counts[top + 1]
            means[top] += (means[top + 1] - means[top]) * counts[top + 1] / counts[top]
    for i in range(len(values) - 1, -1, -1):
        means[i] = means[top]
        counts[top] -= 1
        top -= counts[top] == 0
    return means


@reducing_kernel
def _fill_propagator(decay: float, propagator: Array) -> None:
    """Write the transpose of (I + decay × A)⁻¹ A, for the integration matrix A, by Gauss-Jordan elimination."""
    for i in range(_PANEL_NODES):
        for j in range(_PANEL_NODES):
            propagator[i, j] = _INTEGRALS[j, i]
    if decay == 0.0:
        return
    system = decay * propagator
    for i in range(_PANEL_NODES):
        system[i, i] += 1.0
    for pivot in range(_PANEL_NODES):
        inverse = 1.0 / system[pivot, pivot]
        for j in range(_PANEL_NODES):
            system[pivot, j] *= inverse
            propagator[pivot, j] *= inverse
        for i in range(_PANEL_NODES):
            factor = system[i, pivot] * (i != pivot)
            for j in range(_PANEL_NODES):
                system[i, j] -= factor * system[pivot, j]
                propagator[i, j] -= factor * propagator[pivot, j]


@reducing_kernel
def _solve_chain_link(forcing: Array, decay: float, propagator: Array, shift: float, solution: Array) -> float:
    """Solve y' = forcing − decay × y from y = 0, in units of a panel. Return the scale by which y was divided.

    `solution` is written on a window that starts `shift` panels later. Past its own window y is constant, as only
    variables with decay = 0 between them have different windows.
    """
    panel_count = len(forcing) // _PANEL_NODES
    skipped = int(min(shift, panel_count))
    values = np.empty(_PANEL_NODES)
    boundary = scale = 0.0
    for panel in range(panel_count):
        start = panel * _PANEL_NODES
        values[:] = boundary
        for i in range(_PANEL_NODES):
            slope = forcing[start + i] - decay * boundary
            for j in range(_PANEL_NODES):
                values[j] += slope * propagator[i, j]
        for j in range(_PANEL_NODES):
            boundary += _WEIGHTS[j] * (forcing[start + j] - decay * values[j])
        scale = max(scale, boundary)
        if panel >= skipped:
            for j in range(_PANEL_NODES):
                solution[start - skipped * _PANEL_NODES + j] = values[j]
    solution[(panel_count - skipped) * _PANEL_NODES :] = boundary
    solution /= scale
    return scale


@reducing_kernel
def _multiply_by_cdf(grid: Array, shift: float, excess: float, product: Array, hazard: Array) -> float:
    """Multiply `product` by the tilted Φ(s − excess) at s = grid + shift, and write φ / Φ. Return the scale removed."""
    total = 0.0
    for i in range(len(grid)):
        s = grid[i] + shift
        density = compute_density(s)
        tail = density * compute_mills_ratio(abs(s - excess))
        tilt = vector_exp(max(min(excess * (0.5 * excess - s), 0.0), MIN_EXPONENT))
        factor = tail if s < excess else tilt - tail
        hazard[i] = density / factor
        product[i] *= factor
        total += product[i]
    inverse = 1.0 / total
    for i in range(len(grid)):
        product[i] *= inverse
    return total


@reducing_kernel
def integrate_choice(utility: Array, gradient: Array) -> float:
    """Return log P(the first variable is the largest), and write its gradient. The utilities must be finite.

    It is one integral of a log-concave function with curvature at most n, so the trapezoid rule needs fewer nodes.
    """
    size = len(utility)
    # The mode is the mean of the first utility and of those above the mode. Each pass drops those below the last mean.
    mode = utility[0]
    for _ in range(size):
        total, count = utility[0], 1
        for j in range(1, size):
            total += utility[j] * (utility[j] > mode)
            count += utility[j] > mode
        if total / count <= mode:
            break
        mode = total / count
    step = _CHOICE_STEP / math.sqrt(size)
    node_count = math.ceil(2 * _RADIUS / step)
    workspace = np.empty((size + 1, node_count))
    grid, conditional = workspace[size], workspace[0]
    for i in range(node_count):
        grid[i] = step * (i + 0.5) - _RADIUS
        conditional[i] = step * compute_density(grid[i])
    logp = -0.5 * (utility[0] - mode) ** 2
    for j in range(1, size):
        shift, excess = max(mode - utility[j], 0.0), max(utility[j] - mode, 0.0)
        logp += math.log(_multiply_by_cdf(grid, shift, excess, conditional, workspace[j])) - 0.5 * excess**2
    gradient[0] = 0.0
    for j in range(1, size):
        moment = 0.0
        for i in range(node_count):
            moment += conditional[i] * workspace[j, i]
        gradient[j] = -moment
        gradient[0] += moment
    return logp


@reducing_kernel
def integrate_order(utility: Array, ordered_count: int, gradient: Array) -> float:
    """Return log P(the first `ordered_count` variables are the largest, in that order), and write its gradient.

    The utilities must be finite, and those after the first `ordered_count` must descend.
    """
    size = len(utility)
    last = ordered_count - 1
    mode = _regress_isotonic(utility)
    width = _choose_panel_width(size, ordered_count)
    panel_count = math.ceil(2 * _RADIUS / width) + 1
    node_count = panel_count * _PANEL_NODES

    # Each ordered variable has a window of whole panels of one common grid. `grids` holds t − c_k on it.
    first_panels = np.empty(ordered_count)
    grids = np.empty((ordered_count, node_count))
    densities = np.empty((ordered_count, node_count))
    decays = np.zeros(ordered_count)
    propagators = np.empty((last, _PANEL_NODES, _PANEL_NODES))
    multiplier = 0.0
    for k in range(ordered_count):
        position = (mode[k] - mode[0]) / width
        first_panels[k] = np.floor(position)
        for panel in range(panel_count):
            for j in range(_PANEL_NODES):
                node = first_panels[k] - position + panel + _NODES[j]
                grids[k, panel * _PANEL_NODES + j] = width * node - _RADIUS
        for i in range(node_count):
            densities[k, i] = compute_density(grids[k, i])
        if k < last:
            multiplier = multiplier + mode[k] - utility[k] if mode[k] == mode[k + 1] else 0.0
            decays[k] = width * multiplier
            _fill_propagator(decays[k], propagators[k])

    logp = ordered_count * math.log(width)
    below = np.ones((ordered_count, node_count))
    hazards = np.empty((size - ordered_count, node_count))
    for j in range(ordered_count, size):
        shift, excess = mode[last] - mode[j], max(utility[j] - mode[j], 0.0)
        logp += math.log(_multiply_by_cdf(grids[last], shift, excess, below[last], hazards[j - ordered_count]))
    forcing = np.empty(node_count)
    for k in range(last, 0, -1):
        for i in range(node_count):
            forcing[i] = densities[k, i] * below[k, i]
        shift = first_panels[k - 1] - first_panels[k]
        logp += math.log(_solve_chain_link(forcing, decays[k - 1], propagators[k - 1], shift, below[k - 1]))

    # The same chain from the top, on reversed nodes, gives each variable's conditional density and so its mean.
    above = np.ones(node_count)
    conditional = np.empty(node_count)
    total = 0.0
    for k in range(ordered_count):
        total = moment = 0.0
        for i in range(node_count):
            forcing[i] = densities[k, node_count - 1 - i] * above[i]
        for panel in range(panel_count):
            for j in range(_PANEL_NODES):
                i = panel * _PANEL_NODES + j
                conditional[i] = _WEIGHTS[j] * forcing[node_count - 1 - i] * below[k, i]
                total += conditional[i]
                moment += conditional[i] * grids[k, i]
        gradient[k] = moment / total + (mode[k] - utility[k])
        if k == 0:
            logp += math.log(total)
        if k < last:
            _solve_chain_link(forcing, decays[k], propagators[k], first_panels[k] - first_panels[k + 1], above)
    for j in range(ordered_count, size):
        moment = 0.0
        for i in range(node_count):
            moment += conditional[i] * hazards[j - ordered_count, i]
        gradient[j] = -moment / total
    for k in range(size):
        logp -= 0.5 * (utility[k] - mode[k]) ** 2
    return logp
