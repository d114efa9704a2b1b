"""Weighted means and covariances that add up over partitions."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from bayesdyad._typing import Array
from bayesdyad.data.comparison_graph import collinear_columns


@dataclass(frozen=True)
class Moments:
    """Of a table's numeric columns. Sums of squares would cancel or overflow, so they are kept as a root."""

    names: pd.Index
    rows: int
    weight: float
    mean: Array
    # ``root.T @ root`` is the weighted sum of the deviations' products.
    root: Array

    @classmethod
    def of(cls, frame: pd.DataFrame, weights: Array) -> Self:
        numeric = frame.select_dtypes("number")
        values, weights = numeric.to_numpy(float)[weights > 0], weights[weights > 0]
        mean = (weights / weights.sum()) @ values
        return cls(
            numeric.columns,
            len(values),
            weights.sum(),
            mean,
            _compute_triangular_factor((values - mean) * np.sqrt(weights)[:, None]),
        )

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        parts = [part for part in parts if part.rows] or parts[:1]
        if len(parts) == 1:
            return parts[0]
        weights, means = np.array([part.weight for part in parts]), np.array([part.mean for part in parts])
        mean = (weights / weights.sum()) @ means
        root = _compute_triangular_factor(
            np.vstack([*(part.root for part in parts), (means - mean) * np.sqrt(weights)[:, None]])
        )
        return cls(parts[0].names, sum(part.rows for part in parts), weights.sum(), mean, root)

    def mean_and_sd(self, name: str) -> tuple[float, float]:
        column = self.names.get_loc(name)
        return float(self.mean[column]), float(np.hypot.reduce(np.abs(self.root[:, column])) / np.sqrt(self.weight))

    def collinear(self, names: Sequence[str]) -> list[str]:
        root = pd.DataFrame(self.root, columns=self.names)[[name for name in names if name in self.names]]
        return collinear_columns(pd.concat([root, -root])) if self.rows > root.shape[1] else []


def _compute_triangular_factor(deviations: Array) -> Array:
    return np.linalg.qr(deviations, mode="r") if deviations.size else deviations[:0]
