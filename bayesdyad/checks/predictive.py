"""Prior and posterior predictive checks."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayesdyad._random import generator
from bayesdyad._typing import Array, Seed
from bayesdyad.api import Fit
from bayesdyad.checks import discrepancy
from bayesdyad.checks.by_level import Breakdown
from bayesdyad.checks.noise_correction import compute_fitted_part
from bayesdyad.checks.replication import Observations, select_observations
from bayesdyad.checks.statistics import Layout, Outcome, RankMarginals, Stages, Statistic, TieRate, WinRates
from bayesdyad.data import Rankings
from bayesdyad.data.source import as_names
from bayesdyad.errors import require_count
from bayesdyad.posterior.censoring import Answers

_MAX_ENTRIES = 30_000
_DEFAULT_DRAWS = 300
_SIGNIFICANCE_LEVEL = 0.01


@dataclass(frozen=True, eq=False, repr=False)
class PredictiveCheck:
    """What `predictive` returns.

    Attributes
    ----------
    tables : dict of DataFrame
        For each statistic, a row for each cell: ``observed``, the replicates' ``mean``, their 90% interval from
        ``lower`` to ``upper``, and ``z``, the observed value's distance from the mean in standard deviations.
    p_values : Series
        For each statistic, the share of replicates whose sum of z² is at least the data's. On the training data, z
        is first freed of what the fit absorbed.

    Examples
    --------
    >>> import bayesdyad as bd
    >>> fit = bd.Model(bd.datasets.load_travel_mode(), bd.Items() + bd.Linear()).fit("laplace", random_seed=0)
    >>> check = bd.checks.predictive(fit, random_seed=0)
    >>> check.tables[check.p_values.idxmin()].columns.tolist()
    ['observed', 'mean', 'lower', 'upper', 'z']
    """

    tables: Mapping[str, pd.DataFrame]
    p_values: pd.Series

    @property
    def flagged(self) -> list[str]:
        """The statistics with a p-value under 0.01."""
        return self.p_values.index[self.p_values < _SIGNIFICANCE_LEVEL].tolist()

    def __repr__(self) -> str:
        lines = []
        for name, table in self.tables.items():
            cell = table["z"].abs().idxmax()
            where, (observed, mean) = " / ".join(map(str, np.atleast_1d(cell))), table.loc[cell].iloc[:2]
            worst = f"; most at {where}: {observed:.3g} observed, {mean:.3g} expected"
            lines.append(f"{name:<15} p = {self.p_values[name]:.3f}" + f"  MISFIT{worst}" * (name in self.flagged))
        return "\n".join(lines)


class _Comparison:
    """The data and its replicates."""

    def __init__(self, observed: Observations, draws: int, rng: np.random.Generator) -> None:
        sets = observed.sets
        posterior = observed.posterior
        draw_indices = rng.integers(posterior.draws.count, size=draws)
        distribution = observed.distribution(draw_indices)
        self._layout = Layout(sets)
        self._draws = posterior.draws
        self._are_fitted = observed.are_fitted
        self._can_tie = bool(posterior.family.possible_ties)
        self._rows = [Answers(np.arange(len(sets.links)), sets.links)]
        self._rows += [distribution.answers(draw, rng) for draw in range(draws)]
        if self._are_fitted:
            # A group's own effects were fitted to its few rankings, which would lead by more than their replicates do.
            if (pooled := posterior.pooled()) is not posterior:
                distribution = pooled.distribution(sets, draw_indices)
            self._fitted = compute_fitted_part(pooled, distribution, self._rows)
        self._utilities = distribution.utility
        self._mean_utility = self._utilities.mean(axis=0)
        self._observed = Outcome(self._layout, self._rows[0])

    def check(self, by: Sequence[Hashable]) -> PredictiveCheck:
        design = self._layout
        statistics = [RankMarginals(design), WinRates(design), TieRate(), Stages(design)]
        # A point estimate cannot measure how much its utilities overfit.
        with_utility = not (self._are_fitted and self._draws.plug_in)
        statistics += [Breakdown(design, name, with_utility=with_utility, with_ties=self._can_tie) for name in by]
        tables = {}
        p_values = {}
        for statistic, values in zip(statistics, self._compute_statistics(statistics), strict=True):
            cells = discrepancy.standardise(values)
            if len(cells.kept):
                tables[statistic.name] = discrepancy.build_table(cells, statistic.labels)
                p_values[statistic.name] = self._compute_p_value(statistic, cells)
        return PredictiveCheck(tables, pd.Series(p_values, dtype=float))

    def _compute_statistics(self, statistics: Sequence[Statistic]) -> list[Array]:
        values = [np.empty((len(self._rows), len(statistic.labels))) for statistic in statistics]
        with np.errstate(invalid="ignore"):
            for row, responses in enumerate(self._rows):
                outcome = Outcome(self._layout, responses)
                for statistic, statistic_values in zip(statistics, values, strict=True):
                    if row and self._are_fitted and statistic.reads_utility:
                        # The mean utility has followed the data's noise. A draw is as likely to have made the data as
                        # its own replicate, so the two are compared under that draw.
                        utility = self._utilities[row - 1]
                        statistic_values[row] = (
                            statistic_values[0] + statistic.of(outcome, utility) - statistic.of(self._observed, utility)
                        )
                    else:
                        statistic_values[row] = statistic.of(outcome, self._mean_utility)
        return values

    def _compute_p_value(self, statistic: Statistic, cells: discrepancy.Cells) -> float:
        parts = None if statistic.parts is None else statistic.parts[cells.kept]
        unadjusted = discrepancy.p_value(cells.z, parts)
        if not self._are_fitted:
            return unadjusted
        covariates = self._fitted.gradients
        if isinstance(statistic, Stages):
            # What a fit absorbs here is the overall lead. Only good draws can tell whether that is too large.
            totals = statistic.choices(self._observed)[cells.kept] * np.nanstd(cells.values, axis=0)
            covariates = cells.z @ totals[:, None]
            if self._draws.plug_in or not (self._draws.exact or self._fitted.is_complete):
                unadjusted = 1.0
        if not covariates.size or not (residuals := discrepancy.compute_residuals(cells.z, covariates)).any():
            return unadjusted
        adjusted = discrepancy.p_value(residuals, parts)
        # A prior that holds the fit away from the data does so in the very directions that were taken out.
        is_gross = unadjusted <= max(_SIGNIFICANCE_LEVEL / 2, 1 / len(self._rows))
        return min(unadjusted, adjusted) if is_gross else adjusted


def predictive(
    fit: Fit,
    data: Rankings | None = None,
    *,
    by: Hashable | Sequence[Hashable] | None = None,
    draws: int = _DEFAULT_DRAWS,
    random_seed: Seed = None,
) -> PredictiveCheck:
    """Compare observed rankings with replicates of them, which answer the same questions about the same sets.

    The statistics are ``rank_marginals`` (how often each item takes each place), ``win_rates`` (for each pair),
    ``tie_rate``, and ``stages`` (at each place, the chosen item's lead in utility over the rest, which shows rankers
    who tire). They cover the 100 commonest items and the first 30 places, on a sample of at most 30,000 entries.
    On the training data, that utility leaves out each group's own effects.

    Parameters
    ----------
    fit : Fit
        From `Model.fit`; or from `Model.sample_prior`, for a prior predictive check. One of a mixture's components is
        checked on members drawn by their memberships.
    data : Rankings, optional
        By default the training data, for which the p-values allow for the fit.
    by : str or list of str, optional
        A feature, whether or not the model uses it, a group, ``"item"``, ``"context"`` or ``"time"``. Each adds a
        statistic, such as ``by_price``: what wins at each of its levels. Use it for a survey, whose items are only
        positions: a feature shows an effect that is missing or bent, and a group shows people who differ.
    draws : int
        The number of replicates. Fewer than 100 cannot flag anything, so if the data lies beyond them all, the check
        is made again with 300.
    random_seed : int or Generator, optional

    Examples
    --------
    >>> import bayesdyad as bd
    >>> fit = bd.Model(bd.datasets.load_travel_mode(), bd.Items() + bd.Linear()).fit("laplace", random_seed=0)
    >>> bd.checks.predictive(fit, random_seed=0).flagged
    []
    >>> bd.checks.predictive(fit, by="income", random_seed=0).tables["by_income"].index.names
    FrozenList(['level', 'of'])
    """
    require_count("draws", draws, 20)
    rng = generator(random_seed)
    names = as_names(by)
    observed = select_observations(fit, data, _MAX_ENTRIES, rng, names)
    check = _Comparison(observed, draws, rng).check(names)
    min_p_value = 1 / (draws + 1)
    if min_p_value >= _SIGNIFICANCE_LEVEL and (check.p_values <= min_p_value).any():
        return _Comparison(observed, _DEFAULT_DRAWS, rng).check(names)
    return check
