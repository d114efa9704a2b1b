"""What a predictive check measures of the observed rankings, and of each replicate."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from bayesdyad._typing import Array
from bayesdyad.data import Rankings
from bayesdyad.kernels import layout
from bayesdyad.kernels.agreement import count_wins
from bayesdyad.posterior.censoring import Answers

_MAX_ITEMS = 100
_MAX_RANKS = 30


class Layout:
    """What is the same in every replicate. Entries are sorted only within rankings, so it holds by place too."""

    def __init__(self, sets: Rankings) -> None:
        self.sets = sets
        self.owners = layout.owners(sets.offsets)
        self.weights = sets.weights[self.owners]
        self.sizes = np.diff(sets.offsets)[self.owners]
        self.stops = sets.offsets[1:][self.owners]
        # How many places follow each.
        self.behind = self.stops - np.arange(len(self.owners)) - 1
        self.ranks = min(int(self.sizes.max()), _MAX_RANKS)
        offered = np.bincount(sets.item_codes, self.weights, len(sets.items))
        common = find_largest_indices(offered, _MAX_ITEMS)
        self.items = sets.items[common]
        self.offered = offered[common]
        new_codes = np.full(len(sets.items), len(common))
        new_codes[common] = np.arange(len(common))
        self.item_codes = new_codes[sets.item_codes]


def find_largest_indices(totals: Array, max_count: int) -> Array:
    """Return the indices of the largest totals that are not zero, in their own order."""
    return np.sort(np.argsort(-totals, kind="stable")[: min(max_count, np.count_nonzero(totals))])


@dataclass(frozen=True, eq=False)
class Outcome:
    """The data or a replicate. Its arrays are by place, unless they say otherwise."""

    layout: Layout
    answers: Answers

    @cached_property
    def ranks(self) -> Array:
        return layout.ranks_of(self.layout.sets.offsets, self.answers.links)

    @cached_property
    def item_codes(self) -> Array:
        return self.layout.item_codes[self.answers.order]

    def _flag_link_type(self, link_type: int) -> Array:
        is_linked = self.answers.links == link_type
        return is_linked | np.append(is_linked[1:], False)

    @cached_property
    def is_placed(self) -> Array:
        return ~self._flag_link_type(layout.UNORDERED) & (self.ranks <= self.layout.ranks)

    @cached_property
    def is_tied(self) -> Array:
        return self._flag_link_type(layout.TIED)

    def by_entry(self, values: Array) -> Array:
        result = np.empty(len(values))
        result[self.answers.order] = values
        return result

    @cached_property
    def win_shares(self) -> Array:
        """By entry: the share of the others in its set that it beats, with a half for those in its own group."""
        sizes = np.diff(layout.group_offsets(self.answers.links))
        mean_ranks = self.ranks + np.repeat(sizes - 1, sizes) / 2
        return self.by_entry((self.layout.sizes - mean_ranks) / (self.layout.sizes - 1))


class Statistic(ABC):
    """A number for each of some cells, or NaN where it is not defined."""

    name: str
    labels: pd.Index
    # Numbers that divide the cells into parts, any of which may show a misfit by itself.
    parts: Array | None = None

    @abstractmethod
    def of(self, outcome: Outcome, utility: Array) -> Array:
        """Return the cells, given each entry's utility. They must be linear in it."""

    @property
    def reads_utility(self) -> bool:
        return False


class RankMarginals(Statistic):
    name = "rank_marginals"

    def __init__(self, design: Layout) -> None:
        self.labels = pd.MultiIndex.from_product([design.items, range(1, design.ranks + 1)], names=["item", "rank"])

    def of(self, outcome: Outcome, utility: Array) -> Array:
        design = outcome.layout
        cells = (outcome.item_codes * design.ranks + outcome.ranks - 1)[outcome.is_placed]
        totals = np.bincount(cells, design.weights[outcome.is_placed], len(self.labels))
        return totals[: len(self.labels)] / np.repeat(design.offered, design.ranks)


class WinRates(Statistic):
    name = "win_rates"

    def __init__(self, design: Layout) -> None:
        self._pairs = np.triu_indices(len(design.items), 1)
        self.labels = pd.MultiIndex([design.items] * 2, self._pairs, names=["item", "opponent"])

    def of(self, outcome: Outcome, utility: Array) -> Array:
        sets = outcome.layout.sets
        wins = count_wins(
            outcome.item_codes, sets.offsets, outcome.answers.links, sets.weights, len(outcome.layout.items)
        )
        won = wins[self._pairs]
        return won / (won + wins.T[self._pairs])


class TieRate(Statistic):
    name = "tie_rate"
    labels = pd.Index(["tied"])

    def of(self, outcome: Outcome, utility: Array) -> Array:
        weights = outcome.layout.weights
        return np.array([weights @ outcome.is_tied / weights.sum()])


class Stages(Statistic):
    """At each place: how much better, in utility, the chosen item is than those that it was chosen over."""

    name = "stages"

    def __init__(self, design: Layout) -> None:
        self.labels = pd.RangeIndex(1, design.ranks + 1, name="place")

    @property
    def reads_utility(self) -> bool:
        return True

    def _sum_by_position(self, outcome: Outcome, values: Array | float) -> Array:
        design = outcome.layout
        is_choice = outcome.is_placed & (design.behind > 0)
        return np.bincount(outcome.ranks[is_choice] - 1, (design.weights * values)[is_choice], design.ranks)

    def choices(self, outcome: Outcome) -> Array:
        """Return the weight of the choices at each place."""
        return self._sum_by_position(outcome, 1.0)

    def of(self, outcome: Outcome, utility: Array) -> Array:
        design = outcome.layout
        ordered_utility = utility[outcome.answers.order]
        suffix_sums = np.append(np.cumsum(ordered_utility[::-1])[::-1], 0.0)
        leads = ordered_utility - (suffix_sums[1:] - suffix_sums[design.stops]) / np.maximum(design.behind, 1)
        return self._sum_by_position(outcome, leads) / self.choices(outcome)
