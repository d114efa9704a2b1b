"""Rankings drawn from a known bilinear Plackett-Luce model."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayesdyad._random import generator
from bayesdyad._typing import Array, Seed
from bayesdyad.data import Rankings
from bayesdyad.errors import ModelError, require_between, require_count


@dataclass(frozen=True, eq=False)
class Simulation:
    """Simulated rankings, and the truth behind them.

    Attributes
    ----------
    data : Rankings
    W : DataFrame
        The coefficients. The rows are ``intercept`` and the context features. The columns are the item features, or
        else the items; and first ``intercept``, if the context varies within rankings.

    Examples
    --------
    >>> import bayesdyad as bd
    >>> truth = bd.datasets.simulate(50, 4, n_context_features=2, random_seed=0)
    >>> truth.W.shape, truth.utility.shape
    ((3, 4), (50, 4))
    """

    data: Rankings
    W: pd.DataFrame

    @property
    def utility(self) -> pd.DataFrame:
        """The true utilities, context by item."""
        contexts, items = _compute_utility_factors(self.W, self.data.context_features, self.data.item_features)
        return pd.DataFrame(contexts @ items.T, self.data.contexts, self.data.items)


def _compute_utility_factors(W: pd.DataFrame, contexts: pd.DataFrame, items: pd.DataFrame) -> tuple[Array, Array]:
    """Return a row for each context and for each item, whose dot product is the utility."""
    coefficients = W.drop(columns="intercept", errors="ignore").to_numpy().T
    utility_draws = items.to_numpy() @ coefficients if items.shape[1] else coefficients
    constant = W["intercept"].to_numpy() if "intercept" in W.columns else 0.0
    return np.column_stack([np.ones(len(contexts)), contexts.to_numpy()]), utility_draws + constant


def _sample_subsets(rng: np.random.Generator, count: int, items: int, size: int) -> Array:
    """Draw `count` subsets of the items, by Floyd's algorithm."""
    if size == items:
        return np.tile(np.arange(items), (count, 1))
    subsets = np.empty((count, size), np.int64)
    for position, top in enumerate(range(items - size, items)):
        candidate = rng.integers(top + 1, size=count)
        subsets[:, position] = np.where((subsets[:, :position] == candidate[:, None]).any(axis=1), top, candidate)
    return subsets


def simulate(
    n_rankings: int = 200,
    n_items: int = 6,
    *,
    size: int | None = None,
    k: int | None = None,
    n_context_features: int = 0,
    n_item_features: int = 0,
    context_varies: bool = False,
    scale: float = 1.0,
    random_seed: Seed = None,
) -> Simulation:
    """Simulate rankings with utility xᵀWy, where the features are standard normal and x gains a constant.

    Parameters
    ----------
    n_rankings, n_items : int
    size : int, optional
        The items in each ranking, chosen at random. By default, all.
    k : int, optional
        Observe only the top `k` places.
    n_context_features, n_item_features : int
        With no item features, each item has its own column of W.
    context_varies : bool
        Whether each dyad of a ranking has a context of its own, drawn from a pool of `n_rankings`.
    scale : float
        The standard deviation of the elements of W.
    random_seed : int or Generator, optional

    Examples
    --------
    >>> import bayesdyad as bd
    >>> simulation = bd.datasets.simulate(50, 4, n_context_features=2, n_item_features=3, random_seed=0)
    >>> len(simulation.data), simulation.W.shape
    (50, (3, 3))
    """
    size = n_items if size is None else size
    for name, value, minimum in (
        ("n_rankings", n_rankings, 1),
        ("n_items", n_items, 2),
        ("size", size, 2),
        ("k", size if k is None else k, 1),
        ("n_context_features", n_context_features, 0),
        ("n_item_features", n_item_features, 0),
    ):
        require_count(name, value, minimum)
    require_between("scale", scale, 0, np.inf)
    if size > n_items:
        raise ModelError(f"size={size} is more than the {n_items} items.")
    rng = generator(random_seed)
    contexts, items = (
        pd.DataFrame(rng.standard_normal((rows, count)), columns=[f"{letter}{i + 1}" for i in range(count)])
        for letter, rows, count in (("x", n_rankings, n_context_features), ("y", n_items, n_item_features))
    )
    columns = ["intercept"] * context_varies + list(items.columns if n_item_features else items.index)
    W = pd.DataFrame(rng.normal(0, scale, (1 + n_context_features, len(columns))), ["intercept", *contexts], columns)

    ranking, item = np.repeat(np.arange(n_rankings), size), _sample_subsets(rng, n_rankings, n_items, size).ravel()
    context = rng.integers(n_rankings, size=len(item)) if context_varies else ranking
    left, right = _compute_utility_factors(W, contexts, items)
    noisy = np.einsum("ij,ij->i", left[context], right[item]) + rng.gumbel(size=len(item))
    order = (np.argsort(-noisy.reshape(-1, size), axis=1) + size * np.arange(n_rankings)[:, None]).ravel()
    positions = np.arange(1.0, size + 1)
    ranks = np.tile(np.where(positions <= (k or size), positions, np.nan), n_rankings)
    data = Rankings.from_long(
        pd.DataFrame({"ranking": ranking, "context": context[order], "item": item[order], "rank": ranks}),
        context="context" if context_varies else None,
        context_features=contexts,
        item_features=items,
        unranked="below" if np.isnan(ranks).any() else None,
    )
    return Simulation(data, W)
