"""Files of every earlier format open, and what today's files name stays as it is."""

import dataclasses
import gzip
import json
import pkgutil
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

import bayesdyad as bd
from bayesdyad import registry

FIXTURES = Path(__file__).parents[1] / "fixtures"
# What version 0.1.0 computed from each file that it wrote.
EXPECTED = json.loads((FIXTURES / "format_1_terms.json").read_text(encoding="utf-8"))


def with_new_ids(data):
    few = data[:3]
    renamed = {few.items[few.item_codes[0]]: "new" if isinstance(few.items[0], str) else 99}
    items = few.item_features.rename(index=renamed)
    return dataclasses.replace(few, item_features=items, groups=few.groups.replace({0: 99}))


def finite(values):
    values = np.ravel(values)
    return values[np.isfinite(values)]


@pytest.fixture(params=["as written", "saved again"])
def load(request, tmp_path):
    def load(name):
        path = tmp_path / "fit.nc"
        path.write_bytes(gzip.decompress((FIXTURES / f"format_1_{name}.nc.gz").read_bytes()))
        if request.param == "saved again":
            bd.load(path).save(path)
        return bd.load(path)

    return load


@pytest.mark.parametrize("name", EXPECTED)
def test_format_1_gives_what_it_gave(load, name):
    fit = load(name)
    summary = fit.summary()
    # The spreads in the features' own units come after the rows that version 0.1.0 had.
    is_later = summary.index.str.contains(r"_spread\[")
    assert is_later.tolist() == sorted(is_later)
    summary = summary[~is_later]
    found = {"score": fit.score(fit.data), "mean": summary["mean"], "sd": summary["sd"]}
    # Version 0.1.0 drew a new id from a normal, whatever its prior.
    if name not in ("horseshoe", "custom_priors"):
        found["new ids"] = fit.utility(dyads=with_new_ids(fit.data)).mean(["chain", "draw"])
    for key, values in found.items():
        np.testing.assert_allclose(finite(values), EXPECTED[name][key], rtol=1e-6, atol=1e-9, err_msg=key)
    assert "posterior" in fit.idata


@pytest.mark.filterwarnings("ignore:Never ranked")
def test_format_1_gives_new_ids_under_other_priors(load):
    fit = load("horseshoe")
    utility = fit.utility(dyads=with_new_ids(fit.data)).mean(["chain", "draw"])
    assert len(finite(utility)) == len(EXPECTED["horseshoe"]["new ids"])
    fit = load("custom_priors")
    with pytest.raises(bd.ModelError, match="'worth prior'"):
        fit.utility(dyads=with_new_ids(fit.data))


def test_format_1_has_no_names_of_terms_but_those_of_blocks(load):
    assert load("varying").without("by_who").predict().shape == (1, 6)


def registered():
    for module in pkgutil.walk_packages(bd.__path__, "bayesdyad."):
        source = Path(module.module_finder.find_spec(module.name).origin).read_text(encoding="utf-8")
        if "\n@register(" in source:
            import_module(module.name)
    return {
        name: {field.name: field for field in dataclasses.fields(kind) if field.init}
        for name, kind in registry.CLASSES.items()
        if kind.__module__.startswith("bayesdyad.") and "." not in name
    }


def test_saved_names_and_fields_never_change():
    """A rename needs a new format and a migration. A new class, or a new field with a default, is added to the list."""
    pinned = json.loads((FIXTURES / "format_2_names.json").read_text(encoding="utf-8"))
    classes = registered()
    assert set(pinned) - set(classes) == set(), "Saved fits name these classes."
    for name, fields in classes.items():
        if name not in pinned:
            continue
        assert set(pinned[name].split()) - set(fields) == set(), f"Saved fits give {name!r} these fields."
        for new in set(fields) - set(pinned[name].split()):
            defaults = fields[new].default, fields[new].default_factory
            assert defaults != (dataclasses.MISSING,) * 2, f"Saved fits lack {new!r}, so {name!r} needs a default."
    unpinned = {name: " ".join(fields) for name, fields in classes.items() if name not in pinned}
    assert unpinned == {}, "Add these to tests/fixtures/format_2_names.json."


def test_a_name_has_one_class():
    with pytest.raises(bd.ModelError, match=r"belongs to bayesdyad\.terms\.items\.Items"):
        bd.register("Items")(dataclasses.make_dataclass("Other", []))
    with pytest.raises(bd.ModelError, match="@dataclass"):
        bd.register("example.plain")(type("Plain", (), {}))
