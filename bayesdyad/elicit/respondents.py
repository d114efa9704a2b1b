"""The posteriors of the respondents of one loop, each of which starts from the population of a `Fit`."""

import hashlib
import json
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from bayesdyad._threads import one_blas_thread
from bayesdyad._typing import Array
from bayesdyad.data import Rankings
from bayesdyad.elicit import outcomes
from bayesdyad.elicit.log import encode_label
from bayesdyad.elicit.particles import PARTICLE_COUNT, Particles
from bayesdyad.elicit.pool import Pool, Questions
from bayesdyad.elicit.population import Population
from bayesdyad.elicit.posterior_samples import PosteriorSamples
from bayesdyad.elicit.response_log import Entry
from bayesdyad.errors import DataError, ModelError

# Equally weighted draws from which questions are chosen and standings computed.
DRAW_COUNT = 512
# The particles of this many respondents are kept. Those of any other are computed again from their responses.
_CACHED_RESPONDENTS = 64


class Response(NamedTuple):
    entry: Entry
    # The positions of its items, best first, among the entries that are on offer to the respondent.
    positions: Array
    # Returns it as one ranking.
    get_ranking: Callable[[], Rankings]


class _Filter(NamedTuple):
    entries: list[Entry]
    particles: Particles
    draws: Particles


class Respondents:
    """A respondent's posterior depends only on the seed, their id and their own responses."""

    def __init__(self, population: Population, seed: int) -> None:
        self.population = population
        self._seed = seed
        self._filters: dict[Any, _Filter] = {}

    def make_rng(self, respondent: Any, *purpose: int) -> np.random.Generator:
        digest = hashlib.sha256(json.dumps(encode_label(respondent)).encode()).digest()
        return np.random.default_rng([self._seed, int.from_bytes(digest[:8]), *purpose])

    def require_possible(self, ranking: Rankings) -> None:
        try:
            self.population.posterior.family.likelihood(ranking)
        except ModelError as error:
            raise DataError(f"The fit cannot take this answer; give a strict order, or skip. {error}") from error

    def _condition(self, particles: Particles, response: Response, rng: np.random.Generator) -> Particles:
        ranking = response.get_ranking()
        family = self.population.posterior.family
        answer = np.arange(len(ranking.links))[None], ranking.links[None], ranking.margins

        def compute_log_likelihood(utility: Array) -> Array:
            parameters = self.population.family_parameters
            return outcomes.log_probabilities(family, ranking, utility[:, None], parameters, *answer).ravel()

        return particles.condition(response.positions, compute_log_likelihood, rng)

    def get_draws(
        self, respondent: Any, get_offer: Callable[[], Rankings], responses: Sequence[Response], *, is_new: bool
    ) -> Particles:
        """Return `DRAW_COUNT` draws of the utilities of the respondent's offer, given their responses."""
        entries = [response.entry for response in responses]
        cached = self._filters.pop(respondent, None)
        if cached is not None and not _starts_with(entries, cached.entries):
            cached = None
        if cached is None or len(cached.entries) < len(entries):
            with one_blas_thread():
                if cached is None:
                    rng = self.make_rng(respondent, 0, 0)
                    utility = self.population.sample_utilities(get_offer(), PARTICLE_COUNT, rng, is_new=is_new)
                    particles, first = Particles.from_draws(utility, rng), 0
                else:
                    particles, first = cached.particles, len(cached.entries)
                for count, response in enumerate(responses[first:], start=first + 1):
                    particles = self._condition(particles, response, self.make_rng(respondent, 0, count))
            cached = _Filter(entries, particles, particles.thin(DRAW_COUNT, self.make_rng(respondent, 2)))
        self._filters[respondent] = cached
        if len(self._filters) > _CACHED_RESPONDENTS:
            del self._filters[next(iter(self._filters))]
        return cached.draws


def _starts_with(entries: Sequence[Entry], prefix: Sequence[Entry]) -> bool:
    return len(prefix) <= len(entries) and all(one is other for one, other in zip(prefix, entries, strict=False))


class RespondentSamples(PosteriorSamples):
    """`get_utilities` takes a set and an entry of the pool for each column, and returns (draw, column) values."""

    draws = DRAW_COUNT

    def __init__(self, population: Population, get_utilities: Callable[[Array, Array], Array]) -> None:
        super().__init__(population.inputs, population.posterior.family)
        self.extras = population.family_parameters
        self._get_utilities = get_utilities

    def _compute_utilities(self, pool: Pool, questions: Questions) -> Array:
        return self._get_utilities(np.repeat(questions.sets, questions.entries.shape[1]), questions.entries.ravel())

    def estimate_means(self, pool: Pool, questions: Questions) -> Array:
        entry_count = len(pool.item_codes)
        cells, positions = np.unique(questions.sets[:, None] * entry_count + questions.entries, return_inverse=True)
        return self._get_utilities(*np.divmod(cells, entry_count)).mean(axis=0)[positions]
