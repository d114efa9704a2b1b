"""The Mallows distribution, and its generalised form under Kendall's distance."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.dist_math import check_parameters
from pymc.pytensorf import normalize_rng_param
from pytensor.tensor.random.basic import uniform
from pytensor.tensor.random.utils import normalize_size_param

from bayesdyad import limits
from bayesdyad._typing import Tensor
from bayesdyad.distributions.kernel_op import KernelOp
from bayesdyad.distributions.metric_mallows import MetricMallows
from bayesdyad.distributions.orderings import (
    OrderingDistribution,
    OrderingRV,
    as_consensus_vector,
    as_rows,
    compute_batch_shape,
    compute_visible_ordering,
    require_not_negative,
    resolve_observation_parameters,
)
from bayesdyad.errors import LimitError, ModelError, require_choice
from bayesdyad.kernels.mallows import mallows
from bayesdyad.kernels.mallows.distances import DISTANCES
from bayesdyad.lovasz.symbolic import get_item_count


class CountSkips(KernelOp):
    kernel = staticmethod(mallows.count_skips)
    gufunc_signature = "(b,l),(b,n),(b),(b,n)->(b,n),(b,n),(b)"
    input_dtypes, output_dtypes = "int64 int64 int64 bool", "int64 int64 bool"


class DrawPlaces(KernelOp):
    kernel = staticmethod(mallows.draw_places)
    gufunc_signature = "(b,n),(b,n),(b,n),(b,n)->(b,n)"
    input_dtypes, output_dtypes = "int64 float64 bool float64", "int64"


def stage_log_normaliser(theta: Tensor, choices: Tensor) -> Tensor:
    """Return log Σ exp(−θ v) over v below `choices`; by its series near 0, where the closed form's slope cancels."""
    small = theta * choices < 1e-3
    safe = pt.where(small, 1.0, theta)
    series = pt.log(choices) - theta * (choices - 1) / 2 + theta**2 * (choices**2 - 1) / 24
    return pt.where(small, series, pt.log1mexp(-safe * choices) - pt.log1mexp(-safe))


class MallowsRV(OrderingRV):
    name = "mallows"
    extended_signature = "[rng],[size],(n),(n),(),(n),(l)->[rng],(l)"
    _print_name = ("Mallows", "\\operatorname{Mallows}")

    @classmethod
    def rv_op(cls, *parameters: Tensor, size: Any = None, rng: Any = None) -> Tensor:
        ordering, theta, k, available, positions = parameters
        rng, size = normalize_rng_param(rng), normalize_size_param(size)
        batch = compute_batch_shape(size, (ordering, 1), (theta, 1), (k, 0), (available, 1))
        rows = [as_rows(parameter, batch) for parameter in (ordering, theta, available)]
        next_rng, noise = uniform(0.0, 1.0, size=tuple(rows[0].shape), rng=rng, return_next_rng=True)
        draws = compute_visible_ordering(
            -DrawPlaces()(*rows, noise).reshape((*batch, ordering.shape[-1])), k, available, positions
        )
        return cls(inputs=[rng, size, *parameters], outputs=[next_rng, draws])(rng, size, *parameters)


class Mallows(OrderingDistribution):
    r"""The Mallows distribution over orderings, under a distance :math:`d`. Its normaliser is exact.

    .. math:: p(\pi \mid \sigma, \theta) = e^{-\theta d(\pi, \sigma)} / Z(\theta)

    Values are as for `PlackettLuce`. A ranking of a subset is modelled on that subset. For the posterior of the
    consensus, see `bayesdyad.aggregate.ranking_consensus`.

    Parameters
    ----------
    ordering : tensor_like of int, shape (..., n)
        The consensus: item numbers from 0, best first. It may be a random ordering.
    theta : tensor_like of float
        Not negative. At 0 every ordering is equally likely.
    k, available
        As for `PlackettLuce`.
    distance : {"kendall", "footrule", "spearman", "hamming", "cayley"}
        The number of discordant pairs; the sum of the absolute or the squared differences in rank; the number of items
        out of place; or the fewest swaps. Footrule, Spearman and Hamming take up to 20 items.

    Examples
    --------
    >>> import numpy as np, pymc as pm, bayesdyad as bd
    >>> with pm.Model():
    ...     consensus = bd.Mallows("consensus", np.arange(3), 0.0)
    ...     y = bd.Mallows("y", consensus, pm.Exponential("theta", 1.0), observed=[[0, 1, 2], [1, 0, 2]])
    """

    rv_type = MallowsRV
    rv_op = MallowsRV.rv_op
    _distances: tuple[str, ...] = DISTANCES

    @classmethod
    def dist(
        cls,
        ordering: Tensor,
        theta: Tensor,
        k: Tensor = None,
        available: Tensor = None,
        *,
        distance: str = "kendall",
        **kwargs: Any,
    ) -> Tensor:
        """Return an unnamed variable outside any model, for ``pm.draw`` or ``pm.logp``."""
        ordering, theta = as_consensus_vector(ordering), pt.as_tensor(theta).astype("float64")
        require_not_negative(theta)
        observation = resolve_observation_parameters(ordering, k, available, kwargs.get("shape"))
        count = get_item_count(ordering, "ordering")
        require_choice("distance", distance, cls._distances)
        if distance == "kendall":
            return super().dist([ordering, cls._expand_theta_to_stages(theta, count), *observation], **kwargs)
        if distance != "cayley" and count > limits.LATTICE_ITEMS:
            raise LimitError(
                f"{count:,} items are past the limit of {limits.LATTICE_ITEMS} for distance={distance!r}. Use "
                '"kendall" or "cayley", or aggregate.ranking_consensus.'
            )
        return MetricMallows.dist([ordering, theta, pt.as_tensor(DISTANCES.index(distance)), *observation], **kwargs)

    @staticmethod
    def _expand_theta_to_stages(theta: Tensor, count: int) -> Tensor:
        return theta[..., None] * np.ones(count)

    def support_point(rv: Tensor, size: Tensor, ordering: Tensor, theta: Tensor, *observation: Tensor) -> Tensor:
        return pt.broadcast_to(compute_visible_ordering(-pt.argsort(ordering, axis=-1), *observation), rv.shape)

    def logp(value: Tensor, ordering: Tensor, theta: Tensor, k: Tensor, available: Tensor, places: Tensor) -> Tensor:
        batch = compute_batch_shape(None, (value, 1), (ordering, 1), (theta, 1), (k, 0), (available, 1))
        skips, choices, valid = CountSkips()(
            as_rows(value, batch),
            as_rows(ordering, batch),
            pt.broadcast_to(k, batch).ravel(),
            as_rows(available, batch),
        )
        rates = as_rows(theta, batch)
        logp = -(rates * skips + stage_log_normaliser(rates, choices.astype("float64"))).sum(axis=-1)
        return check_parameters(pt.where(valid, logp, -np.inf).reshape(batch), theta >= 0, k >= 0, msg="theta, k >= 0")


class GeneralizedMallows(Mallows):
    r"""The Mallows distribution with a θ for each place (Fligner & Verducci 1986).

    .. math:: p(\pi \mid \sigma, \theta) \propto \exp(-\sum_j \theta_j V_j)

    Here :math:`V_j` counts the items that π puts below its j-th, but the consensus σ puts above it.

    Parameters
    ----------
    ordering, k, available
        As for `Mallows`.
    theta : tensor_like of float, shape (..., n - 1)
        Not negative. The last place leaves no choice, so it has none.

    Examples
    --------
    >>> import pymc as pm, bayesdyad as bd
    >>> with pm.Model():
    ...     y = bd.GeneralizedMallows("y", [0, 1, 2], pm.Exponential("theta", 1.0, shape=2), observed=[[0, 2, 1]])
    """

    rv_op = MallowsRV.rv_op
    _distances = ("kendall",)

    @staticmethod
    def _expand_theta_to_stages(theta: Tensor, count: int) -> Tensor:
        if theta.ndim == 0 or get_item_count(theta, "theta") != count - 1:
            raise ModelError(f"theta needs a last axis of {count - 1}: one for each place but the last of {count}.")
        return pt.concatenate([theta, pt.zeros((*tuple(theta.shape)[:-1], 1))], axis=-1)
