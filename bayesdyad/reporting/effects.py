"""The average effect of each feature on the probability of coming first."""

from typing import Any

import numpy as np
import pandas as pd

from bayesdyad import interpret
from bayesdyad.data.pairs import ADVANTAGE
from bayesdyad.interpret.averages import levels_of, model_features
from bayesdyad.posterior.group_effects import assign_reference_judge
from bayesdyad.reporting.document import (
    CI_PROB,
    MAX_HEADLINE_COUNT,
    POINTS,
    Column,
    Section,
    Table,
    capitalize,
    format_label,
    join_words,
)
from bayesdyad.reporting.overview import sample_rankings
from bayesdyad.reporting.study import Study
from bayesdyad.reporting.vocabulary import is_person_name
from bayesdyad.terms.base import features_of

# Each contrast takes two predictions for every pair of entries in a set at every draw, so all three counts are bounded.
_DRAW_COUNT = 100
_MAX_CONTRAST_COUNT = 12
_MAX_PAIR_COUNT = 10_000
# Sets so large that fewer fit within `_MAX_PAIR_COUNT` get no effects, as the sample would not be representative.
_MIN_SAMPLE_SIZE = 20
# A context feature has a row for each item.
_MAX_ITEM_COUNT = 12


def _round_step(sd: float) -> float:
    """Return the largest of 1, 2 or 5 times a power of ten that is at most `sd`."""
    magnitude = 10 ** np.floor(np.log10(sd))
    return float(max(factor for factor in (1, 2, 5) if factor * magnitude <= sd * (1 + 1e-9)) * magnitude)


def _select_contrasts(study: Study) -> tuple[dict[str, Any], list[str]]:
    """Return the ``variables=`` of `avg_comparisons`, and the features that exceed the limits."""
    fit = study.fit
    variables: dict[str, Any] = {}
    omitted = []
    total = 0
    # A category with many levels must not displace several numeric features.
    for name, source in sorted(model_features(fit).items(), key=lambda pair: len(levels_of(fit, pair[1]))):
        levels = [0, 1] if name == ADVANTAGE else levels_of(fit, source)
        values = features_of(fit.data, source[0])[source[1]]
        count = max(len(levels) - 1, 1)
        has_item_rows = study.type == "choice" and len(fit.data.items) <= _MAX_ITEM_COUNT
        if source[0] == "context" and (not has_item_rows or (levels and is_person_name(name))):
            continue
        if total + count > _MAX_CONTRAST_COUNT or values.nunique() < 2 or (not levels and values.hasnans):
            omitted.append(name)
            continue
        total += count
        variables[name] = levels if name == ADVANTAGE else None if levels else _round_step(values.std())
    return variables, omitted


def _describe_event(study: Study) -> str:
    if study.type in ("conjoint", "choice") and study.has_single_choices:
        return "being chosen"
    return "winning" if study.has_pairs else "coming first"


def _describe_effect(study: Study, name: str, change: str, effect: Column, row: int) -> str:
    words, event = study.words, _describe_event(study)
    label = words.get_label(name)
    if effect.bounds is not None and effect.bounds[row, 0] < 0 < effect.bounds[row, 1]:
        return f"The data shows no clear effect of {label} on the probability of {event}."
    value = effect.values[row]
    verb, size = "raises" if value > 0 else "lowers", f"{abs(value):.1f} percentage points"
    if name == ADVANTAGE:
        return f"{capitalize(label)} {verb} the probability of {event} by {size}."
    return f"A rise of {change[1:]} in one {words.item}'s {label} {verb} its probability of {event} by {size}."


def build_effect_section(study: Study) -> Section | None:
    fit, words = study.fit, study.words
    variables, omitted = _select_contrasts(study)
    sample_size = int(_MAX_PAIR_COUNT / np.mean(study.set_sizes**2.0))
    if not variables or sample_size < min(_MIN_SAMPLE_SIZE, len(fit.data)):
        return None
    sample = sample_rankings(fit.data, sample_size)
    table = interpret.avg_comparisons(
        fit, variables, newdata=assign_reference_judge(fit.posterior, sample), draws=_DRAW_COUNT, ci_prob=CI_PROB
    )
    changes = []
    for name, contrast in zip(table["term"], table["contrast"], strict=True):
        step = variables[name]
        levels = " → ".join(words.get_labels(table.attrs["contrast_ends"][contrast]))
        if isinstance(step, float):
            changes.append(words.append_unit(f"+{format_label(step)}", name))
        else:
            changes.append("no → yes" if levels == "0 → 1" else levels)
    items = table.get("item", pd.Series(np.nan, table.index))
    item_labels = [None if pd.isna(item) else study.get_item_labels([item])[0] for item in items]
    summary = table.rename(columns={"estimate": "mean"})
    effect = Column.from_summary("Percentage points", summary, POINTS, 100, chart="bar")
    columns = [
        Column("Feature", words.get_labels(table["term"])),
        Column("Change", changes),
        Column(capitalize(words.item), item_labels),
        effect,
    ]
    text = (
        f"How one {words.item}'s probability of {_describe_event(study)} changes with one feature, while all else "
        "stays the same."
    )
    if any(item_labels):
        text += f" A row that names the {words.item} is for a feature of the whole {words.context}."
    basis = "the" if sample is fit.data else f"a sample of {len(sample):,}"
    text += f" These are averages over {basis} {words.ranking.plural}, and need not be causal."
    text += f" Not shown: {join_words(words.get_labels(omitted))}." * bool(omitted)
    headlines = [
        _describe_effect(study, name, changes[row], effect, row)
        for row, name in enumerate(table["term"])
        if name == ADVANTAGE or (study.type == "choice" and item_labels[row] is None and variables[name])
    ]
    table = Table("effects", columns, "rows")
    return Section("Effects of the features", text, table, headlines=headlines[:MAX_HEADLINE_COUNT])
