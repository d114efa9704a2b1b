"""Cross-validation."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from bayesdyad import limits
from bayesdyad._guard import guarded
from bayesdyad._random import generator
from bayesdyad._typing import Seed
from bayesdyad.api import Model
from bayesdyad.data import Rankings
from bayesdyad.data.counts import counts_of, with_counts
from bayesdyad.errors import DataError, LimitError, ModelError, show
from bayesdyad.evaluate.forward import is_forecast, require_forward_folds, split_for_drift
from bayesdyad.evaluate.splitters import RankingSplit
from bayesdyad.families import Family
from bayesdyad.inference.progress import Progress
from bayesdyad.inference.tasks import run_tasks
from bayesdyad.terms import Utility


def _score_fold(
    utility: Utility | str, family: Family | None, options: dict[str, Any], train: Rankings, test: Rankings, rng: Seed
) -> dict[str, float]:
    fit = Model(train, utility, family).fit(random_seed=rng, progressbar=False, **options)
    return {**fit.score(test), "train_rankings": counts_of(train).sum(), "test_rankings": counts_of(test).sum()}


def _is_row_splitter(splitter: Any) -> bool:
    """Whether this is a splitter of scikit-learn's that divides however many rows it is given."""
    return type(splitter).__module__.startswith("sklearn.") and type(splitter).__name__ != "PredefinedSplit"


def _split_counted_rows(data: Rankings, splitter: Any) -> Iterator[tuple[Rankings, Rankings]]:
    """Let scikit-learn divide the rankings that the rows stand for."""
    counts = counts_of(data)
    if counts.sum() > limits.ENTRIES:
        raise LimitError(
            f"{type(splitter).__name__} would have to number {counts.sum():,} rankings, and the limit is "
            f"{limits.ENTRIES:,}. Pass a number or a RankingSplit as cv=, which never expand counts."
        )
    rows = np.repeat(np.arange(len(data)), counts)
    for sides in splitter.split(rows):
        train, test = (with_counts(data, np.bincount(rows[side], minlength=len(data))) for side in sides)
        yield train, test


def _iterate_folds(data: Rankings, splitter: Any) -> Iterator[tuple[Rankings, Rankings]]:
    if _is_row_splitter(splitter) and (counts_of(data) > 1).any():
        yield from _split_counted_rows(data, splitter)
        return
    for train, test in splitter.split(data) if hasattr(splitter, "split") else splitter:
        if not isinstance(train, Rankings):  # Positions, as from scikit-learn.
            train, test = data[train], data[test]
        yield train, test


@guarded
def cross_validate(
    data: Rankings,
    utility: Utility | str,
    family: Family | None = None,
    *,
    cv: Any = 5,
    method: Any = "map",
    random_seed: Seed = None,
    progressbar: bool = True,
    client: Any = None,
    **fit_options: Any,
) -> pd.DataFrame:
    """Fit a model to each training fold, and score it on the rest.

    Each fold learns its own encodings and prior scales. A row with a count is that many rankings, in the folds and in
    their sizes.

    Parameters
    ----------
    data, utility, family
        As for `Model`.
    cv : int, splitter, or list of (train, test)
        A number of folds of whole rankings, a `RankingSplit`, a `TaskSplit`, a `DyadSplit`, a `ForwardSplit`, or pairs
        of `Rankings`. With `Drift`, a number means a `ForwardSplit`.
    method, **fit_options
        For `Model.fit`.
    random_seed : int or Generator, optional
        For the fits, and for the folds if `cv` is a number.
    progressbar : bool
    client : dask.distributed.Client or concurrent.futures.Executor, optional
        Runs the folds as parallel tasks, with the same results.

    Returns
    -------
    DataFrame
        A row for each fold, with the columns of `Fit.score` and the numbers of rankings.

    Examples
    --------
    >>> import bayesdyad as bd
    >>> scores = bd.cross_validate(bd.datasets.load_travel_mode(), bd.Items() + bd.Linear(), random_seed=0)
    >>> float(scores["top_1_accuracy"].mean().round(1))
    0.7
    """
    if not isinstance(data, Rankings):
        raise DataError(f"The data must be Rankings, not {type(data).__name__}. See Rankings.from_long.")
    rng = generator(random_seed)
    rows: list[dict[str, float]] = []
    splitter, is_forward = cv, is_forecast(data, utility)
    if isinstance(cv, int | np.integer):
        splitter = split_for_drift(data, int(cv)) if is_forward else RankingSplit(int(cv), random_seed=rng.spawn(1)[0])
    if "Group" in type(splitter).__name__ or not (hasattr(splitter, "split") or isinstance(splitter, Iterable)):
        raise ModelError(f"cv={show(cv)} gives no folds. Pass a number, or RankingSplit(by=...) to keep groups whole.")

    folds = _iterate_folds(data, splitter)
    if is_forward and hasattr(splitter, "split"):
        folds = require_forward_folds(folds)
    tasks = ((train, test, rng.spawn(1)[0]) for train, test in folds)
    with Progress("Cross-validating", enabled=progressbar) as progress:
        for row in run_tasks(partial(_score_fold, utility, family, {"method": method, **fit_options}), tasks, client):
            rows.append(row)
            progress(f"{len(rows)} fold(s) done")
    if not rows:
        raise ModelError(f"cv={show(cv)} gave no folds.")
    return pd.DataFrame(rows).rename_axis("fold")
