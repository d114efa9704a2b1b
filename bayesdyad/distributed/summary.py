"""What building a model needs to know of all the partitions, in a size that does not grow with the rankings."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from bayesdyad._typing import Array
from bayesdyad.data import Rankings
from bayesdyad.data.assemble import factorize
from bayesdyad.data.comparison_graph import Comparisons, is_informative
from bayesdyad.data.counts import observed_choices
from bayesdyad.data.excerpt import Excerpt
from bayesdyad.data.moments import Moments
from bayesdyad.distributed.cluster import Sized
from bayesdyad.distributed.contexts import Contexts
from bayesdyad.distributed.representative_rankings import pick_examples
from bayesdyad.distributed.tables import stack_frames
from bayesdyad.terms import Needs
from bayesdyad.terms.encoding import row_weights


def _compute_derived_features(data: Rankings, needs: Needs) -> dict[str, pd.DataFrame]:
    return {name: derive(data) for name, derive in needs.derived.items()}


def _join_moments(parts: Sequence[Mapping[str, Moments]]) -> dict[str, Moments]:
    return {key: Moments.join([part[key] for part in parts]) for key in parts[0]}


@dataclass(frozen=True)
class Summary:
    needs: Needs
    examples: Rankings
    # Of the "context" and "dyad" features.
    moments: Mapping[str, Moments]
    derived_moments: Mapping[str, Moments]
    # Whether each item is in a ranking with some weight.
    items_in_use: Array
    # The distinct labels of each group that has parameters, as a table of one column.
    groups: Mapping[str, pd.DataFrame]
    comparisons: Comparisons
    uninformative: int
    choices: float

    @classmethod
    def of(cls, part: Sized[Rankings], needs: Needs) -> Self:
        data = part.value
        derived = _compute_derived_features(data, needs)
        by_entry = row_weights(data, "dyad")
        return cls(
            needs=needs,
            examples=pick_examples(data, derived),
            moments={
                "context": Moments.of(data.context_features, row_weights(data, "context")),
                "dyad": Moments.of(data.dyad_features, by_entry),
            },
            derived_moments={name: Moments.of(frame, by_entry) for name, frame in derived.items()},
            items_in_use=row_weights(data, "item") > 0,
            groups={name: data.groups[[name]].drop_duplicates() for name in needs.groups if name in data.groups},
            comparisons=Comparisons.join([Comparisons.of(data)]),
            uninformative=int((~is_informative(data) & (data.weights > 0)).sum()),
            choices=observed_choices(data),
        )

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        first = parts[0]
        examples = Rankings.concat([part.examples for part in parts])
        return cls(
            needs=first.needs,
            examples=pick_examples(examples, _compute_derived_features(examples, first.needs)),
            moments=_join_moments([part.moments for part in parts]),
            derived_moments=_join_moments([part.derived_moments for part in parts]),
            items_in_use=np.any([part.items_in_use for part in parts], axis=0),
            groups={name: stack_frames(part.groups[name] for part in parts).drop_duplicates() for name in first.groups},
            comparisons=Comparisons.join([part.comparisons for part in parts]),
            uninformative=sum(part.uninformative for part in parts),
            choices=sum(part.choices for part in parts),
        )

    @property
    def group_labels(self) -> dict[str, pd.Index]:
        return {name: factorize(table[name], sort=True)[1] for name, table in self.groups.items()}

    def excerpt(self, contexts: Contexts | None) -> Excerpt:
        """Partitions may share named `contexts`, which then count once."""
        moments = {**self.moments, "item": Moments.of(self.examples.item_features, 1.0 * self.items_in_use)}
        if contexts is not None:
            moments["context"] = contexts.moments
        return Excerpt.of(self.examples, moments, self.derived_moments, self.group_labels)
