"""The likelihoods of `bayesdyad.kernels` in JAX, in log space, and differentiable to any order.

Each takes the family's parameters, such as `log_delta`, with a row for each ranking, and returns each ranking's
log-probability.
"""

import math
from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.nn import log_sigmoid, logsumexp
from jax.scipy.special import log_ndtr

from bayesdyad.distributions.jax_layout import LOG_ZERO, Ragged, find_group_starts
from bayesdyad.kernels.layout import BELOW, TIED, UNORDERED
from bayesdyad.kernels.likelihoods.thurstone import PAIR_SD

_LOG_CUTOFF = 36.0
# Nodes that locate the mass of an unordered group's integrand, and nodes that integrate it there.
_SEARCH_NODES, _NODES = 32, 160


def _flag_choices(ragged: Ragged, links: Array) -> Array:
    """Flag the entries at which a choice is made: not the last, nor those of an unordered group that closes."""
    return (links == BELOW) & (ragged.ahead(links, UNORDERED) != UNORDERED)


def strict(utility: Array, ragged: Ragged, links: Array, log_delta: Array) -> Array:
    return ragged.totals(jnp.where(_flag_choices(ragged, links), utility - ragged.log_sums_from_here(utility), 0.0))


def with_ties(utility: Array, ragged: Ragged, links: Array, log_delta: Array) -> Array:
    largest = log_delta.shape[1] - 1
    log_delta = ragged.for_each_entry(jnp.maximum(log_delta, LOG_ZERO)).T
    roots = utility / jnp.arange(1, largest + 1)[:, None]

    def raise_degree(lower: Array, row: Array) -> tuple[Array, Array]:
        """A subset of j entries is its first, and j − 1 of those below that."""
        polynomials = ragged.log_sums_from_here(jnp.maximum(roots + lower, LOG_ZERO))
        return ragged.ahead(polynomials, LOG_ZERO), polynomials[row]

    complete = lax.scan(raise_degree, jnp.zeros_like(roots), jnp.arange(largest))[1]
    log_normalisers = logsumexp(log_delta[1:] + complete, axis=0)
    firsts = find_group_starts(links == BELOW)
    sizes = jnp.zeros_like(firsts).at[firsts].add(1)[firsts]
    group_log_delta = jnp.where(sizes <= largest, log_delta[jnp.minimum(sizes, largest), ragged.entries], LOG_ZERO)
    chooses = _flag_choices(ragged, links)
    stages = jnp.where(chooses, group_log_delta - log_normalisers, 0.0) + jnp.where(
        chooses[firsts], utility / sizes, 0.0
    )
    logp = ragged.totals(stages)
    return jnp.where(logp < LOG_ZERO / 2, -jnp.inf, logp)


def _compute_log_integrand(log_odds: Array, firsts: Array, log_time: Array) -> Array:
    """As in `kernels.likelihoods.unordered`, with each group's time and result at its first entry."""
    log_rate = log_odds + log_time[firsts]
    log_finished = jnp.log(-jnp.expm1(-jnp.exp(jnp.clip(log_rate, -_LOG_CUTOFF, 4.0))))
    by_entry = jnp.where(log_rate < -_LOG_CUTOFF, log_rate, log_finished)
    return log_time - jnp.exp(log_time) + jax.ops.segment_sum(by_entry, firsts, len(firsts), indices_are_sorted=True)


def _compute_log_integrals(log_odds: Array, firsts: Array) -> Array:
    """Apply the trapezoid rule where each integrand matters. It is log-concave, so a coarse grid brackets that."""

    def evaluate_grid(odds: Array, low: Array, high: Array, nodes: int) -> Array:
        evaluate_at = jax.checkpoint(
            lambda fraction: _compute_log_integrand(odds, firsts, low + fraction * (high - low))
        )
        return lax.map(evaluate_at, jnp.linspace(0, 1, nodes))

    def narrow(_: Array, bounds: tuple[Array, Array]) -> tuple[Array, Array]:
        low, high = bounds
        log_values, step = (
            evaluate_grid(lax.stop_gradient(log_odds), low, high, _SEARCH_NODES),
            (high - low) / (_SEARCH_NODES - 1),
        )
        is_above_cutoff = log_values > log_values.max(axis=0) - _LOG_CUTOFF
        return low + step * (is_above_cutoff.argmax(axis=0) - 1), high - step * (
            is_above_cutoff[::-1].argmax(axis=0) - 1
        )

    initial_bounds = (jnp.full(len(firsts), bound) for bound in (-_LOG_CUTOFF, math.log(len(firsts) + 1) + 4))
    low, high = lax.fori_loop(0, 2, narrow, tuple(initial_bounds))
    return logsumexp(evaluate_grid(log_odds, low, high, _NODES), axis=0) + jnp.log((high - low) / (_NODES - 1))


def with_unordered(utility: Array, ragged: Ragged, links: Array, log_delta: Array) -> Array:
    opens = links == BELOW
    firsts = find_group_starts(opens)
    lasts = jnp.zeros_like(firsts).at[firsts].max(ragged.entries)[firsts]
    log_odds = utility - ragged.ahead(ragged.log_sums_from_here(utility), 0.0)[lasts]
    factors = jnp.where(firsts == lasts, log_sigmoid(log_odds), _compute_log_integrals(log_odds, firsts))
    return ragged.totals(jnp.where(opens & (ragged.below[lasts] > 0), factors, 0.0))


def _compute_ranking_logsumexp(values: Array, ragged: Ragged) -> Array:
    """Give each entry the log-sum-exp of its whole ranking."""
    return ragged.log_sums_from_here(values)[ragged.starts]


def _compute_leave_one_out_logsumexp(values: Array, ragged: Ragged) -> Array:
    """Leave each entry out of its ranking's log-sum-exp, by joining the sums before it and after it."""
    mirrored = ragged.starts + ragged.below
    after = ragged.ahead(ragged.log_sums_from_here(values), LOG_ZERO)
    before = ragged.ahead(ragged.log_sums_from_here(values[mirrored]), LOG_ZERO)[mirrored]
    return jnp.logaddexp(before, after)


def best_worst(utility: Array, ragged: Ragged, links: Array, log_delta: Array, *, is_paired: bool) -> Array:
    """As in the kernel. The best's factor stands at a ranking's first entry, and the worst's at its last."""
    is_first = (ragged.places == 0) & (ragged.below > 0)
    is_last = (ragged.places > 0) & (ragged.below == 0)
    has_best = (ragged.ahead(links, UNORDERED) == BELOW)[ragged.starts]
    # A set of one has no others, and 0 keeps its unused terms finite.
    rest = jnp.where(ragged.places + ragged.below > 0, _compute_leave_one_out_logsumexp(-utility, ragged), 0.0)
    log_mass = utility + is_paired * rest
    log_best = log_mass - _compute_ranking_logsumexp(log_mass, ragged)
    log_worst = (
        jnp.where(has_best, -rest[ragged.starts], _compute_leave_one_out_logsumexp(log_best - rest, ragged)) - utility
    )
    as_best = jnp.where(is_first & has_best, log_best, 0.0)
    as_worst = jnp.where(is_last & (links == BELOW), log_worst, 0.0)
    return ragged.totals(as_best + as_worst)


def compute_damped(utility: Array, ragged: Ragged, links: Array, log_damping: Array) -> Array:
    """`log_damping` has a row for each ranking. Its last column serves every later rank."""
    scaled = jnp.exp(ragged.for_each_entry(log_damping)).T * utility
    columns = jnp.minimum(ragged.places, len(scaled) - 1)
    stages = (scaled - ragged.log_sums_from_here(scaled))[columns, ragged.entries]
    return ragged.totals(jnp.where(_flag_choices(ragged, links), stages, 0.0))


def compute_nested_logit(
    utility: Array, ragged: Ragged, links: Array, dissimilarity: Array, nests: Array, nest_count: int
) -> Array:
    """`dissimilarity` is that of each entry's nest, so that the gradient is by entry as the kernel's is."""
    is_member = nests == jnp.arange(nest_count)[:, None]
    member_counts = ragged.totals(1.0 * is_member.T)
    by_ranking = ragged.totals((is_member * dissimilarity).T) / jnp.maximum(member_counts, 1)
    scales = ragged.for_each_entry(by_ranking).T
    scaled = utility / dissimilarity
    log_sums = ragged.log_sums_from_here(jnp.where(is_member, scaled, LOG_ZERO))
    inclusive_values = jnp.where(log_sums > LOG_ZERO / 2, scales * log_sums, LOG_ZERO)
    stages = scaled + (inclusive_values - log_sums)[nests, ragged.entries] - logsumexp(inclusive_values, axis=0)
    return ragged.totals(jnp.where(_flag_choices(ragged, links), stages, 0.0))


def compute_thurstone_pairs(utility: Array, ragged: Ragged, links: Array, margin: Array) -> Array:
    """For rankings of at most two entries. `margin` has a row for each ranking, with one column or none."""
    margin = ragged.for_each_entry(margin.sum(axis=1)) / PAIR_SD
    difference = (utility - ragged.ahead(utility, 0.0)) / PAIR_SD
    link = ragged.ahead(links, UNORDERED)
    is_tie = link == TIED
    # By symmetry a tie is computed in the lower tail. A win's unused interval has a width, to keep its gradient finite.
    centre = jnp.where(difference > 0, -difference, difference)
    log_upper = log_ndtr(jnp.where(is_tie, centre + margin, difference - margin))
    log_ratio = jnp.where(is_tie, log_ndtr(centre - margin) - log_upper, -1.0)
    logp = log_upper + jnp.where(is_tie, jnp.log(-jnp.expm1(log_ratio)), 0.0)
    return ragged.totals(jnp.where(link == UNORDERED, 0.0, logp))


LIKELIHOODS: dict[str, Callable[..., Array]] = {
    "strict": strict,
    "unordered": with_unordered,
    "ties": with_ties,
    "sequential": partial(best_worst, is_paired=False),
    "paired": partial(best_worst, is_paired=True),
    "damped": compute_damped,
    "thurstone": compute_thurstone_pairs,
}
