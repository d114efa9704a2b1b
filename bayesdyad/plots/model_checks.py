"""Pictures of `bayesdyad.checks`."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from bayesdyad.checks import PredictiveCheck
from bayesdyad.errors import require_choice
from bayesdyad.plots.style import BLUE, GREY, VERMILION, axes, short

_NAMED_CELLS = 4


def predictive_check(check: PredictiveCheck, statistic: str = "rank_marginals", *, ax: Axes | None = None) -> Axes:
    """Draw one statistic's observed values against their replicates' 90% intervals.

    Examples
    --------
    >>> import bayesdyad as bd
    >>> fit = bd.Model(bd.datasets.load_travel_mode(), bd.Items() + bd.Linear()).fit("laplace", random_seed=0)
    >>> ax = bd.plots.predictive_check(bd.checks.predictive(fit, draws=50, random_seed=0), "win_rates")
    """
    require_choice("statistic", statistic, check.tables)
    table, ax = check.tables[statistic], axes(ax, 5.6, 4.6)
    by_place = statistic == "stages"
    x, many = table.index.to_series() if by_place else table["mean"], len(table) > 200
    outside = ~table["observed"].between(table["lower"], table["upper"])
    ax.vlines(x, table["lower"], table["upper"], color="#cccccc", linewidth=0.6 if many else 3, label="Replicates, 90%")
    for chosen, marker, colour, label in (
        (~outside, "o", BLUE, "Observed"),
        (outside, "x", VERMILION, "Observed, outside"),
    ):
        ax.plot(x[chosen], table["observed"][chosen], marker, color=colour, markersize=2 if many else 5, label=label)
    for cell in () if by_place else table["z"].abs().nlargest(_NAMED_CELLS).loc[lambda z: z > 3].index:
        name = " / ".join(short(part, 14) for part in np.atleast_1d(cell))
        ax.annotate(
            name, (x[cell], table["observed"][cell]), (4, 2), textcoords="offset points", fontsize=7, parse_math=False
        )
    if by_place:
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    labels = ("Place", "Lead of the chosen item in utility") if by_place else ("Mean of the replicates", "Share")
    if statistic.startswith("by_"):
        labels = (labels[0], "Share or slope")
    ax.set(xlabel=labels[0], ylabel=labels[1])
    ax.set_title(f"{statistic.replace('_', ' ').capitalize()}: p = {check.p_values[statistic]:.3f}", parse_math=False)
    ax.legend(frameon=False, fontsize=8)
    return ax


def calibration(table: pd.DataFrame, *, ax: Axes | None = None) -> Axes:
    """Draw the result of `checks.calibration`. A calibrated model lies on the diagonal.

    Examples
    --------
    >>> import bayesdyad as bd
    >>> fit = bd.Model(bd.datasets.load_travel_mode(), bd.Items() + bd.Linear()).fit("laplace", random_seed=0)
    >>> ax = bd.plots.calibration(bd.checks.calibration(fit))
    """
    ax = axes(ax, 5, 4.6)
    ax.plot([0.5, 1], [0.5, 1], "--", color=GREY)
    ax.vlines(table["predicted"], table["lower"], table["upper"], color=BLUE)
    ax.plot(table["predicted"], table["observed"], "o", color=BLUE)
    ax.set(
        xlabel="Predicted probability of the favourite",
        ylabel="Share won, with 90% interval",
        title="Calibration of pairs",
    )
    return ax


def loo_pit(values: pd.Series, *, ax: Axes | None = None) -> Axes:
    """Draw how far the result of `checks.loo_pit` is from uniform. A right model stays in the band 19 times in 20.

    Examples
    --------
    >>> import bayesdyad as bd
    >>> fit = bd.Model(bd.datasets.load_travel_mode(), bd.Items() + bd.Linear()).fit("laplace", random_seed=0)
    >>> ax = bd.plots.loo_pit(bd.checks.loo_pit(fit, random_seed=0))
    """
    from scipy.stats import kstwo

    ax, grid, reach = axes(ax, 5.6, 4), np.linspace(0, 1, 201), kstwo.ppf(0.95, len(values))
    ax.axhspan(-reach, reach, color="#e5e5e5")
    ax.axhline(0, color=GREY, linewidth=0.8)
    ax.plot(grid, np.searchsorted(np.sort(values), grid, "right") / len(values) - grid, color=BLUE)
    ax.set(xlabel="LOO-PIT", ylabel="Empirical less uniform distribution function", title="Leave-one-out calibration")
    return ax
