"""Agreement between true and predicted ranks.

Each function takes two tables of ranks, ranking by item with 1 best, and returns the mean over rankings. A blank true
rank means that the item was not on offer. Equal true ranks state no order, and a ranking that states none is skipped.
With ``weight=``, a number for each ranking, the mean is weighted: a count of 3 is three rankings. pandas objects are
matched by label, and a masked rank is blank.
"""

from typing import Any

import numpy as np
import pandas as pd

from bayesdyad._typing import Array
from bayesdyad.data import Rankings
from bayesdyad.data.alignment import as_floats, in_pandas, is_labelled, is_numbered, match_label_positions
from bayesdyad.errors import DataError, require_count
from bayesdyad.kernels import layout
from bayesdyad.kernels.agreement import concordance
from bayesdyad.kernels.conversions import sort_within

__all__ = ["footrule", "kendall_tau", "ndcg", "spearman_rho", "top_k_accuracy"]


class Agreement:
    """Observed rankings beside a predicted rank for each of their entries. Lower predictions are better."""

    def __init__(self, data: Rankings, predicted: Array) -> None:
        self._data, self._ranking_indices = data, layout.owners(data.offsets)
        self._sizes = np.diff(data.offsets)[self._ranking_indices]
        self._positions = np.arange(len(predicted)) - data.offsets[self._ranking_indices] + 1.0
        self._tau = concordance(predicted, data.offsets, data.links)
        self._order = sort_within(predicted, data.offsets)
        self._true_groups = np.cumsum(data.links == layout.BELOW) - 1
        self._predicted_groups = (
            np.cumsum((self._positions == 1) | (np.diff(predicted[self._order], prepend=0) != 0)) - 1
        )

    def _average_over_true_ties(self, by_position: Array) -> Array:
        """Give each entry the mean, over the positions that its group spans, of `by_position`."""
        return (np.bincount(self._true_groups, by_position) / np.bincount(self._true_groups))[self._true_groups]

    def _average_over_predicted_ties(self, by_position: Array) -> Array:
        groups, values = self._predicted_groups, np.empty(len(by_position))
        values[self._order] = (np.bincount(groups, by_position) / np.bincount(groups))[groups]
        return values

    def _sum_by_ranking(self, values: Array) -> Array:
        return np.bincount(self._ranking_indices, values)

    def _average_ratio(self, numerator: Array, denominator: Any = 1.0) -> float:
        values = np.divide(numerator, denominator, out=np.zeros(len(numerator)), where=np.asarray(denominator) > 0)
        counted = ~np.isnan(self._tau) & (self._data.weights > 0)
        return float(np.average(values[counted], weights=self._data.weights[counted])) if counted.any() else np.nan

    def kendall_tau(self) -> float:
        return self._average_ratio(self._tau)

    def spearman_rho(self) -> float:
        centred = self._positions - (self._sizes + 1) / 2
        a, b = self._average_over_true_ties(centred), self._average_over_predicted_ties(centred)
        return self._average_ratio(
            self._sum_by_ranking(a * b), np.sqrt(self._sum_by_ranking(a * a) * self._sum_by_ranking(b * b))
        )

    def footrule(self) -> float:
        return self._average_ratio(
            self._sum_by_ranking(
                np.abs(
                    self._average_over_true_ties(self._positions) - self._average_over_predicted_ties(self._positions)
                )
            )
        )

    def ndcg(self, k: int | None = None) -> float:
        gains = self._average_over_true_ties(self._sizes - self._positions)
        discounts = (self._positions <= (k or np.inf)) / np.log2(1 + self._positions)
        return self._average_ratio(
            self._sum_by_ranking(gains * self._average_over_predicted_ties(discounts)),
            self._sum_by_ranking(gains * discounts),
        )

    def top_k_accuracy(self, k: int) -> float:
        """A true group that spans place k can fill only those of the top places that it holds."""
        top = 1.0 * (self._positions <= k)
        true, predicted = self._average_over_true_ties(top), self._average_over_predicted_ties(top)
        is_borderline = (true > 0) & (true < 1)
        available_size = self._sum_by_ranking(top * is_borderline)
        chosen = self._sum_by_ranking(is_borderline * (predicted == 1))
        hits = self._sum_by_ranking((true == 1) * predicted) + np.minimum(chosen, available_size)
        # Equal predictions across place k are taken in a random order, which gives a hypergeometric number more.
        is_open = (predicted > 0) & (predicted < 1)
        candidates = self._sum_by_ranking(is_borderline * is_open)
        if (rows := np.flatnonzero((candidates > 0) & (chosen < available_size))).size:
            from scipy.stats import hypergeom

            pool, slots = self._sum_by_ranking(is_open)[rows], self._sum_by_ranking(is_open * predicted)[rows].round()
            remaining_slots = (available_size - chosen)[rows]
            for extra_hits in range(int(remaining_slots.max())):
                hits[rows] += (extra_hits < remaining_slots) * hypergeom.sf(extra_hits, pool, candidates[rows], slots)
        return self._average_ratio(hits, self._sum_by_ranking(top))


def _align_items(true_ranks: Any, predicted_ranks: Any) -> Any:
    """Match the items by name, where both name them: by a frame's columns, or the index of a Series."""
    if not (is_labelled(true_ranks) and is_labelled(predicted_ranks)):
        return predicted_ranks
    expected, items = true_ranks.axes[-1], predicted_ranks.axes[-1]
    if items.equals(expected):
        return predicted_ranks
    if set(expected) == set(items) and items.is_unique:
        return predicted_ranks.take(items.get_indexer(expected), axis=predicted_ranks.ndim - 1)
    has_series = min(true_ranks.ndim, predicted_ranks.ndim) == 1
    if has_series and (is_numbered(expected) or is_numbered(items)):
        return predicted_ranks
    raise DataError("The true and the predicted ranks have different items as columns, or as the index of a Series.")


def _align_rankings(true_ranks: Any, values: Any, argument: str) -> Any:
    if not isinstance(true_ranks, pd.DataFrame):
        return values
    return values.iloc[match_label_positions(values.index, true_ranks.index, argument)]


def _as_table(ranks: Any) -> Any:
    """Convert Polars and Arrow. A frame's columns name the items, but a single column has no labels."""
    converted = in_pandas(ranks)
    return converted if converted is ranks or isinstance(converted, pd.DataFrame) else as_floats(converted)


def _build_agreement(true_ranks: Any, predicted_ranks: Any, weight: Any) -> Agreement:
    true = _as_table(true_ranks)
    predicted = _align_items(true, _as_table(predicted_ranks))
    if isinstance(predicted_ranks, pd.DataFrame):
        predicted = _align_rankings(true_ranks, predicted, "predicted_ranks")
    if isinstance(weight, pd.Series):
        weight = _align_rankings(true_ranks, weight, "weight=")
    true = np.atleast_2d(as_floats(true))
    predicted = np.atleast_2d(as_floats(predicted))
    if true.shape != predicted.shape:
        raise DataError(f"The true ranks have shape {true.shape}, and the predicted ranks {predicted.shape}.")
    data = Rankings.from_scores(
        -true, unranked="omit", weight=None if weight is None else np.atleast_1d(as_floats(weight))
    )
    entries = predicted[data.ids.to_numpy()[layout.owners(data.offsets)], data.item_codes]
    if not np.isfinite(entries).all():
        raise DataError("An item with a true rank has no predicted rank: it is blank or masked.")
    return Agreement(data, entries)


def kendall_tau(true_ranks: Any, predicted_ranks: Any, *, weight: Any = None) -> float:
    """Return concordant minus discordant pairs, as a share of the pairs that the true ranks order.

    Examples
    --------
    >>> import bayesdyad as bd
    >>> bd.metrics.kendall_tau([1, 2, 3, 4, 5], [2, 1, 3, 4, 5])
    0.8
    """
    return _build_agreement(true_ranks, predicted_ranks, weight).kendall_tau()


def spearman_rho(true_ranks: Any, predicted_ranks: Any, *, weight: Any = None) -> float:
    """Return the correlation between the ranks, with tied items at their mean place.

    Examples
    --------
    >>> import bayesdyad as bd
    >>> bd.metrics.spearman_rho([1, 2, 3], [1, 3, 2])
    0.5
    """
    return _build_agreement(true_ranks, predicted_ranks, weight).spearman_rho()


def footrule(true_ranks: Any, predicted_ranks: Any, *, weight: Any = None) -> float:
    """Return Spearman's footrule: the sum over items of the distance between their ranks. Lower is better.

    Examples
    --------
    >>> import bayesdyad as bd
    >>> bd.metrics.footrule([1, 2, 3], [3, 2, 1])
    4.0
    """
    return _build_agreement(true_ranks, predicted_ranks, weight).footrule()


def ndcg(true_ranks: Any, predicted_ranks: Any, k: int | None = None, *, weight: Any = None) -> float:
    """Return the normalised discounted cumulative gain of the first `k` places, or of all.

    An item's gain is the number of places below its true rank, and place m is discounted by 1 / log2(1 + m).

    Examples
    --------
    >>> import bayesdyad as bd
    >>> bd.metrics.ndcg([1, 2, 3], [2, 1, 3], k=1)
    0.5
    """
    if k is not None:
        require_count("k", k)
    return _build_agreement(true_ranks, predicted_ranks, weight).ndcg(k)


def top_k_accuracy(true_ranks: Any, predicted_ranks: Any, k: int = 1, *, weight: Any = None) -> float:
    """Return the share of the predicted top `k` that is in the true top `k`.

    Items with equal true ranks across place `k` count as hits, but only for as many of the top places as they hold.

    Examples
    --------
    >>> import bayesdyad as bd
    >>> bd.metrics.top_k_accuracy([1, 2, 3, 4], [1, 3, 2, 4], k=2)
    0.5
    >>> [bd.metrics.top_k_accuracy([1, 2, 2, 2], ranks, k=2) for ranks in ([2, 3, 4, 1], [3, 2, 4, 1])]
    [1.0, 0.5]
    """
    require_count("k", k)
    return _build_agreement(true_ranks, predicted_ranks, weight).top_k_accuracy(k)
