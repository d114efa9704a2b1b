"""The calls that docs/migrating.md sets beside those of choix give its answers."""

import numpy as np
import pytest

import bayesdyad as bd

choix = pytest.importorskip("choix")
ITEMS = 5


@pytest.fixture(params=["pairwise", "rankings", "top1"])
def case(request, rng):
    """choix's name for a kind of data, that data as choix takes it, and the same as `Rankings`."""
    lists = [rng.permutation(ITEMS)[: 2 if request.param == "pairwise" else 3].tolist() for _ in range(40)]
    theirs = lists
    if request.param == "top1":
        theirs = [(winner, losers) for winner, *losers in lists]
        lists = [[winner, bd.Unordered(losers)] for winner, losers in theirs]
    return request.param, theirs, bd.Rankings.from_orderings(lists, items=range(ITEMS), unranked="omit")


def test_maximum_likelihood(case):
    kind, theirs, data = case
    fit = bd.Model(data, bd.Items()).fit("mle")
    params = fit.summary()["mean"].to_numpy()
    for algorithm in ("ilsr", "mm", "opt"):
        np.testing.assert_allclose(params, getattr(choix, f"{algorithm}_{kind}")(ITEMS, theirs, alpha=0), atol=1e-4)
    assert fit.score(data)["log_likelihood"] == pytest.approx(getattr(choix, f"log_likelihood_{kind}")(theirs, params))
    np.testing.assert_allclose(fit.top_k_probabilities(1, items=[0, 2, 3])[0], choix.probabilities([0, 2, 3], params))


def test_the_penalty_of_opt_is_a_variance_of_half_its_inverse(case):
    kind, theirs, data = case
    fit = bd.Model(data, bd.Items(scale=(2 * 3.0) ** -0.5)).fit("map")
    expected = getattr(choix, f"opt_{kind}")(ITEMS, theirs, alpha=3.0)
    np.testing.assert_allclose(fit.summary()["mean"], expected, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("case", ["pairwise"], indirect=True)
def test_expectation_propagation_approximates_the_posterior(case):
    _, theirs, data = case
    mean, covariance = choix.ep_pairwise(ITEMS, theirs, alpha=3.0)
    centring = np.eye(ITEMS) - 1 / ITEMS
    summary = bd.Model(data, bd.Items(scale=3.0**-0.5)).fit(random_seed=0, progressbar=False).summary()
    error = summary["sd"] / np.sqrt(summary[["ess_bulk", "ess_tail"]].min(axis=1))
    assert (abs(summary["mean"] - mean) < 4 * error).all()
    assert (abs(summary["sd"] - np.sqrt(np.diag(centring @ covariance @ centring))) < 4 * error).all()
