"""The part of a replicate's noise that fitting would have absorbed.

A model lies closer to its training data than to a replicate, so a plain check of that data hardly ever fires. To first
order, a fit moves with the gradient of the log-likelihood. What a statistic has left after a regression on that
gradient is alike for the data and the replicates, as in the χ² test of Rao & Robson (1974).
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bayesdyad._typing import Array
from bayesdyad.data import Rankings
from bayesdyad.posterior.base import Posterior
from bayesdyad.posterior.censoring import Answers
from bayesdyad.posterior.distribution import RankingDistribution
from bayesdyad.posterior.draws import PERTURBATION_SIZE

# The directions in which the parameters can move are found from this many draws, or for as many parameters.
_MAX_DIRECTIONS = 100
# The regression has this many replicates for each covariate.
_ROWS_PER_COVARIATE = 10
# If the data holds a share h of what is known in some direction, the gradient's variance there is h(1 + h) posterior
# precisions. Below this, which is h = 0.17, the plain check is near enough to its nominal rate.
_MIN_VARIANCE = 0.2


class FittedPart(NamedTuple):
    # (1 + replicate, direction).
    gradients: Array
    # Whether the model has no more such directions.
    is_complete: bool


def _stack_parameters(distribution: RankingDistribution, count: int | None = None) -> Array:
    """Return the utilities and the family's parameters side by side."""
    parts = [distribution.utility, *distribution.extras]
    return np.hstack([part[:count].reshape(len(part[:count]), -1) for part in parts])


def _compute_directions(posterior: Posterior, distribution: RankingDistribution) -> Array | None:
    """Return rows whose cross product is the covariance of `_stack_parameters`."""
    draws = posterior.draws
    if draws.count > 1 and not draws.plug_in:
        drawn = _stack_parameters(distribution, _MAX_DIRECTIONS)
        return (drawn - drawn.mean(axis=0)) / np.sqrt(len(drawn))
    if draws.curvature is None or sum(block_values[0, 0].size for block_values in draws.values) > _MAX_DIRECTIONS:
        return None
    if (perturbations := draws.curvature.nudges) is None:
        return None
    perturbed = posterior.at_nudges(perturbations)
    moved = _stack_parameters(perturbed.distribution(distribution.sets, perturbed.evenly_spaced(None)))
    return (moved[1:] - moved[0])[~perturbations.unidentified] / PERTURBATION_SIZE


def _apply_responses(sets: Rankings, responses: Answers) -> Rankings:
    """Return as much of the rankings as a family reads. Margins are dropped, as replicates have none."""
    order = responses.order
    items, contexts = sets.item_codes[order], sets.context_codes[order]
    sets = replace(sets, dyad_features=sets.dyad_features.iloc[order])
    return replace(sets, links=responses.links, margins=None, outcomes=None, item_codes=items, context_codes=contexts)


def compute_fitted_part(posterior: Posterior, distribution: RankingDistribution, rows: Sequence[Answers]) -> FittedPart:
    """Return each row's gradient along the directions that the data constrains most."""
    directions = _compute_directions(posterior, distribution)
    if directions is None or not directions.size:
        return FittedPart(np.zeros((len(rows), 0)), is_complete=False)
    utility = distribution.utility.mean(axis=0)
    family_parameters = [parameter.mean(axis=0) for parameter in distribution.extras]
    gradients = np.empty((len(rows), directions.shape[1]))
    for row, responses in zip(gradients, rows, strict=True):
        likelihood = distribution.family.likelihood(_apply_responses(distribution.sets, responses))
        _, grad_positions, grad_parameters = likelihood.evaluate(utility[responses.order], family_parameters)
        row[responses.order] = grad_positions
        row[len(utility) :] = np.concatenate(
            [np.zeros(0), *(grad_parameter.ravel() for grad_parameter in grad_parameters)]
        )
    projections = np.nan_to_num(gradients @ directions.T, posinf=0.0, neginf=0.0)
    # The directions are the replicates' alone, so that a misfit cannot select them.
    _, singular_values, axes = np.linalg.svd(projections[1:] - projections[1:].mean(axis=0), full_matrices=False)
    informed_axes = axes[singular_values**2 / len(rows) > _MIN_VARIANCE]
    max_count = len(rows) // _ROWS_PER_COVARIATE
    return FittedPart(projections @ informed_axes[:max_count].T, is_complete=len(informed_axes) <= max_count)
