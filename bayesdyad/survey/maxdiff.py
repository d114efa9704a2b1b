"""MaxDiff scores on the probability scale."""

from typing import Any, Literal

import numpy as np
import pandas as pd
from scipy.special import expit

from bayesdyad._typing import Array
from bayesdyad.api import Fit
from bayesdyad.data import Rankings
from bayesdyad.data.outside_option import ANCHOR, is_outside
from bayesdyad.errors import DataError, ModelError, listing, require_choice, require_count
from bayesdyad.market.part_worths import averaged, real_items
from bayesdyad.market.products import Products
from bayesdyad.market.target_population import DRAWS, Audience, Selection
from bayesdyad.posterior import neutral_ground
from bayesdyad.priors.blocks import ITEM


def _find_modal_task_size(data: Rankings) -> int:
    """Return the commonest number of items in a task. A question of one item against the anchor is not a task."""
    sizes = np.add.reduceat(1 * ~is_outside(data), data.offsets[:-1])
    return max(int(np.bincount(sizes, sizes > 1).argmax()), 2)


def _build_item_products(fit: Fit, items: pd.Index) -> Products:
    inputs = fit.posterior.inputs
    if ITEM not in inputs.id_kinds and not inputs.features["item"]:
        raise ModelError(
            f"MaxDiff scores are for items, and this model reads only the dyad features "
            f"{listing(inputs.features['dyad'])}. See part_worths."
        )
    return Products.of(fit, neutral_ground.dyad_features(inputs, fit.data, items), items, items)


def maxdiff_scores(
    fit: Fit,
    *,
    anchored: bool = False,
    size: int | None = None,
    over: Literal["sample", "population"] = "sample",
    segment: Any = None,
    by: Any = None,
    weights: Any = None,
    draws: int | None = DRAWS,
    ci_prob: float | None = None,
) -> pd.DataFrame:
    """Return each item's MaxDiff score, from 0 to 100: worked out for each person, and then averaged.

    With a person's utilities u centred on zero, exp(u) / (exp(u) + size − 1) is the chance that the item is picked as
    best among average items. Those chances are scaled to sum to 100, so an item with twice the score is twice as
    likely to be picked.

    Parameters
    ----------
    fit : Fit
    anchored : bool
        For anchored MaxDiff: measure u from the anchor, and scale the chances so that the anchor scores 100. An item
        above 100 clears the threshold, the most is 100 × `size`, and the scores have no fixed sum.
    size : int, optional
        The number of items in a task. By default, the number most often shown.
    over, segment, by, weights, draws, ci_prob
        As for `bayesdyad.market.shares`. With `by` naming the person, these are each person's scores.

    Returns
    -------
    DataFrame
        By item: ``mean``, ``sd``, ``lower`` and ``upper``.

    Examples
    --------
    >>> import bayesdyad as bd
    >>> answers = [["a", bd.Unordered(["b", "c"]), "d"], ["b", bd.Unordered(["a", "d"]), "c"]]
    >>> data = bd.Rankings.from_orderings(answers, weight=[3, 1])
    >>> fit = bd.Model(data, bd.Items(scale=1)).fit("laplace", random_seed=0)
    >>> scores = bd.survey.maxdiff_scores(fit)["mean"]
    >>> scores.idxmax(), round(scores.sum())
    ('a', 100)
    """
    target_population = Audience.of(fit, Selection(over, segment, by, weights), draws, ci_prob)
    require_choice("anchored", anchored, (False, True))
    shown = _find_modal_task_size(fit.data) if size is None else size
    require_count("size", shown, 2)
    if anchored and ANCHOR not in fit.data.columns:
        raise DataError("These answers have no anchor. Give Rankings.from_best_worst passes= or dual_response=.")
    items = real_items(fit.data).rename("item")

    def compute_relative_scores(utility: Array) -> Array:
        probabilities = expit(utility - utility.mean(axis=-1, keepdims=True) - np.log(shown - 1))
        return 100 * probabilities / probabilities.sum(axis=-1, keepdims=True)

    def compute_anchored_scores(utility: Array) -> Array:
        return 100 * shown * expit(utility[..., :-1] - utility[..., -1:] - np.log(shown - 1))

    if anchored:
        products = _build_item_products(fit, items.append(pd.Index([fit.data.columns[ANCHOR]])))
        return target_population.frame(
            averaged(target_population, products, compute_anchored_scores), items, "MaxDiff score, anchor = 100"
        )
    return target_population.frame(
        averaged(target_population, _build_item_products(fit, items), compute_relative_scores), items, "MaxDiff score"
    )
