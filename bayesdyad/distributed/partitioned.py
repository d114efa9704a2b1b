"""Rankings that are spread over the workers of a cluster."""

import inspect
import itertools
import operator
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import pandas as pd

from bayesdyad.data import Rankings
from bayesdyad.data.assemble import list_named_columns
from bayesdyad.data.features import feature_table
from bayesdyad.data.source import as_names, is_name
from bayesdyad.distributed import alignment, tables
from bayesdyad.distributed.alignment import Vocabulary
from bayesdyad.distributed.cluster import Future, broadcast, connect, map_partitions, reduce_partitions
from bayesdyad.distributed.contexts import Contexts, summarize_contexts
from bayesdyad.errors import DataError
from bayesdyad.inference.tasks import reissue_warnings

_SINGLE_COLUMN_ARGUMENTS = (
    "item",
    "rank",
    "score",
    "context",
    "weight",
    "left",
    "right",
    "winner",
    "unordered",
    "advantage",
)


def _bind_arguments(constructor: str, arguments: Sequence[Any], options: Mapping[str, Any]) -> dict[str, Any]:
    """Return every argument of a constructor of `Rankings`, but its table."""
    bound = inspect.signature(getattr(Rankings, constructor)).bind(None, *arguments, **options)
    bound.apply_defaults()
    if bound.arguments["weight_type"] == "sampling":
        raise DataError("Each partition would be rescaled separately. Divide the weight column by its mean instead.")
    return dict(list(bound.arguments.items())[1:])


def _collect_named_columns(options: Mapping[str, Any]) -> dict[Hashable, str]:
    """Return the columns to read, each with the argument that names it."""
    named: dict[Hashable, str] = {}
    for argument, value in options.items():
        if value is None or isinstance(value, bool) or argument in ("items", "outcomes", "unranked", "weight_type"):
            continue
        if argument in ("context_features", "item_features"):
            names = list_named_columns(value)
        elif isinstance(value, Mapping):
            names = list(value if argument == "counts" else value.values())
            if argument == "dyad_features":
                names = [name for pair in names for name in as_names(pair)]
        else:
            names = [value] if argument in _SINGLE_COLUMN_ARGUMENTS or hasattr(value, "ndim") else as_names(value)
        if not all(map(is_name, names)):
            raise DataError(f"For a partitioned table, {argument}= must name columns, and not give their values.")
        named |= dict.fromkeys(names, argument)
    return named


@dataclass(frozen=True, eq=False, repr=False)
class PartitionedRankings:
    """Rankings held by the workers of a Dask cluster, for `fit`, `predict` and `score`.

    Build them with `from_long` or `from_pairs`. A partition that is lost with its worker is read again, so the files
    must not change meanwhile.

    Examples
    --------
    >>> import bayesdyad as bd, dask.dataframe as dd
    >>> from dask.distributed import Client
    >>> client = Client(processes=False, n_workers=1, dashboard_address="127.0.0.1:0")
    >>> table = dd.from_pandas(bd.datasets.simulate(50, 4, random_seed=0).data.to_long(), npartitions=3)
    >>> bd.distributed.PartitionedRankings.from_long(table, client=client)
    PartitionedRankings: 50 rankings among 4 items, in 3 partitions
    >>> client.close()
    """

    _client: Any
    _parts: Sequence[Future]
    _counts: Sequence[int]
    _vocabulary: Vocabulary
    # None unless the contexts are named and have features.
    _contexts: Contexts | None

    @classmethod
    def from_long(cls, table: Any, *columns: Any, client: Any = None, **options: Any) -> Self:
        """Read a table with a row for each item in each ranking. A ranking's rows may be in any partitions.

        Parameters
        ----------
        table : path, list of paths, or dask.dataframe.DataFrame
            A folder of Parquet files, a pattern, or the files. Every worker must be able to open them.
        *columns, **options
            As for `Rankings.from_long`, but columns are given by name only.
        client : dask.distributed.Client, optional
            By default, the current one.
        """
        client, options, frame = (
            connect(client),
            _bind_arguments("from_long", columns, options),
            tables.open_table(table),
        )
        if options["none"] is not None or options["anchor"] is not None:
            raise DataError("A partitioned table cannot have none= or anchor=. Fit it on one machine, with Model.")
        if options["rank"] is None and options["score"] is None:
            options["rank"] = "rank"
        if options["unordered"] is None and "unordered" in frame.columns:
            options["unordered"] = "unordered"
        if not (keys := as_names(options["ranking"])):
            raise DataError("ranking= must name the column that says which ranking a row belongs to.")
        parts = tables.number_partitions(client, frame, _collect_named_columns(options))
        ranks = frame[options["rank"] or options["score"]]
        if options["unranked"] == "below" and client.compute(ranks.isna().any()).result():
            options["unranked"] = {None: "below"}  # This form accepts a partition that has no blank rank.
        return cls._assemble_partitions(client, tables.shuffle(parts, keys), "from_long", options)

    @classmethod
    def from_pairs(cls, table: Any, *columns: Any, client: Any = None, **options: Any) -> Self:
        """Read a table with a paired comparison in each row. The rankings' ids count the rows from 0.

        Parameters
        ----------
        table, client
            As for `from_long`.
        *columns, **options
            As for `Rankings.from_pairs`, but columns are given by name only.
        """
        client, options = connect(client), _bind_arguments("from_pairs", columns, options)
        if options["context"] is None and getattr(options["context_features"], "ndim", 0) == 2:
            raise DataError("The rows of a partitioned table have no ids. Name the contexts' column with context=.")
        named = _collect_named_columns(options if options["counts"] is None else options | {"winner": None})
        parts = tables.number_partitions(client, tables.open_table(table), named)
        return cls._assemble_partitions(client, parts, "from_pairs", options)

    @classmethod
    def _assemble_partitions(
        cls, client: Any, frames: Sequence[Any], constructor: str, options: Mapping[str, Any]
    ) -> Self:
        from dask import delayed

        shared = broadcast(client, options)
        built = client.compute([delayed(alignment.build)(frame, constructor, shared) for frame in frames])
        counts = client.gather(map_partitions(client, alignment.count_rankings, built))
        built, counts = list(itertools.compress(built, counts)), [count for count in counts if count]
        vocabulary = reduce_partitions(client, map_partitions(client, operator.itemgetter(1), built), Vocabulary.join)
        vocabulary = vocabulary.with_items(options["items"])
        reissue_warnings(vocabulary.warnings)

        # Round-robin, as a shuffle may leave them all on one worker.
        threads = [worker for worker, count in client.nthreads().items() for _ in range(count)]
        workers = itertools.cycle(threads or [None])
        shared, renumber = broadcast(client, vocabulary), options.get("counts") is not None
        parts = [
            client.submit(
                alignment.align,
                *(part, shared, start if renumber else None),
                pure=False,
                workers=worker,
                allow_other_workers=worker is not None,
            )
            for part, start, worker in zip(built, itertools.accumulate([0, *counts]), workers, strict=False)
        ]
        has_features = len(vocabulary.context_features.columns) > 0
        contexts = summarize_contexts(client, parts) if has_features and "context" in vocabulary.columns else None
        if contexts is not None and isinstance(options["context_features"], pd.DataFrame):
            contexts = replace(contexts, table=feature_table(options["context_features"], "context"))
        return cls(client, parts, counts, vocabulary, contexts)

    @property
    def items(self) -> pd.Index:
        """The known items."""
        return self._vocabulary.item_features.index

    def __len__(self) -> int:
        return sum(self._counts)

    def __repr__(self) -> str:
        return (
            f"PartitionedRankings: {len(self):,} rankings among {len(self.items):,} items, in "
            f"{len(self._parts):,} partitions"
        )


def require_partitioned(data: Any) -> None:
    if not isinstance(data, PartitionedRankings):
        raise DataError(
            f"The data must be PartitionedRankings, not {type(data).__name__}. See PartitionedRankings.from_long; for "
            "Rankings in memory, use Model and Fit."
        )
    connect(data._client)
