"""Names that are still free in a user's model, and the record of what the package has put there."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import pymc as pm

from bayesdyad.errors import ModelError


@dataclass
class Record:
    # The `Observation` behind each `Ranked` variable, by its full name.
    observations: dict[str, Any] = field(default_factory=dict)
    # The full names of the `Dyads`.
    dyads: list[str] = field(default_factory=list)
    # The coords that a `Dyads` added, and those whose positions have been handed out.
    added_dims: set[str] = field(default_factory=set)
    indexed_dims: set[str] = field(default_factory=set)


def get_record(model: Any) -> Record:
    """Return the record that nested models share. It is kept on the outermost, so that it is pickled with it."""
    return vars(model.root).setdefault("_bayesdyad", Record())


def require_model_context(what: str) -> Any:
    model = pm.Model.get_context(error_if_none=False)
    if model is None:
        raise ModelError(f"{what} belongs inside a `with pm.Model():` block.")
    return model


def iterate_numbered_names(name: str) -> Iterator[str]:
    """Yield the name, and then the name with _2, _3 and so on."""
    yield name
    for number in itertools.count(2):
        yield f"{name}_{number}"


def is_taken(model: Any, name: str) -> bool:
    full = model.name_for(name)
    return full in model.root.named_vars or full in model.coords


def add_data(model: Any, name: str, array: Any) -> Any:
    """Add ``pm.Data`` under a free name. Unlike a large constant, it leaves the compiled graph cacheable."""
    with model:
        return pm.Data(
            next(candidate for candidate in iterate_numbered_names(name) if not is_taken(model, candidate)),
            array.copy(),
        )
