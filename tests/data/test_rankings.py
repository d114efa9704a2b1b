import numpy as np
import pandas as pd
import pytest
from hypothesis import given

import bayesdyad as bd
from bayesdyad import Rankings
from tests import strategies


@given(strategies.rankings())
def test_a_long_frame_reads_back(data):
    features = {"context_features": data.context_features, "item_features": data.item_features}
    long = data.to_long()
    back = Rankings.from_long(long, weight="weight" if "weight" in long else None, groups="site", **features)
    strategies.assert_same_with_features(data, back)


@given(strategies.rankings())
def test_parts_concatenate_to_the_whole(data):
    strategies.assert_same_with_features(data, Rankings.concat([data[position] for position in range(len(data))]))


def test_indexing():
    data = Rankings.from_orderings({"x": ["a", "b"], "y": ["b", "a"], "z": [{"a", "b"}]}, weight=[1, 2, 3])
    assert data[-1].ids.tolist() == ["z"]
    assert data[data.weights < 3].to_orderings() == [["a", "b"], ["b", "a"]]
    assert data[:1].tie_sizes == (2,)
    assert data[[1, 1]].weights.tolist() == [2, 2]
    assert data.select(ids=["y"]).contexts.tolist() == ["y"]
    for key in (3, "x", [True]):
        with pytest.raises(IndexError):
            data[key]


def test_selecting_items_keeps_the_groups():
    data = Rankings.from_orderings([["a", {"b", "c", "d"}, "e"], ["b"]], unranked="omit").select(items=list("acd"))
    assert (data.to_orderings(), data.tie_sizes) == ([["a", {"c", "d"}]], (2,))


def test_a_split_by_group_shares_no_group():
    data = Rankings.from_orderings([["a", "b"]] * 40, groups={"who": np.arange(40) // 4})
    train, test = data.split(0.3, by="who", random_seed=1)
    assert (len(train), len(test)) == (28, 12)
    assert not set(train.groups["who"]) & set(test.groups["who"])
    assert data.split(0.3, by="who", random_seed=1)[1].ids.equals(test.ids)


def test_concatenation_keeps_numbered_contexts_apart_and_checks_named_ones():
    def part(age, **options):
        features = pd.DataFrame({"age": [age]}, index=options.get("context"))
        return Rankings.from_orderings([["a", "b"]], context_features=features, **options)

    assert Rankings.concat([part(20), part(30)]).to_long()["age"].tolist() == [20, 20, 30, 30]
    with pytest.raises(bd.DataError, match="disagree on feature 'age' of context 'ann'"):
        Rankings.concat([part(20, context=["ann"]), part(30, context=["ann"])])


def test_wide_frames():
    wide = pd.DataFrame({"a": [1, np.nan], "b": [1, 1], "c": [3, np.nan]})
    pd.testing.assert_frame_equal(Rankings.from_wide(wide, unranked="below").to_wide(), wide, check_dtype=False)
    with pytest.raises(bd.DataError, match="to_long"):
        Rankings.from_orderings([["a", bd.Unordered("bc"), "d"]]).to_wide()


def test_names_stay_text_in_html():
    data = Rankings.from_orderings([["<script>alert(1)</script>", "b"]])
    for page in (data._repr_html_(), data.describe()._repr_html_()):
        assert "<script>" not in page
        assert "&lt;script&gt;" in page


def test_describe():
    features = pd.DataFrame({"one": 1.0, "x": [1, 2, 4, 8, 3, 5.0], "y": [0, 1, 0, 1, 1, 1]}).eval("z = 2 * x - 1")
    orderings = [["a", bd.Unordered("bc"), "d"], ["c", "b"], [{"e", "f"}], ["a"], ["d", "a"], ["b", "c"]]
    found = Rankings.from_orderings(
        orderings, unranked="omit", items=list("abcdefg"), weight=[2, 1, 1, 1, 0, 1], context_features=features
    ).describe()
    assert found.sizes.to_dict() == {1: 1, 2: 4, 4: 1}
    assert found.ties.to_dict() == {2: 1}
    assert found.coverage.tolist() == [2, 4, 4, 2, 1, 1, 0]
    assert [part.tolist() for part in found.components] == [list("abcd"), list("ef")]
    assert [part.tolist() for part in found.strong_components] == [list("bc"), list("ef"), ["a"], ["d"]]
    assert [items.tolist() for items in (found.unbeaten, found.winless, found.never_ranked)] == [["a"], ["d"], ["g"]]
    assert found.uninformative.tolist() == [3, 4]
    assert (found.constant_features, found.collinear_features) == ({"context": ["one"]}, {"context": ["x", "z"]})
    assert "unbeaten" in repr(found)
