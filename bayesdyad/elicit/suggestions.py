"""The next questions for a fit, as a table."""

from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesdyad._random import generator
from bayesdyad._typing import Array, Seed
from bayesdyad.api import Fit
from bayesdyad.api.fit import Dyads, Side
from bayesdyad.data import Rankings
from bayesdyad.data.pairs import ADVANTAGE
from bayesdyad.elicit.candidates import Candidates
from bayesdyad.elicit.judges import JudgeQuestions
from bayesdyad.elicit.pool import Key, Pool, Questions, respondents
from bayesdyad.elicit.posterior_samples import FitSamples
from bayesdyad.elicit.selection import Selector
from bayesdyad.errors import ModelError, require_choice, require_count, show, warn
from bayesdyad.model.inputs import Inputs
from bayesdyad.posterior import neutral_ground
from bayesdyad.posterior.choice_sets import EVERY_CONTEXT
from bayesdyad.posterior.group_effects import find_judge_effects


class _Offer(NamedTuple):
    """What can be asked, what it costs, and what is known."""

    pool: Pool
    targets: Pool
    cost: Any
    build_posterior_samples: Callable[[], FitSamples]
    # The questions to avoid, as the data has them.
    list_asked: Callable[[], Collection[Key]]


def suggest(
    fit: Fit,
    n: int = 10,
    size: int = 2,
    *,
    strategy: str | Callable[[Candidates], Any] = "auto",
    answer: str = "ranking",
    contexts: Side = None,
    items: Side = None,
    dyads: Dyads = None,
    targets: Side = None,
    k: int = 1,
    exclude: Any = None,
    cost: Any = None,
    repeats: bool | None = None,
    candidates: int | None = None,
    random_seed: Seed = None,
) -> pd.DataFrame:
    """Return the most useful questions to ask next. Each allows for what the earlier ones will teach.

    Parameters
    ----------
    fit : Fit
    n : int
        How many questions.
    size : int
        Items in each.
    strategy : str or function
        One of `bayesdyad.elicit.STRATEGIES`, or a function that scores `bayesdyad.elicit.Candidates`. ``"auto"`` aims
        at the whole order, and ``"top_k"`` at finding the best `k` items.
    answer : str
        What the respondent gives: a ``"ranking"``, the ``"best"``, the ``"best-worst"``, the first places, as in
        ``"top-3"``, or for `GradedPairsFamily` a ``"graded"`` one, such as "much better".
    contexts, items, dyads
        What can be asked about; see `Fit`. One context fixes the respondent, and several leave the choice free.
        With an advantage or other dyad features, where the training sets had only some of the items, any may meet on
        neutral ground. To choose among fixtures with their own features, pass them as `dyads`.
    targets : list of ids or DataFrame, optional
        The contexts in which predictions matter, for ``"auto"`` and ``"predictive"``. By default, `contexts`.
    k : int
        For ``"top_k"`` and ``"thompson"``.
    exclude : list, DataFrame or function, optional
        What not to ask: items, tuples of items that must not meet, `Query` objects, an earlier result of `suggest`, or
        a function of a `Query` that is true of those to leave out.
    cost : dict, Series or function, optional
        Each item's cost, summed over a question, or a function of a `Query`. Scores are divided by it.
        With `JudgeBias`, the cost of a vote by each judge that may be asked. A `Query`'s context is then (prompt,
        judge), and a cost is raised where that judge's votes already share the prompt's effects.
    repeats : bool, optional
        Whether to ask what the data already has: the same items in the same context. By default, only if the model
        has no contexts, so that each answer is one more vote, or if nothing else is left.
    candidates : int, optional
        Each question is the best of this many random ones. By default 100, and fewer for long rankings.
    random_seed : int or Generator, optional

    Returns
    -------
    DataFrame
        ``context``, ``item_1``, ``item_2``, …, the ``score``, and the entropy of the answer in nats, split into what
        more data can remove (``reducible``) and what it cannot (``irreducible``). With `JudgeBias`, the
        ``context`` is the prompt, and the ``judge`` follows it.

    Examples
    --------
    >>> import bayesdyad as bd
    >>> fit = bd.Model(bd.datasets.load_travel_mode(), bd.Items() + bd.Linear()).fit("laplace", random_seed=0)
    >>> bd.suggest(fit, n=3, random_seed=0).columns.tolist()
    ['context', 'item_1', 'item_2', 'score', 'reducible', 'irreducible']
    """
    if not isinstance(fit, Fit):
        raise ModelError(f"suggest takes a Fit, as Model.fit returns, and not {show(type(fit).__name__)}.")
    require_count("n", n)
    effects = find_judge_effects(fit.posterior)
    if effects is None:
        offer = _build_offer(fit, contexts, items, dyads, targets, cost, size, repeats)
    elif dyads is not None:
        raise ModelError("With JudgeBias any items may meet on any prompt, so pass contexts= and items=, not dyads=.")
    else:
        offer = _build_judge_offer(JudgeQuestions(fit, effects, contexts, items, cost), fit, targets, size, repeats)
    pool = offer.pool
    selector = Selector(
        pool=pool,
        targets=offer.targets,
        size=size,
        strategy=strategy,
        answer=answer,
        k=k,
        exclude=exclude if effects is None else _join_judges(exclude),
        cost=offer.cost,
        candidates=candidates,
    )
    selector.require_answerable(fit.posterior.family)
    asked = offer.list_asked()
    blocked, stale = (asked, set()) if repeats is False else (set(), asked)
    rng = generator(random_seed)
    choices = selector.choose(offer.build_posterior_samples(), n, rng, selector.sets, blocked, stale)
    if len(choices) < n:
        warn(f"Found only {len(choices)} of n={n} questions: the others are excluded, already asked, or do not exist.")
    chosen = Questions(
        np.array([choice.question.sets[0] for choice in choices], int),
        np.array([choice.question.entries[0] for choice in choices], int).reshape(-1, size),
    )
    names = pool.item_features.index
    table = {"context": pool.ids[chosen.sets]}
    if effects is not None:
        table = {name: [key[index] for key in table["context"]] for index, name in enumerate(["context", "judge"])}
    table |= {
        f"item_{position}": names[codes] for position, codes in enumerate(pool.item_codes[chosen.entries].T, start=1)
    }
    # Each question's uncertainty is as it stands now, whatever comes before it in the batch.
    posterior_samples = offer.build_posterior_samples()
    single_candidates = [Candidates(posterior_samples, pool, choice.question, rng, answer=answer) for choice in choices]
    split = np.array([(candidate.reducible[0], candidate.irreducible[0]) for candidate in single_candidates]).reshape(
        -1, 2
    )
    return pd.DataFrame(table).assign(
        score=[choice.score for choice in choices],
        reducible=split[:, 0] if posterior_samples.draws > 1 else np.nan,
        irreducible=split[:, 1],
    )


def _build_offer(
    fit: Fit, contexts: Side, items: Side, dyads: Dyads, targets: Side, cost: Any, size: int, repeats: bool | None
) -> _Offer:
    inputs = fit.posterior.inputs
    is_neutral = dyads is None and _asks_on_neutral_ground(fit, contexts)
    # There the dyad features are no part of a question.
    asked_by = neutral_ground.other_inputs(inputs) if is_neutral else inputs
    if contexts is None and dyads is None and inputs.groups and not asked_by.depends_on_context and len(fit.data):
        contexts = respondents(fit.data.groups[inputs.groups])

    def build_pool(contexts: Side, dyads: Dyads = None) -> Pool:
        if is_neutral:
            return Pool.on_neutral_ground(fit.set_builder, contexts, items)
        return Pool.offered(fit.set_builder, contexts, items, dyads)

    pool = build_pool(contexts, dyads)
    return _Offer(
        pool=pool,
        targets=pool if targets is None else build_pool(targets),
        cost=cost,
        build_posterior_samples=lambda: FitSamples(inputs, fit.posterior.family, lambda: fit.posterior),
        list_asked=lambda: asked_in(fit.data, pool, size) if avoids_repeats(asked_by, repeats) else set(),
    )


def _build_judge_offer(questions: JudgeQuestions, fit: Fit, targets: Side, size: int, repeats: bool | None) -> _Offer:
    require_choice("repeats", repeats, (None, True, False))
    is_avoided = questions.has_prompts if repeats is None else not repeats
    return _Offer(
        pool=questions.pool,
        targets=questions.prompts if targets is None else questions.build_pool(targets),
        cost=questions.compute_effective_cost,
        build_posterior_samples=questions.build_posterior_samples,
        list_asked=lambda: _list_keys(fit.data, questions.pool, size, questions.training_sets) if is_avoided else set(),
    )


def _join_judges(exclude: Any) -> Any:
    """Give an earlier result of `suggest` the pool's (prompt, judge) ids."""
    if not (isinstance(exclude, pd.DataFrame) and {"context", "judge"} <= set(exclude.columns)):
        return exclude
    return exclude.assign(context=list(zip(exclude["context"], exclude["judge"], strict=True)))


def _asks_on_neutral_ground(fit: Fit, contexts: Side) -> bool:
    """Whether any items could meet, though the training sets say nothing of the dyad features that they would have."""
    inputs = fit.posterior.inputs
    data = fit.data
    if not neutral_ground.is_needed(inputs, data):
        return False
    names_contexts = "context" in data.columns
    if contexts is not None and not isinstance(contexts, pd.DataFrame) and not names_contexts:
        return False  # These are training sets, by their ids.
    # Where there are contexts, a feature such as a distance is a fact about the dyad, and cannot be levelled.
    has_contexts = names_contexts or neutral_ground.other_inputs(inputs).depends_on_context
    return not has_contexts or inputs.features["dyad"] == [ADVANTAGE]


def avoids_repeats(inputs: Inputs, repeats: bool | None) -> bool:
    require_choice("repeats", repeats, (None, True, False))
    return inputs.depends_on_context or bool(inputs.groups) if repeats is None else not repeats


def asked_in(data: Rankings, pool: Pool, size: int) -> Collection[Key]:
    """Return the pool's questions of this size that are rankings of the data."""
    by_group = pool.groups.columns.intersection(data.groups.columns)
    if pool.ids.tolist() == [EVERY_CONTEXT]:
        sets = np.zeros(len(data), int)
    elif not pool.is_grid:
        sets = pool.ids.get_indexer(data.ids)
    elif len(by_group) and pool.context_features.columns.empty and not pool.groups[by_group].duplicated().any():
        offered, answered = (pd.MultiIndex.from_frame(table.groups[by_group]) for table in (pool, data))
        sets = offered.get_indexer(answered)
    else:
        sets = pool.ids.get_indexer(data.contexts)[data.context_codes[data.offsets[:-1]]]
    return _list_keys(data, pool, size, sets)


def _list_keys(data: Rankings, pool: Pool, size: int, sets: Array) -> Collection[Key]:
    """`sets` has each ranking's set in the pool, or −1."""
    is_question = (np.diff(data.offsets) == size) & (data.weights > 0)
    starts, sets = data.offsets[:-1][is_question], sets[is_question]
    codes = pool.item_features.index.get_indexer(data.items)[data.item_codes[starts[:, None] + np.arange(size)]]
    entries = pool.entries_of(sets, codes)
    return set(Questions(sets, entries).only((entries >= 0).all(axis=1)).keys())
