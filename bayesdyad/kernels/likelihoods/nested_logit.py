"""The nested logit (McFadden 1978), applied to each successive choice from the items that remain.

With I_m = log Σ_{j∈m} exp(u_j / λ_m), item i of nest m has probability exp(u_i / λ_m − I_m) × softmax(λ I)_m.
`nests` gives each entry's index into `dissimilarity`, which holds λ. Items outside all nests share a nest with λ = 1.

A stage is one choice, from the entries between a start and a stop. Stages are evaluated a block at a time, with their
options laid end to end, so that the exponentials and logarithms vectorise.
"""

from typing import NamedTuple

import numpy as np
from numba import uint64

from bayesdyad._typing import Array
from bayesdyad.kernels.likelihoods.normal import MIN_EXPONENT, compute_cdf, compute_density
from bayesdyad.kernels.likelihoods.plackett_luce import last_stage
from bayesdyad.kernels.likelihoods.ranking_blocks import BLOCK
from bayesdyad.kernels.likelihoods.stages import finish_stage
from bayesdyad.kernels.likelihoods.successive_choices import add_marginals, invert_cdf, list_members
from bayesdyad.kernels.runtime.jit import kernel, vector_exp, vector_log
from bayesdyad.kernels.runtime.native import open_tape
from bayesdyad.kernels.runtime.records import Floats, Links, Offsets, reader


class Observed(NamedTuple):
    offsets: Offsets
    links: Links
    weights: Floats
    nests: Offsets


_read_observed = reader(Observed)


class _Workspace(NamedTuple):
    """Arrays by option of a block. A nest's values in a stage are held at its last option there, its leader."""

    leaders: Array
    # v = (u − the nest's largest u) / λ, and exp(v).
    scaled: Array
    worths: Array
    scales: Array
    # The nest's largest u less the stage's, 1 / Σ exp(v), log Σ exp(v), Σ v exp(v), and the nest's probability.
    gaps: Array
    inverse_totals: Array
    log_totals: Array
    moments: Array
    nest_probabilities: Array
    # By stage: the largest u, and log Σ_m exp(λ_m I_m) less that.
    maxima: Array
    log_sums: Array
    # By nest: its leader in the current stage.
    leader_of_nest: Array


@kernel
def _allocate(max_size: int, nest_count: int) -> _Workspace:
    size = max(BLOCK, max_size)
    rows = np.empty((10, size))
    leaders, leader_of_nest = np.empty(size, np.uint64), np.empty(nest_count, np.uint64)
    return _Workspace(
        leaders,
        rows[0],
        rows[1],
        rows[2],
        rows[3],
        rows[4],
        rows[5],
        rows[6],
        rows[7],
        rows[8],
        rows[9],
        leader_of_nest,
    )


@kernel
def _evaluate_block(
    utility: Array, nests: Array, dissimilarity: Array, starts: Array, stops: Array, workspace: _Workspace
) -> int:
    """Fill the workspace for as many of these stages as it holds, and return their count."""
    leaders, scaled, worths, scales, gaps, totals, log_totals, moments, probabilities, maxima, log_sums, leader_of = (
        workspace
    )
    stage_count = option_count = 0
    while stage_count < len(starts) and option_count + stops[stage_count] - starts[stage_count] <= len(leaders):
        start = starts[stage_count]
        size = stops[stage_count] - start
        top = -np.inf
        for k in range(size):
            option, entry = uint64(option_count + k), uint64(start + k)
            leader_of[uint64(nests[entry])] = option
            scaled[option] = gaps[option] = utility[entry]
            top = max(top, utility[entry])
        for k in range(size):
            option, nest = uint64(option_count + k), uint64(nests[uint64(start + k)])
            leaders[option] = leader_of[nest]
            scales[option] = dissimilarity[nest]
            scaled[option] -= top
            gaps[leaders[option]] = max(gaps[leaders[option]], utility[uint64(start + k)])
        for k in range(size):
            gaps[uint64(option_count + k)] -= top
        maxima[stage_count] = top
        stage_count += 1
        option_count += size
    for i in range(option_count):
        scaled[i] -= gaps[leaders[i]]
    for i in range(option_count):
        scaled[i] /= scales[i]
        worths[i] = vector_exp(max(scaled[i], MIN_EXPONENT))
    totals[:option_count] = 0.0
    moments[:option_count] = 0.0
    for i in range(option_count):
        totals[leaders[i]] += worths[i]
        moments[leaders[i]] += worths[i] * scaled[i]
    for i in range(option_count):
        # A leader's total is at least 1, and any other option's is 0.
        is_leader = totals[i] != 0.0
        total = totals[i] if is_leader else 1.0
        log_totals[i] = vector_log(total)
        totals[i] = 1.0 / total
        probabilities[i] = is_leader * vector_exp(max(gaps[i] + scales[i] * log_totals[i], MIN_EXPONENT))
    first = 0
    for stage in range(stage_count):
        size = stops[stage] - starts[stage]
        total = 0.0
        for k in range(size):
            total += probabilities[uint64(first + k)]
        log_sums[stage] = total
        for k in range(size):
            probabilities[uint64(first + k)] /= total
        first += size
    for stage in range(stage_count):
        log_sums[stage] = vector_log(log_sums[stage])
    return stage_count


@kernel
def _list_stages(offsets: Array, links: Array) -> tuple[Array, Array, Array]:
    """Return each stage's ranking, start and stop. The entry at its start is the one chosen."""
    stages = np.empty((3, len(links)), np.int64)
    count = 0
    for r in range(len(offsets) - 1):
        for chosen in range(offsets[r], last_stage(links, offsets[r], offsets[r + 1])):
            stages[0, count], stages[1, count], stages[2, count] = r, chosen, offsets[r + 1]
            count += 1
    return stages[0][:count], stages[1][:count], stages[2][:count]


@kernel
def _get_max_size(starts: Array, stops: Array) -> int:
    size = 0
    for stage in range(len(starts)):
        size = max(size, stops[stage] - starts[stage])
    return size


@kernel
def compute_logp(
    utility: Array, offsets: Array, links: Array, weights: Array, nests: Array, dissimilarity: Array
) -> tuple[Array, Array, Array]:
    """Return the log-probabilities of rankings and top-k lists, and the gradients of their weighted sum.

    The gradient in λ has an element for each entry. Its sum over a nest's entries is that nest's derivative.
    """
    logp = np.zeros(len(offsets) - 1)
    grad_utility = np.zeros(len(utility))
    grad_dissimilarity = np.zeros(len(utility))
    rankings, starts, stops = _list_stages(offsets, links)
    workspace = _allocate(_get_max_size(starts, stops), len(dissimilarity))
    leaders, scaled, worths, scales, gaps, inverse_totals, log_totals, moments, probabilities, _, log_sums, _ = (
        workspace
    )
    done = 0
    while done < len(starts):
        count = _evaluate_block(utility, nests, dissimilarity, starts[done:], stops[done:], workspace)
        first = 0
        for stage in range(count):
            start = starts[done + stage]
            size = stops[done + stage] - start
            weight = weights[rankings[done + stage]]
            nest = leaders[first]
            log_conditional = scaled[first] - log_totals[nest]
            log_nest_probability = gaps[nest] + scales[nest] * log_totals[nest] - log_sums[stage]
            logp[rankings[done + stage]] += log_conditional + log_nest_probability
            slope = weight / scales[nest]
            grad_utility[start] += slope
            grad_dissimilarity[start] -= slope * (scaled[first] - moments[nest] * inverse_totals[nest])
            for k in range(size):
                leader, entry = leaders[uint64(first + k)], uint64(start + k)
                conditional = worths[uint64(first + k)] * inverse_totals[leader]
                residual = weight * ((leader == nest) - probabilities[leader])
                grad_utility[entry] += conditional * (residual - slope * (leader == nest))
                # The derivative of λ I in λ is the entropy of the choice within the nest.
                entropy = log_totals[leader] - moments[leader] * inverse_totals[leader]
                grad_dissimilarity[entry] += conditional * residual * entropy
            first += size
        done += count
    return logp, grad_utility, grad_dissimilarity


class Curvature(NamedTuple):
    """What Hessian-vector products at one point need: every stage, evaluated as one block."""

    starts: Array
    stops: Array
    weights: Array
    workspace: _Workspace


@kernel
def prepare_curvature(utility: Array, dissimilarity: Array, observed: Observed) -> Curvature:
    rankings, starts, stops = _list_stages(observed.offsets, observed.links)
    workspace = _allocate((stops - starts).sum(), len(dissimilarity))
    _evaluate_block(utility, observed.nests, dissimilarity, starts, stops, workspace)
    return Curvature(starts, stops, observed.weights[rankings], workspace)


@kernel
def multiply_information(
    curvature: Curvature, nests: Array, utility_step: Array, dissimilarity_step: Array
) -> tuple[Array, Array]:
    """Multiply a direction in the utilities and λ by the negative Hessian: differentiate `compute_logp`'s gradients."""
    starts, stops, weights, workspace = curvature
    leaders, scaled, worths, scales, _, inverse_totals, log_totals, moments, probabilities, _, _, _ = workspace
    utility_product = np.zeros(len(utility_step))
    dissimilarity_product = np.zeros(len(dissimilarity_step))
    # The changes in each nest's mean utility and entropy, by its leader's index in the stage.
    mean_steps = np.empty(_get_max_size(starts, stops))
    entropy_steps = np.empty(len(mean_steps))
    first = uint64(0)
    for stage in range(len(starts)):
        start, size = uint64(starts[stage]), uint64(stops[stage] - starts[stage])
        for k in range(size):
            mean_steps[k] = entropy_steps[k] = 0.0
        inclusive_step = 0.0
        for k in range(size):
            leader = leaders[first + k]
            conditional = worths[first + k] * inverse_totals[leader]
            mean = moments[leader] * inverse_totals[leader]
            step, scale_step = utility_step[start + k], dissimilarity_step[uint64(nests[start + k])]
            centred = scaled[first + k] - mean
            mean_steps[leader - first] += conditional * step
            entropy_steps[leader - first] -= conditional * centred * (step - centred * scale_step) / scales[leader]
            inclusive_step += probabilities[leader] * conditional * (step + (log_totals[leader] - mean) * scale_step)
        for k in range(size):
            leader, nest = leaders[first + k], uint64(nests[start + k])
            is_chosen_nest = leader == leaders[first]
            inverse, scale_step = 1.0 / scales[leader], dissimilarity_step[nest]
            conditional = worths[first + k] * inverse_totals[leader]
            mean = moments[leader] * inverse_totals[leader]
            centred, entropy = scaled[first + k] - mean, log_totals[leader] - mean
            mean_step, entropy_step = mean_steps[leader - first], entropy_steps[leader - first]
            log_conditional_step = (utility_step[start + k] - mean_step - centred * scale_step) * inverse
            nest_step = probabilities[leader] * (mean_step + entropy * scale_step - inclusive_step)
            residual = is_chosen_nest - probabilities[leader]
            change = conditional * (log_conditional_step * (residual - is_chosen_nest * inverse) - nest_step)
            change -= ((k == 0) - is_chosen_nest * conditional) * scale_step * inverse**2
            utility_product[start + k] -= weights[stage] * change
            change = conditional * (residual * entropy_step - nest_step * entropy)
            change -= (k == 0) * (log_conditional_step + entropy_step - centred * scale_step * inverse) * inverse
            dissimilarity_product[nest] -= weights[stage] * change
        first += size
    return utility_product, dissimilarity_product


@kernel
def _fill_choices(
    utility: Array,
    nests: Array,
    dissimilarity: Array,
    starts: Array,
    stops: Array,
    workspace: _Workspace,
    probabilities: Array,
    inclusive: Array,
) -> None:
    """Write each entry's choice probability and each stage's inclusive value, for stages that share no entry."""
    leaders, _, worths, _, _, inverse_totals, _, _, nest_probabilities, maxima, log_sums, _ = workspace
    done = 0
    while done < len(starts):
        count = _evaluate_block(utility, nests, dissimilarity, starts[done:], stops[done:], workspace)
        option = 0
        for stage in range(count):
            inclusive[done + stage] = maxima[stage] + log_sums[stage]
            for entry in range(starts[done + stage], stops[done + stage]):
                leader = leaders[option]
                probabilities[entry] = worths[option] * inverse_totals[leader] * nest_probabilities[leader]
                option += 1
        done += count


@kernel
def compute_logp_from_probits(utility: Array, probits: Array, observed: Observed) -> tuple[Array, Array, Array]:
    """Do as `compute_logp` does, with λ = Φ(probit) for nests 1, 2, … and λ = 1 for nest 0."""
    dissimilarity = np.ones(1 + len(probits))
    for m in range(len(probits)):
        dissimilarity[1 + m] = compute_cdf(probits[m])
    offsets, links, weights, nests = observed
    logp, grad_utility, grad_dissimilarity = compute_logp(utility, offsets, links, weights, nests, dissimilarity)
    grad_probits = np.zeros(len(probits))
    for j in range(len(nests)):
        if nests[j] > 0:
            grad_probits[nests[j] - 1] += grad_dissimilarity[j]
    for m in range(len(probits)):
        grad_probits[m] *= compute_density(probits[m])
    return logp, grad_utility, grad_probits


def run_stage(step: int, address: int, backward: bool) -> float:
    if not backward:
        return 0.0
    tape = open_tape(step, address)
    observed = _read_observed(tape.fields)
    count = len(tape.inputs) - len(observed.links)
    logp, grad_utility, grad_probits = compute_logp_from_probits(tape.inputs[count:], tape.inputs[:count], observed)
    return finish_stage(tape.by_inputs, logp, observed.weights, grad_utility, grad_probits)


@kernel
def compute_first_choices(utility: Array, offsets: Array, nests: Array, dissimilarity: Array) -> tuple[Array, Array]:
    """Return (draw, entry) choice probabilities and (draw, set) inclusive values. λ has a row for each draw."""
    probabilities = np.empty(utility.shape)
    inclusive = np.empty((len(utility), len(offsets) - 1))
    starts, stops = offsets[:-1], offsets[1:]
    workspace = _allocate(_get_max_size(starts, stops), dissimilarity.shape[1])
    for draw in range(len(utility)):
        scales = dissimilarity[draw]
        _fill_choices(utility[draw], nests, scales, starts, stops, workspace, probabilities[draw], inclusive[draw])
    return probabilities, inclusive


@kernel
def draw_order(utility: Array, offsets: Array, nests: Array, dissimilarity: Array, uniforms: Array) -> Array:
    """Turn a uniform for each entry into the entries in a drawn order."""
    order = np.arange(len(utility))
    utility = utility.copy()
    nests = nests.copy()
    starts, stops = offsets[:-1].copy(), offsets[1:].copy()
    max_size = _get_max_size(starts, stops)
    workspace = _allocate(max_size, len(dissimilarity))
    probabilities = np.empty(len(utility))
    inclusive = np.empty(len(starts))
    for _ in range(max_size - 1):
        is_open = stops - starts > 1
        starts, stops = starts[is_open], stops[is_open]
        _fill_choices(utility, nests, dissimilarity, starts, stops, workspace, probabilities, inclusive)
        for stage, first in enumerate(starts):
            chosen = first + invert_cdf(probabilities[first : stops[stage]], uniforms[first])
            order[first], order[chosen] = order[chosen], order[first]
            utility[first], utility[chosen] = utility[chosen], utility[first]
            nests[first], nests[chosen] = nests[chosen], nests[first]
        starts += 1
    return order


@kernel
def enumerate_marginals(utility: Array, nests: Array, dissimilarity: Array) -> tuple[Array, Array]:
    """Return one set's (draw, item, rank) and (draw, item, opponent) probabilities. λ has a row for each draw."""
    draws, size = utility.shape
    by_rank = np.zeros((draws, size, size))
    above = np.zeros((draws, size, size))
    # Each subset has a row of `members`, and is a stage over the start of that row.
    members = np.zeros((1 << size, size), np.int64)
    starts = size * np.arange(1, 1 << size)
    stops = starts.copy()
    for subset in range(1, 1 << size):
        stops[subset - 1] += list_members(subset, members[subset])
    items = members.ravel()
    item_nests = nests[items]
    workspace = _allocate(size, dissimilarity.shape[1])
    probabilities = np.empty(len(items))
    inclusive = np.empty(len(starts))
    for draw in range(draws):
        scales = dissimilarity[draw]
        _fill_choices(utility[draw][items], item_nests, scales, starts, stops, workspace, probabilities, inclusive)
        add_marginals(probabilities.reshape(members.shape), by_rank[draw], above[draw])
    return by_rank, above
