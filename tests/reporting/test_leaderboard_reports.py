"""Reports on leagues, arenas and polls."""

import numpy as np
import pandas as pd
import pytest

import bayesdyad as bd

QUICK = {"draws": 100, "random_seed": 0, "progressbar": False}


@pytest.fixture(scope="module")
def tour():
    """The best player, ace, retires after a year. Of the others, bo is best on clay and cy on grass."""
    rng = np.random.default_rng(0)
    names = np.array(["ace", "bo", "cy", "di"])
    strengths = np.array([[4, 4], [2, 0], [0, 2], [-1, -1]])
    left, surface = rng.integers(4, size=900), rng.integers(2, size=900)
    right = (left + rng.integers(1, 4, 900)) % 4
    wins = strengths[left, surface] - strengths[right, surface] > rng.logistic(size=900)
    table = pd.DataFrame({"left": names[left], "right": names[right], "winner": np.where(wins, "left", "right")})
    table = table.assign(surface=np.array(["clay", "grass"])[surface], date=pd.date_range("2020-01-01", periods=900))
    return table[(table.index < 365) | ((left > 0) & (right > 0))]


def test_a_league_has_boards_of_active_players_by_surface(tour, write_report):
    data = bd.Rankings.from_pairs(tour, groups="surface", time="date")
    fit = bd.Model(data, bd.Items() + bd.Varying("surface", scale=1)).fit("laplace", **QUICK)
    _, text, tables = write_report(fit)
    assert f"{len(tour)} matches between 4 players, covering 2 surfaces" in text
    assert "omits 1 player with no match in the last 12 months" in text
    assert set(tables["leaderboard"]["Player"]) == {"bo", "cy", "di"}
    leaders = tables["leaderboard_by_1"].query("Rank == 1")
    assert leaders[["Surface", "Player"]].to_numpy().tolist() == [["clay", "bo"], ["grass", "cy"]]
    assert leaders["Matches"].iloc[0] == len(tour.query("surface == 'clay' and (left == 'bo' or right == 'bo')"))
    assert write_report(fit, active=False).tables["leaderboard"]["Player"][0] == "ace"


def test_a_board_for_one_setting_says_so(tour, write_report):
    data = bd.Rankings.from_pairs(tour.query("left != 'ace' and right != 'ace'"), context_features=["surface"])
    _, text, _ = write_report(bd.Model(data, "surface:item").fit("map"))
    assert "bo leads (surface: clay)" in text or "cy leads (surface: grass)" in text
    assert "bo (clay) and cy (grass)" in text


def test_a_group_with_an_unknown_name_is_shown_only_on_request(tour, write_report):
    data = bd.Rankings.from_pairs(tour.rename(columns={"surface": "panelist"}), groups="panelist")
    fit = bd.Model(data, bd.Items() + bd.Varying("panelist", scale=1)).fit("map")
    assert "clay" not in write_report(fit).markup
    assert "clay" in write_report(fit, by="panelist").markup


def test_head_to_head_forecasts_equal_the_observed_frequencies(write_report):
    games = pd.DataFrame({"home_team": "a", "away_team": "b", "winner": ["a"] * 6 + ["draw"] * 3 + ["b"]})
    _, text, tables = write_report(bd.Model(bd.Rankings.from_pairs(games, "home_team", "away_team"), "1").fit("mle"))
    np.testing.assert_allclose(tables["forecasts"][["Win", "Draw", "Loss"]], [[0.6, 0.3, 0.1]], atol=1e-4)
    assert "10 matches between 2 teams" in text


def test_a_large_misfit_is_stated_above_the_results(write_report):
    data = bd.Rankings.from_orderings([list("abcd"), list("dcba")], weight=[60, 40])
    _, text, _ = write_report(bd.Model(data, "1").fit("laplace", **QUICK))
    assert text.index("100 rankings of 4 items") < text.index("misses a large pattern") < text.index("Leaderboard")


def test_items_that_a_subset_lacks_are_not_on_the_board(write_report):
    data = bd.Rankings.from_orderings([list("ab"), list("ba"), list("ab")] * 5 + [list("cd")], unranked="omit")
    with pytest.warns(bd.DataWarning):
        fit = bd.Model(data[:-1], "1").fit("laplace", **QUICK)
    assert write_report(fit).tables["leaderboard"]["Item"].tolist() == ["a", "b"]


def test_latent_classes_have_their_sizes_and_favourites(write_report):
    data = bd.Rankings.from_orderings([list("abc"), list("cba")], weight=[30, 10])
    classes = write_report(bd.Mixture(bd.Model(data, bd.Items(scale=3)), 2).fit("map", random_seed=0)).tables["classes"]
    # With one pseudo-count for each class, the shares are 31 and 11 of 42.
    np.testing.assert_allclose(classes["Size"], [31 / 42, 11 / 42], atol=0.005)
    assert classes["Favourites"].tolist() == ["a, b, c", "c, b, a"]


def test_text_stays_text_in_the_page_and_the_workbook(write_report, tmp_path):
    openpyxl = pytest.importorskip("openpyxl")
    names = ["=1+1", "<script>x</script>", '"><b>']
    data = bd.Rankings.from_orderings([names, names[::-1]] * 2, weight=[9, 1] * 2, time=[0, 0, 1, 1])
    fit = bd.Model(data, bd.Items() + bd.Drift(scale=0.1)).fit("map")
    markup, text, _ = write_report(fit, title="<i>")
    assert not any(tag in markup for tag in ("<script", "<b>", "<i>"))
    assert all(name in text for name in names)
    bd.report(fit, tmp_path / "a.xlsx", title="=2+2")
    workbook = openpyxl.load_workbook(tmp_path / "a.xlsx")
    assert {cell.data_type for sheet in workbook for row in sheet.iter_rows() for cell in row} <= {
        "s",
        "n",
        "inlineStr",
    }
    _, name, strength, *_ = workbook["leaderboard"][2]
    assert (name.value, strength.data_type, strength.number_format) == ("=1+1", "n", "+0.00;-0.00;0.00")


def test_notes_on_reading_come_last_without_option_hints(write_report, tmp_path):
    (tmp_path / "a.blt").write_text('3 1\n5 1 2 0\n3 2 3 1 0\n2 3 0\n0\n"x"\n"y"\n"z"\n"Poll"\n')
    _, text, _ = write_report(bd.Model(bd.read(tmp_path / "a.blt"), "1").fit("map"))
    assert text.rstrip().endswith("The candidates that a ballot leaves out come below the others.")


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::bayesdyad.BayesDyadWarning")
@pytest.mark.parametrize(
    ("utility", "family", "method"),
    [
        (bd.Items(), None, "mle"),
        (bd.Items() + bd.Varying("who"), None, "map"),
        (bd.Items() + bd.Latent(1, by="who"), None, "map"),
        (bd.Items(), bd.LovaszMallowsFamily("learn"), "laplace"),
        (bd.Items(), bd.PlackettLuceFamily(damping=True, scale_by="who"), "nuts"),
    ],
    ids=str,
)
def test_other_fits_get_their_leaderboard(utility, family, method, write_report, rng):
    orderings = np.array(list("abcd"))[np.argsort(np.arange(4) - rng.gumbel(size=(120, 4)))].tolist()
    data = bd.Rankings.from_orderings(orderings, groups={"who": np.arange(120) // 12})
    fit = bd.Model(data, utility, family).fit(method, **QUICK)
    assert write_report(fit).tables["leaderboard"]["Item"].tolist() == list("abcd")


def test_listed_pairs_are_on_neutral_ground_if_a_column_gave_the_advantage(tour, write_report):
    data = bd.Rankings.from_pairs(tour.assign(at_home=tour.index % 2), advantage="at_home")
    fit = bd.Model(data, bd.Items() + bd.Linear()).fit("mle")
    _, text, tables = write_report(fit, fixtures=[("bo", "di")])
    assert "in each listed comparison, on neutral ground" in text
    worths = fit.summary()["mean"]
    assert tables["forecasts"]["Win"][0] == pytest.approx(1 / (1 + np.exp(worths["worth[di]"] - worths["worth[bo]"])))


def test_the_appendix_omits_items_without_rankings(tour, write_report):
    data = bd.Rankings.from_pairs(tour, items=["absent", "ace", "bo", "cy", "di"])
    with pytest.warns(bd.DataWarning, match="Never ranked"):
        fit = bd.Model(data, bd.Items()).fit("map")
    assert "Items ace, bo, cy and di" in write_report(fit).text


def test_fixtures_state_their_venue_and_a_misspelled_side_is_refused(tour, write_report):
    data = bd.Rankings.from_pairs(tour.assign(home=tour.index % 2), groups="surface", advantage="home")
    fit = bd.Model(data, bd.Items() + bd.Linear()).fit("map")
    fixtures = pd.DataFrame({"left": "bo", "right": "cy", "home": [1, -1, 0]})
    _, text, tables = write_report(fit, fixtures=fixtures)
    assert tables["forecasts"]["Venue"].tolist() == ["home", "away", "neutral"]
    assert "Forecast for bo at home against cy" in text
    with pytest.raises(bd.DataError, match=r"'acee'.*Did you mean 'ace'"):
        write_report(fit, fixtures=[("acee", "bo")])
