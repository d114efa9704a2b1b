"""When each ranking was made: dates, or numbers in the user's own unit."""

import datetime
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from bayesdyad._typing import Array
from bayesdyad.data.source import Column, Source, as_names
from bayesdyad.errors import DataError, ModelError, require_between

# Microseconds reach far beyond the years 1678 to 2262, which is all that nanoseconds hold.
DATE_TYPE = "datetime64[us]"
_EPOCH = pd.Timestamp("1970-01-01").as_unit("us")
YEAR = pd.Timedelta(days=365.25).as_unit("us")
# Whole numbers in this range that all spell dates, as 20240131 does, are dates: as numbers their gaps would be wrong.
_COMPACT_DATES = (17000101, 22001231)
_DATE_FORMAT_HINT = 'In a file, give the pattern of the dates, such as date_format="%d/%m/%Y".'
_NOT_A_TIME = "a time must be a number, or a date such as 2024-01-31. Convert the column with pd.to_datetime"


def are_dates(times: pd.Index) -> bool:
    return isinstance(times, pd.DatetimeIndex)


def as_numbers(times: pd.Index) -> Array:
    """Return dates as years since 1970, and numbers as they are."""
    if are_dates(times):
        return ((times - _EPOCH) / YEAR).to_numpy(float)
    return times.to_numpy(float)


def from_numbers(numbers: Array, *, dates: bool) -> pd.Index:
    """Undo `as_numbers`, to the nearest second."""
    if not dates:
        return pd.Index(numbers, dtype=float)
    seconds = np.round(np.asarray(numbers) * YEAR.total_seconds()).astype(np.int64)
    return pd.DatetimeIndex(seconds.astype("datetime64[s]").astype(DATE_TYPE))


def as_words(times: pd.Index) -> list[str]:
    """Write times briefly: dates have no hour if all are at midnight."""
    if are_dates(times):
        return times.astype(str).tolist()
    return [f"{time:.12g}" for time in times]


def _parse_dates(values: Any, pattern: str | None) -> pd.DatetimeIndex:
    """Return dates in UTC with no zone, and NaT for what is not one."""
    dates = pd.DatetimeIndex(pd.to_datetime(values, format=pattern, utc=True, errors="coerce"))
    return dates.tz_localize(None).astype(DATE_TYPE).rename(None)


def _parse_text_dates(source: Source, values: pd.Series, codes: Array, text: pd.Index) -> pd.DatetimeIndex:
    """Read ISO dates, or those of any one pattern that leaves no doubt about which number is the day."""
    best_parse = _parse_dates(text, "ISO8601")
    if not best_parse.hasnans:
        return best_parse
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # pandas remarks on a guess that goes against `dayfirst`.
        patterns = {guess_datetime_format(text[0], dayfirst=is_first) for is_first in (False, True)}
    # Nobody writes the year, then the day, then the month.
    candidates = [
        _parse_dates(text, pattern)
        for pattern in patterns
        if pattern and not pattern.startswith(("%Y-%d", "%Y/%d", "%Y.%d"))
    ]
    complete = [dates for dates in candidates if not dates.hasnans]
    if not complete:
        best_parse = min([best_parse, *candidates], key=lambda dates: dates.isna().sum())
        source.refuse(best_parse.isna()[codes], values, _NOT_A_TIME, _DATE_FORMAT_HINT)
    source.refuse(
        (complete[0] != complete[-1])[codes],
        values,
        "the day could be the first number or the second. Convert the column with pd.to_datetime(..., dayfirst=)",
        _DATE_FORMAT_HINT,
    )
    return complete[0]


def _parse_numeric_times(source: Source, values: pd.Series, numbers: Array) -> pd.Index:
    source.refuse(~np.isfinite(numbers), values, "a time must be finite")
    first, last = _COMPACT_DATES
    if ((numbers >= first) & (numbers <= last) & (numbers % 1 == 0)).all():
        dates = _parse_dates(numbers.astype(np.int64).astype(str), "%Y%m%d")
        if not dates.hasnans:
            return dates
    return pd.Index(numbers, dtype=float)


def read_times(source: Source, column: Column) -> pd.Index:
    """Return a time for each row of the table: a DatetimeIndex, or an index of floats."""
    values = source.labels(column, "time")
    if isinstance(values.dtype, pd.PeriodDtype):
        values = values.dt.start_time
    if values.dtype.kind == "M":
        return _parse_dates(values, None)
    if values.dtype.kind == "m":
        return pd.Index((values / pd.Timedelta(days=1)).to_numpy(float))
    if values.dtype.kind in "iuf":
        return _parse_numeric_times(source, values, values.to_numpy(float))
    codes, distinct = pd.factorize(values)
    text = pd.Index([str(value).strip() for value in distinct], dtype=object)
    numbers = pd.to_numeric(text, errors="coerce").to_numpy(float)
    if np.isnan(numbers).mean() < 0.5:
        source.refuse(np.isnan(numbers)[codes], values, "the other times are numbers")
        return _parse_numeric_times(source, values, numbers[codes])
    return _parse_text_dates(source, values, codes, text)[codes]


def require_same_kind(times: pd.Index, *, dates: bool) -> None:
    """Refuse times that are not of the training data's kind."""
    if dates and not are_dates(times):
        raise DataError("The training times are dates, and these are numbers. Give dates, such as '2024-01-31'.")
    if are_dates(times) and not dates:
        raise DataError("The training times are numbers, and these are dates. Give numbers in the same unit.")


def given_times(values: Any, argument: str, *, dates: bool | None = None) -> pd.Index:
    """Read one time or several that a user passed, which must be `dates` or not if that is said."""
    listed = as_names(values)
    if not listed:
        raise DataError(f"{argument}= needs at least one time.")
    # Among dates, a year alone is its first day.
    listed = [str(value) if dates and isinstance(value, int | np.integer) else value for value in listed]
    are_years = dates and all(isinstance(value, str) and len(value) == 4 and value.isdigit() for value in listed)
    column = [f"{value}-01-01" for value in listed] if are_years else listed
    times = read_times(Source(pd.DataFrame({argument: column})), argument)
    if dates is not None:
        require_same_kind(times, dates=dates)
    return times


def given_duration(value: Any, argument: str, *, dates: bool) -> float:
    """Return a length of time in the unit of `as_numbers`. Among dates, a number is of years."""
    if dates and isinstance(value, str | datetime.timedelta | np.timedelta64):
        try:
            value = pd.Timedelta(value) / YEAR
        except ValueError as error:
            raise DataError(f"{argument}= must be a number of years, or a duration such as '90 days'.") from error
    require_between(argument, value, 0, float("inf"))
    return float(value)


def resolve_loo_unit(by: str | None, *, reads_time: bool) -> str:
    """Return what leave-one-out omits. A model that reads time has no default, as it would be scored with hindsight."""
    if by is None and reads_time:
        raise ModelError(
            "Leaving one out trains on later rankings, so it overstates how well a model with Drift forecasts. Use "
            'cross_validate, which splits by time (ForwardSplit). To evaluate interpolation, pass by="ranking".'
        )
    return "ranking" if by is None else by


def concatenate_times(parts: Sequence[pd.Index | None]) -> pd.Index | None:
    """Lay the times of several sets of rankings end to end."""
    present = [times for times in parts if times is not None]
    if not present:
        return None
    if len(present) < len(parts):
        raise DataError("Only some of the rankings to concatenate have times. Give time= to all of them, or to none.")
    if len({are_dates(times) for times in present}) > 1:
        raise DataError("The times are dates in some of the rankings to concatenate, and numbers in others.")
    return present[0].append(present[1:])
