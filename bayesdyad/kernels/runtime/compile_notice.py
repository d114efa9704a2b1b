"""A notice on standard error while numba compiles."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from numba.core import event


@contextmanager
def announce_compilation(*, enabled: bool) -> Iterator[None]:
    """Say once, if a kernel has to be compiled, why nothing seems to happen."""

    class Announcer(event.Listener):
        pending = enabled

        def on_start(self, _: Any) -> None:
            if self.pending:
                self.pending = False
                print("Compiling the kernels that this kind of fit needs. They are then kept on disk.", file=sys.stderr)

        def on_end(self, _: Any) -> None:
            pass

    with event.install_listener("numba:compile", Announcer()):
        yield
