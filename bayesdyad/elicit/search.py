"""Finding the setting that a person likes best, within bounds, from comparisons of two."""

import math
import os
from collections.abc import Hashable, Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from bayesdyad._guard import guarded_methods
from bayesdyad._random import generator
from bayesdyad._threads import one_blas_thread
from bayesdyad._typing import Array, Seed
from bayesdyad.data import Rankings
from bayesdyad.data.frames import html_table
from bayesdyad.data.source import as_frame, as_names
from bayesdyad.elicit import acquisition
from bayesdyad.elicit.query import Query
from bayesdyad.elicit.response_log import Entry, ResponseLog
from bayesdyad.elicit.response_types import Asked
from bayesdyad.elicit.setting import Setting, build_numbered_rankings
from bayesdyad.errors import DataError, ModelError, listing, show
from bayesdyad.kernels.layout import TIED
from bayesdyad.posterior.choice_sets import EVERY_CONTEXT
from bayesdyad.terms.pair_process import Comparisons, PairProcess

# The prior's median length scale is this fraction of a range, times the root of the number of features.
_PRIOR_LENGTH_FRACTION = 0.15
# With no responses the acquisition rule would pair opposite corners.
_RANDOM_QUESTIONS = 3
# Rounds of learning when there is no earlier posterior to start from. After one more answer, one is enough.
_COLD_START_ROUNDS = 10


def _validate_bounds(bounds: Any, logarithmic: list[Any]) -> dict[str, tuple[float, float]]:
    if not isinstance(bounds, Mapping) or not bounds or not all(isinstance(name, str) for name in bounds):
        raise ModelError(
            f'bounds= gives each feature\'s range by name, as in {{"sugar": (0, 20)}}, not {show(bounds)}.'
        )
    for name, ends in bounds.items():
        is_pair = pd.api.types.is_list_like(ends) and len(ends) == 2 and all(isinstance(end, Real) for end in ends)
        lower_limit = 0 if name in logarithmic else -math.inf
        if not is_pair or not lower_limit < next(iter(ends)) < list(ends)[1] < math.inf:
            requirement = "positive" if name in logarithmic else "finite"
            raise ModelError(
                f"The bounds of {show(name)} must be two {requirement} numbers, low then high, not {show(ends)}."
            )
    if unknown := [name for name in logarithmic if name not in bounds]:
        raise ModelError(f"logarithmic= names {listing(unknown)}, and the features are {listing(bounds)}.")
    return {name: (float(low), float(high)) for name, (low, high) in bounds.items()}


@guarded_methods
class Search(ResponseLog):
    """A loop that looks for the setting that one person likes best: preferential Bayesian optimisation.

    The utility is the Gaussian process of ``Kernel(length_scale="learned")``. Each question is the pair of settings
    whose better one is expected to be best. Answers are told, skipped, undone and logged as for `Elicitation`.

    Parameters
    ----------
    bounds : dict
        Each feature's lowest and highest value.
    log : str or path, optional
        A file that has every answer before `tell` returns. If it exists, the search resumes from it.
    random_seed : int or Generator, optional
    budget : int, optional
        Stop after this many answers.
    logarithmic : list of str
        Features in which ratios matter and not differences, such as a frequency.

    Examples
    --------
    >>> import bayesdyad as bd
    >>> search = bd.elicit.Search({"sugar": (0, 20), "lemon": (0, 10)}, budget=30, random_seed=0)
    >>> def distaste(drink):
    ...     return abs(drink["sugar"] - 12) + abs(drink["lemon"] - 3)
    >>> while query := search.ask():
    ...     search.tell(query, sorted(query.items, key=distaste))
    >>> distaste(search.best()) < 1.5
    True
    """

    def __init__(
        self,
        bounds: Mapping[str, tuple[float, float]],
        log: str | os.PathLike[str] | None = None,
        random_seed: Seed = None,
        *,
        budget: int | None = None,
        logarithmic: Sequence[str] = (),
    ) -> None:
        super().__init__(Asked(), budget)
        self._bounds = _validate_bounds(bounds, as_names(logarithmic))
        self._is_logarithmic = np.array([name in as_names(logarithmic) for name in self._bounds])
        self._ends = np.array(list(self._bounds.values())).T
        self._low, self._high = self._apply_log_scale(self._ends)
        self._seed = int(generator(random_seed).integers(2**63))
        self._fitted: PairProcess | None = None
        self._question: Query | None = None
        design = {"model": ["Search"], "bounds": {name: list(ends) for name, ends in self._bounds.items()}}
        self._resume_log(log, lambda: design, {})

    def _derive_rng(self, purpose: int) -> np.random.Generator:
        return np.random.default_rng([self._seed, purpose, len(self._entries)])

    def _apply_log_scale(self, values: Array) -> Array:
        return np.log(values, out=values.copy(), where=self._is_logarithmic)

    def _to_unit_cube(self, settings: Any) -> Array:
        """Return where the rows of a frame lie in the unit cube."""
        frame = as_frame(settings, "settings")
        if missing := [name for name in self._bounds if name not in frame.columns]:
            raise DataError(f"A setting needs a value for {listing(missing)}.")
        values = frame[list(self._bounds)].apply(pd.to_numeric, errors="coerce").to_numpy(float)
        is_within = (values >= self._ends[0]) & (values <= self._ends[1])
        if not is_within.all():
            row, column = np.argwhere(~is_within)[0]
            name, ends = list(self._bounds.items())[column]
            raise DataError(f"{show(name)} must be a number within {ends}, and is {show(frame[name].iloc[row])}.")
        return (self._apply_log_scale(values) - self._low) / (self._high - self._low)

    def _to_setting(self, point: Array) -> Setting:
        values = self._low + point * (self._high - self._low)
        np.exp(values, out=values, where=self._is_logarithmic)
        return Setting(dict(zip(self._bounds, np.clip(values, *self._ends), strict=True)))

    def _locate_query(self, query: Query) -> tuple[Hashable, Array]:
        are_settings = all(isinstance(item, Setting) and set(item) == set(self._bounds) for item in query.items)
        if not are_settings or not len(query.items) == len(set(query.items)) == 2:
            raise DataError(f"A question of a search is two different Settings of {listing(self._bounds)}.")
        return frozenset(query.items), self._to_unit_cube(self._get_query_features(query))

    def _validate_entry(self, entry: Entry) -> None:
        """Every response is valid."""

    def _record_change(self, query: Query | None) -> None:
        super()._record_change(query)
        self._question = None
        if self._fitted is not None and len(self._fitted.shifts) > self.answers:
            self._fitted = None

    def _fit_process(self) -> PairProcess:
        if self._fitted is not None and len(self._fitted.shifts) == self.answers:
            return self._fitted
        responses = [(entry.entries, entry.links[1] == TIED) for entry in self._entries if entry.links is not None]
        if not responses:
            raise DataError("There are no answers yet.")
        pairs, is_tie = zip(*responses, strict=True)
        count = len(self._bounds)
        comparisons = Comparisons(np.vstack(pairs), np.array(is_tie), np.arange(count), np.zeros(2 * len(responses)))
        with one_blas_thread():
            if self._fitted is not None and len(self._fitted.shifts) == len(responses) - 1:
                self._fitted = self._fitted.extended(comparisons).learned(1)
            else:
                lengths = np.full(count, _PRIOR_LENGTH_FRACTION * math.sqrt(count))
                self._fitted = PairProcess.prior(comparisons, lengths).learned(_COLD_START_ROUNDS)
        return self._fitted

    def ask(self, context: None = None) -> Query | None:
        """Return the next two settings: the same until something is told. None means that the budget is spent."""
        self._require_open()
        if context not in (None, EVERY_CONTEXT):
            raise DataError("A search is for one person, and has no contexts.")
        if self._stop_reason():
            return None
        if self._undone is not None:
            return self._undone
        if self._question is None:
            rng = self._derive_rng(0)
            # A skip leaves the posterior unchanged, so the rule would repeat the pair.
            if self.answers < _RANDOM_QUESTIONS or self._entries[-1].links is None:
                pair = rng.random((2, len(self._bounds)))
            else:
                with one_blas_thread():
                    pair = rng.permutation(acquisition.find_best_pair(self._fit_process(), rng))
            self._question = Query(EVERY_CONTEXT, tuple(map(self._to_setting, pair)), self._changes)
        return self._question

    def undo(self) -> Query:
        """Take back the last answer or skip. Return its question, which `ask` gives next."""
        return self._undo_last(None)

    def best(self) -> Setting:
        """Return the setting whose expected utility is highest. It need not have been shown."""
        return self._to_setting(acquisition.find_maximum(self._fit_process(), self._derive_rng(1)))

    def shortfall(self, settings: Any) -> pd.DataFrame:
        """Return how far the utility of each row of a frame lies below that of `best`, as its ``mean`` and ``sd``.

        The unit is the log-odds of a comparison. The length scales are held at their estimates.
        """
        process = self._fit_process()
        best = acquisition.find_maximum(process, self._derive_rng(1))
        contrast = np.array([1.0, -1.0])
        pairs = [np.vstack([best, point]) for point in self._to_unit_cube(settings)]
        means = [contrast @ process.mean(pair) for pair in pairs]
        variances = [contrast @ process.covariance(pair) @ contrast for pair in pairs]
        table = {"mean": means, "sd": np.sqrt(np.maximum(variances, 0))}
        return pd.DataFrame(table, as_frame(settings, "settings").index)

    @property
    def length_scales(self) -> pd.Series:
        """How far each feature must move to matter, as a share of its range.

        They are rough. The questions seek the best setting, so a feature that does not matter may stay near the prior.
        """
        return pd.Series(self._fit_process().lengths, list(self._bounds), name="length_scale")

    @property
    def data(self) -> Rankings:
        """The answers, for any model. The items are numbered, and their features are the settings."""
        orderings = [entry.record.ordering for entry in self._entries if entry.record.ordering is not None]
        if not orderings:
            raise DataError("There are no answers yet.")
        return build_numbered_rankings(orderings)

    def _get_query_features(self, query: Query) -> pd.DataFrame:
        return pd.DataFrame([dict(setting) for setting in query.items])

    def _render_standings(self, context: Any) -> str:
        if self.answers < _RANDOM_QUESTIONS:
            return ""
        return html_table("Best so far", {name: f"{value:.4g}" for name, value in self.best().items()})

    @property
    def _title(self) -> str:
        return f"Search: {listing(self._bounds)}"

    def _build_summary_rows(self) -> dict[str, str]:
        return {"answers": self._get_progress(None).text}
