"""The JAX versions against numba's, on the CPU."""

import subprocess
import sys

import arviz as az
import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from pymc.model.transform.optimization import freeze_dims_and_data

import bayesdyad as bd
from bayesdyad.kernels import conversions, layout
from bayesdyad.kernels.likelihoods.dispatch import LIKELIHOODS
from bayesdyad.kernels.likelihoods.plackett_luce import hessian_product
from tests.cases import CASES

jax = pytest.importorskip("jax")
pytest.importorskip("numpyro")

from pymc.sampling.jax import get_jaxified_logp  # noqa: E402

from bayesdyad.distributions import jax_layout, jax_ops  # noqa: E402

pytestmark = pytest.mark.slow


def design(rng, likelihood):
    """Return offsets and links: rankings of 1 to 70 entries, some of them top-k."""
    rankings = []
    for size in [1, 2, 2, 3, 4, 5, 8, 9, 17, 70] * 2:
        links = []
        while len(links) < size:
            group = rng.choice({"strict": [1], "ties": [1, 1, 2, 4], "unordered": [1, 2, 3, 9, 40]}[likelihood])
            link = layout.TIED if likelihood == "ties" else layout.UNORDERED
            if group > size - len(links) or rng.random() < 0.05:
                group, link = size - len(links), layout.UNORDERED
            links += [layout.BELOW] + [link] * (group - 1)
        rankings.append(links)
    return layout.offsets_of([len(links) for links in rankings]), np.concatenate(rankings).astype(np.int8)


@pytest.mark.parametrize(
    ("likelihood", "traced"), [("strict", False), ("strict", True), ("ties", True), ("unordered", False)]
)
def test_values_and_gradients_are_those_of_numba(likelihood, traced, rng):
    offsets, links = design(rng, likelihood)
    weights = rng.random(len(offsets) - 1)
    log_delta = np.array([-np.inf, 0, -0.5, -np.inf, -3.0] if likelihood == "ties" else [])
    function = jax.jit(
        lambda u, own: jax_ops.ranking_logp(likelihood, u, own if traced else offsets, links, weights, log_delta)
    )
    noise = rng.normal(size=len(links))
    for utility in (0 * noise, noise, 8 * noise, noise + 1000, noise - 1000, noise + 1000 * np.sign(noise[::-1])):
        expected = LIKELIHOODS[likelihood](utility, offsets, links, weights, log_delta)
        for found, wanted in zip(function(utility, offsets), expected, strict=True):
            assert np.isfinite(found).all()
            np.testing.assert_allclose(found, wanted, rtol=1e-9, atol=1e-9)


def test_hessian_products_are_those_of_numba(rng):
    offsets, links = design(rng, "strict")
    utility, direction = rng.normal(size=(2, len(links)))
    function = jax.jit(jax_ops.hessian_product)
    for scale in (1, 1000):
        arguments = scale * utility, offsets, links, rng.random(len(offsets) - 1), direction
        np.testing.assert_allclose(function(*arguments), hessian_product(*arguments), atol=1e-10)


def test_a_tie_of_a_size_that_cannot_occur_has_no_probability():
    links = np.array([0, 1, 1, 0, 1, 0, 0, 1, 1, 1], np.int8)
    arguments = np.zeros(10), np.array([0, 3, 6, 10]), links, np.ones(3), np.array([-np.inf, 0, -np.inf, 0])
    found = jax.jit(lambda *inputs: jax_ops.ranking_logp("ties", *inputs)[0])(*arguments)
    np.testing.assert_allclose(found, [np.log(1 / 4), -np.inf, -np.inf])


def test_ranks_are_arranged_and_hidden_as_numba_does(rng):
    offsets = layout.offsets_of(rng.integers(1, 5, 600))
    hidden = (rng.random(offsets[-1]) < 0.3) & ~np.isin(np.arange(offsets[-1]), offsets)
    order = conversions.sort_within(rng.random(offsets[-1]), offsets)
    links = (rng.random(offsets[-1]) < 0.2).astype(np.int8)
    links[offsets[:-1]] = layout.BELOW
    ranks = conversions.hide_places(order, links, offsets, hidden)
    np.testing.assert_array_equal(jax.jit(jax_layout.hide_places)(order, links, offsets, hidden), ranks)
    ranks += rng.random(len(ranks)) < 0.1
    for ties in (False, True):
        arguments = ranks, offsets, hidden, np.array([ties])
        expected = conversions.arrange_ranks(*arguments)
        assert 0.2 < expected[2].mean() < 0.9
        for found, wanted in zip(jax.jit(jax_layout.arrange_ranks)(*arguments), expected, strict=True):
            np.testing.assert_array_equal(found, wanted)


def test_symbolic_orderings_subsets_and_batches(rng):
    utility, k = pt.tensor(shape=(2, 1, 4)), pt.tensor(shape=(50,), dtype="int64")
    value, available = pt.tensor(shape=(50, 4), dtype="int64"), pt.tensor(shape=(50, 4), dtype=bool)
    logp = pm.logp(bd.PlackettLuce.dist(utility, k=k, available=available), value)
    outputs = [logp, pt.grad(pt.where(pt.isinf(logp), 0, logp).sum(), utility)]
    orderings = np.argsort(rng.random((50, 4)), axis=1)
    orderings[:6, 0], orderings[6:9, 1] = [-1, 4, 0, 1, 2, 3], orderings[6:9, 0]
    inputs = rng.normal(size=(2, 1, 4)), orderings, rng.integers(5, size=50), rng.random((50, 4)) < 0.8
    found, expected = (
        pytensor.function([utility, value, k, available], outputs, mode=mode)(*inputs)
        for mode in ("JAX", "FAST_COMPILE")
    )
    assert 0.1 < np.isinf(expected[0]).mean() < 0.9
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-12)


def own_model():
    """Every public Plackett-Luce distribution, with top-k, subsets, batches, data and named dimensions."""
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(6, 2)), rng.normal(size=(4, 2))
    orderings, offered = np.argsort(rng.random((2, 6, 4)), axis=-1), np.ones((6, 4), bool)
    offered[np.arange(3), orderings[0, :3, -1]] = False
    with pm.Model(coords={"item": list("abcd"), "side": range(2)}) as model:
        utility, W = pm.ZeroSumNormal("utility", dims=("side", "item")), pm.Normal("W", shape=(2, 2))
        bd.PlackettLuce("batch", utility[:, None], k=2, observed=orderings[..., :2])
        bd.PlackettLuce(
            "subset", utility[0], available=pm.Data("offered", offered), observed=pm.Data("seen", orderings[0])
        )
        bd.BilinearPlackettLuce("bilinear", W, pm.Data("x", x), y, k=np.arange(6) % 3 + 1, observed=orderings[1])
        bd.NeuralPlackettLuce("neural", [(pt.tile(W, (2, 1)), 0.1), np.ones(2)], x, y, observed=orderings[1])
        ranks = [[1, 1, 3, 0], [2, 1, 3, 3], [1, 2, 3, 4]]
        bd.DavidsonLuce("tied", utility[1], pm.LogNormal("delta"), available=np.array(ranks) > 0, observed=ranks)
    return model


@pytest.mark.parametrize("build", [own_model, lambda: CASES["ties"]().pymc_model], ids=["own model", "Model"])
def test_numpyro_and_nutpie_get_the_density_of_the_default_back_end(build, rng):
    import nutpie

    model = build()
    frozen = freeze_dims_and_data(model)  # As nutpie does by default. It reorders the variables.
    point = {name: rng.normal(size=value.shape) for name, value in model.initial_point().items()}
    names = [variable.name for variable in frozen.value_vars]
    logp, gradient = frozen.compile_fn([frozen.logp(), frozen.dlogp()], mode="FAST_COMPILE")(point)
    values, jaxified = [point[name] for name in names], get_jaxified_logp(model)
    order = [names.index(variable.name) for variable in model.value_vars]
    by_numpyro = jax.jit(jax.value_and_grad(lambda values: jaxified([values[place] for place in order])))(values)
    compiled = nutpie.compile_pymc_model(frozen, backend="jax", freeze_model=False)
    by_nutpie = compiled._make_logp_func()(np.concatenate([v.ravel() for v in values]), **compiled._shared_data)
    for value, slopes in (by_numpyro, by_nutpie):
        np.testing.assert_allclose(value, logp, rtol=1e-10)
        np.testing.assert_allclose(np.concatenate([np.ravel(slope) for slope in slopes]), gradient, atol=1e-8)


@pytest.mark.parametrize("sampler", ["numpyro", "nutpie"])
def test_sampling_agrees_with_the_default_sampler(sampler):
    import nutpie

    model = bd.Model(bd.datasets.simulate(40, 4, random_seed=0).data, bd.Items(scale=2))
    options = {"draws": 4000, "tune": 300, "chains": 1}
    if sampler == "numpyro":
        idata = pm.sample(nuts_sampler="numpyro", model=model.pymc_model, random_seed=0, progressbar=False, **options)
    else:
        compiled = nutpie.compile_pymc_model(model.pymc_model, backend="jax")
        idata = nutpie.sample(compiled, seed=1, progress_bar=False, **options)
    fits = model.fit_from(idata), model.fit(random_seed=0, progressbar=False)
    found, expected = (fit.summary() for fit in fits)
    errors = np.hypot(*(table["sd"] / np.sqrt(table["ess_bulk"]) for table in (found, expected)))
    assert (np.abs(found["mean"] - expected["mean"]) < 4 * errors).all()
    assert fits[0].diagnose().ok
    assert np.isfinite(az.loo(fits[0].idata).se)


def test_what_has_no_jax_version_says_so():
    with pm.Model() as model:
        bd.LovaszMallows("y", pm.Normal("utility", shape=3), bd.lovasz.DCG(), observed=[[0, 1, 2]])
    with pytest.raises(bd.ModelError, match="no JAX version"):
        get_jaxified_logp(model)


def test_jax_is_loaded_by_its_back_end_alone():
    script = """
import sys, pymc as pm, pytensor.tensor as pt, bayesdyad as bd
loaded = "jax" in sys.modules
utility = pt.tensor(shape=(2,))
logp = pm.logp(bd.PlackettLuce.dist(utility), [0, 1]).exp()
assert logp.eval({utility: [0.0, 0.0]}, mode="FAST_COMPILE") == 0.5
assert ("jax" in sys.modules) == loaded and "bayesdyad.distributions.jax_ops" not in sys.modules
assert abs(logp.eval({utility: [0.0, 0.0]}, mode="JAX") - 0.5) < 1e-12
"""
    subprocess.run([sys.executable, "-c", script], check=True)
