"""The public entry point of the report."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from bayesdyad._guard import guarded
from bayesdyad.api import Fit
from bayesdyad.reporting.output import Outputs
from bayesdyad.reporting.results import Results
from bayesdyad.reporting.study import Study


@guarded
def report(
    fit: Fit,
    path: str | os.PathLike[str],
    *,
    title: str | None = None,
    price: str | None = None,
    scenarios: Any = None,
    fixtures: Any = None,
    new_items: Any = None,
    by: str | Sequence[str] | None = None,
    active: Any = None,
    labels: Mapping[Any, str] | None = None,
    units: Mapping[str, str] | None = None,
    study: Literal["conjoint", "choice", "maxdiff", "leaderboard", "selection"] | None = None,
    workbook: str | os.PathLike[str] | None = None,
    show_ids: bool = False,
) -> None:
    """Write a report for a client: the key findings, the results, their reliability, and the method and the data.

    The results depend on the type of study. Intervals are 90%. The page needs no network and has no scripts.

    Parameters
    ----------
    fit : Fit
    path : str or path
        The HTML page. With the suffix ``.xlsx``, the workbook is written instead.
    title : str, optional
    price : str, optional
        A numeric feature of the products, in whose units willingness to pay is given.
    scenarios : dict or DataFrame, optional
        Scenarios by name. Each is a frame of products, as for `bayesdyad.market.shares`; or a dict of changes by
        feature, or of the arguments ``changes``, ``add``, ``remove`` and ``calibrate``, as for
        `bayesdyad.market.forecast_shares`. Frames are compared with the first, and changes with the training sets.
    fixtures : DataFrame or list of pairs, optional
        Pairs to forecast, as for `Fit.outcome_probabilities`. By default, the pairs among the five leaders. If a
        training column gave the advantage, a list of pairs is forecast on neutral ground. Each item must be among the
        data's, so name one that has no results yet in its ``items=``.
    new_items : DataFrame, optional
        The features of items that the data lacks, indexed by id. They are ranked among the known items.
    by : str or list of str, optional
        Groups or context features to break the results down by. Their labels are shown.
    active : number, duration or False, optional
        Leaderboards omit items that have been absent for longer, as in `Fit.leaderboard`. By default, for longer than
        both a year and 99% of the gaps between an item's appearances. False keeps all items.
    labels : dict, optional
        Display names for features, groups, levels and items. The keys ``"item"``, ``"ranking"``, ``"context"`` and
        ``"person"`` set the study's nouns, in the singular.
    units : dict, optional
        The units of numeric features, in the plural, as in ``{"time": "minutes", "cost": "euros"}``.
    study : {"conjoint", "choice", "maxdiff", "leaderboard", "selection"}, optional
        By default, it is inferred from the data and the model.
    workbook : str or path, optional
        An ``.xlsx`` file, or a directory for CSV files, that gets the same tables with all their rows.
    show_ids : bool
        Whether to list raters by id, and give leaderboards for groups that may be people.

    Examples
    --------
    >>> import bayesdyad as bd, pandas as pd
    >>> fit = bd.Model(bd.datasets.load_travel_mode(), "cost + time").fit("laplace", random_seed=0)
    >>> scenarios = {"Cheaper trains": {"cost": {"train": pd.col("cost") * 0.8}}}
    >>> bd.report(fit, "travel.html", price="cost", scenarios=scenarios, units={"time": "minutes"})
    """
    outputs = Outputs.from_paths(path, workbook)
    described = Study(
        fit, price, scenarios, fixtures, new_items, by, active, labels or {}, study, show_ids, units or {}
    )
    outputs.write(Results(described).build_report(title))
