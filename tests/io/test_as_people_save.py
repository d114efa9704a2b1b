import gzip

import numpy as np
import pytest

import bayesdyad as bd
from tests import strategies

CLEAN = "ranking,item,rank,price\n1,café,1,1.5\n1,thé vert,2,1234.25\n2,thé vert,1,0.125\n2,café,2,3\n"
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
VARIANTS = {
    "semicolons": EUROPEAN,
    "thousands": EUROPEAN.replace("1234", "1.234"),
    "spaced thousands": EUROPEAN.replace("1234", "1\u00a0234"),
    "quoted thousands": CLEAN.replace("1234.25", '"1,234.25"'),
    "sep line": "sep=;\n" + EUROPEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "utf-16 without mark": CLEAN.encode("utf-16-le"),
    "windows": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "old mac": CLEAN.replace("\n", "\r"),
    "title": "Taste test, wave 2\nExported by the lab,,,\n\n" + CLEAN,
    "empty rows": CLEAN.replace("\n2,thé", "\n\n,,,\n2,thé") + ",,,\n\n",
    "empty columns": CLEAN.replace("\n", ",,\n"),
    "spaces": CLEAN.replace(",", " , ").replace("\n", "\u00a0\n"),
    "quotes and spaces": CLEAN.replace("café", ' "café" '),
    "case": CLEAN.replace("ranking,item,rank,", "Ranking,ITEM, Rank,"),
    "ordinals": CLEAN.replace("é,1,", "é,1st,").replace("t,2,", "t,2nd,"),
    "repeated header": CLEAN.replace("\n2,thé", "\nranking,item,rank,price\n2,thé"),
    "gzip under a plain name": gzip.compress(CLEAN.encode(), mtime=0),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_same_as_the_clean_file(read, name):
    data, clean = read(VARIANTS[name], dyad_features=["price"]), read(CLEAN, dyad_features=["price"])
    strategies.assert_same_with_features(data, clean)
    assert data.dyad_features["price"].tolist() == [1.5, 1234.25, 0.125, 3]


@pytest.mark.parametrize("oddity", ["", '7,"two\nlines",1\n7,z,2\n', "\n"])
def test_large_files_read_alike_and_keep_their_line_numbers(read, oddity):
    rows = "".join(f"r{number},a,{1 + number % 2}\nr{number},b,{2 - number % 2}\n" for number in range(20_000))
    content = "A title\n\nranking,item,rank\n" + rows + oddity
    assert np.array_equal(read(content).to_wide()["a"][:20_000], 1 + np.arange(20_000) % 2)
    with pytest.raises(bd.DataError, match=f"'oops' in line {content.count(chr(10)) + 1}"):
        read(content + "last,a,oops\n")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("1.5", "1,5"), "Line 2 has more cells"),
        (CLEAN.replace("2,café", '2,"café'), "Line 5 has a quote"),
        (CLEAN.replace("0.125", "0.l25"), "'0.l25' in line 4"),
        (CLEAN.replace("0.125", "inf"), "'price' holds 'inf' in line 4"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-12], "cut short"),
        ("", "empty"),
        ("ranking,item,rank,price\n", "empty"),
    ],
)
def test_damage_is_named(read, content, message):
    with pytest.raises(bd.DataError, match=message):
        read(content, dyad_features=["price"])


def test_invalid_bytes_of_a_given_encoding_are_refused(read):
    with pytest.raises(bd.DataError, match="Line 5 is not valid utf-8"):
        read(CLEAN.encode()[:-5] + b"\xff\n", encoding="utf-8")


def test_a_missing_file(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"nowhere\.csv") as caught:
        bd.read(tmp_path / "nowhere.csv")
    assert isinstance(caught.value, bd.DataError)


def test_limits(read, monkeypatch):
    with pytest.raises(bd.LimitError, match="1,000,000,000 alternatives"):
        read("# NUMBER ALTERNATIVES: 1000000000\n1: 1,2\n", "huge.soi")
    with pytest.raises(bd.LimitError, match="expands"):
        read(gzip.compress(b"0" * 2**24) * 1000, "bomb.csv.gz")
    monkeypatch.setattr(bd.limits, "FILE_BYTES", 10)
    with pytest.raises(bd.LimitError, match="limit"):
        read(CLEAN)
