"""A part of a user's PyTensor graph as a function of some of its variables, vectorised over posterior draws."""

import threading
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.mode import Mode
from pytensor.compile.rewriting import inline_ofg_node
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Constant
from pytensor.graph.replace import clone_replace, vectorize_graph
from pytensor.graph.rewriting.basic import node_rewriter, out2in
from pytensor.graph.rewriting.utils import rewrite_graph
from pytensor.graph.traversal import ancestors
from pytensor.scalar import basic as scalar
from pytensor.scalar.math import Softplus
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.random.op import RNGConsumerOp
from pytensor.tensor.random.type import RandomType
from pytensor.xtensor import as_xtensor
from pytensor.xtensor.type import XTensorType

from bayesdyad._typing import Array, Tensor
from bayesdyad.errors import ModelError

# What NumPy and PyTensor raise for arrays whose shapes do not match.
SHAPE_ERRORS = (ValueError, IndexError, AssertionError)
# Each Op calls NumPy on all draws at once. Compiling with numba is no faster, and takes 2 to 17 s for each graph.
NUMPY_MODE = Mode(linker="py", optimizer=None)
# A PyTensor function keeps its arguments in shared storage, so calls must not overlap.
_LOCK = threading.RLock()

# The Python linker evaluates these scalar Ops one element at a time, 100 times slower than the equivalents here.
_NUMPY_EQUIVALENTS: dict[type, Callable[..., Tensor]] = {
    scalar.Identity: lambda x: x,
    scalar.Second: lambda template, x: pt.where(pt.isnan(template), x, x),
    scalar.Clip: lambda x, lower, upper: pt.where(x < lower, lower, pt.minimum(x, upper)),
    Softplus: lambda x: pt.maximum(x, 0) + pt.log1p(pt.exp(-pt.abs(x))),
}


@node_rewriter([Elemwise, OpFromGraph])
def _rewrite_for_numpy(fgraph: Any, node: Any) -> list[Tensor] | None:
    if isinstance(node.op, OpFromGraph):
        return None if isinstance(node.op, RNGConsumerOp) else inline_ofg_node(node)
    equivalent = _NUMPY_EQUIVALENTS.get(type(node.op.scalar_op))
    return None if equivalent is None else [equivalent(*node.inputs).astype(node.outputs[0].dtype)]


def to_tensor(variable: Tensor) -> Tensor:
    """Return a ``pymc.dims`` variable without its dim names, and any other variable unchanged."""
    return variable.values if isinstance(variable.type, XTensorType) else variable


def make_placeholder(variable: Tensor) -> Tensor:
    return pt.tensor(variable.name, dtype=variable.type.dtype, shape=variable.type.shape)


def lower_graph(outputs: Sequence[Tensor], placeholders: Mapping[Tensor, Tensor]) -> list[Tensor]:
    """Return a copy of the graph in plain tensor Ops, with each key of `placeholders` replaced by its value."""
    replacements = {
        variable: as_xtensor(value, variable.type.dims) if isinstance(variable.type, XTensorType) else value
        for variable, value in placeholders.items()
    }
    copies = clone_replace([to_tensor(output) for output in outputs], replacements)
    lowered = rewrite_graph(copies, include=["lower_xtensor"])
    return rewrite_graph(lowered, include=[], custom_rewrite=out2in(_rewrite_for_numpy, ignore_newtrees=False))


def _get_root_value(variable: Tensor) -> Array:
    if isinstance(variable.type, RandomType):
        raise ModelError(
            "The utility depends on a random quantity that is not a variable of the model, such as one from .dist() "
            "or a minibatch, so the draws do not determine it."
        )
    if isinstance(variable, SharedVariable):
        return variable.get_value()
    raise ModelError(f"The model depends on {variable}, which has no value.")


class GraphFunction:
    """`outputs` as a function of `inputs`. A shared variable keeps its value in `constants`, or else its current one.

    Attributes
    ----------
    inputs : list
        The given inputs that the outputs depend on.
    """

    def __init__(
        self, outputs: Sequence[Tensor], inputs: Collection[Tensor], constants: Mapping[Tensor, Any] | None = None
    ) -> None:
        constants = constants or {}
        self.inputs: list[Tensor] = []
        self._outputs = list(outputs)
        self._constants: dict[Tensor, Array] = {}
        self._compiled: dict[frozenset[Tensor], Callable[..., list[Array]]] = {}
        inputs = set(inputs)
        for variable in ancestors(outputs, inputs | constants.keys()):
            if variable in inputs:
                self.inputs.append(variable)
            elif variable in constants:
                self._constants[variable] = constants[variable]
            elif variable.owner is None and not isinstance(variable, Constant):
                self._constants[variable] = _get_root_value(variable)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_compiled": {}}

    def _compile_function(self, batched: frozenset[Tensor]) -> Callable[..., list[Array]]:
        placeholders = {variable: make_placeholder(variable) for variable in (*self.inputs, *self._constants)}
        outputs = lower_graph(self._outputs, placeholders)
        with_draws = {
            core: pt.tensor(dtype=core.dtype, shape=(None, *core.type.shape))
            for variable, core in placeholders.items()
            if variable in batched
        }
        if with_draws:
            outputs = vectorize_graph(outputs, with_draws)
        arguments = [with_draws.get(core, core) for core in placeholders.values()]
        return pytensor.function(arguments, outputs, mode=NUMPY_MODE, on_unused_input="ignore", trust_input=True)

    def _call_compiled(self, values: Mapping[Tensor, Array], batched: frozenset[Tensor]) -> list[Array]:
        values = {variable: values[variable] for variable in self.inputs} | self._constants
        arguments = [np.asarray(value, variable.type.dtype) for variable, value in values.items()]
        with _LOCK, np.errstate(all="ignore"):
            if batched not in self._compiled:
                self._compiled[batched] = self._compile_function(batched)
            return [np.asarray(result) for result in self._compiled[batched](*arguments)]

    def evaluate(self, values: Mapping[Tensor, Array]) -> list[Array]:
        """Return the outputs for one value of each input."""
        return self._call_compiled(values, frozenset())

    def evaluate_draws(
        self, draw_count: int, draws: Mapping[Tensor, Array], data: Mapping[Tensor, Array] | None = None
    ) -> list[Array]:
        """Return the outputs with a leading axis of draws, which the inputs in `draws` have too."""
        results = self._call_compiled({**draws, **(data or {})}, frozenset(draws.keys() & set(self.inputs)))
        return [
            np.broadcast_to(result, (draw_count, *result.shape[result.ndim - output.type.ndim :]))
            for result, output in zip(results, self._outputs, strict=True)
        ]
