"""`Fit.from_pymc` on a model that observes one of the exported distributions."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pymc as pm
import pymc.dims as pmd
import pytensor.tensor as pt
import pytest
from scipy import stats

import bayesdyad as bd
from tests.pymc_interop.made_up import SHAPE, fit_of, normals

ITEMS = list("abcd")
PEOPLE = [f"p{number}" for number in range(12)]
COORDS = {"item": ITEMS, "person": PEOPLE, "position": [1, 2, 3, 4], "trait": ["age", "income"]}
RNG = np.random.default_rng(0)
ORDERINGS = RNG.permuted(np.tile(np.arange(4), (12, 1)), axis=1)
X = RNG.normal(size=(12, 2))
Y = RNG.normal(size=(4, 3))
NEW_X = pd.DataFrame([[0.3, -1.0], [0.0, 0.5]], ["q", "r"], ["age", "income"])
NAMED = [[ITEMS[item] for item in ordering] for ordering in ORDERINGS]
LAPLACE = {"draws": SHAPE[1], "chains": SHAPE[0], "random_seed": 0, "progressbar": False}

pytestmark = pytest.mark.filterwarnings("ignore::bayesdyad.ConvergenceWarning")  # The fits have few draws.


def assert_same_predictions(actual, expected, *offers):
    # A built-in fit orders items within Monte Carlo error of each other by its mode, which bare draws lack.
    posterior = expected.posterior
    expected = replace(expected, _posterior=replace(posterior, draws=replace(posterior.draws, centre=None)))
    predictions = [
        lambda fit, **offer: fit.predict(**offer),
        lambda fit, **offer: fit.rank_marginals(**offer),
        lambda fit, **offer: fit.top_k_probabilities(2, **offer, average=False),
        lambda fit, **offer: fit.pairwise_probabilities(**offer),
        lambda fit, **offer: fit.contrasts(**offer),
        lambda fit, **offer: fit.sample_rankings(20, **offer, random_seed=0),
        lambda fit, **offer: bd.suggest(fit, 2, **offer, random_seed=0)["score"],
    ]
    for predict in predictions:
        for offer in ({}, *offers):
            np.testing.assert_allclose(predict(actual, **offer), predict(expected, **offer), atol=1e-7)
    for compute in (
        lambda fit: fit.score(fit.data),
        lambda fit: fit.loo(max_refits=0).pointwise["elpd"],
        lambda fit: bd.checks.predictive(fit, draws=20, random_seed=0).p_values,
    ):
        np.testing.assert_allclose(compute(actual), compute(expected), atol=1e-7)


def assert_same_likelihood(fit, model, values):
    point = {model[name]: draws[0, 0] for name, draws in values.items()}
    [observed] = model.observed_RVs
    logp = pm.logp(observed, model.rvs_to_values[observed])
    expected = logp.eval(point, mode="FAST_COMPILE", on_unused_input="ignore")
    np.testing.assert_allclose(fit.idata.log_likelihood["rankings"][0, 0], expected.ravel(), atol=1e-9)


def get_draws(fit, name):
    return fit.idata.posterior[name].to_numpy()


def test_plackett_luce_equals_the_items_model():
    data = bd.Rankings.from_orderings(NAMED).top(2)
    expected = bd.Model(data, bd.Items(scale=1)).fit("laplace", **LAPLACE)
    with pm.Model(coords=COORDS) as model:
        worth = pm.ZeroSumNormal("worth", dims="item")
        bd.PlackettLuce("y", worth, k=2, observed=ORDERINGS, dims=("person", "position"))
    fit = fit_of(model, {"worth": get_draws(expected, "worth")})
    assert fit.data.ids.tolist() == PEOPLE
    assert fit.data.to_orderings() == data.to_orderings()
    np.testing.assert_allclose(fit.rank_marginals(items=["d", "b"]), expected.rank_marginals(items=["d", "b"]))
    assert_same_predictions(fit, expected)


def test_bilinear_equals_the_bilinear_model_on_new_x_and_y():
    contexts = pd.DataFrame(X, columns=COORDS["trait"])
    items = pd.DataFrame(Y[:, :2], ITEMS, ["price", "size"])
    data = bd.Rankings.from_orderings(NAMED, context_features=contexts, item_features=items)
    expected = bd.Model(data, bd.Bilinear(scale=1)).fit("laplace", **LAPLACE)
    # The built-in utility is bilinear in [1, x] and y, up to a constant in each context.
    basis = pd.DataFrame(np.vstack([np.zeros(2), np.eye(2)]), ["o", "u", "v"])
    table = expected.utility(basis.set_axis(contexts.columns, axis=1), basis.set_axis(items.columns, axis=1)).values
    slopes = table[..., 1:] - table[..., :1]
    weights = np.concatenate([slopes[:, :, :1], slopes[:, :, 1:] - slopes[:, :, :1]], axis=2)
    with pm.Model() as model:
        x = contexts.assign(one=1.0)[["one", "age", "income"]]
        bd.BilinearPlackettLuce("y", pm.Normal("W", shape=(3, 2)), x, items, observed=ORDERINGS)
    fit = fit_of(model, {"W": weights})
    new_items = pd.DataFrame({"price": [0.1, 0.4, -0.2], "size": [0.0, -0.5, 0.3]}, ["e", "f", "g"])
    assert_same_predictions(fit, expected, {"contexts": NEW_X.assign(one=1.0), "items": new_items})


def test_davidson_luce_equals_the_model_with_ties():
    ranks = stats.rankdata(np.minimum(np.argsort(ORDERINGS), 2 + np.arange(12)[:, None] % 2), "min", axis=1)
    data = bd.Rankings.from_wide(pd.DataFrame(ranks, columns=ITEMS))
    expected = bd.Model(data, bd.Items(scale=1)).fit("laplace", **LAPLACE)
    values = {"worth": get_draws(expected, "worth"), "delta": get_draws(expected, "tie")[..., 0]}
    with pm.Model(coords=COORDS) as model:
        worth = pm.Normal("worth", shape=4)
        bd.DavidsonLuce("y", worth, pm.LogNormal("delta"), observed=ranks, dims=("person", "item"))
    fit = fit_of(model, values)
    assert fit.data.items.tolist() == ITEMS
    assert_same_predictions(fit, expected)


def test_davidson_luce_with_top_k_subsets_and_a_masked_row():
    ranks = np.ma.masked_array([[1, 1, 3, 3], [2, 0, 1, 2], [1, 2, 2, 4], [9, 9, 9, 9]], [[0] * 4] * 3 + [[1] * 4])
    with pm.Model() as model:
        delta = pm.LogNormal("delta", shape=2)
        bd.DavidsonLuce("y", pm.Normal("worth", shape=4), delta, [2, 1, 2, 4], ranks.data > 0, observed=ranks)
    values = {"worth": normals(4), "delta": np.exp(normals(2))}
    fit = fit_of(model, values)
    assert_same_likelihood(fit, model, values)
    assert (fit.idata.log_likelihood["rankings"][..., 3] == 0).all()


def test_lovasz_mallows_equals_its_family():
    family = bd.LovaszMallowsFamily(bd.lovasz.DCG())
    expected = bd.Model(bd.Rankings.from_orderings(NAMED), bd.Items(scale=1), family).fit("laplace", **LAPLACE)
    with pm.Model(coords=COORDS) as model:
        bd.LovaszMallows("y", pm.Normal("worth", dims="item"), bd.lovasz.DCG(), observed=ORDERINGS)
    assert_same_predictions(fit_of(model, {"worth": get_draws(expected, "worth")}), expected)


def test_learned_increments_of_any_scale():
    with pm.Model() as model:
        increments = 3 - pm.HalfNormal("drop", shape=4).cumsum()
        bd.LovaszMallows("y", pm.Normal("worth", shape=4), increments, k=2, observed=ORDERINGS)
    values = {"worth": normals(4), "drop": np.exp(normals(4, seed=1))}
    assert_same_likelihood(fit_of(model, values), model, values)


def test_a_network_predicts_for_new_arrays(tmp_path):
    def build_model():
        with pm.Model() as model:
            hidden = [(pm.Normal("W", shape=(5, 6)), pm.Normal("b", shape=6)), pm.Normal("V", shape=(6, 6))]
            layers = [*hidden, pm.Normal("v", shape=6)]
            bd.NeuralPlackettLuce("y", layers, X, Y, activation="softplus", observed=ORDERINGS)
        return model

    values = {"W": normals(5, 6), "b": normals(6), "V": normals(6, 6), "v": normals(6, seed=1)}
    fit = fit_of(model := build_model(), values)
    assert_same_likelihood(fit, model, values)
    x, y = X[:3] / 2, Y[:2] / 2
    first = (x @ values["W"][..., :2, :])[..., None, :] + (y @ values["W"][..., 2:, :])[:, :, None]
    second = np.logaddexp(0, first + values["b"][:, :, None, None]) @ values["V"][:, :, None]
    expected = (np.logaddexp(0, second) * values["v"][:, :, None, None]).sum(axis=-1)
    np.testing.assert_allclose(fit.utility(x, y), expected)
    fit.save(tmp_path / "fit.nc")
    np.testing.assert_allclose(bd.load(tmp_path / "fit.nc", model=build_model()).utility(x, y), expected)


def test_data_becomes_features_and_its_summaries_keep_their_training_values():
    with pm.Model(coords=COORDS) as model:
        x = pm.Data("x", X, dims=("person", "trait"))
        design = pt.concatenate([pt.ones((12, 1)), (x - x.mean(axis=0)) / x.std(axis=0)], axis=1)
        price = pm.Data("price", X[:, :1] * Y[:, 0])
        utility = design @ pm.Normal("W", shape=(3, 4)) + pm.Normal("slope") * price
        bd.PlackettLuce("y", pm.Deterministic("utility", utility), observed=ORDERINGS)
    fit = fit_of(model, {"W": normals(3, 4), "slope": normals()})
    assert fit.posterior.inputs.features == {"context": ["age", "income"], "item": [], "dyad": ["price"]}
    dyads = pd.DataFrame({"item": ["d", "b"], "price": [0.1, 0.2], "age": 0.5, "income": 0.0})
    row = np.append(1, ([0.5, 0] - X.mean(axis=0)) / X.std(axis=0))
    expected = (row @ normals(3, 4))[..., [1, 3]] + normals()[..., None] * [0.2, 0.1]
    np.testing.assert_allclose(fit.utility(dyads=dyads)[:, :, 0], expected)


def test_data_under_an_operation_without_a_rule_is_read_by_id():
    with pm.Model(coords=COORDS) as model:
        x = pm.Data("x", X[:, 0], dims="person")
        utility = (x + x.cumsum())[:, None] * pm.Normal("slope", dims="item")
        bd.PlackettLuce("y", utility, observed=ORDERINGS, dims=("person", "position"))
    fit = fit_of(model, {"slope": normals(4)})
    np.testing.assert_allclose(fit.utility(["p3"])[:, :, 0], (X[3, 0] + X[:4, 0].sum()) * normals(4))
    with pytest.raises(bd.DataError, match="no parameter for the context 'q'"):
        fit.utility(pd.DataFrame({"x": [1.0]}, ["q"]))


def test_an_index_of_shown_items_names_the_items():
    shown = ORDERINGS[:, :2]
    with pm.Model(coords=COORDS) as model:
        bd.PlackettLuce("y", pm.Normal("worth", dims="item")[shown], observed=np.tile([1, 0], (12, 1)))
    fit = fit_of(model, {"worth": normals(4)})
    assert fit.data.to_orderings() == [ordering[1::-1] for ordering in NAMED]
    np.testing.assert_allclose(fit.utility()[:, :, 0], normals(4))


def build_non_centred():
    index = np.arange(12)
    mean = pm.Data("x", X, dims=("person", "trait")) @ pm.Normal("W", dims=("trait", "item"))
    return (mean + pm.HalfNormal("sd") * pm.Normal("z", dims=("person", "item")))[index]


def build_centred():
    mean = pm.Data("x", X, dims=("person", "trait")) @ pm.Normal("W", dims=("trait", "item"))
    return pm.Normal("z", mean, pm.HalfNormal("sd"), dims=("person", "item"))


def build_multivariate():
    mean = pm.Data("x", X, dims=("person", "trait")) @ pm.Normal("W", dims=("trait", "item"))
    return pm.MvNormal("z", mean, chol=pm.HalfNormal("sd") * np.eye(4), dims=("person", "item"))


def build_with_dims():
    mean = pmd.math.dot(pmd.Normal("W", dims=("trait", "item")), pmd.Data("x", X, dims=("person", "trait")), "trait")
    return pmd.Normal("z", mean, pmd.HalfNormal("sd"), dims=("person", "item")).transpose("item", "person")


def assert_standard_normal(values):
    assert stats.kstest(np.ravel(values), "norm").pvalue > 1e-3


@pytest.mark.parametrize("build_utility", [build_non_centred, build_centred, build_multivariate, build_with_dims])
def test_a_new_person_is_drawn_from_the_population_given_their_features(build_utility):
    with pm.Model(coords=COORDS) as model:
        bd.PlackettLuce("y", build_utility(), observed=ORDERINGS, dims=("person", "position"))
    values = {"W": 5 * normals(2, 4), "sd": np.exp(normals()), "z": normals(12, 4)}
    fit = fit_of(model, values)
    assert_same_likelihood(fit, model, values)
    people = NEW_X.assign(person=["q", "r"])
    utility = fit.utility(people).to_numpy()
    residuals = (utility - NEW_X.to_numpy() @ values["W"]) / values["sd"][..., None, None]
    assert_standard_normal(residuals)
    assert_standard_normal((residuals[:, :, 0] - residuals[:, :, 1]) / np.sqrt(2))
    np.testing.assert_allclose(fit.utility(people[1:], ["c", "a"], draws=30), utility[:, ::2, 1:][..., [2, 0]])


def test_new_people_and_items_in_a_model_with_dyads():
    items = pd.DataFrame({"price": Y[:, 0]}, ITEMS)
    data = bd.Rankings.from_orderings(NAMED, groups={"person": PEOPLE[:6] * 2}, item_features=items)
    with pm.Model() as model:
        dyads = bd.Dyads(data)
        worth = pm.ZeroSumNormal("worth", pm.HalfNormal("sd"), dims="item")
        slope = pm.Deterministic("slope", pm.Normal("mean") + 2 * pm.HalfStudentT("z", 4, 1, dims="person"))
        bd.Ranked("y", worth[dyads.item] + slope[dyads.group("person")] * dyads["price"], dyads)
    worth = normals(4) - normals(4).mean(axis=-1, keepdims=True)
    values = {"worth": worth, "sd": np.exp(normals()), "mean": normals(seed=1), "z": np.abs(normals(6))}
    fit = fit_of(model, values)
    offered = pd.DataFrame({"price": [1.0, 0.0]}, ["a", "new"])
    utility = fit.utility(pd.DataFrame({"person": ["p2", "stranger"]}, ["known", "unknown"]), offered)
    slopes = utility.sel(item="a").to_numpy() - worth[..., :1] - values["mean"][..., None]
    np.testing.assert_allclose(slopes[..., 0], 2 * values["z"][..., 2])
    assert stats.kstest(slopes[..., 1].ravel() / 2, lambda value: 2 * stats.t.cdf(value, 4) - 1).pvalue > 1e-3
    new_worth = utility.sel(item="new").to_numpy()
    np.testing.assert_allclose(new_worth[..., 0], new_worth[..., 1])
    assert_standard_normal(new_worth[..., 0] / values["sd"] / np.sqrt(1.25))


def test_two_batch_axes_are_groups_and_a_correlated_axis_has_no_new_id():
    with pm.Model(coords={"item": ITEMS, "person": PEOPLE[:6]}) as model:
        utility = pm.MvNormal("z", np.zeros(4), np.eye(4), dims=("person", "item"))
        y = pm.Data("features", Y[:, 0])
        bd.PlackettLuce("y", utility[:, None] + y, observed=ORDERINGS.reshape(6, 2, 4))
    fit = fit_of(model, {"z": normals(6, 4)})
    assert fit.data.groups["person"].tolist() == np.repeat(PEOPLE[:6], 2).tolist()
    assert_same_likelihood(fit, model, {"z": normals(6, 4)})
    with pytest.raises(bd.DataError, match=r"no parameter for the item 'e'.*prior of 'z'"):
        fit.utility([0], pd.DataFrame({"features": [0.0, 0.1]}, ["a", "e"]))


def test_only_top_level_priors_are_power_scaled():
    with pm.Model(coords=COORDS) as model:
        bd.PlackettLuce("y", build_non_centred(), observed=ORDERINGS)
    fit = fit_of(model, {"W": normals(2, 4), "sd": np.exp(normals()), "z": normals(12, 4)})
    assert set(fit.idata.log_prior.data_vars) == {"W", "sd"}


def test_unsupported_models_are_refused():
    with pm.Model() as model:
        bd.Mallows("y", np.arange(4), pm.Exponential("theta", 1), observed=ORDERINGS)
    with pytest.raises(bd.ModelError, match="ranking_consensus"):
        fit_of(model, {"theta": np.exp(normals())})
    with pm.Model() as model:
        delta = pm.LogNormal("delta", shape=12)[:, None]
        bd.DavidsonLuce("y", np.zeros(4), delta, observed=np.argsort(ORDERINGS) + 1)
    with pytest.raises(bd.ModelError, match="differs between rankings"):
        fit_of(model, {"delta": np.exp(normals(12))})
