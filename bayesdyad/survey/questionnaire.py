"""A questionnaire that is planned before the study is fielded."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from bayesdyad import limits
from bayesdyad._guard import guarded
from bayesdyad._random import generator
from bayesdyad._threads import one_blas_thread
from bayesdyad._typing import Array, Seed
from bayesdyad.api import Fit
from bayesdyad.errors import LimitError, ModelError, listing, require_count, warn
from bayesdyad.survey import blocks
from bayesdyad.survey.coordinate_exchange import Criterion, Rules, build_efficient_design
from bayesdyad.survey.design_priors import Attribute, resolve_attributes

KEYS = ("version", "task", "item")


@guarded
def design(
    items: Sequence[Any] | Mapping[str, Sequence[Any]],
    size: int = 4,
    tasks: int = 12,
    versions: int = 1,
    fit: Fit | None = None,
    random_seed: Seed = None,
    *,
    prior: Mapping[str, Any] | None = None,
    prohibited: Sequence[Mapping[str, Any]] = (),
    linear: Sequence[str] = (),
) -> pd.DataFrame:
    """Plan a MaxDiff or conjoint questionnaire.

    A list of items is balanced in how often each item, each pair and each position is shown. Attributes are combined
    into the profiles that tell most about their part-worths: the design is Bayesian D-efficient for first choices.
    ``bd.read(answers, design=...)`` reads the answers against the result, or against a CSV file of it.

    Parameters
    ----------
    items : list, or dict of list
        The items, or each attribute's levels.
    size, tasks, versions : int
        Options in a task, tasks for a respondent, and different questionnaires.
    fit : Fit, optional
        A pilot study, whose part-worths and their uncertainty take the place of `prior`. With it, a list of items is
        made efficient in place of balanced: close rivals meet more often.
    random_seed : int or Generator, optional
    prior : dict, optional
        By attribute, a slope for each unit or a dict of part-worths by level; the rest are zero. Each part-worth is
        uncertain by 0.5. No option is shown beside one that is the same or better in every attribute.
    prohibited : list of dict
        Combinations never to show, such as ``{"brand": "luxury", "price": [5, 10]}``.
    linear : list of str
        Attributes that will be fitted by one slope. Their middle levels are then seldom shown.

    Returns
    -------
    DataFrame
        A row for each option, in the order to show them: ``version`` and ``task``, from 1, and ``item``. With
        attributes, ``item`` is the position, and their columns follow. ``attrs`` has the ``d_efficiency`` against a
        balanced incomplete block design, or else the ``d_error`` of one respondent.

    Examples
    --------
    >>> import bayesdyad as bd
    >>> plan = bd.design(list("abcdefg"), size=3, tasks=7, random_seed=0)
    >>> plan["item"].value_counts().unique().tolist(), round(plan.attrs["d_efficiency"], 6)
    ([3], 1.0)
    >>> levels = {"brand": ["own", "famous"], "price": [2, 3, 4]}
    >>> bd.design(levels, size=2, tasks=6, prior={"price": -0.5}, random_seed=0).columns.tolist()
    ['version', 'task', 'item', 'brand', 'price']
    """
    for name, count in (("size", size), ("tasks", tasks), ("versions", versions)):
        require_count(name, count)
    if not 2 <= size <= limits.QUESTION_ITEMS:
        raise ModelError(f"size= must be from 2 to {limits.QUESTION_ITEMS}, not {size}.")
    rng = generator(random_seed)
    levels = dict(items) if isinstance(items, Mapping) else {"item": items}
    if isinstance(items, Mapping) and (not levels or set(levels) & set(KEYS)):
        raise ModelError(f"Give one attribute or more, and call none of them {listing(KEYS)}.")
    attributes = resolve_attributes(levels, prior, fit, linear)
    _require_answerable(attributes, size, tasks * versions)
    frame = pd.DataFrame(np.indices((versions, tasks, size)).reshape(3, -1).T + 1, columns=list(KEYS))
    if isinstance(items, Mapping) or fit is not None or prior or prohibited:
        criterion = Criterion(attributes, rng)
        with one_blas_thread():
            level_codes = build_efficient_design(criterion, Rules(attributes, prohibited), size, tasks, versions, rng)
        frame.attrs["d_error"] = criterion.d_error(criterion.information(level_codes) / versions)
    else:
        level_codes = blocks.build_balanced_design(len(attributes[0].levels), size, tasks, versions, rng)[..., None]
        frame.attrs["d_efficiency"] = blocks.efficiency(level_codes[..., 0], len(attributes[0].levels))
    _check_coverage(attributes, level_codes)
    if len(attributes) == 1:
        level_codes = blocks.balance_positions(level_codes[..., 0])[..., None]
    for column, attribute in enumerate(attributes):
        frame[attribute.name] = attribute.levels[level_codes[..., column].ravel()]
    return frame


def _require_answerable(attributes: Sequence[Attribute], size: int, tasks: int) -> None:
    counts = [len(attribute.levels) for attribute in attributes]
    if sum(counts) > limits.DESIGN_LEVELS or tasks * size > limits.DESIGN_ROWS:
        raise LimitError(
            f"A questionnaire may have {limits.DESIGN_LEVELS:,} items or levels, and {limits.DESIGN_ROWS:,} options in "
            f"all its versions. This one has {sum(counts):,} and {tasks * size:,}."
        )
    if np.prod(counts, dtype=float) < size:
        raise ModelError(f"There are too few different options for tasks of size={size}.")
    unknowns = sum(1 if attribute.is_linear else len(attribute.levels) - 1 for attribute in attributes)
    if tasks * (size - 1) < unknowns:
        raise ModelError(
            f"{tasks} tasks of {size} cannot determine {unknowns} differences. That takes at least "
            f"{-(-unknowns // (size - 1))} tasks over all the versions: raise tasks=, versions= or size=."
        )


def _check_coverage(attributes: Sequence[Attribute], level_codes: Array) -> None:
    for column, attribute in enumerate(attributes):
        if not attribute.is_linear and not blocks.is_connected(level_codes[..., column], len(attribute.levels)):
            warn(
                f"The tasks do not connect all the levels of {attribute.name!r}, so the answers cannot compare "
                "some of them. Raise tasks= or versions=, or prohibit less."
            )
            return
    if not determines_all(attributes, level_codes):
        warn("Some attributes always change together, so the answers cannot tell their effects apart. Prohibit less.")


def determines_all(attributes: Sequence[Attribute], chosen: Array) -> bool:
    """Whether the differences within the (task, option, attribute) levels span every part-worth."""
    if len(attributes) == 1 and not attributes[0].is_linear:
        return blocks.is_connected(chosen[..., 0], len(attributes[0].levels))
    rows = np.concatenate(
        [attribute.coding[chosen[..., column]] for column, attribute in enumerate(attributes)], axis=-1
    )
    differences = (rows[:, 1:] - rows[:, :1]).reshape(-1, rows.shape[-1])
    return bool(np.linalg.matrix_rank(differences.T @ differences) == rows.shape[-1])
