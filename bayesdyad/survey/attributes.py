"""Part-worths, and the importance of each attribute."""

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
import pandas as pd

from bayesdyad._typing import Array
from bayesdyad.api import Fit
from bayesdyad.data.outside_option import get_outside_option
from bayesdyad.market.part_worths import Profiles, averaged
from bayesdyad.market.target_population import DRAWS, Audience, Selection


def part_worths(
    fit: Fit,
    *,
    levels: Mapping[str, Any] | None = None,
    over: Literal["sample", "population"] = "sample",
    segment: Any = None,
    by: Any = None,
    weights: Any = None,
    draws: int | None = DRAWS,
    ci_prob: float | None = None,
) -> pd.DataFrame:
    """Return the utility of each level of each attribute, averaged over people. An attribute's levels sum to zero.

    The items' own worths are the attribute ``"item"``. A none option or an anchor has a last row: its lead over a
    product whose part-worths are all zero. Where attributes interact, other numbers are held at their mean, and the
    part-worths are averaged over the levels of other categories.

    Parameters
    ----------
    fit : Fit
    levels : dict, optional
        The levels to report, by attribute. By default those that were shown, or for a number that took more than ten
        values, five from the lowest to the highest.
    over, segment, by, weights, draws, ci_prob
        As for `bayesdyad.market.shares`. With `by` naming the person, these are each person's part-worths.

    Returns
    -------
    DataFrame
        By attribute and level: ``mean``, ``sd``, ``lower`` and ``upper``.

    Examples
    --------
    >>> import bayesdyad as bd
    >>> fit = bd.Model(bd.datasets.load_travel_mode(), bd.Items() + bd.Linear()).fit("laplace", random_seed=0)
    >>> bd.survey.part_worths(fit, levels={"wait": [0, 30]}).loc["wait", "mean"].idxmax()
    0
    """
    target_population = Audience.of(fit, Selection(over, segment, by, weights), draws, ci_prob)
    profiles = Profiles.of(fit, target_population, levels)
    outside = get_outside_option(fit.data.columns)
    rows = [(attribute.name, level) for attribute in profiles.attributes for level in attribute.levels]
    if outside is not None:
        rows.append((outside.role, outside.item))

    def statistic(utility: Array) -> Array:
        utility = profiles.average_cells(utility)
        parts = profiles.centred(utility)
        if outside is not None:
            baseline = utility[..., :1]
            shifts = [
                utility[..., profile_attribute.indices].mean(axis=-1, keepdims=True) - baseline
                for profile_attribute in profiles.attributes
            ]
            parts.append(utility[..., -1:] - baseline - sum(shifts))
        return np.concatenate(parts, axis=-1)

    # As objects, whole numbers stay whole beside fractions.
    index = pd.MultiIndex.from_frame(pd.DataFrame(rows, columns=["attribute", "level"], dtype=object))
    return target_population.frame(averaged(target_population, profiles.products, statistic), index, "Part-worth")


def importance(
    fit: Fit,
    *,
    levels: Mapping[str, Any] | None = None,
    over: Literal["sample", "population"] = "sample",
    segment: Any = None,
    by: Any = None,
    weights: Any = None,
    draws: int | None = DRAWS,
    ci_prob: float | None = None,
) -> pd.DataFrame:
    """Return each attribute's importance, as a percentage.

    For each person it is the range of the attribute's part-worths over the sum of all the attributes' ranges. That is
    then averaged, so an attribute on which people disagree is important even if its mean part-worths are level. It
    depends on the levels: a wider range of prices makes price more important.

    Parameters
    ----------
    fit : Fit
    levels, over, segment, by, weights, draws, ci_prob
        As for `part_worths`.

    Returns
    -------
    DataFrame
        By attribute: ``mean``, ``sd``, ``lower`` and ``upper``. The means sum to 100.

    Examples
    --------
    >>> import bayesdyad as bd
    >>> fit = bd.Model(bd.datasets.load_travel_mode(), bd.Items() + bd.Linear()).fit("laplace", random_seed=0)
    >>> float(bd.survey.importance(fit)["mean"].sum().round(6))
    100.0
    """
    target_population = Audience.of(fit, Selection(over, segment, by, weights), draws, ci_prob)
    profiles = Profiles.of(fit, target_population, levels)

    def statistic(utility: Array) -> Array:
        # With the levels first, numpy reduces over whole rows, which is faster.
        by_level = np.ascontiguousarray(np.moveaxis(profiles.average_cells(utility), -1, 0))
        ranges = np.stack([np.ptp(by_level[attribute.indices], axis=0) for attribute in profiles.attributes])
        return np.moveaxis(100 * ranges / ranges.sum(axis=0), 0, -1)

    index = pd.Index([attribute.name for attribute in profiles.attributes], name="attribute")
    return target_population.frame(averaged(target_population, profiles.products, statistic), index, "Importance, %")
