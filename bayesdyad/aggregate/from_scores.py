"""The posterior of the consensus, and of each scorer's reliability, in the Lovász-Mallows model of scores."""

from typing import Any, Literal

import numpy as np

from bayesdyad._guard import guarded
from bayesdyad._random import generator
from bayesdyad._typing import Array, Seed, Tensor
from bayesdyad.aggregate.closed_form import build_score_table
from bayesdyad.aggregate.consensus import Consensus, Run, add_convergence_diagnostics, sample_jointly
from bayesdyad.errors import ModelError, require_between, require_choice
from bayesdyad.inference import nuts
from bayesdyad.kernels import layout
from bayesdyad.kernels.mallows import lovasz_mallows
from bayesdyad.kernels.mallows import scores as series
from bayesdyad.lovasz import DCG, Submodular, extension, routes
from bayesdyad.lovasz.inputs import validate_unit_scores


class SummedOut:
    """The posterior of log θ for a function of cardinality.

    Z does not depend on the consensus, whose posterior is then the ranking model with utility Σ θ_i x_i.
    """

    def __init__(self, scores: Array, f: Submodular, scale: float, *, pooled: bool) -> None:
        self._scores, self._scale, self._items = scores, scale, scores.shape[1]
        self._increments, self._options = f.by_place(self._items), routes.kernel_options(None)
        self._loops, self._max_loop_weight = series.loop_weights(
            f.table(np.arange(self._items)), np.arange(self._items)
        )
        self._series, self._max_term_count = np.zeros(0), routes.compute_max_score_terms(self._items)
        # Scorers who share a θ enter only through their sums.
        self._count, self._extensions = len(scores) if pooled else 1, extension(scores, f)
        if pooled:
            self._scores, self._extensions = scores.sum(axis=0, keepdims=True), self._extensions.sum(keepdims=True)
        self.size = len(self._scores)

    def value_and_gradient(self, point: Array) -> tuple[float, Array]:
        theta = np.exp(point)
        if not (terms := series.terms_needed(theta.max() * self._max_loop_weight)) < self._max_term_count:
            return -np.inf, np.zeros(self.size)
        if terms >= len(self._series):
            self._series = series.path_sums(self._loops, self._items, min(2 * int(terms), self._max_term_count), 1)[0]
        log_z, slopes = (
            self._count * np.array([series.sum_series(self._series, t * self._max_loop_weight) for t in theta]).T
        )
        utility = theta @ self._scores
        order = np.argsort(-utility)
        summed, level_probabilities, values, _ = lovasz_mallows.level_shares(
            utility[order], self._increments, self._options
        )
        rates = self._extensions + 1 / self._scale
        gradient = self._scores[:, order] @ (level_probabilities @ values) - rates - slopes * self._max_loop_weight
        return summed - theta @ rates - log_z.sum() + point.sum(), theta * gradient + 1

    def orderings(self, theta: Array, rng: np.random.Generator) -> Array:
        """Draw the consensus exactly, once for each θ."""
        utility = theta @ self._scores
        offsets, unused = layout.offsets_of(np.full(utility.size // self._items, self._items)), np.zeros(0, np.int64)
        function = unused, unused, self._increments, np.zeros(0), self._options
        order = lovasz_mallows.draw_orders(utility.ravel(), offsets, *function, rng.random((utility.size, 2)))
        return order.reshape(utility.shape) % self._items


@guarded
def score_consensus(
    scores: Any,
    f: Submodular | None = None,
    *,
    pooled: bool = False,
    method: Literal["auto", "exact", "metropolis"] = "auto",
    scale: float | None = None,
    draws: int = 1000,
    tune: int = 500,
    chains: int = 4,
    random_seed: Seed = None,
    progressbar: bool = False,
) -> Consensus:
    """Return the posterior of the consensus and of each scorer's reliability θ, under `LovaszMallowsScores`.

    Parameters
    ----------
    scores : array_like or DataFrame, scorer by item
        From 0 to 1, for up to 16 items. Higher is better.
    f : set function, optional
        By default ``DCG()``.
    pooled : bool
        Whether the scorers share one θ.
    method : {"auto", "exact", "metropolis"}
        Sum the consensus out, sample θ by NUTS and then draw the consensus exactly; or sample both. By default the
        first, where `f` is a function of cardinality.
    scale : float, optional
        The mean of θ's exponential prior. By default n² over the largest divergence in the cube, at which swapping two
        neighbours starts to cost something.
    draws, tune, chains, random_seed, progressbar
        As for `Model.fit`.

    Returns
    -------
    Consensus

    Examples
    --------
    >>> import bayesdyad as bd
    >>> scores = [[0.9, 0.5, 0.1], [0.8, 0.6, 0.2], [0.9, 0.4, 0.0], [0.1, 0.5, 0.9]]
    >>> consensus = bd.aggregate.score_consensus(scores, random_seed=0)
    >>> consensus.ordering, consensus.summary()["mean"].filter(like="theta").idxmin()
    ([0, 1, 2], 'theta[3]')
    """
    f = DCG() if f is None else f
    table = build_score_table(scores, f)
    values, size = validate_unit_scores(table), table.shape[1]
    require_choice("method", method, ("auto", "exact", "metropolis"))
    run = Run(draws, tune, chains, generator(random_seed), progressbar)
    routes.compute_max_score_terms(size)
    start = np.argsort(-values.mean(axis=0), kind="stable")
    subsets = f.table(np.arange(size))
    if (max_loop_weight := series.loop_weights(subsets, start)[1]) <= 1e-12 * np.abs(subsets).max():
        raise ModelError(f"{f!r} gives every ordering of {size} items no divergence. Use another, such as DCG().")
    scale = size**2 / max_loop_weight if scale is None else scale
    require_between("scale", scale, 0, float("inf"))
    if method == "exact" and f.size is not None:
        raise ModelError(f'{f!r} tells items apart, so the consensus cannot be summed out. Use method="metropolis".')
    scorers = None if pooled else table.index

    def log_likelihood(ordering: Tensor, theta: Tensor) -> Tensor:
        import pymc as pm

        from bayesdyad.distributions import LovaszMallowsScores

        return pm.logp(LovaszMallowsScores.dist(ordering, theta, f), values).sum()

    if method == "metropolis" or f.size is not None:
        drawn = sample_jointly(start, scale, () if pooled else (len(values),), log_likelihood, run)
        return add_convergence_diagnostics(Consensus(table.columns, scorers, *drawn, "metropolis", _by_tally=start))
    density = SummedOut(values, f, scale, pooled=pooled)
    sampling = nuts.Sampling(draws, tune, chains, cores=1, target_accept=0.9, low_rank=False, progressbar=progressbar)
    points, statistics = nuts.sample(
        density, None, lambda rng: np.log(scale) + rng.uniform(-2, 0, density.size), sampling, run.rng
    )
    theta = np.exp(points)
    orderings = density.orderings(theta, run.rng)
    return add_convergence_diagnostics(
        Consensus(table.columns, scorers, orderings, theta[..., 0] if pooled else theta, "exact", statistics, start)
    )
