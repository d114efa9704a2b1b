"""The Lovász-Mallows distribution over score vectors."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.dist_math import check_parameters
from pymc.distributions.distribution import Continuous, SymbolicRandomVariable
from pymc.distributions.transforms import _default_transform, logodds
from pymc.pytensorf import normalize_rng_param
from pytensor.gradient import disconnected_grad
from pytensor.tensor.random.basic import gamma, uniform
from pytensor.tensor.random.utils import normalize_size_param

from bayesdyad._typing import Tensor
from bayesdyad.distributions.kernel_op import KernelOp
from bayesdyad.distributions.orderings import (
    as_consensus_vector,
    as_rows,
    compute_batch_shape,
    get_constant_value,
    require_not_negative,
)
from bayesdyad.errors import DataError, LimitError
from bayesdyad.kernels.mallows import scores
from bayesdyad.lovasz.functions import Submodular, require_function
from bayesdyad.lovasz.inputs import is_symbolic, validate_unit_scores
from bayesdyad.lovasz.routes import compute_max_score_terms
from bayesdyad.lovasz.symbolic import get_item_count


class LogNormalisers(KernelOp):
    kernel = staticmethod(scores.log_normalisers)
    gufunc_signature = "(f),(b,n),(b),(o)->(b),(b)"
    input_dtypes, output_dtypes = "float64 int64 float64 int64", "float64 float64"

    def connection_pattern(self, node: Any) -> list[list[bool]]:
        return [[position == 2] * 2 for position in range(4)]

    def input_cotangents(
        self, inputs: Sequence[Tensor], outputs: Sequence[Tensor], cotangents: Sequence[Tensor]
    ) -> Any:
        return {2: cotangents[0] * outputs[1]} if cotangents[1] is None else {}


class DrawPaths(KernelOp):
    kernel = staticmethod(scores.draw_paths)
    gufunc_signature = "(f),(b,n),(b),(o),(b,w)->(b,n),(b,m)"
    input_dtypes, output_dtypes = "float64 int64 float64 int64 float64", "int64 int64"


class LovaszMallowsScoresRV(SymbolicRandomVariable):
    name = "lovasz_mallows_scores"
    extended_signature = "[rng],[size],(n),(),(f),(o)->[rng],(n)"
    _print_name = ("LovaszMallowsScores", "\\operatorname{LovaszMallowsScores}")

    @classmethod
    def rv_op(cls, *parameters: Tensor, size: Any = None, rng: Any = None) -> Tensor:
        ordering, theta, table, max_term_count = parameters
        rng, size = normalize_rng_param(rng), normalize_size_param(size)
        batch, count = compute_batch_shape(size, (ordering, 1), (theta, 0)), ordering.shape[-1]
        rates = pt.broadcast_to(theta, batch).ravel()
        advanced, noise = uniform(0.0, 1.0, size=(rates.shape[0], 2 * count + 1), rng=rng, return_next_rng=True)
        positions, loops = DrawPaths()(table.ravel(), as_rows(ordering, batch), rates, max_term_count.ravel(), noise)
        next_rng, gaps = gamma(1.0 + loops, scale=1.0, rng=advanced, return_next_rng=True)
        running = pt.cumsum(gaps, axis=-1)
        draws = (1 - pt.take_along_axis(running, positions, axis=-1) / running[:, -1, None]).reshape((*batch, count))
        return cls(inputs=[rng, size, *parameters], outputs=[next_rng, draws])(rng, size, *parameters)


def _compute_gains(ordering: Tensor, table: Tensor) -> Tensor:
    """Return each place's increment. The clipping keeps an invalid ordering inside the table."""
    prefixes = pt.cumsum(2 ** pt.clip(ordering, 0, ordering.shape[-1] - 1), axis=-1)
    values = table[pt.minimum(prefixes, table.shape[0] - 1)]
    return values - pt.concatenate([pt.zeros_like(values[..., :1]), values[..., :-1]], axis=-1)


def _compute_score(x: Tensor, ordering: Tensor, table: Tensor) -> Tensor:
    """Return ⟨x, h_σ⟩."""
    by_item = pt.eq(ordering[..., None], pt.arange(ordering.shape[-1])) * _compute_gains(ordering, table)[..., None]
    return (x * by_item.sum(axis=-2)).sum(axis=-1)


class LovaszMallowsScores(Continuous):
    r"""The Lovász-Mallows distribution over score vectors in the unit cube, with its exact normaliser.

    .. math:: p(x \mid \sigma, \theta) = \exp(-\theta \, d_f(x \| \sigma)) / Z(\theta, \sigma), \quad x \in [0, 1]^n

    It takes up to 16 items. The work grows with :math:`2^n \theta`, and a random θ has no density past what
    ``limits.SCORE_STEPS`` allows: θ times the largest divergence may reach 60,000 at 12 items, and 3,500 at 16.

    Parameters
    ----------
    ordering : tensor_like of int, shape (..., n)
        The consensus: item numbers from 0, best first.
    theta : tensor_like of float
        Not negative. At 0 the scores are uniform.
    f : set function

    Examples
    --------
    >>> import pymc as pm, bayesdyad as bd
    >>> with pm.Model():
    ...     theta = pm.Exponential("theta", 0.1)
    ...     x = bd.LovaszMallowsScores("x", [2, 0, 1], theta, bd.lovasz.DCG(), observed=[[0.5, 0.1, 0.9]])
    """

    rv_type = LovaszMallowsScoresRV
    rv_op = LovaszMallowsScoresRV.rv_op

    def __new__(cls, name: str, *args: Any, observed: Any = None, **kwargs: Any) -> Any:
        if observed is not None and not is_symbolic(observed):
            observed = validate_unit_scores(observed)
            count = get_item_count(as_consensus_vector(args[0] if args else kwargs.get("ordering")), "ordering")
            if observed.shape[-1] != count:
                raise DataError(f"observed= has {observed.shape[-1]} scores along its last axis, for {count} items.")
        return super().__new__(cls, name, *args, observed=observed, **kwargs)

    @classmethod
    def dist(cls, ordering: Tensor, theta: Tensor, f: Submodular, **kwargs: Any) -> Tensor:
        """Return an unnamed variable outside any model, for ``pm.draw`` or ``pm.logp``."""
        ordering, theta = as_consensus_vector(ordering), pt.as_tensor(theta).astype("float64")
        items = np.arange(get_item_count(ordering, "ordering"))
        require_function(f, len(items))
        require_not_negative(theta)
        max_term_count, table = compute_max_score_terms(len(items)), f.table(items)
        if (fixed := get_constant_value(theta)) is not None:
            centres = get_constant_value(ordering)
            first = items if centres is None or not centres.size else centres.reshape(-1, len(items))[0].copy()
            if scores.terms_needed(fixed.max(initial=0.0) * scores.loop_weights(table, first)[1]) >= max_term_count:
                raise LimitError(
                    f"theta={fixed.max():g} needs more than {max_term_count:,} terms of the normaliser's series. Use a "
                    "smaller theta or fewer items, or raise limits.SCORE_STEPS."
                )
        return super().dist([ordering, theta, pt.as_tensor(table), pt.as_tensor(np.array([max_term_count]))], **kwargs)

    def support_point(rv: Tensor, size: Tensor, ordering: Tensor, *_: Tensor) -> Tensor:
        return pt.broadcast_to(1 - (pt.argsort(ordering, axis=-1) + 1.0) / (ordering.shape[-1] + 1), rv.shape)

    def logp(value: Tensor, ordering: Tensor, theta: Tensor, table: Tensor, most_terms: Tensor) -> Tensor:
        table, batch = table.ravel(), compute_batch_shape(None, (ordering, 1), (theta, 0))
        rates = pt.broadcast_to(theta, batch).ravel()
        log_normaliser = LogNormalisers()(table, as_rows(ordering, batch), rates, most_terms.ravel())[0].reshape(batch)
        value_ordering = pt.argsort(-disconnected_grad(value), axis=-1)
        divergence = _compute_score(value, value_ordering, table) - _compute_score(value, ordering, table)
        inside = pt.all((value >= 0) & (value <= 1), axis=-1)
        is_ordering = pt.eq(pt.sort(ordering, axis=-1), pt.arange(ordering.shape[-1]))
        logp = pt.where(inside, -theta * divergence - log_normaliser, -np.inf)
        return check_parameters(logp, theta >= 0, is_ordering, msg="theta >= 0, ordering lists every item once")


@_default_transform.register(LovaszMallowsScoresRV)
def _get_default_transform(op: Any, rv: Tensor) -> Any:
    return logodds
