"""A question, and the reading of its answer."""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesdyad._typing import Array
from bayesdyad.data import Unordered
from bayesdyad.elicit.response_types import Asked
from bayesdyad.errors import DataError, closest, listing, show
from bayesdyad.kernels.layout import BELOW, TIED, UNORDERED


@dataclass(frozen=True)
class Query:
    """Some items to rank, or to pick the best of, in a context.

    Attributes
    ----------
    context : id
        ``"all"`` where the model has no contexts.
    items : tuple
        In random order, so that the place in which an item is shown favours none.

    Examples
    --------
    >>> import bayesdyad as bd
    >>> bd.elicit.Query("all", ["tea", "coffee"])
    Query(context='all', items=('tea', 'coffee'))
    """

    context: Any
    items: tuple[Any, ...]
    # Which `ask` it came from, so that a notebook cell run twice does not count an answer twice.
    _turn: int | None = field(default=None, repr=False, compare=False)

    def __post_init__(self) -> None:
        if isinstance(self.items, str) or not isinstance(self.items, Iterable):
            raise DataError(f"A question's items must be a list, not {show(self.items)}.")
        object.__setattr__(self, "items", tuple(self.items))


class Answer(NamedTuple):
    """The positions in a query's items, best first, and how each stands to the one before."""

    order: Array
    links: Array

    def ordering(self, items: tuple[Any, ...]) -> list[Any]:
        groups: list[Any] = []
        for members in np.split(np.arange(len(items)), np.flatnonzero(self.links == BELOW)[1:]):
            names, link_type = [items[position] for position in self.order[members]], self.links[members[-1]]
            groups.append(names[0] if link_type == BELOW else set(names) if link_type == TIED else Unordered(names))
        return groups


def read_answer(query: Query, ordering: Any, asked: Asked) -> Answer:
    """Refuse anything but an ordering of exactly the query's items, or as much of one as was asked for."""
    only_best = asked == Asked(1)
    positions = {item: position for position, item in enumerate(query.items)}
    is_set = isinstance(ordering, set | frozenset)
    is_item = isinstance(ordering, tuple) and any(ordering == item for item in query.items if isinstance(item, tuple))
    if only_best and (is_set or is_item or isinstance(ordering, str) or not isinstance(ordering, Iterable)):
        ordering = [ordering]
    elif is_set or isinstance(ordering, str | bytes | Mapping | pd.Series) or not isinstance(ordering, Iterable):
        first, second = (show(item) for item in query.items[:2])
        raise DataError(
            f"The answer must be a list of the question's items, best first, and not {show(ordering)}. A tie is a "
            f"set within the list, as in [{{{first}, {second}}}]. For no answer, use skip."
        )
    order, links = [], []
    for element in ordering:
        members = list(element) if isinstance(element, set | frozenset) else [element]
        for member in members:
            if not isinstance(member, Hashable) or member not in positions:
                raise DataError(
                    f"{show(member)} is not in the question, which has {listing(query.items)}."
                    f"{closest(member, query.items)}"
                )
        order += sorted(positions[member] for member in members)
        links += [BELOW, *[UNORDERED if isinstance(element, Unordered) else TIED] * len(members)][: len(members)]
    if repeated := [query.items[position] for position, count in Counter(order).items() if count > 1]:
        raise DataError(f"The answer has {listing(repeated)} more than once.")
    rest = [position for position in positions.values() if position not in order]
    if rest and asked.has_worst:
        if links != [BELOW, BELOW]:
            raise DataError("Give the best and the worst item, as [best, worst], or rank every item.")
        return Answer(np.array([order[0], *rest, order[1]]), asked.links(len(positions)))
    if rest and not (asked.top and order):
        raise DataError(
            f"The answer leaves out {listing([query.items[position] for position in rest])}. Rank every item, or end "
            "with bayesdyad.Unordered([...]) for those whose order is not known."
        )
    links += [BELOW, *[UNORDERED] * len(rest)][: len(rest)]
    if links.count(UNORDERED) == len(links) - 1:
        raise DataError("The answer compares no two items. For no answer, use skip.")
    return Answer(np.array(order + rest), np.array(links, np.int8))
