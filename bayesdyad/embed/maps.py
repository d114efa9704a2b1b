"""Dyadic unfolding and dyadic multidimensional scaling."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist, pdist, squareform
from scipy.stats import rankdata

from bayesdyad import limits
from bayesdyad._typing import Array
from bayesdyad.api import Fit
from bayesdyad.data.alignment import as_floats
from bayesdyad.data.features import feature_table, locate
from bayesdyad.embed.smacof import Majoriser, align
from bayesdyad.errors import DataError, LimitError, ModelError, require_between, require_choice, require_count
from bayesdyad.terms.encoding import Encoding

_MAX_ITERATIONS, _TOLERANCE, _DRAW_ITERATIONS = 1000, 1e-6, 60


@dataclass(frozen=True, eq=False, repr=False)
class Embedding:
    """What `unfold` and `dymds` return.

    Attributes
    ----------
    items, contexts : DataFrame
        Each point's coordinates ``x`` and ``y``. For `dymds` there are no contexts.
    stress : ndarray
        The stress at each iteration, as a share of the weighted sum of squared dissimilarities. The last is that of
        these points. A blend from `dymds` has only that one, against the same blend of its two kinds of distance.
    item_draws, context_draws : ndarray (draw, point, 2)
        The configurations of single posterior draws, aligned with this one. Empty for a point estimate.

    Examples
    --------
    >>> import bayesdyad as bd
    >>> fit = bd.Model(bd.datasets.load_travel_mode(), bd.Items() + bd.Linear()).fit("laplace", random_seed=0)
    >>> bd.embed.unfold(fit, contexts=range(1, 21), draws=5)
    Embedding of 20 contexts and 4 items, stress ...
    """

    items: pd.DataFrame
    contexts: pd.DataFrame
    stress: Array
    item_draws: Array
    context_draws: Array

    def ellipses(self, ci_prob: float = 0.9) -> pd.DataFrame:
        """Return each item's credible ellipse: its centre, ``width``, ``height``, and ``angle`` in degrees."""
        require_between("ci_prob", ci_prob, 0, 1)
        if len(self.item_draws) < 3:
            raise ModelError('Ellipses need posterior draws: fit by method="laplace" or "nuts", and pass draws=.')
        centres = self.item_draws.mean(axis=0)
        offsets = self.item_draws - centres
        variances, axes = np.linalg.eigh(np.einsum("dia,dib->iab", offsets, offsets) / (len(offsets) - 1))
        height, width = (2 * np.sqrt(-2 * np.log(1 - ci_prob) * variances.clip(0))).T
        angle = np.degrees(np.arctan2(axes[:, 1, 1], axes[:, 0, 1]))
        return pd.DataFrame(centres, self.items.index, ["x", "y"]).assign(width=width, height=height, angle=angle)

    def __repr__(self) -> str:
        return f"Embedding of {len(self.contexts)} contexts and {len(self.items)} items, stress {self.stress[-1]:.4f}"


def _make_dissimilarity(transform: str, mean: Array) -> Callable[[Array], Array]:
    """Return a map from utilities to dissimilarities, with its scale fixed by the mean so that draws compare."""
    require_choice("transform", transform, ("t1", "t2", "t3"))
    low, high = mean.min(), mean.max()
    if high - low < 1e-12:
        raise ModelError("Every utility is the same, so there is nothing to draw.")
    if transform == "t1":
        return lambda utility: np.exp(low - utility)
    if transform == "t2":
        return lambda utility: np.maximum(high - utility, 0) / (high - low)
    return lambda utility: rankdata(-utility, axis=1) / utility.shape[1]


def _compute_feature_distances(fit: Fit, given: Any, side: str, ids: pd.Index) -> Array | None:
    """Return distances between standardised features, scaled to at most 1, or None if the side has none."""
    names = fit.posterior.inputs.features[side]
    if not names:
        return None
    frame = fit.set_builder.side(given, side).loc[ids]
    rows = Encoding.learn(fit.data, side, names).encode(frame)
    distances = cdist(rows, rows)
    return distances / (distances.max() or 1.0)


def _compute_utilities(fit: Fit, contexts: Any, items: Any, draws: int) -> tuple[Array, Array, pd.Index, pd.Index]:
    """Return the mean utilities, a few draws of them, and their labels."""
    require_count("draws", draws, 0)
    choice_sets = fit.set_builder.build(contexts, items, None)
    if sum(choice_sets.shape) > limits.EMBEDDED_POINTS:
        raise LimitError(f"A map takes at most {limits.EMBEDDED_POINTS:,} points. Pass fewer contexts= or items=.")
    if (
        len(choice_sets.column_codes) < np.prod(choice_sets.shape)
        or choice_sets.shape[1] < 2
        or sum(choice_sets.shape) < 3
    ):
        raise ModelError("A map needs three points, two of them items, and every item on offer in every context.")
    posterior = fit.posterior
    values = choice_sets.table(posterior.utilities(choice_sets.sets, posterior.evenly_spaced(max(draws, 100))))
    if not fit.data.context_varies:  # The data says nothing of a context's level.
        values -= values.mean(axis=-1, keepdims=True)
    selected_draws = values[np.linspace(0, len(values) - 1, 0 if fit.plug_in else min(draws, len(values))).astype(int)]
    return values.mean(axis=0), selected_draws, choice_sets.sets.ids, choice_sets.columns


def _require_fraction(name: str, value: float) -> None:
    if not 0 <= value <= 1:
        raise ModelError(f"{name}= must be from 0 to 1, not {value!r}.")


def _to_coordinate_frame(points: Array, ids: pd.Index) -> pd.DataFrame:
    return pd.DataFrame(points, ids, ["x", "y"])


def unfold(
    fit: Fit,
    contexts: Any = None,
    items: Any = None,
    *,
    alpha: float = 0.0,
    beta: float = 0.0,
    gamma: float = 1.0,
    transform: str = "t2",
    draws: int = 30,
) -> Embedding:
    """Place contexts and items in a plane, so that each context is nearest to the items that it prefers.

    Parameters
    ----------
    fit : Fit
    contexts, items
        See `Fit`.
    alpha, beta, gamma : float
        The weights of the distances between contexts' features, between items' features, and of the preferences.
    transform : {"t1", "t2", "t3"}
        A dyad's dissimilarity: the inverse of its worth; its negated utility, scaled to [0, 1]; or its rank.
    draws : int
        How many posterior draws to map as well, for credible ellipses.

    Examples
    --------
    >>> import bayesdyad as bd
    >>> fit = bd.Model(bd.datasets.load_travel_mode(), bd.Items() + bd.Linear()).fit("laplace", random_seed=0)
    >>> bd.embed.unfold(fit, contexts=range(1, 21), draws=5).ellipses().shape
    (4, 5)
    """
    for name, value in (("alpha", alpha), ("beta", beta), ("gamma", gamma)):
        _require_fraction(name, value)
    mean, sampled, context_ids, item_ids = _compute_utilities(fit, contexts, items, draws)
    count, between = len(context_ids), _make_dissimilarity(transform, mean)
    within = []
    for name, weight, side, given, ids in (
        ("alpha", alpha, "context", contexts, context_ids),
        ("beta", beta, "item", items, item_ids),
    ):
        distances = _compute_feature_distances(fit, given, side, ids) if weight else np.zeros((len(ids), len(ids)))
        if distances is None:
            raise ModelError(f"{name}= weighs the {side} features, and the model has none.")
        within.append(distances)

    def build_matrix(utility: Array) -> Array:
        return np.block([[within[0], between(utility)], [between(utility).T, within[1]]])

    sides = np.repeat([0, 1], mean.shape)
    majoriser, target = (
        Majoriser(np.array([[alpha, gamma], [gamma, beta]], float)[np.ix_(sides, sides)]),
        build_matrix(mean),
    )
    points, stress = majoriser.settle(target, majoriser.classical(target, 2), _MAX_ITERATIONS, _TOLERANCE)
    others = [align(majoriser.run(build_matrix(u), points, _DRAW_ITERATIONS, _TOLERANCE)[0], points) for u in sampled]
    aligned, total = np.reshape(others, (-1, *points.shape)), 0.5 * np.sum(majoriser.weights * target**2)
    frames = _to_coordinate_frame(points[count:], item_ids), _to_coordinate_frame(points[:count], context_ids)
    return Embedding(*frames, stress / total, aligned[:, count:], aligned[:, :count])


def _compute_model_similarities(fit: Fit, objects: Any, draws: int) -> tuple[Array, Array, Any, pd.Index]:
    """Return the mean similarities, a few draws of them, the distances between features, and the ids."""
    features = fit.posterior.inputs.features
    if not features["item"] or set(features["item"]) != set(features["context"]):
        raise ModelError("dymds needs a model whose contexts and items have the same features. Otherwise, use unfold.")
    objects = fit.data.item_features if objects is None else objects
    mean, sampled, _, ids = _compute_utilities(fit, objects, objects, draws)
    return mean, sampled, _compute_feature_distances(fit, objects, "item", ids), ids


def _read_similarities(similarities: Any, objects: Any) -> tuple[Array, Array, Any, pd.Index]:
    if not isinstance(similarities, pd.DataFrame | np.ndarray) or objects is None:
        raise ModelError("dymds takes a Fit, or a table such as SiDRa.similarity(objects) together with the objects.")
    features, shape = feature_table(objects, "object"), similarities.shape
    if len(features) > limits.EMBEDDED_POINTS:
        raise LimitError(f"A map takes at most {limits.EMBEDDED_POINTS:,} points. Pass fewer objects.")
    if shape != (len(features),) * 2 or len(features) < 3:
        raise DataError(f"A map needs three objects, and a row and a column for each: {len(features)}, not {shape}.")
    if isinstance(similarities, pd.DataFrame) and isinstance(objects, pd.DataFrame):
        rows, columns = (locate(features.index, ids, "object", "the similarities") for ids in similarities.axes)
        similarities = similarities.iloc[rows, columns]
    values, points = as_floats(similarities), pd.get_dummies(features).to_numpy(float)
    if not np.isfinite(values).all():
        raise DataError("The similarities must be finite numbers.")
    distances = cdist(points, points)
    if not distances.any():
        raise DataError("Every object has the same features, so they have no map.")
    return values, np.empty((0, *shape)), distances / distances.max(), features.index


def dymds(
    fit: Fit | pd.DataFrame | Array,
    objects: pd.DataFrame | Array | None = None,
    *,
    gamma: float = 0.5,
    transform: str = "t2",
    draws: int = 30,
) -> Embedding:
    """Map objects of one kind, as in similarity learning.

    One map follows the symmetrised utilities, and another the distances between features. The second is aligned with
    the first, and the two are blended.

    Parameters
    ----------
    fit : Fit or square table
        A model whose contexts and items have the same features, or similarities such as `SiDRa.similarity` gives.
    objects : DataFrame, optional
        Their features. With a `Fit` they are standardised, and are by default the training items. With a table they
        are required, and are used as they are.
    gamma : float
        From 0, the features' map, to 1, the utilities'.
    transform, draws
        As for `unfold`, but ``"t3"`` ranks all pairs together.

    Examples
    --------
    >>> import bayesdyad as bd, pandas as pd
    >>> points = pd.DataFrame({"f": [0.0, 1.0, 5.0, 6.0], "g": [0.0, 1.0, 1.0, 0.0]})
    >>> nearness = [[4, 3, 2, 1], [3, 4, 2, 1], [1, 2, 4, 3], [1, 2, 3, 4]]
    >>> data = bd.Rankings.from_scores(nearness, context_features=points, item_features=points)
    >>> bd.embed.dymds(bd.Model(data, bd.Bilinear(symmetric=True)).fit("map")).items.shape
    (4, 2)
    """
    _require_fraction("gamma", gamma)
    mean, sampled, by_features, ids = (
        _compute_model_similarities(fit, objects, draws) if isinstance(fit, Fit) else _read_similarities(fit, objects)
    )
    to_dissimilarity, majoriser = _make_dissimilarity(transform, (mean + mean.T) / 2), Majoriser(np.ones(mean.shape))

    def build_matrix(utility: Array) -> Array:
        pairs = squareform((utility + utility.T) / 2, checks=False)
        return squareform(to_dissimilarity(pairs[None])[0])

    target = build_matrix(mean)
    learned, stress = majoriser.run(target, majoriser.classical(target, 2), _MAX_ITERATIONS, _TOLERANCE)
    of_features, _ = majoriser.run(by_features, learned, _MAX_ITERATIONS, _TOLERANCE)
    feature_points = align(of_features, learned, rescale=True)
    others = [align(majoriser.run(build_matrix(u), learned, _DRAW_ITERATIONS, _TOLERANCE)[0], learned) for u in sampled]
    points, *blends = (gamma * configuration + (1 - gamma) * feature_points for configuration in (learned, *others))
    aligned = np.reshape(blends, (-1, *points.shape))
    if gamma < 1:
        # A blend is held to the same blend of the two kinds of distance, in the units that the alignment gave them.
        unit = pdist(feature_points).sum() / pdist(of_features).sum()
        target = gamma * target + (1 - gamma) * unit * by_features
        _, stress = majoriser.run(target, points, 0, _TOLERANCE)
    total = 0.5 * np.sum(target**2)
    return Embedding(
        _to_coordinate_frame(points, ids),
        _to_coordinate_frame(points[:0], ids[:0]),
        stress / total,
        aligned,
        aligned[:, :0],
    )
