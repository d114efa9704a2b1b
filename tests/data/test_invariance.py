"""Shuffling rows, re-indexing, renaming ids and changing dtypes never change a result."""

import uuid
import warnings
from collections import Counter

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bayesdyad as bd
from bayesdyad import Rankings

ITEMS = 4
PEOPLE = 5
TASKS = 12
NAMINGS = {
    "numbers": lambda number: number,
    "large": lambda number: 10**12 - 7 * number,
    "floats": lambda number: number + 0.5,
    "text": lambda number: f"id {number}",
    "digits": lambda number: f"{number:03}",
    "dates": lambda number: pd.Timestamp("2020-01-01") + pd.Timedelta(days=number),
    "uuids": lambda number: uuid.UUID(int=number),
}
INDEXES = {
    "as shuffled": lambda table: table,
    "reset": lambda table: table.reset_index(drop=True),
    "gaps": lambda table: table.set_axis(3 * table.index + 1),
    "text": lambda table: table.rename("row {}".format),
    "two levels": lambda table: table.set_axis(pd.MultiIndex.from_arrays(np.divmod(table.index, 3))),
}
DTYPES = {
    "numpy": lambda table: table,
    "objects": lambda table: table.astype(object),
    "nullable": lambda table: table.convert_dtypes(),
    "arrow": lambda table: table.convert_dtypes(dtype_backend="pyarrow"),
    "narrow": lambda table: table.astype({name: "float32" for name in table if name.startswith(("age", "size", "n_"))}),
    "categories": lambda table: table.astype({name: "category" for name in table if name.startswith("id_")}),
}
LIBRARIES = {"pandas": lambda table: table, "polars": pl.from_pandas, "arrow": pa.Table.from_pandas}


class Study:
    """The same answers in every layout, with whole numbers as ids until they are named."""

    def __init__(self, rng):
        self.orders = np.array([rng.permutation(ITEMS) for _ in range(TASKS)])
        self.person = np.arange(TASKS) % PEOPLE
        self.count = rng.integers(1, 4, TASKS)
        self.age = rng.permutation(PEOPLE) / 4
        self.size = rng.permutation(ITEMS) / 2
        self.price = rng.integers(1, 9, (TASKS, ITEMS)) / 2

    def tasks(self, person):
        return pd.DataFrame({"id_person": [person[own] for own in self.person], "n_count": self.count})

    def long(self, item, person):
        table = self.tasks(person).iloc[np.repeat(np.arange(TASKS), ITEMS)].rename_axis("id_task").reset_index()
        ranks = np.tile(np.arange(1, ITEMS + 1), TASKS)
        items = [item[own] for own in self.orders.ravel()]
        return table.assign(id_item=items, n_rank=ranks, n_price=self.price.ravel(), n_chosen=1 * (ranks == 1))

    def places(self, item, person):
        places = {f"id_{place}": [item[own] for own in self.orders[:, place]] for place in range(ITEMS)}
        return self.tasks(person).assign(**places)


def from_long(table, options):
    return Rankings.from_long(table, "id_task", "id_item", "n_rank", dyad_features=["n_price"], **options)


def from_choices(table, options):
    return Rankings.from_choices(table, "id_task", "id_item", "n_chosen", dyad_features=["n_price"], **options)


def from_pairs(table, options):
    return Rankings.from_pairs(table, "id_1", "id_0", "id_0", **options)


def from_best_worst(table, options):
    return Rankings.from_best_worst(table, [f"id_{place}" for place in (2, 0, 3, 1)], "id_0", "id_3", **options)


def from_orderings(table, options):
    return Rankings.from_orderings(table, **options)


def from_wide(table, options):
    return Rankings.from_wide(table, **options)


def build(study, constructor, item, person, disguise, export=lambda table: table):
    """Build rankings from a table, Series and tables of features, each disguised on its own."""
    is_long = constructor in (from_long, from_choices)
    table = study.long(item, person) if is_long else study.places(item, person)
    if constructor is from_wide:
        table = study.tasks(person).join(pd.DataFrame(1 + np.argsort(study.orders)).add_prefix("n_"))
    table = disguise(table, reindex=True)
    beside = disguise(table[["id_person", "n_count"]], reindex=False)
    table = table.drop(columns=beside.columns)
    if constructor is from_wide:
        table = table.set_axis(item, axis=1)
    exported = export(table)
    if exported is not table:  # Without an index, position is all there is.
        beside = beside.loc[table.index]
    values = {name: own if exported is table else own.to_numpy() for name, own in beside.items()}
    features = {
        "context_features": disguise(pd.DataFrame({"age": study.age}, person), reindex=False),
        "item_features": disguise(pd.DataFrame({"size": study.size}, item), reindex=False),
    }
    owners = {"context": values["id_person"], "groups": {"person": values["id_person"]}, "weight": values["n_count"]}
    return constructor(exported, owners | features)


def contents(data, item, person):
    """Return what the rankings say, under the ids' original numbers and in no order."""
    table = data.to_long()
    table["item"] = [item.index(own) for own in table["item"]]
    for name in ("context", "person"):
        table[name] = [person.index(own) for own in table[name]]
    rankings = table.drop(columns="ranking").astype(float).groupby(pd.factorize(table["ranking"])[0])
    return Counter(frozenset(map(tuple, rows.to_numpy())) for _, rows in rankings)


@st.composite
def variants(draw):
    """Draw the ids' names, and what is done to each table."""
    rng = np.random.default_rng(draw(st.integers(0, 999)))
    namings = [draw(st.sampled_from(list(NAMINGS))) for _ in range(2)]
    index, dtypes, library = (draw(st.sampled_from(list(choices))) for choices in (INDEXES, DTYPES, LIBRARIES))
    if "uuids" in namings or dtypes == "objects":
        library = "pandas"
    item = [NAMINGS[namings[0]](number) for number in rng.permutation(ITEMS).tolist()]
    person = [NAMINGS[namings[1]](number) for number in rng.permutation(PEOPLE).tolist()]

    def disguise(table, *, reindex):
        table = DTYPES[dtypes](table.iloc[rng.permutation(len(table))])
        return INDEXES[index](table) if reindex else table

    def export(table):
        has_names = all(isinstance(name, str) for name in table.columns)
        return table if library == "pandas" or not has_names else LIBRARIES[library](table.reset_index(drop=True))

    return item, person, disguise, export


def plainly(study, constructor):
    item, person = list(range(ITEMS)), list(range(PEOPLE))
    return build(study, constructor, item, person, lambda table, reindex: table), item, person


CONSTRUCTORS = [from_long, from_choices, from_pairs, from_best_worst, from_orderings, from_wide]


@pytest.mark.parametrize("constructor", CONSTRUCTORS)
@settings(max_examples=20)
@given(st.integers(0, 999), variants())
def test_the_rankings_are_the_same(constructor, seed, variant):
    study = Study(np.random.default_rng(seed))
    item, person, *changes = variant
    data = build(study, constructor, item, person, *changes)
    assert contents(data, item, person) == contents(*plainly(study, constructor))


@settings(max_examples=12)
@given(st.integers(0, 999), st.sampled_from(CONSTRUCTORS), variants())
def test_the_fit_is_the_same_and_is_saved(tmp_path_factory, seed, constructor, variant):
    study = Study(np.random.default_rng(seed))
    item, person, *changes = variant
    path = tmp_path_factory.mktemp("fits") / "fit.nc"

    def results(data, item, person):
        utility = bd.Items(scale=1) + bd.Bilinear(scale=1) + bd.Varying("person", scale=1)
        with warnings.catch_warnings(action="ignore", category=bd.DataWarning):  # An item may be unbeaten.
            bd.Model(data, utility).fit("map").save(path)
            fit = bd.load(path)
            return fit.top_k_probabilities(1, person, item).to_numpy(), fit.score(data)["log_likelihood"]

    found = results(build(study, constructor, item, person, *changes), item, person)
    for ours, expected in zip(found, results(*plainly(study, constructor)), strict=True):
        # The integral over the people is by Monte Carlo, whose noise follows their order.
        np.testing.assert_allclose(ours, expected, rtol=0.02, atol=0.02)
