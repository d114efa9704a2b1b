import json
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import bayesdyad as bd
from bayesdyad.storage import netcdf
from tests.cases import CASES, featured

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.fixture
def path(tmp_path, travel_fit):
    travel_fit.save(tmp_path / "fit.nc")
    return tmp_path / "fit.nc"


@pytest.mark.filterwarnings("ignore::bayesdyad.errors.ConvergenceWarning")
@pytest.mark.parametrize("method", ["map", "laplace"])
@pytest.mark.parametrize("name", CASES)
def test_every_model_comes_back_whole(tmp_path, name, method):
    model = CASES[name]()
    fit = model.fit(method, 10, 2, random_seed=0, max_iterations=None if model.specification.is_linear else 10)
    fit.save(tmp_path / "fit.nc")
    back = bd.load(tmp_path / "fit.nc")
    xr.testing.assert_identical(back.rank_marginals(dyads=back.data), fit.rank_marginals(dyads=fit.data))
    pd.testing.assert_frame_equal(back.summary(), fit.summary())
    assert back.data.to_long().to_dict() == fit.data.to_long().to_dict()
    assert back.diagnostics.to_dict() == fit.diagnostics.to_dict()


@pytest.mark.parametrize("name", ["format_1", "format_1_network"])
def test_format_1_always_opens(name):
    fit, expected = bd.load(FIXTURES / f"{name}.nc"), json.loads((FIXTURES / "format_1.json").read_text())[name]
    np.testing.assert_allclose(fit.score(fit.data), expected["score"], rtol=1e-9)
    np.testing.assert_allclose(fit.summary()["mean"], expected["mean"], rtol=1e-9)
    assert fit.idata.posterior.sizes["chain"] == 2


@pytest.mark.filterwarnings("ignore::bayesdyad.errors.ConvergenceWarning")
@pytest.mark.parametrize("kind", ["sum", "cut", "own", "learn"])
@pytest.mark.slow
def test_the_workflow_holds_for_lovasz_mallows(tmp_path, kind):
    def root(members):
        return sum(1 + item for item in members) ** 0.5

    f = {
        "sum": bd.lovasz.DCG() + 2 * bd.lovasz.TopK(1),
        "cut": bd.lovasz.Cut(np.add.outer(np.arange(6), np.arange(6)) * (1 - np.eye(6)) / 20),
        "own": bd.lovasz.SetFunction(root, 6),
    }.get(kind, kind)
    fit = bd.Model(featured(), bd.Bilinear(["age"]), bd.LovaszMallowsFamily(f)).fit("laplace", 50, 2, random_seed=0)
    fit.save(tmp_path / "fit.nc")
    back = bd.load(tmp_path / "fit.nc", functions={"family": root} if kind == "own" else None)
    xr.testing.assert_identical(back.rank_marginals([0]), fit.rank_marginals([0]))
    assert back.loo(max_refits=0).elpd == fit.loo(max_refits=0).elpd
    assert bd.checks.predictive(back, draws=20).p_values.between(0, 1).all()
    assert bd.checks.calibration(back)["pairs"].sum() > 0
    assert bd.plots.rank_by_feature(back, "age").has_data()


def test_awkward_ids_survive(tmp_path):
    items = ["007", 7, ("a", 1), pd.Timestamp("2026-01-02"), "名\0"]
    data = bd.Rankings.from_orderings([items, items[::-1]], items=items)
    fit = bd.Model(data, bd.Items()).fit("map")
    fit.save(tmp_path / "fit.nc")
    assert bd.load(tmp_path / "fit.nc").predict().columns.tolist() == items


def test_a_users_function_is_passed_again_and_checked(tmp_path):
    def squared(dyads):
        return dyads[["price"]] ** 2

    fit = bd.Model(featured(), bd.Linear(feature_map=squared)).fit("map")
    fit.save(tmp_path / "fit.nc")
    assert (
        bd.load(tmp_path / "fit.nc", functions={"beta": squared})
        .utility(dyads=fit.data)
        .equals(fit.utility(dyads=fit.data))
    )
    with pytest.raises(bd.ModelError, match=r"functions=\{'beta'"):
        bd.load(tmp_path / "fit.nc")
    with pytest.raises(bd.ModelError, match="same functions"):
        bd.load(tmp_path / "fit.nc", functions={"beta": lambda dyads: dyads[["price"]]})


def test_a_damaged_file_is_refused_or_unharmed(path, travel_fit):
    content = path.read_bytes()
    for position in np.linspace(10, len(content) - 1, 25).astype(int):
        for damaged in (content[:position], content[:position] + b"\xa5" + content[position + 1 :]):
            path.write_bytes(damaged)
            try:
                loaded = bd.load(path)
            except bd.BayesDyadError:
                continue
            assert loaded.summary().equals(travel_fit.summary())


def test_foreign_and_newer_files(path):
    with h5py.File(path, "r+") as file:
        file.attrs["format_version"] = netcdf.VERSION + 1
    with pytest.raises(bd.DataError, match=rf"format {netcdf.VERSION + 1}.*Upgrade"):
        bd.load(path)
    for write in (lambda: xr.Dataset({"x": 1}).to_netcdf(path, engine="h5netcdf"), lambda: path.write_text("a,b\n")):
        write()
        with pytest.raises(bd.DataError, match="not a fit saved by bayesdyad"):
            bd.load(path)


def test_a_file_cannot_name_a_class_of_its_own(path):
    _, description, arrays = netcdf.read(path)
    description["objects"].insert(0, {"class": ["Path", {}]})
    netcdf.write(path, description, arrays)
    with pytest.raises(bd.DataError, match="Path"):
        bd.load(path)


def test_a_failed_save_leaves_the_old_file(path, travel_fit, monkeypatch):
    before = path.read_bytes()
    monkeypatch.setattr(netcdf, "_compute_checksum", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        travel_fit.save(path)
    assert (path.read_bytes(), list(path.parent.iterdir())) == (before, [path])
