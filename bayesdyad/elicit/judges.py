"""Questions for a fit with `JudgeBias`: each set is a prompt and a judge, and the target is the reference's order.

Utilities are those of the population, whose draws have few enough dimensions to estimate their covariance well. What a
prompt's own effects take from a vote enters as a design effect on its cost.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bayesdyad._typing import Array
from bayesdyad.api import Fit
from bayesdyad.data.features import locate, plain_index
from bayesdyad.data.source import as_names
from bayesdyad.elicit.pool import Pool
from bayesdyad.elicit.posterior_samples import FitSamples
from bayesdyad.elicit.query import Query
from bayesdyad.errors import DataError, ModelError, listing, show
from bayesdyad.families.judges import JudgeEffects
from bayesdyad.kernels import layout
from bayesdyad.posterior import neutral_ground
from bayesdyad.posterior.choice_sets import EVERY_CONTEXT
from bayesdyad.posterior.group_effects import drop_group_effects, find_prompt_factor, find_strata, get_judge_scales
from bayesdyad.priors.blocks import CONTEXT

# The Fisher information of one vote about the difference in utility, for a typical close pair; its maximum is 0.25.
_VOTE_INFORMATION = 0.2
# Spurious correlations between this many draws are a hundredth of a squared correlation of 0.05.
_DRAW_COUNT = 2048
# The draws and the rankings from which the variance of the prompts' effects is estimated.
_VARIANCE_DRAW_COUNT = 20
_VARIANCE_RANKING_COUNT = 2000


class JudgeQuestions:
    """The pool, the posterior samples and the costs of `suggest`. A set's id is (prompt, judge)."""

    def __init__(self, fit: Fit, effects: JudgeEffects, contexts: Any, items: Any, cost: Any) -> None:
        self._fit, self._by, self._items = fit, effects.by, items
        self._scales = pd.concat([pd.Series([1.0], [effects.reference]), get_judge_scales(fit.posterior)])
        self._prompt_factor = find_prompt_factor(fit.data)
        self._population = drop_group_effects(fit.posterior, find_strata(fit.data) - {self._prompt_factor})
        self._builder = replace(fit.set_builder, inputs=self._population.inputs)
        self.judges, self._get_cost = self._read_costs(cost)
        self.prompts = self.build_pool(contexts)

    def _read_costs(self, cost: Any) -> tuple[pd.Index, Callable[[Query], Any]]:
        """Return the judges that may be asked, and a question's cost."""
        judges, items = self._scales.index, self._fit.data.items
        if cost is None or callable(cost):
            return judges, cost or (lambda query: 1.0)
        if not isinstance(cost, Mapping | pd.Series):
            raise ModelError(f"cost= must map each judge to the cost of a vote, or be a function, not {show(cost)}.")
        costs = dict(cost.items())
        if unknown := [key for key in costs if key not in judges and key not in items]:
            raise DataError(
                f"cost= names {listing(unknown)}, which is neither an item nor a judge ({listing(judges)})."
            )
        if not all(isinstance(value, int | float | np.number) and value >= 0 for value in costs.values()):
            raise DataError(f"Every value of cost= must be a number of at least 0, and they are {show(costs)}.")
        by_judge = {key: value for key, value in costs.items() if key in judges}
        by_item = {key: value for key, value in costs.items() if key not in judges}
        if by_item and len(missing := items.difference(list(by_item))):
            raise DataError(f"cost= has no cost for the item {listing(missing)}.")

        def get_cost(query: Query) -> float:
            return by_judge.get(query.context[1], 0.0) + sum(by_item.get(item, 0.0) for item in query.items)

        return judges[judges.isin(list(by_judge))] if by_judge else judges, get_cost

    @cached_property
    def _training_prompts(self) -> pd.Index:
        """Each training ranking's prompt."""
        data = self._fit.data
        if self._prompt_factor not in (None, CONTEXT):
            return pd.Index(data.groups[self._prompt_factor])
        if self._prompt_factor is None and not neutral_ground.other_inputs(self._builder.inputs).depends_on_context:
            return pd.Index([EVERY_CONTEXT]).repeat(len(data))
        return data.contexts[data.context_codes[data.offsets[:-1]]]

    def build_pool(self, contexts: Any) -> Pool:
        """Return the reference's sets for some prompts: a frame, known ids, or by default all that are known."""
        if not isinstance(contexts, pd.DataFrame):
            data, rows = self._fit.data, np.flatnonzero(~self._training_prompts.duplicated())
            features = data.context_features.iloc[data.context_codes[data.offsets[rows]]]
            groups = {name: data.groups[name].array[rows] for name in find_strata(data) - {self._by}}
            known = features.set_axis(self._training_prompts[rows]).assign(**groups)
            if contexts is not None:
                known = known.iloc[locate(plain_index(as_names(contexts)), known.index, "prompt", "the training data")]
            contexts = known
        return Pool.on_neutral_ground(self._builder, contexts.drop(columns=self._by, errors="ignore"), self._items)

    @cached_property
    def pool(self) -> Pool:
        prompts, ids = self.prompts, pd.MultiIndex.from_product([self.prompts.ids, self.judges]).to_flat_index()
        rows = np.repeat(np.arange(len(prompts.ids)), len(self.judges))
        groups = prompts.groups.iloc[rows].set_axis(ids).assign(**{self._by: np.resize(self.judges, len(ids))})
        starts, sizes, context_codes = prompts.starts[rows], prompts.sizes[rows], prompts.context_codes[rows]
        return replace(prompts, ids=ids, starts=starts, sizes=sizes, context_codes=context_codes, groups=groups)

    @cached_property
    def training_sets(self) -> Array:
        """Each training ranking's set in `pool`, or −1."""
        prompt_codes = self.prompts.ids.get_indexer(self._training_prompts)
        judge_codes = self.judges.get_indexer(self._fit.data.groups[self._by])
        return np.where((prompt_codes < 0) | (judge_codes < 0), -1, prompt_codes * len(self.judges) + judge_codes)

    @property
    def has_prompts(self) -> bool:
        return self.prompts.ids.tolist() != [EVERY_CONTEXT]

    def build_posterior_samples(self) -> FitSamples:
        population = self._population
        return FitSamples(population.inputs, population.family, lambda: population, _DRAW_COUNT)

    @cached_property
    def _gap_variance(self) -> float:
        """The variance that the effects which `_population` leaves out add to a difference in utility."""
        data = self._fit.data
        sample = data[:: -(-len(data) // _VARIANCE_RANKING_COUNT)]
        draw_indices = self._population.evenly_spaced(_VARIANCE_DRAW_COUNT)
        full, population = (
            posterior.as_fitted().utilities(sample, draw_indices)
            for posterior in (self._fit.posterior, self._population)
        )
        return 2 * float(np.mean((full - population) ** 2))

    @cached_property
    def _vote_counts(self) -> dict[tuple[Any, Any], float]:
        """The training weight of each (set id, item)."""
        data, rankings = self._fit.data, layout.owners(self._fit.data.offsets)
        totals = pd.Series(data.weights[rankings]).groupby([self.training_sets[rankings], data.item_codes]).sum()
        set_ids, items = self.pool.ids.tolist(), data.items.tolist()
        return {(set_ids[index], items[code]): total for (index, code), total in totals.items() if index >= 0}

    def compute_effective_cost(self, query: Query) -> float:
        """Return the cost over the fraction of a vote's information that is about the population.

        m votes of information I that share an effect of variance v carry m I / (1 + m I v) about the population.
        """
        if not self.has_prompts:
            return self._get_cost(query)
        count = sum(self._vote_counts.get((query.context, item), 0.0) for item in query.items) / len(query.items)
        ratio = _VOTE_INFORMATION * self._scales[query.context[1]] ** 2 * self._gap_variance
        return self._get_cost(query) * (1 + count * ratio) * (1 + (count + 1) * ratio)
