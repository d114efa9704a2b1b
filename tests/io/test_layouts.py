import json

import pandas as pd
import pytest

import bayesdyad as bd
from bayesdyad import Unordered

TWO = [["b", "a", "c"], ["c", "b", "a"]]
QUALTRICS = """StartDate,ResponseId,Q3_1,Q3_4,Q3_5,Q3_5_TEXT,Q3_DO_1,Q3_DO_4,Q3_DO_5,Q7_1,Q7_2,Q9
Start Date,Response ID,"Rank these - best
first - b","Rank these - best
first - a","Rank these - best
first - c - other",Text,Order - b,Order - a,Order - c,How much - x,How much - y,Age
"{""ImportId"":""startDate""}","{""ImportId"":""_recordId""}",1,2,3,4,5,6,7,8,9,0
2026-01-01,R_1,1,2,3,hello,3,2,1,5,5,31
2026-01-02,R_2,-99,,1,,1,2,3,4,4,45
"""


@pytest.mark.parametrize(
    "content",
    [
        "ranking,item,rank\n1,a,2\n1,b,1\n1,c,3\n2,c,1\n2,b,2\n2,a,3\n",
        "Judge,Salad,Position\n1,a,2\n1,b,1\n1,c,3\n2,c,1\n2,b,2\n2,a,3\n",
        "ranking,item,score\n1,a,.5\n1,b,7\n1,c,-1\n2,c,9\n2,b,2\n2,a,0\n",
        "respondent,a,b,c\n1,2,1,3\n2,3,2,1\n",
        "a,b,c\n2,1,3\n3,2,1\n",
        ",a,b,c\n0,2,1,3\n1,3,2,1\n",
        "name,comment,a,b,c\nann,fine,2nd,1st,3rd\nbob,,third,Second,1\n",
        "id,2nd,1st,3rd\n1,a,b,c\n2,b,c,a\n",
        "rank1,rank2,rank3\nb,a,c\nc,b,a\n",
        "b,a,c\nc,b,a\n",
        "voter,ordering\n1,b>a>c\n2,c > b > a\n",
        "voter,ranking\n1,b a c\n2,c b a\n",
        'id,order\n1,"b;a;c;"\n2,"c;b;a;"\n',
        "b>a>c\nc>b>a\n",
        "b a c\nc b a\n",
        "Favourite letters\nb>a>c\nc>b>a\n",
        "id,1st choice (favourite),Ranked 2nd,3rd choice\n1,b,a,c\n2,c,b,a\n",
        "ResponseId,Q1_1,Q1_2,Q1_3\nResponse ID,Rank - a,Rank - b,Rank - c\nR_1,2,1,3\nR_2,3,2,1\n",
        "Timestamp,Pick [a],Pick [b],Pick [c],Age\n2026/01/01 9:00,2nd,1st,3rd,31\n2026/01/02 9:00,3,2,1,45\n",
        "Timestamp,Pick [1st],Pick [2nd],Pick [3rd]\n9:00,b,a,c\n9:05,c,b,a\n",
        "Respondent ID,Age,Rank these,,\n,Response,a,b,c\n11,31,2,1,3\n12,45,3,2,1\n",
        "farmer,variety_a,variety_b,variety_c,best,worst,var_a,var_b\n1,a,b,c,B,C,Worse,Worse\n2,c,a,b,A,B,Better,Worse\n",
        "item1,item2,item3,best,worst\na,b,c,b,c\na,b,c,c,a\n",
        "2 qid:7 1:0.3 # docid = b\n1 qid:7 2:1.5 # docid = a\n0 qid:7 # docid = c\n"
        "0 qid:8 1:1 # docid = a\n3 qid:8 1:2 # docid = c\n1 qid:8 1:3 # docid = b\n",
        "# NUMBER ALTERNATIVES: 3\n# ALTERNATIVE NAME 9: c\n# ALTERNATIVE NAME 2: a\n# ALTERNATIVE NAME 5: b\n"
        "1: 5,2,9\n1: 9, 5, 2\n",
        '[["b", "a", "c"], ["c", "b", "a"]]',
        '{"ordering": ["b", "a", "c"], "meta": {"x": 1}}\n{"ordering": ["c", "b", "a"]}\n',
        '{"data": [{"a": 2, "b": 1, "c": 3}, {"a": 3, "b": 2, "c": 1}]}',
    ],
)
def test_each_shape_is_detected(read, content):
    assert read(content).to_orderings() == TWO


def test_qualtrics(read):
    data = read(QUALTRICS, unranked="below", context_features=["q9"])
    assert repr(data.to_orderings()) == repr([["b", "a", "c - other"], ["c - other", Unordered("ab")]])
    assert data.context_features["Q9"].to_dict() == {"R_1": 31, "R_2": 45}
    with pytest.raises(bd.DataError, match=r"line 8.*unranked="):
        read(QUALTRICS)


def test_several_questions_need_one_to_be_picked(read):
    content = "Timestamp,Food [a],Food [b],Drink [x],Drink [y]\n9:00,1,2,2,1\n"
    with pytest.raises(bd.DataError, match=r"'Food', 'Drink'.*question="):
        read(content)
    assert read(content, question="drink").to_orderings() == [["y", "x"]]


def test_surveymonkey_not_applicable_takes_the_item_out_even_of_a_top_k(read):
    data = read("Respondent ID,Rank these,,,\n,a,b,c,d\n11,N/A,1,,\n12,4,3,2,1\n", unranked="below")
    assert repr(data.to_orderings()[0]) == repr(["b", Unordered("cd")])


@pytest.mark.parametrize(
    ("content", "option"),
    [
        ("2,3,1\n1,3,2\n", 'layout="wide".*layout="orderings"'),
        ("rank1,rank2,rank3\n2,3,1\n1,3,2\n", 'layout="wide".*layout="orderings"'),
        ("[[2, 3, 1], [1, 3, 2]]", 'layout="wide".*layout="orderings"'),
        ("pref1,pref2,pref3\n2,3,1\n", 'layout="wide".*layout="orderings"'),
        ("Timestamp,Q [Rank 1],Q [Rank 2]\n9:00,2,1\n", 'layout="wide".*layout="orderings"'),
        ("id,Top choice,2nd choice,3rd choice\n1,a,b,c\n2,b,c,a\n", "'Top choice' may be one too"),
        ("first,second,last\na,b,c\nc,a,b\n", "'last' may be one too"),
        ("id,gender,a,b,c\n" + "".join(f"{i},{1 + i % 2},1,2,3\n{i}x,1,3,1,2\n" for i in range(4)), "items="),
        ("respondent,question,item,rank\n1,p,a,1\n1,p,b,2\n1,q,c,1\n1,q,d,2\n", r"ranking=\['respondent', 'question'"),
        ("tea,cola,milk\n0.2,0.9,0.5\n", 'layout="scores"'),
        ("tea,cola,milk\n1,0,1\n0,0,1\n", 'layout="multilabel"'),
        ("ordering\na>b>c\nb>a\n", 'unranked="below".*unranked="omit"'),
        ("race,position,driver_id,driver\n1,1,8,x\n1,2,9,y\n", "item="),
        ("foo,bar,rank\n1,a,1\n1,b,2\n", "ranking= and item="),
        ('ranking,item,score\n1,a,"1,234"\n1,b,7\n', "decimal="),
    ],
)
def test_what_is_ambiguous_names_the_option(read, content, option):
    with pytest.raises(bd.DataError, match=option):
        read(content)


def test_the_option_settles_it(read):
    assert read("2,3,1\n1,3,2\n", layout="wide").to_orderings()[0] == ["3", "1", "2"]
    assert read("2,3,1\n1,3,2\n", layout="orderings").to_orderings()[0] == ["2", "3", "1"]
    assert read("tea,cola,milk\n0.2,0.9,0.5\n", layout="scores").to_orderings() == [["cola", "milk", "tea"]]
    assert read("x,y\n0,1\n", layout="multilabel").to_orderings() == [["y", "calibration", "x"]]
    assert read('ranking,item,score\n1,a,"1,234"\n1,b,7\n', decimal=",").to_orderings() == [["b", "a"]]


def test_a_column_too_large_to_be_ranks_is_left_out(read):
    assert read("age,a,b,c\n31,2,1,3\n45,3,2,1\n").to_orderings() == TWO


@pytest.mark.parametrize(
    "suffix", ["csv", "json", "jsonl", "parquet", "xlsx", "csv.gz", "jsonl.xz", "tsv.bz2", "csv.zip"]
)
def test_arena_logs_in_every_container(tmp_path, suffix):
    results = ["model_a", "model_b", "tie", "tie (bothbad)", "both_bad", "007"]
    log, path = (
        pd.DataFrame({"model_a": "NA", "model_b": "007", "winner": results, "turn": 1}),
        tmp_path / f"log.{suffix}",
    )
    {
        "csv": lambda: log.to_csv(path, index=False),
        "tsv": lambda: log.to_csv(path, index=False, sep="\t"),
        "json": lambda: log.to_json(path, orient="records"),
        "jsonl": lambda: log.to_json(path, orient="records", lines=True),
        "parquet": lambda: log.to_parquet(path),
        "xlsx": lambda: log.to_excel(path, index=False, startrow=2, startcol=1),
    }[suffix.split(".")[0]]()
    assert bd.read(path).to_orderings() == [["NA", "007"], ["007", "NA"], *[[{"NA", "007"}]] * 3, ["007", "NA"]]


def test_feature_tables_in_other_files_and_sheets(read, tmp_path):
    (tmp_path / "items.csv").write_text("Acid;Item\n0,5;a\n1,25;b\n")
    content = "ranking,item,rank\n7,b,1\n7,a,2\n"
    assert read(content, item_features=tmp_path / "items.csv").item_features["Acid"].to_dict() == {"a": 0.5, "b": 1.25}
    with pd.ExcelWriter(tmp_path / "book.xlsx") as book:
        pd.DataFrame({"person": [7], "age": [31]}).to_excel(book, sheet_name="People", index=False)
        pd.DataFrame({"person": 7, "item": ["b", "a"], "rank": [1, 2]}).to_excel(
            book, sheet_name="Answers", index=False
        )
    assert bd.read(tmp_path / "book.xlsx", context_features="people").context_features["age"].to_dict() == {7: 31}
    with pytest.raises(bd.DataError, match=r"sheet=.*'People', 'Answers'"):
        bd.read(tmp_path / "book.xlsx")


def test_label_ranking_files(read):
    for content in (
        "2,2,3\n0.5,1,2,1,3\n-1,2,3,2,1\n",
        "A1\tA2\tL1\tL2\tL3\nNUM\tNUM\tNUM\tNUM\tNUM\n\n0.5\t1\t2\t1\t3\n-1\t2\t3\t2\t1\n",
    ):
        data = read(content)
        assert data.to_orderings() == [["L2", "L1", "L3"], ["L3", "L2", "L1"]]
        assert data.context_features["A1"].tolist() == [0.5, -1]
    with pytest.raises(bd.DataError, match="announces 3 rows"):
        read("3,2,3\n0.5,1,2,1,3\n-1,2,3,2,1\n")


def test_letor_grades_are_unordered_and_absent_features_zero(read):
    data = read("1 qid:7 1:0.3\n1 qid:7 3:1.5 # a comment\n0 qid:7 1:2\n", "train.txt")
    assert repr(data.to_orderings()) == repr([[Unordered(["7-1", "7-2"]), "7-3"]])
    assert data.dyad_features.to_dict("list") == {"f1": [0.3, 0, 2], "f3": [0, 1.5, 0]}


def test_dyralib(read, tmp_path):
    (tmp_path / "x.txt").write_text("x1, 0.5, 1\nx2, 1.5, 3\n")
    (tmp_path / "d.dya").write_text("1, x1, y3\n2, x2, y2\n")
    for data in (
        read("x1:y3,x2:y2\n", "d.dr", context_features=tmp_path / "x.txt"),
        read("1,2\n", "d.dra", context_features=tmp_path / "x.txt"),
    ):
        assert data.to_orderings() == [[("x1", "y3"), ("x2", "y2")]]
        assert data.context_features.values.tolist() == [[0.5, 1], [1.5, 3]]


def test_legacy_preflib_with_repeated_names(read):
    data = read("3\n1,a, b\n2,c\n3,c\n5,5,2\n3,2,{1,3}\n2,1,2,3\n", "old.toc")
    assert data.to_orderings() == [["c (2)", {"a, b", "c (3)"}], ["a, b", "c (2)", "c (3)"]]
    assert data.weights.tolist() == [3, 2]


def test_zeros_that_may_mean_unranked(read):
    with pytest.raises(bd.DataError, match=r"Rank 0 \(line 2\)"):
        read("a,b,c\n1,2,0\n1,2,3\n", unranked="below")


def test_counts_beside_orderings_and_an_item_called_weight(read):
    assert read("1st,2nd,votes\na,b,7\nb,a,2\n").weights.tolist() == [7, 2]
    with pytest.raises(bd.DataError, match="weight=None"):
        read("Price,Weight\n3,5\n", layout="scores")
    assert read("Price,Weight\n3,5\n", layout="scores", weight=None).to_orderings() == [["Weight", "Price"]]


def test_surveymonkey_with_numbers_for_items(read):
    assert read("Respondent ID,Best year,\n,2019,2020\n11,2,1\n").to_orderings() == [["2020", "2019"]]


def test_an_option_with_no_use_is_refused(read):
    with pytest.raises(bd.DataError, match="unranked= has no use"):
        read(json.dumps([{"left": "a", "right": "b", "winner": "a"}]), unranked="omit")
