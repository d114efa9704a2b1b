"""All the Gaussian priors of a model, as one sparse precision Q(θ) on its flat coordinates."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np

from bayesdyad._typing import Array
from bayesdyad.priors.precision import LOG_SCALE_SPREAD, BlockPrecision, CovarianceStructure, LearnedScale, Triplets

# For central differences in the hyperparameters, which are of order one.
_DIFFERENCE_STEP = 1e-5


@dataclass(frozen=True)
class NormalPriors:
    """Independent normal priors: a fixed precision for some coordinates, and groups that share a learned scale."""

    fixed_precision: Array
    groups: Sequence[slice]
    # The mean and standard deviation of the normal hyperprior on each log scale.
    typical: Array
    spread: float = LOG_SCALE_SPREAD

    def precision(self, log_scales: Array) -> Array:
        precision = self.fixed_precision.copy()
        for group, log_scale in zip(self.groups, log_scales, strict=True):
            precision[group] = np.exp(-2 * log_scale)
        return precision

    def totals(self, values: Array) -> Array:
        return np.array([values[group].sum() for group in self.groups])


@dataclass(frozen=True, eq=False)
class Precision:
    """A diagonal matrix plus blocks on disjoint spans, where the diagonal is zero. Vectors take any leading axes."""

    diagonal: Array
    blocks: Sequence[tuple[slice, BlockPrecision]] = ()

    def multiply(self, vectors: Array) -> Array:
        products = self.diagonal * vectors
        for span, block in self.blocks:
            products[..., span] += block.multiply(vectors[..., span])
        return products

    def solve_blocks(self, vectors: Array) -> Array:
        """Apply each block's inverse. Coordinates outside the blocks become zero."""
        solutions = np.zeros_like(vectors)
        for span, block in self.blocks:
            solutions[..., span] = block.solve(vectors[..., span])
        return solutions

    def multiply_block_roots(self, noise: Array) -> Array:
        """Give standard normals each block as their covariance. Coordinates outside the blocks become zero."""
        products = np.zeros_like(noise)
        for span, block in self.blocks:
            products[..., span] = block.multiply_root(noise[..., span])
        return products

    def contract(self, left: Array, right: Array) -> Array:
        """Return the gradient of Σ leftᵀ Q right in the blocks' flattened elements, summed over the rows of both."""
        parts = [block.contract(left[:, span], right[:, span]) for span, block in self.blocks]
        return np.concatenate([[], *parts], axis=None)

    @property
    def elements(self) -> Array:
        return np.concatenate([[], *(block.elements for _, block in self.blocks)], axis=None)

    def replace_elements(self, elements: Array) -> Self:
        """Return the matrix with these flattened elements in its blocks, and zero elsewhere."""
        parts = np.split(elements, np.cumsum([block.elements.size for _, block in self.blocks]))
        blocks = [
            (span, replace(block, elements=part.reshape(block.elements.shape)))
            for (span, block), part in zip(self.blocks, parts, strict=False)
        ]
        return replace(self, diagonal=np.zeros_like(self.diagonal), blocks=blocks)

    @property
    def log_determinant(self) -> float:
        """Of the blocks, which is all of it that depends on the hyperparameters."""
        return sum(block.compute_log_determinant(span.stop - span.start) for span, block in self.blocks)

    @cached_property
    def triplets(self) -> Triplets:
        """The blocks' elements, without `diagonal`."""
        parts = [Triplets(np.zeros(0, int), np.zeros(0, int), np.zeros(0))]
        for span, block in self.blocks:
            rows, columns, values = block.to_triplets(span.stop - span.start)
            parts.append(Triplets(span.start + rows, span.start + columns, values))
        return Triplets(*map(np.concatenate, zip(*parts, strict=True)))

    def add_to(self, matrix: Array) -> Array:
        """Add the matrix to a dense one, in place."""
        rows, columns, values = self.triplets
        matrix[rows, columns] += values
        matrix[columns, rows] += values * (rows != columns)
        matrix[np.diag_indices_from(matrix)] += self.diagonal
        return matrix


class StructuredSpan(NamedTuple):
    span: slice
    structure: CovarianceStructure


class GaussianPrior:
    """The hyperparameters are the log scales of `priors`, and then those of each structure in turn."""

    def __init__(self, priors: NormalPriors, structured: Sequence[StructuredSpan] = ()) -> None:
        scaled = zip(priors.groups, map(LearnedScale, priors.typical), strict=True)
        self._parts = [*(StructuredSpan(*pair) for pair in scaled), *structured]
        structures = [part.structure for part in self._parts]
        ends = np.cumsum([0, *(len(structure.start) for structure in structures)])
        self._hyperparameter_spans = [slice(*pair) for pair in pairwise(ends)]
        self._fixed_precision = priors.fixed_precision
        self.scale_count = len(priors.groups)
        self.start = np.concatenate([[], *(structure.start for structure in structures)])
        self.is_log_scale = np.concatenate([np.zeros(0, bool), *(structure.is_log_scale for structure in structures)])

    def _split(self, hyperparameters: Array) -> zip[tuple[StructuredSpan, Array]]:
        return zip(self._parts, (hyperparameters[..., span] for span in self._hyperparameter_spans), strict=True)

    def compute_precision(self, hyperparameters: Array) -> Precision:
        blocks = [(span, structure.compute_precision(part)) for (span, structure), part in self._split(hyperparameters)]
        return Precision(self._fixed_precision, blocks)

    def compute_jacobian(self, hyperparameters: Array) -> Array:
        """Return the derivative of the precision's flattened elements, with a row for each hyperparameter."""
        from scipy.linalg import block_diag

        blocks = [np.zeros((0, 0))]
        for (_, structure), part in self._split(hyperparameters):
            steps = _DIFFERENCE_STEP * np.eye(len(part))
            elements = np.array([structure.compute_precision(part + step).elements for step in (*steps, *-steps, 0)])
            differences = np.subtract(*np.split(elements[:-1], 2)) / (2 * _DIFFERENCE_STEP)
            blocks.append(differences.reshape(len(part), elements[-1].size))
        return block_diag(*blocks)

    def compute_log_hyperprior(self, hyperparameters: Array) -> tuple[float, Array]:
        parts = [structure.compute_log_hyperprior(part) for (_, structure), part in self._split(hyperparameters)]
        return sum(value for value, _ in parts), np.concatenate([[], *(gradient for _, gradient in parts)])

    def compute_hyperprior_curvature(self, hyperparameters: Array) -> Array:
        """Return the diagonal of the negative Hessian. The hyperparameters are independent, so that is all of it."""
        below, above = (self.compute_log_hyperprior(hyperparameters + sign * _DIFFERENCE_STEP)[1] for sign in (-1, 1))
        return (below - above) / (2 * _DIFFERENCE_STEP)

    def name_variables(self, hyperparameters: Array) -> dict[str, Array]:
        """Return the structures' variables, for any leading axes. `Parameters.variables` names the log scales."""
        return {
            name: values
            for (_, structure), part in self._split(hyperparameters)
            for name, values in structure.name_variables(part).items()
        }
