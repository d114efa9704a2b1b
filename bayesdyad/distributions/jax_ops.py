"""The Ops' JAX versions. `jax_loading` imports this when a graph is first rewritten for JAX."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from pytensor.link.jax.dispatch import jax_funcify

from bayesdyad.distributions import jax_layout, jax_likelihoods, ops
from bayesdyad.distributions.jax_layout import Ragged
from bayesdyad.distributions.jax_likelihoods import LIKELIHOODS
from bayesdyad.distributions.kernel_op import KernelOp
from bayesdyad.distributions.nested_logit import NestedLogitLogp
from bayesdyad.distributions.thurstone import ThurstoneLogp
from bayesdyad.distributions.variants import DampedLogp, ShiftedTiesLogp
from bayesdyad.errors import ModelError


def ranking_logp(
    likelihood: str, utility: Array, offsets: Array, links: Array, weights: Array, log_delta: Array
) -> tuple[Array, Array, Array]:
    """Return what the kernel of that name does. XLA drops the gradients where JAX differentiates for itself."""
    ragged = Ragged(offsets, len(utility))
    log_delta = jnp.broadcast_to(log_delta, (ragged.count, log_delta.shape[-1]))
    logp, pullback = jax.vjp(lambda u, delta: LIKELIHOODS[likelihood](u, ragged, links, delta), utility, log_delta)
    return (logp, *pullback(weights))


def hessian_product(utility: Array, offsets: Array, links: Array, weights: Array, direction: Array) -> Array:
    def gradient(at: Array) -> Array:
        return ranking_logp("strict", at, offsets, links, weights, jnp.zeros(0))[1]

    return jax.jvp(gradient, (utility,), (direction,))[1]


def compute_shifted_ties(
    utility: Array, offsets: Array, links: Array, weights: Array, log_delta: Array, shifts: Array
) -> tuple[Array, Array, Array]:
    is_tie_size = jnp.arange(len(log_delta)) >= 2
    return ranking_logp("ties", utility, offsets, links, weights, log_delta + shifts[:, None] * is_tie_size)


def compute_nested_logit(
    utility: Array, offsets: Array, links: Array, weights: Array, nests: Array, dissimilarity: Array
) -> tuple[Array, Array, Array]:
    ragged = Ragged(offsets, len(utility))

    def compute_logp(at: Array, grad_utility: Array) -> Array:
        return jax_likelihoods.compute_nested_logit(at, ragged, links, grad_utility, nests, len(dissimilarity))

    logp, pullback = jax.vjp(compute_logp, utility, jnp.asarray(dissimilarity)[nests])
    return (logp, *pullback(weights))


def compute_thurstone(utility: Array, offsets: Array, *arguments: Array) -> tuple[Array, Array, Array]:
    if Ragged(offsets, len(utility)).longest > 2:
        raise ModelError("Thurstone's likelihood has no JAX version for sets that may have more than two items.")
    return ranking_logp("thurstone", utility, offsets, *arguments)


_JAX_IMPLEMENTATIONS: dict[type, Callable[..., Any]] = {
    DampedLogp: partial(ranking_logp, "damped"),
    NestedLogitLogp: compute_nested_logit,
    ShiftedTiesLogp: compute_shifted_ties,
    ThurstoneLogp: compute_thurstone,
    ops.ArrangeOrderings: jax_layout.arrange_orderings,
    ops.ArrangeRanks: jax_layout.arrange_ranks,
    ops.ForEachEntry: jax_layout.for_each_entry,
    ops.HessianProduct: hessian_product,
    ops.HidePlaces: jax_layout.hide_places,
    ops.Positions: lambda values: jnp.arange(len(values)),
    ops.SortWithin: jax_layout.sort_within,
}


@jax_funcify.register(KernelOp)
def _funcify_for_jax(op: KernelOp, **kwargs: Any) -> Callable[..., Any]:
    if not jax.config.jax_enable_x64:
        raise ModelError('The rankings\' distributions need double precision in JAX. Leave floatX at "float64".')
    if isinstance(op, ops.RankingLogp):
        return lambda *inputs: ranking_logp(op.likelihood, *inputs)
    if type(op) not in _JAX_IMPLEMENTATIONS:
        raise ModelError(
            f"{type(op).__name__} has no JAX version. The Mallows and Lovász distributions need the default back end, "
            "as does drawing from any distribution other than Plackett-Luce without ties."
        )
    return _JAX_IMPLEMENTATIONS[type(op)]
