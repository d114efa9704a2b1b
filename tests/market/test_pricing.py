"""The best price, against the closed form of a logit."""

import numpy as np
import pytest
from scipy import optimize
from scipy.special import lambertw, logsumexp

import bayesdyad as bd
from tests.market.by_hand import assert_summarises, design

COST = 1.0


def compute_logit_optima(fit, products):
    """Return each draw's (price, share, profit), its log odds at a price of COST, and its price slope."""
    [table] = fit.posterior.tables()
    names = table.coords["beta_feature"]
    slopes = table.values.reshape(-1, len(names))
    utility = slopes @ design(products.assign(price=[COST, 3.0, 2.0]), names.to_numpy(), none=True).to_numpy().T
    log_odds = utility[:, 0] - logsumexp(utility[:, 1:], axis=1)
    price_slopes = slopes[:, names.get_loc("price")]
    odds = lambertw(np.exp(log_odds - 1)).real
    optima = [COST - (1 + odds) / price_slopes, odds / (1 + odds), -odds / price_slopes]
    return np.column_stack(optima), log_odds, price_slopes


def test_the_optimum_of_each_draw_and_of_the_expected_profit(pooled, products):
    optima, log_odds, slopes = compute_logit_optima(pooled, products)
    table = bd.market.optimize_price(pooled, products, "premium", "price", cost=COST, none=True, bounds=(1, 7))
    assert_summarises(table, optima, atol=1e-4)
    best = optimize.minimize_scalar(lambda margin: -np.mean(margin / (1 + np.exp(-log_odds - slopes * margin))), (1, 3))
    np.testing.assert_allclose(table.loc[["price", "profit"], "best"], [COST + best.x, -best.fun], atol=1e-4)


def test_a_point_estimate_has_the_delta_methods_interval(conjoint, pooled, products):
    arguments = products, "premium", "price"
    point = bd.market.optimize_price(bd.Model(conjoint, bd.Linear()).fit("mle"), *arguments, cost=COST, none=True)
    drawn = bd.market.optimize_price(pooled, *arguments, cost=COST, none=True)
    np.testing.assert_allclose(point["best"], point["mean"])
    np.testing.assert_allclose(point["sd"], drawn["sd"], rtol=4 / np.sqrt(2 * 400))


def test_segments_have_their_own_optima(hierarchical, products):
    options = {"cost": COST, "none": True, "draws": 20, "bounds": (2, 5)}
    by_region = bd.market.optimize_price(hierarchical, products, "premium", "price", by="region", **options)
    south = bd.market.optimize_price(hierarchical, products, "premium", "price", segment={"region": "south"}, **options)
    np.testing.assert_allclose(by_region.loc["south"], south)


def test_an_optimum_past_the_data_needs_bounds(pooled, products):
    with pytest.raises(bd.ModelError, match="end of the training range"):
        bd.market.optimize_price(pooled, products, "premium", "price", cost=4.5)
    table = bd.market.optimize_price(pooled, products, "premium", "price", cost=4.5, bounds=(2, 5))
    assert table.loc["price", "best"] == 5
    for options, message in [({"bounds": (5, 2)}, "lowest and the highest"), ({"cost": 50}, "no margin")]:
        with pytest.raises(bd.ModelError, match=message):
            bd.market.optimize_price(pooled, products, "premium", "price", **options)
