"""All of a study's tables together, and writing them to CSV or Excel."""

import contextlib
import io
import os
import re
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from itertools import zip_longest
from pathlib import Path
from typing import Any

import pandas as pd

from bayesdyad._files import naming, replacing
from bayesdyad.api import Fit, MixtureFit
from bayesdyad.data.conventions import FORMULA_START
from bayesdyad.data.outside_option import ANCHOR
from bayesdyad.errors import DataError, LimitError, MissingFileError, ModelError, show
from bayesdyad.market.products import attributes
from bayesdyad.market.respondents import People, id_names
from bayesdyad.posterior.term_posterior import TermPosterior
from bayesdyad.priors.blocks import ITEM
from bayesdyad.survey.attributes import importance, part_worths
from bayesdyad.survey.maxdiff import maxdiff_scores
from bayesdyad.survey.quality import respondent_fit
from bayesdyad.survey.random_effects import individuals, population

# The keys that `tables` may return, without their numbers.
TABLE_NAMES = (
    *("summary", "population", "individuals", "memberships", "part_worths", "importance"),
    *("maxdiff_scores", "anchored_scores", "respondent_fit"),
)
# What both a worksheet and a file may be called. Excel allows 31 characters.
_TABLE_NAME = r"\w[\w .-]{0,30}"
_MAX_EXCEL_ROWS = 2**20
# In characters. A date needs the minimum.
_MIN_COLUMN_WIDTH, _MAX_HEADING_WIDTH, _MAX_COLUMN_WIDTH = 10, 20, 90


def _list_varying_terms(fit: Fit) -> list[str]:
    if not isinstance(fit.posterior, TermPosterior):
        return []
    return [population.component.stem for population in fit.posterior.populations() if not population.left_out]


def tables(fit: Fit, *, ci_prob: float | None = None) -> dict[str, pd.DataFrame]:
    """Return every table that applies to a fit, with default options, by name.

    Parameters
    ----------
    fit : Fit
    ci_prob : float, optional
        As for `Fit.summary`.

    Returns
    -------
    dict of DataFrame
        ``summary``; with `Varying`, ``population`` and ``individuals``; for latent classes, ``memberships``; for
        products with features, ``part_worths`` and ``importance``, and otherwise ``maxdiff_scores`` and perhaps
        ``anchored_scores``; and if people gave several answers, ``respondent_fit``. The tables of several `Varying`
        terms are numbered in order.

    Examples
    --------
    >>> import bayesdyad as bd
    >>> fit = bd.Model(bd.datasets.load_travel_mode(), bd.Items() + bd.Linear()).fit("laplace", random_seed=0)
    >>> list(bd.survey.tables(fit))
    ['summary', 'part_worths', 'importance']
    """
    respondents = People.of(fit)
    results = {"summary": fit.summary(ci_prob=ci_prob)}
    terms = _list_varying_terms(fit)
    for number, name in enumerate(terms, start=1):
        suffix = f"_{number}" * (len(terms) > 1)
        results[f"population{suffix}"] = population(fit, name, ci_prob=ci_prob)
        results[f"individuals{suffix}"] = individuals(fit, name, ci_prob=ci_prob)
    if isinstance(fit, MixtureFit):
        results["memberships"] = fit.memberships()
    if attributes(fit):
        results["part_worths"] = part_worths(fit, ci_prob=ci_prob)
        results["importance"] = importance(fit, ci_prob=ci_prob)
    elif ITEM in fit.posterior.inputs.id_kinds:
        results["maxdiff_scores"] = maxdiff_scores(fit, ci_prob=ci_prob)
        if ANCHOR in fit.data.columns:
            results["anchored_scores"] = maxdiff_scores(fit, anchored=True, ci_prob=ci_prob)
    has_no_population = fit.plug_in and bool(id_names(fit.posterior))
    if len(respondents.ids) < len(fit.data) and not has_no_population:
        results["respondent_fit"] = respondent_fit(fit, ci_prob=ci_prob)
    return results


def _flatten_table(table: pd.DataFrame) -> pd.DataFrame:
    """Move the labels into columns, and say what the intervals are."""
    is_numbered = isinstance(table.index, pd.RangeIndex) and table.index.name is None
    if table.index.names == [None] and not is_numbered:
        table = table.rename_axis("name")
    flat = table.set_axis(table.columns.to_flat_index(), axis=1).reset_index(drop=is_numbered, allow_duplicates=True)
    if "ci_prob" in table.attrs and "lower" in table.columns:
        flat["ci_prob"] = table.attrs["ci_prob"]
    return flat


def _escape_formula(value: Any) -> Any:
    """Put an apostrophe before text that a spreadsheet would run. Numbers, negative ones too, stay numbers."""
    if isinstance(value, str) and re.match(rf"\s*{FORMULA_START}", value):
        return f"'{value}"
    return value


def _as_csv(table: pd.DataFrame) -> bytes:
    table = _flatten_table(table)
    for position, dtype in enumerate(table.dtypes):
        if not pd.api.types.is_numeric_dtype(dtype):
            table.isetitem(position, table.iloc[:, position].astype(object).map(_escape_formula))
    # Excel takes a file without the byte order mark for a legacy code page.
    return table.rename(columns=_escape_formula).to_csv(index=False, lineterminator="\r\n").encode("utf-8-sig")


def _write_csv(by_path: Mapping[Path, pd.DataFrame]) -> None:
    """Replace no file until all are written, so a directory never mixes the results of two fits."""
    with contextlib.ExitStack() as pending:
        for path, table in by_path.items():
            pending.enter_context(replacing(path)).write_bytes(_as_csv(table))


def _write_directory(named: Mapping[str, pd.DataFrame], output_directory: Path) -> None:
    is_new = not output_directory.exists()
    output_directory.mkdir(exist_ok=True)
    try:
        _write_csv({output_directory / f"{name}.csv": table for name, table in named.items()})
    finally:
        if is_new and not any(output_directory.iterdir()):
            output_directory.rmdir()


def _format_sheet(sheet: Any, number_formats: Sequence[str | None]) -> None:
    """Fit the columns' widths to their text, wrap longer text, and apply each column's number format."""
    from openpyxl.styles import Alignment, Font

    wrapped, bold = Alignment(wrap_text=True, vertical="top"), Font(bold=True)
    for (heading, *cells), number_format in zip_longest(sheet.iter_cols(), number_formats):
        heading.font, heading.alignment = bold, wrapped
        text_width = max((len(cell.value) for cell in cells if isinstance(cell.value, str)), default=0)
        width = max(text_width, min(len(str(heading.value)), _MAX_HEADING_WIDTH), _MIN_COLUMN_WIDTH)
        sheet.column_dimensions[heading.column_letter].width = min(width, _MAX_COLUMN_WIDTH) + 2
        for cell in cells:
            if number_format:
                cell.number_format = number_format
            elif text_width > _MAX_COLUMN_WIDTH:
                cell.alignment = wrapped


def _write_excel(named: Mapping[str, pd.DataFrame], path: Path) -> None:
    from openpyxl.utils.exceptions import IllegalCharacterError

    for name, table in named.items():
        if len(table) >= _MAX_EXCEL_ROWS:
            raise LimitError(f"The table {show(name)} has {len(table):,} rows, too many for Excel. Write CSV files.")
    # A zip file that fails on the disk complains again when it is collected.
    workbook = io.BytesIO()
    with naming(path), pd.ExcelWriter(workbook, engine="openpyxl") as writer:
        for name, table in named.items():
            try:
                _flatten_table(table).to_excel(writer, sheet_name=name, index=False, freeze_panes=(1, 0))
            except IllegalCharacterError as error:
                raise DataError(f"A label in {show(name)} has a control character. Write CSV files.") from error
            for row in writer.sheets[name].iter_rows():
                for cell in row:
                    # openpyxl takes text that starts with = for a formula, and "#N/A" for an error.
                    if cell.data_type in ("f", "e"):
                        cell.data_type = "s"
                        cell.quotePrefix = True
            _format_sheet(writer.sheets[name], table.attrs.get("number_formats", ()))
    with replacing(path) as temporary:
        temporary.write_bytes(workbook.getvalue())


def require_destination(path: str | os.PathLike[str], *, several: bool) -> Path:
    """Refuse, before any work is done, a path that tables cannot be written to."""
    target = Path(path).expanduser()
    suffix = target.suffix.lower()
    if not target.parent.is_dir():
        raise MissingFileError(f"Cannot write {target}: there is no folder {target.parent}.")
    if suffix == ".xlsx" and find_spec("openpyxl") is None:
        raise DataError('Writing Excel files needs openpyxl: pip install "bayesdyad[excel]".')
    if suffix == ".csv" and several:
        raise DataError(f"{target.name} could hold only one table. Name a folder for CSV files, or an .xlsx file.")
    if suffix not in (".xlsx", ".csv") and not target.is_dir() and (suffix or target.exists()):
        raise DataError(f"Cannot write tables to {target.name}. Name an .xlsx file, a .csv file or a folder.")
    return target


def _resolve_tables(results: Any) -> Mapping[str, pd.DataFrame]:
    if isinstance(results, Fit):
        return tables(results)
    if isinstance(results, pd.DataFrame):
        return {"results": results}
    if not isinstance(results, Mapping) or not results:
        raise ModelError(f"Pass a Fit, a DataFrame, or a dict of DataFrames by name, not {show(results)}.")
    for name, table in results.items():
        if not isinstance(table, pd.DataFrame):
            raise ModelError(f"The table {show(name)} is a {type(table).__name__}, and not a DataFrame.")
        if not isinstance(name, str) or not re.fullmatch(_TABLE_NAME, name):
            raise DataError(f"{show(name)} cannot name a sheet or a file. Use up to 31 letters, digits and spaces.")
    if len({name.casefold() for name in results}) < len(results):
        raise DataError("Two tables have names that differ only in case, so one would overwrite the other.")
    return results


def export(results: Fit | pd.DataFrame | Mapping[str, pd.DataFrame], path: str | os.PathLike[str]) -> None:
    """Write tables to an Excel workbook, or to CSV files. Each file is written whole or not at all.

    Text stays text. In a workbook it is stored as such, and in a CSV file a label that a spreadsheet would run as a
    formula gets an apostrophe in front. A table with intervals gains a column ``ci_prob``.

    Parameters
    ----------
    results : Fit, DataFrame or dict of DataFrame
        A fit stands for its `tables`. To add the market's results, pass ``tables(fit) | {"shares": ...}``.
    path : str or path
        An ``.xlsx`` file, which gets a sheet for each table and needs the extra ``excel``; a folder, which gets a CSV
        file for each; or for one table a ``.csv`` file.

    Examples
    --------
    >>> import bayesdyad as bd
    >>> fit = bd.Model(bd.datasets.load_travel_mode(), bd.Items() + bd.Linear()).fit("laplace", random_seed=0)
    >>> bd.survey.export(fit, "results")
    >>> import os
    >>> sorted(os.listdir("results"))
    ['importance.csv', 'part_worths.csv', 'summary.csv']
    """
    several = isinstance(results, Fit) or (isinstance(results, Mapping) and len(results) > 1)
    target = require_destination(path, several=several)
    named = _resolve_tables(results)
    if target.suffix.lower() == ".xlsx":
        _write_excel(named, target)
    elif target.suffix.lower() == ".csv":
        [table] = named.values()
        _write_csv({target: table})
    else:
        _write_directory(named, target)
