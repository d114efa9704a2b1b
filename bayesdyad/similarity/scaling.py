"""Objects' features as vectors of unit length."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from bayesdyad._typing import Array
from bayesdyad.data.alignment import in_pandas
from bayesdyad.data.features import clean_features, is_categorical
from bayesdyad.data.source import as_frame
from bayesdyad.errors import DataError, listing


def as_numeric_table(table: Any, argument: str) -> pd.DataFrame:
    """Return a checked copy of a table with a row of numbers for each object."""
    table = table.toarray() if hasattr(table, "toarray") else table
    if isinstance(table, np.ndarray | pd.Series) and table.ndim != 2:
        raise DataError(f"{argument} must have a row for each object and a column for each feature, not {table.shape}.")
    frame = as_frame(table, argument)
    if frame.empty:
        raise DataError(f"{argument} needs at least one object and one feature, and has shape {frame.shape}.")
    frame = clean_features(frame, "object")
    if text := [name for name, values in frame.items() if is_categorical(values)]:
        raise DataError(f"{argument} must hold numbers only. Drop {listing(text)}, or encode with pd.get_dummies.")
    return frame


@dataclass(frozen=True)
class Scaling:
    """Centres and scales the features, appends a 1, and divides by the length.

    At unit length no object can be similar to everything by being large. The 1 keeps apart objects that lie in one
    direction from the centre.
    """

    mean: pd.Series
    scale: Array
    by_name: bool

    @classmethod
    def learn(cls, frame: pd.DataFrame, *, standardize: bool, by_name: bool) -> Self:
        varies = (frame.max() > frame.min()).to_numpy()
        if not varies.any():
            raise DataError("Every object has the same features, so there is nothing to learn from.")
        unit = np.abs(frame.to_numpy()[:, varies]).max(axis=0)  # Squares of very large or small numbers would not fit.
        sd = (frame.to_numpy()[:, varies] / unit).std(axis=0) * unit
        scale = np.full(len(varies), np.hypot.reduce(sd))
        if standardize:
            scale *= np.sqrt(len(sd)) / scale[0]
            scale[varies] *= sd
        return cls(frame.mean(), scale, by_name)

    def apply(self, table: Any, argument: str) -> tuple[Array, pd.Index]:
        """Return the objects' vectors and ids."""
        frame, names = as_numeric_table(table, argument), self.mean.index
        if self.by_name and isinstance(in_pandas(table), pd.DataFrame):
            if len(mismatched := names.symmetric_difference(frame.columns)):
                raise DataError(f"The features of {argument} differ from those in training: {listing(mismatched)}.")
            frame = frame[names]
        if frame.shape[1] != len(names):
            raise DataError(f"{argument} has {frame.shape[1]} features, and the training objects had {len(names)}.")
        vectors = np.column_stack([(frame.to_numpy() - self.mean.to_numpy()) / self.scale, np.ones(len(frame))])
        vectors /= np.abs(vectors).max(axis=1, keepdims=True)
        return np.ascontiguousarray(vectors / np.linalg.norm(vectors, axis=1, keepdims=True)), frame.index
