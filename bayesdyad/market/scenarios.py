"""A sample's choice sets under a scenario: with features changed, and items added or removed."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from bayesdyad._typing import Array
from bayesdyad.api import Fit
from bayesdyad.data import Rankings
from bayesdyad.data.features import is_categorical, is_table, locate, plain_index
from bayesdyad.data.outside_option import is_outside
from bayesdyad.data.source import as_names
from bayesdyad.errors import DataError, ModelError, closest, listing, show
from bayesdyad.kernels import layout
from bayesdyad.market.products import Products, stack_features
from bayesdyad.posterior.extrapolation import warn_of_extrapolation
from bayesdyad.priors.blocks import CONTEXT, ITEM
from bayesdyad.terms.base import SIDES, codes_of, features_of
from bayesdyad.terms.derived import Source, get_source_column, resolve_source


@dataclass(frozen=True)
class Scenario:
    """Choice sets, and the alternative under which each entry's share is reported.

    An added copy of an item is an alternative of its own, but in `sets` it is that item, with its constant and nest.
    """

    sets: Rankings
    names: pd.Index
    # For each entry: its index in `names`, and the entry of the sample that it comes from.
    codes: Array
    sources: Array

    @classmethod
    def from_sample(cls, fit: Fit, sample: Rankings) -> Self:
        sets = fit.set_builder.complete(sample)
        dyad_features = sets.dyad_features[fit.posterior.inputs.features["dyad"]]
        sets = replace(sets, dyad_features=dyad_features, margins=None, outcomes=None)
        used, codes = np.unique(sets.item_codes, return_inverse=True)
        return cls(sets, sets.items[used].rename(ITEM), codes, np.arange(len(codes)))

    def apply(self, fit: Fit, sample: Rankings, changes: Any, add: Any, remove: Any) -> Self:
        """Return the scenario that the arguments of `forecast_shares` describe."""
        scenario = self._add_copies(add) if isinstance(add, Mapping) else self
        if changes is not None:
            scenario = scenario._change_features(fit, sample, changes)
        if is_table(add):
            scenario = scenario._add_products(Products.read(fit, add, none=False, argument="add"))
        elif add is not None and not isinstance(add, Mapping):
            raise ModelError(
                f'add= takes a dict such as {{"express": "train"}}, or a frame of products, not {show(add)}.'
            )
        return scenario if remove is None else scenario._remove(remove)

    def locate_items(self, names: Any) -> Array:
        return locate(plain_index(as_names(names)), self.names, ITEM, "the choice sets")

    def _append_names(self, names: pd.Index) -> pd.Index:
        if len(existing := names.intersection(self.names)):
            raise DataError(f"add= names {listing(existing)}, which the choice sets already have. Use a new name.")
        return self.names.append(names).rename(ITEM)

    def _take(self, entries: Array, names: pd.Index, codes: Array) -> Self:
        """Keep these entries, which ascend and may repeat, as these alternatives."""
        sets = self.sets
        sizes = np.bincount(layout.owners(sets.offsets)[entries], minlength=len(sets))
        if not sizes.all():
            raise DataError(f"remove= leaves nothing to choose in the set {show(sets.ids[sizes.argmin()])}.")
        offsets = layout.offsets_of(sizes)
        links = np.full(len(entries), layout.UNORDERED, np.int8)
        links[offsets[:-1]] = layout.BELOW
        sets = replace(
            sets,
            offsets=offsets,
            links=links,
            item_codes=sets.item_codes[entries],
            context_codes=sets.context_codes[entries],
            dyad_features=sets.dyad_features.iloc[entries].reset_index(drop=True),
        )
        return replace(self, sets=sets, names=names, codes=codes, sources=self.sources[entries])

    def _insert(self, templates: list[Array], names: pd.Index) -> Self:
        """Give each new alternative a copy of each of its template entries."""
        entries = np.concatenate([np.arange(len(self.codes)), *templates])
        new_codes = np.repeat(len(self.names) + np.arange(len(names)), [len(own) for own in templates])
        order = np.argsort(entries, kind="stable")
        return self._take(entries[order], self._append_names(names), np.append(self.codes, new_codes)[order])

    def _add_copies(self, copies: Mapping[Any, Any]) -> Self:
        templates = [np.flatnonzero(self.codes == code) for code in self.locate_items(list(copies.values()))]
        return self._insert(templates, plain_index(list(copies))) if copies else self

    def _add_products(self, products: Products) -> Self:
        scenario = self._insert([self.sets.offsets[:-1]] * len(products), products.names)
        sets = scenario.sets
        product_indices = scenario.codes - len(self.names)
        is_new = product_indices >= 0
        dyad_rows = np.where(is_new, len(is_new) + product_indices, np.arange(len(is_new)))
        dyad_features = stack_features([sets.dyad_features, products.dyad_features]).iloc[dyad_rows]
        sets = replace(
            sets,
            item_features=stack_features([sets.item_features, products.item_features]),
            item_codes=np.where(is_new, len(sets.items) + product_indices, sets.item_codes).astype(np.int32),
            dyad_features=dyad_features.reset_index(drop=True),
        )
        return replace(scenario, sets=sets)

    def _remove(self, names: Any) -> Self:
        entries = np.flatnonzero(~np.isin(self.codes, self.locate_items(names)))
        used, codes = np.unique(self.codes[entries], return_inverse=True)
        return self._take(entries, self.names[used], codes)

    def _change_features(self, fit: Fit, sample: Rankings, changes: Any) -> Self:
        if not isinstance(changes, Mapping):
            raise ModelError(
                f'changes= takes a dict by feature, such as {{"cost": {{"bus": 2}}}}, not {show(changes)}.'
            )
        inputs = fit.posterior.inputs
        table = sample.to_long().iloc[self.sources].reset_index(drop=True)
        table[ITEM] = table[sample.columns[ITEM]] = self.names[self.codes]
        scenario = self
        for name, change in changes.items():
            known = [own for side in SIDES for own in inputs.features[side]]
            if not any(name in (own, f"{side}_{own}") for side in SIDES for own in inputs.features[side]):
                raise ModelError(
                    f"changes= names {show(name)}; the model reads {listing(known)}.{closest(name, known)}"
                )
            source = resolve_source(self.sets, name)
            values = self._evaluate_change(table, name, get_source_column(self.sets, source), change)
            scenario = scenario.assign(source, values)
        warn_of_extrapolation(inputs, fit.data, {side: features_of(scenario.sets, side) for side in SIDES})
        return scenario

    def _evaluate_change(self, table: pd.DataFrame, name: str, current: pd.Series, change: Any) -> Array:
        """Return the feature's new value for each entry. `table` has a row for each."""
        values = current.to_numpy(object, copy=True)
        if isinstance(change, Mapping | pd.Series):
            for item, item_change in change.items():
                rows = np.flatnonzero(self.codes == self.locate_items([item]))
                values[rows] = _evaluate_expression(table.iloc[rows], name, item_change)
        else:
            values[:] = _evaluate_expression(table, name, change)
        return values

    def assign(self, source: Source, values: Array) -> Self:
        """Return the scenario with a value of a feature for each entry. The none option keeps its blank attributes."""
        sets = self.sets
        side, name = source
        current = get_source_column(sets, source)
        is_blank = is_outside(sets) & (side != CONTEXT)
        column = pd.Series(values).mask(is_blank, current.astype(object))
        if is_categorical(current):
            column = column.astype("category")
            is_valid = column.notna().to_numpy() | is_blank
        else:
            column = pd.to_numeric(column, errors="coerce").astype(float)
            is_valid = np.isfinite(column.to_numpy())
        if not is_valid.all():
            entry = is_valid.argmin()
            raise DataError(
                f"changes= sets {show(name)} to {show(values[entry])} for {show(self.names[self.codes[entry]])}."
            )
        if side == "dyad":
            return replace(self, sets=replace(sets, dyad_features=sets.dyad_features.assign(**{str(name): column})))
        # Each distinct pair of an id and a value gets a row, which keeps the id and so any parameters of its own.
        rows = codes_of(sets, side)
        pairs = rows * np.int64(len(rows) + 1) + 1 + pd.factorize(column)[0]
        _, first, codes = np.unique(pairs, return_index=True, return_inverse=True)
        features = features_of(sets, side).iloc[rows[first]].assign(**{str(name): column.array[first]})
        changed = replace(sets, **{f"{side}_features": features, f"{side}_codes": codes.astype(np.int32)})
        if changed.context_varies and not sets.context_varies:
            raise DataError(f"{show(name)} is a context feature, so changes= must give it one value in each set.")
        return replace(self, sets=changed)


def _evaluate_expression(table: pd.DataFrame, name: str, change: Any) -> Array:
    hint = (
        f"Give a value, an expression such as pd.col({name!r}) * 1.1, a function of the long frame, or a dict by item."
    )
    # An array would be matched by position to rows whose order the caller does not see.
    if not callable(change) and pd.api.types.is_list_like(change):
        raise ModelError(f"changes= has a sequence for {show(name)}. {hint} For a whole new table, pass dyads=.")
    try:
        return table.assign(**{name: change})[name].to_numpy(object)
    except (KeyError, TypeError, ValueError) as error:
        raise ModelError(f"changes= cannot be evaluated for {show(name)}: {error}. {hint}") from error
