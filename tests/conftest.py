import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, settings

import bayesdyad as bd

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def _folder(variable, holds):
    if not os.environ.get(variable):
        pytest.skip(f"set {variable} to the folder of {holds}")
    return Path(os.environ[variable])


@pytest.fixture(scope="session")
def reference():
    return _folder("BAYESDYAD_REFERENCE", "reference data and values from R")


@pytest.fixture(scope="session")
def reference_values(reference):
    return json.loads((reference / "values.json").read_text())


@pytest.fixture(scope="session")
def download_cache():
    return _folder("BAYESDYAD_DATA", "downloaded data sets")


@pytest.fixture
def rng():
    return np.random.default_rng(20261225)


FEATURES = ["brand", "price", "warranty", "none"]
SMALL = {"draws": 200, "chains": 2, "random_seed": 0}


@pytest.fixture(scope="session")
def conjoint():
    return bd.datasets.simulate_conjoint(60, none=True, random_seed=0)


@pytest.fixture(scope="session")
def hierarchical(conjoint):
    varying = bd.Varying("id", FEATURES, correlated=True, covariates=["region"], weights="weighting")
    return bd.Model(conjoint, bd.Linear() + varying).fit("laplace", **SMALL)


@pytest.fixture(scope="session")
def pooled(conjoint):
    return bd.Model(conjoint, bd.Linear()).fit("laplace", **SMALL)


@pytest.fixture(scope="session")
def classes(conjoint):
    return bd.Mixture(bd.Model(conjoint, bd.Linear()), 2, by="id").fit("laplace", restarts=2, **SMALL)


@pytest.fixture
def products():
    columns = {"brand": ["acme", "bolt", "core"], "price": [4.5, 3.0, 2.0], "warranty": [3, 1, 1]}
    return pd.DataFrame(columns, ["premium", "middle", "cheap"])
