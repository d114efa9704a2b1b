"""Writers for long CSV and PrefLib. What they write, `read` reads back with no options."""

import datetime
import os
import re
import zipfile
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from xopen import xopen

from bayesdyad._files import replacing
from bayesdyad.data.conventions import (
    CATEGORY_MARK,
    FORMULA_START,
    MARGIN_HEADER,
    PREFLIB_SUFFIXES,
    TIME_HEADER,
    UNRANKED_KEY,
    WEIGHT_HEADER,
)
from bayesdyad.data.features import is_categorical
from bayesdyad.data.near_duplicates import find_near_duplicates
from bayesdyad.data.orderings import Unordered
from bayesdyad.data.outcomes import build_long_columns
from bayesdyad.data.outside_option import get_outside_option, is_outside
from bayesdyad.errors import DataError, show, warn
from bayesdyad.kernels import layout

if TYPE_CHECKING:
    from bayesdyad.data.rankings import Rankings


_COMPRESSIONS = {".gz": "gz", ".gzip": "gz", ".bz2": "bz2", ".xz": "xz", ".zst": "zst"}
# Other programs, and `read`, would take these for the format that they name.
_OTHER_FORMATS = (".xlsx", ".xlsm", ".xls", ".ods", ".parquet", ".json", ".jsonl", ".ndjson", ".dta", ".sav", ".blt")


def _get_format_suffix(path: Path) -> str:
    """Return ".csv" for "votes.CSV.gz"."""
    is_compressed = path.suffix.lower() in (*_COMPRESSIONS, ".zip")
    return (path.with_suffix("") if is_compressed else path).suffix.lower()


def _write_text(text: str, path: Path) -> None:
    """Write UTF-8 text, compressed as the suffix says."""
    suffix = path.suffix.lower()
    with replacing(path) as temporary:
        if suffix == ".zip":
            with zipfile.ZipFile(temporary, "w", zipfile.ZIP_DEFLATED) as archive:
                archive.writestr(path.stem, text)
        elif suffix in _COMPRESSIONS:
            with xopen(temporary, "wb", threads=0, format=_COMPRESSIONS[suffix]) as stream:
                stream.write(text.encode())
        else:
            temporary.write_bytes(text.encode())


def require_text_path(path: str | os.PathLike[str], unsupported: tuple[str, ...] = PREFLIB_SUFFIXES) -> None:
    """Refuse a file name whose suffix promises a format that is not written."""
    if (suffix := _get_format_suffix(Path(path))) in (*_OTHER_FORMATS, *unsupported):
        raise DataError(
            f"Cannot write {os.fspath(path)}: the content would not be in {suffix} format. Change the suffix."
        )


def write_table(table: pd.DataFrame, path: str | os.PathLike[str]) -> None:
    """Write delimited text without the index. The suffix selects the delimiter and the compression."""
    require_text_path(path)
    delimiter = "\t" if _get_format_suffix(Path(path)) in (".tsv", ".tab") else ","
    _write_text(table.to_csv(index=False, sep=delimiter, lineterminator="\n"), Path(path))


def _format_labels(labels: Any, what: str, forbidden: str = "\r\0") -> list[str]:
    """Return labels as text that will read back the same."""
    names = [str(label) for label in labels]
    for name in names:
        if name != name.strip() or any(character in name for character in forbidden):
            raise DataError(f"The {what} {show(name)} has an outer space or a line break, which a file would lose.")
    if len(set(names)) < len(names):
        raise DataError(f"Two {what}s are both written {show(pd.Index(names)[pd.Index(names).duplicated()][0])}.")
    return names


def as_inert_text(values: Any, what: str) -> Any:
    """Put an apostrophe before any name that a spreadsheet would run as a formula."""
    if pd.api.types.is_integer_dtype(values):
        return values
    codes, labels = pd.factorize(values)
    names = [f"'{name}" if re.match(FORMULA_START, name) else name for name in _format_labels(labels, what)]
    return np.array([*names, ""], object)[codes]


def _prefix_columns(side: str, frame: pd.DataFrame) -> dict[str, Any]:
    columns = {}
    for name, values in frame.items():
        if " ".join(str(name).split()) != name:
            raise DataError(f"The {side} column {show(name)} has spaces that a file's header would lose. Rename it.")
        is_text = side == "group" or is_categorical(values)
        mark = CATEGORY_MARK if is_text and side != "group" else ""
        columns[f"{side}:{name}{mark}"] = as_inert_text(values.array, "label") if is_text else values.to_numpy()
    return columns


def write_csv(data: Rankings, path: str | os.PathLike[str]) -> None:
    long = data.to_long()
    roles = [role for role in ("ranking", "context", "item", "rank", "unordered", "weight") if role in long.columns]
    columns = {
        r: as_inert_text(long[r].array, r) if r in ("ranking", "context", "item") else long[r].array for r in roles
    }
    for header, values in ((TIME_HEADER, data.times), (MARGIN_HEADER, data.margins)):
        if values is not None:
            columns[header] = values[layout.owners(data.offsets)]
    table = pd.DataFrame(
        columns
        | _prefix_columns("group", data.groups.iloc[layout.owners(data.offsets)])
        | _prefix_columns("context", data.context_features.iloc[data.context_codes])
        | _prefix_columns("item", data.item_features.iloc[data.item_codes])
        | _prefix_columns("dyad", data.dyad_features.assign(**build_long_columns(data)))
    )
    outside = get_outside_option(data.columns)
    if outside is not None and is_outside(data).any():
        # Reading makes the indicator again.
        table = table.drop(columns=f"{outside.side}:{outside.role}", errors="ignore")
        table["declares"] = np.where(is_outside(data), outside.role, "")
    if len(unused := data.item_features[np.bincount(data.item_codes, minlength=len(data.items)) == 0]):
        declared = {"item": as_inert_text(unused.index, "item"), **_prefix_columns("item", unused), "declares": "item"}
        rows = pd.DataFrame(declared).filter([*table.columns.drop("declares", errors="ignore"), "declares"])
        table = pd.concat([table.astype(object), rows.astype(object)])
    if "declares" not in table and len(find_near_duplicates(data.items)):
        table["declares"] = ""  # With this column every item is declared, so "1" and "1.0" stay distinct.
    if (data.weights % 1).any():
        table = table.rename(columns={"weight": WEIGHT_HEADER})
    write_table(table, path)


def _build_preflib_orders(data: Rankings) -> tuple[list[list[Any]], str | None]:
    """Return the orders without their unranked rest, and what a missing item then means."""
    if data.context_varies or layout.has_inner_unordered(data.offsets, data.links).any():
        raise DataError("PrefLib cannot hold unordered groups above other items, or varying contexts. Use to_csv.")
    if (data.weights % 1 != 0).any():
        raise DataError("PrefLib holds whole-number counts, and these weights are not. Use to_csv.")
    if data.outcomes is not None:
        raise DataError('PrefLib cannot hold soft labels or "both_bad". Use to_csv.')
    orders = data.to_orderings()
    has_rest, has_subsets = (data.links == layout.UNORDERED).any(), (np.diff(data.offsets) < len(data.items)).any()
    if has_rest and has_subsets:
        raise DataError("In PrefLib a missing item cannot mean both unranked and not on offer. Use to_csv.")
    listed = [order[:-1] if isinstance(order[-1], Unordered) else order for order in orders]
    return listed, "below" if has_rest else "omit" if has_subsets else None


def write_preflib(data: Rankings, path: str | os.PathLike[str]) -> None:
    orders, unranked = _build_preflib_orders(data)
    data_type = ("to" if (data.links == layout.TIED).any() else "so") + ("i" if unranked else "c")
    require_text_path(path, (".csv", ".tsv"))
    if (suffix := _get_format_suffix(Path(path))) in PREFLIB_SUFFIXES:
        if (data_type[0], suffix[1]) == ("t", "s") or (data_type[2], suffix[3]) == ("i", "c"):
            raise DataError(f"These rankings need a .{data_type} file, and not {suffix}.")
        data_type = suffix[1:]
    if any(
        len(table.columns) for table in (data.groups, data.context_features, data.item_features, data.dyad_features)
    ):
        warn("PrefLib holds no features or groups, so the file has only the orders. to_csv keeps everything.")
    numbers = {item: number for number, item in enumerate(data.items, start=1)}

    def format_group(group: Any) -> str:
        return (
            "{" + ",".join(map(str, sorted(numbers[i] for i in group))) + "}"
            if isinstance(group, set)
            else str(numbers[group])
        )

    counts: Counter[str] = Counter()
    for order, weight in zip(orders, data.weights, strict=True):
        counts[",".join(map(format_group, order))] += int(weight)
    if "" in counts:
        warn(f"PrefLib has no empty orders, so {counts.pop(''):,} voter(s) who ranked nothing are left out.")
    today = datetime.date.today().isoformat()
    header = {
        "FILE NAME": " ".join(Path(path).name.split()),
        "TITLE": " ".join(Path(path).stem.split()),
        "DESCRIPTION": "",
        "DATA TYPE": data_type,
        "MODIFICATION TYPE": "original",
        "RELATES TO": "",
        "RELATED FILES": "",
        "PUBLICATION DATE": today,
        "MODIFICATION DATE": today,
        **({UNRANKED_KEY: unranked} if unranked else {}),
        "NUMBER ALTERNATIVES": len(numbers),
        "NUMBER VOTERS": counts.total(),
        "NUMBER UNIQUE ORDERS": len(counts),
        **{
            f"ALTERNATIVE NAME {n}": name
            for n, name in enumerate(_format_labels(data.items, "item", "\n\r\0"), start=1)
        },
    }
    lines = [f"# {key}: {value}" for key, value in header.items()]
    lines += [f"{count}: {order}" for order, count in counts.items()]
    _write_text("\n".join(lines) + "\n", Path(path))
