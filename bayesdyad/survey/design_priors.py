"""The attributes of a planned study, and what is believed of their levels beforehand."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd

from bayesdyad._typing import Array
from bayesdyad.api import Fit
from bayesdyad.data.source import as_names
from bayesdyad.errors import ModelError, closest, listing, show
from bayesdyad.kernels.priors import zero_sum
from bayesdyad.survey.attributes import part_worths

# Of each part-worth around what `prior=` says. Most part-worths of real studies lie within twice this of zero.
_PRIOR_SD = 0.5


@dataclass(frozen=True, eq=False)
class Attribute:
    name: str
    levels: pd.Index
    # Each level's part-worth.
    means: Array
    sds: Array
    # Whether it has one slope, and not a part-worth for each level.
    is_linear: bool = False

    @classmethod
    def of(cls, name: str, levels: Any, posterior_samples: Any, *, is_linear: bool) -> Self:
        is_list = pd.api.types.is_list_like(levels) and not isinstance(levels, Mapping | set | pd.DataFrame)
        index = pd.Index(list(levels) if is_list else [], tupleize_cols=False)
        if len(index) < 2 or index.has_duplicates or index.hasnans:
            raise ModelError(f"{show(name)} needs a list of two or more different levels, with none blank.")
        is_slope = isinstance(posterior_samples, Real)
        if (is_linear or is_slope) and not pd.api.types.is_numeric_dtype(index):
            raise ModelError(f"{show(name)} has a slope, so its levels must be numbers, and not {listing(index)}.")
        means = np.zeros(len(index))
        if is_slope:
            means = float(posterior_samples) * index.to_numpy(float)
        elif isinstance(posterior_samples, Mapping | pd.Series):
            given = pd.Series(posterior_samples, dtype=float)
            if set(given.index) != set(index):
                raise ModelError(f"The prior of {show(name)} needs a part-worth for each of {listing(index)}.")
            means = given.reindex(index).to_numpy()
        elif posterior_samples is not None:
            raise ModelError(f"The prior of {show(name)} must be a slope, or a dict of part-worths by level.")
        if not np.isfinite(means).all():
            raise ModelError(f"The prior of {show(name)} must be finite.")
        return cls(name, index, means - means.mean(), np.full(len(index), _PRIOR_SD), is_linear)

    @property
    def coding(self) -> Array:
        """Return (level, parameter) columns that are orthonormal and sum to zero."""
        if not self.is_linear:
            return zero_sum.extend(np.eye(len(self.levels) - 1)).T
        centred = self.levels.to_numpy(float) - np.mean(self.levels)
        return (centred / np.linalg.norm(centred))[:, None]


def require_known(names: Collection[Any], known: Sequence[Any], argument: str) -> None:
    for name in names:
        if name not in known:
            raise ModelError(
                f"{argument} names {show(name)}, and there are only {listing(known)}.{closest(name, known)}"
            )


def resolve_attributes(
    levels: Mapping[str, Any], prior: Mapping[str, Any] | None, fit: Fit | None, linear: Any = ()
) -> list[Attribute]:
    if prior is not None and fit is not None:
        raise ModelError("Pass prior= or a pilot's fit=, and not both.")
    if not isinstance(prior, Mapping | None) or not isinstance(fit, Fit | None):
        raise ModelError("prior= must be a dict by attribute, and fit= a Fit.")
    beliefs = prior or {}
    require_known(beliefs, list(levels), "prior=")
    require_known(as_names(linear), list(levels), "linear=")
    attributes = [
        Attribute.of(name, attribute, beliefs.get(name), is_linear=name in as_names(linear))
        for name, attribute in levels.items()
    ]
    if fit is None:
        return attributes
    table = part_worths(fit, levels={attribute.name: attribute.levels.tolist() for attribute in attributes})
    piloted = []
    for attribute in attributes:
        rows = table.loc[[(attribute.name, level) for level in attribute.levels]]
        sds = rows["sd"].fillna(0).to_numpy()
        piloted.append(Attribute(attribute.name, attribute.levels, rows["mean"].to_numpy(), sds, attribute.is_linear))
    return piloted
