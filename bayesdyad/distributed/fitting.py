"""MAP and the Laplace approximation for partitioned rankings."""

from dataclasses import replace
from typing import Literal

import numpy as np
import pandas as pd

from bayesdyad import limits
from bayesdyad._random import generator
from bayesdyad._typing import Seed
from bayesdyad.api import Fit
from bayesdyad.data.remote_summary import Outline
from bayesdyad.distributed.cluster import broadcast, map_partitions, reduce_partitions
from bayesdyad.distributed.objective import build_cluster_density
from bayesdyad.distributed.partitioned import PartitionedRankings, require_partitioned
from bayesdyad.distributed.specification import build_specification, list_requirements
from bayesdyad.distributed.summary import Summary
from bayesdyad.errors import ConvergenceWarning, LimitError, require_choice, warn
from bayesdyad.families import Family
from bayesdyad.fitting.laplace import draw_laplace
from bayesdyad.fitting.memory import require_draws_within_limit
from bayesdyad.fitting.point_estimates import estimate_map
from bayesdyad.fitting.quadratic import Quadratic
from bayesdyad.fitting.settings import Settings
from bayesdyad.inference.objective import Objective, PenalisedDensity, to_dense
from bayesdyad.model.density import Density
from bayesdyad.model.latent import build_latent_model
from bayesdyad.posterior.draws import Draws
from bayesdyad.posterior.term_posterior import TermPosterior
from bayesdyad.priors.blocks import ITEM
from bayesdyad.terms import Utility


def _build_outline(data: PartitionedRankings, summary: Summary) -> Outline:
    vocabulary = data._vocabulary
    context_table = None if data._contexts is None else data._contexts.table
    labels = summary.group_labels
    rows = np.arange(max(map(len, labels.values()), default=0))
    return Outline(
        count=len(data),
        examples=summary.examples,
        item_problems=tuple(summary.comparisons.problems()),
        groups=pd.DataFrame({name: group_labels[rows % len(group_labels)] for name, group_labels in labels.items()}),
        context_features=vocabulary.context_features if context_table is None else context_table,
        item_features=vocabulary.item_features,
        dyad_features=vocabulary.dyad_features,
        tie_sizes=vocabulary.tie_sizes,
        columns=vocabulary.columns,
    )


def _estimate_posterior(
    likelihood: Objective, local: Density, ranking_count: int, settings: Settings, *, curvature: bool
) -> Draws:
    """`local` is the same model on a few rankings: it serves only to lay out the parameters and their priors."""
    model = build_latent_model(local, likelihood, local.gradient_cost * ranking_count / len(local.data))
    if settings.method == "laplace":
        draws = draw_laplace(model, local, local.data, settings, is_local=False)
    else:
        draws = estimate_map(model, local, local.data, settings)
    state = draws.curvature
    if not curvature or not isinstance(state, Quadratic) or state.log_scales is None:
        return replace(draws, curvature=None)
    posterior = PenalisedDensity(likelihood, model.prior.compute_precision(state.log_scales))
    return replace(draws, curvature=replace(state, summed=to_dense(posterior.information(state.point), local.size)))


def fit(
    data: PartitionedRankings,
    utility: Utility,
    family: Family | None = None,
    *,
    method: Literal["laplace", "map"] = "laplace",
    draws: int = 1000,
    chains: int = 4,
    random_seed: Seed = None,
    progressbar: bool = True,
    optimizer: Literal["auto", "lbfgs", "newton"] = "auto",
    max_iterations: int | None = None,
    standard_errors: bool = True,
) -> Fit:
    """Fit a linear model on the cluster that holds the data, with the result that `Model.fit` would give.

    Where ``"laplace"`` fails its check, the fit gives no intervals, as a cluster has no sampler to fall back on.

    Parameters
    ----------
    data : PartitionedRankings
    utility, family
        As for `Model`. The terms must be linear, and say what they need of the data: `Items`, `Linear`,
        `Bilinear`, `Varying`, `Offset`, or your own with `Term.needs`.
    method : {"laplace", "map"}
    draws, chains, random_seed, progressbar, optimizer, max_iterations
        As for `Model.fit`.
    standard_errors : bool
        Whether ``"map"`` measures the curvature, which standard errors and `Fit.partial_fit` need.

    Returns
    -------
    Fit
        It does not hold the training rankings, so `Fit.loo` and whatever else needs them is refused.

    Examples
    --------
    >>> import bayesdyad as bd, dask.dataframe as dd
    >>> from dask.distributed import Client
    >>> client = Client(processes=False, n_workers=1, dashboard_address="127.0.0.1:0")
    >>> table = dd.from_pandas(bd.datasets.load_travel_mode().to_long(), npartitions=3)
    >>> data = bd.distributed.PartitionedRankings.from_long(table, dyad_features=["cost", "wait"], client=client)
    >>> fit = bd.distributed.fit(data, bd.Items() + bd.Linear(), method="map")
    >>> float(fit.summary().loc["beta[wait]", "mean"].round(2))
    -0.09
    >>> client.close()
    """
    require_partitioned(data)
    require_choice("method", method, ("laplace", "map"))
    require_choice("optimizer", optimizer, ("auto", "lbfgs", "newton"))
    settings = Settings(
        method=method,
        draws=draws,
        chains=chains,
        rng=generator(random_seed),
        progressbar=progressbar,
        optimizer=optimizer,
        max_iterations=max_iterations,
    )
    needs = list_requirements(utility)
    client = data._client
    summary = reduce_partitions(
        client, map_partitions(client, Summary.of, data._parts, broadcast(client, needs)), Summary.join
    )
    specification = build_specification(summary, data._contexts, utility, family)
    settings.check_against(specification)
    outline = _build_outline(data, summary)
    jacobian = method == "laplace" or specification.has_random_effects
    local = Density(specification, summary.examples, jacobian=jacobian, smooth=jacobian)
    if method == "laplace":
        require_draws_within_limit(local.size, chains, draws)
        if local.size > limits.DENSE_PARAMETERS:
            raise LimitError(
                f"The model has {local.size:,} parameters, and on partitioned data the Laplace approximation takes at "
                f'most {limits.DENSE_PARAMETERS:,}. Use method="map".'
            )
    likelihood = build_cluster_density(client, data._parts, local)
    if summary.uninformative:
        warn(f"{summary.uninformative:,} ranking(s) compare no two items, and are uninformative.")
    if ITEM in specification.inputs.id_kinds and outline.item_problems:
        warn(" ".join(outline.item_problems))

    curvature = method == "laplace" or (standard_errors and local.size <= limits.DENSE_PARAMETERS // 2)
    result = _estimate_posterior(likelihood, local, len(data), settings, curvature=curvature)
    if result.problems:
        warn(" ".join(result.problems), ConvergenceWarning)
    return Fit(TermPosterior(specification, result), outline, summary.comparisons.coverage)
