"""The private APIs of numba and nutpie are used only in `kernels.runtime`, and still have the expected form."""

import inspect
import re
from dataclasses import fields
from pathlib import Path

import numba
import numpy as np
from numba.core.caching import FunctionCache
from nutpie.compile_pymc import CompiledPyMCModel
from nutpie.compiled_pyfunc import from_pyfunc

import bayesdyad as bd
from bayesdyad.kernels.runtime.bits import leading_zeros, trailing_zeros
from bayesdyad.kernels.runtime.jit import log_add


def test_private_imports_are_confined_to_the_runtime_package():
    pattern = re.compile(r"^\s*(?:from|import) (?:numba\.(?!extending)|nutpie\.)", re.MULTILINE)
    root = Path(bd.__file__).parent
    directories = {path.parent for path in root.rglob("*.py") if pattern.search(path.read_text(encoding="utf-8"))}
    assert directories == {root / "kernels" / "runtime"}


def test_dispatchers_hold_their_cache_in_the_replaced_attribute():
    assert isinstance(numba.njit(cache=True)(log_add.py_func)._cache, FunctionCache)


def test_bit_counts():
    assert numba.njit(lambda bits: (leading_zeros(bits), trailing_zeros(bits)))(np.int64(40)) == (58, 3)


def test_nutpie_model_constructors_take_the_expected_arguments():
    expected = {"compiled_logp_func", "compiled_expand_func", "user_data", "initial_point_func", "_n_dim", "_shapes"}
    assert expected <= {field.name for field in fields(CompiledPyMCModel)}
    assert "make_initial_point_fn" in inspect.signature(from_pyfunc).parameters
