"""What an `Elicitation` learns when it starts from a utility: the parameters that all its respondents share."""

from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayesdyad._typing import Array
from bayesdyad.api import Fit
from bayesdyad.data import Rankings
from bayesdyad.data.assemble import find_tie_sizes
from bayesdyad.data.comparison_graph import is_informative
from bayesdyad.elicit.learner import Learner, collect_answers
from bayesdyad.elicit.pool import Key
from bayesdyad.elicit.posterior import OnlinePosterior
from bayesdyad.elicit.posterior_samples import FitSamples, PosteriorSamples
from bayesdyad.elicit.response_log import Entry
from bayesdyad.elicit.study import Study
from bayesdyad.elicit.suggestions import asked_in
from bayesdyad.errors import DataError, ModelError
from bayesdyad.families import Family, GradedPairsFamily
from bayesdyad.fitting import methods
from bayesdyad.fitting.settings import Settings
from bayesdyad.kernels.layout import BELOW
from bayesdyad.model.specification import Specification
from bayesdyad.posterior.term_posterior import TermPosterior

# Numbers in the draws of a fit, past which it takes fewer than 4 × 1000.
_MAX_FIT_ELEMENTS = 4_000_000


def resolve_grades(family: Family | None, answer: str, data: Rankings | None) -> Family | None:
    """The grades must be known before the first answer: those of the existing data, or else a five-point scale."""
    if family is None and answer == "graded":
        family = GradedPairsFamily()
    if not isinstance(family, GradedPairsFamily) or family.grades is not None:
        return family
    if isinstance(data, Rankings) and data.margins is not None:
        return replace(family, grades=family.resolve(data).win_grades)
    return replace(family, grades=(1, 2))


class StudyLearner(Learner):
    def __init__(
        self, study: Study, data: Rankings | None, size: int, make_rng: Callable[[], np.random.Generator]
    ) -> None:
        specification = study.specification
        self.study = study
        self.pool = study.pool
        self.family = study.family
        self.inputs = specification.inputs
        self.title = repr(specification.utility)
        self._earlier = data
        self._size = size
        self._make_rng = make_rng
        Settings(method="laplace", draws=1, chains=1, rng=make_rng(), progressbar=False).check_against(specification)
        specification.family.likelihood(study.coverage)  # Refuses, now, what the family cannot describe.
        self.posterior = OnlinePosterior(specification, study.coverage, make_rng())
        self._data = study.earlier

    @property
    def fingerprint(self) -> dict[str, Any]:
        return self.study.fingerprint

    def find_asked(self, size: int) -> Collection[Key]:
        return () if self._earlier is None else asked_in(self._earlier, self.pool, size)

    def admit(self, entries: list[Entry], entry: Entry) -> None:
        if entry.links is None or not self._is_new_link_pattern(entries, entry.links):
            return
        data = self.collect([*entries, entry])
        try:
            self._get_specification(data).family.likelihood(data)
        except ModelError as error:
            description = "a tie" if find_tie_sizes(entry.links) else "this answer"
            raise DataError(f"The model cannot take {description}; give a strict order, or skip. {error}") from error

    def _is_new_link_pattern(self, entries: list[Entry], links: Array) -> bool:
        """Whether the family has yet to take an answer of this size, with these ties and unordered groups."""
        if len(links) == self._size and (links == BELOW).all():
            return False
        return not any(entry.links is not None and np.array_equal(entry.links, links) for entry in reversed(entries))

    def collect(self, entries: list[Entry]) -> Rankings:
        return self.study.append(collect_answers(self.pool, entries))

    def _get_specification(self, data: Rankings) -> Specification:
        current = self.posterior.specification
        if data.tie_sizes == current.family.possible_ties:
            return current
        updated = self.study.allowing(data.tie_sizes, self._size)
        return current if updated.family.possible_ties == current.family.possible_ties else updated

    def update(self, entries: list[Entry]) -> None:
        self._data = self.collect(entries)
        if (specification := self._get_specification(self._data)) is not self.posterior.specification:
            self.posterior = OnlinePosterior(specification, self.study.coverage, self._make_rng())

    def forget(self) -> None:
        self.posterior.forget()

    def get_posterior_samples(self, entries: list[Entry]) -> PosteriorSamples:
        posterior, data = self.posterior, self._data
        model = posterior.specification
        return FitSamples(model.inputs, model.family, lambda: TermPosterior(model, posterior.draws(data)))

    def fit(self, entries: list[Entry], rng: np.random.Generator, **options: Any) -> Fit:
        specification, data = self.posterior.specification, self._data
        draw_count = int(np.clip(_MAX_FIT_ELEMENTS // (4 * self.posterior.size), 100, 1000))
        options = {"method": "laplace", "chains": 4, "draws": draw_count, "correct": True, **options}
        if not is_informative(data).any():
            prior = methods.sample_prior(specification, options["chains"] * options["draws"], rng)
            return Fit(prior, data, pd.Series(0.0, data.items))
        result = methods.run(specification, data, options, rng, progressbar=False)
        return Fit(result, data, data.describe().coverage, options)
