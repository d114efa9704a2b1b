"""Bayesian D-efficient choice tasks by coordinate exchange (Meyer & Nachtsheim 1995), which lists no full factorial.

A design holds a level's number for each (task, option, attribute).
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy.special import softmax

from bayesdyad._interrupts import stop_if_interrupted
from bayesdyad._typing import Array
from bayesdyad.data.source import as_names
from bayesdyad.errors import ModelError
from bayesdyad.survey.design_priors import Attribute, require_known

_PAIRS_OF_DRAWS = 24
# Keeps the information invertible while a version has fewer tasks than parameters.
_RIDGE = 0.01
_MAX_PASSES = 8
_CONVERGENCE_TOLERANCE = 1e-3
# Random starts, shared among the versions.
_START_COUNT = 4
_MAX_ATTEMPTS = 2000


class Rules:
    """What may be shown: no prohibited profile, and no option that another of its task equals or beats throughout."""

    def __init__(self, attributes: Sequence[Attribute], prohibited: Sequence[Mapping[str, Any]]) -> None:
        if isinstance(prohibited, Mapping) or not all(isinstance(rule, Mapping) and rule for rule in prohibited):
            raise ModelError('prohibited= must be a list of combinations, such as [{"brand": "A", "price": [1, 2]}].')
        self._attributes = attributes
        self._prohibited = [self._build_masks(rule) for rule in prohibited]
        # By (level, level). With a single attribute, every task would have a best option.
        self._at_least = [
            np.eye(len(attribute.levels), dtype=bool)
            | ((attribute.means[:, None] > attribute.means) & (len(attributes) > 1))
            for attribute in attributes
        ]

    def _build_masks(self, rule: Mapping[str, Any]) -> dict[int, Array]:
        names = [attribute.name for attribute in self._attributes]
        require_known(rule, names, "prohibited=")
        masks = {}
        for name, levels in rule.items():
            known = self._attributes[names.index(name)].levels
            require_known(as_names(levels), known.tolist(), f"prohibited= for {name!r}")
            masks[names.index(name)] = known.isin(as_names(levels))
        return masks

    def allow(self, tasks: Array) -> Array:
        is_allowed = np.ones(len(tasks), bool)
        for masks in self._prohibited:
            is_allowed &= ~np.all([mask[tasks[..., column]] for column, mask in masks.items()], axis=0).any(axis=1)
        columns = zip(self._at_least, np.moveaxis(tasks, -1, 0), strict=True)
        dominates = np.all([table[levels[:, :, None], levels[:, None, :]] for table, levels in columns], axis=0)
        return is_allowed & (dominates.sum(axis=(1, 2)) == tasks.shape[1])

    def random_task(self, size: int, rng: np.random.Generator) -> Array:
        """Add one option at a time, and start again at a dead end."""
        counts = [len(attribute.levels) for attribute in self._attributes]
        task = np.zeros((0, len(counts)), np.int64)
        for _ in range(_MAX_ATTEMPTS):
            options = rng.integers(counts, size=(100, 1, len(counts)))
            longer = np.concatenate([np.broadcast_to(task, (len(options), *task.shape)), options], axis=1)
            allowed = longer[self.allow(longer)]
            task = allowed[0] if len(allowed) else task[:0]
            if len(task) == size:
                return task
        raise ModelError(
            f"No task of {size} options was found in which none is prohibited, repeated or dominated. Lower size=, or "
            "prohibit less."
        )


class Criterion:
    """The mean, over draws of the part-worths, of the log determinant of the information in first choices."""

    def __init__(self, attributes: Sequence[Attribute], rng: np.random.Generator) -> None:
        self._codings = [attribute.coding for attribute in attributes]
        self.level_counts = [len(attribute.levels) for attribute in attributes]
        draws = []
        for attribute in attributes:
            noise = rng.standard_normal((_PAIRS_OF_DRAWS, len(attribute.levels))) * attribute.sds
            draws.append((attribute.means + np.vstack([noise, -noise])) @ attribute.coding)
        self._draws = np.hstack(draws)
        self.size = self._draws.shape[1]

    def roots(self, tasks: Array) -> Array:
        """Return R by (task, draw, option, parameter), such that a task's information is RᵀR."""
        rows = np.concatenate([coding[tasks[..., column]] for column, coding in enumerate(self._codings)], axis=-1)
        probabilities = softmax(self._draws @ rows.swapaxes(1, 2), axis=-1)
        return np.sqrt(probabilities)[..., None] * (rows[:, None] - (probabilities @ rows)[:, :, None])

    def information(self, tasks: Array) -> Array:
        roots = self.roots(tasks).swapaxes(0, 1).reshape(len(self._draws), -1, self.size)
        return roots.swapaxes(1, 2) @ roots

    def d_error(self, information: Array) -> float:
        with np.errstate(over="ignore"):
            return float(np.exp(-np.linalg.slogdet(information)[1].mean() / self.size))


def _optimize_task(task: Array, rest: Array, criterion: Criterion, rules: Rules) -> Array:
    inverse = np.linalg.inv(rest)
    for option, column in np.ndindex(task.shape):
        candidates = np.repeat(task[None], criterion.level_counts[column], axis=0)
        candidates[:, option, column] = np.arange(len(candidates))
        candidates = candidates[rules.allow(candidates)]
        roots = criterion.roots(candidates)
        gains = np.linalg.slogdet(np.eye(len(task)) + roots @ inverse @ roots.swapaxes(-1, -2))[1]
        task = candidates[gains.mean(axis=1).argmax()]
    return task


def _optimize_tasks(tasks: Array, earlier: Array, criterion: Criterion, rules: Rules) -> tuple[float, Array]:
    total = earlier + criterion.information(tasks) + _RIDGE * np.eye(criterion.size)
    error = criterion.d_error(total)
    for _ in range(_MAX_PASSES):
        for task in tasks:
            stop_if_interrupted()
            total -= criterion.information(task[None])
            task[:] = _optimize_task(task, total, criterion, rules)
            total += criterion.information(task[None])
        before, error = error, criterion.d_error(total)
        if error > (1 - _CONVERGENCE_TOLERANCE) * before:
            break
    return error, tasks


def build_efficient_design(
    criterion: Criterion, rules: Rules, size: int, tasks: int, versions: int, rng: np.random.Generator
) -> Array:
    """Return the tasks of one version after another. Each is efficient together with the mean of those before it."""
    designs = []
    total = np.zeros((criterion.size, criterion.size))
    for version in range(versions):
        starts = (
            np.array([rules.random_task(size, rng) for _ in range(tasks)]) for _ in range(-(-_START_COUNT // versions))
        )
        results = (_optimize_tasks(start, total / max(version, 1), criterion, rules) for start in starts)
        designs.append(min(results, key=lambda result: result[0])[1])
        total = total + criterion.information(designs[-1])
    return np.vstack(designs)
