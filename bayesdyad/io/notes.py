"""How a file was read, in words, gathered from wherever a decision is made."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from bayesdyad.errors import holding_warnings, warn

_notes: ContextVar[list[str] | None] = ContextVar("notes on reading", default=None)


@contextmanager
def collect_notes() -> Iterator[list[str]]:
    """Collect the block's notes. If it succeeds, each of its warnings is given once, and noted too."""
    notes: list[str] = []
    token = _notes.set(notes)
    try:
        with holding_warnings() as held:
            yield notes
    finally:
        _notes.reset(token)
    for message, category in {str(warning): type(warning) for warning in held}.items():
        notes.append(message)
        warn(message, category)


def note(sentence: str) -> None:
    """Record a decision that leaves no real doubt. One that does, or that loses answers, is a warning."""
    notes = _notes.get()
    if notes is not None and sentence not in notes:
        notes.append(sentence)
