"""A made-up choice-based conjoint study."""

import numpy as np
import pandas as pd

from bayesdyad._random import generator
from bayesdyad._typing import Seed
from bayesdyad.data import Rankings
from bayesdyad.errors import require_count

_BRANDS = ("acme", "bolt", "core")
_PRODUCTS_PER_TASK = 3


def simulate_conjoint(people: int = 100, tasks: int = 10, *, none: bool = False, random_seed: Seed = None) -> Rankings:
    """Simulate a conjoint survey, in which people who differ each choose several times among three products.

    The group ``id`` is the person. Their traits, as context features, are a ``region`` and a survey ``weighting``.
    The dyad features are:

    - ``brand``: acme, bolt or core, with mean part-worths of 0.5, 0 and −0.5;
    - ``price``: 2 to 5, with a log-normal slope whose median is −0.7 in the north and −1.2 in the south;
    - ``warranty``: 1 to 3 years, with a mean slope of 0.5 that is lower for those who mind the price more.

    Parameters
    ----------
    people : int
    tasks : int
        For each person.
    none : bool
        Whether every task has a none option.
    random_seed : int or Generator, optional

    Examples
    --------
    >>> import bayesdyad as bd
    >>> len(bd.datasets.simulate_conjoint(20, 5, random_seed=0))
    100
    """
    require_count("people", people)
    require_count("tasks", tasks)
    rng = generator(random_seed)
    is_southern = np.arange(people) % 3 == 2
    price_sensitivity = rng.standard_normal(people)
    price_slopes = -np.where(is_southern, 1.2, 0.7) * np.exp(0.5 * price_sensitivity)
    warranty_slopes = 0.5 - 0.3 * price_sensitivity + 0.3 * rng.standard_normal(people)
    brand_worths = rng.normal([0.5, 0.0, -0.5], 0.7, (people, len(_BRANDS)))

    task, item = np.divmod(np.arange(people * tasks * _PRODUCTS_PER_TASK), _PRODUCTS_PER_TASK)
    person = task // tasks
    brand = rng.integers(len(_BRANDS), size=len(task))
    price = rng.integers(2, 6, len(task))
    warranty = rng.integers(1, 4, len(task))
    utility = brand_worths[person, brand] + price_slopes[person] * price + warranty_slopes[person] * warranty
    noisy = utility + rng.gumbel(size=len(task))
    best = noisy.reshape(-1, _PRODUCTS_PER_TASK).max(axis=1)
    if none:
        # About a quarter of the answers are then none.
        best = np.maximum(best, rng.gumbel(-2.0, size=len(best)))

    table = pd.DataFrame(
        {
            "task": task + 1,
            "item": item + 1,
            "chosen": noisy == best[task],
            "id": person + 1,
            "region": np.where(is_southern, "south", "north")[person],
            # The south is half of the population, and a third of the sample.
            "weighting": np.where(is_southern, 1.5, 0.75)[person],
            "brand": np.array(_BRANDS)[brand],
            "price": price,
            "warranty": warranty,
        }
    )
    return Rankings.from_choices(
        table,
        "task",
        "item",
        groups="id",
        context_features=["region", "weighting"],
        dyad_features=["brand", "price", "warranty"],
        none="none" if none else None,
    )
