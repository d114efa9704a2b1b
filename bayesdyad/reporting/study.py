"""The type of study behind a fit, and the user's options for its report."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bayesdyad._typing import Array
from bayesdyad.api import Fit
from bayesdyad.data.features import is_categorical
from bayesdyad.data.outside_option import is_outside
from bayesdyad.data.pairs import ADVANTAGE
from bayesdyad.data.source import as_names
from bayesdyad.errors import BayesDyadError, DataError, ModelError, closest, require_choice, show
from bayesdyad.interpret.averages import levels_of
from bayesdyad.kernels import layout
from bayesdyad.market.products import attributes, get_shown_values, require_number
from bayesdyad.market.respondents import trait
from bayesdyad.posterior.sandwich import adjust_for_clusters
from bayesdyad.priors.blocks import CONTEXT, ITEM
from bayesdyad.reporting.standings import list_group_terms
from bayesdyad.reporting.vocabulary import Nouns, Vocabulary, infer_nouns, is_category_name, is_person_name

SURVEY_TYPES = ("conjoint", "choice", "maxdiff")
STUDY_TYPES = (*SURVEY_TYPES, "leaderboard", "selection")
# More levels than this give more tables than a reader can compare.
MAX_CATEGORY_LEVELS = 20
_MAX_SEGMENT_LEVELS = 7
_MAX_SEGMENT_TRAITS = 2
# Larger sets of items without ids are search results or the like, and not survey tasks.
_MAX_TASK_SIZE = 12
# A position's mean attribute is within this many standard deviations, or standard errors, of the overall mean.
_MAX_POSITION_GAP, _MAX_POSITION_Z = 0.3, 5.0
# With more categorical context features, contexts are too varied for a board each.
_MAX_CATEGORY_FEATURES = 2
_POSITION_PATTERN = r"(?i)((alt|alternative|concept|option|product)[ _]?)?(\d+|[a-l])"


@dataclass(frozen=True)
class Study:
    """A fit with the options of `bayesdyad.report`."""

    fit: Fit
    price: str | None = None
    scenarios: Any = None
    fixtures: Any = None
    new_items: Any = None
    by: Any = None
    active: Any = None
    labels: Mapping[Any, str] = field(default_factory=dict)
    requested_type: str | None = None
    show_ids: bool = False
    units: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not isinstance(self.fit, Fit):
            raise ModelError(f"report takes a Fit, as Model.fit returns, and not {show(type(self.fit).__name__)}.")
        data = self.fit.data
        if not len(data):
            raise DataError("A report needs the training rankings, and this fit does not keep them.")
        require_choice("study", self.requested_type, (None, *STUDY_TYPES))
        if self.price is not None:
            require_number(self.fit, self.price)
        for name in as_names(self.by):
            if message := self.find_breakdown_error(name):
                raise ModelError(message)
        for option, texts in (("labels", self.labels), ("units", self.units)):
            if not isinstance(texts, Mapping) or not all(isinstance(text, str) for text in texts.values()):
                raise ModelError(f"{option}= takes a dict from names to strings, not {show(texts)}.")
        features = [*data.context_features, *data.item_features, *data.dyad_features]
        for name in self.units:
            if name not in features:
                raise ModelError(f"units= names {show(name)}, which is no feature.{closest(name, features)}")
        self._require_known_labels()

    def _require_known_labels(self) -> None:
        if not self.labels:
            return
        data = self.fit.data
        known = {*Nouns._fields, *map(str, data.items)}
        for table in (data.context_features, data.item_features, data.dyad_features, data.groups):
            for name, values in table.items():
                known |= {str(name), *map(str, values.unique())}
        for name in map(str, self.labels):
            if name not in known:
                raise ModelError(
                    f"labels= names {show(name)}, which is no feature, group, level or item.{closest(name, known)}"
                )

    @cached_property
    def set_sizes(self) -> Array:
        """The number of items in each ranking, without a none option or an anchor."""
        data = self.fit.data
        return np.add.reduceat(1 * ~is_outside(data), data.offsets[:-1])

    @cached_property
    def _ranked_items(self) -> pd.Index:
        data = self.fit.data
        return data.items[np.unique(data.item_codes[~is_outside(data)])]

    @cached_property
    def has_pairs(self) -> bool:
        return bool((np.diff(self.fit.data.offsets) == 2).all())

    @cached_property
    def has_single_choices(self) -> bool:
        """Whether each ranking names only one best item."""
        data = self.fit.data
        group_counts = np.add.reduceat(1 * (data.links == layout.BELOW), data.offsets[:-1])
        return bool((group_counts <= 2).all() and not (data.links == layout.TIED).any()) and not self.is_maxdiff

    @cached_property
    def is_maxdiff(self) -> bool:
        """Whether most rankings are a best, a worst and an unordered middle, among items without attributes."""
        data = self.fit.data
        sizes = np.diff(data.offsets)
        if self.fit.posterior.inputs.features["dyad"]:
            return False
        starts_group = data.links == layout.BELOW
        has_ends = starts_group[data.offsets[:-1] + (sizes > 1)] & starts_group[data.offsets[1:] - 1]
        has_middle = (sizes > 3) & (data.links[data.offsets[1:] - 2] == layout.UNORDERED)
        return bool(np.mean(has_ends & has_middle) > 0.5)

    @cached_property
    def attributes(self) -> list[str]:
        """The item and dyad features that the model reads."""
        return [name for name in attributes(self.fit) if name != ADVANTAGE]

    @cached_property
    def has_distinct_items(self) -> bool:
        """Whether the model can tell the items apart without their dyad features."""
        inputs = self.fit.posterior.inputs
        return ITEM in inputs.id_kinds or inputs.reads_item_names or bool(inputs.features["item"])

    @cached_property
    def type(self) -> str:
        """One of `STUDY_TYPES`."""
        if self.requested_type is not None:
            return self.requested_type
        if self.is_maxdiff:
            return "maxdiff"
        data, inputs = self.fit.data, self.fit.posterior.inputs

        is_task = self.set_sizes.max() <= _MAX_TASK_SIZE and not inputs.reads_time
        # As with travel modes, or with the positions in a conjoint task.
        has_fixed_items = is_task and 2 * self.set_sizes.mean() >= len(self._ranked_items)
        has_dyad_attributes = any(name in inputs.features["dyad"] for name in self.attributes)
        if has_dyad_attributes and not self.has_distinct_items:
            has_named_items = has_fixed_items and not self.has_positions
            return "choice" if has_named_items else "conjoint" if is_task else "selection"
        if has_dyad_attributes and has_fixed_items and "left" not in data.columns:
            return "conjoint" if self.has_positions else "choice"
        if is_task and self.has_single_choices and "left" not in data.columns:
            if has_fixed_items and (self.attributes or not self.has_pairs):
                return "choice"
            if self.attributes and ITEM not in inputs.id_kinds:
                return "conjoint"
        names = inputs.features["context"]
        are_categories = len(names) <= _MAX_CATEGORY_FEATURES and all(
            levels_of(self.fit, (CONTEXT, name)) for name in names
        )
        if names and (inputs.features["item"] or not are_categories):
            return "selection"
        return "leaderboard" if self.has_distinct_items else "selection"

    @cached_property
    def words(self) -> Vocabulary:
        nouns = infer_nouns(
            self.fit.data, self.type, has_pairs=self.has_pairs, has_single_choices=self.has_single_choices
        )
        return Vocabulary.from_nouns(nouns, self.labels, self.units)

    @cached_property
    def unmodelled_groups(self) -> list[str]:
        """The groups with repeated labels whose rankings the likelihood treats as independent."""
        groups, inputs = self.fit.data.groups, self.fit.posterior.inputs
        modelled = [*inputs.groups, *inputs.traits]
        return [name for name in groups if name not in modelled and groups[name].duplicated().any()]

    @cached_property
    def cluster(self) -> str | None:
        """The unmodelled group that identifies a survey's respondents."""
        return next(filter(is_person_name, self.unmodelled_groups), None) if self.type in SURVEY_TYPES else None

    @cached_property
    def clustered(self) -> Study | None:
        """This study with sandwich intervals by `cluster`, or None if there is none or the fit does not allow them."""
        if self.cluster is None:
            return None
        try:
            posterior = adjust_for_clusters(self.fit.posterior, self.fit.set_builder, self.cluster)
        except BayesDyadError:
            return None
        return replace(self, fit=replace(self.fit, _posterior=posterior))

    @cached_property
    def _board_variables(self) -> list[str]:
        """The groups and context features that change the items' order."""
        posterior = self.fit.posterior
        varying = list_group_terms(self.fit).values()
        names = [self.fit.data.columns.get(CONTEXT, name) if name == CONTEXT else name for name in varying]
        return list(dict.fromkeys([*names, *posterior.inputs.features["context"]]))

    @cached_property
    def categories(self) -> list[str]:
        """Those of the `_board_variables` that have few levels, whose labels may be shown."""
        fit = self.fit
        names = []
        for name in self._board_variables:
            if name in fit.posterior.inputs.features["context"]:
                is_shown = bool(levels_of(fit, (CONTEXT, name))) and (self.show_ids or not is_person_name(name))
            else:
                is_shown = self.show_ids or is_category_name(name)
            if name in as_names(self.by) or (is_shown and 1 < trait(fit.data, name).nunique() <= MAX_CATEGORY_LEVELS):
                names.append(name)
        return names

    @cached_property
    def segments(self) -> list[str]:
        """The traits by which survey results are broken down: those in `by`, or else some that the model reads."""
        if self.by is not None:
            return as_names(self.by)
        inputs = self.fit.posterior.inputs
        traits = self.fit.data.context_features
        names = [name for name in dict.fromkeys([*inputs.traits, *inputs.features["context"]]) if name in traits]
        names = [name for name in names if is_categorical(traits[name]) or levels_of(self.fit, (CONTEXT, name))]
        names = [name for name in names if traits[name].nunique() <= _MAX_SEGMENT_LEVELS and not is_person_name(name)]
        return names[:_MAX_SEGMENT_TRAITS]

    @cached_property
    def has_positions(self) -> bool:
        """Whether the items are interchangeable positions in a task, such as 1, 2, 3 or concept_a, concept_b."""
        data, items = self.fit.data, self._ranked_items
        if self.fit.posterior.inputs.features["item"] or self.set_sizes.max() < len(items):
            return False
        if not items.astype(str).str.fullmatch(_POSITION_PATTERN).all():
            return False
        # Numbered travel modes differ systematically in their attributes, and positions in a design do not.
        is_product = ~is_outside(data)
        numbers = data.dyad_features[is_product].select_dtypes("number")
        by_item = numbers.groupby(data.item_codes[is_product])
        gaps = (by_item.mean() - numbers.mean()).abs() / numbers.std()
        thresholds = np.maximum(_MAX_POSITION_GAP, _MAX_POSITION_Z / np.sqrt(by_item.size()))
        return not (self.has_distinct_items and gaps.gt(thresholds, axis=0).any(axis=None))

    def is_indicator(self, name: str) -> bool:
        """Whether an attribute takes exactly the values 0 and 1."""
        return set(get_shown_values(self.fit, name).unique()) == {0, 1}

    def get_item_labels(self, items: Any) -> list[str]:
        """A conjoint task's items are positions, and a none option has an arbitrary id."""
        words = self.words
        defaults = {self.fit.data.columns.get("none"): "“None of these”"}
        if self.type in ("conjoint", "choice"):
            is_code = self._ranked_items.astype(str).str.fullmatch(r"\d+|[A-Za-z]")
            defaults |= {item: f"{words.item} {item}" for item in self._ranked_items[is_code]}
        return [words.labels.get(str(item), defaults.get(item, str(item))) for item in items]

    def find_breakdown_error(self, name: str) -> str | None:
        """Return why the report cannot show results by this group or context feature, if it cannot."""
        fit = self.fit
        inputs = fit.posterior.inputs
        level_count = trait(fit.data, name).nunique()
        is_survey = self.type in SURVEY_TYPES
        if level_count > MAX_CATEGORY_LEVELS:
            return f"by={show(name)} has {level_count:,} values, and a report shows at most {MAX_CATEGORY_LEVELS}."
        is_respondent = is_survey and name in inputs.groups and not is_category_name(name)
        if (is_person_name(name) or is_respondent) and not self.show_ids:
            return f"by={show(name)} would show respondent ids. To allow that, pass show_ids=True."
        if not is_survey and (self.type != "leaderboard" or name not in self._board_variables):
            return f"by={show(name)} needs a leaderboard that depends on it. Add Varying({show(name)}) to the model."
        return None
