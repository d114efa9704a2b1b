"""Parsing the ``scenarios=`` of a report, and stating them in words."""

from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from bayesdyad.api import Fit
from bayesdyad.data.features import is_categorical, is_table
from bayesdyad.data.outside_option import is_outside
from bayesdyad.data.source import as_frame, as_names
from bayesdyad.errors import DataError, ModelError, listing, show
from bayesdyad.market import scenarios as market_scenarios
from bayesdyad.reporting.document import SIGNIFICANT, join_words
from bayesdyad.reporting.study import Study
from bayesdyad.terms.base import SIDES
from bayesdyad.terms.derived import get_source_column, resolve_source

# A table of products, or the keyword arguments of `forecast_shares`.
type Scenario = pd.DataFrame | dict[str, Any]

_FORECAST_OPTIONS = frozenset({"changes", "add", "remove", "calibrate"})
_OPERATIONS = ("multiply", "add", "set")
_DEFAULT_NAME = "Scenario"


def _parse_scenario(name: Any, value: Any) -> Scenario:
    if isinstance(value, Mapping):
        return dict(value) if value.keys() <= _FORECAST_OPTIONS else {"changes": value}
    if is_table(value):
        return as_frame(value, "scenarios=")
    raise ModelError(
        f"The scenario {show(name)} must be a DataFrame of products or a dict of changes by feature, not {show(value)}."
    )


def _parse_change(row: pd.Series) -> Any:
    operations = row.reindex(list(_OPERATIONS)).dropna()
    if len(operations) != 1:
        raise DataError(f"Each row of scenarios= needs a value in exactly one of {listing(_OPERATIONS)}.")
    [(operation, value)] = operations.items()
    number = pd.to_numeric(value, errors="coerce")
    if operation == "set":
        return value
    if pd.isna(number):
        raise DataError(f"The column {show(operation)} of scenarios= takes numbers, not {show(value)}.")
    return pd.col(row["feature"]) * number if operation == "multiply" else pd.col(row["feature"]) + number


def _parse_rows(fit: Fit, rows: pd.DataFrame) -> Scenario:
    """Parse one scenario's rows of a table: each is a change if there is a column ``feature``, or else a product."""
    if "feature" not in rows:
        return rows.set_index("product") if "product" in rows else rows
    item_column = next((name for name in (fit.data.columns["item"], "item") if name in rows), None)
    changes: dict[str, Any] = {}
    for feature, feature_rows in rows.groupby("feature", sort=False):
        items = [None] * len(feature_rows) if item_column is None else feature_rows[item_column].tolist()
        if len(items) > 1 and (pd.isna(items).any() or len(set(items)) < len(items)):
            raise DataError(f"One scenario in scenarios= changes {show(feature)} more than once for the same item.")
        values = [_parse_change(row) for _, row in feature_rows.iterrows()]
        changes[str(feature)] = values[0] if pd.isna(items[0]) else dict(zip(items, values, strict=True))
    return {"changes": changes}


def _is_single_forecast(fit: Fit, scenarios: Mapping[Any, Any]) -> bool:
    """Whether the keys are features or options, and not the names of scenarios."""
    reserved = _FORECAST_OPTIONS.union(*(fit.posterior.inputs.features[side] for side in SIDES))
    if scenarios.keys() <= _FORECAST_OPTIONS:
        return True
    is_nested = any(
        is_table(value) or (isinstance(value, Mapping) and value.keys() & reserved) for value in scenarios.values()
    )
    return scenarios.keys() <= reserved and not is_nested


def parse_scenarios(fit: Fit, scenarios: Any) -> dict[str, Scenario]:
    """Return the scenarios by name, in the given order."""
    if scenarios is None:
        return {}
    if is_table(scenarios):
        table = as_frame(scenarios, "scenarios=")
        if "scenario" not in table:
            return {_DEFAULT_NAME: _parse_rows(fit, table)}
        if table["scenario"].isna().any():
            raise DataError("The column 'scenario' of scenarios= has a missing value.")
        groups = table.groupby("scenario", sort=False, observed=True)
        return {str(name): _parse_rows(fit, rows.drop(columns="scenario")) for name, rows in groups}
    if isinstance(scenarios, list | tuple):
        scenarios = {f"{_DEFAULT_NAME} {number}": value for number, value in enumerate(scenarios, start=1)}
    if not isinstance(scenarios, Mapping):
        raise ModelError(f"scenarios= takes a dict of scenarios by name, a list or a DataFrame, not {show(scenarios)}.")
    if scenarios and _is_single_forecast(fit, scenarios):
        scenarios = {_DEFAULT_NAME: scenarios}
    return {str(name): _parse_scenario(name, value) for name, value in scenarios.items()}


def describe_value(study: Study, name: Any, value: Any) -> str:
    words = study.words
    if study.is_indicator(name):
        return f"{'' if value else 'no '}{words.get_label(name)}"
    return f"{words.get_label(name)} {words.append_unit(words.get_label(value), name)}"


def _describe_products(study: Study, products: pd.DataFrame, baseline: pd.DataFrame | None = None) -> Iterator[str]:
    """State each product's attributes, apart from those that it has in `baseline` too."""
    names = [name for name in study.attributes if name in products]
    for (product, row), label in zip(products[names].iterrows(), study.get_item_labels(products.index), strict=True):
        if baseline is not None and product in baseline.index:
            row = row[row != baseline.loc[product].reindex(names)]
        if values := [describe_value(study, name, value) for name, value in row.dropna().items()]:
            yield f"{label} has {join_words(values, len(values))}"
    if baseline is not None and len(removed := baseline.index.difference(products.index)):
        yield f"without {join_words(study.get_item_labels(removed))}"


def _describe_changes(study: Study, changes: Mapping[str, Any], add: Any) -> Iterator[str]:
    """State what the changes do to the training sets, as an expression or a function means nothing to a reader."""
    fit, words = study.fit, study.words
    copies = add if isinstance(add, Mapping) else None
    before = market_scenarios.Scenario.from_sample(fit, fit.data).apply(fit, fit.data, None, copies, None)
    after = before.apply(fit, fit.data, changes, None, None)
    for name, change in changes.items():
        source = resolve_source(before.sets, name)
        old, new = (get_source_column(scenario.sets, source) for scenario in (before, after))
        items = list(change.keys()) if isinstance(change, Mapping | pd.Series) else [None]
        for item in items:
            rows = ~is_outside(before.sets) if item is None else before.codes == before.locate_items([item])
            subject = words.get_label(name) + ("" if item is None else f" of {study.get_item_labels([item])[0]}")
            if is_categorical(new):
                yield f"{subject} becomes {join_words(words.get_labels(new.iloc[rows].dropna().unique()))}"
                continue
            start, end = (SIGNIFICANT.format(values.iloc[rows].mean()) for values in (old, new))
            yield f"the average {subject} goes from {start} to {words.append_unit(end, name)}"


def _describe_forecast(study: Study, scenario: Mapping[str, Any]) -> Iterator[str]:
    add = scenario.get("add")
    if isinstance(add, Mapping):
        for name, original in add.items():
            yield "{} is added as a copy of {}".format(*study.get_item_labels([name, original]))
    elif add is not None:
        yield from (f"newly added, {text}" for text in _describe_products(study, as_frame(add, "add=")))
    yield from _describe_changes(study, scenario.get("changes") or {}, add)
    if removed := as_names(scenario.get("remove")):
        yield f"without {join_words(study.get_item_labels(removed))}"


def describe_scenarios(study: Study, scenarios: Mapping[str, Scenario]) -> list[str]:
    """Return each scenario's definition. A market of products is stated by its differences from the first."""
    sentences = []
    baseline = None
    for name, scenario in scenarios.items():
        if isinstance(scenario, dict):
            clauses = list(_describe_forecast(study, scenario))
        else:
            clauses = list(_describe_products(study, scenario, baseline))
            clauses += ["otherwise as in the first market"] * (baseline is not None)
            baseline = scenario if baseline is None else baseline
        sentences += [f"“{name}”: {'; '.join(clauses)}."] * bool(clauses)
    return sentences
