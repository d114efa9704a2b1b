"""Thurstone's distribution: over orderings, and over the ragged rankings of a `Model`."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.dist_math import check_parameters
from pymc.math import probit
from pymc.pytensorf import normalize_rng_param
from pytensor.tensor.random.basic import normal
from pytensor.tensor.random.utils import normalize_size_param

from bayesdyad._typing import Tensor
from bayesdyad.distributions.kernel_op import KernelOp
from bayesdyad.distributions.ops import ArrangeRanks, HidePlaces
from bayesdyad.distributions.orderings import (
    OrderingDistribution,
    OrderingRV,
    arrange,
    as_item_vector,
    compute_batch_shape,
    compute_visible_ordering,
    resolve_observation_parameters,
)
from bayesdyad.distributions.variants import FromUniformsRV, FusedLogp, RaggedDistribution, get_support_point
from bayesdyad.kernels.layout import TIED
from bayesdyad.kernels.likelihoods import thurstone
from bayesdyad.kernels.likelihoods.order_integral import MAX_ORDERED_COUNT


class ThurstoneLogp(FusedLogp):
    kernel = staticmethod(thurstone.compute_logp)


class RankWithMargin(KernelOp):
    kernel = staticmethod(thurstone.rank_with_margin)
    gufunc_signature = "(t),(s),(d)->(t),(t)"
    input_dtypes, output_dtypes = "float64 int64 float64", "int64 int8"


class ThurstoneRV(OrderingRV):
    name = "thurstone"
    extended_signature = "[rng],[size],(n),(),(n),(l)->[rng],(l)"
    _print_name = ("Thurstone", "\\operatorname{Thurstone}")

    @classmethod
    def rv_op(cls, *parameters: Tensor, size: Any = None, rng: Any = None) -> Tensor:
        utility, k, available, positions = parameters
        rng, size = normalize_rng_param(rng), normalize_size_param(size)
        batch = compute_batch_shape(size, (utility, 1), (k, 0), (available, 1))
        next_rng, noisy_utility = normal(utility, size=(*batch, utility.shape[-1]), rng=rng, return_next_rng=True)
        inputs = [rng, size, *parameters]
        return cls(inputs=inputs, outputs=[next_rng, compute_visible_ordering(noisy_utility, k, available, positions)])(
            *inputs
        )


class Thurstone(OrderingDistribution):
    r"""Thurstone's distribution over orderings: that of utilities plus independent standard normal noise.

    .. math:: p(\sigma \mid u) = P(x_{\sigma_1} > \ldots > x_{\sigma_k} > x_j \text{ for all other } j),
       \qquad x_i \sim \mathcal{N}(u_i, 1)

    Values are as for `PlackettLuce`, with at most 200 observed ranks. For pairs that can tie, use `Ranked` with
    `ThurstoneFamily`.

    Parameters
    ----------
    utility : tensor_like of float, shape (..., n)
        Adding a constant changes nothing.
    k, available
        As for `PlackettLuce`.

    Examples
    --------
    >>> import pymc as pm, bayesdyad as bd
    >>> float(pm.logp(bd.Thurstone.dist([2**0.5, 0]), [0, 1]).exp().eval().round(4))  # Φ(1)
    0.8413
    """

    rv_type = ThurstoneRV
    rv_op = ThurstoneRV.rv_op

    @classmethod
    def dist(cls, utility: Tensor, k: Tensor = None, available: Tensor = None, **kwargs: Any) -> Tensor:
        """Return an unnamed variable outside any model, for ``pm.draw`` or ``pm.logp``."""
        utility = as_item_vector(utility, "utility")
        return super().dist(
            [utility, *resolve_observation_parameters(utility, k, available, kwargs.get("shape"))], **kwargs
        )

    def support_point(rv: Tensor, size: Tensor, utility: Tensor, *observation: Tensor) -> Tensor:
        return pt.broadcast_to(compute_visible_ordering(utility, *observation), rv.shape)

    def logp(value: Tensor, utility: Tensor, k: Tensor, available: Tensor, positions: Tensor) -> Tensor:
        arranged = arrange(value, utility, k, available)
        layout = arranged.offsets, arranged.links, pt.ones_like(arranged.valid, "float64")
        logp, _, _ = ThurstoneLogp()(arranged.entries(utility), *layout, np.zeros(0))
        conditions = k >= 0, pt.minimum(k, available.sum(axis=-1) - 1) <= MAX_ORDERED_COUNT, ~pt.isnan(logp)
        message = f"0 <= k <= {MAX_ORDERED_COUNT}, finite utility"
        return check_parameters(arranged.finish(logp), *conditions, msg=message)


class RaggedThurstoneRV(FromUniformsRV):
    name = "ragged_thurstone"
    extended_signature = "[rng],[size],(t),(s),(t),(r),(d)->[rng],(t)"
    _print_name = ("Thurstone", "\\operatorname{Thurstone}")

    @staticmethod
    def transform(uniforms: Tensor, *parameters: Tensor) -> Tensor:
        utility, offsets, hidden, _, margin = parameters
        return HidePlaces()(*RankWithMargin()(utility + probit(uniforms[:, 0]), offsets, margin), offsets, hidden)


class RaggedThurstone(RaggedDistribution):
    """Takes the utility, offsets, hidden ranks and weights, and a vector with the draw margin, or empty for no ties."""

    rv_type = RaggedThurstoneRV
    rv_op = RaggedThurstoneRV.rv_op
    support_point = get_support_point

    def logp(
        value: Tensor, utility: Tensor, offsets: Tensor, hidden: Tensor, weights: Tensor, margin: Tensor
    ) -> Tensor:
        order, links, valid = ArrangeRanks()(value, offsets, hidden, [True])
        logp, _, _ = ThurstoneLogp()(utility[order], offsets, links, pt.ones_like(valid, "float64"), margin)
        tie_counts = pt.diff(pt.concatenate([[0], pt.cumsum(pt.eq(links, TIED).astype("int64"))])[offsets])
        can_tie = pt.eq(pt.diff(offsets), 2) & (margin.size > 0)
        return weights * pt.where(valid & (can_tie | pt.eq(tie_counts, 0)), logp, -np.inf)
