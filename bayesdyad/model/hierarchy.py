"""A linear model's posterior with each group's slopes whitened conditionally on their population, for NUTS.

The shared coordinates are those of the other blocks, and then each whitened term's hyperparameters. A point is those
after their own whitening, with their log scales, and then each term's standard normals.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from scipy import sparse

from bayesdyad._typing import Array
from bayesdyad.data import Rankings
from bayesdyad.inference.gaussian_prior import NormalPriors
from bayesdyad.inference.whitening import Whitened
from bayesdyad.kernels import group_whitening
from bayesdyad.kernels.priors import zero_sum
from bayesdyad.kernels.priors.covariance import log_hyperprior
from bayesdyad.kernels.runtime.native import NativeDensity, PlacedStage, Stage
from bayesdyad.kernels.runtime.records import record
from bayesdyad.model.native import after, build_likelihood_stages, build_prior_stages, within
from bayesdyad.model.parameters import Parameters
from bayesdyad.model.specification import Specification
from bayesdyad.model.utility_function import Predictor
from bayesdyad.priors.multivariate import Sites
from bayesdyad.terms.design import build_sparse_stage
from bayesdyad.terms.random_slopes import RandomSlopes

# Utilities that differ by less than this are equal but for rounding, perhaps to single precision.
_ROUNDING_ERROR = 1e-5


class WhitenedGroups:
    """The map from one term's standard normals, its hyperparameters and the slopes' shared mean to its values."""

    def __init__(self, term: RandomSlopes, data: Rankings) -> None:
        self.prior = term.prior
        self.design = term.design(data)
        self.shape = term.blocks[0].shape
        self.normal_count = self.shape[0] * self.prior.size
        self.hyperparameter_count = len(self.prior.start())
        # The design of values that all the groups share.
        self.mean_design = self.design.moved(np.tile(np.arange(self.shape[1]), self.shape[0]))
        # Both are set by `Hierarchy`: the (slope, flat value) map to the shared mean, and the kernel's record.
        self.to_mean = np.zeros((self.prior.size, 0))
        self.record = self.prior.people(self.prior.traits)

    def compute_values(self, inputs: Array) -> tuple[Array, float]:
        """Return the flat values, and their log prior with the Jacobian."""
        values = np.empty(self.shape).ravel()
        log_priors = np.empty(self.shape[0])
        group_whitening.fill_values(self.record, inputs, values, log_priors)
        return values, float(log_priors.sum())

    def pull_back(self, inputs: Array, grad_utility: Array) -> tuple[float, Array]:
        """Return the log hyperprior, and the gradient in the inputs of that, the log prior and the likelihood."""
        gradient = np.zeros_like(inputs)
        grad_values = self.design.gradient(grad_utility, self.shape[0] * self.shape[1])
        group_whitening.add_gradient(self.record, inputs, grad_values, gradient)
        return log_hyperprior(
            self.prior.structure, inputs[self.normal_count :], gradient[self.normal_count :]
        ), gradient


def _split_spans(start: int, sizes: Sequence[int]) -> list[slice]:
    return [slice(*ends) for ends in pairwise(start + np.cumsum([0, *sizes]))]


class Hierarchy:
    """The density of the shared coordinates and the normals. Every `RandomSlopes` component is whitened."""

    def __init__(self, specification: Specification, data: Rankings) -> None:
        is_whitened = [isinstance(component, RandomSlopes) for component in specification.components]
        self.rest = specification.only([not flag for flag in is_whitened])
        self.parameters = Parameters(self.rest.blocks)
        self.predictor = Predictor(self.rest, data)
        self.likelihood = specification.family.likelihood(data)
        self._data = data
        self.groups = {
            component.blocks[0].stem: WhitenedGroups(component, data)
            for component in specification.components
            if isinstance(component, RandomSlopes)
        }
        groups = self.groups.values()
        self.hyperparameter_spans = _split_spans(self.parameters.size, [term.hyperparameter_count for term in groups])
        self.normal_spans = _split_spans(0, [term.normal_count for term in groups])
        self.size = self.hyperparameter_spans[-1].stop
        self._project_means()
        # If the other terms only give the slopes their mean, their own design need never be applied.
        flat = self.parameters.flat_values(np.sin(np.arange(1.0, self.parameters.size + 1) ** 2))
        residual = self.predictor.design.utility(flat) - self._sum_mean_utilities(flat)
        self.keeps_mean = bool(np.abs(residual).max() < _ROUNDING_ERROR)

    def _sum_mean_utilities(self, flat: Array) -> Array:
        return np.sum(
            [term.mean_design.times(term.to_mean @ flat @ term.prior.basis) for term in self.groups.values()], axis=0
        )

    def _project_means(self) -> None:
        """Give each term the least-squares fit to the other terms' utilities, so that its slopes follow those.

        The term with the fewest groups goes first, as the data determines its slopes best.
        """
        earlier: list[WhitenedGroups] = []
        for term in sorted(self.groups.values(), key=lambda term: term.shape[0]):
            is_unsigned = term.prior.signs == 0
            basis = term.prior.basis[is_unsigned]
            gram = np.empty((len(basis), len(basis)))
            cross = np.empty((len(basis), self.parameters.width))
            for row, direction in enumerate(basis):
                column = term.mean_design.times(direction)
                gram[row] = basis @ term.mean_design.gradient(column, term.shape[1])
                cross[row] = self.predictor.design.gradient(column, self.parameters.width)
                for other in earlier:
                    cross[row] -= other.prior.basis @ other.mean_design.gradient(column, other.shape[1]) @ other.to_mean
            term.to_mean = np.zeros((term.prior.size, self.parameters.width))
            term.to_mean[is_unsigned] = np.linalg.pinv(gram, 1e-10, hermitian=True) @ cross
            earlier.append(term)

    def set_sites(self, stem: str, sites: Sites) -> None:
        term = self.groups[stem]
        term.record = term.prior.people(term.prior.traits, sites, keeps_mean=self.keeps_mean)

    def normal_priors(self) -> NormalPriors:
        priors = self.parameters.normal_priors()
        return replace(priors, fixed_precision=np.pad(priors.fixed_precision, (0, self.size - self.parameters.size)))

    def _gather_inputs(self, shared: Array, normals: Array, flat: Array) -> list[Array]:
        spans = zip(self.groups.values(), self.normal_spans, self.hyperparameter_spans, strict=True)
        return [np.concatenate([normals[first], shared[second], term.to_mean @ flat]) for term, first, second in spans]

    def compute_deviations(self, shared: Array, normals: Array) -> list[Array]:
        """Return each whitened term's values, without the shared mean."""
        flat = self.parameters.flat_values(shared[: self.parameters.size])
        return [
            term.compute_values(inputs)[0].reshape(term.shape)
            - self.keeps_mean * (term.to_mean @ flat @ term.prior.basis)
            for term, inputs in zip(self.groups.values(), self._gather_inputs(shared, normals, flat), strict=True)
        ]

    def evaluate(self, shared: Array, normals: Array) -> tuple[float, Array, Array]:
        """Return the log density without the normal priors, and its gradients in both arguments."""
        free = shared[: self.parameters.size]
        flat = self.parameters.flat_values(free)
        local = self.predictor.linearize(flat)
        terms = list(zip(self.groups.values(), self._gather_inputs(shared, normals, flat), strict=True))
        utility = local.utility * (not self.keeps_mean)
        total = 0.0
        for term, inputs in terms:
            values, log_prior = term.compute_values(inputs)
            utility += term.design.times(values)
            total += log_prior
        logp, grad_utility, grad_extras = self.likelihood.evaluate(utility, local.extras)
        grad_flat = local.pull(grad_utility * (not self.keeps_mean), grad_extras)
        grad_normals, grad_hyperparameters = [], []
        for term, inputs in terms:
            log_prior, gradient = term.pull_back(inputs, grad_utility)
            total += log_prior
            grad_normals.append(gradient[: term.normal_count])
            grad_hyperparameters.append(gradient[term.normal_count : -term.prior.size])
            grad_flat += gradient[-term.prior.size :] @ term.to_mean
        log_prior, grad_free = self.parameters.pull_back(free, grad_flat, jacobian=True)
        total += log_prior + float(logp @ self._data.weights)
        return total, np.concatenate([grad_free, *grad_hyperparameters]), np.concatenate(grad_normals)


class SharedDensity:
    """The density of the shared coordinates at fixed normals. It keeps the gradient in those."""

    def __init__(self, hierarchy: Hierarchy, normals: Array) -> None:
        self.size = hierarchy.size
        self._hierarchy = hierarchy
        self._normals = normals

    def value_and_gradient(self, point: Array) -> tuple[float, Array]:
        value, gradient, self.grad_normals = self._hierarchy.evaluate(point, self._normals)
        return value, gradient


@dataclass(frozen=True)
class WhitenedHierarchy:
    hierarchy: Hierarchy
    shared: Whitened

    @property
    def size(self) -> int:
        return self.shared.size + self.hierarchy.normal_spans[-1].stop

    def value_and_gradient(self, point: Array) -> tuple[float, Array]:
        shared, normals = np.split(point, [self.shared.size])
        conditional = SharedDensity(self.hierarchy, normals)
        value, gradient = replace(self.shared, likelihood=conditional).value_and_gradient(shared)
        return value, np.append(gradient, conditional.grad_normals)

    def compile(self, entry_count: int) -> NativeDensity:
        """Lay out the tape. The whitening kernel reads its inputs in one piece, so those are copied together."""
        hierarchy, parameters = self.hierarchy, self.hierarchy.parameters
        normals = slice(self.shared.size, self.size)
        free = end = after(normals, self.shared.output_size)
        sections = []
        for term in hierarchy.groups.values():
            inputs = after(end, term.normal_count + term.hyperparameter_count + term.prior.size)
            end = after(inputs, term.shape[0] * term.shape[1])
            sections.append((term, inputs, end))
        values = after(end, parameters.width)
        utility = after(values, entry_count)

        copy = Stage(zero_sum.stage, record(zero_sum.Extension, row_size=0))
        stages = [PlacedStage(self.shared.stage(), slice(0, self.shared.size), free)]
        stages += build_prior_stages(parameters, free, values)
        spans = zip(sections, hierarchy.normal_spans, hierarchy.hyperparameter_spans, strict=True)
        for (term, inputs, slopes), normal_span, hyperparameter_span in spans:
            parts = _split_spans(inputs.start, [term.normal_count, term.hyperparameter_count, term.prior.size])
            stages += [
                PlacedStage(copy, within(normals, normal_span), parts[0]),
                PlacedStage(copy, within(free, hyperparameter_span), parts[1]),
                PlacedStage(
                    build_sparse_stage(sparse.csr_array(term.to_mean), np.zeros(term.prior.size)), values, parts[2]
                ),
                PlacedStage(Stage(group_whitening.stage, term.record), inputs, slopes),
                *(PlacedStage(stage, slopes, utility) for stage in term.design.stages()),
            ]
        if not hierarchy.keeps_mean:
            stages += [PlacedStage(stage, values, utility) for stage in hierarchy.predictor.design.stages()]
        stages += build_likelihood_stages(hierarchy.likelihood, values.start + hierarchy.predictor.term_width, utility)
        return NativeDensity(self.size, stages)
