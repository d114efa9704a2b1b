"""ArviZ's predictive plots and checks run on `Fit.to_idata`, and its statistic means what it says."""

from functools import partial

import arviz as az
import numpy as np
import pytest
from scipy import stats
from scipy.special import softmax

import bayesdyad as bd
from bayesdyad.posterior.replicates import count_discordant_pairs, leads
from tests.cases import featured

QUIET = {"random_seed": 0, "progressbar": False}


def loo_pit(idata):
    return az.loo_pit(idata)["rankings"].values


def test_the_lead_of_a_pair_a_choice_and_a_tie(rng):
    ranks = np.array([[2, 1, 2, 1, 2, 1, 1]])
    found = leads(ranks, np.array([1.0, 4, 1, 5, 2, 3, 9]), np.array([0, 2, 5, 7]), rng)
    np.testing.assert_allclose(found, [[3, 3.5, 0]], atol=1e-6)


def test_loo_pit_is_uniform_only_if_the_model_is_right():
    def p_value(data):
        fit = bd.Model(data, bd.Items()).fit("laplace", draws=200, chains=2, **QUIET)
        return stats.kstest(loo_pit(fit.to_idata(predictive=True, random_seed=0)), "uniform").pvalue

    assert p_value(bd.datasets.simulate(300, 3, random_seed=0).data) > 0.01
    assert p_value(bd.Rankings.from_orderings([list("abcde")] * 200 + [list("edcba")] * 100)) < 1e-6


def test_groups_and_seeds():
    data = featured(unordered=True)
    fit = bd.Model(data, bd.Items(scale=2)).fit("laplace", draws=50, chains=2, **QUIET)
    options = {"prior": True, "predictive": True, "prior_draws": 30, "statistic": "ranks", "random_seed": 0}
    idata = fit.to_idata(**options)
    assert idata.prior["worth"].shape == (1, 30, 6)
    assert idata.prior.attrs["estimate"] == "prior"
    assert idata.posterior_predictive["rankings"].equals(fit.to_idata(**options).posterior_predictive["rankings"])
    assert not hasattr(fit.idata, "prior")
    # Each replicate has the places of the ranking that it replicates.
    owners = 100 * data.to_long()["ranking"].to_numpy()
    for group in (idata.prior_predictive, idata.posterior_predictive):
        assert (np.sort(group["rankings"].values + owners) == idata.observed_data["rankings"].values + owners).all()


@pytest.mark.slow
def test_plots_and_sensitivity():
    fit = bd.Model(featured(ties=True), bd.Items()).fit("laplace", draws=100, chains=2, **QUIET)
    idata = fit.to_idata(prior=True, predictive=True, prior_draws=100, random_seed=0)
    assert az.plot_ppc_dist(idata, num_samples=5) is not None
    assert az.plot_ppc_dist(idata, group="prior_predictive", num_samples=5) is not None
    assert az.plot_loo_pit(idata) is not None
    assert az.plot_prior_posterior(idata, var_names=["worth"]) is not None
    assert np.isfinite(az.psense(idata, var_names=["worth"])["worth"]).all()


def test_counts_are_expanded_so_that_arviz_leaves_out_one_ranking():
    orderings, counts = [list("abc"), list("bac"), list("cab"), list("cba")], [30, 12, 5, 0]
    fit = bd.Model(bd.Rankings.from_orderings(orderings, weight=counts), bd.Items()).fit("laplace", draws=250, **QUIET)
    assert az.loo(fit.idata).elpd == pytest.approx(fit.loo().elpd, abs=0.05)
    idata = fit.to_idata(predictive=True, random_seed=0)
    assert idata.log_likelihood["rankings"].shape == idata.posterior_predictive["rankings"].shape == (4, 250, 47)
    assert len(loo_pit(idata)) == 47


def test_the_distance_counts_discordant_pairs(rng):
    ranks = np.array([[3, 1, 2, 1, 2, 2, 1, 1]])
    reference = np.array([3.0, 2, 1, 0, 5, -1, 1, 2])
    np.testing.assert_array_equal(count_discordant_pairs(ranks, reference, np.array([0, 3, 6, 8]), rng), [[2, 1, 0]])


def test_the_histogram_of_distances_shows_a_misfit():
    data = bd.Rankings.from_orderings([list("abcd"), list("dcba")], weight=[70, 30])
    fit = bd.Model(data, bd.Items()).fit("laplace", draws=100, chains=2, **QUIET)
    idata = fit.to_idata(predictive=True, statistic="distance", random_seed=0)
    observed, replicated = (group["rankings"].to_numpy() for group in (idata.observed_data, idata.posterior_predictive))
    assert np.bincount(observed).max() == 70
    assert (replicated == observed[0]).sum(axis=-1).max() < 50
    assert az.plot_ppc_rootogram(idata) is not None


def test_only_the_top_level_of_a_hierarchical_prior_is_power_scaled():
    fit = bd.Model(featured(), bd.Items() + bd.Linear(["offer"], scale=1)).sample_prior(10, random_seed=0)
    assert set(fit.idata.log_prior) == {"worth_scale", "beta_raw"}


@pytest.mark.parametrize("method", ["rank_marginals", "top_k_probabilities", "pairwise_probabilities"])
def test_probabilities_by_draw_average_to_the_posterior_predictive(method):
    fit = bd.Model(featured(), bd.Items() + bd.Linear(["offer"])).sample_prior(40, random_seed=0)
    compute = partial(getattr(fit, method), dyads=fit.data[:3])
    by_draw = compute(average=False)
    assert by_draw.dims[:4] == ("chain", "draw", "context", "item")
    np.testing.assert_allclose(by_draw.mean(["chain", "draw"], skipna=False), compute(), atol=1e-12)
    np.testing.assert_allclose(compute(average=False, draws=10), by_draw[:, ::4])
    assert (
        "89% intervals" in getattr(bd.plots, method.replace("pairwise_probabilities", "pairwise"))(by_draw).get_title()
    )
    with pytest.raises(bd.ModelError, match="average=True"):
        compute(average=False, tolerance=0.01)


def test_the_first_rank_by_draw_is_the_softmax_of_that_draw():
    fit = bd.Model(bd.datasets.simulate(20, 14, random_seed=0).data, bd.Items()).fit("laplace", draws=50, **QUIET)
    marginals = fit.rank_marginals(average=False)
    np.testing.assert_allclose(marginals.sel(rank=1), softmax(fit.utility(), axis=-1), atol=1e-9)
    assert len(az.summary(marginals.sel(rank=1).to_dataset(), kind="stats")) == 14
    [intervals] = bd.plots.rank_marginals(marginals).collections
    assert len(intervals.get_segments()) == 14 * 14
