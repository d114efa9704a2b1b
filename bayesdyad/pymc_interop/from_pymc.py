"""From a user's model and a sampler's output, or a saved fit, to a posterior."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import xarray as xr

from bayesdyad._typing import Array, Tensor
from bayesdyad.errors import ModelError, listing
from bayesdyad.fitting import sampler_output
from bayesdyad.posterior.detached import Detached, compute_log_probabilities
from bayesdyad.posterior.draws import Draws
from bayesdyad.posterior.to_arviz import to_dataset
from bayesdyad.priors.blocks import Table
from bayesdyad.pymc_interop import trace_variables, validation
from bayesdyad.pymc_interop.distribution_values import SUPPORTED_OPS, get_utility
from bayesdyad.pymc_interop.from_distribution import observe_distribution
from bayesdyad.pymc_interop.observation import Observation
from bayesdyad.pymc_interop.posterior import GraphPosterior
from bayesdyad.pymc_interop.snapshot import Snapshot
from bayesdyad.pymc_interop.variable_names import get_record

# Far above rounding on another machine, and far below what another model would change.
_TOLERANCE = 1e-6


def _find_variable(model: Any, name: str | None) -> Tensor:
    """Return the observed rankings of this name, with or without a nested model's prefix, or the only ones."""
    if not isinstance(model, pm.Model):
        raise ModelError(f"The model must be a pm.Model, not {type(model).__name__}. For a bd.Model, use its fit_from.")
    ranked = get_record(model).observations
    variables = {
        variable.name: variable
        for variable in model.root.observed_RVs
        if variable.name in ranked or isinstance(variable.owner.op, SUPPORTED_OPS)
    }
    if not variables:
        raise ModelError(
            "The model observes no bd.Ranked, PlackettLuce, BilinearPlackettLuce, NeuralPlackettLuce, DavidsonLuce or "
            "LovaszMallows variable. A copy, as from pm.do or model.copy(), keeps no record of a bd.Ranked. For draws "
            "from Model.pymc_model, use Model.fit_from; for a Mallows model, aggregate.ranking_consensus."
        )
    if name in variables:
        return variables[name]
    in_scope = [full_name for full_name in variables if not model.prefix or full_name.startswith(f"{model.prefix}::")]
    matches = [full_name for full_name in in_scope if name is None or full_name.endswith(f"::{name}")]
    if len(matches) != 1:
        raise ModelError(f"Say which of the model's observed rankings are meant, with name=: {listing(variables)}.")
    return variables[matches[0]]


def _read_sampled_variables(model: Any, posterior: xr.Dataset, snapshot: Snapshot) -> dict[Tensor, Table]:
    parameters = trace_variables.list_parameters(snapshot, get_record(model).observations.values())
    utilities = [
        get_utility(variable) for variable in snapshot.observed if isinstance(variable.owner.op, SUPPORTED_OPS)
    ]
    # A deterministic table of rankings by items is a prediction, and would dominate a summary of the parameters.
    tables = {utility for utility in utilities if utility.ndim > 1} - set(snapshot.free)
    return trace_variables.read(posterior, [variable for variable in parameters if variable not in tables], snapshot)


def _get_observation(model: Any, variable: Tensor, snapshot: Snapshot, sampled: Mapping[Tensor, Table]) -> Observation:
    return get_record(model).observations.get(variable.name) or observe_distribution(variable, snapshot, sampled)


class _Output(NamedTuple):
    method: str
    variables: xr.Dataset
    statistics: Mapping[str, Array]


def _get_draws(idata: Any) -> _Output:
    """Return the posterior's draws or, if there are none, the prior's."""
    posterior = sampler_output.get_group(idata, "posterior")
    if not posterior.data_vars:
        return _Output("prior", sampler_output.get_group(idata, "prior"), {})
    statistics = sampler_output.extract_statistics(idata)
    if sampler_output.is_nuts(statistics):
        return _Output("nuts", posterior, statistics)
    if sampler_output.get_group(idata, "sample_stats").data_vars:
        return _Output("mcmc", posterior, statistics)
    return _Output("approximate", posterior, statistics)


def adopt(model: Any, idata: Any, name: str | None, *, validate: bool) -> GraphPosterior:
    variable = _find_variable(model, name)
    method, variables, statistics = _get_draws(idata)
    if not variables.sizes.get("chain") or not variables.sizes.get("draw"):
        raise ModelError(f"{type(idata).__name__} holds no posterior with chains and draws. {trace_variables.HINT}")
    snapshot = Snapshot(model)
    changed = validation.find_changed_data(idata, snapshot)
    validation.require_same_data(variable, changed)

    sampled = _read_sampled_variables(model, variables, snapshot)
    observation = _get_observation(model, variable, snapshot, sampled)
    validation.require_same_columns(observation, snapshot)
    draws = Draws(method, [table.values for table in sampled.values()], {}, statistics)
    posterior = GraphPosterior.build(observation, snapshot, sampled, draws)
    posterior.require_local()
    if validate:
        validation.check_deterministics(observation, variables, sampled, draws, snapshot)
    # Another likelihood's data may have been set anew, to predict it, and then the density is no longer the sampler's.
    if validate and not changed:
        validation.check_density(model.root, variables, sampled, draws, snapshot)
    if not draws.exact:
        return posterior
    return replace(posterior, draws=sampler_output.diagnose_external_draws(draws, posterior.identified()))


def restore(model: Any, stored: Detached) -> GraphPosterior:
    """Join saved draws to a model that gives the saved probabilities."""
    variable = _find_variable(model, stored.name)
    snapshot = Snapshot(model)
    sampled = _read_sampled_variables(model, to_dataset(stored.tables), snapshot)
    observation = _get_observation(model, variable, snapshot, sampled)
    draws = replace(stored.draws, values=[table.values for table in sampled.values()])
    posterior = GraphPosterior.build(observation, snapshot, sampled, draws)
    posterior.require_local()
    actual = compute_log_probabilities(posterior, observation.data)
    if actual.shape != stored.expected.shape or not np.allclose(actual, stored.expected, _TOLERANCE, _TOLERANCE):
        raise ModelError("This model does not give the saved probabilities. Build the same model, on the same data.")
    return posterior
