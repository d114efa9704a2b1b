"""With one slope, every integral over a person is one-dimensional, and the population's posterior fits on a grid."""

import numpy as np
import pytest
from scipy import stats
from scipy.special import logsumexp, softmax

import bayesdyad as bd
from bayesdyad.errors import holding_warnings
from tests.surveys import QUIET, rankings_of, table_of

pytestmark = pytest.mark.filterwarnings("ignore::bayesdyad.errors.ConvergenceWarning")

PEOPLE = 40
TASKS = 4
SLOPES = np.linspace(-16, 16, 641)
# In the feature's own units.
MEANS, SPREADS = (grid.ravel() for grid in np.meshgrid(np.linspace(-1, 3.5, 41), np.geomspace(0.05, 5, 41)))
MEAN_SCALE = 2.0
UTILITY = bd.Linear(scale=MEAN_SCALE) + bd.Varying("person", ["x0"], correlated=True)


def table(people, first=0):
    rng = np.random.default_rng(first)
    return table_of(rng.normal(1, 1.2, (people, 1)), TASKS, rng, first=first)


def log_likelihoods(table, slopes):
    """Return the Plackett-Luce log-likelihood of each person's answers at each slope."""
    features = table.sort_values(["ranking", "rank"])["x0"].to_numpy().reshape(-1, TASKS, 3)
    utility = features[..., None] * slopes
    return sum(utility[:, :, place] - logsumexp(utility[:, :, place:], axis=2) for place in range(2)).sum(axis=1)


def integrated(table, means, spreads):
    """Return it for each person and population, with the slope integrated out."""
    masses = softmax(stats.norm.logpdf(SLOPES[:, None], means, spreads), axis=0)
    return np.log(np.exp(log_likelihoods(table, SLOPES)) @ masses)


@pytest.fixture(scope="module")
def model():
    return bd.Model(rankings_of(table(PEOPLE)), UTILITY)


@pytest.fixture(scope="module")
def fits(model):
    return {
        "nuts": model.fit("nuts", 600, 2, cores=1, **QUIET),
        "laplace": model.fit("laplace", 600, 2, **QUIET),
        "map": model.fit("map", **QUIET),
    }


def on_the_grid(model, people):
    [[unit]] = model.specification.components[-1].to_own_units()
    log_prior = stats.norm.logpdf(MEANS / unit, 0, MEAN_SCALE) + stats.norm.logpdf(np.log(SPREADS / unit))
    total = log_prior + integrated(table(people), MEANS, SPREADS).sum(axis=0)
    return total - logsumexp(total)


@pytest.fixture(scope="module")
def log_posterior(model):
    return on_the_grid(model, PEOPLE)


def moments(values, log_masses):
    mean = np.exp(log_masses) @ values
    return mean, np.sqrt(np.exp(log_masses) @ (values - mean) ** 2)


def assert_population(fit, log_posterior):
    summary = fit.summary()
    for row, values in (("beta[x0]", MEANS), ("by_person_spread[x0]", SPREADS)):
        mean, sd = moments(values, log_posterior)
        found = summary.loc[row]
        # The approximation has a bias of its own, which is worth about 200 draws here.
        error = sd / np.sqrt(found.get("ess_bulk", 200))
        assert abs(found["mean"] - mean) < 4 * error
        assert abs(found["sd"] - sd) < 4 * error


@pytest.mark.parametrize("method", ["nuts", "laplace"])
def test_the_populations_mean_and_spread(fits, log_posterior, method):
    assert_population(fits[method], log_posterior)


def test_laplace_with_a_few_people():
    model = bd.Model(rankings_of(table(10)), UTILITY)
    assert_population(model.fit("laplace", 600, 2, **QUIET), on_the_grid(model, 10))


def test_a_point_estimate_is_near_the_posterior_mean_and_not_shrunk(fits, log_posterior):
    mean, sd = moments(MEANS, log_posterior)
    assert abs(fits["map"].population()["mean"].item() - mean) < 0.3 * sd


def assert_individuals(fit, log_posterior, effective_draws):
    own = log_likelihoods(table(PEOPLE), SLOPES)
    others = softmax(log_posterior - integrated(table(PEOPLE), MEANS, SPREADS), axis=1)
    priors = others @ softmax(stats.norm.logpdf(SLOPES[:, None], MEANS, SPREADS), axis=0).T
    masses = softmax(own + np.log(priors), axis=1)
    means = masses @ SLOPES
    sds = np.sqrt(masses @ SLOPES**2 - means**2)
    draws = fit.individuals().values.reshape(-1, PEOPLE)
    assert np.abs((draws.mean(axis=0) - means) / sds).max() < 4.5 / np.sqrt(effective_draws)
    assert np.mean(draws.std(axis=0) / sds) == pytest.approx(1, abs=1 / np.sqrt(effective_draws))


@pytest.mark.parametrize("method", ["nuts", "laplace"])
def test_each_persons_slope(fits, log_posterior, method):
    assert_individuals(fits[method], log_posterior, 400)


@pytest.mark.parametrize("method", ["nuts", "hmc", "laplace"])
def test_thinned_draws_are_of_the_same_posterior(model, log_posterior, monkeypatch, method):
    expected_method = method
    if method == "hmc":
        monkeypatch.setattr(bd.limits, "NUTS_EFFECTS", PEOPLE - 1)
        method = "auto"
    monkeypatch.setattr(bd.limits, "GROUP_DRAW_BYTES", 8 * PEOPLE * 400)
    fit = model.fit(method, 1000, 2, **QUIET, **({"cores": 1} if method == "nuts" else {}))
    assert fit.method == expected_method
    assert 150 < fit.individuals().sizes["draw"] <= 230
    assert "GROUP_DRAW_BYTES" in repr(fit)
    assert_population(fit, log_posterior)
    assert_individuals(fit, log_posterior, 200)
    # Each kept draw of the people belongs with its own draw of the population.
    spreads = fit.individuals().std("person").values.ravel()
    assert np.corrcoef(spreads, fit.population()["spread"].values.ravel())[0, 1] > 0.6
    monkeypatch.setattr(bd.limits, "GROUP_DRAW_BYTES", 8 * PEOPLE)
    with pytest.raises(bd.LimitError, match="GROUP_DRAW_BYTES"):
        model.fit(method, **QUIET)


@pytest.mark.parametrize("method", ["nuts", "laplace", "map"])
def test_a_new_persons_answers_are_scored_together_with_their_slope_integrated_out(fits, method):
    new = table(10, first=100)
    population = fits[method].population()
    by_draw = integrated(new, population["mean"].values.ravel(), population["spread"].values.ravel())
    expected = np.sum(logsumexp(by_draw, axis=1) - np.log(by_draw.shape[1]))
    # The score takes 200 of the draws. Importance sampling adds about 0.03 for each person and draw.
    error = np.hypot(by_draw.sum(axis=0).std(), 0.03 * np.sqrt(10)) / np.sqrt(min(by_draw.shape[1], 200))
    assert abs(fits[method].score(rankings_of(new))["log_likelihood"] - expected) < 4 * error


def test_the_integral_over_a_new_person_holds_for_features_far_larger_than_in_training(fits):
    new = table(10, first=100)
    new["x0"] *= 200
    population = fits["map"].population()
    slopes, step = np.linspace(-8, 8, 64001, retstep=True)
    log_prior = stats.norm.logpdf(slopes, population["mean"].item(), population["spread"].item())
    expected = logsumexp(log_likelihoods(new, slopes) + log_prior + np.log(step), axis=1).sum()
    with holding_warnings():  # Of extrapolation.
        actual = fits["map"].score(rankings_of(new))["log_likelihood"]
    # Each person's 2,048 importance weights have a variance below 1.
    assert actual == pytest.approx(expected, abs=4 * np.sqrt(10 / 2048))


def test_leaving_one_person_out(fits, log_posterior):
    by_population = integrated(table(PEOPLE), MEANS, SPREADS)
    expected = -logsumexp(log_posterior - by_population, axis=1)
    _, sds = np.transpose([moments(own, log_posterior) for own in by_population])
    found = fits["nuts"].loo("person", max_refits=0).pointwise["elpd"]
    assert (np.abs(found - expected) < 4.5 * np.hypot(sds, 0.05) / np.sqrt(100)).all()


def test_a_signed_slope_has_a_log_normal_population():
    rng = np.random.default_rng(0)
    answers = table_of(-rng.lognormal(0, 0.6, (PEOPLE, 1)), TASKS, rng)
    model = bd.Model(rankings_of(answers), bd.Varying("person", ["x0"], signs={"x0": -1}, scale=0.6))
    [[unit]] = model.specification.components[-1].to_own_units()
    logs = np.linspace(-6, 5, 1101)
    centres = np.linspace(-2, 2, 201)
    masses = softmax(stats.norm.logpdf(logs[:, None], centres, 0.6), axis=0)
    total = np.log(np.exp(log_likelihoods(answers, -unit * np.exp(logs))) @ masses).sum(axis=0)
    total += stats.norm.logpdf(centres, 0, 1.5)
    mean, sd = moments(-unit * np.exp(centres + 0.6**2 / 2), total - logsumexp(total))
    for fit in (model.fit("nuts", 400, 2, cores=1, **QUIET), model.fit("laplace", 400, 2, **QUIET)):
        found = fit.summary().loc["by_person_mean[x0]"]
        assert abs(found["mean"] - mean) < 4 * sd / np.sqrt(found.get("ess_bulk", 200))
        assert (fit.individuals() < 0).all()
