import numpy as np
import pymc as pm
import pytest
import xarray as xr

import bayesdyad as bd
from tests.cases import featured


def doubled(name, shape):
    return 2 * pm.Normal(f"{name}_half", shape=shape)


@pytest.mark.slow
def test_priors_of_every_kind_and_draws_that_do_not_belong(rng):
    model = bd.Model(featured(), bd.Items(prior=doubled) + bd.Linear(["offer"], prior=pm.Laplace.dist(0, 1)))
    half, slope, axes = rng.normal(size=(2, 500, 6)), rng.normal(size=(2, 500, 1)), ("chain", "draw")
    posterior = xr.Dataset(
        {"worth_raw_half": ((*axes, "own"), half), "beta_raw": ((*axes, "beta_raw_feature"), slope)},
        {"beta_raw_feature": ["offer"]},
    )
    statistics = xr.Dataset({"diverging": (axes, np.zeros((2, 500), bool)), "energy": (axes, slope[..., 0])})

    def fit_from(posterior, statistics=statistics):
        return model.fit_from(xr.DataTree.from_dict({"posterior": posterior, "sample_stats": statistics}))

    found = fit_from(posterior).idata.posterior
    np.testing.assert_allclose(found["worth"], 2 * (half - half.mean(axis=-1, keepdims=True)), atol=1e-12)
    np.testing.assert_array_equal(found["beta_raw"], slope)
    with pytest.warns(bd.ConvergenceWarning, match="diverged"):
        fit_from(posterior, statistics.assign(diverging=statistics["energy"] > 2))
    for arguments, message in (
        ([posterior.drop_vars("beta_raw")], "no variable 'beta_raw'"),
        ([posterior.assign_coords(beta_raw_feature=["price"])], "labelled otherwise"),
        ([posterior, statistics.drop_vars("diverging")], "lack the divergences"),
    ):
        with pytest.raises(bd.ModelError, match=message):
            fit_from(*arguments)
