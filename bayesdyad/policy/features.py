"""States and actions as the contexts and items of rankings."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from bayesdyad._typing import Array
from bayesdyad.errors import DataError, ModelError, listing, show
from bayesdyad.policy.simulators import as_numeric_array, find_nonfinite_row

# From states or actions to an array or a frame with a row for each. None takes them as they are.
type FeatureMap = Callable[[Array], Any] | None
# An array stays one, as a frame at every step of a rollout would cost more than the step.
type Features = Array | pd.DataFrame


def validate_actions(actions: Any) -> Array:
    try:
        array = np.array(actions)
    except ValueError as error:
        raise ModelError("actions= differ in length. Each must be a number, a name, or a row of numbers.") from error
    if array.dtype == object and all(isinstance(action, str) for action in array.flat):
        array = array.astype(str)
    if array.ndim not in (1, 2) or array.size == 0 or array.dtype.kind not in ("biufU" if array.ndim == 1 else "biuf"):
        raise ModelError(f"actions= must list numbers, names, or rows of numbers, not {show(actions)}.")
    if array.dtype.kind == "U" and not all(isinstance(action, str) for action in actions):
        raise ModelError(f"actions= mixes numbers with names: {show(actions)}. Use one or the other.")
    if find_nonfinite_row(array) is not None:
        raise ModelError(f"actions= must be finite, not {show(actions)}.")
    if (ids := get_action_ids(array)).has_duplicates:
        raise ModelError(f"actions= lists {listing(ids[ids.duplicated()].unique())} more than once.")
    array.setflags(write=False)
    return array


def get_action_ids(actions: Array) -> pd.Index:
    """Name each action by its value, so that it is the same item in any set of actions."""
    return pd.Index(actions if actions.ndim == 1 else [str(row) for row in actions.astype(float).tolist()])


def compute_features(values: Array, feature_map: FeatureMap, side: str) -> Features:
    """Return the checked features of some states or actions, as `side` says."""
    if feature_map is None and values.dtype.names:
        raise ModelError("The states are records, so state_features= must say which numbers describe one.")
    if feature_map is None and values.dtype.kind == "U":
        return pd.DataFrame({side: pd.Categorical(values)})
    features = values if feature_map is None else feature_map(values)
    if not isinstance(features, pd.DataFrame):
        features = as_numeric_array(features, f"Unless they are a DataFrame, the results of {side}_features=")
    if features.shape[:1] != values.shape[:1]:
        raise DataError(
            f"{side}_features= returned shape {features.shape} for {len(values)} {side}s. It must give a row for each."
        )
    if isinstance(features, pd.DataFrame):
        features = features.reset_index(drop=True).rename(columns=str)
        row = find_nonfinite_row(features.select_dtypes("number").to_numpy(float))
    else:
        features = features.reshape(len(values), -1).astype(float, copy=False)
        row = find_nonfinite_row(features)
    if row is not None:
        raise DataError(f"{side}_features= returned NaN or infinity for the {side} {show(values[row].tolist())}.")
    return features


def as_table(features: Features, side: str) -> pd.DataFrame:
    if isinstance(features, pd.DataFrame):
        return features
    width = features.shape[1]
    return pd.DataFrame(features, columns=[side] if width == 1 else [f"{side}_{number}" for number in range(width)])


def build_action_table(actions: Array, feature_map: FeatureMap) -> pd.DataFrame:
    return as_table(compute_features(actions, feature_map, "action"), "action").set_axis(get_action_ids(actions))


def as_matrix(features: Features, names: pd.Index) -> Array:
    """Return the numeric features of states, in the order of those in training."""
    if isinstance(features, pd.DataFrame):
        if len(missing := names.difference(features.columns)):
            raise DataError(f"These states lack the features {listing(missing)}, which those in training had.")
        return features[names].to_numpy(float)
    if features.shape[1] != len(names):
        raise DataError(
            f"These states have {features.shape[1]} feature(s), and those in training had {len(names)}. Give a row "
            "for each state; for one state, pass [state]."
        )
    return features
