"""What is common to taking over any other sampler's draws: their statistics, and the check of convergence."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from bayesdyad._typing import Array
from bayesdyad.errors import ConvergenceWarning, ModelError, warn
from bayesdyad.inference.diagnostics import check_sampler
from bayesdyad.posterior.draws import Draws, flatten
from bayesdyad.priors.blocks import Table

_SAMPLE_DIMS = ("chain", "draw")
# The depth at which NumPyro and BlackJAX stop by default. They do not say whether they reached it.
_MAX_TREE_DEPTH = 10


def get_group(idata: Any, name: str) -> xr.Dataset:
    """Return a group of a sampler's output, which is empty if it is absent."""
    stored = getattr(idata, name, xr.Dataset())
    dataset = stored.to_dataset() if isinstance(stored, xr.DataTree) else stored
    # Selecting one chain or one draw drops its dim.
    for dim in _SAMPLE_DIMS:
        if name in ("posterior", "sample_stats") and dim in dataset.coords and dim not in dataset.dims:
            dataset = dataset.expand_dims(dim)
    return dataset


def extract_statistics(idata: Any) -> dict[str, Array]:
    """Return the sampler's statistics for the draws that the posterior has, which may have been thinned."""
    posterior = get_group(idata, "posterior")
    stored = get_group(idata, "sample_stats")
    if "beta" in stored.data_vars:  # Sequential Monte Carlo has statistics for its stages, and not its draws.
        return {}
    stored = stored[[name for name, array in stored.data_vars.items() if set(array.dims) == set(_SAMPLE_DIMS)]]
    if not stored.data_vars:
        return {}
    try:
        stored = stored.sel({dim: posterior[dim] for dim in _SAMPLE_DIMS if not stored[dim].equals(posterior[dim])})
    except (KeyError, IndexError, ValueError) as error:
        raise ModelError("The sample_stats are not those of the posterior's chains and draws.") from error
    statistics = {str(name): np.array(array.transpose(*_SAMPLE_DIMS)) for name, array in stored.data_vars.items()}
    if is_nuts(statistics):
        deep = statistics.get("tree_depth", np.zeros_like(statistics["energy"])) >= _MAX_TREE_DEPTH
        statistics.setdefault("reached_max_treedepth", statistics.get("maxdepth_reached", deep))
    return statistics


def is_nuts(statistics: Mapping[str, Array]) -> bool:
    return {"diverging", "energy"} <= set(statistics)


def select_evenly(count: int, kept_count: int) -> Array:
    return np.arange(kept_count) * count // kept_count


def add_diagnostics(draws: Draws, tables: Sequence[Table], statistics: Mapping[str, Array]) -> Draws:
    """Return `draws` with the convergence diagnostics of the quantities in `tables`."""
    labels, values = flatten(tables)
    convergence = check_sampler(values, labels, statistics)
    return replace(draws, figures=convergence.figures, problems=convergence.problems)


def diagnose_external_draws(draws: Draws, tables: Sequence[Table]) -> Draws:
    """Add the diagnostics to the draws of a sampler that may report no NUTS statistics, and warn of any problem."""
    draws = add_diagnostics(draws, tables, {"diverging": np.zeros(draws.shape, bool), **draws.statistics})
    if draws.problems:
        warn(" ".join(draws.problems), ConvergenceWarning)
    return draws
