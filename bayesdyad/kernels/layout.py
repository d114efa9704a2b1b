"""The ragged layout of rankings, and index arithmetic on it."""

import numpy as np

from bayesdyad._typing import Array

# How an entry stands to the one before it. The first entry of a ranking is always BELOW.
BELOW = 0
TIED = 1
UNORDERED = 2


def offsets_of(sizes: Array) -> Array:
    """Return the offsets of consecutive runs with these sizes."""
    offsets = np.zeros(len(sizes) + 1, np.int64)
    np.cumsum(sizes, out=offsets[1:])
    return offsets


def owners(offsets: Array) -> Array:
    """Return the ranking that each entry belongs to."""
    return np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))


def entries_of(offsets: Array, rankings: Array) -> tuple[Array, Array]:
    """Return the entries of the chosen rankings, and their new offsets."""
    sizes = offsets[rankings + 1] - offsets[rankings]
    chosen = offsets_of(sizes)
    return np.arange(chosen[-1]) + np.repeat(offsets[rankings] - chosen[:-1], sizes), chosen


def group_offsets(links: Array) -> Array:
    """Return the offsets of the groups: single items, ties and unordered groups."""
    return np.append(np.flatnonzero(links == BELOW), len(links))


def group_kinds(links: Array, groups: Array) -> Array:
    """Return each group's kind: BELOW for a single item, otherwise TIED or UNORDERED."""
    return links[groups[1:] - 1]


def ranks_of(offsets: Array, links: Array) -> Array:
    """Return each entry's rank from 1. The members of a group share its best place."""
    groups = group_offsets(links)
    return np.repeat(groups[:-1], np.diff(groups)) - np.repeat(offsets[:-1], np.diff(offsets)) + 1


def has_inner_unordered(offsets: Array, links: Array) -> Array:
    """Flag the rankings in which an unordered group has something below it."""
    follows_unordered = np.flatnonzero((links[:-1] == UNORDERED) & (links[1:] == BELOW)) + 1
    ranking = np.searchsorted(offsets, follows_unordered, side="right") - 1
    flags = np.zeros(len(offsets) - 1, bool)
    flags[ranking[offsets[ranking] != follows_unordered]] = True
    return flags
