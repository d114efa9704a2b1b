"""Models for ``nutpie.sample``. nutpie has no public constructor for a C or a Python log density."""

from collections.abc import Callable
from dataclasses import fields
from typing import Any

import numpy as np

from bayesdyad._typing import Array
from bayesdyad.kernels.runtime.native import NativeDensity


def build_native_model(native: NativeDensity, size: int, draw_start: Callable[[int], Array]) -> Any:
    """Wrap C functions as nutpie wraps those that it compiles from a PyMC model."""
    from nutpie.compile_pymc import CompiledPyMCModel

    arguments = {
        "compiled_logp_func": native.log_density,
        "compiled_expand_func": native.keep,
        "user_data": native.program,
        "logp_func": native,  # Keeps the arrays alive.
        "initial_point_func": draw_start,
        "n_expanded": size,
        "_n_dim": size,
        "shape_info": (["point"], [slice(0, size)], [(size,)]),
        "_shapes": {"point": (size,)},
        "_coords": {},
        "dims": {},
    }
    return CompiledPyMCModel(**({field.name: None for field in fields(CompiledPyMCModel)} | arguments))


def build_python_model(
    value_and_gradient: Callable[[Array], tuple[float, Array]], size: int, draw_start: Callable[[int], Array]
) -> Any:
    """Wrap a Python log density, which nutpie calls with the GIL held."""
    from nutpie.compiled_pyfunc import from_pyfunc

    def expand_point(point: Array) -> dict[str, Array]:
        return {"point": point}

    variables = [np.dtype(float)], [(size,)], ["point"]
    return from_pyfunc(
        size, lambda: value_and_gradient, lambda *_: expand_point, *variables, make_initial_point_fn=draw_start
    )
