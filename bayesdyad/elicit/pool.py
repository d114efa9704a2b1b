"""The questions that can be asked: any few entries of one set on offer. They are sampled, and not listed."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from bayesdyad._typing import Array
from bayesdyad.data import Rankings, outside_option
from bayesdyad.data.assemble import find_tie_sizes
from bayesdyad.data.features import locate, plain_index
from bayesdyad.elicit.query import Query
from bayesdyad.errors import DataError, listing, show
from bayesdyad.kernels import layout
from bayesdyad.posterior.set_builder import SetBuilder

# A question whatever the order of its items: its set, and then its entries in ascending order.
type Key = tuple[int, ...]

# A feature table with more rows than this is cut down to those in use, before it is encoded.
_MAX_UNTRIMMED_ROWS = 300


class Questions(NamedTuple):
    sets: Array
    # (question, item).
    entries: Array

    def keys(self) -> list[Key]:
        return list(map(tuple, np.column_stack([self.sets, np.sort(self.entries)]).tolist()))

    def only(self, chosen: Any) -> Questions:
        return Questions(self.sets[chosen], self.entries[chosen])

    def distinct(self) -> Questions:
        """Keep the first of each question, in their order."""
        _, firsts = np.unique(np.column_stack([self.sets, np.sort(self.entries)]), axis=0, return_index=True)
        return self.only(np.sort(firsts))


@dataclass(frozen=True, eq=False)
class Pool:
    """Set s has the entries from ``starts[s]`` on. In a grid of contexts by items, all sets share theirs."""

    ids: pd.Index
    starts: Array
    sizes: Array
    context_codes: Array
    groups: pd.DataFrame
    item_codes: Array
    context_features: pd.DataFrame
    item_features: pd.DataFrame
    dyad_features: pd.DataFrame
    # When each set is on offer, if that is not now.
    times: pd.Index | None = None
    # The columns of rankings that may name a none option or an anchor.
    roles: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def grid(cls, contexts: pd.DataFrame, groups: pd.DataFrame, items: pd.DataFrame) -> Self:
        count, width = len(contexts), len(items)
        spans = np.zeros(count, np.int64), np.full(count, width)
        return cls(contexts.index, *spans, np.arange(count), groups, np.arange(width), contexts, items, pd.DataFrame())

    @classmethod
    def on_neutral_ground(cls, builder: SetBuilder, contexts: Any, items: Any) -> Self:
        *sides, dyad_features = builder.neutral_sides(contexts, items)
        return replace(cls.grid(*sides), dyad_features=dyad_features, roles=builder.training.columns)

    @classmethod
    def listed(cls, sets: Rankings) -> Self:
        """Forget the order within the sets, which may be an answer."""
        if sets.context_varies:
            raise DataError("A question has one context, and in these sets it varies. Pass contexts= and items=.")
        order, starts = np.lexsort([sets.item_codes, layout.owners(sets.offsets)]), sets.offsets[:-1]
        dyads = sets.dyad_features.iloc[order].reset_index(drop=True)
        spans = starts, np.diff(sets.offsets), sets.context_codes[starts]
        return cls(
            sets.ids,
            *spans,
            sets.groups,
            sets.item_codes[order],
            sets.context_features,
            sets.item_features,
            dyads,
            roles=sets.columns,
        )

    @classmethod
    def offered(cls, builder: SetBuilder, contexts: Any, items: Any, dyads: Any) -> Self:
        """Take the arguments of a prediction."""
        if dyads is not None or builder.inputs.features["dyad"]:
            sets = builder.sets(contexts, items, dyads)
            return replace(
                cls.listed(sets), times=sets.times if dyads is not None and builder.inputs.reads_time else None
            )
        return replace(cls.grid(*builder.sides(contexts, items)), roles=builder.training.columns)

    @cached_property
    def is_grid(self) -> bool:
        return not self.starts.any()

    @cached_property
    def _labels(self) -> tuple[list[Any], list[Any]]:
        return self.ids.tolist(), self.item_features.index.tolist()

    def large_enough(self, size: int) -> Array:
        sets = np.flatnonzero(self.sizes >= size)
        if not len(sets):
            raise DataError(f"A question of size={size} needs {size} items on offer, and there are {self.sizes.max()}.")
        return sets

    def sample(
        self, sets: Array, size: int, count: int, rng: np.random.Generator, among: Array | None = None
    ) -> Questions:
        """Draw questions from these sets; in a grid, perhaps only `among` some entries."""
        set_indices, positions = sets[rng.integers(len(sets), size=count)], np.empty((count, size), np.int64)
        widths = self.sizes[set_indices] if among is None else np.full(count, len(among))
        for column in range(size):
            position = rng.integers(widths - column)
            for earlier in np.sort(positions[:, :column]).T:
                position += position >= earlier
            positions[:, column] = position
        return Questions(set_indices, self.starts[set_indices, None] + positions if among is None else among[positions])

    def include(self, questions: Questions, item: Any) -> Questions:
        """Make an item the last of each question, in place of another if the question lacks it."""
        code = np.full((len(questions.sets), 1), self.item_features.index.get_loc(item))
        required = self.entries_of(questions.sets, code)
        others = np.where(questions.entries == required, questions.entries[:, -1:], questions.entries)[:, :-1]
        return Questions(questions.sets, np.hstack([others, required]))

    def whole(self, chosen: int) -> Questions:
        return Questions(np.array([chosen]), self.starts[chosen] + np.arange(self.sizes[chosen])[None])

    def count(self, sets: Array, size: int) -> int:
        return sum(n * math.comb(width, size) for width, n in enumerate(np.bincount(self.sizes[sets]).tolist()) if n)

    def every_key(self, sets: Array, size: int) -> Iterator[Key]:
        for set_index in sets.tolist():
            for entries in itertools.combinations(self.whole(set_index).entries[0].tolist(), size):
                yield (set_index, *entries)

    def queries(self, questions: Questions, turn: int | None = None) -> list[Query]:
        (contexts, items), codes = self._labels, self.item_codes[questions.entries].tolist()
        return [
            Query(contexts[set_index], tuple(items[code] for code in row), turn)
            for set_index, row in zip(questions.sets.tolist(), codes, strict=True)
        ]

    def find_sets(self, contexts: Any) -> Array:
        return locate(plain_index(contexts), self.ids, "context", "those on offer")

    def find(self, query: Query) -> Questions:
        if len(set(query.items)) < max(len(query.items), 2):
            raise DataError(f"A question needs two or more different items, and has {listing(query.items)}.")
        sets = self.find_sets([query.context])
        codes = locate(plain_index(list(query.items)), self.item_features.index, "item", "those on offer")
        entries = self.entries_of(sets, codes[None])
        if len(absent := self.item_features.index[codes[entries[0] < 0]]):
            raise DataError(f"{listing(absent)} is not on offer in {show(query.context)}.")
        return Questions(sets, entries)

    @cached_property
    def _cells(self) -> pd.Index:
        return pd.Index(
            self.item_codes + len(self.item_features) * (0 if self.is_grid else np.repeat(self.starts, self.sizes))
        )

    def entries_of(self, sets: Array, codes: Array) -> Array:
        """Return the entries of (question, item) codes, with −1 for what is not on offer."""
        entries = self._cells.get_indexer((codes + len(self.item_features) * self.starts[sets, None]).ravel())
        return np.where((codes < 0) | (sets[:, None] < 0), -1, entries.reshape(codes.shape))

    def rankings(self, sets: Array, entries: Array, offsets: Array, links: Array) -> Rankings:
        """Lay entries out as rankings that know every context and item."""
        ids, has_dyads = pd.RangeIndex(len(sets)), not self.dyad_features.columns.empty
        return Rankings(
            ids=ids,
            weights=np.ones(len(sets)),
            groups=_make_empty_frame(len(sets)) if self.groups.columns.empty else self.groups.iloc[sets].set_axis(ids),
            context_features=self.context_features,
            item_features=self.item_features,
            dyad_features=self.dyad_features.iloc[entries].reset_index(drop=True)
            if has_dyads
            else _make_empty_frame(len(entries)),
            tie_sizes=(),
            offsets=offsets,
            links=links,
            item_codes=self.item_codes[entries].astype(np.int32),
            context_codes=np.repeat(self.context_codes[sets], np.diff(offsets)).astype(np.int32),
            columns={"ranking": "ranking", "context": "context", "item": "item"}
            | {key: self.roles[key] for key in outside_option.KEYS if key in self.roles},
            times=None if self.times is None else self.times[sets],
        )

    def answered(
        self, sets: Sequence[int], entries: Sequence[Array], links: Sequence[Array], margins: Sequence[Any] | None
    ) -> Rankings:
        offsets = layout.offsets_of(np.array([len(row) for row in entries]))
        answers = self.rankings(np.array(sets), np.concatenate(entries), offsets, np.concatenate(links))
        sizes = None if margins is None else np.array(margins, float)
        return replace(answers, tie_sizes=find_tie_sizes(answers.links), margins=sizes)

    def features(self, entries: Array) -> pd.DataFrame:
        """Return these entries' item and dyad features."""
        table = self.item_features.iloc[self.item_codes[entries]].reset_index(drop=True)
        if self.dyad_features.columns.empty:
            return table
        return pd.concat([table, self.dyad_features.iloc[entries].reset_index(drop=True)], axis=1)

    def unanswered(self, questions: Questions) -> Rankings:
        count, size = questions.entries.shape
        offsets = np.arange(count + 1) * size
        return self.rankings(questions.sets, questions.entries.ravel(), offsets, np.zeros(count * size, np.int8))


def respondents(groups: pd.DataFrame) -> pd.DataFrame:
    """Return a context for each group, named after it."""
    distinct = groups.drop_duplicates()
    names = distinct.iloc[:, 0] if distinct.shape[1] == 1 else distinct.itertuples(index=False, name=None)
    return distinct.set_axis(pd.Index(list(names), tupleize_cols=False))


def _make_empty_frame(rows: int) -> pd.DataFrame:
    return pd.DataFrame(np.empty((rows, 0)))


def drop_unused_rows(data: Rankings) -> Rankings:
    """Drop the unused rows of long feature tables, so that a few dyads cost little however many there could be."""
    changes: dict[str, Any] = {}
    for side in ("context", "item"):
        table, codes = getattr(data, f"{side}_features"), getattr(data, f"{side}_codes")
        if len(table) > max(_MAX_UNTRIMMED_ROWS, 2 * len(codes)):
            used, codes = np.unique(codes, return_inverse=True)
            changes |= {f"{side}_features": table.iloc[used], f"{side}_codes": codes.astype(np.int32)}
    return replace(data, **changes)
