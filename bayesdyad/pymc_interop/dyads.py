"""The dyads of some rankings, as data of a user's PyMC model."""

from collections.abc import Mapping
from functools import partial

import numpy as np
import pandas as pd

from bayesdyad._typing import Array, Tensor
from bayesdyad.data import Rankings
from bayesdyad.data.features import is_categorical, plain_index
from bayesdyad.errors import DataError, ModelError, closest, listing, require_choice, show
from bayesdyad.families import PlackettLuceFamily
from bayesdyad.model.specification import Specification
from bayesdyad.priors.blocks import CONTEXT, ITEM
from bayesdyad.pymc_interop import coords
from bayesdyad.pymc_interop.columns import Column, FeatureColumn, IdColumn
from bayesdyad.pymc_interop.parameter_blocks import DeclaredTerm, declare
from bayesdyad.pymc_interop.variable_names import add_data, get_record, iterate_numbered_names, require_model_context
from bayesdyad.terms import Offset
from bayesdyad.terms.base import SIDES, Utility, features_of, ids_of
from bayesdyad.terms.formula import as_utility


class Dyads:
    """The items on offer in some rankings, with their ids and features, for a utility in your own PyMC model.

    Each of `item`, `context`, `group`, ``dyads["feature"]`` and `term` is a vector with an element for every entry:
    one item in one ranking, in the order of `Rankings.to_long`. Write the utility from these, and pass it to `Ranked`.
    `Fit.from_pymc` can then evaluate it on any other dyads.

    It adds the coords ``"item"`` and ``"context"``, one for each group and one for each categorical feature. Groups
    are sorted, so a group of seasons or dates can index a random walk. A coord that the model already has is kept, with
    its order and any further labels, and the positions refer to it.

    Parameters
    ----------
    data : Rankings
    name : str, optional
        What the names of its ``pm.Data`` begin with. By default ``"dyads"``, then ``"dyads_2"``.
    dims : dict, optional
        Other names for its coords, such as ``{"item": "driver"}``.

    Attributes
    ----------
    data : Rankings

    Examples
    --------
    >>> import bayesdyad as bd, pymc as pm
    >>> with pm.Model() as model:
    ...     dyads = bd.Dyads(bd.datasets.load_travel_mode())
    ...     worth = pm.ZeroSumNormal("worth", dims="item")
    ...     utility = worth[dyads.item] + pm.Normal("slope") * dyads["cost"] / dyads["income"]
    >>> model.coords["item"]
    ('air', 'bus', 'car', 'train')
    """

    def __init__(self, data: Rankings, name: str | None = None, *, dims: Mapping[str, str] | None = None) -> None:
        if not isinstance(data, Rankings):
            raise DataError(f"The data must be Rankings, not {type(data).__name__}. See Rankings.from_long.")
        self.data = data
        self._model = require_model_context("Dyads")
        record = get_record(self._model)
        self._name = next(
            candidate
            for candidate in iterate_numbered_names(name or "dyads")
            if self._model.name_for(candidate) not in record.dyads
        )
        record.dyads.append(self._model.name_for(self._name))
        self._variables: dict[tuple[str, str], Tensor] = {}
        self._columns: dict[Tensor, Column] = {}
        self._terms: list[DeclaredTerm] = []

        labels_by_key = self._collect_labels()
        self._dims = {key: key for key in labels_by_key}
        for key, dim in (dims or {}).items():
            require_choice("dims", key, list(labels_by_key))
            self._dims[key] = dim
        for key, labels in labels_by_key.items():
            coords.add_or_extend_coord(self._model, self._dims[key], labels, keep_sorted=key not in (ITEM, CONTEXT))

    def _collect_labels(self) -> dict[str, pd.Index]:
        data = self.data
        labels = {ITEM: data.items, CONTEXT: data.contexts}
        for name in data.groups.columns:
            labels.setdefault(name, ids_of(data, f"group:{name}")[1])
        for side in SIDES:
            for name, values in features_of(data, side).items():
                if is_categorical(values):
                    labels.setdefault(name, plain_index(values.cat.categories))
        return labels

    @property
    def item(self) -> Tensor:
        """Each entry's item, as a position in the coord ``"item"``."""
        return self._get_id_variable(ITEM)

    @property
    def context(self) -> Tensor:
        """Each entry's context, as a position in the coord ``"context"``."""
        return self._get_id_variable(CONTEXT)

    def group(self, name: str) -> Tensor:
        """Return each entry's group, such as its respondent or season, as a position in the coord of that name."""
        groups = self.data.groups.columns
        if name not in groups:
            raise ModelError(
                f"{show(name)} is not one of the data's groups ({listing(groups)}).{closest(name, groups)} Declare a "
                "group with groups= when building the rankings."
            )
        return self._get_id_variable(f"group:{name}")

    def _get_id_variable(self, grouping_factor: str) -> Tensor:
        name = grouping_factor.removeprefix("group:")
        if ("id", grouping_factor) not in self._variables:
            codes, data_labels = ids_of(self.data, grouping_factor)
            labels = coords.resolve_coord_labels(
                self._model, self._dims[name], data_labels, data_labels[np.unique(codes)]
            )
            self._add_column(("id", grouping_factor), name, IdColumn(grouping_factor, labels))
        return self._variables["id", grouping_factor]

    def __getitem__(self, name: str) -> Tensor:
        return self.feature(name)

    def feature(self, name: str, side: str | None = None, *, fill: float | None = None) -> Tensor:
        """Return each entry's feature, in its own units. ``dyads[name]`` is short for this.

        A categorical feature comes as positions in the coord of its name, by which to index a vector of parameters.
        A none option has no level and is given position 0, so multiply such an effect by ``1 - dyads["none"]``.

        Parameters
        ----------
        name : str
        side : {"context", "item", "dyad"}, optional
            Needed only if more than one has a feature of this name.
        fill : float, optional
            The value for a missing number, which is otherwise refused. With ``np.nan``, test for it by ``pt.isnan``.
        """
        name = str(name)
        side = self._resolve_side(name, side)
        key = f"{side} filled by {fill}", name
        if key not in self._variables:
            values = features_of(self.data, side)[name]
            labels = None
            if is_categorical(values):
                data_labels = plain_index(values.cat.categories)
                labels = coords.resolve_coord_labels(
                    self._model, self._dims[name], data_labels, plain_index(values.dropna().unique())
                )
            self._add_column(key, name, FeatureColumn(side, name, labels, fill))
        return self._variables[key]

    def _resolve_side(self, name: str, side: str | None) -> str:
        sides = [candidate for candidate in SIDES if name in features_of(self.data, candidate).columns]
        if not sides and name in self.data.groups.columns:
            raise ModelError(f"{show(name)} is a group, and not a feature. Use dyads.group({name!r}).")
        if not sides:
            known = [column for candidate in SIDES for column in features_of(self.data, candidate).columns]
            raise ModelError(
                f"{show(name)} is not a feature of the data, which has {listing(known)}.{closest(name, known)}"
            )
        if side is not None:
            require_choice("side", side, sides)
            return side
        if len(sides) > 1:
            raise ModelError(
                f"The data has {' and '.join(sides)} features called {show(name)}. Say which is meant: "
                f"dyads.feature({name!r}, side={sides[0]!r})."
            )
        return sides[0]

    def _add_column(self, key: tuple[str, str], name: str, column: Column) -> None:
        variable = self._add_data(self._name, name, column.read(self.data))
        self._variables[key] = variable
        self._columns[variable] = column

    def _add_data(self, prefix: str, name: str, array: Array) -> Tensor:
        # PyMC refuses a slash in a name, and a feature may be called "km/h".
        return add_data(self._model, f"{prefix}_{name}".replace("/", "_"), np.asarray(array))

    def term(self, utility: Utility | str) -> Tensor:
        """Add a built-in term, a sum of terms or a formula, with its priors, and return its utility for each entry.

        It behaves as it does in a `Model`: it standardises its features, is reported in their own units, and draws an
        id that was not seen from its prior. Each call adds new parameters.

        Examples
        --------
        >>> import bayesdyad as bd, pymc as pm
        >>> with pm.Model() as model:
        ...     utility = bd.Dyads(bd.datasets.load_travel_mode()).term(bd.Items(scale=2) + bd.Linear(scale=1))
        >>> model.free_RVs
        [worth_raw, beta_raw]
        """
        utility = as_utility(utility, self.data)
        offsets = [term for term in getattr(utility, "terms", ()) if isinstance(term, Offset)]
        if offsets and len(offsets) == len(utility.terms):  # With no parameters, there is nothing to declare.
            return sum(self._get_offset_feature(term) for term in offsets)
        # A family with no parameters of its own: `Ranked` adds the real one.
        specification = Specification.build(self.data, utility, PlackettLuceFamily(tie_sizes=()))
        declared = declare(self._model, specification.blocks, self._name)
        parts = []
        add_term_data = partial(self._add_data, f"{self._name}_term_{len(self._terms) + 1}")
        by_component = specification.split(declared.values).components
        for component, values in zip(specification.components, by_component, strict=True):
            parts.append(component.symbolic(values, component.prepare(self.data), add_term_data))
        total = sum(parts[1:], parts[0])
        self._terms.append(DeclaredTerm(specification, declared, total))
        return total

    def _get_offset_feature(self, term: Offset) -> Tensor:
        [component] = term.build(self.data, set())
        [side] = component.features
        return self.feature(term.feature, side)

    def __repr__(self) -> str:
        return f"Dyads: {len(self.data.links):,} entries of {len(self.data):,} rankings"
