"""From the package's dataclasses to JSON and arrays, and back.

Only registered classes are ever built, by their own constructors, and a user's function is stored as a key alone. So
a file cannot make anything run. Registered names and field names are part of the format: see `migrations`.
"""

import dataclasses
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from bayesdyad import registry
from bayesdyad._typing import Array
from bayesdyad.errors import DataError, ModelError, listing, show, warn
from bayesdyad.storage import labels


def _flatten_labels(ids: Iterable[Any]) -> Iterable[Any]:
    for label in ids:
        if isinstance(label, tuple | frozenset):
            yield from _flatten_labels(label)
        else:
            yield label


def _is_serializable(label: Any) -> bool:
    is_plain = label is None or isinstance(label, str | int | float | np.generic)
    return is_plain or type(label) in registry.NAMES or labels.get_tag(label) is not None


class Encoder:
    def __init__(self, function_keys: Mapping[int, str]) -> None:
        self._function_keys = function_keys
        self.objects: list[Any] = []
        self.arrays: dict[str, Array] = {}
        # By id, with the object itself, which keeps that id from being reused.
        self._seen: dict[int, tuple[Any, Any]] = {}
        self._texts: dict[Hashable, str] = {}

    def allow_as_text(self, ids: Iterable[pd.Index]) -> None:
        """Store as text, wherever they occur, the ids that only the user's own code could build again."""
        all_labels = [label for index in ids if index.dtype == object for label in _flatten_labels(index)]
        taken = {label for label in all_labels if isinstance(label, str)}
        for label in all_labels:
            if _is_serializable(label) or label in self._texts:
                continue
            text = str(label)
            if text in taken:
                text = f"{text} ({len(self._texts)})"
            taken.add(text)
            self._texts[label] = text
        if self._texts:
            warn(f"These ids are objects of your own classes, and are saved as text: {listing(self._texts.values())}.")

    def encode(self, value: Any) -> Any:
        """Return plain JSON values as they are, and anything else as a dict with one tag."""
        if isinstance(value, np.datetime64 | np.timedelta64):
            value = pd.Index([value])[0]
        elif isinstance(value, np.generic):
            value = value.item()
        if value is None or isinstance(value, bool | int | str):
            return value
        if isinstance(value, float):
            return value if np.isfinite(value) else {"float": str(value)}
        if isinstance(value, list | range):
            return [self.encode(element) for element in value]
        if isinstance(value, tuple):
            return {"tuple": [self.encode(element) for element in value]}
        if isinstance(value, Mapping):
            return {"mapping": [[self.encode(key), self.encode(element)] for key, element in value.items()]}
        if self._texts and not _is_serializable(value) and pd.api.types.is_hashable(value) and value in self._texts:
            return self._texts[value]
        if id(value) not in self._seen:
            self.objects.append(self._describe_object(value))
            self._seen[id(value)] = {"object": len(self.objects) - 1}, value
        return self._seen[id(value)][0]

    def _describe_object(self, value: Any) -> dict[str, Any]:
        if id(value) in self._function_keys:
            return {"function": self._function_keys[id(value)]}
        if type(value) in registry.NAMES:
            fields = {f.name: self.encode(getattr(value, f.name)) for f in dataclasses.fields(value) if f.init}
            return {"class": [registry.NAMES[type(value)], fields]}
        if dataclasses.is_dataclass(value):
            raise ModelError(
                f'Cannot save a {type(value).__name__}. Put @bayesdyad.register("a name of yours") above its class.'
            )
        if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
            name = f"array_{len(self.arrays)}" if value.size else None
            if name is not None:
                self.arrays[name] = value.ravel().astype(np.uint8 if value.dtype == bool else value.dtype, copy=False)
            return {"array": [name, value.dtype.name, value.shape]}
        if isinstance(value, np.ndarray):
            return {"list": self.encode(list(value) if value.dtype.kind in "mM" else value.tolist())}
        if isinstance(value, pd.RangeIndex):
            return {"range": [value.start, value.stop, value.step]}
        if isinstance(value, pd.DatetimeIndex) and value.tz is None:
            return {"dates": [self.encode(value.asi8), value.unit]}
        if isinstance(value, pd.Index):
            return {"index": self._encode_values(value)}
        if isinstance(value, pd.Series):
            return {"series": [self._encode_values(value), self.encode(value.index)]}
        if isinstance(value, pd.DataFrame):
            columns = [[self.encode(name), self._encode_values(column)] for name, column in value.items()]
            return {"frame": [columns, self.encode(value.index)]}
        if isinstance(value, pd.Categorical):
            return {"categorical": [self.encode(value.codes), self.encode(value.categories)]}
        if (tag := labels.get_tag(value)) is not None:
            return {tag: self.encode(labels.KINDS[tag].parts(value))}
        raise DataError(
            f"Cannot save {show(value)}, of type {type(value).__name__}. Make a prior, term or family of your own, and "
            "whatever it holds, a dataclass under @bayesdyad.register."
        )

    def _encode_values(self, values: Any) -> Any:
        if isinstance(values.dtype, pd.CategoricalDtype):
            return self.encode(values.array)
        return self.encode(values.to_numpy() if values.dtype.kind in "biuf" else values.tolist())


class Decoder:
    def __init__(self, function: Callable[[str], Any], arrays: Mapping[str, Array]) -> None:
        self._function = function
        self._arrays = arrays
        self._objects: list[Any] = []

    def build(self, objects: list[Any]) -> None:
        """Build the objects in order; each refers only to earlier ones."""
        for description in objects:
            self._objects.append(self.decode(description))

    def decode(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self.decode(element) for element in value]
        if not isinstance(value, dict):
            return value
        [(tag, content)] = value.items()
        if tag == "class":
            name, fields = content
            if name not in registry.CLASSES:
                raise DataError(
                    f"The file holds a {show(name)}, which is not registered. If that class is your own, import it "
                    "before loading. Otherwise upgrade bayesdyad."
                )
            return registry.CLASSES[name](**{field: self.decode(encoded) for field, encoded in fields.items()})
        if tag in labels.KINDS:
            return labels.KINDS[tag].build(self.decode(content))
        builders: dict[str, Callable[[Any], Any]] = {
            "object": self._objects.__getitem__,
            "function": self._function,
            "float": float,
            "list": list,
            "tuple": tuple,
            "mapping": dict,
            "array": lambda parts: np.asarray(self._arrays[parts[0]] if parts[0] else [], parts[1]).reshape(parts[2]),
            "range": lambda parts: pd.RangeIndex(*parts),
            "index": lambda labels: pd.Index(labels, tupleize_cols=False),
            "dates": lambda parts: pd.DatetimeIndex(parts[0].view(f"datetime64[{parts[1]}]")),
            "series": lambda parts: pd.Series(*parts),
            "frame": lambda parts: pd.DataFrame(dict(parts[0]), parts[1]),
            "categorical": lambda parts: pd.Categorical.from_codes(*parts),
        }
        return builders[tag](self.decode(content))
