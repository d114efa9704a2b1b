"""The Mallows distribution under the distances that have no stages. `Mallows(distance=)` leads here."""

from collections.abc import Sequence
from typing import Any

import pytensor.tensor as pt
from pymc.distributions.dist_math import check_parameters
from pymc.pytensorf import normalize_rng_param
from pytensor.tensor.random.basic import uniform
from pytensor.tensor.random.utils import normalize_size_param

from bayesdyad._typing import Tensor
from bayesdyad.distributions.kernel_op import KernelOp
from bayesdyad.distributions.orderings import (
    OrderingDistribution,
    OrderingRV,
    as_rows,
    compute_batch_shape,
    compute_visible_ordering,
)
from bayesdyad.kernels.mallows import distances


class LogProbabilities(KernelOp):
    kernel = staticmethod(distances.log_probabilities)
    gufunc_signature = "(b,l),(b,n),(b),(b),(b),(b,n)->(b),(b)"
    input_dtypes = "int64 int64 float64 int64 int64 bool"
    output_dtypes = "float64 float64"

    def input_cotangents(
        self, inputs: Sequence[Tensor], outputs: Sequence[Tensor], cotangents: Sequence[Tensor | None]
    ) -> dict[int, Tensor]:
        grad_logp, grad_slope = cotangents
        return {2: grad_logp * outputs[1]} if grad_slope is None else {}


class DrawPositions(KernelOp):
    kernel = staticmethod(distances.draw_positions)
    gufunc_signature = "(b,n),(b),(b),(b,n),(b,n)->(b,n)"
    input_dtypes = "int64 float64 int64 bool float64"
    output_dtypes = "int64"


class MetricMallowsRV(OrderingRV):
    name = "metric_mallows"
    extended_signature = "[rng],[size],(n),(),(),(),(n),(l)->[rng],(l)"
    _print_name = ("Mallows", "\\operatorname{Mallows}")

    @classmethod
    def rv_op(cls, *parameters: Tensor, size: Any = None, rng: Any = None) -> Tensor:
        ordering, theta, distance_code, k, available, observed_positions = parameters
        rng = normalize_rng_param(rng)
        size = normalize_size_param(size)
        batch = compute_batch_shape(size, (ordering, 1), (theta, 0), (k, 0), (available, 1))
        rows = as_rows(ordering, batch)
        next_rng, noise = uniform(0.0, 1.0, size=tuple(rows.shape), rng=rng, return_next_rng=True)
        scalars = [pt.broadcast_to(parameter, batch).ravel() for parameter in (theta, distance_code)]
        positions = DrawPositions()(rows, *scalars, as_rows(available, batch), noise)
        draws = compute_visible_ordering(
            -positions.reshape((*batch, ordering.shape[-1])), k, available, observed_positions
        )
        return cls(inputs=[rng, size, *parameters], outputs=[next_rng, draws])(rng, size, *parameters)


class MetricMallows(OrderingDistribution):
    rv_type = MetricMallowsRV
    rv_op = MetricMallowsRV.rv_op

    def support_point(
        rv: Tensor, size: Tensor, ordering: Tensor, theta: Tensor, kind: Tensor, *observation: Tensor
    ) -> Tensor:
        return pt.broadcast_to(compute_visible_ordering(-pt.argsort(ordering, axis=-1), *observation), rv.shape)

    def logp(
        value: Tensor, ordering: Tensor, theta: Tensor, kind: Tensor, k: Tensor, available: Tensor, places: Tensor
    ) -> Tensor:
        batch = compute_batch_shape(None, (value, 1), (ordering, 1), (theta, 0), (k, 0), (available, 1))
        scalars = [pt.broadcast_to(parameter, batch).ravel() for parameter in (theta, kind, k)]
        rows = as_rows(value, batch), as_rows(ordering, batch)
        logp, _ = LogProbabilities()(*rows, *scalars, as_rows(available, batch))
        return check_parameters(logp.reshape(batch), theta >= 0, k >= 0, msg="theta, k >= 0")
