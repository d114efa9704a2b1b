"""A respondent's deviation from a model that has no term for it, with a covariance learned from the training data.

A respondent's utility is ``factor * u + design @ effects``, with u from the fit and normal effects. The factor undoes
the attenuation of a fit that took the deviations for noise. Both it and the covariance come from stochastic EM.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import sparse

from bayesdyad._typing import Array
from bayesdyad.data import Rankings
from bayesdyad.errors import holding_warnings
from bayesdyad.families import Likelihood
from bayesdyad.kernels import layout
from bayesdyad.model.inputs import Inputs
from bayesdyad.priors.blocks import ITEM
from bayesdyad.terms.base import codes_of, features_of
from bayesdyad.terms.encoding import Encoding

_GUMBEL_VARIANCE = np.pi**2 / 6
# One ranking each cannot tell deviation from noise. At this sd, a respondent repeats the order of a pair about 5 times
# in 6. It is also where EM starts when the scale is learned.
_DEFAULT_SD = 3.0
# The covariance is shrunk towards a multiple of the identity, with the weight of this many respondents.
_PRIOR_RESPONDENTS = 20
# With more effects than this the covariance stays diagonal, and is not learned.
_MAX_EFFECTS = 200
_EM_ITERATIONS = 120
_LANGEVIN_STEPS = 4
# The optimal acceptance rate of the Metropolis-adjusted Langevin algorithm (Roberts & Rosenthal 1998).
_TARGET_ACCEPTANCE = 0.574
_FACTOR_BOUNDS = (0.5, 6.0)


def _compute_within_set_covariance(design: sparse.csr_array, offsets: Array) -> Array:
    """Return the covariance of the rows of `design` around the mean of their own set."""
    ranking_indices = layout.owners(offsets)
    scaled_sums = (
        sparse.csr_array(
            (np.diff(offsets)[ranking_indices] ** -0.5, (ranking_indices, np.arange(len(ranking_indices))))
        )
        @ design
    )
    return (design.T @ design - scaled_sums.T @ scaled_sums).toarray() / max(len(ranking_indices) - len(offsets) + 1, 1)


@dataclass(frozen=True, eq=False)
class _Design:
    """A slope for each item or dyad feature that the model reads, and then an effect for each of `items`."""

    encodings: list[Encoding]
    # None where an item's id means nothing, as for the alternatives of a conjoint task.
    items: pd.Index | None

    @classmethod
    def learn(cls, data: Rankings, inputs: Inputs) -> Self:
        with holding_warnings():  # The fit has reported any constant or collinear features.
            encodings = [Encoding.learn(data, side, inputs.features[side]) for side in ("item", "dyad")]
        has_item_ids = ITEM in inputs.id_kinds or not inputs.features["dyad"]
        return cls(encodings, data.items if has_item_ids else None)

    @property
    def slope_count(self) -> int:
        return sum(encoding.width for encoding in self.encodings)

    def build_slopes(self, sets: Rankings) -> Array:
        return np.hstack(
            [
                encoding.encode(features_of(sets, encoding.side))[codes_of(sets, encoding.side)]
                for encoding in self.encodings
            ]
        )

    def locate_items(self, sets: Rankings) -> Array:
        assert self.items is not None
        return self.items.get_indexer(sets.items)[sets.item_codes]

    def build_matrix(self, sets: Rankings) -> sparse.csr_array:
        """An item that is not in `items` has no column."""
        slopes = sparse.csr_array(self.build_slopes(sets))
        if self.items is None:
            return slopes
        positions = self.locate_items(sets)
        [rows] = np.nonzero(positions >= 0)
        indicators = sparse.csr_array((np.ones(len(rows)), (rows, positions[rows])), (len(positions), len(self.items)))
        return sparse.hstack([slopes, indicators], format="csr")


class _State(NamedTuple):
    """By respondent: standard normals behind the effects, their log posterior density, and its gradient."""

    normals: Array
    log_density: Array
    gradient: Array
    # The derivative of the log-likelihood in the factor.
    factor_score: Array


@dataclass(frozen=True, eq=False)
class TrainingResponses:
    """Rankings, with the fit's mean utilities for a new respondent in place of each one's own."""

    data: Rankings
    respondent_codes: Array
    utility: Array
    likelihood: Likelihood
    family_parameters: list[Array]


class _EffectSampler:
    """Metropolis-adjusted Langevin steps for all respondents at once, each with a step size of their own."""

    def __init__(self, responses: TrainingResponses, design: sparse.csr_array, rng: np.random.Generator) -> None:
        self._responses = responses
        self._rng = rng
        self._by_entry = np.repeat(responses.respondent_codes, np.diff(responses.data.offsets))
        self.shape = (self._by_entry.max() + 1, design.shape[1])
        cells = design.tocoo()
        columns = self._by_entry[cells.row] * design.shape[1] + cells.col
        self._matrix = sparse.csr_array((cells.data, (cells.row, columns)), (design.shape[0], np.prod(self.shape)))
        self._transpose = self._matrix.T.tocsr()
        self._step_sizes = np.full((self.shape[0], 1), 0.1)

    def _evaluate_state(self, normals: Array, cholesky_factor: Array, factor: float) -> _State:
        responses = self._responses
        utility = factor * responses.utility + self._matrix @ (normals @ cholesky_factor.T).ravel()
        logp, grad_utility, _ = responses.likelihood.evaluate(utility, responses.family_parameters)
        log_likelihood = np.bincount(responses.respondent_codes, logp * responses.data.weights)
        gradient = (self._transpose @ grad_utility).reshape(self.shape) @ cholesky_factor - normals
        factor_score = np.bincount(self._by_entry, grad_utility * responses.utility)
        return _State(normals, log_likelihood - (normals**2).sum(axis=1) / 2, gradient, factor_score)

    def advance(self, effects: Array, cholesky_factor: Array, factor: float) -> _State:
        state = self._evaluate_state(np.linalg.solve(cholesky_factor, effects.T).T, cholesky_factor, factor)
        for _ in range(_LANGEVIN_STEPS):
            step = self._step_sizes
            noise = self._rng.standard_normal(self.shape)
            normals = state.normals + step**2 / 2 * state.gradient + step * noise
            proposal = self._evaluate_state(normals, cholesky_factor, factor)
            reverse_noise = noise + step / 2 * (state.gradient + proposal.gradient)
            log_ratio = proposal.log_density - state.log_density + (noise**2 - reverse_noise**2).sum(axis=1) / 2
            is_accepted = log_ratio > -self._rng.exponential(size=len(step))
            for current, proposed in zip(state, proposal, strict=True):
                current[is_accepted] = proposed[is_accepted]
            self._step_sizes = step * np.exp(0.1 * (is_accepted[:, None] - _TARGET_ACCEPTANCE))
        return state


@dataclass(frozen=True, eq=False)
class Deviation:
    design: _Design
    factor: float
    # Of the effects' covariance. A vector is a diagonal.
    cholesky_factor: Array

    @classmethod
    def learn(
        cls, responses: TrainingResponses, inputs: Inputs, rng: np.random.Generator, *, learns_scale: bool
    ) -> Self:
        design = _Design.learn(responses.data, inputs)
        # Slopes and item effects start with equal parts of the variance between two items of a set.
        slopes = sparse.csr_array(design.build_slopes(responses.data))
        slope_variance = np.trace(_compute_within_set_covariance(slopes, responses.data.offsets))
        item_count = 0 if design.items is None else len(design.items)
        variances = np.append(np.ones(design.slope_count) / (slope_variance or 1.0), np.ones(item_count))
        variances *= _DEFAULT_SD**2 / (bool(design.slope_count) + bool(item_count) or 1)
        start = cls(design, np.sqrt(1 + _DEFAULT_SD**2 / _GUMBEL_VARIANCE), np.sqrt(variances))
        if len(variances) > _MAX_EFFECTS:
            return start
        return start._run_em(responses, rng, learns_scale=learns_scale)

    def _run_em(self, responses: TrainingResponses, rng: np.random.Generator, *, learns_scale: bool) -> Self:
        matrix = self.design.build_matrix(responses.data)
        sampler = _EffectSampler(responses, matrix, rng)
        within_set = _compute_within_set_covariance(matrix, responses.data.offsets)
        initial = np.diag(self.cholesky_factor**2)
        covariance, factor = initial, self.factor
        effects = np.zeros(sampler.shape)
        history = []
        for _ in range(_EM_ITERATIONS):
            cholesky_factor = np.linalg.cholesky(covariance)
            state = sampler.advance(effects, cholesky_factor, factor)
            effects = state.normals @ cholesky_factor.T
            scores = state.factor_score
            factor = np.clip(factor + scores.sum() / (scores @ scores + 1), *_FACTOR_BOUNDS)
            moments = effects.T @ effects
            relative_variance = np.vdot(moments, within_set) / len(effects) / np.vdot(initial, within_set)
            covariance = moments + _PRIOR_RESPONDENTS * relative_variance * initial
            covariance /= (len(effects) + _PRIOR_RESPONDENTS) * (1.0 if learns_scale else relative_variance)
            history.append((factor, covariance))
        factors, covariances = zip(*history[_EM_ITERATIONS // 2 :], strict=True)
        return replace(self, factor=np.mean(factors), cholesky_factor=np.linalg.cholesky(np.mean(covariances, axis=0)))

    def sample(self, sets: Rankings, count: int, rng: np.random.Generator) -> Array:
        """Return (draw, entry) deviations of one respondent. A new item gets the known items' mean variance."""
        cholesky_factor = self.cholesky_factor
        matrix = self.design.build_matrix(sets)
        used = np.unique(matrix.indices)
        if cholesky_factor.ndim == 1:
            effects = rng.standard_normal((count, len(used))) * cholesky_factor[used]
        else:
            effects = rng.standard_normal((count, len(cholesky_factor))) @ cholesky_factor[used].T
        deviations = effects @ matrix[:, used].toarray().T
        if self.design.items is not None:
            is_new = self.design.locate_items(sets) < 0
            new_items, codes = np.unique(sets.item_codes[is_new], return_inverse=True)
            sd = np.linalg.norm(cholesky_factor[self.design.slope_count :]) / np.sqrt(len(self.design.items))
            deviations[:, is_new] += rng.normal(0, sd, (count, len(new_items)))[:, codes]
        return deviations
