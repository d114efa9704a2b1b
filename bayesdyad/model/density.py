"""A model's log density as a function of one flat, unconstrained vector.

This is the density of `Model.pymc_model`, evaluated by the same kernels without a PyTensor graph in between, so that
a new model has nothing to compile. The Gaussian priors are left to `inference`, which may be learning their scales.
"""

import copy
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse

from bayesdyad import limits
from bayesdyad._memory import require_memory
from bayesdyad._typing import Array
from bayesdyad.data import Rankings
from bayesdyad.families.base import Information
from bayesdyad.inference.objective import Assemblable, Operator, SparseOperator
from bayesdyad.model import hessian
from bayesdyad.model.merging import merge_identical
from bayesdyad.model.parameters import Parameters
from bayesdyad.model.specification import Specification
from bayesdyad.model.utility_function import LinearizedUtility, Predictor
from bayesdyad.priors.blocks import ITEM
from bayesdyad.priors.coordinates import Tangent
from bayesdyad.priors.independent import Independent

# A sample is not worth taking if it is more than this fraction of the data, or has fewer entries than this for an item.
_MAX_SAMPLE_FRACTION = 0.7
_ENTRIES_AN_ITEM = 20
# A sparse Hessian pays past this many parameters, if at most a hundredth of it is filled.
_SPARSE_PARAMETERS = 1000
_SPARSITY = 100
# Directions are multiplied as a sparse matrix if at most one in this many of their elements is nonzero.
_SPARSE_DIRECTIONS = 10
# Utilities that stay in the cache together.
_UTILITY_CHUNK_SIZE = 2**18
# An entry's likelihood in the unit of `Family.seconds`, in products with the design, and beside a nonlinear term.
_SECONDS_PER_ENTRY = 1e-8
_PRODUCTS_PER_ENTRY = 16
_NONLINEAR_ENTRIES = 3


def _is_sparse(directions: Array) -> bool:
    return bool(_SPARSE_DIRECTIONS * np.count_nonzero(directions[:16]) < directions[:16].size)


class Density:
    """The log-likelihood, plus the log priors that are not Gaussian."""

    # Whether one evaluation already uses every core, so that shards would gain nothing.
    is_multithreaded = False

    def __init__(
        self,
        specification: Specification,
        data: Rankings,
        *,
        priors: bool = True,
        jacobian: bool = True,
        smooth: bool = False,
        centred: bool = False,
    ) -> None:
        self.specification = specification
        self.jacobian = jacobian
        self.parameters = Parameters(specification.blocks, priors=priors, smooth=smooth, centred=centred)
        self.size = self.parameters.size
        self._bind(merge_identical(data, specification))

    def _bind(self, data: Rankings) -> None:
        self.data = data
        self.likelihood = self.specification.family.likelihood(data)
        self.predictor = Predictor(self.specification, data)
        for name in ("_matrix", "assembly_cost", "is_better_sparse", "gradient_cost"):
            vars(self).pop(name, None)

    def on(self, data: Rankings, total_weight: float | None = None) -> Self:
        """Return the same parameters' density on other rankings of known ids, reweighted to a total if given."""
        if total_weight is not None:
            data = replace(data, weights=data.weights * total_weight / data.weights.sum())
        other = copy.copy(self)
        other._bind(data)
        return other

    def for_learning_scales(self) -> Self:
        """Return the density with its Jacobian if a prior is bounded, so that its mode lies off the bound.

        On a bound the coordinate is infinite and has no curvature: a search sticks there, and the evidence is void.
        """
        priors = [block.prior for block in self.specification.blocks]
        if self.jacobian or not any(isinstance(prior, Independent) and prior.is_bounded for prior in priors):
            return self
        other = copy.copy(self)
        other.jacobian = True
        return other

    def smoothed(self) -> Self:
        """Return the density with any kink in a prior rounded off."""
        other = copy.copy(self)
        other.parameters = Parameters(self.specification.blocks, smooth=True, centred=self.parameters.is_centred)
        return other

    def sample(self, entries: int, rng: np.random.Generator, *, reweight: bool = True) -> Self:
        """Return an estimate from about this many entries, unless a parameter belongs to a few rankings alone."""
        count = int(len(self.data) * entries / len(self.data.links)) + 1
        has_local_parameters = bool(self.specification.inputs.id_kinds - {ITEM})
        has_rare_items = _ENTRIES_AN_ITEM * len(self.data.items) > entries
        if count > _MAX_SAMPLE_FRACTION * len(self.data) or has_local_parameters or has_rare_items:
            return self
        chosen = rng.permutation(np.flatnonzero(self.data.weights))[:count]
        return self.on(self.data[np.sort(chosen)], self.data.weights.sum() if reweight else None)

    def linearize(self, point: Array) -> LinearizedUtility:
        return self.predictor.linearize(self.parameters.flat_values(point))

    def log_probabilities(self, point: Array) -> Array:
        """Return each ranking's, unweighted."""
        local = self.linearize(point)
        return self.likelihood.evaluate(local.utility, local.extras)[0]

    def log_likelihood(self, point: Array) -> float:
        return float(self.log_probabilities(point) @ self.data.weights)

    def value_and_gradient(self, point: Array) -> tuple[float, Array]:
        local = self.linearize(point)
        logp, grad_utility, grad_extras = self.likelihood.evaluate(local.utility, local.extras)
        log_prior, gradient = self.parameters.pull_back(
            point, local.pull(grad_utility, grad_extras), jacobian=self.jacobian
        )
        return float(logp @ self.data.weights) + log_prior, gradient

    def at_points(self, points: Array) -> Array:
        """Return a linear model's density at each row of points, with one product for many of them."""
        flat = self.parameters.flat_values(points)
        offset = self.predictor.design.utility(np.zeros(self.parameters.width))
        totals = np.zeros(len(points))
        batches = 1 + len(points) * len(offset) // _UTILITY_CHUNK_SIZE
        for rows in np.array_split(np.arange(len(points)), batches):
            utilities = np.ascontiguousarray(flat[rows, : self.predictor.term_width] @ self._matrix.T) + offset
            for row, utility in zip(rows, utilities, strict=True):
                logp, _, _ = self.likelihood.evaluate(utility, self.predictor.extras(flat[row]))
                totals[row] = logp @ self.data.weights
        if not self.parameters.is_gaussian:
            nothing = np.zeros(self.parameters.width)
            totals += [self.parameters.pull_back(point, nothing, jacobian=self.jacobian)[0] for point in points]
        return totals

    @cached_property
    def gradient_cost(self) -> float:
        """The arithmetic in one gradient, in entries of a Plackett-Luce model with one parameter for each."""
        data, family = self.data, self.specification.family
        sizes = np.diff(data.offsets)
        if family.traits.shares_normalisers and not self.specification.inputs.depends_on_context:
            # A sum of hashes identifies a set of items.
            keys = np.add.reduceat(pd.util.hash_array(data.item_codes), data.offsets[:-1])
            sizes = sizes[np.unique(keys, return_index=True)[1]]
        counts = np.bincount(sizes)
        seconds = sum(counts[size] * family.seconds(int(size)).likelihood for size in np.flatnonzero(counts))
        products = self.predictor.design.filled / _PRODUCTS_PER_ENTRY + _NONLINEAR_ENTRIES * len(
            self.predictor.nonlinear
        )
        return seconds / _SECONDS_PER_ENTRY + len(self.data.links) * products + self.size

    def _build_tangent(self, point: Array, local: LinearizedUtility) -> Tangent:
        grad_values = np.zeros(self.parameters.width)
        if self.specification.is_linear and not self.parameters.is_gaussian:
            _, grad_utility, grad_extras = self.likelihood.evaluate(local.utility, local.extras)
            grad_values = local.pull(grad_utility, grad_extras)
        return self.parameters.tangent(point, grad_values, jacobian=self.jacobian)

    def information(self, point: Array, curvature: str = "information") -> Operator:
        """Return the product with the negative Hessian, or with another of the likelihood's named curvatures.

        For a nonlinear utility it is the Gauss-Newton part, plus the priors' own curvature.
        """
        local = self.linearize(point)
        tangent = self._build_tangent(point, local)
        in_utilities = getattr(self.likelihood, curvature)(local.utility, local.extras)

        def assemble() -> Array:
            matrix = self._assemble_information(in_utilities, local)
            matrix = tangent.pull(tangent.pull(matrix.toarray() if sparse.issparse(matrix) else matrix).T)
            return matrix if tangent.curvature is None else matrix + tangent.curvature(np.eye(self.size))

        product = pull_back_curvature(lambda direction: local.pull(*in_utilities(*local.push(direction))), tangent)
        to_sparse = partial(self.sparse_information, point) if self.assembly_cost < np.inf else None
        return Assemblable(product, assemble, self.assembly_cost, to_sparse, self.is_better_sparse)

    def _assemble_information(self, information: Information, local: LinearizedUtility) -> Any:
        return hessian.assemble(self._matrix, information, self.data.offsets, local.extras, self.likelihood.raters)

    def sparse_information(self, point: Array, *, assembled: bool = True) -> SparseOperator:
        """Return the negative Hessian of a linear model: as a sparse matrix, or by its sparse factors."""
        local = self.linearize(point)
        tangent = self._build_tangent(point, local)
        assert tangent.diagonal is not None
        in_utilities = self.likelihood.information(local.utility, local.extras)
        if not assembled:
            raters = self.likelihood.raters
            factors = hessian.Unassembled(self._matrix, in_utilities, self.data.offsets, local.extras, raters)
            product = pull_back_curvature(lambda directions: (factors @ directions.T).T, tangent)
            return SparseOperator(product, tangent.diagonal(factors.diagonal()))
        require_memory(self.sparse_bytes, f"The curvature in {self.size:,} parameters", "Use a model with fewer.")
        matrix = sparse.csr_array(self._assemble_information(in_utilities, local))

        def multiply(directions: Array) -> Array:
            if directions.ndim == 1 or not _is_sparse(directions):
                return (matrix @ directions.T).T
            used = np.flatnonzero(directions.any(axis=0))
            rows, directions = matrix[used], directions[:, used]
            return (sparse.csr_array(directions) @ rows).toarray() if _is_sparse(directions) else directions @ rows

        def select_submatrix(indices: Array) -> Any:
            shifts = [
                np.full(slot.coordinates.size, slot.flat.start - slot.free.start) for slot in self.parameters.slots
            ]
            flat_indices = indices + np.concatenate(shifts)[indices]
            return matrix[flat_indices][:, flat_indices]

        return SparseOperator(
            pull_back_curvature(multiply, tangent), tangent.diagonal(matrix.diagonal()), select_submatrix
        )

    @property
    def sparse_bytes(self) -> float:
        """The most memory that `sparse_information` takes."""
        return hessian.estimate_peak_bytes(self.data.offsets, self.predictor.design.filled, self.size)

    @cached_property
    def is_better_sparse(self) -> bool:
        if self.size <= min(_SPARSE_PARAMETERS, limits.DENSE_PARAMETERS) or np.isinf(self.assembly_cost):
            return False
        sizes = np.diff(self.data.offsets)
        return self.size > limits.DENSE_PARAMETERS or _SPARSITY * (sizes @ sizes) < self.size**2

    @cached_property
    def assembly_cost(self) -> float:
        """How many Hessian-vector products take as long as assembling it. Infinite if it cannot be assembled."""
        if self.predictor.nonlinear or not self.parameters.is_vectorised:
            return np.inf
        return hessian.estimate_assembly_cost(self.data.offsets, self.predictor.design.filled, self.size)

    @cached_property
    def _matrix(self) -> Any:
        return self.predictor.design.matrix(self.predictor.term_width)


def pull_back_curvature(in_values: Operator, tangent: Tangent) -> Operator:
    """Take a curvature in the values to the free coordinates, and add the priors' own."""

    def product(direction: Array) -> Array:
        image = tangent.pull(in_values(tangent.push(direction)))
        return image if tangent.curvature is None else image + tangent.curvature(direction)

    return product
