"""The benchmarks of Schäfer (2018), Dyad Ranking with Generalized Plackett-Luce Models."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.io import loadmat

from bayesdyad._typing import Array
from bayesdyad.data import Rankings
from bayesdyad.datasets.download import fetch
from bayesdyad.errors import DataError, listing, require_choice, show
from bayesdyad.io.reading import read

LABEL_RANKING_SETS = (
    *("authorship", "bodyfat", "calhousing", "cpu", "elevators", "fried", "glass", "housing"),
    *("iris", "pendigits", "segment", "stock", "vehicle", "vowel", "wine", "wisconsin"),
)
_MEAN_LENGTHS = (5, 10, 20, 30)
_TRAINING_SIZES = tuple(range(20, 101, 10))


def fetch_label_ranking(name: str) -> Rankings:
    """Fetch one of the 16 label ranking sets that Cheng, Hühn & Hüllermeier (2009) made from UCI data.

    Parameters
    ----------
    name : str
        One of `LABEL_RANKING_SETS`. The context features are ``A1``, ``A2``, …, and the items ``L1``, ``L2``, ….

    Examples
    --------
    >>> import bayesdyad as bd
    >>> len(bd.datasets.fetch_label_ranking("vowel"))  # doctest: +SKIP
    528
    """
    name = "cpu" if name == "cpu-small" else name
    require_choice("name", name, LABEL_RANKING_SETS)
    return read(fetch(f"label_ranking/{name}.csv"))


class _GeneticAlgorithms:
    """One file of splits. Its problems have no ids, but their features tell them apart."""

    def __init__(self, mean_length: int) -> None:
        self.cells = loadmat(fetch(f"ga_tsp_meta_cv_{mean_length}.mat"))
        self.features, self.first = np.unique(np.vstack(self.cells["XTeFeatures"].ravel()), axis=0, return_index=True)
        settings = self.cells["YFeatures"][0, 0, 0]
        self.items = pd.DataFrame(
            {
                "crossover_rate": 0.5 + 0.1 * np.unique(settings[:, 0], return_inverse=True)[1],
                "mutation_rate": 0.08 + 0.01 * np.unique(settings[:, 1], return_inverse=True)[1],
                "crossover": np.array(["CX", "PMX", "OX"])[settings[:, 2:].argmax(axis=1)],
            },
            index=[f"GA{number}" for number in range(1, len(settings) + 1)],
        ).round(2)

    def rankings(self, features: Array, orderings: Array) -> Rankings:
        cities = 10 + np.searchsorted(self.features[:, 0], features[:, 0])
        contexts = pd.DataFrame(features[:, 1:], cities, ["landmarker_1", "landmarker_2", "landmarker_3"])
        contexts.insert(0, "cities", cities)
        rows, positions = np.nonzero(orderings > 0)
        table = {
            "ranking": cities[rows],
            "item": self.items.index[orderings[rows, positions] - 1],
            "rank": positions + 1,
        }
        return Rankings.from_long(pd.DataFrame(table), context_features=contexts, item_features=self.items)


def fetch_ga_tsp() -> Rankings:
    """Fetch the rankings of 72 genetic algorithms on each of 246 travelling salesman problems.

    The data is Dirk Schäfer's, from DyraLib (MIT licence). A problem's id is its number of ``cities``; its other
    features are the standardised tour lengths of three landmarkers. The algorithms' features are ``crossover_rate``,
    ``mutation_rate`` and ``crossover``. The file does not name the three operators: the names are inferred from
    Figure 7.4 of the thesis.

    Examples
    --------
    >>> import bayesdyad as bd
    >>> len(bd.datasets.fetch_ga_tsp())  # doctest: +SKIP
    246
    """
    file = _GeneticAlgorithms(_MEAN_LENGTHS[0])
    return file.rankings(file.features, np.vstack(file.cells["TeOrderings"].ravel())[file.first])


def fetch_ga_tsp_splits(mean_length: int, training_size: int) -> list[tuple[Rankings, Rankings]]:
    """Fetch the thesis's ten splits of `fetch_ga_tsp` for one cell of its Table 7.4.

    Parameters
    ----------
    mean_length : {5, 10, 20, 30}
        The mean size of the training rankings, which are random subsets. The test rankings are complete.
    training_size : {20, 30, …, 100}

    Returns
    -------
    list of (train, test)

    Examples
    --------
    >>> import bayesdyad as bd
    >>> train, test = bd.datasets.fetch_ga_tsp_splits(5, 30)[0]  # doctest: +SKIP
    """
    for name, value, known in (
        ("mean_length", mean_length, _MEAN_LENGTHS),
        ("training_size", training_size, _TRAINING_SIZES),
    ):
        if value not in known:
            raise DataError(f"{name}= must be one of {listing(known, 9)}, not {show(value)}.")
    file = _GeneticAlgorithms(mean_length)

    def read_part(name: str) -> Any:
        cells = (
            file.cells[key][_TRAINING_SIZES.index(training_size), 0] for key in (f"X{name}Features", f"{name}Orderings")
        )
        return map(file.rankings, *cells, strict=False)

    return list(zip(read_part("Tr"), read_part("Te"), strict=True))
