"""Comparing models by their leave-one-out predictions."""

import itertools
from collections.abc import Mapping
from typing import Any, Protocol, runtime_checkable

import numpy as np
import pandas as pd
from scipy.special import softmax

from bayesdyad._typing import Array
from bayesdyad.api import Loo
from bayesdyad.data import Rankings
from bayesdyad.errors import FitError, ModelError, show
from bayesdyad.kernels import layout
from bayesdyad.posterior.loo import NEGLIGIBLE_ELPD, compute_sum_standard_error, doubt, sum_elpd


@runtime_checkable
class SupportsLoo(Protocol):
    """A `Fit`, or a Mallows consensus of `bayesdyad.aggregate`."""

    @property
    def data(self) -> Rankings | None: ...

    def loo(self, by: str = ..., *, max_refits: int = ..., random_seed: Any = ...) -> Loo: ...


def _compute_stacking_weights(elpd: Array, counts: Array) -> Array:
    """Maximise the log score of the mixture of the models (Yao et al. 2018), by EM."""
    density, weights = softmax(elpd, axis=1), np.full(elpd.shape[1], 1 / elpd.shape[1])
    for _ in range(5000):
        gains = (counts / (density @ weights)) @ density / counts.sum()
        weights *= gains
        if gains.max() < 1 + 1e-8:
            break
    return weights


def _are_same_rankings(a: Rankings, b: Rankings) -> bool:
    same_layout = all(np.array_equal(getattr(a, name), getattr(b, name)) for name in ("offsets", "links", "weights"))
    if not same_layout:
        return False
    # The members of a group may be stored in any order.
    group = np.cumsum(a.links == layout.BELOW) * (len(a.items) + 1)
    return np.array_equal(np.sort(group + a.item_codes), np.sort(group + a.items.get_indexer(b.items)[b.item_codes]))


def find_undecided_pairs(results: Mapping[Any, Loo]) -> list[tuple[Any, Any]]:
    """Return the pairs of names whose order the unreliable estimates could reverse, the less reliable one first.

    A doubt within the difference's standard error adds little to what a table of them already admits.
    """
    pairs = []
    for names in itertools.combinations(sorted(results, key=lambda name: -doubt(results[name])), 2):
        one, other = (results[name] for name in names)
        differences = one.pointwise["elpd"] - other.pointwise["elpd"]
        error = compute_sum_standard_error(differences.to_numpy(), one.pointwise["count"].to_numpy())
        if doubt(one) + doubt(other) > max(abs(sum_elpd(one) - sum_elpd(other)), error, NEGLIGIBLE_ELPD):
            pairs.append(names)
    return pairs


def compare(fits: Mapping[str, SupportsLoo | Loo], **options: Any) -> pd.DataFrame:
    """Rank models of the same rankings by their expected log predictive density.

    Parameters
    ----------
    fits : dict
        Fits, Mallows consensuses, or the results of their `Fit.loo`, by name.
    **options
        For `Fit.loo`, such as ``by="respondent"``.

    Returns
    -------
    DataFrame
        Best first: ``elpd``, its ``se`` and ``p_loo``; ``elpd_diff``, the shortfall from the best, and ``dse``, its
        standard error; the stacking ``weight``; and the number of ``unreliable`` estimates.

    Raises
    ------
    FitError
        If estimates that are unreliable, and were not refitted, could change the order.

    Examples
    --------
    >>> import bayesdyad as bd
    >>> fit = bd.Model(bd.datasets.load_travel_mode(), bd.Items() + bd.Linear()).fit("laplace", random_seed=0)
    >>> plain = bd.Model(fit.data, bd.Items()).fit("laplace", random_seed=0)
    >>> bd.compare({"modes alone": plain, "with costs": fit}).index[0]
    'with costs'
    """
    if (
        not isinstance(fits, Mapping)
        or len(fits) < 2
        or not all(isinstance(fit, SupportsLoo | Loo) for fit in fits.values())
    ):
        raise ModelError("compare takes a dict of at least two fits, by name.")
    data = {name: fit.data for name, fit in fits.items() if not isinstance(fit, Loo) and fit.data is not None}
    different = [name for name, rankings in data.items() if not _are_same_rankings(rankings, next(iter(data.values())))]
    results = {} if different else {n: fit if isinstance(fit, Loo) else fit.loo(**options) for n, fit in fits.items()}
    counts = [result.pointwise["count"] for result in results.values()]
    different = different or [
        name for name, model_counts in zip(results, counts, strict=True) if not model_counts.equals(counts[0])
    ]
    if different:
        raise ModelError(f"{show(different[0])} is not of the same rankings as the others, so they cannot be compared.")
    if len({result.pointwise.attrs.get("grades", ())[1:] for result in results.values()}) > 1:
        raise ModelError(
            "A model of margins can be compared only with another of the same grades, as it predicts more than who "
            "won. On held-out pairs, set its mean_outcome_log_likelihood in score against their mean_log_likelihood."
        )
    for name, other in find_undecided_pairs(results)[:1]:
        raise FitError(
            f"{show(name)} has {len(results[name].unreliable)} unreliable estimate(s), which could reverse its order "
            f'with {show(other)}. Raise max_refits=, fit by method="nuts" in place of an approximation, or use '
            "cross_validate."
        )
    rows = {name: (sum_elpd(loo), loo.se, loo.p_loo) for name, loo in results.items()}
    table, count = pd.DataFrame.from_dict(rows, "index", columns=["elpd", "se", "p_loo"]), counts[0].to_numpy()
    table.columns.name = f"leaving out a {next(iter(results.values())).by}"
    elpd = np.column_stack([loo.pointwise["elpd"] for loo in results.values()])
    return table.assign(
        elpd_diff=table["elpd"].max() - table["elpd"],
        dse=[compute_sum_standard_error(column - elpd[:, table["elpd"].argmax()], count) for column in elpd.T],
        weight=_compute_stacking_weights(elpd, count),
        unreliable=[len(loo.unreliable) for loo in results.values()],
    ).sort_values("elpd", ascending=False)
