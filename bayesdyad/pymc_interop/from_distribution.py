"""An observed `PlackettLuce`, `DavidsonLuce` or `LovaszMallows` variable as rankings, with ids and features.

The utility is a table of rankings by items. Gathering it at each entry shows which data arrays run over the rankings or
the items, and those become features. An integer array that indexes a parameter becomes a group.
"""

import itertools
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import pytensor.tensor as pt
from pytensor.graph.basic import Constant
from pytensor.graph.traversal import ancestors

from bayesdyad._typing import Array, Tensor
from bayesdyad.data import Rankings
from bayesdyad.data.assemble import find_tie_sizes
from bayesdyad.data.features import plain_index
from bayesdyad.distributions.arguments import get_frame_axes
from bayesdyad.distributions.davidson_luce import DavidsonLuceRV
from bayesdyad.kernels import layout
from bayesdyad.priors.blocks import CONTEXT, ITEM, Table
from bayesdyad.pymc_interop.columns import Column, FeatureArray, FeatureColumn, IdColumn
from bayesdyad.pymc_interop.distribution_values import ObservedEntries, get_utility, read_entries, read_family
from bayesdyad.pymc_interop.gather import Gatherer, Indices, index_axes, is_matrix_product
from bayesdyad.pymc_interop.graph_function import GraphFunction
from bayesdyad.pymc_interop.observation import Observation
from bayesdyad.pymc_interop.parameter_blocks import Declared
from bayesdyad.pymc_interop.population import ParameterGatherer
from bayesdyad.pymc_interop.snapshot import Snapshot
from bayesdyad.pymc_interop.variable_names import iterate_numbered_names

DYAD = "dyad"
# For data that has no name. The first two are the arguments of `BilinearPlackettLuce`.
_DEFAULT_NAMES = {CONTEXT: "x", ITEM: "y", DYAD: "z"}


@dataclass(frozen=True, eq=False)
class _TrainingValues:
    """What a per-entry input of the gathered graph holds for the training entries."""

    values: Array
    # The data that it was read from, and the indices that selected it. An axis of the observed array has neither.
    source: Tensor | None = None
    indices: Indices = field(default_factory=dict)


class _DistributionGatherer(ParameterGatherer):
    """Replaces gathered data by inputs. Data in `fixed_data` keeps its training values, and is indexed by id."""

    def __init__(
        self, snapshot: Snapshot, sampled: Collection[Tensor], axes: Mapping[Tensor, Array], fixed_data: set[Tensor]
    ) -> None:
        super().__init__([*sampled, *snapshot.constants], sampled, axes)
        self.index_inputs = {index: _TrainingValues(codes) for index, codes in axes.items()}
        self.feature_inputs: dict[Tensor, _TrainingValues] = {}
        self._data = {self.placeholders[variable]: value for variable, value in snapshot.constants.items()}
        self._fixed_data = fixed_data

    def get_source(self, leaf: Tensor) -> Tensor:
        return self.sources.get(leaf, leaf)

    def _is_data(self, variable: Tensor) -> bool:
        roots = (root for root in ancestors([variable]) if root.owner is None)
        return all(isinstance(root, Constant) or root in self._data for root in roots)

    def _evaluate_on_training(self, variable: Tensor, indices: Indices) -> Array:
        inputs = {
            placeholder: training.values for placeholder, training in (self.index_inputs | self.feature_inputs).items()
        }
        function = GraphFunction([self.restore(index_axes(variable, indices))], inputs, self._constants)
        return function.evaluate(inputs)[0]

    @property
    def _constants(self) -> dict[Tensor, Array]:
        return {self.sources[placeholder]: value for placeholder, value in self._data.items()}

    def _are_ids(self, indices: Indices) -> bool:
        return all(index in self.index_inputs for index in indices.values())

    def gather_leaf(self, leaf: Tensor, indices: Indices) -> Tensor:
        if not self._is_data(leaf) or not self._are_ids(indices) or self.get_source(leaf) in self._fixed_data:
            return super().gather_leaf(leaf, indices)
        values = self._evaluate_on_training(leaf, indices)
        shape = [length for axis, length in enumerate(leaf.type.shape) if axis not in indices]
        placeholder = pt.tensor(dtype=leaf.dtype, shape=(None, *shape))
        self.feature_inputs[placeholder] = _TrainingValues(values, leaf, indices)
        return placeholder

    def gather_index(self, index: Tensor, indices: Indices) -> Tensor:
        varying = {axis: axis_index for axis, axis_index in indices.items() if not index.type.broadcastable[axis]}
        if not varying or not self._is_data(index) or not self._are_ids(varying):
            return super().gather_index(index, indices)
        codes = self._evaluate_on_training(index, varying).ravel()
        if codes.min() < 0:  # Counted from the end, so it is no position in a coord.
            return super().gather_index(index, indices)
        for placeholder, known in self.index_inputs.items():
            if known.source is not None and known.source is _strip_transposes(index) and known.indices == varying:
                return placeholder
        placeholder = pt.lvector()
        self.index_inputs[placeholder] = _TrainingValues(codes, _strip_transposes(index), varying)
        self.id_inputs.add(placeholder)
        return placeholder

    def find_ambiguous_data(self) -> set[Tensor]:
        """Return the data that is read in two ways, of which new features would replace only one."""
        axes_by_leaf: dict[Tensor, set[tuple[int, ...]]] = {}
        for training in self.feature_inputs.values():
            axes_by_leaf.setdefault(self.get_source(training.source), set()).add(tuple(training.indices))
        hidden = {self.get_source(variable) for variable in ancestors(self.opaque)}
        return {leaf for leaf, axes in axes_by_leaf.items() if len(axes) > 1 or leaf in hidden}


def _strip_transposes(variable: Tensor) -> Tensor:
    while isinstance(getattr(variable.owner, "op", None), pt.elemwise.DimShuffle):
        [variable] = variable.owner.inputs
    return variable


class _Labeller:
    """Finds the dim and the labels of an axis, from any variable that shares the axis."""

    def __init__(self, snapshot: Snapshot, utility: Tensor) -> None:
        self._snapshot = snapshot
        # The axes that each matrix product sums over, which share their labels.
        self._contractions = []
        for product in (variable for variable in ancestors([utility]) if is_matrix_product(variable.owner)):
            gatherer = Gatherer()
            index = pt.lvector()
            for operand, axis in zip(product.owner.inputs, (product.ndim - 1, product.ndim - 2), strict=True):
                gatherer.gather(operand, {axis: index})
            self._contractions.append(gatherer.indexed_axes[index])

    def find(self, axes: Iterable[tuple[Tensor, int]]) -> pd.Index | None:
        """Return the first unique labels, named after their dim if they have one."""
        for variable, axis in axes:
            labels = self._snapshot.get_labels(variable.name, axis, variable.ndim)
            if labels is None and (frame_axes := get_frame_axes(variable)):
                labels = plain_index(frame_axes[axis])
            if labels is not None and labels.is_unique:
                return labels
        return None

    def find_columns(self, leaf: Tensor, axis: int, length: int) -> list[str]:
        shared = [axes for axes in self._contractions if (leaf, axis) in axes]
        labels = self.find(itertools.chain([(leaf, axis)], *shared))
        if labels is None or len(labels) != length or labels.equals(pd.RangeIndex(length)):
            return []
        return labels.map(str).tolist()


class _RankingsBuilder:
    """Collects the ids, groups and features that the gathered graph reads."""

    def __init__(
        self, variable: Tensor, entries: ObservedEntries, gatherer: _DistributionGatherer, labeller: _Labeller
    ) -> None:
        self._variable = variable
        self._entries = entries
        self._gatherer = gatherer
        self._labeller = labeller
        self._first_entries = entries.offsets[:-1]
        self._sides: dict[Tensor | None, str] = {}
        self._tables: dict[str, dict[str, Any]] = {CONTEXT: {}, ITEM: {}, DYAD: {}, "group": {}}
        self.columns: dict[Tensor, Column] = {}

    def _find_labels(self, index: Tensor, *fallbacks: pd.Index | None) -> pd.Index:
        axis_labels = self._labeller.find(self._gatherer.indexed_axes[index])
        length = self._gatherer.index_inputs[index].values.max() + 1
        usable = (
            labels
            for labels in (axis_labels, *fallbacks)
            if labels is not None and labels.is_unique and len(labels) >= length
        )
        return next(usable, pd.RangeIndex(length))

    def _find_side(self, indices: Indices) -> str:
        sides = {self._sides[index] for index in indices.values()}
        return sides.pop() if len(sides) == 1 else DYAD

    def _claim_name(self, name: str) -> str:
        taken = {ITEM, CONTEXT, "ranking", "rank", *itertools.chain(*self._tables.values())}
        return next(candidate for candidate in iterate_numbered_names(name) if candidate not in taken)

    def _find_item_index(self, batch_indices: list[Tensor], last_index: Tensor) -> Tensor:
        """With ``worth[shown]``, the last axis runs over slots, and the items are the values of `shown`."""
        indexed_by_last = [
            variable
            for variable, _ in self._gatherer.indexed_axes[last_index]
            if variable.owner is None or variable in self._gatherer.opaque
        ]
        dyad_data = {
            training.source for training in self._gatherer.feature_inputs.values() if len(training.indices) > 1
        }
        if not dyad_data.issuperset(indexed_by_last):
            return last_index
        for index, training in self._gatherer.index_inputs.items():
            sources = set(training.indices.values())
            is_by_dyad = last_index in sources and not sources.isdisjoint(batch_indices)
            if is_by_dyad and not pd.MultiIndex.from_arrays([self._entries.rows, training.values]).has_duplicates:
                return index
        return last_index

    def _find_items(self, index: Tensor, snapshot: Snapshot, *, is_last_axis: bool) -> pd.Index:
        variable = self._variable
        # The last axis of ranks runs over items, and that of orderings over positions.
        holds_ranks = is_last_axis and isinstance(variable.owner.op, DavidsonLuceRV)
        dim_labels = snapshot.get_labels(variable.name, variable.ndim - 1, variable.ndim) if holds_ranks else None
        if not is_last_axis:
            return self._find_labels(index)
        count = self._entries.item_count
        fallbacks = [labels for labels in (dim_labels, snapshot.coords.get(ITEM)) if labels is not None]
        return self._find_labels(
            index, *(dim_labels for dim_labels in fallbacks if len(dim_labels) == count), pd.RangeIndex(count)
        )

    def _add_group(self, index: Tensor, labels: pd.Index, default_name: str) -> None:
        name = self._claim_name(str(labels.name or default_name))
        codes = self._gatherer.index_inputs[index].values[self._first_entries]
        self._tables["group"][name] = pd.Categorical(labels[codes])
        self.columns[index] = IdColumn(f"group:{name}", plain_index(labels))

    def _add_batch_axes(self, batch_indices: list[Tensor], snapshot: Snapshot) -> pd.Index:
        """Return the rankings' ids. With several batch axes the rankings are numbered, and each axis is a group."""
        variable = self._variable
        rows = self._entries.rows[self._first_entries]
        for axis, (index, length) in enumerate(zip(batch_indices, self._entries.batch_shape, strict=True)):
            dim_labels = snapshot.get_labels(variable.name, axis, variable.ndim)
            labels = (
                dim_labels
                if dim_labels is not None and dim_labels.is_unique
                else self._find_labels(index, pd.RangeIndex(length))
            )
            self._sides[index] = CONTEXT
            if len(batch_indices) == 1:
                self.columns[index] = IdColumn(CONTEXT, plain_index(labels))
                return labels if len(rows) == length else labels[rows]
            self._add_group(index, labels, f"{variable.name}_dim_{axis}")
        return pd.Index(rows)

    def _add_data_index(self, index: Tensor) -> None:
        training = self._gatherer.index_inputs[index]
        side = self._sides[index] = self._find_side(training.indices)
        labels = self._find_labels(index)
        default_name = getattr(training.source, "name", None) or ("group" if side == CONTEXT else "category")
        if side == CONTEXT:
            self._add_group(index, labels, default_name)
            return
        name = self._claim_name(str(labels.name or default_name))
        self._tables[side][name] = pd.Categorical.from_codes(training.values, plain_index(labels))
        self.columns[index] = FeatureColumn(side, name, plain_index(labels))

    def _add_features(self, placeholder: Tensor, training: _TrainingValues) -> None:
        assert training.source is not None
        side = self._find_side(training.indices)
        prefix = training.source.name or _DEFAULT_NAMES[side]
        shape = training.values.shape[1:]
        names = ["_".join([prefix, *map(str, position)]) for position in np.ndindex(shape)]
        if len(shape) == 1:
            [axis] = set(range(training.source.ndim)) - training.indices.keys()
            names = self._labeller.find_columns(training.source, axis, shape[0]) or names
        claimed = []
        for name, values in zip(names, training.values.reshape(len(training.values), -1).T, strict=True):
            claimed.append(self._claim_name(name))
            self._tables[side][claimed[-1]] = values.astype(float)
        self.columns[placeholder] = FeatureArray(side, claimed, shape)

    def build(self, batch_indices: list[Tensor], last_index: Tensor, snapshot: Snapshot) -> Rankings:
        entries = self._entries
        contexts = self._add_batch_axes(batch_indices, snapshot)
        item_index = self._find_item_index(batch_indices, last_index)
        items = self._find_items(item_index, snapshot, is_last_axis=item_index is last_index)
        self._sides |= {last_index: DYAD} | {item_index: ITEM}
        self.columns[item_index] = IdColumn(ITEM, plain_index(items))
        for index in self._gatherer.index_inputs:
            if index not in self._sides:
                self._add_data_index(index)
        for placeholder, training in self._gatherer.feature_inputs.items():
            self._add_features(placeholder, training)

        offered, first_offers, item_codes = np.unique(
            self._gatherer.index_inputs[item_index].values, return_index=True, return_inverse=True
        )
        by_entry = {side: pd.DataFrame(self._tables[side], pd.RangeIndex(len(item_codes))) for side in _DEFAULT_NAMES}
        ids = plain_index(contexts)
        return Rankings(
            ids=ids,
            weights=np.ones(len(ids)),
            groups=pd.DataFrame(self._tables["group"], ids),
            context_features=by_entry[CONTEXT].iloc[self._first_entries].set_axis(ids),
            item_features=by_entry[ITEM].iloc[first_offers].set_axis(plain_index(items[offered])),
            dyad_features=by_entry[DYAD],
            tie_sizes=find_tie_sizes(entries.links),
            offsets=entries.offsets,
            links=entries.links,
            item_codes=item_codes.astype(np.int32),
            context_codes=layout.owners(entries.offsets).astype(np.int32),
            columns={"ranking": contexts.name or "ranking", "item": items.name or "item"},
        )


def observe_distribution(variable: Tensor, snapshot: Snapshot, sampled: Mapping[Tensor, Table]) -> Observation:
    """`sampled` has the draws of the model's variables."""
    parameters = snapshot.find_parameters(sampled)
    first_draw = {parameter: table.values[0, 0] for parameter, table in sampled.items()}
    entries = read_entries(variable, snapshot, first_draw)
    family = read_family(variable, entries, snapshot, first_draw)
    batch_indices = [pt.lvector() for _ in entries.batch_shape]
    last_index = pt.lvector()
    batch_codes = np.unravel_index(entries.rows, entries.batch_shape) if batch_indices else ()
    axes = dict(zip([*batch_indices, last_index], [*batch_codes, entries.items], strict=True))
    table = get_utility(variable) * family.utility_scale
    table = pt.shape_padleft(table, len(axes) - table.ndim)

    fixed_data: set[Tensor] = set()
    while True:
        gatherer = _DistributionGatherer(snapshot, parameters, axes, fixed_data)
        lowered = gatherer.lower(table)
        utility = gatherer.gather(lowered, dict(enumerate(axes)))
        if not (ambiguous := gatherer.find_ambiguous_data()):
            break
        fixed_data |= ambiguous

    builder = _RankingsBuilder(variable, entries, gatherer, _Labeller(snapshot, lowered))
    data = builder.build(batch_indices, last_index, snapshot)
    resolved = family.resolve(data)
    family_parameters = Declared("", resolved.blocks, family.parameters, [])
    utility = gatherer.restore(utility)
    return Observation(variable, data, utility, builder.columns, [], resolved, family_parameters, gatherer.parameters)
