"""The parameters of a user's model that belong to an id, and draws of them for an id that the model lacks."""

import hashlib
import itertools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.multivariate import ZeroSumNormalRV
from pytensor.graph.replace import graph_replace
from pytensor.graph.traversal import ancestors
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.random.op import RandomVariable, RNGConsumerOp

from bayesdyad._typing import Array, Tensor
from bayesdyad.pymc_interop.gather import Gatherer, Indices, index_axes
from bayesdyad.pymc_interop.graph_function import NUMPY_MODE, lower_graph, make_placeholder, to_tensor


@dataclass(frozen=True, eq=False)
class ConditionalPrior:
    """The distribution of a variable's slice at a new id, given the variable's parents."""

    op: Any
    # Each has the entry axis first, then the batch axes that remain, then its core axes.
    parameters: Sequence[Tensor]
    # The variable's axes that remain in the slice, in the order in which `op` has them.
    axes: Sequence[int]

    def sample(self, parameters: Sequence[Array], shape: Sequence[int], key: str) -> Array:
        """Return (draw, ...) values for `parameters` with a leading axis of draws. Equal keys give equal values."""
        rng = np.random.default_rng(int.from_bytes(hashlib.blake2b(key.encode(), digest_size=8).digest()))
        size = (len(parameters[0]), *(shape[axis] for axis in self.axes))
        batch_size = size[: len(size) - self.op.ndim_supp]
        if isinstance(self.op, ZeroSumNormalRV):
            values = parameters[0] * rng.standard_normal(size)
            for axis in range(len(batch_size), len(size)):
                values -= values.mean(axis=axis, keepdims=True)
        elif isinstance(self.op, RandomVariable):
            values = self.op.rng_fn(rng, *parameters, batch_size)
        else:
            values = pm.draw(self.op.rv_op(*parameters, size=batch_size), random_seed=rng, mode=NUMPY_MODE)
        return np.transpose(values, (0, *(1 + np.argsort(self.axes))))


@dataclass(frozen=True, eq=False)
class IndexedParameter:
    """A sampled variable at each entry's ids, such as ``z[person, item]``."""

    variable: Tensor
    # For each indexed axis, the column of ids.
    id_columns: Mapping[int, Tensor]
    # For each combination of axes at which an entry can have new ids. It is absent if the prior does not extend.
    priors: Mapping[tuple[int, ...], ConditionalPrior]


class ParameterGatherer(Gatherer):
    """Replaces each sampled variable that ids index by a new input, which an `IndexedParameter` describes."""

    def __init__(self, leaves: Collection[Tensor], sampled: Collection[Tensor], id_columns: Collection[Tensor]) -> None:
        super().__init__()
        self.placeholders = {leaf: make_placeholder(leaf) for leaf in leaves}
        self.sources = {placeholder: leaf for leaf, placeholder in self.placeholders.items()}
        self.id_inputs = {self.placeholders.get(column, column) for column in id_columns}
        self._sampled = set(sampled)
        self._parameters: dict[Tensor, IndexedParameter] = {}

    def lower(self, variable: Tensor, *, expand: bool = False) -> Tensor:
        """Return the variable in terms of the placeholders. With `expand`, a leaf is replaced by its own definition."""
        blockers = self.placeholders.keys() - {variable} if expand else self.placeholders.keys()
        leaves = blockers & set(ancestors([variable], blockers))
        return lower_graph([variable], {leaf: self.placeholders[leaf] for leaf in leaves})[0]

    def restore(self, variable: Tensor) -> Tensor:
        """Return a gathered graph in terms of the model's own variables."""
        used = self.sources.keys() & set(ancestors([variable]))
        return graph_replace(variable, {placeholder: to_tensor(self.sources[placeholder]) for placeholder in used})

    @property
    def parameters(self) -> dict[Tensor, IndexedParameter]:
        return dict(self._parameters)

    def gather_leaf(self, leaf: Tensor, indices: Indices) -> Tensor:
        variable = self.sources.get(leaf)
        id_indices = {axis: index for axis, index in indices.items() if index in self.id_inputs}
        if variable not in self._sampled or not id_indices:
            return super().gather_leaf(leaf, indices)
        other_axes = [axis for axis in range(leaf.ndim) if axis not in id_indices]
        values = pt.tensor(dtype=leaf.dtype, shape=(None, *(leaf.type.shape[axis] for axis in other_axes)))
        priors = {}
        for count in range(1, len(id_indices) + 1):
            for axes in itertools.combinations(id_indices, count):
                if prior := self._find_prior(variable, {axis: id_indices[axis] for axis in axes}):
                    priors[axes] = prior
        id_columns = {axis: self.sources.get(index, index) for axis, index in id_indices.items()}
        self._parameters[values] = IndexedParameter(variable, id_columns, priors)
        other_indices = {1 + other_axes.index(axis): index for axis, index in indices.items() if axis in other_axes}
        return index_axes(values, {0: None} | other_indices)

    def _find_prior(self, variable: Tensor, indices: Indices) -> ConditionalPrior | None:
        """Return the prior of a new slice, if the variable's slices along these axes are conditionally independent."""
        random_variable = self.lower(variable, expand=True)
        # `pymc.dims` may transpose a draw. `axes` lists the variable's axes in the order of the distribution.
        axes = list(range(random_variable.ndim))
        while isinstance(op := getattr(random_variable.owner, "op", None), DimShuffle) and op.is_transpose:
            axes = [axes[position] for position in np.argsort(op.new_order)]
            [random_variable] = random_variable.owner.inputs
        if not isinstance(op, RNGConsumerOp) or getattr(op, "ndims_params", None) is None:
            return None
        indices = {axes.index(axis): index for axis, index in indices.items()}
        batch_ndim = random_variable.ndim - op.ndim_supp
        parameters = [
            pt.shape_padleft(parameter, batch_ndim + core_ndim - parameter.ndim)
            for parameter, core_ndim in zip(op.dist_params(random_variable.owner), op.ndims_params, strict=True)
        ]
        if isinstance(op, ZeroSumNormalRV):
            parameters = parameters[:1]
            if op.ndim_supp == 1 and batch_ndim in indices:
                # The known values are independent normals less their mean, so that mean's variance is added.
                known_count = self.placeholders[variable].shape[axes[-1]]
                parameters = [pt.zeros_like(parameters[0]), parameters[0] * pt.sqrt(1 + 1 / known_count)]
                op = pt.random.normal
        if any(axis >= random_variable.ndim - op.ndim_supp for axis in indices) or not parameters:
            return None
        gathered = [self.restore(self.gather(parameter, indices)) for parameter in parameters]
        return ConditionalPrior(op, gathered, [axis for position, axis in enumerate(axes) if position not in indices])
