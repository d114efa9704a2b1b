"""A market simulator: shares, scenario forecasts, elasticities, prices and willingness to pay, from any fit."""

from bayesdyad.market.forecasts import forecast_difference, forecast_elasticities, forecast_shares, forecast_surplus
from bayesdyad.market.pricing import optimize_price
from bayesdyad.market.simulator import difference, elasticities, shares
from bayesdyad.market.valuation import willingness_to_pay

__all__ = [
    "difference",
    "elasticities",
    "forecast_difference",
    "forecast_elasticities",
    "forecast_shares",
    "forecast_surplus",
    "optimize_price",
    "shares",
    "willingness_to_pay",
]
