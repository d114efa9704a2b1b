"""The log-likelihood of partitioned rankings, as an `Objective`: each evaluation is one round trip."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from bayesdyad._typing import Array
from bayesdyad.data import Rankings
from bayesdyad.data.comparison_graph import is_informative
from bayesdyad.distributed.cluster import Future, Sized, broadcast, map_partitions, reduce_partitions
from bayesdyad.inference.objective import Assemblable, Objective, Operator, evaluate_rows, to_dense
from bayesdyad.model.density import Density, pull_back_curvature
from bayesdyad.model.parameters import Parameters
from bayesdyad.model.specification import Specification

# Cells of the Hessian in one task's result: 32 MB.
_MAX_ELEMENT_COUNT = 2**22


def _build_density(part: Sized[Rankings], specification: Specification, priors: bool) -> Sized[Density] | None:
    if not is_informative(part.value).any():
        return None
    # It holds the rankings, and about as much again in encoded features.
    return Sized(Density(specification, part.value, priors=priors), 2 * part.size)


def _evaluate_rows(density: Sized[Density], points: Array) -> Array:
    return np.column_stack(evaluate_rows(density.value, points))


def _multiply_information(density: Sized[Density], point: Array, direction: Array) -> Array:
    return density.value.information(point)(direction)


def _compute_information_rows(density: Sized[Density], point: Array, start: int, stop: int) -> Array:
    if stop - start == len(point):
        return to_dense(density.value.information(point), len(point))
    units = np.eye(stop - start, len(point), start)
    if density.value.assembly_cost < len(units):
        return density.value.sparse_information(point).product(units)
    return np.array(list(map(density.value.information(point), units)))


def _get_assembly_cost(density: Sized[Density] | None) -> float | None:
    return None if density is None else density.value.assembly_cost


def _sum_arrays(arrays: list[Array]) -> Array:
    return sum(arrays[1:], arrays[0])


class ClusterLikelihood:
    """With `priors`, a point is in the coordinates of the priors, which must be Gaussian and so add no density."""

    def __init__(self, client: Any, parts: Sequence[Future], specification: Specification, *, priors: bool) -> None:
        self._client = client
        self.size = Parameters(specification.blocks, priors=priors).size
        densities = map_partitions(client, _build_density, parts, broadcast(client, specification), priors)
        # This also raises, now, for rankings that the family cannot describe.
        costs = client.gather(map_partitions(client, _get_assembly_cost, densities))
        self._densities = [density for density, cost in zip(densities, costs, strict=True) if cost is not None]
        self._assembly_cost = max(cost for cost in costs if cost is not None)

    def _sum_over_partitions(self, function: Any, point: Array, *arguments: Any) -> Array:
        return reduce_partitions(
            self._client, map_partitions(self._client, function, self._densities, point, *arguments), _sum_arrays
        )

    def value_and_gradient(self, point: Array) -> tuple[float, Array]:
        [value], [gradient] = self.evaluate_rows(point[None])
        return float(value), gradient

    def evaluate_rows(self, points: Array) -> tuple[Array, Array]:
        totals = self._sum_over_partitions(_evaluate_rows, points)
        return totals[:, 0], totals[:, 1:]

    def dense_information(self, point: Array) -> Array:
        """Return the negative Hessian: in one round trip up to 2,048 parameters, and past that in bands of rows."""
        matrix, height = np.empty((self.size, self.size)), max(_MAX_ELEMENT_COUNT // self.size, 1)
        for start in range(0, self.size, height):
            matrix[start : start + height] = self._sum_over_partitions(
                _compute_information_rows, point, start, min(start + height, self.size)
            )
        return matrix

    def information(self, point: Array) -> Assemblable:
        # Even when the workers build it from products, the matrix at once is cheaper than a round trip for each.
        cost = min(self._assembly_cost, self.size - 0.5)
        return Assemblable(
            partial(self._sum_over_partitions, _multiply_information, point),
            partial(self.dense_information, point),
            cost,
        )


class _WithPriors:
    """The likelihood in the coordinates of any priors, plus their density. That is added here, and so only once."""

    def __init__(self, likelihood: ClusterLikelihood, local: Density) -> None:
        self.size = local.size
        self._likelihood = likelihood
        self._parameters = local.parameters
        self._jacobian = local.jacobian
        # The workers' coordinates are orthonormal, so the adjoint of this map is also its inverse.
        plain = Parameters(local.specification.blocks, priors=False)
        self._plain = plain.tangent(plain.start(), np.zeros(plain.width), jacobian=False)

    def _to_worker_coordinates(self, point: Array) -> Array:
        return self._plain.pull(self._parameters.flat_values(point))

    def value_and_gradient(self, point: Array) -> tuple[float, Array]:
        [value], [gradient] = self.evaluate_rows(point[None])
        return float(value), gradient

    def evaluate_rows(self, points: Array) -> tuple[Array, Array]:
        values, gradients = self._likelihood.evaluate_rows(self._to_worker_coordinates(points))
        pull_back = partial(self._parameters.pull_back, jacobian=self._jacobian)
        log_priors, pulled_back = zip(*map(pull_back, points, self._plain.push(gradients), strict=True), strict=True)
        return values + log_priors, np.array(pulled_back)

    def information(self, point: Array) -> Operator:
        on_workers = self._to_worker_coordinates(point)
        _, slopes = self._likelihood.value_and_gradient(on_workers)
        tangent = self._parameters.tangent(point, self._plain.push(slopes), jacobian=self._jacobian)
        information = self._likelihood.information(on_workers)

        def from_workers(product: Operator) -> Operator:
            return pull_back_curvature(lambda values: self._plain.push(product(self._plain.pull(values))), tangent)

        def assemble() -> Array:
            matrix = self._likelihood.dense_information(on_workers)
            return from_workers(lambda directions: directions @ matrix)(np.eye(self.size))

        return Assemblable(from_workers(information), assemble, information.cost)


def build_cluster_density(client: Any, parts: Sequence[Future], local: Density) -> Objective:
    """Return the density that `local` is on a few rankings, for all the partitions."""
    if local.parameters.is_gaussian:
        return ClusterLikelihood(client, parts, local.specification, priors=True)
    return _WithPriors(ClusterLikelihood(client, parts, local.specification, priors=False), local)
