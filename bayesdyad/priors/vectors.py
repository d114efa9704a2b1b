"""Priors whose parameters are arrays. PyMC drops a Series' labels, so they cannot be matched to features or items."""

import numpy as np

from bayesdyad.errors import ModelError
from bayesdyad.priors.blocks import Block


def check_shape(block: Block, shape: tuple[int, ...]) -> None:
    """Refuse a prior with an array of parameters."""
    if np.prod(shape) > 1:
        raise ModelError(
            f"The prior of {block.stem} has shape {shape}. PyMC keeps no labels, so its elements could be matched to "
            'the wrong features or items. Give Linear and Varying priors by name, as in prior={"price": ...}. For a '
            "prior mean of each item or level, make it a feature and add Offset."
        )
