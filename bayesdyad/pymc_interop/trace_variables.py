"""The draws of a model's variables, out of what a sampler returned."""

from collections.abc import Collection, Hashable, Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from pytensor.graph.traversal import ancestors

from bayesdyad._typing import Tensor
from bayesdyad.data.features import plain_index
from bayesdyad.errors import ModelError, listing, show
from bayesdyad.priors.blocks import Table
from bayesdyad.pymc_interop.observation import Observation
from bayesdyad.pymc_interop.snapshot import Snapshot

HINT = "Pass what pm.sample, nutpie.sample or pm.fit(...).sample() returned for this same model and data."


def require_draws(variables: Iterable[Tensor], sampled: Collection[Tensor]) -> None:
    if missing := [variable.name for variable in variables if variable not in sampled]:
        raise ModelError(f"The draws have no variable {listing(missing)}, which predictions need. {HINT}")


def _match_labels(actual: pd.Index, expected: pd.Index) -> Any:
    """Return where each wanted label is, or None unless the labels are the same. A file may have made them text."""
    if len(actual) != len(expected):
        return None
    if actual.equals(expected):
        return slice(None)
    for targets, labels in ((expected, actual), (expected.map(str), actual.map(str))):
        if labels.is_unique and (positions := labels.get_indexer(targets)).min() >= 0:
            return positions
    return None


def align_to_model(
    array: xr.DataArray, axes: Mapping[str, pd.Index | None], leading: tuple[str, ...] = ()
) -> xr.DataArray:
    """Return the array with its dims, and the labels along them, in the model's order."""
    name = show(array.name)
    array_dims = [dim for dim in array.dims if dim not in leading]
    if len(array_dims) != len(axes):
        raise ModelError(f"{name} has {len(axes)} dims in the model, and {len(array_dims)} in the draws. {HINT}")
    if set(array_dims) == set(axes):
        array_dims = list(axes)
    array = array.transpose(*leading, *array_dims)
    for dim, (model_dim, expected) in zip(array_dims, axes.items(), strict=True):
        array = array.isel({dim: _find_axis_order(array, dim, model_dim, expected)})
    return array


def _find_axis_order(array: xr.DataArray, dim: Hashable, model_dim: str, expected: pd.Index | None) -> Any:
    """Return the positions along one of the draws' dims that put it in the model's order."""
    default_labels = pd.RangeIndex(array.sizes[dim])
    actual = plain_index(array.get_index(dim))
    if expected is None:
        # Only the sampler's own numbering says anything of an axis that the model does not label.
        positions = _match_labels(actual, default_labels) if dim == model_dim else None
        return slice(None) if positions is None else positions

    # ArviZ numbers an axis that it was given no labels for. Those numbers are not ids, though ids may look the same.
    is_numbered = len(actual) == len(expected) and actual.equals(default_labels)
    if is_numbered and (dim != model_dim or dim not in array.coords):
        return slice(None)
    positions = _match_labels(actual, expected)
    if positions is not None:
        return positions
    if is_numbered:
        return slice(None)
    raise ModelError(
        f"{show(array.name)} is labelled {listing(actual, 5)} in the draws, and {listing(expected, 5)} in the model. "
        f"{HINT}"
    )


def _read_table(array: xr.DataArray, variable: Tensor, snapshot: Snapshot) -> Table:
    axes = snapshot.axes(variable)
    values = np.array(align_to_model(array, axes, ("chain", "draw")))
    for expected, length in zip(variable.type.shape, values.shape[2:], strict=True):
        if expected not in (None, length):
            raise ModelError(
                f"{show(variable.name)} has shape {variable.type.shape} in the model, and {values.shape[2:]} in the "
                f"draws. {HINT}"
            )
    return label_draws(variable, values, snapshot)


def label_draws(variable: Tensor, values: Any, snapshot: Snapshot) -> Table:
    axes = zip(snapshot.axes(variable).items(), values.shape[2:], strict=True)
    coords = {dim: pd.RangeIndex(length) if labels is None else labels for (dim, labels), length in axes}
    return Table(variable.name, coords, values)


def list_parameters(snapshot: Snapshot, observations: Collection[Observation]) -> list[Tensor]:
    """Return the free variables, and the deterministics that do not run over the entries of some `Dyads`."""
    per_entry = set()
    for observation in observations:
        per_entry |= {observation.utility, *observation.columns, *(term.utility for term in observation.terms)}
    entries = {len(observation.data.links) for observation in observations}
    stops = {*snapshot.free, *snapshot.observed}
    parameters = list(snapshot.free)
    for variable in snapshot.deterministics:
        # A slope divided by a feature's standard deviation reads the entries, and is a parameter all the same.
        is_summary = all(axis is not None and len(axis) not in entries for axis in snapshot.axes(variable).values())
        if is_summary or per_entry.isdisjoint(ancestors([variable], stops)):
            parameters.append(variable)
    return parameters


def read(posterior: xr.Dataset, variables: list[Tensor], snapshot: Snapshot) -> dict[Tensor, Table]:
    """Return the draws of those variables that the posterior has."""
    tables = {}
    for variable in variables:
        if variable.name in posterior.data_vars:
            tables[variable] = _read_table(posterior[variable.name], variable, snapshot)
    for variable in tables.keys() & set(snapshot.free):
        if not np.isfinite(tables[variable].values).all():
            raise ModelError(f"Some draws of {show(variable.name)} are missing or not finite.")
    if not tables:
        raise ModelError(f"The draws have none of the model's variables, only {listing(posterior.data_vars)}. {HINT}")
    return tables
