import numpy as np
import pytest

import bayesdyad as bd
from bayesdyad.inference import diagnostics, hmc
from tests.surveys import QUIET, rankings_of, table_of

PEOPLE = 60


@pytest.fixture
def model(monkeypatch):
    monkeypatch.setattr(bd.limits, "NUTS_EFFECTS", PEOPLE)
    rng = np.random.default_rng(0)
    data = rankings_of(table_of(rng.normal(0.5, 1, (PEOPLE, 2)), 6, rng))
    return bd.Model(data, bd.Linear() + bd.Varying("person", ["x0", "x1"]))


def test_draws_are_independent_of_core_count_and_round_trip_through_save(model, tmp_path):
    with pytest.warns(bd.ConvergenceWarning, match="effective sample size"):
        first, second = (model.fit("nuts", 50, 2, cores=cores, **QUIET) for cores in (1, 2))
    first.save(tmp_path / "fit.nc")
    loaded = bd.load(tmp_path / "fit.nc")
    assert loaded.method == "hmc"
    assert loaded.summary().equals(second.summary())
    assert loaded.diagnostics.equals(second.diagnostics)
    assert loaded.idata.sample_stats["lp"].shape == (2, 50)


def test_the_chains_are_extended_until_they_pass_their_checks(model, monkeypatch):
    fit = model.fit(chains=2, **QUIET)
    assert "1,000 transitions" in repr(fit)
    min_ess = 1.3 * min(fit.diagnostics["ess_bulk"], fit.diagnostics["ess_tail"])
    monkeypatch.setattr(diagnostics, "MIN_ESS_PER_CHAIN", min_ess / 2)
    extended = model.fit(chains=2, **QUIET)
    assert extended.diagnostics["ess_bulk"] >= min_ess
    assert extended.individuals().shape == fit.individuals().shape


def test_a_run_ends_at_its_budget_and_warns(model, monkeypatch):
    monkeypatch.setattr(diagnostics, "MIN_ESS_PER_CHAIN", 10**6)
    with pytest.warns(bd.ConvergenceWarning, match="effective sample size"):
        fit = model.fit(chains=1, **QUIET)
    assert "4,000 transitions" in repr(fit)


def test_nuts_takes_over_if_hmc_diverges(model, monkeypatch):
    monkeypatch.setattr(hmc, "_DIVERGENT_ENERGY_ERROR", 0.0)
    assert model.fit(chains=2, **QUIET).method == "nuts"


def test_the_report_can_refit_it_for_held_out_accuracy(model, tmp_path):
    fit = model.fit(chains=2, **QUIET)
    assert fit.method == "hmc"
    bd.report(fit, tmp_path / "report.html", study="selection")
    assert "held out" in (tmp_path / "report.html").read_text().replace("-", " ")
