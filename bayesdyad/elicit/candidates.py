"""Questions under consideration, and what the posterior expects of each."""

from functools import cached_property

import numpy as np
from scipy.special import logsumexp

from bayesdyad._typing import Array
from bayesdyad.elicit import outcomes
from bayesdyad.elicit.pool import Pool, Questions
from bayesdyad.elicit.posterior_samples import PosteriorSamples
from bayesdyad.elicit.query import Query
from bayesdyad.elicit.response_types import Asked

_TINY = 1e-300


class Candidates:
    """What a strategy of your own is given. It returns a score for each question, and the highest is asked.

    Each attribute is computed on first use. Entropies are in nats; where a question has more than 24 possible
    answers, they are estimated from 24 sampled ones.

    Attributes
    ----------
    queries : list of Query
    utility : ndarray (draw, question, item)
    entropy : ndarray
        Of each question's answer: the sum of the next two.
    reducible : ndarray
        The part that more data can remove. It is the information that the answer gives about the parameters.
    irreducible : ndarray
        The part that would remain if the parameters were known.
    likeliest : ndarray (question, 2)
        The probabilities of the two likeliest answers.

    Examples
    --------
    >>> import bayesdyad as bd
    >>> fit = bd.Model(bd.datasets.load_travel_mode(), bd.Items() + bd.Linear()).fit("laplace", random_seed=0)
    >>> def widest_gap(candidates):
    ...     return (candidates.utility[..., 0] - candidates.utility[..., 1]).std(axis=0)
    >>> len(bd.suggest(fit, 3, strategy=widest_gap, random_seed=0))
    3
    """

    def __init__(
        self,
        belief: PosteriorSamples,
        pool: Pool,
        questions: Questions,
        rng: np.random.Generator,
        *,
        only_best: bool = False,
        answer: str = "ranking",
    ) -> None:
        self._posterior_samples, self._pool, self._questions, self._rng = belief, pool, questions, rng
        self._family, size = belief.family, questions.entries.shape[1]
        self._asked = outcomes.restrict_to_family(Asked.named("best" if only_best else answer), self._family)
        self._enumerated_responses = outcomes.enumerate_graded_responses(size, self._family, self._asked)

    def __len__(self) -> int:
        return len(self._questions.sets)

    @cached_property
    def queries(self) -> list[Query]:
        return self._pool.queries(self._questions)

    @cached_property
    def utility(self) -> Array:
        return self._posterior_samples.utility(self._pool, self._questions)

    def _compute_log_probabilities(self, *responses: Array) -> Array:
        sets = self._pool.unanswered(self._questions)
        return outcomes.log_probabilities(self._family, sets, self.utility, self._posterior_samples.extras, *responses)

    @cached_property
    def _probabilities_by_draw(self) -> Array:
        """Each answer's probability, as (question, answer, draw)."""
        if self._enumerated_responses is None:
            sets = self._pool.unanswered(self._questions)
            responses = outcomes.sample_answers(
                self._family, sets, self.utility, self._posterior_samples.extras, self._asked, self._rng
            )
        logp = self._compute_log_probabilities(*(self._enumerated_responses or responses))
        if (
            self._enumerated_responses is not None and self._family.possible_ties
        ):  # Picking the best leaves out the ties.
            logp -= logsumexp(logp, axis=-1, keepdims=True)
        return np.exp(np.ascontiguousarray(logp.transpose(1, 2, 0))) + _TINY

    @cached_property
    def _predictive(self) -> Array:
        return self._probabilities_by_draw.mean(axis=-1)

    @cached_property
    def _response_weights(self) -> Array:
        """The weight of each answer in an expectation."""
        return (
            np.full_like(self._predictive, 1 / outcomes.MAX_RESPONSES)
            if self._enumerated_responses is None
            else self._predictive
        )

    @cached_property
    def _ratios(self) -> Array:
        """How much each answer would raise the weight of each draw."""
        return self._probabilities_by_draw / self._predictive[..., None]

    @cached_property
    def _influence(self) -> Array:
        """(question, answer, draw). Times a quantity's draws, its squares sum to the variance that is removed."""
        return (self._ratios - 1) * (np.sqrt(self._response_weights)[..., None] / self._posterior_samples.draws)

    def _compute_variance_reduction(self, quantities: Array) -> Array:
        """Return (question, quantity) for (draw, quantity) values."""
        centred = (quantities - quantities.mean(axis=0)).astype(np.float32)  # Twice as fast, and ample for a score.
        shifts = self._influence.reshape(-1, len(quantities)).astype(np.float32) @ centred
        return (shifts**2).reshape(len(self), -1, shifts.shape[1]).sum(axis=1)

    @cached_property
    def entropy(self) -> Array:
        return -(self._response_weights * np.log(self._predictive)).sum(axis=1)

    @cached_property
    def reducible(self) -> Array:
        divergences = (self._ratios * np.log(self._ratios)).mean(axis=-1)
        return np.clip((self._response_weights * divergences).sum(axis=1), 0, self.entropy)

    @property
    def irreducible(self) -> Array:
        return self.entropy - self.reducible

    @cached_property
    def likeliest(self) -> Array:
        probabilities = self._predictive
        if self._enumerated_responses is None:
            links = self._asked.links(self.utility.shape[-1])
            orders = outcomes.find_likeliest_responses(self.utility, links)
            probabilities = np.exp(self._compute_log_probabilities(orders, links)).mean(axis=0)
        return -np.sort(-probabilities)[:, :2]
