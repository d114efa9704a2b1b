"""How many respondents a questionnaire needs, by simulating the study."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd
from scipy.special import ndtri

from bayesdyad._guard import guarded
from bayesdyad._random import generator
from bayesdyad._typing import Seed
from bayesdyad.api import Fit, Model
from bayesdyad.data import Rankings
from bayesdyad.errors import DataError, holding_warnings, listing, require_between, require_choice
from bayesdyad.posterior.summaries import resolve_ci_prob
from bayesdyad.survey.attributes import part_worths
from bayesdyad.survey.design_priors import Attribute, resolve_attributes
from bayesdyad.survey.questionnaire import KEYS, determines_all
from bayesdyad.terms import Items, Linear, Utility, Varying

# Past this many, a study's precision goes as the root of its size, and need not be simulated.
_MAX_SIMULATED = 400
_MIN_SIMULATED = 40
_FIRST_SIMULATED = 150
# A learned scale would shrink part-worths that are assumed to be small, and overstate the precision.
_PRIOR_SCALE = 2.5


def _simulate_study(
    design: pd.DataFrame,
    attributes: Sequence[Attribute],
    count: int,
    sd: float,
    response_type: str,
    rng: np.random.Generator,
) -> Rankings:
    """Versions are assigned round-robin."""
    versions = np.resize(design["version"].unique(), count)
    table = pd.DataFrame({"respondent": range(count), "version": versions}).merge(design, on="version")
    utility = rng.gumbel(size=len(table))
    for attribute in attributes:
        utility_draws = attribute.means + rng.normal(0, sd, (count, len(attribute.levels)))
        utility += utility_draws[table["respondent"], attribute.levels.get_indexer(table[attribute.name])]
    by_task = pd.Series(utility).groupby([table["respondent"], table["task"]])
    is_best = utility == by_task.transform("max")
    is_worst = utility == by_task.transform("min")
    scores = {"best": 1.0 * is_best, "best-worst": 1.0 * is_best - is_worst, "ranking": utility}[response_type]
    names = [attribute.name for attribute in attributes if attribute.name != "item"]
    options: dict[str, Any] = {"groups": "respondent", "dyad_features": names, "unordered": True}
    table = table.astype(dict.fromkeys(names, "category"))
    return Rankings.from_long(table, ["respondent", "task"], score=np.asarray(scores), **options)


@guarded
def respondents_needed(
    design: pd.DataFrame,
    precision: float,
    *,
    answers: Literal["best", "best-worst", "ranking"] = "best",
    spread: float = 1.0,
    prior: Mapping[str, Any] | None = None,
    fit: Fit | None = None,
    ci_prob: float | None = None,
    random_seed: Seed = None,
) -> int:
    """Return about how many respondents it takes to know every part-worth of the population to a given precision.

    It simulates the study, fits it with `Varying` by ``"laplace"``, and does so once more at the size that this
    suggests. The result is good to about a fifth.

    Parameters
    ----------
    design : DataFrame
        From `bayesdyad.design`.
    precision : float
        The largest half-width of an interval, in utility. 0.1 is about a tenth in the odds of a choice.
    answers : {"best", "best-worst", "ranking"}
        What each task asks for.
    spread : float
        The standard deviation of a part-worth between people. It may be zero.
    prior, fit
        The true part-worths, as for `bayesdyad.design`. Those of a list of items go under ``"item"``.
    ci_prob, random_seed
        As for `Fit.summary` and `Model.fit`.

    Examples
    --------
    >>> import bayesdyad as bd
    >>> plan = bd.design(list("abcdefg"), size=3, tasks=7, random_seed=0)
    >>> 50 < bd.survey.respondents_needed(plan, 0.2, spread=0, ci_prob=0.9, random_seed=0) < 150
    True
    """
    if not isinstance(design, pd.DataFrame) or not set(KEYS) <= set(design.columns):
        raise DataError(f"The design must be a frame with the columns {listing(KEYS)}, as bd.design returns.")
    require_between("precision", precision, 0, math.inf)
    require_choice("answers", answers, ("best", "best-worst", "ranking"))
    if spread != 0:
        require_between("spread", spread, 0, math.inf)
    rng = generator(random_seed)
    names = [name for name in design.columns if name not in KEYS] or ["item"]
    attributes = resolve_attributes({name: design[name].unique() for name in names}, prior, fit)
    codes = np.column_stack([attribute.levels.get_indexer(design[attribute.name]) for attribute in attributes])
    tasks = design.groupby(["version", "task"]).ngroup().to_numpy()
    firsts = np.unique(tasks, return_index=True)[1][tasks]
    if not determines_all(attributes, np.stack([codes[firsts], codes], axis=1)):
        raise DataError("This design cannot tell some part-worths apart, however many people answer it.")
    utility: Utility = Items(scale=_PRIOR_SCALE) if names == ["item"] else Linear(scale=_PRIOR_SCALE)
    if spread:
        utility += Varying("respondent") if names == ["item"] else Varying("respondent", names)
    z = ndtri((1 + resolve_ci_prob(ci_prob)) / 2)

    def estimate_sample_size(count: int) -> int:
        with holding_warnings():  # They would be about simulated data.
            data = _simulate_study(design, attributes, max(count, design["version"].nunique()), spread, answers, rng)
            simulated_fit = Model(data, utility).fit("laplace", random_seed=rng, progressbar=False)
            max_sd = part_worths(simulated_fit, over="population")["sd"].max()
        return math.ceil(data.groups["respondent"].nunique() * (z * max_sd / precision) ** 2)

    return estimate_sample_size(int(np.clip(estimate_sample_size(_FIRST_SIMULATED), _MIN_SIMULATED, _MAX_SIMULATED)))
