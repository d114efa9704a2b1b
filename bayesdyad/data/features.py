"""Feature tables: every column numbers or categories, and every id present once."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from bayesdyad._typing import Array
from bayesdyad.data.alignment import is_columnar, is_labelled
from bayesdyad.data.near_duplicates import difference, match_near_duplicates
from bayesdyad.data.source import as_frame, is_blank
from bayesdyad.errors import DataError, closest, listing, show

# The tables of `Rankings`, in which a number may be missing.
_SIDES = ("context", "item", "dyad")
# The key in a table's attrs of the columns that have a missing number. A subset of the rows keeps it.
_INCOMPLETE = "incomplete_features"


def get_incomplete_features(table: pd.DataFrame) -> tuple[str, ...]:
    """Return the features with a missing number in the data that `table` is a subset of, as in cross-validation."""
    return table.attrs.get(_INCOMPLETE, ())


def is_categorical(values: pd.Series) -> bool:
    return isinstance(values.dtype, pd.CategoricalDtype)


def is_table(features: Any) -> bool:
    """Whether an argument holds features itself, and does not name columns."""
    is_frame = is_columnar(features) and hasattr(type(features), "columns")
    return is_frame or is_labelled(features) or getattr(features, "ndim", 0) == 2


def cells_differ(first: Array, second: Array) -> Array:
    """Compare features cell by cell. Two blanks, as in the categories of a none option, are equal."""
    return (first != second) & ~(pd.isna(first) & pd.isna(second))


def sorted_if_possible(labels: pd.Index) -> pd.Index:
    """Sort labels, so that results do not depend on the order of the rows."""
    try:
        labels = labels.sort_values()
    except TypeError:
        labels = labels[np.argsort([str(label) for label in labels], kind="stable")]
    return plain_index(labels)


def plain_index(labels: Any) -> pd.Index:
    """Return labels as an unnamed, one-level index."""
    # Arrow's types refuse to be compared with labels of any other type.
    is_wrapped = isinstance(getattr(labels, "dtype", None), pd.CategoricalDtype | pd.ArrowDtype)
    if is_wrapped or isinstance(labels, pd.MultiIndex):
        labels = list(labels)
    return pd.Index(labels, tupleize_cols=False).rename(None)


def _clean_column(
    values: pd.Series, label: str, where: Callable[[int], str], levelless: Array | None, *, allow_missing: bool
) -> Any:
    def refuse(bad: Any, problem: str) -> None:
        if bad.any():
            position = int(bad.argmax())
            raise DataError(f"{label} is {show(values.iloc[position])} for {where(position)}: {problem}")

    if values.dtype.kind in "mMc":
        raise DataError(f"{label} has type {values.dtype}. Convert it to a number or to a category.")
    try:
        is_missing = is_blank(values)
    except TypeError as error:
        raise DataError(f"{label} holds lists or arrays. Give each number a column of its own.") from error
    if levelless is not None and is_categorical(values):
        is_missing = is_missing & ~levelless
    is_numeric = not is_categorical(values) and (
        pd.api.types.is_numeric_dtype(values) or pd.api.types.infer_dtype(values[~is_missing]) in _NUMERIC_OBJECTS
    )
    if not (allow_missing and is_numeric):
        refuse(
            is_missing,
            "this feature cannot be missing. Fill the value in, or leave out the column or the row. When rankings are "
            'built or read, blank_features="omit" leaves such rows out.',
        )
    if is_categorical(values):
        return values.array.copy()
    if is_numeric:
        numbers = (values.mask(is_missing) if is_missing.any() else values).to_numpy(float, copy=True, na_value=np.nan)
        refuse(np.isinf(numbers), "features must be finite.")
        return numbers
    levels = sorted_if_possible(pd.Index(values.unique()))
    numeric = pd.to_numeric(pd.Series(levels, dtype=object), errors="coerce").notna().to_numpy()
    codes = levels.get_indexer(values)
    if numeric.mean() > 0.5:
        # Read as categories, one stray "n/a" would turn a measurement into hundreds of levels.
        hint = "Convert the column with pd.to_numeric, or with astype('category') if they are labels."
        refuse(~numeric[codes], f"the other values are numbers. {hint}")
        raise DataError(f"{label} holds numbers as text. {hint}")
    return pd.Categorical.from_codes(codes, levels)


_NUMERIC_OBJECTS = ("integer", "floating", "mixed-integer-float", "boolean", "decimal")


def clean_features(
    frame: pd.DataFrame, side: str, where: Callable[[int], str] | None = None, levelless: Array | None = None
) -> pd.DataFrame:
    """Return a checked copy of a feature table, with text for column names. `levelless` rows may lack a category."""
    names = pd.Index([str(name) for name in frame.columns], dtype=object)
    if names.has_duplicates:
        raise DataError(f"More than one {side} feature is called {listing(names[names.duplicated()].unique())}.")

    def by_id(position: int) -> str:
        return f"{side} {show(frame.index[position])}"

    # Embeddings keep their precision, and are copied once.
    if side != "dyad" and set(frame.dtypes) == {np.dtype(np.float32)} and np.isfinite(frame.to_numpy()).all():
        return pd.DataFrame(frame.to_numpy(), frame.index, names, copy=True)
    columns = {
        name: _clean_column(
            frame.iloc[:, index],
            f"The {side} feature {show(name)}",
            where or by_id,
            levelless,
            allow_missing=side in _SIDES,
        )
        for index, name in enumerate(names)
    }
    table = pd.DataFrame(columns, index=frame.index)
    if incomplete := [name for name, values in columns.items() if values.dtype == float and np.isnan(values).any()]:
        table.attrs[_INCOMPLETE] = tuple(incomplete)
    return table


def validate_id_index(table: Any, side: str) -> pd.DataFrame:
    """Return a table of features, having checked that its index holds each id once."""
    frame = as_frame(table, f"{side}_features=")
    frame = frame.set_axis(plain_index(frame.index))
    if frame.index.hasnans:
        raise DataError(f"A row of the {side} features has no id.")
    if frame.index.has_duplicates:
        repeated = frame.index[frame.index.duplicated()].unique()
        raise DataError(f"The {side} features have more than one row for {listing(repeated)}. Keep one for each id.")
    return frame


def feature_table(table: Any, side: str) -> pd.DataFrame:
    """Return a checked copy of a table of features that is indexed by id."""
    return clean_features(validate_id_index(table, side), side)


def locate(labels: pd.Index, known: pd.Index, side: str, within: str, remedy: str = "") -> Any:
    """Return the positions of `labels` in `known`, refusing any that is not there."""
    positions = known.get_indexer(labels)
    if (positions < 0).any():
        missing = labels[positions < 0].unique()
        hint = closest(missing[0], known)
        for label, original in match_near_duplicates(missing[:1], known).items():
            hint = f" {difference(label, original)}"
        raise DataError(
            f"Unknown {side} {listing(missing)}: not in {within} ({listing(known, 5)}).{hint} {remedy}".strip()
        )
    return positions
