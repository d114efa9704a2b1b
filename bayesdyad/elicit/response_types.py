"""What a question asks for: a whole ranking, its first places, its two ends, or a margin."""

import re
from typing import Any, NamedTuple, Self

import numpy as np

from bayesdyad._typing import Array
from bayesdyad.errors import ModelError, show
from bayesdyad.families import Family
from bayesdyad.kernels.layout import BELOW, UNORDERED


class Asked(NamedTuple):
    # How many places are asked for from the top. None means all.
    top: int | None = None
    has_worst: bool = False
    is_graded: bool = False

    @classmethod
    def named(cls, answer: Any) -> Self:
        response_types = {"ranking": cls(), "best": cls(1), "best-worst": cls(1, has_worst=True)}
        response_types["graded"] = cls(is_graded=True)
        if isinstance(answer, str) and answer in response_types:
            return response_types[answer]
        if isinstance(answer, str) and (match := re.fullmatch(r"top-([1-9][0-9]*)", answer)):
            return cls(int(match[1]))
        raise ModelError(
            f'answer must be "ranking", "best", "best-worst", "graded" or such as "top-3", not {show(answer)}.'
        )

    def places(self, size: int) -> list[int]:
        """Return the places that an answer names, in the order in which it names them. The last of all is implied."""
        return [*range(min(self.top or size, size - 1)), *[size - 1] * self.has_worst][: size - 1]

    def links(self, size: int) -> Array:
        """Return how each place stands to the one before, in an answer without ties."""
        links = np.full(size, BELOW, np.int8)
        links[np.setdiff1d(np.arange(size), self.places(size))[1:]] = UNORDERED
        return links


def resolve_response_type(answer: str, family: Family | None) -> str:
    """A loop whose family has several grades learns nothing of them from outcomes alone."""
    if family is None or len(family.win_grades) < 2 or answer == "graded":
        return answer
    if answer != "ranking":
        raise ModelError(f'GradedPairsFamily takes answer="graded", and not {show(answer)}.')
    return "graded"
