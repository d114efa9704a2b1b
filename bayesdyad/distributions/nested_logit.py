"""The nested logit distribution: over orderings, and over the ragged rankings of a `Model`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.dist_math import check_parameters
from pymc.pytensorf import normalize_rng_param
from pytensor.tensor.random.basic import uniform
from pytensor.tensor.random.utils import normalize_size_param

from bayesdyad._typing import Tensor
from bayesdyad.distributions.kernel_op import KernelOp
from bayesdyad.distributions.ops import ArrangeRanks, ForEachEntry, HidePlaces
from bayesdyad.distributions.orderings import (
    OrderingDistribution,
    OrderingRV,
    arrange,
    as_item_vector,
    as_rows,
    compute_batch_shape,
    compute_visible_ordering,
    get_constant_value,
    resolve_observation_parameters,
)
from bayesdyad.distributions.variants import (
    FromUniformsRV,
    FusedLogp,
    RaggedDistribution,
    get_support_point,
)
from bayesdyad.errors import ModelError
from bayesdyad.kernels.likelihoods import nested_logit

# An unavailable item is drawn after every other. −∞ would make the choice among such items NaN.
_UNAVAILABLE_UTILITY = -1e100


class NestedLogitLogp(FusedLogp):
    kernel = staticmethod(nested_logit.compute_logp)
    gufunc_signature = "(t),(s),(t),(r),(t),(d)->(r),(t),(t)"
    input_dtypes = "float64 int64 int8 float64 int64 float64"

    def pull_back_parameters(self, inputs: Sequence[Tensor], gradient: Tensor, of_logp: Tensor) -> dict[int, Tensor]:
        _, offsets, links, _, nests, dissimilarity = inputs
        return {5: pt.zeros_like(dissimilarity)[nests].inc(gradient * ForEachEntry()(of_logp, offsets, links))}


class DrawNestedLogit(KernelOp):
    kernel = staticmethod(nested_logit.draw_order)
    gufunc_signature = "(t),(s),(t),(d),(t)->(t)"
    input_dtypes, output_dtypes = "float64 int64 int64 float64 float64", "int64"


def _flatten_nests(nests: Tensor, dissimilarity: Tensor) -> tuple[Tensor, Tensor]:
    """Return each item's index into one vector of λ, and that vector. Each row of it starts with 1, for no nest."""
    padded = pt.concatenate([pt.ones_like(dissimilarity[..., :1]), dissimilarity], axis=-1)
    row_starts = pt.arange(padded.size).reshape(padded.shape)[..., 0]
    row_starts = pt.specify_shape(row_starts, dissimilarity.type.shape[:-1])
    return row_starts[..., None] + 1 + pt.clip(nests, -1, dissimilarity.shape[-1] - 1), padded.ravel()


class NestedLogitRV(OrderingRV):
    name = "nested_logit"
    extended_signature = "[rng],[size],(n),(n),(m),(),(n),(l)->[rng],(l)"
    _print_name = ("NestedLogit", "\\operatorname{NestedLogit}")

    @classmethod
    def rv_op(cls, *parameters: Tensor, size: Any = None, rng: Any = None) -> Tensor:
        utility, nests, dissimilarity, k, available, positions = parameters
        rng, size = normalize_rng_param(rng), normalize_size_param(size)
        batch = compute_batch_shape(size, (utility, 1), (nests, 1), (dissimilarity, 1), (k, 0), (available, 1))
        indices, flat_dissimilarity = _flatten_nests(nests, dissimilarity)
        rows = as_rows(pt.where(available, utility, _UNAVAILABLE_UTILITY), batch)
        next_rng, uniforms = uniform(0.0, 1.0, size=(rows.size,), rng=rng, return_next_rng=True)
        offsets = rows.shape[1] * pt.arange(rows.shape[0] + 1)
        order = DrawNestedLogit()(rows.ravel(), offsets, as_rows(indices, batch).ravel(), flat_dissimilarity, uniforms)
        keys = -pt.argsort(order.reshape((*batch, rows.shape[1])), axis=-1)
        inputs = [rng, size, *parameters]
        return cls(inputs=inputs, outputs=[next_rng, compute_visible_ordering(keys, k, available, positions)])(*inputs)


class NestedLogit(OrderingDistribution):
    r"""The nested logit distribution over choices and orderings (McFadden 1978).

    Item :math:`i` of nest :math:`m` is chosen from the items that remain with probability

    .. math:: \frac{\exp(u_i / \lambda_m)}{\exp I_m} \, \frac{\exp(\lambda_m I_m)}{\sum_l \exp(\lambda_l I_l)},
       \qquad I_m = \log \sum_{j \in m} \exp(u_j / \lambda_m)

    Values are as for `PlackettLuce`. For a single choice, pass ``k=1`` and a last axis of length 1.

    Parameters
    ----------
    utility : tensor_like of float, shape (..., n)
    nests : tensor_like of int, shape (..., n)
        Each item's nest, from 0, or -1 for an item in none.
    dissimilarity : tensor_like of float, shape (..., m)
        λ for each nest. It must be positive, and is consistent with utility maximisation up to 1.
    k, available
        As for `PlackettLuce`.

    Examples
    --------
    >>> import pymc as pm, bayesdyad as bd
    >>> car_and_two_buses = bd.NestedLogit.dist([0, 0, 0], nests=[-1, 0, 0], dissimilarity=[0.001], k=1)
    >>> float(pm.logp(car_and_two_buses, [0]).exp().eval().round(2))
    0.5
    """

    rv_type = NestedLogitRV
    rv_op = NestedLogitRV.rv_op

    @classmethod
    def dist(
        cls,
        utility: Tensor,
        nests: Tensor,
        dissimilarity: Tensor,
        k: Tensor = None,
        available: Tensor = None,
        **kwargs: Any,
    ) -> Tensor:
        """Return an unnamed variable outside any model, for ``pm.draw`` or ``pm.logp``."""
        utility = as_item_vector(utility, "utility")
        nests = pt.as_tensor(nests)
        dissimilarity = pt.atleast_1d(pt.as_tensor(dissimilarity)).astype("float64")
        sizes = {utility.type.shape[-1], *nests.type.shape[-1:]} - {None}
        if nests.ndim == 0 or not nests.dtype.startswith(("int", "uint")) or len(sizes) > 1:
            raise ModelError("nests= must hold an integer for each item along its last axis: its nest from 0, or -1.")
        values, nest_count = get_constant_value(nests), dissimilarity.type.shape[-1]
        if values is not None and nest_count is not None and not ((values >= -1) & (values < nest_count)).all():
            raise ModelError(
                f"nests= must be from -1 to {nest_count - 1}, as dissimilarity= has {nest_count} value(s)."
            )
        observation = resolve_observation_parameters(utility, k, available, kwargs.get("shape"))
        return super().dist([utility, nests.astype("int64"), dissimilarity, *observation], **kwargs)

    def support_point(rv: Tensor, size: Tensor, utility: Tensor, *parameters: Tensor) -> Tensor:
        return pt.broadcast_to(compute_visible_ordering(utility, *parameters[2:]), rv.shape)

    def logp(value: Tensor, *parameters: Tensor) -> Tensor:
        utility, nests, dissimilarity, k, available, _ = parameters
        indices, flat_dissimilarity = _flatten_nests(nests, dissimilarity)
        utility, indices = pt.broadcast_arrays(utility, indices)
        arranged = arrange(value, utility, k, available)
        layout = arranged.offsets, arranged.links, pt.ones_like(arranged.valid, "float64")
        logp, _, _ = NestedLogitLogp()(
            arranged.entries(utility), *layout, arranged.entries(indices), flat_dissimilarity
        )
        conditions = k >= 0, dissimilarity > 0, nests >= -1, nests < dissimilarity.shape[-1], ~pt.isnan(logp)
        message = "k >= 0, dissimilarity > 0, -1 <= nests < len(dissimilarity), finite utility"
        return check_parameters(arranged.finish(logp), *conditions, msg=message)


class RaggedNestedLogitRV(FromUniformsRV):
    name = "ragged_nested_logit"
    extended_signature = "[rng],[size],(t),(s),(t),(r),(t),(d)->[rng],(t)"
    _print_name = ("NestedLogit", "\\operatorname{NestedLogit}")

    @staticmethod
    def transform(uniforms: Tensor, *parameters: Tensor) -> Tensor:
        utility, offsets, hidden, _, nests, dissimilarity = parameters
        order = DrawNestedLogit()(utility, offsets, nests, dissimilarity, uniforms[:, 0])
        return HidePlaces()(order, pt.zeros_like(hidden), offsets, hidden)


class RaggedNestedLogit(RaggedDistribution):
    """Takes the utility, offsets, hidden ranks and weights, each entry's nest, and λ by nest."""

    rv_type = RaggedNestedLogitRV
    rv_op = RaggedNestedLogitRV.rv_op
    support_point = get_support_point

    def logp(value: Tensor, *parameters: Tensor) -> Tensor:
        utility, offsets, hidden, weights, nests, dissimilarity = parameters
        order, links, valid = ArrangeRanks()(value, offsets, hidden, [False])
        ones = pt.ones_like(valid, "float64")
        logp, _, _ = NestedLogitLogp()(utility[order], offsets, links, ones, nests[order], dissimilarity)
        return weights * pt.where(valid, logp, -np.inf)
