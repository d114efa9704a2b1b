"""Choosing a batch of questions, within the user's exclusions and costs."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesdyad import limits
from bayesdyad._typing import Array
from bayesdyad.elicit import outcomes, strategies
from bayesdyad.elicit.candidates import Candidates
from bayesdyad.elicit.pool import Key, Pool, Questions
from bayesdyad.elicit.posterior_samples import PosteriorSamples
from bayesdyad.elicit.query import Query
from bayesdyad.elicit.response_types import Asked
from bayesdyad.errors import DataError, LimitError, ModelError, listing, require_choice, require_count, show
from bayesdyad.families import Family

_MAX_CANDIDATES, _MIN_CANDIDATES = 100, 8
# Entries over all the answers of all the candidates, by default.
_ENTRY_BUDGET = 2400
# When proposals keep being refused, a pool up to this size is listed, and a larger one sampled this much.
_MAX_SEARCH_SIZE = 100_000
_MAX_ATTEMPTS = 3
_MAX_SECONDS = 60.0


class Choice(NamedTuple):
    question: Questions
    score: float


@dataclass(frozen=True, kw_only=True)
class Selector:
    pool: Pool
    targets: Pool
    size: int
    strategy: Any
    answer: str
    k: int
    exclude: Any
    cost: Any
    candidates: int | None
    # The id of an item that every question includes, as one of its `size`.
    none_item: Any = None
    # Sets of the pool that no question comes from.
    withheld_sets: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        require_count("size", self.size, 2)
        if self.size > limits.QUESTION_ITEMS:
            raise LimitError(f"A question has at most {limits.QUESTION_ITEMS} items, not {self.size:,}. Lower size=.")
        require_count("k", self.k)
        if not callable(self.strategy):
            require_choice("strategy", self.strategy, strategies.STRATEGIES)
        if self.candidates is not None:
            require_count("candidates", self.candidates)
        if self.k >= self.pool.sizes[self.sets].max():
            raise ModelError(f"k={self.k} must be less than the {self.pool.sizes.max()} items on offer.")
        _ = self.asked, self._is_excluded, self._cost_function

    @cached_property
    def asked(self) -> Asked:
        return Asked.named(self.answer)

    def require_answerable(self, family: Family) -> None:
        if self.asked.is_graded and not family.win_grades:
            raise ModelError(f'answer="graded" needs a model with GradedPairsFamily, and this has {family!r}.')
        if family.win_grades and self.size != 2:
            raise ModelError(f"GradedPairsFamily describes pairs, so size= must be 2 and not {self.size}.")

    @cached_property
    def sets(self) -> Array:
        return np.setdiff1d(self.pool.large_enough(self.size), self.withheld_sets)

    @cached_property
    def _is_excluded(self) -> Callable[[Query], Any] | None:
        exclude, known = self.exclude, self.pool.item_features.index
        if exclude is None or callable(exclude):
            return exclude
        if isinstance(exclude, pd.DataFrame) and {"context", "item_1"} <= set(exclude.columns):
            rows = exclude.filter(regex=r"^item_\d+$").itertuples(index=False)
            exclude = [Query(context, tuple(row)) for context, row in zip(exclude["context"], rows, strict=True)]
        if isinstance(exclude, str | pd.DataFrame | Mapping) or not isinstance(exclude, Iterable):
            raise ModelError(f"exclude= must be a list, a function or a frame from suggest, not {show(exclude)}.")
        questions, excluded_sets = set(), set()
        for entry in exclude:
            if isinstance(entry, Query):
                questions.add((entry.context, frozenset(entry.items)))
                self.pool.find(entry)
                continue
            is_several = isinstance(entry, list | set | frozenset) or (isinstance(entry, tuple) and entry not in known)
            excluded_sets.add(items := frozenset(entry if is_several else [entry]))
            if unknown := [item for item in items if item not in known]:
                raise DataError(f"exclude= has {listing(unknown)}, which is not among the items ({listing(known, 5)}).")

        def is_excluded(query: Query) -> bool:
            items = frozenset(query.items)
            return (query.context, items) in questions or any(map(items.issuperset, excluded_sets))

        return is_excluded

    @cached_property
    def _cost_function(self) -> Callable[[Query], Any] | None:
        if self.cost is None or callable(self.cost):
            return self.cost
        if not isinstance(self.cost, Mapping | pd.Series):
            raise ModelError(
                f"cost= must map each item to its cost, or be a function of a Query, not {show(self.cost)}."
            )
        by_item = {self.none_item: 0.0} | dict(self.cost.items())
        if missing := [
            item for item in self.pool.item_features.index[np.unique(self.pool.item_codes)] if item not in by_item
        ]:
            raise DataError(f"cost= has no cost for the item {listing(missing)}.")
        return lambda query: sum(by_item[item] for item in query.items)

    def _divide_by_cost(self, scores: Array, queries: list[Query], get_cost: Callable[[Query], Any]) -> Array:
        costs = pd.to_numeric(pd.Series([get_cost(query) for query in queries]), errors="coerce").to_numpy(float)
        if len(bad := np.flatnonzero(~(np.isfinite(costs) & (costs > 0)))):
            raise DataError(
                f"A cost must be above 0 and finite, and is {show(get_cost(queries[bad[0]]))} for {queries[bad[0]]}."
            )
        if (scores < 0).any():
            raise ModelError("Scores are divided by costs, so with cost= the strategy must return none below 0.")
        return scores / costs

    def _filter_allowed(self, questions: Questions, blocked: Collection[Key], taken: Collection[Key]) -> Questions:
        if self.none_item is not None:
            questions = self.pool.include(questions, self.none_item)
        questions = questions.distinct()
        keys = questions.keys()
        questions = questions.only(np.array([key not in blocked and key not in taken for key in keys], bool))
        if self._is_excluded is None:
            return questions
        return questions.only(np.array([not self._is_excluded(query) for query in self.pool.queries(questions)], bool))

    def _iterate_fallback_questions(self, turn: strategies.Turn) -> Iterator[Questions]:
        """Yield ever wider searches for a question that is still allowed."""
        pool, size, rng = self.pool, self.size, turn.rng
        yield pool.sample(turn.sets, size, 20 * turn.count, rng)
        if pool.count(turn.sets, size) <= _MAX_SEARCH_SIZE:
            keys = rng.permutation(np.array(list(pool.every_key(turn.sets, size))))
            yield Questions(keys[:, 0], rng.permuted(keys[:, 1:], axis=1))
        else:
            yield pool.sample(turn.sets, size, _MAX_SEARCH_SIZE, rng)

    def _resolve_candidate_count(self, posterior_samples: PosteriorSamples) -> int:
        family = posterior_samples.family
        listed = outcomes.enumerate_graded_responses(self.size, family, self.asked)
        response_count = outcomes.MAX_RESPONSES if listed is None else len(listed[0])
        count = self.candidates or int(
            np.clip(_ENTRY_BUDGET // (response_count * self.size), _MIN_CANDIDATES, _MAX_CANDIDATES)
        )
        if (
            self.strategy != "random"
            and 256 * count * response_count * family.seconds(self.size).likelihood > _MAX_SECONDS
        ):
            raise LimitError(
                f"Scoring {count:,} questions of {self.size} items under {family!r} would take over a minute. Lower "
                'size= or candidates=, or use strategy="random".'
            )
        return count

    def _resolve_strategy(self, posterior_samples: PosteriorSamples) -> type[strategies.Strategy]:
        strategy_type = (
            strategies.make_custom_strategy(self.strategy)
            if callable(self.strategy)
            else strategies.BY_NAME[self.strategy]
        )
        if not strategy_type.needs_draws or posterior_samples.draws > 1:
            return strategy_type
        if self.strategy == "auto":
            return strategies.BY_NAME["margin"]
        raise ModelError(
            f'strategy="{self.strategy}" needs posterior draws, and this fit is a point estimate. Fit with '
            'method="laplace" or "nuts".'
        )

    def choose(
        self,
        posterior_samples: PosteriorSamples,
        n: int,
        rng: np.random.Generator,
        sets: Array,
        blocked: Collection[Key],
        stale: Collection[Key],
    ) -> list[Choice]:
        """Return up to n different questions: none `blocked`, and `stale` ones only when there are no others."""
        count, strategy_type, targets = (
            self._resolve_candidate_count(posterior_samples),
            self._resolve_strategy(posterior_samples),
            (self.targets, self.targets.large_enough(2)),
        )
        turn = strategies.Turn(posterior_samples, self.pool, sets, targets, self.size, count, self.k, rng)
        choices: list[Choice] = []
        taken = set(blocked)
        while len(choices) < n:
            proposal = self._propose_questions(strategy_type, turn, stale, taken)
            if proposal is None and stale:
                stale = ()
                continue
            if proposal is None:
                break
            strategy, questions = proposal
            candidates = Candidates(posterior_samples, self.pool, questions, rng, answer=self.answer)
            scores = strategy.score(candidates)
            if self._cost_function is not None:
                scores = self._divide_by_cost(scores, candidates.queries, self._cost_function)
            best = int(scores.argmax())
            choices.append(choice := Choice(questions.only([best]), float(scores[best])))
            taken.update(choice.question.keys())
            if strategy_type.anticipates and len(choices) < n:
                posterior_samples.expect_answer(candidates._influence[best])
        return choices

    def _propose_questions(
        self,
        strategy_type: type[strategies.Strategy],
        turn: strategies.Turn,
        stale: Collection[Key],
        taken: Collection[Key],
    ) -> tuple[strategies.Strategy, Questions] | None:
        for _ in range(_MAX_ATTEMPTS):
            strategy = strategy_type(turn)
            if len((questions := self._filter_allowed(strategy.propose(), stale, taken)).sets):
                return strategy, questions
        for wider in self._iterate_fallback_questions(turn):
            if len((questions := self._filter_allowed(wider, stale, taken)).sets):
                return strategy, questions.only(slice(turn.count))
        return None
