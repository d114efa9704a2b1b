"""A user's utility, evaluated for any dyads at any draws."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from bayesdyad._typing import Array, Tensor
from bayesdyad.data import Rankings
from bayesdyad.errors import DataError, show
from bayesdyad.priors.blocks import Table
from bayesdyad.pymc_interop.columns import Column, IdColumn
from bayesdyad.pymc_interop.graph_function import GraphFunction
from bayesdyad.pymc_interop.observation import Observation
from bayesdyad.pymc_interop.population import ConditionalPrior, IndexedParameter
from bayesdyad.terms.base import ids_of

# Utilities computed in one call, for all its draws: 2 MB, which leaves room for a network's hidden units.
_BATCH_SIZE = 2**18


def split_draws(draw_count: int, elements_per_draw: int) -> Iterator[slice]:
    step = max(_BATCH_SIZE // max(elements_per_draw, 1), 1)
    for first in range(0, draw_count, step):
        yield slice(first, first + step)


class _Entries(NamedTuple):
    """Some entries of `sets`, with the value of each column. A new id has the position −1."""

    sets: Rankings
    indices: Array
    columns: Mapping[Tensor, Array]

    def take(self, selected: Array) -> Self:
        columns = {variable: values[selected] for variable, values in self.columns.items()}
        return self._replace(indices=self.indices[selected], columns=columns)


class _NewValues(NamedTuple):
    """The slices of a parameter for the entries whose ids are new at the same axes."""

    entries: Array
    # (draw, new id, ...), with the known ids' axes next.
    table: Array
    # For each of `entries`, its index along each axis of `table` from the second.
    indices: Sequence[Any]


@dataclass(frozen=True, eq=False)
class EntryUtility:
    function: GraphFunction
    columns: Mapping[Tensor, Column]
    parameters: Mapping[Tensor, IndexedParameter]
    prior_functions: Mapping[ConditionalPrior, GraphFunction]
    sampled: Mapping[Tensor, Table]

    @classmethod
    def build(
        cls,
        observation: Observation,
        sampled: Mapping[Tensor, Table],
        other_inputs: set[Tensor],
        constants: Mapping[Tensor, Array],
    ) -> Self:
        parameters = observation.indexed_parameters or {}
        inputs = {*observation.columns, *parameters, *other_inputs}
        function = GraphFunction([observation.utility], inputs, constants)
        priors = [prior for parameter in parameters.values() for prior in parameter.priors.values()]
        prior_functions = {prior: GraphFunction(prior.parameters, inputs, constants) for prior in priors}
        used = {variable for each in (function, *prior_functions.values()) for variable in each.inputs}
        used |= {column for parameter in parameters.values() for column in parameter.id_columns.values()}
        columns = {variable: column for variable, column in observation.columns.items() if variable in used}
        return cls(function, columns, parameters, prior_functions, sampled)

    @property
    def required_variables(self) -> list[Tensor]:
        """The inputs of the utility that are not columns, with an indexed parameter as its variable."""
        inputs = [variable for variable in self.function.inputs if variable not in self.columns]
        return [self.parameters[variable].variable if variable in self.parameters else variable for variable in inputs]

    def has_new_ids(self, sets: Rankings) -> bool:
        id_columns = [column for column in self.columns.values() if isinstance(column, IdColumn)]
        return any((column.locate(sets) < 0).any() for column in id_columns)

    def evaluate(self, sets: Rankings, draw_indices: Array, terms: Mapping[Tensor, Array]) -> Array:
        """Return (draw, entry) utilities. `terms` has those of the built-in terms, at the same draws."""
        columns = {
            variable: column.locate(sets) if isinstance(column, IdColumn) else column.read(sets)
            for variable, column in self.columns.items()
        }
        entries = _Entries(sets, np.arange(len(sets.links)), columns)
        utility = np.empty((len(draw_indices), len(sets.links)))
        for rows, [values] in self._evaluate_batches(self.function, entries, draw_indices, terms):
            utility[rows] = values
        return utility

    def pick_draws(self, variable: Tensor, draw_indices: Array) -> Array:
        values = self.sampled[variable].values
        return values[np.divmod(draw_indices, values.shape[1])]

    def _evaluate_batches(
        self, function: GraphFunction, entries: _Entries, draw_indices: Array, terms: Mapping[Tensor, Array]
    ) -> Iterator[tuple[slice, list[Array]]]:
        data = {variable: entries.columns[variable] for variable in function.inputs if variable in self.columns}
        for variable, values in data.items():
            if isinstance(column := self.columns[variable], IdColumn) and (values < 0).any():
                raise column.describe_unknown(entries.sets)
        unindexed = [variable for variable in function.inputs if variable in self.sampled]
        indexed = {variable: self.parameters[variable] for variable in function.inputs if variable in self.parameters}
        new_values = {
            variable: list(self._sample_new_ids(parameter, entries, draw_indices))
            for variable, parameter in indexed.items()
        }
        width = max([len(entries.indices), *(self.sampled[variable].values[0, 0].size for variable in unindexed)])
        for rows in split_draws(len(draw_indices), width):
            draws = {variable: self.pick_draws(variable, draw_indices[rows]) for variable in unindexed}
            draws |= {variable: values[rows] for variable, values in terms.items()}
            for variable, parameter in indexed.items():
                draws[variable] = self._pick_known_ids(parameter, entries, draw_indices[rows])
                for new in new_values[variable]:
                    draws[variable][:, new.entries] = new.table[rows, *new.indices]
            yield rows, function.evaluate_draws(len(draw_indices[rows]), draws, data)

    def _pick_known_ids(self, parameter: IndexedParameter, entries: _Entries, draw_indices: Array) -> Array:
        axes = [2 + axis for axis in parameter.id_columns]
        values = np.moveaxis(self.sampled[parameter.variable].values, axes, range(2, 2 + len(axes)))
        chains, draws = np.divmod(draw_indices[:, None], values.shape[1])
        return values[chains, draws, *(entries.columns[column] for column in parameter.id_columns.values())]

    def _sample_new_ids(
        self, parameter: IndexedParameter, entries: _Entries, draw_indices: Array
    ) -> Iterator[_NewValues]:
        """An id gets the same values in every call, and one value for each posterior draw."""
        positions = {axis: entries.columns[column] for axis, column in parameter.id_columns.items()}
        is_new = np.column_stack([values < 0 for values in positions.values()])
        for pattern in np.unique(is_new[is_new.any(axis=1)], axis=0):
            new_axes = tuple(axis for axis, flag in zip(positions, pattern, strict=True) if flag)
            selected = np.flatnonzero((is_new == pattern).all(axis=1))
            labels = [self._get_labels(parameter.id_columns[axis], entries)[selected] for axis in new_axes]
            codes, new_ids = pd.MultiIndex.from_arrays(labels).factorize()
            prior = self._require_prior(parameter, new_axes, entries)
            first_entries = selected[np.unique(codes, return_index=True)[1]]
            slices = [
                self._sample_slice(parameter, prior, entries.take(np.array([entry])), new_id)[draw_indices]
                for entry, new_id in zip(first_entries, new_ids, strict=True)
            ]
            known_axes = [axis for axis in positions if axis not in new_axes]
            sources = [2 + sorted(prior.axes).index(axis) for axis in known_axes]
            table = np.moveaxis(np.stack(slices, axis=1), sources, range(2, 2 + len(sources)))
            yield _NewValues(selected, table, [codes, *(positions[axis][selected] for axis in known_axes)])

    def _get_id_column(self, variable: Tensor) -> IdColumn:
        column = self.columns[variable]
        assert isinstance(column, IdColumn)
        return column

    def _get_labels(self, variable: Tensor, entries: _Entries) -> pd.Index:
        codes, labels = ids_of(entries.sets, self._get_id_column(variable).kind)
        return labels[codes[entries.indices]]

    def _require_prior(self, parameter: IndexedParameter, axes: tuple[int, ...], entries: _Entries) -> ConditionalPrior:
        prior = parameter.priors.get(axes)
        known_inputs = self.columns.keys() | self.parameters.keys() | self.sampled.keys()
        if prior is None or not known_inputs >= set(self.prior_functions[prior].inputs):
            raise DataError(
                f"{self._get_id_column(parameter.id_columns[axes[0]]).describe_unknown(entries.sets)} A new one cannot "
                f"be drawn: the prior of {show(parameter.variable.name)} is not independent along that axis, or the "
                "draws lack its parents."
            )
        return prior

    def _sample_slice(
        self, parameter: IndexedParameter, prior: ConditionalPrior, entry: _Entries, new_id: tuple[object, ...]
    ) -> Array:
        chain_count, draw_count, *shape = self.sampled[parameter.variable].values.shape
        all_draws = np.arange(chain_count * draw_count)
        batches = [values for _, values in self._evaluate_batches(self.prior_functions[prior], entry, all_draws, {})]
        prior_parameters = [np.concatenate(parts)[:, 0] for parts in zip(*batches, strict=True)]
        return prior.sample(prior_parameters, shape, repr([parameter.variable.name, prior.axes, *map(str, new_id)]))
