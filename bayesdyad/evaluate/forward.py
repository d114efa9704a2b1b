"""Folds that never train on the future."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from bayesdyad.data import Rankings
from bayesdyad.data.counts import counts_of
from bayesdyad.data.times import are_dates, as_words, given_times
from bayesdyad.errors import DataError, ModelError, require_count
from bayesdyad.terms import Drift


@dataclass(frozen=True)
class ForwardSplit:
    """Folds for judging forecasts: each tests on a stretch of time, and trains on all that came before it.

    This is a rolling origin, or walk-forward validation. Rankings of the same time stay together, and a row with a
    count is that many rankings. Both sides keep every known item.

    Parameters
    ----------
    n_splits : int
        The data is cut into one more stretch than this, with about as many rankings in each. All but the first are
        tested.
    starts : list of times, optional
        In place of `n_splits`, when each tested stretch starts. It ends where the next starts, and the last with the
        data. Among dates, a year stands for its first day.

    Examples
    --------
    >>> import bayesdyad as bd
    >>> data = bd.Rankings.from_orderings([["a", "b"]] * 6, time=[2021, 2020, 2020, 2021, 2022, 2022])
    >>> [(len(train), test.times.tolist()) for train, test in bd.ForwardSplit(2).split(data)]
    [(2, [2021.0, 2021.0]), (4, [2022.0, 2022.0])]
    """

    n_splits: int = 5
    starts: Any = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        require_count("n_splits", self.n_splits)
        if self.starts is not None and self.n_splits != ForwardSplit.n_splits:
            raise ModelError("Pass n_splits= or starts=, and not both.")

    def split(self, data: Rankings) -> Iterator[tuple[Rankings, Rankings]]:
        """Yield (train, test) for each fold, earliest first."""
        if not isinstance(data, Rankings):
            raise DataError(f"The data must be Rankings, not {type(data).__name__}. See Rankings.from_long.")
        if data.times is None:
            raise DataError("ForwardSplit needs to know when each ranking was made. Pass time= when building the data.")
        starts = self._compute_even_starts(data, data.times) if self.starts is None else self._parse_starts(data.times)
        periods = starts.searchsorted(data.times, side="right")
        for fold in range(1, len(starts) + 1):
            yield data[periods < fold], data[periods == fold]

    def _compute_even_starts(self, data: Rankings, times: pd.Index) -> pd.Index:
        totals = pd.Series(counts_of(data) * (data.weights > 0)).groupby(times).sum()
        totals = totals[totals > 0]
        if len(totals) <= self.n_splits:
            raise DataError(
                f"{self.n_splits} forward fold(s) need {self.n_splits + 1} different times, and there are "
                f"{len(totals)}. Lower n_splits=."
            )
        before = (totals.cumsum() - totals).to_numpy() / totals.sum()
        indices = [0]
        for fold in range(1, self.n_splits + 1):
            nearest = np.abs(before - fold / (self.n_splits + 1)).argmin()
            # Each stretch needs a time of its own, the later ones too.
            indices.append(int(np.clip(nearest, indices[-1] + 1, len(totals) - 1 - self.n_splits + fold)))
        return totals.index[indices[1:]]

    def _parse_starts(self, times: pd.Index) -> pd.Index:
        starts = given_times(self.starts, "starts", dates=are_dates(times)).unique().sort_values()
        sizes = np.bincount(starts.searchsorted(times, side="right"), minlength=len(starts) + 1)
        if not sizes.all():
            empty = int(sizes.argmin())
            where = "before" if empty == 0 else "in the stretch from"
            first, last = as_words(pd.Index([times.min(), times.max()]))
            raise DataError(
                f"There are no rankings {where} {as_words(starts)[max(empty - 1, 0)]}. The data runs from {first} to "
                f"{last}. Change starts=."
            )
        return starts


def is_forecast(data: Rankings, utility: Any) -> bool:
    """Whether the utility changes over the data's times, so that a fold must not train on later rankings."""
    has_drift = any(isinstance(term, Drift) for term in getattr(utility, "terms", ()))
    return has_drift and data.times is not None and data.times.nunique() > 1


def split_for_drift(data: Rankings, fold_count: int) -> Iterator[tuple[Rankings, Rankings]]:
    """Yield at most this many forward folds. Drift cannot be fitted to one time, so such a fold is skipped."""
    time_count = pd.Index(data.times).nunique()
    if time_count < 3:
        raise DataError(f"Cross-validating Drift with a ForwardSplit needs 3 different times, not {time_count}.")
    folds = ForwardSplit(min(fold_count, time_count - 1)).split(data)
    return ((train, test) for train, test in folds if pd.Index(train.times).nunique() > 1)


def require_forward_folds(folds: Iterable[tuple[Rankings, Rankings]]) -> Iterator[tuple[Rankings, Rankings]]:
    """Yield the folds, refusing one that trains on rankings later than those that it tests."""
    for train, test in folds:
        if train.times is not None and test.times is not None and train.times.max() > test.times.min():
            raise ModelError(
                "cv= trains on later rankings than it tests, so a model with Drift would score better than it can "
                "forecast. Use ForwardSplit. To evaluate interpolation, pass a list of (train, test) pairs as cv=."
            )
        yield train, test
