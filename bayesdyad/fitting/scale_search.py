"""The prior scales of a nonlinear utility that maximise the marginal likelihood.

The Laplace marginal likelihood has a term −½ log det(I + H / P), for the curvature H and the prior precision P. Let γ
count the parameters of a block that the data determines. The term's slope in a block's log scale is −γ (MacKay 1992).
If a block θ multiplies other blocks, their curvature is proportional to ‖θ‖², so the term also acts on θ as a further
precision: their γ over ‖θ‖². Without that precision, a network or a product of factors fits noise.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import compress
from typing import NamedTuple

import numpy as np
from scipy import special
from scipy.sparse import linalg

from bayesdyad._interrupts import stop_if_interrupted
from bayesdyad._typing import Array
from bayesdyad.errors import FitError
from bayesdyad.fitting.modes import approximate_at_mode
from bayesdyad.fitting.settings import Settings
from bayesdyad.inference import optimize
from bayesdyad.inference.laplace import Laplace
from bayesdyad.inference.objective import LogDensity, Operator, PenalisedDensity
from bayesdyad.inference.progress import Progress
from bayesdyad.model.density import Density
from bayesdyad.model.latent import build_latent_model
from bayesdyad.model.parameters import Slot
from bayesdyad.terms.base import Component
from bayesdyad.terms.residuals import Residuals
from bayesdyad.terms.trees import Forests


class _SearchBudget(NamedTuple):
    restart_count: int
    # For each of the three phases of `ScaleSearch.learn_scales`.
    round_counts: tuple[int, int, int]
    # In a round: for L-BFGS, and for conjugate gradients.
    optimizer_iterations: int
    solver_iterations: int
    # L-BFGS stops when an iteration gains this fraction of the log density: in a round, and in a restart.
    round_tolerance: float
    restart_tolerance: float


_DEFAULT_BUDGET = _SearchBudget(5, (10, 4, 6), 100, 40, 1e-4, 1e-6)
# With more entries the modes differ little, and the scales are well determined.
LARGE_ENTRY_COUNT = 30_000
# Factors then converge in tens of iterations, while a network improves slowly for hundreds.
_LARGE_FACTORS_BUDGET = _SearchBudget(1, (2, 2, 6), 4, 3, 1e-4, 5e-5)
_LARGE_NETWORK_BUDGET = _SearchBudget(1, (3, 2, 2), 100, 20, 1e-6, 1e-7)
# The rounds of a phase stop when no precision changes by more than this fraction.
_PRECISION_TOLERANCE = 0.1
# The relative error of γ falls as the model grows, so that one probe is enough for this many entries and parameters.
_PROBED_SIZE = 8000
_MAX_PROBES = 4
_SOLVER_TOLERANCE = 0.05
# A block whose log scale is this far below its prior's mean has vanished.
_VANISHED_OFFSET = 12.0
# In one round, a small log scale rises by at most this.
_MAX_RECOVERY = 0.5
# The marginal likelihood itself takes a dense Hessian: this many parameters, and parameters times entries.
_MAX_EVIDENCE_SIZE = 4000
_MAX_EVIDENCE_WORK = 5e7

type ValidationScore = Callable[[Array], float]


class _Product(NamedTuple):
    """The indices of some coordinates, and of those whose effect on the utility is proportional to them."""

    multiplier: Array
    multiplied: Array


class _RescaledDensity:
    """A density in other units. It remembers its last evaluation, as the optimiser evaluates its start twice."""

    def __init__(self, base: LogDensity, units: Array, is_free: Array) -> None:
        self.size = base.size
        self._base = base
        self._units = units
        self._is_free = is_free
        self._point = np.zeros(0)

    def value_and_gradient(self, point: Array) -> tuple[float, Array]:
        if not np.array_equal(point, self._point):
            self._point = point.copy()
            self._value, self._gradient = self._base.value_and_gradient(point * self._units)
        return self._value, self._gradient * self._units * self._is_free


def _orthogonalise(point: Array, left_spans: Sequence[Array], right_spans: Sequence[Array]) -> None:
    """Rewrite a sum of outer products as its SVD, in place. Factors that share a direction are a local optimum."""
    left, right = (np.column_stack([point[span] for span in spans]) for spans in (left_spans, right_spans))
    left_norms, right_norms = np.linalg.norm(left, axis=0), np.linalg.norm(right, axis=0)
    (left_basis, left_factor), (right_basis, right_factor) = np.linalg.qr(left), np.linalg.qr(right)
    left_rotation, singular_values, right_rotation = np.linalg.svd(left_factor @ right_factor.T)
    # Each factor keeps its rank by size and the ratio of its two norms, which its precisions suit.
    for position, factor in enumerate(np.argsort(-left_norms * right_norms)):
        gain = np.sqrt(singular_values[position] / (left_norms[factor] * right_norms[factor] or np.inf))
        point[left_spans[factor]] = gain * left_norms[factor] * left_basis @ left_rotation[:, position]
        point[right_spans[factor]] = gain * right_norms[factor] * right_basis @ right_rotation[position]


class ScaleSearch:
    """Holds the log scales, the precision that the log determinant adds, and a preconditioner, for one density."""

    def __init__(self, density: Density, rng: np.random.Generator) -> None:
        self.density = density
        self.rng = rng
        self.effort = _DEFAULT_BUDGET
        if len(density.data.links) > LARGE_ENTRY_COUNT:
            self.effort = _LARGE_NETWORK_BUDGET if density.specification.can_memorise else _LARGE_FACTORS_BUDGET
        self.priors = density.parameters.normal_priors()
        self.log_scales = self.priors.typical
        self.added_precision = np.zeros(density.size)
        self.curvature = np.zeros(density.size)
        # The same probes in every round, so that the rounds can converge.
        probe_count = np.clip(_PROBED_SIZE // (len(density.data.links) + density.size), 1, _MAX_PROBES)
        self.probes = rng.choice([-1.0, 1.0], (probe_count, density.size))
        specification = density.specification
        parts = list(
            zip(specification.components, specification.split(density.parameters.slots).components, strict=True)
        )
        self.products: list[_Product] = []
        self.outer_products: list[tuple[list[Array], list[Array]]] = []
        self.nonlinear_slots: list[Slot] = []
        self.residual_slots: list[Slot] = []
        self.forest_slots = [slots[0] for component, slots in parts if isinstance(component, Forests)]
        # The coordinates that the optimiser moves.
        self.is_free = np.ones(density.size, bool)
        for component, slots in parts:
            self._add_products(component, slots)

    def _add_products(self, component: Component, slots: Sequence[Slot]) -> None:
        multipliers = component.multipliers
        # A component that lists its products is linear in its other blocks.
        involved = {index for multiplier, multiplied in multipliers.items() for index in (multiplier, *multiplied)}
        if not component.is_linear:
            self.nonlinear_slots += [slots[index] for index in sorted(involved)] or slots
        # Under fixed priors, a product keeps its joint mode.
        if not any(slots[index] in self.density.parameters.learned for index in involved):
            return
        if not all(slots[index].coordinates.gaussian for index in involved) or not component.outer_products:
            for multiplier, multiplied in multipliers.items():
                spans = [slots[index].free for index in multiplied if slots[index].coordinates.gaussian]
                self.products.append(_Product(np.r_[slots[multiplier].free], np.r_[0:0, *spans]))
            return
        # Each factor is a product of its own, or the weak ones would be shrunk no more than the strongest.
        for product in component.outer_products:
            width = slots[product.left[0]].block.shape[-1]
            rank = width * len(product.left)
            columns = np.hstack([np.r_[slots[index].free].reshape(-1, width) for index in product.left])
            residuals = [np.r_[slots[index].free].reshape(-1, rank) for index in product.left_residuals]
            left = list(np.vstack([columns, *residuals]).T)
            right = list(np.vstack([np.r_[slots[index].free].reshape(width, -1) for index in product.right]))
            self.products += map(_Product, left + right, right + left, strict=True)
            self.residual_slots += [slots[index] for index in product.left_residuals]
            self.outer_products.append((left, right))

    @property
    def precision(self) -> Array:
        return self.priors.precision(self.log_scales) + self.added_precision

    @property
    def _is_small(self) -> bool:
        size, entry_count = self.density.size, len(self.density.data.links)
        return size <= _MAX_EVIDENCE_SIZE and entry_count <= min(_MAX_EVIDENCE_WORK / size, LARGE_ENTRY_COUNT)

    def perturb(self, point: Array) -> Array:
        """Add noise to the nonlinear blocks, with half of their prior's standard deviation."""
        precision = self.priors.precision(np.minimum(self.log_scales, self.priors.typical))
        noise = 0.5 * self.rng.standard_normal(len(precision)) / np.sqrt(np.where(precision > 0, precision, 4.0))
        point = point.copy()
        for slot in self.nonlinear_slots:
            point[slot.free] += noise[slot.free]
        return point

    def _update_curvature(self, information: Operator) -> None:
        """Give each block its root mean square row norm."""
        squares = information(self.probes[0]) ** 2
        for slot in self.density.parameters.slots:
            self.curvature[slot.free] = np.sqrt(squares[slot.free].mean())

    def maximise(
        self,
        start: Array,
        iterations: int,
        tolerance: float,
        progress: Progress,
        validate: ValidationScore | None = None,
    ) -> optimize.Mode:
        units = np.maximum(self.curvature + self.precision, 1e-8) ** -0.5
        objective = _RescaledDensity(PenalisedDensity(self.density, self.precision), units, self.is_free)
        score = None if validate is None else lambda point: validate(point * units)
        mode = optimize.run_lbfgs(objective, start / units, iterations, progress, tolerance, score)
        if not np.isfinite(mode.point).all():
            raise FitError("The optimiser diverged. Use a tighter prior (scale=), or a smaller model.")
        return replace(mode, point=mode.point * units)

    def _estimate_determined(self, information: Operator) -> Array:
        """Return Hutchinson's estimate of the diagonal of I − P (H + P)⁻¹, whose sum over a block is γ."""
        precision = self.priors.precision(self.log_scales)
        units = np.maximum(self.curvature + precision, 1e-8) ** -0.5

        def multiply(direction: Array) -> Array:
            stop_if_interrupted()
            return units * (information(units * direction) + precision * units * direction)

        operator = linalg.LinearOperator((len(units), len(units)), multiply, dtype=float)
        total = np.zeros(len(units))
        for probe in self.probes * np.sqrt(precision) * units:
            # This start is exact for a block that the data says little about, whose γ would be lost in the tolerance.
            solution, _ = linalg.cg(
                operator, probe, probe, rtol=_SOLVER_TOLERANCE, maxiter=self.effort.solver_iterations
            )
            total += probe * solution
        return 1 - total / len(self.probes)

    def _update_added_precision(self, point: Array, determined: Array) -> None:
        precision = self.precision
        for multiplier, multiplied in self.products:
            count = determined[multiplied].sum()
            squares = point[multiplier] ** 2
            # At a mode the penalty is about γ. Below 1 the product has vanished, and the ratio would be noise.
            if min(count, squares @ precision[multiplier]) >= 1:
                # Coordinates of several blocks share the penalty in proportion to their curvature.
                weights = self.curvature[multiplier] if np.ptp(self.curvature[multiplier]) else np.ones(len(squares))
                self.added_precision[multiplier] = count * weights / (weights @ squares)

    def _solve_log_scales(self, point: Array, determined: Array) -> Array:
        """Solve ‖θ‖² / s² − γ = (log s − its prior mean) / its prior variance, for each block's log s."""
        variance = self.priors.spread**2
        lower_bound = self.priors.typical - variance * np.maximum(self.priors.totals(determined), 0)
        with np.errstate(divide="ignore"):
            log_target = np.log(2 * variance * self.priors.totals(point**2)) - 2 * lower_bound
        # With t = log s − lower_bound, the equation is 2t exp(2t) = target.
        solutions = lower_bound + special.wrightomega(log_target).real / 2
        # Where a scale is small, γ is mostly noise, and a low estimate would return the scale to its prior.
        upper_bounds = np.where(self.log_scales < self.priors.typical - 1, self.log_scales + _MAX_RECOVERY, np.inf)
        return np.clip(solutions, self.priors.typical - _VANISHED_OFFSET, upper_bounds)

    def _compute_log_evidence(self, point: Array, log_scales: Array) -> float:
        value, _ = PenalisedDensity(self.density, self.priors.precision(log_scales)).value_and_gradient(point)
        mode = optimize.Mode(point, value, iterations=0, converged=True, remaining=0.0)
        return Laplace(build_latent_model(self.density), mode, log_scales).compute_log_evidence()

    def _is_worse_than_linear(self, point: Array, linear_point: Array, linear_log_scales: Array) -> bool:
        """A network that fits noise can be a local optimum of the marginal likelihood, below that of no network.

        The approximation understates a network's, so one is kept if no linear term would read its features instead.
        """
        learned = self.density.parameters.learned
        linear_features: set[tuple[str, str]] = set()
        network_features: set[tuple[str, str]] = set()
        for component in self.density.specification.components:
            if not isinstance(component, Forests | Residuals):
                features = linear_features if component.is_linear else network_features
                features |= {(side, name) for side, names in component.features.items() for name in names}
        is_optional = network_features <= linear_features and all(slot in learned for slot in self.nonlinear_slots)
        if not (self.density.specification.can_memorise and is_optional and self._is_small):
            return False
        log_evidence = self._compute_log_evidence(point, self.log_scales)
        return log_evidence < self._compute_log_evidence(linear_point, linear_log_scales)

    def _exclude_forests(self, point: Array) -> Array:
        """Hold the forests' weights at zero, which is far out along the coordinate of a positive prior."""
        for slot in self.forest_slots:
            candidates = np.array([point[slot.free], point[slot.free] - _VANISHED_OFFSET])
            point[slot.free] = candidates[np.abs(slot.coordinates.values(candidates)).sum(axis=1).argmin()]
            self.is_free[slot.free] = False
        return point

    def _fit_linear_terms(self, point: Array, settings: Settings) -> list[Slot]:
        """Set a small model's linear blocks, and their scales, to the linear engine's. Return the learned ones.

        The stochastic estimate of γ is too high for collinear features, which would shrink their slopes too far.
        """
        density = self.density
        components = density.specification.components
        is_kept = [component.is_linear and not isinstance(component, Forests) for component in components]
        if all(isinstance(component, Residuals) for component in compress(components, is_kept)) or not self._is_small:
            return []
        linear = Density(density.specification.only(is_kept), density.data, jacobian=density.jacobian)
        laplace = approximate_at_mode(build_latent_model(linear), linear, replace(settings, optimizer="auto"))
        slots = {slot.block.stem: slot for slot in density.parameters.slots}
        for slot in linear.parameters.slots:
            point[slots[slot.block.stem].free] = laplace.mode.point[slot.free]
        learned = [slots[slot.block.stem] for slot in linear.parameters.learned]
        self.log_scales = self.log_scales.copy()
        self.log_scales[list(map(density.parameters.learned.index, learned))] = laplace.log_scales
        return learned

    def learn_scales(self, settings: Settings, progress: Progress, *, hold_residuals: bool) -> Array:
        """Alternate between the mode and the precisions, and return the last point.

        The linear blocks go first, while the others stay at the stationary point zero, or a flexible term would take
        over their effects. Their scales are then held while the others shrink. Finally every scale is free,
        except that `hold_residuals` keeps those of the factors' residuals at their prior medians.

        Forests join afterwards. Beside them the marginal likelihood would remove a network that predicts better.
        """
        learned = self.density.parameters.learned
        is_nonlinear = np.array([slot in self.nonlinear_slots for slot in learned], bool)
        is_learned = np.array([not (hold_residuals and slot in self.residual_slots) for slot in learned], bool)
        start = self.density.parameters.start()
        point = self._exclude_forests(start.copy())
        fitted = self._fit_linear_terms(point, settings)
        is_fitted = np.array([slot in fitted for slot in learned], bool)
        phases = [~is_nonlinear & ~is_fitted, is_nonlinear & is_learned, is_learned]
        self._update_curvature(self.density.information(point))
        linear_point = self._run_rounds(point, phases[0], self.effort.round_counts[0], progress)
        linear_log_scales = self.log_scales
        point = self.perturb(linear_point)
        self._update_curvature(self.density.information(point))
        for is_selected, round_count in zip(phases[1:], self.effort.round_counts[1:], strict=True):
            point = self._run_rounds(point, is_selected, round_count, progress)
        if self._is_worse_than_linear(point, linear_point, linear_log_scales):
            self.log_scales = linear_log_scales - _VANISHED_OFFSET * is_nonlinear
            point = linear_point
        if self.forest_slots:
            point = np.where(self.is_free, point, start)
            self.is_free[:] = True
            self._update_curvature(self.density.information(point))
        return point

    def _run_rounds(self, point: Array, is_selected: Array, round_count: int, progress: Progress) -> Array:
        """Alternate between the mode and the precisions, of which `is_selected` gives the log scales to learn."""
        for _ in range(round_count if is_selected.any() else 0):
            point = self.maximise(point, self.effort.optimizer_iterations, self.effort.round_tolerance, progress).point
            for spans in self.outer_products:
                _orthogonalise(point, *spans)
            information = self.density.information(point)
            self._update_curvature(information)
            determined = self._estimate_determined(information)
            previous = self.precision
            self._update_added_precision(point, determined)
            self.log_scales = np.where(is_selected, self._solve_log_scales(point, determined), self.log_scales)
            if np.allclose(self.precision, previous, rtol=_PRECISION_TOLERANCE):
                break
        return point
