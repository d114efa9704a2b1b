"""Whether draws are of this model and this data, as far as what the sampler recorded can tell."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr
from pytensor.graph.traversal import ancestors

from bayesdyad._typing import Array, Tensor
from bayesdyad.errors import ModelError, listing, show
from bayesdyad.fitting.sampler_output import get_group
from bayesdyad.posterior.draws import Draws
from bayesdyad.priors.blocks import Table
from bayesdyad.pymc_interop.graph_function import SHAPE_ERRORS
from bayesdyad.pymc_interop.observation import Observation
from bayesdyad.pymc_interop.snapshot import Snapshot
from bayesdyad.pymc_interop.trace_variables import HINT, align_to_model

_EDITED_HINT = "To use edited draws of the free variables, pass validate=False."
_CHECKED_DRAWS = 8
# In nats. Back ends round differently, by far less than this; any change of model that matters moves it by more.
_DENSITY_TOLERANCE = 1e-3


def _is_same(actual: Array, expected: Array) -> bool:
    return actual.shape == expected.shape and np.allclose(actual, expected, rtol=1e-5, atol=1e-8, equal_nan=True)


def find_changed_data(idata: Any, snapshot: Snapshot) -> list[Tensor]:
    """Return the data and observed variables whose values are not those that the sampler recorded."""
    changed = []
    for name, values in (("constant_data", snapshot.shared), ("observed_data", snapshot.observed)):
        recorded = get_group(idata, name)
        for variable, value in values.items():
            if variable.name not in recorded.data_vars or variable.name in snapshot.coords:
                continue
            actual = recorded[variable.name]
            try:
                actual = align_to_model(actual, snapshot.axes(variable)) if variable.type.ndim else actual.squeeze()
            except ModelError:
                changed.append(variable)
                continue
            if not _is_same(actual.to_numpy(), value):
                changed.append(variable)
    return changed


def _refuse_changed(names: list[str]) -> None:
    if names:
        raise ModelError(f"The draws are of other data: {listing(names)} differs. Undo any pm.set_data on it. {HINT}")


def require_same_data(observed: Tensor, changed: list[Tensor]) -> None:
    used = set(ancestors([observed]))
    _refuse_changed([variable.name for variable in changed if variable in used])


def require_same_columns(observation: Observation, snapshot: Snapshot) -> None:
    """Refuse a `Dyads` whose data was set to other values after it was built."""
    shared = {variable: column for variable, column in observation.columns.items() if variable in snapshot.shared}
    _refuse_changed(
        [
            variable.name
            for variable, column in shared.items()
            if not _is_same(snapshot.shared[variable], column.read(observation.data))
        ]
    )


def check_deterministics(
    observation: Observation,
    posterior: xr.Dataset,
    tables: Mapping[Tensor, Table],
    draws: Draws,
    snapshot: Snapshot,
) -> None:
    """Compute again each deterministic on the way to the utility that the draws have."""
    draw_indices = _select_check_draws(draws)
    free = {
        variable: draws.pick(tables[variable].values, draw_indices) for variable in snapshot.free if variable in tables
    }
    used = set(ancestors([observation.variable]))
    for variable in snapshot.deterministics:
        if variable not in used or variable.name not in posterior.data_vars:
            continue
        function = snapshot.make_function([variable], snapshot.free)
        # Draws from the prior simulate the observed part of an imputed covariate too.
        is_simulated = draws.method == "prior" and not snapshot.observed.keys().isdisjoint(ancestors([variable]))
        if is_simulated or not free.keys() >= set(function.inputs):
            continue
        actual = align_to_model(posterior[variable.name], snapshot.axes(variable), ("chain", "draw")).to_numpy()
        if not _is_same(draws.pick(actual, draw_indices), function.evaluate_draws(len(draw_indices), free)[0]):
            raise ModelError(
                f"The draws of {show(variable.name)} differ from what this model computes from the free variables, so "
                f"they are of another model, or were edited. {_EDITED_HINT}"
            )


def _select_check_draws(draws: Draws) -> Array:
    return np.unique(np.linspace(0, draws.count - 1, _CHECKED_DRAWS).astype(int))


def _compute_log_density(model: Any, snapshot: Snapshot, count: int, free: Mapping[Tensor, Array]) -> Array:
    """Return the density that NUTS sees, which is of the unconstrained variables."""
    unconstrained = []
    for variable in snapshot.free:
        transform = model.rvs_to_transforms.get(variable)
        unconstrained.append(variable if transform is None else transform.forward(variable, *variable.owner.inputs))
    points = snapshot.make_function(unconstrained, snapshot.free).evaluate_draws(count, free)
    values = [model.rvs_to_values[variable] for variable in snapshot.free]
    return snapshot.make_function([model.logp()], values).evaluate_draws(count, dict(zip(values, points, strict=True)))[
        0
    ]


def check_density(
    model: Any, posterior: xr.Dataset, tables: Mapping[Tensor, Table], draws: Draws, snapshot: Snapshot
) -> None:
    """Compare the log density that NUTS recorded with the model's own. Failing that, look for foreign variables."""
    # Draws that were put together by hand may carry anyone's statistics. nutpie is known by one of its own.
    if "inference_library" not in posterior.attrs and "maxdepth_reached" not in draws.statistics:
        return
    recorded = draws.statistics.get("lp", draws.statistics.get("logp"))
    # A step method for discrete variables moves them after NUTS has recorded its density.
    is_one_step = draws.method == "nuts" and not model.discrete_value_vars and "accepted" not in draws.statistics
    if recorded is None or not is_one_step or not tables.keys() >= set(snapshot.free):
        unknown = [name for name in map(str, posterior.data_vars) if name not in model.named_vars]
        if unknown := [name for name in unknown if not name.endswith("__")]:
            raise ModelError(
                f"The draws have variables that the model lacks, {listing(unknown)}, so they are of another model, or "
                f"were edited. {_EDITED_HINT}"
            )
        return
    draw_indices = _select_check_draws(draws)
    free = {variable: draws.pick(tables[variable].values, draw_indices) for variable in snapshot.free}
    try:
        model_logp = _compute_log_density(model, snapshot, len(draw_indices), free)
    except (*SHAPE_ERRORS, NotImplementedError, ModelError):  # Another likelihood may have no Python implementation.
        return
    # A draw at the very edge of its support does not transform back.
    is_finite = np.isfinite(model_logp)
    sampler_logp = draws.pick(recorded, draw_indices)[is_finite]
    tolerance = _DENSITY_TOLERANCE + 1e-6 * np.abs(sampler_logp).max(initial=0)
    # NumPyro's sign depends on the version of PyMC.
    if (
        is_finite.any()
        and min(np.ptp(model_logp[is_finite] - sampler_logp), np.ptp(model_logp[is_finite] + sampler_logp)) > tolerance
    ):
        raise ModelError(
            "The log density that the sampler recorded is not this model's, so the draws are of another model or of "
            f"other data, or were edited. {_EDITED_HINT}"
        )
