"""Adaptive questions for many respondents, each of whom starts from the population of an earlier study."""

import os
from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from bayesdyad._guard import guarded_methods
from bayesdyad._random import generator
from bayesdyad._typing import Array, Seed
from bayesdyad.api import Fit
from bayesdyad.api.fit import Side
from bayesdyad.data import Rankings
from bayesdyad.data.alignment import by_id_column
from bayesdyad.data.features import plain_index, validate_id_index
from bayesdyad.data.source import as_frame
from bayesdyad.elicit import offers, standings
from bayesdyad.elicit.candidates import Candidates
from bayesdyad.elicit.learner import collect_answers
from bayesdyad.elicit.log import encode_label
from bayesdyad.elicit.pool import Pool
from bayesdyad.elicit.population import Population
from bayesdyad.elicit.query import Query
from bayesdyad.elicit.respondents import Respondents, RespondentSamples, Response
from bayesdyad.elicit.response_log import Entry, ResponseLog
from bayesdyad.elicit.response_types import resolve_response_type
from bayesdyad.elicit.selection import Selector
from bayesdyad.elicit.study import digest_choice_set
from bayesdyad.errors import DataError, listing, require_between, show
from bayesdyad.posterior.choice_sets import EVERY_CONTEXT

# The level that `with_pilot` gives a respondent whose category was not given.
_UNKNOWN = "(unknown)"


def _complete_column(values: pd.Series, pilot: pd.Series, *, is_group: bool) -> Any:
    """Return respondents' values for a column of the pilot. Only a numeric feature can stay missing."""
    if not pd.api.types.is_numeric_dtype(pilot.cat.categories if is_group else pilot):
        return pd.Categorical(values.astype(object).fillna(_UNKNOWN))
    return pd.Categorical(values.fillna(pilot.astype(float).mean())) if is_group else values.to_numpy(float)


@guarded_methods
class Interviews(ResponseLog):
    """One loop and one log for many respondents: adaptive conjoint and MaxDiff.

    It is `Elicitation` from a fit, for respondents who need not be listed in advance, each with a budget of their own.
    The population itself stays as fitted: to update it, fit `with_pilot`. Answers are told as for `Elicitation`.

    Parameters
    ----------
    fit : Fit
        Of a pilot study: any model, by any method.
    items : list of ids, or DataFrame of features indexed by id, optional
        The items or products that can be shown. By default, the fit's items. Its none option is in every question.
    size, strategy, log, random_seed
        As for `Elicitation`.
    budget : int, optional
        The number of answers to take from each respondent.
    answer, k, exclude, cost, candidates
        As for `suggest`.
    contexts : DataFrame, optional
        Features and covariates, indexed by respondent. Covariates that are not given are averaged over.
    by : str, optional
        As for `Elicitation`.

    Examples
    --------
    >>> import bayesdyad as bd
    >>> orderings = [list(order) for order in ("abcd", "bacd", "acbd", "dcab", "cdba", "dbca")] * 10
    >>> pilot = bd.Rankings.from_orderings(orderings, groups={"person": [n // 3 for n in range(60)]})
    >>> fit = bd.Model(pilot, bd.Items() + bd.Varying("person")).fit("laplace", random_seed=0)
    >>> study = bd.elicit.Interviews(fit, size=3, budget=4, random_seed=0)
    >>> while query := study.ask("ann"):
    ...     study.tell(query, sorted(query.items, reverse=True))
    >>> study.standings("ann").index[0]
    'd'
    """

    def __init__(
        self,
        fit: Fit,
        items: Side = None,
        size: int = 2,
        strategy: str | Callable[[Candidates], Any] = "auto",
        log: str | os.PathLike[str] | None = None,
        random_seed: Seed = None,
        *,
        answer: str = "ranking",
        budget: int | None = None,
        k: int = 1,
        exclude: Any = None,
        cost: Any = None,
        candidates: int | None = None,
        contexts: pd.DataFrame | None = None,
        by: str | None = None,
    ) -> None:
        self._population = population = Population.from_fit(fit, by)
        family = fit.posterior.family
        self._fit = fit
        self._known: set[Any] = set()
        self._contexts = self._read_contexts(contexts)
        self._products = offers.read_products(fit, items)
        self._none_item = offers.get_none_item(fit)
        self._pool = pool = Pool.listed(self._build_typical_offer(with_none=self._none_item is not None))
        self._selector = Selector(
            pool=pool,
            targets=pool,
            size=size + (self._none_item is not None),
            strategy=strategy,
            answer=resolve_response_type(answer, family),
            k=k,
            exclude=exclude,
            cost=cost,
            candidates=candidates,
            none_item=self._none_item,
        )
        super().__init__(self._selector.asked, budget, family.win_grades)
        self._selector.require_answerable(family)
        self._respondents = Respondents(population, int(generator(random_seed).integers(2**63)))
        # By respondent, the pending question.
        self._questions: dict[Any, Query] = {}
        design = {"model": ["Interviews"], "size": int(size), "answer": self._selector.answer}

        def describe_design() -> dict[str, Any]:
            return design | {"items": digest_choice_set(Pool.listed(self._build_typical_offer(with_none=False)))}

        self._resume_log(log, describe_design, {"item": pool.item_features.index})
        # Only now, as the log may have respondents that a newer fit includes.
        self._known = {encode_label(label) for label in population.known_respondents}

    def _read_contexts(self, contexts: pd.DataFrame | None) -> pd.DataFrame:
        if contexts is None:
            return pd.DataFrame()
        contexts = by_id_column(as_frame(contexts, "contexts="), [self._population.group or "context", "context"])
        return validate_id_index(contexts, "context").rename(index=encode_label, columns=str)

    def _build_typical_offer(self, *, with_none: bool) -> Rankings:
        """Return the one set from which questions are chosen. Its context features are never read."""
        context = self._fit.data.context_features.iloc[:1].set_axis([EVERY_CONTEXT])
        features = context[self._fit.posterior.inputs.features["context"]]
        return offers.build_offer(self._fit, features, self._products, with_none=with_none)

    def _build_offer(self, respondent: Any) -> Rankings:
        is_listed = respondent in self._contexts.index
        needed = self._fit.posterior.inputs.features["context"]
        if needed and not (is_listed and self._contexts.columns.isin(needed).sum() == len(needed)):
            raise DataError(
                f"The model reads {listing(needed)}. Give {show(respondent)} a row with those in contexts=."
            )
        context = self._contexts.loc[[respondent]] if is_listed else pd.DataFrame(index=[respondent])
        offer = offers.build_offer(self._fit, context, self._products, with_none=self._none_item is not None)
        respondent_pool = Pool.listed(offer)
        return respondent_pool.unanswered(respondent_pool.whole(0))

    def _validate_respondent(self, label: Any) -> Any:
        if not isinstance(label, str | int | np.integer) or isinstance(label, bool):
            raise DataError(f"Say who is answering, by an id that is text or a whole number, and not {show(label)}.")
        if encode_label(label) in self._known:
            raise DataError(f"{show(label)} is someone in the fit's own data. Give a new respondent a new id.")
        return encode_label(label)

    def _count_responses(self, context: Any) -> int:
        return sum(entry.links is not None for entry in self._get_context_entries(context))

    def _locate_query(self, query: Query) -> tuple[Hashable, Array]:
        question = self._pool.find(replace(query, context=EVERY_CONTEXT))
        return (self._validate_respondent(query.context), question.keys()[0]), question.entries[0]

    def _validate_entry(self, entry: Entry) -> None:
        self._respondents.require_possible(self._collect_rankings([entry]))

    def _collect_rankings(self, entries: list[Entry]) -> Rankings:
        return collect_answers(self._pool, entries, [0] * len(entries))

    def _record_change(self, query: Query | None) -> None:
        super()._record_change(query)
        if query is not None:
            self._questions.pop(encode_label(query.context), None)

    def _get_posterior_samples(self, respondent: Any) -> RespondentSamples:
        answers = [entry for entry in self._get_context_entries(respondent) if entry.links is not None]
        responses = [Response(entry, entry.entries, partial(self._collect_rankings, [entry])) for entry in answers]
        draws = self._respondents.get_draws(respondent, partial(self._build_offer, respondent), responses, is_new=True)
        return RespondentSamples(self._population, lambda _, entries: draws.get_utilities(entries))

    def ask(self, respondent: Any) -> Query | None:
        """Return this respondent's next question: the same until they answer. None means that they are done.

        Parameters
        ----------
        respondent : str or int
            Any id that the fit's data does not have. It is the question's ``context``.
        """
        self._require_open()
        respondent = self._validate_respondent(respondent)
        if self._stop_reason(respondent):
            return None
        if respondent not in self._questions:
            respondent_entries = self._get_context_entries(respondent)
            skipped = {entry.key[1] for entry in respondent_entries if entry.links is None}
            asked = {entry.key[1] for entry in respondent_entries}
            rng = self._respondents.make_rng(respondent, 1, len(respondent_entries))
            choices = self._selector.choose(
                self._get_posterior_samples(respondent), 1, rng, self._selector.sets, skipped, asked
            )
            if not choices:
                return None
            [query] = self._pool.queries(choices[0].question, self._changes)
            self._questions[respondent] = replace(query, context=respondent)
        return self._questions[respondent]

    def _undo_last(self, context: Any) -> Query:
        respondent = self._validate_respondent(context)
        self._questions[respondent] = super()._undo_last(respondent)
        return self._questions[respondent]

    def undo(self, respondent: Any) -> Query:
        """Take back this respondent's last answer or skip. Return its question, which `ask` gives them next."""
        return self._undo_last(respondent)

    def standings(self, respondent: Any, *, ci_prob: float = 0.9) -> pd.DataFrame:
        """Return the items as this respondent would rank them, with the columns of `Elicitation.standings`.

        For someone who has not answered, that is the population's order.
        """
        require_between("ci_prob", ci_prob, 0, 1)
        return standings.build_table(
            self._get_posterior_samples(self._validate_respondent(respondent)),
            self._pool,
            None,
            self._selector.k,
            ci_prob,
        )

    @property
    def data(self) -> Rankings:
        """Everyone's answers, with the respondents in the fit's group."""
        return self._collect_by_respondent(self._entries)

    def with_pilot(self) -> Rankings:
        """Return the fit's own data and the answers that it lacks, to fit again, with all its groups and covariates.

        Where `contexts` has no value for a respondent, a category is ``"(unknown)"``, a numeric feature is missing, and
        a numeric group, such as a survey weight, has the pilot's mean. Product features that the model does not read
        are left out.
        """
        pilot = self._fit.data
        new = self._collect_by_respondent([entry for entry in self._entries if entry.key[0] not in self._known])
        group = self._population.group
        given = self._contexts.reindex(new.contexts, columns=[*pilot.context_features, *pilot.groups.columns])
        given = given.loc[:, ~given.columns.duplicated()]
        features = {
            name: _complete_column(given[name], values, is_group=False)
            for name, values in pilot.context_features.items()
        }
        by_ranking = given.iloc[new.context_codes[new.offsets[:-1]]]
        groups = {
            name: new.groups[name] if name == group else _complete_column(by_ranking[name], values, is_group=True)
            for name, values in pilot.groups.astype("category").items()
        }
        contexts = new.contexts
        if contexts.isin(pilot.contexts).any():  # Respondents are a group, and the pilot's contexts are something else.
            contexts = pd.Index([f"{group} {label}" for label in contexts])
        new = replace(new, groups=pd.DataFrame(groups, new.ids), context_features=pd.DataFrame(features, contexts))
        shared = {name: getattr(pilot, name)[getattr(new, name).columns] for name in ("item_features", "dyad_features")}
        return Rankings.concat([replace(pilot, **shared, times=None), new])

    def _collect_by_respondent(self, entries: list[Entry]) -> Rankings:
        answered = [entry for entry in entries if entry.links is not None]
        if not answered:
            raise DataError("There are no new answers yet.")
        data = self._collect_rankings(answered)
        codes, labels = pd.factorize(plain_index([entry.key[0] for entry in answered]))
        group = self._population.group
        return replace(
            data,
            groups=pd.DataFrame({} if group is None else {group: pd.Categorical(labels[codes])}, data.ids),
            context_features=pd.DataFrame(index=labels),
            context_codes=np.repeat(codes, np.diff(data.offsets)).astype(np.int32),
        )

    def _get_query_features(self, query: Query) -> pd.DataFrame:
        return self._pool.features(self._locate_query(query)[1])

    def _render_standings(self, context: Any) -> str:
        return standings.as_html(self.standings(context), self._selector.k)

    @property
    def _title(self) -> str:
        return f"Interviews: {self._fit.posterior.title}"

    def _build_summary_rows(self) -> dict[str, str]:
        respondent_count = len({entry.key[0] for entry in self._entries})
        return {
            "questions": f"{self._selector.size} of {len(self._pool.item_codes):,} items",
            "answers": f"{self.answers:,}, from {respondent_count:,} respondent(s)",
        }
