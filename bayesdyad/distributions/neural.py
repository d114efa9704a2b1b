"""The Plackett-Luce distribution with a neural utility."""

from collections.abc import Iterable, Sequence
from typing import Any

import pytensor.tensor as pt

from bayesdyad._typing import Tensor
from bayesdyad.distributions.plackett_luce import PlackettLuce, PlackettLuceRV
from bayesdyad.errors import ModelError, require_choice


def apply_layers(first_layer: Tensor, hidden: Iterable[Sequence[Tensor]], output: Tensor, activation: str) -> Tensor:
    """Return a network's output, from its first layer's pre-activations and each later layer's weights and bias."""
    functions = {"tanh": pt.tanh, "relu": lambda x: pt.maximum(x, 0), "sigmoid": pt.sigmoid, "softplus": pt.softplus}
    require_choice("activation", activation, functions)
    activations = functions[activation](first_layer)
    for weights, bias in hidden:
        activations = functions[activation](activations @ weights + bias)
    return (activations * output.ravel()).sum(axis=-1)


def _split_weights_and_bias(layer: Any) -> tuple[Tensor, Tensor]:
    is_pair = isinstance(layer, tuple | list) and len(layer) == 2 and getattr(layer[0], "ndim", 0) > 0
    weights, bias = layer if is_pair and (layer[0].ndim == 2 or getattr(layer[1], "ndim", 0) == 0) else (layer, None)
    return pt.as_tensor(weights), 0.0 if bias is None else pt.as_tensor(bias)


class NeuralPlackettLuce(PlackettLuce):
    """The Plackett-Luce distribution whose utility is a multi-layer perceptron on [x, y] (Schäfer & Hüllermeier 2016).

    Parameters
    ----------
    layers : list
        A pair (weights, bias) for each hidden layer, then the output weights. Weights have shape (inputs, units); the
        first layer's inputs are x and then y. The output is a vector or one column, and a bias there would cancel.
    x : tensor_like of float, shape (..., p)
        Context features, a row for each ranking.
    y : tensor_like of float, shape (n, q) or (..., n, q)
        Item features. For items without any, pass the identity matrix.
    k, available
        As for `PlackettLuce`.
    activation : {"tanh", "relu", "sigmoid", "softplus"}

    Examples
    --------
    >>> import numpy as np, pymc as pm, bayesdyad as bd
    >>> with pm.Model():
    ...     layers = [(pm.Normal("W", shape=(1 + 3, 8)), pm.Normal("b", shape=8)), pm.Normal("v", shape=8)]
    ...     y = bd.NeuralPlackettLuce("y", layers, [[0.5], [-2.0]], np.eye(3), observed=[[2, 1, 0], [0, 1, 2]])
    """

    rv_op = PlackettLuceRV.rv_op

    @classmethod
    def dist(  # type: ignore[override]
        cls,
        layers: Sequence[Any],
        x: Tensor,
        y: Tensor,
        k: Tensor = None,
        available: Tensor = None,
        *,
        activation: str = "tanh",
        **kwargs: Any,
    ) -> Tensor:
        """Return an unnamed variable outside any model, for ``pm.draw`` or ``pm.logp``."""
        x, y = pt.as_tensor(x), pt.as_tensor(y)
        if not isinstance(layers, list | tuple) or len(layers) < 2 or x.ndim < 1 or y.ndim < 2:
            raise ModelError("layers must be [(weights, bias), ..., output weights], x (..., p) and y (..., n, q).")
        parts = [_split_weights_and_bias(layer) for layer in layers]
        width = None if None in (x.type.shape[-1], y.type.shape[-1]) else x.type.shape[-1] + y.type.shape[-1]
        for depth, (weights, _) in enumerate(parts, start=1):
            shape = (*weights.type.shape, 1)[:2] if depth == len(parts) else weights.type.shape
            if len(shape) != 2 or (None not in (width, shape[0]) and shape[0] != width):
                raise ModelError(f"Layer {depth} has weights of shape {weights.type.shape}, but {width} inputs.")
            width = shape[1]
        if width not in (1, None):
            raise ModelError(f"The last layer must give one utility, and gives {width}.")
        (first, bias), *hidden, (output, _) = parts
        first_layer = (x @ first[: x.shape[-1]])[..., None, :] + y @ first[x.shape[-1] :] + bias
        return super().dist(apply_layers(first_layer, hidden, output, activation), k, available, **kwargs)
