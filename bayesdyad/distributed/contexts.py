"""Named contexts, which any partition may share: checked for one set of features each, and counted once."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import pandas as pd

from bayesdyad.data import Rankings
from bayesdyad.data.features import sorted_if_possible
from bayesdyad.data.moments import Moments
from bayesdyad.distributed.cluster import Future, Sized, reduce_partitions
from bayesdyad.distributed.tables import deduplicate_by_id, shuffle, stack_frames
from bayesdyad.terms.encoding import row_weights

# A fit keeps the features of this many contexts, so that predictions can name them.
MAX_STORED_CONTEXTS = 100_000
# Features are named by text, so this cannot be the name of one.
_IN_USE = 0


@dataclass(frozen=True)
class Contexts:
    moments: Moments
    # None if there are too many.
    table: pd.DataFrame | None

    @classmethod
    def join(cls, parts: Sequence[Self | None]) -> Self | None:
        present = [part for part in parts if part is not None]
        if not present:
            return None
        is_within_limit = (
            sum(MAX_STORED_CONTEXTS + 1 if part.table is None else len(part.table) for part in present)
            <= MAX_STORED_CONTEXTS
        )
        table = stack_frames(part.table for part in present) if is_within_limit else None
        if table is not None:
            table = table.iloc[table.index.get_indexer(sorted_if_possible(table.index))]
        return cls(Moments.join([part.moments for part in present]), table)


def _flag_used_contexts(part: Sized[Rankings]) -> pd.DataFrame:
    table = part.value.context_features.copy(deep=False)
    table[_IN_USE] = row_weights(part.value, "context")
    return table


def _deduplicate_contexts(flagged: pd.DataFrame | None) -> Contexts | None:
    if flagged is None:
        return None
    table = deduplicate_by_id(flagged.drop(columns=_IN_USE), "context")
    in_use = table.index.isin(flagged.index[flagged[_IN_USE] > 0])
    return Contexts(Moments.of(table, 1.0 * in_use), table if len(table) <= MAX_STORED_CONTEXTS else None)


def summarize_contexts(client: Any, parts: Sequence[Future]) -> Contexts | None:
    from dask import delayed

    shuffled = shuffle([delayed(_flag_used_contexts)(part) for part in parts], None)
    return reduce_partitions(
        client, client.compute([delayed(_deduplicate_contexts)(table) for table in shuffled]), Contexts.join
    )
