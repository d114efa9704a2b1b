"""Every exported name is in the API reference, with a docstring and an example.

That the pages build is checked by ``python -m sphinx -W docs build/docs``.
"""

import inspect
import re
import runpy

import pytest

import bayesdyad as bd
from tests.manual import DOCS

api_pages = runpy.run_path(str(DOCS / "api_pages.py"))
MODULES = [bd, *(value for name in bd.__all__ if inspect.ismodule(value := getattr(bd, name)))]
EXPORTS = {
    f"{module.__name__}.{name}": getattr(module, name)
    for module in MODULES
    for name in (module.__all__ if module is not bd.limits else filter(str.isupper, vars(module)))
    if getattr(module, name) not in MODULES
}


def test_every_exported_name_has_an_entry(tmp_path):
    api_pages["write_pages"](tmp_path)
    pages = re.findall(r"^   (\w+)$", (tmp_path / "index.rst").read_text(encoding="utf-8"), re.MULTILINE)
    text = "".join((tmp_path / f"{page}.rst").read_text(encoding="utf-8") for page in pages)
    found = re.findall(r"(?:auto(?:class|function):: |Also available as ``)([\w.]+)", text)
    found += [f"{module}.{name}" for name, module in re.findall(r"py:data:: (\w+)\n   :module: (\S+)", text)]
    assert len(found) == len(set(found))
    assert set(EXPORTS) - set(found) == set()
    assert {"Loo", "Diagnosis", "Description"} <= {name.rpartition(".")[2] for name in found}


@pytest.mark.parametrize("name", [name for name, value in EXPORTS.items() if callable(value)])
def test_docstring_and_example(name):
    summary, _, examples = inspect.cleandoc(EXPORTS[name].__doc__ or "").partition("\nExamples\n--------\n")
    assert summary.strip()
    assert ">>> " in examples


def test_every_public_signature_resolves():
    """Annotations are evaluated lazily in the class's scope, where a method can hide a module of the same name."""
    entries = api_pages["exported"]()
    failures = {}
    for entry in entries + api_pages["returned"](entries):
        for target in [entry.value, *(getattr(entry.value, member) for member in entry.members)]:
            if callable(target) and not (inspect.isclass(target) and issubclass(target, BaseException)):
                try:
                    inspect.signature(target)
                except (NameError, AttributeError, TypeError) as error:
                    failures[target.__qualname__] = error
    assert failures == {}


def test_every_method_and_property_has_a_docstring():
    entries = api_pages["exported"]()
    members = {
        f"{entry.names[0]}.{member}": getattr(entry.value, member)
        for entry in entries + api_pages["returned"](entries)
        for member in entry.members
    }
    assert {"bayesdyad.Fit.idata", "bayesdyad.Rankings.from_long", "bayesdyad.LabelRanker.predict"} <= set(members)
    assert [name for name, member in members.items() if not inspect.getdoc(member)] == []
