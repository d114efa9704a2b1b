"""The ragged layout in JAX, where a shape cannot depend on a value.

So there may be entries past ``offsets[-1]``: they are padding, and belong to no ranking.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from bayesdyad.kernels.layout import BELOW, TIED, UNORDERED

# Stands for log 0. Being finite, it keeps NaN out of the derivatives.
LOG_ZERO = -1e100


def _is_concrete(array: Array) -> bool:
    return not isinstance(array, jax.core.Tracer)


class Ragged:
    """Where each of `size` entries stands in its ranking."""

    def __init__(self, offsets: Array, size: int) -> None:
        self.count, self.entries = len(offsets) - 1, jnp.arange(size)
        if _is_concrete(offsets):  # XLA would take seconds to fold the same constants.
            bounds: Any = np.append(np.asarray(offsets), size)
            ranking_indices: Any = np.repeat(np.arange(self.count + 1), np.diff(bounds))
            self.longest = int(np.diff(bounds[:-1]).max(initial=1))
        else:
            bounds, self.longest = jnp.append(offsets, size), size
            ranking_indices = jnp.searchsorted(offsets, self.entries, side="right") - 1
        self.owners, self.starts = jnp.asarray(ranking_indices), jnp.asarray(bounds[ranking_indices])
        self.places = self.entries - self.starts
        # How many entries of its ranking follow each entry.
        self.below = jnp.asarray((bounds[ranking_indices + 1] - np.arange(size) - 1) * (ranking_indices < self.count))

    def totals(self, values: Array) -> Array:
        return jax.ops.segment_sum(values, self.owners, self.count, indices_are_sorted=True)

    def for_each_entry(self, values: Array) -> Array:
        return values.at[self.owners].get(mode="fill", fill_value=0)

    def ahead(self, values: Array, fill: float, step: int | Array = 1) -> Array:
        """Give each entry the value of the one `step` places lower, along the last axis."""
        return jnp.where(self.below >= step, jnp.roll(values, -step, axis=-1), fill)

    def log_sums_from_here(self, values: Array) -> Array:
        """Return the log of the sum of exp(values) over each entry and those below it.

        Each step doubles the stretch that is summed, so the depth is the logarithm of the longest ranking. A sum is
        held as a multiple of its largest term, which no finite values can overflow.
        """

        def double(iteration: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
            top, total = state
            lower_top, lower_total = self.ahead(top, LOG_ZERO, 2**iteration), self.ahead(total, 0.0, 2**iteration)
            ratio = jnp.exp(-jnp.abs(top - lower_top))
            total = jnp.where(top >= lower_top, total + ratio * lower_total, ratio * total + lower_total)
            return jnp.maximum(top, lower_top), total

        top = lax.stop_gradient(values)
        top, total = lax.fori_loop(0, (self.longest - 1).bit_length(), double, (top, jnp.exp(values - top)))
        return top + jnp.log(total)


def find_group_starts(opens: Array) -> Array:
    """Return the first entry of each entry's group."""
    return lax.cummax(jnp.where(opens, jnp.arange(len(opens)), 0))


def sort_within(keys: Array, offsets: Array) -> Array:
    return jnp.lexsort((keys, Ragged(offsets, len(keys)).owners))


def for_each_entry(values: Array, offsets: Array, links: Array) -> Array:
    return Ragged(offsets, len(links)).for_each_entry(values)


def arrange_orderings(orderings: Array, k: Array, available: Array) -> tuple[Array, Array, Array, Array, Array]:
    """As `kernels.conversions.arrange_orderings`, padded if `available` is not a constant."""
    count, size = available.shape
    available_count, positions = available.sum(axis=1), jnp.arange(orderings.shape[1])
    expected_count = jnp.clip(k, 0, available_count)
    cells = (
        jnp.arange(count)[:, None],
        jnp.where((positions < expected_count[:, None]) & (orderings >= 0), orderings, size),
    )
    item_positions = jnp.full((count, size), size).at[cells].min(positions, mode="drop")
    listed = (available & (item_positions < size)).sum(axis=1)
    items = jnp.argsort(jnp.where(available, item_positions, size + 1), axis=1)
    links = jnp.where(jnp.arange(size) > listed[:, None], UNORDERED, BELOW).astype(jnp.int8)
    selected_indices = jnp.argsort((jnp.arange(size) >= available_count[:, None]).ravel())
    offsets: Any = jnp.append(0, jnp.cumsum(available_count))
    if _is_concrete(available):
        offsets = np.append(0, np.asarray(available).sum(axis=1).cumsum())
        selected_indices = selected_indices[: offsets[-1]]
    return (
        selected_indices // size,
        items.ravel()[selected_indices],
        offsets,
        links.ravel()[selected_indices],
        listed == expected_count,
    )


def arrange_ranks(ranks: Array, offsets: Array, hidden: Array, allow_ties: Array) -> tuple[Array, Array, Array]:
    """As `kernels.conversions.arrange_ranks`."""
    ragged, order = Ragged(offsets, len(ranks)), sort_within(ranks, offsets)
    ranked, follows = ranks[order], ragged.places > 0
    shared = follows & (ranked == jnp.roll(ranked, 1))
    unordered = follows & ragged.ahead(hidden, False)[jnp.roll(find_group_starts(~shared), 1)]
    links = jnp.where(shared, jnp.where(unordered, UNORDERED, TIED), BELOW).astype(jnp.int8)
    valid = jnp.where(
        shared, jnp.where(unordered, hidden, allow_ties[0]), (ranked == ragged.places + 1) & ~(unordered & hidden)
    )
    return order, links, ragged.totals(1 * ~valid) == 0


def hide_places(order: Array, links: Array, offsets: Array, hidden: Array) -> Array:
    """As `kernels.conversions.hide_places`. Whether a group goes on depends on where it began, so this is a loop."""
    ragged = Ragged(offsets, len(order))
    opens_hidden = ragged.ahead(hidden, False)

    def step(first: Array, position: Array) -> tuple[Array, Array]:
        opens = (ragged.places[position] == 0) | (
            (links[position] == BELOW) & ~(hidden[position] & opens_hidden[first])
        )
        first = jnp.where(opens, position, first)
        return first, first

    firsts = lax.scan(step, jnp.zeros((), int), ragged.entries)[1]
    return jnp.zeros_like(order).at[order].set(firsts - ragged.starts + 1)
