"""Mixtures of rankers."""

import itertools

import numpy as np
import pymc as pm
import pytest
from scipy.special import logsumexp

import bayesdyad as bd
from bayesdyad.fitting import mixture as fitting
from bayesdyad.inference.whitening import Whitened
from bayesdyad.kernels.priors import zero_sum
from bayesdyad.model.mixture import MixtureDensity, MixtureSpecification
from bayesdyad.terms import Encoding
from tests.cases import featured
from tests.oracles import finite_difference, ordering_logp

UTILITIES = np.array([[2.0, 1.0, 0.0, -1.0, -2.0], [-2.0, 0.0, 2.0, -1.0, 1.0]])
F = 3 * bd.lovasz.DCG()


def simulated(distribution, rng, people=150):
    """Two rankings from each person, seven in ten of whom are of the first kind."""
    kinds = (rng.random(people) > 0.7).astype(int)
    orderings = pm.draw(distribution(UTILITIES[kinds.repeat(2)]), random_seed=rng, mode="FAST_COMPILE")
    return bd.Rankings.from_orderings(orderings.tolist(), groups={"who": np.arange(people).repeat(2)}), kinds


def density_of(model, by, covariates=()):
    encoding = Encoding.learn(model.data, "context", covariates)
    return MixtureDensity(MixtureSpecification(model.specification, 3, by, encoding), model.data)


@pytest.mark.parametrize("by", ["ranking", "who"])
@pytest.mark.parametrize(("family", "ties"), [(None, False), (None, True), (bd.LovaszMallowsFamily("learn"), False)])
def test_gradient(family, ties, by, rng):
    model = bd.Model(featured(ties=ties), bd.Items() + bd.Linear(["offer"]), family)
    density = density_of(model, by, list(model.data.context_features) if by == "ranking" else [])
    point = rng.normal(0, 0.3, density.size)
    slopes = finite_difference(lambda at: density.value_and_gradient(at)[0], point)
    np.testing.assert_allclose(density.value_and_gradient(point)[1], slopes, atol=1e-6)


def test_memberships_are_summed_out(rng):
    data, _ = simulated(bd.PlackettLuce.dist, rng, people=8)
    model = bd.Model(data, bd.Items(scale=2))
    fit = bd.Mixture(model, 2, by="who").fit("map", random_seed=0, progressbar=False)
    utilities = [component.utility().values.ravel() for component in fit.components]
    logp = np.array([[ordering_logp(utility, o) for utility in utilities] for o in data.to_orderings()])
    logp = logp.reshape(8, 2, 2).sum(axis=1) + np.log(fit.shares.values.ravel())
    assignments = np.array(list(itertools.product(range(2), repeat=8)))
    joint = logp[np.arange(8), assignments].sum(axis=1)
    assert fit.score(data)["log_likelihood"] == pytest.approx(logsumexp(joint))
    assert fit.idata.log_likelihood["rankings"].sum().item() == pytest.approx(logsumexp(joint))
    np.testing.assert_allclose(fit.memberships()[1], np.exp(joint - logsumexp(joint)) @ assignments, atol=1e-12)


def test_switched_labels_are_restored(rng):
    model = bd.Model(simulated(bd.PlackettLuce.dist, rng, people=30)[0], bd.Items())
    density = density_of(model, "who")
    parameters, logits = rng.normal(0, 2, (3, 4)) + rng.normal(0, 0.1, (2, 40, 3, 4)), np.array([0.5, 0.0, -0.5])
    log_scales, switches = rng.normal(size=(2, 40, 3)), np.argsort(rng.random((2, 40, 3)))
    switched = np.take_along_axis(parameters, switches[..., None], axis=2).reshape(2, 40, -1)
    points = np.concatenate([switched, zero_sum.reduce(logits[switches])], axis=-1)
    restored = fitting.label_components(density, points, np.take_along_axis(log_scales, switches, 2))
    np.testing.assert_allclose(restored.parameters, parameters)
    np.testing.assert_allclose(restored.log_scales[..., 0], log_scales)
    np.testing.assert_allclose(restored.shares, np.broadcast_to(np.exp(logits - logsumexp(logits)), (2, 40, 3)))


@pytest.mark.filterwarnings("ignore::bayesdyad.errors.ConvergenceWarning")
@pytest.mark.parametrize(
    ("distribution", "family", "method"),
    [
        pytest.param(bd.PlackettLuce.dist, None, "nuts", marks=pytest.mark.slow),
        (lambda utility: bd.LovaszMallows.dist(utility, F), bd.LovaszMallowsFamily(F), "laplace"),
    ],
)
def test_two_kinds_of_ranker_are_recovered(distribution, family, method, rng):
    (data, kinds), (new, new_kinds) = (simulated(distribution, rng) for _ in range(2))
    model, options = bd.Model(data, bd.Items(), family), {"draws": 200, "chains": 2, "progressbar": False}
    fit = bd.Mixture(model, 2, by="who").fit(method, random_seed=0, **options)
    for component, truth in enumerate(np.column_stack([[0.7, 0.3], UTILITIES])):
        rows = fit.summary().loc[component][:6]
        assert (np.abs(rows["mean"] - truth) < 4 * rows["sd"]).all()
    assert (fit.memberships().idxmax(axis=1) == kinds).mean() > 0.95
    assert (fit.memberships(new).idxmax(axis=1) == new_kinds).mean() > 0.95
    assert fit.components[1].predict().loc["all"].idxmin() == 2
    assert fit.idata.posterior["worth"].dims == ("chain", "draw", "component", "item")
    assert fit.score(new)["log_likelihood"] > model.fit("laplace", **options).score(new)["log_likelihood"] + 100


def test_a_component_is_not_judged_on_the_other_class(rng):
    data, kinds = simulated(bd.PlackettLuce.dist, rng)
    fit = bd.Mixture(bd.Model(data, bd.Items(scale=2)), 2).fit("laplace", 100, 2, 0, progressbar=False, restarts=3)
    first = fit.components[0]
    assert bd.checks.predictive(first, random_seed=0).flagged == []
    for judge in (bd.Fit.loo, bd.checks.loo_pit, bd.checks.surprising):
        with pytest.raises(bd.FitError, match="mixture"):
            judge(first)
    assert not hasattr(first.idata, "log_likelihood")
    assert bd.checks.predictive(first, data[kinds.repeat(2) == 0], draws=200, random_seed=0).flagged == []
    assert bd.checks.predictive(fit, draws=200, random_seed=0).flagged == []


def test_bad_input():
    model = bd.Model(featured(), bd.Items())
    for make, error, message in [
        (lambda: bd.Mixture(model.data, 2), bd.ModelError, "made of a Model"),
        (lambda: bd.Mixture(bd.Model(model.data, bd.Neural()), 2), bd.ModelError, "linear"),
        (lambda: bd.Mixture(model, 1), bd.ModelError, "at least 2"),
        (lambda: bd.Mixture(model, 6, by="who"), bd.ModelError, "5 members"),
        (lambda: bd.Mixture(model, 2, by="whom"), bd.DataError, "Did you mean 'who'"),
        (lambda: bd.Mixture(model, 2).fit("mle"), bd.ModelError, "'map'"),
        (lambda: bd.Mixture(bd.Model(model.data, bd.Items(prior=pm.Normal.dist())), 2), bd.ModelError, "scale="),
    ]:
        with pytest.raises(error, match=message):
            make()


@pytest.mark.parametrize("by", ["ranking", "who"])
@pytest.mark.parametrize("ties", [False, True])
def test_the_c_function_is_the_python_density(by, ties, rng):
    model = bd.Model(featured(ties=ties), bd.Items() + bd.Linear(["offer"]))
    covariates = Encoding.learn(model.data, "context", ["age"] if by == "ranking" else [])
    density = MixtureDensity(MixtureSpecification(model.specification, 3, by, covariates), model.data)
    priors = density.normal_priors()
    whitened = Whitened.around(density, priors, np.zeros(density.size), priors.typical, np.full(density.size, 0.5))
    point = rng.normal(size=whitened.size)
    assert density.find_unsupported_reason() is None
    actual = density.compile(whitened).value_and_gradient(point)
    np.testing.assert_allclose(np.append(*actual), np.append(*whitened.value_and_gradient(point)), atol=1e-9)
