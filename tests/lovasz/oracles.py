"""Lovász-Bregman definitions by enumeration, and random submodular functions."""

import itertools

import numpy as np
from scipy.special import softmax

from bayesdyad.lovasz import DCG, Cardinality, Cut, SetFunction, TopK


def _coverage(rng, size):
    covers, worth = rng.random((size, 6)) < 0.4, rng.random(6)
    own = rng.random(size)
    return SetFunction(lambda items: worth @ covers[list(items)].any(axis=0) + own[list(items)].sum() ** 0.5, size)


FUNCTIONS = {
    "cardinality": lambda rng, size: Cardinality(-np.sort(rng.normal(size=size))),
    "few increments": lambda rng, size: Cardinality([3, *-np.sort(rng.integers(0, 3, size - 1))]),
    "top-k": lambda rng, size: TopK(max(size // 2, 1)),
    "cut": lambda rng, size: Cut(rng.random((size, size)) / 2),
    "coverage": _coverage,
    "sum": lambda rng, size: 2 * DCG(3) + Cut(rng.random((size, size))) * 0.3,
}


def gains(f, ordering):
    """What each place adds, from the values of f alone."""
    return np.diff([f(ordering[:place]) for place in range(len(ordering) + 1)])


def score(f, x, ordering):
    return np.asarray(x)[list(ordering)] @ gains(f, ordering)


def divergence(f, x, ordering):
    return score(f, x, np.argsort(-np.asarray(x)).tolist()) - score(f, x, ordering)


def orderings(f, utility, items=None):
    """Every ordering of the items, with its probability."""
    items = range(len(utility)) if items is None else sorted(items)
    values = {frozenset(s): f(s) for size in range(len(items) + 1) for s in itertools.combinations(items, size)}
    listed = list(itertools.permutations(items))
    scores = [score(lambda members: values[frozenset(members)], utility, ordering) for ordering in listed]
    return dict(zip(listed, softmax(scores), strict=True))


def chance_of(probabilities, groups):
    """Sum over every order of every group."""
    return sum(probabilities[sum(parts, ())] for parts in itertools.product(*map(itertools.permutations, groups)))


def marginals(probabilities, size):
    """The (item, place) probabilities, and those of an item coming above another."""
    by_place, above = np.zeros((size, size)), np.eye(size) / 2
    for ordering, probability in probabilities.items():
        by_place[list(ordering), range(size)] += probability
        places = np.argsort(ordering)
        above += probability * (places[:, None] < places)
    return by_place, above


def discordant(a, b):
    return sum(b.index(i) > b.index(j) for i, j in itertools.combinations(a, 2))
