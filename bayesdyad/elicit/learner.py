"""What an `Elicitation` needs of the model that it updates."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np

from bayesdyad._typing import Array
from bayesdyad.api import Fit
from bayesdyad.data import Rankings
from bayesdyad.elicit.pool import Key, Pool, Questions
from bayesdyad.elicit.posterior_samples import PosteriorSamples
from bayesdyad.elicit.response_log import Entry
from bayesdyad.families import Family
from bayesdyad.model.inputs import Inputs


def collect_answers(pool: Pool, entries: list[Entry], sets: list[int] | None = None) -> Rankings:
    """Return the entries that are not skips as rankings. By default each one's set is the start of its key."""
    sets = [entry.key[0] for entry in entries] if sets is None else sets
    answers = [
        (set_index, entry, entry.links)
        for set_index, entry in zip(sets, entries, strict=True)
        if entry.links is not None
    ]
    if not answers:
        return pool.unanswered(Questions(np.zeros(0, int), np.zeros((0, 2), int)))
    answered_sets, answered, links = zip(*answers, strict=True)
    margins = None if answered[0].record.margin is None else [entry.record.margin for entry in answered]
    return pool.answered(answered_sets, [entry.entries for entry in answered], links, margins)


class Learner(ABC):
    """`entries` are the loop's answers and skips, in order."""

    pool: Pool
    family: Family
    inputs: Inputs
    title: str
    # The id of an item that every question includes.
    none_item: Any = None

    @property
    @abstractmethod
    def fingerprint(self) -> dict[str, Any]:
        """What a log must match to be resumed."""

    @abstractmethod
    def find_asked(self, size: int) -> Collection[Key]:
        """Return the questions of this size that were answered before the loop began."""

    @abstractmethod
    def admit(self, entries: list[Entry], entry: Entry) -> None:
        """Refuse a further answer that the model cannot take."""

    @abstractmethod
    def collect(self, entries: list[Entry]) -> Rankings:
        """Return all the rankings that the loop learns from."""

    @abstractmethod
    def get_posterior_samples(self, entries: list[Entry]) -> PosteriorSamples:
        """Return the running posterior."""

    @abstractmethod
    def fit(self, entries: list[Entry], rng: np.random.Generator, **options: Any) -> Fit:
        """Return the posterior as a `Fit`."""

    def update(self, entries: list[Entry]) -> None:  # noqa: B027
        """Take note that the entries have changed."""

    def forget(self) -> None:  # noqa: B027
        """Take note that an entry was removed."""

    def split_by_priority(self, sets: Array, entries: list[Entry]) -> Iterator[Array]:
        """Yield parts of the sets. A question comes from the first part that has one."""
        yield sets
