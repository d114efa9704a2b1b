"""What every call from a user gets: Ctrl-C is a KeyboardInterrupt, and running out of memory a LimitError."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, cast

from bayesdyad._interrupts import interruptible
from bayesdyad.errors import LimitError


def guarded[Function: Callable[..., Any]](function: Function) -> Function:
    @functools.wraps(function)
    def call(*arguments: Any, **options: Any) -> Any:
        with interruptible():
            try:
                return function(*arguments, **options)
            except MemoryError as error:
                reason = str(error) or "an allocation failed"
            # Raised outside the handler, whose traceback would keep all the arrays alive.
            raise LimitError(f"There is not enough memory for this ({reason}). Use less data, or ask for less.")

    return cast(Function, call)


def guarded_methods[Kind: type](kind: Kind) -> Kind:
    """Guard a class's constructor and its public methods."""
    for name, member in list(vars(kind).items()):
        if name.startswith("_") and name != "__init__":
            continue
        if inspect.isfunction(member):
            setattr(kind, name, guarded(member))
        elif isinstance(member, classmethod | staticmethod):
            setattr(kind, name, type(member)(guarded(member.__func__)))
        elif isinstance(member, functools.cached_property):
            member.func = guarded(member.func)
    return kind
