"""Whether a sampler's draws can be trusted. nutpie does not check."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from bayesdyad._typing import Array
from bayesdyad.inference.convergence import compute_ess_and_r_hat

# The thresholds of Vehtari et al. (2021).
MAX_R_HAT = 1.01
# Past this, the chains do not describe one distribution.
GROSS_R_HAT = 1.1
MIN_ESS_PER_CHAIN = 100
# Of more quantities than this, only those that a cheap statistic finds worst get the full check.
_MAX_CHECKED_COUNT = 200


def compute_min_ess(chains: int) -> int:
    return MIN_ESS_PER_CHAIN * min(chains, 4)


def _select_worst_mixing(draws: Array) -> Array:
    """Pick the quantities whose means vary most between stretches of the chains."""
    if draws.shape[-1] <= _MAX_CHECKED_COUNT or draws.shape[1] < 8:
        return np.arange(min(draws.shape[-1], _MAX_CHECKED_COUNT))
    means = np.concatenate([part.mean(axis=1) for part in np.array_split(draws, 4, axis=1)])
    return np.argsort(-means.var(axis=0) / (draws.var(axis=(0, 1)) + 1e-300))[:_MAX_CHECKED_COUNT]


@dataclass(frozen=True)
class Convergence:
    """The worst diagnostics over the checked quantities, and the resulting warnings."""

    figures: Mapping[str, float]
    problems: Sequence[str]


def check_sampler(draws: Array, labels: Sequence[str], statistics: Mapping[str, Array]) -> Convergence:
    checked = _select_worst_mixing(draws)
    table = compute_ess_and_r_hat(draws[..., checked]).set_axis([labels[position] for position in checked]).dropna()
    divergences = int(statistics["diverging"].sum())
    saturated = np.mean(statistics.get("reached_max_treedepth", 0.0))
    figures = {name: float(table[name].min()) for name in ("ess_bulk", "ess_tail")}
    figures |= {"r_hat": float(table["r_hat"].max()), "divergences": divergences}
    problems = []
    if table.empty:
        problems.append("The chains are too short or too still to check. Raise draws=.")
    if figures["r_hat"] > MAX_R_HAT:
        problems.append(
            f"R-hat is {figures['r_hat']:.3f} for {table['r_hat'].idxmax()}, above {MAX_R_HAT}: the chains disagree. "
            "Raise draws= and tune=; if it stays high, simplify the model or fix its scale=."
        )
    ess, needed = table[["ess_bulk", "ess_tail"]].min(axis=1), compute_min_ess(len(draws))
    if ess.min() < needed:
        problems.append(
            f"The effective sample size (ESS) is {ess.min():.0f} for {ess.idxmin()}, below {needed}, so intervals are "
            "noisy. Raise draws=."
        )
    if divergences:
        problems.append(
            f"{divergences} of {statistics['diverging'].size} transitions diverged, which can bias the results. "
            "Raise target_accept= to 0.95 or more, or use a tighter prior (scale=)."
        )
    # Short trajectories cost efficiency and bias nothing, so they are only a clue to another problem.
    if problems and saturated > 0.05:
        problems.append(
            f"{saturated:.0%} of the trajectories reached their maximum length. Raise tune=, or use a tighter prior."
        )
    return Convergence(figures, problems)
