"""The Lovász-Mallows distribution over orderings, its conditional form, and its ragged form for a `Model`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.dist_math import check_parameters
from pymc.distributions.distribution import Discrete, SymbolicRandomVariable
from pymc.pytensorf import normalize_rng_param
from pytensor.tensor.random.basic import uniform
from pytensor.tensor.random.utils import normalize_size_param

from bayesdyad._typing import Tensor
from bayesdyad.distributions.kernel_op import KernelOp
from bayesdyad.distributions.ops import ArrangeOrderings, ArrangeRanks, ForEachEntry, HidePlaces
from bayesdyad.distributions.orderings import (
    OrderingDistribution,
    OrderingRV,
    arrange,
    as_item_vector,
    as_rows,
    compute_batch_shape,
    compute_visible_ordering,
    get_constant_value,
    require_not_negative,
    resolve_observation_parameters,
)
from bayesdyad.distributions.ragged import rank_by_utility
from bayesdyad.errors import ModelError, require_choice
from bayesdyad.kernels.likelihoods.curvature import STEP
from bayesdyad.kernels.mallows import lovasz_mallows
from bayesdyad.lovasz import routes
from bayesdyad.lovasz.functions import require_function
from bayesdyad.lovasz.inputs import is_symbolic
from bayesdyad.lovasz.symbolic import get_item_count


class LovaszLogp(KernelOp):
    """The log-probability of each ranking, fused with its gradients. Call it through `lovasz_logp`."""

    kernel = staticmethod(lovasz_mallows.log_probabilities)
    gufunc_signature = "(t),(s),(t),(r),(t),(r),(d),(f),(o)->(r),(t),(r,d)"
    input_dtypes = "float64 int64 int8 float64 int64 int64 float64 float64 int64"
    output_dtypes = "float64 float64 float64"

    def connection_pattern(self, node: Any) -> list[list[bool]]:
        return [[position in (0, 6)] * 3 for position in range(9)]

    def input_cotangents(
        self, inputs: Sequence[Tensor], outputs: Sequence[Tensor], cotangents: Sequence[Tensor]
    ) -> Any:
        utility, offsets, links, increments = *inputs[:3], inputs[6]
        logp_cotangent, gradient_cotangent, increment_cotangent = cotangents
        if increment_cotangent is not None:
            return {}
        grad_utility, grad_increments = pt.zeros_like(utility), pt.zeros_like(increments)
        if logp_cotangent is not None:
            grad_utility += outputs[1] * ForEachEntry()(logp_cotangent, offsets, links)
            grad_increments += logp_cotangent @ outputs[2]
        if gradient_cotangent is not None:
            step = STEP / pt.abs(pt.concatenate([gradient_cotangent, [1e-100]])).max()
            ahead, behind = (self(utility + h * gradient_cotangent, *inputs[1:]) for h in (step, -step))
            grad_utility += (ahead[1] - behind[1]) / (2 * step)
            grad_increments += (ahead[2] - behind[2]).sum(axis=0) / (2 * step)
        return {0: grad_utility, 6: grad_increments}


class DrawOrders(KernelOp):
    kernel = staticmethod(lovasz_mallows.draw_orders)
    gufunc_signature = "(t),(s),(t),(r),(d),(f),(o),(t,w)->(t)"
    input_dtypes, output_dtypes = "float64 int64 int64 int64 float64 float64 int64 float64", "int64"


def lovasz_logp(utility: Tensor, offsets: Tensor, links: Tensor, *function: Tensor) -> Tensor:
    """`function` is the kernel's bits, starts, increments, tables and options."""
    return LovaszLogp()(utility, offsets, links, pt.ones((offsets.shape[0] - 1,)), *function)[0]


def _draw_order(utility: Tensor, offsets: Tensor, function: Sequence[Tensor], rng: Any) -> tuple[Any, Tensor]:
    next_rng, noise = uniform(0.0, 1.0, size=(utility.shape[0], 2), rng=rng, return_next_rng=True)
    return next_rng, DrawOrders()(utility, offsets, *function, noise)


class LovaszMallowsRV(OrderingRV):
    name = "lovasz_mallows"
    extended_signature = "[rng],[size],(n),(d),(f),(o),(),(n),(l)->[rng],(l)"
    _print_name = ("LovaszMallows", "\\operatorname{LovaszMallows}")

    @classmethod
    def rv_op(cls, *parameters: Tensor, size: Any = None, rng: Any = None) -> Tensor:
        utility, *function, k, available, positions = parameters
        rng, size = normalize_rng_param(rng), normalize_size_param(size)
        batch = compute_batch_shape(size, (utility, 1), (k, 0), (available, 1))
        values, offered = as_rows(utility, batch), as_rows(available, batch)
        zeros = pt.zeros((values.shape[0],), "int64")
        rows, items, offsets, _, _ = ArrangeOrderings()(zeros[:, None], zeros, offered)
        cells, flat = rows * values.shape[1] + items, [part.ravel() for part in function]
        next_rng, order = _draw_order(values.ravel()[cells], offsets, [items, zeros, *flat], rng)
        keys = pt.zeros((values.size,))[cells[order]].set(-pt.arange(order.shape[0]))
        draws = compute_visible_ordering(keys.reshape((*batch, utility.shape[-1])), k, available, positions)
        return cls(inputs=[rng, size, *parameters], outputs=[next_rng, draws])(rng, size, *parameters)


class LovaszMallows(OrderingDistribution):
    r"""The Lovász-Mallows distribution over orderings (Iyer & Bilmes 2013), with its exact normaliser.

    .. math:: p(\sigma \mid u) \propto \exp(-d_f(u \| \sigma)) \propto \exp \langle u, h_\sigma \rangle

    Values are as for `PlackettLuce`. A ranking of a subset is modelled on that subset.

    Parameters
    ----------
    utility : tensor_like of float, shape (..., n)
        Adding a constant changes nothing.
    f : set function or PyTensor vector
        One of `bayesdyad.lovasz`, or increments to learn: one for each place, never rising.
    k, available
        As for `PlackettLuce`.
    approximation : {None, "bethe"}
        What to do past the exact limit, for a function of cardinality. By default, refuse.

    Examples
    --------
    >>> import numpy as np, pymc as pm, bayesdyad as bd
    >>> with pm.Model():
    ...     utility = pm.ZeroSumNormal("utility", shape=3)
    ...     y = bd.LovaszMallows("y", utility, bd.lovasz.DCG(), observed=[[0, 1, 2], [2, 0, 1]])
    >>> winner = bd.LovaszMallows.dist(np.log([3, 2, 1]), bd.lovasz.TopK(1), k=1)
    >>> float(pm.logp(winner, [0]).exp().eval(mode="FAST_COMPILE").round(4))
    0.5
    """

    rv_type = LovaszMallowsRV
    rv_op = LovaszMallowsRV.rv_op

    @classmethod
    def dist(
        cls,
        utility: Tensor,
        f: Any,
        k: Tensor = None,
        available: Tensor = None,
        approximation: str | None = None,
        **kwargs: Any,
    ) -> Tensor:
        """Return an unnamed variable outside any model, for ``pm.draw`` or ``pm.logp``."""
        require_choice("approximation", approximation, routes.APPROXIMATIONS)
        utility = as_item_vector(utility, "utility")
        observation = resolve_observation_parameters(utility, k, available, kwargs.get("shape"))
        count, offered = get_item_count(utility, "utility"), get_constant_value(observation[1])
        largest = count if offered is None else int(offered.sum(axis=-1).max(initial=0))
        increments, table = np.zeros(0), np.zeros(0)
        if is_symbolic(f):
            if f.ndim != 1 or get_item_count(f, "f") < largest:
                raise ModelError(f"Increments to learn must be a vector with one for each of the {largest} places.")
            increments = f.astype("float64")
            routes.require_route(-np.arange(largest, dtype=float), approximation)
        else:
            require_function(f, count)
            if f.size is None:
                routes.require_route(increments := f.by_place(largest), approximation)
            else:
                table = f.table(np.arange(count))
        function = [increments, table, routes.kernel_options(approximation, by_increment=True)]
        variable = super().dist([utility, *map(pt.as_tensor, function), *observation], **kwargs)
        # `Fit.from_pymc` needs these to predict for other sets of items.
        variable.tag.set_function = f
        variable.tag.approximation = approximation
        return variable

    def support_point(rv: Tensor, size: Tensor, utility: Tensor, *parameters: Tensor) -> Tensor:
        return pt.broadcast_to(compute_visible_ordering(utility, *parameters[-3:]), rv.shape)

    def logp(value: Tensor, utility: Tensor, *parameters: Tensor) -> Tensor:
        (increments, table, options), (k, available, _) = (part.ravel() for part in parameters[:3]), parameters[3:]
        arranged = arrange(value, utility, k, available)
        function = arranged.items, pt.zeros_like(arranged.offsets[1:]), increments, table, options
        logp = lovasz_logp(arranged.entries(utility), arranged.offsets, arranged.links, *function)
        conditions = k >= 0, increments[1:] <= increments[:-1], ~pt.isnan(logp)
        return check_parameters(arranged.finish(logp), *conditions, msg="k >= 0, increments never rise, finite utility")


class ConditionalLovaszMallows(LovaszMallows):
    r"""The Lovász-Mallows distribution of an ordering given several scorers, each with a weight.

    .. math:: p(\sigma \mid \theta, X) \propto \exp(-\sum_i \theta_i \, d_f(x_i \| \sigma))

    Parameters
    ----------
    theta : tensor_like of float, shape (..., m)
        Not negative: one for each scorer or feature.
    scores : tensor_like of float, shape (..., m, n)
    f, k, available, approximation
        As for `LovaszMallows`.

    Examples
    --------
    >>> import numpy as np, pymc as pm, bayesdyad as bd
    >>> scores = np.array([[0.9, 0.5, 0.1], [0.2, 0.3, 0.8]])
    >>> with pm.Model():
    ...     theta = pm.HalfNormal("theta", 10, shape=2)
    ...     y = bd.ConditionalLovaszMallows("y", theta, scores, bd.lovasz.DCG(), observed=[0, 1, 2])
    """

    rv_op = LovaszMallowsRV.rv_op

    @classmethod
    def dist(cls, theta: Tensor, scores: Tensor, f: Any, *args: Any, **kwargs: Any) -> Tensor:  # type: ignore[override]
        """Return an unnamed variable outside any model, for ``pm.draw`` or ``pm.logp``."""
        theta, scores = pt.as_tensor(theta), pt.as_tensor(scores)
        if theta.ndim < 1 or scores.ndim < 2 or len({theta.type.shape[-1], scores.type.shape[-2]} - {None}) > 1:
            raise ModelError("theta must have shape (..., m) and scores (..., m, n), for m scorers and n items.")
        require_not_negative(theta)
        # A NaN utility fails the parameter check, which gives a random θ below zero no probability.
        valid = pt.where(theta >= 0, theta, np.nan)
        return super().dist((valid[..., None] * scores).sum(axis=-2), f, *args, **kwargs)


class RaggedLovaszMallowsRV(SymbolicRandomVariable):
    name = "ragged_lovasz_mallows"
    extended_signature = "[rng],[size],(t),(s),(t),(r),(t),(r),(d),(f),(o)->[rng],(t)"
    _print_name = ("LovaszMallowsRankings", "\\operatorname{LovaszMallowsRankings}")

    @classmethod
    def rv_op(cls, *parameters: Tensor, size: Any = None, rng: Any = None) -> Tensor:
        utility, offsets, hidden, _, *function = parameters
        rng, size = normalize_rng_param(rng), normalize_size_param(size)
        next_rng, order = _draw_order(utility, offsets, function, rng)
        ranks = HidePlaces()(order, pt.zeros_like(hidden), offsets, hidden)
        return cls(inputs=[rng, size, *parameters], outputs=[next_rng, ranks])(rng, size, *parameters)


class RaggedLovaszMallows(Discrete):
    """The counterpart of `RaggedRankings`: its utility, offsets, hidden and weights, then `lovasz_logp`'s function."""

    rv_type = RaggedLovaszMallowsRV
    rv_op = RaggedLovaszMallowsRV.rv_op

    @classmethod
    def dist(cls, *parameters: Tensor, **kwargs: Any) -> Tensor:
        return super().dist([pt.as_tensor(parameter) for parameter in parameters], **kwargs)

    def support_point(rv: Tensor, size: Tensor, utility: Tensor, *design: Tensor) -> Tensor:
        return rank_by_utility(utility, *design[:2])

    def logp(value: Tensor, utility: Tensor, *parameters: Tensor) -> Tensor:
        offsets, hidden, weights, bits, *function = parameters
        order, links, valid = ArrangeRanks()(value, offsets, hidden, [False])
        return weights * pt.where(valid, lovasz_logp(utility[order], offsets, links, bits[order], *function), -np.inf)
