"""Learning curves, with a data set as the respondent."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import takewhile
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesdyad._random import generator
from bayesdyad._typing import Seed
from bayesdyad.api import Fit
from bayesdyad.data import Rankings, Unordered
from bayesdyad.data.counts import expand_counts
from bayesdyad.elicit.loop import Elicitation
from bayesdyad.elicit.population import Population, get_respondent_codes, relabel_as_new
from bayesdyad.elicit.query import Query
from bayesdyad.elicit.response_types import Asked
from bayesdyad.errors import DataError, ModelError, require_between, require_count, show
from bayesdyad.families import GradedPairsFamily
from bayesdyad.kernels.layout import BELOW, TIED, owners
from bayesdyad.metrics import Agreement
from bayesdyad.posterior.predictions import expected_ranks
from bayesdyad.terms.base import Utility

_SCORED_DRAWS = 200
_CHECKPOINTS = 8
_DEFAULT_RUNS = 10
# Counted rows become about this many respondents, far more than a replay asks.
_MAX_RESPONDENTS = 10_000


def replay(
    data: Rankings,
    utility: Utility | str | Fit,
    strategies: Sequence[Any] | Mapping[str, Any] = ("auto", "random"),
    questions: int | Sequence[int] = 100,
    *,
    runs: int | None = None,
    test_size: float = 0.5,
    random_seed: Seed = None,
    **options: Any,
) -> pd.DataFrame:
    """Measure strategies by letting part of the data answer, and predicting the rest.

    Each run holds out some contexts, and all strategies share that split. A question is some items of one of the other
    rankings, none is asked twice, and one that the ranking cannot answer is skipped and counted.

    From a `Fit`, each run is one respondent of `data`, who is taken as new. If they have one ranking, it gives both the
    answers and the order to predict; of several, some are held out.

    Parameters
    ----------
    data : Rankings
    utility : term, sum of terms, formula or Fit
    strategies : list of names or functions, or a dict of them by label
    questions : int or list of int
        How many to ask, or after how many to measure, which may include 0.
    runs : int, optional
        By default 10, or from a fit every respondent.
    test_size : float
        The share of contexts to hold out, or of a respondent's rankings.
    random_seed : int or Generator, optional
    **options
        For `Elicitation`, such as ``size``, ``answer`` or ``family``.

    Returns
    -------
    DataFrame
        ``strategy``, ``run``, ``questions``, and the held-out ``kendall_tau`` and ``top_1_accuracy``. Draw it with
        `bayesdyad.plots.learning_curves`.

    Examples
    --------
    >>> import bayesdyad as bd
    >>> data = bd.datasets.simulate(40, 6, random_seed=0).data
    >>> bd.elicit.replay(data, bd.Items(), questions=[5, 10], runs=2, random_seed=0).shape
    (8, 5)
    """
    if not isinstance(data, Rankings):
        raise DataError(f"The data must be Rankings, not {type(data).__name__}. See Rankings.from_long.")
    if runs is not None:
        require_count("runs", runs)
    require_between("test_size", test_size, 0, 1)
    counts = list(questions) if isinstance(questions, Iterable) else [questions]
    for count in counts or [-1]:
        require_count("questions", count, int(not isinstance(questions, Iterable)))
    if not isinstance(questions, Iterable):
        counts = np.linspace(0, questions, _CHECKPOINTS + 1).round().astype(int).clip(1)[1:].tolist()
    if fixed := {"log", "data", "dyads", "contexts", "items", "strategy", "budget", "repeats"} & set(options):
        raise ModelError(f"replay sets {min(fixed)}= itself.")
    if options.get("answer") == "graded" or isinstance(options.get("family"), GradedPairsFamily):
        raise ModelError("replay answers from the order of a ranking, so it has no margins to give.")
    if not isinstance(strategies, Mapping):
        listed = [strategies] if isinstance(strategies, str) or callable(strategies) else strategies
        strategies = {str(getattr(strategy, "__name__", strategy)): strategy for strategy in listed}
    rng = generator(random_seed)
    if isinstance(utility, Fit):
        splits = _split_each_respondent(data, utility, options.get("by"), runs, test_size, rng)
    else:
        splits = _split_contexts(data, runs or _DEFAULT_RUNS, test_size, rng)
    rows = []
    for run, split in enumerate(splits):
        for label, strategy in strategies.items():
            loop = Elicitation(
                utility, dyads=split.offered, strategy=strategy, repeats=False, random_seed=split.seed, **options
            )
            loop._selector = replace(loop._selector, withheld_sets=split.withheld_sets)
            rows += [(label, run, *scores) for scores in _compute_learning_curve(loop, split, sorted(set(counts)))]
    return pd.DataFrame(rows, columns=["strategy", "run", "questions", "kendall_tau", "top_1_accuracy"])


class _Split(NamedTuple):
    offered: Rankings
    # The sets of `offered` that no question may come from.
    withheld_sets: tuple[int, ...]
    test: Rankings
    seed: int


def _split_contexts(data: Rankings, runs: int, test_size: float, rng: np.random.Generator) -> Iterator[_Split]:
    for run_rng in rng.spawn(runs):
        train, test = data.split(test_size, by="context", random_seed=run_rng)
        yield _Split(expand_counts(train, _MAX_RESPONDENTS), (), test, int(run_rng.integers(2**63)))


def _split_each_respondent(
    data: Rankings, fit: Fit, by: str | None, runs: int | None, test_size: float, rng: np.random.Generator
) -> Iterator[_Split]:
    population = Population.from_fit(fit, by)
    if population.group is not None and population.group not in data.groups.columns:
        raise DataError(f"The data needs the group {show(population.group)}, which names the fit's respondents.")
    data = expand_counts(data, _MAX_RESPONDENTS)
    codes = get_respondent_codes(data, population.kind)
    for code in np.sort(rng.permutation(codes.max() + 1)[:runs]):
        respondent_data = relabel_as_new(data[codes == code], population.kind)
        test_count = min(max(round(test_size * len(respondent_data)), 1), len(respondent_data) - 1)
        withheld = np.sort(rng.permutation(len(respondent_data))[:test_count])
        # A loop predicts only the sets that it was offered, so the test sets are among them.
        test = respondent_data[withheld] if test_count else respondent_data
        test = replace(
            test,
            context_features=pd.DataFrame(index=test.ids),
            context_codes=owners(test.offsets).astype(np.int32),
            columns={**test.columns, "context": "context"},
        )
        yield _Split(respondent_data, tuple(withheld.tolist()), test, int(rng.integers(2**63)))


def _compute_learning_curve(loop: Elicitation, split: _Split, counts: list[int]) -> Iterator[tuple[int, float, float]]:
    train, test = split.offered, split.test
    asked = 0
    for count in counts:
        while asked < count and (query := loop.ask()) is not None:
            asked += 1
            ordering = _censor_ordering(_replay_response(train, query), loop._asked)
            if not ordering:
                loop.skip(query)
            else:
                loop.tell(query, ordering)
        fit = loop._fit_responses(chains=1, draws=_SCORED_DRAWS, correct=False)
        agreement = Agreement(test, expected_ranks(fit.posterior, fit.set_builder.complete(test))[0])
        yield count, agreement.kendall_tau(), agreement.top_k_accuracy(1)


def _censor_ordering(ordering: list[Any], asked: Asked) -> list[Any]:
    """Return the part of a ranking that was asked for, or nothing if it does not say."""
    if asked.top is None:
        return [] if len(ordering) == 1 and isinstance(ordering[0], Unordered) else ordering
    if asked.has_worst:
        ends = [ordering[0], ordering[-1]]
        return [] if any(isinstance(end, set | frozenset) for end in ends) else ends
    return list(takewhile(lambda element: not isinstance(element, Unordered), ordering[: asked.top]))


def _replay_response(data: Rankings, query: Query) -> list[Any]:
    """Return the query's ranking, cut down to its items."""
    position = data.ids.get_loc(query.context)
    span = slice(data.offsets[position], data.offsets[position + 1])
    links, groups = data.links[span], np.cumsum(data.links[span] == BELOW)
    group_of = dict(zip(data.items[data.item_codes[span]], groups.tolist(), strict=True))
    ordering = []
    for group in sorted({group_of[item] for item in query.items}):
        members = [item for item in query.items if group_of[item] == group]
        group_type = set if links[groups == group][-1] == TIED else Unordered
        ordering.append(members[0] if len(members) == 1 else group_type(members))
    return ordering
