"""Questions at a prompt."""

import re
from argparse import Namespace
from typing import Any

from bayesdyad.cli.arguments import format_flag_help
from bayesdyad.cli.printing import printable, section
from bayesdyad.data.writing import as_inert_text, write_table
from bayesdyad.elicit import Elicitation, Query
from bayesdyad.errors import DataError, find_parameters, listing
from bayesdyad.io.item_lists import ItemList
from bayesdyad.terms import Items, Linear

_KEYS = "s skips, u undoes, r shows the ranking, q quits."


def parse_reply(text: str, query: Query, *, ends_with_worst: bool = False) -> list[Any]:
    """Read numbers best first, with = between those that tie. The last of a ranking may be left out."""
    if text == "=":
        return [set(query.items)]
    if len(query.items) < 10:
        text = " ".join(text)
    if not re.fullmatch(r"[0-9]+(\s*[\s,>=]\s*[0-9]+)*", text):
        raise DataError(f"Type numbers from 1 to {len(query.items)}, best first, with = for a tie. {_KEYS}")
    groups = [[int(number) for number in group.split("=")] for group in re.findall(r"[0-9]+(?:\s*=\s*[0-9]+)*", text)]
    numbers = [number for group in groups for number in group]
    if not all(1 <= number <= len(query.items) for number in numbers):
        raise DataError(f"The items are numbered from 1 to {len(query.items)}.")
    if len(set(numbers)) < len(numbers):
        raise DataError("Give each number once.")
    rest = [item for number, item in enumerate(query.items, start=1) if number not in numbers]
    items = [[query.items[number - 1] for number in group] for group in groups]
    is_implied = len(rest) == 1 and not (ends_with_worst and len(query.items) > 2)
    return [set(group) if len(group) > 1 else group[0] for group in items] + rest * is_implied


def _show(loop: Elicitation, k: int) -> None:
    table = loop.standings().set_axis(["utility", "rank", "from", "to", f"P(top {k})" if k > 1 else "P(best)"], axis=1)
    section(f"Ranking after {loop.answers} answer(s), with 90% intervals", table.rename_axis(None), "{:.2f}")


def _margin(loop: Elicitation, ordering: list[Any]) -> float | None:
    if not loop._asked.is_graded or len(ordering) == 1:
        return None
    reply = input("By how much? 1 a little, 2 much > ").strip()
    if reply not in ("1", "2"):
        raise DataError("Type 1 or 2 for how much. The answer was not kept.")
    return float(reply)


def _converse(loop: Elicitation, arguments: Namespace) -> None:
    asked = loop._asked
    wanted = f"the numbers of the best {asked.top}, best first" if asked.top else "the numbers, best first"
    if len(asked.places(arguments.size)) == 1:
        wanted = "the number of your choice"
    elif asked.has_worst:
        wanted = "the number of the best, then that of the worst"
    print(f"Type {wanted}, or = for a tie. {_KEYS}")
    while (query := loop.ask()) is not None:
        print(f"\nQuestion {loop.answers + 1}" + ("" if loop.budget is None else f" of {loop.budget}"))
        for number, item in enumerate(query.items, start=1):
            print(printable(f"  {number}. {' '.join(str(item).split())}"))
        reply = input("> ").strip().casefold()
        try:
            if reply in ("q", "quit", "exit"):
                return
            if reply in ("r", "ranking"):
                _show(loop, arguments.k or 1)
            elif reply in ("u", "undo"):
                loop.undo()
            elif reply in ("s", "skip"):
                loop.skip(query)
            else:
                ordering = parse_reply(reply, query, ends_with_worst=asked.has_worst)
                loop.tell(query, ordering, _margin(loop, ordering))
        except DataError as error:
            leaves_out = "leaves out" in str(error)
            print("Give every number, best first." if leaves_out else printable(str(error)))
    print(f"\nDone: {loop._stop_reason() or 'no question is left'}.")


def interview(items: ItemList, arguments: Namespace) -> None:
    table, log = items.table, arguments.log
    features = f", with the features {listing(table.columns)}" * (len(table.columns) > 0)
    notes = [note + format_flag_help(arguments, find_parameters(note)) for note in items.notes]
    print(printable("\n".join([f"{len(table):,} items: {listing(table.index, 5)}{features}.", *notes])))
    options = {
        name: getattr(arguments, name) for name in ("size", "answer", "budget", "confidence", "repeats", "random_seed")
    }
    strategy = arguments.strategy or ("auto" if arguments.k is None else "top_k")
    utility = Items() + Linear() if features else Items()
    k = 1 if arguments.k is None else arguments.k
    with Elicitation(utility, items=table, strategy=strategy, log=log, k=k, **options) as loop:
        print(
            printable(f"Resuming after {loop.answers} answer(s) in {log}." if loop.answers else f"Answers go to {log}.")
        )
        try:
            _converse(loop, arguments)
        except EOFError, KeyboardInterrupt:
            print()
    print()
    if loop.answers:
        _show(loop, k)
    if arguments.out is not None and loop.answers:
        standings = loop.standings().reset_index()
        write_table(standings.assign(item=as_inert_text(standings["item"], "item")), arguments.out)
        print(f"Wrote {arguments.out}")
    print("Run the same command to go on.")
