"""DyraLib's files: ``.dr``, with a ranking of ``context:item`` dyads on each line, or ``.dya`` with ``.dra``."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from bayesdyad.data.rankings import Rankings
from bayesdyad.errors import DataError, show
from bayesdyad.io.notes import note

SUFFIXES = (".dr", ".dya", ".dra")


def _iterate_fields(text: str) -> Iterator[tuple[int, list[str]]]:
    for line, content in enumerate(text.split("\n"), start=1):
        if content.strip() and not content.lstrip().startswith("#"):
            yield line, [field.strip() for field in content.strip().removesuffix(",").split(",")]


def _parse_dyad_table(text: str) -> dict[str, list[str]]:
    dyads: dict[str, list[str]] = {}
    for line, (name, *dyad) in _iterate_fields(text):
        if len(dyad) != 2 or name in dyads:
            raise DataError(f"Line {line} of the .dya file must be 'dyad id, context id, item id', with a new dyad id.")
        dyads[name] = dyad
    return dyads


def _add_id_prefix(table: Any, prefix: str, ids: pd.Series) -> Any:
    """Match the feature row ``3`` to the id ``x3``."""
    if not isinstance(table, pd.DataFrame):
        return table
    table = table.rename(index=str)
    return table if ids.isin(table.index).any() else table.rename(index=lambda name: prefix + name)


def read_dyralib(rankings: str, dyad_table: str | None, options: dict[str, Any]) -> Rankings:
    dyads, records = None if dyad_table is None else _parse_dyad_table(dyad_table), []
    for ranking, (line, fields) in enumerate(_iterate_fields(rankings)):
        for position, field in enumerate(fields, start=1):
            dyad = [part.strip() for part in field.split(":")] if dyads is None else dyads.get(field, [])
            if len(dyad) != 2 or not all(dyad):
                expected = "a dyad such as x1:y3" if dyads is None else "a dyad id from the .dya file"
                raise DataError(f"Line {line} has {show(field)}, which is not {expected}.")
            records.append((line, ranking, *dyad, position))
    table = pd.DataFrame(records, columns=["line", "ranking", "context", "item", "rank"]).set_index("line")
    note("Read as DyraLib rankings of dyads.")
    return Rankings.from_long(
        table,
        context="context",
        items=options.pop("items", None),
        context_features=_add_id_prefix(options.pop("context_features", None), "x", table["context"]),
        item_features=_add_id_prefix(options.pop("item_features", None), "y", table["item"]),
    )
