"""Weighted multidimensional scaling by majorisation (de Leeuw 1977), and Procrustes alignment."""

from typing import Any

import numpy as np
from scipy import linalg
from scipy.sparse.csgraph import connected_components, shortest_path
from scipy.spatial.distance import cdist

from bayesdyad._typing import Array
from bayesdyad.data.alignment import as_floats, get_labels, reorder_rows
from bayesdyad.errors import DataError, require_count

_MAX_RELOCATIONS = 3


class Majoriser:
    """The Guttman transform for fixed weights."""

    def __init__(self, weights: Array) -> None:
        self.weights = weights * (1 - np.eye(len(weights)))
        if connected_components(self.weights > 0)[0] > 1:
            raise DataError("The weights leave some points with no link to the others, so they have no place.")
        # Adding a constant makes the Laplacian invertible, and changes nothing for centred points.
        self._inverse = linalg.inv(np.diag(self.weights.sum(axis=1)) - self.weights + self.weights.mean())

    def classical(self, dissimilarities: Array, dimensions: int) -> Array:
        """Return a start by classical scaling, with the missing dissimilarities filled in along shortest paths."""
        known = self.weights > 0
        filled = (
            dissimilarities
            if known.sum() == known.size - len(known)
            else shortest_path(known * (dissimilarities + 1e-6))
        )
        squares = np.where(known, dissimilarities, filled) ** 2
        squares -= squares.mean(axis=0)
        values, vectors = linalg.eigh(-0.5 * (squares - squares.mean(axis=1, keepdims=True)))
        return (vectors * np.sqrt(np.maximum(values, 1e-6 * values[-1])))[:, : -dimensions - 1 : -1]

    def run(self, dissimilarities: Array, points: Array, iterations: int, tolerance: float) -> tuple[Array, Array]:
        weighted, stress = self.weights * dissimilarities, []
        for iteration in range(iterations + 1):
            distances = cdist(points, points)
            stress.append(0.5 * float(np.sum(self.weights * (dissimilarities - distances) ** 2)))
            if iteration == iterations or (iteration and stress[-2] - stress[-1] <= tolerance * stress[-2]):
                break
            ratios = np.divide(weighted, distances, out=np.zeros_like(distances), where=distances > 0)
            points = self._inverse @ (ratios.sum(axis=1)[:, None] * points - ratios @ points)
        return points, np.array(stress)

    def settle(self, dissimilarities: Array, points: Array, iterations: int, tolerance: float) -> tuple[Array, Array]:
        """Run, and rescue points that are stranded on the wrong side of the others, which small steps cannot cross.

        A point jumps to another's place if that alone lowers the stress.
        """
        points, stress = self.run(dissimilarities, points, iterations, tolerance)
        for _ in range(_MAX_RELOCATIONS):
            distances = cdist(points, points)
            # The stress of each point (row) at each point's place (column), less what does not depend on the place.
            costs = self.weights @ distances**2 - 2 * (self.weights * dissimilarities) @ distances
            target_indices, gains = costs.argmin(axis=1), costs.diagonal() - costs.min(axis=1)
            if gains.max() <= tolerance * stress[-1]:
                break
            if self.run(dissimilarities, points[target_indices], 0, tolerance)[1][0] >= stress[-1]:  # The jumps clash.
                target_indices = np.where(
                    np.arange(len(points)) == gains.argmax(), target_indices, np.arange(len(points))
                )
            points, new_stress = self.run(dissimilarities, points[target_indices], iterations, tolerance)
            stress = np.concatenate([stress, new_stress])
        return points, stress


def _align_to_points(matrix: Any, points: Any, argument: str) -> Array:
    """Return a matrix, with a frame's rows and columns in the order of the points' labels."""
    if get_labels(matrix) is not None and matrix.ndim == 2:
        matrix = reorder_rows(reorder_rows(matrix, points, argument).T, points, argument).T
    return as_floats(matrix)


def smacof(
    dissimilarities: Array,
    weights: Array | None = None,
    *,
    dimensions: int = 2,
    start: Array | None = None,
    max_iterations: int = 1000,
    tolerance: float = 1e-6,
) -> tuple[Array, Array]:
    """Place points so that their distances match the dissimilarities, minimising Σ_{i<j} w (δ − d)².

    Parameters
    ----------
    dissimilarities, weights : (n, n) array
        Symmetric and not negative. A weight of zero marks a missing dissimilarity; by default all are 1.
    dimensions : int
    start : (n, dimensions) array, optional
        By default, classical scaling.
    max_iterations : int
    tolerance : float
        Stop when an iteration removes less than this share of the stress.

    Returns
    -------
    points, stress : ndarray
        The configuration, and the stress at the start and after each iteration, which never rises.

    Examples
    --------
    >>> import numpy as np
    >>> import bayesdyad as bd
    >>> points, stress = bd.embed.smacof(np.array([[0, 3, 4], [3, 0, 5], [4, 5, 0]]))
    >>> round(float(np.linalg.norm(points[1] - points[2])), 6)
    5.0
    """
    require_count("dimensions", dimensions)
    require_count("max_iterations", max_iterations)
    points = get_labels(dissimilarities)
    is_masked = np.ma.getmaskarray(dissimilarities) if np.ma.isMaskedArray(dissimilarities) else False
    dissimilarities = _align_to_points(dissimilarities, points, "dissimilarities")
    weights = np.ones_like(dissimilarities) if weights is None else _align_to_points(weights, points, "weights")
    if weights.shape == dissimilarities.shape:
        weights = np.where(is_masked, 0.0, weights)
        dissimilarities = np.where(weights > 0, dissimilarities, 0.0)
    for name, matrix in (("dissimilarities", dissimilarities), ("weights", weights)):
        square = (
            matrix.ndim == 2 and matrix.shape == dissimilarities.shape == matrix.T.shape and len(matrix) > dimensions
        )
        if not (square and np.isfinite(matrix).all() and matrix.min() >= 0 and np.allclose(matrix, matrix.T)):
            raise DataError(
                f"The {name} must be a symmetric matrix of finite numbers, none negative, for over {dimensions} points."
            )
    majoriser = Majoriser(weights)
    if start is None:
        start = majoriser.classical(dissimilarities, dimensions)
    return majoriser.run(dissimilarities, as_floats(reorder_rows(start, points, "start")), max_iterations, tolerance)


def align(points: Array, target: Array, *, rescale: bool = False) -> Array:
    """Move, turn and perhaps mirror and rescale the points to lie as close as they can to the target."""
    centred = points - points.mean(axis=0)
    rotation, agreement = linalg.orthogonal_procrustes(centred, target - target.mean(axis=0))
    return centred @ rotation * (agreement / np.sum(centred**2) if rescale else 1.0) + target.mean(axis=0)
