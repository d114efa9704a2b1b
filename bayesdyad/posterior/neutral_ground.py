"""All the items side by side, where the training sets favoured some or never brought them together.

On neutral ground nobody has the advantage, and every item has the same, typical value of each other dyad feature.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayesdyad._typing import Array
from bayesdyad.data import Rankings
from bayesdyad.data.features import is_categorical
from bayesdyad.data.outside_option import is_outside
from bayesdyad.data.pairs import ADVANTAGE
from bayesdyad.model.inputs import Inputs
from bayesdyad.priors.blocks import CONTEXT, ITEM


def is_possible(inputs: Inputs, data: Rankings) -> bool:
    """Whether the model reads dyad features, and can tell the items apart without them."""
    # A line-up that changes by match has no strength apart from its match.
    has_fixed_members = inputs.reads_item_names and not inputs.reads_context_ids
    if not inputs.features["dyad"] or not (ITEM in inputs.id_kinds or inputs.features["item"] or has_fixed_members):
        return False
    # An item that is ranked once, as a document for one query is, has no standing apart from that set.
    return len(data.links) > len(np.unique(data.item_codes))


def is_needed(inputs: Inputs, data: Rankings) -> bool:
    """Whether, besides, the training sets are no fair comparison of the items."""
    if not is_possible(inputs, data):
        return False
    return ADVANTAGE in inputs.features["dyad"] or np.diff(data.offsets).min() < len(np.unique(data.item_codes))


def other_inputs(inputs: Inputs) -> Inputs:
    """Return what still has to be said of a set on neutral ground."""
    return replace(inputs, features={**inputs.features, "dyad": []}, reads_context_ids=CONTEXT in inputs.id_kinds)


def typical(values: pd.Series, weights: Array | None = None) -> Any:
    """Return the weighted mode of a category, or the weighted median of a number."""
    if weights is None or not weights.any():
        weights = np.ones(len(values))
    if is_categorical(values):
        return pd.Series(weights).groupby(values.array, observed=True).sum().idxmax()
    # The mean of the lower and the upper median, which equals the median of the rows that the weights count.
    lower, negated_upper = (
        np.quantile(sign * values.to_numpy(), 0.5, weights=weights, method="inverted_cdf") for sign in (1, -1)
    )
    return (lower - negated_upper) / 2


def dyad_features(inputs: Inputs, data: Rankings, items: pd.Index) -> pd.DataFrame:
    """Return a row for each of these items. A feature that only ever differs between items stays each item's own."""
    has_attributes = ~is_outside(data)
    weights = np.repeat(data.weights, np.diff(data.offsets))[has_attributes]
    codes, first, item_of = np.unique(data.item_codes, return_index=True, return_inverse=True)
    positions = data.items[codes].get_indexer(items)
    is_known = positions >= 0
    sources = first[positions]
    table = {}
    for name in inputs.features["dyad"]:
        values = data.dyad_features[name]
        numbers = values.array.codes if is_categorical(values) else values.to_numpy()
        is_by_item = name != ADVANTAGE and (numbers == numbers[first][item_of]).all()
        keeps_own = is_known & (is_by_item | ~has_attributes[sources])
        usual = 0.0 if name == ADVANTAGE and not is_categorical(values) else typical(values[has_attributes], weights)
        table[name] = values.iloc[sources].reset_index(drop=True).where(keeps_own, usual)
    return pd.DataFrame(table, pd.RangeIndex(len(items)))
