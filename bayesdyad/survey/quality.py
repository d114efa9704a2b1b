"""How well the model fits each person, and who may have answered at random."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from bayesdyad._random import generator
from bayesdyad._typing import Array, Seed
from bayesdyad.api import Fit
from bayesdyad.data import Rankings
from bayesdyad.errors import DataError, require_between, require_choice
from bayesdyad.kernels import layout
from bayesdyad.market.part_worths import Classes
from bayesdyad.market.respondents import People, id_names, require_fit
from bayesdyad.market.target_population import build_new_group_posterior, new_ids
from bayesdyad.posterior.base import Posterior
from bayesdyad.posterior.summaries import Summariser, resolve_ci_prob
from bayesdyad.priors.blocks import CONTEXT
from bayesdyad.survey.random_responses import MAX_RESPONSES, list_possible_responses

# The test is valid with any number of draws, as the null samples use the same ones. More add only a little power.
_DRAW_COUNT = 500
# Random responders per respondent. With the respondent that is 200, so 5% and 1% are whole counts.
_NULL_SAMPLE_COUNT = 199
# Utilities held at once if every task has the most answers: 256 MB. Choices among four take a fifth of that.
_MAX_ELEMENT_COUNT = 2**25
# Log-likelihoods closer than this are of the same answers.
_TOLERANCE = 1e-9


class _Batch(NamedTuple):
    """Rankings, sorted by respondent."""

    data: Rankings
    # Where each person's rankings start.
    offsets: Array


def _iterate_batches(respondents: People, elements_per_entry: int) -> Iterator[_Batch]:
    data = respondents.data
    order = np.argsort(respondents.codes, kind="stable")
    offsets = layout.offsets_of(np.bincount(respondents.codes))
    entries = np.bincount(respondents.codes, np.diff(data.offsets))
    batch_indices = np.cumsum(entries) * elements_per_entry // _MAX_ELEMENT_COUNT
    for batch in np.split(np.arange(len(entries)), np.flatnonzero(np.diff(batch_indices)) + 1):
        positions, bounds = layout.entries_of(offsets, batch)
        yield _Batch(data[order[positions]], bounds)


def _compute_individual_fit(posterior: Posterior, draw_indices: Array, batch: _Batch) -> Array:
    """Return the (draw, person) root likelihoods at each person's own parameters."""
    starts = batch.offsets[:-1]
    weights = batch.data.weights
    classes = Classes.of(posterior.distribution(batch.data, draw_indices))
    logp = np.stack([distribution.log_likelihoods() for distribution in classes.distributions], axis=-1)
    mean_logp = np.add.reduceat(logp * weights[:, None], starts, axis=1) / np.add.reduceat(weights, starts)[:, None]
    return np.exp(mean_logp + classes.log_probabilities[:, starts]).sum(axis=-1)


def _relabel_as_new(batch: _Batch, name: str) -> Rankings:
    data = batch.data
    respondent_indices = layout.owners(batch.offsets)
    if name != CONTEXT:
        return replace(data, groups=data.groups.assign(**{name: new_ids(respondent_indices)}))
    used, codes = np.unique(data.context_codes, return_inverse=True)
    contexts = data.context_features.iloc[used].set_axis(new_ids(used))
    return replace(data, context_features=contexts, context_codes=codes.astype(np.int32))


def _score_against_null(
    posterior: Posterior, draw_indices: Array, data: Rankings, offsets: Array, rng: np.random.Generator
) -> Array:
    """Return (person, 1 + guesser) log root likelihoods of new people: for the answers given, and then for guesses."""
    responses = list_possible_responses(data, rng)
    classes = Classes.of(posterior.distribution(responses.rankings, draw_indices))
    # (answer, class and draw).
    logp = np.vstack([distribution.log_likelihoods() for distribution in classes.distributions]).T.copy()
    results = []
    for tasks in map(slice, offsets[:-1], offsets[1:], strict=False):
        given = responses.offsets[:-1][tasks]
        guessed = rng.integers(given + 1, responses.offsets[1:][tasks], (_NULL_SAMPLE_COUNT, len(given)))
        picks = np.vstack([given, guessed])
        weights = data.weights[tasks]
        rows = np.arange(len(picks) + 1) * len(given)
        counts = sparse.csr_array((np.tile(weights, len(picks)), picks.ravel(), rows), (len(picks), len(logp)))
        joint = counts @ logp + classes.log_probabilities[:, given[0]].T.ravel()
        peak = joint.max(axis=1)
        marginal = peak + np.log(np.exp(joint - peak[:, None]).sum(axis=1) / len(draw_indices))
        results.append(marginal / weights.sum())
    return np.array(results)


def _resolve_respondents(fit: Fit, by: str | None) -> People:
    require_fit(fit)
    data = fit.data
    if by is not None:
        require_choice("by", by, [*data.groups.columns, CONTEXT])
    respondents = People.of(fit, by)
    if len(respondents.ids) == len(data):
        raise DataError(
            "Each person has one ranking, which is too few to tell a guess from a taste. Name the respondent with "
            "groups= when you build the Rankings, and with by= here if there are several groups."
        )
    weighted_indices = np.flatnonzero(data.weights > 0)
    used, codes = np.unique(respondents.codes[weighted_indices], return_inverse=True)
    return replace(respondents, data=data[weighted_indices], ids=respondents.ids[used], codes=codes)


def respondent_fit(
    fit: Fit, by: str | None = None, *, catch: float = 0.95, ci_prob: float | None = None, random_seed: Seed = None
) -> pd.DataFrame:
    """Return each person's root likelihood (RLH), and flag those whose answers look random.

    The root likelihood is the geometric mean of the probabilities of a person's answers. Their own slopes were fitted
    to those answers, so even a guesser's is above chance. The flag therefore scores each person as a new one, with
    their slopes or class integrated over the population, and scores 199 guessers on the same tasks in the same way.

    A flag says that the answers cannot be told from guesses. With few tasks, that is true of many honest people too.

    Parameters
    ----------
    fit : Fit
    by : str, optional
        The group that names the person. By default the one that the model varies by, or the data's only one.
    catch : float
        The share of guessers to flag, from 0.5 to 0.995. A higher one flags more honest people as well.
    ci_prob : float, optional
        As for `Fit.summary`.
    random_seed : int or Generator, optional
        For the guesses. Without it, every call gives the same result.

    Returns
    -------
    DataFrame
        By person.

        - ``mean``, ``sd``, ``lower`` and ``upper`` describe the posterior of the root likelihood.
        - ``tasks`` is the number of answers.
        - ``as_new`` is the root likelihood as a new person, and ``threshold`` the value that it must reach.
        - ``p_value`` is the chance that a guesser does as well, and ``random`` is the flag.

    Examples
    --------
    >>> import bayesdyad as bd
    >>> utility = bd.Linear() + bd.Varying("id", ["price"])
    >>> fit = bd.Model(bd.datasets.simulate_conjoint(40, random_seed=0), utility).fit("laplace", random_seed=0)
    >>> bool(bd.survey.respondent_fit(fit)["random"].mean() < 0.5)
    True
    """
    respondents = _resolve_respondents(fit, by)
    require_between("catch", catch, 0.499, 0.9951)
    rng = generator(0 if random_seed is None else random_seed)
    posterior = fit.posterior.as_fitted()
    new_groups = build_new_group_posterior(posterior)
    draw_indices = posterior.evenly_spaced(_DRAW_COUNT)
    individual_fits = []
    scores = []
    for batch in _iterate_batches(respondents, len(draw_indices) * posterior.n_classes * (1 + MAX_RESPONSES)):
        individual_fits.append(_compute_individual_fit(posterior, draw_indices, batch))
        data = batch.data
        if respondents.name in id_names(new_groups):
            data = _relabel_as_new(batch, respondents.name)
        scores.append(_score_against_null(new_groups, draw_indices, data, batch.offsets, rng))
    given, guessed = np.split(np.vstack(scores), [1], axis=1)

    summariser = Summariser(posterior, draw_indices, None, resolve_ci_prob(ci_prob))
    frame = summariser.frame(np.hstack(individual_fits), respondents.ids, "Root likelihood")
    threshold = np.sort(guessed, axis=1)[:, round(catch * (1 + _NULL_SAMPLE_COUNT)) - 1]
    frame["tasks"] = np.bincount(respondents.codes)
    frame["as_new"] = np.exp(given[:, 0])
    frame["threshold"] = np.exp(threshold)
    frame["p_value"] = (1 + (guessed >= given - _TOLERANCE).sum(axis=1)) / (1 + _NULL_SAMPLE_COUNT)
    frame["random"] = given[:, 0] < threshold - _TOLERANCE
    return frame
