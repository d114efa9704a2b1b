"""Weighted rankings of unequal size, under any likelihood kernel: the observed variable of a `Model`."""

from typing import Any

import pytensor.tensor as pt
from pymc.distributions.distribution import Discrete, SymbolicRandomVariable
from pymc.pytensorf import normalize_rng_param
from pytensor.tensor.random.basic import uniform
from pytensor.tensor.random.utils import normalize_size_param

from bayesdyad._typing import Tensor
from bayesdyad.distributions.ops import (
    ArrangeRanks,
    DrawBestWorst,
    DrawWithOwnTies,
    DrawWithTies,
    HidePlaces,
    SortWithin,
    ranking_logp,
)


def ranks_logp(
    likelihood: str, ranks: Tensor, utility: Tensor, offsets: Tensor, hidden: Tensor, log_delta: Tensor
) -> Tensor:
    """Return the log-probability of each ranking, from its entries' ranks."""
    order, links, valid = ArrangeRanks()(ranks, offsets, hidden, [likelihood == "ties"])
    return ranking_logp(likelihood, utility[order], offsets, links, valid, log_delta)


def draw_ranks(
    likelihood: str, utility: Tensor, offsets: Tensor, hidden: Tensor, log_delta: Tensor, rng: Any
) -> tuple[Any, Tensor]:
    """Return the advanced generator, and a rank for each entry."""
    next_rng, noise = uniform(0.0, 1.0, size=(utility.shape[0], 2), rng=rng, return_next_rng=True)
    if likelihood == "ties":
        draw = DrawWithOwnTies() if log_delta.ndim == 2 else DrawWithTies()
        return next_rng, HidePlaces()(*draw(utility, offsets, log_delta, noise), offsets, hidden)
    if likelihood in ("sequential", "paired"):
        responses = DrawBestWorst()(utility, offsets, [likelihood == "paired"], -pt.log(-pt.log(noise)))
        return next_rng, HidePlaces()(*responses, offsets, hidden)
    return next_rng, rank_by_utility(utility - pt.log(-pt.log(noise[:, 0])), offsets, hidden)


def rank_by_utility(utility: Tensor, offsets: Tensor, hidden: Tensor) -> Tensor:
    return HidePlaces()(SortWithin()(-utility, offsets), pt.zeros_like(hidden), offsets, hidden)


class RaggedRankingsRV(SymbolicRandomVariable):
    name = "ragged_rankings"
    extended_signature = "[rng],[size],(t),(s),(t),(r),(d),()->[rng],(t)"
    _print_name = ("Rankings", "\\operatorname{Rankings}")

    @classmethod
    def rv_op(cls, *parameters: Tensor, size: Any = None, rng: Any = None) -> Tensor:
        utility, offsets, hidden, _, log_delta, likelihood_code = parameters
        rng, size = normalize_rng_param(rng), normalize_size_param(size)
        outputs = draw_ranks(_get_likelihood_name(likelihood_code), utility, offsets, hidden, log_delta, rng)
        return cls(inputs=[rng, size, *parameters[:-1], likelihood_code.type()], outputs=list(outputs))(
            rng, size, *parameters
        )


_LIKELIHOODS = ("strict", "unordered", "ties", "sequential", "paired")


def _get_likelihood_name(likelihood_code: Tensor) -> str:
    # A constant parameter, and not a property of the Op, so that it survives PyMC rebuilding the variable.
    return _LIKELIHOODS[int(pt.get_underlying_scalar_constant_value(likelihood_code))]


class RaggedRankings(Discrete):
    """Rankings laid end to end. A value has a rank for each entry; its logp has a term for each ranking.

    Parameters
    ----------
    utility : vector of float
        One for each entry.
    offsets : vector of int
        Ranking r is the entries ``offsets[r]:offsets[r + 1]``.
    hidden : vector of bool
        For each place, whether its order against the place before is unobserved.
    weights : vector of float
        Each ranking's log-probability is multiplied by its weight.
    log_delta : vector of float
        The log prevalence of ties by size, for ``likelihood="ties"``.
    likelihood : {"strict", "unordered", "ties", "sequential", "paired"}
    """

    rv_type = RaggedRankingsRV
    rv_op = RaggedRankingsRV.rv_op

    @classmethod
    def dist(
        cls,
        utility: Tensor,
        offsets: Tensor,
        hidden: Tensor,
        weights: Tensor,
        log_delta: Tensor,
        likelihood: str,
        **kwargs: Any,
    ) -> Tensor:
        parameters = (utility, offsets, hidden, weights, log_delta, _LIKELIHOODS.index(likelihood))
        return super().dist([pt.as_tensor(parameter) for parameter in parameters], **kwargs)

    def support_point(rv: Tensor, size: Tensor, utility: Tensor, offsets: Tensor, hidden: Tensor, *_: Tensor) -> Tensor:
        return rank_by_utility(utility, offsets, hidden)

    def logp(
        value: Tensor,
        utility: Tensor,
        offsets: Tensor,
        hidden: Tensor,
        weights: Tensor,
        log_delta: Tensor,
        kind: Tensor,
    ) -> Tensor:
        return weights * ranks_logp(_get_likelihood_name(kind), value, utility, offsets, hidden, log_delta)
