"""In words: whether a fit can be trusted, and what to try if not."""

from dataclasses import dataclass

import numpy as np

from bayesdyad.data import Rankings
from bayesdyad.data.frames import html_table
from bayesdyad.posterior.base import Posterior
from bayesdyad.posterior.draws import Draws
from bayesdyad.priors.blocks import ITEM

_MIN_ENERGY_FRACTION = 0.3
_GOOD_K = 0.7


@dataclass(frozen=True, repr=False)
class Diagnosis:
    """What `Fit.diagnose` finds.

    Attributes
    ----------
    problems : tuple of str
        Faults of the computation, each with what to try. `ok` says that there are none.
    notes : tuple of str
        Limits of the method or of the data, which more computation would not remove.
    """

    problems: tuple[str, ...]
    notes: tuple[str, ...]

    @property
    def ok(self) -> bool:
        """Whether there are no problems."""
        return not self.problems

    def _rows(self) -> dict[str, str]:
        kinds = (("Problem", self.problems), ("Note", self.notes))
        return {f"{kind} {number}": text for kind, texts in kinds for number, text in enumerate(texts, start=1)}

    @property
    def _verdict(self) -> str:
        return "No problem found in the computation." if self.ok else "Do not rely on this fit yet."

    def __repr__(self) -> str:
        return "\n".join([self._verdict, *(f"{name}: {text}" for name, text in self._rows().items())])

    def _repr_html_(self) -> str:
        return html_table(self._verdict, self._rows())


def figures(draws: Draws) -> dict[str, float]:
    """Return the method's diagnostics, with those that are computed lazily."""
    diagnostics = dict(draws.figures)
    curvature = draws.curvature if draws.method == "laplace" and "pareto_k" not in diagnostics else None
    if curvature is not None and curvature.pareto_k is not None:
        diagnostics["pareto_k"] = curvature.pareto_k
    if draws.method in ("nuts", "hmc") and draws.shape[1] > 2:
        energy = np.ascontiguousarray(draws.statistics["energy"])  # Sums round differently in other layouts.
        diagnostics["bfmi"] = float((np.mean(np.diff(energy) ** 2, axis=1) / energy.var(axis=1)).min())
    return diagnostics


def diagnose(posterior: Posterior, data: Rankings) -> Diagnosis:
    draws = posterior.draws
    diagnostics = figures(draws)
    problems = list(draws.problems)
    notes = list(draws.notes)
    if diagnostics.get("bfmi", 1.0) < _MIN_ENERGY_FRACTION:
        problems.append(
            f"The energy fraction (BFMI) is {diagnostics['bfmi']:.2f}, below {_MIN_ENERGY_FRACTION}, so the tails are "
            "poorly explored. Fix the prior's scale=, or raise tune= and draws=."
        )
    # In many dimensions Pareto k is high even where every interval is right, so a measured error takes its place.
    is_measured = "approximation_error" in diagnostics
    if not is_measured and not diagnostics.get("pareto_k", 0.0) <= _GOOD_K:
        problems.append(
            f"Importance sampling cannot vouch for the Laplace approximation (Pareto k {diagnostics['pareto_k']:.2f}, "
            f'above {_GOOD_K}): the posterior is skewed, or has too many parameters to tell. Use method="nuts".'
        )
    if draws.plug_in:
        notes.append('A point estimate leaves out the uncertainty in the parameters. For intervals, use method="nuts".')
    if draws.method == "laplace" and not is_measured and "pareto_k" not in diagnostics:
        notes.append("This Laplace approximation has no importance-sampling check. Judge it on held-out rankings.")
    if draws.method == "approximate":
        notes.append(
            "The draws come with no sampler's statistics, so they are taken for an approximation and are not checked. "
            "A variational one is often too narrow: compare it with pm.sample."
        )
    notes += posterior.notes()
    if ITEM in posterior.inputs.id_kinds:
        notes += data.describe().item_problems()
    return Diagnosis(tuple(problems), tuple(notes))
