"""The families' options, with the other terms, the methods, the checks, saving and PyMC."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pymc as pm
import pytest

import bayesdyad as bd
from tests.families.test_graded_pairs import answers
from tests.families.test_raters import votes

pytestmark = pytest.mark.filterwarnings("ignore::bayesdyad.errors.ConvergenceWarning")  # The chains are short.
QUIET = {"random_seed": 0, "progressbar": False}


@cache
def races():
    rng = np.random.default_rng(0)
    orderings = np.argsort(-np.linspace(2, -2, 6) - rng.gumbel(size=(60, 6))).tolist()
    orderings[::2] = [[*ordering[:4], bd.Unordered(ordering[4:])] for ordering in orderings[::2]]
    return bd.Rankings.from_orderings(orderings, groups={"who": np.arange(60) % 4})


FAMILIES = {
    "raters": (lambda: votes(6, 30), bd.PlackettLuceFamily(scale_by="who", ties_by="who")),
    "damping": (races, bd.PlackettLuceFamily(damping=True)),
    "graded": (lambda: answers(160), bd.GradedPairsFamily(scale_by="who")),
    "nested": (races, bd.NestedLogitFamily({"fast": [0, 1], "slow": [3, 4, 5]})),
    "thurstone": (lambda: votes(6, 30), bd.ThurstoneFamily(scale_by="who")),
    "lovasz": (races, bd.LovaszMallowsFamily(bd.lovasz.DCG(), scale_by="who")),
}


@pytest.fixture(params=FAMILIES, scope="module")
def case(request):
    build, family = FAMILIES[request.param]
    return build(), family


def favours_the_best(fit):
    raters = pd.DataFrame({"who": [3, 99]})
    return bool((fit.pairwise_probabilities(raters, draws=50).sel(item=0, opponent=5) > 0.55).all())


def test_everything_that_follows_a_fit(case, tmp_path):
    data, family = case
    fit = bd.Model(data, bd.Items(), family).fit("laplace", 100, 2, **QUIET)
    assert favours_the_best(fit)
    fitted = fit.score(data)["log_likelihood"]
    assert 1.2 * fitted < fit.loo(max_refits=0).elpd < fitted
    assert len(fit.loo("who", max_refits=0).pointwise) == data.groups["who"].nunique()
    assert fit.sample_rankings(50, dyads=data[:3], random_seed=0).min() == 1
    assert 0.35 < bd.checks.loo_pit(fit, random_seed=0).mean() < 0.65
    assert bd.checks.calibration(fit, bins=1)["observed"].item() > 0.55
    assert len(bd.checks.surprising(fit, 2)) == 2
    assert (bd.suggest(fit, 2, random_seed=0)["reducible"] > 0).all()
    assert fit.to_idata(prior=True, predictive=True, prior_draws=10).posterior_predictive["rankings"].shape[1] == 100
    # Where the Laplace approximation fails its check the fit is sampled, and draws cannot be updated.
    updatable = fit if fit.method == "laplace" else bd.Model(data, bd.Items(), family).fit("map", **QUIET)
    assert favours_the_best(updatable.partial_fit(data[-20:], random_seed=0))
    assert (
        bd.Model(data, bd.Items(), fit.posterior.family).family.blocks[0].shape == fit.posterior.family.blocks[0].shape
    )
    fit.save(tmp_path / "fit.nc")
    assert bd.load(tmp_path / "fit.nc").score(data).equals(fit.score(data))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("term", "method"),
    [(bd.Varying("who"), "nuts"), (bd.Varying("who"), "laplace"), (bd.Latent(1, by="who"), "map")],
    ids=str,
)
def test_with_terms_for_each_group(case, term, method):
    data, family = case
    options = {"tune": 60} if method == "nuts" else {}
    fit = bd.Model(data, bd.Items() + term, family).fit(method, 60, 1, **options, **QUIET)
    assert favours_the_best(fit)
    strangers = replace(data[-4:], groups=data[-4:].groups + 100)
    assert np.isfinite(fit.score(strangers)["log_likelihood"])


@pytest.mark.slow
def test_in_a_users_own_pymc_model(case, rng):
    data, family = case
    with pm.Model() as model:
        dyads = bd.Dyads(data)
        worth = pm.ZeroSumNormal("worth", dims="item")
        bd.Ranked("y", worth[dyads.item], dyads, family)
        idata = pm.sample_prior_predictive(20, random_seed=0, compile_kwargs={"mode": "FAST_COMPILE"})
    fit = bd.Fit.from_pymc(model, idata)
    assert idata.prior_predictive["y"].min() == 1
    marginals = fit.rank_marginals(pd.DataFrame({"who": [3, 99]}), [0, 1])
    np.testing.assert_allclose(marginals.sum("item"), 1)
    assert any(label.startswith(family.resolve(data).blocks[0].stem) for label in fit.summary().index)

    density = model.compile_fn([model.logp(), model.dlogp()], inputs=model.value_vars, mode="FAST_COMPILE")
    point = {name: rng.normal(0, 0.3, np.shape(value)) for name, value in model.initial_point().items()}
    step = {name: rng.normal(0, 1e-6, np.shape(value)) for name, value in point.items()}
    ahead, behind = (density({name: point[name] + sign * step[name] for name in point})[0] for sign in (1, -1))
    flat = np.concatenate([step[variable.name] for variable in model.value_vars], axis=None)
    assert density(point)[1] @ flat == pytest.approx((ahead - behind) / 2, rel=1e-5)
