"""Checks that look at rankings one by one."""

import numpy as np
import pandas as pd

from bayesdyad._random import generator
from bayesdyad._typing import Seed
from bayesdyad.api import Fit
from bayesdyad.checks.replication import select_observations
from bayesdyad.data.frames import ordering_text
from bayesdyad.errors import require_count
from bayesdyad.kernels import layout
from bayesdyad.posterior.loo import compute_importance_weights, require_posterior

_MAX_ENTRIES = 8000


def loo_pit(fit: Fit, *, random_seed: Seed = None) -> pd.Series:
    """Return each ranking's leave-one-out probability integral transform, which is uniform if the model is right.

    The statistic is how well a ranking agrees with the utilities. Values near 0 are rankings that disagree more than
    the model expects, and values near 1 those that agree too well. Large data is sampled.

    Examples
    --------
    >>> import bayesdyad as bd
    >>> fit = bd.Model(bd.datasets.load_travel_mode(), bd.Items() + bd.Linear()).fit("laplace", random_seed=0)
    >>> bool(bd.checks.loo_pit(fit, random_seed=0).between(0, 1).all())
    True
    """
    rng = generator(random_seed)
    sets = select_observations(fit, None, _MAX_ENTRIES, rng).sets
    posterior = fit.posterior.as_fitted()
    require_posterior(posterior.draws)
    draw_indices = posterior.evenly_spaced(1000)
    distribution = posterior.distribution(sets, draw_indices).left_out()
    observed = layout.ranks_of(sets.offsets, sets.links)
    starts = sets.offsets[:-1]
    sizes = np.diff(sets.offsets)
    logp = np.ascontiguousarray(distribution.log_likelihoods().T)
    weights = np.exp(compute_importance_weights(posterior.draws, logp)[0])
    # Each ranking is measured against the mean utilities without it, to avoid an optimistic bias.
    expected = np.einsum("ed,de->e", np.repeat(weights, sizes, axis=0), distribution.utility)
    expected -= np.repeat(np.add.reduceat(expected, starts) / sizes, sizes)
    replicates = (distribution.replicate(draw, rng) for draw in range(len(draw_indices)))
    gaps = np.column_stack([np.add.reduceat((ranks - observed) * expected, starts) for ranks in replicates])
    # Rankings are discrete, so replicates that agree exactly as well are split at random.
    below, equal = ((weights * flags).sum(axis=1) for flags in (gaps > 1e-12, np.abs(gaps) <= 1e-12))
    return pd.Series(np.minimum(below + rng.random(len(sets)) * equal, 1.0), sets.ids, name="loo_pit")


def surprising(fit: Fit, n: int = 10) -> pd.DataFrame:
    """Return the training rankings that the rest of the data predicts worst, against pure chance.

    Returns
    -------
    DataFrame
        By ranking: its leave-one-out ``log_probability``; the ``surprise``, which is how far that falls below its
        log-probability among equal items; its ``pareto_k``; and the ``ordering``.

    Examples
    --------
    >>> import bayesdyad as bd
    >>> fit = bd.Model(bd.datasets.load_travel_mode(), bd.Items() + bd.Linear()).fit("laplace", random_seed=0)
    >>> bool((bd.checks.surprising(fit, 3)["surprise"] > 0).all())
    True
    """
    require_count("n", n)
    data, posterior, loo = fit.data, fit.posterior, fit.loo("ranking", max_refits=0).pointwise
    family_parameters = [parameter.mean(axis=0) for parameter in posterior.extras(posterior.evenly_spaced(None))]
    probability = posterior.family.likelihood(data).evaluate(np.zeros(len(data.links)), family_parameters)[0]
    with np.errstate(invalid="ignore"):
        logp = (loo["elpd"] * loo["count"]).to_numpy() / data.weights
    worst = np.argsort(logp - probability)[:n]
    columns = {
        "log_probability": logp[worst],
        "surprise": (probability - logp)[worst],
        "pareto_k": loo["pareto_k"].to_numpy()[worst],
    }
    return pd.DataFrame(columns | {"ordering": [ordering_text(data, ranking) for ranking in worst]}, loo.index[worst])
