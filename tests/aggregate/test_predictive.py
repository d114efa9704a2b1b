"""Scores and leave-one-out estimates of a Mallows consensus, against enumeration."""

import itertools

import numpy as np
import pytest

import bayesdyad as bd

PERMUTATIONS = list(itertools.permutations("abc"))
DATA = bd.Rankings.from_orderings([list(ordering) for ordering in PERMUTATIONS], weight=[9, 4, 3, 1, 1, 1])


def compute_predictive_probabilities(counts):
    """Sum over the consensus, and integrate θ over its exponential prior."""

    def count_inversions(first, second):
        return sum(second.index(a) > second.index(b) for a, b in itertools.combinations(first, 2))

    distances = np.array([[count_inversions(first, second) for second in PERMUTATIONS] for first in PERMUTATIONS])
    theta = np.linspace(0, 12, 2000)[:, None, None]
    probabilities = np.exp(-theta * distances)
    probabilities /= probabilities.sum(axis=-1, keepdims=True)
    posterior = np.exp(-theta) * np.prod(probabilities**counts, axis=-1, keepdims=True)
    return (posterior * probabilities).sum(axis=(0, 1)) / posterior.sum()


@pytest.fixture(scope="module")
def consensus():
    return bd.aggregate.ranking_consensus(DATA, draws=250, random_seed=0)


def estimate_standard_errors(consensus):
    """Of the log of each ranking's mean probability over the independent draws."""
    joint, rows = consensus.predictive.compute_log_joint(DATA)
    probabilities = np.exp(joint[:, 0, rows])
    return probabilities.std(axis=0) / probabilities.mean(axis=0) / np.sqrt(len(joint))


def test_the_score_is_the_posterior_predictive_density(consensus):
    expected = DATA.weights @ np.log(compute_predictive_probabilities(DATA.weights))
    score = consensus.score(DATA)
    assert score["log_likelihood"] == pytest.approx(
        expected, abs=4 * DATA.weights @ estimate_standard_errors(consensus)
    )
    fit = bd.Model(DATA, bd.Items()).fit("map")
    assert score.index.equals(fit.score(DATA).index)
    assert score["kendall_tau"] == fit.score(DATA)["kendall_tau"]


def test_leaving_one_out_equals_exact_refits_and_compares_with_a_fit(consensus):
    expected = [np.log(compute_predictive_probabilities(DATA.weights - row))[row == 1][0] for row in np.eye(6)]
    assert (np.abs(consensus.loo().pointwise["elpd"] - expected) < 4 * estimate_standard_errors(consensus)).all()
    fit = bd.Model(DATA, bd.Items()).fit("laplace", draws=250, random_seed=0, progressbar=False)
    table = bd.compare({"mallows": consensus, "plackett_luce": fit})
    assert table["elpd"].to_dict() == {"mallows": consensus.loo().elpd, "plackett_luce": fit.loo().elpd}
    with pytest.raises(bd.ModelError, match="not of the same rankings"):
        bd.compare({"mallows": consensus, "other": bd.Model(DATA[:5], bd.Items()).fit("map")})
