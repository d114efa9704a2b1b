import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, softmax

from bayesdyad.kernels.marginals import _race, expected_ranks, pairwise, rank_marginals
from tests import oracles

utilities = st.lists(st.one_of(st.floats(-5, 5), st.floats(-60, 60), st.floats(-1000, 1000)), min_size=1, max_size=6)


@given(utilities, st.integers(1, 6))
def test_marginals_match_enumeration(utility, ranks):
    ranks = min(ranks, len(utility))
    expected = oracles.rank_marginals(utility)
    np.testing.assert_allclose(rank_marginals(np.array([utility]), ranks)[0], expected[:, :ranks], atol=1e-12)
    np.testing.assert_allclose(
        expected_ranks(np.array([utility]), np.array([0, len(utility)])), expected @ np.arange(1, len(utility) + 1)
    )


@given(utilities)
def test_the_integral_for_large_sets_matches_enumeration(utility):
    descending, by_rank = np.sort(utility)[::-1].copy(), np.zeros((len(utility), len(utility)))
    _race(descending, by_rank)
    np.testing.assert_allclose(by_rank.T, oracles.rank_marginals(descending), atol=1e-12)


def test_marginals_match_table_5_1_of_the_thesis():
    table = [[0.10, 0.26, 0.64], [0.70, 0.25, 0.05], [0.20, 0.49, 0.31]]
    np.testing.assert_allclose(rank_marginals(np.log([[0.1, 0.7, 0.2]]), 3)[0], table, atol=0.005)


@pytest.mark.parametrize("size", [12, 25, 72, 400])
@pytest.mark.parametrize("spread", [0.0, 1.0, 20.0])
def test_large_marginals_obey_exact_identities(size, spread, rng):
    utility = rng.normal(0, spread, size)
    table = rank_marginals(utility[None], size)[0]
    np.testing.assert_allclose(table.sum(axis=0), 1, atol=1e-10)
    np.testing.assert_allclose(table.sum(axis=1), 1, atol=1e-10)
    np.testing.assert_allclose(table[:, 0], softmax(utility), atol=1e-12)
    np.testing.assert_allclose(table @ np.arange(size), expit(utility - utility[:, None]).sum(axis=1) - 0.5, atol=1e-8)
    np.testing.assert_allclose(rank_marginals(utility[None], 3)[0], table[:, :3], atol=1e-13)


@given(utilities)
def test_pairwise_probabilities_are_logistic(utility):
    np.testing.assert_allclose(pairwise(np.array([utility]))[0], expit(np.subtract.outer(utility, utility)), atol=1e-15)
