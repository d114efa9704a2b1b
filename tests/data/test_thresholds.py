"""The none option, dual response and anchored MaxDiff."""

import itertools

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy.special import expit, softmax

import bayesdyad as bd
from tests import oracles

ATTRIBUTES = ["price", "brand"]
BRANDS = {"x": 0.8, "y": 0.0, "z": -0.8}
PRICE = -0.5
NONE = -1.5
WORTHS = pd.Series({"a": 1.2, "b": 0.5, "c": 0.0, "d": -0.4, "e": -1.3})
ANCHOR = 0.3


def conjoint(tasks, seed=0):
    """Three products in each task, with the forced choice, and whether it beats buying nothing."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"task": np.repeat(np.arange(tasks), 3), "alt": [1, 2, 3] * tasks})
    table["id"] = table["task"] // 10
    table["price"] = rng.uniform(2, 6, len(table))
    table["brand"] = rng.choice(list(BRANDS), len(table))
    liking = PRICE * table["price"] + table["brand"].map(BRANDS) + rng.gumbel(size=len(table))
    highest = liking.groupby(table["task"]).transform("max")
    table["forced"] = liking == highest
    table["buy"] = highest > NONE + rng.gumbel(size=tasks).repeat(3)
    return table.assign(chosen=table["forced"] & table["buy"])


def with_none(table, **options):
    return bd.Rankings.from_choices(table, "task", "alt", none="none", groups="id", dyad_features=ATTRIBUTES, **options)


def dual(table):
    return with_none(table, chosen="forced", dual_response="buy")


def by_hand(table, slopes):
    """Each product's worth, and the none option's, from the reported coefficients alone."""
    utility = table["price"] * slopes["beta[price]"] + [slopes[f"beta[brand={brand}]"] for brand in table["brand"]]
    return np.exp(utility.to_numpy()).reshape(-1, 3), np.exp(slopes["beta[none]"])


def assert_recovers(fit, truth):
    summary = fit.summary().loc[list(truth)]
    assert (np.abs(summary["mean"] - list(truth.values())) < 4 * summary["sd"]).all()
    assert (summary["sd"] < 0.15).all()


@pytest.mark.parametrize("build", [with_none, dual])
def test_choices_have_their_exact_likelihood_and_recover_the_truth(build):
    table = conjoint(3000)
    data = build(table)
    fit = bd.Model(data, bd.Linear()).fit("mle")
    slopes = fit.summary()["mean"]
    assert slopes.index.tolist() == ["beta[price]", *(f"beta[brand={brand}]" for brand in BRANDS), "beta[none]"]
    assert_recovers(fit, {"beta[price]": PRICE, "beta[none]": NONE, "beta[brand=x]": 0.8, "beta[brand=z]": -0.8})

    worths, none = by_hand(table, slopes)
    total = worths.sum(axis=1)
    favourite = worths[table["forced"].to_numpy().reshape(-1, 3)]
    declines = none / (total + none) * (favourite / total if build is dual else 1)
    chances = np.where(table["buy"][::3], favourite / (total + none), declines)
    assert fit.score(data)["log_likelihood"] == pytest.approx(np.log(chances).sum())


@pytest.mark.parametrize("kind", [object, "category"])
@pytest.mark.parametrize("junk", [(np.nan, None), (0, "none"), (99, "")])
def test_whatever_the_none_rows_hold_is_not_read(kind, junk):
    table = conjoint(20)
    rows = table[::3].assign(alt="none", chosen=~table["buy"], price=junk[0], brand=junk[1])
    listed = with_none(pd.concat([table, rows], ignore_index=True).astype({"brand": kind}))
    assert listed.dyad_features["brand"].cat.categories.tolist() == list(BRANDS)
    pd.testing.assert_frame_equal(listed.to_long(), with_none(table).to_long(), check_categorical=False)


def test_every_layout_of_choices_takes_a_none_option():
    expected = [["b", bd.Unordered(["a", "no"])], ["no", bd.Unordered(["a", "b"])]]
    rows = pd.DataFrame({"first": "a", "second": "b", "chosen": ["b", "no"], "letter": ["B", "C"]})
    long = pd.DataFrame({"task": [0, 0, 0, 1, 1], "item": ["a", "b", "no", "a", "b"], "chosen": [0, 1, 0, 0, 0]})
    long["colour"] = pd.Categorical(["red", "blue", "n/a", "red", "blue"])
    features = pd.DataFrame({"colour": ["red", "blue"]}, ["a", "b"])
    for data in (
        bd.Rankings.from_choices(rows, none="no", item_features=features),
        bd.Rankings.from_choices(rows, offered=["first", "second"], none="no", item_features=features),
        bd.Rankings.from_choices(rows, chosen="letter", offered=["first", "second"], none="no", item_features=features),
        bd.Rankings.from_choices(long, "task", "item", none="no", item_features=["colour"]),
    ):
        assert data.to_orderings() == expected
        assert data.item_features["colour"].cat.codes.tolist() == [1, 0, -1]
        assert bd.Rankings.concat([data, data[:1]]).columns["none"] == "no"
        assert "none" not in data.select(items=["a", "b"]).columns
    forced = rows.assign(chosen=["b", "a"], buy=["no", None])
    for offered in (None, ["first", "second"]):
        data = bd.Rankings.from_choices(forced, offered=offered, dual_response="buy")
        assert data.to_orderings() == [["none", "b", "a"], ["a", "b"]]


def test_predictions_with_and_without_none_survive_saving(tmp_path):
    data = with_none(conjoint(200))
    bd.Model(data[:150], bd.Linear()).fit("map").save(tmp_path / "fit.nc")
    fit = bd.load(tmp_path / "fit.nc")
    products = pd.DataFrame({"alt": [1, 2, 3], "price": [3, 4, 5], "brand": ["z", "x", "x"]})
    worths, none = by_hand(products, fit.summary()["mean"])
    for frame, masses in ((products, worths[0]), (fit.data.append_none(products), [*worths[0], none])):
        np.testing.assert_allclose(fit.top_k_probabilities(1, dyads=frame)[0], softmax(np.log(masses)))
    assert np.isfinite(fit.top_k_probabilities(1)).all()

    two_sets = data.append_none(data.append_none(products.assign(task=[7, 7, 8], id=3)))
    assert two_sets[["task", "alt", "id", "none"]][3:].to_numpy().tolist() == [[7, "none", 3, 1], [8, "none", 3, 1]]
    assert data.append_none(products.set_index("alt")).index.tolist() == [1, 2, 3, "none"]


def test_blank_categories_reach_feature_maps_and_pymc_models():
    data = with_none(conjoint(50))
    mapped = bd.Linear(feature_map=lambda dyads: dyads[[*ATTRIBUTES, "none"]])
    first, second = (bd.Model(data, term).fit("mle").summary()["mean"] for term in (mapped, bd.Linear()))
    pd.testing.assert_series_equal(first, second)
    with pm.Model():
        positions = bd.Dyads(data)["brand"].get_value()
    np.testing.assert_array_equal(positions, data.dyad_features["brand"].cat.codes.clip(0))


def test_the_constant_can_vary_between_people():
    table = conjoint(200)
    table["chosen"] = table["forced"] & (table["id"] % 2 == 0)
    fit = bd.Model(with_none(table), bd.Linear() + bd.Varying("id", ["none", "brand"], scale=1)).fit("map")
    products = pd.DataFrame({"task": [0, 1], "id": [0, 1], "alt": 1, "price": 4, "brand": "y"})
    buyer, refuser = fit.top_k_probabilities(1, dyads=fit.data.append_none(products)).sel(item="none")
    assert buyer < 0.5 < refuser


def maxdiff(people, seed=0):
    """Four tasks of four items each, and both kinds of anchoring question."""
    rng = np.random.default_rng(seed)
    sets = rng.permuted(np.tile(np.arange(5), (4 * people, 1)), axis=1)[:, :4]
    liking = WORTHS.to_numpy()[sets] + rng.gumbel(size=sets.shape)
    matter = (liking > ANCHOR + rng.gumbel(size=(len(sets), 1))).sum(axis=1)
    table = pd.DataFrame(WORTHS.index.to_numpy()[sets], columns=list("pqrs"))
    table["best"] = np.array(list("ABCD"))[liking.argmax(axis=1)]
    table["worst"] = np.array(list("ABCD"))[liking.argmin(axis=1)]
    table["matter"] = np.array(["none", "some", "some", "some", "all"])[matter]
    table["id"] = np.arange(len(table)) // 4
    return table, pd.DataFrame(rng.random((people, 5)) < expit(WORTHS.to_numpy() - ANCHOR), columns=WORTHS.index)


def anchored(table, **options):
    return bd.Rankings.from_best_worst(table, list("pqrs"), groups="id", **options)


def log_probabilities(data, family):
    worths = pd.concat([WORTHS, pd.Series({"anchor": ANCHOR})])
    return family.likelihood(data).evaluate(worths[data.items].to_numpy()[data.item_codes], [])[0]


@pytest.mark.parametrize("family", [bd.PlackettLuceFamily(), bd.BestWorstFamily("sequential")])
def test_direct_anchoring_adds_a_logit_for_each_answer(family):
    table, _ = maxdiff(2)
    passes = pd.DataFrame({"a": ["no", "yes"], "e": [None, "yes"]}, [1, 0])
    data = anchored(table, passes=passes)
    assert data[8:].to_orderings() == [["anchor", "a"], ["a", "anchor"], ["e", "anchor"]]
    assert data.groups["id"].tolist()[8:] == [1, 0, 0]
    expected = [*log_probabilities(anchored(table), family), *np.log(expit([-0.9, 0.9, -1.6]))]
    np.testing.assert_allclose(log_probabilities(data, family), expected)
    assert next(bd.TaskSplit().split(data))[1].ids.tolist() == [3, 7]


def test_dual_response_anchoring_sums_the_rankings_that_give_each_answer():
    chances = {}
    for order, chance in oracles.all_orderings([*WORTHS[:4], ANCHOR]).items():
        best, *_, worst = ("ABCD"[item] for item in order if item != 4)
        matter = {0: "none", 4: "all"}.get(order.index(4), "some")
        chances[best, worst, matter] = chances.get((best, worst, matter), 0) + chance
    table = pd.DataFrame(list(chances), columns=["best", "worst", "matter"]).assign(p="a", q="b", r="c", s="d", id=0)
    data = anchored(table, dual_response="matter")
    np.testing.assert_allclose(np.exp(log_probabilities(data, bd.PlackettLuceFamily())), list(chances.values()))


@pytest.mark.parametrize("form", ["passes", "dual_response"])
def test_anchoring_recovers_the_threshold(form):
    table, passes = maxdiff(600)
    data = anchored(table, **{form: passes if form == "passes" else "matter"})
    assert data[:5].columns["anchor"] == "anchor"
    truth = pd.concat([WORTHS, pd.Series({"anchor": ANCHOR})])
    truth -= truth.mean()
    assert_recovers(bd.Model(data, bd.Items()).fit("mle"), truth.rename(lambda item: f"worth[{item}]").to_dict())


def test_an_anchor_among_items_with_features_has_a_constant():
    table, passes = maxdiff(300)
    data = anchored(table, passes=passes, item_features=WORTHS.to_frame("size"))
    fit = bd.Model(data, bd.Linear()).fit("mle")
    assert_recovers(fit, {"beta[size]": 1, "beta[anchor]": ANCHOR})
    slopes = fit.summary()["mean"]
    frame = pd.DataFrame({"item": ["new", "anchor"], "size": [2, None]})
    chance = fit.top_k_probabilities(1, dyads=frame).sel(item="new").item()
    assert chance == pytest.approx(expit(2 * slopes["beta[size]"] - slopes["beta[anchor]"]))


@pytest.mark.parametrize("survey", ["conjoint", "maxdiff"])
def test_a_right_model_of_dual_responses_passes_the_predictive_check(survey):
    if survey == "conjoint":
        model = bd.Model(dual(conjoint(600)), bd.Linear())
    else:
        model = bd.Model(anchored(maxdiff(150)[0], dual_response="matter"), bd.Items())
    assert bd.checks.predictive(model.fit("laplace", random_seed=0), draws=200, random_seed=0).flagged == []


def test_csv_round_trips(tmp_path):
    table, passes = maxdiff(3)
    features = pd.DataFrame({"kind": list("uuvvww")}, list("abcdef"))
    for data, role in (
        (with_none(conjoint(9)), "none"),
        (anchored(table, passes=passes, item_features=features), "anchor"),
    ):
        data.to_csv(tmp_path / "answers.csv")
        copy = bd.read(tmp_path / "answers.csv")
        assert copy.columns[role] == role
        pd.testing.assert_frame_equal(copy.to_long().astype(str), data.to_long().astype(str))


def test_bad_choices_are_refused():
    table = conjoint(6)
    unchosen = itertools.compress(table.index, ~table["forced"])
    for build, changed, message in (
        (dual, table.assign(buy="maybe"), "yes or no"),
        (dual, table.assign(buy=table.index == next(unchosen)), "chosen item's row"),
        (dual, table.assign(alt=["none", 1, 2] * 6), "among the products alone"),
        (dual, table.assign(forced=False), "0 chosen items"),
        (with_none, table.assign(price=[np.inf, *range(17)]), "row 0: features must be finite"),
    ):
        with pytest.raises(bd.DataError, match=message):
            build(changed)
    with pytest.warns(bd.DataWarning, match="never chosen"):
        with_none(table, chosen="forced")
    with pytest.raises(bd.DataError, match="Rename it"):
        bd.Rankings.from_choices(table.assign(none=1), "task", "alt", none=0, dyad_features=["none"])
    with pytest.raises(bd.DataError, match="no none option"):
        bd.datasets.load_travel_mode().append_none(table)


def test_bad_anchors_are_refused():
    table, passes = maxdiff(2)
    for changed, options, message in (
        (table, {"anchor": "bar"}, "only names the anchor"),
        (table, {"passes": passes, "anchor": "a"}, "already called"),
        (table, {"passes": passes.set_axis([0, 7])}, "Unknown person 7"),
        (table, {"passes": passes.rename(columns={"a": "z"})}, "Unknown item 'z'"),
        (table.assign(matter="most"), {"dual_response": "matter"}, '"all", "some" or "none"'),
        (table.assign(matter="some", worst=None), {"dual_response": "matter"}, "both a best and a worst"),
    ):
        with pytest.raises(bd.DataError, match=message):
            anchored(changed, **options)
