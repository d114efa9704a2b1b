"""An observed variable of a user's model, as rankings, a utility for each entry and a family."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from bayesdyad._typing import Tensor
from bayesdyad.data import Rankings
from bayesdyad.families import Family
from bayesdyad.pymc_interop.columns import Column
from bayesdyad.pymc_interop.parameter_blocks import Declared, DeclaredTerm
from bayesdyad.pymc_interop.population import IndexedParameter


@dataclass(frozen=True, eq=False)
class Observation:
    variable: Tensor
    data: Rankings
    # A vector with an element for each entry: a function of the model's variables, `columns` and `terms`.
    utility: Tensor
    columns: Mapping[Tensor, Column]
    terms: Sequence[DeclaredTerm]
    family: Family
    extras: Declared
    # Further inputs of `utility`, if it was rewritten by a `ParameterGatherer`. Otherwise None.
    indexed_parameters: Mapping[Tensor, IndexedParameter] | None = None
