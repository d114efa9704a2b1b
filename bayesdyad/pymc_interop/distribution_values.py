"""The observed value and the family of one of the exported distributions."""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
import pytensor.tensor as pt

from bayesdyad._typing import Array, Tensor
from bayesdyad.data import Rankings
from bayesdyad.distributions.davidson_luce import DavidsonLuceRV
from bayesdyad.distributions.lovasz_mallows import LovaszMallowsRV
from bayesdyad.distributions.plackett_luce import PlackettLuceRV
from bayesdyad.errors import DataError, ModelError, show
from bayesdyad.families import Family, LovaszMallowsFamily, PlackettLuceFamily
from bayesdyad.kernels import layout
from bayesdyad.kernels.conversions import arrange_orderings
from bayesdyad.lovasz.inputs import is_symbolic
from bayesdyad.pymc_interop.snapshot import Snapshot
from bayesdyad.pymc_interop.trace_variables import require_draws

SUPPORTED_OPS = (PlackettLuceRV, DavidsonLuceRV, LovaszMallowsRV)


class ObservedEntries(NamedTuple):
    """The observed rankings in the ragged layout. A row with no available item is left out."""

    batch_shape: tuple[int, ...]
    item_count: int
    # For each entry: its row in the flattened batch, and its position along the utility's last axis.
    rows: Array
    items: Array
    links: Array

    @property
    def offsets(self) -> Array:
        return layout.offsets_of(np.unique(self.rows, return_counts=True)[1])


class FamilyGraph(NamedTuple):
    # Returns the family for the training rankings.
    resolve: Callable[[Rankings], Family]
    # One for each of the family's blocks.
    parameters: list[Tensor]
    # The factor that converts the distribution's utility to the family's.
    utility_scale: Tensor | float = 1.0


def get_utility(variable: Tensor) -> Tensor:
    return variable.owner.op.dist_params(variable.owner)[0]


def _evaluate_at(outputs: list[Tensor], snapshot: Snapshot, draw: Mapping[Tensor, Array]) -> list[Array]:
    function = snapshot.make_function(outputs, snapshot.find_parameters(draw))
    require_draws(function.inputs, draw)
    return function.evaluate(draw)


def read_entries(variable: Tensor, snapshot: Snapshot, first_draw: Mapping[Tensor, Array]) -> ObservedEntries:
    parameters = variable.owner.op.dist_params(variable.owner)
    holds_ranks = isinstance(variable.owner.op, DavidsonLuceRV)
    # The defaults of `k` and `available` read the utility's shape, so they need a draw.
    k, available = _evaluate_at(list(parameters[-2:] if holds_ranks else parameters[-3:-1]), snapshot, first_draw)
    values = snapshot.observed[variable].astype(np.int64)
    batch_shape = values.shape[:-1]
    item_count = available.shape[-1]
    k = np.broadcast_to(k, batch_shape).flatten()
    available = np.broadcast_to(available, (*batch_shape, item_count)).reshape(-1, item_count).copy()
    values = values.reshape(len(k), -1)
    if holds_ranks:
        return ObservedEntries(batch_shape, item_count, *_arrange_ranks(values, k, available))
    rows, items, _, links, is_valid = arrange_orderings(values, k, available)
    if not is_valid.all():
        raise DataError(f"Row {is_valid.argmin()} of {show(variable.name)} is not an ordering of its available items.")
    return ObservedEntries(batch_shape, item_count, rows, items, links)


def _arrange_ranks(ranks: Array, k: Array, available: Array) -> tuple[Array, Array, Array]:
    rows, items = np.nonzero(available)
    order = np.lexsort([ranks[rows, items], rows])
    rows, items = rows[order], items[order]
    entry_ranks = ranks[rows, items]
    shares_rank = (np.diff(rows, prepend=-1) == 0) & (np.diff(entry_ranks, prepend=0) == 0)
    links = np.where(shares_rank, np.where(entry_ranks > k[rows], layout.UNORDERED, layout.TIED), layout.BELOW)
    return rows, items, links.astype(np.int8)


def read_family(
    variable: Tensor, entries: ObservedEntries, snapshot: Snapshot, first_draw: Mapping[Tensor, Array]
) -> FamilyGraph:
    _, parameter, *_ = variable.owner.op.dist_params(variable.owner)
    if isinstance(variable.owner.op, PlackettLuceRV):
        return FamilyGraph(PlackettLuceFamily(tie_sizes=()).resolve, [])
    shape = _evaluate_at([parameter], snapshot, first_draw)[0].shape
    if isinstance(variable.owner.op, DavidsonLuceRV):
        return _read_ties(variable, parameter, shape, entries)
    return _read_set_function(variable, parameter.ravel()[: entries.item_count], min(shape[-1], entries.item_count))


def _read_ties(variable: Tensor, delta: Tensor, shape: tuple[int, ...], entries: ObservedEntries) -> FamilyGraph:
    is_by_ranking = shape[-1] >= entries.item_count and shape[-1:] == entries.batch_shape[-1:]
    if is_by_ranking or math.prod(shape[:-1]) > 1:
        raise ModelError(
            f"delta of {show(variable.name)} differs between rankings, so a new ranking has none. Share one delta, or "
            "use bd.Ranked with PlackettLuceFamily(ties_by=...)."
        )
    sizes = np.arange(2, min(shape[-1] + 1, entries.item_count) + 1)
    family = PlackettLuceFamily(tie_sizes=sizes.tolist())
    return FamilyGraph(family.resolve, [pt.log(delta.ravel()[: len(sizes)]) / sizes])


def _read_set_function(variable: Tensor, increments: Tensor, count: int) -> FamilyGraph:
    f = variable.tag.set_function
    approximation = variable.tag.approximation
    if not is_symbolic(f):
        return FamilyGraph(LovaszMallowsFamily(f, approximation).resolve, [])
    # The family's increments fall from 1 to 0. A shift changes nothing, and a factor moves to the utility.
    family = LovaszMallowsFamily("learn", approximation, places=count)
    log_drops = [pt.log(increments[:-1] - increments[1:])] * len(family.blocks)
    return FamilyGraph(lambda _: family, log_drops, increments[0] - increments[-1])
