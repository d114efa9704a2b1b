"""Log densities that a kernel calls by address, whether they are compiled or written in Python."""

import ctypes
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from bayesdyad._typing import Array

_DOUBLES = ctypes.POINTER(ctypes.c_double)
# The convention of `NativeDensity.log_density`: size, point, gradient, value and program. It returns 0 for success.
_PROTOTYPE = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64, _DOUBLES, _DOUBLES, _DOUBLES, ctypes.c_int64)


@intrinsic
def call_log_density(_: Any, function: Any, size: Any, point: Any, gradient: Any, value: Any, program: Any) -> Any:
    """Every argument but `size` is an address. Return the status."""
    word = ir.IntType(64)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.call(
            builder.inttoptr(arguments[0], ir.FunctionType(word, [word] * 5).as_pointer()), arguments[1:]
        )

    return types.int64(*[types.int64] * 6), generate


class PythonCallback:
    """A Python function in the C convention. C cannot propagate an exception, so `raise_pending` does."""

    def __init__(self, value_and_gradient: Callable[[Array], tuple[float, Array]]) -> None:
        self._value_and_gradient = value_and_gradient
        self._exception: BaseException | None = None
        self._function = _PROTOTYPE(self._evaluate)
        self.address = ctypes.cast(self._function, ctypes.c_void_p).value or 0

    def _evaluate(self, size: int, point: Any, gradient: Any, value: Any, program: int) -> int:
        if self._exception is not None:
            return 1
        try:
            with np.errstate(all="ignore"):  # The caller rejects a step that overflows.
                value[0], result = self._value_and_gradient(np.ctypeslib.as_array(point, (size,)).copy())
            np.ctypeslib.as_array(gradient, (size,))[:] = result
        except BaseException as exception:
            self._exception = exception
            return 1
        return 0

    def raise_pending(self) -> None:
        if self._exception is not None:
            raise self._exception
