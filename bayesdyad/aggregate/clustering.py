"""k-means on score vectors, with orderings as the centres (Iyer & Bilmes 2013)."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClusterMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from bayesdyad._typing import Array
from bayesdyad.aggregate.closed_form import resolve_scorer_weights
from bayesdyad.data.alignment import as_floats, get_labels, in_pandas, reorder_rows
from bayesdyad.errors import ConvergenceWarning, DataError, ModelError, require_count, warn
from bayesdyad.lovasz import DCG, Submodular, extension, subgradient
from bayesdyad.lovasz.inputs import require_item_order


class LovaszKMeans(ClusterMixin, TransformerMixin, BaseEstimator):
    """Cluster score vectors by how they order the items, under the Lovász-Bregman divergence.

    A cluster's best ordering is that of its mean, so each round lowers the total divergence. Starts are spread out as
    in k-means++.

    Parameters
    ----------
    n_clusters : int
    f : set function, optional
        By default ``DCG()``. If it tells items apart, the columns must be in its order.
    n_init : int
        Restarts, of which the best is kept.
    max_iter : int
    random_state : int, RandomState or Generator, optional

    Attributes
    ----------
    orderings_, cluster_centers_ : ndarray, cluster by item
        Each cluster's columns, best first, and its mean scores.
    labels_ : ndarray
    inertia_ : float
        The weighted sum of each row's divergence from its cluster's ordering.
    n_iter_ : int

    Examples
    --------
    >>> import bayesdyad as bd
    >>> scores = [[9, 5, 1], [0.3, 0.2, 0.1], [1, 5, 9], [0.1, 0.2, 0.3]]
    >>> sorted(bd.aggregate.LovaszKMeans(2, random_state=0).fit(scores).orderings_.tolist())
    [[0, 1, 2], [2, 1, 0]]
    """

    def __init__(
        self,
        n_clusters: int = 2,
        f: Submodular | None = None,
        *,
        n_init: int = 10,
        max_iter: int = 300,
        random_state: Any = None,
    ) -> None:
        self.n_clusters, self.f, self.n_init = n_clusters, f, n_init
        self.max_iter, self.random_state = max_iter, random_state

    @property
    def _function(self) -> Submodular:
        return DCG() if self.f is None else self.f

    def _validate_input(self, X: Any, *, reset: bool) -> tuple[Array, Array]:
        """Return the scores, and their Lovász extension."""
        require_item_order(in_pandas(X), self._function)
        try:
            scores = validate_data(self, as_floats(X) if np.ma.is_masked(X) else X, reset=reset, dtype=np.float64)
        except ValueError as error:
            raise DataError(str(error)) from error
        return scores, extension(scores, self._function)

    def _compute_divergences(self, scores: Array, extensions: Array, centres: Array) -> Array:
        gains = subgradient(np.argsort(-centres, axis=1, kind="stable"), self._function)
        return np.maximum(extensions[:, None] - scores @ gains.T, 0.0)

    def _run_one_start(self, scores: Array, extensions: Array, weights: Array, rng: Any) -> tuple[float, int, Array]:
        """Return one start's inertia, rounds and centres."""
        seed_rows: list[int] = []
        nearest = np.full(len(scores), np.inf)
        while len(seed_rows) < self.n_clusters:
            probabilities = weights * nearest if seed_rows and weights @ nearest > 0 else weights
            seed_rows.append(rng.choice(len(scores), p=probabilities / probabilities.sum()))
            nearest = np.minimum(nearest, self._compute_divergences(scores, extensions, scores[seed_rows[-1:]])[:, 0])
        centres, labels, rounds = scores[seed_rows], np.full(len(scores), -1), 0
        while True:
            divergences = self._compute_divergences(scores, extensions, centres)
            previous, labels, losses = labels, divergences.argmin(axis=1), weights * divergences.min(axis=1)
            inertia = float(losses.sum())
            if (previous == labels).all() or rounds == self.max_iter:
                return inertia, rounds, centres
            rounds += 1
            for cluster in range(self.n_clusters):
                if (members := weights * (labels == cluster)).any():
                    centres[cluster] = members @ scores / members.sum()
                elif losses.any():  # An empty cluster takes the row that is served worst.
                    centres[cluster], losses[losses.argmax()] = scores[losses.argmax()], 0.0

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster the rows of `X`, a table of score vectors by items. `y` is ignored."""
        for name in ("n_clusters", "n_init", "max_iter"):
            require_count(name, getattr(self, name))
        scores, extensions = self._validate_input(X, reset=True)
        if len(scores) < self.n_clusters:
            raise ModelError(f"n_samples={len(scores)} is too few for n_clusters={self.n_clusters}. Ask for fewer.")
        sample_weight = reorder_rows(sample_weight, get_labels(X), "sample_weight")
        weights, state = resolve_scorer_weights(sample_weight, len(scores), "sample_weight"), self.random_state
        rng = state if isinstance(state, np.random.RandomState) else np.random.default_rng(state)
        runs = (self._run_one_start(scores, extensions, weights, rng) for _ in range(self.n_init))
        self.inertia_, self.n_iter_, self.cluster_centers_ = min(runs, key=lambda run: run[0])
        self.orderings_ = np.argsort(-self.cluster_centers_, axis=1, kind="stable")
        self.labels_ = self._compute_divergences(scores, extensions, self.cluster_centers_).argmin(axis=1)
        if (cluster_count := len(np.unique(self.labels_))) < self.n_clusters:
            warn(
                f"The scores support only {cluster_count} of the {self.n_clusters} clusters. Ask for fewer.",
                ConvergenceWarning,
            )
        return self

    def transform(self, X: Any) -> Array:
        """Return each row's divergence from each cluster's ordering."""
        check_is_fitted(self)
        return self._compute_divergences(*self._validate_input(X, reset=False), self.cluster_centers_)

    def predict(self, X: Any) -> Array:
        """Return each row's nearest cluster."""
        return self.transform(X).argmin(axis=1)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Return the negative of the inertia on `X`."""
        nearest = self.transform(X).min(axis=1)
        sample_weight = reorder_rows(sample_weight, get_labels(X), "sample_weight")
        return -float(resolve_scorer_weights(sample_weight, len(nearest), "sample_weight") @ nearest)
