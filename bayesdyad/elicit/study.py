"""What a loop fixes before its first question: the ids and features on offer, earlier rankings, and the encodings."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from bayesdyad._typing import Array
from bayesdyad.data import Rankings
from bayesdyad.data.alignment import by_id_column
from bayesdyad.data.combine import merge_features
from bayesdyad.data.features import feature_table, is_categorical, locate, plain_index
from bayesdyad.data.outcomes import concatenate_outcomes
from bayesdyad.data.source import as_frame, as_names, is_blank
from bayesdyad.elicit.learner import collect_answers
from bayesdyad.elicit.pool import Pool, Questions, respondents
from bayesdyad.elicit.response_types import Asked
from bayesdyad.errors import DataError, ModelError, listing, show
from bayesdyad.families import Family, PlackettLuceFamily
from bayesdyad.kernels import layout
from bayesdyad.model.specification import JOINT_SLOPES, Specification
from bayesdyad.posterior.choice_sets import EVERY_CONTEXT, NEW_GROUP
from bayesdyad.posterior.set_builder import SetBuilder
from bayesdyad.priors.blocks import CONTEXT
from bayesdyad.terms import Trees
from bayesdyad.terms.base import Utility
from bayesdyad.terms.formula import list_formula_groups
from bayesdyad.terms.kernel import LEARNED
from bayesdyad.terms.residuals import DyadResiduals

# Random questions from which a feature map's encoding is learned, at the least.
_MIN_SAMPLED_QUESTIONS = 200
# And the most dyads from which a formula's columns are.
_MAX_CROSSED_DYADS = 20_000


@dataclass(frozen=True, eq=False)
class Study:
    pool: Pool
    # Earlier rankings, coded by the pool's tables; perhaps none.
    earlier: Rankings
    # Synthetic rankings in which every id occurs, and the earlier ones. Their order means nothing.
    coverage: Rankings
    specification: Specification
    family: Family

    @classmethod
    def of(cls, utility: Utility | str, family: Family | None, offered: dict[str, Any], data: Any, size: int) -> Self:
        for name, value in (("data", data), ("dyads", offered["dyads"])):
            if value is not None and not isinstance(value, Rankings):
                raise DataError(f"{name}= must be Rankings, not {type(value).__name__}. See Rankings.from_long.")
        if getattr(family, "scale_by", None) or getattr(family, "ties_by", None) or getattr(family, "id_kinds", None):
            raise ModelError(
                "An elicitation cannot take scale_by= or ties_by=, as it updates too often to learn how much the "
                "raters differ. Fit the model and call suggest."
            )
        if any(isinstance(term, Trees) for term in getattr(utility, "terms", ())):
            raise ModelError(
                "An elicitation cannot take Trees, whose forests are grown once and would never see the answers. Fit "
                "the model and call suggest."
            )
        if any(getattr(term, "length_scale", None) == LEARNED for term in getattr(utility, "terms", ())):
            raise ModelError(
                'An elicitation fixes its kernel before the first answer, so it cannot take length_scale="learned". '
                "Give a number, or use bayesdyad.elicit.Search."
            )
        groups = [term.by for term in getattr(utility, "terms", ()) if hasattr(term, "by")]
        if isinstance(utility, str):
            groups = list_formula_groups(utility)
        pool = _build_pool(**offered, data=data, groups=groups)
        pool, earlier = (pool, collect_answers(pool, [])) if data is None else _align_feature_tables(pool, data)
        covering = _build_coverage(pool, size, crossed=isinstance(utility, str))
        if family is not None and family.win_grades:
            if size != 2:
                raise ModelError(f"GradedPairsFamily describes pairs, so size= must be 2 and not {size}.")
            if len(family.win_grades) > 1 and len(earlier) and earlier.margins is None:
                raise DataError("Graded answers can only be added to data= that has margins too.")
            covering = _add_unit_margins(_split_into_pairs(covering, pool))
        if family is not None and not family.traits.orders_the_middle:
            links = [Asked(1, has_worst=True).links(set_size) for set_size in np.diff(covering.offsets)]
            covering = replace(covering, links=np.concatenate(links))
        coverage = _concatenate_rankings(earlier, covering)
        # The coverage lists what may be asked, so it cannot tell which dyads will repeat.
        specification = Specification.build(coverage, utility, family).drop_residuals(DyadResiduals)
        if specification.has_joint_slopes:
            raise ModelError(
                f"An elicitation cannot take {JOINT_SLOPES}, as it follows a joint mode, which is useless for those. "
                "Use Varying without them, or fit the model and call suggest."
            )
        study = cls(pool, earlier, coverage, specification, family or PlackettLuceFamily())
        return replace(study, specification=study.allowing(earlier.tie_sizes, size))

    def allowing(self, tie_sizes: Sequence[int], size: int) -> Specification:
        """Return the model for these ties, in questions of this size and in the earlier rankings."""
        questions = self.pool.sample(
            self.pool.large_enough(size), size, _MIN_SAMPLED_QUESTIONS, np.random.default_rng(0)
        )
        synthetic = self.pool.unanswered(questions)
        if self.family.win_grades:
            synthetic = _add_unit_margins(synthetic)
        examples = replace(_concatenate_rankings(self.earlier, synthetic), tie_sizes=tuple(tie_sizes))
        return replace(self.specification, family=self.family.resolve(examples))

    def append(self, answers: Rankings) -> Rankings:
        """Return the earlier rankings, and then these answers."""
        return _concatenate_rankings(self.earlier, answers) if len(answers) else self.earlier

    def targets(self, contexts: Any) -> Pool:
        if contexts is None:
            return self.pool
        builder = SetBuilder(self.specification.inputs, self.coverage, pd.Series())
        return Pool.offered(builder, contexts, self.pool.item_features.index[pd.unique(self.pool.item_codes)], None)

    @cached_property
    def fingerprint(self) -> dict[str, Any]:
        """Digests that a log keeps. They ignore the order of rows and columns, and the last digits of numbers."""
        pool, earlier = self.pool, self.earlier
        items, contexts = _serialize_rows(pool.item_features), _serialize_rows(pool.context_features)
        ranked = [
            np.argsort(np.argsort(rows))[codes]
            for rows, codes in ((items, earlier.item_codes), (contexts, earlier.context_codes))
        ]
        arrays: tuple[Array, ...] = (*ranked, earlier.offsets, earlier.links, earlier.weights)
        if self.family.win_grades and earlier.margins is not None:
            arrays += (earlier.margins,)
        model = [*sorted(type(term).__name__ for term in self.specification.utility.terms), type(self.family).__name__]
        if (order := getattr(self.specification.family, "items", None)) is not None:
            model += map(str, order)  # A set function without labels goes by the items' order.
        return {
            "model": model,
            **digest_pool(pool),
            "data": _hash_bytes(b"".join(array.astype("<f8").tobytes() for array in arrays)),
        }


def digest_pool(pool: Pool) -> dict[str, str]:
    """Return digests of the items and of the sets on offer, with their features."""
    items, contexts = _serialize_rows(pool.item_features), _serialize_rows(pool.context_features)
    sets = [
        [str(label), contexts[code], *groups]
        for label, code, groups in zip(pool.ids, pool.context_codes, _format_cells(pool.groups), strict=True)
    ]
    if not pool.is_grid:
        dyads = [
            [items[code], *cells]
            for code, cells in zip(pool.item_codes, _format_cells(pool.dyad_features), strict=True)
        ]
        sets = [[*row, sorted(dyads[a : a + n])] for row, a, n in zip(sets, pool.starts, pool.sizes, strict=True)]
    return {
        "items": _hash_bytes(json.dumps(sorted(items[code] for code in np.unique(pool.item_codes))).encode()),
        "contexts": _hash_bytes(json.dumps(sorted(sets)).encode()),
    }


def digest_choice_set(pool: Pool) -> str:
    """Return a digest of the items of a pool's one set, with their features."""
    entries = pool.whole(0).entries[0]
    table = pool.features(entries).set_axis(pool.item_features.index[pool.item_codes[entries]])
    return _hash_bytes(json.dumps(sorted(_serialize_rows(table))).encode())


def _hash_bytes(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def _format_cells(table: pd.DataFrame) -> list[list[str]]:
    columns = [
        [
            f"{name}={value if is_categorical(values) or values.dtype.kind != 'f' else format(value, '.9g')}"
            for value in values
        ]
        for name, values in sorted(table.items(), key=lambda column: column[0])
    ]
    return [list(row) for row in zip(*columns, strict=True)] if columns else [[]] * len(table)


def _serialize_rows(table: pd.DataFrame) -> list[str]:
    return [json.dumps([str(label), *cells]) for label, cells in zip(table.index, _format_cells(table), strict=True)]


def _read_features_and_groups(
    given: Any, side: str, known: pd.DataFrame | None, groups: Sequence[str] = ()
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the features and the groups of a list of ids, or of a frame indexed by id."""
    given = by_id_column(given, [side])
    if isinstance(given, list) and given and isinstance(given[0], list | np.ndarray):
        given = pd.DataFrame(given)
    if isinstance(given, pd.DataFrame) or getattr(given, "ndim", 0) == 2:
        frame = as_frame(given, f"{side}s=")
    else:
        frame = pd.DataFrame(index=plain_index(as_names(given)))
        if frame.index.dtype.kind == "f" and (frame.index % 1 != 0).any():
            raise DataError(
                f"{side}s= holds {listing(frame.index, 3)}, which could be ids or a feature. For a feature, pass a "
                "DataFrame with that column; for ids, pd.DataFrame(index=...)."
            )
    if len(frame) == 0:
        raise DataError(f"{side}s= is empty.")
    if frame.index.has_duplicates:
        raise DataError(f"{side}s= has {listing(frame.index[frame.index.duplicated()].unique())} more than once.")
    labels = frame[[name for name in frame.columns if name in groups]].set_axis(plain_index(frame.index))
    for name, values in labels.items():
        if (is_missing := is_blank(values)).any():
            raise DataError(f"The group {show(name)} is blank for the context {listing(labels.index[is_missing])}.")
    table = feature_table(frame.drop(columns=labels.columns), side)
    if known is not None and table.columns.empty and not known.columns.empty:
        hint = f"For a new {side}, pass a frame of features, indexed by id."
        table = known.iloc[locate(table.index, known.index, side, "data=", hint)]
    return table, labels


def _build_pool(contexts: Any, items: Any, dyads: Rankings | None, data: Rankings | None, groups: list[str]) -> Pool:
    if dyads is not None and (contexts is not None or items is not None):
        raise DataError("Pass dyads=, or contexts= and items=, and not both.")
    if dyads is None and data is not None and not data.dyad_features.columns.empty:
        if contexts is not None or items is not None:
            raise DataError(
                "data= has dyad features, which contexts= and items= lack. Pass the sets on offer as dyads=."
            )
        dyads = data
    if dyads is not None:
        return Pool.listed(dyads)
    if items is None and data is None:
        raise DataError("Say what to ask about with items=: a list of names, or a frame of features indexed by name.")
    known_contexts, known_items = (None, None) if data is None else (data.context_features, data.item_features)
    item_table = _read_features_and_groups(known_items if items is None else items, "item", known_items)[0]
    if contexts is None:
        contexts = [EVERY_CONTEXT] if data is None else _select_contexts(data, groups)
    context_table, labels = _read_features_and_groups(
        contexts, "context", known_contexts, [*groups, *(() if data is None else data.groups)]
    )
    for name in () if data is None else data.groups.columns.difference(labels.columns):
        assert data is not None
        seen = data.groups[name].astype(object).groupby(data.contexts[data.context_codes[data.offsets[:-1]]])
        labels[name] = seen.first().where(seen.nunique() == 1).reindex(labels.index).fillna(NEW_GROUP)
        if name in groups and (unknown := labels[name] == NEW_GROUP).any():
            raise DataError(
                f"Give contexts= a column {show(name)}: data= has no single one for {listing(labels.index[unknown])}."
            )
    return replace(Pool.grid(context_table, labels, item_table), roles={} if data is None else data.columns)


def _select_contexts(data: Rankings, groups: list[str]) -> Any:
    """Return the data's contexts where they can matter, else its respondents, else the one context of no model."""
    if CONTEXT in groups or not data.context_features.columns.empty:
        return data.context_features
    named = data.groups.columns.intersection(groups)
    return respondents(data.groups[named]) if len(named) else [EVERY_CONTEXT]


def _attach_pool_features(pool: Pool, data: Rankings) -> Rankings:
    """Give rankings that have only ids, as those from a log do, the pool's features and groups."""
    changes: dict[str, Any] = {}
    for side in ("context", "item"):
        pool_table, data_table = getattr(pool, f"{side}_features"), getattr(data, f"{side}_features")
        if data_table.columns.empty and not pool_table.columns.empty and (side == "item" or "context" in data.columns):
            hint = f"Give data= its {side} features."
            changes[f"{side}_features"] = pool_table.iloc[
                locate(data_table.index, pool_table.index, side, "those on offer", hint)
            ]
    if data.groups.columns.empty and not pool.groups.columns.empty and pool.is_grid and "context" in data.columns:
        sets = pool.find_sets(data.contexts[data.context_codes[data.offsets[:-1]]])
        changes["groups"] = pool.groups.iloc[sets].set_axis(data.ids)
    return replace(data, **changes)


def _align_feature_tables(pool: Pool, data: Rankings) -> tuple[Pool, Rankings]:
    """Give both the same feature tables, with the pool's rows first."""
    data = _attach_pool_features(pool, data)
    contexts = merge_features([pool.context_features, data.context_features], "context")
    items = merge_features([pool.item_features, data.item_features], "item")
    if pool.is_grid and not (data.items.isin(pool.item_features.index).any() or len(items.columns)):
        raise DataError(
            f"data= ranks {listing(data.items, 4)}, and none of them is in items=. Check the ids' spelling and type."
        )
    for name, pool_table, data_table in (
        ("group", pool.groups, data.groups),
        ("dyad feature", pool.dyad_features, data.dyad_features),
    ):
        if len(mismatched := pool_table.columns.symmetric_difference(data_table.columns)):
            raise DataError(f"The {name} {listing(mismatched)} must be both in data= and in what is on offer.")
    pool = replace(pool, context_features=contexts, item_features=items)
    return pool, replace(
        data,
        context_features=contexts,
        item_features=items,
        context_codes=contexts.index.get_indexer(data.contexts)[data.context_codes].astype(np.int32),
        item_codes=items.index.get_indexer(data.items)[data.item_codes].astype(np.int32),
        columns={**data.columns, "context": data.columns.get("context", "context")},
    )


def _build_coverage(pool: Pool, size: int, *, crossed: bool) -> Rankings:
    """A formula drops a column that is constant here, so with `crossed` each context meets each item."""
    pool.large_enough(size)
    if not pool.is_grid:
        sets, entries = np.arange(len(pool.ids)), np.arange(len(pool.item_codes))
        return pool.rankings(sets, entries, layout.offsets_of(pool.sizes), np.zeros(len(entries), np.int8))
    rng, width = np.random.default_rng(0), len(pool.item_codes)
    count = max(len(pool.ids), width, _MIN_SAMPLED_QUESTIONS)
    sets = np.arange(count) % len(pool.ids)
    firsts = rng.permutation(count)
    if crossed:
        dyad_count = len(pool.ids) * width
        dyad_indices = rng.choice(dyad_count, min(dyad_count, _MAX_CROSSED_DYADS), replace=False)
        sets = np.append(sets, dyad_indices // width)
        firsts = np.append(firsts, dyad_indices % width)
    return pool.unanswered(Questions(sets, (firsts[:, None] + np.arange(size)) % width))


def _split_into_pairs(covering: Rankings, pool: Pool) -> Rankings:
    """Pair each entry of a listed set with the next."""
    if (np.diff(covering.offsets) == 2).all():
        return covering
    ranking_indices = layout.owners(covering.offsets)
    firsts = np.flatnonzero(ranking_indices[:-1] == ranking_indices[1:])
    return pool.unanswered(Questions(ranking_indices[firsts], firsts[:, None] + np.arange(2)))


def _add_unit_margins(synthetic: Rankings) -> Rankings:
    return replace(synthetic, margins=np.ones(len(synthetic)))


def _concatenate_rankings(first: Rankings, second: Rankings) -> Rankings:
    """Concatenate rankings that have the same feature tables."""
    if len(first) == 0:
        return second
    ids, parts = pd.RangeIndex(len(first) + len(second)), (first, second)
    arrays: dict[str, Any] = {
        name: np.concatenate([getattr(part, name) for part in parts])
        for name in ("weights", "links", "item_codes", "context_codes")
    }
    return replace(
        first,
        **arrays,
        ids=ids,
        offsets=np.concatenate([first.offsets, first.offsets[-1] + second.offsets[1:]]),
        groups=pd.concat([part.groups for part in parts]).set_axis(ids),
        dyad_features=pd.concat([part.dyad_features for part in parts], ignore_index=True),
        tie_sizes=tuple(sorted({*first.tie_sizes, *second.tie_sizes})),
        outcomes=concatenate_outcomes(parts),
        times=None,  # Answers to questions have none.
        margins=None if first.margins is None or second.margins is None else np.append(first.margins, second.margins),
    )
