"""A prior, a term and a family that the package knows nothing of get the whole toolbox."""

import ast
import itertools
import json
import subprocess
import sys
from dataclasses import dataclass
from functools import cache, reduce
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayesdyad as bd
from bayesdyad.model.density import Density
from tests import oracles
from tests.cases import featured
from tests.extensions.lapsing import LapsingFamily
from tests.extensions.logistic import Logistic
from tests.extensions.polynomial import Polynomial

pytestmark = pytest.mark.filterwarnings("ignore::bayesdyad.errors.ConvergenceWarning")

HERE = Path(__file__).parent
FILES = ["lapsing", "logistic", "polynomial"]
QUIET = {"random_seed": 0, "progressbar": False}
MODELS = {
    "prior": (bd.Items(prior=Logistic()), None),
    "term": (bd.Items() + Polynomial("offer"), None),
    "family": (bd.Items(scale=2) + bd.Linear(["offer"], scale=2), LapsingFamily()),
    "all three": (bd.Items() + Polynomial("offer", prior=Logistic()), LapsingFamily()),
}
FITS = [
    ("prior", "nuts"),
    ("prior", "mle"),
    *itertools.product(["term", "family"], ["nuts", "laplace", "map", "mle"]),
    ("all three", "nuts"),
]


@cache
def rankings():
    """A fifth of the rankings are made at random."""
    rng = np.random.default_rng(0)
    offer = rng.normal(size=(150, 4))
    utility = (np.array([1.5, 0.5, -0.5, -1.5]) + 3 * offer) * (rng.random((150, 1)) > 0.2)
    table = {"ranking": np.arange(600) // 4, "item": list("abcd") * 150, "offer": offer.ravel()}
    table["score"] = (utility + rng.gumbel(size=utility.shape)).ravel()
    return bd.Rankings.from_long(pd.DataFrame(table), score="score", dyad_features=["offer"])


@cache
def fitted(name, method):
    options = {"tune": 100} if method == "nuts" else {}
    return bd.Model(rankings(), *MODELS[name]).fit(method, 100, 1, **options, **QUIET)


@pytest.mark.parametrize("name", FILES)
def test_each_is_short_and_uses_only_exported_names(name):
    source = (HERE / f"{name}.py").read_text(encoding="utf-8")
    assert len(source.splitlines()) < 100
    assert source.count("bayesdyad") == source.count("import bayesdyad as bd")
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Attribute):
            assert not node.attr.startswith("_")
            if (owner := ast.unparse(node.value)) in ("bd", "bd.families", "bd.priors", "bd.terms"):
                assert node.attr in reduce(getattr, owner.split(".")[1:], bd).__all__


def test_their_gradients(rng):
    model = bd.Model(featured(), *MODELS["all three"])
    density = Density(model.specification, model.data)
    point = rng.normal(0, 0.4, density.size)
    slopes = oracles.finite_difference(lambda at: density.value_and_gradient(at)[0], point)
    np.testing.assert_allclose(density.value_and_gradient(point)[1], slopes, atol=1e-6)


@pytest.mark.parametrize(("name", "method"), FITS)
def test_it_fits_predicts_and_checks(name, method):
    fit = fitted(name, method)
    offer = pd.DataFrame({"ranking": "next", "item": list("abc"), "offer": [0.0, 0.1, -0.1]})
    assert fit.predict(dyads=offer).iloc[0].tolist() == [1, 2, 3]
    np.testing.assert_allclose(fit.rank_marginals(dyads=offer).sum("rank"), 1)
    assert fit.pairwise_probabilities(dyads=offer).sel(item="a", opponent="c").item() > 0.5
    assert len(fit.sample_rankings(dyads=offer, random_seed=0))
    assert np.isfinite(fit.score(fit.data)).all()
    assert np.isfinite(fit.summary()["mean"]).all()
    assert bd.checks.predictive(fit, draws=20, random_seed=0).p_values.between(0, 1).all()
    assert len(bd.suggest(fit, 1, dyads=offer, strategy="random" if fit.plug_in else "auto", random_seed=0)) == 1
    if not fit.plug_in:
        assert np.isfinite(fit.loo(max_refits=0).elpd)
        assert "log_likelihood" in fit.idata


def test_the_term_is_the_regression_on_powers():
    offer = rankings().dyad_features["offer"]

    def powers(dyads):
        standardised = (dyads["offer"] - offer.mean()) / offer.std(ddof=0)
        return pd.DataFrame({"1": standardised, "2": standardised**2})

    expected = bd.Model(rankings(), bd.Items() + bd.Linear(feature_map=powers)).fit("mle").summary()
    found = fitted("term", "mle").summary()
    np.testing.assert_allclose(found.loc[["curve[1]", "curve[2]"]], expected.loc[["beta[1]", "beta[2]"]], atol=1e-5)
    assert not fitted("term", "nuts").posterior.draws.notes  # It joined the C function.


def test_the_family_finds_the_lapses():
    row = fitted("family", "mle").summary().loc["lapse[random]"]
    assert abs(row["mean"] - 0.2) < 3 * row["sd"] < 0.2


@pytest.mark.parametrize("method", ["map", "laplace"])
def test_a_hyperparameter_needs_nuts(method):
    with pytest.raises(bd.ModelError, match="has hyperparameters"):
        fitted("prior", method)


@pytest.mark.filterwarnings("ignore:Never ranked")
def test_a_new_item_is_drawn_given_the_hyperparameter():
    prior = bd.Model(rankings(), *MODELS["prior"]).sample_prior(2000, random_seed=0)
    utility = prior.utility(dyads=bd.Rankings.from_orderings([["a", "new"]])).squeeze()
    uncentred = prior.posterior.draws.variables["worth_raw"][0, :, 0]
    new = (utility.sel(item="new") - utility.sel(item="a")).values + uncentred
    scale = np.exp(prior.posterior.draws.variables["worth_log_scale"][0])
    assert stats.kstest(new / scale, "logistic").pvalue > 0.001
    assert "worth_log_scale" in fitted("prior", "nuts").summary().index


@pytest.mark.parametrize(("name", "reason"), [("prior", "prior of worth"), ("family", "has no C function")])
def test_the_fit_says_why_it_sampled_through_python(name, reason):
    fit = fitted(name, "nuts")
    assert reason in repr(fit)
    assert any("through Python" in note and reason in note for note in fit.diagnose().notes)


REOPEN = """
import json, sys
import bayesdyad as bd
try:
    bd.load(sys.argv[1])
except bd.DataError as error:
    assert "import it before loading" in str(error)
else:
    raise AssertionError("It opened without its classes.")
import lapsing, logistic, polynomial
fits = map(bd.load, sys.argv[1:])
print(json.dumps([[*fit.score(fit.data), *fit.summary()["sd"].dropna()] for fit in fits]))
"""


@pytest.mark.slow
def test_they_reopen_in_a_fresh_process(tmp_path):
    paths = []
    expected = []
    for number, (name, method) in enumerate(FITS):
        fit = fitted(name, method)
        paths.append(tmp_path / f"{number}.nc")
        fit.save(paths[-1])
        expected.append([*fit.score(fit.data), *fit.summary()["sd"].dropna()])
    script = f"import sys; sys.path[:0] = {[str(HERE), str(Path(bd.__file__).parents[1])]!r}\n{REOPEN}"
    result = subprocess.run([sys.executable, "-c", script, *paths], capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    for found, own in zip(json.loads(result.stdout), expected, strict=True):
        np.testing.assert_allclose(found, own, rtol=1e-6)


def test_a_class_that_is_not_registered_is_named(tmp_path):
    @dataclass(frozen=True)
    class Unlisted(Logistic):
        pass

    prior = bd.Model(rankings(), bd.Items(prior=Unlisted())).sample_prior(5)
    with pytest.raises(bd.ModelError, match=r"Cannot save a Unlisted.*register"):
        prior.save(tmp_path / "fit.nc")
