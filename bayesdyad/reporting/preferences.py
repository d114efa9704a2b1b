"""The sections on what respondents prefer: importance, part-worths, MaxDiff scores, segments and classes."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from bayesdyad import survey
from bayesdyad._typing import Array
from bayesdyad.api import MixtureFit
from bayesdyad.data.outside_option import ANCHOR, NONE
from bayesdyad.interpret.averages import levels_of
from bayesdyad.market.part_worths import Profiles
from bayesdyad.market.products import Products, attributes, get_shown_values
from bayesdyad.market.simulator import simulate_shares
from bayesdyad.market.target_population import Audience, Selection
from bayesdyad.priors.blocks import ITEM
from bayesdyad.reporting.document import (
    CI_PROB,
    DECIMAL,
    PERCENT,
    PROBABILITY,
    SIGNED,
    SIGNIFICANT,
    Column,
    NumberFormat,
    Section,
    Table,
    capitalize,
    format_label,
    join_words,
)
from bayesdyad.reporting.overview import compute_rank_probabilities
from bayesdyad.reporting.study import Study

# For results that are shown without an interval, whose Monte Carlo error is then 7% of a posterior sd.
_MEAN_DRAW_COUNT = 200
_MAX_SLOPE_COUNT = 40
_FAVOURITE_COUNT = 5
_MAX_DESIGNED_LEVELS = 30


def _get_attribute_label(study: Study, name: str) -> str:
    if name != ITEM:
        return study.words.get_label(name)
    return (
        "position in the task" if study.type == "conjoint" and study.has_positions else f"the {study.words.item} itself"
    )


def _label_levels(study: Study, index: pd.Index) -> list[Column]:
    """Return the label columns for an index of attributes and levels."""
    levels = pd.Series(index.get_level_values(1), index.get_level_values(0))
    is_binary = levels.groupby(level=0, sort=False).agg(lambda values: list(values) == [0, 1])
    attribute_labels, level_labels = [], []
    for name, level in index:
        attribute_labels.append("no purchase" if name == NONE else _get_attribute_label(study, name))
        if name in (ITEM, NONE):
            level_labels += study.get_item_labels([level])
        else:
            level_labels.append(("no", "yes")[int(level)] if is_binary[name] else study.words.get_label(level))
    return [Column("Attribute", attribute_labels), Column("Level", level_labels)]


def label_slope(study: Study, label: Any) -> str:
    """Translate a label such as ``"brand=acme"`` or ``"time:item=car"``. Names may themselves contain : and =."""
    words, text = study.words, str(label)
    for name in [*study.attributes, ITEM]:
        head, separator, level = text.rpartition(f":{name}=")
        if separator:
            prefix = "" if name == ITEM else f"{words.get_label(name)} "
            return f"{label_slope(study, head)} ({prefix}{words.get_label(level)})"
    for name in sorted(study.attributes, key=len, reverse=True):
        if text.startswith(f"{name}="):
            return f"{words.get_label(name)} “{words.get_label(text.removeprefix(f'{name}='))}”"
    if text in study.attributes:
        return words.get_label(text)
    return "“None of these”" if text == NONE else study.get_item_labels([label])[0]


def _is_quantity(study: Study, name: str) -> bool:
    return name != ITEM and not levels_of(study.fit, (attributes(study.fit)[name], name))


def _describe_range(study: Study, name: str, levels: list[Any]) -> str:
    if _is_quantity(study, name):
        return study.words.append_unit(f"{format_label(levels[0])} to {format_label(levels[-1])}", name)
    return "no or yes" if levels == [0, 1] else f"{len(levels)} levels"


def _trim_continuous_ranges(study: Study) -> dict[str, list[float]]:
    """Return levels for the attributes that were measured and not designed, whose full ranges depend on outliers."""
    levels = {}
    for name in filter(partial(_is_quantity, study), study.attributes):
        values = get_shown_values(study.fit, name).dropna()
        low, high = values.quantile([0.05, 0.95], interpolation="nearest")
        if values.nunique() > _MAX_DESIGNED_LEVELS and low < high:
            levels[name] = np.linspace(low, high, 5).tolist()
    return levels


def build_importance_section(study: Study, part_worths: pd.DataFrame) -> Section | None:
    if len(part_worths.index.unique(0).drop([NONE, ANCHOR], errors="ignore")) < 2:
        return None
    trimmed = _trim_continuous_ranges(study)
    table = survey.importance(study.fit, levels=trimmed, ci_prob=CI_PROB).sort_values("mean", ascending=False)
    ranges = [
        _describe_range(study, name, trimmed.get(name) or list(_select_attribute(part_worths, name)))
        for name in table.index
    ]
    labels = [_get_attribute_label(study, name) for name in table.index]
    importance = Column.from_summary("Importance", table, PERCENT, 0.01, chart="bar")
    columns = [Column("Attribute", labels), Column("Range compared", ranges), importance]
    text = (
        f"How much each attribute sways a {study.words.person}'s preference, from its worst to its best level. The "
        "percentages sum to 100%. They depend on the ranges compared: a wider range makes an attribute more important."
    )
    text += " For a measured quantity, the range is the central 90% of its values." * bool(trimmed)
    others = join_words(f"{labels[row]} ({importance.format_value(row)})" for row in range(1, min(len(table), 3)))
    headline = f"The most important attribute is {labels[0]} ({importance.format_value(0)}), followed by {others}."
    if table["lower"].iloc[0] < table["mean"].iloc[1]:
        headline += " The difference between the first two may be chance."
    headlines = [headline] * (study.type == "conjoint")
    return Section("Importance of the attributes", text, Table("importance", columns), headlines=headlines)


def _compute_level_shares(study: Study) -> Array:
    """Return each level's share among products that differ only in its attribute, in the order of the part-worths."""
    audience = Audience.of(study.fit, Selection(), _MEAN_DRAW_COUNT, CI_PROB)
    profiles = Profiles.of(study.fit, audience)
    products = profiles.products
    markets = [
        Products(products.names[rows], products.item_features[rows], products.dyad_features[rows])
        for rows in (attribute.indices for attribute in profiles.attributes)
    ]
    shares = np.concatenate(simulate_shares(audience, markets), axis=-1)
    return audience.summariser.centre(shares[0, :, 0])


def _select_attribute(part_worths: pd.DataFrame, name: str) -> dict[Any, float]:
    return {level: mean for (attribute, level), mean in part_worths["mean"].items() if attribute == name}


def _describe_preference(study: Study, name: str, part_worths: dict[Any, float]) -> str:
    """Name an attribute's best level, or the preferred direction of a quantity whose part-worths are monotonic."""
    label, levels = study.words.get_label(name), list(part_worths)
    best = max(levels, key=part_worths.__getitem__)
    if levels == [0, 1]:
        return label if best else f"no {label}"
    if _is_quantity(study, name) and len(set(np.sign(np.diff(list(part_worths.values()))))) == 1:
        return f"{'higher' if best == levels[-1] else 'lower'} {label}"
    return f"{label} “{study.words.get_label(best)}”"


def build_part_worth_section(study: Study, part_worths: pd.DataFrame) -> Section:
    columns = [
        *_label_levels(study, part_worths.index),
        Column.from_summary("Part-worth", part_worths, SIGNED, chart="bar"),
    ]
    text = (
        f"What each level adds to the appeal of one {study.words.item}, on average over the "
        f"{study.words.person.plural}. Higher is better. Compare levels only within an attribute."
    )
    headlines = []
    if study.type == "conjoint":
        shares = _compute_level_shares(study)
        columns.append(Column("Share", np.append(shares, [np.nan] * (len(part_worths) - len(shares))), PERCENT))
        text += (
            " The share is the level's predicted share of first choices, if every level of its attribute were on offer "
            "in otherwise identical products."
        )
        preferences = [
            _describe_preference(study, name, _select_attribute(part_worths, name)) for name in study.attributes
        ]
        headlines.append(f"On average, {study.words.person.plural} prefer {join_words(preferences)}.")
    return Section("Part-worths", text, Table("part_worths", columns, "rows", 120), headlines=headlines)


def build_maxdiff_section(study: Study) -> Section:
    fit, words = study.fit, study.words
    table = survey.maxdiff_scores(fit, ci_prob=CI_PROB).sort_values("mean", ascending=False)
    labels = study.get_item_labels(table.index)
    scores = Column.from_summary("Score", table, DECIMAL, chart="bar")
    columns = [Column(capitalize(words.item), labels), scores]
    text = (
        f"The scores sum to 100, so the average is {100 / len(table):.1f}. Twice the score means twice the probability "
        f"of being picked as best among average {words.item.plural}."
    )
    if ANCHOR in fit.data.columns:
        anchored = survey.maxdiff_scores(fit, anchored=True, ci_prob=CI_PROB).loc[table.index]
        columns.append(Column.from_summary("Anchored score", anchored, DECIMAL))
        text += " An anchored score above 100 clears the threshold that the survey asked about."
    top = join_words(
        f"{label} ({scores.format_value(row)})" for row, label in enumerate(labels[: min(3, len(labels) - 1)])
    )
    headlines = [
        f"The highest scores, of 100 points in all, go to {top}.",
        f"The lowest goes to {labels[-1]} ({scores.format_value(-1)}).",
    ]
    return Section("MaxDiff scores", text, Table("maxdiff_scores", columns, max_row_count=120), headlines=headlines)


def build_segment_table(
    study: Study,
    name: str,
    summary: pd.DataFrame,
    number_format: NumberFormat,
    label_rows: Callable[[pd.Index], list[Column]],
) -> Table:
    """Return a column of means for each segment of a summary that `by=name` gave."""
    parts = {value: part.droplevel(0) for value, part in summary["mean"].groupby(level=0, sort=False)}
    columns = label_rows(next(iter(parts.values())).index)
    columns += [Column(study.words.get_label(value), part, number_format) for value, part in parts.items()]
    return Table(f"segments_{study.segments.index(name) + 1}", columns, "rows", 120)


def build_segment_section(study: Study, name: str) -> Section:
    words = study.words
    options: dict[str, Any] = {"by": name, "draws": _MEAN_DRAW_COUNT}
    if study.type == "maxdiff":
        scores = survey.maxdiff_scores(study.fit, **options)
        quantity = "MaxDiff scores"
        table = build_segment_table(
            study, name, scores, DECIMAL, lambda items: [Column(capitalize(words.item), study.get_item_labels(items))]
        )
    else:
        quantity = "Part-worths"
        table = build_segment_table(
            study, name, survey.part_worths(study.fit, **options), SIGNED, lambda index: _label_levels(study, index)
        )
    label = words.get_label(name)
    return Section(
        f"{quantity} by {label}", f"The averages for each value of {label}. Small differences may be chance.", table
    )


def build_heterogeneity_section(study: Study) -> Section | None:
    populations = [
        population
        for population in study.fit.posterior.populations()
        if len(population.slopes) <= _MAX_SLOPE_COUNT and not population.left_out
    ]
    if not populations or study.fit.plug_in:
        return None
    summary = survey.population(study.fit, populations[0].component.stem, ci_prob=CI_PROB)
    means, spreads = summary.loc["mean"], summary.loc["spread"]
    # Independent worths share one standard deviation, so their table would have nothing to compare.
    if len(spreads) > 1 and np.allclose(spreads["mean"], spreads["mean"].iloc[0]):
        return None
    noun = study.words.get_group_noun(populations[0].by)
    columns = [
        Column("Preference for", [label_slope(study, label) for label in means.index.get_level_values(0)]),
        Column("Average", means["mean"], SIGNED if study.type == "maxdiff" else SIGNIFICANT),
        Column.from_summary("Standard deviation", spreads, SIGNIFICANT),
    ]
    text = (
        f"Each preference on the scale of appeal{', per unit for a quantity' * bool(study.attributes)}. Where the "
        f"standard deviation exceeds the size of the average, many {noun.plural} lean the other way."
    )
    return Section(f"How {noun.plural} differ", text, Table("heterogeneity", columns))


def build_class_section(study: Study) -> Section | None:
    fit, words = study.fit, study.words
    if not isinstance(fit, MixtureFit):
        return None
    shares = fit.shares.mean(["chain", "draw"]).to_numpy()
    names = [f"Class {number + 1}" for number in range(len(shares))]
    if study.type in ("conjoint", "choice") and study.attributes:
        tables = [survey.part_worths(component, draws=_MEAN_DRAW_COUNT) for component in fit.components]
        columns = _label_levels(study, tables[0].index)
        columns += [
            Column(f"{name} ({PROBABILITY.format(share)})", table["mean"], SIGNED)
            for name, share, table in zip(names, shares, tables, strict=True)
        ]
        text = "The part-worths of each class, with its size."
    else:
        orders = (compute_rank_probabilities(component).average_ranks().index for component in fit.components)
        favourites = [", ".join(study.get_item_labels(order[:_FAVOURITE_COUNT])) for order in orders]
        columns = [Column("Class", names), Column("Size", shares, PROBABILITY), Column("Favourites", favourites)]
        text = f"The size of each class, and its favourite {words.item.plural}, best first."
    headline = (
        f"The model divides preferences into {len(shares)} classes, of {join_words(map(PROBABILITY.format, shares))}. "
        "The other results are averages over the classes."
    )
    return Section("Preference classes", text, Table("classes", columns, "rows", 120), headlines=[headline])
