"""What survey tools export: ranking questions, MaxDiff, designs, and choices with attributes."""

import pandas as pd
import pyreadstat
import pytest

import bayesdyad as bd
from bayesdyad import Unordered

TWO = [["pear", "apple", "plum"], ["plum", "pear", "apple"]]


def test_legacy_qualtrics(read):
    text = "V1,V2,Q1_1,Q1_2,Q1_3\nResponseID,ResponseSet,Rank these-apple,Rank these-pear,Rank these-plum\n"
    assert read(text + "R_1,Default,2,1,3\nR_2,Default,3,2,1\n").to_orderings() == TWO


def test_qualtrics_with_renamed_tags_previews_and_spam(read):
    ids = ",".join(f'"{{""ImportId"":""{name}""}}"' for name in ["_recordId", "status", "QID1_1", "QID1_2", "QID1_3"])
    text = f"ResponseId,Status,red,green,blue\nResponse ID,Response Type,Rank - apple,Rank - pear,Rank - plum\n{ids}\n"
    text += "R_0,Survey Preview,1,2,3\nR_1,IP Address,2,1,3\nR_2,IP Address,3,2,1\nR_3,Spam,1,2,3\n"
    with pytest.warns(bd.DataWarning, match="Left out 2 row"):
        assert read(text).to_orderings() == TWO
    assert len(read(text, exclude={"Status": []})) == 4


def test_unfinished_answers_are_refused_and_can_be_excluded(read):
    text = "respondent,finished,apple,pear,plum\n1,true,2,1,3\n2,true,3,2,1\n3,false,1,2,3\n"
    with pytest.raises(bd.DataError, match="exclude="):
        read(text)
    assert read(text, exclude={"finished": "false"}).to_orderings() == TWO


def test_limesurvey(read):
    text = "id,submitdate,lastpage,Q1[1],Q1[2],Q1[3]\n1,2026-01-01,1,pear,apple,plum\n2,2026-01-02,1,plum,pear,apple\n"
    assert read(text).to_orderings() == TWO


def test_microsoft_forms(read):
    text = "ID,Start time,Email,Rank the fruit\n1,9:00,anonymous,pear;apple;plum;\n2,9:05,anonymous,plum;pear;apple;\n"
    assert read(text).to_orderings() == TWO


MAXDIFF = [["b", Unordered("ad"), "c"], ["e", Unordered("ab"), "d"]]


def test_long_maxdiff(read):
    rows = "1,1,a,0\n1,1,b,1\n1,1,c,-1\n1,1,d,0\n1,2,a,0\n1,2,b,0\n1,2,d,-1\n1,2,e,1\n"
    data = read("respondent,task,item,value\n" + rows)
    assert data.to_orderings() == MAXDIFF
    assert data.groups["respondent"].tolist() == [1, 1]


def test_a_design_with_separate_answers(read, tmp_path):
    design = "version,set,item1,item2,item3,item4\n1,1,a,b,c,d\n1,2,a,b,d,e\n2,1,e,d,c,b\n2,2,a,c,d,e\n"
    (tmp_path / "design.csv").write_text(design)
    header = "respondent,version,best1,worst1,best2,worst2\n"
    assert read(header + "7,1,b,c,e,d\n", design=tmp_path / "design.csv").to_orderings() == MAXDIFF
    by_position = read(header + "7,2,1,4,2,1\n", design=tmp_path / "design.csv", answers="positions")
    assert by_position.to_orderings() == [["e", Unordered("cd"), "b"], ["c", Unordered("de"), "a"]]


def offers(data, feature):
    return data.to_long().set_index(["ranking", "item"])[feature].to_dict()


def test_wide_attributes_and_availability(read):
    text = "id,choice,price1,price2,price3,av1,av2,av3\n1,2,10,20,30,1,1,1\n2,3,11,21,31,0,1,1\n"
    data = read(text, dyad_features=["price"])
    assert data.to_orderings() == [["2", Unordered("13")], ["3", "2"]]
    assert offers(data, "price") == {(1, "1"): 10, (1, "2"): 20, (1, "3"): 30, (2, "2"): 21, (2, "3"): 31}


def test_positions_that_were_saved_as_floats(read):
    text = "id,choice,price1,price2\n1,2.0,10,20\n2,1.0,11,21\n"
    assert offers(read(text), "price") == {(1, "1.0"): 10, (1, "2.0"): 20, (2, "1.0"): 11, (2, "2.0"): 21}
    assert read("id,choice\n1,2.0\n2,1.0\n", chosen="choice", items=["bus", "car"]).to_orderings()[0] == ["car", "bus"]
    best_worst = read("item1,item2,item3,best,worst\ntea,jam,pie,2.0,1.0\njam,pie,tea,3.0,2.0\n")
    assert best_worst.to_orderings() == [["jam", "pie", "tea"], ["tea", "jam", "pie"]]


def test_an_outside_option(read):
    data = read("id,choice,price_bus,price_car\n1,car,1,5\n2,none,2,6\n", none="none", dyad_features=["price"])
    assert [ordering[0] for ordering in data.to_orderings()] == ["car", "none"]
    assert offers(data, "price")[2, "bus"] == 2


def test_long_choices_leave_out_what_was_not_available(read):
    text = "task,item,chosen,available\n1,a,1,1\n1,b,0,1\n1,c,0,0\n2,a,0,1\n2,c,1,1\n"
    assert read(text).to_orderings() == [["a", "b"], ["c", "a"]]


@pytest.mark.parametrize(("write", "name"), [(pyreadstat.write_dta, "a.dta"), (pyreadstat.write_sav, "a.sav")])
def test_stata_and_spss_name_items_by_their_labels(tmp_path, write, name):
    table = pd.DataFrame({"ranking": [1, 1, 1, 2, 2, 2], "item": [1, 2, 3] * 2, "rank": [2, 1, 3, 3, 2, 1]})
    write(table, str(tmp_path / name), variable_value_labels={"item": {1: "apple", 2: "pear", 3: "plum"}})
    assert bd.read(tmp_path / name).to_orderings() == TWO


def test_the_notes_say_how_the_file_was_read(read):
    notes = " ".join(read("respondent,comment,apple,pear,plum\n1,fine,2,1,3\n2,,3,2,1\n").notes)
    assert "a column for each item" in notes
    assert "comment" in notes


def test_an_alternative_that_nobody_chose_is_kept(read):
    data = read("id,choice,car_time,bus_time,air_time,car_av\n1,car,10,20,30,1\n2,air,40,50,60,0\n")
    assert data.to_orderings() == [["car", Unordered(["air", "bus"])], ["air", "bus"]]


def test_numbered_choices_beside_named_alternatives_are_asked_about(read):
    text = "ID,av_car,av_bus,time_car,time_bus,choice\n1,1,1,20,30,2\n2,1,1,25,35,1\n"
    with pytest.raises(bd.DataError, match="items="):
        read(text)
    assert read(text, items=["car", "bus"]).to_orderings() == [["bus", "car"], ["car", "bus"]]
