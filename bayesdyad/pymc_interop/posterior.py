"""The posterior of a user's own PyMC model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from pymc.logprob.utils import ParameterValueError
from scipy.special import logsumexp

from bayesdyad._typing import Array, Tensor
from bayesdyad.data import Rankings
from bayesdyad.errors import BayesDyadError, DataError, ModelError, show
from bayesdyad.families import Family
from bayesdyad.fitting.sampling import list_identified_quantities
from bayesdyad.model.inputs import Inputs
from bayesdyad.posterior.base import Posterior
from bayesdyad.posterior.choice_sets import NEW_GROUP
from bayesdyad.posterior.detached import Detached, compute_log_probabilities
from bayesdyad.posterior.draws import Draws
from bayesdyad.posterior.new_raters import FamilyDraws, for_raters
from bayesdyad.posterior.term_posterior import TermPosterior
from bayesdyad.priors import PriorDraws
from bayesdyad.priors.blocks import CONTEXT, ITEM, Table
from bayesdyad.pymc_interop.columns import IdColumn
from bayesdyad.pymc_interop.entry_utility import EntryUtility, split_draws
from bayesdyad.pymc_interop.graph_function import SHAPE_ERRORS
from bayesdyad.pymc_interop.observation import Observation
from bayesdyad.pymc_interop.parameter_blocks import Declared, DeclaredTerm
from bayesdyad.pymc_interop.population import ParameterGatherer
from bayesdyad.pymc_interop.snapshot import Snapshot
from bayesdyad.pymc_interop.trace_variables import label_draws, require_draws
from bayesdyad.pymc_interop.utility import compute_training_summaries, require_local
from bayesdyad.pymc_interop.variable_names import iterate_numbered_names
from bayesdyad.terms.base import ids_of

_PROBED_DRAWS = 3


@dataclass(frozen=True, eq=False)
class GraphPosterior(Posterior):
    """Utilities come from the model's own graph, cut at the variables that were drawn and at the `Dyads`."""

    observation: Observation
    snapshot: Snapshot
    # The draws of the model's variables.
    sampled: Mapping[Tensor, Table]
    draws: Draws
    utility: EntryUtility
    terms: Mapping[DeclaredTerm, TermPosterior]
    family_values: Sequence[Array]
    # The variables of those values' priors.
    family_variables: Mapping[str, Array]
    # The values of the model's data, and of summaries of the training entries.
    constants: Mapping[Tensor, Array]

    @classmethod
    def build(cls, observation: Observation, snapshot: Snapshot, sampled: Mapping[Tensor, Table], draws: Draws) -> Self:
        variables = _Variables(snapshot, sampled, draws)
        terms = {}
        for term in observation.terms:
            term_draws = replace(
                draws, values=variables.values(term.declared), variables=variables.of_priors(term.declared)
            )
            terms[term] = TermPosterior(term.specification, term_draws)
        constants = snapshot.constants
        if observation.indexed_parameters is None:
            constants |= compute_training_summaries(observation, variables.inputs, constants)
        term_utilities = {term.utility for term in terms}
        utility = EntryUtility.build(observation, sampled, variables.inputs | term_utilities, constants)
        require_draws(set(utility.required_variables) - term_utilities, sampled)
        family_parameters = variables.values(observation.extras)
        of_priors = variables.of_priors(observation.extras) if observation.family.id_kinds else {}
        return cls(observation, snapshot, sampled, draws, utility, terms, family_parameters, of_priors, constants)

    @cached_property
    def _utility_for_new_ids(self) -> EntryUtility:
        """The utility with each id's parameters as inputs. It repeats for every entry what the user computes by id."""
        observation = self.observation
        if observation.indexed_parameters is not None:
            return self.utility
        parameters = self.snapshot.find_parameters(self.sampled)
        inputs = parameters | {term.utility for term in self.terms}
        id_columns = [variable for variable, column in observation.columns.items() if isinstance(column, IdColumn)]
        gatherer = ParameterGatherer({*inputs, *observation.columns, *self.constants}, parameters, id_columns)
        utility = gatherer.restore(gatherer.gather(gatherer.lower(observation.utility), {0: None}))
        gathered = replace(observation, utility=utility, indexed_parameters=gatherer.parameters)
        return EntryUtility.build(gathered, self.sampled, inputs, self.constants)

    @property
    def title(self) -> str:
        return f"{show(self.observation.variable.name)} of a PyMC model"

    @property
    def family(self) -> Family:
        return self.observation.family

    @cached_property
    def inputs(self) -> Inputs:
        columns = self.utility.columns.values()
        parts = [*(column.inputs for column in columns), *(term.inputs for term in self.terms.values())]
        return Inputs.union([*parts, Inputs(self.family.features, self.family.id_kinds, reads_context_ids=False)])

    def as_fitted(self) -> Self:
        return replace(self, terms={term: posterior.as_fitted() for term, posterior in self.terms.items()})

    def _compute_term_utilities(self, sets: Rankings, draw_indices: Array) -> dict[Tensor, Array]:
        return {term.utility: posterior.utilities(sets, draw_indices) for term, posterior in self.terms.items()}

    def utilities(self, sets: Rankings, draw_indices: Array) -> Array:
        function = self._utility_for_new_ids if self.utility.has_new_ids(sets) else self.utility
        terms = self._compute_term_utilities(sets, draw_indices)
        try:
            utility = function.evaluate(sets, draw_indices, terms)
        except BayesDyadError:
            raise
        except SHAPE_ERRORS as error:
            raise ModelError(f"The model's utility cannot be evaluated on these dyads: {error}") from error
        if not np.isfinite(utility).all():
            item = sets.items[sets.item_codes[np.isfinite(utility).all(axis=0).argmin()]]
            raise DataError(f"The utility of {show(item)} is not finite: a feature is outside what the model allows.")
        return utility

    def require_local(self) -> None:
        if self.observation.indexed_parameters is not None:  # A gathered utility is local by construction.
            return
        data = self.observation.data
        function = self.utility.function
        draw_indices = self.evenly_spaced(_PROBED_DRAWS)
        parameters = {
            parameter: self.utility.pick_draws(parameter, draw_indices)
            for parameter in function.inputs
            if parameter in self.sampled
        }
        columns = {variable: column.read(data) for variable, column in self.utility.columns.items()}
        terms = self.as_fitted()._compute_term_utilities(data, draw_indices)
        require_local(function, len(draw_indices), parameters, terms, columns, len(data.links))

    def extras(self, draw_indices: Array) -> list[Array]:
        return [self.draws.pick(values, draw_indices) for values in self.family_values]

    def for_raters(self, sets: Rankings, draw_indices: Array) -> FamilyDraws:
        fitted = [PriorDraws(values, self.family_variables) for values in self.family_values]
        return for_raters(self.family, fitted, self.draws, sets, draw_indices)

    @cached_property
    def _user_tables(self) -> list[Table]:
        """The variables that no built-in term or family reports in its own way."""
        parts = [self.observation.extras, *(term.declared for term in self.terms)]
        built_in = {variable for part in parts for variable in part.variables}
        return [table for variable, table in self.sampled.items() if variable not in built_in]

    def _rename_tables(self, declared: Declared, tables: Sequence[Table]) -> list[Table]:
        """Rename a built-in part's tables, and their dims, where the user's model means something else by a name."""
        coords = self.snapshot.coords
        taken = {table.name for table in self._user_tables} | set(coords)
        renamed = []
        for table in tables:
            name = next(
                candidate
                for candidate in iterate_numbered_names(declared.prefix + table.name)
                if candidate not in taken
            )
            dims = {}
            for dim, labels in table.coords.items():
                candidate = (
                    dim_name
                    for dim_name in iterate_numbered_names(dim)
                    if dim_name not in coords or coords[dim_name].tolist() == labels.tolist()
                )
                dims[next(candidate)] = labels
            renamed.append(replace(table, name=name, coords=dims))
        return renamed

    def _build_family_tables(self) -> list[Table]:
        if not self.observation.extras.variables:  # The parameters of a distribution are the user's own variables.
            return []
        names = [name for block in self.family.blocks for name in block.prior.scale_names(block)]
        scales = [Table(name, {}, values) for name, values in self.family_variables.items() if name in names]
        return self._rename_tables(self.observation.extras, self.family.tables(self.family_values) + scales)

    def tables(self) -> list[Table]:
        tables = list(self._user_tables)
        for term, posterior in self.terms.items():
            tables += self._rename_tables(term.declared, posterior.tables())
        return tables + self._build_family_tables()

    def scales(self) -> list[Table]:
        return [
            table
            for term, posterior in self.terms.items()
            for table in self._rename_tables(term.declared, posterior.scales())
        ]

    def population_tables(self) -> list[Table]:
        # `populations` stays empty: a term cannot know what the rest of the utility adds to its mean slopes.
        tables = []
        for term, posterior in self.terms.items():
            tables += self._rename_tables(term.declared, posterior.population_tables())
        return tables

    def log_predictive_density(self, data: Rankings) -> float:
        """The rankings of a group that the model has not seen are scored together, as in a `Model`."""
        blocks = [block for term in self.terms for block in term.specification.blocks] + [*self.family.blocks]
        known = {
            grouping_factor: block.coords[dim] for block in blocks for dim, grouping_factor in block.id_dims.items()
        }
        known |= {
            column.kind: column.labels for column in self.utility.columns.values() if isinstance(column, IdColumn)
        }
        known.pop(ITEM, None)
        if data.context_varies:
            known.pop(CONTEXT, None)
        is_remaining = np.ones(len(data), bool)
        total = 0.0
        for grouping_factor in sorted(known, key=lambda grouping_factor: -len(known[grouping_factor])):
            codes, labels = ids_of(data, grouping_factor)
            group_of = codes[data.offsets[:-1]]
            is_new = is_remaining & ~labels.isin([*known[grouping_factor], NEW_GROUP])[group_of]
            if not is_new.any():
                continue
            # Each draw has one set of effects for a new id, so the mean over draws is the integral.
            for _, logp in self.unit_log_likelihoods(
                data[is_new], group_of[is_new], data.weights[is_new], grouping_factor
            ):
                total += np.sum(logsumexp(logp, axis=1) - np.log(logp.shape[1]))
            is_remaining &= ~is_new
        if is_remaining.any():
            total += super().log_predictive_density(data if is_remaining.all() else data[is_remaining])
        return total

    def matrices(self) -> list[Table]:
        return [
            replace(table, name=term.declared.prefix + table.name)
            for term, posterior in self.terms.items()
            for table in posterior.matrices()
        ]

    def variables(self) -> list[Table]:
        tables = [*self.tables(), *self.population_tables(), *self.sampled.values()]
        return list({table.name: table for table in tables}.values())

    def identified(self) -> list[Table]:
        """Return what the chains should agree on."""
        tables = self._user_tables + self._build_family_tables()
        for term, posterior in self.terms.items():
            tables += self._rename_tables(
                term.declared, list_identified_quantities(posterior.as_fitted(), self.observation.data)
            )
        return [table for table in tables if np.isfinite(table.values).all()]

    def log_priors(self) -> list[Table]:
        free = self.snapshot.free
        if not self.sampled.keys() >= set(free):
            return []
        densities = np.empty((len(self.snapshot.hyperparameters), self.draws.count))
        draw_indices = self.evenly_spaced(None)
        for rows in split_draws(len(draw_indices), sum(self.sampled[variable].values[0, 0].size for variable in free)):
            draws = {variable: self.draws.pick(self.sampled[variable].values, draw_indices[rows]) for variable in free}
            try:
                densities[:, rows] = self.snapshot.log_priors(len(draw_indices[rows]), draws)
            except ParameterValueError, NotImplementedError:
                # Draws made by hand may lie outside the prior's support, and a variable may have no density.
                return []
        pairs = zip(self.snapshot.hyperparameters, densities, strict=True)
        return [Table(variable.name, {}, values.reshape(self.draws.shape)) for variable, values in pairs]

    def sample_prior(self, count: int, rng: np.random.Generator) -> Self:
        free = self.snapshot.sample_prior(count, rng)
        derived = [variable for variable in self.sampled if variable not in free]
        derived_values = self.snapshot.make_function(derived, free).evaluate_draws(count, free)
        values = free | dict(zip(derived, derived_values, strict=True))
        sampled = {variable: label_draws(variable, array[None], self.snapshot) for variable, array in values.items()}
        draws = Draws("prior", [table.values for table in sampled.values()], {})
        return self.build(self.observation, self.snapshot, sampled, draws)

    def for_saving(self) -> Detached:
        expected = compute_log_probabilities(self, self.observation.data)
        return Detached(self.observation.variable.name, list(self.sampled.values()), self.draws, expected)

    def notes(self) -> list[str]:
        return [note for posterior in self.terms.values() for note in posterior.notes()]


class _Variables:
    """Draws of whatever is a function of the sampled variables alone."""

    def __init__(self, snapshot: Snapshot, sampled: Mapping[Tensor, Table], draws: Draws) -> None:
        self._snapshot = snapshot
        self._sampled = sampled
        self._draws = draws
        self.inputs = snapshot.find_parameters(sampled)

    def values(self, declared: Declared) -> list[Array]:
        function = self._snapshot.make_function(declared.values, self.inputs)
        require_draws(function.inputs, self._sampled)
        count = self._draws.count
        arrays = {variable: self._sampled[variable].values for variable in function.inputs}
        flat = {variable: array.reshape(count, *array.shape[2:]) for variable, array in arrays.items()}
        pairs = zip(declared.blocks, function.evaluate_draws(count, flat), strict=True)
        return [
            np.ascontiguousarray(values, float).reshape(*self._draws.shape, *block.shape) for block, values in pairs
        ]

    def of_priors(self, declared: Declared) -> dict[str, Array]:
        """Return the variables of the blocks' priors, under the names that they would have in a `Model`."""
        free = [variable for variable in declared.variables if variable in self._snapshot.free]
        require_draws(free, self._sampled)
        return {variable.name.removeprefix(declared.prefix): self._sampled[variable].values for variable in free}
