"""A table with one plausible reading gets it. One with two is refused, and the options that the error names work."""

import gzip
import json
import re

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest

import bayesdyad as bd


def format_orderings(data):
    """Return the rankings as text, with = inside a tie and ? inside an unordered group."""

    def format_group(group):
        if not isinstance(group, set | frozenset):
            return str(group)
        return ("?" if isinstance(group, bd.Unordered) else "=").join(sorted(group))

    return " ".join(">".join(map(format_group, ordering)) for ordering in data.to_orderings())


BELOW = {"unranked": "below"}
SCORES = {"layout": "scores"}
SCORED = "ann,x,4\nann,y,6\n{}bob,x,8\nbob,y,3\n{}"
# The file, the options, and the expected rankings.
UNAMBIGUOUS = {
    "ranks from 0": ("id,x,y,z\n1,0,1,2\n2,2,0,1\n", {}, "x>y>z y>z>x"),
    "float spelling of an item": ("winner,loser\n7,8.0\n8,7.0\n", {}, "7>8 8>7"),
    "float spelling of a winner": ("left,right,winner\n7,8,8.0\n7.0,8,7\n", {}, "8>7 7>8"),
    "float spelling of a respondent": ("respondent,item,rank\n1,x,1\n1.0,y,2\n", {}, "x>y"),
    "float spelling of a choice": ("id,choice,price1,price2\n1,2,10,20\n2,2.0,11,21\n", {}, "2.0>1 2.0>1"),
    "unicode forms": ("winner,loser\ncafe\u0301,tea\ntea,café\n", {}, "café>tea tea>café"),
    "NA padding": ("1st,2nd,3rd\nx,y,z\nz,x,NA\n", BELOW, "x>y>z z>x>y"),
    "zero padding of names": ("1st,2nd,3rd\nx,y,z\nz,x,0\n", {"unranked": "omit"}, "x>y>z z>x"),
    "NA before an item": ("1st,2nd\nNA,ZA\nZA,NA\n", {}, "NA>ZA ZA>NA"),
    "NA in a set and an answer": ("item1,item2,item3,best,worst\nx,y,z,z,NA\nx,y,NA,y,x\n", {}, "z>x?y y>x"),
    "bracketed ballot marks": ("1st,2nd,3rd\nx,y,(undervote)\ny,x,[OVERVOTE]\n", {}, "x>y y>x"),
    "column ids": ("Mayor Choice 1 (4),Mayor Choice 2 (9)\nx,y\ny,x\n", {"layout": "ballots"}, "x>y y>x"),
    "non-starter, long": ("race,item,position\n1,x,DNS\n1,y,1\n1,z,2\n2,x,1\n2,y,2\n", BELOW, "y>z x>y"),
    "non-starter, wide": ("race,x,y,z\n1,DNS,1,2\n2,DNF,2,1\n", BELOW, "y>z z>y>x"),
    "non-starter, ranked last": ("race,item,position\n1,x,DNS\n1,y,1\n", BELOW | {"na_values": "DNS"}, "y>x"),
    "availability in words": (
        "task,item,chosen,available\n1,x,1,In stock\n1,y,0,Sold out\n1,z,0,in stock\n",
        {},
        "x>z",
    ),
    "alternative without attributes": ("choice,price1,price2,price3\n1,10,20,NA\n3,15,25,35\n", {}, "1>2 3>1?2"),
    "empty column": ("id,x,y,spare\n1,1,2,\n2,2,1,\n", {}, "x>y y>x"),
    "empty comments beside top-k": ("id,x,y,z,notes\n1,1,,,\n2,2,1,3,\n", BELOW, "x>y?z y>x>z"),
    "total row": ("ordering,count\nx>y,3\ny>x,4\nTOTAL:,7\n", {}, "x>y y>x"),
    "total row first": ("ordering,count\nGrand total,7\nx>y,3\ny>x,4\n", {}, "x>y y>x"),
    "sum and mean rows": ("judge,x,y\nann,4,6\nbob,8,3\nSum,12,9\nAverage,6,4.5\n", SCORES, "y>x x>y"),
    "total and mean columns": ("judge,x,y,Total,Mean\nann,4,6,10,5\nbob,8,3,11,5.5\n", SCORES, "y>x x>y"),
    "subtotals": (
        "judge,item,score\n" + SCORED.format("ann Total,,10\n", "bob Total,,11\nGrand Total,,21\n"),
        {},
        "y>x x>y",
    ),
    "melted totals": ("judge,item,score\n" + SCORED.format("", "ann,Total,10\nbob,Total,11\n"), {}, "y>x x>y"),
    "a brand called Total": ("winner,loser\nShell,Total\nTotal,Shell\n", {}, "Shell>Total Total>Shell"),
    "a ranked column called Total": ("id,Shell,BP,Total\n1,2,3,1\n", {}, "Total>Shell>BP"),
    "a level called Average": (
        "task,item,chosen,q\n1,x,1,Average\n1,y,0,Poor\n2,x,0,Good\n2,y,1,Average\n",
        {},
        "x>y y>x",
    ),
    "qualified ties": ("left,right,winner\nx,y,Tie (both good)\nx,y,right\n", {}, "x=y y>x"),
    "repeated score header": ("a,PTS,b,PTS\nx,1,y,2\n", {"left": "a", "right": "b", "scores": ["PTS", "PTS"]}, "y>x"),
    "NA for a score line": ("home,away,score\nx,y,NA\nx,y,NA\nx,y,0-1\n", {}, "y>x"),
    "product ids": ("sku_id1,sku_id2,choice\n41,18,2\n52,41,1\n", {}, "18>41 52>41"),
    "chosen column by its values": ("pick,cost_bus,cost_car\ncar,2.5,7\nbus,3.5,9\n", {}, "car>bus bus>car"),
    "no item column": ("task,chosen,price\n1,0,9\n1,1,7\n", {"dyad_features": ["price"]}, "2>1"),
    "void rows": ("ballot,status,1st,2nd\n1,ok,x,y\n2,Spoiled,y,x\n", {}, "x>y"),
    "spam by its status bit": ("ResponseId,StartDate,Status,x,y\nR_1,a,0,1,2\nR_2,a,40,2,1\n", {}, "x>y"),
    "exclude= without a match": ("status,x,y\ncomplete,1,2\n", {"exclude": {"status": "incomplete"}}, "x>y"),
    "binary LETOR labels": ("-1 qid:1 1:1 # docid = x\n1 qid:1 1:2 # docid = y\n", {}, "y>x"),
    "one item after a blank row": ("x,y,z\ny,z,x\nz,y,x\n\nz\n", BELOW, "x>y>z y>z>x z>y>x z>x?y"),
    "Cyrillic code page": ("winner,loser\nМинск,Рига\nРига,Таллин\n".encode("cp1251"), {}, "Минск>Рига Рига>Таллин"),
    "Polish code page": (
        "winner,loser\nŁódź,Kraków\nGdańsk,Poznań\n".encode("cp1250"),
        {},
        "Łódź>Kraków Gdańsk>Poznań",
    ),
    "Western code page": ("winner,loser\nMüller,Björn\nJosé,Peña\n".encode("cp1252"), {}, "Müller>Björn José>Peña"),
    "wrapped BLT": ('3 1\n2 1\n3 2 0 1 3 2 1 0\n0\n"x"\n"y"\n"z"\n"t"\n', {}, "x>z>y z>y>x"),
    "BLT with commas": ("3,1,,,\n2,1,3,2,0\n1,3,0,,\n0,,,,\nx,,,,\ny,,,,\nz,,,,\nt,,,,\n", {}, "x>z>y z>x?y"),
    "Scottish CSV": ('2,1,\n5,2,1,\n"Candidate 1","x","Red",\n"Candidate 2","y","Blue",\n"Ward",\n', {}, "y>x"),
    "JSON mapping of scores": ('[{"judge": "ann", "scores": {"x": 1, "y": 2}}]', {}, "y>x"),
    "JSON scores with layout=": ('[{"scores": {"x": 1, "y": 2}}]', SCORES, "y>x"),
    "JSON metadata of a pair": ('[{"left": "x", "right": "y", "winner": "x", "scores": {"p": 1, "q": 2}}]', {}, "x>y"),
    "JSON metadata of named sides": (
        '[{"a": "x", "b": "y", "scores": {"p": 1, "q": 2}}]',
        {"winner": "a", "loser": "b"},
        "x>y",
    ),
    "total below long ranks": ("ranking,item,rank,count\n1,x,1,3\n1,y,2,3\n,Total,,6\n", {}, "x>y"),
    "JSON keyed records": ('{"q1": {"ranks": {"x": 1, "y": 2}}, "q2": {"ranks": {"x": 2, "y": 1}}}', {}, "x>y y>x"),
    "JSON list of scored records": (
        '{"prompt": "p", "answers": [{"model": "x", "score": 1}, {"model": "y", "score": 3}]}\n' * 2,
        {},
        "y>x y>x",
    ),
}


@pytest.mark.filterwarnings("ignore:Left out")
@pytest.mark.parametrize("name", UNAMBIGUOUS)
def test_one_plausible_reading_is_used(read, name):
    content, options, expected = UNAMBIGUOUS[name]
    assert format_orderings(read(content, **options)) == expected


# The file, the options, and for each reading the further options and the expected rankings.
AMBIGUOUS = {
    "rank 0": (
        "id,w,x,y,z\n1,0,0,1,2\n",
        BELOW,
        [({"na_values": [0]}, "y>z>w?x"), ({"na_values": []}, "w=x>y>z")],
    ),
    "one rank 0 with unranked=": ("id,x,y,z\n1,1,2,0\n", BELOW, [({"na_values": [0]}, "x>y>z")]),
    "item case": ("winner,loser\nTea,tea\n", {}, [({"items": ["Tea", "tea"]}, "Tea>tea")]),
    "respondent case": (
        "user,item,rank\naB,x,1\naB,y,2\nAb,y,1\nAb,x,2\n",
        {},
        [({"categories": ["user"]}, "x>y y>x")],
    ),
    "trailing 0": (
        "1st,2nd,3rd\n1,2,3\n3,1,0\n",
        {"unranked": "omit"},
        [({"na_values": ["0"]}, "1>2>3 3>1"), ({"items": list("0123")}, "1>2>3 3>1>0")],
    ),
    "write-in": (
        "1st,2nd\nx,WRITE_IN\ny,x\n",
        {"unranked": "omit"},
        [({"write_ins": "skip"}, "x y>x"), ({"write_ins": "keep"}, "x>WRITE_IN y>x")],
    ),
    "truncated long ballots": (
        "voter,item,rank\n1,x,1\n1,y,2\n2,z,1\n2,x,2\n",
        {},
        [(BELOW, "x>y>z z>x>y"), ({"unranked": "omit"}, "x>y z>x")],
    ),
    "long top-k": ("judge,item,rank\n1,x,1\n1,y,2\n2,z,1\n", BELOW, [({"layout": "ballots"}, "x>y>z z>x?y")]),
    "two rank columns": (
        "judge,item,rank,jury_rank\n1,x,1,2\n1,y,2,1\n",
        {},
        [({"rank": "jury_rank"}, "y>x"), ({"rank": "rank"}, "x>y")],
    ),
    "unknown availability": (
        "task,item,chosen,available\n1,x,1,today\n1,y,0,never\n1,z,0,today\n",
        {},
        [({"exclude": {"available": "never"}, "available": None}, "x>z")],
    ),
    "reversed availability": ("task,item,chosen,av\n1,x,1,0\n1,y,0,0\n", {}, [({"available": None}, "x>y")]),
    "level score": (
        "winner,loser,winner_score,loser_score\nx,y,2,2\n",
        {},
        [({"winner": None}, "x>y"), ({"scores": ["winner_score", "loser_score"]}, "x=y")],
    ),
    "unfinished": (
        "status,x,y\ndone,1,2\nPartial,2,1\n",
        {},
        [({"exclude": {"status": ["Partial"]}}, "x>y"), ({"exclude": {"status": []}}, "x>y y>x")],
    ),
    "only previews": ("status,x,y\nSurvey Preview,1,2\n", {}, [({"exclude": {"status": []}}, "x>y")]),
    "misspelt exclude=": (
        "site,x,y\nnorth,1,2\nsouth,2,1\n",
        {"exclude": {"site": "soutth"}},
        [({"exclude": {"site": "south"}}, "x>y")],
    ),
    "undescribed answer": (
        "choice,price1,price2\n1,10,20\n-99,11,21\n",
        {},
        [
            ({"exclude": {"choice": ["-99"]}}, "1>2"),
            ({"none": "-99"}, "1>-99?2 -99>1?2"),
            ({"items": ["1", "2", "-99"]}, "1>-99?2 -99>1?2"),
        ],
    ),
    "level codes": (
        "choice,size1,size2\n1,1,2\n2,3,2\n",
        {"chosen": "choice"},
        [({"categories": ["size"]}, "1>2 2>1"), ({"dyad_features": ["size"]}, "1>2 2>1")],
    ),
    "empty column in top-k": (
        "id,x,y,z\n1,1,,\n2,2,1,\n",
        BELOW,
        [({"items": ["x", "y", "z"]}, "x>y?z y>x>z"), ({"items": ["x", "y"]}, "x>y y>x")],
    ),
    "item coded 99": ("id,x,y,z\n1,1,2,99\n2,2,1,99\n3,1,2,3\n", BELOW, [({"na_values": [99]}, "x>y>z y>x>z x>y>z")]),
    "joined letters": (
        "ordering\nA>B\nAB>O\nO>A\n",
        {"unranked": "omit"},
        [({"items": ["A", "B", "AB", "O"]}, "A>B AB>O O>A"), ({"items": ["A", "B", "O"]}, "A>B A=B>O O>A")],
    ),
    "names or positions": (
        "item1,item2,item3,best,worst\n2,3,1,1,2\n",
        {},
        [({"answers": "names"}, "1>3>2"), ({"answers": "positions"}, "2>1>3")],
    ),
    "thousands": (
        "judge\titem\tscore\n1\tx\t2.500\n1\ty\t800\n",
        {},
        [({"decimal": ","}, "x>y"), ({"decimal": "."}, "y>x")],
    ),
    "title or item": (
        "z\nx>y\ny>x\n",
        {"unranked": "omit"},
        [({"header": False}, "z x>y y>x"), ({"header": 1}, "x>y y>x")],
    ),
    "negative grades": (
        "-1 qid:1 # docid = x\n2 qid:1 # docid = y\n-2 qid:1 # docid = z\n",
        {},
        [({"na_values": [-1]}, "y>z"), ({"na_values": []}, "y>x>z")],
    ),
    "wrong total row": (
        "judge,x,y\nann,4,6\nbob,8,3\nTotal,20,1\n",
        SCORES,
        [({"exclude": {"judge": ["Total"]}}, "y>x x>y"), ({"exclude": {"judge": []}}, "y>x x>y x>y")],
    ),
    "wrong total column": (
        "judge,x,y,Total\nann,4,6,5\n",
        SCORES,
        [({"items": ["x", "y"]}, "y>x"), ({"items": ["x", "y", "Total"]}, "y>Total>x")],
    ),
    "whole survey weights": (
        "respondent,x,y,weight\n1,1,2,1500\n2,2,1,500\n",
        {},
        [({"weight_type": "sampling"}, "x>y y>x"), ({"weight_type": "frequency"}, "x>y y>x")],
    ),
    "task column": (
        "id,q,alt,choice\n1,1,x,1\n1,1,y,0\n1,2,x,0\n1,2,y,1\n",
        {},
        [({"ranking": ["id", "q"]}, "x>y y>x")],
    ),
    "possible item column": (
        "task,chosen,price,a,b\n1,0,9,1,5\n1,1,7,2,6\n",
        {"dyad_features": ["price"]},
        [({"item": None}, "2>1"), ({"item": "b"}, "6>5")],
    ),
    "JSON orientation": (
        '{"ann": {"x": 1, "y": 2}, "bob": {"x": 4, "y": 3}}',
        {},
        [({"item": "inner key", "rank": "value"}, "x>y y>x")],
    ),
}


@pytest.mark.filterwarnings("ignore:For a blank feature")
@pytest.mark.parametrize("name", AMBIGUOUS)
def test_two_readings_are_refused_with_options_that_work(read, name):
    content, options, readings = AMBIGUOUS[name]
    with pytest.raises(bd.DataError) as caught:
        read(content, **options)
    for further_options, expected in readings:
        assert further_options.keys() <= caught.value.parameters.keys()
        assert format_orderings(read(content, **options | further_options)) == expected


@pytest.mark.parametrize(
    ("header", "values", "options", "expected"),
    [
        ("weight", (1500.5, 500.5), {}, [1500.5 / 1000.5, 500.5 / 1000.5]),
        ("weight", (1500, 500), {"weight_type": "sampling"}, [1.5, 0.5]),
        ("weight", (0.3, 1), {}, [0.3, 1]),
        ("count", (10.5, 20), {}, [10.5, 20]),
        ("count", ('"1,200"', 20), {}, [1200, 20]),
    ],
)
def test_only_survey_weights_are_rescaled(read, header, values, options, expected):
    content = "respondent,x,y,{}\n1,1,2,{}\n2,2,1,{}\n".format(header, *values)
    np.testing.assert_allclose(read(content, **options).weights, expected)


@pytest.mark.parametrize("row", ["NaN,y,2", "1,#REF!,2"])
def test_a_missing_id_is_not_a_ranking_or_an_item(read, row):
    with pytest.raises(bd.DataError, match=r"NaN|#REF!"):
        read(f"judge,item,rank\n1,x,1\n{row}\n")


def test_win_counts_become_weights(read):
    data = read("team_a,team_b,wins_a,wins_b,draws\nx,y,7,2,1\n")
    assert (format_orderings(data), data.weights.tolist()) == ("x>y y>x x=y", [7, 2, 1])


def test_neutral_column_is_used_unless_disabled(read):
    content = "home,away,winner,neutral\nx,y,x,no\nx,y,x,yes\n"
    assert read(content, advantage=True).dyad_features["advantage"].tolist() == [1, 0, 0, 0]
    assert read(content, advantage=True, neutral=None).dyad_features["advantage"].tolist() == [1, 0, 1, 0]


@pytest.mark.parametrize("sides", [{}, {"left": "model_b", "right": "model_a"}])
def test_dyad_features_of_pairs_are_found_by_their_side(read, sides):
    data = read("model_a,model_b,winner,length_a,length_b\nx,y,y,10,20\n", dyad_features=["length"], **sides)
    assert data.to_long().set_index("item")["length"].to_dict() == {"x": 10, "y": 20}


def make_qualtrics_export(columns):
    """Return the text of an export, from each tag's label and cells."""
    columns = {"ResponseId": ("Response ID", "R_1", "R_2")} | columns
    return pd.DataFrame(columns).to_csv(index=False)


def make_matrix_task(tag, *rows):
    cells = zip("wxyz", *rows, strict=True)
    return {f"{tag}_{n}": (f"Pick - {item}", *marks) for n, (item, *marks) in enumerate(cells, start=1)}


def test_qualtrics_maxdiff_matrix(read):
    tasks = make_matrix_task("Q1", ["2", "", "1", ""], ["", "1", "", "2"]) | make_matrix_task(
        "Q2", ["", "1", "2", ""], [""] * 4
    )
    content = make_qualtrics_export(tasks | {"Q1_DO": ("Order", "3|1|2", "z|x|w"), "Q2_DO": ("Order", "2|3|4", "")})
    with pytest.raises(bd.DataError, match='best="2"'):
        read(content)
    data = read(content, best="2")
    assert format_orderings(data) == "w>x>y y>z>x z>w>x"
    assert data.groups["ResponseId"].tolist() == ["R_1", "R_1", "R_2"]
    with pytest.raises(bd.DataError, match="viewing order"):
        read(make_qualtrics_export(tasks), best="2")


def test_qualtrics_maxdiff_project(read):
    marks = [("Most", ""), ("", "Least"), ("Least", "Most")]
    columns = {f"C1_{n}": (f"Pick - {n}", *cells) for n, cells in enumerate(marks, start=1)}
    items = [("w", "z"), ("x", "w"), ("y", "x")]
    columns |= {f"1.{n}_MAXDIFF": (f"1.{n}_MAXDIFF", *names) for n, names in enumerate(items, start=1)}
    assert format_orderings(read(make_qualtrics_export(columns))) == "w>x>y x>z>w"


def test_parquet_integers_beside_a_null_keep_their_digits(tmp_path):
    ids = [2**60 + 1, 2**60 + 2]
    pa.parquet.write_table(pa.table({"1st": ids, "2nd": [ids[1], None]}), tmp_path / "a.parquet")
    assert bd.read(tmp_path / "a.parquet", **BELOW).items.tolist() == list(map(str, ids))


def test_nested_scores_read_alike_from_json_and_parquet(read, tmp_path):
    records = [{"id": 5, "answers": [{"model": "x", "score": 1.0}, {"model": "y", "score": 3.0}]}]
    pa.parquet.write_table(pa.Table.from_pylist(records), tmp_path / "a.parquet")
    for data in (bd.read(tmp_path / "a.parquet"), read(json.dumps(records))):
        assert (data.ids.tolist(), format_orderings(data)) == ([5], "y>x")


def test_excel_formula_without_a_value_is_refused(tmp_path):
    workbook = openpyxl.Workbook()
    for row in (["x", "y"], [1, "=A2+1"]):
        workbook.active.append(row)
    workbook.save(tmp_path / "a.xlsx")
    with pytest.raises(bd.DataError, match="formula in row 2, column 2"):
        bd.read(tmp_path / "a.xlsx", **BELOW)


@pytest.mark.parametrize(
    ("name", "start"),
    [
        ("a.csv.zst", b"\x28\xb5"),
        ("a.csv.GZ", b"\x1f\x8b"),
        ("a.csv.zip", b"PK"),
        ("a.tsv", b"ranking\t"),
        ("a.soc.xz", b"\xfd7z"),
    ],
)
def test_the_suffix_selects_the_written_format(tmp_path, name, start):
    data = bd.Rankings.from_orderings([["x", "y", "Total"]])
    (data.to_preflib if ".soc" in name else data.to_csv)(tmp_path / name)
    assert (tmp_path / name).read_bytes().startswith(start)
    assert format_orderings(bd.read(tmp_path / name)) == "x>y>Total"


def test_writing_refuses_other_formats_and_stores_no_temporary_name(tmp_path):
    data = bd.Rankings.from_orderings([["x", "y"]])
    for name in ("a.xlsx", "a.parquet", "a.json.gz"):
        with pytest.raises(bd.DataError, match=re.escape(name)):
            data.to_csv(tmp_path / name)
    data.to_csv(tmp_path / "a.csv.gz")
    content = (tmp_path / "a.csv.gz").read_bytes()
    assert b"a.csv" not in content
    assert gzip.decompress(content).startswith(b"ranking,")
