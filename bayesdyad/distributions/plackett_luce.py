"""The Plackett-Luce distribution over orderings, and its forms with features."""

from typing import Any

import pytensor.tensor as pt
from pymc.distributions.dist_math import check_parameters
from pymc.pytensorf import normalize_rng_param
from pytensor.tensor.random.basic import gumbel
from pytensor.tensor.random.utils import normalize_size_param

from bayesdyad._typing import Tensor
from bayesdyad.distributions.ops import ranking_logp
from bayesdyad.distributions.orderings import (
    OrderingDistribution,
    OrderingRV,
    arrange,
    as_item_vector,
    compute_batch_shape,
    compute_visible_ordering,
    resolve_observation_parameters,
)
from bayesdyad.errors import ModelError


class PlackettLuceRV(OrderingRV):
    name = "plackett_luce"
    extended_signature = "[rng],[size],(n),(),(n),(l)->[rng],(l)"
    _print_name = ("PlackettLuce", "\\operatorname{PlackettLuce}")

    @classmethod
    def rv_op(
        cls, utility: Tensor, k: Tensor, available: Tensor, places: Tensor, *, size: Any = None, rng: Any = None
    ) -> Tensor:
        rng, size = normalize_rng_param(rng), normalize_size_param(size)
        batch = compute_batch_shape(size, (utility, 1), (k, 0), (available, 1))
        next_rng, noise = gumbel(0.0, 1.0, size=(*batch, utility.shape[-1]), rng=rng, return_next_rng=True)
        draws = compute_visible_ordering(utility + noise, k, available, places)
        inputs = [rng, size, utility, k, available, places]
        return cls(inputs=inputs, outputs=[next_rng, draws])(*inputs)


class PlackettLuce(OrderingDistribution):
    r"""The Plackett-Luce distribution over orderings.

    .. math:: p(\sigma \mid u) = \prod_{m=1}^{k} \frac{\exp u_{\sigma_m}}{\sum_{l \ge m} \exp u_{\sigma_l}}

    A value lists item numbers from 0, best first, along its last axis. Places past the last observed one are ignored:
    draws hold -1 there, and observed values may leave them out.

    Parameters
    ----------
    utility : tensor_like of float, shape (..., n)
        Log-worths. Adding a constant changes nothing.
    k : tensor_like of int, optional
        How many places are observed (top-k). By default, all.
    available : tensor_like of bool, shape (..., n), optional
        Which items are on offer (a subset). By default, all.

    Examples
    --------
    >>> import numpy as np, pymc as pm, bayesdyad as bd
    >>> with pm.Model():
    ...     utility = pm.ZeroSumNormal("utility", shape=3)
    ...     y = bd.PlackettLuce("y", utility, k=2, observed=[[0, 1], [2, 0]])
    >>> float(pm.logp(bd.PlackettLuce.dist(np.log([3, 2, 1])), [0, 1, 2]).exp().eval().round(4))
    0.3333
    """

    rv_type = PlackettLuceRV
    rv_op = PlackettLuceRV.rv_op

    @classmethod
    def dist(cls, utility: Tensor, k: Tensor = None, available: Tensor = None, **kwargs: Any) -> Tensor:
        """Return an unnamed variable outside any model, for ``pm.draw`` or ``pm.logp``."""
        utility = as_item_vector(utility, "utility")
        return super().dist(
            [utility, *resolve_observation_parameters(utility, k, available, kwargs.get("shape"))], **kwargs
        )

    def support_point(
        rv: Tensor, size: Tensor, utility: Tensor, k: Tensor, available: Tensor, places: Tensor
    ) -> Tensor:
        return pt.broadcast_to(compute_visible_ordering(utility, k, available, places), rv.shape)

    def logp(value: Tensor, utility: Tensor, k: Tensor, available: Tensor, places: Tensor) -> Tensor:
        arranged = arrange(value, utility, k, available)
        logp = ranking_logp("strict", arranged.entries(utility), arranged.offsets, arranged.links, arranged.valid)
        return check_parameters(logp.reshape(arranged.batch), k >= 0, ~pt.isnan(logp), msg="k >= 0, finite utility")


class BilinearPlackettLuce(PlackettLuce):
    r"""The Plackett-Luce distribution with utility :math:`x^\top W y` (Schäfer & Hüllermeier 2015).

    The features are used as given: add a constant to `x` yourself if the items are to have main effects.

    Parameters
    ----------
    W : tensor_like of float, shape (p, q) or (..., p, q)
        Shared by the rankings, or given for each.
    x : tensor_like of float, shape (..., p)
        Context features, a row for each ranking.
    y : tensor_like of float, shape (n, q) or (..., n, q)
        Item features, shared by the rankings or given for each.
    k, available
        As for `PlackettLuce`.

    Examples
    --------
    >>> import numpy as np, pymc as pm, bayesdyad as bd
    >>> x, y = np.array([[1.0, 0.5], [1.0, -2.0]]), np.array([[0.0], [1.0], [2.0]])
    >>> with pm.Model():
    ...     W = pm.Normal("W", shape=(2, 1))
    ...     orderings = bd.BilinearPlackettLuce("orderings", W, x, y, observed=[[2, 1, 0], [0, 1, 2]])
    """

    rv_op = PlackettLuceRV.rv_op

    @classmethod
    def dist(  # type: ignore[override]
        cls, W: Tensor, x: Tensor, y: Tensor, k: Tensor = None, available: Tensor = None, **kwargs: Any
    ) -> Tensor:
        """Return an unnamed variable outside any model, for ``pm.draw`` or ``pm.logp``."""
        W, x, y = (pt.as_tensor(tensor) for tensor in (W, x, y))
        if W.ndim < 2 or x.ndim < 1 or y.ndim < 2:
            raise ModelError("W must have shape (p, q), x (..., p) and y (..., n, q).")
        for name, features, expected in (("x", x, W.type.shape[-2]), ("y", y, W.type.shape[-1])):
            if None not in (expected, features.type.shape[-1]) and expected != features.type.shape[-1]:
                raise ModelError(f"{name} has {features.type.shape[-1]} features, but W has shape {W.type.shape}.")
        # A matrix product would pair every x with every W of a batch.
        utility_draws = x @ W if W.ndim == 2 else (x[..., None] * W).sum(axis=-2)
        utility = utility_draws @ y.T if y.ndim == 2 else (utility_draws[..., None, :] * y).sum(axis=-1)
        return super().dist(utility, k, available, **kwargs)
