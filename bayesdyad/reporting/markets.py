"""The sections on shares, willingness to pay, elasticities and scenarios."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesdyad import market
from bayesdyad._typing import Array
from bayesdyad.errors import holding_warnings
from bayesdyad.interpret.weights import compute_population_weights
from bayesdyad.kernels import layout
from bayesdyad.market.target_population import DRAWS
from bayesdyad.priors.blocks import ITEM
from bayesdyad.reporting.document import (
    CI_PROB,
    MAX_HEADLINE_COUNT,
    PERCENT,
    POINTS,
    SIGNED,
    SIGNIFICANT,
    Column,
    Section,
    Table,
    capitalize,
    join_words,
)
from bayesdyad.reporting.preferences import build_segment_table, label_slope
from bayesdyad.reporting.scenarios import Scenario, describe_scenarios, parse_scenarios
from bayesdyad.reporting.study import Study

# A forecast predicts every training entry at each draw. This many predictions take about 0.1 s.
_FORECAST_PREDICTION_COUNT = 2_000_000
# With this many draws, the Monte Carlo error of a mean is a tenth of the posterior sd.
_MIN_FORECAST_DRAWS = 100
_MAX_ELASTICITY_ITEMS = 8
_PER_UNIT, _PER_INDICATOR, _PER_LEVEL = "one more {unit}", "yes, against no", "against the average"


def _get_forecast_options(study: Study) -> dict[str, Any]:
    draw_count = np.clip(_FORECAST_PREDICTION_COUNT // len(study.fit.data.links), _MIN_FORECAST_DRAWS, DRAWS)
    return {"draws": int(draw_count), "ci_prob": CI_PROB}


def compute_observed_shares(study: Study) -> pd.DataFrame:
    """Return by item the weighted fractions of rankings in which it is ``first``, and ``available``."""
    data = study.fit.data
    weights = compute_population_weights(study.fit.posterior, data)
    owners = layout.owners(data.offsets)
    is_first = layout.ranks_of(data.offsets, data.links) == 1
    entries = pd.DataFrame({"first": is_first / np.bincount(owners, is_first)[owners], "available": 1.0})
    return entries.mul(weights[owners] / weights.sum(), axis=0).groupby(data.items[data.item_codes]).sum()


def build_share_section(study: Study) -> Section:
    words = study.words
    observed = compute_observed_shares(study).sort_values("first", ascending=False, kind="stable")
    labels = study.get_item_labels(observed.index)
    shares = Column("Observed share", observed["first"], PERCENT, chart="bar")
    predicted = market.forecast_shares(study.fit, **_get_forecast_options(study)).reindex(observed.index)
    columns = [Column(capitalize(words.item), labels), shares, Column.from_summary("Model's share", predicted, PERCENT)]
    if (observed["available"] < 1 - 1e-9).any():
        columns.append(Column("Available in", observed["available"], PERCENT, is_secondary=True))
    choices = "choices" if study.has_single_choices else "first choices"
    text = f"The share of {choices} that went to each {words.item}, beside the model's share for the same situations."
    listed = join_words((f"{label} {shares.format_value(row)}" for row, label in enumerate(labels)), 5)
    return Section("Shares", text, Table("shares", columns), headlines=[f"The shares of {choices} are {listed}."])


def build_segment_share_section(study: Study, name: str) -> Section:
    words = study.words
    shares = market.forecast_shares(study.fit, by=name, **_get_forecast_options(study))
    table = build_segment_table(
        study, name, shares, PERCENT, lambda items: [Column(capitalize(words.item), study.get_item_labels(items))]
    )
    label = words.get_label(name)
    return Section(f"Shares by {label}", f"The model's shares for each value of {label}.", table)


class _Basis(NamedTuple):
    """What a row of `willingness_to_pay` is the value of."""

    template: str
    unit: str = ""


def _find_basis(study: Study, label: Any) -> _Basis:
    name = next((name for name in study.attributes if label == name or str(label).startswith(f"{name}:")), None)
    if name is None:
        return _Basis(_PER_LEVEL)
    if study.is_indicator(name):
        return _Basis(_PER_INDICATOR)
    return _Basis(_PER_UNIT, study.words.get_singular_unit(name))


def _describe_willingness(study: Study, labels: list[str], bases: list[_Basis], values: Array) -> str:
    """State the values of the quantities and the yes-or-no attributes, and that of the best level of any other."""
    words = study.words
    statements = []
    is_level = np.array([basis.template == _PER_LEVEL for basis in bases])
    best_level = np.where(is_level, values, -np.inf).argmax()
    for row, (label, basis, value) in enumerate(zip(labels, bases, values, strict=True)):
        amount = words.append_unit(SIGNIFICANT.format(abs(value)), study.price)
        if basis.template == _PER_UNIT:
            statements.append(f"{amount} for one {basis.unit} {'more' if value > 0 else 'less'} of {label}")
            if basis.unit == "minute" and value < 0:
                hourly = words.append_unit(SIGNIFICANT.format(-60 * value), study.price)
                statements[-1] += f" (a value of time of {hourly} an hour)"
        elif basis.template == _PER_INDICATOR:
            statements.append(f"{amount} {'for' if value > 0 else 'to avoid'} {label}")
        elif row == best_level and value > 0 and (study.type == "conjoint" or is_level.all()):
            statements.append(f"{amount} above the average for {label}")
    sentence = f"a typical {words.person} would pay {join_words(statements[: 2 * MAX_HEADLINE_COUNT])}."
    return (
        capitalize(sentence)
        if study.price in words.units
        else f"In the units of {words.get_label(study.price)}, {sentence}"
    )


def build_willingness_section(study: Study) -> Section | None:
    words = study.words
    if study.price is None or (study.attributes == [study.price] and not study.has_distinct_items):
        return None
    with holding_warnings() as warnings:
        table = market.willingness_to_pay(study.fit, study.price, ci_prob=CI_PROB)
    price = words.get_label(study.price)
    is_undefined = table["mean"].isna()
    table["mean"] = table["mean"].fillna(table["median"])
    if study.type == "conjoint" and ITEM in study.fit.posterior.inputs.id_kinds:  # These are positions in a task.
        table = table.drop(study.fit.data.items, errors="ignore")
    if table.empty:
        return None
    labels = [label_slope(study, label) for label in table.index]
    bases = [_find_basis(study, label) for label in table.index]
    values = Column.from_summary("Willingness to pay", table, SIGNIFICANT)
    columns = [
        Column("Attribute", labels),
        Column("For", [template.format(unit=unit) for template, unit in bases]),
        values,
    ]
    text = f"The rise in {words.get_label_with_unit(study.price)} that would just offset each change."
    text += " A negative value is what it is worth to avoid the change."
    if not np.allclose(table["people_25"], table["people_75"], equal_nan=True):
        text += f" Values are for the median {words.person}."
        ranges = [SIGNIFICANT.format_range(pair) for pair in table[["people_25", "people_75"]].to_numpy()]
        columns.append(Column(f"Middle half of {words.person.plural}", ranges, is_secondary=True))
    if is_undefined.any():
        caution = f"The data does not establish that a higher {price} deters, so willingness to pay is unreliable."
        return Section("Willingness to pay", text, Table("willingness_to_pay", columns), cautions=[caution])
    if warnings:
        text += f" Some {words.person.plural} do not appear to mind a higher {price}."
    headline = _describe_willingness(study, labels, bases, values.values)
    return Section("Willingness to pay", text, Table("willingness_to_pay", columns), headlines=[headline])


def build_elasticity_section(study: Study) -> Section | None:
    words = study.words
    if study.price is None or len(study.fit.data.items) > _MAX_ELASTICITY_ITEMS:
        return None
    table = market.forecast_elasticities(study.fit, study.price, **_get_forecast_options(study))
    columns = [
        Column(capitalize(words.item), study.get_item_labels(table.index)),
        Column.from_summary("Elasticity", table, SIGNED, chart="bar"),
    ]
    price = words.get_label(study.price)
    text = f"The percentage by which each {words.item}'s share changes when its own {price} rises by 1%."
    return Section(f"Sensitivity to {price}", text, Table("elasticities", columns))


def _simulate_scenario(study: Study, scenario: Scenario, baseline: pd.DataFrame | None) -> pd.DataFrame:
    """Return the ``mean`` share, and the ``change`` from `baseline` or from the training sets, with their bounds."""
    fit = study.fit
    if isinstance(scenario, dict):
        shares = market.forecast_shares(fit, **scenario, **_get_forecast_options(study))
        change = market.forecast_difference(fit, **scenario, **_get_forecast_options(study))
    else:
        options: dict[str, Any] = {"none": "none" in fit.data.columns, "ci_prob": CI_PROB}
        shares = market.shares(fit, scenario, **options)
        change = shares * np.nan if baseline is None else market.difference(fit, scenario, baseline, **options)
    bounds = ["mean", "lower", "upper"]
    # A removed product has a change, and a share of zero.
    return shares[bounds].reindex(change.index, fill_value=0.0).join(change[bounds].add_prefix("change_"))


def _describe_scenario(name: str, table: pd.DataFrame) -> str:
    if table["change_mean"].isna().all():
        shares = (f"{label} {PERCENT.format(share)}" for label, share in table[["label", "mean"]].to_numpy())
        return f"{name}: the predicted shares are {join_words(shares, 5)}."
    # That a removed product loses its share is no finding.
    remaining = table[table["mean"] > 0]
    row = remaining.iloc[remaining["change_mean"].abs().round(9).argmax()]
    before, after = (PERCENT.format(share) for share in (row["mean"] - row["change_mean"], row["mean"]))
    verb = "rises" if row["change_mean"] > 0 else "falls"
    if before == after:
        return f"{name}: no share changes noticeably."
    return f"{name}: the share of {row['label']} {verb} from {before} to {after}."


def build_scenario_section(study: Study) -> Section | None:
    scenarios = parse_scenarios(study.fit, study.scenarios)
    if not scenarios:
        return None
    markets = {name: scenario for name, scenario in scenarios.items() if isinstance(scenario, pd.DataFrame)}
    baseline_name = next(iter(markets), None)
    tables, cautions = {}, []
    for name, scenario in scenarios.items():
        with holding_warnings() as warnings:
            table = _simulate_scenario(
                study, scenario, None if name == baseline_name else markets.get(baseline_name or "")
            )
        tables[name] = table.assign(scenario=name, label=study.get_item_labels(table.index))
        if warnings:
            cautions.append(
                f"“{name}” goes far beyond the data, so its forecast is less certain than its intervals suggest."
            )
    table = pd.concat(tables.values())
    change_bounds = 100 * table[["change_lower", "change_upper"]]
    columns = [
        Column("Scenario", table["scenario"]),
        Column("Product" if markets else capitalize(study.words.item), table["label"]),
        Column.from_summary("Share", table, PERCENT, chart="bar"),
        Column("Change, points", 100 * table["change_mean"], POINTS, change_bounds),
    ]
    text = "The predicted share of first choices in each scenario."
    if len(markets) < len(scenarios):
        text += " A change is in percentage points from the model's share for the situations in the data."
    if len(markets) > 1:
        text += f" A market of listed products is compared with “{baseline_name}”, in percentage points."
    if markets:
        text += " Shares of preference assume equal awareness and availability, so they are not sales forecasts."
    headlines = [_describe_scenario(*pair) for pair in tables.items()][:MAX_HEADLINE_COUNT]
    return Section(
        "Scenario forecasts",
        text,
        Table("scenarios", columns, "tables"),
        describe_scenarios(study, scenarios),
        headlines=headlines,
        cautions=cautions,
    )
