"""What any `Fit` says of one respondent's utilities before they respond."""

import weakref
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from bayesdyad._threads import one_blas_thread
from bayesdyad._typing import Array
from bayesdyad.api import Fit
from bayesdyad.data import Rankings
from bayesdyad.data.comparison_graph import is_informative
from bayesdyad.elicit.deviation import Deviation, TrainingResponses
from bayesdyad.errors import FitError, ModelError, require_choice, show
from bayesdyad.kernels import layout
from bayesdyad.model.inputs import Inputs
from bayesdyad.posterior.base import Posterior
from bayesdyad.priors.blocks import CONTEXT, ITEM
from bayesdyad.terms.base import ids_of

_POSTERIOR_DRAWS = 1024
# How many new respondents are drawn at each posterior draw, at most.
_MAX_COPIES = 64
# A group with fewer labels is more likely a region or a site than a respondent.
_MIN_RESPONDENTS = 20
# The sample of the training data from which a deviation is learned, and the draws that give its mean utilities.
_TRAINING_RESPONDENTS = 500
_TRAINING_ENTRIES = 20_000
_MEAN_DRAWS = 200


def get_respondent_codes(data: Rankings, kind: str) -> Array:
    """Number each ranking's id of this kind from 0."""
    return pd.factorize(ids_of(data, kind).codes[data.offsets[:-1]])[0]


def find_respondent_kind(data: Rankings, inputs: Inputs, by: str | None) -> str:
    """Return the kind of id that names a respondent: `by`, or the finest grouping that can be one, or the context."""
    if by is not None:
        require_choice("by", by, [CONTEXT, *data.groups.columns])
        return f"group:{by}" if by in data.groups.columns else CONTEXT
    counts = {}
    for grouping_factor in [
        *(f"group:{name}" for name in data.groups.columns),
        *[CONTEXT] * ("context" in data.columns),
    ]:
        codes = get_respondent_codes(data, grouping_factor)
        count = codes.max(initial=-1) + 1
        features = data.context_features.iloc[data.context_codes[data.offsets[:-1]]]
        is_modelled = grouping_factor in inputs.id_kinds and (features.groupby(codes).nunique() <= 1).all(axis=None)
        if is_modelled or _MIN_RESPONDENTS <= count < len(data):
            counts[grouping_factor] = (is_modelled and count >= _MIN_RESPONDENTS, count, is_modelled)
    return max(counts, key=counts.__getitem__, default=CONTEXT)


def relabel_as_new(sets: Rankings, kind: str, copy_count: int = 1) -> Rankings:
    """Return the sets several times over, each time with new ids for their respondents."""
    copies = sets[np.tile(np.arange(len(sets)), copy_count)]
    codes = get_respondent_codes(sets, kind)
    new_codes = (codes + (codes.max() + 1) * np.arange(copy_count)[:, None]).ravel()
    labels = pd.Index([f"(new {code})" for code in range(new_codes.max() + 1)])
    if kind != CONTEXT:
        return replace(copies, groups=copies.groups.assign(**{kind.removeprefix("group:"): labels[new_codes]}))
    first_entries = copies.offsets[np.unique(new_codes, return_index=True)[1]]
    return replace(
        copies,
        context_features=copies.context_features.iloc[copies.context_codes[first_entries]].set_axis(labels),
        context_codes=new_codes[layout.owners(copies.offsets)].astype(np.int32),
        columns={"context": "context", **copies.columns},
    )


def _sample_respondents(data: Rankings, grouping_factor: str, rng: np.random.Generator) -> tuple[Rankings, Array]:
    """Return the rankings of some respondents, and each ranking's respondent. A counted row stands for several."""
    data = data[is_informative(data)]
    codes = get_respondent_codes(data, grouping_factor)
    count = min(_TRAINING_RESPONDENTS, max(_TRAINING_ENTRIES * (codes.max() + 1) // len(data.links), _MIN_RESPONDENTS))
    if codes.max() + 1 == len(data) and np.ptp(data.weights):
        rows = rng.choice(len(data), count, p=data.weights / data.weights.sum())
        return replace(data[rows], weights=np.ones(count)), np.arange(count)
    is_selected = (rng.permutation(codes.max() + 1) < count)[codes]
    return data[is_selected], pd.factorize(codes[is_selected])[0]


@dataclass(frozen=True, eq=False)
class Population:
    posterior: Posterior
    # The kind of id that names a respondent, and those of the training data.
    kind: str
    known_respondents: pd.Index
    # The family's own parameters, at their posterior mean.
    family_parameters: list[Array]
    # None if the model has its own term for a respondent.
    deviation: Deviation | None = None

    @classmethod
    def from_fit(cls, fit: Fit, by: str | None) -> Self:
        if not isinstance(fit, Fit):
            raise ModelError(f"The loop starts from a Fit, as Model.fit returns, and not {show(type(fit).__name__)}.")
        cached = _POPULATIONS.setdefault(fit, {})
        if by not in cached:
            with one_blas_thread():
                cached[by] = cls._build(fit.posterior, fit.data, by)
        return cached[by]

    @classmethod
    def _build(cls, posterior: Posterior, data: Rankings, by: str | None) -> Self:
        if not is_informative(data).any():
            raise FitError("This fit keeps no rankings, so it does not show how respondents differ. Use suggest.")
        grouping_factor = find_respondent_kind(data, posterior.inputs, by)
        family_parameters = [
            values.mean(axis=0) for values in posterior.extras(posterior.evenly_spaced(_POSTERIOR_DRAWS))
        ]
        population = cls(posterior, grouping_factor, ids_of(data, grouping_factor).labels, family_parameters)
        # With one ranking each, a term for the respondent cannot tell what would persist from what is noise.
        has_repeats = bool(np.median(np.bincount(get_respondent_codes(data, grouping_factor))) > 1)
        has_term = grouping_factor in posterior.inputs.id_kinds - posterior.family.id_kinds and posterior.n_classes == 1
        if has_term and has_repeats and not posterior.draws.plug_in:
            return population
        rng = np.random.default_rng(0)
        sample, codes = _sample_respondents(data, grouping_factor, rng)
        anonymous = relabel_as_new(sample, grouping_factor) if grouping_factor in posterior.inputs.id_kinds else sample
        utility = posterior.utilities(anonymous, posterior.evenly_spaced(_MEAN_DRAWS)).mean(axis=0)
        responses = TrainingResponses(sample, codes, utility, posterior.family.likelihood(sample), family_parameters)
        deviation = Deviation.learn(responses, posterior.inputs, rng, learns_scale=has_repeats)
        return replace(population, deviation=deviation)

    @property
    def group(self) -> str | None:
        """The name of the group of respondents, or None if they are contexts."""
        return None if self.kind == CONTEXT else self.kind.removeprefix("group:")

    @property
    def inputs(self) -> Inputs:
        """What has parameters of its own once each respondent is followed."""
        has_item_effects = self.deviation is not None and self.deviation.design.items is not None
        respondent_inputs = Inputs({}, frozenset([CONTEXT, *[ITEM] * has_item_effects]), reads_context_ids=True)
        return Inputs.union([self.posterior.inputs, respondent_inputs])

    def sample_utilities(self, sets: Rankings, count: int, rng: np.random.Generator, *, is_new: bool) -> Array:
        """Return up to about `count` draws of one respondent's utilities, as (draw, entry)."""
        draw_indices = self.posterior.evenly_spaced(_POSTERIOR_DRAWS)
        copy_count = 1
        if is_new and self.kind in self.posterior.inputs.id_kinds:
            copy_count = min(-(-count // len(draw_indices)), _MAX_COPIES)
            sets_of_copies = relabel_as_new(sets, self.kind, copy_count)
        else:
            sets_of_copies = sets
        utility = self.posterior.utilities(sets_of_copies, draw_indices).reshape(len(draw_indices), copy_count, -1)
        if self.deviation is None:
            return utility.reshape(-1, len(sets.links))
        # The deviation takes the place of the model's own variation between respondents, which is averaged out.
        shared = utility.mean(axis=1)[np.arange(count) % len(draw_indices)]
        return self.deviation.factor * shared + self.deviation.sample(sets, count, rng)


# Learning a deviation takes about a second, and `replay` starts a loop for every respondent.
_POPULATIONS: weakref.WeakKeyDictionary[Fit, dict] = weakref.WeakKeyDictionary()
