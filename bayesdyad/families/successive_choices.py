"""Predictions for families whose rankings are successive choices with no closed-form marginals."""

import math
import zlib
from abc import abstractmethod
from collections.abc import Sequence
from typing import Self

import numpy as np

from bayesdyad._typing import Array
from bayesdyad.families.base import Family, Seconds, Traits

# Up to this many items, the marginals are summed over subsets.
_MAX_EXACT_ITEMS = 10
# Past that, each call simulates this many rankings over its draws: a standard error of at most .0035.
_SIMULATIONS = 20_000
_SIMULATIONS_FOR_MEANS = 4_000
# Fewer are simulated where they would compare more pairs of items than this.
_MAX_SIMULATED_PAIRS = 10**8


class SuccessiveChoices(Family):
    """A subclass gives `draw` and the two abstract methods, each of which takes one set's (draw, item) utilities."""

    @abstractmethod
    def compute_choice_probabilities(self, utility: Array, extras: Sequence[Array]) -> Array:
        """Return the (draw, item) probabilities of coming first."""

    @abstractmethod
    def enumerate_marginals(self, utility: Array, extras: Sequence[Array]) -> tuple[Array, Array]:
        """Return the exact (draw, item, rank) and (draw, item, opponent) probabilities."""

    def select_entries(self, entries: slice) -> Self:
        """Return the family for some of the entries that `for_offer` was given."""
        return self

    @property
    def is_log_concave(self) -> bool:
        return False

    @property
    def traits(self) -> Traits:
        provenance = {"marginals": f"ranks after the first are simulated in sets of over {_MAX_EXACT_ITEMS} items"}
        return Traits(connected_wins_suffice=False, provenance=provenance)

    def seconds(self, size: int) -> Seconds:
        marginals = 2e-8 * size * 2**size if size <= _MAX_EXACT_ITEMS else 2e-5 + 1e-7 * size**2
        return Seconds(1e-8 * size + 2e-9 * size**2, marginals, marginals, marginals)

    def _simulate_ranks(self, utility: Array, extras: Sequence[Array], total: int) -> Array:
        """Return (draw, simulation, item) ranks from 0. The same utilities always give the same ones."""
        draws, size = utility.shape
        count = math.ceil(min(total, _MAX_SIMULATED_PAIRS / size**2) / draws)
        rng = np.random.default_rng(zlib.crc32(utility.tobytes()))
        offsets = size * np.arange(count + 1)
        ranks = np.empty((draws, count * size), np.int32)
        for draw, row in enumerate(ranks):
            draw_extras = [extra[draw] for extra in extras]
            order, _ = self.draw(np.tile(utility[draw], count), offsets, draw_extras, rng, ties=False)
            row[order] = np.arange(count * size) % size
        return ranks.reshape(draws, count, size)

    def rank_marginals(self, utility: Array, extras: Sequence[Array], ranks: int) -> Array:
        draws, size = utility.shape
        if ranks == 1:
            return self.compute_choice_probabilities(utility, extras)[..., None]
        marginals = np.zeros((draws, size, max(size, ranks)))
        if size <= _MAX_EXACT_ITEMS:
            marginals[..., :size], _ = self.enumerate_marginals(utility, extras)
        else:
            simulated = self._simulate_ranks(utility, extras, _SIMULATIONS)
            indices = size * np.arange(draws * size).reshape(draws, 1, size) + simulated
            counts = np.bincount(indices.ravel(), minlength=draws * size**2)
            marginals[..., :size] = counts.reshape(draws, size, size) / simulated.shape[1]
        return marginals[..., :ranks]

    def pairwise(self, utility: Array, extras: Sequence[Array]) -> Array:
        size = utility.shape[1]
        if size <= _MAX_EXACT_ITEMS:
            _, above = self.enumerate_marginals(np.ascontiguousarray(utility), extras)
        else:
            simulated = self._simulate_ranks(utility, extras, _SIMULATIONS)
            above = (simulated[..., None] < simulated[..., None, :]).mean(axis=1)
        above[:, np.arange(size), np.arange(size)] = 0.5
        return above

    def expected_ranks(self, utility: Array, offsets: Array, extras: Sequence[Array]) -> Array:
        ranks = np.empty(utility.shape[1])
        for entries in map(slice, offsets[:-1], offsets[1:], strict=False):
            family = self.select_entries(entries)
            set_utility = np.ascontiguousarray(utility[:, entries])
            if set_utility.shape[1] <= _MAX_EXACT_ITEMS:
                ranks[entries] = 0.5 + family.pairwise(set_utility, extras).mean(axis=0).sum(axis=0)
                continue
            means = family._simulate_ranks(set_utility, extras, _SIMULATIONS_FOR_MEANS).mean(axis=1)
            if self.traits.ranks_follow_utility:  # Sorting removes the simulation noise that could swap two items.
                means = np.take_along_axis(np.sort(means), np.argsort(np.argsort(-set_utility)), axis=1)
            ranks[entries] = 1 + means.mean(axis=0)
        return ranks
