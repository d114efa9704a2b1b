"""Each option of `Varying` works with each method and with what is asked of a fit, or is refused with the reason."""

import numpy as np
import pymc as pm
import pytest

import bayesdyad as bd
from bayesdyad.posterior import new_groups
from tests.surveys import FEATURES, QUIET, TRAITS, rankings_of, survey, survey_table

pytestmark = pytest.mark.filterwarnings("ignore::bayesdyad.errors.ConvergenceWarning")

CORRELATED = bd.Varying("person", FEATURES, correlated=True)
SHIFTED = {"covariates": ["age", "region"], "weights": "stands_for"}


def traits_as_groups(people, first, traits):
    return rankings_of(survey_table(people, first), ["person", *traits])


def people_as_contexts(people, first, traits):
    return rankings_of(survey_table(people, first), [], context="person", context_features=traits)


def with_ties(people, first, traits):
    return survey(people, first, traits, ties=True)


def best_and_worst(people, first, traits):
    return rankings_of(survey_table(people, first, items=4).replace({"rank": {3: 2}}), unordered=True)


def two_people(people, first, traits):
    return survey(2, first, traits)


# What makes the data, the utility, and the family.
CASES = {
    "everything": (survey, bd.Varying("person", FEATURES, correlated=True, signs={"x0": -1}, **SHIFTED), None),
    "traits as groups": (traits_as_groups, bd.Varying("person", FEATURES, **SHIFTED), None),
    "contexts": (people_as_contexts, bd.Varying("context", FEATURES, covariates=["age"]), None),
    "factors and ties": (with_ties, bd.Varying("person", FEATURES, ids=True, rank=1), None),
    "crossed": (survey, CORRELATED + bd.Varying("day", ["x0"]), None),
    "alone": (survey, bd.Varying("person", FEATURES, scale=1), None),
    "two people": (two_people, CORRELATED, None),
    "best-worst": (best_and_worst, bd.Varying("person", correlated=True), bd.BestWorstFamily()),
    "lovasz": (survey, CORRELATED, bd.LovaszMallowsFamily(bd.lovasz.DCG())),
}
# The other pairs of a case and a method are slow tests.
QUICK = {
    "everything": ["nuts", "laplace", "map"],
    "traits as groups": ["map"],
    "contexts": ["nuts"],
    "factors and ties": ["laplace"],
    "crossed": ["nuts"],
    "alone": ["nuts"],
    "two people": ["nuts"],
    "best-worst": ["laplace"],
    "lovasz": ["nuts"],
}
RUNS = [
    pytest.param(case, method, marks=[] if method in QUICK[case] else [pytest.mark.slow])
    for case in CASES
    for method in ("nuts", "laplace", "map")
]


def fitted(model, method):
    return model.fit(method, 50, 2, **QUIET, **({"tune": 40, "cores": 1} if method == "nuts" else {}))


@pytest.fixture(autouse=True)
def _rough_integrals(monkeypatch):
    monkeypatch.setattr(new_groups, "_POPULATION_DRAW_COUNT", 20)
    monkeypatch.setattr(new_groups, "_MIN_TOTAL_DRAW_COUNT", 64)
    monkeypatch.setattr(new_groups, "_ADAPTATION_DRAW_COUNT", 32)


@pytest.mark.parametrize(("case", "method"), RUNS)
def test_it_fits_summarises_predicts_scores_and_saves(case, method, tmp_path):
    make, utility, family = CASES[case]
    by = utility.terms[0].by
    fit = fitted(bd.Model(make(9, 0, TRAITS), utility, family), method)
    assert np.isfinite(fit.summary()["mean"]).all()
    assert all(np.isfinite(values).all() for values in fit.population(by).values())
    assert np.isfinite(fit.individuals(by)).all()
    assert repr(fit.diagnose())
    assert "log_likelihood" in fit.idata
    fit.save(tmp_path / "fit.nc")
    reopened = bd.load(tmp_path / "fit.nc")
    assert reopened.summary().equals(fit.summary())
    for data in (fit.data[:4], make(2, 100, TRAITS), make(2, 100, [])):
        np.testing.assert_array_equal(reopened.utility(dyads=data), fit.utility(dyads=data))
    assert -np.inf < fit.score(data)["log_likelihood"] < 0


@pytest.mark.parametrize("case", ["everything", "contexts"])
@pytest.mark.slow
def test_it_is_checked_compared_and_asked_for_questions(case):
    make, utility, _ = CASES[case]
    data = make(9, 0, TRAITS)
    fit = fitted(bd.Model(data, utility), "laplace")
    pooled = fitted(bd.Model(data, bd.Linear(FEATURES)), "laplace")
    for by in ("ranking", utility.by):
        loos = {"varying": fit.loo(by), "pooled": pooled.loo(by)}
        assert set(bd.compare(loos).index) == set(loos)
    assert "stages" in bd.checks.predictive(fit, draws=20, random_seed=0).tables
    assert len(bd.suggest(fit, 2, dyads=data[:4], repeats=True, random_seed=0)) == 2
    assert "prior_predictive" in fit.to_idata(prior=True, predictive=True, prior_draws=5, random_seed=0)


@pytest.mark.parametrize("method", ["laplace", "map"])
def test_independent_slopes_are_updated_towards_new_answers(method):
    table = survey_table()
    fit = fitted(bd.Model(rankings_of(table), bd.Linear() + bd.Varying("person", FEATURES)), method)
    first = table[table["person"] == 0]
    more = rankings_of(first.assign(rank=first.groupby("ranking")["x0"].rank(ascending=False)))
    updated = fit.partial_fit(more, random_seed=0)
    change = (updated.individuals() - fit.individuals()).mean(["chain", "draw"]).sel(slope="x0")
    assert change.idxmax() == 0
    assert change.max() > 0.2


def test_what_needs_a_joint_mode_is_refused():
    data = survey()
    model = bd.Model(data, CORRELATED)
    with pytest.raises(bd.ModelError, match="Only its prior pins down"):
        model.fit("mle")
    with pytest.raises(bd.ModelError, match="not linear"):
        bd.Model(data, CORRELATED + bd.Latent(rank=1, by="site")).fit("map")
    with pytest.raises(bd.ModelError, match=r"mixture cannot take Varying with .*correlated="):
        bd.Mixture(model, 2, by="person")
    with pytest.raises(bd.ModelError, match=r"elicitation cannot take Varying with .*correlated="):
        bd.Elicitation(CORRELATED, dyads=data)
    with pytest.raises(bd.FitError, match=r"cannot update Varying with .*correlated="):
        model.fit("map", **QUIET).partial_fit(data)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rank": 2}, "not below the 2 slopes"),
        ({"signs": {"x2": 1}}, "not among features="),
        ({"signs": {"x0": 0}}, "gives 1 or -1"),
        ({"covariates": ["aeg"]}, "no trait 'aeg'"),
        ({"covariates": ["day"]}, "differs between the answers"),
        ({"weights": "region"}, "must be positive numbers"),
        ({"correlated": True, "units": "own", "scale": 1}, "no prior= or units="),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises((bd.ModelError, bd.DataError), match=message):
        bd.Model(survey(), bd.Varying("person", FEATURES, **options))


def test_new_people_whose_traits_differ_need_ids():
    fit = bd.Model(survey(), bd.Varying("person", FEATURES, covariates=["age"])).sample_prior(2)
    with pytest.raises(bd.DataError, match="an id of their own in 'person'"):
        fit.predict(dyads=survey_table(2, 100).drop(columns="person"))


def test_a_pymc_prior_prints_by_its_name():
    assert repr(bd.Linear(prior=pm.StudentT.dist(3))) == "Linear(prior=StudentT.dist(...))"
    assert repr(bd.Linear(prior={"x0": pm.Normal.dist()})) == "Linear(prior={'x0': Normal.dist(...)})"
