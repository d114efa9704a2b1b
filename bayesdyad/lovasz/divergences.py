"""The Lovász extension, its subgradients, and the Lovász-Bregman divergence."""

import graphlib
from collections.abc import Collection
from typing import Any

import numpy as np

from bayesdyad._typing import Array, Tensor
from bayesdyad.errors import DataError, listing, show
from bayesdyad.kernels.mallows.lattice import best_extensions
from bayesdyad.lovasz.functions import Submodular, require_function
from bayesdyad.lovasz.inputs import as_item_indices, compute_tier_keys, is_symbolic, validate_scores


def _invert_permutation(order: Array) -> Array:
    positions = np.empty_like(order)
    np.put_along_axis(positions, order, np.arange(order.shape[-1]), axis=-1)
    return positions


def _compute_extension(scores: Array, f: Submodular) -> Array:
    return (scores * f.gains(_invert_permutation(np.argsort(-scores, axis=-1)), scores.shape[-1])).sum(axis=-1)


def subgradient(ordering: Any, f: Submodular) -> Array:
    """Return h_σ: what each item adds to those above it. It is a subgradient of `extension` at scores in that order.

    Parameters
    ----------
    ordering : array_like of int, shape (..., n)
    f : set function

    Returns
    -------
    ndarray, shape (..., n)
        By item.

    Examples
    --------
    >>> from bayesdyad.lovasz import Cardinality
    >>> import bayesdyad as bd
    >>> bd.lovasz.subgradient([2, 0, 1], Cardinality([5, 3, 0]))
    array([3., 0., 5.])
    """
    items = as_item_indices(ordering)
    require_function(f, items.shape[-1])
    return f.gains(compute_tier_keys(items, items.shape[-1], complete=True), items.shape[-1])


def extension(x: Any, f: Submodular) -> Tensor:
    """Return the Lovász extension of `f` at the scores: the largest ⟨x, h_σ⟩, which their own order attains.

    Parameters
    ----------
    x : array_like or PyTensor variable, shape (..., n)
    f : set function

    Examples
    --------
    >>> from bayesdyad.lovasz import TopK
    >>> import bayesdyad as bd
    >>> float(bd.lovasz.extension([3.0, 1.0, 2.0], TopK(2)))
    5.0
    """
    if is_symbolic(x):
        from bayesdyad.lovasz import symbolic

        return symbolic.extension(x, f)
    return _compute_extension(validate_scores(x, f), f)


def divergence(x: Any, ordering: Any, f: Submodular) -> Tensor:
    """Return the Lovász-Bregman divergence d(x‖σ) = ⟨x, h_{σ_x} − h_σ⟩ of scores from an ordering.

    It takes O(n log n) for a function of cardinality. An ordering that is not complete has the least divergence of
    any that completes it.

    Parameters
    ----------
    x : array_like or PyTensor variable, shape (..., n)
        Scores; higher is better.
    ordering : array_like of int or PyTensor variable, shape (..., k)
        Item numbers, best first. Items left out come below the rest, and -1 pads a top-k list. A single ordering
        may hold sets, for groups whose inner order is unknown: ``[2, {0, 3}, 1]``.
    f : set function

    Returns
    -------
    ndarray or PyTensor variable
        Of the shape that the two batches broadcast to; symbolic, and differentiable in `x`, if either input is.

    Examples
    --------
    >>> from bayesdyad.lovasz import DCG
    >>> import bayesdyad as bd
    >>> bd.lovasz.divergence([3.0, 1.0, 2.0], [[0, 2, 1], [2, 0, 1], [1, -1, -1]], DCG()).round(3)
    array([0.   , 0.369, 0.869])
    """
    if is_symbolic(x) or is_symbolic(ordering):
        from bayesdyad.lovasz import symbolic

        return symbolic.divergence(x, ordering, f)
    scores = validate_scores(x, f)
    count = scores.shape[-1]
    tiers = compute_tier_keys(ordering, count)
    try:
        keys = np.broadcast_arrays(-scores, tiers)
    except ValueError as error:
        raise DataError(
            f"Scores in a batch of shape {scores.shape[:-1]} do not broadcast with orderings in one of "
            f"{tiers.shape[:-1]}. For every pair, pass x[:, None]."
        ) from error
    is_full = (tiers.sum(axis=-1) == count * (count - 1) // 2).all() and (tiers < count).all()
    positions = tiers if is_full else _invert_permutation(np.lexsort(keys, axis=-1))
    sorted_gains = f.gains(_invert_permutation(np.argsort(-scores, axis=-1)), count)
    return np.maximum((scores * (sorted_gains - f.gains(positions, count))).sum(axis=-1), 0.0)


def partial_order_divergence(x: Any, pairs: Collection[tuple[int, int]], f: Submodular) -> Array:
    """Return the least `divergence` of any ordering that respects a partial order, for up to 20 items.

    Parameters
    ----------
    x : array_like, shape (..., n)
    pairs : list of (int, int)
        Each is a better item and a worse one.
    f : set function

    Examples
    --------
    >>> from bayesdyad.lovasz import Cardinality
    >>> import bayesdyad as bd
    >>> float(bd.lovasz.partial_order_divergence([3.0, 1.0, 2.0], [(1, 2)], Cardinality([2, 1, 0])))
    1.0
    """
    scores = validate_scores(x, f)
    count = scores.shape[-1]
    table, edges = f.table(np.arange(count)), as_item_indices(list(pairs) or np.zeros((0, 2)))
    if edges.shape[1:] != (2,) or ((edges < 0) | (edges >= count)).any():
        raise DataError(f"pairs must list (better, worse) items, numbered 0 to {count - 1}, not {show(pairs)}.")
    try:
        graphlib.TopologicalSorter({i: edges[edges[:, 1] == i, 0].tolist() for i in range(count)}).prepare()
    except graphlib.CycleError as error:
        raise DataError(f"The pairs form a cycle, {listing(error.args[1])}. Leave one of them out.") from None
    predecessor_masks = np.zeros(count, np.int64)
    np.bitwise_or.at(predecessor_masks, edges[:, 1], 1 << edges[:, 0])
    best = best_extensions(scores.reshape(-1, count), table, predecessor_masks).reshape(scores.shape[:-1])
    return np.maximum(_compute_extension(scores, f) - best, 0.0)
