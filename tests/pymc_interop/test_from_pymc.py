import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
import xarray as xr
from scipy import stats
from scipy.special import logsumexp

import bayesdyad as bd
from tests.cases import featured
from tests.pointwise import sum_by_row
from tests.pymc_interop.made_up import SHAPE, fit_of, idata_of, normals, utilities

QUIET = {"random_seed": 0, "progressbar": False}


def plain(data=None, coords=None, utility=None):
    with pm.Model(coords=coords) as model:
        dyads = bd.Dyads(featured() if data is None else data)
        worth = pm.ZeroSumNormal("worth", dims="item")
        slope = pm.Normal("slope")
        rest = dyads["offer"] if utility is None else utility(dyads)
        bd.Ranked("y", pm.Deterministic("utility", worth[dyads.item] + slope * rest), dyads)
    return model


def plain_values(items=6):
    worth = normals(items)
    return {"worth": worth - worth.mean(axis=-1, keepdims=True), "slope": normals()}


def by_hand(values, data, rest, items="abcdef"):
    codes = [items.index(item) for item in data.to_long()["item"]]
    return values["worth"][..., codes] + values["slope"][..., None] * np.asarray(rest)


@pytest.mark.parametrize(
    ("data", "family"),
    [
        (featured(ties=True), None),
        (featured(unordered=True), None),
        pytest.param(featured(), bd.LovaszMallowsFamily("learn"), marks=pytest.mark.slow),
    ],
    ids=["ties", "unordered", "learned increments"],
)
@pytest.mark.filterwarnings("ignore:Pareto k")
@pytest.mark.filterwarnings("ignore:The approximate posterior cannot be reweighted")  # It has few draws.
def test_a_hand_written_copy_equals_the_built_in_model(data, family):
    theirs = bd.Model(data, bd.Items(scale=1) + bd.Linear(["offer"], scale=1), family)
    theirs = theirs.fit("laplace", draws=60, chains=2, **QUIET)
    with pm.Model() as model:
        dyads = bd.Dyads(data)
        offer = dyads["offer"] - dyads["offer"].mean()
        bd.Ranked("y", pm.ZeroSumNormal("worth", dims="item")[dyads.item] + pm.Normal("b") * offer, dyads, family)
    found = theirs.idata.posterior
    values = {name: found[name].values for name in ("worth", "tie_raw", "care_raw") if name in found}
    ours = fit_of(model, values | {"b": found["beta"].values[..., 0]})

    new = pd.DataFrame({"ranking": [7, 7, 7, 8, 8], "item": list("fabca"), "offer": [3.0, -1, 0.5, 2, 0]})
    calls = [
        lambda fit, **sets: fit.predict(**sets),
        lambda fit, **sets: fit.rank_marginals(**sets),
        lambda fit, **sets: fit.top_k_probabilities(2, **sets),
        lambda fit, **sets: fit.pairwise_probabilities(**sets),
        lambda fit, **sets: fit.contrasts(**sets),
        lambda fit, **sets: fit.partial_order(0.6, **sets)["probability"],
        lambda fit, **sets: fit.utility_ranks(**sets).drop(columns="utility").sort_index(),
        lambda fit, **sets: fit.sample_rankings(20, **sets, random_seed=0),
    ]
    for call in calls:
        for sets in ({"dyads": new}, {"contexts": [3, 1]}):
            np.testing.assert_allclose(call(ours, **sets), call(theirs, **sets), atol=1e-9)
    for call in (
        lambda fit: fit.score(data[5:])["log_likelihood"],
        lambda fit: fit.loo("who", max_refits=0).pointwise["elpd"],
        lambda fit: fit.idata.log_likelihood["rankings"],
        lambda fit: fit.summary().filter(regex="^(worth|tie|care)", axis=0),
        lambda fit: bd.checks.predictive(fit, draws=20, random_seed=0).p_values,
        lambda fit: bd.checks.loo_pit(fit, random_seed=0),
        lambda fit: bd.suggest(fit, 2, contexts=[3, 1], random_seed=0)["score"],
    ):
        np.testing.assert_allclose(call(ours), call(theirs), atol=1e-7)
    assert bd.compare({"ours": ours, "theirs": theirs}, max_refits=0)["elpd_diff"].max() < 1e-7
    assert ours.method == "approximate"
    assert "approximation" in ours.diagnose().notes[0]


@pytest.mark.parametrize(
    "utility",
    [
        bd.Items() + bd.Linear(["price"]) + bd.Bilinear(),
        bd.Kernel(inducing=4) + bd.Offset("offer"),
        bd.Items() + bd.Varying("who", ["offer", "price"]),
        bd.Linear(["offer"]) + bd.Varying("who", ["offer", "price"], correlated=True, signs={"price": -1}),
        bd.Neural(3, features=["age", "price"]),
    ],
    ids=repr,
)
def test_a_built_in_term_predicts_as_it_does_in_a_model(utility):
    data = featured()
    theirs = bd.Model(data, utility).sample_prior(40, random_seed=0)
    # The model's own order of items differs from the term's, and it has taken a name that the term reports.
    with pm.Model(coords={"item": list("fedcba")}) as model:
        dyads = bd.Dyads(data)
        bd.Ranked("y", pm.Normal("worth") * dyads.term(utility), dyads)
    values = {name: array.values for name, array in theirs.idata.prior.items() if name in model.named_vars}
    ours = fit_of(model, values | {"worth": np.full((1, 40), 2.0)})
    new = pd.DataFrame({"item": ["a", "new"], "price": [1.0, 2], "brand": ["x", "y"], "offer": [1.0, 0]})
    new = new.assign(age=30, region="s", who=99, ranking="r")
    for dyads in (data, new):
        np.testing.assert_allclose(ours.utility(dyads=dyads), 2 * theirs.utility(dyads=dyads), atol=1e-10)
    assert ours.summary().index.is_unique
    assert len(ours.summary()) == len(theirs.summary()) + 1
    assert all(np.isfinite(values).all() for values in ours.idata.posterior.data_vars.values())


def test_the_rankings_of_a_new_group_are_scored_together():
    data = featured()
    is_new = (data.groups["who"] == data.groups["who"].iloc[0]).to_numpy()
    with pm.Model() as model:
        dyads = bd.Dyads(data[~is_new])
        bd.Ranked("y", dyads.term(bd.Varying("who", ["offer"])), dyads)
    idata = pm.sample_prior_predictive(50, model, random_seed=0, compile_kwargs={"mode": "FAST_COMPILE"})
    posterior = bd.Fit.from_pymc(model, idata).posterior
    [(_, logp)] = posterior.log_likelihoods(data)
    together = logsumexp(logp[:, is_new] @ data.weights[is_new], b=1 / 50)
    apart = logsumexp(logp[:, ~is_new], axis=0, b=1 / 50) @ data.weights[~is_new]
    assert posterior.log_predictive_density(data) == pytest.approx(together + apart)


def test_a_random_walk_over_a_sorted_group_and_a_category():
    table = featured().to_long().assign(season=lambda table: 2030 - 7 * (table["ranking"] % 3))
    data = bd.Rankings.from_long(table, groups="season", item_features=["brand"], context_features=["region"])
    with pm.Model() as model:
        dyads = bd.Dyads(data)
        skill = pm.Deterministic("skill", pm.Normal("step", dims=("item", "season")).cumsum(1), dims=("item", "season"))
        lift = pm.Normal("lift", dims=("brand", "region"))
        bd.Ranked("y", skill[dyads.item, dyads.group("season")] + lift[dyads["brand"], dyads["region"]], dyads)
    assert model.coords["season"] == (2016, 2023, 2030)
    step, lift = normals(6, 3), normals(2, 3)
    contexts = pd.DataFrame({"season": [2023], "region": ["w"]}, ["then"])
    expected = step[..., [3, 0], :2].sum(axis=-1) + lift[..., [1, 0], 2]
    for values in ({"step": step, "lift": lift}, {"skill": step.cumsum(axis=-1), "lift": lift}):
        fit = fit_of(model, values)
        np.testing.assert_allclose(fit.utility(contexts, ["d", "a"]).sel(context="then", item=["d", "a"]), expected)
    assert fit.predict().shape == (30, 6)
    for changed, message in (
        (contexts.assign(season=2031), "no parameter for the season 2031"),
        (contexts.assign(region="e"), "no parameter for the region 'e'"),
        (contexts.drop(columns="season"), "none for a new one"),
    ):
        with pytest.raises(bd.DataError, match=message):
            fit.predict(changed)
    with pytest.raises(bd.DataError, match="no parameter for the item 'z'"):
        fit.predict(contexts, pd.DataFrame({"brand": ["x", "y"]}, ["a", "z"]))
    with pytest.raises(bd.FitError, match="Each season has parameters of its own"):
        fit.loo("season")


def test_only_what_the_utility_reads_is_needed():
    with pm.Model() as model:
        dyads = bd.Dyads(featured())
        slope = pm.Normal("slope")
        pm.Normal("rating", slope * dyads["offer"] + dyads.item, observed=np.zeros(len(dyads.data.links)))
        bd.Ranked("y", slope * pt.log(dyads["price"]) * dyads["age"] / dyads["offer"].std(), dyads)
    fit = fit_of(model, {"slope": normals()})
    assert fit.posterior.inputs.features == {"context": ["age"], "item": ["price"], "dyad": []}
    contexts, items = pd.DataFrame({"age": [2.0]}), pd.DataFrame({"price": [3.0, 7.0]}, ["p", "q"])
    expected = normals()[..., None] * np.log([3, 7]) * 2 / fit.data.dyad_features["offer"].std(ddof=0)
    np.testing.assert_allclose(fit.utility(contexts, items)[:, :, 0], expected)
    assert bd.embed.unfold(fit, contexts=[0, 1, 2]) is not None
    assert bd.plots.rank_by_feature(fit, "age") is not None
    with pytest.warns(bd.DataWarning, match="far outside"), pytest.raises(bd.DataError, match="'q' is not finite"):
        fit.predict(contexts, items.assign(price=[1, -1]))


def test_a_summary_of_a_feature_keeps_its_training_value():
    model = plain(utility=lambda dyads: (dyads["offer"] - dyads["offer"].mean()) / dyads["offer"].std())
    fit = fit_of(model, plain_values())
    offer, part = fit.data.dyad_features["offer"], fit.data[4:6]
    expected = by_hand(plain_values(), part, (part.dyad_features["offer"] - offer.mean()) / offer.std(ddof=0))
    np.testing.assert_allclose(utilities(fit, part), expected)


def mean_of_context(dyads):
    total = pt.zeros(30)[dyads.context].inc(dyads["offer"])
    return (total / pt.zeros(30)[dyads.context].inc(1))[dyads.context]


@pytest.mark.parametrize(
    ("utility", "message"),
    [
        (lambda dyads: dyads.data.to_long()["offer"].to_numpy(), "did not come from its Dyads"),
        (lambda dyads: dyads["offer"] * pm.Data("own", np.ones(len(dyads.data.links))), "did not come from its Dyads"),
        (lambda dyads: bd.Dyads(dyads.data)["offer"], "did not come from its Dyads"),
        (lambda dyads: dyads["offer"].cumsum(), "depends on other entries"),
        (lambda dyads: dyads["offer"] / dyads["offer"].shape[0], "depends on other entries"),
        (lambda dyads: (pm.modelcontext(None)["slope"] * dyads["offer"]).max(), "depends on other entries"),
        (mean_of_context, "depends on other entries"),
        (lambda dyads: pm.Normal.dist() * dyads["offer"], "not a variable of the model"),
        (lambda dyads: pm.Normal("absent") * dyads["offer"], "no variable 'absent'"),
        (lambda dyads: dyads["region"], "'region' is a category"),
        (lambda dyads: dyads["who"], "is a group"),
        (lambda dyads: dyads["ofer"], "'offer'"),
    ],
)
def test_utilities_that_would_mislead_are_refused(utility, message):
    with pytest.raises(bd.ModelError, match=message):
        fit_of(plain(utility=utility), plain_values())


def test_mistakes_in_building_the_model():
    with pytest.raises(bd.ModelError, match="inside a"):
        bd.Dyads(featured())
    with pm.Model():
        dyads = bd.Dyads(featured())
        for utility in (pm.Normal("worth", dims="item"), pm.Normal("one"), bd.Items()):
            with pytest.raises(bd.ModelError, match="one number for each entry"):
                bd.Ranked("y", utility, dyads)
    with pm.Model(), pytest.raises(bd.ModelError, match="another model"):
        bd.Ranked("y", dyads["offer"], dyads)
    with pytest.raises(bd.ModelError, match="lacks 'f'"):
        plain(coords={"item": list("abcde")})


def test_the_models_own_items_and_labels_in_another_order():
    model, values = plain(coords={"item": list("gfedcba")}), plain_values(7)
    posterior = idata_of(model, values).posterior
    posterior = xr.Dataset({name: posterior[name] for name in values})

    def fit_from(posterior):
        return bd.Fit.from_pymc(model, xr.DataTree.from_dict({"posterior": posterior}))

    expected = by_hand(values, featured(), featured().to_long()["offer"], "gfedcba")
    np.testing.assert_allclose(utilities(fit_from(posterior)), expected)
    np.testing.assert_allclose(utilities(fit_from(posterior.sortby("item").transpose())), expected)
    np.testing.assert_allclose(utilities(fit_from(posterior.isel(chain=1, draw=slice(5, None, 7)))), expected[1:, 5::7])
    for wrong in (posterior.isel(item=slice(6)), posterior.assign_coords(item=list("tuvwxyz"))):
        with pytest.raises(bd.ModelError, match="is labelled"):
            fit_from(wrong)
    with pytest.raises(bd.ModelError, match="not finite"):
        fit_from(posterior.where(posterior["draw"] > 0))
    with pytest.raises(bd.ModelError, match="holds no posterior"):
        bd.Fit.from_pymc(model, posterior)


@pytest.mark.parametrize("items", [list("cab"), [1, 2, 3], [2, 0, 1]], ids=str)
def test_an_axis_that_is_only_numbered_is_in_the_models_order(items):
    model = plain(bd.Rankings.from_orderings([items]), {"item": items}, utility=lambda dyads: 0)
    values = plain_values(3)
    axes = [("worth_dim_0", {"worth_dim_0": range(3)}), ("item", {})]
    if 0 not in items:
        axes.append(("item", {"item": range(3)}))
    for dim, coords in axes:
        variables = {"worth": (("chain", "draw", dim), values["worth"]), "slope": (("chain", "draw"), values["slope"])}
        fit = bd.Fit.from_pymc(model, xr.DataTree.from_dict({"posterior": xr.Dataset(variables, coords)}))
        np.testing.assert_array_equal(utilities(fit), values["worth"])


def test_ids_do_not_reorder_a_variable_that_has_only_a_shape():
    with pm.Model(coords={"item": [2, 0, 1]}) as model:
        dyads = bd.Dyads(bd.Rankings.from_orderings([[2, 0, 1]]))
        bd.Ranked("y", pm.Normal("worth", shape=3)[dyads.item], dyads)
    posterior = xr.Dataset({"worth": (("chain", "draw", "item"), normals(3))}, {"item": [2, 0, 1]})
    fit = bd.Fit.from_pymc(model, xr.DataTree.from_dict({"posterior": posterior}))
    np.testing.assert_array_equal(utilities(fit), normals(3))


def test_draws_from_the_prior_alone(tmp_path):
    model = plain()
    idata = pm.sample_prior_predictive(120, model, random_seed=0, compile_kwargs={"mode": "FAST_COMPILE"})
    fit = bd.Fit.from_pymc(model, idata)
    np.testing.assert_allclose(utilities(fit), idata.prior["utility"])
    assert fit.to_idata(predictive=True).prior_predictive["rankings"].shape == (1, 120, 60)
    fit.save(tmp_path / "prior.nc")
    assert bd.load(tmp_path / "prior.nc", model=model).method == "prior"
    with pytest.raises(bd.FitError, match="posterior draws"):
        fit.loo()


def test_edited_draws_are_refused_unless_validation_is_off():
    values = plain_values()
    stale = np.zeros((*SHAPE, len(featured().links)))
    with pytest.raises(bd.ModelError, match=r"'utility' differ.*validate=False"):
        fit_of(plain(), values | {"utility": stale})
    fit = fit_of(plain(), values | {"utility": stale}, validate=False)
    np.testing.assert_allclose(utilities(fit), by_hand(values, fit.data, fit.data.to_long()["offer"]))


def test_a_slope_in_own_units_is_reported():
    with pm.Model() as model:
        dyads = bd.Dyads(featured())
        slope = pm.Deterministic("slope", pm.Normal("standard") / dyads["offer"].std())
        bd.Ranked("y", slope * dyads["offer"], dyads)
    spread = dyads.data.dyad_features["offer"].std(ddof=0)
    fit = fit_of(model, {"standard": normals(), "slope": normals() / spread})
    assert list(fit.summary().index) == ["standard", "slope"]


def test_two_sets_of_rankings_in_a_nested_model():
    first = bd.Rankings.from_orderings([["b", {"c", "d"}], ["d", "c", "b"], ["c", "b"]], unranked="omit")
    second = bd.Rankings.from_orderings([["d", "a"], [{"a", "b"}], ["b", "d"], ["a", "d"]], unranked="omit")
    with pm.Model() as model, pm.Model("inner"):
        both = bd.Dyads(first), bd.Dyads(second)
        worth = pm.Normal("worth", dims="item")
        for name, dyads in zip("yz", both, strict=True):
            bd.Ranked(name, worth[dyads.item] + dyads.term(bd.Items(scale=1, name="own")), dyads)
    assert model.coords["item"] == ("b", "c", "d", "a")
    own = normals(3) - normals(3).mean(axis=-1, keepdims=True)
    values = {"inner::worth": normals(4), "inner::dyads_2::own_raw": own, "inner::z::tie_raw": normals(1)}
    with pytest.raises(bd.ModelError, match="with name="):
        fit_of(model, values)
    fit = fit_of(model, values, "z")
    np.testing.assert_allclose(fit.utility()[:, :, 0], normals(4)[..., [3, 0, 2]] + own)
    assert fit.summary().loc["inner::z::tie[2]", "mean"] == pytest.approx(np.exp(2 * normals(1)).mean())


def test_the_fit_and_the_model_leave_each_other_alone():
    model = plain(utility=lambda dyads: pm.Data("rate", 2.0) * dyads.term(bd.Offset("offer")))
    values, names, entries = plain_values(), list(model.named_vars), model["dyads_item"].get_value()
    fit = fit_of(model, values)
    fit.predict(contexts=[2])
    assert list(model.named_vars) == names
    np.testing.assert_array_equal(model["dyads_item"].get_value(), entries)
    pm.set_data({"rate": 5.0}, model)
    np.testing.assert_allclose(utilities(fit), by_hand(values, fit.data, 2 * fit.data.to_long()["offer"]))
    with pytest.raises(bd.ModelError, match="'rate' differs"):
        bd.Fit.from_pymc(model, idata_of(model, values, constant_data=xr.Dataset({"rate": 2.0})))
    pm.set_data({"dyads_item": entries[::-1]}, model)
    with pytest.raises(bd.ModelError, match="'dyads_item' differs"):
        fit_of(model, values)


def test_saving_needs_the_same_model_again(tmp_path):
    path, data = tmp_path / "fit.nc", featured(ties=True)
    fit = fit_of(plain(data), plain_values() | {"tie_raw": normals(1)})
    fit.save(path)
    for model in (plain(data), plain(data, coords={"item": list("fedcba")})):
        loaded = bd.load(path, model=model)
        np.testing.assert_array_equal(utilities(loaded), utilities(fit))
        pd.testing.assert_series_equal(loaded.score(data), fit.score(data))
    with pytest.raises(bd.ModelError, match="model=model"):
        bd.load(path)
    for other in (plain(data, utility=lambda dyads: dyads["offer"] ** 2), plain(data[:20])):
        with pytest.raises(bd.ModelError, match="saved probabilities"):
            bd.load(path, model=other)


def test_convergence_is_checked():
    model, values = plain(), plain_values()
    values["slope"][1] += 3
    statistics = xr.Dataset({"accepted": (("chain", "draw"), np.ones(SHAPE))})
    with pytest.warns(bd.ConvergenceWarning, match="R-hat is .* for slope"):
        fit = bd.Fit.from_pymc(model, idata_of(model, values, sample_stats=statistics))
    assert fit.method == "mcmc"
    assert not fit.diagnose().ok
    assert fit.summary().loc["slope", "r_hat"] > 1.5


def test_the_prior_and_its_density():
    with pm.Model() as model:
        dyads = bd.Dyads(featured())
        spread = pm.HalfNormal("spread", 2)
        bd.Ranked("y", pm.Normal("worth", 0, spread, dims="item")[dyads.item], dyads)
    spread, worth = np.abs(normals()), normals(6)
    idata = fit_of(model, {"spread": spread, "worth": worth}).to_idata(prior=True, prior_draws=400, random_seed=0)
    np.testing.assert_allclose(idata.log_prior["spread"], stats.halfnorm.logpdf(spread, scale=2), 1e-6)
    assert "worth" not in idata.log_prior
    assert stats.kstest(idata.prior["spread"][0], stats.halfnorm(scale=2).cdf).pvalue > 1e-3
    assert idata.prior_predictive["rankings"].shape == (1, 400, 60)


def test_draws_that_the_prior_rules_out_have_no_log_prior():
    idata = fit_of(plain(), {"worth": normals(6), "slope": normals()}).idata
    assert idata.log_likelihood["rankings"].shape == (*SHAPE, 60)
    assert not hasattr(idata, "log_prior")


def with_ratings(power=1.0, seed=0):
    data = featured(ties=True, seed=seed)
    with pm.Model() as model:
        dyads = bd.Dyads(data)
        worth = pm.ZeroSumNormal("worth", dims="item")
        utility = worth[dyads.item] - pm.HalfNormal("slope") * pt.abs(dyads["offer"]) ** power
        bd.Ranked("y", utility + dyads.term(bd.Linear(["offer"], scale=1)), dyads)
        pm.Normal("rating", worth[pm.Data("rated", [0, 1, 1, 4])], observed=[0.5, -1, 0, 1])
    return model


def sample(model, sampler):
    options = {"draws": 300, "tune": 300, "chains": 2, "cores": 1}
    if sampler == "pymc":
        return pm.sample(model=model, nuts_sampler="pymc", compute_convergence_checks=False, **options, **QUIET)
    # nutpie and NumPyro compile the density themselves. What else is evaluated runs too few times to repay compiling.
    with pytensor.config.change_flags(mode="FAST_COMPILE"):
        if sampler == "variational":
            return pm.fit(200, model=model, **QUIET).sample(300, random_seed=0)
        if sampler == "nutpie":
            import nutpie

            return nutpie.sample(nutpie.compile_pymc_model(model), seed=0, progress_bar=False, **options)
        pytest.importorskip("numpyro")
        return pm.sample(model=model, nuts_sampler="numpyro", compute_convergence_checks=False, **options, **QUIET)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::bayesdyad.ConvergenceWarning")
@pytest.mark.parametrize("sampler", ["pymc", "nutpie", "numpyro", "variational"])
def test_real_samplers(sampler):
    model = with_ratings()
    idata = sample(model, sampler)
    fit = bd.Fit.from_pymc(model, idata)
    assert fit.method == ("approximate" if sampler == "variational" else "nuts")
    thinned = bd.Fit.from_pymc(with_ratings(), idata.isel(draw=slice(None, None, 100)))
    np.testing.assert_array_equal(utilities(thinned), utilities(fit)[:, ::100])
    # nutpie alone may record no data, and then only the density tells.
    with pytest.raises(bd.ModelError, match="other data"):
        bd.Fit.from_pymc(with_ratings(seed=1), idata)
    if sampler == "variational":
        return
    assert fit.diagnostics["r_hat"] < 1.05
    with pytest.raises(bd.ModelError, match="another model"):
        bd.Fit.from_pymc(with_ratings(power=1.1), idata)
    if sampler == "pymc":
        options = {"model": model, "var_names": ["y"], "extend_inferencedata": False, "progressbar": False}
        theirs = pm.compute_log_likelihood(thinned.idata, compile_kwargs={"mode": "FAST_COMPILE"}, **options)
        np.testing.assert_allclose(theirs["y"], sum_by_row(thinned), atol=1e-9)
