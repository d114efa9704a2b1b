"""Estimators for scikit-learn. X has a row of features for each context, and y a row of ranks."""

from dataclasses import replace
from functools import reduce
from operator import add
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from bayesdyad import metrics
from bayesdyad._memory import require_memory
from bayesdyad._typing import Array
from bayesdyad.api import Model
from bayesdyad.data import Rankings
from bayesdyad.data.alignment import as_floats, by_id_column, get_labels, in_pandas, reorder_rows
from bayesdyad.data.assemble import Unranked
from bayesdyad.errors import DataError, ModelError
from bayesdyad.families import Family
from bayesdyad.priors.blocks import CONTEXT
from bayesdyad.terms import Bilinear, Utility


def _to_dense(table: Any) -> Any:
    """Return a frame, a list or an array, whatever held the table."""
    table = in_pandas(table)
    if sparse.issparse(table):
        require_memory(2 * 8.0 * np.prod(table.shape, dtype=float), "X as a dense table", "Use fewer features.")
        return table.toarray()
    return table if isinstance(table, pd.DataFrame | list) else np.asanyarray(table)


def _require_target(y: Any) -> None:
    if y is None:
        raise DataError("The estimator requires y to be passed, but the target y is None. It is a table of ranks.")


def _get_row_labels(X: Any, y: Any) -> pd.Index | None:
    """Return the labels by which the rows of pandas objects are matched."""
    return get_labels(y) if get_labels(X) is None else get_labels(X)


def _align_weights(sample_weight: Any, rows: pd.Index | None) -> Array | None:
    return None if sample_weight is None else as_floats(reorder_rows(sample_weight, rows, "sample_weight"))


class LabelRanker(BaseEstimator):
    """Rank a fixed set of labels from a context's features.

    Parameters
    ----------
    utility : term, sum of terms or formula, optional
        By default ``Bilinear()``.
    family : family, optional
    method : {"map", "laplace", "nuts", "mle"}
    unranked : {"below", "omit"}, optional
        What NaN in y means.
    fit_options : dict, optional
        Further arguments of `Model.fit`.
    random_state : int or RandomState, optional

    Attributes
    ----------
    fit_ : Fit
    items_ : Index
        The columns of y, in the order that predictions have them.

    Examples
    --------
    >>> import bayesdyad as bd
    >>> X, y = [[0.0], [1.0], [2.0], [3.0]], [[1, 2], [1, 2], [2, 1], [2, 1]]
    >>> bd.LabelRanker().fit(X, y).predict([[-1.0], [4.0]]).tolist()
    [[1, 2], [2, 1]]
    """

    def __init__(
        self,
        utility: Utility | str | None = None,
        *,
        family: Family | None = None,
        method: Any = "map",
        unranked: Unranked = None,
        fit_options: dict[str, Any] | None = None,
        random_state: Any = None,
    ) -> None:
        self.utility = utility
        self.family = family
        self.method = method
        self.unranked = unranked
        self.fit_options = fit_options
        self.random_state = random_state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.target_tags.multi_output = True
        tags.target_tags.single_output = False
        tags.input_tags.categorical = True
        tags.input_tags.sparse = True
        return tags

    def set_params(self, **params: Any) -> Self:
        """Set parameters. One such as ``utility__scale`` is set on every term that has it."""
        super().set_params(**{name: value for name, value in params.items() if not name.startswith("utility__")})
        for name, value in params.items():
            if (option := name.removeprefix("utility__")) != name:
                if isinstance(self.utility, str):
                    raise ModelError(f"A formula has no option {option}. Give the utility as terms.")
                terms = (self.utility or Bilinear()).terms
                if not any(hasattr(term, option) for term in terms):
                    raise ModelError(f"No term of {self.utility!r} has the option {option}.")
                self.utility = reduce(add, [replace(t, **{option: value}) if hasattr(t, option) else t for t in terms])
        return self

    def _build_contexts(self, X: Any, *, reset: bool = False) -> pd.DataFrame:
        X = _to_dense(X)
        if np.ndim(X) != 2:
            raise DataError(
                f"X must have a row for each context and a column for each feature, not shape {np.shape(X)}. "
                "Reshape your data with X.reshape(-1, 1) for one feature, or X.reshape(1, -1) for one context."
            )
        validate_data(self, X, reset=reset, skip_check_array=True)
        names = getattr(self, "feature_names_in_", [f"x{number}" for number in range(self.n_features_in_)])
        # Each call's rows are new contexts, so their ids must not be the training rows' numbers.
        ids = pd.RangeIndex(len(X)) if reset else pd.RangeIndex(-len(X), 0)
        return pd.DataFrame(X).infer_objects().set_axis(names, axis=1).set_axis(ids)

    def _get_item_features(self, items: pd.Index) -> pd.DataFrame | None:
        return None

    def _validate_ranks(self, y: Any, rows: int, labels: pd.Index | None, *, reset: bool = False) -> pd.DataFrame:
        _require_target(y)
        is_labelled = get_labels(y) is not None
        y = _to_dense(y)
        if isinstance(y, list) and len({np.size(row) for row in y}) > 1:
            raise DataError("y must have a rank for every item in every row. Use NaN for a missing one, and unranked=.")
        if np.ndim(y) != 2 or len(y) != rows:
            raise DataError(f"y must have a row of ranks for each of the {rows} rows of X, not shape {np.shape(y)}.")
        ranks = pd.DataFrame(reorder_rows(y, labels, "y") if is_labelled else y).reset_index(drop=True)
        if reset:
            return ranks
        if ranks.shape[1] != len(self.items_):
            raise DataError(
                f"y has {ranks.shape[1]} columns, but the estimator was fitted on {len(self.items_)} items."
            )
        return ranks if isinstance(y, pd.DataFrame) else ranks.set_axis(self.items_, axis=1)

    def _build_rankings(self, X: Any, y: Any, sample_weight: Any, *, reset: bool) -> Rankings:
        contexts = self._build_contexts(X, reset=reset)
        ranks = self._validate_ranks(y, len(contexts), get_labels(X), reset=reset)
        return Rankings.from_wide(
            ranks.set_axis(contexts.index),
            items=ranks.columns,
            weight=_align_weights(sample_weight, _get_row_labels(X, y)),
            weight_type="frequency",  # scikit-learn's sample_weight multiplies the loss.
            context_features=contexts,
            item_features=self._get_item_features(ranks.columns),
            unranked=self.unranked,
        )

    def _draw_seed(self) -> int | None:
        return None if self.random_state is None else int(check_random_state(self.random_state).randint(2**31))

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to ranks y, context by item, with 1 best."""
        data = self._build_rankings(X, y, sample_weight, reset=True)
        options = {"progressbar": False, "random_seed": self._draw_seed(), **(self.fit_options or {})}
        model = Model(data, self.utility or Bilinear(), self.family)
        if CONTEXT in model.specification.inputs.id_kinds:
            raise ModelError(
                "utility= has parameters for each training row, as Latent does, and the rows of a later X are new "
                "contexts, which cannot use them. To predict for known contexts, use Model with context= ids."
            )
        self.fit_ = model.fit(self.method, **options)
        self.items_ = data.items
        return self

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn from one more batch; see `Fit.partial_fit`. The first batch fixes the scaling."""
        if not hasattr(self, "fit_"):
            return self.fit(X, y, sample_weight)
        self.fit_ = self.fit_.partial_fit(
            self._build_rankings(X, y, sample_weight, reset=False), random_seed=self._draw_seed()
        )
        return self

    def predict(self, X: Any) -> Array:
        """Return ranks, context by item."""
        check_is_fitted(self)
        return self.fit_.predict(self._build_contexts(X)).to_numpy()

    def predict_proba(self, X: Any) -> Array:
        """Return the probability of each rank, as (context, item, rank)."""
        check_is_fitted(self)
        return self.fit_.rank_marginals(self._build_contexts(X)).to_numpy()

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the weighted mean of Kendall's τ."""
        predicted = self.predict(X)
        ranks = self._validate_ranks(y, len(predicted), get_labels(X))
        ranks = ranks.fillna(ranks.shape[1] + 1) if self.unranked == "below" else ranks
        weight = _align_weights(sample_weight, _get_row_labels(X, y))
        return metrics.kendall_tau(ranks, pd.DataFrame(predicted, columns=self.items_), weight=weight)


class DyadRanker(LabelRanker):
    """Rank items that have features of their own, including items that were not in the training data.

    Parameters
    ----------
    item_features : DataFrame or 2-d array
        A frame indexed by y's column names, or a row for each column of y in order.
    utility, family, method, unranked, fit_options, random_state
        As for `LabelRanker`.

    Examples
    --------
    >>> import bayesdyad as bd
    >>> X, y = [[0.0], [1.0], [2.0], [3.0]], [[1, 2], [1, 2], [2, 1], [2, 1]]
    >>> ranker = bd.DyadRanker(item_features=[[10.0], [20.0]]).fit(X, y)
    >>> ranker.predict([[4.0]], item_features=[[5.0], [30.0], [15.0]]).tolist()
    [[3, 1, 2]]
    """

    def __init__(
        self,
        item_features: Any = None,
        utility: Utility | str | None = None,
        *,
        family: Family | None = None,
        method: Any = "map",
        unranked: Unranked = None,
        fit_options: dict[str, Any] | None = None,
        random_state: Any = None,
    ) -> None:
        super().__init__(
            utility, family=family, method=method, unranked=unranked, fit_options=fit_options, random_state=random_state
        )
        self.item_features = item_features

    def _get_item_features(self, items: pd.Index) -> pd.DataFrame:
        if self.item_features is None:
            raise DataError("DyadRanker needs item_features=. For items without features, use LabelRanker.")
        given = by_id_column(self.item_features, ["item"])
        table = pd.DataFrame(given)
        if isinstance(given, pd.DataFrame) and items.isin(table.index).all():
            return table
        unlabelled = isinstance(table.index, pd.RangeIndex) or isinstance(items, pd.RangeIndex)
        if len(table) != len(items) or not unlabelled:
            raise DataError(
                f"item_features= must have a row for each of y's {len(items)} columns, by name or in order."
            )
        return table.set_axis(items)

    def _build_new_items(self, item_features: Any) -> pd.DataFrame | None:
        item_features = by_id_column(item_features, ["item"])
        if item_features is None or isinstance(item_features, pd.DataFrame):
            return item_features
        table = pd.DataFrame(item_features, columns=self.fit_.data.item_features.columns)
        return table.set_axis([f"new item {number}" for number in range(len(table))])

    def predict(self, X: Any, item_features: Any = None) -> Array:
        """Return ranks, context by item, for the training items or for those whose features are given."""
        check_is_fitted(self)
        return self.fit_.predict(self._build_contexts(X), self._build_new_items(item_features)).to_numpy()

    def predict_proba(self, X: Any, item_features: Any = None) -> Array:
        """Return the probability of each rank, as (context, item, rank)."""
        check_is_fitted(self)
        return self.fit_.rank_marginals(self._build_contexts(X), self._build_new_items(item_features)).to_numpy()
