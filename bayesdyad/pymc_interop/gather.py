"""Rewrite ``f(a, b)[index]`` as ``f(a[index], b[index])``, down to a model's parameters and data.

This turns a utility table of rankings by items into a function of one dyad, and shows which parameters and which data
belong to an id. A summary over an axis, such as ``x.mean(axis=0)``, is not indexed, so it keeps its training value.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping

import pytensor.tensor as pt
from pytensor.compile.ops import ViewOp
from pytensor.graph.basic import Apply
from pytensor.tensor.basic import Alloc, Join
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.math import Dot
from pytensor.tensor.shape import SpecifyShape
from pytensor.tensor.subtensor import AdvancedSubtensor, Subtensor, indices_from_subtensor

from bayesdyad._typing import Tensor

# For each gathered axis, an integer vector with one element for each entry. None gathers every position, in order.
type Indices = Mapping[int, Tensor | None]


def is_matrix_product(node: Apply | None) -> bool:
    return node is not None and isinstance(node.op.core_op if isinstance(node.op, Blockwise) else node.op, Dot)


def index_axes(variable: Tensor, indices: Indices) -> Tensor:
    """Index several axes together. The result has the entry axis first, and then the other axes in order."""
    if not indices:
        return variable[None]
    moved = pt.moveaxis(variable, list(indices), list(range(len(indices))))
    if list(indices.values()) == [None]:
        return moved
    return moved[tuple(pt.arange(variable.shape[axis]) if index is None else index for axis, index in indices.items())]


def _pad_left(variable: Tensor, ndim: int) -> Tensor:
    return pt.shape_padleft(variable, ndim - variable.ndim)


def _list_remaining_axes(ndim: int, gathered: Collection[int]) -> list[int]:
    return [axis for axis in range(ndim) if axis not in gathered]


def _is_full_slice(index: slice | Tensor) -> bool:
    return isinstance(index, slice) and index.start is None and index.stop is None and index.step is None


class Gatherer:
    """Gathers the variables of a lowered graph. Subclasses decide what a gathered leaf becomes.

    Attributes
    ----------
    indexed_axes : dict
        For each index, the variables and axes that it was applied to, nearest to the output first.
    opaque : list
        The variables that were indexed as a whole, because no rule moves an index through their Op.
    """

    def __init__(self) -> None:
        self.indexed_axes: defaultdict[Tensor | None, list[tuple[Tensor, int]]] = defaultdict(list)
        self.opaque: list[Tensor] = []
        self._results: dict[tuple[Tensor, frozenset[tuple[int, Tensor | None]]], Tensor] = {}

    def gather(self, variable: Tensor, indices: Indices) -> Tensor:
        """Return the equivalent of `index_axes`. The entry axis has length 1 if no entry differs from another."""
        key = variable, frozenset(indices.items())
        if key not in self._results:
            self._results[key] = self._gather_once(variable, dict(sorted(indices.items())))
        return self._results[key]

    def gather_leaf(self, leaf: Tensor, indices: Indices) -> Tensor:
        return index_axes(leaf, indices)

    def gather_index(self, index: Tensor, indices: Indices) -> Tensor:
        """Gather an integer array by which the graph itself indexes, such as each ranking's respondent."""
        return self.gather(index, indices)

    def _gather_once(self, variable: Tensor, indices: Indices) -> Tensor:
        varying = {axis: index for axis, index in indices.items() if not variable.type.broadcastable[axis]}
        if not varying:
            result = variable[None]
        else:
            for axis, index in varying.items():
                self.indexed_axes[index].append((variable, axis))
            result = self._gather_varying(variable, varying)
        axes = _list_remaining_axes(variable.ndim, varying)
        return result.dimshuffle(0, *(1 + position for position, axis in enumerate(axes) if axis not in indices))

    def _gather_varying(self, variable: Tensor, indices: Indices) -> Tensor:
        if variable.owner is None:
            return self.gather_leaf(variable, indices)
        result = self._gather_node(variable.owner, indices) if len(variable.owner.outputs) == 1 else None
        if result is None:
            self.opaque.append(variable)
            return index_axes(variable, indices)
        return result

    def _gather_node(self, node: Apply, indices: Indices) -> Tensor | None:
        match node.op:
            case ViewOp() | SpecifyShape():
                return self.gather(node.inputs[0], indices)
            case Elemwise():
                return node.op(*(self.gather(operand, indices) for operand in node.inputs))
            case DimShuffle():
                return self._gather_transpose(node, indices)
            case CAReduce():
                return self._gather_reduction(node, indices)
            case Subtensor() | AdvancedSubtensor():
                return self._gather_subtensor(node, indices)
            case Join() if node.op.axis not in indices:
                parts = [self.gather(part, indices) for part in node.inputs]
                entry_count = pt.max([part.shape[0] for part in parts])
                parts = [pt.broadcast_to(part, (entry_count, *tuple(part.shape)[1:])) for part in parts]
                return pt.concatenate(
                    parts, 1 + _list_remaining_axes(node.outputs[0].ndim, indices).index(node.op.axis)
                )
            case Alloc():
                value, *shape = node.inputs
                value = self.gather(_pad_left(value, len(shape)), indices)
                lengths = [shape[axis] for axis in _list_remaining_axes(len(shape), indices)]
                return value + pt.zeros((1, *lengths), value.dtype)
        return self._gather_product(node, indices) if is_matrix_product(node) else None

    def _gather_transpose(self, node: Apply, indices: Indices) -> Tensor:
        [operand] = node.inputs
        order = node.op.new_order
        operand_indices = {order[axis]: index for axis, index in indices.items()}
        axes = _list_remaining_axes(operand.ndim, operand_indices)
        pattern = [
            "x" if source == "x" else 1 + axes.index(source) for source in order if source not in operand_indices
        ]
        return self.gather(operand, operand_indices).dimshuffle(0, *pattern)

    def _gather_reduction(self, node: Apply, indices: Indices) -> Tensor:
        [operand] = node.inputs
        kept_axes = _list_remaining_axes(operand.ndim, node.op.axis)
        operand_indices = {kept_axes[axis]: index for axis, index in indices.items()}
        axes = _list_remaining_axes(operand.ndim, operand_indices)
        reduction = node.op.clone(axis=tuple(1 + axes.index(axis) for axis in node.op.axis))
        return reduction(self.gather(operand, operand_indices))

    def _gather_product(self, node: Apply, indices: Indices) -> Tensor:
        row_axis = node.outputs[0].ndim - 2
        column_axis = row_axis + 1
        left = self.gather(node.inputs[0], {axis: index for axis, index in indices.items() if axis != column_axis})
        right = self.gather(node.inputs[1], {axis: index for axis, index in indices.items() if axis != row_axis})
        if row_axis in indices and column_axis in indices:
            return (left * right).sum(axis=-1)
        if column_axis in indices:
            left, right = right, left.mT
        elif row_axis not in indices:
            return left @ right
        if all(right.type.broadcastable[:-2]):  # One matrix serves every entry, which is a single BLAS call.
            return left @ right.squeeze(tuple(range(right.ndim - 2)))
        return (left[..., None, :] @ right).squeeze(-2)

    def _gather_subtensor(self, node: Apply, indices: Indices) -> Tensor | None:
        base, *arguments = node.inputs
        keys = list(indices_from_subtensor(arguments, node.op.idx_list))
        keys += [slice(None)] * (base.ndim - len(keys))
        arrays = {axis: pt.as_tensor(key) for axis, key in enumerate(keys) if not isinstance(key, slice)}
        array_ndim = max((array.ndim for array in arrays.values()), default=0)
        first_array = min(arrays, default=0)
        is_consecutive = max(arrays, default=-1) - first_array + 1 == len(arrays)
        if any(array.dtype == "bool" for array in arrays.values()) or (array_ndim and not is_consecutive):
            return None
        # For each axis of the result, the sliced axis of `base`, or None if it comes from the index arrays.
        sources: list[int | None] = [*_list_remaining_axes(base.ndim, arrays)]
        sources[first_array:first_array] = [None] * array_ndim
        base_indices = {source: index for axis, index in indices.items() if (source := sources[axis]) is not None}
        array_indices = {axis - first_array: index for axis, index in indices.items() if sources[axis] is None}
        if not all(_is_full_slice(keys[axis]) for axis in base_indices) or 0 < len(array_indices) < array_ndim:
            return None
        if array_indices:
            base_indices |= {
                axis: self.gather_index(_pad_left(array, array_ndim), array_indices) for axis, array in arrays.items()
            }
        remaining_keys = [key for axis, key in enumerate(keys) if axis not in base_indices]
        return self.gather(base, base_indices)[:, *remaining_keys]
