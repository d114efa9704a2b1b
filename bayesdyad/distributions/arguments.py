"""The labelled arguments and the masked observations that a distribution over rankings accepts."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pytensor.tensor as pt
from pymc.distributions.shape_utils import convert_dims
from pytensor.xtensor.type import XTensorVariable

from bayesdyad._typing import Array, Tensor


def get_frame_axes(variable: Tensor) -> Sequence[pd.Index]:
    """Return the labels of a constant that was a DataFrame or a Series, and otherwise nothing."""
    return getattr(variable.tag, "frame_axes", ())


def move_items_last(values: Any) -> Any:
    """Return a ``pymc.dims`` variable as a tensor, with its dim ``"item"`` last. Its dims have no fixed order."""
    if not isinstance(values, XTensorVariable):
        return values
    return values.transpose(..., *{"item"} & set(values.dims)).values


def convert_argument(value: Any, dims: Any, *, is_per_item: bool) -> Any:
    """Return a labelled argument as a tensor, with the batch dims of the variable's `dims` first."""
    if isinstance(value, pd.DataFrame):
        constant = pt.as_tensor(value.to_numpy())
        constant.tag.frame_axes = value.axes
        return constant
    if isinstance(value, list | tuple):  # The layers of a network.
        return type(value)(convert_argument(element, None, is_per_item=False) for element in value)
    if not isinstance(value, XTensorVariable):
        return value
    value = value.transpose(*(dim for dim in (convert_dims(dims) or ())[:-1] if dim in value.dims), ...)
    return move_items_last(value) if is_per_item else value.values


def convert_arguments(args: Sequence[Any], kwargs: dict[str, Any], *, starts_with_utility: bool) -> tuple[Any, Any]:
    dims = kwargs.get("dims")
    args = [
        convert_argument(value, dims, is_per_item=starts_with_utility and position == 0)
        for position, value in enumerate(args)
    ]
    per_item = ("utility", "available")
    return args, {name: convert_argument(value, dims, is_per_item=name in per_item) for name, value in kwargs.items()}


def split_mask(observed: Any) -> tuple[Array, Array]:
    """Return the observed values, and which are missing: masked, or NaN, as elsewhere in PyMC."""
    values = np.ma.asarray(observed)
    if values.dtype.kind == "f":
        values = np.ma.masked_invalid(values)
    return np.array(values.data), np.ma.getmaskarray(values)
