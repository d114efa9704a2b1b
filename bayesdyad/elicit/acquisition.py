"""Where a Gaussian process is highest, and which pair to show next. Points lie in the unit cube."""

from collections.abc import Callable

import numpy as np
from scipy.special import ndtr

from bayesdyad._typing import Array
from bayesdyad.terms.pair_process import PairProcess

# A search scores this many points, and then as many again near the elites, at these fractions of a length scale.
_POINT_COUNT = 120
_STEP_SCALES = (0.4, 0.2, 0.1, 0.05)
_FINE_STEP_SCALES = (0.4, 0.2, 0.1, 0.1, 0.05, 0.05, 0.02, 0.02, 0.01, 0.005)
# Random points from which the first are the highest.
_SCREENED_POINT_COUNT = 600
_ELITE_COUNT = 4


def compute_expected_maximum(means: Array, covariance: Array) -> Array:
    """Return E max(f(a), f(b)) for every two points (Clark 1961): the expected utility of the best option."""
    variances = covariance.diagonal()
    sds = np.sqrt(np.maximum(variances[:, None] + variances - 2 * covariance, 1e-12))
    z = (means[:, None] - means) / sds
    return means + sds * (z * ndtr(z) + np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi))


def _sample_start_points(process: PairProcess, rng: np.random.Generator) -> Array:
    """Return points where the mean is high, and as many uniform ones, for exploration."""
    random_points = rng.random((_SCREENED_POINT_COUNT, len(process.lengths)))
    known = np.vstack([process.comparisons.points, random_points[_POINT_COUNT // 2 :]])
    return np.vstack([known[np.argsort(-process.mean(known))[: _POINT_COUNT // 2]], random_points[: _POINT_COUNT // 2]])


def _run_local_search(
    process: PairProcess,
    select_elites: Callable[[Array], Array],
    step_scales: tuple[float, ...],
    rng: np.random.Generator,
) -> Array:
    elites = select_elites(_sample_start_points(process, rng))
    for step_scale in step_scales:
        centres = np.resize(elites, (_POINT_COUNT, elites.shape[1]))
        steps = step_scale * np.minimum(process.lengths, 1) * rng.standard_normal(centres.shape)
        elites = select_elites(np.vstack([elites, np.clip(centres + steps, 0, 1)]))
    return elites


def find_maximum(process: PairProcess, rng: np.random.Generator) -> Array:
    def select_elites(points: Array) -> Array:
        return points[np.argsort(-process.mean(points))[:_ELITE_COUNT]]

    return _run_local_search(process, select_elites, _FINE_STEP_SCALES, rng)[0]


def find_best_pair(process: PairProcess, rng: np.random.Generator) -> Array:
    """Return the two points whose better one is expected to be highest (Astudillo et al. 2023)."""

    def select_elites(points: Array) -> Array:
        points = np.unique(points, axis=0)
        values = compute_expected_maximum(process.mean(points), process.covariance(points))
        rows, columns = np.triu_indices(len(points), 1)
        best = np.argsort(-values[rows, columns])[: _ELITE_COUNT // 2]
        return points[np.column_stack([rows[best], columns[best]]).ravel()]

    return _run_local_search(process, select_elites, _STEP_SCALES, rng)[:2]
