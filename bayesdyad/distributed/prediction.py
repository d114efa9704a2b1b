"""Predictions and scores as parallel tasks."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesdyad._memory import require_result_size
from bayesdyad.api import Fit, MixtureFit
from bayesdyad.data import Rankings
from bayesdyad.distributed.alignment import attach_size
from bayesdyad.distributed.cluster import Sized, broadcast, connect, map_partitions
from bayesdyad.distributed.partitioned import PartitionedRankings, require_partitioned
from bayesdyad.errors import ModelError, require_choice
from bayesdyad.inference.tasks import capture_warnings, reissue_warnings
from bayesdyad.kernels.layout import BELOW

_METHODS = ("predict", "utility", "rank_marginals", "top_k_probabilities", "pairwise_probabilities")
_TASKS_PER_THREAD = 2


def _strip_fit(fit: Fit) -> Fit:
    """Drop what predictions do not use, and what the fit has cached."""
    if not isinstance(fit, Fit):
        raise ModelError(f"The first argument must be a Fit, not {type(fit).__name__}.")
    return Fit(fit.posterior.for_predicting(), fit.data, fit.coverage)


def _predict_part(part: Sized[Rankings], fit: Fit, method_name: str, options: Mapping[str, Any], checked: bool) -> Any:
    # Sets that the fit itself laid out need no second check of their ids against the training data's.
    sets = replace(part.value, columns=fit.data.columns) if checked else part.value
    return capture_warnings(lambda: getattr(fit, method_name)(dyads=sets, **options))


def _get_result_layout(result: tuple[pd.DataFrame | xr.DataArray, Any]) -> tuple[dict[Any, int], pd.Index]:
    table = xr.DataArray(result[0])
    return dict(table.sizes), table.indexes["item"]


def _merge_item_indexes(indexes: Sequence[pd.Index], known: pd.Index) -> pd.Index:
    items = indexes[0].append(list(indexes[1:])).unique()
    return (known[known.isin(items)] if items.isin(known).all() else items).rename("item")


def _join_arrays(arrays: Sequence[xr.DataArray], items: pd.Index) -> xr.DataArray:
    ranks, tables = max(array.sizes.get("rank", 0) for array in arrays), []
    for array in arrays:
        table = array.reset_coords()
        if ranks:  # A small set never reaches the later ranks of a large one.
            is_available = table[array.name].notnull().any("rank")
            table = table.reindex(rank=np.arange(1, ranks + 1), fill_value=0.0).where(is_available)
        tables.append(table.reindex({dim: items.rename(dim) for dim in ("item", "opponent") if dim in table.dims}))
    joined = xr.concat(tables, "context", data_vars="all", join="exact")
    return joined.set_coords(set(joined.data_vars) - {arrays[0].name})[arrays[0].name]


def _join_results(results: Sequence[Any], items: pd.Index) -> pd.DataFrame | xr.DataArray:
    is_frame = isinstance(results[0], pd.DataFrame)
    joined = pd.concat([part.reindex(columns=items) for part in results]) if is_frame else _join_arrays(results, items)
    joined.attrs = dict(results[0].attrs)
    for name, worst in (("draws", np.min), ("max_mcse", np.fmax.reduce)):
        if name in joined.attrs:
            joined.attrs[name] = worst([part.attrs[name] for part in results]).item()
    return joined


def predict(
    fit: Fit,
    what: str = "predict",
    contexts: Any = None,
    items: Any = None,
    *,
    dyads: Any = None,
    client: Any = None,
    **options: Any,
) -> pd.DataFrame | xr.DataArray:
    """Run one of a fit's predicting methods on a cluster, with the sets on offer divided among the workers.

    Parameters
    ----------
    fit : Fit
        From one machine or from many.
    what : {"predict", "utility", "rank_marginals", "top_k_probabilities", "pairwise_probabilities"}
    contexts, items, dyads
        See `Fit`. `dyads` may also be `PartitionedRankings`, which stay where they are.
    client : dask.distributed.Client, optional
        By default that of the partitioned data, or the current one.
    **options
        For the method. Where it thins the draws to save time, each task does so for itself, and may keep more.

    Returns
    -------
    DataFrame or DataArray
        What the method returns.

    Examples
    --------
    >>> import bayesdyad as bd
    >>> from dask.distributed import Client
    >>> client = Client(processes=False, n_workers=1, dashboard_address="127.0.0.1:0")
    >>> fit = bd.Model(bd.datasets.load_travel_mode(), bd.Items() + bd.Linear()).fit("laplace", random_seed=0)
    >>> bd.distributed.predict(fit, "rank_marginals", draws=100, client=client).shape
    (210, 4, 4)
    >>> client.close()
    """
    require_choice("what", what, _METHODS)
    fit = _strip_fit(fit)
    inspect.signature(getattr(fit, what)).bind(**options)
    if is_partitioned := isinstance(dyads, PartitionedRankings):
        require_partitioned(dyads)
        if contexts is not None or items is not None or client not in (None, dyads._client):
            raise ModelError("Partitioned dyads= cannot go with contexts=, items=, or another client=.")
        client, parts, known = dyads._client, dyads._parts, dyads.items
    else:
        client, choice_sets = connect(client), fit.set_builder.build(contexts, items, dyads)
        count = np.clip(_TASKS_PER_THREAD * sum(client.nthreads().values()), 1, len(choice_sets.sets))
        parts = [
            broadcast(client, attach_size(choice_sets.sets[rows]))
            for rows in np.array_split(np.arange(len(choice_sets.sets)), count)
        ]
        known = choice_sets.columns
    futures = map_partitions(
        client, _predict_part, parts, broadcast(client, fit), what, broadcast(client, options), not is_partitioned
    )
    sizes, indexes = zip(*client.gather(map_partitions(client, _get_result_layout, futures)), strict=True)
    columns = _merge_item_indexes(indexes, known)
    total_sizes = {"context": sum(size["context"] for size in sizes), "item": len(columns), "opponent": len(columns)}
    shape = [total_sizes.get(dim) or max(size[dim] for size in sizes) for dim in sizes[0]]
    require_result_size(shape, "fewer contexts or items")
    results, captured_warnings = zip(*client.gather(futures), strict=True)
    reissue_warnings(warning for warnings in captured_warnings for warning in warnings)
    return _join_results(results, columns)


def _score_part(part: Sized[Rankings], fit: Fit) -> Any:
    """Return the scores, the total weight, and the weight of the rankings that order some pair."""
    data = part.value
    orders_a_pair = np.add.reduceat(data.links == BELOW, data.offsets[:-1], dtype=int) > 1
    return *capture_warnings(fit.score, data), data.weights.sum(), data.weights @ orders_a_pair


def score(fit: Fit, data: PartitionedRankings) -> pd.Series:
    """Return `Fit.score` for partitioned rankings, which stay where they are.

    Examples
    --------
    >>> import bayesdyad as bd, dask.dataframe as dd
    >>> from dask.distributed import Client
    >>> client = Client(processes=False, n_workers=1, dashboard_address="127.0.0.1:0")
    >>> fit = bd.Model(bd.datasets.load_travel_mode(), bd.Items() + bd.Linear()).fit("laplace", random_seed=0)
    >>> table = dd.from_pandas(fit.data.to_long(), npartitions=3)
    >>> features = list(fit.data.dyad_features)
    >>> data = bd.distributed.PartitionedRankings.from_long(table, dyad_features=features, client=client)
    >>> float(bd.distributed.score(fit, data)["top_1_accuracy"].round(1))
    0.7
    >>> client.close()
    """
    require_partitioned(data)
    if isinstance(fit, MixtureFit) and fit.by != "ranking":
        raise ModelError("A mixture scores a member's rankings together, and partitions may split them. Use fit.score.")
    client = data._client
    futures = map_partitions(client, _score_part, data._parts, broadcast(client, _strip_fit(fit)))
    scores, captured_warnings, weights, counted = zip(*client.gather(futures), strict=True)
    reissue_warnings(warning for warnings in captured_warnings for warning in warnings)
    table = pd.DataFrame(scores)
    total = table.mul(list(counted), axis=0).sum() / (sum(counted) or np.nan)
    total["log_likelihood"] = table["log_likelihood"].sum()
    total["mean_log_likelihood"] = total["log_likelihood"] / (sum(weights) or np.nan)
    total.attrs = scores[0].attrs
    return total
