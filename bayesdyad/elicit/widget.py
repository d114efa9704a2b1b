"""A loop's questions as buttons in a notebook, beside the standings."""

import html
import itertools
import operator
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from bayesdyad.data.frames import PLAIN
from bayesdyad.errors import BayesDyadError
from bayesdyad.posterior.choice_sets import EVERY_CONTEXT

if TYPE_CHECKING:
    from bayesdyad.elicit.response_log import ResponseLog

try:
    import ipywidgets
except ImportError as error:
    raise ImportError('The widget needs ipywidgets. In a clone, run: pip install ".[widgets]"') from error

from bayesdyad.elicit.rendering import make_renderer

# One stroke for each of up to 20 items.
_KEYS = "123456789abcdefghijk"
_WORDS_FOR_TWO_GRADES = ("A little better", "Much better")


def _measure_common_prefix(first: str, second: str) -> int:
    return len(list(itertools.takewhile(bool, map(operator.eq, first, second, strict=False))))


def _find_inserted_text(old: str, new: str) -> str:
    """Return what was typed into a text box, wherever its cursor was."""
    prefix_length = _measure_common_prefix(old, new)
    suffix_length = _measure_common_prefix(old[prefix_length:][::-1], new[prefix_length:][::-1])
    return new[prefix_length : len(new) - suffix_length]


class Panel:
    """Items are picked best first, or the best and then the worst. The last is implied. A margin comes after."""

    def __init__(self, loop: ResponseLog, context: Any, render: Any) -> None:
        self._loop = loop
        self._context = context
        self._render = make_renderer(render)
        self._picked: list[Any] = []
        self._buttons: list[Any] = []
        self._by_key: dict[str, Any] = {}
        # Keys go to a text box, as elsewhere in a notebook they are its own shortcuts.
        self._keys = ipywidgets.Text(placeholder="Keys: 1, 2, …; = ties, s skips, u undoes", layout={"width": "336px"})
        self._keys.observe(self._handle_keys, "value")
        self._question = ipywidgets.VBox(layout={"width": "680px" if self._render else "340px", "margin": "0 2em 0 0"})
        self._standings = ipywidgets.HTML()
        keys = ipywidgets.HBox([self._keys], layout={"width": "100%"})
        self.box = ipywidgets.HBox([self._question, self._standings, keys], layout={"flex_flow": "row wrap"})
        self._show_next_question()

    def _show_next_question(self) -> None:
        query = self._loop.ask(self._context)
        pictures = []
        if self._render is not None and query is not None:
            features = self._loop._get_query_features(query).astype(object)
            pictures = [self._render(item, features.iloc[position]) for position, item in enumerate(query.items)]
        self._query = query
        self._pictures = pictures
        self._picked = []
        self._standings.value = self._loop._render_standings(self._context if query is None else query.context)
        self._redraw()

    def _handle_keys(self, change: Any) -> None:
        """Keys that were typed ahead must not answer a question that has not been seen."""
        query = self._query
        for key in _find_inserted_text(change["old"], change["new"]):
            button = self._by_key.get(key.lower())
            if button is not None and not button.disabled and self._query is query:
                button.click()

    def _make_button(
        self, label: str, key: str, action: Callable[[], Any], *, enabled: bool = True, style: str = ""
    ) -> Any:
        layout = {"width": "auto", "flex": "1 1 auto", "max_height": "28px"}
        button = ipywidgets.Button(
            description=label, tooltip=f"{label} (key {key})", disabled=not enabled, button_style=style, layout=layout
        )

        def handle_click(_: Any) -> None:
            # A double click reaches the old button twice, and must not answer the next question.
            if button in self._buttons:
                try:
                    action()
                except (BayesDyadError, OSError) as error:
                    self._picked = []
                    self._redraw(str(error))

        button.on_click(handle_click)
        self._buttons.append(button)
        self._by_key[key] = button
        return button

    @property
    def _needs_margin(self) -> bool:
        return self._loop._asked.is_graded and bool(self._picked)

    def _format_title(self) -> str:
        if self._query is None:
            return f"Done: {self._loop._stop_reason(self._context) or 'no question is left'}."
        if self._needs_margin:
            return f"By how much is {self._picked[0]} better?"
        if len(self._query.items) == 2:
            return "Which is better?"
        if not self._picked:
            return "Which is best?"
        return "Which is worst?" if self._loop._asked.has_worst else "Which is next best?"

    def _build_choice_widgets(self) -> list[Any]:
        if self._query is None:
            return []
        if self._needs_margin:
            grades = self._loop._grades
            labels = _WORDS_FOR_TWO_GRADES if grades == (1, 2) else [f"By {grade:g}" for grade in grades]
            buttons = [
                self._make_button(
                    label,
                    str(number),
                    partial(self._submit_response, self._picked + self._rest, grade),
                    style="primary",
                )
                for number, (label, grade) in enumerate(zip(labels, grades, strict=True), start=1)
            ]
            return [self._build_card_row([[picture] for picture in self._pictures]), *buttons]
        buttons = []
        for key, item in zip(_KEYS, self._query.items, strict=False):
            label = f"{self._picked.index(item) + 1}. {item}" if item in self._picked else str(item)
            if len(self._query.items) > 9:
                label = f"[{key}] {label}"
            is_open = item not in self._picked
            buttons.append(
                self._make_button(label, key, partial(self._pick_item, item), enabled=is_open, style="primary")
            )
        if not self._pictures:
            return buttons
        return [self._build_card_row([list(card) for card in zip(self._pictures, buttons, strict=True)])]

    @staticmethod
    def _build_card_row(cards: list[list[Any]]) -> Any:
        layout = {"flex": "1 1 150px", "min_width": "150px", "justify_content": "space-between", "margin": "0 4px 8px"}
        return ipywidgets.HBox(
            [ipywidgets.VBox(card, layout=layout) for card in cards], layout={"flex_flow": "row wrap"}
        )

    def _redraw(self, error_message: str = "") -> None:
        query = self._query
        self._buttons = []
        self._by_key = {}
        progress = self._loop._get_progress(self._context)
        count = progress.text
        others = [self._make_button("Undo", "u", self._undo, enabled=progress.can_undo or bool(self._picked))]
        if query is not None:
            count += "" if query.context == EVERY_CONTEXT else f", for {query.context}"
            tie = self._make_button(
                "Rest tie" if self._picked else "Tie", "=", self._submit_tie, enabled=not self._needs_margin
            )
            others = [tie, self._make_button("Skip", "s", self._skip), *others]
        title = html.escape(self._format_title())
        heading = f"<div {PLAIN}><b>{title}</b> <span style='opacity:.7'>({html.escape(count)})</span></div>"
        warning = f'<div {PLAIN} role="alert" style="color:#D55E00;line-height:1.4">{html.escape(error_message)}</div>'
        parts = [ipywidgets.HTML(heading), *self._build_choice_widgets(), ipywidgets.HBox(others)]
        if progress.share is not None:
            parts.append(ipywidgets.FloatProgress(progress.share, max=1, layout={"width": "auto", "height": "12px"}))
        self._question.children = [*parts, ipywidgets.HTML(warning)]

    @property
    def _rest(self) -> list[Any]:
        return [item for item in (self._query.items if self._query else ()) if item not in self._picked]

    def _submit_response(self, ordering: list[Any], margin: float | None = None) -> None:
        assert self._query is not None
        self._loop.tell(self._query, ordering, margin)
        self._show_next_question()

    def _pick_item(self, item: Any) -> None:
        self._picked.append(item)
        asked = self._loop._asked
        size = len(self._picked) + len(self._rest)
        if asked.is_graded or len(self._picked) < len(asked.places(size)):
            self._redraw()
        elif asked.top is None or size == 2:
            self._submit_response(self._picked + self._rest)
        else:
            self._submit_response(self._picked)

    def _submit_tie(self) -> None:
        self._submit_response([*self._picked, set(self._rest)])

    def _skip(self) -> None:
        assert self._query is not None
        self._loop.skip(self._query)
        self._show_next_question()

    def _undo(self) -> None:
        if self._picked:
            self._picked.pop()
            self._redraw()
        else:
            self._loop._undo_last(self._context)
            self._show_next_question()
