"""The sampler for very many random effects, whose chains are extended until they pass their checks.

Every transition's shared coordinates are checked, and only evenly spaced draws of the groups' effects are stored.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from bayesdyad import limits
from bayesdyad._threads import map_in_parallel
from bayesdyad._typing import Array
from bayesdyad.fitting import memory
from bayesdyad.fitting.sampler_output import select_evenly
from bayesdyad.fitting.sampler_target import DrawBuilder, Target
from bayesdyad.fitting.settings import Settings
from bayesdyad.inference.hmc import Chain
from bayesdyad.posterior.draws import Draws

_WARM_UP_LENGTH = 40
_TARGET_ACCEPT = 0.8
_GROWTH_FACTOR = 1.25
# As multiples of draws=. The first applies only to a fit that is thinned anyway.
_MIN_LENGTH_FACTOR = 0.5
_MAX_LENGTH_FACTOR = 4
# The shared coordinates are held as rows, as one array and as values.
_TRACE_COPIES = 3


class _Trace:
    def __init__(self, chain: Chain, shared_size: int) -> None:
        self.chain = chain
        self._shared_size = shared_size
        self.shared_points: list[Array] = []
        self.statistics: list[dict[str, float]] = []
        # By transition.
        self.kept_points: dict[int, Array] = {}

    def extend_to(self, length: int, kept_count: int, report: Callable[[], None]) -> None:
        """Run the chain on, and thin the stored points so that `kept_count` of them span its whole length."""
        start = len(self.statistics)
        stored = list(self.kept_points.items())
        self.kept_points = dict(stored[index] for index in select_evenly(len(stored), kept_count * start // length))
        new_indices = set(start + select_evenly(length - start, kept_count - len(self.kept_points)))
        for index in range(start, length):
            self.statistics.append(self.chain.advance())
            self.shared_points.append(self.chain.point[: self._shared_size].copy())
            if index in new_indices:
                self.kept_points[index] = self.chain.point
            report()


def sample_hmc(
    target: Target, to_draws: DrawBuilder, diagnose: Callable[[Draws], Draws], settings: Settings, kept_count: int
) -> Draws:
    density = target.compiled or target.density
    shared_size = target.shared_size or density.size
    traces = [_Trace(Chain(density, rng), shared_size) for rng in settings.rng.spawn(settings.chains)]
    length = max_length = settings.draws
    if settings.is_default_sampling:
        length = max(kept_count, int(_MIN_LENGTH_FACTOR * length))
        max_for_memory = limits.RESULT_BYTES // (8 * _TRACE_COPIES * settings.chains * shared_size)
        max_length = max(min(_MAX_LENGTH_FACTOR * settings.draws, max_for_memory), length)
    memory.require_draws(shared_size, settings.chains, length)

    def warm_up(trace: _Trace) -> float:
        for iteration in range(settings.tune or _WARM_UP_LENGTH):
            trace.chain.adapt(iteration, settings.target_accept or _TARGET_ACCEPT)
            progress("warming up")
        return trace.chain.log_step_count

    def report() -> None:
        progress(f"{sum(len(trace.statistics) for trace in traces):,} of {length * len(traces):,} transitions")

    with settings.progress("Sampling") as progress:
        log_step_count = float(np.mean(map_in_parallel(warm_up, traces, settings.cores)))
        for trace in traces:
            trace.chain.log_step_count = log_step_count
        while True:
            extend = partial(_Trace.extend_to, length=length, kept_count=kept_count, report=report)
            map_in_parallel(extend, traces, settings.cores)
            statistics = {
                name: np.array([[row[name] for row in trace.statistics] for trace in traces])
                for name in traces[0].statistics[0]
            }
            shared = to_draws(np.array([trace.shared_points for trace in traces]))
            checked = diagnose(replace(shared, statistics=statistics))
            if not checked.problems or checked.figures["divergences"] or length == max_length:
                break
            length = min(math.ceil(_GROWTH_FACTOR * length), max_length)

    indices = list(traces[0].kept_points)
    points = np.array([list(trace.kept_points.values()) for trace in traces])
    traces.clear()
    note = f"There are more random effects than limits.NUTS_EFFECTS, so HMC made {length:,} transitions in each chain."
    return replace(
        to_draws(points),
        method="hmc",
        statistics={name: values[:, indices] for name, values in statistics.items()},
        figures=checked.figures,
        problems=checked.problems,
        notes=[note],
    )
