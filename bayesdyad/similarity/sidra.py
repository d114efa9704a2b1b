"""The estimator."""

import numbers
from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.special import logit
from sklearn.base import BaseEstimator
from sklearn.metrics import label_ranking_average_precision_score
from sklearn.utils.validation import check_is_fitted

from bayesdyad import limits
from bayesdyad._random import generator
from bayesdyad._typing import Array
from bayesdyad.data.alignment import in_pandas
from bayesdyad.data.source import as_names, is_blank
from bayesdyad.errors import DataError, LimitError, ModelError, require_between, require_choice, require_count, show
from bayesdyad.kernels.class_pairs import SCHEMES, class_bounds, usable_schemes
from bayesdyad.kernels.similarity import descend
from bayesdyad.similarity.scaling import Scaling, as_numeric_table

# Similarities held at once, and elements of W that are updated between interrupt checks.
_MAX_ELEMENT_COUNT, _ELEMENTS_PER_INTERRUPT_CHECK = 2**22, 2**26
_UPDATES_PER_ROW = 20


class SiDRa(BaseEstimator):
    """Learn a similarity xᵀWy under which two objects of one class rank above two of different classes.

    This is similarity learning by dyad ranking: a bilinear Plackett-Luce model with a symmetric W, fitted by stochastic
    gradient descent on pairs that are drawn as it goes. It is a point estimate, and a scikit-learn estimator.

    Parameters
    ----------
    updates : int
        The number of gradient steps that `fit` takes.
    schemes : str or list of str, optional
        What the unlike pair shares with the like one: ``"nothing"``, a ``"class"``, or an ``"object"``. By default,
        each step takes one at random of those that the classes allow.
    confidence : float or None
        Selective sampling: an unlike pair is drawn again if the model already puts it second with this probability.
        After 20 draws the hardest is taken. None always takes the first.
    learning_rate, regularization : float
        η and λ. Step t has the rate η / (1 + ηλt), and the penalty is λ‖W‖² / 2.
    standardize : bool
        Whether each feature is scaled by its own standard deviation. False suits features in one unit, such as pixels.
    random_state : int or Generator, optional

    Attributes
    ----------
    W_ : ndarray
        For vectors that are centred, scaled, given a last element of 1, and brought to unit length.
    updates_, pairs_tried_ : int
        The steps so far, and the unlike pairs that were drawn to find theirs.

    Examples
    --------
    >>> import bayesdyad as bd
    >>> from sklearn.datasets import load_wine
    >>> X, y = load_wine(return_X_y=True, as_frame=True)
    >>> model = bd.SiDRa(random_state=0).fit(X[::2], y[::2])
    >>> model.score(X[1::2], y[1::2]) > 0.9
    True
    >>> model.retrieve(X[1:2], X[::2], k=3).columns.tolist()
    ['query', 'rank', 'match', 'similarity']
    """

    def __init__(
        self,
        updates: int = 30_000,
        *,
        schemes: str | Sequence[str] | None = None,
        confidence: float | None = 0.9,
        learning_rate: float = 3.0,
        regularization: float = 1e-5,
        standardize: bool = True,
        random_state: Any = None,
    ) -> None:
        self.updates = updates
        self.schemes = schemes
        self.confidence = confidence
        self.learning_rate = learning_rate
        self.regularization = regularization
        self.standardize = standardize
        self.random_state = random_state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags

    def _validate_settings(self, updates: int) -> list[str]:
        """Refuse bad settings, and return the schemes that were asked for."""
        require_count("updates", updates)
        require_between("learning_rate", self.learning_rate, 0, np.inf)
        require_choice("standardize", self.standardize, (True, False))
        if self.confidence is not None:
            require_between("confidence", self.confidence, 0, 1)
        penalty: Any = self.regularization
        if not isinstance(penalty, numbers.Real) or not 0 <= float(penalty) * self.learning_rate < 1:
            raise ModelError(f"regularization= must be at least 0 and below 1 / learning_rate, not {show(penalty)}.")
        names = as_names(self.schemes)
        for name in names or [self.schemes] * (self.schemes is not None):
            require_choice("schemes", name, SCHEMES)
        return names

    def _make_rng(self) -> np.random.Generator:
        seed = self.random_state
        if isinstance(seed, np.random.RandomState):
            seed = seed.randint(2**31)
        elif not (seed is None or isinstance(seed, np.random.Generator)):
            require_count("random_state", seed, 0)
        return generator(seed)

    def _run_updates(self, X: Any, y: Any, updates: int, *, reset: bool) -> Self:
        requested_schemes = self._validate_settings(updates)
        if reset:
            frame = as_numeric_table(X, "X")
            _require_within_size_limit(
                frame.shape[1] + 1, frame.shape[1] + 1, "W", "Reduce the features first, as by PCA."
            )
            scaling = Scaling.learn(frame, standardize=self.standardize, by_name=isinstance(in_pandas(X), pd.DataFrame))
            rng, W, done, tried = self._make_rng(), np.eye(frame.shape[1] + 1), 0, 0
        else:
            scaling, rng, W, done, tried = self._scaling, self._rng, self.W_.copy(), self.updates_, self.pairs_tried_
        vectors = scaling.apply(X, "X")[0]
        codes = _encode_classes(y, X, len(vectors))
        order = np.argsort(codes, kind="stable")
        vectors, bounds = vectors[order], class_bounds(codes[order])
        schemes = usable_schemes(bounds, requested_schemes)
        rate, penalty = float(self.learning_rate), float(self.regularization)
        confidence_margin = np.inf if self.confidence is None else float(logit(self.confidence))
        stride = max(_ELEMENTS_PER_INTERRUPT_CHECK // max(W.size, 1000), 1)
        for first in range(done, done + updates, stride):
            rates = rate / (1 + rate * penalty * np.arange(first, min(first + stride, done + updates)))
            tried += descend(W, vectors, bounds, schemes, rates, penalty, confidence_margin, rng)
        # Nothing changes until here, so an error or an interrupt leaves the model as it was.
        self._scaling: Scaling = scaling
        self._rng: np.random.Generator = rng
        self.W_: Array = W
        self.updates_: int = done + updates
        self.pairs_tried_: int = tried
        self.n_features_in_ = len(W) - 1
        return self

    def fit(self, X: Any, y: Any) -> Self:
        """Learn afresh from a row of features and a class for each object."""
        return self._run_updates(X, y, self.updates, reset=True)

    def partial_fit(self, X: Any, y: Any, *, updates: int | None = None) -> Self:
        """Go on learning from pairs within one more batch, whose classes may be new.

        It takes `updates` steps, by default 20 for each row. The first batch fixes the scaling.
        """
        updates = _UPDATES_PER_ROW * len(as_numeric_table(X, "X")) if updates is None else updates
        return self._run_updates(X, y, updates, reset=not hasattr(self, "W_"))

    def _compute_factors(self, queries: Any, gallery: Any, argument: str) -> tuple[Array, Array, pd.Index, pd.Index]:
        """Return two matrices whose rows' products are the similarities, and their ids."""
        check_is_fitted(self, "W_")
        left, rows = self._scaling.apply(queries, argument)
        right, columns = (left, rows) if gallery is None else self._scaling.apply(gallery, "gallery")
        return left @ self.W_, right, rows, columns

    def similarity(self, queries: Any, gallery: Any = None) -> pd.DataFrame:
        """Return the similarity of each query to each object in the gallery, which by default is the queries.

        Higher is more alike, and only differences have meaning. An object need not be the most similar to itself.
        """
        left, right, rows, columns = self._compute_factors(queries, gallery, "queries")
        _require_within_size_limit(len(left), len(right), "The result", "Use retrieve, which works in parts.")
        return pd.DataFrame(left @ right.T, rows, columns)

    def retrieve(self, queries: Any, gallery: Any = None, *, k: int = 10) -> pd.DataFrame:
        """Find the `k` objects of the gallery, or else of the other queries, that are most like each query.

        Returns
        -------
        DataFrame
            A row for each ``query`` and ``rank``, with the ``match`` and its ``similarity``. Objects go by their index
            in a frame, or their row in an array. A gallery of fewer than `k` is returned whole.
        """
        require_count("k", k)
        left, right, rows, columns = self._compute_factors(queries, gallery, "queries")
        if (k := min(k, len(right) - (gallery is None))) == 0:
            raise DataError("One query has no others to be matched with. Pass gallery=.")
        _require_within_size_limit(len(left), 4 * k, "The result", "Lower k=.")
        matches, values = np.empty((len(left), k), np.int64), np.empty((len(left), k))
        for part, block in _iterate_similarity_blocks(left, right, skip_self=gallery is None):
            best = np.sort(np.argpartition(-block, k - 1, axis=1)[:, :k], axis=1)
            matches[part] = np.take_along_axis(best, np.argsort(-np.take_along_axis(block, best, 1), stable=True), 1)
            values[part] = np.take_along_axis(block, matches[part], 1)
        table = {"query": rows.repeat(k), "rank": np.tile(np.arange(1, k + 1), len(left))}
        return pd.DataFrame(table | {"match": columns[matches.ravel()], "similarity": values.ravel()})

    def score(self, X: Any, y: Any) -> float:
        """Return the mean average precision when each object looks for its class among the others.

        An object that is alone in its class is not a query.
        """
        left, right, *_ = self._compute_factors(X, None, "X")
        codes = _encode_classes(y, X, len(left))
        sizes, total = np.bincount(codes)[codes], 0.0
        if sizes.max() < 2:
            raise DataError("No two objects share a class, so there is nothing to retrieve.")
        for part, block in _iterate_similarity_blocks(left, right, skip_self=True):
            if (has_relevant := sizes[part] > 1).any():
                relevant, others = (codes[part, None] == codes)[has_relevant], np.isfinite(block[has_relevant])
                tables = (table[others].reshape(has_relevant.sum(), -1) for table in (relevant, block[has_relevant]))
                total += has_relevant.sum() * label_ranking_average_precision_score(*tables)
        return float(total / np.sum(sizes > 1))


def _iterate_similarity_blocks(left: Array, right: Array, *, skip_self: bool) -> Iterator[tuple[Array, Array]]:
    """Yield a few queries at a time, and their similarities."""
    stride = max(_MAX_ELEMENT_COUNT // len(right), 1)
    for first in range(0, len(left), stride):
        part = np.arange(first, min(first + stride, len(left)))
        block = left[part] @ right.T
        if skip_self:
            block[part - first, part] = -np.inf
        yield part, block


def _require_within_size_limit(rows: int, columns: int, description: str, hint: str) -> None:
    if 8 * rows * columns > limits.RESULT_BYTES:
        raise LimitError(
            f"{description} would be {rows:,} × {columns:,}, past the limit of {limits.RESULT_BYTES / 2**30:g} GiB. "
            f"{hint}"
        )


def _encode_classes(y: Any, X: Any, rows: int) -> Array:
    if np.shape(y) != (rows,):
        raise DataError(f"y must have one class for each of the {rows} rows of X, not shape {np.shape(y)}.")
    if isinstance(y, pd.Series) and isinstance(X, pd.DataFrame) and not y.index.equals(X.index):
        raise DataError("X and y have different indexes. Pass y.loc[X.index], or y.to_numpy() to match by position.")
    classes = pd.Series(in_pandas(y))
    if (is_missing := is_blank(classes)).any():
        raise DataError(
            f"The class of object {show(classes.index[is_missing.argmax()])} is missing. Leave that row out."
        )
    if pd.api.types.is_float_dtype(classes) and (classes % 1 != 0).any():
        raise DataError("y holds fractions, which look like measurements. If they are classes, pass y.astype(str).")
    return pd.factorize(classes)[0]
