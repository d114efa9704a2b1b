"""The errors and warnings that bayesdyad raises."""

import contextlib
import difflib
import inspect
import itertools
import numbers
import os
import re
import warnings
from collections.abc import Collection, Iterable, Iterator
from contextvars import ContextVar
from typing import Any

__all__ = [
    "BayesDyadError",
    "BayesDyadWarning",
    "ConvergenceError",
    "ConvergenceWarning",
    "DataError",
    "DataWarning",
    "DownloadError",
    "FitError",
    "LimitError",
    "MissingFileError",
    "ModelError",
]


class BayesDyadError(Exception):
    """Base of every error that the package raises on purpose.

    Examples
    --------
    >>> import bayesdyad as bd
    >>> try:
    ...     bd.Rankings.from_orderings([["a", "a"]])
    ... except bd.BayesDyadError as error:
    ...     print(error)
    Item 'a' appears twice in ranking 0 ...
    """

    def __init__(self, *args: object, read_hint: str = "") -> None:
        super().__init__(*args)
        # The options of `read` that resolve a constructor's error. `read` appends this to the message.
        self.read_hint = read_hint

    @property
    def parameters(self) -> dict[str, list[str]]:
        """The parameters that the message names, each with the string values that it suggests."""
        return find_parameters(str(self))


class DataError(BayesDyadError, ValueError):
    """The data cannot be read as given.

    Examples
    --------
    >>> import bayesdyad as bd
    >>> bd.Rankings.from_orderings([["a", "b", "a"]])
    Traceback (most recent call last):
    bayesdyad.errors.DataError: Item 'a' appears twice in ranking 0 ...
    """


class MissingFileError(DataError, FileNotFoundError):
    """A path names no file.

    Examples
    --------
    >>> import bayesdyad as bd
    >>> bd.read("absent.csv")
    Traceback (most recent call last):
    bayesdyad.errors.MissingFileError: ...absent.csv...
    """


class ModelError(BayesDyadError, ValueError):
    """A model, or an argument to one, does not make sense for the data.

    Examples
    --------
    >>> import bayesdyad as bd
    >>> bd.Model(bd.datasets.load_travel_mode(), bd.Linear(["income"]))
    Traceback (most recent call last):
    bayesdyad.errors.ModelError: ...'income'...
    """


class FitError(BayesDyadError, ValueError):
    """The chosen method has no answer for this model and data.

    Examples
    --------
    >>> import bayesdyad as bd
    >>> travel = bd.datasets.load_travel_mode()
    >>> bd.Model(travel, bd.Items()).fit("map").loo()
    Traceback (most recent call last):
    bayesdyad.errors.FitError: Leaving one out needs at least 100 posterior draws...
    """


class ConvergenceError(FitError):
    """Sampling at default settings ended with an R-hat above 1.1. To get a warning in its place, pass ``tune=``.

    Attributes
    ----------
    fit : Fit
        The draws, for diagnosis.

    Examples
    --------
    >>> import bayesdyad as bd
    >>> try:
    ...     fit = bd.Model(bd.datasets.load_travel_mode(), bd.Items()).fit(progressbar=False)
    ... except bd.ConvergenceError as error:
    ...     print(error.fit.diagnose())
    """

    def __init__(self, message: str, fit: Any = None) -> None:
        super().__init__(message)
        self.fit = fit


class LimitError(BayesDyadError, ValueError):
    """The request is past a documented limit of size.

    Examples
    --------
    >>> import bayesdyad as bd
    >>> bd.PlackettLuceFamily(tie_sizes=[500])
    Traceback (most recent call last):
    bayesdyad.errors.LimitError: A tie of 500 items is past the limit of 100...
    """


class DownloadError(BayesDyadError, OSError):
    """A data set is not in the cache and could not be downloaded.

    Examples
    --------
    >>> import bayesdyad as bd
    >>> try:  # doctest: +SKIP
    ...     beans = bd.datasets.fetch_beans()
    ... except bd.DownloadError as error:
    ...     print(error)  # Says which file to get, and where to put it.
    """


class BayesDyadWarning(UserWarning):
    """Base of every warning that the package gives.

    Examples
    --------
    >>> import warnings, bayesdyad as bd
    >>> with warnings.catch_warnings(action="ignore", category=bd.BayesDyadWarning):
    ...     model = bd.Model(bd.Rankings.from_orderings([["a", "b"]]), bd.Items())
    """


class DataWarning(BayesDyadWarning):
    """The data says less than the results may suggest.

    Examples
    --------
    >>> import warnings, bayesdyad as bd
    >>> with warnings.catch_warnings(action="error", category=bd.DataWarning):
    ...     bd.Model(bd.Rankings.from_orderings([["a", "b"], ["a", "b"]]), bd.Items())
    Traceback (most recent call last):
    bayesdyad.errors.DataWarning: ...'a'...
    """


class ConvergenceWarning(BayesDyadWarning):
    """A fit may not have converged.

    Examples
    --------
    >>> import warnings, bayesdyad as bd
    >>> model = bd.Model(bd.datasets.load_travel_mode(), bd.Items() + bd.Linear())
    >>> with warnings.catch_warnings(action="error", category=bd.ConvergenceWarning):
    ...     model.fit("mle", max_iterations=1)
    Traceback (most recent call last):
    bayesdyad.errors.ConvergenceWarning: The optimiser did not converge in 1 iterations...
    """


_held: ContextVar[list[BayesDyadWarning] | None] = ContextVar("held warnings", default=None)


@contextlib.contextmanager
def holding_warnings() -> Iterator[list[BayesDyadWarning]]:
    """Collect what `warn` would say in this thread alone, which ``warnings.catch_warnings`` cannot do."""
    held: list[BayesDyadWarning] = []
    token = _held.set(held)
    try:
        yield held
    finally:
        _held.reset(token)


def warn(message: str, category: type[BayesDyadWarning] = DataWarning) -> None:
    """Warn at the caller's first line outside the package."""
    if (held := _held.get()) is not None:
        held.append(category(message))
        return
    # contextlib stands between a context manager of ours and its caller.
    package = os.path.dirname(__file__) + os.sep, contextlib.__file__
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_code.co_filename.startswith(package):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def find_parameters(message: str) -> dict[str, list[str]]:
    """Return the parameters in a message. By convention each is written as ``name=`` or ``name="value"``."""
    parameters: dict[str, list[str]] = {}
    for name, value in dict.fromkeys(re.findall(r"""(?<![\w'])(\w+)=(?:"([^"]+)")?""", message)):
        parameters.setdefault(name, []).extend([value] if value else [])
    return parameters


def show(value: object) -> str:
    """Quote a user's value for a message, as Python would write it and not too long."""
    if isinstance(value, numbers.Number | str) and hasattr(value, "item"):
        value = value.item()
    text = repr(value)
    return text if len(text) <= 80 else text[:77] + "..."


def listing(values: Collection[object], most: int = 8) -> str:
    """Quote the first few values, and count the rest."""
    text = ", ".join(show(value) for value in itertools.islice(values, most))
    return (text or "none") if len(values) <= most else f"{text} and {len(values) - most} more"


def closest(name: object, known: Iterable[object]) -> str:
    """Suggest the known name that `name` resembles, as a sentence to append, or nothing."""
    by_text = {str(option).casefold(): option for option in itertools.islice(known, 5000)}
    matches = difflib.get_close_matches(str(name).casefold(), by_text, n=1, cutoff=0.7)
    return f" Did you mean {show(by_text[matches[0]])}?" if matches else ""


def require_count(name: str, value: object, least: int = 1) -> None:
    """Refuse an argument that is not a whole number of at least `least`."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise ModelError(f"{name}= must be a whole number of at least {least}, not {show(value)}.")


def require_between(name: str, value: object, low: float, high: float) -> None:
    """Refuse an argument that is not a number strictly between `low` and `high`."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not low < float(value) < high:
        bounds = f"above {low:g}" if high == float("inf") else f"between {low:g} and {high:g}"
        raise ModelError(f"{name}= must be a finite number {bounds}, not {show(value)}.")


def require_choice(name: str, value: object, choices: Collection[object]) -> None:
    """Refuse an argument that is not one of `choices`."""
    if not any(value is choice or (isinstance(value, str) and value == choice) for choice in choices):
        raise ModelError(f"{name}= must be one of {listing(choices, 20)}, not {show(value)}.{closest(value, choices)}")
