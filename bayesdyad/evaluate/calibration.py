"""Simulation-based calibration of a model and a fitting method (Talts et al. 2018)."""

from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np
import pandas as pd

from bayesdyad import limits
from bayesdyad._guard import guarded
from bayesdyad._random import generator
from bayesdyad._typing import Array, Seed
from bayesdyad.api import Model
from bayesdyad.data import Rankings
from bayesdyad.data.combine import subset
from bayesdyad.errors import LimitError, ModelError, holding_warnings, require_choice, require_count
from bayesdyad.families.base import GradedFamily
from bayesdyad.families.graded_pairs import order_pairs_by_margin
from bayesdyad.fitting import methods
from bayesdyad.inference.progress import Progress
from bayesdyad.inference.tasks import run_tasks
from bayesdyad.kernels.conversions import arrange_ranks, hide_places
from bayesdyad.kernels.layout import UNORDERED
from bayesdyad.model.specification import Specification
from bayesdyad.posterior.draws import flatten
from bayesdyad.posterior.term_posterior import TermPosterior


def _expand_counts(data: Rankings) -> Rankings:
    if (data.weights % 1).any():
        raise ModelError("Weights that are not counts describe no way to simulate rankings, so cannot be calibrated.")
    if data.outcomes is not None:
        raise ModelError('A family simulates neither soft labels nor "both_bad", so such data cannot be calibrated.')
    if (entries := data.weights @ np.diff(data.offsets)) > limits.ENTRIES:
        raise LimitError(f"The counts stand for {entries:,.0f} ranked entries, and the limit is {limits.ENTRIES:,}.")
    rows = np.repeat(np.arange(len(data)), data.weights.astype(np.int64))
    return replace(data[rows], weights=np.ones(len(rows)))


def _simulate_rankings(truth: TermPosterior, design: Rankings, rng: np.random.Generator) -> Rankings:
    """Rank the same sets afresh, with the same places unobserved."""
    family, first, hidden = truth.specification.family, np.zeros(1, int), design.links == UNORDERED
    utility, family_parameters = (
        truth.as_fitted().utilities(design, first)[0],
        [parameter[0] for parameter in truth.extras(first)],
    )
    if family.win_grades and design.margins is not None:
        margins = cast(GradedFamily, family.for_offer(design)).draw_margins(utility, family_parameters, rng)
        order, links = order_pairs_by_margin(margins)
        return replace(subset(design, np.arange(len(design)), order, design.offsets, links), margins=margins)
    drawn = family.for_offer(design).draw(utility, design.offsets, family_parameters, rng, ties=True)
    ranks = hide_places(*drawn, design.offsets, hidden)
    order, links, _ = arrange_ranks(ranks, design.offsets, hidden, np.array([True]))
    return subset(design, np.arange(len(design)), order, design.offsets, links)


def _compute_quantities(posterior: TermPosterior, design: Rankings, *, with_scales: bool) -> tuple[list[str], Array]:
    """Return the reported parameters, and one difference in utility, which any model has."""
    draws, pair = posterior.draws, design[int(np.diff(design.offsets).argmax())]
    labels, values = flatten(posterior.specification.tables(draws.values))
    utility = posterior.as_fitted().utilities(pair, np.arange(draws.count))
    columns = [values.reshape(draws.count, len(labels)), utility[:, :1] - utility[:, 1:2]]
    scales = [*posterior.scales(), *posterior.population_tables()] if with_scales else []
    scale_labels, scale_values = flatten(scales)
    columns.append(scale_values.reshape(draws.count, len(scale_labels)))
    return [*labels, "utility difference", *scale_labels], np.hstack(columns)


def _run_replication(
    specification: Specification, design: Rankings, options: dict[str, Any], rng: np.random.Generator
) -> dict[str, Any]:
    truth = methods.sample_prior(specification, 1, rng)
    with holding_warnings():
        fitted = methods.run(specification, _simulate_rankings(truth, design, rng), options, rng, progressbar=False)
    # An uncorrected Laplace approximation holds the scales fixed, so it claims no interval for them.
    with_scales = fitted.draws.method != "laplace" or "approximation_error" in fitted.draws.figures
    quantities = partial(_compute_quantities, design=design, with_scales=with_scales)
    (labels, true), (_, drawn) = quantities(truth), quantities(fitted)
    return dict(zip(labels, (drawn < true).mean(axis=0), strict=True)) | {"converged": not fitted.draws.problems}


@guarded
def calibrate(
    model: Model,
    replications: int = 100,
    *,
    method: str = "auto",
    draws: int = 1000,
    chains: int = 1,
    random_seed: Seed = None,
    progressbar: bool = True,
    client: Any = None,
    **fit_options: Any,
) -> pd.DataFrame:
    """Check that a method's intervals are honest for a model: draw parameters from the prior, simulate, and fit.

    The simulated rankings have the sets, features, counts and unobserved places of the model's data.

    Parameters
    ----------
    model : Model
    replications : int
    method : {"auto", "nuts", "mclmc", "laplace"}
    draws, chains, **fit_options
        For `Model.fit`.
    random_seed : int or Generator, optional
    progressbar : bool
    client : dask.distributed.Client or concurrent.futures.Executor, optional
        Runs the replications as parallel tasks, with the same results.

    Returns
    -------
    DataFrame
        A row for each replication: for each parameter, the share of the posterior below its true value, which is
        uniform if all is right; and whether the fit ``converged``. No replication is left out.

    Examples
    --------
    >>> import bayesdyad as bd
    >>> model = bd.Model(bd.datasets.simulate(30, 3, random_seed=0).data, bd.Items(scale=1))
    >>> shares = bd.calibrate(model, 50, method="laplace", random_seed=0)
    >>> bool(shares["utility difference"].between(0.05, 0.95).mean() > 0.75)
    True
    """
    if not isinstance(model, Model):
        raise ModelError(f"calibrate takes a Model, not {type(model).__name__}.")
    require_count("replications", replications)
    require_choice("method", method, ("auto", "nuts", "mclmc", "laplace"))
    options = {"method": method, "draws": draws, "chains": chains, **fit_options}
    task = partial(_run_replication, model.specification, _expand_counts(model.data), options)
    rows = []
    with Progress("Calibrating", enabled=progressbar) as progress:
        for row in run_tasks(task, ([rng] for rng in generator(random_seed).spawn(replications)), client):
            rows.append(row)
            progress(f"{len(rows)} of {replications} replications")
    return pd.DataFrame(rows).rename_axis("replication")
