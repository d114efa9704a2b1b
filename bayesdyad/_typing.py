"""Type aliases shared by every layer."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]
type Seed = int | np.random.Generator | None
# A PyTensor variable, or anything that converts to one. Not imported, so that the alias costs nothing.
type Tensor = Any
# Registers an array as named data of the PyMC model in context.
type Share = Callable[[str, Array], Tensor]
