"""Divisions of rankings into training and test folds."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from bayesdyad._random import generator
from bayesdyad._typing import Array, Seed
from bayesdyad.data import Rankings
from bayesdyad.data.combine import keep_entries
from bayesdyad.data.comparison_graph import is_informative
from bayesdyad.data.counts import counts_of, divide, divides_counts, draw_counts, expand_counts, has_anonymous_contexts
from bayesdyad.data.outside_option import ANCHOR, is_outside
from bayesdyad.errors import DataError, ModelError, require_count, show

# Counted rows are cut into about this many pieces, which is fine enough to give the folds of their expanded copy.
_MAX_EXPANDED_ROWS = 20_000


def _require_enough_units(count: int, folds: int, unit_name: str) -> None:
    if count < folds:
        raise DataError(f"{folds} folds need as many of {unit_name}, and there are {count}. Lower n_splits=.")


def _assign_folds(units: Array, folds: int, unit_name: str, rng: np.random.Generator) -> Array:
    """Assign each unit's members to one fold, with balanced unit counts."""
    codes, distinct = pd.factorize(units)
    _require_enough_units(len(distinct), folds, unit_name)
    return (rng.permutation(len(distinct)) % folds)[codes]


@dataclass(frozen=True)
class RankingSplit:
    """Folds of whole rankings. A row with a count is that many rankings, which may fall in different folds.

    Parameters
    ----------
    n_splits : int
    by : str
        What stays in one fold: ``"ranking"``, ``"context"``, or the name of a group.
    random_seed : int or Generator, optional

    Examples
    --------
    >>> import bayesdyad as bd
    >>> [len(test) for _, test in bd.RankingSplit(3).split(bd.datasets.load_travel_mode())]
    [70, 70, 70]
    """

    n_splits: int = 5
    by: str = field(default="ranking", kw_only=True)
    random_seed: Seed = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        require_count("n_splits", self.n_splits, 2)

    def split(self, data: Rankings) -> Iterator[tuple[Rankings, Rankings]]:
        """Yield (train, test) for each fold."""
        rng = generator(self.random_seed)
        units = data.units(self.by)
        if divides_counts(data, self.by):
            yield from self._split_counts(data, rng)
            return
        folds = _assign_folds(units, self.n_splits, self.by, rng)
        for fold in range(self.n_splits):
            yield data[folds != fold], data[folds == fold]

    def _split_counts(self, data: Rankings, rng: np.random.Generator) -> Iterator[tuple[Rankings, Rankings]]:
        counts = counts_of(data)
        _require_enough_units(counts.sum(), self.n_splits, self.by)
        untested = counts
        for folds_left in range(self.n_splits, 0, -1):
            tested = draw_counts(untested, -(-untested.sum() // folds_left), rng)
            untested = untested - tested
            yield divide(data, tested)


@dataclass(frozen=True)
class TaskSplit:
    """Folds that hold out `k` tasks (rankings) from each person, and train on that person's other tasks.

    No task is held out twice. A person stays whole in training if they have `k` tasks or fewer, or if earlier folds
    have left them fewer than `k` to hold out. A ranking with a count of 3 is three tasks, which may fall on different
    sides. The direct anchoring answers of MaxDiff stay in training.

    Parameters
    ----------
    k : int
    by : str, optional
        The group that names the person, or ``"context"``. By default, the data's only group.
    n_splits : int
    shuffle : bool
        Pick the tasks at random. Otherwise the first fold has each person's last `k` in the order of the data, the
        second the `k` before those, and so on.
    random_seed : int or Generator, optional

    Examples
    --------
    >>> import bayesdyad as bd
    >>> people = {"id": ["ann", "ann", "ann", "bo"]}
    >>> data = bd.Rankings.from_orderings([["a", "b"], ["a", "b"], ["b", "a"], ["a", "b"]], groups=people)
    >>> train, test = next(bd.TaskSplit(1, by="id").split(data))
    >>> len(train), test.to_orderings()
    (3, [['b', 'a']])
    """

    k: int = 1
    by: str | None = field(default=None, kw_only=True)
    n_splits: int = field(default=1, kw_only=True)
    shuffle: bool = field(default=False, kw_only=True)
    random_seed: Seed = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        require_count("k", self.k, 1)
        require_count("n_splits", self.n_splits, 1)

    def split(self, data: Rankings) -> Iterator[tuple[Rankings, Rankings]]:
        """Yield (train, test) for each fold."""
        for tested in self._iterate_test_counts(
            data.units(self._resolve_group_name(data)), counts_of(data) * _flag_tasks(data)
        ):
            yield divide(data, tested)

    def _resolve_group_name(self, data: Rankings) -> str:
        if self.by is not None:
            return self.by
        if len(data.groups.columns) != 1:
            raise DataError(
                f"TaskSplit needs the group that names the person, and the data has {len(data.groups.columns)} groups. "
                "Pass groups= when building the data, and name one as by=."
            )
        return str(data.groups.columns[0])

    def _iterate_test_counts(self, respondent_codes: Array, counts: Array) -> Iterator[Array]:
        """Yield, for each fold, how many of each ranking's tasks it holds out."""
        rng = generator(self.random_seed)
        totals = np.bincount(respondent_codes, counts).astype(np.int64)
        folds_of = np.where(totals > self.k, np.minimum(totals // self.k, self.n_splits), 0)
        if folds_of.max(initial=0) < self.n_splits:
            raise DataError(
                f"Nobody has enough tasks for {self.n_splits} fold(s) of {self.k}, with some left to train on: the "
                f"most is {totals.max(initial=0)}. Lower k= or n_splits=."
            )
        # Tasks are numbered person after person, so that large counts are never expanded into rows.
        order = np.argsort(respondent_codes, kind="stable")
        ranking_ends = np.cumsum(counts[order])
        selected_tasks: list[list[Array]] = [[] for _ in range(self.n_splits)]
        for total, end, folds in zip(totals, np.cumsum(totals), folds_of, strict=True):
            from_last = np.arange(folds * self.k)
            if self.shuffle:
                from_last = rng.choice(total, len(from_last), replace=False)
            for fold, tasks in enumerate(from_last.reshape(folds, self.k)):
                selected_tasks[fold].append(end - 1 - tasks)
        for tasks_of_fold in selected_tasks:
            rankings = order[np.searchsorted(ranking_ends, np.concatenate(tasks_of_fold), side="right")]
            yield np.bincount(rankings, minlength=len(counts))


def _flag_tasks(data: Rankings) -> Array:
    """Flag the rankings that are tasks. One item against the anchor is not."""
    if ANCHOR not in data.columns:
        return np.ones(len(data), bool)
    return (np.diff(data.offsets) > 2) | ~np.logical_or.reduceat(is_outside(data), data.offsets[:-1])


@dataclass(frozen=True)
class DyadSplit:
    """Folds whose test dyads are all of one of the four types of Schäfer (2018, section 2.3).

    A ranking is cut into the dyads that belong to each side, in their order. The training side keeps no trace of a
    held-out context or item: not its features, which would enter the scaling, and not its id. Where contexts have
    neither names nor features, each of a counted row's rankings is in a context of its own.

    Parameters
    ----------
    dyad_type : {1, 2, 3, 4}
        1: known contexts and items, in new pairs. 2: new contexts. 3: new items. 4: new contexts and new items.
    n_splits : int
    random_seed : int or Generator, optional

    Examples
    --------
    >>> import bayesdyad as bd
    >>> data = bd.datasets.simulate(30, 9, n_context_features=1, n_item_features=2, random_seed=0).data
    >>> train, test = next(bd.DyadSplit(4, n_splits=3).split(data))
    >>> len(train.contexts), len(train.items), len(test.contexts), len(test.items)
    (20, 6, 10, 3)
    """

    dyad_type: int
    n_splits: int = 5
    random_seed: Seed = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        require_count("n_splits", self.n_splits, 2)
        if self.dyad_type not in (1, 2, 3, 4):
            raise ModelError(f"dyad_type= must be 1, 2, 3 or 4, not {show(self.dyad_type)}.")

    def _assign_dyad_folds(self, data: Rankings, rng: np.random.Generator) -> Array:
        """Assign each context's dyads to folds in pairs, as a single dyad gives no comparison."""
        codes, dyads = pd.factorize(data.context_codes.astype(np.int64) * len(data.items) + data.item_codes)
        order = rng.permutation(len(dyads))
        contexts = pd.Series(dyads[order] // len(data.items))
        pairs = contexts.groupby(contexts).cumcount().to_numpy() // 2
        folds = np.empty(len(dyads), np.int64)
        folds[order] = (pairs + rng.integers(self.n_splits, size=len(data.contexts))[contexts]) % self.n_splits
        return folds[codes]

    def split(self, data: Rankings) -> Iterator[tuple[Rankings, Rankings]]:
        """Yield (train, test) for each fold."""
        rng = generator(self.random_seed)
        new_contexts = self.dyad_type in (2, 4)
        new_items = self.dyad_type > 2
        if self.dyad_type != 3 and has_anonymous_contexts(data):
            data = expand_counts(data, _MAX_EXPANDED_ROWS)
        sides = [(data.context_codes, "context", new_contexts), (data.item_codes, "item", new_items)]
        folds = [_assign_folds(codes, self.n_splits, name, rng) for codes, name, new in sides if new] or [
            self._assign_dyad_folds(data, rng)
        ]
        for fold in range(self.n_splits):
            in_train, in_test = np.all(np.not_equal(folds, fold), axis=0), np.all(np.equal(folds, fold), axis=0)
            train = self._select_entries(data, in_train, fold, drop_items=new_items)
            if not new_contexts:
                in_test &= data.contexts.isin(train.contexts)[data.context_codes]
            if not new_items:
                in_test &= np.bincount(train.item_codes, minlength=len(data.items))[data.item_codes] > 0
            test = self._select_entries(data, in_test, fold, drop_items=new_items)
            tie_sizes = tuple(sorted({*train.tie_sizes, *test.tie_sizes}))
            yield replace(train, tie_sizes=tie_sizes), replace(test, tie_sizes=tie_sizes)

    def _select_entries(self, data: Rankings, entries: Array, fold: int, *, drop_items: bool) -> Rankings:
        part = keep_entries(data, entries)
        part = part[is_informative(part)]
        if len(part) == 0:
            raise DataError(
                f"Fold {fold + 1} of a type {self.dyad_type} split leaves one side with no two dyads to compare. "
                "Lower n_splits=, or split whole rankings with RankingSplit."
            )
        return part.select(items=part.items[np.unique(part.item_codes)]) if drop_items else part
