"""Results of matches, races and searches."""

import pandas as pd
import pytest

import bayesdyad as bd
from bayesdyad import Unordered

MATCHES = [["ajax", "psv"], [{"psv", "az"}], ["ajax", "az"]]


@pytest.mark.parametrize(
    "text",
    [
        "home_team,away_team,home_score,away_score\najax,psv,3,1\npsv,az,0,0\naz,ajax,1,2\n",
        "HomeTeam,AwayTeam,FTHG,FTAG\najax,psv,3,1\npsv,az,0,0\naz,ajax,1,2\n",
        "home,away,score\najax,psv,3-1\npsv,az,0-0\naz,ajax,1-2\n",
    ],
)
def test_scores_give_results_and_margins(read, text):
    data = read(text)
    assert data.to_orderings() == MATCHES
    assert abs(data.margins).tolist() == [2, 0, 1]


def test_letters_for_home_draw_and_away(read):
    assert read("home,away,result\najax,psv,H\npsv,az,D\naz,ajax,A\n").to_orderings() == MATCHES


def test_winner_and_loser_names(read):
    text = "winner_id,winner_name,loser_id,loser_name,score\n1,Ann,2,Bea,6-4 6-4\n2,Bea,3,Cy,7-5 6-0\n"
    assert read(text).to_orderings() == [["Ann", "Bea"], ["Bea", "Cy"]]


def test_dates_neutral_ground_and_unplayed_matches(read):
    text = "date,home,away,home_score,away_score,neutral\n2026-03-01,a,b,1,0,FALSE\n2026-03-08,b,c,2,0,TRUE\n"
    with pytest.warns(bd.DataWarning, match="Left out 1 match"):
        data = read(text + "2026-03-15,a,c,,,FALSE\n", time="date", neutral="neutral")
    assert data.times.tolist() == [pd.Timestamp("2026-03-01"), pd.Timestamp("2026-03-08")]
    assert data.to_long()["advantage"].tolist() == [1, 0, 0, 0]


@pytest.mark.parametrize("mark", ["DNF", r"\N"])
def test_non_finishers_are_last_or_left_out(read, mark):
    text = f"race,item,position\n1,a,1\n1,b,2\n1,c,{mark}\n1,d,{mark}\n2,c,1\n2,a,2\n"
    with pytest.raises(bd.DataError, match="unranked="):
        read(text)
    assert read(text, unranked="below").to_orderings() == [["a", "b", Unordered("cd")], ["c", "a"]]
    assert read(text, unranked="omit").to_orderings() == [["a", "b"], ["c", "a"]]


def test_unjudged_documents_are_left_out(read):
    text = "2 qid:1 1:1 # docid = a\n-1 qid:1 1:2 # docid = b\n0 qid:1 1:3 # docid = c\n"
    with pytest.warns(bd.DataWarning, match="unjudged"):
        assert read(text, "run.txt").to_orderings() == [["a", "c"]]
    assert read(text, "run.txt", na_values=[]).to_orderings() == [["a", "c", "b"]]


@pytest.mark.parametrize("scores", ["score1,score2\na,b,3,0", "score\na,b,3-0"])
def test_scores_follow_their_sides_when_those_are_named_the_other_way(read, scores):
    assert read(f"team1,team2,{scores}\n", left="team2", right="team1").to_orderings() == [["a", "b"]]


def test_fixtures_mean_by_neutral_what_the_file_did(read):
    rows = "a,b,1,0,no\nb,a,1,0,no\n" * 3 + "a,b,0,1,no\nb,a,0,1,no\na,b,1,0,yes\nb,a,1,0,yes\n"
    data = read("home,away,home_score,away_score,neutral\n" + rows, neutral="neutral")
    fit = bd.Model(data, bd.Linear()).fit("mle")
    fixtures = pd.DataFrame({"home": "a", "away": "b", "neutral": [False, True]})
    assert fit.outcome_probabilities(fixtures)["left"].tolist() == pytest.approx([0.75, 0.5], abs=1e-6)
    with pytest.raises(bd.DataError, match="no column 'neutral'"):
        fit.outcome_probabilities(fixtures.drop(columns="neutral"))
