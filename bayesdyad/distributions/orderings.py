"""What the distributions over orderings share: their parameters ``k`` and ``available``, batches, and checks."""

import inspect
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.distribution import Discrete, SymbolicRandomVariable
from pymc.distributions.shape_utils import convert_shape, rv_size_is_none
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.traversal import graph_inputs

from bayesdyad._typing import Array, Tensor
from bayesdyad.distributions.arguments import convert_argument, convert_arguments, move_items_last, split_mask
from bayesdyad.distributions.ops import ArrangeOrderings, Positions
from bayesdyad.errors import DataError, ModelError
from bayesdyad.kernels.conversions import arrange_orderings
from bayesdyad.lovasz.inputs import as_item_indices, compute_tier_keys


class OrderingRV(SymbolicRandomVariable):
    """A random ordering along the last axis. `PermutationMetropolis` samples those left unobserved."""


def as_item_vector(values: Tensor, name: str) -> Tensor:
    values = pt.as_tensor(move_items_last(values)).astype("float64")
    if values.ndim == 0:
        raise ModelError(f"{name} needs a last axis that runs over the items.")
    return values


def get_constant_value(tensor: Tensor) -> Array | None:
    """Return a tensor's value if it depends on constants alone."""
    if isinstance(tensor, Constant):
        return np.asarray(tensor.data)
    fixed = all(isinstance(root, Constant) for root in graph_inputs([tensor]))
    return np.asarray(tensor.eval(mode="FAST_COMPILE")) if fixed else None


def require_not_negative(theta: Tensor) -> None:
    values = get_constant_value(theta)
    if values is not None and not (valid := np.isfinite(values) & (values >= 0)).all():
        raise ModelError(
            f"theta must be finite and not negative, but holds {values[~valid][0]:g}. To favour the opposite order, "
            "reverse the ordering or the scores."
        )


def as_consensus_vector(ordering: Tensor) -> Tensor:
    """Return a parameter that is an ordering of all the items, checked now if it is fixed."""
    if isinstance(ordering, Variable) and (ordering.ndim == 0 or not ordering.dtype.startswith(("int", "uint"))):
        raise ModelError("ordering must hold whole item numbers along its last axis, best first.")
    if (
        values := get_constant_value(ordering) if isinstance(ordering, Variable) else ordering
    ) is None and ordering is not None:
        return ordering.astype("int64")
    items = as_item_indices(values)
    compute_tier_keys(items, items.shape[-1], complete=True)
    return pt.as_tensor(items)


def resolve_observation_parameters(per_item: Tensor, k: Tensor, available: Tensor, shape: Any) -> list[Tensor]:
    """Return `k`, `available`, and the places that a value lists, with their defaults filled in."""
    size = per_item.type.shape[-1] or per_item.shape[-1]
    k = pt.as_tensor(size if k is None else k)
    if not k.dtype.startswith(("int", "uint")):
        raise ModelError("k= must be a whole number of places.")
    available = pt.ones((size,), bool) if available is None else pt.as_tensor(available)
    mask_length = available.type.shape[-1] if available.ndim else -1
    values = getattr(available, "data", None)
    if (
        (isinstance(size, int) and mask_length not in (None, size))
        or mask_length == -1
        or (isinstance(values, np.ndarray) and not np.isin(values, (0, 1)).all())
    ):
        raise ModelError("available= must be a mask of true and false, with a last axis that runs over the items.")
    shape = convert_shape(shape)
    return [k.astype("int64"), available.astype(bool), pt.arange(size if shape is None else shape[-1], dtype="int64")]


def compute_batch_shape(size: Tensor, *cores: tuple[Tensor, int]) -> tuple[Tensor, ...]:
    """Return `size`, or else the broadcast batch shape of tensors given with their number of core dimensions."""
    if size is not None and not rv_size_is_none(size):
        return tuple(size[axis] for axis in range(size.type.shape[0]))
    shapes = [
        tuple(
            1 if fixed == 1 else length for fixed, length in zip(x.type.shape[: x.ndim - core], x.shape, strict=False)
        )
        for x, core in cores
    ]
    return tuple(pt.broadcast_shape(*shapes, arrays_are_shapes=True))


def as_rows(tensor: Tensor, batch: Sequence[Tensor]) -> Tensor:
    """Broadcast vectors to a batch shape, and flatten the batch."""
    return pt.broadcast_to(tensor, (*batch, tensor.shape[-1])).reshape((-1, tensor.shape[-1]))


def compute_visible_ordering(keys: Tensor, k: Tensor, available: Tensor, places: Tensor) -> Tensor:
    """Order the available items by descending key, with -1 in the places past the last that is observed.

    Keys with a NaN have no order, so every position of their ordering is -1.
    """
    ordering = pt.argsort(pt.where(available, -keys, np.inf), axis=-1)[..., : places.shape[-1]]
    known_count = pt.minimum(k, available.sum(axis=-1)) * ~(pt.isnan(keys) & available).any(axis=-1)
    return pt.where(places < known_count[..., None], ordering, -1).astype("int64")


@dataclass(frozen=True)
class Arranged:
    """A batch of orderings in the ragged layout."""

    batch: tuple[Tensor, ...]
    # For each entry: its row among the distinct rows of the per-item parameter, and its item.
    parameter_rows: Tensor
    items: Tensor
    offsets: Tensor
    links: Tensor
    valid: Tensor

    def entries(self, per_item: Tensor) -> Tensor:
        return per_item.ravel()[self.parameter_rows * per_item.shape[-1] + self.items]

    def finish(self, logp: Tensor) -> Tensor:
        return pt.where(self.valid, logp, -np.inf).reshape(self.batch)


def arrange(value: Tensor, per_item: Tensor, k: Tensor, available: Tensor) -> Arranged:
    """Lay out `value`. A parameter shared between rankings is indexed, and never copied for each."""
    batch = compute_batch_shape(None, (value, 1), (per_item, 1), (k, 0), (available, 1))
    row_shape = tuple(per_item.shape[axis] for axis in range(per_item.ndim - 1))
    row_indices = Positions()(pt.zeros(row_shape, bool).ravel()).reshape(row_shape)
    row_indices = pt.specify_shape(row_indices, per_item.type.shape[:-1])
    rows, items, offsets, links, valid = ArrangeOrderings()(
        as_rows(value, batch), pt.broadcast_to(k, batch).ravel(), as_rows(available, batch)
    )
    return Arranged(batch, pt.broadcast_to(row_indices, batch).ravel()[rows], items, offsets, links, valid)


class OrderingDistribution(Discrete):
    """A distribution whose last three parameters are those of `resolve_observation_parameters`."""

    def __new__(cls, name: str, *args: Any, observed: Any = None, **kwargs: Any) -> Any:
        starts_with_utility = next(iter(inspect.signature(cls.dist).parameters)) == "utility"
        args, kwargs = convert_arguments(args, kwargs, starts_with_utility=starts_with_utility)
        if isinstance(observed, Variable):
            observed = convert_argument(observed, kwargs.get("dims"), is_per_item=False)
        elif observed is not None:
            if isinstance(observed, list) and len({np.shape(row) for row in observed}) > 1:
                raise DataError("The observed orderings differ in length. Pad them with -1, and pass k= or available=.")
            observed, is_missing = split_mask(observed)
            variable = cls.dist(*args, **drop_model_arguments(kwargs))
            k, available = evaluate_observation_parameters(observed, *variable.owner.inputs[-3:-1])
            if is_missing.any():
                kwargs["known_positions"] = _count_known_positions(is_missing, k, available)
                k = np.minimum(k, kwargs["known_positions"])
                observed = np.where(is_missing, np.int64(-1), observed)
            _check_observed(observed, k, available)
            lengths = zip(variable.type.shape[-2::-1], observed.shape[-2::-1], strict=False)
            if any(length not in (None, 1, observed_length) for length, observed_length in lengths):
                raise ModelError(
                    f"The parameters are for {variable.type.shape[:-1]} rankings, not {observed.shape[:-1]}."
                )
        return super().__new__(cls, name, *args, observed=observed, **kwargs)

    @classmethod
    def dist(cls, *args: Any, **kwargs: Any) -> Tensor:
        """Take the list of parameters. `known_positions` lowers `k` for orderings whose last positions are missing."""
        [(*parameters, k, available, positions)] = args
        if (known_positions := kwargs.pop("known_positions", None)) is not None:
            k = pt.minimum(k, known_positions)
        return super().dist([*parameters, k, available, positions], **kwargs)


def drop_model_arguments(kwargs: dict[str, Any]) -> dict[str, Any]:
    """Return the arguments of a model's variable that its ``dist`` takes too."""
    model_arguments = ("dims", "initval", "total_size", "transform", "default_transform", "rng", "model")
    return {name: value for name, value in kwargs.items() if name not in model_arguments}


def evaluate_observation_parameters(observed: Array, k: Tensor, available: Tensor) -> tuple[Array, Array]:
    """Return the current values of `k` and `available`, broadcast over the batch of observed rankings."""
    k, available = (np.asarray(parameter.eval(mode="FAST_COMPILE")) for parameter in (k, available))
    try:
        batch = np.broadcast_shapes(observed.shape[:-1], k.shape, available.shape[:-1])
    except ValueError as error:
        raise ModelError(
            f"k= and available= must broadcast with the {observed.shape[:-1]} observed rankings."
        ) from error
    return np.broadcast_to(k, batch), np.broadcast_to(available, (*batch, available.shape[-1]))


def _count_known_positions(is_missing: Array, k: Array, available: Array) -> Array:
    """Return how many positions precede the first missing one. Summing over the missing ones leaves that top-k list."""
    follows_missing = np.logical_or.accumulate(is_missing, axis=-1)
    is_read = np.arange(is_missing.shape[-1]) < np.minimum(k, available.sum(axis=-1))[..., None]
    if (has_gap := (follows_missing & ~is_missing & is_read).any(axis=-1)).any():
        raise DataError(
            f"Observed ordering {has_gap.argmax()} has a missing position before a known one. Only the last positions "
            "can be missing. For a best and a worst item, use bd.Ranked with Rankings.from_best_worst."
        )
    return np.where(follows_missing[..., -1], is_missing.argmax(axis=-1), available.shape[-1])


def _check_observed(observed: Array, k: Array, available: Array) -> None:
    """Refuse observed values that would only show later, as a log-probability of -inf."""
    if observed.ndim == 0 or observed.dtype.kind not in "iuf" or (observed != np.round(observed)).any():
        raise DataError("observed= must hold orderings along its last axis: item numbers from 0, best first.")
    batch = k.shape
    rows = [np.broadcast_to(x, (*batch, x.shape[-1])).reshape(-1, x.shape[-1]).copy() for x in (observed, available)]
    valid = arrange_orderings(rows[0].astype(np.int64), k.flatten(), rows[1])[-1]
    if not valid.all():
        raise DataError(
            f"Observed ordering {valid.argmin()}, {rows[0][valid.argmin()][:12].tolist()}, must list distinct "
            f"available items, numbered 0 to {available.shape[-1] - 1}, best first. For the top places only, pass k=; "
            "for a subset, available=. To turn ranks into orderings, use np.argsort(ranks, axis=-1)."
        )
