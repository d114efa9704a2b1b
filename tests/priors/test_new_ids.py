"""A group or an item that was not seen is drawn from its own prior."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

import bayesdyad as bd
from tests.cases import featured

pytestmark = pytest.mark.filterwarnings("ignore:Never ranked")

DATA = featured()
DRAWS = 400


def prior_of(utility):
    return bd.Model(DATA, utility).sample_prior(DRAWS, random_seed=0)


def slopes(fit, who=99):
    items = pd.DataFrame({"price": [1.0, 2.0]}, ["base", "dearer"])
    return np.diff(fit.utility(pd.DataFrame({"who": [who]}), items).squeeze(), axis=1).ravel()


def slopes_under(prior):
    return prior_of(bd.Varying("who", ["price"], prior=prior, units="own"))


def hierarchy(name, shape):
    return pm.LogNormal(name, pm.Normal(f"{name}_centre", 0, 3), 0.5, shape=shape)


def follows(draws, law):
    return stats.kstest(draws, law.cdf).pvalue > 0.001


@pytest.mark.parametrize(
    ("prior", "law"),
    [
        (pm.LogNormal.dist(0, 0.5), stats.lognorm(0.5)),
        pytest.param(pm.Gamma.dist(3, 2), stats.gamma(3, scale=0.5), marks=pytest.mark.slow),
    ],
)
def test_a_new_group(prior, law):
    fit = slopes_under(prior)
    assert follows(slopes(fit), law)
    assert np.array_equal(slopes(fit), slopes(fit))
    assert abs(stats.spearmanr(slopes(fit), slopes(fit, who=0)).statistic) < 4 / np.sqrt(DRAWS)


@pytest.mark.parametrize(
    "prior",
    [
        pm.Normal.dist(10, 0.5),
        pytest.param(lambda name, shape: pm.Normal(name, 10, 0.5, shape=shape), marks=pytest.mark.slow),
    ],
)
def test_a_new_item_is_centred_as_the_known_ones_were(prior):
    utility = prior_of(bd.Items(prior=prior)).utility(dyads=bd.Rankings.from_orderings([["a", "new"]]))
    assert follows(np.diff(utility.squeeze(), axis=1).ravel(), stats.norm(0, 0.5 * np.sqrt(2)))


def test_a_prior_for_each_known_item_is_refused():
    with pytest.raises(bd.ModelError, match="Offset"):
        prior_of(bd.Items(prior=pm.Normal.dist(np.arange(6), 1)))


def test_a_common_prior_is_saved_whole(tmp_path):
    fit = slopes_under(pm.LogNormal.dist(0, 0.5))
    fit.save(tmp_path / "fit.nc")
    assert np.array_equal(slopes(bd.load(tmp_path / "fit.nc")), slopes(fit))


@pytest.mark.slow
def test_a_function_is_given_its_hyperparameters_also_after_loading(tmp_path):
    fit = slopes_under(hierarchy)
    centre = fit.posterior.draws.variables["by_who_price_raw_centre"].ravel()
    assert follows(np.log(slopes(fit)) - centre, stats.norm(0, 0.5))

    fit.save(tmp_path / "fit.nc")
    assert np.array_equal(slopes(bd.load(tmp_path / "fit.nc", functions={"by prior": hierarchy})), slopes(fit))
    with pytest.raises(bd.ModelError, match="'by prior'"):
        slopes(bd.load(tmp_path / "fit.nc"))


@pytest.mark.slow
def test_two_varying_terms_keep_their_priors_apart(tmp_path):
    def negative(name, shape):
        return -pm.HalfNormal(name, 10, shape=shape)

    utility = bd.Varying("context", ["price"], prior=hierarchy) + bd.Varying("who", ["price"], prior=negative)
    bd.Model(DATA, utility).sample_prior(20, random_seed=0).save(tmp_path / "fit.nc")
    back = bd.load(tmp_path / "fit.nc", functions={"by prior": hierarchy, "by_who prior": negative})
    assert (slopes(back.without("by_context")) < 0).all()
