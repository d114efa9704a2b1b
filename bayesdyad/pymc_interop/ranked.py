"""Rankings as an observed variable of a user's PyMC model."""

from collections.abc import Mapping, Sequence
from typing import Any

import pytensor.tensor as pt
from pymc.pytensorf import constant_fold
from pytensor.graph.traversal import ancestors
from pytensor.scalar.basic import Mul, TrueDiv
from pytensor.tensor.elemwise import DimShuffle

from bayesdyad._typing import Tensor
from bayesdyad.data import Rankings
from bayesdyad.data.comparison_graph import is_informative
from bayesdyad.distributions.arguments import move_items_last
from bayesdyad.errors import DataError, ModelError, listing, show
from bayesdyad.families import Family, PlackettLuceFamily
from bayesdyad.pymc_interop.columns import Column, FeatureColumn
from bayesdyad.pymc_interop.dyads import Dyads
from bayesdyad.pymc_interop.graph_function import GraphFunction
from bayesdyad.pymc_interop.observation import Observation
from bayesdyad.pymc_interop.parameter_blocks import declare
from bayesdyad.pymc_interop.variable_names import add_data, get_record, is_taken, require_model_context
from bayesdyad.terms.base import features_of

_UTILITY_SHAPE_MESSAGE = "The utility needs one number for each entry, such as worth[dyads.item]"


def Ranked(name: str, utility: Tensor, dyads: Dyads, family: Family | None = None) -> Tensor:
    """Observe rankings in your own PyMC model: of any sizes, with ties, unordered groups, top-k lists or weights.

    The variable's value has a rank for each entry, and its log-probability has a term for each ranking, times that
    ranking's weight. The family's own parameters, such as the prevalence of ties, are added with their usual priors.

    Parameters
    ----------
    name : str
    utility : tensor
        One number for each entry of `dyads`. For `Fit.from_pymc`, each must depend on its own dyad alone.
    dyads : Dyads
    family : family, optional
        By default ``PlackettLuceFamily()``, which fits ties if the data has any.

    Returns
    -------
    tensor
        The observed random variable.

    Examples
    --------
    >>> import bayesdyad as bd, pymc as pm
    >>> data = bd.Rankings.from_orderings([["a", "b", "c"], ["b", {"a", "c"}], ["c", "a"]], unranked="omit")
    >>> with pm.Model() as model:
    ...     dyads = bd.Dyads(data)
    ...     worth = pm.ZeroSumNormal("worth", dims="item")
    ...     y = bd.Ranked("y", worth[dyads.item], dyads)
    >>> model.free_RVs
    [worth, tie_raw]
    """
    model = require_model_context("Ranked")
    if not isinstance(dyads, Dyads):
        raise ModelError(f"Ranked takes (name, utility, dyads), with dyads = Dyads(data), not {type(dyads).__name__}.")
    if dyads._model.root is not model.root:
        raise ModelError("These Dyads belong to another model. Make them inside this one.")
    if family is not None and not isinstance(family, Family):
        raise ModelError(f"The family must be an object such as PlackettLuceFamily(), not {show(family)}.")
    if is_taken(model, name):
        raise ModelError(f"The name {show(name)} is taken in this model.")
    data = dyads.data
    if not is_informative(data).any():
        raise DataError("No ranking has both some weight and two items to compare, so there is nothing to fit.")
    family = (family or PlackettLuceFamily()).resolve(data)
    family.likelihood(data)  # Refuses, now, what the family cannot describe.

    utility = _as_vector(utility, len(data.links))
    graph = list(ancestors([utility], model.root.basic_RVs))
    reached = set(graph)
    columns = {variable: column for variable, column in dyads._columns.items() if variable in reached}
    terms = [term for term in dyads._terms if term.utility in reached]
    _refuse_categories_as_numbers(graph, columns, data)

    family_parameters = declare(model, family.blocks, name)
    variable = family.observe(
        name, data, utility, family_parameters.values, lambda key, array: add_data(model, f"{name}_{key}", array)
    )
    get_record(model).observations[variable.name] = Observation(
        variable, data, utility, columns, terms, family, family_parameters
    )
    return variable


def _as_vector(utility: Any, entries: int) -> Tensor:
    try:
        utility = pt.as_tensor(move_items_last(utility))
    except (TypeError, NotImplementedError) as error:
        raise ModelError(
            f"{_UTILITY_SHAPE_MESSAGE}, and not {show(utility)}. A built-in term goes through dyads.term(...)."
        ) from error
    if utility.ndim != 1:
        raise ModelError(f"{_UTILITY_SHAPE_MESSAGE}, but it has {utility.ndim} dimensions.")
    try:
        [length] = constant_fold([utility.shape[0]], raise_not_constant=False)
        [length] = GraphFunction([pt.as_tensor(length)], ()).evaluate({})
    except ModelError:  # Only a draw would tell its length.
        length = entries
    if length != entries:
        raise ModelError(f"{_UTILITY_SHAPE_MESSAGE}: {entries:,} of them, but it has {int(length):,}.")
    return utility.astype("float64")


def _refuse_categories_as_numbers(graph: Sequence[Tensor], columns: Mapping[Tensor, Column], data: Rankings) -> None:
    """A slope on the positions of unordered categories is a mistake, unless there are two and it is a dummy's."""
    for variable in graph:
        scalar = getattr(getattr(variable.owner, "op", None), "scalar_op", None)
        if not isinstance(scalar, Mul | TrueDiv) or not variable.dtype.startswith("float"):
            continue
        for factor in variable.owner.inputs:
            is_broadcast = factor.owner is not None and isinstance(factor.owner.op, DimShuffle)
            column = columns.get(factor.owner.inputs[0] if is_broadcast else factor)
            if not isinstance(column, FeatureColumn) or column.labels is None or len(column.labels) <= 2:
                continue
            if not features_of(data, column.side)[column.name].cat.ordered:
                name = column.name
                raise ModelError(
                    f"{show(name)} is a category ({listing(column.labels, 5)}), so dyads[{name!r}] holds positions and "
                    f"not amounts. Index by it: pm.ZeroSumNormal('by_{name}', dims={name!r})[dyads[{name!r}]]."
                )
