"""NUTS runs again, harder, when its defaults fail its checks."""

import numpy as np
import pytest

import bayesdyad as bd
from bayesdyad.inference import nuts

QUIET = {"random_seed": 0, "progressbar": False}


@pytest.fixture(scope="module")
def separable():
    data = bd.datasets.simulate(80, 3, n_context_features=12, scale=6, random_seed=1).data
    return bd.Model(data, bd.Bilinear(prior=bd.priors.Normal(2.5, learned=True)))


def test_nearly_separable_data_converges_with_the_shape_that_was_asked_for(separable):
    fit = separable.fit(chains=2, **QUIET)
    assert "ran again" in repr(fit)
    assert fit.diagnostics["r_hat"] <= 1.01
    assert fit.posterior.draws.shape == (2, 1000)


def test_the_users_own_warm_up_is_not_overruled(separable):
    with pytest.warns(bd.ConvergenceWarning):
        assert "ran again" not in repr(separable.fit(chains=2, tune=300, **QUIET))


def test_thinning_hides_no_divergence_and_no_step():
    sampling = nuts.Sampling(2, 1, 1, 1, 0.8, low_rank=False, progressbar=False, thinning=3)
    statistics = {"diverging": np.array([[True, False, False, False, False, False]]), "n_steps": np.arange(6)[None]}
    points, kept = sampling.thinned(np.arange(6.0).reshape(1, 6, 1), statistics)
    assert points.ravel().tolist() == [2, 5]
    assert kept["diverging"].tolist() == [[True, False]]
    assert kept["n_steps"].tolist() == [[3, 12]]


def test_chains_that_disagree_grossly_are_an_error_that_carries_the_draws(monkeypatch):
    sample = nuts.sample

    def sample_with_a_stuck_chain(*arguments):
        points, statistics = sample(*arguments)
        points[0] += 5
        return points, statistics

    monkeypatch.setattr(nuts, "sample", sample_with_a_stuck_chain)
    monkeypatch.setattr(bd.limits, "SAMPLING_BUDGET", 0)
    model = bd.Model(bd.datasets.load_travel_mode(), bd.Items(scale=1))
    with pytest.raises(bd.ConvergenceError, match="R-hat") as caught:
        model.fit("nuts", chains=2, **QUIET)
    assert caught.value.fit.diagnostics["r_hat"] > 1.1
    with pytest.warns(bd.ConvergenceWarning, match="R-hat"):
        model.fit("nuts", chains=2, tune=100, **QUIET)
