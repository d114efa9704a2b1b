"""Choosing the number of latent classes."""

from collections.abc import Iterable, Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd
from scipy.special import entr

from bayesdyad._typing import Seed
from bayesdyad.api import Fit, Loo, Mixture, MixtureFit, Model
from bayesdyad.errors import (
    BayesDyadWarning,
    ConvergenceWarning,
    FitError,
    ModelError,
    holding_warnings,
    require_choice,
    require_count,
    warn,
)
from bayesdyad.evaluate.comparison import compare, find_undecided_pairs
from bayesdyad.model.members import Members
from bayesdyad.posterior.loo import doubt

_COLUMNS = ["elpd", "se", "p_loo", "elpd_diff", "dse", "unreliable"]


def _measure_separation(fit: Fit) -> dict[str, float]:
    """Return the size of the smallest class, and how cleanly the members fall into the classes."""
    if not isinstance(fit, MixtureFit):
        return {"smallest_share": 1.0, "certainty": 1.0, "entropy_r2": np.nan}
    memberships = fit.memberships().to_numpy()
    counts = Members.of(fit.data, fit.by).counts
    weights = counts / counts.sum()
    entropy_before = entr(weights @ memberships).sum()
    entropy_after = weights @ entr(memberships).sum(axis=1)
    return {
        "smallest_share": fit.shares.mean(("chain", "draw")).min().item(),
        "certainty": weights @ memberships.max(axis=1),
        "entropy_r2": 1 - entropy_after / entropy_before,
    }


def compare_classes(
    model: Model,
    n_components: Iterable[int] = (1, 2, 3, 4),
    *,
    by: str = "ranking",
    covariates: Sequence[str] | None = None,
    method: Literal["laplace", "nuts"] = "laplace",
    restarts: int = 10,
    max_refits: int = 10,
    random_seed: Seed = None,
    **fit_options: Any,
) -> pd.DataFrame:
    """Fit a `Mixture` with each number of latent classes, and compare how well they predict a new member.

    Parameters
    ----------
    model, by, covariates
        As for `Mixture`.
    n_components : list of int
        The numbers of classes to try. One class is the model itself.
    method, restarts, random_seed, **fit_options
        For `Mixture.fit`. With a whole number as the seed, that call gives a row's fit again.
    max_refits : int
        For `Fit.loo`. They are spent only on fits whose unreliable estimates could change the order.

    Returns
    -------
    DataFrame
        By number of classes: the columns of `compare` for leaving out a member, less its ``weight``; the
        ``smallest_share``; ``certainty``, the mean probability of a member's likeliest class; and ``entropy_r2``, the
        share of the uncertainty about a member's class that their data removes.

    Warns
    -----
    ConvergenceWarning
        For each number of classes that gave trouble. One that could not be fitted has a row of NaN.

    Examples
    --------
    >>> import bayesdyad as bd
    >>> data = bd.Rankings.from_orderings([list("abc"), list("bac"), list("cba"), list("cab")], weight=[80, 9, 60, 7])
    >>> table = bd.compare_classes(bd.Model(data, bd.Items(scale=2)), [1, 2], draws=100, random_seed=0)
    >>> int(table["elpd"].idxmax())
    2
    """
    require_choice("method", method, ("laplace", "nuts"))
    class_counts = list(n_components) if isinstance(n_components, Iterable) else []
    for class_count in class_counts:
        require_count("n_components", class_count)
    class_counts = sorted(set(class_counts))
    if len(class_counts) < 2:
        raise ModelError("n_components= must list at least two numbers of classes, as in [1, 2, 3].")
    # Whatever is refused is refused before anything is fitted.
    mixtures = {
        class_count: Mixture(model, class_count, by=by, covariates=covariates)
        for class_count in class_counts
        if class_count > 1
    }

    def fit_with(class_count: int) -> Fit:
        if class_count == 1:
            return model.fit(method, random_seed=random_seed, **fit_options)
        return mixtures[class_count].fit(method, random_seed=random_seed, restarts=restarts, **fit_options)

    fits: dict[int, Fit] = {}
    results: dict[Any, Loo] = {}
    captured_warnings: dict[tuple[int, str], list[BayesDyadWarning]] = {}

    def score(class_count: int, refits: int) -> None:
        with holding_warnings() as captured_warnings[class_count, "loo"]:
            results[class_count] = fits[class_count].loo(by, max_refits=refits)

    for class_count in class_counts:
        try:
            with holding_warnings() as captured_warnings[class_count, "fit"]:
                fits[class_count] = fit_with(class_count)
            score(class_count, 0)
        except FitError as error:
            captured_warnings[class_count, "loo"] = [ConvergenceWarning(str(error))]
    for class_count in sorted(results, key=lambda class_count: -doubt(results[class_count])):
        if max_refits and any(class_count in pair for pair in find_undecided_pairs(results)):
            score(class_count, max_refits)
    for (class_count, _), held in captured_warnings.items():
        for warning in held:
            warn(f"With n_components={class_count}: {warning}", type(warning))
    separations = {class_count: _measure_separation(fits[class_count]) for class_count in results}
    if len(results) < 2:
        raise FitError("Fewer than two of the numbers of classes could be fitted and scored. See the warnings.")
    table = compare(results)[_COLUMNS].join(pd.DataFrame.from_dict(separations, "index"))
    return table.reindex(pd.Index(class_counts, name="n_components")).rename_axis(columns=f"leaving out one {by}")
