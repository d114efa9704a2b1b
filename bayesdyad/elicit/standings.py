"""Where the items stand, under a loop's running posterior."""

import html
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from bayesdyad._typing import Array
from bayesdyad.data.frames import PLAIN
from bayesdyad.elicit.pool import Pool
from bayesdyad.elicit.posterior_samples import PosteriorSamples
from bayesdyad.errors import DataError

_AVERAGED_CONTEXTS = 50
_MAX_SHOWN_ITEMS = 12


def _break_ties(utility: Array) -> Array:
    """Break ties in utility at random, so that no tied item is ranked higher in every draw."""
    return utility + 1e-9 * np.random.default_rng(0).random(utility.shape)


def build_table(posterior_samples: PosteriorSamples, pool: Pool, context: Any, k: int, ci_prob: float) -> pd.DataFrame:
    if context is None and not pool.is_grid:
        raise DataError("The sets on offer differ, so say which with context=.")
    count = min(len(pool.ids), _AVERAGED_CONTEXTS)
    sets = np.arange(count) * len(pool.ids) // count if context is None else pool.find_sets([context])
    utility: Any = sum(
        posterior_samples.utility(pool, pool.whole(set_index))[:, 0] for set_index in sets.tolist()
    ) / len(sets)
    ranks = np.empty(utility.shape, np.int64)
    np.put_along_axis(ranks, np.argsort(-_break_ties(utility)), np.arange(1, utility.shape[1] + 1)[None], axis=1)
    levels = [0.5, (1 - ci_prob) / 2, (1 + ci_prob) / 2]
    columns = dict(
        zip(("median", "lower", "upper"), np.quantile(ranks, levels, axis=0, method="inverted_cdf"), strict=True)
    )
    items = pool.item_features.index[pool.item_codes[pool.whole(int(sets[0])).entries[0]]].rename("item")
    frame = pd.DataFrame({"utility": utility.mean(axis=0), **columns, "p_top_k": (ranks <= k).mean(axis=0)}, items)
    return frame.iloc[posterior_samples.best_first(utility)]


def top_k_probabilities(posterior_samples: PosteriorSamples, pool: Pool, k: int) -> Iterator[float]:
    """Yield for each set the share of the draws that have its likeliest top k."""
    for set_index in pool.large_enough(k + 1):
        tops = np.sort(
            np.argpartition(-_break_ties(posterior_samples.utility(pool, pool.whole(set_index))[:, 0]), k - 1)[:, :k]
        )
        yield float(np.unique(tops, axis=0, return_counts=True)[1].max() / len(tops))


def as_html(table: pd.DataFrame, k: int) -> str:
    """Draw each rank's interval as a bar, on a track from first to last."""
    unit, rows = 100 / len(table), []
    for item, row in table.head(_MAX_SHOWN_ITEMS).iterrows():
        lower, median, upper = (int(row[name]) for name in ("lower", "median", "upper"))
        bars = "".join(
            f'<div style="position:absolute;height:100%;min-width:2px;left:{(first - 1) * unit:.1f}%;'
            f'width:{(last - first + 1) * unit:.1f}%;background:{colour}"></div>'
            for first, last, colour in ((lower, upper, "#56B4E9"), (median, median, "#0072B2"))
        )
        rows.append(
            f'<tr><td style="padding-right:1em;max-width:16em;overflow-wrap:anywhere">{html.escape(str(item))}</td>'
            f'<td><div style="position:relative;width:130px;height:10px;background:#8882">{bars}</div></td>'
            f'<td style="padding:0 1em">{lower}–{upper}</td><td align="right">{row["p_top_k"]:.0%}</td></tr>'
        )
    top = f"Top {k}" if k > 1 else "Best"
    header = f'<tr align="left"><th>Item</th><th colspan="2">Rank, 90% interval</th><th>{top}</th></tr>'
    rest = f'<tr><td colspan="4">and {len(table) - _MAX_SHOWN_ITEMS:,} more</td></tr>' * (len(table) > _MAX_SHOWN_ITEMS)
    return f'<table {PLAIN} style="line-height:1.6">{header}{"".join(rows)}{rest}</table>'
