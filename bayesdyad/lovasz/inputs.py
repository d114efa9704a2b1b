"""Checks of the scores and orderings that the numeric and the symbolic divergences both take."""

from typing import Any

import numpy as np

from bayesdyad._typing import Array
from bayesdyad.data.alignment import in_pandas, is_labelled, is_numbered
from bayesdyad.errors import DataError, show
from bayesdyad.lovasz.functions import Submodular, as_finite_array, require_function


def is_symbolic(value: Any) -> bool:
    """Recognise a PyTensor variable without importing PyTensor."""
    return hasattr(value, "owner") and hasattr(value, "type")


def require_item_order(x: Any, f: Submodular) -> None:
    """Orderings and results number the items by position, so labelled scores must be in a labelled function's order."""
    if f.labels is None or not is_labelled(x):
        return
    items = x.axes[-1]
    if not (items.equals(f.labels) or (is_numbered(items) and not items.isin(f.labels).all())):
        raise DataError(f"The scores must be labelled with the items of {f!r}, in its order. Pass scores[f.labels].")


def validate_scores(x: Any, f: Submodular) -> Array:
    scores = as_finite_array(x, "The scores", DataError)
    if scores.ndim == 0 or scores.shape[-1] == 0:
        raise DataError("The scores need a last axis that runs over the items.")
    require_function(f, scores.shape[-1])
    require_item_order(in_pandas(x), f)
    return scores


def validate_unit_scores(x: Any) -> Array:
    """Refuse scores outside the unit cube."""
    scores = np.atleast_1d(as_finite_array(x, "The scores", DataError))
    if (outside := (scores < 0) | (scores > 1)).any():
        raise DataError(
            f"The scores must lie between 0 and 1, but one is {scores[outside][0]:g}. Rescale them, as with "
            "(x - low) / (high - low)."
        )
    return scores


def as_item_indices(values: Any) -> Array:
    numbers = as_finite_array(values, "An ordering", DataError)
    if numbers.ndim == 0 or (numbers != np.round(numbers)).any():
        raise DataError(f"An ordering must list item numbers from 0, best first, not {show(values)}.")
    return numbers.astype(np.int64)


def compute_tier_keys(ordering: Any, count: int, *, complete: bool = False) -> Array:
    """Return a key for each item that is lower for the better, and equal where the ordering does not say."""
    if isinstance(ordering, list | tuple) and any(isinstance(group, set | frozenset) for group in ordering):
        groups = [sorted(group) if isinstance(group, set | frozenset) else [group] for group in ordering]
        tiers = np.repeat(np.arange(len(groups) + 1), [*map(len, groups), count + 1])
        return tiers[compute_tier_keys([item for group in groups for item in group], count, complete=complete)]
    items = as_item_indices(ordering)
    listed, tiers = items >= 0, np.full((*items.shape[:-1], count + 1), count)
    np.put_along_axis(tiers, np.where(listed & (items < count), items, count), np.arange(items.shape[-1]), axis=-1)
    listed_count = (tiers[..., :count] < count).sum(axis=-1)
    wrong = (listed != (np.arange(items.shape[-1]) < listed_count[..., None])).any(axis=-1) | (items < -1).any(axis=-1)
    if (wrong := wrong | (complete & (listed_count < count))).any():
        raise DataError(
            f"The ordering {show(items[wrong][0].tolist())} must list {'all the' if complete else 'distinct'} items, "
            f"numbered 0 to {count - 1}, best first. To turn ranks into orderings, use np.argsort(ranks, axis=-1)."
        )
    return tiers[..., :count]
