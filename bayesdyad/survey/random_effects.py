"""The population and the individuals of a hierarchical model, as tables."""

import numpy as np
import pandas as pd
import xarray as xr

from bayesdyad._typing import Array
from bayesdyad.api import Fit, MixtureFit
from bayesdyad.errors import ModelError
from bayesdyad.market.respondents import require_fit
from bayesdyad.posterior.summaries import Summariser, resolve_ci_prob

# Draws summarised at once: 64 MB, of which a quantile makes a copy.
_MAX_ELEMENT_COUNT = 2**23


def _make_summariser(fit: Fit, ci_prob: float | None) -> Summariser:
    require_fit(fit)
    if isinstance(fit, MixtureFit):
        raise ModelError(
            "Latent classes have slopes for each class, and no continuous population. See summary() for those, "
            "memberships() for the people, and part_worths, whose by= may name the person."
        )
    return Summariser(fit.posterior, fit.posterior.evenly_spaced(None), None, resolve_ci_prob(ci_prob))


def _flatten_chains(draws: xr.DataArray) -> Array:
    return draws.to_numpy().reshape(-1, *draws.shape[2:])


def population(fit: Fit, by: str | None = None, *, ci_prob: float | None = None) -> pd.DataFrame:
    """Summarise `Fit.population`: the mean and the spread of each slope, and how they go together.

    Parameters
    ----------
    fit : Fit
        With a `Varying` term.
    by : str, optional
        Which group, if several vary.
    ci_prob : float, optional
        As for `Fit.summary`.

    Returns
    -------
    DataFrame
        ``mean``, ``sd``, ``lower`` and ``upper``, by ``quantity``, ``slope`` and ``with``. The quantities are
        ``"mean"`` and ``"spread"``; ``"correlation"`` with another slope, if the model has any; and the ``"shift"`` in
        a slope with one unit of a covariate, which for a signed slope is in the logarithm of its size.

    Examples
    --------
    >>> import bayesdyad as bd
    >>> utility = bd.Linear() + bd.Varying("id", ["price", "warranty"], correlated=True)
    >>> fit = bd.Model(bd.datasets.simulate_conjoint(40, random_seed=0), utility).fit("laplace", random_seed=0)
    >>> bd.survey.population(fit).loc["correlation"].index.tolist()
    [('price', 'warranty')]
    """
    summariser = _make_summariser(fit, ci_prob)
    draws = fit.population(by)
    slopes = draws["slope"].to_numpy().tolist()
    rows = [(quantity, slope, "") for quantity in ("mean", "spread") for slope in slopes]
    columns = [_flatten_chains(draws["mean"]), _flatten_chains(draws["spread"])]
    if "correlation" in draws:
        first, second = np.triu_indices(len(slopes), 1)
        correlations = _flatten_chains(draws["correlation"])[:, first, second]
        # What the model's form fixes, such as 0 between independent slopes, is not a result.
        is_learned = correlations[0] != 0
        if len(correlations) > 1:
            is_learned = ~np.isclose(correlations, correlations[0]).all(axis=0)
        rows += [
            ("correlation", slopes[a], slopes[b]) for a, b in zip(first[is_learned], second[is_learned], strict=True)
        ]
        columns.append(correlations[:, is_learned])
    if "shift" in draws:
        rows += [("shift", slope, name) for name in draws["covariate"].to_numpy().tolist() for slope in slopes]
        columns.append(_flatten_chains(draws["shift"]).reshape(len(columns[0]), -1))
    index = pd.MultiIndex.from_tuples(rows, names=["quantity", "slope", "with"])
    return summariser.frame(np.hstack(columns), index, "Population")


def individuals(fit: Fit, by: str | None = None, *, ci_prob: float | None = None) -> pd.DataFrame:
    """Summarise `Fit.individuals`: each person's whole slopes, in the features' own units.

    Parameters
    ----------
    fit, by, ci_prob
        As for `population`.

    Returns
    -------
    DataFrame
        By person and slope: ``mean``, ``sd``, ``lower`` and ``upper``. ``["mean"].unstack()`` is person by slope.

    Examples
    --------
    >>> import bayesdyad as bd
    >>> utility = bd.Linear() + bd.Varying("id", ["price", "warranty"])
    >>> fit = bd.Model(bd.datasets.simulate_conjoint(40, random_seed=0), utility).fit("laplace", random_seed=0)
    >>> bd.survey.individuals(fit)["mean"].unstack().shape
    (40, 2)
    """
    summariser = _make_summariser(fit, ci_prob)
    draws = fit.individuals(by)
    respondents = draws.get_index(draws.dims[2])
    values = _flatten_chains(draws)
    step = max(_MAX_ELEMENT_COUNT // values[:, 0].size, 1)
    frames = []
    for first in range(0, len(respondents), step):
        part = slice(first, first + step)
        index = pd.MultiIndex.from_product([respondents[part], draws.get_index("slope")])
        frames.append(summariser.frame(values[:, part], index, "Slope"))
    return pd.concat(frames)
