"""The method "nuts": the sampler's settings for a preconditioned target, and the checks of its draws."""

import math
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from bayesdyad import limits
from bayesdyad._threads import count_available_cores
from bayesdyad._typing import Array
from bayesdyad.data import Rankings
from bayesdyad.fitting import memory
from bayesdyad.fitting.hmc import sample_hmc
from bayesdyad.fitting.preconditioning import build_target
from bayesdyad.fitting.reruns import sample_until_converged
from bayesdyad.fitting.sampler_output import add_diagnostics, select_evenly
from bayesdyad.fitting.sampler_target import DrawBuilder, Target
from bayesdyad.fitting.settings import Settings
from bayesdyad.inference import nuts
from bayesdyad.model.specification import Specification
from bayesdyad.posterior.draws import Draws
from bayesdyad.posterior.term_posterior import TermPosterior
from bayesdyad.priors import Table

# Below this many entries a gradient called through Python is mostly Python, which threads cannot share.
_THREADED_ENTRIES = 100_000
_CHECKED_ENTRIES = 200
# Warm-up only has to find a step size where the whitening is dense, and otherwise a mass matrix too.
_STEP_SIZE_WARM_UP = 100
_SHORT_WARM_UP = 300
_MIDDLE_WARM_UP = 500
_LONG_WARM_UP = 1000
# Below this non-normality, one leapfrog step gives a nearly independent draw.
_MAX_SINGLE_STEP_NON_NORMALITY = 0.15
# A network's utilities decorrelate long before its weights make a U-turn.
_NETWORK_DEPTH = 9
# Chains start this many posterior standard deviations apart, so that R-hat means something.
_OVERDISPERSION = 1.5
# Where the trace would not fit in memory, this many chains run at a time. nutpie copies their trace once.
_CHAIN_BATCH = 2
_TRACE_COPIES = 2


def choose_sampling(target: Target, settings: Settings) -> nuts.Sampling:
    max_depth = nuts.MAX_DEPTH
    if target.is_near_gaussian and target.shared_size is not None:
        # Long steps give almost twice the effective draws a second that an acceptance rate of 0.8 does.
        tune, target_accept = _STEP_SIZE_WARM_UP, 0.7
    elif target.is_near_gaussian:
        tune, target_accept = _STEP_SIZE_WARM_UP if target.is_dense else _MIDDLE_WARM_UP, 0.8
        is_normal = nuts.measure_non_normality(target.compiled or target.density) < _MAX_SINGLE_STEP_NON_NORMALITY
        max_depth = 1 if is_normal and settings.target_accept is None else max_depth
    else:
        tune, target_accept = _SHORT_WARM_UP if target.is_dense else _LONG_WARM_UP, 0.9
    is_threaded = target.compiled is not None or target.gradient_cost >= _THREADED_ENTRIES
    return nuts.Sampling(
        draws=settings.draws,
        tune=settings.tune or tune,
        chains=settings.chains,
        cores=settings.cores or (min(settings.chains, count_available_cores()) if is_threaded else 1),
        target_accept=settings.target_accept or target_accept,
        low_rank=not target.is_whitened,
        nearly_normal=target.is_near_gaussian,
        max_depth=max_depth,
        progressbar=settings.progressbar,
    )


def sample_points(target: Target, sampling: nuts.Sampling, rng: np.random.Generator) -> tuple[Array, dict[str, Array]]:
    size = target.density.size

    def draw_start(chain_rng: np.random.Generator) -> Array:
        if not target.is_whitened:
            return chain_rng.uniform(-1, 1, size)
        return chain_rng.normal(0, _OVERDISPERSION if target.shared_size is None else 1, size)

    return nuts.sample(target.density, target.compiled, draw_start, sampling, rng)


def thin_draws(draws: Draws, kept_count: int) -> Draws:
    """Keep evenly spaced draws of each chain, and the diagnostics of them all."""
    if kept_count >= draws.shape[1]:
        return draws
    indices = select_evenly(draws.shape[1], kept_count)
    return replace(
        draws,
        values=[values[:, indices] for values in draws.values],
        variables={name: values[:, indices] for name, values in draws.variables.items()},
        statistics={name: values[:, indices] for name, values in draws.statistics.items()},
    )


def _diagnose_shared(specification: Specification, draws: Draws) -> Draws:
    return diagnose_posterior(TermPosterior(specification, draws), None)


def _sample_in_batches(
    specification: Specification,
    target: Target,
    to_draws: DrawBuilder,
    sampling: nuts.Sampling,
    kept_count: int,
    rng: np.random.Generator,
) -> Draws:
    """Keep the groups' slopes at evenly spaced draws, and check the shared coordinates at every draw."""
    max_count = limits.RESULT_BYTES // (8 * target.density.size * _CHAIN_BATCH * _TRACE_COPIES)
    sampling = replace(sampling, draws=min(sampling.draws, max(max_count, kept_count)))
    indices = select_evenly(sampling.draws, kept_count)
    shared, kept, statistics = [], [], []
    for chains in np.array_split(np.arange(sampling.chains), math.ceil(sampling.chains / _CHAIN_BATCH)):
        points, batch_statistics = sample_points(target, replace(sampling, chains=len(chains)), rng)
        shared.append(points[..., : target.shared_size].copy())
        kept.append(points[:, indices])
        statistics.append(batch_statistics)
        del points
    joined = {name: np.concatenate([batch[name] for batch in statistics]) for name in statistics[0]}
    whole = _diagnose_shared(specification, replace(to_draws(np.concatenate(shared)), statistics=joined))
    draws = to_draws(np.concatenate(kept))
    return replace(thin_draws(whole, kept_count), values=draws.values, variables=draws.variables)


def fit_nuts(
    specification: Specification, data: Rankings, settings: Settings, kept_count: int | None = None
) -> TermPosterior:
    """`kept_count` thins each chain after the checks."""
    max_count, notes = memory.limit_draw_count(specification, settings)
    kept_count = min(kept_count or max_count, max_count)
    target, to_draws = build_target(specification, data, settings)
    sampling = choose_sampling(target, settings)
    if specification.can_memorise:
        # A network's stiff directions turn as its weights move, so a low-rank metric doubles a step's cost for nothing.
        sampling = replace(sampling, tune=settings.tune or _MIDDLE_WARM_UP, low_rank=False, max_depth=_NETWORK_DEPTH)

    def run(current: nuts.Sampling) -> Draws:
        if max_count < settings.draws and target.shared_size is not None:
            return _sample_in_batches(specification, target, to_draws, current, kept_count, settings.rng)
        memory.require_draws(target.density.size, current.chains, current.draws)
        points, statistics = sample_points(target, current, settings.rng)
        posterior = TermPosterior(specification, replace(to_draws(points), statistics=statistics))
        return diagnose_posterior(posterior, data)

    effect_count = 0 if target.shared_size is None else target.density.size - target.shared_size
    draws = None
    if target.is_near_gaussian and effect_count > limits.NUTS_EFFECTS:
        diagnose = partial(_diagnose_shared, specification)
        draws = sample_hmc(target, to_draws, diagnose, replace(settings, cores=sampling.cores), kept_count)
    # Divergences show that the posterior is not nearly normal, and then one trajectory length does not suit it.
    if draws is None or (draws.figures["divergences"] and settings.is_default_sampling):
        draws = thin_draws(sample_until_converged(run, sampling, settings, target), kept_count)
    return TermPosterior(
        specification, replace(draws, notes=[*list_python_notes(target.unsupported_reason), *draws.notes, *notes])
    )


def list_python_notes(unsupported_reason: str | None) -> list[str]:
    return (
        []
        if unsupported_reason is None
        else [f"Sampling ran through Python, which is slower, as {unsupported_reason}."]
    )


def diagnose_posterior(posterior: TermPosterior, data: Rankings | None) -> Draws:
    """Return the draws with their convergence diagnostics, which cover the utilities only if `data` is given."""
    return add_diagnostics(
        posterior.draws, list_identified_quantities(posterior.as_fitted(), data), posterior.draws.statistics
    )


def list_identified_quantities(posterior: TermPosterior, data: Rankings | None) -> list[Table]:
    """Return the quantities for R-hat and ESS. Utilities replace weights that can permute or change sign."""
    components = posterior.specification.components
    linear = [block for component in components if component.is_linear for block in component.blocks]
    names = {name for block in (*linear, *posterior.family.blocks) for name in block.prior.scale_names(block)}
    tables = posterior.tables() + [table for table in posterior.scales() if table.name in names]
    tables += posterior.population_tables()
    if data is None or all(component.is_reported for component in components):
        return tables
    count = min(len(data), 1 + _CHECKED_ENTRIES * len(data) // len(data.links))
    sets = data[np.arange(count) * len(data) // count]
    sizes = np.diff(sets.offsets)
    values = posterior.utilities(sets, posterior.evenly_spaced(None))
    values -= np.repeat(np.add.reduceat(values, sets.offsets[:-1], axis=1) / sizes, sizes, axis=1)
    pairs = zip(sets.contexts[sets.context_codes], sets.items[sets.item_codes], strict=True)
    dyads = pd.Index([f"{context}, {item}" for context, item in pairs])
    return [*tables, Table("utility", {"dyad": dyads}, values.reshape(*posterior.draws.shape, -1))]
