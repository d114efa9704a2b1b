"""The sections on whether the results can be trusted."""

import pandas as pd

from bayesdyad import checks
from bayesdyad.api import Fit
from bayesdyad.priors.blocks import ITEM
from bayesdyad.reporting.document import CI_PROB, COUNT, PERCENT, Column, Section, Table, capitalize, join_words
from bayesdyad.reporting.study import Study

# The fewest with which a p-value can be below 0.01.
_REPLICATE_COUNT = 100
# Large data rejects any model. Only a gap of this size in a proportion, beyond its interval, is put in the summary.
_MATERIAL_GAP = 0.1
_NEGLIGIBLE_GAP = 0.01
_CALIBRATION_BIN_COUNT = 5
# `Fit.diagnose` adds an importance sampling check to a Laplace fit's own. It takes about 0.6 s for this many entries.
_MAX_DIAGNOSED_ENTRIES = 10_000


def _has_numerical_problems(fit: Fit) -> bool:
    if fit.method == "laplace" and len(fit.data.links) > _MAX_DIAGNOSED_ENTRIES:
        return bool(fit.posterior.draws.problems)
    return not fit.diagnose().ok


def build_estimation_section(study: Study) -> Section:
    fit = study.fit
    cautions = []
    if fit.method == "prior":
        cautions.append("These results show the model's assumptions alone. They are not estimated from the data.")
    elif _has_numerical_problems(fit):
        cautions.append(
            "The estimation did not pass its numerical checks, so the results and intervals are provisional."
        )
    text = " ".join(cautions) or "The estimation found no numerical problem."
    if fit.plug_in:
        text += " It gives single best estimates: forecasts omit their uncertainty, and any intervals are approximate."
    elif fit.posterior.draws.has_intervals:
        text += f" Given the model, each true value lies in its interval with a probability of {CI_PROB:.0%}."
    ignored = study.unmodelled_groups
    if study.cluster is not None and study.clustered is not None:
        ignored = [name for name in ignored if name != study.cluster]
        noun = study.words.get_group_noun(study.cluster)
        text += f" The intervals allow for the similarity of {study.words.ranking.plural} by the same {noun}."
    if ignored:
        nouns = " or ".join(dict.fromkeys(study.words.get_group_noun(name) for name in ignored))
        text += (
            f" The model treats {study.words.ranking.plural} with the same {nouns} as independent. If they resemble "
            "each other, the intervals are too narrow."
        )
    if not fit.set_builder.has_all_rankings:
        cautions.append("Later batches of data were used in the estimates, but the counts describe only the first.")
    return Section("Estimation", text, cautions=cautions)


def build_coverage_section(study: Study, listed_items: pd.Index) -> Section | None:
    """Name the `listed_items` whose strength the data cannot determine."""
    fit, words = study.fit, study.words
    if ITEM not in fit.posterior.inputs.id_kinds or study.type == "conjoint":
        return None
    description = fit.data.describe()
    isolated = [item for component in description.components[1:] for item in component]
    statements = {
        f"Never compared with the main group of {words.item.plural}, even indirectly": pd.Index(isolated),
        "Never beaten, so the data sets no upper limit on the strength": description.unbeaten,
        "Never ahead of another, so the data sets no lower limit on the strength": description.winless,
    }
    statements = {statement: listed_items.intersection(items, sort=False) for statement, items in statements.items()}
    points = [
        f"{text}: {join_words(study.get_item_labels(items))}." for text, items in statements.items() if len(items)
    ]
    if not points:
        return None
    is_leader_affected = any(listed_items[0] in items for items in statements.values())
    cautions = ["The leader's strength rests partly on assumptions: see “Gaps in the data”."] * is_leader_affected
    text = f"The results for some {words.item.plural} rest partly on the model's assumptions."
    return Section("Gaps in the data", text, points=points, cautions=cautions)


def _describe_misfit(study: Study, statistic: str, table: pd.DataFrame) -> str:
    """Describe the cell that is furthest from its replicates, in standard deviations."""
    cell = table["z"].abs().idxmax()
    observed, expected = (PERCENT.format(table[name][cell]) for name in ("observed", "mean"))
    figures = f"in {observed} of cases, against an expected {expected}"
    # In pairs and in single choices, ranks are not how the reader thinks of the results.
    if statistic == "rank_marginals" and not (study.has_pairs or study.has_single_choices):
        return f"The clearest gap: {study.get_item_labels(cell[:1])[0]} takes rank {cell[1]} {figures}."
    if statistic == "win_rates" and not study.has_pairs:
        first, second = study.get_item_labels(cell)
        return f"The clearest gap: between {first} and {second}, {first} is ahead {figures}."
    return f"Ties occur {figures}." if statistic == "tie_rate" else ""


def build_model_check_section(study: Study) -> Section:
    words = study.words
    check = checks.predictive(study.fit, draws=_REPLICATE_COUNT, random_seed=0)
    unit = "position in the task" if study.type == "conjoint" and study.has_positions else words.item
    outcome = "is chosen" if study.has_single_choices else "takes each rank"
    outcome = "wins" if study.has_pairs and study.type == "leaderboard" else outcome
    subjects = {
        "rank_marginals": f"how often each {unit} {outcome}",
        "win_rates": f"how often each {unit} is ahead of each other one",
        "tie_rate": "how often ties occur",
        "stages": "how often the favourite prevails",
    }
    points, has_misfit, is_material = [], False, False
    for statistic, table in check.tables.items():
        if statistic == "rank_marginals" and study.has_single_choices:
            table = table[table.index.get_level_values(1) == 1]
        if statistic not in check.flagged:
            points.append(f"As expected: {subjects[statistic]}.")
            continue
        if statistic != "stages" and (table["observed"] - table["mean"]).abs().max() < _NEGLIGIBLE_GAP:
            points.append(f"As expected, to within a percentage point: {subjects[statistic]}.")
            continue
        has_misfit = True
        points.append(f"Not as expected: {subjects[statistic]}. {_describe_misfit(study, statistic, table)}".strip())
        cell = table.loc[table["z"].abs().idxmax()]
        excess = max(cell["lower"] - cell["observed"], cell["observed"] - cell["upper"])
        # A sparse pair's win rate has large gaps by chance, and "stages" is not a proportion.
        is_material |= statistic in ("rank_marginals", "tie_rate") and excess > _MATERIAL_GAP
    text = "The real data was compared with data simulated from the statistical model."
    if has_misfit:
        text += " Where they differ by more than chance, close results are less certain than their intervals suggest."
    cautions = ["The model misses a large pattern in the data: see “Fit to the data”."] * bool(is_material)
    return Section("Fit to the data", text, points=points, cautions=cautions)


def build_calibration_section(study: Study) -> Section:
    table = checks.calibration(study.fit, bins=_CALIBRATION_BIN_COUNT, random_seed=0)
    columns = [
        Column("Predicted", table["predicted"], PERCENT),
        Column("Observed", table["observed"], PERCENT, table[["lower", "upper"]]),
        Column(f"{capitalize(study.words.ranking.plural)} checked", table["pairs"], COUNT),
    ]
    text = (
        f"For {study.words.ranking.plural} with a winner: the probability that the model gives the favourite, and how "
        "often the favourite won. The two should be close. The check uses the same data as the estimation, so it is "
        "no test of forecasts. Large data is sampled."
    )
    excess = table["predicted"] - table["upper"], table["lower"] - table["predicted"]
    for gaps, direction in zip(excess, ("less", "more"), strict=True):
        if gaps.max() > _NEGLIGIBLE_GAP:
            predicted = PERCENT.format(table["predicted"][gaps.idxmax()])
            text += f" Favourites at about {predicted} won {direction} often than predicted."
    return Section("Predicted against observed", text, Table("calibration", columns))
