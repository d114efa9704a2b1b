"""A feature that enters the utility as it is."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from bayesdyad.data import Rankings
from bayesdyad.data.features import is_categorical
from bayesdyad.errors import DataError, ModelError, show
from bayesdyad.priors.blocks import Block
from bayesdyad.registry import register
from bayesdyad.terms.base import SIDES, Component, Effect, LinearComponent, Needs, Term, codes_of, features_of
from bayesdyad.terms.design import Design


@register("Offset")
@dataclass(frozen=True, eq=False, repr=False)
class Offset(Term):
    """A feature with its coefficient fixed at 1, in its own units: a log exposure, or another model's utilities.

    ``Linear()`` leaves that feature out, unless it is named.

    Parameters
    ----------
    feature : str
        A numeric item or dyad feature.
    name : str
        By which `Fit.without` leaves it out.

    Examples
    --------
    >>> import bayesdyad as bd, numpy as np, pandas as pd
    >>> shelves = pd.DataFrame({"log_shelves": np.log([3.0, 1.0])}, ["tea", "coffee"])
    >>> orderings = [["tea", "coffee"], ["coffee", "tea"]]
    >>> sales = bd.Rankings.from_orderings(orderings, weight=[30, 10], item_features=shelves)
    >>> bd.Model(sales, bd.Items() + bd.Offset("log_shelves")).fit("mle").summary()["mean"].abs().round(6).tolist()
    [0.0, 0.0]
    """

    feature: str
    name: str = field(default="offset", kw_only=True)
    precedence: ClassVar[int] = -1

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.scale is not None or self.prior is not None:
            raise ModelError("An Offset has no parameter, so it takes no scale= or prior=.")
        if not isinstance(self.feature, str):
            raise ModelError(f"Offset takes the name of one feature, not {show(self.feature)}.")

    def needs(self) -> Needs:
        return Needs()

    def build(self, data: Rankings, claimed: set[Effect]) -> Sequence[Component]:
        picked = self.pick_features(data, [self.feature], SIDES)
        side = next(side for side in reversed(SIDES) if picked[side])
        if is_categorical(features_of(data, side)[self.feature]):
            raise ModelError(f"An offset must be a number, and {show(self.feature)} is a category.")
        if side == "context" and not data.context_varies:
            raise ModelError(f"The offset {show(self.feature)} cancels: it adds the same to every item in a ranking.")
        claimed.add(("offset", self.feature))
        return [FixedEffect(side, self.feature)]


@register("fixed effect")
@dataclass(frozen=True, eq=False)
class FixedEffect(LinearComponent):
    side: str
    feature: str
    blocks: tuple[Block, ...] = ()

    @property
    def features(self) -> Mapping[str, Sequence[str]]:
        return {self.side: [self.feature]}

    def design(self, data: Rankings) -> Design:
        values = features_of(data, self.side)[self.feature]
        if is_categorical(values):
            raise DataError(f"The {self.side} feature {show(self.feature)} was a number in training, and is now text.")
        if values.hasnans:
            raise DataError(f"The offset {show(self.feature)} has missing values. Fill them in.")
        return Design.fixed(np.asarray(values, float)[codes_of(data, self.side)])
