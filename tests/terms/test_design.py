"""Every form of a `Design` is the one dense matrix."""

import numpy as np
import pandas as pd
import pytensor.tensor as pt
import pytest
from scipy import sparse

import bayesdyad as bd
from bayesdyad.inference.whitening import Whitened
from bayesdyad.kernels.runtime.native import NativeDensity, PlacedStage
from bayesdyad.model import native
from bayesdyad.model.density import Density
from bayesdyad.terms import Design, Rows
from tests.cases import featured

DATA = featured()
ENTRIES = len(DATA.links)
WIDTH = 6


def designs():
    """Each with its matrix and offset."""
    rng = np.random.default_rng(0)
    matrix = rng.normal(size=(ENTRIES, WIDTH)) * (rng.random((ENTRIES, WIDTH)) < 0.3)
    offset = rng.normal(size=ENTRIES)
    left = Rows(rng.integers(3, size=ENTRIES), 3)
    right = Rows(rng.integers(4, size=ENTRIES), rng.normal(size=(4, 2)))
    product = np.array([np.kron(np.eye(3)[i], right.table[j]) for i, j in zip(left.codes, right.codes, strict=True)])
    places = np.array([4, 0, 0, 2, 5, 1])
    of_matrix = Design.from_matrix(sparse.coo_array(matrix))
    return {
        "sparse": (of_matrix, matrix, 0.0),
        "dense": (Design.from_matrix(matrix), matrix, 0.0),
        "moved": (of_matrix.moved(places), matrix @ np.eye(WIDTH)[places], 0.0),
        "with a hole": (Design.of(left, right, [0, 1, 2, -1, 4, 5]), product * [1, 1, 1, 0, 1, 1], 0.0),
        "sum": (of_matrix + Design.of(left, right) + Design.fixed(offset), matrix + product, offset),
    }


each_design = pytest.mark.parametrize(("design", "matrix", "offset"), designs().values(), ids=designs())


@each_design
def test_in_numpy(design, matrix, offset, rng):
    values = rng.normal(size=WIDTH)
    by_entry = rng.normal(size=ENTRIES)
    np.testing.assert_allclose(design.utility(values), matrix @ values + offset, atol=1e-12)
    np.testing.assert_allclose(design.gradient(by_entry, WIDTH), by_entry @ matrix, atol=1e-12)
    np.testing.assert_allclose(design.matrix(WIDTH), matrix, atol=1e-12)


@each_design
def test_in_pytensor(design, matrix, offset, rng):
    values = rng.normal(size=WIDTH)
    variable = pt.dvector()
    utility = design.symbolic([variable], lambda _, array: pt.as_tensor(array))
    found = utility.eval({variable: values}, mode="FAST_COMPILE")
    np.testing.assert_allclose(found, matrix @ values + offset, atol=1e-12)


@each_design
def test_in_c(design, matrix, offset, rng):
    values = rng.normal(size=WIDTH)
    likelihood = bd.PlackettLuceFamily().likelihood(DATA)
    utility = slice(WIDTH, WIDTH + ENTRIES)
    stages = [PlacedStage(stage, slice(0, WIDTH), utility) for stage in design.stages()]
    stages.append(PlacedStage(likelihood.stage(), utility, slice(utility.stop, utility.stop)))
    value, gradient = NativeDensity(WIDTH, stages).value_and_gradient(values)
    logp, by_entry, _ = likelihood.evaluate(matrix @ values + offset, [])
    assert value == pytest.approx(logp @ DATA.weights)
    np.testing.assert_allclose(gradient, by_entry @ matrix, atol=1e-10)


def test_thousands_of_respondents_stay_in_c(rng):
    table = pd.DataFrame({"ranking": np.arange(18_000) // 3, "item": list("abc") * 6000})
    table = table.assign(who=table["ranking"] // 2, x=rng.normal(size=18_000), score=rng.normal(size=18_000))
    data = bd.Rankings.from_long(table, score="score", groups="who", dyad_features=["x"])
    model = bd.Model(data, bd.Items() + bd.Linear() + bd.Varying("who", ["x"], ids=True))
    density = Density(model.specification, data)
    assert native.find_unsupported_reason(density.specification, density.parameters, density.likelihood) is None
    priors = density.parameters.normal_priors()
    whitened = Whitened.around(density, priors, density.parameters.start(), priors.typical, np.ones(density.size))
    point = rng.normal(0, 0.3, whitened.size)
    compiled = native.compile_density(density, whitened).value_and_gradient(point)
    np.testing.assert_allclose(np.append(*compiled), np.append(*whitened.value_and_gradient(point)), atol=1e-8)


@pytest.mark.parametrize(
    "make",
    [
        lambda: Design.of(Rows(np.array([0, -1]), 2)),
        lambda: Design.of(Rows(np.array([0, 2]), np.ones((2, 3)))),
        lambda: Design.of(Rows(np.array([0, 1]), 2), Rows(np.array([0]), 2)),
        lambda: Design(4) + Design.from_matrix(np.ones((2, 3))),
    ],
)
def test_what_would_lead_a_kernel_astray_is_refused(make):
    with pytest.raises(bd.ModelError, match=r"Rows|a row for each"):
        make()


@pytest.mark.parametrize("run_lengths", [[16, 32], [15, 17, 1, 40, 33]])
def test_slopes_of_consecutive_groups_match_the_dense_matrix(run_lengths, rng):
    groups = np.repeat(np.arange(len(run_lengths)) % 3, run_lengths)
    features, rows = rng.normal(size=(20, 5)), rng.integers(20, size=len(groups))
    design = bd.terms.Design.of(bd.terms.Rows(groups, 3), bd.terms.Rows(rows, features))
    expected = (np.eye(3)[groups][:, :, None] * features[rows][:, None]).reshape(len(groups), 15)
    values, weights = rng.normal(size=15), rng.normal(size=len(groups))
    np.testing.assert_allclose(design.times(values), expected @ values)
    np.testing.assert_allclose(design.gradient(weights, 15), weights @ expected)


def test_large_group_slopes_match_the_dense_product_in_single_precision(rng):
    groups = np.repeat(np.arange(2000), 27)
    features, slopes, weights = rng.normal(size=(54_000, 12)), rng.normal(size=(2000, 12)), rng.normal(size=54_000)
    design = Design.of(Rows(groups, 2000), Rows(np.arange(54_000), features))
    np.testing.assert_allclose(design.times(slopes.ravel()), np.vecdot(features, slopes[groups]), atol=1e-5)
    expected = (weights[:, None] * features).reshape(2000, 27, 12).sum(axis=1)
    np.testing.assert_allclose(design.gradient(weights, slopes.size), expected.ravel(), atol=1e-5)
