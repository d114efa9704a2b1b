"""Teams of members, and the levels of a category."""

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import root
from scipy.special import expit

import bayesdyad as bd

PLAYERS = list("abcdefgh")
SKILLS = pd.Series(np.linspace(1, -1, 8), PLAYERS)
EXTRA = 0.8


@pytest.fixture(scope="module")
def games():
    """Red meets blue with new line-ups each time, of two or three."""
    rng = np.random.default_rng(0)
    rows = []
    for _ in range(400):
        picked = rng.permutation(PLAYERS).tolist()
        red, blue = picked[: rng.integers(2, 4)], picked[3 : rng.integers(5, 7)]
        lead = (SKILLS[red] + EXTRA).sum() - (SKILLS[blue] + EXTRA).sum()
        rows.append(("red", "blue", ", ".join(red), ", ".join(blue), "red" if rng.random() < expit(lead) else "blue"))
    return pd.DataFrame(rows, columns=["left", "right", "reds", "blues", "winner"])


def by_name(games):
    named = games.assign(winner=np.where(games["winner"] == "red", "left", "right"))
    return bd.Rankings.from_pairs(named, "reds", "blues")


def ways(games):
    long = games[["reds", "blues"]].set_axis(["red", "blue"], axis=1).stack().str.split(", ").explode()
    listed = {side: side.split(", ") for side in {*games["reds"], *games["blues"]}}
    return {
        "names": (by_name(games), "item"),
        "dict": (by_name(games), listed),
        "feature": (bd.Rankings.from_pairs(games, dyad_features={"line_up": ("reds", "blues")}), "line_up"),
        "frame": (bd.Rankings.from_pairs(games), long.rename_axis(["match", "team"]).reset_index(name="player")),
    }


@pytest.fixture(scope="module")
def fit(games):
    return bd.Model(by_name(games), bd.Members("item")).fit("laplace", random_seed=0)


@pytest.mark.parametrize("way", ["names", "dict", "feature", "frame"])
def test_each_way_to_give_line_ups_is_a_logistic_regression_on_who_played(games, way, tmp_path):
    data, line_ups = ways(games)[way]
    played = games["reds"].str.get_dummies(", ") - games["blues"].str.get_dummies(", ")
    expected = root(lambda worths: played.T @ ((games["winner"] == "red") - expit(played @ worths)), np.zeros(8)).x
    fit = bd.Model(data, bd.Members(line_ups)).fit("mle")
    found = fit.summary()["mean"]
    np.testing.assert_allclose(found.iloc[:8] + found["member_extra[1]"], expected, atol=1e-4)
    fit.save(tmp_path / "fit.nc")
    assert bd.load(tmp_path / "fit.nc").score(data[:9]).equals(fit.score(data[:9]))


def test_the_mean_weighs_members_by_their_shares():
    teams = {"x": {"a": 3, "b": 1}, "y": ["b", "c"], "z": ["c"]}
    data = bd.Rankings.from_orderings([["x", "y", "z"], ["z", "y", "x"]])
    prior = bd.Model(data, bd.Members(teams, "mean")).sample_prior(1, random_seed=0)
    a, b, c = prior.idata.prior["member"].to_numpy().ravel()
    np.testing.assert_allclose(prior.utility().to_numpy().ravel(), [(3 * a + b) / 4, (b + c) / 2, c])


def test_new_line_ups_and_new_members(fit):
    worths = fit.idata.posterior["member"]
    sides = ["a, b, c, d", ("a", "h"), "a", "h"]
    utility = fit.utility(items=sides).to_numpy()[:, :, 0]
    extra = fit.idata.posterior["member_extra"].to_numpy()[..., 0]
    np.testing.assert_allclose(utility[..., 0], worths[..., :4].sum("member_id") + 4 * extra)
    np.testing.assert_allclose(utility[..., 1], utility[..., 2] + utility[..., 3])

    with pytest.warns(bd.DataWarning, match="Never ranked in training.*'zoe'"):
        utility = fit.utility(items=["a, zoe", "a", "zoe"]).to_numpy()[:, :, 0]
    np.testing.assert_allclose(utility[..., 0], utility[..., 1] + utility[..., 2])
    scale = fit.idata.posterior["member_scale"].to_numpy()
    assert ((utility[..., 2] - extra) / scale).std() == pytest.approx(1, abs=4 / np.sqrt(2 * extra.size))


def test_unequal_sides_are_refused_if_training_had_none():
    data = bd.Rankings.from_orderings([["a,b", "c,d"], ["c,d", "a,b"]])
    fit = bd.Model(data, bd.Members("item")).fit("map")
    with pytest.raises(bd.DataError, match="differ in size"):
        fit.predict(items=["a,b,c", "d"])


def test_an_unbeaten_member_has_no_maximum_likelihood_estimate():
    data = bd.Rankings.from_orderings([["a,b", "c,d"], ["a,c", "b,d"], ["a,d", "b,c"]], unranked="omit")
    with pytest.raises(bd.FitError):
        bd.Model(data, bd.Members("item")).fit("mle")


def test_a_category_is_pooled_as_items_are_and_takes_new_levels(rng):
    cars = np.array([rng.permutation(list("wxyz"))[:3] for _ in range(40)])
    table = pd.DataFrame({"ranking": np.repeat(range(40), 3), "item": list("abc") * 40, "car": cars.ravel()})
    table["score"] = table["car"].map({"w": 2, "x": 1, "y": 0, "z": -1}) + rng.gumbel(size=120)
    data = bd.Rankings.from_long(table, score="score", dyad_features=["car"])
    # Linear leaves the feature alone.
    fit = bd.Model(data, bd.Linear() + bd.Category("car")).fit("laplace", random_seed=0)
    as_items = bd.Model(bd.Rankings.from_long(table, item="car", score="score"), bd.Items()).fit(
        "laplace", random_seed=0
    )
    np.testing.assert_allclose(fit.summary(), as_items.summary(), atol=1e-6)
    with pytest.warns(bd.DataWarning, match="Never ranked in training.*'new'"):
        utility = fit.utility(dyads=pd.DataFrame({"item": list("abc"), "car": ["new", "new", "w"]}))
    assert (utility.sel(item="a") == utility.sel(item="b")).all()
    assert utility.sel(item="a").std() > 2 * utility.sel(item="c").std()


@pytest.mark.parametrize(
    ("line_ups", "reason"),
    [
        ({"red": "ann"}, "must be a list"),
        ({"red": []}, "one or more"),
        ({"red": ["a", "a"]}, "twice"),
        ({"red": {"a": -1}}, "positive number"),
        ({"red": ["a", None]}, "blank"),
        ({"red": ["a"], "bleu": ["b"]}, "no line-up for 'blue'.*bleu"),
        (pd.DataFrame({"x": ["red"], "y": ["a"]}), "They need 'item' and 'member'"),
        (pd.DataFrame({"match": 0, "item": ["red", "blue"], "member": ["a", "b"]}), "in match 1"),
        (["red"], "must be a dict"),
        ("item", "Pass separator="),
        ("squad", "not a feature"),
    ],
)
def test_bad_line_ups(games, line_ups, reason):
    with pytest.raises(bd.BayesDyadError, match=reason):
        bd.Model(bd.Rankings.from_pairs(games), bd.Members(line_ups))
