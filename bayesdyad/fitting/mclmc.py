"""The method "mclmc": an ensemble of short chains, for a posterior with many modes (Sommer et al. 2025).

The chains stay in different modes, so R-hat is not the criterion. Chains are added until the Monte Carlo error of the
predicted probabilities, measured between chains, is small.
"""

import math
import threading
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from bayesdyad._threads import map_in_parallel
from bayesdyad._typing import Array
from bayesdyad.data import Rankings
from bayesdyad.data.comparison_graph import is_informative
from bayesdyad.fitting.memory import limit_draw_count
from bayesdyad.fitting.modes import build_draws
from bayesdyad.fitting.multistart import find_modes
from bayesdyad.fitting.preconditioning import whiten_by_prior
from bayesdyad.fitting.sampler_output import select_evenly
from bayesdyad.fitting.sampling import list_python_notes
from bayesdyad.fitting.scale_search import LARGE_ENTRY_COUNT
from bayesdyad.fitting.settings import Settings
from bayesdyad.inference.mclmc import ChainResult, Schedule, sample_chain
from bayesdyad.inference.objective import LogDensity
from bayesdyad.model import native
from bayesdyad.model.density import Density
from bayesdyad.model.specification import Specification
from bayesdyad.posterior.draws import Draws
from bayesdyad.posterior.term_posterior import TermPosterior

# Sampling steps in a chain; the warm-up has as many. More chains improve predictions more than longer ones do.
_STEPS_PER_DRAW = 5
_MIN_STEPS = 500
_MAX_STEPS = 2500
# Work is counted in entries, at about 40 ns each. It is not measured, so that a seed gives the same draws everywhere.
_PARAMETER_WORK = 0.5
_FEATURE_WORK = 0.15
_PYTHON_CALL_WORK = 5000
_WORK_BUDGET = 1e9
_CHUNK_WORK = 4e6
# Chains are shortened until the budget allows this many.
_BUDGETED_CHAINS = 8
_MAX_CHAINS = 32
# Of L-BFGS, for a chain that starts at a mode.
_START_ITERATIONS = 300
# For the Monte Carlo standard error of a pairwise probability: where chains are no longer added, and where it warns.
_TARGET_ERROR = 0.0075
_MAX_ERROR = 0.03
_MAX_REJECTION_RATE = 0.2
# The error is measured on about this many entries, and this many draws of each chain.
_CHECKED_ENTRIES = 600
_CHECKED_DRAWS = 100


class _Error(NamedTuple):
    standard_error: float
    effective_sample_size: float


def _estimate_step_work(density: Density, *, is_compiled: bool) -> float:
    data = density.data
    features = density.specification.inputs.features
    row_counts = {"context": len(data.contexts), "item": len(data.items), "dyad": len(data.links)}
    feature_count = sum(row_counts[side] * len(names) for side, names in features.items())
    work = len(data.links) + _PARAMETER_WORK * density.size + _FEATURE_WORK * feature_count
    return work if is_compiled else work + _PYTHON_CALL_WORK


def _plan_schedule(step_work: float, settings: Settings) -> Schedule:
    affordable_steps = int(_WORK_BUDGET / (2 * _BUDGETED_CHAINS * step_work))
    step_count = max(min(_STEPS_PER_DRAW * settings.draws, _MAX_STEPS, affordable_steps), _MIN_STEPS)
    chunk_size = math.ceil(_CHUNK_WORK / step_work)
    return Schedule(settings.tune or step_count, max(step_count, settings.draws), settings.draws, chunk_size)


def _thin(values: Array, count: int) -> Array:
    return values[select_evenly(len(values), count)]


class Ensemble:
    """Independent chains, thinned as more are added so that the total number of draws does not grow."""

    def __init__(self, density: Density, settings: Settings) -> None:
        self.density = density
        self.max_draw_count, self.memory_notes = limit_draw_count(density.specification, settings)
        self.settings = settings
        self.whitened = whiten_by_prior(density)
        step_work = _estimate_step_work(density, is_compiled=self.unsupported_reason is None)
        self.schedule = _plan_schedule(step_work, settings)
        self.chain_steps = self.schedule.warm_up_steps + self.schedule.sampling_steps
        self.max_chains = min(int(_WORK_BUDGET / (self.chain_steps * step_work)), _MAX_CHAINS)
        self.chains: list[ChainResult] = []

    @cached_property
    def unsupported_reason(self) -> str | None:
        return native.find_unsupported_reason(
            self.density.specification, self.density.parameters, self.density.likelihood
        )

    @cached_property
    def target(self) -> LogDensity:
        return self.whitened if self.unsupported_reason else native.compile_density(self.density, self.whitened)

    def _find_starts(self, count: int) -> Array:
        """On large data a short warm-up does not reach the posterior from the prior, so each chain starts at a mode."""
        if len(self.density.data.links) <= LARGE_ENTRY_COUNT:
            return self.settings.rng.uniform(-1, 1, (count, self.whitened.size))
        optimizer_settings = replace(self.settings, ensemble=True, max_iterations=_START_ITERATIONS)
        modes, log_scales = find_modes(self.density, optimizer_settings, count)
        priors = self.density.parameters.normal_priors()
        precision = priors.precision(log_scales)
        offsets = np.array([mode.point for mode in modes]) - self.density.parameters.start()
        scale_offsets = np.tile((log_scales - priors.typical) / priors.spread, (count, 1))
        return np.hstack([offsets * np.sqrt(np.where(precision > 0, precision, 1.0)), scale_offsets])

    def extend_to(self, chain_count: int) -> None:
        settings = self.settings
        starts = self._find_starts(chain_count - len(self.chains))
        draw_count = math.ceil(self.max_draw_count * min(settings.chains / chain_count, 1))
        schedule = self.schedule._replace(draw_count=draw_count)
        self.chains = [
            chain._replace(points=_thin(chain.points, draw_count), log_densities=_thin(chain.log_densities, draw_count))
            for chain in self.chains
        ]
        completed_steps = len(self.chains) * self.chain_steps
        lock = threading.Lock()

        def report_steps(step_count: int) -> None:
            nonlocal completed_steps
            with lock:
                completed_steps += step_count
                progress(f"{completed_steps / (chain_count * self.chain_steps):.0%} of {chain_count} chains")

        with settings.progress("Sampling") as progress:
            self.chains += self.sample_chains(starts, schedule, report_steps)

    def sample_chains(
        self, starts: Array, schedule: Schedule, report_steps: Callable[[int], None]
    ) -> list[ChainResult]:
        target = self.target

        def run_chain(task: tuple[Array, np.random.Generator]) -> ChainResult:
            return sample_chain(target, task[0], schedule, task[1], report_steps)

        tasks = zip(starts, self.settings.rng.spawn(len(starts)), strict=True)
        # Threads that call Python would only contend for the GIL.
        return map_in_parallel(run_chain, tasks, self.settings.cores or (1 if self.unsupported_reason else None))

    def to_draws(self, points: Array) -> Draws:
        return build_draws("mclmc", self.density.parameters, *self.whitened.unwhiten(points))

    def collect_draws(self, draw_count: int) -> Draws:
        return self.to_draws(np.array([_thin(chain.points, draw_count) for chain in self.chains]))

    @property
    def draw_count(self) -> int:
        return len(self.chains[0].points)

    def measure_error(self, checked: Rankings) -> _Error:
        """Compare the chains' probabilities that an entry beats the next in its ranking, by the root mean square."""
        if len(self.chains) < 2:
            return _Error(np.nan, np.nan)
        draws = self.collect_draws(min(self.draw_count, _CHECKED_DRAWS))
        posterior = TermPosterior(self.density.specification, draws, predictive=False)
        utility = posterior.utilities(checked, np.arange(draws.count))
        margins = np.delete(np.diff(utility, axis=1), checked.offsets[1:-1] - 1, axis=1)
        probabilities = expit(margins).reshape(*draws.shape, -1)
        squared_error = probabilities.mean(axis=1).var(axis=0, ddof=1).mean() / len(self.chains)
        return _Error(math.sqrt(squared_error), probabilities.var(axis=(0, 1)).mean() / (squared_error or np.nan))


def _list_problems(error: _Error, rejection_rate: float) -> list[str]:
    problems = []
    if error.standard_error > _MAX_ERROR:
        problems.append(
            f"The Monte Carlo standard error of the predicted probabilities is {error.standard_error:.3f}, above "
            f"{_MAX_ERROR}: the chains disagree. Raise chains=."
        )
    if rejection_rate > _MAX_REJECTION_RATE:
        problems.append(
            f"{rejection_rate:.0%} of the steps were rejected for their energy error, so the chains barely move. Raise "
            "tune=, or use a tighter prior (scale=)."
        )
    return problems


def fit_mclmc(specification: Specification, data: Rankings, settings: Settings) -> TermPosterior:
    return sample_ensemble(Ensemble(Density(specification, data), settings), data)


def sample_ensemble(ensemble: Ensemble, data: Rankings) -> TermPosterior:
    settings = ensemble.settings
    informative = np.flatnonzero(is_informative(data))
    checked_count = math.ceil(_CHECKED_ENTRIES * len(data) / len(data.links))
    checked = data[_thin(informative, min(checked_count, len(informative)))]

    chain_count = settings.restarts or settings.chains
    while chain_count > len(ensemble.chains):
        ensemble.extend_to(chain_count)
        error = ensemble.measure_error(checked)
        if error.standard_error > _TARGET_ERROR:
            chain_count = min(2 * chain_count, ensemble.max_chains)

    chains = ensemble.chains
    draws = ensemble.collect_draws(ensemble.draw_count)
    rejection_rate = float(np.mean([chain.rejection_rate for chain in chains]))
    error_text = f"about {error.standard_error:.2g}" if len(chains) > 1 else "unknown, as it needs two chains"
    note = (
        f"MCLMC is approximate: {len(chains)} chain(s) of {ensemble.chain_steps:,} steps, with no Metropolis test. The "
        f"Monte Carlo standard error of a pairwise probability is {error_text}."
    )
    draws = replace(
        draws,
        statistics={
            "lp": np.array([chain.log_densities for chain in chains]),
            "step_size": np.array([np.full(ensemble.draw_count, chain.step_size) for chain in chains]),
        },
        figures={
            "prediction_mcse": error.standard_error,
            "ess_bulk": error.effective_sample_size,
            "rejection_rate": rejection_rate,
        },
        problems=_list_problems(error, rejection_rate),
        notes=[note, *list_python_notes(ensemble.unsupported_reason), *ensemble.memory_notes],
    )
    return TermPosterior(ensemble.density.specification, draws)
