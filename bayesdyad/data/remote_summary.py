"""What a fit keeps of training rankings that stayed on a cluster."""

from dataclasses import dataclass, field, fields
from typing import Any, cast

import pandas as pd

from bayesdyad._typing import Array
from bayesdyad.data.comparison_graph import Description
from bayesdyad.data.frames import html_table
from bayesdyad.data.rankings import Rankings
from bayesdyad.errors import DataError, listing
from bayesdyad.registry import register


@register("outline")
@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Outline(Rankings):
    """The items, the features' names, the groups' labels and perhaps the contexts, without the rankings.

    Whatever reaches for the rankings gets an error, and so can never take a part of them for the whole.
    """

    count: int
    # A few of the rankings, by which a loaded fit checks itself.
    examples: Rankings
    item_problems: tuple[str, ...]

    ids: pd.Index = field(init=False)
    weights: Array = field(init=False)
    offsets: Array = field(init=False)
    links: Array = field(init=False)
    item_codes: Array = field(init=False)
    context_codes: Array = field(init=False)

    def __post_init__(self) -> None:
        pass

    def __getattr__(self, name: str) -> Any:
        if name not in (absent.name for absent in fields(self) if not absent.init):
            raise AttributeError(name)
        raise DataError(
            f"This needs the {self.count:,} training rankings, which a fit to partitioned data does not hold. To "
            "predict, pass dyads=; to check or score the fit, pass it rankings that fit in memory, or use "
            "bayesdyad.distributed.score."
        )

    def __len__(self) -> int:
        return self.count

    def describe(self) -> Description:
        return _OutlineDescription(self)

    def _build_summary_rows(self) -> dict[str, str]:
        return {"rankings": f"{self.count:,}, not held", "items": listing(self.items)}

    def __repr__(self) -> str:
        return f"Outline of {self.count:,} rankings among {len(self.items):,} items"

    def _repr_html_(self) -> str:
        return html_table("Outline of the rankings", self._build_summary_rows())


class _OutlineDescription(Description):
    def item_problems(self) -> list[str]:
        return list(cast(Outline, self._data).item_problems)

    def _build_summary_rows(self) -> dict[str, str]:
        return cast(Outline, self._data)._build_summary_rows()


def get_stored_rankings(data: Rankings) -> Rankings:
    return data.examples if isinstance(data, Outline) else data
