"""A point of a continuous search, which stands where an item would."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from bayesdyad.data import Rankings


class Setting(Mapping[str, float]):
    """A value for each feature. It reads like a dict, so ``make(**setting)`` works, and it can be in a set.

    Examples
    --------
    >>> import bayesdyad as bd
    >>> setting = bd.elicit.Setting({"sugar": 12.5, "lemon": 3})
    >>> setting["sugar"], str(setting)
    (12.5, 'sugar=12.5, lemon=3')
    """

    def __init__(self, values: Mapping[str, float]) -> None:
        self._values = {name: float(value) for name, value in values.items()}

    def __getitem__(self, name: str) -> float:
        return self._values[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __hash__(self) -> int:
        return hash(frozenset(self._values.items()))

    def __repr__(self) -> str:
        return f"Setting({self._values})"

    def __str__(self) -> str:
        return ", ".join(f"{name}={value:.4g}" for name, value in self._values.items())


def build_numbered_rankings(orderings: Sequence[list[Any]]) -> Rankings:
    """Return rankings whose items are numbers, with the settings as their features."""
    codes: dict[Setting, int] = {}

    def encode_element(element: Any) -> Any:
        if isinstance(element, Setting):
            return codes.setdefault(element, len(codes))
        return {encode_element(setting) for setting in sorted(element, key=repr)}

    renamed = [[encode_element(element) for element in ordering] for ordering in orderings]
    features = pd.DataFrame([dict(setting) for setting in codes])
    return Rankings.from_orderings(renamed, item_features=features, unranked="omit")
