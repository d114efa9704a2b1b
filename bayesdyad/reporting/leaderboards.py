"""The sections of a league, an arena or a poll."""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from bayesdyad.api import Fit
from bayesdyad.data.pairs import ADVANTAGE
from bayesdyad.data.times import are_dates
from bayesdyad.errors import DataError, closest, show
from bayesdyad.families import PlackettLuceFamily
from bayesdyad.kernels import layout
from bayesdyad.market.respondents import trait
from bayesdyad.posterior.fixtures import Fixtures, read_fixtures
from bayesdyad.posterior.group_effects import find_judge_effects, find_strata, list_factors
from bayesdyad.posterior.leaderboard import Leaderboard
from bayesdyad.priors.blocks import ITEM
from bayesdyad.reporting import standings
from bayesdyad.reporting.document import (
    CI_PROB,
    COUNT,
    PROBABILITY,
    RATIO,
    SIGNED,
    Column,
    Section,
    Table,
    capitalize,
    format_label,
    join_words,
)
from bayesdyad.reporting.overview import describe_neutral_ground
from bayesdyad.reporting.selection import list_items
from bayesdyad.reporting.study import Study
from bayesdyad.reporting.vocabulary import is_person_name

_BOARD_ROW_COUNT = 30
# The rows of all the boards of one category together, and the limits for each.
_CATEGORY_ROW_COUNT = 40
_CATEGORY_ROW_LIMITS = (5, 10)
_FORECAST_ITEM_COUNT = 5
_TRAJECTORY_COUNT = 6
_TRAJECTORY_TIME_COUNT = 25
_RATER_ROW_COUNT = 10
# With fewer rankings than this, an item's strength is mostly its prior.
_MIN_RANKING_COUNT = 10
# From this probability of being the best, the summary calls a lead clear.
_CLEAR_LEAD_PROBABILITY = 0.95
_VENUES = {1: "home", 0: "neutral", -1: "away"}


@dataclass(frozen=True)
class Leaderboards:
    study: Study

    @cached_property
    def activity(self) -> standings.Activity:
        return standings.find_active_items(self.study.fit, self.study.active)

    @cached_property
    def items(self) -> Any:
        return list_items(self.study, self.activity.active_items)

    @cached_property
    def _population_fit(self) -> Fit:
        return standings.remove_group_effects(self.study.fit)

    @cached_property
    def _strata(self) -> set[str]:
        """The groups, such as topics, that the overall board averages over as `Fit.leaderboard` does."""
        fit = self.study.fit
        if self.study.new_items is not None:
            return set()
        return list_factors(fit.posterior) & find_strata(fit.data)

    @cached_property
    def overall(self) -> pd.DataFrame:
        if self._strata:
            fit = self.study.fit
            options: dict[str, Any] = dict.fromkeys(("time", "by", "of", "active", "anchor"))
            options |= {"scale": "utility", "ci_prob": CI_PROB, "has_tiers": True, "items": self.activity.active_items}
            board = Leaderboard(fit.posterior, fit.data, fit.coverage, **options)
            names = {"utility": "mean", "utility_lower": "lower", "utility_upper": "upper"}
            names |= {"lower": "rank_lower", "upper": "rank_upper", "p_best": "p_best", "tier": "tier"}
            return board.build_table().reindex(columns=list(names)).rename(columns=names)
        return standings.compute_standings(
            self._population_fit, standings.build_board_set(self._population_fit, self.items)
        )

    def _build_columns(self, table: pd.DataFrame, counts: Any, ranks: Any) -> list[Column]:
        words = self.study.words
        return [
            Column("Rank", ranks, COUNT),
            Column(capitalize(words.item), self.study.get_item_labels(table.index)),
            Column.from_summary("Strength", table, SIGNED, chart="bar"),
            Column("Tier", table["tier"], COUNT, is_secondary=True),
            Column(
                "Plausible ranks",
                map(COUNT.format_range, table[["rank_lower", "rank_upper"]].to_numpy()),
                is_secondary=True,
            ),
            Column("Probability best", table["p_best"], PROBABILITY),
            Column(capitalize(words.ranking.plural), counts, COUNT, is_secondary=True),
        ]

    @cached_property
    def _setting(self) -> str:
        """The values of the context features for the overall board, in parentheses, or the empty string."""
        words = self.study.words
        context = standings.build_typical_context(self.study.fit, {})
        if self._strata or context is None or context.columns.empty:
            return ""
        values = [
            f"{words.get_label(name)}: {'the commonest' if is_person_name(name) else words.get_label(value)}"
            for name, value in context.iloc[0].items()
        ]
        return f" ({join_words(values, 3)})"

    def _describe_conditions(self) -> str:
        fit, words = self.study.fit, self.study.words
        sentences = []
        if fit.posterior.inputs.features["dyad"]:
            names = join_words(words.get_labels(fit.posterior.inputs.features["dyad"]))
            sentences.append(f"The {words.item.plural} are compared on equal terms, net of {names}.")
        if judges := find_judge_effects(fit.posterior):
            reference = words.get_label(judges.reference)
            sentences.append(f"The results are for the judge “{reference}”, with the other judges' biases removed.")
        if self._strata:
            nouns = join_words(words.get_group_noun(name).plural for name in sorted(self._strata))
            sentences.append(f"The board averages over the {nouns}, weighted by their {words.ranking.plural}.")
        elif groups := dict.fromkeys(map(words.get_group_noun, standings.list_group_terms(fit).values())):
            article = "one new" if standings.list_group_terms(self._population_fit) else "a typical"
            sentences.append(f"The board is for {article} {join_words(groups)}.")
        if self._setting:
            sentences.append(f"It is for the most typical setting{self._setting}.")
        if len(inactive := self.activity.inactive_items):
            absence = self.activity.max_absence or 0.0
            has_dates = fit.data.times is not None and are_dates(fit.data.times)
            duration = f"{12 * absence:.0f} months" if has_dates and absence > 0.25 else f"{365.25 * absence:.0f} days"
            sentences.append(
                f"The board omits {words.item.format_count(len(inactive))} with no {words.ranking} in the last "
                f"{duration if has_dates else f'{format_label(float(absence))} periods'}."
            )
        return " ".join(sentences)

    def _describe_leader(self) -> str:
        first, *others = self.study.get_item_labels(self.overall.index[:3])
        return f"{first} leads{self._setting}" + f", ahead of {join_words(others)}" * bool(others) + "."

    def _describe_lead_certainty(self) -> str:
        probability = self.overall["p_best"].iloc[0]
        if np.isnan(probability):
            return ""
        verdict = "clear" if probability >= _CLEAR_LEAD_PROBABILITY else "not certain"
        return f" The lead is {verdict}: the probability of truly being the best is {PROBABILITY.format(probability)}."

    def build_overall_section(self) -> Section:
        fit, words, table = self.study.fit, self.study.words, self.overall
        counts = fit.coverage.reindex(table.index, fill_value=0.0)
        text = [self._describe_leader(), f"Strength is 0 for the average {words.item} on the board."]
        if isinstance(fit.posterior.family, PlackettLuceFamily):
            text.append("A lead of 1 means coming ahead 73% of the time, ties aside.")
        if table["tier"].notna().any():
            text.append(f"The data cannot separate the {words.item.plural} within a tier.")
        text.append(self._describe_conditions())
        row_count = len(table) if len(table) <= 2 * _BOARD_ROW_COUNT else _BOARD_ROW_COUNT
        if len(sparse := counts[:row_count].loc[lambda counts: counts < _MIN_RANKING_COUNT]):
            text.append(
                f"Fewer than {_MIN_RANKING_COUNT} {words.ranking.plural} support the position of "
                f"{join_words(self.study.get_item_labels(sparse.index), 5)}."
            )
        title = "Leaderboard"
        if fit.posterior.inputs.reads_time:
            present = self.activity.present
            title += f", as of {format_label(present) if isinstance(present, pd.Timestamp) else f'{present:.12g}'}"
        columns = self._build_columns(table, counts, np.arange(len(table)) + 1)
        return Section(
            title,
            " ".join(filter(None, text)),
            Table("leaderboard", columns, max_row_count=row_count),
            headlines=[self._describe_leader() + self._describe_lead_certainty()],
        )

    def build_category_section(self, name: str) -> Section:
        study, data, words = self.study, self.study.fit.data, self.study.words
        fit = standings.remove_group_effects(study.fit, "context" if name == data.columns.get("context") else name)
        values = trait(data, name)
        owners = layout.owners(data.offsets)
        counts = pd.Series(data.weights[owners]).groupby([values.to_numpy()[owners], data.items[data.item_codes]]).sum()
        noun = words.get_group_noun(name)
        boards, leaders = [], {}
        for level in counts.index.unique(0):
            board = standings.compute_standings(
                fit, standings.build_board_set(fit, self.items, {name: level}), with_tiers=False
            )
            label = words.get_label(level)
            label = capitalize(f"{noun} {label}") if label.isdigit() else label
            leaders[label] = study.get_item_labels(board.index[:1])[0]
            level_counts = counts[level].reindex(board.index, fill_value=0.0)
            boards.append(board.assign(level=label, rank=np.arange(len(board)) + 1, count=level_counts))
        table = pd.concat(boards)
        columns = [Column(capitalize(noun), table["level"]), *self._build_columns(table, table["count"], table["rank"])]
        row_count = int(np.clip(_CATEGORY_ROW_COUNT // len(boards), *_CATEGORY_ROW_LIMITS))
        return Section(
            f"Leaderboard by {noun}",
            f"Each board is estimated from all the {words.ranking.plural}, so it also ranks {words.item.plural} "
            f"with few {words.ranking.plural} for that {noun}. The counts are for that {noun} alone.",
            Table(f"leaderboard_by_{study.categories.index(name) + 1}", columns, "tables", row_count),
            headlines=[_describe_category_leaders(leaders, noun.plural, noun)],
        )

    def build_head_to_head_section(self) -> Section | None:
        """Forecast the pairs among the leaders, unless the user has listed fixtures."""
        study, words = self.study, self.study.words
        leaders = self.overall.index[:_FORECAST_ITEM_COUNT]
        # A forecast would be for a new level of a stratum, and could contradict the board.
        if not study.has_pairs or study.fixtures is not None or len(leaders) < 2 or self._strata:
            return None
        items = self.items.loc[leaders] if isinstance(self.items, pd.DataFrame) else leaders
        # With the group effects kept, the forecast averages over new groups.
        sets = standings.build_board_set(study.fit, items)
        wins, ties = (
            study.fit.pairwise_probabilities(dyads=sets, of=of).squeeze("context").to_pandas().loc[leaders, leaders]
            for of in ("ranking", "tie")
        )
        left, right = np.transpose(list(combinations(range(len(leaders)), 2)))
        win, tie = wins.to_numpy()[left, right], ties.to_numpy()[left, right]
        outcomes = pd.DataFrame({"left": (1 - tie) * win, "tie": tie, "right": (1 - tie) * (1 - win)})
        condition = describe_neutral_ground(study.fit)
        if condition and words.ranking != "match":
            condition = "with all else equal"
        text = f"The probability of each result in one new {words.ranking} between two of the leaders"
        text += f", {condition}" * bool(condition) + f"{self._setting}."
        return self._build_forecast_section("Head-to-head forecasts", text, leaders[left], leaders[right], outcomes)

    def build_fixture_section(self) -> Section | None:
        fit, fixtures = self.study.fit, self.study.fixtures
        if fixtures is None:
            return None
        # A list of pairs cannot hold the column that gave the advantage in training.
        is_neutral = (
            isinstance(fixtures, list | tuple)
            and ADVANTAGE in fit.posterior.inputs.features["dyad"]
            and fit.data.columns.get(ADVANTAGE) is not True
        )
        advantage = False if is_neutral else None
        listed = read_fixtures(fit.set_builder, fixtures, advantage=advantage)
        left, right = (listed.sets.items[codes] for codes in listed.sides.T)
        self._require_known_items(left.append(right))
        text = f"The probability of each result in each listed {self.study.words.ranking}"
        text += ", on neutral ground." if is_neutral else "."
        outcomes = fit.outcome_probabilities(fixtures, advantage=advantage)
        return self._build_forecast_section("Forecasts", text, left, right, outcomes, listed)

    def _require_known_items(self, items: pd.Index) -> None:
        """A misspelled name would get the forecast of an average new item."""
        fit = self.study.fit
        if ITEM in fit.posterior.inputs.id_kinds and len(unknown := items.difference(fit.data.items)):
            raise DataError(
                f"fixtures= names {show(unknown[0])}, which the data lacks.{closest(unknown[0], fit.data.items)} "
                "For an item with no results yet, list it in the data's items=."
            )

    def _list_venues(self, fixtures: Fixtures) -> list[str] | None:
        """Return where each fixture's left side plays, if the model has a home advantage."""
        if self.study.words.ranking != "match" or ADVANTAGE not in self.study.fit.posterior.inputs.features["dyad"]:
            return None
        first, second = fixtures.sets.dyad_features[ADVANTAGE].to_numpy(float).reshape(-1, 2).T
        signs = np.sign(np.where(fixtures.is_swapped, second - first, first - second))
        return [_VENUES[sign] for sign in signs]

    def _build_forecast_section(
        self, title: str, text: str, left: Any, right: Any, outcomes: pd.DataFrame, fixtures: Fixtures | None = None
    ) -> Section:
        study = self.study
        times, venues = (None, None) if fixtures is None else (fixtures.sets.times, self._list_venues(fixtures))
        left, right = study.get_item_labels(left), study.get_item_labels(right)
        tie = "draw" if study.words.ranking == "match" else "tie"
        has_ties = bool(outcomes["tie"].any())
        headings = {"left": "Win", **({"tie": capitalize(tie)} if has_ties else {}), "right": "Loss"}
        columns = [Column("Date", times, is_secondary=True)] if times is not None else []
        columns += [Column(capitalize(study.words.item), left), Column("Opponent", right)]
        columns += [Column("Venue", venues)] if venues else []
        columns += [Column(heading, outcomes[name], PROBABILITY, chart="heat") for name, heading in headings.items()]
        win, draw, loss = map(PROBABILITY.format, outcomes.iloc[0])
        venue = {"home": " at home", "away": " away", "neutral": " on neutral ground"}[venues[0]] if venues else ""
        headline = (
            f"Forecast for {left[0]}{venue} against {right[0]}: win {win}, {f'{tie} {draw}, ' * has_ties}loss {loss}."
        )
        return Section(title, text, Table("forecasts", columns), headlines=[headline])

    def build_trajectory_section(self) -> Section | None:
        fit, words = self.study.fit, self.study.words
        if not fit.posterior.inputs.reads_time or fit.data.times is None or fit.posterior.inputs.features["context"]:
            return None
        leaders = self.overall.index.intersection(fit.data.items, sort=False)[:_TRAJECTORY_COUNT]
        times = fit.data.times.unique().sort_values()
        times = times[np.unique(np.linspace(0, len(times) - 1, _TRAJECTORY_TIME_COUNT).round().astype(int))]
        if len(times) < 2:
            return None
        table = fit.trajectories(leaders, times, ci_prob=CI_PROB)
        # Before an item's first appearance its path is only an extrapolation.
        owners = layout.owners(fit.data.offsets)
        first_times = pd.Series(fit.data.times[owners]).groupby(fit.data.items[fit.data.item_codes]).min()
        table = table[table.index.get_level_values(1) >= first_times[table.index.get_level_values(0)].to_numpy()]
        text = (
            f"The estimated paths of the current leaders. Here 0 is the average of all {words.item.plural} in the "
            "data, active or not."
        )
        columns = [
            Column(capitalize(words.item), self.study.get_item_labels(table.index.get_level_values(0))),
            Column("Time", table.index.get_level_values(1)),
            Column.from_summary("Strength", table, SIGNED),
        ]
        return Section("Strength over time", text, Table("strength_over_time", columns), is_time_series=True)


def _describe_category_leaders(leaders: dict[str, str], plural: str, singular: str) -> str:
    counts = pd.Series(leaders).value_counts()
    if len(counts) == 1:
        return f"{counts.index[0]} leads for every {singular}."
    if len(leaders) <= _CATEGORY_ROW_LIMITS[0]:
        return f"The leaders by {singular}: {join_words(f'{item} ({level})' for level, item in leaders.items())}."
    return (
        f"The leader differs by {singular}: {counts.index[0]} leads in {counts.iloc[0]} of the {len(leaders)} {plural}."
    )


def build_rater_section(study: Study) -> Section | None:
    """Raters are listed only with `show_ids`, as a row without an id tells the reader nothing."""
    id_kinds = sorted(study.fit.posterior.family.id_kinds)
    tables = [study.fit.raters(kind.removeprefix("group:"), ci_prob=CI_PROB) for kind in id_kinds]
    table = next((table for table in tables if "p_random" in table), None)
    if table is None:
        return None
    noun, ranking = study.words.get_group_noun(table.index.name), study.words.ranking
    is_random = table["p_random"] > 0.5
    fraction = table["rankings"][is_random].sum() / table["rankings"].sum()
    text = f"None of the {noun.format_count(len(table))} is likely to have answered at random."
    if is_random.any():
        text = (
            f"Of {noun.format_count(len(table))}, {is_random.sum():,} probably answered at random. They gave "
            f"{PROBABILITY.format(fraction)} of the {ranking.plural}."
        )
    text += f" Less consistent {noun.plural} count for less in all results."
    columns = [
        Column(capitalize(noun), map(str, table.index)),
        Column(capitalize(ranking.plural), table["rankings"], COUNT),
        Column("Probability of answering at random", table["p_random"], PROBABILITY),
        Column("Reliability (1 is typical)", table["reliability"], RATIO),
    ]
    listing = Table("raters", columns, max_row_count=_RATER_ROW_COUNT) if study.show_ids else None
    return Section(f"Quality of the {noun.plural}", text, listing)
