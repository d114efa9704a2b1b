"""Who is in each side: from a table, or from text that lists the members."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from bayesdyad._typing import Array
from bayesdyad.data import Rankings
from bayesdyad.data.features import plain_index, sorted_if_possible
from bayesdyad.data.near_duplicates import merge_spellings
from bayesdyad.errors import DataError, ModelError, closest, listing, show
from bayesdyad.priors.blocks import CONTEXT, ITEM
from bayesdyad.registry import register
from bayesdyad.terms.base import codes_of, features_of

# What the columns of a table of line-ups may be called.
_ROLES = {
    **dict.fromkeys(("item", "team", "side"), ITEM),
    **dict.fromkeys(("member", "player"), "member"),
    **dict.fromkeys(("context", "ranking", "match", "game"), CONTEXT),
    **dict.fromkeys(("share", "weight"), "share"),
}


def _from_mapping(line_ups: Mapping[Any, Any] | pd.Series) -> pd.DataFrame:
    rows = []
    for item, members in line_ups.items():
        if isinstance(members, str) or not isinstance(members, Collection) or len(members) == 0:
            raise DataError(f"The line-up of {show(item)} must be a list of one or more members, not {show(members)}.")
        shares = members.items() if isinstance(members, Mapping) else ((member, 1.0) for member in members)
        rows += [(item, member, share) for member, share in shares]
    return pd.DataFrame(rows, columns=[ITEM, "member", "share"])


def as_table(line_ups: Any) -> pd.DataFrame:
    """Return a checked row for each member of each side."""
    if isinstance(line_ups, Mapping | pd.Series):
        line_ups = _from_mapping(line_ups)
    if not isinstance(line_ups, pd.DataFrame):
        raise ModelError(f"line_ups must be a dict, a DataFrame or the name of a feature, not {show(line_ups)}.")
    roles = pd.Index([_ROLES.get(name) for name in line_ups.columns])
    if roles.hasnans or roles.has_duplicates or not {ITEM, "member"} <= set(roles):
        raise DataError(
            f"The line-ups have the columns {listing(line_ups.columns)}. They need 'item' and 'member', and may have "
            "'match' and 'share'. Rename those, and drop any others."
        )
    table = line_ups.set_axis(roles, axis=1).reset_index(drop=True)
    if len(table) == 0 or table.isna().any(axis=None):
        raise DataError("The line-ups are empty or have a blank. For a smaller side, leave the member's row out.")
    shares = pd.to_numeric(table.get("share", pd.Series(1.0, table.index)), errors="coerce").astype(float)
    if not (is_valid := np.isfinite(shares) & (shares > 0)).all():
        row = table.loc[is_valid.idxmin()]
        raise DataError(f"The share of {show(row['member'])} must be a positive number, not {show(row['share'])}.")
    table = table.drop(columns="share", errors="ignore")
    if (is_repeated := table.duplicated()).any():
        row = table.loc[is_repeated.idxmax()]
        raise DataError(
            f"{show(row['member'])} is in the line-up of {show(row[ITEM])} twice. For line-ups that change, add a "
            "column 'match'."
        )
    return table.assign(share=shares)


class Sides(NamedTuple):
    # Sparse, by entry and member: the member's share.
    shares: Any
    members: pd.Index


@register("line-ups")
@dataclass(frozen=True, eq=False)
class LineUps:
    """A side is looked up in `table` if there is one. Otherwise its text is split, or is the name of its one member."""

    table: pd.DataFrame | None = None
    # The feature that describes a side. With none, the item's id does.
    side: str = ITEM
    feature: str | None = None
    separator: str | None = None

    @property
    def by_match(self) -> bool:
        return self.table is not None and CONTEXT in self.table.columns

    @cached_property
    def _listed(self) -> dict[Any, dict[Any, float]]:
        listed: dict[Any, dict[Any, float]] = {}
        if (table := self.table) is not None:
            keys = zip(table[CONTEXT], table[ITEM], strict=True) if self.by_match else table[ITEM]
            for key, member, share in zip(keys, table["member"], table["share"], strict=True):
                listed.setdefault(key, {})[member] = share
        return listed

    @cached_property
    def _everyone(self) -> set[Any]:
        return {member for line_up in self._listed.values() for member in line_up}

    def _keys(self, data: Rankings) -> tuple[Array, list[Any]]:
        """Return which of the distinct sides each entry is, or −1 for a blank, and what describes each."""
        if self.feature is not None:
            column = features_of(data, self.side)[self.feature]
            codes, keys = pd.factorize(column.iloc[codes_of(data, self.side)])
            return codes, keys.tolist()
        if not self.by_match:
            codes, used = pd.factorize(data.item_codes)
            return codes, data.items[used].tolist()
        codes, used = pd.factorize(data.context_codes.astype(np.int64) * len(data.items) + data.item_codes)
        contexts, items = np.divmod(used, len(data.items))
        return codes, list(zip(data.contexts[contexts], data.items[items], strict=True))

    def _line_up(self, key: Any) -> Mapping[Any, float]:
        if key in self._listed:
            return self._listed[key]
        label = key[1] if self.by_match else key
        if isinstance(label, tuple | frozenset):
            members = list(label)
        elif self.separator is not None and isinstance(label, str):
            members = [name.strip() for name in label.split(self.separator) if name.strip()]
        elif self.table is None or label in self._everyone:
            members = [label]
        else:
            teams = self.table[ITEM].unique()
            hint = "" if self.by_match else closest(label, teams)
            where = f" in match {show(key[0])}" if self.by_match else ""
            raise DataError(
                f"Members has no line-up for {show(label)}{where}.{hint} Add it to line_ups, or name the side by a "
                "tuple of its members."
            )
        if not members or len(set(members)) < len(members):
            raise DataError(f"The line-up {show(label)} must name one or more members, each once.")
        return dict.fromkeys(members, 1.0)

    def sides(self, data: Rankings) -> Sides:
        codes, keys = self._keys(data)
        # The last line-up is the one that a blank picks.
        line_ups = [*map(self._line_up, keys), {}]
        named = merge_spellings(plain_index([member for line_up in line_ups for member in line_up]))
        members = sorted_if_possible(named.unique())
        shares = [share for line_up in line_ups for share in line_up.values()]
        starts = np.cumsum([0, *map(len, line_ups)])
        distinct = sparse.csr_array((shares, members.get_indexer(named), starts), (len(line_ups), len(members)))
        return Sides(distinct[codes], members)
