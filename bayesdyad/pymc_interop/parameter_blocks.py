"""Built-in blocks of parameters, added to a user's model under names that collide with nothing."""

import itertools
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd
import pymc as pm

from bayesdyad._typing import Tensor
from bayesdyad.model.specification import Specification
from bayesdyad.priors.blocks import Block
from bayesdyad.pymc_interop.coords import get_coord
from bayesdyad.pymc_interop.variable_names import is_taken, iterate_numbered_names


@dataclass(frozen=True, eq=False)
class Declared:
    # What comes before the blocks' own names in the model: "" or, say, "dyads::".
    prefix: str
    blocks: Sequence[Block]
    values: Sequence[Tensor]
    # Every variable that the blocks' priors added.
    variables: Sequence[Tensor]


@dataclass(frozen=True, eq=False)
class DeclaredTerm:
    """What `Dyads.term` added to the model."""

    specification: Specification
    declared: Declared
    utility: Tensor


def _is_scope_available(model: Any, scope: str, blocks: Sequence[Block]) -> bool:
    name_prefixes = [f"{scope}::{block.stem}" if scope else block.stem for block in blocks]
    return not any(
        is_taken(model, f"{name_prefix}_{part}") for name_prefix in name_prefixes for part in ("raw", "scale", "offset")
    )


def _find_or_add_dim(model: Any, dim: str, labels: pd.Index) -> str:
    """Return a coord with exactly these labels, in this order."""
    for name in iterate_numbered_names(dim):
        if name not in model.coords and name not in model.root.named_vars:
            model.add_coord(name, labels.tolist())
            return name
        known = get_coord(model, name)
        if known is not None and known.tolist() == labels.tolist():
            return name
    raise AssertionError


def declare(model: Any, blocks: Sequence[Block], owner: str) -> Declared:
    """Add the blocks under their usual names or, if one is taken, in a nested model named after their owner."""
    scope = next(
        scope
        for scope in itertools.chain([""], iterate_numbered_names(owner))
        if _is_scope_available(model, scope, blocks)
    )
    earlier = set(model.root.named_vars)
    values = []
    with model, pm.Model(scope) if scope else nullcontext(model) as inner:
        for block in blocks:
            coords = {_find_or_add_dim(inner, dim, labels): labels for dim, labels in block.coords.items()}
            values.append(block.prior.declare(replace(block, coords=coords)))
    added = [variable for name, variable in model.root.named_vars.items() if name not in earlier]
    return Declared(f"{inner.prefix}::" if inner.prefix else "", blocks, values, added)
