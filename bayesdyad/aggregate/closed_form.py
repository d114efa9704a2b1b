"""The ordering nearest to a set of score vectors."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayesdyad._typing import Array
from bayesdyad.data.alignment import in_pandas
from bayesdyad.errors import DataError
from bayesdyad.lovasz import DCG, Submodular, divergence
from bayesdyad.lovasz.functions import as_finite_array, require_function


def build_score_table(scores: Any, f: Submodular) -> pd.DataFrame:
    """Return finite scores, scorer by item, with the items in the order of `f`'s labels if both have any."""
    scores = in_pandas(scores)
    values = as_finite_array(scores, "The scores", DataError)
    if values.ndim != 2 or len(values) < 1 or values.shape[1] < 2:
        raise DataError(f"The scores must be a table of scorers by two or more items, not of shape {values.shape}.")
    require_function(f, values.shape[1])
    table = pd.DataFrame(values)
    if isinstance(scores, pd.DataFrame):
        table = pd.DataFrame(values, scores.index, scores.columns)
        if f.labels is not None and set(f.labels) != set(table.columns):
            raise DataError(f"The scores' columns must be the items that {f!r} is labelled with.")
        table = table if f.labels is None else table[f.labels]
    return table.rename_axis(index="scorer", columns="item")


def resolve_scorer_weights(weights: Any, count: int, name: str) -> Array:
    values = np.ones(count) if weights is None else as_finite_array(weights, name, DataError)
    if values.shape != (count,) or (values < 0).any() or not values.any():
        raise DataError(f"{name} must be {count} numbers, one for each row of scores, none negative and not all zero.")
    return values


@dataclass(frozen=True, eq=False)
class CombinedScores:
    """What `combine_scores` returns.

    Attributes
    ----------
    scores : Series
        The weighted mean score of each item, best first.
    divergences : Series
        Each scorer's divergence from the ordering.
    confidence : float
        The gap in mean divergence between the worst ordering and this one, as a share of what it would be if the
        scorers agreed. It is 1 when they all sort the items alike, and 0 when they cancel out.

    Examples
    --------
    >>> import bayesdyad as bd
    >>> bd.aggregate.combine_scores([[1.0, 0.0, 0.5], [0.5, 0.5, 0.5]]).scores.to_dict()
    {0: 0.75, 2: 0.5, 1: 0.25}
    """

    scores: pd.Series
    divergences: pd.Series
    confidence: float

    @property
    def ordering(self) -> list[Any]:
        """The items, best first."""
        return self.scores.index.tolist()


def combine_scores(scores: Any, f: Submodular | None = None, weights: Any = None) -> CombinedScores:
    """Return the ordering with the least weighted divergence from the scores: that of their weighted mean.

    Parameters
    ----------
    scores : array_like or DataFrame, scorer by item
        Higher is better.
    f : set function, optional
        By default ``DCG()``. It affects the divergences and the confidence, and never the ordering.
    weights : array_like or Series, optional
        One for each scorer.

    Returns
    -------
    CombinedScores

    Examples
    --------
    >>> import bayesdyad as bd
    >>> combined = bd.aggregate.combine_scores([[0.9, 0.1, 0.5], [0.4, 0.2, 0.6]])
    >>> combined.ordering, round(combined.confidence, 2)
    ([0, 2, 1], 0.83)
    """
    f = DCG() if f is None else f
    table = build_score_table(scores, f)
    if isinstance(weights, pd.Series) and isinstance(scores, pd.DataFrame) and not weights.index.equals(table.index):
        weights = weights.reindex(table.index)
    values, row_weights = table.to_numpy(), resolve_scorer_weights(weights, len(table), "weights")
    mean = row_weights @ values / row_weights.sum()
    order = np.argsort(-mean, kind="stable")
    max_divergence = row_weights @ divergence(values, np.argsort(values, axis=1), f) / row_weights.sum()
    return CombinedScores(
        pd.Series(mean, table.columns, name="score").iloc[order],
        pd.Series(divergence(values, order, f), table.index, name="divergence"),
        min(float(divergence(mean, order[::-1], f) / max_divergence), 1.0) if max_divergence > 0 else 0.0,
    )
