"""Probabilities with their intervals: top-k probabilities, and the tables of `bayesdyad.interpret`."""

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes

from bayesdyad.errors import ModelError
from bayesdyad.plots.matrices import ProbabilityTable
from bayesdyad.plots.style import COLOURS, GREY, axes, extent_for, label_ticks, short

_NUMBERS = ["estimate", "sd", "lower", "upper"]


def top_k_probabilities(probabilities: xr.DataArray, *, ci_prob: float | None = None, ax: Axes | None = None) -> Axes:
    """Draw the result of `Fit.top_k_probabilities`, likeliest item first. Several contexts are averaged.

    With ``average=False``, each item has an interval, of probability `ci_prob`.

    Examples
    --------
    >>> import bayesdyad as bd
    >>> fit = bd.Model(bd.datasets.load_travel_mode(), bd.Items() + bd.Linear()).fit("laplace", random_seed=0)
    >>> ax = bd.plots.top_k_probabilities(fit.top_k_probabilities(1, contexts=[1], average=False))
    """
    summary = ProbabilityTable.summarise(probabilities, ("item",), "top_k_probabilities", ci_prob)
    order = np.argsort(-summary.mean.to_numpy(), kind="stable")
    mean, bounds, note = summary.apply(lambda values: values.iloc[order])
    ax = axes(ax, 6.4, extent_for(len(mean)))
    rows = range(len(mean))
    if bounds is not None:
        ax.hlines(rows, *bounds, color=COLOURS[0])
    ax.plot(mean.to_numpy(), rows, "o", color=COLOURS[0], markersize=4)
    label_ticks(ax.yaxis, mean.index)
    title = str(probabilities.name).replace("_", " ").capitalize() + note
    ax.set(xlim=(0, None), ylim=(len(mean) - 0.5, -0.5), xlabel="Probability", title=title)
    ax.grid(alpha=0.25)
    return ax


def _joined(keys: pd.DataFrame) -> list[str]:
    return [", ".join(str(key) for key in row if pd.notna(key)) for row in keys.to_numpy(object)]


def _curves(table: pd.DataFrame, ax: Axes | None) -> Axes:
    names = _joined(table.drop(columns=["term", "value", *_NUMBERS]))
    if len(set(names)) > len(COLOURS):
        raise ModelError(f"The table has {len(set(names)):,} curves, and a plot shows {len(COLOURS)}. Pick some rows.")
    ax = axes(ax)
    handles = []
    for colour, (_, part) in zip(COLOURS, table.groupby(pd.Index(names), sort=False), strict=False):
        part = part.astype({"value": float}).sort_values("value")
        ax.fill_between(part["value"], part["lower"], part["upper"], color=colour, alpha=0.2, linewidth=0)
        handles += ax.plot(part["value"], part["estimate"], color=colour)
    if len(handles) > 1:
        for text in ax.legend(handles, [short(name) for name in dict.fromkeys(names)], frameon=False).get_texts():
            text.set_parse_math(False)
    ax.set_xlabel(table["term"].iloc[0], parse_math=False)
    ax.set_ylabel(table.attrs.get("quantity", "Probability"))
    ax.set_ylim(bottom=0)
    return ax


def effects(table: pd.DataFrame, *, ax: Axes | None = None) -> Axes:
    """Draw effects with their intervals. Predictions along one numeric feature are drawn as curves.

    Parameters
    ----------
    table : DataFrame
        From a function of `bayesdyad.interpret`.
    ax : Axes, optional

    Examples
    --------
    >>> import bayesdyad as bd
    >>> fit = bd.Model(bd.datasets.load_travel_mode(), "cost + wait").fit("laplace", random_seed=0)
    >>> bd.plots.effects(bd.interpret.avg_predictions(fit, "cost", by="item")).get_xlabel()
    'cost'
    """
    if not isinstance(table, pd.DataFrame) or table.empty or not set(_NUMBERS) <= set(table.columns):
        raise ModelError("Pass the result of a function of bd.interpret.")
    is_along_numbers = "value" in table and pd.api.types.is_numeric_dtype(table["value"])
    if is_along_numbers and table["term"].nunique() == 1 and table["value"].nunique() > 2:
        return _curves(table, ax)
    ax = axes(ax, 7.4, extent_for(len(table)))
    rows = range(len(table))
    ax.hlines(rows, table["lower"], table["upper"], color=COLOURS[0])
    ax.plot(table["estimate"], rows, "o", color=COLOURS[0], markersize=4)
    label_ticks(ax.yaxis, _joined(table.drop(columns=_NUMBERS)), most=48)
    quantity = table.attrs.get("quantity", "Estimate")
    ax.axvline(float(quantity.startswith("Ratio")), color=GREY, linewidth=0.8, zorder=0)
    ax.set(ylim=(len(table) - 0.5, -0.5), xlabel=quantity)
    ax.grid(alpha=0.25)
    return ax
