import csv
import re
import warnings
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bayesdyad as bd
from tests import strategies


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("files")


@given(strategies.rankings(), st.sampled_from(["data.csv", "data.csv.gz"]))
def test_long_csv(folder, data, name):
    data.to_csv(folder / name)
    strategies.assert_same_with_features(data, bd.read(folder / name))


def test_long_csv_with_varying_contexts_and_dyad_features(folder):
    varying = bd.datasets.simulate(9, 4, n_context_features=1, context_varies=True, random_seed=0).data
    for data in (varying, bd.datasets.load_travel_mode()):
        data.to_csv(folder / "data.csv")
        assert bd.read(folder / "data.csv").to_long().astype(str).equals(data.to_long().astype(str))


def voters_by_order(data):
    """PrefLib lists each order once."""
    voters = Counter()
    for ordering, weight in zip(data.to_orderings(), data.weights, strict=True):
        voters[repr([sorted(group) if isinstance(group, set) else group for group in ordering])] += weight
    return voters


@given(strategies.names, st.sampled_from(["below", "omit"]), st.data())
def test_preflib(folder, items, unranked, data):
    orderings = [data.draw(st.permutations(items))[: data.draw(st.integers(1, len(items)))] for _ in range(3)]
    orderings[0] = [set(orderings[0][:2]), *orderings[0][2:]]
    written = bd.Rankings.from_orderings(orderings, items=items, unranked=unranked, weight=[10**12, 1, 0])
    written.to_preflib(folder / "data.toi")
    back = bd.read(folder / "data.toi")
    assert voters_by_order(back) == voters_by_order(written)
    assert set(back.items) == set(written.items)


def test_no_cell_is_a_live_formula(folder):
    bd.Rankings.from_orderings(
        {"=A1": strategies.AWKWARD_NAMES}, items=strategies.AWKWARD_NAMES, groups={"=g": ["@x"]}
    ).to_csv(folder / "data.csv")
    with open(folder / "data.csv", encoding="utf-8") as file:
        assert not [cell for row in csv.reader(file) for cell in row if cell.startswith(tuple("=+-@"))]


def test_a_refused_write_leaves_the_old_file(folder):
    (folder / "old.soc").write_text("precious")
    for orderings, weight in (([[{"a", "b"}]], 1), ([["a", "b"]], 0.5), ([["a\nb", "c"]], 1)):
        with pytest.raises(bd.DataError):
            bd.Rankings.from_orderings(orderings, weight=[weight]).to_preflib(folder / "old.soc")
    assert (folder / "old.soc").read_text() == "precious"


SOUND = {
    "long.csv": "ranking,item,rank,weight\n1,a,1,2\n1,b,2,2\n1,c,3,2\n2,b,1,1\n2,a,2,1\n2,c,2,1\n3,c,1,1\n3,a,2,1\n",
    "wide.csv": "id;a;b;c\n1;1;2;3\n2;3;1;2\n3;2;1;3\n4;1;3;2\n",
    "cells.csv": "voter,ordering\n1,b>a=c\n2,a>b>c\n3,c>b>a\n",
    "maxdiff.csv": "item1,item2,item3,best,worst\np,q,r,p,r\nq,r,s,s,q\np,r,s,r,p\n",
    "log.jsonl": '{"left": "a", "right": "b", "winner": "tie"}\n' * 3,
    "log.json": '[{"left": "a", "right": "b", "winner": "a"},\n{"left": "a", "right": "b", "winner": "b"}]',
    "votes.toc": "# NUMBER ALTERNATIVES: 3\n# NUMBER VOTERS: 12\n10: 1,{2,3}\n2: 3,2,1\n",
    "old.soc": "2\n1,a\n2,b\n5,5,2\n3,2,1\n2,1,2\n",
    "letor.txt": "2 qid:7 1:0.3 2:1.5 # x\n0 qid:7 1:0.1\n1 qid:8 2:1\n0 qid:8 1:4\n",
    "dyads.dr": "x1:y3,x1:y2\nx2:y1,x1:y2\n",
}
junk = st.binary(max_size=3) | st.sampled_from(
    [b'"', b",", b";", b"\n", b"{", b"}", b"[", b":", b"-1", b"1e999", b"9" * 30, b">", b" "]
)


@pytest.mark.parametrize("name", SOUND)
@settings(max_examples=120)
@given(start=st.floats(0, 1), length=st.integers(0, 6), insertion=junk)
def test_a_damaged_file_raises_only_our_error_with_its_line(folder, name, start, length, insertion):
    content = SOUND[name].encode()
    start = int(start * len(content))
    (folder / name).write_bytes(content[:start] + insertion + content[start + length :])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", bd.DataWarning)
        try:
            message = None if len(bd.read(folder / name)) else "no rankings"
        except bd.BayesDyadError as error:
            message = str(error)
    # Damage to the header leaves the layout in doubt, which is not a fault of one line.
    assert message is None or re.search(r"\b([Ll]ine|[Rr]ow) \d+|header|\w+=", message), message
