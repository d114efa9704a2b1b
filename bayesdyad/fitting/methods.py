"""The fitting methods by name."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from bayesdyad._random import generator
from bayesdyad._typing import Array, Seed
from bayesdyad.data import Rankings
from bayesdyad.errors import ConvergenceError, ConvergenceWarning, FitError, require_count, warn
from bayesdyad.fitting import memory, multistart
from bayesdyad.fitting.jax_backend import fit_with_jax
from bayesdyad.fitting.laplace import fit_laplace
from bayesdyad.fitting.mclmc import fit_mclmc
from bayesdyad.fitting.point_estimates import fit_map, fit_mle
from bayesdyad.fitting.sampling import fit_nuts
from bayesdyad.fitting.settings import Settings
from bayesdyad.inference.diagnostics import GROSS_R_HAT
from bayesdyad.kernels.runtime.compile_notice import announce_compilation
from bayesdyad.model.specification import Specification
from bayesdyad.posterior.base import Posterior
from bayesdyad.posterior.draws import Draws
from bayesdyad.posterior.term_posterior import TermPosterior
from bayesdyad.priors.from_pymc import FromPyMC

_METHODS = {"nuts": fit_nuts, "laplace": fit_laplace, "map": fit_map, "mle": fit_mle}


def _fit(specification: Specification, data: Rankings, settings: Settings) -> TermPosterior:
    if settings.backend == "jax":
        return fit_with_jax(specification, data, settings)
    # A normal at one mode of a network or a product of factors gives intervals that are too narrow.
    if settings.method == "mclmc" or (settings.method == "laplace" and not specification.is_linear):
        return fit_mclmc(specification, data, settings)
    if settings.method == "map" and not specification.is_linear:
        return multistart.fit_map(specification, data, settings)
    return _METHODS[settings.method](specification, data, settings)


def report_problems(posterior: Posterior, settings: Settings) -> None:
    """Warn of failed checks. Draws whose chains disagree grossly at default settings are refused."""
    draws = posterior.draws
    message = " ".join(draws.problems)
    is_default = settings.is_default_sampling or settings.method == "laplace"
    if draws.method in ("nuts", "hmc") and is_default and draws.figures["r_hat"] > GROSS_R_HAT:
        raise ConvergenceError(
            f"{draws.method.upper()} did not converge. {message} The draws are in this error's fit attribute.",
            posterior,
        )
    if message:
        warn(message, ConvergenceWarning)


def run(
    specification: Specification, data: Rankings, options: Mapping[str, Any], seed: Seed, *, progressbar: bool
) -> TermPosterior:
    if options["method"] == "auto":
        is_nuts = specification.is_linear or options.get("target_accept") is not None
        options = {**options, "method": "nuts" if is_nuts else "mclmc"}
    if options["method"] == "mle":
        specification = specification.drop_residuals()
    settings = Settings(**options, rng=generator(seed), progressbar=progressbar)
    settings.check_against(specification)
    with announce_compilation(enabled=progressbar):
        posterior = _fit(specification, data, settings)
    if specification.has_forests:  # Draws hold the forests' sampling error, and not their bias.
        posterior = replace(posterior, draws=replace(posterior.draws, has_intervals=False))
    report_problems(posterior, settings)
    return posterior


def build_refit_function(
    posterior: Posterior, data: Rankings, options: Mapping[str, Any] | None, rng: np.random.Generator
) -> Callable[[Array], Posterior] | None:
    """Return what fits the same model, encodings and all, under other weights; or None if that cannot be done."""
    if options is None or not isinstance(posterior, TermPosterior):
        return None
    specification = posterior.specification
    if any(isinstance(block.prior, FromPyMC) and block.prior.is_absent for block in specification.blocks):
        return None
    return lambda weights: run(specification, replace(data, weights=weights), options, rng, progressbar=False)


def run_again(posterior: Posterior, data: Rankings, options: Mapping[str, Any] | None, seed: Seed) -> TermPosterior:
    """Build the same terms and family on other data, and fit them in the same way."""
    if options is None or not isinstance(posterior, TermPosterior):
        raise FitError(
            "partial_fit continues what Model.fit returned. For this fit, join the data with Rankings.concat and fit "
            "again."
        )
    earlier = posterior.specification
    return run(Specification.build(data, earlier.utility, earlier.family), data, options, seed, progressbar=False)


def sample_prior(specification: Specification, count: int, seed: Seed) -> TermPosterior:
    require_count("draws", count)
    size = sum(block.size for block in specification.blocks)
    memory.require_draws(size, 1, count)
    rng = generator(seed)
    drawn = [block.prior.draw(block, count, rng) for block in specification.blocks]
    return TermPosterior(specification, Draws.from_blocks("prior", drawn))
