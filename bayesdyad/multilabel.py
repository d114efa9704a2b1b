"""Labels and sets of labels from calibrated rankings, in which a label applies if it is above the calibration item.

See `Rankings.from_multilabel`.
"""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayesdyad import limits
from bayesdyad._memory import require_result_size
from bayesdyad._typing import Array
from bayesdyad.api import Fit
from bayesdyad.data import Rankings
from bayesdyad.data.source import as_names
from bayesdyad.data.tables import CALIBRATION
from bayesdyad.errors import DataError, LimitError, ModelError, closest, listing, require_count, show
from bayesdyad.families import Family, PlackettLuceFamily
from bayesdyad.kernels import layout
from bayesdyad.kernels.label_sets import above_threshold
from bayesdyad.posterior.averaging import average
from bayesdyad.posterior.tie_breaking import DECIMALS

__all__ = ["label_probabilities", "label_sets", "observed_labels"]

_SECONDS_PER_STEP = 1.5e-9


def _locate_calibration(calibration: Hashable, items: pd.Index) -> int:
    if calibration not in items:
        raise DataError(
            f"There is no item {show(calibration)} among {listing(items)}.{closest(calibration, items)} Build the "
            "data with Rankings.from_multilabel, or name the item that divides the labels with calibration=."
        )
    return items.get_loc(calibration)


def _require_calibration_item(calibration: Hashable, lacking: pd.Index) -> None:
    if len(lacking):
        raise DataError(f"The item {show(calibration)} is not in {listing(lacking)}, so nothing divides the labels.")


def observed_labels(data: Rankings, *, calibration: Hashable = CALIBRATION) -> pd.DataFrame:
    """Return 1 for each label above the calibration item and 0 for each below it, ranking by label.

    A label that is level with that item, or not in the ranking, is blank.

    Examples
    --------
    >>> import pandas as pd
    >>> import bayesdyad as bd
    >>> bd.multilabel.observed_labels(bd.Rankings.from_multilabel(pd.DataFrame({"calm": [1, 0], "sad": [1, 1]})))
       calm  sad
    0     1    1
    1     0    1
    """
    column, ranks = _locate_calibration(calibration, data.items), np.full((len(data), len(data.items)), np.nan)
    if data.context_varies:
        raise DataError("The context varies within these rankings, so they do not give one context's labels.")
    ranks[layout.owners(data.offsets), data.item_codes] = np.cumsum(data.links == layout.BELOW)
    _require_calibration_item(calibration, data.ids[np.isnan(ranks[:, column])])
    signs = pd.DataFrame(np.sign(ranks[:, [column]] - ranks), data.ids, data.items).drop(columns=[calibration])
    labels = (signs.where(signs != 0) + 1) / 2
    return labels if labels.isna().any(axis=None) else labels.astype(int)


def label_probabilities(
    fit: Fit, contexts: Any = None, *, dyads: Any = None, calibration: Hashable = CALIBRATION, draws: int | None = None
) -> pd.DataFrame:
    """Return the posterior predictive probability that each label applies, context by label.

    Parameters
    ----------
    fit : Fit
    contexts, dyads
        See `Fit`.
    calibration : str
        The item that divides the labels that apply from the others.
    draws : int, optional
        As for `Fit.rank_marginals`.

    Examples
    --------
    >>> import bayesdyad as bd, pandas as pd
    >>> data = bd.Rankings.from_multilabel(pd.DataFrame({"calm": [1, 1, 1, 0], "sad": [0, 0, 1, 0]}))
    >>> bd.multilabel.label_probabilities(bd.Model(data, bd.Items()).fit("mle")).gt(0.5).values.tolist()
    [[True, False]]
    """
    _locate_calibration(calibration, fit.data.items)
    pairs = fit.pairwise_probabilities(contexts, dyads=dyads, draws=draws)
    probabilities = pairs.isel(opponent=_locate_calibration(calibration, pairs.indexes["opponent"])).to_pandas()
    _require_calibration_item(calibration, probabilities.index[probabilities.isna().all(axis=1)])
    probabilities = probabilities.drop(columns=[calibration])
    probabilities.attrs = pairs.attrs
    return probabilities


def label_sets(
    fit: Fit,
    contexts: Any = None,
    *,
    n: int | None = 5,
    sizes: int | Sequence[int] | None = None,
    dyads: Any = None,
    calibration: Hashable = CALIBRATION,
    draws: int | None = None,
) -> pd.DataFrame:
    """Return each context's likeliest sets of labels, with the probability that exactly those apply.

    The probabilities are exact for each draw, and averaged over draws. They are not products of `label_probabilities`:
    labels tend to apply together, as all are measured against one calibration item.

    Parameters
    ----------
    fit : Fit
        Of the Plackett-Luce family, with at most ``limits.LATTICE_ITEMS`` items.
    n : int or None
        How many sets to give for each context. None gives all.
    sizes : int or list of int, optional
        The numbers of labels that a context can have; each draw's probabilities are then conditional on that. By
        default, from the smallest to the largest number in the training data.
    contexts, dyads, calibration, draws
        As for `label_probabilities`.

    Returns
    -------
    DataFrame
        By ``context`` and ``rank``: the ``labels``, as a tuple, their ``probability`` and its ``mcse``.

    Examples
    --------
    >>> import bayesdyad as bd, pandas as pd
    >>> data = bd.Rankings.from_multilabel(pd.DataFrame({"calm": [1, 1, 1, 0], "sad": [0, 0, 1, 0]}))
    >>> bd.multilabel.label_sets(bd.Model(data, bd.Items()).fit("mle"), n=1)["labels"].tolist()
    [('calm',)]
    """
    if n is not None:
        require_count("n", n)
    if not isinstance(fit.posterior.family, PlackettLuceFamily):
        raise ModelError("label_sets needs the Plackett-Luce family. For another, count the sets in sample_rankings.")
    _locate_calibration(calibration, fit.data.items)
    choice_sets, posterior = fit.set_builder.build(contexts, None, dyads), fit.posterior
    sets, is_calibration = (
        choice_sets.sets,
        choice_sets.column_codes == _locate_calibration(calibration, choice_sets.columns),
    )
    _require_calibration_item(calibration, sets.ids[np.bincount(layout.owners(sets.offsets), is_calibration) == 0])
    if (size := int(np.diff(sets.offsets).max())) > limits.LATTICE_ITEMS:
        raise LimitError(
            f"label_sets sums over all sets, and takes at most {limits.LATTICE_ITEMS - 1} labels, not {size - 1}. Use "
            "label_probabilities, or count the sets in sample_rankings."
        )
    require_result_size((len(sets), min(n or 2**size, 2 ** (size - 1)), size), "n= or contexts=")
    if draws is not None:
        require_count("draws", draws)
        require_result_size((min(draws, posterior.draws.count), 2 ** (size - 1)), "draws=")
    if sizes is None and len(fit.data) and fit.set_builder.has_all_rankings:
        sizes = _get_size_range(fit.data, calibration)
    for count in as_names(sizes):
        require_count("sizes", count, 0)
    allowed = np.isin(np.bitwise_count(np.arange(2 ** (size - 1))), range(size) if sizes is None else as_names(sizes))
    rows: list[tuple[Any, ...]] = []

    def statistic(family: Family, values: Array, extras: Sequence[Array]) -> Array:
        probabilities = above_threshold(values[:, :-1] - values[:, -1:])
        if sizes is None:
            return probabilities
        probabilities *= allowed[: probabilities.shape[1]]
        if not (totals := probabilities.sum(axis=1, keepdims=True)).all():
            raise ModelError(f"In some context, no set of labels with sizes={show(sizes)} has any probability.")
        return probabilities / totals

    # Each set is put in the order of the items, with its calibration item last.
    order = np.lexsort((choice_sets.column_codes, is_calibration, layout.owners(sets.offsets)))
    sets = _reorder_entries(sets, order)
    for result in average(posterior, sets, statistic, _estimate_seconds, draws, None, None):
        names = choice_sets.columns[choice_sets.column_codes[order[result.entries]]].tolist()
        likeliest = np.argsort(-result.mean.round(DECIMALS), stable=True)
        for rank, subset in enumerate(likeliest[allowed[likeliest]][:n], start=1):
            labels = tuple(name for bit, name in enumerate(names) if subset >> bit & 1)
            rows.append((sets.ids[result.ranking], rank, labels, max(result.mean[subset], 0.0), result.mcse[subset]))
    table = pd.DataFrame(rows, columns=["context", "rank", "labels", "probability", "mcse"])
    table = table.set_index(["context", "rank"])
    table.attrs = posterior.provenance
    return table


def _get_size_range(data: Rankings, calibration: Hashable) -> list[int] | None:
    """Return the range of the numbers of labels above the calibration item, if every ranking holds every label."""
    is_threshold = data.item_codes == _locate_calibration(calibration, data.items)
    if (np.diff(data.offsets) < len(data.items)).any() or data.context_varies:
        return None
    counts = (np.flatnonzero(is_threshold) - data.offsets[:-1])[data.weights > 0]
    return list(range(counts.min(), counts.max() + 1))


def _estimate_seconds(size: int) -> float:
    return _SECONDS_PER_STEP * size * 2 ** (size - 1)


def _reorder_entries(sets: Rankings, order: Array) -> Rankings:
    """Move entries within their sets, for prediction: the links no longer describe what was observed."""
    features = sets.dyad_features.iloc[order].set_axis(sets.dyad_features.index) if sets.dyad_features.size else None
    return replace(
        sets,
        item_codes=sets.item_codes[order],
        context_codes=sets.context_codes[order],
        dyad_features=sets.dyad_features if features is None else features,
    )
