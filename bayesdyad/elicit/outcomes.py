"""The answers that a question can have, and their probabilities under any family."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd

from bayesdyad._typing import Array
from bayesdyad.data import Rankings
from bayesdyad.data.assemble import find_tie_sizes
from bayesdyad.elicit.response_types import Asked
from bayesdyad.families import Family
from bayesdyad.families.graded_pairs import order_pairs_by_margin
from bayesdyad.kernels.layout import BELOW, TIED, offsets_of

# With more possible answers than this, as many are sampled.
MAX_RESPONSES = 24


def restrict_to_family(asked: Asked, family: Family) -> Asked:
    """A family of best-worst answers takes no more than that from a ranking."""
    return asked if asked.top or family.traits.orders_the_middle else Asked(1, has_worst=True)


@cache
def enumerate_responses(size: int, tie_sizes: tuple[int, ...], asked: Asked) -> tuple[Array, Array] | None:
    """Return the (answer, place) orders and links, or None if there are too many."""
    if asked.top is not None:
        named = asked.places(size)
        if math.perm(size, len(named)) > MAX_RESPONSES:
            return None
        positions = np.argsort([*named, *np.setdiff1d(np.arange(size), named)])
        picks = itertools.permutations(range(size), len(named))
        listed = np.array([[*pick, *np.delete(np.arange(size), pick)] for pick in picks])[:, positions]
        return listed, np.tile(asked.links(size), (len(listed), 1))
    if math.factorial(size) > MAX_RESPONSES:
        return None
    responses = [
        (order, (BELOW, *rest))
        for rest in itertools.product((BELOW, TIED), repeat=size - 1)
        if set(find_tie_sizes(np.array([BELOW, *rest]))) <= set(tie_sizes)
        for order in itertools.permutations(range(size))
        if all(link == BELOW or a < b for link, a, b in zip(rest, order, order[1:], strict=False))
    ]
    orders, links = zip(*responses, strict=True)
    return None if len(responses) > MAX_RESPONSES else (np.array(orders), np.array(links, np.int8))


def enumerate_graded_responses(size: int, family: Family, asked: Asked) -> tuple[Array, ...] | None:
    """Return what `enumerate_responses` does, and for graded pairs each answer's margin too."""
    if not asked.is_graded:
        return enumerate_responses(size, family.possible_ties, restrict_to_family(asked, family))
    margins = np.array([*family.win_grades, *np.negative(family.win_grades), *[0] * len(family.possible_ties)], float)
    order, links = order_pairs_by_margin(margins)
    return order.reshape(-1, 2) % 2, links.reshape(-1, 2), margins


def repeated(answers: Rankings, times: int) -> Rankings:
    """Return them so many times over, with only what a likelihood without raters reads."""
    return replace(
        answers,
        ids=pd.RangeIndex(times * len(answers)),
        weights=np.ones(times * len(answers)),
        offsets=offsets_of(np.tile(np.diff(answers.offsets), times)),
        links=np.tile(answers.links, times),
        item_codes=np.tile(answers.item_codes, times),
        dyad_features=answers.dyad_features.iloc[np.tile(np.arange(len(answers.links)), times)],
        times=None,
        margins=None if answers.margins is None else np.tile(answers.margins, times),
        outcomes=None if answers.outcomes is None else np.tile(answers.outcomes, (times, 1)),
    )


def sample_answers(
    family: Family, sets: Rankings, utility: Array, extras: Sequence[Array], asked: Asked, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Return (question, answer, place) orders and links from the posterior predictive."""
    draws, count, size = utility.shape
    values = utility[rng.integers(draws, size=MAX_RESPONSES)].ravel()
    offsets = np.arange(MAX_RESPONSES * count + 1) * size
    order, links = family.for_offer(sets).draw(values, offsets, extras, rng, ties=asked.top is None)
    if asked.top is not None:
        links = np.tile(asked.links(size), MAX_RESPONSES * count)
    return (order % size).reshape(-1, count, size).swapaxes(0, 1), links.reshape(-1, count, size).swapaxes(0, 1)


def find_likeliest_responses(utility: Array, links: Array) -> Array:
    """Return the order of the mean utilities, and that order with the closest neighbours that it orders swapped."""
    mean, rows = utility.mean(axis=0), np.arange(utility.shape[1])
    first = np.argsort(-mean)
    second = first.copy()
    position = np.where(links[1:] == BELOW, np.diff(np.take_along_axis(mean, first, 1)), -np.inf).argmax(axis=1)
    second[rows, position], second[rows, position + 1] = first[rows, position + 1], first[rows, position]
    return np.stack([first, second], axis=1)


def log_probabilities(
    family: Family,
    sets: Rankings,
    utility: Array,
    extras: Sequence[Array],
    orders: Array,
    links: Array,
    margins: Array | None = None,
) -> Array:
    """Return them as (draw, question, answer), by one call of the likelihood on every answer at every draw."""
    draws, count, size = utility.shape
    entries = (orders + size * np.arange(count)[:, None, None]).ravel()
    total = draws * len(entries) // size
    answered = replace(
        sets,
        ids=pd.RangeIndex(total),
        weights=np.ones(total),
        offsets=np.arange(0, (total + 1) * size, size),
        links=np.tile(np.broadcast_to(links, (count, *orders.shape[-2:])).ravel(), draws),
        item_codes=np.tile(sets.item_codes[entries], draws),
        times=None,
        margins=None if margins is None else np.tile(margins, draws * count),
    )
    if family.group_names:
        set_indices = np.tile(np.repeat(np.arange(count), orders.shape[-2]), draws)
        answered = replace(answered, groups=sets.groups.astype("category").iloc[set_indices])
    if names := family.features.get("dyad"):
        answered = replace(answered, dyad_features=sets.dyad_features[names].iloc[np.tile(entries, draws)])
    values = utility.reshape(draws, -1).take(entries, axis=1).ravel()
    return family.likelihood(answered).evaluate(values, extras)[0].reshape(draws, count, -1)
