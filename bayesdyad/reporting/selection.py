"""The sections on rank probabilities, and on which item to select for which context."""

from typing import Any

import numpy as np
import pandas as pd

from bayesdyad._typing import Array
from bayesdyad.data.features import is_categorical
from bayesdyad.errors import DataError, ModelError, holding_warnings, listing
from bayesdyad.posterior.extrapolation import warn_of_extrapolation
from bayesdyad.reporting.document import (
    COUNT,
    DECIMAL,
    PROBABILITY,
    Column,
    Section,
    Table,
    capitalize,
    format_label,
    join_words,
)
from bayesdyad.reporting.overview import RankProbabilities
from bayesdyad.reporting.scenarios import describe_value
from bayesdyad.reporting.study import MAX_CATEGORY_LEVELS, Study

_MAX_RANK_COLUMNS = 8
_MAX_UNGROUPED_RANKS = 10
# A narrow screen shows this many, unless only one more would complete the table.
_NARROW_RANK_COLUMNS = 3
_RANK_ROW_COUNT = 20
_BAND_COUNT = 3
_MAX_UNBANDED_VALUES = 5
# With more context features they are an embedding or the like, whose single dimensions mean nothing to a reader.
_MAX_FEATURE_COUNT = 12


def list_items(study: Study, ranked_items: pd.Index) -> Any:
    """Return the ``items=`` of a prediction: `ranked_items`, then new ones that the model can describe by features."""
    fit = study.fit
    names = fit.posterior.inputs.features["item"]
    if not names:
        if study.new_items is not None:
            raise ModelError("new_items= needs a model that reads item features, and this one reads none.")
        return ranked_items
    unranked = fit.coverage.index[fit.coverage == 0]
    tables = [fit.data.item_features.loc[ranked_items.append(unranked), names]]
    if study.new_items is not None:
        new_items = fit.set_builder.side(study.new_items, "item")
        if len(known := new_items.index.intersection(fit.coverage.index[fit.coverage > 0])):
            raise DataError(f"new_items= lists {listing(known)}, which the training data ranks. Use new ids.")
        tables = [tables[0].drop(new_items.index, errors="ignore"), new_items]
    categories = {name: "category" for name in names if is_categorical(tables[0][name])}
    return pd.concat([table.astype(dict.fromkeys(categories, object)) for table in tables]).astype(categories)


def _mark_tested(study: Study, items: pd.Index) -> Array:
    coverage = study.fit.coverage
    return items.isin(coverage.index[coverage > 0])


def _build_rank_columns(study: Study, probabilities: RankProbabilities, items: pd.Index) -> list[Column]:
    """The first rank has a column of its own. If the others are many, they are summed over equal ranges."""
    marginals = probabilities.average_marginals().squeeze("context").to_pandas().loc[items].fillna(0)
    ranks = marginals.columns.to_numpy()
    columns = [
        Column(capitalize(study.words.item), study.get_item_labels(items)),
        Column("Average rank", probabilities.average_ranks()[items], DECIMAL),
    ]
    column_count = _MAX_UNGROUPED_RANKS if len(ranks) <= _MAX_UNGROUPED_RANKS else _MAX_RANK_COLUMNS
    for part in filter(len, [ranks[:1], *np.array_split(ranks[1:], column_count - 1)]):
        heading = f"Rank {part[0]}" if len(part) == 1 else f"Ranks {part[0]}–{part[-1]}"
        is_secondary = len(ranks) > _NARROW_RANK_COLUMNS + 1 and len(columns) >= 2 + _NARROW_RANK_COLUMNS
        columns.append(
            Column(heading, marginals[part].sum(axis=1), PROBABILITY, chart="heat", is_secondary=is_secondary)
        )
    return columns


def build_rank_section(study: Study, probabilities: RankProbabilities) -> Section:
    words = study.words
    mean_ranks = probabilities.average_ranks()
    columns = _build_rank_columns(study, probabilities, mean_ranks.index)
    text = f"How often each {words.item} would take each rank in a new {words.ranking}"
    if not probabilities.mean_ranks.isna().any(axis=None):
        text += f" of all {words.item.format_count(len(mean_ranks))}"
    text += f", {probabilities.condition}" * bool(probabilities.condition)
    if len(probabilities.weights) > 1:
        text += f", averaged over {words.context.format_count(len(probabilities.weights))} from the data"
    if study.type == "selection":
        # A new item has its own headline.
        row = int(_mark_tested(study, mean_ranks.index).argmax())
        headline = (
            f"Across {words.context.plural}, {columns[0].values[row]} has the best average rank"
            f"{f' among the tested {words.item.plural}' * (row > 0)}: {mean_ranks.iloc[row]:.1f} of "
            f"{len(mean_ranks):,}. Its probability of coming first is {columns[2].format_value(row)}."
        )
    else:
        best, first = columns[0].values[0], columns[2].format_value(0)
        headline = f"The probability that {best} comes first in a new {words.ranking} is {first}."
    table = Table("rank_probabilities", columns, max_row_count=_RANK_ROW_COUNT)
    return Section("Rank probabilities", f"{text}.", table, headlines=[headline])


def build_new_item_section(study: Study, probabilities: RankProbabilities) -> Section | None:
    fit, words = study.fit, study.words
    mean_ranks = probabilities.average_ranks()
    is_new = ~_mark_tested(study, mean_ranks.index)
    if not is_new.any() or not fit.posterior.inputs.features["item"] or fit.data.context_varies:
        return None
    columns = _build_rank_columns(study, probabilities, mean_ranks.index[is_new])
    positions = np.flatnonzero(is_new) + 1
    headline = (
        f"{'The new' if is_new.sum() == 1 else 'The best new'} {words.item}, {columns[0].values[0]}, is predicted to "
        f"be number {positions[0]} of {len(mean_ranks):,}. Its average rank is {columns[1].format_value(0)}, and its "
        f"probability of coming first is {columns[2].format_value(0)}."
    )
    features = join_words(words.get_labels(fit.posterior.inputs.features["item"]))
    text = (
        f"The data has no results for any {words.item} listed here. The rank probabilities, among all "
        f"{len(mean_ranks):,}, are predicted from {features} alone."
    )
    table = list_items(study, mean_ranks.index[:0]).loc[mean_ranks.index[is_new]]
    with holding_warnings() as warnings:
        warn_of_extrapolation(fit.posterior.inputs, fit.data, {"item": table})
    caution = f"A new {words.item} is far outside the range of the tested ones, so its forecast is speculative."
    points = [
        f"{label}: {join_words((describe_value(study, *pair) for pair in row.items()), len(row))}."
        for label, (_, row) in zip(columns[0].values[:_RANK_ROW_COUNT], table.iterrows(), strict=False)
        if len(row) <= _MAX_FEATURE_COUNT
    ]
    return Section(
        f"New {words.item.plural}",
        text,
        Table("new_items", columns),
        points,
        headlines=[headline],
        cautions=[caution] * bool(warnings),
    )


def _divide_into_bands(values: pd.Series) -> pd.Series:
    """Label each value with its level, or with the range of its tercile. The labels are ordered categories."""
    if is_categorical(values) or values.nunique() <= _MAX_UNBANDED_VALUES:
        return values.astype("category")
    bands = pd.qcut(values, _BAND_COUNT, labels=False, duplicates="drop")
    ranges = values.groupby(bands).agg(["min", "max"]).map(format_label)
    labels = [" to ".join(dict.fromkeys(bounds)) for bounds in ranges.to_numpy()]
    return pd.Series(
        pd.Categorical(bands.map(dict(zip(ranges.index, labels, strict=True))), list(dict.fromkeys(labels))),
        values.index,
    )


def build_recommendation_section(study: Study, probabilities: RankProbabilities) -> Section | None:
    fit, words = study.fit, study.words
    names = fit.posterior.inputs.features["context"]
    contexts = probabilities.weights.index
    if not 0 < len(names) <= _MAX_FEATURE_COUNT or not contexts.isin(fit.data.contexts).all():
        return None
    items = probabilities.average_ranks().index
    is_tested = _mark_tested(study, items)
    overall_best, new_items = items[is_tested.argmax()], items[~is_tested]
    rows = []
    for name in names:
        bands = _divide_into_bands(fit.data.context_features[name].loc[contexts])
        if bands.nunique() > MAX_CATEGORY_LEVELS or (
            is_categorical(fit.data.context_features[name]) and name not in study.categories
        ):
            continue
        for band in bands.cat.remove_unused_categories().cat.categories:
            ranks = probabilities.average_ranks((bands == band).to_numpy())
            tested_ranks = ranks.drop(new_items)
            best = tested_ranks.index[0], tested_ranks.iloc[0]
            new_rank = ranks[new_items[0]] if len(new_items) else np.nan
            rows.append((words.get_label_with_unit(name), words.get_label(band), *best, ranks[overall_best], new_rank))
    if not rows:
        return None
    table = pd.DataFrame(rows, columns=["feature", "band", "item", "rank", "default_rank", "new_rank"])
    [default] = study.get_item_labels([overall_best])
    columns = [
        Column("Feature", table["feature"]),
        Column("Value", table["band"]),
        Column(f"Best {words.item}", study.get_item_labels(table["item"])),
        Column("Its average rank", table["rank"], DECIMAL),
        Column(f"Average rank of {default}", table["default_rank"], DECIMAL),
        *(
            Column(f"Average rank of {label}", table["new_rank"], DECIMAL)
            for label in study.get_item_labels(new_items[:1])
        ),
    ]
    text = (
        f"The tested {words.item} with the best predicted average rank, among the {words.context.plural} with each "
        f"value. Beside it is what always choosing {default} would give."
    )
    return Section(f"Which {words.item} to choose", text, Table("recommendations", columns, "rows"))


def build_item_feature_section(study: Study, probabilities: RankProbabilities) -> Section | None:
    fit, words = study.fit, study.words
    names = fit.posterior.inputs.features["item"]
    mean_ranks = probabilities.average_ranks()
    mean_ranks = mean_ranks[mean_ranks.index.isin(fit.data.items)]
    if not 0 < len(names) <= _MAX_FEATURE_COUNT or len(mean_ranks) <= _RANK_ROW_COUNT:
        return None
    groups = {
        name: mean_ranks.groupby(_divide_into_bands(fit.data.item_features[name][mean_ranks.index]), observed=True)
        for name in names
    }
    table = pd.concat({name: group.agg(["mean", "size"]).rename(words.get_label) for name, group in groups.items()})
    columns = [
        Column("Feature", words.get_labels(table.index.get_level_values(0))),
        Column("Value", table.index.get_level_values(1)),
        Column(capitalize(words.item.plural), table["size"], COUNT),
        Column("Average rank", table["mean"], DECIMAL),
    ]
    text = f"The predicted average rank of the {words.item.plural} with each value. Lower is better."
    return Section(f"Which types of {words.item} do well", text, Table("ranks_by_feature", columns, "rows"))
