"""What an `Elicitation` learns when it starts from a `Fit`: each respondent's own utilities."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from bayesdyad._typing import Array
from bayesdyad.api import Fit
from bayesdyad.api.fit import Side
from bayesdyad.data import Rankings
from bayesdyad.data.alignment import by_id_column
from bayesdyad.data.features import is_table, locate, plain_index
from bayesdyad.data.source import as_names
from bayesdyad.elicit import offers
from bayesdyad.elicit.learner import Learner, collect_answers
from bayesdyad.elicit.pool import Key, Pool
from bayesdyad.elicit.population import Population
from bayesdyad.elicit.posterior_samples import PosteriorSamples
from bayesdyad.elicit.respondents import DRAW_COUNT, Respondents, RespondentSamples, Response
from bayesdyad.elicit.response_log import Entry
from bayesdyad.elicit.study import digest_pool
from bayesdyad.errors import DataError, FitError, listing, show
from bayesdyad.families import Family
from bayesdyad.kernels import layout
from bayesdyad.model.inputs import Inputs
from bayesdyad.posterior.base import Posterior
from bayesdyad.posterior.choice_sets import EVERY_CONTEXT, NEW_GROUP
from bayesdyad.posterior.draws import Draws
from bayesdyad.priors.blocks import CONTEXT, Table
from bayesdyad.terms.base import SIDES


def _build_pool(fit: Fit, population: Population, contexts: Side, items: Side) -> Pool:
    builder = fit.set_builder
    inputs = builder.inputs
    products = offers.read_products(fit, items)
    if contexts is not None and not is_table(contexts) and offers.find_missing_dyad_features(fit, products):
        return Pool.offered(builder, contexts, items, None)  # Training sets, with their own dyad features.
    if is_table(contexts):
        contexts = by_id_column(contexts, [fit.data.columns.get("context", fit.data.columns["ranking"]), "context"])
    elif not inputs.features["context"]:
        ids = plain_index(as_names(EVERY_CONTEXT if contexts is None else contexts))
        contexts = pd.DataFrame({} if population.group is None else {population.group: ids}, ids)
    has_none = offers.get_none_item(fit) is not None
    if not inputs.features["dyad"] and not has_none:
        return Pool.offered(builder, contexts, products.index if items is None else items, None)
    if not isinstance(contexts, pd.DataFrame):
        contexts = builder.side(contexts, "context")
    return Pool.listed(offers.build_offer(fit, contexts, products, with_none=has_none))


class FitLearner(Learner):
    def __init__(self, fit: Fit, offered: dict[str, Any], by: str | None, seed: int) -> None:
        population = Population.from_fit(fit, by)
        if offered["dyads"] is None:
            self.pool = pool = _build_pool(fit, population, offered["contexts"], offered["items"])
            self.none_item = offers.get_none_item(fit) if pool.roles.get("none") is not None else None
        else:
            self.pool = pool = Pool.offered(fit.set_builder, **offered)
        self.family = fit.posterior.family
        self.inputs = population.inputs
        self.title = fit.posterior.title
        self._respondents = Respondents(population, seed)

        labels = pd.Series(pool.context_features.index[pool.context_codes], dtype=object)
        # Row numbers are not ids, whatever the training contexts are called.
        has_id = np.full(len(labels), population.group is None)
        has_id &= not isinstance(getattr(offered["contexts"], "index", None), pd.RangeIndex)
        if population.group in pool.groups.columns:
            groups = pool.groups[population.group].to_numpy(object)
            has_id = groups != NEW_GROUP
            labels = labels.mask(has_id, groups)
        self._respondent_of_set, self._labels = pd.factorize(labels)
        is_known = has_id & labels.isin(population.known_respondents).to_numpy()
        self._is_new = np.bincount(self._respondent_of_set, is_known) == 0
        # Where each set's entries start among those of its respondent.
        self._first_positions = pd.Series(pool.sizes).groupby(self._respondent_of_set).cumsum().to_numpy() - pool.sizes

    @property
    def fingerprint(self) -> dict[str, Any]:
        return {"model": ["Fit"], **digest_pool(self.pool)}

    def find_asked(self, size: int) -> Collection[Key]:
        return ()

    def admit(self, entries: list[Entry], entry: Entry) -> None:
        self._respondents.require_possible(self.collect([entry]))

    def collect(self, entries: list[Entry]) -> Rankings:
        return collect_answers(self.pool, entries)

    def split_by_priority(self, sets: Array, entries: list[Entry]) -> Iterator[Array]:
        """Respondents take turns: the one with the fewest questions so far is first."""
        respondents = self._respondent_of_set[sets]
        counts = np.bincount(self._respondent_of_set[[entry.key[0] for entry in entries]], minlength=len(self._labels))
        for respondent in sorted(np.unique(respondents), key=counts.__getitem__):
            yield sets[respondents == respondent]

    def _locate_entries(self, sets: Array | int, entries: Array) -> Array:
        return self._first_positions[sets] + entries - self.pool.starts[sets]

    def _build_offer(self, respondent: int) -> Rankings:
        pool = self.pool
        sets = np.flatnonzero(self._respondent_of_set == respondent)
        entries = np.concatenate([pool.whole(set_index).entries[0] for set_index in sets.tolist()])
        return pool.rankings(sets, entries, layout.offsets_of(pool.sizes[sets]), np.zeros(len(entries), np.int8))[:]

    def _get_utilities(self, log_entries: list[Entry], sets: Array, entries: Array) -> Array:
        utility = np.empty((DRAW_COUNT, len(entries)))
        respondents = self._respondent_of_set[sets]
        for respondent in np.unique(respondents):
            responses = [
                Response(entry, self._locate_entries(entry.key[0], entry.entries), partial(self.collect, [entry]))
                for entry in log_entries
                if entry.links is not None and self._respondent_of_set[entry.key[0]] == respondent
            ]
            get_offer = partial(self._build_offer, respondent)
            label = self._labels[respondent]
            draws = self._respondents.get_draws(label, get_offer, responses, is_new=self._is_new[respondent])
            is_respondent = respondents == respondent
            utility[:, is_respondent] = draws.get_utilities(
                self._locate_entries(sets[is_respondent], entries[is_respondent])
            )
        return utility

    def get_posterior_samples(self, entries: list[Entry]) -> PosteriorSamples:
        return RespondentSamples(self._respondents.population, partial(self._get_utilities, list(entries)))

    def fit(self, entries: list[Entry], rng: np.random.Generator, **options: Any) -> Fit:
        data = self.collect(entries)
        sets = np.array([entry.key[0] for entry in entries if entry.links is not None], np.int32)
        contexts = pd.DataFrame(index=self.pool.ids)
        data = replace(data, context_features=contexts, context_codes=np.repeat(sets, np.diff(data.offsets)))
        get_utilities = partial(self._get_utilities, list(entries))
        posterior = _RespondentPosterior(self._respondents.population, self.pool, np.unique(sets), get_utilities)
        return Fit(posterior, data, pd.Series(np.bincount(data.item_codes, minlength=len(data.items)), data.items))


@dataclass(frozen=True, eq=False)
class _RespondentPosterior(Posterior):
    """The respondents' own utilities for what is on offer. Each set of the pool is a context."""

    population: Population
    pool: Pool
    answered_sets: Array
    get_utilities: Callable[[Array, Array], Array]

    @cached_property
    def draws(self) -> Draws:  # type: ignore[override]
        return Draws("approximate", [np.zeros((1, DRAW_COUNT, 0))], {})

    @property
    def title(self) -> str:
        return f"respondents of {self.population.posterior.title}"

    @property
    def family(self) -> Family:
        return self.population.posterior.family

    @property
    def inputs(self) -> Inputs:
        return Inputs({side: [] for side in SIDES}, self.family.id_kinds | {CONTEXT}, reads_context_ids=True)

    def utilities(self, sets: Rankings, draw_indices: Array) -> Array:
        pool = self.pool
        pool_sets = pool.find_sets(sets.contexts[sets.context_codes])
        codes = locate(sets.items[sets.item_codes], pool.item_features.index, "item", "those on offer")
        entries = pool.entries_of(pool_sets, codes[:, None])[:, 0]
        if (is_absent := entries < 0).any():
            items = pool.item_features.index[codes[is_absent & (pool_sets == pool_sets[is_absent][0])]]
            raise DataError(f"{listing(items)} is not on offer in {show(pool.ids[pool_sets[is_absent][0]])}.")
        return self.get_utilities(pool_sets, entries)[draw_indices]

    def extras(self, draw_indices: Array) -> list[Array]:
        return [np.repeat(values[None], len(draw_indices), axis=0) for values in self.population.family_parameters]

    def tables(self) -> list[Table]:
        """Return the utilities in each set that has an answer."""
        tables = []
        for set_index in self.answered_sets:
            [entries] = self.pool.whole(set_index).entries
            items = self.pool.item_features.index[self.pool.item_codes[entries]]
            values = self.get_utilities(np.full(len(entries), set_index), entries)[None]
            name = f"utility_{self.pool.ids[set_index]}"
            tables.append(Table(name, {"item" if self.pool.is_grid else f"{name}_item": items}, values))
        return tables

    def for_saving(self) -> Any:
        raise FitError("This fit belongs to a loop. Save the fit that the loop started from, and keep the loop's log.")
