"""What every loop does with its answers: checks them, keeps them in order, logs them and takes them back."""

import math
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace
from numbers import Real
from typing import Any, NamedTuple, Self

import pandas as pd

from bayesdyad._guard import guarded_methods
from bayesdyad._typing import Array
from bayesdyad.data.frames import html_table
from bayesdyad.elicit.log import Log, Record, get_timestamp
from bayesdyad.elicit.query import Answer, Query, read_answer
from bayesdyad.elicit.response_types import Asked
from bayesdyad.errors import DataError, require_count, show
from bayesdyad.kernels.layout import TIED


class Entry(NamedTuple):
    """A record, with what was on offer in the answer's order. A skip has no links."""

    record: Record
    key: Any
    entries: Array
    links: Array | None


class Progress(NamedTuple):
    """How far one respondent has come."""

    # Of the way to the nearest stopping rule, if there is one.
    share: float | None
    text: str
    can_undo: bool


@guarded_methods
class ResponseLog(ABC):
    def __init__(self, asked: Asked, budget: int | None, grades: tuple[float, ...] = ()) -> None:
        if budget is not None:
            require_count("budget", budget, 0)
        self.budget = budget
        self._asked = asked
        self._grades = grades
        self._entries: list[Entry] = []
        self._undone: Query | None = None
        self._changes = 0
        self._closed = False
        self._log: Log | None = None

    def _resume_log(
        self, path: str | os.PathLike[str] | None, design: Callable[[], Mapping[str, Any]], ids: Mapping[str, Any]
    ) -> None:
        if path is None:
            return
        self._log = Log(path)
        try:
            self._log.resume(design(), ids, lambda record: self._entries.append(self._validate_record(record)))
            self._record_change(None)
        except BaseException:
            self.close()
            raise

    @abstractmethod
    def ask(self, context: Any, /) -> Query | None: ...

    @abstractmethod
    def _locate_query(self, query: Query) -> tuple[Hashable, Array]:
        """Return a query's order-independent key and a row for each of its items. Refuse an unknown query."""

    @abstractmethod
    def _validate_entry(self, entry: Entry) -> None:
        """Refuse an answer that the model cannot take."""

    @abstractmethod
    def _build_summary_rows(self) -> dict[str, str]:
        """Describe the loop."""

    @abstractmethod
    def _get_query_features(self, query: Query) -> pd.DataFrame:
        """Return a row for each item."""

    @abstractmethod
    def _render_standings(self, context: Any) -> str:
        """Return HTML of what is known, to show beside a question."""

    def _record_change(self, query: Query | None) -> None:
        """Note that this question was answered or undone; None is for many."""
        self._undone = None
        self._changes += 1

    def _get_context_entries(self, context: Any) -> list[Entry]:
        """Return the entries of one context, or with None all."""
        return [entry for entry in self._entries if context is None or entry.record.query.context == context]

    def _count_responses(self, context: Any) -> int:
        """Return how many answers count towards the budget."""
        return self.answers

    def _stop_reason(self, context: Any = None) -> str | None:
        is_spent = self.budget is not None and self._count_responses(context) >= self.budget
        return "the budget is spent" if is_spent else None

    def _get_progress(self, context: Any) -> Progress:
        count = self._count_responses(context)
        can_undo = bool(self._get_context_entries(context))
        if self.budget is None:
            return Progress(None, f"{count} answered", can_undo)
        return Progress(count / self.budget if self.budget else 1.0, f"{count} answered of {self.budget}", can_undo)

    def tell(self, query: Query, ordering: Any, margin: float | None = None) -> None:
        """Record an answer. One that is invalid is refused, and changes nothing.

        Parameters
        ----------
        query : Query
            From `ask`, or one of your own.
        ordering : list
            The query's items, best first. A set within it is a tie, and an `Unordered` a group whose order is not
            known. With another ``answer=``, what it asks for is enough: the best item, ``[best, worst]``, or a list of
            the first places.
        margin : float, optional
            With ``answer="graded"``, by how much the first is better: by default 1 for a little and 2 for much.
        """
        if ordering is None:
            raise DataError("The answer is None. For no answer, use skip.")
        self._append_record(Record(query, ordering, get_timestamp(), margin))

    def skip(self, query: Query) -> None:
        """Record that a question has no answer. It teaches nothing, costs no budget, and is not asked again."""
        self._append_record(Record(query, None, get_timestamp()))

    def _append_record(self, record: Record) -> None:
        self._require_open()
        entry = self._validate_record(record)
        turn = record.query._turn
        if turn is not None and any(e.record.query._turn == turn and e.key == entry.key for e in self._entries):
            raise DataError("This question has been answered. Call ask for the next, or undo to change the answer.")
        if self._log is not None:
            self._log.append(entry.record)
        self._entries.append(entry)
        self._record_change(record.query)

    def _validate_record(self, record: Record) -> Entry:
        if not isinstance(record.query, Query):
            raise DataError(f"The question must be a Query, as ask returns, and not {show(record.query)}.")
        key, entries = self._locate_query(record.query)
        if record.ordering is None:
            return Entry(record, key, entries, None)
        answer = read_answer(record.query, record.ordering, self._asked)
        record = record._replace(
            ordering=answer.ordering(record.query.items), margin=self._validate_margin(record, answer)
        )
        entry = Entry(record, key, entries[answer.order], answer.links)
        self._validate_entry(entry)
        return entry

    def _validate_margin(self, record: Record, answer: Answer) -> float | None:
        margin = record.margin
        if not self._asked.is_graded:
            if margin is not None:
                raise DataError('A margin needs a loop with answer="graded".')
            return None
        if len(answer.links) != 2:
            raise DataError("A graded answer compares two items.")
        if answer.links[1] == TIED:
            if margin not in (None, 0):
                raise DataError(f"A tie has no margin, and this has {show(margin)}.")
            return 0.0
        if isinstance(margin, bool) or not isinstance(margin, Real) or not 0 < float(margin) < math.inf:
            raise DataError(f"Say by how much the first is better, with a margin= among {list(self._grades)}.")
        return float(margin)

    def _undo_last(self, context: Any) -> Query:
        self._require_open()
        context_entries = self._get_context_entries(context)
        if not context_entries:
            raise DataError("There is no answer to undo.")
        query = context_entries[-1].record.query
        if self._log is not None:
            self._log.append_undo(None if context_entries[-1] is self._entries[-1] else query.context)
        self._entries = [entry for entry in self._entries if entry is not context_entries[-1]]
        self._record_change(query)
        self._undone = query if query._turn is not None else replace(query, _turn=self._changes)
        return self._undone

    @property
    def answers(self) -> int:
        """How many answers stand, not counting skips."""
        return sum(entry.links is not None for entry in self._entries)

    @property
    def history(self) -> pd.DataFrame:
        """A row for each answer or skip that stands: ``context``, ``items``, ``ordering``, ``time``, any ``margin``."""
        records = [entry.record for entry in self._entries]
        rows = [(record.query.context, record.query.items, record.ordering, record.time) for record in records]
        frame = pd.DataFrame(rows, columns=["context", "items", "ordering", "time"])
        if self._asked.is_graded:
            frame["margin"] = pd.Series([record.margin for record in records], dtype=float)
        return frame.assign(time=pd.to_datetime(frame["time"], utc=True, errors="coerce"))

    def widget(self, context: Any = None, *, render: Any = None) -> Any:
        """Return a notebook widget that asks the questions, beside the standings. It needs the extra ``widgets``.

        Parameters
        ----------
        context : id, optional
            The respondent, as for `ask`.
        render : function, dict or "features", optional
            What to show above each item's button. For an item, it gives the `pathlib.Path` of an image or a sound,
            a Matplotlib figure, or anything that a notebook can display, such as ``IPython.display.HTML``. A string
            is shown as plain text. ``"features"`` shows a table of the items' features.
        """
        from bayesdyad.elicit.widget import Panel

        return Panel(self, context, render).box

    def close(self) -> None:
        """Release the log for another writer. The results can still be read."""
        self._closed = True
        if self._log is not None:
            self._log.close()

    def _require_open(self) -> None:
        if self._closed:
            raise DataError(f"This {type(self).__name__} is closed. Make a new one with the same log to go on.")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @property
    @abstractmethod
    def _title(self) -> str: ...

    def _build_description(self) -> dict[str, str]:
        return self._build_summary_rows() | {"log": "none" if self._log is None else str(self._log.path)}

    def __repr__(self) -> str:
        return "\n".join([self._title, *(f"  {name}: {text}" for name, text in self._build_description().items())])

    def _repr_html_(self) -> str:
        return html_table(self._title, self._build_description())
