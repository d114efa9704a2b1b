"""Hypothesis strategies for whole data sets."""

import numpy as np
import pandas as pd
from hypothesis import strategies as st

import bayesdyad as bd

AWKWARD_NAMES = [
    "NA",
    "None",
    "007",
    "1.0",
    "1",
    "=1+1",
    "'=x",
    "-",
    "@a",
    "a,b",
    'say "hi"',
    "a;b",
    "<b>",
    "é",
    "名",
    "#x",
    "rank",
    "a: b",
    "{c}",
]
names = st.lists(st.sampled_from([*AWKWARD_NAMES, "plain", "two words"]), min_size=2, max_size=6, unique=True)
numbers = st.floats(-1e12, 1e12) | st.sampled_from([1.234, 1e-300, 1000.0])


@st.composite
def rankings(draw):
    """Ragged rankings with ties, unordered groups, weights, groups, features and never-ranked items."""
    items, orderings = draw(names), []
    for _ in range(draw(st.integers(1, 4))):
        rest, ordering = draw(st.permutations(items))[: draw(st.integers(1, len(items)))], []
        while rest:
            size = draw(st.sampled_from([1, 1, 2, 3]))
            group, rest = rest[:size], rest[size:]
            ordering.append(group[0] if len(group) == 1 else draw(st.sampled_from([set, bd.Unordered]))(group))
        orderings.append(ordering)

    def column(values, count):
        return draw(st.lists(values, min_size=count, max_size=count))

    count, labels = len(orderings), st.sampled_from(["1", "2", "NA", "=x"])
    return bd.Rankings.from_orderings(
        orderings,
        unranked="omit",
        weight=np.array(column(st.sampled_from([1.0, 1.0, 0.0, 0.3, 68.0]), count)),
        groups={"site": column(st.sampled_from(["north", "+1"]), count)},
        context_features=pd.DataFrame({"x": column(numbers, count), "kind": pd.Categorical(column(labels, count))}),
        item_features=pd.DataFrame({"x": column(numbers, len(items))}, index=items),
    )


def assert_same(a, b):
    assert repr([[sorted(g) if isinstance(g, set) else g for g in o] for o in a.to_orderings()]) == repr(
        [[sorted(g) if isinstance(g, set) else g for g in o] for o in b.to_orderings()]
    )
    assert set(a.items) == set(b.items)
    assert a.weights.tolist() == b.weights.tolist()


def assert_same_with_features(a, b):
    assert_same(a, b)
    assert a.ids.tolist() == b.ids.tolist()
    for name in ("groups", "context_features", "item_features"):
        assert getattr(a, name).to_dict() == getattr(b, name).to_dict()
