"""Set functions and divergences, and the properties that Iyer & Bilmes (2013) state."""

import itertools
import subprocess
import sys

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import kendalltau
from sklearn.metrics import ndcg_score, roc_auc_score

import bayesdyad as bd
from bayesdyad.lovasz import (
    DCG,
    Cardinality,
    Cut,
    SetFunction,
    TopK,
    divergence,
    extension,
    partial_order_divergence,
    subgradient,
)
from tests.lovasz import oracles


@st.composite
def cases(draw, kinds=tuple(oracles.FUNCTIONS), largest=6):
    """A function, scores that may tie, an ordering, and a generator."""
    size, rng = draw(st.integers(2, largest)), np.random.default_rng(draw(st.integers(0, 2**32)))
    x = np.array(draw(st.lists(st.integers(-20, 20), min_size=size, max_size=size))) / 4
    return oracles.FUNCTIONS[draw(st.sampled_from(kinds))](rng, size), x, draw(st.permutations(range(size))), rng


@given(cases())
def test_definitions(case):
    f, x, ordering, _ = case
    np.testing.assert_allclose(subgradient(ordering, f)[ordering], oracles.gains(f, ordering), atol=1e-12)
    assert divergence(x, ordering, f) == pytest.approx(oracles.divergence(f, x, ordering), abs=1e-12)
    subsets = [[item for bit, item in enumerate(ordering) if mask >> bit & 1] for mask in range(2 ** len(x))]
    np.testing.assert_allclose(f.table(ordering), [f(subset) for subset in subsets], atol=1e-12)
    corners = [np.isin(range(len(x)), subset) for subset in subsets]
    np.testing.assert_allclose(extension(corners, f), f.table(ordering), atol=1e-12)


@given(cases())
def test_the_extension_lies_above_every_subgradient(case):
    f, x, ordering, _ = case
    assert extension(x, f) >= x @ subgradient(ordering, f) - 1e-12


@given(cases(("cardinality", "cut")))
def test_a_strict_function_vanishes_only_at_the_order_of_the_scores(case):
    f, x, ordering, _ = case
    assert (divergence(x, ordering, f) < 1e-12) == (np.diff(x[ordering]) <= 0).all()


@given(cases(), st.floats(0, 1))
def test_convex_in_the_scores(case, share):
    f, x, ordering, rng = case
    y = rng.normal(size=len(x))
    mixed, of_x, of_y = divergence([share * x + (1 - share) * y, x, y], ordering, f)
    assert mixed <= share * of_x + (1 - share) * of_y + 1e-12


@given(cases(("cardinality", "few increments", "top-k")))
def test_relabelling_changes_nothing_for_a_function_of_cardinality(case):
    f, x, ordering, rng = case
    labels = rng.permutation(len(x))
    assert divergence(x[np.argsort(labels)], labels[ordering], f) == pytest.approx(divergence(x, ordering, f))


@given(cases(), st.floats(0, 1))
def test_less_confident_scores_are_nearer_to_every_ordering(case, shrink):
    f, x, ordering, _ = case
    assert divergence(3 + shrink * x, ordering, f) == pytest.approx(shrink * divergence(x, ordering, f), abs=1e-12)


@given(st.integers(3, 40))
def test_higher_places_matter_more(size):
    swaps = [[*range(m), m + 1, m, *range(m + 2, size)] for m in range(size - 1)]
    assert (np.diff(divergence(-np.arange(size), swaps, DCG())) < 0).all()


@given(cases())
def test_linear_in_the_function(case):
    f, x, ordering, _ = case
    expected = 2 * divergence(x, ordering, f) + divergence(x, ordering, DCG())
    assert divergence(x, ordering, np.float64(2) * f + DCG()) == pytest.approx(expected, abs=1e-12)


@given(cases(largest=5))
def test_the_order_of_the_weighted_mean_is_the_best_aggregate(case):
    f, x, _, rng = case
    scores, weights = rng.normal(size=(4, len(x))), rng.random(4)
    combined = bd.aggregate.combine_scores(scores, f, weights)
    totals = divergence(scores, np.array(list(itertools.permutations(range(len(x)))))[:, None], f) @ weights
    assert combined.divergences @ weights == pytest.approx(totals.min(), abs=1e-12)


@given(cases(largest=5), st.integers(0, 5))
def test_what_is_partial_takes_its_best_completion(case, k):
    f, x, ordering, rng = case
    every = {p: oracles.divergence(f, x, p) for p in itertools.permutations(range(len(x)))}
    top = min(d for p, d in every.items() if list(p[:k]) == ordering[:k])
    assert divergence(x, ordering[:k], f) == pytest.approx(top, abs=1e-12)
    assert divergence(x, ordering[:k] + [-1] * len(ordering[k:]), f) == pytest.approx(top, abs=1e-12)
    grouped = min(d for p, d in every.items() if set(p[:2]) == set(ordering[:2]) and list(p[2:3]) == ordering[2:3])
    assert divergence(x, [set(ordering[:2]), *ordering[2:3]], f) == pytest.approx(grouped, abs=1e-12)
    pairs = [pair for pair in itertools.combinations(ordering, 2) if rng.random() < 0.4]
    allowed = min(d for p, d in every.items() if all(p.index(a) < p.index(b) for a, b in pairs))
    assert partial_order_divergence(x, pairs, f) == pytest.approx(allowed, abs=1e-12)


def test_kendall_ndcg_and_auc_are_special_cases(rng):
    x, ordering = rng.random(30), rng.permutation(30)
    predicted = -np.argsort(ordering)
    gaps = np.abs(x[:, None] - x) + np.eye(30)
    tau = 1 - 2 * divergence(x, ordering, Cut(0.5 / gaps)) / (30 * 29 / 2)
    assert tau == pytest.approx(kendalltau(x, predicted).statistic)
    for k in (None, 5):
        ndcg = 1 - divergence(x, ordering, DCG(k)) / extension(x, DCG(k))
        assert ndcg == pytest.approx(ndcg_score([x], [predicted], k=k))
    good = x > 0.6
    between = Cut(np.outer(good, ~good) / (good.sum() * (~good).sum()))
    assert 1 - divergence(good, ordering, between) == pytest.approx(roc_auc_score(good, predicted))


def test_large_sets_need_no_table(rng):
    x = rng.random(200_000)
    assert divergence(x, np.argsort(x), TopK(1)) == pytest.approx(np.ptp(x))
    own, ordering = SetFunction(lambda items: min(len(items), 3), 40), rng.permutation(40)
    assert divergence(x[:40], ordering, own) == pytest.approx(divergence(x[:40], ordering, TopK(3)))


@pytest.mark.parametrize("kind", oracles.FUNCTIONS)
def test_the_pytensor_form_and_its_gradient(kind, rng):
    f, x = oracles.FUNCTIONS[kind](rng, 5), rng.normal(size=(2, 5))
    orderings = np.array([rng.permutation(5), [3, 1, -1, -1, -1]])
    scores, order = pt.tensor("x", shape=(None, 5)), pt.lmatrix()
    value = divergence(scores, order, f)
    outputs = [value, divergence(scores, orderings, f), extension(scores, f), pt.grad(value[0], scores)[0]]
    results = pytensor.function([scores, order], outputs, mode="FAST_COMPILE")(x, orderings)
    slope = subgradient(np.argsort(-x[0]), f) - subgradient(orderings[0], f)
    for result, expected in zip(results, [*[divergence(x, orderings, f)] * 2, extension(x, f), slope], strict=True):
        np.testing.assert_allclose(result, expected, atol=1e-12)


def test_numbers_alone_never_load_pytensor():
    code = "import sys, bayesdyad as bd; bd.lovasz.divergence([1, 2], [0, 1], bd.lovasz.DCG()); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "bayesdyad.lovasz" in loaded
    assert "pytensor" not in loaded


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: Cardinality([1, 2]), bd.ModelError, "not submodular.*descending"),
        (lambda: Cardinality([1, np.nan]), bd.ModelError, "finite"),
        (lambda: Cut([[0, -1], [1, 0]]), bd.ModelError, "not submodular"),
        (lambda: Cut([1, 2]), bd.ModelError, "square"),
        (lambda: SetFunction(lambda s: float({1, 2, 3} <= s), 4), bd.ModelError, r"item 1 adds 0 to \[3\], but 1"),
        (lambda: SetFunction(lambda s: len(s) ** 2, 60), bd.ModelError, "not submodular"),
        (lambda: SetFunction(lambda s: None, 2), bd.ModelError, "finite number"),
        (lambda: -1 * DCG(), bd.ModelError, "positive factor"),
        (lambda: TopK(0), bd.ModelError, "at least 1"),
        (lambda: Cut(np.ones((2, 2))) + Cut(np.ones((3, 3))), bd.ModelError, "same items"),
        (lambda: divergence([1, 2], [0, 1], len), bd.ModelError, "SetFunction"),
        (lambda: divergence([1, 2, 3], [0, 1, 2], Cut(np.ones((2, 2)))), bd.ModelError, "2 items, but there are 3"),
        (lambda: divergence([1, 2, 3], [0, 1, 2], Cardinality([1, 0])), bd.ModelError, "2 increments for 3"),
        (lambda: divergence([1, np.inf], [0, 1], DCG()), bd.DataError, "finite"),
        (lambda: divergence([1, 2, 3], [1, 2, 3], DCG()), bd.DataError, "argsort"),
        (lambda: divergence([1, 2, 3], [0, 0], DCG()), bd.DataError, "distinct"),
        (lambda: divergence([1, 2, 3], [-1, 0], DCG()), bd.DataError, "distinct"),
        (lambda: divergence(np.ones((3, 2)), [[0, 1]] * 2, DCG()), bd.DataError, "broadcast"),
        (lambda: partial_order_divergence([1, 2], [(0, 1), (1, 0)], DCG()), bd.DataError, "cycle"),
        (lambda: partial_order_divergence(np.ones(64), [], DCG()), bd.LimitError, "limit of 20"),
    ],
)
def test_bad_input(make, error, message):
    with pytest.raises(error, match=message):
        make()
