"""The two ways to generalise a policy from preferences: dyad ranking, and label ranking as its baseline."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import expit

from bayesdyad._typing import Array
from bayesdyad.api import Model
from bayesdyad.data import Rankings
from bayesdyad.data.features import is_categorical
from bayesdyad.errors import ModelError, listing, require_between, require_choice, show
from bayesdyad.fitting.settings import METHODS
from bayesdyad.kernels import layout
from bayesdyad.policy.scorers import FitScorer, Scorer, VoteScorer
from bayesdyad.terms import Bilinear
from bayesdyad.terms.base import Utility


@dataclass(frozen=True)
class DyadRanking:
    """Rank (state, action) dyads by a Plackett-Luce model of the features of both: API-DR in Schäfer (2018).

    Parameters
    ----------
    utility : term or sum of terms
        States are its contexts, and actions its items. The default, ``Bilinear(residuals=False)``, scores an action by
        its features alone.
    method : {"laplace", "map", "nuts", "mle"}
    options : dict, optional
        More arguments for `Model.fit`. The Laplace approximation takes one uncorrected chain of 200 draws, unless these
        say otherwise.

    Examples
    --------
    >>> import bayesdyad as bd
    >>> bd.policy.DyadRanking(bd.Neural(10), "map", {"restarts": 1})
    DyadRanking(utility=Neural(layers=10), method='map', options={'restarts': 1})
    """

    utility: Utility = field(default_factory=lambda: Bilinear(residuals=False))
    method: str = "laplace"
    options: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not isinstance(self.utility, Utility):
            raise ModelError(f"utility= must be an object such as Bilinear(), not {show(self.utility)}.")
        require_choice("method", self.method, METHODS)
        if not isinstance(self.options, Mapping) or {"method", "random_seed"} & set(self.options):
            raise ModelError("options= must be a dict of arguments for Model.fit, other than method and random_seed.")

    def _train(self, data: Rankings, rng: np.random.Generator) -> Scorer:
        options: dict[str, Any] = {"draws": 200, "chains": 1, "correct": False} if self.method == "laplace" else {}
        options |= {"method": self.method, "progressbar": False, **self.options}
        return FitScorer(Model(data, self.utility).fit(random_seed=rng, **options), self.utility, data.item_features)


@dataclass(frozen=True)
class LabelRanking:
    """Rank actions as unrelated labels, by pairwise comparison: API-LR in Schäfer (2018).

    Each pair of actions has a logistic regression on the standardised features of the state, and the actions are
    ranked by the sum of their chances of winning. Features of actions are not used.

    Parameters
    ----------
    scale : float
        The standard deviation of the normal prior on each coefficient.

    Examples
    --------
    >>> import bayesdyad as bd
    >>> bd.policy.LabelRanking()
    LabelRanking(scale=2.5)
    """

    scale: float = 2.5

    def __post_init__(self) -> None:
        require_between("scale", self.scale, 0, float("inf"))

    def _train(self, data: Rankings, rng: np.random.Generator) -> Scorer:
        table, size = data.context_features, len(data.items)
        if text := [name for name, values in table.items() if is_categorical(values)]:
            raise ModelError(f"LabelRanking needs numbers, and the state features {listing(text)} are categories.")
        states = table.to_numpy()
        mean, sd = states.mean(axis=0), np.where(np.ptp(states, axis=0) > 0, states.std(axis=0), 1.0)
        design = np.column_stack([np.ones(len(states)), (states - mean) / sd])
        state, winner, loser = _list_strict_pairs(data)
        signed = design[state] * np.sign(loser - winner)[:, None]
        pair = np.minimum(winner, loser) * size + np.maximum(winner, loser)
        weights = _fit_logistic_regressions(signed, pair, size * size, self.scale).reshape(size, size, -1)
        weights[..., 1:] /= sd
        weights[..., 0] -= weights[..., 1:] @ mean
        return VoteScorer(weights - weights.swapaxes(0, 1), table.columns, data.items, data.items)


def _list_strict_pairs(data: Rankings) -> tuple[Array, Array, Array]:
    """Return the context, the better item and the worse item of every pair that a ranking orders."""
    entries = pd.DataFrame({"ranking": layout.owners(data.offsets), "rank": layout.ranks_of(data.offsets, data.links)})
    pairs = entries.reset_index().merge(entries.reset_index(), on="ranking")
    better, worse = pairs.loc[pairs["rank_x"] < pairs["rank_y"], ["index_x", "index_y"]].to_numpy().T
    return data.context_codes[better], data.item_codes[better], data.item_codes[worse]


def _fit_logistic_regressions(signed: Array, model: Array, count: int, scale: float) -> Array:
    """Fit many small regressions at once, each row a success of its `model`: one by one, the calls cost far more."""
    rows, width = signed.shape
    total = sparse.csr_array((np.ones(rows), (model, np.arange(rows))), (count, rows))
    outer, weights = (signed[:, :, None] * signed[:, None]).reshape(rows, -1), np.zeros((count, width))

    def compute_loss(weights: Array) -> Array:
        return total @ np.logaddexp(0, -(signed * weights[model]).sum(axis=1)) + (weights**2).sum(axis=1) / scale**2 / 2

    for _ in range(100):
        residual = expit(-(signed * weights[model]).sum(axis=1))[:, None]
        gradient = total @ (residual * signed) - weights / scale**2
        curvature = (total @ (residual * (1 - residual) * outer)).reshape(count, width, width) + np.eye(
            width
        ) / scale**2
        step = np.linalg.solve(curvature, gradient[..., None])[..., 0]
        if np.abs(step).max() < 1e-7:
            break
        max_loss = compute_loss(weights) + 1e-9
        while (overshot := compute_loss(weights + step) > max_loss).any():
            step[overshot] /= 2
        weights += step
    return weights
