"""The base of terms whose priors may be given for each feature by name, and in the features' own units."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np

from bayesdyad.errors import ModelError, closest, listing, require_choice, show
from bayesdyad.priors import Prior
from bayesdyad.priors.conversion import as_prior
from bayesdyad.terms.base import Term
from bayesdyad.terms.encoding import Feature

# A coefficient's typical scale is 1, or less if the utility's standard deviation would otherwise exceed this.
_MAX_UTILITY_SD = 3.0


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class FeatureTerm(Term):
    units: Literal["standardised", "own"] = field(default="standardised")

    def __post_init__(self) -> None:
        require_choice("units", self.units, ("standardised", "own"))
        if self.units == "own" and self.prior is None and self.scale is None:
            raise ModelError('units="own" says how to read prior= or scale=, and neither is given.')
        super().__post_init__()

    @property
    def named_priors(self) -> Mapping[str, Any]:
        return {str(name): prior for name, prior in self.prior.items()} if isinstance(self.prior, Mapping) else {}

    @property
    def given_priors(self) -> Mapping[str, Any]:
        if not isinstance(self.prior, Mapping):
            return super().given_priors
        return {f"{self.name} {name} prior": prior for name, prior in self.named_priors.items()}

    @property
    def shared_prior(self) -> Any:
        return None if isinstance(self.prior, Mapping) else self.prior

    def require_named_among(self, features: Collection[str]) -> None:
        for name in self.named_priors:
            if name not in features:
                raise ModelError(
                    f"prior= names {show(name)}, which this {type(self).__name__} term does not fit. It fits "
                    f"{listing(features)}.{closest(name, features)}"
                )

    def is_in_own_units(self, feature: Feature) -> bool:
        """A learned scale has no units, so features that keep the default prior stay standardised."""
        is_given = feature.name in self.named_priors or self.shared_prior is not None or self.scale is not None
        return self.units == "own" and is_given

    def encoded(self, feature: Feature) -> Feature:
        """Give a category a coefficient for each level, if its prior is about those."""
        is_signed = feature.name in (getattr(self, "signs", None) or ())
        has_own_prior = is_signed or feature.name in self.named_priors or self.is_in_own_units(feature)
        if feature.missing == "indicator" and has_own_prior:
            raise ModelError(
                f"{show(feature.name)} has missing values, and its sign or prior does not describe their indicator. "
                'Fill them in, or pass blank_features="omit".'
            )
        return replace(feature, by_level=True) if feature.levels and self.is_in_own_units(feature) else feature

    def prior_for(self, features: list[Feature], *, centred: bool = True) -> Prior:
        """Return the prior, on the standardised scale, of features that share one."""
        first = features[0]
        if first.name in self.named_priors:
            prior = as_prior(self.named_priors[first.name])
        else:
            prior = self.block_prior(min(_MAX_UTILITY_SD / math.sqrt(len(features)), 1.0), centred=centred)
        if first.levels or not self.is_in_own_units(first):
            return prior
        return prior.rescaled(np.array([feature.sd for feature in features]))
