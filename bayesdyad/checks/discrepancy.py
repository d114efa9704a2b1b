"""How far the data is from its replicates. Values are (1 + replicate, cell), and the first row is the data's."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from bayesdyad._typing import Array

# Against a cell's own size, less variation than this is rounding error.
_RELATIVE_TOLERANCE = 1e-9
_QUANTILES = [0.05, 0.95]


class Cells(NamedTuple):
    """The cells that the data has, and that vary."""

    kept: Array
    values: Array
    # In standard deviations from the mean, with 0 for a value that is not defined.
    z: Array


def standardise(values: Array) -> Cells:
    """The data is standardised along with the replicates, which keeps them exchangeable."""
    defined_indices = np.flatnonzero(~np.isnan(values[0]) & (np.isnan(values).mean(axis=0) < 0.5))
    values = values[:, defined_indices]
    means = np.nanmean(values, axis=0)
    sds = np.nanstd(values, axis=0)
    varies = sds > _RELATIVE_TOLERANCE * np.abs(means) + 1e-14
    z = np.nan_to_num(values - means)[:, varies] / sds[varies]
    return Cells(defined_indices[varies], values[:, varies], z)


def build_table(cells: Cells, labels: pd.Index) -> pd.DataFrame:
    replicates = cells.values[1:]
    # numpy's nanquantile takes the columns one by one.
    bounds = np.quantile(replicates, _QUANTILES, axis=0)
    if (has_gaps := np.isnan(bounds[0])).any():
        bounds[:, has_gaps] = np.nanquantile(replicates[:, has_gaps], _QUANTILES, axis=0)
    columns = {
        "observed": cells.values[0],
        "mean": np.nanmean(replicates, axis=0),
        "lower": bounds[0],
        "upper": bounds[1],
        "z": cells.z[0],
    }
    return pd.DataFrame(columns, labels[cells.kept])


def compute_residuals(z: Array, covariates: Array) -> Array:
    """Return standardised residuals from a regression on (row, covariate) values, and 0 for a cell that has none."""
    centred = covariates - covariates.mean(axis=0)
    basis, singular_values, _ = np.linalg.svd(centred, full_matrices=False)
    basis = basis[:, singular_values > _RELATIVE_TOLERANCE * singular_values.max()]
    residuals = z - basis @ (basis.T @ z)
    sds = residuals.std(axis=0)
    leverages = (basis**2).sum(axis=1, keepdims=True) + 1 / len(z)
    # The data's row has less leverage than the others, and would keep more of its noise.
    residuals /= np.sqrt(np.maximum(1 - leverages, _RELATIVE_TOLERANCE))
    return np.divide(residuals, sds, out=np.zeros_like(z), where=sds > np.sqrt(_RELATIVE_TOLERANCE))


def p_value(z: Array, parts: Array | None) -> float:
    """Return the share of rows that are as far out as the first: in their sum of z², or in their worst part's."""
    totals = (z**2).sum(axis=1)
    if parts is not None:
        by_part = [(z[:, parts == part] ** 2).sum(axis=1) for part in np.unique(parts)]
        # The cube root of a χ² is nearly normal, which makes parts of different sizes comparable.
        totals = standardise(np.cbrt(np.column_stack([totals, *by_part]))).z.max(axis=1, initial=-np.inf)
    return float(np.mean(totals >= totals[0] - _RELATIVE_TOLERANCE * np.abs(totals[0])))
