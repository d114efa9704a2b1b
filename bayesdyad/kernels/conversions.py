"""Conversions between the values of the PyMC distributions and the ragged layout."""

import numpy as np

from bayesdyad._typing import Array
from bayesdyad.kernels.layout import BELOW, TIED, UNORDERED
from bayesdyad.kernels.runtime.jit import kernel


@kernel
def arrange_orderings(orderings: Array, k: Array, available: Array) -> tuple[Array, Array, Array, Array, Array]:
    """Return each entry's row and item, the offsets and links, and whether each row is a valid ordering.

    Only a row's first k places are read. An invalid row still gets a whole ranking, so that sizes never change.
    """
    count, size = available.shape
    total = np.count_nonzero(available)
    rows, items = np.empty(total, np.int64), np.empty(total, np.int64)
    offsets, links, valid = np.zeros(count + 1, np.int64), np.zeros(total, np.int8), np.ones(count, np.bool_)
    entry = 0
    for row in range(count):
        left = available[row].copy()
        for place in range(min(k[row], np.count_nonzero(left))):
            item = orderings[row, place] if place < orderings.shape[1] else -1
            if not (0 <= item < size and left[item]):
                valid[row] = False
                break
            left[item], items[entry] = False, item
            entry += 1
        link = BELOW
        for item in range(size):
            if left[item]:
                items[entry], links[entry], link = item, link, UNORDERED
                entry += 1
        rows[offsets[row] : entry] = row
        offsets[row + 1] = entry
    return rows, items, offsets, links, valid


@kernel
def _opens_hidden_group(hidden: Array, place: int, stop: int) -> bool:
    return place + 1 < stop and hidden[place + 1]


@kernel
def arrange_ranks(ranks: Array, offsets: Array, hidden: Array, allow_ties: Array) -> tuple[Array, Array, Array]:
    """Return the entries in ranked order, their links, and whether each ranking's ranks are valid.

    `hidden` marks each place whose order against the place before is not observed. Equal ranks are otherwise ties,
    which take their best place.
    """
    order, links = sort_within(ranks, offsets), np.zeros(len(ranks), np.int8)
    valid = np.ones(len(offsets) - 1, np.bool_)
    for r in range(len(offsets) - 1):
        start, stop = offsets[r], offsets[r + 1]
        first = start
        for place in range(start, stop):
            unordered = place > start and _opens_hidden_group(hidden, first, stop)
            if place > start and ranks[order[place]] == ranks[order[first]]:
                links[place] = UNORDERED if unordered else TIED
                valid[r] &= hidden[place] if unordered else allow_ties[0]
            else:
                valid[r] &= ranks[order[place]] == place - start + 1 and not (unordered and hidden[place])
                first = place
    return order, links, valid


@kernel
def hide_places(order: Array, links: Array, offsets: Array, hidden: Array) -> Array:
    """Return each entry's rank as it would be observed: the inverse of `arrange_ranks`."""
    ranks = np.empty(len(order), np.int64)
    for r in range(len(offsets) - 1):
        start, stop = offsets[r], offsets[r + 1]
        first = start
        for place in range(start, stop):
            if links[place] == BELOW and not (hidden[place] and _opens_hidden_group(hidden, first, stop)):
                first = place
            ranks[order[place]] = first - start + 1
    return ranks


@kernel
def sort_within(keys: Array, offsets: Array) -> Array:
    """Return the entries with each ranking's sorted by ascending key."""
    order = np.empty(len(keys), np.int64)
    for r in range(len(offsets) - 1):
        start, stop = offsets[r], offsets[r + 1]
        if stop - start > 24:
            order[start:stop] = start + np.argsort(keys[start:stop], kind="mergesort")
            continue
        for entry in range(start, stop):
            place = entry
            while place > start and keys[order[place - 1]] > keys[entry]:
                order[place] = order[place - 1]
                place -= 1
            order[place] = entry
    return order


@kernel
def for_each_entry(values: Array, offsets: Array, links: Array) -> Array:
    """Repeat each ranking's value for its entries. `links` gives their number, which JAX cannot read from a value."""
    repeated = np.empty(len(links))
    for r in range(len(values)):
        repeated[offsets[r] : offsets[r + 1]] = values[r]
    return repeated


@kernel
def positions(values: Array) -> Array:
    return np.arange(len(values))
