"""The log of a loop: a header, and then a line of JSON for each answer, skip and undo. It is only ever appended to."""

import contextlib
import datetime
import json
import os
import sys
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import filelock
import numpy as np
import pandas as pd

from bayesdyad._files import naming, replacing
from bayesdyad.data import Rankings, Unordered
from bayesdyad.data.features import plain_index, sorted_if_possible
from bayesdyad.data.orderings import flatten
from bayesdyad.elicit.query import Query, read_answer
from bayesdyad.elicit.response_types import Asked
from bayesdyad.elicit.setting import Setting, build_numbered_rankings
from bayesdyad.errors import BayesDyadError, DataError, MissingFileError, listing, show, warn

FORMAT, VERSION = "bayesdyad elicitation log", 2
_HEADER_PREFIX = json.dumps({"format": FORMAT})[:-1].encode()
_GROUPS = {"tie": set, "unordered": Unordered}


class Record(NamedTuple):
    """An answer, or with no ordering a skip."""

    query: Query
    ordering: list[Any] | None
    time: str
    margin: float | None = None


def get_timestamp() -> str:
    return datetime.datetime.now(datetime.UTC).isoformat(timespec="milliseconds")


def encode_label(label: Any) -> Any:
    """Return an id as the log writes it: a number or text as it is, a setting as pairs, and the rest as text."""
    if isinstance(label, Setting):
        return [list(pair) for pair in label.items()]
    label = label.item() if getattr(label, "dtype", None) is not None and label.dtype.kind in "biuf" else label
    return label if isinstance(label, str | int | float) else str(label)


def _decode_label(value: Any) -> Any:
    return Setting(dict(value)) if isinstance(value, list) else value


def _parse_events(content: bytes, path: Path) -> tuple[list[dict[str, Any]], int]:
    """Return the header and the events, and the length of the content that holds them."""
    text = content.removeprefix(b"\xef\xbb\xbf")
    if not (text.startswith(_HEADER_PREFIX) or _HEADER_PREFIX.startswith(text)):
        raise DataError(f"{path} is not an elicitation log, and was left as it is. Choose another name for the log.")
    events: list[dict[str, Any]] = []
    lines = text.split(b"\n")
    for line_number, line in enumerate(lines, start=1):
        if not line.strip():
            continue
        try:
            event = json.loads(line) | {"line": line_number}
        except (ValueError, TypeError) as error:
            if line_number == len(lines):  # With no newline after it, this write was never confirmed.
                return events, len(content) - len(line)
            raise DataError(
                f"Line {line_number} of {path} is damaged. Mend it, or cut the file there: {show(line)}."
            ) from error
        if not events and event.get("version") not in range(1, VERSION + 1):
            raise DataError(
                f"{path} has format version {show(event.get('version'))}, and this is {VERSION}. Upgrade bayesdyad."
            )
        if events and event.get("n") != len(events):
            raise DataError(
                f"Line {line_number} of {path} should be record {len(events)}: a line is missing or repeated."
            )
        events.append(event)
    return events, len(content)


def _replay_events(
    events: list[dict[str, Any]], path: Path, label: Callable[[str, Any], Any]
) -> Iterator[tuple[int, Record]]:
    """Yield the records that were not undone, with their line numbers."""

    def decode_element(value: Any) -> Any:
        if not isinstance(value, dict):
            return label("item", value)
        [(group_type, members)] = value.items()
        return _GROUPS[group_type](label("item", member) for member in members)

    records: list[tuple[int, Record]] = []
    for event in events:
        try:
            if {"answer": False, "skip": False, "undo": True}[event["event"]]:
                indices = list(range(len(records)))
                if "context" in event:
                    indices = [n for n in indices if encode_label(records[n][1].query.context) == event["context"]]
                records.pop(indices[-1])
                continue
            query = Query(label("context", event["context"]), tuple(label("item", item) for item in event["items"]))
            ordering = [decode_element(value) for value in event["ordering"]] if event["event"] == "answer" else None
            if ordering is not None:
                read_answer(query, ordering, Asked())
            records.append((event["line"], Record(query, ordering, event["time"], event.get("margin"))))
        except (LookupError, TypeError, ValueError) as error:
            raise DataError(f"Line {event['line']} of {path} is not a valid record: {error}") from error
    yield from records


class Log:
    """Holds the file, and a lock beside it that the system releases if the process dies."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser().resolve()
        if not self.path.parent.is_dir():
            raise MissingFileError(f"Cannot write the log {self.path}: there is no folder {self.path.parent}.")
        if self.path.exists() and not self.path.is_file():
            raise DataError(f"The log must be a file, and {self.path} is not one.")
        self._lock = filelock.FileLock(f"{self.path}.lock", thread_local=False)
        try:
            self._lock.acquire(blocking=False)
        except filelock.Timeout as error:
            raise DataError(
                f"Another writer has the log {self.path} open. End that process, or call close() on the earlier "
                "Elicitation. To read it meanwhile, use bayesdyad.elicit.read_log."
            ) from error
        self._count = 0

    def resume(
        self, design: Mapping[str, Any], ids: Mapping[str, Collection[Any]], accept: Callable[[Record], None]
    ) -> None:
        """Pass on the standing records, or start the file. A file that is refused is not changed.

        `ids` has the contexts and the items, where they are known in advance.
        """
        labels = {side: {encode_label(label): label for label in known} for side, known in ids.items()}
        if clashing := [side for side in ids if len(labels[side]) < len(ids[side])]:
            raise DataError(f"Two {clashing[0]}s have the same id as text, so a log cannot tell them apart.")
        content = self.path.read_bytes() if self.path.exists() else b""
        events, length = _parse_events(content, self.path)
        logged_design = events[0].get("design") if events else design
        if differing := [
            name for name in design if not isinstance(logged_design, Mapping) or logged_design.get(name) != design[name]
        ]:
            raise DataError(
                f"The log {self.path} is from another design: it differs in {listing(differing)}. Use the same ones, "
                "or start a new log. bayesdyad.elicit.read_log gives the old answers, to pass as data=."
            )
        for line, record in _replay_events(
            events[1:], self.path, lambda side, value: labels[side][value] if side in labels else _decode_label(value)
        ):
            try:
                accept(record)
            except BayesDyadError as error:
                raise DataError(f"Line {line} of {self.path}: {error}") from error
        if length < len(content):
            warn(f"The last record of {self.path} was only half written, and is dropped. Every confirmed one is there.")
            os.truncate(self.path, length)
        if not events:
            header = json.dumps({"format": FORMAT, "version": VERSION, "design": design}) + "\n"
            with replacing(self.path) as temporary:
                temporary.write_bytes(header.encode())
            _sync_directory(self.path.parent)
        elif not content[:length].endswith(b"\n"):
            self._write("\n")
        self._count, self._size = max(len(events) - 1, 0), self.path.stat().st_size

    def _write(self, text: str) -> None:
        content = text.encode(errors="backslashreplace")
        with naming(self.path), self.path.open("ab", buffering=0) as stream:
            start = stream.tell()
            try:
                while content:
                    content = content[stream.write(content) :]
                _flush_to_disk(stream.fileno())
            except BaseException:
                stream.truncate(start)  # Or the next record would follow a fragment.
                raise
            self._size = stream.tell()

    def _append(self, event: dict[str, Any]) -> None:
        if not self.path.exists() or self.path.stat().st_size != self._size:
            raise DataError(
                f"The log {self.path} was changed or removed while in use. Nothing was written. Open it again."
            )
        self._write(json.dumps({"n": self._count + 1, **event}, ensure_ascii=False) + "\n")
        self._count += 1

    def append(self, record: Record) -> None:
        """Put a record on the disk."""
        query = record.query
        event: dict[str, Any] = {"event": "skip" if record.ordering is None else "answer", "time": record.time}
        event |= {"context": encode_label(query.context), "items": [encode_label(item) for item in query.items]}
        if record.ordering is not None:
            event["ordering"] = [_encode_element(element) for element in record.ordering]
        if record.margin is not None:
            event["margin"] = record.margin
        self._append(event)

    def append_undo(self, context: Any = None) -> None:
        """Cancel the last record that stands, or the last in one context."""
        self._append(
            {"event": "undo", "time": get_timestamp()} | ({} if context is None else {"context": encode_label(context)})
        )

    def close(self) -> None:
        self._lock.release(force=True)


def _encode_element(element: Any) -> Any:
    if not isinstance(element, set | frozenset):
        return encode_label(element)
    return {"unordered" if isinstance(element, Unordered) else "tie": sorted(map(encode_label, element), key=str)}


def _flush_to_disk(descriptor: int) -> None:
    if sys.platform == "darwin":  # There, fsync leaves the data in the drive's cache.
        import fcntl

        with contextlib.suppress(OSError):  # Network file systems lack this call.
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
    os.fsync(descriptor)


def _sync_directory(directory: Path) -> None:
    """Make a new file's name durable, on the systems that can."""
    with contextlib.suppress(OSError):
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def read_log(path: str | os.PathLike[str]) -> Rankings:
    """Return a log's answers, less those undone, without the items' features. It only reads, so the log may be in use.

    Examples
    --------
    >>> import bayesdyad as bd
    >>> with bd.Elicitation(bd.Items(), items=["tea", "coffee"], log="answers.jsonl") as loop:
    ...     loop.tell(loop.ask(), ["tea", "coffee"])
    >>> bd.elicit.read_log("answers.jsonl").to_orderings()
    [['tea', 'coffee']]
    """
    file = Path(path).expanduser()
    if not file.is_file():
        raise MissingFileError(f"There is no log {file}.")
    active_records = _replay_events(
        _parse_events(file.read_bytes(), file)[0][1:], file, lambda _, value: _decode_label(value)
    )
    records = [record for _, record in active_records if record.ordering is not None]
    if not records:
        raise DataError(f"The log {file} has no answers yet.")
    orderings: list[Any] = [record.ordering for record in records]
    if isinstance(records[0].query.items[0], Setting):
        return build_numbered_rankings(orderings)
    # Declared items stay distinct even if they differ only in case.
    items = sorted_if_possible(plain_index(flatten(orderings, pd.RangeIndex(len(orderings)))[1].unique().tolist()))
    contexts = [record.query.context for record in records]
    data = Rankings.from_orderings(orderings, context=contexts, items=items, unranked="omit")
    if records[0].margin is None:
        return data
    return replace(data, margins=np.array([record.margin for record in records], float))
