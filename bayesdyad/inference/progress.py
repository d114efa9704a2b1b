"""A progress line that appears only if the work turns out to be slow."""

import threading
import time
from typing import Any, Self

from bayesdyad._interrupts import stop_if_interrupted

_DELAY = 1.0


class Progress:
    """Call it with a status as often as you like; use it as a context manager."""

    def __init__(self, title: str = "", *, enabled: bool = False) -> None:
        self._title, self._enabled, self._display = title, enabled, None
        self._next = time.monotonic() + _DELAY
        self._lock = threading.Lock()

    def __call__(self, status: str) -> None:
        stop_if_interrupted()
        if not self._enabled or time.monotonic() < self._next:
            return
        self._next = time.monotonic() + 0.2
        with self._lock:
            display: Any = self._display or self._start()
        display.update(display.task_ids[0], description=f"{self._title}: {status}", refresh=True)

    def _start(self) -> Any:
        from rich import console, progress

        columns = (
            progress.BarColumn(12),
            progress.TimeElapsedColumn(),
            progress.TextColumn("{task.description}", markup=False),
        )
        display: Any = progress.Progress(
            *columns, console=console.Console(stderr=True), transient=True, auto_refresh=False
        )
        display.add_task(self._title, total=None)
        display.start()
        self._display = display
        return display

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        display: Any = self._display
        if display is not None:
            display.stop()
            self._display = None
