"""The extension and the divergence as PyTensor graphs. This module is imported only when one is asked for."""

import pytensor.tensor as pt
from pytensor.gradient import disconnected_grad

from bayesdyad._typing import Tensor
from bayesdyad.errors import ModelError
from bayesdyad.lovasz.functions import Submodular, require_function
from bayesdyad.lovasz.inputs import compute_tier_keys, is_symbolic, validate_scores


def get_item_count(per_item: Tensor, name: str) -> int:
    """Return the length of the last axis, which must be known when the graph is built."""
    if per_item.ndim == 0:
        raise ModelError(f"{name} needs a last axis that runs over the items.")
    if per_item.type.shape[-1] is not None:
        return int(per_item.type.shape[-1])
    try:
        return int(per_item.shape[-1].eval(mode="FAST_COMPILE"))
    except Exception as error:
        raise ModelError(f"The number of items in {name} is unknown. Fix it with pt.specify_shape.") from error


def _prepare_scores(x: Tensor, f: Submodular) -> tuple[Tensor, int, Tensor]:
    """Return the scores, their number, and each item's position when sorted."""
    x = pt.as_tensor(x if is_symbolic(x) else validate_scores(x, f)).astype("float64")
    count = get_item_count(x, "the scores") if not isinstance(f, Submodular) or f.size is None else f.size
    require_function(f, x.type.shape[-1] if x.ndim else 0)
    return x, count, pt.argsort(pt.argsort(-disconnected_grad(x), axis=-1), axis=-1)


def extension(x: Tensor, f: Submodular) -> Tensor:
    x, count, score_positions = _prepare_scores(x, f)
    return (x * f.gains(score_positions, count, pt.as_tensor)).sum(axis=-1)


def divergence(x: Tensor, ordering: Tensor, f: Submodular) -> Tensor:
    x, count, score_positions = _prepare_scores(x, f)
    if is_symbolic(ordering):
        matches = pt.eq(ordering[..., None, :], pt.arange(count)[:, None])
        tiers = pt.where(matches, pt.arange(ordering.shape[-1]), count).min(axis=-1)
    else:
        tiers = pt.as_tensor(compute_tier_keys(ordering, count))
    positions = pt.argsort(pt.argsort(tiers * count + score_positions, axis=-1), axis=-1)
    return (x * (f.gains(score_positions, count, pt.as_tensor) - f.gains(positions, count, pt.as_tensor))).sum(axis=-1)
