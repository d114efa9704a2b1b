"""The Davidson-Luce distribution over rankings with ties."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.dist_math import check_parameters
from pymc.distributions.distribution import Discrete, SymbolicRandomVariable
from pymc.distributions.shape_utils import convert_shape, convert_size
from pymc.pytensorf import normalize_rng_param
from pytensor.graph.basic import Variable
from pytensor.graph.utils import MissingInputError
from pytensor.tensor.random.utils import normalize_size_param

from bayesdyad._typing import Array, Tensor
from bayesdyad.distributions.arguments import convert_argument, convert_arguments, split_mask
from bayesdyad.distributions.ops import ArrangeOrderings
from bayesdyad.distributions.orderings import (
    as_item_vector,
    as_rows,
    compute_batch_shape,
    drop_model_arguments,
    evaluate_observation_parameters,
    resolve_observation_parameters,
)
from bayesdyad.distributions.ragged import draw_ranks, rank_by_utility, ranks_logp
from bayesdyad.errors import DataError, ModelError


class _Cells:
    """The available cells of a batch of rankings, laid end to end."""

    def __init__(self, batch: tuple[Tensor, ...], utility: Tensor, k: Tensor, available: Tensor) -> None:
        self.batch, self.offered = batch, as_rows(available, batch)
        # With no place observed this lists the available cells, as `nonzero` would if JAX had it.
        zeros = pt.zeros_like(self.offered, "int64")
        rows, items, self.offsets = ArrangeOrderings()(zeros, zeros[:, 0], self.offered)[:3]
        self.cells = rows * self.offered.shape[-1] + items
        positions = pt.cumsum(self.offered.astype("int64"), axis=-1) - 1
        self.hidden = (positions > pt.broadcast_to(k, batch).ravel()[:, None]).ravel()[self.cells]
        self.utility = self.entries(utility)

    def entries(self, tensor: Tensor) -> Tensor:
        return as_rows(tensor, self.batch).ravel()[self.cells]

    def table(self, ranks: Tensor) -> Tensor:
        filled = pt.zeros((self.offered.size,), "int64")[self.cells].set(ranks) * self.offered.ravel()
        return filled.reshape((*self.batch, self.offered.shape[-1]))


def _compute_log_delta(delta: Tensor, batch: tuple[Tensor, ...]) -> Tensor:
    """Return log δ by tie size from 0: a vector if the rankings share it, and otherwise a row for each."""
    # The inner switch keeps the gradient finite at a size that cannot occur.
    logs = pt.where(delta > 0, pt.log(pt.where(delta > 0, delta, 1.0)), -np.inf)
    untied = np.array([-np.inf, 0.0])
    if all(delta.type.broadcastable[:-1]):
        return pt.concatenate([untied, logs.ravel()])
    return pt.concatenate([as_rows(pt.as_tensor(untied), batch), as_rows(logs, batch)], axis=1)


def _evaluate_length(length: Tensor) -> int | None:
    """Return the length of an axis as it is now, unless that depends on an input of the graph."""
    try:
        return int(pt.as_tensor(length).eval(mode="FAST_COMPILE"))
    except MissingInputError:
        return None


def _get_axis_length(tensor: Tensor, axis: int) -> int | None:
    if tensor.ndim < -axis:
        return None
    return tensor.type.shape[axis] or _evaluate_length(tensor.shape[axis])


def _is_for_each_ranking(delta: Tensor, utility: Tensor, counts: Iterable[int | None]) -> bool | None:
    """Whether a vector runs over the rankings, of which `counts` are known, and not over tie sizes. None if either."""
    length = _get_axis_length(delta, -1)
    if length is None or length == 1 or length not in counts:
        return False
    items = _get_axis_length(utility, -1)
    return True if items is not None and length >= items else None


def _iterate_ranking_counts(
    utility: Tensor, k: Tensor, available: Tensor, kwargs: dict[str, Any]
) -> Iterator[int | None]:
    """Yield what each argument says of the length of the last axis of rankings."""
    yield from (_get_axis_length(utility, -2), _get_axis_length(k, -1), _get_axis_length(available, -2))
    for lengths, axis in ((convert_shape(kwargs.get("shape")), -2), (convert_size(kwargs.get("size")), -1)):
        if lengths is not None and len(tuple(lengths)) >= -axis:
            yield _evaluate_length(lengths[axis])


def _find_observed_rankings(is_missing: Array, available: Array) -> Array:
    """Return False for the rankings that are wholly missing, and refuse one that is partly missing."""
    is_observed = ~(is_missing & available).any(axis=-1)
    if (is_partial := ~is_observed & (~is_missing & available).any(axis=-1)).any():
        raise DataError(
            f"Observed ranking {is_partial.argmax()} has some ranks missing. If those items were not on offer, pass "
            "available=; if they are below the others, give them the next rank and pass k=."
        )
    return is_observed


class DavidsonLuceRV(SymbolicRandomVariable):
    name = "davidson_luce"
    extended_signature = "[rng],[size],(n),(d),(),(n)->[rng],(n)"
    _print_name = ("DavidsonLuce", "\\operatorname{DavidsonLuce}")

    @classmethod
    def rv_op(
        cls, utility: Tensor, delta: Tensor, k: Tensor, available: Tensor, *, size: Any = None, rng: Any = None
    ) -> Tensor:
        rng, size = normalize_rng_param(rng), normalize_size_param(size)
        cells = _Cells(
            compute_batch_shape(size, (utility, 1), (delta, 1), (k, 0), (available, 1)), utility, k, available
        )
        log_delta = _compute_log_delta(delta, cells.batch)
        next_rng, ranks = draw_ranks("ties", cells.utility, cells.offsets, cells.hidden, log_delta, rng)
        inputs = [rng, size, utility, delta, k, available]
        return cls(inputs=inputs, outputs=[next_rng, cells.table(ranks)])(*inputs)


class DavidsonLuce(Discrete):
    r"""The Davidson-Luce distribution over rankings with ties (Firth, Kosmidis & Turner 2019).

    At each stage a whole group :math:`C` is chosen from the remaining items, with probability proportional to
    :math:`\delta_{|C|} \exp(\operatorname{mean}_{i \in C} u_i)`, where :math:`\delta_1 = 1`.

    An ordering cannot show a tie, so a value holds **ranks**: each item's place from 1, along the last axis. Tied
    items share their best place, as in 1, 1, 3. An item that is not available has rank 0.

    Parameters
    ----------
    utility : tensor_like of float, shape (..., n)
    delta : tensor_like of float, scalar or shape (..., d)
        The prevalence of ties of size 2, 3, and so on, along the last axis. Zero rules a size out. For a δ for each
        match, pass ``delta[:, None]``. A plain vector is read so too if it has a number for each ranking, and more
        than there can be sizes.
    k : tensor_like of int, optional
        Choices stop once this many places are filled. The remaining items share the next rank, and are not tied.
    available : tensor_like of bool, shape (..., n), optional
        Which items are on offer. By default, all.

    Examples
    --------
    >>> import pymc as pm, bayesdyad as bd
    >>> with pm.Model():
    ...     utility, delta = pm.ZeroSumNormal("utility", shape=3), pm.LogNormal("delta")
    ...     ranks = bd.DavidsonLuce("ranks", utility, delta, observed=[[1, 1, 3], [2, 1, 3]])
    """

    rv_type = DavidsonLuceRV
    rv_op = DavidsonLuceRV.rv_op

    def __new__(cls, name: str, *args: Any, observed: Any = None, **kwargs: Any) -> Any:
        args, kwargs = convert_arguments(args, kwargs, starts_with_utility=True)
        if isinstance(observed, Variable):
            observed = convert_argument(observed, kwargs.get("dims"), is_per_item=True)
        elif observed is not None:
            observed, is_missing = map(np.atleast_1d, split_mask(observed))
            if is_missing.any():
                variable = cls.dist(*args, **drop_model_arguments(kwargs))
                _, available = evaluate_observation_parameters(observed, *variable.owner.inputs[-2:])
                kwargs["is_observed"] = _find_observed_rankings(is_missing, available)
                observed = np.where(is_missing, available, observed)
            ordered = np.sort(observed, axis=-1)
            position = np.cumsum(ordered != 0, axis=-1)
            if not ((ordered == position) | (np.diff(ordered, prepend=0) == 0)).all():
                raise DataError(
                    "observed= must hold ranks from 1, where tied items share their best place (1, 1, 3), and 0 for "
                    "an item that is not available. scipy.stats.rankdata(ranks, 'min', axis=-1) gives that form."
                )
        return super().__new__(cls, name, *args, observed=observed, **kwargs)

    @classmethod
    def dist(cls, utility: Tensor, delta: Tensor, k: Tensor = None, available: Tensor = None, **kwargs: Any) -> Tensor:
        """Return an unnamed variable outside any model, for ``pm.draw`` or ``pm.logp``."""
        utility, delta = as_item_vector(utility, "utility"), pt.atleast_1d(pt.as_tensor(delta).astype("float64"))
        k, available, _ = resolve_observation_parameters(utility, k, available, None)
        if delta.ndim == 1:
            is_for_each = _is_for_each_ranking(delta, utility, _iterate_ranking_counts(utility, k, available, kwargs))
            if is_for_each:
                delta = delta[:, None]
            elif is_for_each is None:
                raise ModelError(
                    "delta has as many numbers as there are rankings, so it could run over either. For ties of size "
                    "2, 3, and so on, pass delta[None, :]; for a delta for each ranking, delta[:, None]."
                )
        if (is_observed := kwargs.pop("is_observed", None)) is not None:
            k = k * is_observed
        return super().dist([utility, delta, k, available], **kwargs)

    def support_point(rv: Tensor, size: Tensor, utility: Tensor, delta: Tensor, k: Tensor, available: Tensor) -> Tensor:
        cells = _Cells(
            compute_batch_shape(size, (utility, 1), (delta, 1), (k, 0), (available, 1)), utility, k, available
        )
        return cells.table(rank_by_utility(cells.utility, cells.offsets, cells.hidden))

    def logp(value: Tensor, utility: Tensor, delta: Tensor, k: Tensor, available: Tensor) -> Tensor:
        # With one set of parameters for all, only the value says how many rankings there are.
        if delta.ndim == 1 and value.ndim > 1 and _is_for_each_ranking(delta, utility, [value.type.shape[-2]]):
            delta = delta[:, None]
        batch = compute_batch_shape(None, (value, 1), (utility, 1), (delta, 1), (k, 0), (available, 1))
        cells = _Cells(batch, utility, k, available)
        log_delta = _compute_log_delta(delta, batch)
        logp = ranks_logp("ties", cells.entries(value), cells.utility, cells.offsets, cells.hidden, log_delta)
        ranks_unavailable_item = (pt.neq(value, 0) & ~available).any(axis=-1)
        logp = pt.where(ranks_unavailable_item, -np.inf, logp.reshape(cells.batch))
        return check_parameters(logp, delta >= 0, k >= 0, ~pt.isnan(logp), msg="delta >= 0, k >= 0, finite utility")
