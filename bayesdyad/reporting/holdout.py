"""Accuracy on contexts, and on items, that a refit of the model has not seen."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from bayesdyad._typing import Array
from bayesdyad.api import Fit, Model
from bayesdyad.data import Rankings
from bayesdyad.data.comparison_graph import is_informative
from bayesdyad.data.outcomes import expand_soft_labels
from bayesdyad.kernels import layout
from bayesdyad.kernels.agreement import concordance
from bayesdyad.posterior.group_effects import find_judge_effects
from bayesdyad.posterior.predictions import expected_ranks
from bayesdyad.posterior.term_posterior import TermPosterior
from bayesdyad.reporting.document import CI_PROB, PERCENT, Column, Section, Table
from bayesdyad.reporting.study import Study
from bayesdyad.terms import Items

_TEST_FRACTION = 0.25
# Fewer contexts or items leave a test set too small for an interval.
_MIN_UNIT_COUNT = 12
# For each chain. Only the predicted order is needed, which takes few draws.
_DRAW_COUNT = 50


class Split(NamedTuple):
    train: Rankings
    test: Rankings
    # Each test ranking's context, numbered.
    test_units: Array


def split_by_context(fit: Fit) -> Split | None:
    """Hold out whole contexts. Rankings with equal context features count as one context if those are many."""
    data = fit.data
    if data.context_varies:
        return None
    units = data.units("context")
    if names := fit.posterior.inputs.features["context"]:
        hashes = pd.util.hash_pandas_object(data.context_features[names], index=False).to_numpy()
        feature_units = pd.factorize(hashes[data.context_codes[data.offsets[:-1]]], sort=True)[0]
        units = feature_units if feature_units.max() + 1 >= _MIN_UNIT_COUNT else units
    unit_count = units.max() + 1
    if unit_count < _MIN_UNIT_COUNT:
        return None
    is_test = (np.random.default_rng(0).permutation(unit_count) < _TEST_FRACTION * unit_count)[units]
    is_scored = is_test
    if judges := find_judge_effects(fit.posterior):
        is_scored = is_test & (data.groups[judges.by] == judges.reference).to_numpy()
    if not is_scored.any():
        return None
    labels = expand_soft_labels(data[is_scored])
    return Split(data[~is_test], labels.data, units[is_scored][labels.ranking_indices])


def _refit(fit: Fit, train: Rankings) -> Fit:
    assert isinstance(fit.posterior, TermPosterior)
    specification = fit.posterior.specification
    model = Model(train, specification.utility, specification.family)
    method = "nuts" if fit.method == "hmc" else fit.method
    return model.fit(method, _DRAW_COUNT, random_seed=0, progressbar=False)  # type: ignore[arg-type]


def _score_rankings(fit: Fit, test: Rankings) -> tuple[Array, Array]:
    """Return each ranking's fraction of correctly ordered pairs, and whether the predicted best item is its best."""
    keys = expected_ranks(fit.posterior, fit.set_builder.complete(test))[0]
    starts, owners = test.offsets[:-1], layout.owners(test.offsets)
    is_pick = keys == np.minimum.reduceat(keys, starts)[owners]
    is_hit = is_pick & (layout.ranks_of(test.offsets, test.links) == 1)
    pair_accuracy = (1 + concordance(keys, test.offsets, test.links)) / 2
    hit_rate = np.bincount(owners, is_hit) / np.bincount(owners, is_pick)
    return pair_accuracy, np.where(np.isnan(pair_accuracy), np.nan, hit_rate)


def estimate_mean(values: Array, weights: Array, units: Array) -> tuple[float, float, float]:
    """Return the weighted mean of the values that are not NaN, and its t interval with errors clustered by unit."""
    is_scored = ~np.isnan(values) & (weights > 0)
    values, weights, units = values[is_scored], weights[is_scored], pd.factorize(units[is_scored])[0]
    unit_count = units.max(initial=-1) + 1
    if unit_count < 2:
        return np.nan, np.nan, np.nan
    mean = np.average(values, weights=weights)
    residuals = np.bincount(units, weights * (values - mean)) / weights.sum()
    error = np.sqrt(residuals @ residuals * unit_count / (unit_count - 1))
    # Identical scores give no estimate of their variance.
    half_width = stdtrit(unit_count - 1, (1 + CI_PROB) / 2) * error if error > 1e-12 else np.nan
    return mean, mean - half_width, mean + half_width


def _score_new_items(fit: Fit, split: Split) -> float | None:
    """Return the pair accuracy among held-out items in the held-out contexts."""
    ranked = fit.coverage.index[fit.coverage > 0]
    if len(ranked) < _MIN_UNIT_COUNT:
        return None
    is_test = np.random.default_rng(0).permutation(len(ranked)) < _TEST_FRACTION * len(ranked)
    train, test = split.train.select(items=ranked[~is_test]), split.test.select(items=ranked[is_test])
    if not is_informative(test).any():
        return None
    test = test[is_informative(test)]
    accuracy, _ = _score_rankings(_refit(fit, train), test)
    return estimate_mean(accuracy, test.weights, np.arange(len(test)))[0]


def build_accuracy_section(study: Study, *, has_new_items: bool) -> Section | None:
    fit, words = study.fit, study.words
    can_refit = isinstance(fit.posterior, TermPosterior) and fit.method != "prior" and not fit.posterior.draws.omitted
    if not can_refit or (split := split_by_context(fit)) is None:
        return None
    train, test, units = split
    scores = _score_rankings(_refit(fit, train), test)
    estimates = pd.DataFrame(
        [estimate_mean(score, test.weights, units) for score in scores], columns=["mean", "lower", "upper"]
    )
    if estimates["mean"].isna().any():
        return None
    measures = [f"Pairs of {words.item.plural} in the right order", f"First pick is the best {words.item}"]
    columns = [Column("Measure", measures), Column.from_summary("This model", estimates.clip(0, 1), PERCENT)]
    test_contexts = words.context.format_count(len(np.unique(test.context_codes)))
    headline = (
        f"On {test_contexts} held out from the estimation, the model puts {columns[1].format_value(0)} of the pairs of "
        f"{words.item.plural} in the right order."
    )
    if study.has_distinct_items:
        baseline = Model(replace(train, margins=None), Items(scale=2)).fit("map", progressbar=False)
        baseline_scores = _score_rankings(baseline, test)
        columns.append(
            Column(
                "One fixed order", [estimate_mean(score, test.weights, units)[0] for score in baseline_scores], PERCENT
            )
        )
        _, lower, upper = estimate_mean(scores[0] - baseline_scores[0], test.weights, units)
        verdict = (
            "which is reliably worse"
            if lower > 0
            else "which is reliably better"
            if upper < 0
            else "and the difference may be chance"
        )
        headline += f" One fixed order for all {words.context.plural} gets {columns[2].format_value(0)}, {verdict}."
    text = (
        f"The model was estimated again without a random {_TEST_FRACTION:.0%} of the {words.context.plural}, and "
        f"tested on those {test_contexts}. Guessing would put 50% of the pairs in the right order."
    )
    cautions = []
    accuracy = _score_new_items(fit, split) if has_new_items else None
    if has_new_items and accuracy is None:
        cautions.append(
            f"There are too few {words.item.plural} to test predictions for a new one. The accuracy above is for the "
            "tested ones, so try the new one before relying on it."
        )
    elif accuracy is not None:
        text += (
            f" In a second test, {_TEST_FRACTION:.0%} of the {words.item.plural} were held out too. From their "
            f"features alone, the model put {PERCENT.format(accuracy)} of their pairs in the right order."
        )
    title = f"Accuracy on held-out {words.context.plural}"
    return Section(title, text, Table("held_out_accuracy", columns), headlines=[headline], cautions=cautions)
