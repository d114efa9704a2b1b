"""The Mallows distribution under each distance, against enumeration."""

import itertools

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from scipy.special import logsumexp
from scipy.stats import chisquare

import bayesdyad as bd
from bayesdyad.kernels.mallows import distances
from tests.oracles import mallows_distance, mallows_log_probability

KINDS = pytest.mark.parametrize("name", distances.DISTANCES)
CONSENSUS = np.array([3, 0, 4, 1, 2])


@KINDS
@pytest.mark.parametrize("theta", [0.0, 0.4, 3.0, 200.0])
def test_every_top_k_list_has_the_weight_of_its_completions(name, theta, rng):
    for size in (1, 2, 6):
        for known, _ in itertools.product(range(size + 1), range(3)):
            places = rng.permutation(size)
            rests = itertools.permutations(places[known:])
            expected = logsumexp([-theta * mallows_distance(name, [*places[:known], *rest]) for rest in rests])
            found = distances.log_weight(distances.DISTANCES.index(name), places, known, theta)
            assert found == pytest.approx(expected, rel=1e-11, abs=1e-11)


@pytest.mark.parametrize(("name", "mean"), [("footrule", (16**2 - 1) / 3), ("spearman", 16 * 255 / 6), ("hamming", 15)])
def test_past_enumeration_the_normaliser_has_the_known_mean_distance(name, mean):
    logs = [distances.log_normaliser(distances.DISTANCES.index(name), 16, theta) for theta in (0.0, 1e-8)]
    assert logs[0] == pytest.approx(np.log(np.arange(1, 17)).sum())
    assert (logs[0] - logs[1]) / 1e-8 == pytest.approx(mean, rel=1e-5)


@pytest.mark.parametrize("name", distances.DISTANCES[1:])
def test_the_distribution_and_its_gradient(name):
    values = np.array([[0, 3, 1, 4, 2], [2, 4, -1, -1, -1], [1, 3, 2, -1, -1]])
    available = np.array([[1, 1, 1, 1, 1], [1, 1, 1, 1, 1], [0, 1, 1, 1, 0]], bool)
    theta = pt.dscalar()
    logp = pm.logp(bd.Mallows.dist(CONSENSUS, theta, [5, 2, 5], available, distance=name), values)
    evaluate = pytensor.function([theta], [logp, pt.grad(logp.sum(), theta)], mode="FAST_COMPILE")

    def expected(theta):
        rows = zip(values, available, strict=True)
        return np.array([mallows_log_probability(name, v[v >= 0], CONSENSUS[a[CONSENSUS]], theta) for v, a in rows])

    found, slope = evaluate(0.7)
    np.testing.assert_allclose(found, expected(0.7), rtol=1e-10)
    assert slope == pytest.approx((expected(0.70001) - expected(0.69999)).sum() / 2e-5, rel=1e-6)
    repeated = pm.logp(bd.Mallows.dist(CONSENSUS, 1.0, distance=name), [0, 0, 1, 2, 3])
    assert repeated.eval(mode="FAST_COMPILE") == -np.inf


@pytest.mark.parametrize("name", distances.DISTANCES[1:])
def test_draws_have_the_enumerated_frequencies(name):
    available = np.array([1, 1, 0, 1, 1], bool)
    variable = bd.Mallows.dist(CONSENSUS, 0.3, available=available, distance=name, size=20_000)
    drawn = pm.draw(variable, random_seed=0, mode="FAST_COMPILE")
    assert (drawn[:, 4] == -1).all()
    orderings, counts = np.unique(drawn[:, :4], axis=0, return_counts=True)
    chances = np.exp([mallows_log_probability(name, ordering, CONSENSUS[:4], 0.3) for ordering in orderings])
    assert len(orderings) == 24
    assert chisquare(counts, 20_000 * chances).pvalue > 1e-3


def test_refusals():
    with pytest.raises(bd.LimitError, match="21 items"):
        bd.Mallows.dist(np.arange(21), 1.0, distance="spearman")
    with pytest.raises(bd.ModelError, match="distance"):
        bd.Mallows.dist(np.arange(3), 1.0, distance="ulam")
    with pytest.raises(bd.ModelError, match="distance"):
        bd.GeneralizedMallows.dist(np.arange(3), [1.0, 1.0], distance="footrule")


@pytest.mark.slow
def test_pymc_samples_theta_by_nuts_and_the_consensus_by_metropolis():
    observed = pm.draw(bd.Mallows.dist(CONSENSUS, 0.8, distance="footrule", size=60), random_seed=0)
    with pm.Model():
        consensus = bd.Mallows("consensus", np.arange(5), 0.0)
        bd.Mallows("y", consensus, pm.Exponential("theta", 1.0), distance="footrule", observed=observed)
        posterior = pm.sample(300, tune=200, chains=1, random_seed=0, progressbar=False).posterior
    assert (posterior["consensus"].to_numpy() == CONSENSUS).all()
    assert abs(posterior["theta"].mean() - 0.8) < 3 * posterior["theta"].std()
