"""Blocks of parameters, and the labelled tables in which they are reported."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

import pandas as pd

import bayesdyad
from bayesdyad._typing import Array
from bayesdyad.registry import register

# What an axis can run over, besides groups.
ITEM = "item"
CONTEXT = "context"


@register("block")
@dataclass(frozen=True, eq=False)
class Block:
    """An array of parameters that share a prior, on the standardised scale.

    Attributes
    ----------
    stem : str
        What its variables' names start with.
    coords : dict of Index
        The labels of each axis, by the axis's name.
    prior : Prior
    zero_sum : bool
        Whether the last axis sums to zero.
    id_dims : dict of str
        For each axis that runs over ids: ``"item"``, ``"context"`` or ``"group:<name>"``. A new id is drawn from the
        prior.

    Examples
    --------
    >>> import bayesdyad as bd, pandas as pd
    >>> bd.priors.Block("knots", {"knot": pd.RangeIndex(5)}, bd.Items(scale=2).block_prior()).shape
    (5,)
    """

    stem: str
    coords: Mapping[str, pd.Index]
    # By its public name, which resolves lazily, as `priors.base` imports this module.
    prior: bayesdyad.priors.Prior
    zero_sum: bool = False
    id_dims: Mapping[str, str] = field(default_factory=dict)

    @property
    def name(self) -> str:
        """The name of its variable in PyMC and ArviZ."""
        return f"{self.stem}_raw"

    @property
    def scale_name(self) -> str:
        """The name of its prior's learned scale."""
        return f"{self.stem}_scale"

    @property
    def offset_name(self) -> str:
        """The name of the standard normals of a non-centred prior."""
        return f"{self.stem}_offset"

    @property
    def shape(self) -> tuple[int, ...]:
        """The length of each axis."""
        return tuple(len(labels) for labels in self.coords.values())

    @property
    def size(self) -> int:
        """The number of values."""
        return math.prod(self.shape)

    def centred(self, values: Array) -> Array:
        """Make values sum to zero if this block's must. They may be PyTensor variables."""
        return values - values.mean(axis=-1, keepdims=True) if self.zero_sum else values


@register("table")
@dataclass(frozen=True, eq=False)
class Table:
    """Values to report, with draws on the leading axes and `coords` on the rest.

    Attributes
    ----------
    name : str
    coords : dict of Index
    values : ndarray
    positive : bool
        Whether a Wald interval is taken on the log scale.

    Examples
    --------
    >>> import bayesdyad as bd, numpy as np
    >>> list(bd.priors.Table.numbered("gap", np.zeros((4, 100, 3))).coords)
    ['gap_dim_0']
    """

    name: str
    coords: Mapping[str, pd.Index]
    values: Array
    positive: bool = False

    @classmethod
    def numbered(cls, name: str, draws: Array) -> Self:
        """Return (chain, draw, ...) values whose other axes have no labels, named as ArviZ names them."""
        coords = {f"{name}_dim_{axis}": pd.RangeIndex(length) for axis, length in enumerate(draws.shape[2:])}
        return cls(name, coords, draws)
