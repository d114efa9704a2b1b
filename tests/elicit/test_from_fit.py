"""A loop that starts from a fit, and learns each respondent's own utilities."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy.special import log_expit, softmax

import bayesdyad as bd
from bayesdyad.elicit import Query
from bayesdyad.elicit.particles import PARTICLE_COUNT, Particles
from bayesdyad.elicit.population import Population
from bayesdyad.elicit.respondents import DRAW_COUNT
from tests.pymc_interop.made_up import fit_of, normals

ITEMS = list("abcdef")
# Whoever likes a likes b and dislikes e and f. Older people prefer c to d.
LOADINGS = np.array([1.0, 1, 0, 0, -1, -1])
AGE_SLOPES = np.array([0, 0, 1.0, -1, 0, 0])
PEOPLE = pd.DataFrame({"age": [-1.5, 1.5]}, ["young", "old"])
QUIET = {"random_seed": 0, "progressbar": False}


def simulate(people, rankings_each, seed=0):
    rng = np.random.default_rng(seed)
    age = rng.normal(size=people)
    utility = np.outer(age, AGE_SLOPES) + 1.5 * np.outer(rng.normal(size=people), LOADINGS)
    person = np.repeat(np.arange(people), rankings_each)
    scores = pd.DataFrame(utility[person] + rng.gumbel(size=(len(person), 6)), columns=ITEMS)
    features = pd.DataFrame({"age": age[person]})
    return bd.Rankings.from_scores(scores, groups={"person": person}, context_features=features)


@pytest.fixture(scope="module")
def fit():
    return bd.Model(simulate(200, 1), bd.Bilinear()).fit("laplace", draws=100, **QUIET)


def test_the_filter_follows_the_exact_posterior_through_resampling(rng):
    grid = np.stack(np.meshgrid(*[np.linspace(-12, 12, 401)] * 2), axis=-1).reshape(-1, 2)
    directions = rng.normal(size=(40, 2))
    directions *= np.sign(directions @ [2.5, -3] + rng.logistic(size=40))[:, None]
    weights = softmax(log_expit(grid @ directions.T).sum(axis=1) - (grid**2).sum(axis=1) / 8)
    mean = weights @ grid
    sd = np.sqrt(weights @ (grid - mean) ** 2)
    particles = Particles.from_draws(rng.normal(0, 2, (PARTICLE_COUNT, 2)), rng)
    for direction in directions:
        particles = particles.condition(np.arange(2), lambda utility, own=direction: log_expit(utility @ own), rng)
    draws = particles.thin(DRAW_COUNT, rng).get_utilities(np.arange(2))
    assert (np.abs(draws.mean(axis=0) - mean) < 4 * sd / np.sqrt(DRAW_COUNT)).all()
    assert (np.abs(draws.std(axis=0) - sd) < 4 * sd / np.sqrt(2 * DRAW_COUNT)).all()


def test_a_respondent_starts_from_their_features_and_one_answer_informs_correlated_items(fit):
    loop = bd.Elicitation(fit, PEOPLE, random_seed=0)
    young, old = (loop.standings(person)["utility"] for person in PEOPLE.index)
    assert (young["d"] > young["c"], old["d"] > old["c"]) == (True, False)
    loop.tell(Query("young", ["a", "e"]), ["e", "a"])
    assert loop.current_fit.pairwise_probabilities(["young"], of="utility").sel(item="f", opponent="b") > 0.7
    pd.testing.assert_series_equal(loop.standings("old")["utility"], old)
    assert loop.ask().context == "old"
    loop.undo()
    pd.testing.assert_series_equal(loop.standings("young")["utility"], young)


def test_the_added_term_recovers_the_deviation_of_repeated_rankings():
    pooled = bd.Model(simulate(150, 4), bd.Bilinear()).fit("map", **QUIET)
    deviation = Population.from_fit(pooled, None).deviation
    covariance = deviation.cholesky_factor @ deviation.cholesky_factor.T
    contrast = LOADINGS / 4
    # The sd of 150 people's own loadings has a standard error of 1.5 / √300, and their estimates add as much again.
    assert np.sqrt(contrast @ covariance @ contrast) == pytest.approx(1.5, abs=4 * 1.5 / np.sqrt(150))
    assert np.sqrt(AGE_SLOPES @ covariance @ AGE_SLOPES) / 2 < 0.75


def build_own_fit():
    with pm.Model(coords={"item": ITEMS, "person": range(4)}) as model:
        utility = pm.Normal("utility", 0, 2, dims=("person", "item"))
        bd.PlackettLuce("y", utility[np.arange(8) // 2], observed=np.tile(np.arange(6), (8, 1)))
    return fit_of(model, {"utility": normals(4, 6) + 10 * LOADINGS})


def test_a_users_hierarchical_model_knows_its_own_people_and_draws_new_ones():
    loop = bd.Elicitation(build_own_fit(), [2, "stranger"], random_seed=0)
    assert set(loop.standings(2).index[:2]) == {"a", "b"}
    draws = loop.current_fit.utility(["stranger"])
    assert draws.std() == pytest.approx(2, abs=4 * 2 / np.sqrt(2 * draws.size))
    assert draws.mean() == pytest.approx(0, abs=4 * 2 / np.sqrt(draws.size))


@pytest.mark.filterwarnings("ignore::bayesdyad.BayesDyadWarning")
@pytest.mark.parametrize(
    "build_fit",
    [
        lambda data: bd.Model(data, bd.Items() + bd.Varying("person")).fit("map", **QUIET),
        lambda data: bd.Model(data, bd.Items(), bd.PlackettLuceFamily(scale_by="person")).fit("map", **QUIET),
        lambda data: bd.Model(data, bd.Items(), bd.LovaszMallowsFamily(bd.lovasz.DCG())).fit("map", **QUIET),
        lambda data: bd.Mixture(bd.Model(data, bd.Items()), 2, by="person").fit("map", **QUIET),
    ],
    ids=["varying", "raters", "lovasz", "mixture"],
)
@pytest.mark.slow
def test_a_fit_of_any_kind_learns_a_respondent(build_fit):
    loop = bd.Elicitation(build_fit(simulate(30, 2)), size=3, budget=8, random_seed=0)
    while query := loop.ask():
        loop.tell(query, sorted(query.items))
    # In the population a and f are equal, so this is 1/2 before any answer.
    assert loop.current_fit.pairwise_probabilities(of="utility").sel(item="a", opponent="f") > 0.9


def test_products_with_dyad_features_and_a_none_option_resume_from_the_log(pooled, conjoint, tmp_path):
    products = pd.DataFrame({"brand": conjoint.dyad_features["brand"].cat.categories[[0, 1, 2, 0]]}, list("abcd"))
    products = products.assign(price=[2.0, 3, 4, 4], warranty=[1, 2, 1, 2])
    options = {"answer": "best", "log": tmp_path / "log", "random_seed": 0}
    with bd.Elicitation(pooled, ["ann", "bob"], products, **options) as loop:
        for _ in range(4):
            query = loop.ask()
            assert (len(query.items), query.items[-1]) == (3, "none")
            loop.tell(query, query.items[0])
        expected = loop.ask(), loop.standings("bob")
    with bd.Elicitation(pooled, ["ann", "bob"], products, **options) as loop:
        assert loop.history["context"].tolist() == ["ann", "bob"] * 2
        assert loop.ask() == expected[0]
        pd.testing.assert_frame_equal(loop.standings("bob"), expected[1])


@pytest.mark.parametrize("rankings_each", [1, 4])
def test_replay_follows_each_respondent(fit, rankings_each):
    data = simulate(5, 1, seed=1)[np.repeat(np.arange(5), rankings_each)]
    curves = bd.elicit.replay(data, fit, "auto", [0, 8], by="person", random_seed=0)
    taus = curves.pivot(index="run", columns="questions", values="kendall_tau")
    assert len(taus) == 5
    assert taus[8].mean() > taus[0].mean()


def test_arguments_of_the_other_start_are_refused(fit):
    with pytest.raises(bd.ModelError, match="takes no data="):
        bd.Elicitation(fit, PEOPLE, data=fit.data)
    with pytest.raises(bd.ModelError, match="takes no by="):
        bd.Elicitation(bd.Items(), items=ITEMS, by="person")
    with pytest.raises(bd.DataError, match="age"):
        bd.elicit.Interviews(fit).ask("ann")
