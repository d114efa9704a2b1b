"""Draws made up for a model, so that most tests need no sampler."""

import numpy as np
import xarray as xr

import bayesdyad as bd

SHAPE = (2, 60)


def idata_of(model, values, **groups):
    variables = {}
    for name, array in values.items():
        dims = model.named_vars_to_dims.get(name) or [f"{name}_dim_{axis}" for axis in range(array.ndim - 2)]
        coords = {dim: list(model.coords[dim]) for dim in dims if model.coords.get(dim) is not None}
        coords |= {"chain": np.arange(array.shape[0]), "draw": np.arange(array.shape[1])}
        variables[name] = xr.DataArray(array, coords, ["chain", "draw", *dims])
    return xr.DataTree.from_dict({"posterior": xr.Dataset(variables), **groups})


def fit_of(model, values, name=None, **options):
    return bd.Fit.from_pymc(model, idata_of(model, values), name, **options)


def normals(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=(*SHAPE, *shape))


def utilities(fit, data=None):
    """Return (chain, draw, entry) utilities, in the order of ``data.to_long()``."""
    data = fit.data if data is None else fit.set_builder.complete(data)
    return fit.posterior.utilities(data, fit.posterior.evenly_spaced(None)).reshape(*fit.posterior.draws.shape, -1)
