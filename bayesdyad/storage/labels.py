"""Ids and categories that are not JSON's own numbers and text: dates, intervals, UUIDs and the like."""

import datetime
import decimal
import fractions
import pathlib
import uuid
import zoneinfo
from collections.abc import Callable
from typing import Any, NamedTuple

import pandas as pd


class Kind(NamedTuple):
    """A type, and how its values become plainer ones and come back."""

    types: Any
    parts: Callable[[Any], Any]
    build: Callable[[Any], Any]


def _encode_timestamp(timestamp: datetime.datetime) -> str | list[str]:
    """An offset alone would forget daylight saving, so a zone's name is kept if it has one."""
    zone = getattr(timestamp.tzinfo, "key", None) or getattr(timestamp.tzinfo, "zone", None)
    return timestamp.isoformat() if zone is None else [timestamp.isoformat(), zone]


def _decode_timestamp(parts: str | list[str]) -> pd.Timestamp:
    if isinstance(parts, str):
        return pd.Timestamp(parts)
    text, zone = parts
    return pd.Timestamp(text).tz_convert(zoneinfo.ZoneInfo(zone))


# The tags are part of the format. The first that fits is used, so a subclass comes before its base.
KINDS = {
    "timestamp": Kind(datetime.datetime, _encode_timestamp, _decode_timestamp),
    "date": Kind(datetime.date, datetime.date.isoformat, datetime.date.fromisoformat),
    "time": Kind(datetime.time, datetime.time.isoformat, datetime.time.fromisoformat),
    "duration": Kind(datetime.timedelta, lambda span: str(pd.Timedelta(span)), pd.Timedelta),
    "period": Kind(
        pd.Period,
        lambda period: [period.ordinal, period.freqstr],
        lambda parts: pd.Period(ordinal=parts[0], freq=parts[1]),
    ),
    "interval": Kind(pd.Interval, lambda span: [span.left, span.right, span.closed], lambda parts: pd.Interval(*parts)),
    "uuid": Kind(uuid.UUID, str, uuid.UUID),
    "decimal": Kind(decimal.Decimal, str, decimal.Decimal),
    "fraction": Kind(
        fractions.Fraction, lambda ratio: list(ratio.as_integer_ratio()), lambda parts: fractions.Fraction(*parts)
    ),
    "complex": Kind(complex, str, complex),
    "bytes": Kind(bytes, bytes.hex, bytes.fromhex),
    "path": Kind(pathlib.PurePath, str, pathlib.Path),
    "frozenset": Kind(frozenset, lambda members: sorted(members, key=str), frozenset),
    "set": Kind(set, lambda members: sorted(members, key=str), set),
    "missing": Kind(type(pd.NA), lambda _: None, lambda _: pd.NA),
}


def get_tag(value: object) -> str | None:
    return next((tag for tag, kind in KINDS.items() if isinstance(value, kind.types)), None)
