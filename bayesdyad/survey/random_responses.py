"""The answers that someone who guesses could have given to the same tasks."""

import itertools
import math
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

from bayesdyad._typing import Array
from bayesdyad.data import Rankings
from bayesdyad.data.combine import times_and_margins
from bayesdyad.data.outside_option import DUAL_RESPONSE, NONE, is_outside
from bayesdyad.kernels import layout

# A task with more possible answers than this gets a random sample of them. A best and worst among five has 20.
MAX_RESPONSES = 24


class Answers(NamedTuple):
    """For each task in turn: the answer that was given, and then some that are equally likely for a guess."""

    rankings: Rankings
    # Where each task's answers start.
    offsets: Array


@cache
def _enumerate_responses(sizes: tuple[int, ...]) -> Array:
    """Return each partition of the positions into groups of these sizes, as a row."""
    positions = range(sum(sizes))
    rows: list[tuple[int, ...]] = [()]
    for size in sizes:
        rows = [
            row + group
            for row in rows
            for group in itertools.combinations([position for position in positions if position not in row], size)
        ]
    return np.array(rows, np.int64)


def _list_random_orders(groups: Array, rng: np.random.Generator) -> Array:
    """Return rows that each reorder some entries, given the group of the ranking that each is in."""
    sizes = tuple(np.unique(groups, return_counts=True)[1].tolist())
    count = math.factorial(len(groups)) // math.prod(map(math.factorial, sizes))
    if count <= MAX_RESPONSES:
        return _enumerate_responses(sizes)
    return rng.permuted(np.tile(np.arange(len(groups)), (MAX_RESPONSES, 1)), axis=1)


def list_possible_responses(data: Rankings, rng: np.random.Generator) -> Answers:
    # Where a second question placed the none option or the anchor, it stays there, and the items move around it.
    is_fixed = is_outside(data)
    if NONE in data.columns and DUAL_RESPONSE not in data.columns:
        is_fixed = np.zeros_like(is_fixed)
    groups = np.cumsum(data.links == layout.BELOW)
    orders = []
    for start, stop in itertools.pairwise(data.offsets):
        entries = np.arange(start, stop)
        movable = entries[~is_fixed[entries]]
        guesses = _list_random_orders(groups[movable], rng)
        order = np.tile(entries, (1 + len(guesses), 1))
        order[1:, movable - start] = movable[guesses]
        orders.append(order)

    counts = np.array([len(order) for order in orders])
    tasks = np.repeat(np.arange(len(data)), counts)
    entries = np.concatenate([order.ravel() for order in orders])
    link_indices, offsets = layout.entries_of(data.offsets, tasks)
    rankings = replace(
        data,
        ids=data.ids[tasks],
        weights=data.weights[tasks],
        groups=data.groups.iloc[tasks],
        dyad_features=data.dyad_features.iloc[entries].reset_index(drop=True),
        offsets=offsets,
        links=data.links[link_indices],
        item_codes=data.item_codes[entries],
        context_codes=data.context_codes[entries],
        **times_and_margins(data, tasks),
    )
    return Answers(rankings, layout.offsets_of(counts))
