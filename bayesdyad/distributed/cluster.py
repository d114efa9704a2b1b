"""Work on a Dask cluster. Every value there is a task's result, never scattered, so a lost one is made again."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from typing import Any

from bayesdyad.errors import ModelError, show

type Future = Any
_FAN_IN = 8


@dataclass(frozen=True)
class Sized[T]:
    """A value with its size in bytes. Dask would underestimate it, and so replicate it and never spill it."""

    value: T
    size: int

    def __sizeof__(self) -> int:
        return self.size


def connect(client: Any) -> Any:
    """Return the given client, or else the current one."""
    if find_spec("distributed") is None:
        raise ImportError('bayesdyad.distributed needs the extra "dask". From a clone: pip install ".[dask]"')
    from dask.distributed import Client, get_client

    if client is None:
        try:
            client = get_client()
        except ValueError as error:
            raise ModelError("There is no Dask client. Start one, with dask.distributed.Client().") from error
    if not isinstance(client, Client):
        raise ModelError(f"client= must be a dask.distributed.Client, not {show(client)}.")
    if client.status in ("closing", "closed"):
        raise ModelError("The Dask client is closed. Start another, and read the data again.")
    return client


def _return_unchanged[T](value: T) -> T:
    return value


def broadcast(client: Any, value: Any) -> Future:
    """Send a value once, for many tasks to use."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")  # Its advice is to scatter.
        return client.submit(partial(_return_unchanged, value), pure=False)


def map_partitions(client: Any, function: Callable[..., Any], parts: Sequence[Future], *shared: Any) -> list[Future]:
    """Start ``function(part, *shared)`` for each part."""
    return client.map(function, parts, *([value] * len(parts) for value in shared), pure=False)


def reduce_partitions[T](client: Any, parts: Sequence[Future], combine: Callable[[list[T]], T]) -> T:
    """Reduce along a fixed tree, so that no machine holds many parts, and rounding never depends on the workers."""
    while len(parts) > _FAN_IN:
        groups = [list(parts[start : start + _FAN_IN]) for start in range(0, len(parts), _FAN_IN)]
        parts = [client.submit(combine, group, pure=False) for group in groups]
    return combine(client.gather(list(parts)))
