"""Market results do not depend on labels, codes or batches, and weights mean the same in each."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import bayesdyad as bd

PRODUCTS = pd.DataFrame({"price": [2, 5]}, index=["cheap", "dear"])


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    rows = np.arange(3600)
    table = pd.DataFrame({"id": rows // 30, "task": rows // 3, "mode": np.array(["bus", "car", "train"])[rows % 3]})
    table = table.assign(
        price=rng.choice([2.0, 3.0, 4.0, 5.0], len(rows)),
        time=rng.uniform(1, 4, len(rows)),
        seats=rng.choice([1, 2, 4], len(rows)),
        comfort=rng.choice(["plain", "soft"], len(rows)),
        region=1 + table["id"] // 40,
    )
    utility = -0.3 * (1 + rows % 3) * (table["time"] - 2.5) - (0.4 + 0.2 * table["region"]) * table["price"]
    noisy_utility = utility + 0.5 * (table["comfort"] == "soft") + rng.gumbel(size=len(rows))
    return table.assign(chosen=noisy_utility == noisy_utility.groupby(table["task"]).transform("max"))


def build_choices(table):
    features = ["price", "time", "seats", "comfort"]
    return bd.Rankings.from_choices(
        table, "task", "mode", groups="id", context_features=["region"], dyad_features=features
    )


def test_willingness_to_pay_by_item_and_against_a_reference(table):
    fit = bd.Model(build_choices(table), "price + comfort + time:item").fit("mle")
    estimates = fit.summary()["mean"]
    actual = bd.market.willingness_to_pay(fit, "price", reference=["plain", "car"])["mean"]
    times = estimates.filter(like="time").set_axis(["time:item=bus", "time:item=car", "time:item=train"])
    constants = estimates.filter(like="worth").to_numpy() + times.to_numpy() * table["time"].mean()
    comfort = estimates["beta[comfort=soft]"] - estimates["beta[comfort=plain]"]
    gains = {**times, "comfort=soft": comfort, "bus": constants[0] - constants[1], "train": constants[2] - constants[1]}
    assert actual.to_dict() == pytest.approx((pd.Series(gains) / -estimates["beta[price]"]).to_dict())
    with pytest.raises(bd.ModelError, match="Did you mean 'car'"):
        bd.market.willingness_to_pay(fit, "price", reference="Car")


def test_a_price_slope_by_category_gives_rows_by_category(table):
    fit = bd.Model(build_choices(table), "0 + time + price:comfort").fit("mle")
    estimates = fit.summary()["mean"]
    actual = bd.market.willingness_to_pay(fit, "price")["mean"]
    expected = -estimates["beta[time]"] / estimates.filter(like="price")
    np.testing.assert_allclose(actual[["time:comfort=plain", "time:comfort=soft"]], expected)


def test_part_worths_do_not_depend_on_which_item_sorts_first(table):
    results = []
    for variant in (table, table.replace({"mode": {"train": "a train"}})):
        fit = bd.Model(build_choices(variant), "price + time:item").fit("mle")
        results.append([*bd.survey.part_worths(fit).loc["time", "mean"], *bd.survey.importance(fit)["mean"]])
    np.testing.assert_allclose(*results, atol=1e-4)


def test_a_number_that_a_formula_made_a_category(table):
    fit = bd.Model(build_choices(table), "0 + price + C(seats)").fit("mle")
    estimates = fit.summary()["mean"]
    actual = bd.market.willingness_to_pay(fit, "price", reference={"seats": 1})["mean"]
    assert actual.index.tolist() == ["seats=2", "seats=4"]
    np.testing.assert_allclose(actual, estimates.filter(like="seats") / -estimates["beta[price]"])
    with pytest.raises(bd.ModelError, match="is a category"):
        bd.market.forecast_elasticities(fit, "seats")


def test_elasticity_of_a_spline_at_the_highest_price(table):
    fit = bd.Model(build_choices(table), "0 + bs(price, 3)").fit("mle")
    elasticities = bd.market.elasticities(fit, PRODUCTS.assign(price=[5, 4.99999]), "price")["mean"]
    assert elasticities["cheap"] == pytest.approx(elasticities["dear"], rel=1e-3)


def test_segments_of_a_coded_trait_are_refused(table):
    fit = bd.Model(build_choices(table), "0 + price + price:region").fit("mle")
    for options in ({"by": "region"}, {"segment": {"region": 2}}):
        with pytest.raises(bd.ModelError, match="one linear trend"):
            bd.market.shares(fit, PRODUCTS, **options)
    assert len(bd.market.shares(fit, PRODUCTS, by=table.groupby("id")["region"].first())) == 6
    assert len(bd.market.forecast_shares(bd.Model(fit.data, "price:C(region)").fit("mle"), by="region")) == 9


def test_the_datas_survey_weights_weight_the_people(table):
    data = build_choices(table)
    weights = pd.Series(np.where(np.arange(120) < 40, 2.5, 0.25))
    weighted = replace(data, weights=weights[data.groups["id"].astype(int)].to_numpy())
    fit = bd.Model(weighted, "0 + price + price:region").fit("mle")
    by_person = bd.market.shares(fit, PRODUCTS, by="id")["mean"].unstack()
    expected = np.average(by_person, axis=0, weights=weights)
    for options in ({}, {"weights": weights}):
        np.testing.assert_allclose(bd.market.shares(fit, PRODUCTS, **options)["mean"], expected)


def test_averages_over_batches_that_were_not_kept_are_refused(table):
    first, second = build_choices(table[table["id"] < 60]), build_choices(table[table["id"] >= 60])
    fit = bd.Model(first, "0 + price + price:region").fit("map").partial_fit(second)
    for compute in (lambda: bd.market.shares(fit, PRODUCTS), lambda: bd.market.forecast_shares(fit)):
        with pytest.raises(bd.DataError, match="partial_fit keeps only"):
            compute()
    assert bd.market.forecast_shares(fit, dyads=second)["mean"].sum() == pytest.approx(1)


def test_a_frame_of_several_tasks_is_not_one_market(table):
    with pytest.raises(bd.DataError, match="holds 2 choice sets"):
        bd.market.shares(bd.Model(build_choices(table), "price").fit("mle"), table[:6])


def test_items_are_compared_on_neutral_ground():
    games = pd.DataFrame({"left": list("aabbcc"), "right": list("bcacab")}).loc[np.arange(120) % 6]
    games["winner"] = np.where(np.random.default_rng(0).random(120) < 0.7, "left", "right")
    data = bd.Rankings.from_pairs(games.reset_index(drop=True), advantage=True)
    fit = bd.Model(data, "advantage:item").fit("mle")
    worths = fit.summary()["mean"].filter(like="worth").to_numpy()
    np.testing.assert_allclose(bd.survey.part_worths(fit).loc["item", "mean"], worths)
    shares = bd.market.shares(fit, pd.DataFrame(index=list("abc")))["mean"]
    np.testing.assert_allclose(shares, np.exp(worths) / np.exp(worths).sum())
