"""PyTensor Ops for the Plackett-Luce kernels."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor import scan

from bayesdyad._typing import Tensor
from bayesdyad.distributions.kernel_op import KernelOp
from bayesdyad.kernels import conversions
from bayesdyad.kernels.likelihoods import best_worst, plackett_luce, ties, ties_by_ranking
from bayesdyad.kernels.likelihoods.curvature import STEP
from bayesdyad.kernels.likelihoods.dispatch import LIKELIHOODS


class ArrangeOrderings(KernelOp):
    kernel = staticmethod(conversions.arrange_orderings)
    gufunc_signature = "(b,l),(b),(b,n)->(t),(t),(s),(t),(b)"
    input_dtypes, output_dtypes = "int64 int64 bool", "int64 int64 int64 int8 bool"


class ArrangeRanks(KernelOp):
    kernel = staticmethod(conversions.arrange_ranks)
    gufunc_signature = "(t),(s),(t),(o)->(t),(t),(r)"
    input_dtypes, output_dtypes = "int64 int64 bool bool", "int64 int8 bool"


class HidePlaces(KernelOp):
    kernel = staticmethod(conversions.hide_places)
    gufunc_signature = "(t),(t),(s),(t)->(t)"
    input_dtypes, output_dtypes = "int64 int8 int64 bool", "int64"


class Positions(KernelOp):
    """Numbers a vector's elements. In JAX, ``arange`` takes no length that is computed from shapes."""

    kernel = staticmethod(conversions.positions)
    gufunc_signature = "(t)->(t)"
    input_dtypes, output_dtypes = "bool", "int64"


class SortWithin(KernelOp):
    kernel = staticmethod(conversions.sort_within)
    gufunc_signature = "(t),(s)->(t)"
    input_dtypes, output_dtypes = "float64 int64", "int64"


class DrawWithTies(KernelOp):
    kernel = staticmethod(ties.draw_with_ties)
    gufunc_signature = "(t),(s),(d),(t,w)->(t),(t)"
    input_dtypes, output_dtypes = "float64 int64 float64 float64", "int64 int8"


class DrawWithOwnTies(DrawWithTies):
    kernel = staticmethod(ties_by_ranking.draw_with_own_ties)
    gufunc_signature = "(t),(s),(r,d),(t,w)->(t),(t)"


class DrawBestWorst(KernelOp):
    kernel = staticmethod(best_worst.draw_best_worst)
    gufunc_signature = "(t),(s),(o),(t,w)->(t),(t)"
    input_dtypes, output_dtypes = "float64 int64 bool float64", "int64 int8"


class ForEachEntry(KernelOp):
    kernel = staticmethod(conversions.for_each_entry)
    gufunc_signature = "(r),(s),(t)->(t)"
    input_dtypes, output_dtypes = "float64 int64 int8", "float64"

    def input_cotangents(
        self, inputs: Sequence[Tensor], outputs: Sequence[Tensor], cotangents: Sequence[Tensor]
    ) -> Any:
        running = pt.concatenate([[0.0], pt.cumsum(cotangents[0])])[inputs[1]]
        return {0: running[1:] - running[:-1]}


class HessianProduct(KernelOp):
    kernel = staticmethod(plackett_luce.hessian_product)
    gufunc_signature = "(t),(s),(t),(r),(t)->(t)"
    input_dtypes, output_dtypes = "float64 int64 int8 float64 float64", "float64"


class RankingLogp(KernelOp):
    """The log-probability of each ranking, fused with its gradients. Call it through `ranking_logp`."""

    __props__ = ("likelihood",)
    gufunc_signature = "(t),(s),(t),(r),(d)->(r),(t),(r,d)"
    input_dtypes, output_dtypes = "float64 int64 int8 float64 float64", "float64 float64 float64"

    def __init__(self, likelihood: str) -> None:
        self.likelihood = likelihood

    @property
    def kernel(self) -> Callable[..., Any]:  # type: ignore[override]
        return LIKELIHOODS[self.likelihood]

    def connection_pattern(self, node: Any) -> list[list[bool]]:
        tied = self.likelihood == "ties"
        return [[True, True, tied], [False] * 3, [False] * 3, [False] * 3, [tied] * 3]

    def input_cotangents(
        self, inputs: Sequence[Tensor], outputs: Sequence[Tensor], cotangents: Sequence[Tensor]
    ) -> Any:
        utility, offsets, links, ones, log_delta = inputs
        logp_cotangent, gradient_cotangent, delta_cotangent = cotangents
        grad_utility, grad_delta = pt.zeros_like(utility), pt.zeros_like(log_delta)
        if logp_cotangent is not None:
            grad_utility += outputs[1] * ForEachEntry()(logp_cotangent, offsets, links)
            grad_delta += logp_cotangent @ outputs[2]
        if gradient_cotangent is not None and self.likelihood == "strict":
            grad_utility += HessianProduct()(utility, offsets, links, ones, gradient_cotangent)
        elif gradient_cotangent is not None:
            slopes = self._compute_central_difference(inputs, gradient_cotangent, pt.zeros_like(log_delta))
            grad_utility, grad_delta = grad_utility + slopes[0], grad_delta + slopes[1].sum(axis=0)
        if delta_cotangent is not None:
            # The cotangent differs between rankings, so each tie size needs a difference of its own.
            def differentiate_along(unit: Tensor, weights: Tensor, *inputs: Tensor) -> list[Tensor]:
                slopes = self._compute_central_difference(inputs, pt.zeros_like(inputs[0]), unit)
                return [slopes[0] * ForEachEntry()(weights, *inputs[1:3]), weights @ slopes[1]]

            sequences = [pt.eye(log_delta.shape[0]), delta_cotangent.T]
            parts = scan(differentiate_along, sequences=sequences, non_sequences=list(inputs), return_updates=False)
            grad_utility, grad_delta = grad_utility + parts[0].sum(axis=0), grad_delta + parts[1].sum(axis=0)
        return {0: grad_utility, 4: grad_delta}

    def _compute_central_difference(
        self, inputs: Sequence[Tensor], utility_direction: Tensor, delta_direction: Tensor
    ) -> list[Tensor]:
        """Differentiate both gradients along a direction, by a central difference."""
        utility, offsets, links, ones, log_delta = inputs
        step = STEP / pt.abs(pt.concatenate([utility_direction, delta_direction.ravel(), [1e-100]])).max()
        ahead, behind = (
            self(utility + h * utility_direction, offsets, links, ones, log_delta + h * delta_direction)
            for h in (step, -step)
        )
        return [(ahead[output] - behind[output]) / (2 * step) for output in (1, 2)]


class OwnTiesLogp(RankingLogp):
    """The same for ties, with a row of `log_delta` for each ranking."""

    gufunc_signature = "(t),(s),(t),(r),(r,d)->(r),(t),(r,d)"

    @property
    def kernel(self) -> Callable[..., Any]:  # type: ignore[override]
        return ties_by_ranking.with_own_ties

    def input_cotangents(
        self, inputs: Sequence[Tensor], outputs: Sequence[Tensor], cotangents: Sequence[Tensor]
    ) -> Any:
        utility, offsets, links, _, log_delta = inputs
        logp_cotangent, gradient_cotangent, delta_cotangent = cotangents
        grad_utility = pt.zeros_like(utility)
        grad_delta = pt.zeros_like(log_delta)
        if gradient_cotangent is not None or delta_cotangent is not None:
            utility_direction = grad_utility if gradient_cotangent is None else gradient_cotangent
            delta_direction = grad_delta if delta_cotangent is None else delta_cotangent
            grad_utility, grad_delta = self._compute_central_difference(inputs, utility_direction, delta_direction)
        if logp_cotangent is not None:
            grad_utility += outputs[1] * ForEachEntry()(logp_cotangent, offsets, links)
            grad_delta += logp_cotangent[:, None] * outputs[2]
        return {0: grad_utility, 4: grad_delta}


def ranking_logp(
    likelihood: str, utility: Tensor, offsets: Tensor, links: Tensor, valid: Tensor, log_delta: Tensor = ()
) -> Tensor:
    """Return the log-probability of each ragged ranking under the named kernel, or −∞ where it is not valid."""
    op = OwnTiesLogp(likelihood) if pt.as_tensor(log_delta).ndim == 2 else RankingLogp(likelihood)
    logp = op(utility, offsets, links, pt.ones_like(valid, "float64"), log_delta)[0]
    return pt.where(valid, logp, -np.inf)
