"""The Lovász-Mallows likelihood, p(σ) ∝ exp⟨u, h_σ⟩, and its draws, for ragged rankings (Iyer & Bilmes 2013).

A function of cardinality comes as its `increments`, with no `tables`. Any other comes as `tables` over subsets, laid
end to end: ranking r reads the one at ``starts[r]``, in which entry t is the bit ``bits[t]``. `options` holds the most
steps of an exact sum, whether to approximate past them, and whether the gradient in the increments is wanted.

A ranking's log-probability is a signed sum over blocks: plus the log sum over the orders of each group in its places,
minus that of the whole set. Equal blocks are summed once, so rankings that share a utility share a normaliser.
"""

import numpy as np

from bayesdyad._typing import Array
from bayesdyad.errors import LimitError
from bayesdyad.kernels.agreement import first_identical
from bayesdyad.kernels.conversions import sort_within
from bayesdyad.kernels.layout import UNORDERED
from bayesdyad.kernels.mallows import bethe, lattice, levels
from bayesdyad.kernels.runtime.jit import kernel

MOST_STEPS, APPROXIMATE, BY_INCREMENT = range(3)


@kernel
def is_exact(counts: Array, options: Array) -> bool:
    """Say whether these levels are summed exactly. A size that was unknown when the model was built is caught here."""
    exact = len(counts) == 1 or levels.steps(counts) <= options[MOST_STEPS]
    if not (exact or options[APPROXIMATE]):
        raise LimitError('A set is past the exact limit of the Lovász-Mallows model. Pass approximation="bethe".')
    return exact


@kernel
def level_shares(descending: Array, increments: Array, options: Array) -> tuple[float, Array, Array, Array]:
    """Return the log normaliser, the (item, level) probabilities, and the levels' increments and sizes."""
    values, counts = levels.levels_of(increments)
    logs, best = levels.log_weights(descending, values, counts)
    total, shares = levels.deal_sum(logs, counts) if is_exact(counts, options) else bethe.bethe_sum(logs, counts)
    return best + total, shares, values, counts


@kernel
def _sum_levels(descending: Array, increments: Array, options: Array, by_item: Array, by_place: Array) -> float:
    """Fill in the gradients of a block's log sum, and return it."""
    total, shares, values, counts = level_shares(descending, increments, options)
    place = 0
    for level in range(len(values)):
        mean = 0.0
        for item in range(len(descending)):
            by_item[item] += shares[item, level] * values[level]
            mean += shares[item, level] * descending[item] / counts[level]
        for _ in range(counts[level]):
            by_place[place] = mean
            place += 1
    return total


@kernel
def _canonical(
    utility: Array, bits: Array, tabled: bool, entries: Array, edges: Array, origins: Array
) -> tuple[Array, Array, Array, Array]:
    """Sort each block's entries. Return them, their utilities and bits, and each block's first equal."""
    keys = np.empty(len(entries))
    for j in range(len(entries)):
        keys[j] = bits[entries[j]] if tabled else -utility[entries[j]]
    order, labels = sort_within(keys, edges), np.empty(len(entries), np.int64)
    members, masks = np.empty(len(entries), np.int64), np.zeros(len(entries), np.int64)
    for block in range(len(edges) - 1):
        for j in range(edges[block], edges[block + 1]):
            members[j] = entries[order[j]]
            keys[j], masks[j] = utility[members[j]], bits[members[j]] if tabled else 0
            labels[j] = 64 * origins[block] + masks[j]
    return members, keys, masks, first_identical(keys.view(np.int64), labels, np.zeros(len(keys), np.int8), edges)


@kernel
def _blocks(offsets: Array, links: Array, bits: Array, starts: Array, tabled: bool) -> tuple[Array, ...]:
    """Return the blocks' entries, offsets, origins (first place, or index in the tables), rankings and signs."""
    most = len(links) + len(offsets)
    entries, edges = np.empty(2 * len(links), np.int64), np.zeros(most + 1, np.int64)
    origins, owners, signs = np.empty(most, np.int64), np.empty(most, np.int64), np.empty(most, np.int64)
    count = 0
    for r in range(len(offsets) - 1):
        for sign in (-1, 1):
            origin, first = starts[r] if tabled else 0, offsets[r]
            while first < offsets[r + 1]:
                origins[count], owners[count], signs[count] = origin, r, sign
                entry = first
                while entry < offsets[r + 1] and (entry == first or sign < 0 or links[entry] == UNORDERED):
                    entries[edges[count] + entry - first] = entry
                    origin += 1 << bits[entry] if tabled else 1
                    entry += 1
                if entry > first + 1:  # A single item needs no sum.
                    edges[count + 1] = edges[count] + entry - first
                    count += 1
                first = entry
    return entries[: edges[count]], edges[: count + 1], origins[:count], owners[:count], signs[:count]


@kernel
def _require_increments(offsets: Array, increments: Array, tabled: bool) -> None:
    for r in range(0 if tabled else len(offsets) - 1):
        if offsets[r + 1] - offsets[r] > len(increments):
            raise LimitError("A set has more items than when its Lovász-Mallows variable was made. Make a new one.")


@kernel
def log_probabilities(
    utility: Array,
    offsets: Array,
    links: Array,
    weights: Array,
    bits: Array,
    starts: Array,
    increments: Array,
    tables: Array,
    options: Array,
) -> tuple[Array, Array, Array]:
    """Return each ranking's log-probability, and the weighted gradients in the utilities and the increments."""
    tabled, learned, count = len(tables) > 0, options[BY_INCREMENT] > 0, len(offsets) - 1
    _require_increments(offsets, increments, tabled)
    logp, gradient = np.zeros(count), np.zeros(len(utility))
    by_increment = np.zeros((count, len(increments) if learned else 0))
    for r in range(count):
        start, stop, origin = offsets[r], offsets[r + 1], starts[r] if tabled else 0
        for t in range(start, stop):
            after = origin + (1 << bits[t] if tabled else 1)
            alone = (t == start or links[t] != UNORDERED) and (t + 1 == stop or links[t + 1] != UNORDERED)
            gain = 0.0
            if alone and stop > start + 1:
                gain = tables[after] - tables[origin] if tabled else increments[origin]
                if learned and not tabled:
                    by_increment[r, origin] = weights[r] * utility[t]
            logp[r] += gain * utility[t]  # Also makes the result NaN for a utility that is not finite.
            gradient[t], origin = weights[r] * gain, after

    entries, edges, origins, owners, signs = _blocks(offsets, links, bits, starts, tabled)
    members, values, masks, same = _canonical(utility, bits, tabled, entries, edges, origins)
    totals, by_item, by_place = np.empty(len(same)), np.zeros(len(members)), np.zeros(len(members))
    for block in range(len(same)):
        a, b, origin = edges[block], edges[block + 1], origins[block]
        if same[block] == block and tabled:
            table = lattice.restrict(tables, origin, masks[a:b])
            totals[block], gains = lattice.log_sum_and_gains(values[a:b], table)
            for j in range(b - a):
                by_item[a + j] = gains[j]
        elif same[block] == block:
            own = increments[origin : origin + b - a].copy()
            totals[block] = _sum_levels(values[a:b], own, options, by_item[a:b], by_place[a:b])
        r, source = owners[block], edges[same[block]]
        logp[r] += signs[block] * totals[same[block]]
        for j in range(b - a):
            gradient[members[a + j]] += signs[block] * weights[r] * by_item[source + j]
            if learned and not tabled:
                by_increment[r, origin + j] += signs[block] * weights[r] * by_place[source + j]
    return logp, gradient, by_increment


@kernel
def _draw_set(values: Array, table: Array, increments: Array, options: Array, uniforms: Array, firsts: Array) -> Array:
    """Draw an ordering of one set for each of `firsts`, its first row of `uniforms`."""
    size = len(values)
    orderings = np.empty((len(firsts), size), np.int64)
    level_values, counts = levels.levels_of(increments)
    exact = len(table) > 0 or is_exact(counts, options)
    if len(table):
        sums = lattice.subset_sums(values, table)
    elif exact:
        forward = levels.deal_forward(levels.log_weights(values, level_values, counts)[0], counts)
    for row in range(len(firsts)):
        noise = uniforms[firsts[row] : firsts[row] + size]
        if len(table):
            drawn = lattice.draw_ordering(values, table, sums, noise[:, 0])
        elif exact:
            drawn = levels.draw_deal(forward, counts, noise)
        else:
            drawn = bethe.draw_by_swaps(values, increments, noise[0, 0])
        for place in range(size):
            orderings[row, place] = drawn[place]
    return orderings


@kernel
def draw_orders(
    utility: Array,
    offsets: Array,
    bits: Array,
    starts: Array,
    increments: Array,
    tables: Array,
    options: Array,
    uniforms: Array,
) -> Array:
    """Return the entries with each set's in a drawn order, given two uniforms for each entry."""
    tabled, count, edges = len(tables) > 0, len(offsets) - 1, offsets.copy()
    _require_increments(offsets, increments, tabled)
    for value in utility:
        if not np.isfinite(value):
            raise ValueError("A Lovász-Mallows utility is not finite.")
    origins = starts.copy() if tabled else np.zeros(count, np.int64)
    members, values, masks, same = _canonical(utility, bits, tabled, np.arange(len(utility)), edges, origins)
    # Chain the equal sets together, so that each lattice is built once and only one is held.
    following, copies = np.zeros(count, np.int64), np.zeros(count, np.int64)
    for r in range(count - 1, -1, -1):
        copies[same[r]] += 1
        if same[r] != r:
            following[r], following[same[r]] = following[same[r]], r
    order = np.empty(len(utility), np.int64)
    for r in range(count):
        a, b = edges[r], edges[r + 1]
        if same[r] != r or a == b:
            continue
        firsts, copy = np.empty(copies[r], np.int64), r
        for row in range(copies[r]):
            firsts[row], copy = edges[copy], following[copy]
        table = lattice.restrict(tables, origins[r], masks[a:b]) if tabled else np.zeros(0)
        orderings = _draw_set(values[a:b], table, increments[: b - a].copy(), options, uniforms, firsts)
        for row in range(copies[r]):
            for place in range(b - a):
                order[firsts[row] + place] = members[firsts[row] + orderings[row, place]]
    return order
