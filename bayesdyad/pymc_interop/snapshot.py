"""A user's model as it stood when its draws were taken over. Later changes to the model do not reach a fit."""

import itertools
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
from pymc.logprob.basic import conditional_logp
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.traversal import ancestors
from pytensor.graph.type import HasShape
from pytensor.scalar.basic import Mul

from bayesdyad._typing import Array, Tensor
from bayesdyad.errors import ModelError, listing
from bayesdyad.pymc_interop.coords import get_coord
from bayesdyad.pymc_interop.gather import is_matrix_product
from bayesdyad.pymc_interop.graph_function import GraphFunction

# The transforms of a standard deviation and of a Cholesky factor.
_SCALE_TRANSFORMS = ("log", "cholesky-cov-packed")


def _is_product(node: Any) -> bool:
    return isinstance(getattr(node.op, "scalar_op", None), Mul) or is_matrix_product(node)


class Snapshot:
    def __init__(self, model: Any) -> None:
        root = model.root
        self.free: list[Tensor] = list(root.free_RVs)
        self.deterministics: list[Tensor] = list(root.deterministics)
        self._scales = {
            variable
            for variable in self.free
            if getattr(root.rvs_to_transforms.get(variable), "name", None) in _SCALE_TRANSFORMS
        }
        self._potentials = [variable.name for variable in root.potentials]
        self._observed = {variable: root.rvs_to_values[variable] for variable in root.observed_RVs}
        self._dims = dict(root.named_vars_to_dims)
        self.coords = {dim: labels for dim in root.coords if (labels := get_coord(root, dim)) is not None}
        everything = ancestors([*root.named_vars.values(), *self._observed.values()])
        self.shared: dict[Tensor, Array] = {
            variable: variable.get_value()
            for variable in everything
            if isinstance(variable, SharedVariable) and isinstance(variable.type, HasShape)
        }
        observations = GraphFunction(list(self._observed.values()), ()).evaluate({})
        self.observed = dict(zip(self._observed, observations, strict=True))

    @property
    def constants(self) -> dict[Tensor, Array]:
        return self.shared | self.observed

    def axes(self, variable: Tensor) -> dict[str, pd.Index | None]:
        """Return a variable's dims, named as PyMC names them, with their labels if they have any."""
        dims = self._dims.get(variable.name) or [None] * variable.type.ndim
        axes: dict[str, pd.Index | None] = {}
        for axis, dim in enumerate(dims):
            name = dim if dim is not None and dim not in axes else f"{variable.name}_dim_{axis}"
            axes[name] = self.coords.get(dim)
        return axes

    def get_labels(self, name: str | None, axis: int, ndim: int) -> pd.Index | None:
        """Return the labels of a named variable's axis, named after their dim, if it has any."""
        dims = self._dims.get(name) or ()
        labels = self.coords.get(dims[axis]) if len(dims) == ndim else None
        return None if labels is None else labels.rename(dims[axis])

    def make_function(self, outputs: Sequence[Tensor], inputs: Collection[Tensor]) -> GraphFunction:
        return GraphFunction(outputs, inputs, self.constants)

    def find_parameters(self, sampled: Collection[Tensor]) -> set[Tensor]:
        """Return the free variables, and the deterministics that a sampler's var_names= kept in place of some."""
        free = set(self.free)
        absent = free.difference(sampled)
        return free | {variable for variable in sampled if not absent.isdisjoint(ancestors([variable], free))}

    @cached_property
    def hyperparameters(self) -> list[Tensor]:
        """The free variables at the top of the hierarchy: those that no other free variable locates or scales."""
        free = set(self.free)
        lower_level = {variable for variable in free if not free.isdisjoint(ancestors(variable.owner.inputs))}
        for node in {variable.owner for variable in ancestors(list(self.observed))} - {None}:
            if _is_product(node):
                for factor, other in itertools.permutations(node.inputs, 2):
                    roots = set(ancestors([other], free))
                    is_scale = not self._scales.isdisjoint(roots) and self.shared.keys().isdisjoint(roots)
                    offsets = free.intersection(ancestors([factor], free)) - self._scales
                    if is_scale and len(offsets) == 1:  # A non-centred effect, as in `sigma * z`.
                        lower_level |= {variable for variable in offsets if variable.type.ndim}
        return [variable for variable in self.free if variable not in lower_level]

    @cached_property
    def _log_priors(self) -> tuple[dict[Tensor, Tensor], GraphFunction]:
        values = {variable: variable.type(name=variable.name) for variable in self.free}
        densities = conditional_logp(values | self._observed)
        totals = [densities[values[variable]].sum() for variable in self.hyperparameters]
        return values, self.make_function(totals, values.values())

    def log_priors(self, count: int, draws: Mapping[Tensor, Array]) -> list[Array]:
        """Return the log density of each of `hyperparameters`, on its own scale, for each draw."""
        values, function = self._log_priors
        return function.evaluate_draws(count, {value: draws[variable] for variable, value in values.items()})

    def sample_prior(self, count: int, rng: np.random.Generator) -> dict[Tensor, Array]:
        if self._potentials:
            raise ModelError(f"Draws from the prior would ignore the model's potentials: {listing(self._potentials)}.")
        used = self.shared.keys() & set(ancestors(self.free))
        changed = [data.name for data in used if not np.array_equal(data.get_value(), self.shared[data], True)]
        if changed:
            raise ModelError(f"The prior depends on {listing(changed)}, which has been changed since. Set it back.")
        try:
            # Drawing in Python ends long before a compiler would.
            draws = pm.draw(self.free, count, random_seed=rng, mode="FAST_COMPILE")
        except NotImplementedError as error:
            raise ModelError(f"The model's prior is improper, or has no way to draw from it: {error}") from error
        return {
            variable: np.asarray(array)[None] if count == 1 else array
            for variable, array in zip(self.free, draws, strict=True)
        }
