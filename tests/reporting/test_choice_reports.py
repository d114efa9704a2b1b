"""Reports on conjoint and mode choice studies."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

import bayesdyad as bd
from bayesdyad.reporting.document import format_label
from bayesdyad.reporting.scenarios import parse_scenarios
from bayesdyad.reporting.study import Study
from bayesdyad.reporting.workbook import TABLE_NAMES

MARKET = pd.DataFrame({"brand": ["acme", "bolt"], "price": [3.0, 4.0], "warranty": 1.0}, ["ours", "theirs"])


@pytest.fixture(scope="module")
def conjoint_fit():
    return bd.Model(bd.datasets.simulate_conjoint(40, random_seed=0), bd.Linear()).fit("mle")


@pytest.fixture(scope="module")
def mode_fit():
    return bd.Model(bd.datasets.load_travel_mode(), "fare + time").fit("mle")


def test_conjoint_results_equal_their_closed_forms(conjoint_fit, write_report):
    scenarios = {"Today": MARKET, "Discount": MARKET.assign(price=[2.0, 4.0])}
    _, text, tables = write_report(conjoint_fit, price="price", scenarios=scenarios, labels={"warranty": "cover"})
    assert text.startswith(" Conjoint analysis 40 respondents completed 400 tasks, each with 3 options. Key findings")
    assert text.index("How the data was read") > text.index("Reliability")
    assert {name.rstrip("_0123456789") for name in tables} <= set(TABLE_NAMES)

    beta = conjoint_fit.summary()["mean"].rename(lambda name: name[5:-1])
    brands = beta.filter(like="brand")
    ranges = pd.Series({"price": 3 * abs(beta["price"]), "cover": 2 * beta["warranty"], "brand": np.ptp(brands)})
    importance = tables["importance"].set_index("Attribute")["Importance"]
    np.testing.assert_allclose(importance[ranges.index], ranges / ranges.sum())
    np.testing.assert_allclose(tables["part_worths"].query("Attribute == 'brand'")["Share"], softmax(brands))
    willingness = tables["willingness_to_pay"].set_index("Attribute")["Willingness to pay"]
    assert willingness["cover"] == pytest.approx(-beta["warranty"] / beta["price"])
    today, discount = (
        softmax(brands[:2] + beta["price"] * market["price"].to_numpy()) for market in scenarios.values()
    )
    np.testing.assert_allclose(tables["scenarios"]["Share"], [*today, *discount])
    np.testing.assert_allclose(tables["scenarios"]["Change, points"][2:], 100 * (discount - today))
    assert f"rises from {today[0]:.1%} to {discount[0]:.1%}" in text
    assert "lower price and higher cover" in text


def test_a_mode_choice_report_gives_shares_and_names_no_best_mode(mode_fit, write_report):
    _, text, tables = write_report(mode_fit, price="fare", scenarios={"No bus": {"remove": "bus"}})
    shares = tables["shares"].set_index("Mode")["Observed share"]
    assert (210 * shares).round().to_dict() == {"train": 63, "car": 59, "air": 58, "bus": 30}
    assert "210 choices among 4 modes" in text
    assert not any(word in text for word in ("leads", "Leaderboard", "the best", "dyad", "beta", "utility", "context"))
    assert tables["scenarios"].set_index("Mode").loc["bus", "Change, points"] == pytest.approx(-100 * 30 / 210, 1e-3)


def test_numbered_modes_are_not_taken_for_positions(mode_fit):
    data = mode_fit.data
    numbered = replace(data, item_features=data.item_features.set_axis([1, 2, 3, 4]))
    assert Study(bd.Model(numbered, "fare + time").fit("mle")).type == "choice"
    assert Study(bd.Model(bd.datasets.simulate_conjoint(20, random_seed=0), "price").fit("mle")).type == "conjoint"


def test_an_uncertain_price_effect_is_a_caution_and_no_finding(write_report):
    fit = bd.Model(bd.datasets.load_travel_mode(), "cost + wait + time").fit("mle")
    _, text, _ = write_report(fit, price="cost", scenarios={"Extreme": {"cost": 10_000}})
    summary = text.partition(" Results ")[0]
    assert all(phrase in summary for phrase in ("no clear effect of cost", "is unreliable", "“Extreme” goes far"))
    assert "would pay" not in summary


@pytest.mark.parametrize(
    ("scenarios", "expected"),
    [
        ({"fare": {"bus": 1}}, {"Scenario": {"changes": {"fare": {"bus": 1}}}}),
        ({"remove": "bus"}, {"Scenario": {"remove": "bus"}}),
        ({"fare": {"fare": 1}}, {"fare": {"changes": {"fare": 1}}}),
        ({"Today": {}}, {"Today": {}}),
        ([{"fare": 1}], {"Scenario 1": {"changes": {"fare": 1}}}),
    ],
)
def test_forms_of_scenarios(mode_fit, scenarios, expected):
    assert parse_scenarios(mode_fit, scenarios) == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"price": "fares"}, "no product feature 'fares'"),
        ({"scenarios": {"A": {"fares": 1}}}, "names 'fares'"),
        ({"scenarios": {"A": 3}}, "must be a DataFrame"),
        ({"scenarios": pd.DataFrame({"feature": ["fare"], "add": 1, "set": 2})}, "exactly one"),
        ({"scenarios": pd.DataFrame({"feature": ["fare", "fare"], "add": 1})}, "more than once"),
        ({"labels": {"fares": "x"}}, "names 'fares'"),
        ({"new_items": MARKET}, "new_items="),
        ({"by": "income"}, "at most 20"),
        ({"study": "league"}, "study"),
    ],
)
def test_a_wrong_option_is_refused_and_nothing_is_written(mode_fit, options, message, tmp_path):
    with pytest.raises((bd.ModelError, bd.DataError), match=message):
        bd.report(mode_fit, tmp_path / "a.html", workbook=tmp_path / "tables", **options)
    assert not any(tmp_path.iterdir())


def test_a_hierarchical_report_has_segments_and_no_respondent_ids(write_report):
    data = bd.datasets.simulate_conjoint(16, none=True, random_seed=0)
    data = replace(data, groups=data.groups.map("{}@example.org".format))
    utility = bd.Linear() + bd.Varying("id", ["price"], covariates=["region"])
    fit = bd.Model(data, utility).fit("laplace", 50, random_seed=0)
    markup, text, tables = write_report(fit)
    np.testing.assert_allclose(tables["part_worths"]["Part-worth"], bd.survey.part_worths(fit)["mean"], atol=1e-12)
    assert all(title in text for title in ("Part-worths by region", "How respondents differ", "None of these"))
    assert "@example.org" not in markup + "".join(table.to_csv() for table in tables.values())
    with pytest.raises(bd.ModelError, match="respondent ids"):
        write_report(fit, by="id")


@pytest.mark.parametrize(
    ("level", "expected"), [(199.99, "199.99"), (0.1 + 0.2, "0.3"), (1 / 3, "0.3333"), (2e6, "2000000")]
)
def test_designed_levels_keep_their_digits(level, expected):
    assert format_label(level) == expected


def test_intervals_are_clustered_by_respondent(write_report):
    """Four copies of each choice add no information, so the interval is that of the distinct choices."""
    table = bd.datasets.load_travel_mode().to_long().rename(columns={"ranking": "respondent"})
    copies = pd.concat([table.assign(ranking=4 * table["respondent"] + index) for index in range(4)], ignore_index=True)
    options = {"dyad_features": ["cost", "wait"], "unordered": True}
    distinct = bd.Model(bd.Rankings.from_long(table, "respondent", **options), "cost + wait").fit("mle")
    repeated = bd.Model(bd.Rankings.from_long(copies, groups="respondent", **options), "cost + wait").fit("mle")
    _, text, tables = write_report(repeated, price="cost")
    assert "allow for the similarity of choices by the same respondent" in text
    assert "as independent" not in text
    expected = bd.market.willingness_to_pay(distinct, "cost", cluster="ranking", ci_prob=0.9).loc["wait"]
    actual = tables["willingness_to_pay"].set_index("Attribute").loc["wait"].filter(regex="lower|upper")
    np.testing.assert_allclose(actual.astype(float), expected[["lower", "upper"]], rtol=0.02)


def test_scenarios_are_defined_and_amounts_have_units(mode_fit, conjoint_fit, write_report):
    scenarios = {"Dearer": {"fare": {"train": pd.col("fare") * 2}}, "Flat": {"fare": {"train": 2}}}
    text = write_report(mode_fit, price="fare", scenarios=scenarios, units={"time": "minutes", "fare": "dollars"}).text
    fare = mode_fit.data.to_long().query("item == 'train'")["fare"].mean()
    assert f"“Dearer”: the average fare of train goes from {fare:.1f} to {2 * fare:.0f} dollars." in text
    assert f"“Flat”: the average fare of train goes from {fare:.1f} to 2.00 dollars." in text
    beta = mode_fit.summary()["mean"]
    assert f"a value of time of {60 * beta['beta[time]'] / beta['beta[fare]']:.3g} dollars an hour" in text
    markets = {"Today": MARKET, "Discount": MARKET.assign(price=[2.0, 4.0])}
    text = write_report(conjoint_fit, scenarios=markets, units={"warranty": "years"}).text
    assert "theirs has brand bolt, price 4 and warranty 1 year." in text
    assert "“Discount”: ours has price 2; otherwise as in the first market." in text
    with pytest.raises(bd.ModelError, match="Did you mean 'fare'"):
        write_report(mode_fit, units={"fares": "dollars"})
