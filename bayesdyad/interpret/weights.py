"""The weight of each ranking in an average over the population."""

import numpy as np

from bayesdyad._typing import Array
from bayesdyad.data import Rankings
from bayesdyad.posterior.base import Posterior
from bayesdyad.posterior.term_posterior import TermPosterior
from bayesdyad.terms import Varying
from bayesdyad.terms.base import ids_of, resolve_id_type
from bayesdyad.terms.group_covariates import get_entry_values


def compute_population_weights(posterior: Posterior, data: Rankings) -> Array:
    """Return the rankings' weights, with any survey weight of ``Varying(weights=)`` divided among its person's."""
    first_entries = data.offsets[:-1]
    for term in posterior.specification.utility.terms if isinstance(posterior, TermPosterior) else ():
        if (
            not isinstance(term, Varying)
            or not term.weights
            or (values := get_entry_values(data, term.weights)) is None
        ):
            continue
        weights = data.weights * values.to_numpy(float)[first_entries]
        # A counted ranking that is its own context stands for that many people.
        if term.by not in data.groups.columns and "context" not in data.columns:
            return weights
        respondent_codes = ids_of(data, resolve_id_type(data, term.by)).codes[first_entries]
        totals = np.bincount(respondent_codes, data.weights)[respondent_codes]
        return np.divide(weights, totals, out=np.zeros(len(weights)), where=totals > 0)
    return data.weights
