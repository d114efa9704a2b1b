"""What a saved fit holds, and how a user's own functions get back into it."""

import os
from collections.abc import Mapping
from importlib.metadata import version
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import bayesdyad.fitting.quadratic  # noqa: F401  (It registers what a posterior may hold.)
from bayesdyad._typing import Array
from bayesdyad.data import Rankings
from bayesdyad.data.remote_summary import Outline, get_stored_rankings
from bayesdyad.errors import BayesDyadError, DataError, ModelError, listing
from bayesdyad.posterior.base import Posterior
from bayesdyad.posterior.detached import Detached
from bayesdyad.priors.from_pymc import AbsentPrior
from bayesdyad.storage import migrations, netcdf
from bayesdyad.storage.codec import Decoder, Encoder

_CHECKED_RANKINGS = 50
# Far above rounding on another machine, and far below what another function would change.
_TOLERANCE = 1e-6


class Saved(NamedTuple):
    """The parts of a `Fit`."""

    posterior: Posterior
    data: Rankings
    coverage: pd.Series
    options: Mapping[str, Any] | None


def _compute_fingerprint(saved: Saved) -> Array:
    """Return log-probabilities of a few training rankings, which a wrong function would change."""
    data = get_stored_rankings(saved.data)
    if len(data) == 0:
        return np.zeros(0)
    sample = data[np.unique(np.linspace(0, len(data) - 1, _CHECKED_RANKINGS).astype(int))]
    posterior = saved.posterior.as_fitted()
    first = np.zeros(1, int)
    [utility] = posterior.utilities(sample, first)
    family_parameters = [parameter[0] for parameter in posterior.extras(first)]
    return posterior.family.likelihood(sample).evaluate(utility, family_parameters)[0]


def _list_ids_and_categories(data: Rankings) -> list[pd.Index]:
    # An outline of partitioned data has no rankings, and so neither their ids nor their dyads.
    has_rankings = not isinstance(data, Outline)
    tables = [data.groups, data.context_features, data.item_features, *([data.dyad_features] if has_rankings else [])]
    columns = [values for table in tables for _, values in table.items()]
    categories = [values.cat.categories for values in columns if isinstance(values.dtype, pd.CategoricalDtype)]
    groups = [pd.Index(values.unique(), tupleize_cols=False) for values in columns if values.dtype == object]
    return [*([data.ids] if has_rankings else []), data.items, data.contexts, *categories, *groups]


def save(saved: Saved, path: str | os.PathLike[str]) -> None:
    posterior = saved.posterior
    encoder = Encoder(posterior.functions())
    encoder.allow_as_text(_list_ids_and_categories(saved.data))
    parts = saved._replace(posterior=posterior.for_saving())._asdict() | {"fingerprint": _compute_fingerprint(saved)}
    description = {
        "written_by": version("bayesdyad"),
        "model": f"{posterior.title}; {posterior.family!r}",
        "fit": {name: encoder.encode(value) for name, value in parts.items()},
        "objects": encoder.objects,
    }
    netcdf.write(path, description, encoder.arrays)


def load(path: str | os.PathLike[str], functions: Mapping[str, Any], model: Any = None) -> Saved:
    contents = netcdf.read(path)
    description = contents.description
    requested_keys = []

    def resolve_function(key: str) -> Any:
        requested_keys.append(key)
        if key in functions:
            return functions[key]
        if key.endswith(" prior"):
            return AbsentPrior(key)
        raise ModelError(f"The model uses a function of yours, which is not stored. Pass functions={{{key!r}: ...}}.")

    try:
        migrations.migrate(description, contents.version)
        decoder = Decoder(resolve_function, contents.arrays)
        decoder.build(description["objects"])
        parts = {name: decoder.decode(value) for name, value in description["fit"].items()}
        expected = parts.pop("fingerprint")
        saved = Saved(**parts)
        _check_layout(get_stored_rankings(saved.data))
    except BayesDyadError:
        raise
    except (KeyError, IndexError, TypeError, ValueError, AttributeError, RecursionError) as error:
        raise DataError(f"{os.fspath(path)} is damaged, or needs a newer bayesdyad: {error!r}.") from error
    if unused := set(functions) - set(requested_keys):
        raise ModelError(f"The saved model has no function called {listing(unused)}; it has {listing(requested_keys)}.")
    saved = saved._replace(posterior=_attach_model(saved.posterior, model))
    if not np.allclose(_compute_fingerprint(saved), expected, _TOLERANCE, _TOLERANCE):
        raise ModelError(
            f"The model no longer gives the saved probabilities. Are {listing(requested_keys)} the same functions?"
        )
    return saved


def _attach_model(stored: Posterior | Detached, model: Any) -> Posterior:
    if not isinstance(stored, Detached):
        if model is not None:
            raise ModelError("This file holds its whole model. model= is only for a fit from Fit.from_pymc.")
        return stored
    if model is None:
        raise ModelError(
            f"This fit is of {stored.name!r} in your own PyMC model, which is code and so is not in the file. Build "
            "the model again on the same data, without sampling it, and call load(path, model=model)."
        )
    from bayesdyad.pymc_interop.from_pymc import restore

    return restore(model, stored)


def _check_layout(data: Rankings) -> None:
    """The kernels do not check their indices, so those from a file are checked here."""
    ranges = (data.item_codes, len(data.items)), (data.context_codes, len(data.contexts)), (data.links, 3)
    has_codes = all(len(codes) == data.offsets[-1] and ((codes >= 0) & (codes < size)).all() for codes, size in ranges)
    has_offsets = data.offsets[0] == 0 and (np.diff(data.offsets) > 0).all()
    has_each = all(values is None or len(values) == len(data) for values in (data.times, data.margins, data.outcomes))
    if not (has_codes and has_offsets and has_each and len(data.offsets) - 1 == len(data.weights) == len(data)):
        raise ValueError("the rankings are inconsistent")
