"""Partitions of a table: opening them, joining them, and bringing together the rows that share a key."""

import math
import os
from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from bayesdyad._typing import Array
from bayesdyad.data.features import is_categorical, plain_index, sorted_if_possible
from bayesdyad.data.source import Source
from bayesdyad.errors import DataError, MissingFileError, show

# A shuffle goes in stages of at most this many ways, as all to all at once takes the square of the partitions in tasks.
_MAX_FAN_OUT = 16


def open_table(table: Any) -> Any:
    """Return a Dask frame, from one or from the paths of Parquet files."""
    import dask.dataframe as dd

    if isinstance(table, dd.DataFrame):
        return table
    paths = table if isinstance(table, list | tuple) else [table]
    if not paths or not all(isinstance(path, str | os.PathLike) for path in paths):
        raise DataError(
            f"The table must be a Dask DataFrame or the path of Parquet files, not {type(table).__name__}. For a table "
            "in memory, use Rankings and Model."
        )
    paths = [os.fspath(path) for path in paths]
    try:
        frame = dd.read_parquet(paths if len(paths) > 1 else paths[0], index=False)
    except FileNotFoundError as error:
        raise MissingFileError(f"There are no Parquet files at {show(paths[0])}: {error}") from error
    except (OSError, ValueError) as error:
        raise DataError(f"{show(paths[0])} cannot be read as Parquet: {error}") from error
    if len(frame.columns) == 0:
        raise MissingFileError(f"There are no Parquet files at {show(paths[0])}.")
    return frame


def _decode_categorical(values: pd.Series) -> pd.Series:
    return pd.Series(np.asarray(values)) if is_categorical(values) else values


def _inspect_partition(frame: pd.DataFrame) -> tuple[int, dict[Hashable, bool]]:
    """Count the rows, and say of each column that has any value whether it holds numbers."""
    filled = ((name, values.dropna()[:1]) for name, values in frame.items())
    return len(frame), {
        name: pd.api.types.is_numeric_dtype(_decode_categorical(values)) for name, values in filled if len(values)
    }


def _number_rows(frame: pd.DataFrame, start: int) -> pd.DataFrame:
    # Dask reads text as a type of its own choosing, which would show in the results' labels.
    text = {name: pd.Series([""]).dtype for name, dtype in frame.dtypes.items() if isinstance(dtype, pd.StringDtype)}
    return frame.astype(text).set_axis(pd.RangeIndex(start, start + len(frame)))


def number_partitions(client: Any, frame: Any, columns: Mapping[Hashable, str]) -> list[Any]:
    """Return delayed partitions with rows numbered throughout. `columns` maps each to read to its argument."""
    from dask import delayed

    header = Source(pd.DataFrame(index=[0], columns=frame.columns))
    for name, argument in columns.items():
        header.column(name, argument)
    parts = frame[list(columns)].to_delayed()
    lengths, numeric_flags = zip(
        *client.gather(client.compute([delayed(_inspect_partition)(part) for part in parts])), strict=True
    )
    for name in columns:
        if len({is_numeric[name] for is_numeric in numeric_flags if name in is_numeric}) > 1:
            raise DataError(f"Column {show(name)} holds numbers in some partitions and not in others. Use one type.")
    if not any(lengths):
        raise DataError("The data is empty: at least one ranking is needed.")
    starts = np.cumsum([0, *lengths]).tolist()
    return [delayed(_number_rows)(part, starts[index]) for index, part in enumerate(parts) if lengths[index]]


def join_labels(labels: Sequence[pd.Index]) -> pd.Index:
    """Keep an order on which all agree, as it was declared, and otherwise sort."""
    if all(other.equals(labels[0]) for other in labels):
        return labels[0]
    return sorted_if_possible(labels[0].append(list(labels[1:])).unique())


def with_categories(frame: pd.DataFrame, categories: Mapping[Hashable, pd.Index]) -> pd.DataFrame:
    frame = frame.copy(deep=False)
    for name, levels in categories.items():
        frame[name] = frame[name].cat.set_categories(levels, ordered=False)
    return frame


def collect_categories(frames: Sequence[pd.DataFrame]) -> dict[Hashable, pd.Index]:
    categories = {}
    for name in frames[0].columns:
        categorical_flags = [is_categorical(frame[name]) for frame in frames]
        if all(categorical_flags):
            categories[name] = join_labels([frame[name].cat.categories for frame in frames])
        elif any(categorical_flags):
            raise DataError(f"Column {show(name)} is a category in some partitions and not in others. Use one type.")
    return categories


def stack_frames(frames: Iterable[pd.DataFrame | None]) -> Any:
    """Join frames, or return None for none. Categories stay so, where pandas would turn some into numbers."""
    present = [frame for frame in frames if frame is not None]
    if not present:
        return None
    categories = collect_categories(present)
    return pd.concat([with_categories(frame, categories) for frame in present])


def deduplicate_by_id(stacked: pd.DataFrame, side: str) -> pd.DataFrame:
    """Return the features of each id once, refusing an id whose rows differ."""
    merged = stacked[~stacked.index.duplicated()].set_axis(plain_index(stacked.index.unique()))
    first = merged.index.get_indexer(stacked.index)
    for name, values in stacked.items():
        if (differs := values.to_numpy() != merged[name].to_numpy()[first]).any():
            row = differs.argmax()
            raise DataError(
                f"Column {show(name)} must have one value for each {side}, but {side} {show(stacked.index[row])} has "
                f"{show(merged[name].iloc[first[row]])} in one partition and {show(values.iloc[row])} in another. If "
                "it varies within a ranking, list it in dyad_features=."
            )
    return merged


def _hash_keys(frame: pd.DataFrame, keys: Sequence[Hashable] | None) -> Array:
    """Hash by value, whatever type a partition stores it in."""
    columns = [frame.index.to_series()] if keys is None else [frame[key] for key in keys]
    normalized = [
        values.to_numpy(float, na_value=np.nan) + 0.0
        if pd.api.types.is_numeric_dtype(values)
        else (values.dt.as_unit("us") if values.dtype.kind in "mM" else values.astype(str)).array
        for values in map(_decode_categorical, columns)
    ]
    return pd.util.hash_pandas_object(pd.DataFrame(dict(enumerate(normalized))), index=False).to_numpy()


def _split_by_hash(
    keys: Sequence[Hashable] | None, fan_out: int, stride: int, frame: pd.DataFrame | None
) -> list[pd.DataFrame | None]:
    if frame is None:
        return [None] * fan_out
    digits = _hash_keys(frame, keys) // stride % fan_out
    return [frame[is_selected] if (is_selected := digits == digit).any() else None for digit in range(fan_out)]


def shuffle(parts: Sequence[Any], keys: Sequence[Hashable] | None) -> list[Any]:
    """Return delayed partitions, perhaps None, in which rows with equal keys are together. No keys means the index.

    Unlike Dask's own shuffle, this always gives the same rows in the same order, so a lost partition is made again
    exactly.
    """
    from dask import delayed

    stages = math.ceil(math.log(len(parts), _MAX_FAN_OUT) - 1e-9)
    fan_out = math.ceil(len(parts) ** (1 / max(stages, 1)) - 1e-9)
    parts = [*parts, *[None] * (fan_out**stages - len(parts))]
    for stride in (fan_out**stage for stage in range(stages)):
        pieces = [delayed(partial(_split_by_hash, keys, fan_out, stride), nout=fan_out)(part) for part in parts]
        digits = [index // stride % fan_out for index in range(len(parts))]
        parts = [
            delayed(stack_frames)([pieces[index + (source - digit) * stride][digit] for source in range(fan_out)])
            for index, digit in enumerate(digits)
        ]
    return parts
