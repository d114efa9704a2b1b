"""Each person's slopes from standard normals, whitened conditionally on the population.

A person's slopes β have the prior Normal(m, Q⁻¹), and a likelihood that is roughly the Gaussian site
exp(hᵀβ − ½ βᵀHβ). With P = H + Q = L Lᵀ and G = L⁻¹, the map is β = Gᵀ (G (h + Q m) + z), and its Jacobian is det G.
The sites only choose coordinates, so the density is exact whatever they are. With none, the map is non-centring.

Choices mostly bound a person's slopes up to a factor, so a site widens as the population does. Its h and H are
divided by κ and κ², where κ is a power of the population's spread. Without that, the overall scale mixes slowly.

The inputs are every person's z, the hyperparameters of `kernels.priors.covariance`, and perhaps a mean that all share.
"""

import math
from typing import NamedTuple

import numpy as np

from bayesdyad._typing import Array
from bayesdyad.kernels.priors.covariance import (
    Structure,
    add_root_gradient,
    covariance_root,
    log_hyperprior,
    precision_of,
)
from bayesdyad.kernels.runtime.jit import kernel
from bayesdyad.kernels.runtime.native import open_tape
from bayesdyad.kernels.runtime.records import Floats, Integer, Matrix, Number, reader
from bayesdyad.kernels.runtime.simd import WIDTH, allocate_lanes, lane_sum, load, load_doubles, repeated, root, store

# The product of this many pivots cannot overflow.
_PIVOTS_A_LOGARITHM = 16


class People(NamedTuple):
    structure: Structure
    count: Integer  # type: ignore[assignment]
    # These three are laid out by `lanes.interleave`. H is given by the rows of its lower triangle.
    traits: Floats
    site_precisions: Floats
    site_shifts: Floats
    # κ² = tr(W Σ) ** exponent, for this matrix W and the population's covariance Σ.
    site_metric: Matrix
    site_exponent: Number
    # A slope with a sign of ±1 has the value ±exp(β). With 0, it is β itself.
    signs: Floats
    # So many last slopes are the coordinates of one more worths, which sum to zero.
    worth_slopes: Integer
    # Whether the values keep the shared mean in, or are deviations from it.
    keeps_mean: Integer


class _Population(NamedTuple):
    hyperparameters: Array
    mean: Array
    root: Array
    precision: Array
    log_determinant: float
    # 1 / κ, and the gradient of log κ in the root.
    site_factor: float
    log_unit_gradient: Array


class _Work(NamedTuple):
    """For one group of `WIDTH` people. The triangles are packed by rows."""

    factor: Array
    inverse: Array
    normals: Array
    prior_mean: Array
    # G (h + Q m), then Gᵀ times that, and β − m.
    whitened: Array
    conditional_mean: Array
    deviation: Array


_read_people = reader(People)


@kernel
def _prepare(people: People, inputs: Array) -> tuple[_Population, _Work]:
    structure = people.structure
    size = len(people.signs)
    start = people.count * size
    stop = start + len(structure.typical) + len(structure.concentrations) + len(structure.effect_scales)
    mean = np.zeros(size)
    for k in range(len(inputs) - stop):
        mean[k] = inputs[stop + k]
    covariance = covariance_root(structure, inputs[start:stop])
    precision, log_determinant = precision_of(covariance)
    triangles = allocate_lanes(2, size * (size + 1) // 2)
    vectors = allocate_lanes(5, size)
    work = _Work(triangles[0], triangles[1], vectors[0], vectors[1], vectors[2], vectors[3], vectors[4])
    weighted_root = np.dot(people.site_metric, covariance)
    variance = np.dot(weighted_root.ravel(), covariance.ravel())
    site_factor = variance ** (-0.5 * people.site_exponent)
    by_root = weighted_root * (people.site_exponent / variance)
    return _Population(inputs[start:stop], mean, covariance, precision, log_determinant, site_factor, by_root), work


@kernel
def _condition(people: People, population: _Population, inputs: Array, group: int, work: _Work) -> None:
    """Fill in the work for one group of people."""
    size = len(people.signs)
    structure = people.structure
    precision = population.precision
    factor = work.factor
    inverse = work.inverse
    for lane in range(min(WIDTH, people.count - group * WIDTH)):
        for k in range(size):
            work.normals[k * WIDTH + lane] = inputs[(group * WIDTH + lane) * size + k]

    for k in range(size):
        store(work.prior_mean, k, repeated(population.mean[k]))
    effects = population.hyperparameters[len(population.hyperparameters) - len(structure.effect_scales) :]
    first_trait = group * _trait_count(people)
    for effect in range(len(effects)):
        k = structure.effect_slopes[effect]
        trait = load(people.traits, first_trait + structure.effect_traits[effect])
        store(work.prior_mean, k, load(work.prior_mean, k) + effects[effect] * trait)

    # Row i of L, and then of G.
    squared_factor = population.site_factor * population.site_factor
    first_cell = group * (size * (size + 1) // 2)
    for i in range(size):
        row = i * (i + 1) // 2
        for j in range(i + 1):
            above = j * (j + 1) // 2
            total = load_doubles(people.site_precisions, (first_cell + row + j) * WIDTH) * squared_factor
            total += precision[i, j]
            for k in range(j):
                total -= load(factor, row + k) * load(factor, above + k)
            if j < i:
                store(factor, row + j, total * load(inverse, above + j))
            else:
                store(inverse, row + i, 1.0 / root(total))
        for j in range(i):
            total = repeated(0.0)
            cell = j * (j + 1) // 2 + j
            for k in range(j, i):
                total -= load(factor, row + k) * load(inverse, cell)
                cell += k + 1
            store(inverse, row + j, total * load(inverse, row + i))

    for i in range(size):
        total = load(people.site_shifts, group * size + i) * population.site_factor
        for j in range(size):
            total += precision[i, j] * load(work.prior_mean, j)
        store(work.deviation, i, total)
    for i in range(size):
        total = repeated(0.0)
        for j in range(i + 1):
            total += load(inverse, i * (i + 1) // 2 + j) * load(work.deviation, j)
        store(work.whitened, i, total)
    for j in range(size):
        mean = repeated(0.0)
        noise = repeated(0.0)
        for i in range(j, size):
            element = load(inverse, i * (i + 1) // 2 + j)
            mean += element * load(work.whitened, i)
            noise += element * load(work.normals, i)
        store(work.conditional_mean, j, mean)
        store(work.deviation, j, mean + noise - load(work.prior_mean, j))


@kernel
def _trait_count(people: People) -> int:
    return len(people.traits) // ((people.count + WIDTH - 1) // WIDTH * WIDTH)


@kernel
def fill_values(people: People, inputs: Array, values: Array, log_priors: Array) -> None:
    """Fill in each person's values, and the log of their prior density times the Jacobian, less that of (2π)^(K/2)."""
    population, work = _prepare(people, inputs)
    size = len(people.signs)
    first_worth = size - people.worth_slopes
    width = len(values) // people.count
    worths = people.worth_slopes + 1
    squares = np.empty(WIDTH)
    pivots = np.empty(WIDTH)
    for group in range((people.count + WIDTH - 1) // WIDTH):
        _condition(people, population, inputs, group, work)
        first = group * WIDTH
        present = min(WIDTH, people.count - first)
        square = repeated(population.log_determinant)
        for i in range(size):
            half_row = 0.5 * population.precision[i, i] * load(work.deviation, i)
            for j in range(i):
                half_row += population.precision[i, j] * load(work.deviation, j)
            square += 2.0 * half_row * load(work.deviation, i)
        store(squares, 0, square)
        for lane in range(present):
            log_priors[first + lane] = -0.5 * squares[lane]
        for start in range(0, size, _PIVOTS_A_LOGARITHM):
            product = repeated(1.0)
            for i in range(start, min(start + _PIVOTS_A_LOGARITHM, size)):
                product *= load(work.inverse, i * (i + 1) // 2 + i)
            store(pivots, 0, product)
            for lane in range(present):
                log_priors[first + lane] += np.log(pivots[lane])

        for lane in range(present):
            own = values[(first + lane) * width : (first + lane + 1) * width]
            for k in range(size):
                slope = work.prior_mean[k * WIDTH + lane] + work.deviation[k * WIDTH + lane]
                if people.signs[k]:
                    own[k] = people.signs[k] * math.exp(slope)
                else:
                    own[k] = slope if people.keeps_mean else slope - population.mean[k]
            if people.worth_slopes:  # As `zero_sum.extend`.
                total = 0.0
                for k in range(first_worth, size):
                    total += own[k]
                for k in range(first_worth, size):
                    own[k] -= total / (math.sqrt(worths) + worths)
                own[size] = -total / math.sqrt(worths)


@kernel
def add_gradient(people: People, inputs: Array, by_values: Array, gradient: Array) -> None:
    """Add the gradient in the inputs of the log prior + by_values @ values, summed over people."""
    population, work = _prepare(people, inputs)
    structure = people.structure
    precision = population.precision
    inverse = work.inverse
    size = len(people.signs)
    width = len(by_values) // people.count
    worths = people.worth_slopes + 1
    is_diagonal = len(structure.concentrations) == 0
    # These sum over the groups, lane by lane.
    by_precision = allocate_lanes(1, size * (size + 1) // 2)[0]
    by_effect = np.zeros(len(structure.effect_scales) * WIDTH)
    by_mean, by_slope, by_normals, solved, by_prior_mean, shrinkage = allocate_lanes(6, size)
    # One for each person, and zero for the padding.
    lane_weights = np.ones(WIDTH)
    by_log_unit = repeated(0.0)

    for group in range((people.count + WIDTH - 1) // WIDTH):
        _condition(people, population, inputs, group, work)
        first = group * WIDTH
        present = min(WIDTH, people.count - first)
        for lane in range(present, WIDTH):
            lane_weights[lane] = 0.0
        for lane in range(present):
            own = by_values[(first + lane) * width : (first + lane + 1) * width]
            shift = 0.0
            if people.worth_slopes:  # As `zero_sum.reduce`.
                for k in range(size - people.worth_slopes, size):
                    shift += own[k]
                shift = shift / (math.sqrt(worths) + worths) + own[size] / math.sqrt(worths)
            for k in range(size):
                cell = k * WIDTH + lane
                by_slope[cell] = own[k] - shift if k >= size - people.worth_slopes else own[k]
                if people.signs[k]:
                    by_slope[cell] *= people.signs[k] * math.exp(work.prior_mean[cell] + work.deviation[cell])

        weight = load(lane_weights, 0)
        for i in range(size):
            pull = repeated(0.0)
            for j in range(size):
                pull += precision[i, j] * load(work.deviation, j)
            slope = load(work.prior_mean, i) + load(work.deviation, i)
            if not people.keeps_mean and not people.signs[i]:
                slope -= population.mean[i]
                store(by_mean, i, load(by_mean, i) - weight * load(by_slope, i))
            by_log_unit += weight * load(by_slope, i) * slope
            store(by_slope, i, weight * (load(by_slope, i) - pull))
            store(by_prior_mean, i, weight * pull)
        for i in range(size):
            total = repeated(0.0)
            for j in range(i + 1):
                total += load(inverse, i * (i + 1) // 2 + j) * load(by_slope, j)
            store(by_normals, i, total)
        for j in range(size):
            total = repeated(0.0)
            for i in range(j, size):
                total += load(inverse, i * (i + 1) // 2 + j) * load(by_normals, i)
            store(solved, j, total)
        for i in range(size):
            total = load(by_prior_mean, i)
            for j in range(size):
                total += precision[i, j] * load(solved, j)
            store(by_prior_mean, i, total)
            store(by_mean, i, load(by_mean, i) + total)
        for effect in range(len(structure.effect_scales)):
            trait = load(people.traits, group * _trait_count(people) + structure.effect_traits[effect])
            slope = trait * load(by_prior_mean, structure.effect_slopes[effect])
            store(by_effect, effect, load(by_effect, effect) + slope)

        # Through the Cholesky factor, the gradient in P is −½ Gᵀ N G. N is symmetric, with the lower triangle of
        # z z̄ᵀ + I. Running sums give the lower triangle of N G, which overwrites L.
        for j in range(size):
            above = repeated(0.0)
            for i in range(j, size):
                cell = i * (i + 1) // 2 + j
                element = load(inverse, cell)
                above += load(by_normals, i) * element
                store(work.factor, cell, load(work.normals, i) * above + weight * element)
            below = repeated(0.0)
            for i in range(size - 1, j - 1, -1):
                cell = i * (i + 1) // 2 + j
                store(work.factor, cell, load(work.factor, cell) + load(by_normals, i) * below)
                below += load(work.normals, i) * load(inverse, cell)
            store(shrinkage, j, load(work.prior_mean, j) - load(work.conditional_mean, j))
        # This is the gradient in Q plus its transpose.
        for i in range(size):
            deviation = weight * load(work.deviation, i)
            for j in range(i if is_diagonal else 0, i + 1):
                row = i * (i + 1) // 2
                total = load(solved, i) * load(shrinkage, j) + load(solved, j) * load(shrinkage, i)
                total -= deviation * load(work.deviation, j)
                for k in range(i, size):
                    total -= load(inverse, row + i) * load(work.factor, row + j)
                    row += k + 1
                store(by_precision, i * (i + 1) // 2 + j, load(by_precision, i * (i + 1) // 2 + j) + total)
        for lane in range(present):
            for k in range(size):
                gradient[(first + lane) * size + k] += by_normals[k * WIDTH + lane]

    symmetric = np.zeros((size, size))
    by_hyperparameters = gradient[people.count * size :]
    first_mean = len(population.hyperparameters)
    first_effect = first_mean - len(structure.effect_scales)
    # Scaling κ, the means and the root together only scales the slopes, which gives the gradient in log κ.
    total_by_log_unit = lane_sum(by_log_unit)
    for effect in range(len(structure.effect_scales)):
        effect_sum = lane_sum(load(by_effect, effect))
        by_hyperparameters[first_effect + effect] += effect_sum
        total_by_log_unit -= effect_sum * population.hyperparameters[first_effect + effect]
    for k in range(len(by_hyperparameters) - first_mean):
        mean_sum = lane_sum(load(by_mean, k))
        by_hyperparameters[first_mean + k] += mean_sum
        total_by_log_unit -= mean_sum * population.mean[k]
    for i in range(size):
        for j in range(i + 1):
            symmetric[i, j] = symmetric[j, i] = -lane_sum(load(by_precision, i * (i + 1) // 2 + j))
    # With Σ = F Fᵀ and Q its inverse, the gradient in F is −(Q (Q̄ + Q̄ᵀ) + count × I) Q F.
    left = np.dot(precision, symmetric)
    for i in range(size):
        left[i, i] -= people.count
    by_root = np.dot(left, np.dot(precision, population.root))
    total_by_log_unit -= np.dot(by_root.ravel(), population.root.ravel())
    by_root += total_by_log_unit * population.log_unit_gradient
    add_root_gradient(structure, population.hyperparameters, population.root, by_root, by_hyperparameters)


def stage(step: int, address: int, backward: bool) -> float:
    tape = open_tape(step, address)
    people = _read_people(tape.fields)
    if backward:
        add_gradient(people, tape.inputs, tape.by_outputs, tape.by_inputs)
        start = people.count * len(people.signs)
        return log_hyperprior(people.structure, tape.inputs[start:], tape.by_inputs[start:])
    log_priors = np.empty(people.count)
    fill_values(people, tape.inputs, tape.outputs, log_priors)
    return log_priors.sum()
