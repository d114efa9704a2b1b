"""Random generators from users' seeds."""

import numpy as np

from bayesdyad._typing import Seed
from bayesdyad.errors import ModelError, show


def generator(random_seed: Seed) -> np.random.Generator:
    try:
        return np.random.default_rng(random_seed)
    except (TypeError, ValueError) as error:
        raise ModelError(
            f"random_seed= must be a whole number from 0, or a Generator, not {show(random_seed)}."
        ) from error
