"""A user's utility as a function of any dyads."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
from pytensor.graph.traversal import toposort
from pytensor.graph.type import HasShape
from pytensor.tensor.shape import Shape, Shape_i

from bayesdyad._typing import Array, Tensor
from bayesdyad.errors import ModelError
from bayesdyad.pymc_interop.columns import IdColumn
from bayesdyad.pymc_interop.graph_function import SHAPE_ERRORS, GraphFunction
from bayesdyad.pymc_interop.observation import Observation

# How many entries are evaluated each on its own, and how many in a random sample, to see that none needs the others.
_SINGLE_ENTRY_PROBES = 8
_SAMPLED_ENTRIES = 500

_EXTERNAL_ARRAY_MESSAGE = (
    "The utility cannot be evaluated on other dyads: it uses an array or a parameter with an element for each training "
    "entry or ranking, which did not come from its Dyads. Make such an array a feature of the Rankings, and read it as "
    "dyads['name']; index parameters by dyads.item, dyads.context or dyads.group(...)."
)
_NOT_LOCAL_MESSAGE = (
    "The utility of an entry depends on other entries, or on their order, so it would change with whatever else is "
    "predicted at the same time. Make such a quantity a feature of the Rankings, and read it as dyads['name']. The "
    "utilities need no centring, as only their differences within a ranking matter."
)


def compute_training_summaries(
    observation: Observation, parameters: Collection[Tensor], fixed: Mapping[Tensor, Any]
) -> dict[Tensor, Array]:
    """Return the values of summaries such as ``dyads["price"].mean()``, which predictions must keep as in training."""
    columns = observation.columns
    uncertain = {*parameters, *(term.utility for term in observation.terms)}
    stops = {*uncertain, *columns, *fixed}
    # The columns whose values, and not merely lengths, each variable is computed from.
    sources: dict[Tensor, set[Tensor]] = {variable: {variable} for variable in columns}
    candidates = []
    for variable in (output for node in toposort([observation.utility], stops) for output in node.outputs):
        if variable in stops:
            continue
        parents = variable.owner.inputs
        if not uncertain.isdisjoint(parents):
            uncertain.add(variable)
        elif not isinstance(variable.owner.op, Shape | Shape_i) and any(parent in sources for parent in parents):
            sources[variable] = set().union(*(sources.get(parent, ()) for parent in parents))
            candidates += [variable] * isinstance(variable.type, HasShape)

    function = GraphFunction(candidates, columns, fixed)
    training = {variable: column.read(observation.data) for variable, column in columns.items()}
    try:
        values = function.evaluate(training)
        doubled = function.evaluate({variable: np.tile(array, 2) for variable, array in training.items()})
    except SHAPE_ERRORS as error:
        raise ModelError(_EXTERNAL_ARRAY_MESSAGE) from error
    summaries = {}
    for variable, value, longer in zip(candidates, values, doubled, strict=True):
        # A table by id, such as each context's mean price, may be meant to follow the new dyads.
        is_by_id = value.size > 1 and any(isinstance(columns[source], IdColumn) for source in sources[variable])
        if value.shape == longer.shape and not is_by_id:
            summaries[variable] = value
    return summaries


def require_local(
    function: GraphFunction,
    count: int,
    parameters: Mapping[Tensor, Array],
    terms: Mapping[Tensor, Array],
    columns: Mapping[Tensor, Array],
    entries: int,
) -> None:
    """Refuse a utility that gives a training entry another value in another batch."""

    def evaluate_entries(indices: Array) -> Array:
        drawn = dict(parameters) | {variable: array[:, indices] for variable, array in terms.items()}
        data = {variable: array[indices] for variable, array in columns.items()}
        [utility] = function.evaluate_draws(count, drawn, data)
        if utility.shape != (count, len(indices)):
            raise ValueError(f"{len(indices)} entries gave utilities of shape {utility.shape[1:]}")
        return utility

    try:
        expected = evaluate_entries(np.arange(entries))
    except SHAPE_ERRORS as error:
        raise ModelError(f"The draws do not fit the model's utility ({error}). Are they of another model?") from error
    rng = np.random.default_rng(0)
    samples: Sequence[Array] = [
        rng.integers(entries, size=_SAMPLED_ENTRIES + (entries == _SAMPLED_ENTRIES)),
        *rng.integers(entries, size=(_SINGLE_ENTRY_PROBES, 1)),
        rng.permutation(entries),
    ]
    for indices in samples:
        try:
            actual = evaluate_entries(indices)
        except SHAPE_ERRORS as error:
            raise ModelError(_EXTERNAL_ARRAY_MESSAGE) from error
        if not np.allclose(actual, expected[:, indices], rtol=1e-6, atol=1e-8, equal_nan=True):
            raise ModelError(_NOT_LOCAL_MESSAGE)
