"""Asking one question after another, each chosen in the light of the answers so far."""

import os
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from bayesdyad._guard import guarded_methods
from bayesdyad._random import generator
from bayesdyad._typing import Array, Seed
from bayesdyad.api import Fit
from bayesdyad.api.fit import Side
from bayesdyad.data import Rankings
from bayesdyad.elicit import standings
from bayesdyad.elicit.candidates import Candidates
from bayesdyad.elicit.fit_learner import FitLearner
from bayesdyad.elicit.learner import Learner
from bayesdyad.elicit.pool import Key
from bayesdyad.elicit.posterior_samples import PosteriorSamples
from bayesdyad.elicit.query import Query
from bayesdyad.elicit.response_log import Entry, Progress, ResponseLog
from bayesdyad.elicit.response_types import resolve_response_type
from bayesdyad.elicit.selection import Selector
from bayesdyad.elicit.study import Study
from bayesdyad.elicit.study_learner import StudyLearner, resolve_grades
from bayesdyad.elicit.suggestions import avoids_repeats
from bayesdyad.errors import ModelError, require_between, require_count
from bayesdyad.families import Family
from bayesdyad.terms.base import Utility


@guarded_methods
class Elicitation(ResponseLog):
    """A loop of questions and answers, from no data, from existing rankings or from a `Fit`.

    From a utility, the loop learns its parameters: a Laplace approximation is updated after each answer. From a fit,
    each respondent starts from its population, given their features, and the loop learns their own utilities. If the
    model has no term for a respondent, one is added, with a covariance that is learned from the fit's data.

    Parameters
    ----------
    utility : term, sum of terms, formula or Fit
    contexts, items : list of ids, or DataFrame of features indexed by id
        What can be asked about. By default, those of `data`; with no contexts there is one, ``"all"``. A column of
        `contexts` that a term names with ``by=`` is a group. With a fit they are the respondents and the products,
        as for a prediction, and a list may name new respondents.
    size : int
        Items in each question. The none option of a fit's data is shown beside them.
    strategy : str or function
        As for `suggest`.
    log : str or path, optional
        A file that has every answer before `tell` returns. If it exists, the loop resumes from it.
    random_seed : int or Generator, optional
    family : family, optional
        By default Plackett-Luce, which gains a parameter for ties at the first tie. For ``answer="graded"`` it is
        ``GradedPairsFamily([1, 2])``: a five-point scale.
    data : Rankings, optional
        What is known already.
    dyads : Rankings, optional
        In place of `contexts` and `items`: the sets on offer, with any dyad features. Their order is ignored.
    budget : int, optional
        Stop after this many answers.
    k, confidence : int and float
        Stop once the same set is the top `k` with at least this probability, in every target context.
    answer, targets, exclude, cost, repeats, candidates
        As for `suggest`.
    by : str, optional
        With a fit: the group of its data that names a respondent, or ``"context"``. By default, the finest one.

    Examples
    --------
    >>> import bayesdyad as bd
    >>> loop = bd.Elicitation(bd.Items(), items=[3, 1, 4, 2], budget=12, random_seed=0)
    >>> while query := loop.ask():
    ...     loop.tell(query, sorted(query.items))
    >>> loop.standings().index.tolist()
    [1, 2, 3, 4]
    """

    def __init__(
        self,
        utility: Utility | str | Fit,
        contexts: Side = None,
        items: Side = None,
        size: int = 2,
        strategy: str | Callable[[Candidates], Any] = "auto",
        log: str | os.PathLike[str] | None = None,
        random_seed: Seed = None,
        *,
        family: Family | None = None,
        data: Rankings | None = None,
        dyads: Rankings | None = None,
        answer: str = "ranking",
        budget: int | None = None,
        k: int = 1,
        confidence: float | None = None,
        targets: Side = None,
        exclude: Any = None,
        cost: Any = None,
        repeats: bool | None = None,
        candidates: int | None = None,
        by: str | None = None,
    ) -> None:
        require_count("size", size, 2)
        if confidence is not None:
            require_between("confidence", confidence, 0, 1)
        self.confidence = confidence
        self._seed, self._repeats = int(generator(random_seed).integers(2**63)), repeats
        offered = {"contexts": contexts, "items": items, "dyads": dyads}
        learner: Learner
        if isinstance(utility, Fit):
            _refuse_arguments({"family": family, "data": data, "targets": targets}, "a Fit")
            learner = FitLearner(utility, offered, by, self._seed)
            target_pool = learner.pool
        else:
            _refuse_arguments({"by": by}, "a utility")
            study = Study.of(utility, resolve_grades(family, answer, data), offered, data, size)
            learner = StudyLearner(study, data, size, partial(_make_rng, self._seed))
            target_pool = study.targets(targets)
        self._learner = learner
        self._pool = pool = learner.pool
        self._selector = Selector(
            pool=pool,
            targets=target_pool,
            size=size + (learner.none_item is not None),
            strategy=strategy,
            answer=resolve_response_type(answer, learner.family),
            k=k,
            exclude=exclude,
            cost=cost,
            candidates=candidates,
            none_item=learner.none_item,
        )
        self._selector.require_answerable(learner.family)
        super().__init__(self._selector.asked, budget, learner.family.win_grades)
        self._avoids = avoids_repeats(learner.inputs, repeats)
        self._asked_before = learner.find_asked(size) if self._avoids else ()
        asking = {"size": int(size), "answer": self._selector.answer}
        self._resume_log(
            log, lambda: learner.fingerprint | asking, {"context": pool.ids, "item": pool.item_features.index}
        )

    def _derive_rng(self, *purpose: int) -> np.random.Generator:
        return _make_rng(self._seed, *purpose)

    def ask(self, context: Any = None) -> Query | None:
        """Return the next question: the same one until something is told. None means that the loop is `done`.

        Parameters
        ----------
        context : id, optional
            The respondent who is here. By default the strategy chooses, or with a fit they take turns. With a
            context, None is also returned if it has no question left.
        """
        return next(iter(self.ask_many(1, context)), None)

    def ask_many(self, n: int, context: Any = None) -> list[Query]:
        """Return up to `n` questions that do not repeat each other, to be told in any order. See `ask`."""
        require_count("n", n)
        self._require_open()
        selector, turn = self._selector, len(self._entries)
        sets = selector.sets if context is None else np.intersect1d(selector.sets, selector.pool.find_sets([context]))
        if self._stop_reason() or not len(sets):
            return []
        if self._undone is not None and n == 1 and context in (None, self._undone.context):
            return [self._undone]
        blocked = {entry.key for entry in self._entries if entry.links is None}
        asked = {*self._asked_before, *(entry.key for entry in self._entries)} if self._avoids else set()
        blocked, stale = (blocked | asked, set()) if self._repeats is False else (blocked, asked)
        n = n if self.budget is None else min(n, self.budget - self.answers)
        for part in self._learner.split_by_priority(sets, self._entries):
            if choices := selector.choose(
                self._get_posterior_samples(), n, self._derive_rng(turn), part, blocked, stale
            ):
                return [selector.pool.queries(choice.question, self._changes)[0] for choice in choices]
        return []

    def undo(self) -> Query:
        """Take back the last answer or skip. Return its question, which `ask` gives next."""
        return self._undo_last(None)

    def _undo_last(self, context: Any) -> Query:
        query = super()._undo_last(context)
        self._learner.forget()
        return query

    def _locate_query(self, query: Query) -> tuple[Key, Array]:
        question = self._pool.find(query)
        return question.keys()[0], question.entries[0]

    def _validate_entry(self, entry: Entry) -> None:
        self._learner.admit(self._entries, entry)

    def _record_change(self, query: Query | None) -> None:
        super()._record_change(query)
        for name in ("data", "current_fit", "top_k_probability"):
            vars(self).pop(name, None)
        self._learner.update(self._entries)

    def _get_posterior_samples(self) -> PosteriorSamples:
        return self._learner.get_posterior_samples(self._entries)

    @cached_property
    def data(self) -> Rankings:
        """Any rankings of ``data=`` and then the answers, with their features, for any model."""
        return self._learner.collect(self._entries)

    @cached_property
    def current_fit(self) -> Fit:
        """A Laplace fit of `data`, computed afresh; before any answer, the prior. Reading it changes no question.

        If the loop started from a `Fit`, it is the respondents' own posterior, for predictions among what is on offer.
        """
        return self._fit_responses()

    def _fit_responses(self, **options: Any) -> Fit:
        return self._learner.fit(self._entries, self._derive_rng(len(self._entries), 0), **options)

    def standings(self, context: Any = None, *, ci_prob: float = 0.9) -> pd.DataFrame:
        """Return the items, best first, from the running posterior: quicker than `current_fit`, and a little rougher.

        Parameters
        ----------
        context : id, optional
            By default, the order is that of the mean utility over some of the contexts.
        ci_prob : float

        Returns
        -------
        DataFrame
            By item: the mean ``utility``; the ``median``, ``lower`` and ``upper`` of its rank; and ``p_top_k``.
        """
        require_between("ci_prob", ci_prob, 0, 1)
        return standings.build_table(self._get_posterior_samples(), self._pool, context, self._selector.k, ci_prob)

    @cached_property
    def top_k_probability(self) -> float:
        """The probability that the likeliest top `k` is the true one, in the target context where that is least."""
        return min(
            standings.top_k_probabilities(self._get_posterior_samples(), self._selector.targets, self._selector.k)
        )

    def _stop_reason(self, context: Any = None) -> str | None:
        if reason := super()._stop_reason(context):
            return reason
        if self.confidence is None:
            return None
        probabilities = standings.top_k_probabilities(
            self._get_posterior_samples(), self._selector.targets, self._selector.k
        )
        is_confident = all(probability >= self.confidence for probability in probabilities)
        return f"the top {self._selector.k} is settled" if is_confident else None

    @property
    def done(self) -> bool:
        """Whether the budget is spent, the top k is settled, or no question is left."""
        return self._closed or self.ask() is None

    def _get_progress(self, context: Any) -> Progress:
        progress = super()._get_progress(context)
        if self.confidence is None:
            return progress
        fraction = max(progress.share or 0, min(self.top_k_probability / self.confidence, 1))
        confidence_text = (
            f"{self.top_k_probability:.0%} sure of the top {self._selector.k}, of {self.confidence:.0%} wanted"
        )
        return progress._replace(share=fraction, text=f"{progress.text}; {confidence_text}")

    def _get_query_features(self, query: Query) -> pd.DataFrame:
        return self._pool.features(self._locate_query(query)[1])

    def _render_standings(self, context: Any) -> str:
        if context is None and not self._pool.is_grid:
            return ""
        return standings.as_html(self.standings(context), self._selector.k)

    @property
    def _title(self) -> str:
        return f"Elicitation: {self._learner.title}"

    def _build_summary_rows(self) -> dict[str, str]:
        pool, selector = self._pool, self._selector
        return {
            "questions": f"{selector.size} of {len(pool.item_features):,} items, in {len(pool.ids):,} context(s)",
            "strategy": getattr(selector.strategy, "__name__", str(selector.strategy)),
            "answers": f"{self.answers:,}" + ("" if self.budget is None else f" of {self.budget:,}"),
        }


def _make_rng(seed: int, *purpose: int) -> np.random.Generator:
    return np.random.default_rng([seed, len(purpose), *purpose])


def _refuse_arguments(arguments: dict[str, Any], start: str) -> None:
    for name, value in arguments.items():
        if value is not None:
            raise ModelError(f"A loop that starts from {start} takes no {name}=.")
