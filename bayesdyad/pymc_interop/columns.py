"""The arrays that `Dyads` offers, each with an element for every entry of any rankings."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayesdyad._typing import Array
from bayesdyad.data import Rankings
from bayesdyad.data.features import is_categorical, plain_index
from bayesdyad.errors import DataError, closest, listing, show
from bayesdyad.model.inputs import Inputs
from bayesdyad.posterior.choice_sets import NEW_GROUP
from bayesdyad.priors.blocks import CONTEXT, ITEM
from bayesdyad.terms.base import SIDES, features_of, ids_of


def _describe_unknown(unknown: pd.Index, known: pd.Index, name: str) -> DataError:
    return DataError(
        f"The model has no parameter for the {name} {listing(unknown, 5)}, only for {listing(known, 5)}."
        f"{closest(unknown[0], known)}"
    )


def _make_feature_inputs(side: str, names: Sequence[str]) -> Inputs:
    return Inputs({other_side: [] for other_side in SIDES} | {side: list(names)}, frozenset(), reads_context_ids=False)


def _get_rows(sets: Rankings, side: str) -> Array | slice:
    return {ITEM: sets.item_codes, CONTEXT: sets.context_codes}.get(side, slice(None))


def _read_numbers(sets: Rankings, side: str, names: Sequence[str], fill: float | None = None) -> Array:
    """Return (entry, feature) values."""
    table = features_of(sets, side)[list(names)]
    if categorical := [name for name, values in table.items() if is_categorical(values)]:
        raise DataError(f"The feature {listing(categorical)} was a number in training, and here it is a category.")
    values = table.to_numpy(float)[_get_rows(sets, side)]
    is_missing = np.isnan(values)
    if fill is None and is_missing.any():
        raise DataError(
            f"The {side} feature {listing(table.columns[is_missing.any(axis=0)])} has missing values. In a PyMC model, "
            "read it with dyads.term(...), which adds an indicator, or with dyads.feature(name, fill=...)."
        )
    return np.where(is_missing, fill or 0.0, values)


@dataclass(frozen=True, eq=False)
class IdColumn:
    """Each entry's item, context or group, as a position in `labels`."""

    # ITEM, CONTEXT or "group:<name>".
    kind: str
    labels: pd.Index

    @property
    def inputs(self) -> Inputs:
        # No group can stand for all, so a prediction by default is for each training context, in its own group.
        return Inputs({side: [] for side in SIDES}, frozenset([self.kind]), reads_context_ids=self.kind != ITEM)

    def locate(self, sets: Rankings) -> Array:
        """Return each entry's position, or −1 for a new id."""
        codes, labels = ids_of(sets, self.kind)
        return self.labels.get_indexer(labels)[codes].astype(np.int64)

    def read(self, sets: Rankings) -> Array:
        positions = self.locate(sets)
        if (positions < 0).any():
            raise self.describe_unknown(sets)
        return positions

    def describe_unknown(self, sets: Rankings) -> DataError:
        codes, labels = ids_of(sets, self.kind)
        unknown = labels[np.unique(codes[self.locate(sets) < 0])]
        name = self.kind.removeprefix("group:")
        if NEW_GROUP not in unknown.tolist():
            return _describe_unknown(unknown, self.labels, name)
        return DataError(
            f"The model has parameters for each {name} ({listing(self.labels, 5)}) and none for a new one. Say "
            f"which is meant, in a column {show(name)} of contexts= or dyads=, or as a group of the rankings."
        )


@dataclass(frozen=True, eq=False)
class FeatureColumn:
    """Each entry's feature: a number in its own units, or a category's position in `labels`."""

    side: str
    name: str
    labels: pd.Index | None
    # What stands for a missing number. With None, a missing number is refused.
    fill: float | None = None

    @property
    def inputs(self) -> Inputs:
        return _make_feature_inputs(self.side, [self.name])

    def read(self, sets: Rankings) -> Array:
        if self.labels is None:
            return _read_numbers(sets, self.side, [self.name], self.fill)[:, 0]
        codes, levels = pd.factorize(features_of(sets, self.side)[self.name])
        codes = codes[_get_rows(sets, self.side)]
        # A none option has no level and the code −1. Any position will do for it, if it is always the same.
        positions = np.append(self.labels.get_indexer(plain_index(levels)), 0)[codes]
        if (positions < 0).any():
            raise _describe_unknown(plain_index(levels)[np.unique(codes[positions < 0])], self.labels, self.name)
        return positions.astype(np.int64)


@dataclass(frozen=True, eq=False)
class FeatureArray:
    """Several numeric features of each entry, as an array of shape (entry, *shape)."""

    side: str
    names: Sequence[str]
    shape: tuple[int, ...]

    @property
    def inputs(self) -> Inputs:
        return _make_feature_inputs(self.side, self.names)

    def read(self, sets: Rankings) -> Array:
        return _read_numbers(sets, self.side, self.names).reshape(-1, *self.shape)


type Column = IdColumn | FeatureColumn | FeatureArray
