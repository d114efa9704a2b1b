"""The observed rankings that a check looks at, with one row for each."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bayesdyad._typing import Array
from bayesdyad.api import Fit
from bayesdyad.api.mixture import ComponentFit
from bayesdyad.data import Rankings
from bayesdyad.data.comparison_graph import is_informative
from bayesdyad.data.counts import counts_of, has_counts
from bayesdyad.data.outcomes import draw_hard_labels
from bayesdyad.errors import DataError, FitError, ModelError
from bayesdyad.posterior.base import Posterior
from bayesdyad.posterior.distribution import RankingDistribution
from bayesdyad.posterior.draws import OTHER_CLASSES

# A sample keeps groups whole if that leaves at least this many.
_MIN_GROUPS = 50


@dataclass(frozen=True)
class Observations:
    sets: Rankings
    posterior: Posterior
    # Whether the posterior was fitted to these rankings.
    are_fitted: bool

    def distribution(self, draw_indices: Array) -> RankingDistribution:
        """Return what the model says of them at these draws."""
        distribution = self.posterior.distribution(self.sets, draw_indices)
        return distribution.left_out() if self.are_fitted else distribution


def _get_training_counts(fit: Fit, rng: np.random.Generator) -> Array:
    if isinstance(fit, ComponentFit):
        return fit.draw_members(rng)
    if OTHER_CLASSES in fit.posterior.draws.omitted:
        raise FitError(
            "One component of a mixture does not describe the other classes' members, who are in the training data "
            "too. Check it as one of the mixture's components, or pass rankings that are of this class as data=."
        )
    return counts_of(fit.data)


def _subsample_counts(
    data: Rankings, counts: Array, max_entries: int, group_names: Sequence[Any], rng: np.random.Generator
) -> Array:
    sizes = np.diff(data.offsets).astype(float)
    units = max((data.units(name) for name in group_names), key=np.max, default=np.zeros(len(data), int))
    sample = counts
    if (fraction := max_entries / (counts @ sizes)) < 1 and fraction * (units.max() + 1) >= _MIN_GROUPS:
        sample = counts * (rng.random(units.max() + 1) < fraction)[units]
    if sample @ sizes > max_entries:
        sample = rng.binomial(sample, max_entries / (sample @ sizes))
    if not sample.any():
        sample[rng.choice(np.flatnonzero(counts))] = 1
    return sample


def select_observations(
    fit: Fit, data: Rankings | None, entries: int, rng: np.random.Generator, whole: Sequence[Any] = ()
) -> Observations:
    """Repeat each counted row, and keep a random sample if that makes more than about this many entries.

    A row with a weight that is not a count makes one observation, of that weight. Where `whole` names groups, the
    sample is of groups.
    """
    if not isinstance(fit, Fit):
        raise ModelError("A check takes a Fit: from model.fit(), or from model.sample_prior() for the prior.")
    if data is None or data is fit.data:
        data = fit.data
        counts = _get_training_counts(fit, rng)
        are_fitted = fit.method != "prior"
    else:
        data = fit.set_builder.complete(data)
        counts = counts_of(data)
        are_fitted = False
    counts = counts * is_informative(data)
    if not counts.any():
        raise DataError("No ranking compares two items, so there is nothing to check.")
    groups = [name for name in whole if name in list(data.groups.columns)]
    selected = data[np.repeat(np.arange(len(data)), _subsample_counts(data, counts, entries, groups, rng))]
    if has_counts(data):
        selected = replace(selected, weights=np.ones(len(selected)))
    return Observations(draw_hard_labels(selected, rng), fit.posterior, are_fitted)
