"""The stable names by which saved fits refer to classes, whatever module or name those come to have."""

import dataclasses
from collections.abc import Callable

from bayesdyad.errors import ModelError, show

CLASSES: dict[str, type] = {}
# A class that was defined again, as in a notebook, keeps its name here, so that its instances can still be saved.
NAMES: dict[type, str] = {}


def register[Kind: type](name: str) -> Callable[[Kind], Kind]:
    """Let saved fits hold a dataclass of your own: a prior, a term, a component or a family.

    A file stores the name and the fields. To open it, a program must first import the class.

    Parameters
    ----------
    name : str
        It must never change. Start it with your package's name and a dot.

    Examples
    --------
    >>> import bayesdyad as bd
    >>> from dataclasses import dataclass
    >>> @bd.register("my_lab.noise")
    ... @dataclass(frozen=True)
    ... class Noise:
    ...     scale: float
    """
    if not isinstance(name, str):
        raise ModelError(f'register takes a name, as in @register("my_lab.noise"), and not {show(name)}.')

    def add(kind: Kind) -> Kind:
        if not dataclasses.is_dataclass(kind):
            raise ModelError(f"{kind.__name__} is saved by its fields, so put @dataclass below @register.")
        holder = CLASSES.get(name, kind)
        if (holder.__module__, holder.__qualname__) != (kind.__module__, kind.__qualname__):
            raise ModelError(f"The name {show(name)} belongs to {holder.__module__}.{holder.__qualname__}.")
        CLASSES[name] = kind
        NAMES[kind] = name
        return kind

    return add
