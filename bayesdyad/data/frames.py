"""Rankings as frames, lists and text."""

import html
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesdyad import limits
from bayesdyad.data.orderings import Unordered
from bayesdyad.data.outcomes import BOTH_BAD, build_long_columns, has_both_bad, has_soft_labels
from bayesdyad.data.times import as_words
from bayesdyad.errors import DataError, LimitError, listing
from bayesdyad.kernels import layout

if TYPE_CHECKING:
    from bayesdyad.data.rankings import Rankings

_SHOWN_RANKINGS = 5
_SHOWN_ITEMS = 8


def feature_columns(data: Rankings, taken: tuple[str, ...] = ()) -> dict[str, Any]:
    """Return every feature with one value for each entry. A name in use twice gets its side as a prefix."""
    sides = {
        "context": data.context_features.iloc[data.context_codes],
        "item": data.item_features.iloc[data.item_codes],
        "dyad": data.dyad_features,
    }
    names = [*taken, *(name for frame in sides.values() for name in frame.columns)]
    return {
        name if names.count(name) == 1 else f"{side}_{name}": frame[name].array
        for side, frame in sides.items()
        for name in frame.columns
    }


def to_long(data: Rankings) -> pd.DataFrame:
    ranking_indices = layout.owners(data.offsets)
    columns: dict[str, Any] = {"ranking": data.ids[ranking_indices]}
    if "context" in data.columns:
        columns["context"] = data.contexts[data.context_codes]
    columns |= {"item": data.items[data.item_codes], "rank": layout.ranks_of(data.offsets, data.links)}
    if (data.links == layout.UNORDERED).any():
        columns["unordered"] = (data.links == layout.UNORDERED) | (np.append(data.links[1:], 0) == layout.UNORDERED)
    if (data.weights != 1).any():
        columns["weight"] = data.weights[ranking_indices]
    optional = {"time": data.times, "margin": data.margins}
    present = {name: values[ranking_indices] for name, values in optional.items() if values is not None}
    present |= build_long_columns(data)
    columns |= present
    reserved = ("ranking", "context", "item", "rank", "unordered", "weight", *present)
    for name, labels in data.groups.items():
        columns[f"group_{name}" if name in reserved else name] = labels.array[ranking_indices]
    return pd.DataFrame(columns | feature_columns(data, (*reserved, *data.groups.columns)))


def to_wide(data: Rankings) -> pd.DataFrame:
    if data.context_varies:
        raise DataError("The context varies within these rankings, which a wide table cannot show. Use to_long().")
    if layout.has_inner_unordered(data.offsets, data.links).any():
        raise DataError("A wide table would show these unordered groups as ties. Use to_long().")
    if 8 * len(data) * len(data.items) > limits.RESULT_BYTES:
        raise LimitError(f"A table of {len(data):,} rankings by {len(data.items):,} items is too large. Use to_long().")
    groups = layout.group_offsets(data.links)
    ranked = np.repeat(layout.group_kinds(data.links, groups) != layout.UNORDERED, np.diff(groups))
    if not ranked.all() and (np.diff(data.offsets) < len(data.items)).any():
        raise DataError("A blank in a wide table cannot mean both unranked and not on offer. Use to_long().")
    cells = np.full((len(data), len(data.items)), np.nan)
    cells[layout.owners(data.offsets), data.item_codes] = np.where(
        ranked, layout.ranks_of(data.offsets, data.links), np.nan
    )
    return pd.DataFrame(cells if np.isnan(cells).any() else cells.astype(np.int64), data.ids, data.items)


def to_orderings(data: Rankings) -> list[list[Any]]:
    names = data.items[data.item_codes].tolist()
    if data.context_varies:
        names = list(zip(data.contexts[data.context_codes].tolist(), names, strict=True))
    bounds = layout.group_offsets(data.links)
    groups = [
        names[start]
        if link_type == layout.BELOW
        else (set if link_type == layout.TIED else Unordered)(names[start:stop])
        for (start, stop), link_type in zip(pairwise(bounds), layout.group_kinds(data.links, bounds), strict=True)
    ]
    return [groups[start:stop] for start, stop in pairwise(np.searchsorted(bounds, data.offsets))]


def ordering_text(data: Rankings, ranking: int) -> str:
    start, stop = data.offsets[ranking : ranking + 2]
    shown = range(start, min(stop, start + _SHOWN_ITEMS))
    varies = len(set(data.context_codes[start:stop])) > 1
    text = ""
    for entry in shown:
        name = str(data.items[data.item_codes[entry]])
        name = f"({data.contexts[data.context_codes[entry]]}, {name})" if varies else name
        text += name if entry == start else f"{(' > ', ' = ', ' ? ')[data.links[entry]]}{name}"
    return text + (f" … ({stop - start} items)" if stop - start > _SHOWN_ITEMS else "")


def describe_rankings(data: Rankings) -> tuple[str, dict[str, str], dict[str, str]]:
    """Return a headline, named facts, and the first few rankings."""
    sizes = np.diff(data.offsets) if len(data) else np.zeros(1, int)
    span = f"{sizes.min()}" if sizes.min() == sizes.max() else f"{sizes.min()} to {sizes.max()}"
    headline = f"{len(data):,} rankings of {span} among {len(data.items):,} items, in {len(data.contexts):,} contexts"
    facts = {"items": listing(data.items)}
    if (data.weights != 1).any():
        facts["total weight"] = f"{data.weights.sum():,.6g}"
    if data.times is not None and len(data):
        facts["times"] = " to ".join(as_words(pd.Index([data.times.min(), data.times.max()])))
    if data.margins is not None and len(data):
        facts["margins"] = f"{data.margins.min():g} to {data.margins.max():g}"
    if data.outcomes is not None and has_soft_labels(data):
        facts["soft labels"] = f"{np.sum(data.outcomes.max(axis=1) < 1):,}"
    if data.outcomes is not None and has_both_bad(data):
        facts["both bad"] = f"{data.weights @ data.outcomes[:, BOTH_BAD]:,.6g}"
    if data.tie_sizes:
        facts["tie sizes (=)"] = listing(data.tie_sizes)
    if (data.links == layout.UNORDERED).any():
        facts["unordered groups (?)"] = "yes"
    tables = {"context features": data.context_features, "item features": data.item_features}
    for name, frame in {**tables, "dyad features": data.dyad_features, "groups": data.groups}.items():
        if len(frame.columns):
            facts[name] = listing(frame.columns)
    return headline, facts, {str(data.ids[r]): ordering_text(data, r) for r in range(min(len(data), _SHOWN_RANKINGS))}


def as_text(data: Rankings) -> str:
    headline, facts, first = describe_rankings(data)
    lines = [f"Rankings: {headline}", *(f"  {name}: {fact}" for name, fact in facts.items())]
    lines += [f"  [{name}] {ordering}" for name, ordering in first.items()]
    lines += ["  …"] * (len(data) > len(first))
    return "\n".join(lines + [f"  note: {note}" for note in data.notes])


# Tells notebooks not to read $ as mathematics.
PLAIN = 'class="tex2jax_ignore mathjax_ignore"'


def html_table(caption: str, *sections: dict[str, str]) -> str:
    """Lay out named rows. Everything is escaped."""
    cell = '<{0} style="text-align:left">{1}</{0}>'
    bodies = "".join(
        "<tbody>"
        + "".join(
            f"<tr>{cell.format('th', html.escape(name))}{cell.format('td', html.escape(text))}</tr>"
            for name, text in rows.items()
        )
        + "</tbody>"
        for rows in sections
    )
    return f"<table {PLAIN}><caption>{html.escape(caption)}</caption>{bodies}</table>"


def as_html(data: Rankings) -> str:
    headline, facts, first = describe_rankings(data)
    notes = {f"note {number}": note for number, note in enumerate(data.notes, start=1)}
    return html_table(f"Rankings: {headline}", *filter(None, (facts, first, notes)))
