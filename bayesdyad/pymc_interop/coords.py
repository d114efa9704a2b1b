"""The labels of items, contexts, groups and categories, as coords of a user's model."""

from typing import Any

import pandas as pd

from bayesdyad.data.features import plain_index, sorted_if_possible
from bayesdyad.errors import ModelError, listing, show
from bayesdyad.pymc_interop.variable_names import get_record

_SAMPLE_DIMS = ("chain", "draw")


def get_coord(model: Any, dim: str) -> pd.Index | None:
    labels = model.coords.get(dim)
    return None if labels is None else plain_index(list(labels))


def add_or_extend_coord(model: Any, dim: str, labels: pd.Index, *, keep_sorted: bool) -> None:
    """Add a coord, or widen one that another `Dyads` added and that no variable has yet. The user's own is left."""
    record = get_record(model)
    if dim in _SAMPLE_DIMS or dim in model.root.named_vars:
        return
    known = get_coord(model, dim)
    if dim not in model.coords:
        model.add_coord(dim, labels.tolist())
        record.added_dims.add(dim)
        return
    is_used = any(dim in dims for dims in model.root.named_vars_to_dims.values())
    if known is None or dim not in record.added_dims or is_used or labels.isin(known).all():
        return
    extended = known.append(labels[~labels.isin(known)])
    if keep_sorted:
        extended = sorted_if_possible(extended)
    if dim not in record.indexed_dims or extended[: len(known)].equals(known):
        model.set_dim(dim, len(extended), coord_values=extended.tolist())


def resolve_coord_labels(model: Any, dim: str, own: pd.Index, used: pd.Index) -> pd.Index:
    """Return the labels that positions refer to: the model's coord, which must have all that are used."""
    known = get_coord(model, dim)
    if known is None:
        return own
    if known.has_duplicates:
        raise ModelError(f"The model's coord {show(dim)} has {listing(known[known.duplicated()])} more than once.")
    missing = used[known.get_indexer(used) < 0]
    if len(missing):
        raise ModelError(
            f"The model's coord {show(dim)} ({listing(known, 5)}) lacks {listing(missing, 5)}, which the data has. "
            f"List them all in pm.Model(coords=...), or make every Dyads before the variables. If they are another "
            f"kind of thing, give them a coord of their own: Dyads(data, dims={{{dim!r}: 'other_{dim}'}})."
        )
    get_record(model).indexed_dims.add(dim)
    return known
