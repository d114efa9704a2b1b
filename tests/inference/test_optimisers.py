import numpy as np
import pytest

import bayesdyad as bd
from bayesdyad.inference import optimize
from bayesdyad.inference.progress import Progress
from tests.cases import featured


@pytest.mark.parametrize("method", ["mle", "map"])
@pytest.mark.parametrize(
    "options", [{"optimizer": "newton"}, {"optimizer": "mm"}, {"optimizer": "sgd", "batch_size": 25}]
)
def test_all_reach_the_same_optimum(method, options):
    data = bd.datasets.simulate(150, 5, size=4, k=2, n_context_features=2, scale=0.5, random_seed=0).data
    model = bd.Model(data, bd.Bilinear(scale=1.5))
    np.testing.assert_allclose(
        model.fit(method, random_seed=0, **options).utility(), model.fit(method).utility(), atol=1e-3
    )


@pytest.mark.parametrize("optimizer", ["lbfgs", "mm", "sgd"])
def test_the_optimizer_does_not_change_the_laplace_draws_of_a_hierarchical_model(optimizer):
    model = bd.Model(featured(count=200), bd.Linear(["offer"]) + bd.Varying("who", ["offer"]))
    expected, actual = (model.fit("laplace", random_seed=0, optimizer=name).summary() for name in ("auto", optimizer))
    np.testing.assert_allclose(actual["mean"], expected["mean"], atol=0.05 * expected["sd"].min())


def test_minibatches_with_group_effects_and_ties():
    model = bd.Model(featured(ties=True), bd.Items(scale=1) + bd.Varying("who", scale=0.5))
    a, b = model.fit("map", optimizer="sgd", batch_size=4, random_seed=0), model.fit("map")
    np.testing.assert_allclose(a.utility(range(5)), b.utility(range(5)), atol=1e-3)


@pytest.mark.parametrize("method", ["map", "laplace"])
def test_a_stream_ends_near_the_batch_fit(method):
    data = bd.datasets.simulate(1500, 5, size=3, n_context_features=2, random_seed=0).data
    first = fit = bd.Model(data[:150], bd.Bilinear(scale=2)).fit(method, random_seed=0)
    before = first.summary()
    for start in range(150, 1500, 50):
        fit = fit.partial_fit(data[start : start + 50], random_seed=0)
    batch, streamed = bd.Model(data, bd.Bilinear(scale=2)).fit("map").summary(), fit.summary()
    assert ((streamed["mean"] - batch["mean"]).abs() < 0.5 * batch["sd"]).all()
    np.testing.assert_allclose(streamed["sd"], batch["sd"], rtol=0.1)
    assert first.summary().equals(before)


def test_what_a_stream_cannot_continue():
    data = bd.Rankings.from_orderings([["a", "b"], ["b", "a"]])
    with pytest.raises(bd.FitError, match="concat"):
        bd.Model(data, bd.Items()).fit("mle").partial_fit(data)
    with pytest.raises(bd.DataError, match=r"'z'.*Declare"):
        bd.Model(data, bd.Items()).fit("map").partial_fit(bd.Rankings.from_orderings([["a", "z"]]))


def test_newton_solves_a_problem_too_stiff_for_conjugate_gradients(rng):
    basis, peak = np.linalg.qr(rng.normal(size=(450, 450)))[0], rng.normal(size=450)
    matrix = basis * np.logspace(-3, 4, 450) @ basis.T

    class Bowl:
        size = 450

        def value_and_gradient(self, point):
            return -0.5 * (point - peak) @ matrix @ (point - peak), matrix @ (peak - point)

        def information(self, point):
            return matrix.__matmul__

    mode = optimize.newton(Bowl(), np.zeros(450), 15, Progress())
    np.testing.assert_allclose(mode.point, peak, atol=1e-5)
