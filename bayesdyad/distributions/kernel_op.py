"""The bridge from a numba kernel to a PyTensor Op, and to that Op's version on the numba back end."""

import re
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import DisconnectedType, grad_not_implemented, grad_undefined
from pytensor.graph.basic import Apply
from pytensor.graph.op import Op
from pytensor.link.numba.dispatch.basic import register_funcify_default_op_cache_key
from pytensor.tensor.exceptions import ShapeError

from bayesdyad._typing import Tensor
from bayesdyad.kernels.runtime.caching import compute_fingerprint


def _parse_core_dims(side: str) -> list[list[str]]:
    return [[dim for dim in dims.split(",") if dim] for dims in re.findall(r"\((.*?)\)", side)]


class KernelOp(Op):
    """An Op that calls a kernel. Subclasses give its signature and types, and a gradient if it has one."""

    __props__: tuple[str, ...] = ()
    gufunc_signature: ClassVar[str]
    input_dtypes: ClassVar[str]
    output_dtypes: ClassVar[str]
    kernel: Callable[..., Any]

    def _parse_signature(self) -> tuple[list[list[str]], list[list[str]]]:
        inputs, outputs = self.gufunc_signature.split("->")
        return _parse_core_dims(inputs), _parse_core_dims(outputs)

    def make_node(self, *arguments: Tensor) -> Any:
        inputs = [
            pt.as_tensor(argument).astype(dtype)
            for argument, dtype in zip(arguments, self.input_dtypes.split(), strict=True)
        ]
        outputs = [
            pt.tensor(dtype=dtype, shape=(None,) * len(dims))
            for dtype, dims in zip(self.output_dtypes.split(), self._parse_signature()[1], strict=True)
        ]
        return Apply(self, inputs, outputs)

    def perform(self, node: Any, inputs: Sequence[Any], storage: Sequence[list[Any]]) -> None:
        results = self.kernel(*(np.ascontiguousarray(value) for value in inputs))
        for output_storage, result in zip(storage, results if len(storage) > 1 else [results], strict=True):
            output_storage[0] = result

    def infer_shape(self, node: Any, shapes: Sequence[Sequence[Tensor]]) -> list[tuple[Tensor, ...]]:
        input_dims, output_dims = self._parse_signature()
        lengths = {
            d: n for dims, shape in zip(input_dims, shapes, strict=True) for d, n in zip(dims, shape, strict=True)
        }
        if any(dim not in lengths for dims in output_dims for dim in dims):
            raise ShapeError("The size of the output depends on the values of the input.")
        return [tuple(lengths[dim] for dim in dims) for dims in output_dims]

    def connection_pattern(self, node: Any) -> list[list[bool]]:
        return [[a.dtype == b.dtype == "float64" for b in node.outputs] for a in node.inputs]

    def pullback(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor], cotangents: Sequence[Tensor]) -> Any:
        used = [None if isinstance(cotangent.type, DisconnectedType) else cotangent for cotangent in cotangents]
        known = self.input_cotangents(inputs, outputs, used)
        missing = grad_not_implemented if "float64" in self.output_dtypes else grad_undefined
        return [
            known.get(position, missing(self, position, variable)) if any(connected) else DisconnectedType()()
            for position, (variable, connected) in enumerate(
                zip(inputs, self.connection_pattern(outputs[0].owner), strict=True)
            )
        ]

    def input_cotangents(
        self, inputs: Sequence[Tensor], outputs: Sequence[Tensor], cotangents: Sequence[Tensor | None]
    ) -> dict[int, Tensor]:
        """Return the cotangent of each differentiable input, by position. An unused output's cotangent is None."""
        return {}


def _compute_kernel_version(kernel: Callable[..., Any]) -> int:
    """Fingerprint the kernel's source, which PyTensor's cache key would otherwise ignore."""
    return int(compute_fingerprint(getattr(kernel, "py_func", kernel).__code__.co_filename), 16)


@register_funcify_default_op_cache_key(KernelOp)
def _funcify_for_numba(op: KernelOp, node: Any = None, **kwargs: Any) -> tuple[Callable[..., Any], int]:
    return op.kernel, _compute_kernel_version(op.kernel)
