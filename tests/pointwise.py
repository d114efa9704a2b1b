"""Reading `Fit.idata`, whose log-likelihood has a column for each count of a row."""

import numpy as np


def sum_by_row(fit):
    """Return the weighted (chain, draw, row) log-likelihood, as PyMC computes it."""
    weights = fit.data.weights
    rows = np.repeat(np.arange(len(weights)), np.where(weights % 1 == 0, weights, 1).astype(int))
    return fit.idata.log_likelihood["rankings"].to_numpy() @ (rows[:, None] == np.arange(len(weights)))
