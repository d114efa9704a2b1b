"""A user's table, with look-ups that name the column and row of whatever is wrong."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from bayesdyad._typing import Array
from bayesdyad.data.alignment import (
    in_pandas,
    is_columnar,
    is_labelled,
    is_numbered,
    is_renumbered,
    match_label_positions,
)
from bayesdyad.data.near_duplicates import merge_column_spellings, require_distinct
from bayesdyad.errors import DataError, closest, listing, show

# The name of a column, or one value for each row of the table.
type Column = Hashable | Sequence[Any] | Array | pd.Series
type Columns = Hashable | Sequence[Hashable]
# A frame indexed by id, or names of the table's own columns.
type Features = pd.DataFrame | Array | Columns | None
type Groups = Columns | Mapping[str, Column] | pd.DataFrame | pd.Series | None


def is_name(value: object) -> bool:
    return isinstance(value, Hashable) and not isinstance(value, range) and not is_columnar(value)


def as_names(columns: Any) -> list[Any]:
    """Return one name or several as a list."""
    if columns is None:
        return []
    columns = in_pandas(columns)
    return list(columns) if pd.api.types.is_list_like(columns) else [columns]


def as_frame(table: Any, argument: str) -> pd.DataFrame:
    table = in_pandas(table)
    if isinstance(table, pd.DataFrame):
        return table
    if isinstance(table, np.ndarray | list | Mapping | pd.Series):
        try:
            return pd.DataFrame(table)
        except ValueError as error:
            raise DataError(f"{argument} is not a table: {error}.") from error
    if hasattr(table, "to_pandas"):
        return table.to_pandas()
    hint = " To read a file, use bayesdyad.read." if isinstance(table, str) or hasattr(table, "__fspath__") else ""
    raise DataError(
        f"{argument} must be a pandas DataFrame, or one of Polars or Arrow, not {type(table).__name__}.{hint}"
    )


def is_blank(values: pd.Series) -> Array:
    """Flag missing values and text that is only spaces."""
    if pd.api.types.is_numeric_dtype(values):
        return values.isna().to_numpy()
    codes, distinct = pd.factorize(values)
    return np.array([isinstance(value, str) and not value.strip() for value in distinct] + [True])[codes]


class Source:
    """A table to build rankings from. It is only ever read."""

    def __init__(self, table: Any, ids: pd.Index | None = None, *, labelled: bool = True) -> None:
        # A reader passes a Source, whose index holds line numbers and whose `ids` name the rows' rankings.
        self.table: pd.DataFrame = table.table if isinstance(table, Source) else as_frame(table, "The table")
        self.ids: pd.Index | None = table.ids if isinstance(table, Source) else ids
        # A list, an array or a Polars frame has no labels for a Series to be matched to.
        has_labels = isinstance(table, Source) or is_labelled(table) or not is_numbered(self.table.index)
        self.is_labelled: bool = labelled and has_labels
        self._first_series: tuple[str, pd.Index] | None = None
        if len(self.table) == 0:
            raise DataError("The data is empty: at least one ranking is needed.")
        repeated = self.table.columns[self.table.columns.duplicated()].unique()
        if len(repeated):
            raise DataError(f"The table has more than one column called {listing(repeated)}. Rename or drop one.")

    def __len__(self) -> int:
        return len(self.table)

    def where(self, position: Any) -> str:
        """Name a row as the user would look it up."""
        index = self.table.index
        return f"{'line' if index.name == 'line' else 'row'} {show(index[int(position)])}"

    def column(self, column: Column, argument: str) -> pd.Series:
        """Return the named column, or the given values as one."""
        if is_name(column):
            if column not in self.table.columns:
                raise DataError(
                    f"{argument}={show(column)} is not a column of the table, which has "
                    f"{listing(self.table.columns, 12)}.{closest(column, self.table.columns)}"
                )
            return self.table[column]
        values: Any = in_pandas(column)
        if isinstance(column, pd.Series) and self.is_labelled:
            values = values.iloc[match_label_positions(values.index, self.table.index, f"{argument}=", strict=True)]
        if getattr(values, "ndim", 1) != 1 or len(values) != len(self):
            raise DataError(f"{argument}= must name a column or have one value for each of the {len(self)} rows.")
        if isinstance(column, pd.Series) and not self.is_labelled:
            self._require_unambiguous_order(column.index, argument)
        return pd.Series(values.array if isinstance(values, pd.Series) else values, self.table.index, name=argument)

    def _require_unambiguous_order(self, index: pd.Index, argument: str) -> None:
        """Beside rows that have no labels a Series is matched by position, unless its index contradicts that."""
        if self._first_series is None:
            self._first_series = argument, index
            if is_renumbered(index):
                raise DataError(
                    f"The index of {argument}= holds row numbers in another order, and the rankings have no labels. To "
                    "match by label, pass them as a pandas Series or DataFrame; to match by position, pass .to_numpy()."
                )
        first, first_index = self._first_series
        if not index.equals(first_index) and index.isin(first_index).all():
            raise DataError(
                f"{first}= and {argument}= have the same index in different orders, and the rankings have no labels "
                "to align them by. Put both in the order of the rankings."
            )

    def labels(self, column: Column, argument: str) -> pd.Series:
        """Return a column of ids, none of them blank."""
        values = self.column(column, argument)
        try:
            is_missing = is_blank(values)
        except TypeError as error:
            raise DataError(f"Column {show(values.name)} holds lists or the like, where ids are needed.") from error
        self.refuse(is_missing, values, f"{argument}= needs a value in every row. Fill it in or drop the row")
        return values

    def get_ids(self, column: Column, argument: str) -> pd.Series:
        """Return a column of ids with one spelling for each. A categorical column declares its ids distinct."""
        values = merge_column_spellings(self.labels(column, argument))
        if not (pd.api.types.is_numeric_dtype(values) or isinstance(values.dtype, pd.CategoricalDtype)):
            labels = pd.Index(values.unique(), tupleize_cols=False)
            hint = 'convert the column with astype("category")'
            require_distinct(labels, f"{show(values.name)} ids", hint, "For a file, list the column in categories=.")
        return values

    def numbers(self, column: Column, argument: str) -> Array:
        """Return a column as floats, with NaN where it is blank."""
        values = self.column(column, argument)
        if values.dtype.kind == "m":
            values = values.dt.total_seconds()
        if pd.api.types.is_numeric_dtype(values):
            numbers = values.to_numpy(float, na_value=np.nan)
        else:
            self.refuse(~values.map(pd.api.types.is_scalar).to_numpy(bool), values, f"a {argument} must be a number")
            codes, distinct = pd.factorize(values)
            parsed = pd.to_numeric(pd.Series(np.asarray(distinct, object)), errors="coerce")
            numbers = np.append(parsed.to_numpy(float, na_value=np.nan), np.nan)[codes]
            self.refuse(np.isnan(numbers) & ~is_blank(values), values, f"a {argument} must be a number")
        self.refuse(np.isinf(numbers), values, f"a {argument} must be finite")
        return numbers

    def flags(self, column: Column, argument: str) -> Array:
        """Return a column of yes-or-no values."""
        values = self.column(column, argument)
        codes, distinct = pd.factorize(values)
        meaning = {"true": 1, "yes": 1, "1": 1, "1.0": 1, "false": 0, "no": 0, "0": 0, "0.0": 0}
        flags = np.array([meaning.get(str(value).strip().lower(), -1) for value in distinct] + [-1])[codes]
        read_hint = "If the column holds ranks, name it with rank=." if argument == "chosen" else ""
        self.refuse(flags < 0, values, f"{argument}= takes 1 or 0, true or false, yes or no", read_hint)
        return flags == 1

    def refuse(self, bad: Array, values: pd.Series, reason: str, read_hint: str = "") -> None:
        """Raise for the first flagged row, if there is one."""
        if bad.any():
            position, others = int(bad.argmax()), int(bad.sum()) - 1
            value = values.iloc[position]
            holds = (
                "is blank"
                if pd.api.types.is_scalar(value) and (pd.isna(value) or value == "")
                else f"holds {show(value)}"
            )
            more = f" (and {others} more)" if others else ""
            raise DataError(
                f"Column {show(values.name)} {holds} in {self.where(position)}{more}: {reason}.",
                read_hint=f"{read_hint} To omit such rows, give the column and its value in exclude=.".strip(),
            )
