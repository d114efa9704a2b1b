"""Consensus under each distance, and mixtures of consensus orders, against enumeration and quadrature."""

import itertools

import numpy as np
import pymc as pm
import pytest

import bayesdyad as bd
from bayesdyad.aggregate.observed import Observed, _make_log_normaliser
from bayesdyad.inference.convergence import compute_ess_and_r_hat
from bayesdyad.kernels.mallows import distances
from tests.oracles import mallows_distance

THETAS = np.exp(np.linspace(-9, 3, 400))
# An exponential prior, on a grid that is even in log θ.
PRIOR = THETAS * np.exp(-THETAS)


def chances(name, top, offered, consensus):
    """Return the probability of a top-k list at each of the θs."""
    order = [item for item in consensus if item in offered]
    start = tuple(order.index(item) for item in top)
    weights = {p: np.exp(-THETAS * mallows_distance(name, p)) for p in itertools.permutations(range(len(order)))}
    return sum(weight for p, weight in weights.items() if p[: len(start)] == start) / sum(weights.values())


def assert_means(draws, expected):
    errors = draws.std(axis=(0, 1)) / np.sqrt(compute_ess_and_r_hat(draws.astype(float))["ess_bulk"].to_numpy())
    np.testing.assert_array_less(np.abs(draws.mean(axis=(0, 1)) - expected), 4 * errors)


@pytest.mark.parametrize("name", distances.DISTANCES[1:])
@pytest.mark.slow
def test_the_posterior_of_top_k_lists_and_subsets_is_the_enumerated_one(name):
    answers = [("abcd", "abcd", 2), ("badc", "abcd", 1), ("c", "abcd", 1), ("ab", "abcd", 1.5), ("dac", "acd", 1)]
    orderings = [
        list("abcd"),
        list("badc"),
        ["c", bd.Unordered(list("abd"))],
        ["a", "b", bd.Unordered(["c", "d"])],
        list("dac"),
    ]
    data = bd.Rankings.from_orderings(orderings, items=list("abcd"), weight=[a[2] for a in answers], unranked="omit")
    every = list(itertools.permutations("abcd"))
    joint = np.array([PRIOR * np.prod([chances(name, t, o, c) ** w for t, o, w in answers], axis=0) for c in every])
    joint /= joint.sum()
    ranks = joint.sum(axis=1) @ np.argsort(every, axis=1)

    found = bd.aggregate.ranking_consensus(data, distance=name, draws=1500, chains=2, random_seed=0)
    draws = np.concatenate([found.theta[..., None], np.argsort(found.orderings)], axis=-1)
    assert_means(draws, [joint.sum(axis=0) @ THETAS, *ranks])


@pytest.mark.filterwarnings("ignore::bayesdyad.errors.ConvergenceWarning")  # So little data cannot label the clusters.
def test_a_mixtures_predictions_are_the_enumerated_ones():
    every = list(itertools.permutations("abc"))
    counts = np.array([5, 1, 0, 0, 1, 3])
    # By (consensus and θ, ranking), on a coarser grid.
    table = np.array([[chances("footrule", r, "abc", c)[::8] for r in every] for c in every])
    table = table.transpose(0, 2, 1).reshape(-1, 6)
    prior = np.tile(PRIOR[::8], 6)
    nodes, weights = np.polynomial.legendre.leggauss(8)
    predicted = np.zeros(6)
    for share, weight in zip((nodes + 1) / 2, weights, strict=True):
        mixed = share * table[:, None] + (1 - share) * table
        predicted += weight * np.einsum("i,j,ij,ijr->r", prior, prior, np.prod(mixed**counts, axis=-1), mixed)

    data = bd.Rankings.from_orderings([list(r) for r in every], weight=counts)
    found = bd.aggregate.consensus_mixture(data, 2, distance="footrule", draws=1500, chains=2, random_seed=0)
    observed = Observed.of(data, "footrule")
    draws = np.zeros((2, 1500, 6))
    for draw, (number, own) in itertools.product(np.ndindex(2, 1500), enumerate(found.clusters)):
        logp = observed.log_probabilities(own.orderings[draw], own.theta[draw])[observed.rows]
        draws[draw] += found.shares[draw][number] * np.exp(logp)
    assert_means(draws, predicted / predicted.sum())


def test_a_mixture_recovers_its_clusters_and_predicts_better_than_one():
    kinds = [([0, 1, 2, 3, 4, 5], 1.0, 140), ([5, 2, 4, 0, 3, 1], 1.5, 60)]
    drawn = [pm.draw(bd.Mallows.dist(o, t, size=n), random_seed=n, mode="FAST_COMPILE") for o, t, n in kinds]
    data = bd.Rankings.from_orderings(np.vstack(drawn).tolist(), items=range(6))
    options = {"draws": 500, "tune": 100, "chains": 2, "random_seed": 0}
    mixture = bd.aggregate.consensus_mixture(data[::2], 2, **options)
    summary = mixture.summary()
    assert summary["ordering"].tolist() == [kind[0] for kind in kinds]
    assert (abs(summary["share"] - [0.7, 0.3]) < 3 * summary["share_sd"]).all()
    assert (abs(summary["theta"] - [1.0, 1.5]) < 3 * summary["theta_sd"]).all()
    assert (mixture.memberships(data).idxmax(axis=1) == np.repeat([0, 1], [140, 60])).mean() > 0.95
    assert mixture.score(data[1::2]) > bd.aggregate.consensus_mixture(data[::2], 1, **options).score(data[1::2]) + 0.5
    reordered = bd.Rankings.from_orderings(data.to_orderings(), items=range(5, -1, -1))
    assert mixture.score(reordered) == pytest.approx(mixture.score(data))


def test_spearmans_interpolated_normaliser():
    interpolated = _make_log_normaliser(distances.SPEARMAN, 12)
    for theta in (1e-9, 1e-3, 0.037, 0.9, 7.0, 50.0):
        assert interpolated(theta) == pytest.approx(distances.log_normaliser(distances.SPEARMAN, 12, theta), abs=1e-5)


def test_tiers_of_a_consensus():
    data = bd.Rankings.from_orderings([list("abcd"), list("bacd"), list("abdc"), list("badc")], weight=[4] * 4)
    tiers = bd.aggregate.ranking_consensus(data, random_seed=0).tiers()
    assert tiers.to_dict() == {"a": 1, "b": 1, "c": 2, "d": 2}


def test_refusals():
    data = bd.Rankings.from_orderings([list("abc"), list("abc")])
    with pytest.raises(bd.ModelError, match="summed out"):
        bd.aggregate.ranking_consensus(data, distance="cayley", method="exact")
    with pytest.raises(bd.ModelError, match="too few for 2 clusters"):
        bd.aggregate.consensus_mixture(data, 2)
    with pytest.raises(bd.ModelError, match="strict rankings"):
        bd.aggregate.consensus_mixture(bd.Rankings.from_orderings([["a", {"b", "c"}]]), 1)
    with pytest.raises(bd.LimitError, match="footrule"):
        bd.aggregate.ranking_consensus(bd.Rankings.from_orderings([range(12)]).top(2), distance="spearman")


@pytest.mark.slow
def test_the_potatoes_under_the_footrule(download_cache):
    """The consensus is near the order by weight, and θ is near where the model's mean distance is the rankers'."""
    data = bd.datasets.fetch_potatoes()
    truth = bd.datasets.fetch_potato_true_ranks()
    consensus = bd.aggregate.ranking_consensus(data, distance="footrule", random_seed=0)
    assert bd.metrics.kendall_tau(np.arange(20) + 1, truth[consensus.ordering].to_numpy()) > 0.9
    ranks = np.argsort(consensus.orderings[0, ::10]) + 1
    observed = np.abs(ranks[:, None] - data.to_wide().to_numpy()).sum(axis=-1).mean()
    model = bd.Mallows.dist(np.arange(20), consensus.theta.mean(), distance="footrule", size=4000)
    simulated = np.abs(pm.draw(model, random_seed=0, mode="FAST_COMPILE") - np.arange(20)).sum(axis=1)
    assert abs(simulated.mean() - observed) < 0.5 * simulated.std() / np.sqrt(len(data))
