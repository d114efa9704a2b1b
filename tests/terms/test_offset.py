"""`Offset`, against a logit whose answer is known, and `Fit.without`."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import digamma, expit, logit

import bayesdyad as bd
from tests.cases import featured

pytestmark = pytest.mark.filterwarnings("ignore::bayesdyad.errors.ConvergenceWarning")

QUIET = {"random_seed": 0, "progressbar": False}
WINS = 300
LOSSES = 100
SHIFT = 2.0


def sales(side):
    table = pd.DataFrame({"ranking": [0, 0, 1, 1], "item": list("abab"), "rank": [1, 2, 2, 1]})
    table = table.assign(n=[WINS, WINS, LOSSES, LOSSES], shelf=[SHIFT, 0.0] * 2)
    return bd.Rankings.from_long(table, weight="n", **{f"{side}_features": ["shelf"]})


@pytest.mark.parametrize("side", ["item", "dyad"])
@pytest.mark.parametrize("method", ["nuts", "laplace", "map", "mle"])
def test_the_worths_make_up_the_rest(method, side, tmp_path):
    data = sales(side)
    fit = bd.Model(data, bd.Items(scale=100) + bd.Offset("shelf")).fit(method, 500, 2, **QUIET)
    row = fit.summary().loc["worth[a]"]
    # Under a flat prior on the log odds, the chance of a win is Beta(wins, losses).
    log_odds = digamma(WINS) - digamma(LOSSES) if method == "nuts" else logit(WINS / (WINS + LOSSES))
    error = 1e-5 if fit.plug_in else row["sd"] / np.sqrt(row.get("ess_bulk", 1000))
    assert row["mean"] == pytest.approx((log_odds - SHIFT) / 2, abs=4 * error)
    assert row["sd"] == pytest.approx(np.sqrt(1 / WINS + 1 / LOSSES) / 2, rel=0.15)

    fit.save(tmp_path / "fit.nc")
    back = bd.load(tmp_path / "fit.nc")
    assert back.top_k_probabilities(1, dyads=data[:1]).sel(item="a").item() == pytest.approx(0.75, abs=0.005)
    without = back.without("offset").top_k_probabilities(1).sel(item="a").item()
    assert without == pytest.approx(expit(log_odds - SHIFT), abs=0.005)


def test_linear_leaves_it_out_unless_it_is_named():
    def fitted(linear):
        return bd.Model(featured(), linear + bd.Offset("offer")).fit("mle").summary()["mean"]

    assert "beta[offer]" not in fitted(bd.Linear())
    plain = bd.Model(featured(), bd.Linear(["offer"])).fit("mle").summary()["mean"]
    assert fitted(bd.Linear(["offer"]))["beta[offer]"] == pytest.approx(plain["beta[offer]"] - 1, abs=1e-5)


def test_suggest_does_not_ask_what_the_offset_settles():
    orderings = [list("abc"), list("cba"), list("bac"), list("cab")]
    items = pd.DataFrame({"lead": [0.0, 0.0, 0.0]}, list("abc"))
    data = bd.Rankings.from_orderings(orderings, item_features=items)
    fit = bd.Model(data, bd.Items(scale=1) + bd.Offset("lead")).fit("laplace", **QUIET)
    for leader in "ac":
        offered = items.assign(lead=20.0 * (items.index == leader))
        asked = bd.suggest(fit, 1, items=offered, strategy="information", random_seed=0)
        assert leader not in asked[["item_1", "item_2"]].values


@pytest.mark.parametrize(
    ("utility", "message"),
    [
        (bd.Offset("offer"), "no parameter to fit"),
        (bd.Items() + bd.Offset("brand"), "is a category"),
        (bd.Items() + bd.Offset("age"), "cancels"),
    ],
)
def test_refusals(utility, message):
    with pytest.raises(bd.ModelError, match=message):
        bd.Model(featured(), utility)


@pytest.mark.parametrize(("ties", "family"), [(True, None), (False, bd.LovaszMallowsFamily("learn"))])
def test_without_keeps_the_familys_parameters(ties, family):
    fit = bd.Model(featured(ties=ties), bd.Items() + bd.Linear(["offer"]), family).fit("laplace", 20, 1, **QUIET)
    rest = fit.without("beta")
    pd.testing.assert_frame_equal(rest.summary(), fit.summary().drop(["beta[offer]", "beta_scale"]))
    level = pd.DataFrame({"ranking": 0, "item": list("abc"), "offer": 0.0})
    np.testing.assert_allclose(rest.rank_marginals(dyads=level), fit.rank_marginals(dyads=level), atol=1e-12)


def test_without_takes_the_name_of_a_term_or_of_its_block():
    utility = bd.Items() + bd.Varying("who", ["offer", "price"], name="taste") + bd.Offset("offer", name="known")
    fit = bd.Model(featured(), utility).fit("map")
    worths = fit.summary()["mean"].filter(like="worth[")
    for name in ("taste", "taste_offer"):
        np.testing.assert_allclose(fit.without(name, "known").utility().squeeze(), worths)
    with pytest.raises(bd.ModelError, match="none would be left"):
        fit.without("worth", "taste")
    with pytest.raises(bd.ModelError, match="taste"):
        fit.without("tastes")
