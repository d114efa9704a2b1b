"""The observed variables of the families with damping, with a rate of ties for each rater, and with grades.

Each is laid out as `RaggedRankings` is: a value has a number for each entry, and its logp a term for each ranking.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.distribution import Discrete, SymbolicRandomVariable
from pymc.pytensorf import normalize_rng_param
from pytensor.tensor.random.basic import uniform
from pytensor.tensor.random.utils import normalize_size_param

from bayesdyad._typing import Share, Tensor
from bayesdyad.data import Rankings
from bayesdyad.distributions.kernel_op import KernelOp
from bayesdyad.distributions.ops import ArrangeRanks, ForEachEntry, HidePlaces
from bayesdyad.distributions.ragged import rank_by_utility
from bayesdyad.kernels import layout
from bayesdyad.kernels.likelihoods import damping, ties


def shared_layout(data: Rankings, share: Share) -> list[Tensor]:
    arrays = {"offsets": data.offsets, "hidden": data.links == layout.UNORDERED, "weights": data.weights}
    return [share(key, array) for key, array in arrays.items()]


class FusedLogp(KernelOp):
    """The log-probability of each ranking, fused with its gradients. It has no second derivative.

    The inputs are the utilities, offsets, links and unit weights, and then the family's own parameters.
    """

    gufunc_signature = "(t),(s),(t),(r),(d)->(r),(t),(r,d)"
    input_dtypes, output_dtypes = "float64 int64 int8 float64 float64", "float64 float64 float64"

    def connection_pattern(self, node: Any) -> list[list[bool]]:
        return [[position != 3 and value.dtype == "float64"] * 3 for position, value in enumerate(node.inputs)]

    def input_cotangents(
        self, inputs: Sequence[Tensor], outputs: Sequence[Tensor], cotangents: Sequence[Tensor]
    ) -> Any:
        logp_cotangent, *gradient_cotangents = cotangents
        if any(cotangent is not None for cotangent in gradient_cotangents):
            return {}
        grad_utility = outputs[1] * ForEachEntry()(logp_cotangent, inputs[1], inputs[2])
        return {0: grad_utility} | self.pull_back_parameters(inputs, outputs[2], logp_cotangent)

    def pull_back_parameters(self, inputs: Sequence[Tensor], gradient: Tensor, of_logp: Tensor) -> dict[int, Tensor]:
        """Return the cotangents of the family's own parameters, by position, from the kernel's last output."""
        return {4: of_logp @ gradient}


class DampedLogp(FusedLogp):
    kernel = staticmethod(damping.damped)


class ShiftedTiesLogp(FusedLogp):
    kernel = staticmethod(ties.with_shifted_ties)
    gufunc_signature = "(t),(s),(t),(r),(d),(r)->(r),(t),(r,d)"
    input_dtypes = "float64 int64 int8 float64 float64 float64"

    def pull_back_parameters(self, inputs: Sequence[Tensor], gradient: Tensor, of_logp: Tensor) -> dict[int, Tensor]:
        # Each ranking's shift adds to log δ from size 2 up.
        return {4: of_logp @ gradient, 5: of_logp * gradient[:, 2:].sum(axis=1)}


class DrawDamped(KernelOp):
    kernel = staticmethod(damping.draw_damped)
    gufunc_signature = "(t),(s),(d),(t)->(t)"
    input_dtypes, output_dtypes = "float64 int64 float64 float64", "int64"


class DrawShiftedTies(KernelOp):
    kernel = staticmethod(ties.draw_with_shifted_ties)
    gufunc_signature = "(t),(s),(d),(r),(t,w)->(t),(t)"
    input_dtypes, output_dtypes = "float64 int64 float64 float64 float64", "int64 int8"


class FromUniformsRV(SymbolicRandomVariable):
    """A variable that is a function of two uniforms for each element of its first parameter, the utility."""

    @staticmethod
    def transform(uniforms: Tensor, *parameters: Tensor) -> Tensor:
        raise NotImplementedError

    @classmethod
    def rv_op(cls, *parameters: Tensor, size: Any = None, rng: Any = None) -> Tensor:
        rng = normalize_rng_param(rng)
        size = normalize_size_param(size)
        next_rng, uniforms = uniform(0.0, 1.0, size=(parameters[0].shape[0], 2), rng=rng, return_next_rng=True)
        outputs = [next_rng, cls.transform(uniforms, *parameters)]
        return cls(inputs=[rng, size, *parameters], outputs=outputs)(rng, size, *parameters)


class RaggedDistribution(Discrete):
    @classmethod
    def dist(cls, *parameters: Tensor, **kwargs: Any) -> Tensor:
        return super().dist([pt.as_tensor(parameter) for parameter in parameters], **kwargs)


def get_support_point(rv: Tensor, size: Tensor, utility: Tensor, offsets: Tensor, hidden: Tensor, *_: Tensor) -> Tensor:
    return rank_by_utility(utility, offsets, hidden)


def _compute_weighted_logp(op: FusedLogp, ranks: Tensor, *parameters: Tensor) -> Tensor:
    utility, offsets, hidden, weights, *family_parameters = parameters
    order, links, valid = ArrangeRanks()(ranks, offsets, hidden, [isinstance(op, ShiftedTiesLogp)])
    logp, _, _ = op(utility[order], offsets, links, pt.ones_like(valid, "float64"), *family_parameters)
    return weights * pt.where(valid, logp, -np.inf)


class DampedRankingsRV(FromUniformsRV):
    name = "damped_rankings"
    extended_signature = "[rng],[size],(t),(s),(t),(r),(d)->[rng],(t)"
    _print_name = ("DampedRankings", "\\operatorname{DampedRankings}")

    @staticmethod
    def transform(uniforms: Tensor, *parameters: Tensor) -> Tensor:
        utility, offsets, hidden, _, log_damping = parameters
        order = DrawDamped()(utility, offsets, log_damping, uniforms[:, 0])
        return HidePlaces()(order, pt.zeros_like(hidden), offsets, hidden)


class DampedRankings(RaggedDistribution):
    """Takes the utility, offsets, hidden places and weights, and log γ by place."""

    rv_type = DampedRankingsRV
    rv_op = DampedRankingsRV.rv_op
    support_point = get_support_point

    def logp(value: Tensor, *parameters: Tensor) -> Tensor:
        return _compute_weighted_logp(DampedLogp(), value, *parameters)


class ShiftedTiesRV(FromUniformsRV):
    name = "shifted_ties"
    extended_signature = "[rng],[size],(t),(s),(t),(r),(d),(r)->[rng],(t)"
    _print_name = ("ShiftedTies", "\\operatorname{ShiftedTies}")

    @staticmethod
    def transform(uniforms: Tensor, *parameters: Tensor) -> Tensor:
        utility, offsets, hidden, _, log_delta, shifts = parameters
        return HidePlaces()(*DrawShiftedTies()(utility, offsets, log_delta, shifts, uniforms), offsets, hidden)


class ShiftedTies(RaggedDistribution):
    """Takes the utility, offsets, hidden places and weights, log δ by size, and what each ranking adds to that."""

    rv_type = ShiftedTiesRV
    rv_op = ShiftedTiesRV.rv_op
    support_point = get_support_point

    def logp(value: Tensor, *parameters: Tensor) -> Tensor:
        return _compute_weighted_logp(ShiftedTiesLogp(), value, *parameters)


class GradedPairsRV(FromUniformsRV):
    name = "graded_pairs"
    extended_signature = "[rng],[size],(t),(r),(r),(k)->[rng],(t)"
    _print_name = ("GradedPairs", "\\operatorname{GradedPairs}")

    @staticmethod
    def transform(uniforms: Tensor, *parameters: Tensor) -> Tensor:
        utility, is_graded, _, cutpoints = parameters
        noise = pt.log(uniforms[::2, 0]) - pt.log1p(-uniforms[::2, 0])
        lead = utility[::2] - utility[1::2] + noise
        grade = (pt.abs(lead)[:, None] > cutpoints).sum(axis=1)
        grade = pt.where(is_graded, grade, pt.minimum(grade, 1))
        return 1 + pt.stack([grade * (lead < 0), grade * (lead > 0)], axis=1).ravel()


class GradedPairs(RaggedDistribution):
    """Takes the utility, whether each pair's grade is seen, the weights, and the cutpoints from c_1 up.

    The winner's value is 1, and the loser's is 1 plus the grade. Where the grade is not seen, these are ranks.
    """

    rv_type = GradedPairsRV
    rv_op = GradedPairsRV.rv_op

    def support_point(rv: Tensor, size: Tensor, utility: Tensor, *_: Tensor) -> Tensor:
        return 1 + pt.arange(utility.shape[0]) % 2

    def logp(value: Tensor, utility: Tensor, is_graded: Tensor, weights: Tensor, cutpoints: Tensor) -> Tensor:
        gap = value[1::2] - value[::2]
        lead = pt.where(gap < 0, -1, 1) * (utility[::2] - utility[1::2])
        count = cutpoints.shape[0]
        grade = pt.minimum(pt.abs(gap), count)
        is_open = pt.eq(grade, count) | (~is_graded & (grade > 0))
        # An open interval gets a finite stand-in for its upper end, which keeps the gradient finite.
        ends = pt.concatenate([-cutpoints[:1], cutpoints, cutpoints[-1:] + 1])
        lower = ends[grade]
        upper = ends[grade + 1]
        below_upper = pt.log1mexp(lower - upper) - pt.softplus(lead - upper)
        logp = pt.where(is_open, 0.0, below_upper) - pt.softplus(lower - lead)
        is_valid = pt.eq(pt.minimum(value[::2], value[1::2]), 1) & (pt.abs(gap) <= pt.where(is_graded, count, 1))
        return weights * pt.where(is_valid, logp, -np.inf)
