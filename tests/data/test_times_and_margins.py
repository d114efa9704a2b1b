import datetime

import numpy as np
import pandas as pd
import pytest

import bayesdyad as bd
from bayesdyad import Rankings

DAYS = pd.DatetimeIndex(["2024-03-02", "2024-01-31"])
WIDE = pd.DataFrame({"a": [1, 0], "b": [0, 1], "on": DAYS})
LONG = pd.DataFrame({"ranking": [0, 1, 0, 1], "item": list("abba"), "rank": [1, 1, 2, 2], "on": [*DAYS, *DAYS]})
ROWS = pd.DataFrame({"left": "a", "right": "b", "winner": ["a", "b"], "on": DAYS})


@pytest.fixture
def games():
    table = pd.DataFrame({"left": list("abca"), "right": list("bcab"), "for": [3, 0, 1, 1], "against": [1, 0, 4, 0]})
    return table.assign(day=pd.date_range("2024-01-01", periods=4), venue=[1, -1, -1, 0])


def scored(games, **options):
    return Rankings.from_pairs(games, scores=("for", "against"), time="day", **options)


@pytest.mark.parametrize(
    "build",
    [
        lambda: Rankings.from_long(LONG, time="on"),
        lambda: Rankings.from_wide(WIDE.replace({0: 2}), time="on"),
        lambda: Rankings.from_scores(WIDE, time="on"),
        lambda: Rankings.from_multilabel(WIDE, time="on"),
        lambda: Rankings.from_orderings([["a", "b"], ["b", "a"]], time=tuple(DAYS)),
        lambda: Rankings.from_pairs(ROWS, time="on"),
        lambda: Rankings.from_best_worst(ROWS, ["left", "right"], "winner", None, time="on"),
        lambda: Rankings.from_choices(ROWS, chosen="winner", time="on"),
        lambda: Rankings.from_choices(LONG.assign(chosen=[1, 1, 0, 0]), "ranking", "item", time="on"),
    ],
)
def test_every_constructor_keeps_times(build):
    data = build()
    assert data.times.tolist() == DAYS.tolist()
    assert "on" not in data.items


def times_of(values):
    return Rankings.from_orderings([["a", "b"]] * len(values), time=values).times


@pytest.mark.parametrize(
    "values",
    [
        ["2024-03-02", " 2024-01-31"],
        ["02/03/2024", "31/01/2024"],
        ["3/2/2024", "1/31/2024"],
        ["2 March 2024", "31 January 2024"],
        ["2024-03-02T01:00+01:00", "2024-01-30T19:00-05:00"],
        [20240302, 20240131],
        [datetime.date(2024, 3, 2), datetime.date(2024, 1, 31)],
        DAYS.to_period("D"),
        DAYS.tz_localize("UTC").tz_convert("Asia/Tokyo"),
        pd.Categorical(["2024-03-02", "2024-01-31"]),
    ],
)
def test_dates_as_people_hold_them(values):
    assert times_of(values).tolist() == DAYS.tolist()


def test_numbers_stay_numbers():
    assert times_of([2019, 2020.5]).tolist() == times_of(["2019", "2020.5"]).tolist() == [2019, 2020.5]
    assert times_of(pd.to_timedelta(["36h"])).tolist() == [1.5]


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["01/02/2024", "03/02/2024"], "the day could be"),
        (["2024-01-31", "soon"], "'soon' in row 1"),
        (["2024-01-31", None], "blank in row 1"),
        (["1", "2", "late"], "'late' in row 2"),
        ([1, np.inf], "finite"),
        ([True, False], "must be a number, or a date"),
    ],
)
def test_unclear_times_are_refused(values, message):
    with pytest.raises(bd.DataError, match=message):
        times_of(values)


def test_a_ranking_has_one_time():
    with pytest.raises(bd.DataError, match="'on' must have one value for each ranking"):
        Rankings.from_long(LONG.assign(on=[1, 2, 3, 2]), time="on")


def test_scores_give_the_winner_and_the_margin(games):
    data = scored(games, advantage="venue")
    assert data.to_orderings() == [["a", "b"], [{"b", "c"}], ["a", "c"], ["a", "b"]]
    assert data.margins.tolist() == [2, 0, -3, 1]
    assert data.to_long().query("advantage == 1")["item"].tolist() == ["a", "c", "a"]


def test_grades_and_differences_are_margins(games):
    grades = {"much better": 2, "same": 0, "far worse": -3, "better": 1}
    by_grade = Rankings.from_pairs(games.assign(winner=list(grades)), outcomes=grades)
    by_column = Rankings.from_pairs(games, margin=games["for"] - games["against"])
    for data in (by_grade, by_column):
        assert data.to_orderings() == scored(games).to_orderings()
        assert data.margins.tolist() == [2, 0, -3, 1]
    totals = Rankings.from_pairs(games[:2], counts={"for": 2, "against": -1}, time="day")
    assert (totals.margins.tolist(), totals.weights.tolist(), totals.times.day.tolist()) == ([2, -1], [3, 1], [1, 1])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"scores": "for"}, "names two columns"),
        ({"scores": ("for", "unplayed")}, "'unplayed' is blank in row 3"),
        ({"scores": ("for", "against"), "winner": "left"}, "winner= and scores="),
        ({"scores": ("for", "against"), "advantage": "against"}, "holds 4 in row 2"),
        ({"winner": "left", "outcomes": {"a": 1, "b": -1}}, "holds 'c' in row 2"),
        ({"winner": "left", "outcomes": {"a": 1, "b": "right"}}, "all margins"),
    ],
)
def test_unclear_results_are_refused(games, options, message):
    with pytest.raises(bd.DataError, match=message):
        Rankings.from_pairs(games.assign(unplayed=[1, 1, 1, None]), **options)


def test_times_and_margins_follow_their_rankings(games, tmp_path):
    data = scored(games)
    with pytest.warns(bd.DataWarning, match="Never beaten"):
        model = bd.Model(data, bd.Items(scale=1))
    model.fit("map").save(tmp_path / "fit.nc")
    copies = [
        Rankings.concat(data.split(0.5, random_seed=0)).select(ids=data.ids),
        Rankings.concat([data[data.times < "2024-01-03"], data[2:]]),
        Rankings.from_long(data.to_long(), time="time", margin="margin"),
        bd.load(tmp_path / "fit.nc").data,
    ]
    for copy in copies:
        assert copy.times.tolist() == games["day"].tolist()
        assert copy.margins.tolist() == [2, 0, -3, 1]
    with pytest.raises(bd.DataError, match="margin of a tie must be 0"):
        Rankings.from_long(data.to_long().assign(margin=1), margin="margin")


def test_unlike_parts_are_not_concatenated(games):
    with pytest.raises(bd.DataError, match="have times"):
        Rankings.concat([scored(games), Rankings.from_pairs(games, margin="for")])
    with pytest.raises(bd.DataError, match="dates in some"):
        Rankings.concat([scored(games), scored(games.assign(day=1))])
    with pytest.raises(bd.DataError, match="have margins"):
        Rankings.concat([scored(games), Rankings.from_pairs(games, winner=None, time="day")])


def test_a_model_that_ignores_time_is_unchanged_by_it(games):
    many = pd.concat([games] * 20, ignore_index=True).assign(day=np.arange(80))
    plain, timed = (
        bd.Model(Rankings.from_pairs(many, winner=None, time=time), bd.Items(scale=1)).fit("map")
        for time in (None, "day")
    )
    pd.testing.assert_frame_equal(plain.summary(), timed.summary())
    sets = timed.set_builder.sets(None, None, pd.DataFrame({"item": list("abac"), "day": [5, 5, 90, 90]}))
    assert sets.times.tolist() == [5, 90]
