"""Small made-up surveys."""

import numpy as np
import pandas as pd

import bayesdyad as bd

QUIET = {"random_seed": 0, "progressbar": False}
FEATURES = ["x0", "x1"]
TRAITS = ["age", "region", "stands_for"]


def table_of(slopes, tasks, rng, items=3, first=0):
    """Return full rankings by people with these (person, feature) slopes. The features are x0, x1 and so on."""
    people, size = slopes.shape
    person = np.repeat(np.arange(people), tasks * items)
    features = rng.normal(size=(len(person), size))
    table = pd.DataFrame(features).add_prefix("x")
    table["person"] = first + person
    table["ranking"] = first * tasks + np.arange(len(person)) // items
    table["item"] = np.tile(list("abcdef"[:items]), people * tasks)
    utility = (features * slopes[person]).sum(axis=1) + rng.gumbel(size=len(person))
    table["rank"] = pd.Series(-utility).groupby(table["ranking"]).rank()
    return table


def rankings_of(table, groups=("person",), **columns):
    features = [name for name in table.columns if name.startswith("x")]
    return bd.Rankings.from_long(
        table, ranking="ranking", item="item", rank="rank", dyad_features=features, groups=list(groups), **columns
    )


def with_traits(table):
    person = table["person"]
    return table.assign(
        age=20.0 + person * 7 % 40,
        region=np.array(["north", "south", "west"])[person % 3],
        stands_for=1.0 + person % 2,
        site=person // 3 % 4,
        day=table["ranking"] % 3,
    )


def survey_table(people=9, first=0, items=3):
    rng = np.random.default_rng(first)
    return with_traits(table_of(rng.normal([-1, 0.5], 0.7, (people, 2)), 4, rng, items, first))


def survey(people=9, first=0, traits=TRAITS, ties=False):
    """Return four rankings by each person, whose ids start at `first`."""
    table = survey_table(people, first)
    if ties:
        table.loc[(table["ranking"] % 4 == 0) & (table["rank"] == 2), "rank"] = 1
    return rankings_of(table, ["person", "site", "day"], context_features=traits)
