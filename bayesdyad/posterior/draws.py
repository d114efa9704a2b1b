"""What a fitting method returns."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol, Self

import numpy as np

from bayesdyad._typing import Array
from bayesdyad.priors import PriorDraws, Table
from bayesdyad.registry import register

PLUG_IN = ("map", "mle")
# "mcmc" is any other sampler that a user ran, and "approximate" is draws with no sampler behind them.
EXACT = ("nuts", "hmc", "mcmc")
# Standard errors come from moving a point estimate by this fraction of one, along each principal direction.
PERTURBATION_SIZE = 1e-5
# Past this error in an approximation's standard deviations or means, its 90% intervals cover under .87 or over .93.
MAX_APPROXIMATION_ERROR = 0.09
# What one component of a mixture omits.
OTHER_CLASSES = "the other classes of its mixture"


@register("nudges")
@dataclass(frozen=True)
class Perturbations:
    """A point estimate's blocks, moved along each of a set of directions; the first is the estimate itself."""

    values: Sequence[Array]
    # Which directions the data says nothing about.
    unidentified: Array
    # By what share the standard errors are typically off, counting the mode's distance from the mean.
    error: float = 0.0

    def deviations(self, quantity: Array) -> Array:
        """Return a root of a quantity's covariance, from its perturbed values: a row for each known direction."""
        return ((quantity[1:] - quantity[0]) / PERTURBATION_SIZE)[~self.unidentified]

    def standard_errors(self, quantity: Array) -> Array:
        """Apply the delta method to a quantity evaluated at each perturbation."""
        slopes = (quantity[1:] - quantity[0]) / PERTURBATION_SIZE
        errors = np.linalg.norm(slopes[~self.unidentified], axis=0)
        return np.where(np.linalg.norm(slopes[self.unidentified], axis=0) > 1e-4 * errors + 1e-9, np.nan, errors)


@register("known curvature")
@dataclass(frozen=True)
class KnownCurvature:
    """What a curvature gives, worked out before saving."""

    nudges: Perturbations | None
    pareto_k: float | None = None


class Curvature(Protocol):
    @property
    def nudges(self) -> Perturbations | None:
        """Computed on first use; None where standard errors are not available."""

    @property
    def pareto_k(self) -> float | None:
        """How well importance sampling could correct the normal approximation; None if that cannot be told."""


@dataclass(frozen=True)
class PartialCurvature:
    """A point estimate's curvature, for the blocks that are left once some terms are left out."""

    whole: Curvature
    is_kept: Sequence[bool]
    pareto_k: None = None

    @property
    def nudges(self) -> Perturbations | None:
        perturbations = self.whole.nudges
        if perturbations is None:
            return None
        return replace(perturbations, values=list(itertools.compress(perturbations.values, self.is_kept)))


@register("known centre")
@dataclass(frozen=True)
class KnownCentre:
    values: Mapping[str, Array]


class Centre(Protocol):
    @property
    def values(self) -> Mapping[str, Array]:
        """Each block's value at the posterior's mode, by its stem. It may be computed on first use."""


@register("draws")
@dataclass(frozen=True, eq=False)
class Draws:
    """Every array leads with (chain, draw)."""

    method: str
    # One array for each of the model's blocks of parameters.
    values: Sequence[Array]
    # The learned scales, and the random variables of custom priors, by name.
    variables: Mapping[str, Array]
    statistics: Mapping[str, Array] = field(default_factory=dict)
    figures: Mapping[str, float] = field(default_factory=dict)
    problems: Sequence[str] = ()
    curvature: Curvature | None = None
    # For a linearised posterior: each block's value at each chain's mode, leading with (chain,).
    anchors: Sequence[Array] | None = None
    # Terms that were fitted along with these, and then left out. The rest is not a posterior of the training data.
    omitted: tuple[str, ...] = ()
    # What is worth knowing of how they were made, though it is no fault.
    notes: Sequence[str] = ()
    # What orders the items that the draws cannot, within their Monte Carlo error.
    centre: Centre | None = None
    # False if the draws' variance is unreliable. Tables then have NaN in place of intervals.
    has_intervals: bool = True

    @classmethod
    def from_blocks(cls, method: str, blocks: Sequence[PriorDraws]) -> Self:
        variables = {name: values for block in blocks for name, values in block.variables.items()}
        return cls(method, [block.values for block in blocks], variables)

    @property
    def shape(self) -> tuple[int, int]:
        return self.values[0].shape[0], self.values[0].shape[1]

    @property
    def count(self) -> int:
        return self.shape[0] * self.shape[1]

    @property
    def plug_in(self) -> bool:
        return self.method in PLUG_IN

    @property
    def exact(self) -> bool:
        """Whether these come from the posterior itself, and not from an approximation to it."""
        return self.method in EXACT

    @property
    def estimate(self) -> str:
        if self.plug_in:
            return "plug-in"
        return "prior" if self.method == "prior" else "posterior"

    def with_known_centre(self) -> Self:
        """Return the draws with nothing left to compute from the training data for their centre."""
        return self if self.centre is None else replace(self, centre=KnownCentre(self.centre.values))

    def pick(self, values: Array, draw_indices: Array) -> Array:
        """Take numbered draws from an array that leads with (chain, draw)."""
        return values[np.divmod(draw_indices, self.shape[1])]

    @property
    def effective_count(self) -> float:
        """How many independent draws these are worth. A point estimate has no Monte Carlo error."""
        return np.inf if self.plug_in else float(np.fmin(self.figures.get("ess_bulk", np.nan), self.count))


def flatten(tables: Sequence[Table]) -> tuple[list[str], Array]:
    """Return a label for every reported number, and the numbers along a last axis."""
    labels, columns = [], []
    for table in tables:
        cells = [", ".join(map(str, cell)) for cell in itertools.product(*table.coords.values())]
        labels += [f"{table.name}[{cell}]" if table.coords else table.name for cell in cells]
        columns.append(table.values.reshape(*table.values.shape[: table.values.ndim - len(table.coords)], len(cells)))
    return labels, np.concatenate(columns, axis=-1) if columns else np.zeros((0, 0, 0))
