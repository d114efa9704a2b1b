"""How questions are proposed and scored.

Every strategy picks the best of a few random candidates. Besides never listing the pool, that keeps it from the most
extreme dyads, where a model is most wrong.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import expit, ndtr

from bayesdyad._typing import Array
from bayesdyad.elicit.candidates import Candidates
from bayesdyad.elicit.pool import Pool, Questions
from bayesdyad.elicit.posterior_samples import PosteriorSamples
from bayesdyad.errors import ModelError, show
from bayesdyad.priors.blocks import ITEM
from bayesdyad.terms.pair_process import NOISE

_TARGET_PAIRS = 400
# Where items or contexts have parameters of their own, a turn looks at this many, so that its candidates and its
# target pairs have some in common.
_MAX_ITEMS_PER_TURN, _MAX_CONTEXTS_PER_TURN = 64, 16
# "auto" draws this many times its candidates, and scores the closest twentieth. Fewer lose on GA-TSP.
_SCREENING_FACTOR = 10
# It also scores this many unscreened: items that are close only by similarity are uninformative.
_UNSCREENED_COUNT = 10
_EPSILON = 1e-12


@dataclass(frozen=True)
class Turn:
    """What there is to go on, in choosing one question."""

    posterior_samples: PosteriorSamples
    pool: Pool
    sets: Array
    # Where predictions matter, with its sets that have a pair.
    targets: tuple[Pool, Array]
    size: int
    count: int
    k: int
    rng: np.random.Generator


class Strategy:
    """One turn's use of a strategy. Scores are not negative, so that they can be divided by costs."""

    needs_draws = True
    # Whether the later questions of a batch should allow for what the earlier ones will teach.
    anticipates = True

    def __init__(self, turn: Turn) -> None:
        self.turn = turn

    def propose(self) -> Questions:
        return self.turn.pool.sample(self.turn.sets, self.turn.size, self.turn.count, self.turn.rng)

    def score(self, candidates: Candidates) -> Array:
        """By default, the winner of a race: each has the same chance, or one inversely as its cost."""
        return 1 / self.turn.rng.exponential(size=len(candidates))


class _Random(Strategy):
    needs_draws = anticipates = False


class _Entropy(Strategy):
    needs_draws = False

    def score(self, candidates: Candidates) -> Array:
        return candidates.entropy


class _Margin(_Entropy):
    def score(self, candidates: Candidates) -> Array:
        return 1 - (candidates.likeliest[:, 0] - candidates.likeliest[:, 1])


class _LeastConfidence(_Entropy):
    def score(self, candidates: Candidates) -> Array:
        return 1 - candidates.likeliest[:, 0]


class _Information(Strategy):
    def score(self, candidates: Candidates) -> Array:
        return candidates.reducible


class _OnTargets(Strategy):
    """Scores by what an answer teaches about random pairs of items in the target contexts."""

    @cached_property
    def _subsample(self) -> tuple[Array, Array | None]:
        turn, id_kinds, (targets, _) = self.turn, self.turn.posterior_samples.inputs.id_kinds, self.turn.targets
        sets, among, width = turn.sets, None, len(turn.pool.item_codes)
        if id_kinds - {ITEM} and targets is turn.pool:
            sets = turn.rng.permutation(sets)[:_MAX_CONTEXTS_PER_TURN]
        if ITEM in id_kinds and turn.pool.is_grid and targets.is_grid and width > _MAX_ITEMS_PER_TURN:
            among = turn.rng.choice(width, _MAX_ITEMS_PER_TURN, replace=False)
        return sets, among

    def propose(self) -> Questions:
        (sets, among), turn = self._subsample, self.turn
        return turn.pool.sample(sets, turn.size, turn.count, turn.rng, among)

    def gaps(self) -> Array:
        """Return (draw, pair) differences in utility."""
        (sampled_sets, among), (targets, sets) = self._subsample, self.turn.targets
        if self.turn.posterior_samples.inputs.id_kinds - {ITEM} and targets is self.turn.pool:
            sets = sampled_sets
        utility = self.turn.posterior_samples.utility(
            targets, targets.sample(sets, 2, _TARGET_PAIRS, self.turn.rng, among)
        )
        return utility[..., 0] - utility[..., 1]


class _Predictive(_OnTargets):
    """The mutual information between the answer and a target pair's, to second order (Bickford Smith et al. 2023)."""

    def score(self, candidates: Candidates) -> Array:
        wins = expit(self.gaps())
        mean = wins.mean(axis=0)
        return (candidates._compute_variance_reduction(wins) / (2 * mean * (1 - mean) + _EPSILON)).mean(axis=1)


def _compute_density_at_zero(gaps: Array) -> tuple[Array, Array]:
    """Return the normal density at zero of each gap's posterior, and its standard deviation."""
    mean = gaps.mean(axis=0)
    sd = np.sqrt(np.maximum(np.einsum("ij,ij->j", gaps, gaps) / len(gaps) - mean**2, _EPSILON))
    return np.exp(-0.5 * (mean / sd) ** 2) / (np.sqrt(2 * np.pi) * sd), sd


def _compute_knowledge_gradient(means: Array, variance_removed: Array) -> Array:
    """Return half the expected rise in each gap's absolute mean, under a normal shift of this variance."""
    shift_sd = np.sqrt(variance_removed + _EPSILON)
    z = np.abs(means) / shift_sd
    return shift_sd * np.maximum(np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi) - z * ndtr(-z), 0)


class _Misordering(_OnTargets):
    """The expected fall in the share of target pairs that are ordered wrongly, to second order.

    Only pairs whose order is in doubt count. So an answer about an extreme dyad, which would mostly sharpen orders that
    are already sure, is worth little. And most of those proposed are close contests: where the model is wrong, or
    answers have less noise than it allows for, those are what moves the boundary between two items to the right place.
    """

    def propose(self) -> Questions:
        sets, among = self._subsample
        turn = self.turn
        screened = turn.pool.sample(sets, turn.size, _SCREENING_FACTOR * turn.count, turn.rng, among).distinct()
        sd = turn.posterior_samples.estimate_means(turn.pool, screened).std(axis=1)
        # Exactly equal items are those that the model cannot tell apart.
        closest = np.argsort(np.where(sd > _EPSILON, sd, np.inf))[: -(-turn.count // 2)]
        return screened.only(np.union1d(closest, np.arange(min(_UNSCREENED_COUNT, len(sd)))))

    def score(self, candidates: Candidates) -> Array:
        gaps = self.gaps()
        density, sd = _compute_density_at_zero(gaps)
        variance_removed = candidates._compute_variance_reduction(gaps)
        inputs = self.turn.posterior_samples.inputs
        if ITEM in inputs.id_kinds and not inputs.depends_on_context and not self.turn.targets[0].is_grid:
            # Among listed sets one item may be in most target pairs. A score that is linear in the variance removed
            # then asks about that item again and again, whereas this one grows with its square root.
            return _compute_knowledge_gradient(gaps.mean(axis=0), variance_removed) @ (1 / sd) / gaps.shape[1]
        slopes = 1 / np.sqrt(2 * np.pi * (sd**2 + NOISE))
        return variance_removed @ (density * slopes) / gaps.shape[1]


class _InOneSet(Strategy):
    """Looks at every item of one random set."""

    def __init__(self, turn: Turn) -> None:
        super().__init__(turn)
        self.whole = turn.pool.whole(turn.rng.choice(turn.sets))
        self.utility = turn.posterior_samples.utility(turn.pool, self.whole)[:, 0]
        self.k = min(turn.k, self.utility.shape[1] - 1)

    def questions(self, places: Array) -> Questions:
        entries = self.whole.entries[0][self.turn.rng.permuted(places, axis=1)]
        return Questions(np.repeat(self.whole.sets, len(places)), entries)


class _Thompson(_InOneSet):
    """Each item is one of the top k of a draw of its own, among those not yet chosen."""

    anticipates = False

    def propose(self) -> Questions:
        rng, (draws, width), count = self.turn.rng, self.utility.shape, self.turn.count
        positions, rows = np.empty((count, self.turn.size), np.int64), np.arange(count)
        for column in range(self.turn.size):
            values, k = self.utility[rng.integers(draws, size=count)], min(self.k, width - column)
            values[rows[:, None], positions[:, :column]] = -np.inf
            positions[:, column] = np.argpartition(-values, k - 1)[rows, rng.integers(k, size=count)]
        return self.questions(positions)


class _TopK(_InOneSet):
    """The expected fall in the utility lost by naming the wrong top k, to second order."""

    def __init__(self, turn: Turn) -> None:
        super().__init__(turn)
        threshold = -np.partition(-self.utility, [self.k - 1, self.k])[:, self.k - 1 : self.k + 1].mean(axis=1)
        gaps = self.utility - threshold[:, None]
        density, sd = _compute_density_at_zero(gaps)
        keys = np.log(density * sd + _EPSILON)
        self.places = np.argsort(-keys - turn.rng.gumbel(size=len(keys)))[:_MAX_ITEMS_PER_TURN]
        self.gaps, self.density, self.keys = gaps[:, self.places], density[self.places], keys[self.places]

    def propose(self) -> Questions:
        keys = self.keys + self.turn.rng.gumbel(size=(self.turn.count, len(self.keys)))
        return self.questions(self.places[np.argsort(-keys)[:, : self.turn.size]])

    def score(self, candidates: Candidates) -> Array:
        return candidates._compute_variance_reduction(self.gaps) @ self.density / 2


def make_custom_strategy(function: Callable[[Candidates], Any]) -> type[Strategy]:
    class Own(_Entropy):
        def score(self, candidates: Candidates) -> Array:
            returned = function(candidates)
            scores = np.asarray(returned)
            if scores.shape != (len(candidates),) or scores.dtype.kind not in "biuf" or np.isnan(scores).any():
                raise ModelError(
                    f"The strategy must return a number for each of the {len(candidates)} candidates, none of them "
                    f"NaN. It returned {show(returned)}, of shape {scores.shape}."
                )
            return scores.astype(float)

    return Own


BY_NAME: dict[str, type[Strategy]] = {
    "auto": _Misordering,
    "random": _Random,
    "entropy": _Entropy,
    "margin": _Margin,
    "least_confidence": _LeastConfidence,
    "information": _Information,
    "predictive": _Predictive,
    "thompson": _Thompson,
    "top_k": _TopK,
}
STRATEGIES = tuple(BY_NAME)
