"""A fitted model, and everything that can be asked of it."""

import os
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, singledispatch
from typing import Any, Literal

import numpy as np
import pandas as pd
import xarray as xr

from bayesdyad._guard import guarded_methods
from bayesdyad._random import generator
from bayesdyad._typing import Seed
from bayesdyad.data import Rankings
from bayesdyad.data.frames import html_table
from bayesdyad.data.times import resolve_loo_unit
from bayesdyad.errors import require_choice, require_count
from bayesdyad.fitting import methods, streaming
from bayesdyad.posterior import (
    diagnosis,
    loo,
    predictions,
    random_effects,
    scoring,
    summaries,
    tiers,
    timeline,
    to_arviz,
)
from bayesdyad.posterior.base import Posterior
from bayesdyad.posterior.choice_sets import ChoiceSets
from bayesdyad.posterior.estimation_table import EstimationTable, build_estimation_table
from bayesdyad.posterior.fixtures import read_fixtures
from bayesdyad.posterior.leaderboard import Leaderboard
from bayesdyad.posterior.loo import Loo
from bayesdyad.posterior.matches import outcome_probabilities
from bayesdyad.posterior.rater_table import build_rater_table
from bayesdyad.posterior.sandwich import adjust_for_clusters
from bayesdyad.posterior.set_builder import SetBuilder
from bayesdyad.posterior.term_posterior import TermPosterior
from bayesdyad.posterior.tournaments import Knockout, Season, knockout, season
from bayesdyad.storage import fits

# Known ids, or a frame of features indexed by id.
type Side = Any
type Dyads = pd.DataFrame | Rankings | None


@guarded_methods
@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """A fitted model, as `Model.fit` or `Fit.from_pymc` returns it. It never changes.

    Every predicting method takes the sets on offer in one of two ways.

    - ``contexts=`` and ``items=``: each a list of known ids, or a frame of features for new ones, indexed by id. By
      default, all that are known. A model that does not depend on the context has one, called ``"all"``.
    - ``dyads=``: `Rankings`, or a long frame with the training table's column names and a row for each item on offer.
      The result's ``context`` axis then runs over those sets, and is NaN for an item that a set lacks.

    Every result's ``attrs["estimate"]`` is ``"posterior"``, or ``"plug-in"`` for ``"map"`` and ``"mle"``.

    Attributes
    ----------
    data : Rankings
        The training data.

    Examples
    --------
    >>> import bayesdyad as bd
    >>> fit = bd.Model(bd.datasets.load_travel_mode(), bd.Items() + bd.Linear()).fit("laplace", random_seed=0)
    >>> fit.rank_marginals(contexts=[1, 2]).sizes
    Frozen({'context': 2, 'item': 4, 'rank': 4})
    """

    _posterior: Posterior
    data: Rankings
    _coverage: pd.Series
    # The arguments with which to fit the model again, if that is possible.
    _options: Mapping[str, Any] | None = None

    @classmethod
    def from_pymc(cls, model: Any, idata: Any, name: str | None = None, *, validate: bool = True) -> Fit:
        """Return the draws from your own PyMC model as a `Fit`, with every prediction, score, check and plot.

        It predicts by evaluating the model's utility on other dyads, and leaves the model as it is. The draws are
        checked for convergence as in `Model.fit`, and against whatever the sampler recorded of the model and its data.

        Parameters
        ----------
        model : pm.Model
            It observes a `Ranked` variable, or a `PlackettLuce`, `BilinearPlackettLuce`, `NeuralPlackettLuce`,
            `DavidsonLuce` or `LovaszMallows`. A distribution's ids come from the model's dims, and the data arrays that
            run over its rankings or items become features.
        idata : DataTree
            From ``pm.sample`` with any sampler, from ``nutpie.sample``, or from ``pm.fit(...).sample()``. It may be
            thinned, sliced by chain and draw, or put together by hand. With no posterior, as from
            ``pm.sample_prior_predictive``, the fit is of the prior.
        name : str, optional
            Which observed variable, if there are several.
        validate : bool
            Whether to refuse draws whose recorded log density or deterministics are not what this model computes. Pass
            False for draws that you edited.

        Raises
        ------
        ModelError
            If the draws have other variables, labels or data, or an entry's utility is not a function of its own dyad.
            A summary of the features, such as ``dyads["price"].mean()``, is allowed, and keeps its training value.

        Warns
        -----
        ConvergenceWarning

        Examples
        --------
        >>> import bayesdyad as bd, pymc as pm
        >>> with pm.Model() as model:
        ...     dyads = bd.Dyads(bd.datasets.load_travel_mode())
        ...     worth = pm.ZeroSumNormal("worth", dims="item")
        ...     y = bd.Ranked("y", worth[dyads.item] - pm.HalfNormal("slope") * dyads["time"] / 60, dyads)
        >>> fit = bd.Fit.from_pymc(model, pm.sample(model=model))  # doctest: +SKIP
        >>> fit.predict(contexts=[1, 2])  # doctest: +SKIP
        """
        from bayesdyad.pymc_interop.from_pymc import adopt

        posterior = adopt(model, idata, name, validate=validate)
        data = posterior.observation.data
        return cls(posterior, data, data.describe().coverage)

    @property
    def posterior(self) -> Posterior:
        """The draws that every method works from, for code that adds a prediction of its own."""
        return self._posterior

    @property
    def coverage(self) -> pd.Series:
        """How many rankings each item has been in, updates included."""
        return self._coverage

    @property
    def method(self) -> str:
        """How it was made: ``"nuts"``, ``"hmc"``, ``"mclmc"``, ``"laplace"``, ``"map"``, ``"mle"`` or ``"prior"``.

        After `from_pymc` it is ``"nuts"``, ``"mcmc"`` for another sampler, or ``"approximate"`` for variational draws.
        """
        return self.posterior.draws.method

    @property
    def plug_in(self) -> bool:
        """Whether this is a point estimate, whose predictions leave out the uncertainty in the parameters."""
        return self.posterior.draws.plug_in

    @property
    def diagnostics(self) -> pd.Series:
        """The worst R-hat, ESS and BFMI and the divergences, or the optimiser's outcome and the Pareto k."""
        return pd.Series(diagnosis.figures(self.posterior.draws), dtype=object)

    @cached_property
    def idata(self) -> Any:
        """The draws as ``pm.sample`` would return them, with each ranking's log-likelihood if that fits in memory."""
        return to_arviz.build(self.posterior, self.data)

    def to_idata(
        self,
        *,
        prior: bool = False,
        predictive: bool = False,
        statistic: Literal["lead", "distance", "ranks"] = "lead",
        prior_draws: int = 1000,
        random_seed: Seed = None,
    ) -> Any:
        """Return `idata` with the further groups that ArviZ's predictive plots and ``loo_pit`` need.

        Parameters
        ----------
        prior : bool
            Add the groups ``prior`` and ``prior_predictive``.
        predictive : bool
            Add the group ``posterior_predictive``: the training sets ranked afresh at each draw, with the same places
            unobserved.
        statistic : {"lead", "distance", "ranks"}
            What ``"rankings"`` holds in ``observed_data`` and the predictive groups. ``"lead"`` is one number for each
            ranking, which lines up with the log-likelihood: by how much the items that it puts high lead those that it
            puts low, in mean utility without that ranking. ``"distance"`` is the number of pairs that it orders against
            those utilities, a count for rootograms. ``"ranks"`` is each entry's rank, as in `idata`, for statistics of
            your own: pooled over entries, as in ArviZ's plots, ranks are the same under every model.
        prior_draws : int
        random_seed : int or Generator, optional

        Returns
        -------
        DataTree

        Examples
        --------
        >>> import bayesdyad as bd
        >>> fit = bd.Model(bd.datasets.load_travel_mode(), bd.Items() + bd.Linear()).fit("laplace", random_seed=0)
        >>> fit.to_idata(predictive=True, random_seed=0).posterior_predictive["rankings"].dims
        ('chain', 'draw', 'ranking')
        """
        require_choice("statistic", statistic, ("lead", "distance", "ranks"))
        require_count("prior_draws", prior_draws)
        rng = generator(random_seed)
        replicated = {}
        if prior:
            replicated["prior"] = self._prior(prior_draws, rng)
        if predictive:
            replicated["prior" if self.method == "prior" else "posterior"] = self.posterior
        return to_arviz.build(self.posterior, self.data, to_arviz.Request(replicated, statistic, rng))

    def _prior(self, draws: int, rng: np.random.Generator) -> Posterior:
        posterior = self.posterior
        if self.method == "prior":
            return posterior
        if isinstance(posterior, TermPosterior):
            return methods.sample_prior(posterior.specification, draws, rng)
        return posterior.sample_prior(draws, rng)

    @cached_property
    def set_builder(self) -> SetBuilder:
        """What turns ``contexts=``, ``items=`` and ``dyads=`` into the sets that `posterior` takes."""
        return SetBuilder(self.posterior.inputs, self.data, self.coverage)

    def _build_choice_sets(self, contexts: Side, items: Side, dyads: Dyads) -> ChoiceSets:
        return self.set_builder.build(contexts, items, dyads)

    def summary(self, *, cluster: str | None = None, ci_prob: float | None = None) -> pd.DataFrame:
        """Summarise the parameters, in the features' own units.

        Parameters
        ----------
        cluster : str, optional
            For sandwich standard errors, which hold if the model is wrong: the group, such as the respondent, whose
            rankings may be dependent; or ``"context"``; or ``"ranking"`` for independent ones. It is for a linear model
            with no parameters by group.
        ci_prob : float, optional
            The probability of the equal-tailed intervals. By default, ArviZ's ``rcParams["stats.ci_prob"]``.

        Returns
        -------
        DataFrame
            ``mean``, ``sd``, ``lower`` and ``upper``, and for NUTS ``ess_bulk``, ``ess_tail`` and ``r_hat``. For a
            point estimate: the estimate, its standard error from the curvature, and a Wald interval.

            Worths, and a category's levels, sum to zero, so one that is rarely seen widens the ``sd`` of them all.
            ``quasi_se`` is each one's own error: that of a difference is about the root of the sum of two squares.
            For other parameters it is the ``sd``.

        Examples
        --------
        >>> import bayesdyad as bd
        >>> fit = bd.Model(bd.datasets.load_travel_mode(), bd.Items() + bd.Linear()).fit("laplace", random_seed=0)
        >>> fit.summary().index[:5].tolist()
        ['worth[air]', 'worth[bus]', 'worth[car]', 'worth[train]', 'beta[cost]']
        """
        if cluster is None:
            return summaries.parameters(self.posterior, ci_prob)
        return summaries.parameters(adjust_for_clusters(self.posterior, self.set_builder, cluster), ci_prob)

    def estimation_table(self, reference: Any = None, *, cluster: str = "ranking") -> EstimationTable:
        """Return a maximum likelihood fit's coefficients and goodness of fit, as choice modelling software does.

        Parameters
        ----------
        reference : optional
            The item or the level whose coefficient is fixed at zero. For several, a list or a dict such as
            ``{"item": "car", "brand": "acme"}``. Without one, the levels sum to zero.
        cluster : str
            For the robust standard errors, as in `summary`.

        Examples
        --------
        >>> import bayesdyad as bd
        >>> table = bd.Model(bd.datasets.load_travel_mode(), "cost + wait").fit("mle").estimation_table("car")
        >>> table.coefficients.index[:3].tolist(), float(table.statistics["null_log_likelihood"].round(1))
        (['worth[air]', 'worth[bus]', 'worth[train]'], -291.1)
        """
        return build_estimation_table(self.posterior, self.set_builder, reference, cluster)

    def population(self, by: str | None = None) -> xr.Dataset:
        """Return draws of the distribution of a `Varying` term's slopes over its groups, in the features' own units.

        They describe the whole population, under any survey weights: what the covariates explain is part of the spread.

        Parameters
        ----------
        by : str, optional
            The group, or the term's name. Needed only if there are several such terms.

        Returns
        -------
        Dataset
            ``mean`` and ``spread`` (chain, draw, slope), and ``correlation`` (chain, draw, slope, other_slope). With
            covariates, ``shift`` (chain, draw, covariate, slope) is the change in a slope for a unit of each; for a
            slope of known sign, in its logarithm.

        Examples
        --------
        >>> import bayesdyad as bd
        >>> orderings = [["a", "b"], ["a", "b"], ["b", "a"], ["b", "a"]] * 5
        >>> data = bd.Rankings.from_orderings(orderings, groups={"person": [0, 0, 1, 1, 2, 2, 3, 3, 4, 5] * 2})
        >>> fit = bd.Model(data, bd.Items() + bd.Varying("person")).fit("laplace", 100, random_seed=0)
        >>> fit.population()["spread"].sizes
        Frozen({'chain': 4, 'draw': 100, 'slope': 2})
        """
        dataset = random_effects.select_population(self.posterior.populations(), by).dataset()
        return dataset.assign_attrs(self.posterior.provenance)

    def individuals(self, by: str | None = None) -> xr.DataArray:
        """Return the draws of each group's whole slopes, in the features' own units: part-worths by respondent.

        They include the population's mean, and the deviation of any larger group around this one, such as a site.

        Parameters
        ----------
        by : str, optional
            As for `population`.

        Returns
        -------
        DataArray (chain, draw, group, slope)
            The third axis has the group's name. Its coordinate ``weight`` is the survey weight, with a mean of 1.

        Examples
        --------
        >>> import bayesdyad as bd
        >>> orderings = [["a", "b"], ["a", "b"], ["b", "a"], ["b", "a"]] * 5
        >>> data = bd.Rankings.from_orderings(orderings, groups={"person": ["ann", "ann", "bob", "bob"] * 5})
        >>> fit = bd.Model(data, bd.Items() + bd.Varying("person")).fit("laplace", 100, random_seed=0)
        >>> fit.individuals().mean(["chain", "draw"]).idxmax("slope").values.tolist()
        ['a', 'b']
        """
        known = self.posterior.populations()
        population = random_effects.select_population(known, by)
        slopes = population.individuals(population.nests(known, self.data))
        return slopes.assign_attrs(self.posterior.provenance)

    def raters(self, by: str | None = None, *, ci_prob: float | None = None) -> pd.DataFrame:
        """Return a row for each rater of a family with ``scale_by=`` or ``ties_by=``, the likeliest guessers first.

        Parameters
        ----------
        by : str, optional
            The group. Needed only if those two arguments name different ones.
        ci_prob : float, optional
            As for `summary`.

        Returns
        -------
        DataFrame
            The number of ``rankings``; ``p_random``, the probability that the rater ignores the items; and the medians
            and intervals of the ``reliability`` and the ``tie_factor``, which are 1 for a typical rater.

        Examples
        --------
        >>> import bayesdyad as bd
        >>> careful, careless = ["abcd", "bacd", "abdc", "acbd", "abcd"], ["cadb", "bdac", "dbca", "acbd"]
        >>> orderings = [list(ordering) for ordering in careful * 6 + careless * 3]
        >>> data = bd.Rankings.from_orderings(orderings, groups={"who": ["ann", "bob", "cat"] * 10 + ["dan"] * 12})
        >>> bd.Model(data, bd.Items(), bd.PlackettLuceFamily(scale_by="who")).fit("map").raters().index[0]
        'dan'
        """
        return build_rater_table(self.posterior, self.data, by, ci_prob)

    def utility(
        self, contexts: Side = None, items: Side = None, *, dyads: Dyads = None, draws: int | None = None
    ) -> xr.DataArray:
        """Return the draws of the utilities. Only their differences within a context have meaning.

        Parameters
        ----------
        contexts, items, dyads
            See `Fit`.
        draws : int, optional
            How many evenly spaced draws to keep of each chain. By default, all.

        Returns
        -------
        DataArray (chain, draw, context, item)

        Examples
        --------
        >>> import bayesdyad as bd
        >>> fit = bd.Model(bd.datasets.load_travel_mode(), bd.Items() + bd.Linear()).fit("laplace", random_seed=0)
        >>> fit.utility(contexts=[1], draws=10).shape
        (4, 10, 1, 4)
        """
        return predictions.utility(self.posterior, self._build_choice_sets(contexts, items, dyads), draws)

    def predict(self, contexts: Side = None, items: Side = None, *, dyads: Dyads = None) -> pd.DataFrame:
        """Rank the items in each context by their posterior expected rank.

        Items that the draws cannot tell apart, within their Monte Carlo error, are ordered as at the posterior's mode,
        so that the seed does not decide. Items that are equal there too take their places in the order of the columns.

        Returns
        -------
        DataFrame
            Ranks, context by item, with 1 best.

        Examples
        --------
        >>> import bayesdyad as bd
        >>> fit = bd.Model(bd.datasets.load_travel_mode(), bd.Items() + bd.Linear()).fit("laplace", random_seed=0)
        >>> fit.predict(contexts=[1]).loc[1].idxmin()
        'car'
        """
        return predictions.predict(self.posterior, self._build_choice_sets(contexts, items, dyads))

    def rank_marginals(
        self,
        contexts: Side = None,
        items: Side = None,
        draws: int | None = None,
        tolerance: float | None = None,
        random_seed: Seed = None,
        *,
        dyads: Dyads = None,
        max_rank: int | None = None,
        average: bool = True,
    ) -> xr.DataArray:
        """Return the posterior predictive probability that each item takes each rank in a new, tie-free ranking.

        The probabilities are exact for each draw, and averaged over draws. For the uncertainty about which item truly
        has the highest utility, see `utility_ranks`.

        Parameters
        ----------
        contexts, items, dyads
            See `Fit`.
        draws : int, optional
            The most draws to use. By default all, or for a large request as many as take a few seconds.
        tolerance : float, optional
            Take draws until the largest Monte Carlo standard error over the cells is within this.
        random_seed : int or Generator, optional
            Chooses the draws. Without it, every call chooses the same ones.
        max_rank : int, optional
            Leave out the ranks past this one.
        average : bool
            With False, keep each draw's probabilities under leading dims ``chain`` and ``draw``, for ArviZ and for
            intervals in `bayesdyad.plots`. For a new person, these vary with the person drawn too.

        Returns
        -------
        DataArray (context, item, rank)
            Its coordinate ``mcse`` is each cell's Monte Carlo standard error, and ``attrs["max_mcse"]`` the largest.

        Examples
        --------
        >>> import bayesdyad as bd
        >>> fit = bd.Model(bd.datasets.load_travel_mode(), bd.Items() + bd.Linear()).fit("laplace", random_seed=0)
        >>> marginals = fit.rank_marginals(contexts=[1], tolerance=0.005)
        >>> marginals.sum("item").values.round(10)
        array([[1., 1., 1., 1.]])
        """
        offer = self._build_choice_sets(contexts, items, dyads)
        return predictions.rank_marginals(
            self.posterior, offer, max_rank, (draws, tolerance, random_seed), average=average
        )

    def top_k_probabilities(
        self,
        k: int = 1,
        contexts: Side = None,
        items: Side = None,
        *,
        dyads: Dyads = None,
        draws: int | None = None,
        tolerance: float | None = None,
        random_seed: Seed = None,
        average: bool = True,
    ) -> xr.DataArray:
        """Return the probability that each item is among the first `k` of a new ranking. See `rank_marginals`.

        Returns
        -------
        DataArray (context, item)

        Examples
        --------
        >>> import bayesdyad as bd
        >>> fit = bd.Model(bd.datasets.load_travel_mode(), bd.Items() + bd.Linear()).fit("laplace", random_seed=0)
        >>> round(fit.top_k_probabilities(2, contexts=[1]).sum().item(), 10)
        2.0
        """
        offer = self._build_choice_sets(contexts, items, dyads)
        return predictions.top_k(self.posterior, offer, k, (draws, tolerance, random_seed), average=average)

    def pairwise_probabilities(
        self,
        contexts: Side = None,
        items: Side = None,
        *,
        dyads: Dyads = None,
        of: Literal["ranking", "utility", "tie"] = "ranking",
        draws: int | None = None,
        tolerance: float | None = None,
        random_seed: Seed = None,
        average: bool = True,
    ) -> xr.DataArray:
        """Return a probability for each pair of items.

        Parameters
        ----------
        of : {"ranking", "utility", "tie"}
            That the item comes above the opponent in a new, tie-free ranking; that its utility is the higher; or that
            the two tie when they meet alone, for a model of ties that has seen pairs.
        contexts, items, dyads, draws, tolerance, random_seed, average
            As for `rank_marginals`.

        Returns
        -------
        DataArray (context, item, opponent)

        Examples
        --------
        >>> import bayesdyad as bd
        >>> fit = bd.Model(bd.datasets.load_travel_mode(), bd.Items() + bd.Linear()).fit("laplace", random_seed=0)
        >>> fit.pairwise_probabilities(contexts=[1]).sel(item="car", opponent="bus").item() > 0.5
        True
        """
        offer = self._build_choice_sets(contexts, items, dyads)
        return predictions.pairwise(self.posterior, offer, of, (draws, tolerance, random_seed), average=average)

    def partial_order(
        self,
        threshold: float = 0.9,
        contexts: Side = None,
        items: Side = None,
        *,
        dyads: Dyads = None,
        of: Literal["ranking", "utility"] = "ranking",
        draws: int | None = None,
        tolerance: float | None = None,
        random_seed: Seed = None,
    ) -> pd.DataFrame:
        """Return the pairs whose order has at least the given probability, and abstain on the rest.

        The pairs always form a partial order: one that others imply is included, and a cycle loses its weakest.

        Parameters
        ----------
        threshold : float
            Between 0.5 and 1.
        contexts, items, dyads, of, draws, tolerance, random_seed
            As for `pairwise_probabilities`.

        Returns
        -------
        DataFrame
            A row for each pair: ``context``, ``better``, ``worse``, ``probability`` and ``mcse``.

        Examples
        --------
        >>> import bayesdyad as bd
        >>> fit = bd.Model(bd.datasets.load_travel_mode(), bd.Items() + bd.Linear()).fit("laplace", random_seed=0)
        >>> fit.partial_order(0.85, contexts=[1])[["better", "worse"]].values.tolist()
        [['car', 'air']]
        """
        offer = self._build_choice_sets(contexts, items, dyads)
        return predictions.partial_order(self.posterior, offer, threshold, of, (draws, tolerance, random_seed))

    def utility_ranks(
        self, contexts: Side = None, items: Side = None, *, dyads: Dyads = None, ci_prob: float | None = None
    ) -> pd.DataFrame:
        """Return a leaderboard: the posterior of the rank of each item's utility.

        With more data these intervals shrink to a point, while `rank_marginals` stay as wide as rankings are noisy.
        With `Varying` and no group named, the board is that of one new group; for the population's, see `without`.

        Returns
        -------
        DataFrame
            By context and item, best first: the mean ``utility``; the rank's ``mean``, ``median``, ``lower`` and
            ``upper``; ``p_best``; and the number of training ``rankings`` that the item was in.

        Examples
        --------
        >>> import bayesdyad as bd
        >>> fit = bd.Model(bd.datasets.load_travel_mode(), bd.Items() + bd.Linear()).fit("laplace", random_seed=0)
        >>> fit.utility_ranks(contexts=[1]).loc[1].index[-1]
        'air'
        """
        offer = self._build_choice_sets(contexts, items, dyads)
        return summaries.utility_ranks(self.posterior, offer, self.coverage, ci_prob)

    def tiers(
        self, contexts: Side = None, items: Side = None, *, dyads: Dyads = None, probability: float = 0.95
    ) -> pd.DataFrame:
        """Return tiers: runs of items whose utilities the data cannot tell apart.

        Going down from the best, an item opens a new tier when one in the current tier is above it with at least this
        `probability`. So no item is clearly above another in its own tier, while neighbours across a line may be close.
        A point estimate uses its standard errors. With `Varying` or latent classes and no one named, the tiers are
        those of one new person; for the population's see `without`, or a mixture's ``components``.

        Returns
        -------
        DataFrame
            By context and item, best first: the ``tier``, from 1, and the mean ``utility``.

        Examples
        --------
        >>> import bayesdyad as bd
        >>> data = bd.Rankings.from_orderings([list("abc"), list("bac"), list("acb")], weight=[20, 20, 3])
        >>> bd.Model(data, bd.Items()).fit("laplace", random_seed=0).tiers()["tier"].tolist()
        [1, 1, 2]
        """
        return tiers.tiers(self.posterior, self._build_choice_sets(contexts, items, dyads), probability)

    def at(self, time: Any) -> Fit:
        """Return the same draws of a model with `Drift`, for predictions at another time than the data's last.

        Sets that have times of their own keep them: those of ``dyads=`` with a column of times, and training rankings.

        Parameters
        ----------
        time : date or number
            Of the training times' kind. It may be in the past or the future.

        Examples
        --------
        >>> import bayesdyad as bd
        >>> early = [["ants", "bees", "cats"]] * 12 + [["bees", "ants", "cats"], ["ants", "cats", "bees"]]
        >>> late = [ordering[::-1] for ordering in early]
        >>> seasons = bd.Rankings.from_orderings(early + late, time=[2020] * 14 + [2024] * 14)
        >>> fit = bd.Model(seasons, bd.Items() + bd.Drift()).fit("laplace", draws=100, random_seed=0)
        >>> [fit.at(season).predict().loc["all"].idxmin() for season in (2020, 2024)]
        ['ants', 'cats']
        """
        return fit_of(
            timeline.set_present_time(self.posterior, self.data, time), self.data, self.coverage, self._options
        )

    def leaderboard(
        self,
        time: Any = None,
        *,
        by: str | None = None,
        of: str | None = None,
        active: Any = None,
        scale: Literal["utility", "elo"] = "utility",
        anchor: Mapping[Any, float] | None = None,
        ci_prob: float | None = None,
    ) -> pd.DataFrame:
        """Return the population's leaderboard: on neutral ground, with all dyad features equal.

        The effects of sampled groups, such as prompts and raters, are left out. Context features, and a group of up to
        20 levels that partitions another as topics do prompts, are averaged over the training rankings.

        Parameters
        ----------
        time : date or number, optional
            With `Drift`; by default, the data's last. A board in the past draws on later results too, and leaves out
            the items that had not yet appeared.
        by : str, optional
            A group, a context feature or ``"context"``, for a board in each of its levels.
        of : str, optional
            Rank the levels of this item or dyad feature, and not the items.
        active : number or duration, optional
            With `Drift`, leave out what had not appeared for longer than this: years, a duration such as
            ``"90 days"``, or a number in the times' own unit.
        scale : {"utility", "elo"}
            The average item has a utility of 0, or an Elo rating of 1000. 400 points are odds of ten to one.
        anchor : dict, optional
            An item and its fixed rating, which makes the intervals those of differences from it. Several fix a mean.
        ci_prob : float, optional

        Returns
        -------
        DataFrame
            Best first: ``utility``, ``sd``, ``utility_lower`` and ``utility_upper`` on that scale; the rank's columns
            and ``rankings``, as in `utility_ranks`; and with `Drift`, when the item was ``last_seen``.

        Examples
        --------
        >>> import bayesdyad as bd
        >>> fit = bd.Model(bd.Rankings.from_orderings([["a", "b"], ["b", "a"]], weight=[10, 1]), bd.Items()).fit("mle")
        >>> fit.leaderboard(scale="elo", anchor={"b": 1200})["utility"].round().to_dict()
        {'a': 1600.0, 'b': 1200.0}
        """
        board = Leaderboard(self.posterior, self.data, self.coverage, time, by, of, active, scale, anchor, ci_prob)
        return board.build_table()

    def trajectories(
        self, items: Any = None, times: Any = None, *, of: str | None = None, ci_prob: float | None = None
    ) -> pd.DataFrame:
        """Summarise each item's utility over time, less that of the average item, for a model with `Drift`.

        Parameters
        ----------
        items : list, optional
            The items, or the levels of `of`. By default, all that were ranked.
        times : list of dates or numbers, optional
            They may be in the future. By default up to 100 over the data, for as long as each item was in it.
        of, ci_prob
            As for `leaderboard`.

        Returns
        -------
        DataFrame
            By item and time: ``mean``, ``sd``, ``lower`` and ``upper``. `bayesdyad.plots.trajectories` draws it.

        Examples
        --------
        >>> import bayesdyad as bd
        >>> early = [["ants", "bees", "cats"]] * 12 + [["bees", "ants", "cats"], ["ants", "cats", "bees"]]
        >>> late = [ordering[::-1] for ordering in early]
        >>> seasons = bd.Rankings.from_orderings(early + late, time=[2020] * 14 + [2024] * 14)
        >>> fit = bd.Model(seasons, bd.Items() + bd.Drift()).fit("laplace", draws=100, random_seed=0)
        >>> fit.trajectories(["ants"], [2020, 2024])["mean"].is_monotonic_decreasing
        True
        """
        return timeline.Timeline(self.posterior, self.data, of).trajectories(items, times, ci_prob)

    def contrasts(
        self,
        reference: Any = None,
        contexts: Side = None,
        items: Side = None,
        *,
        dyads: Dyads = None,
        ci_prob: float | None = None,
    ) -> pd.DataFrame:
        """Summarise each item's utility less that of a reference item, or less the mean of its set.

        Returns
        -------
        DataFrame
            By context and item: the columns of `summary`, and ``p_greater``, the probability of a positive difference.

        Examples
        --------
        >>> import bayesdyad as bd
        >>> fit = bd.Model(bd.datasets.load_travel_mode(), bd.Items() + bd.Linear()).fit("laplace", random_seed=0)
        >>> float(fit.contrasts("air", contexts=[1]).loc[(1, "car"), "p_greater"].round(2))
        1.0
        """
        return summaries.contrasts(self.posterior, self._build_choice_sets(contexts, items, dyads), reference, ci_prob)

    def sample_rankings(
        self,
        n: int = 1,
        contexts: Side = None,
        items: Side = None,
        *,
        dyads: Dyads = None,
        ties: bool = True,
        random_seed: Seed = None,
    ) -> xr.DataArray:
        """Draw rankings from the posterior predictive distribution.

        Parameters
        ----------
        n : int
            How many for each context.
        ties : bool
            Whether a model of ties draws them. It does so only in sets of the sizes that it was trained on.
        contexts, items, dyads
            See `Fit`.
        random_seed : int or Generator, optional

        Returns
        -------
        DataArray (sample, context, item)
            Ranks, with 1 best. Tied items share their best place.

        Examples
        --------
        >>> import bayesdyad as bd
        >>> fit = bd.Model(bd.datasets.load_travel_mode(), bd.Items() + bd.Linear()).fit("laplace", random_seed=0)
        >>> fit.sample_rankings(100, contexts=[1, 2], random_seed=0).shape
        (100, 2, 4)
        """
        return predictions.sample_rankings(
            self.posterior, self._build_choice_sets(contexts, items, dyads), n, ties, random_seed
        )

    def outcome_probabilities(
        self,
        fixtures: Any,
        left: Hashable = None,
        right: Hashable = None,
        *,
        advantage: Any = None,
        graded: bool = False,
        draws: int | None = None,
        tolerance: float | None = None,
        random_seed: Seed = None,
    ) -> pd.DataFrame:
        """Return the probabilities of a win, a draw and a loss for each pair in a list of fixtures.

        Parameters
        ----------
        fixtures : DataFrame, list of pairs or Rankings
            A table like the one that `Rankings.from_pairs` read, with the same names for the two sides, the advantage,
            the time, and whatever else the model reads. Results in it are ignored. A long frame as for ``dyads=`` will
            do too; there, as in orderings, the first item of a pair is the left.
        left, right : str, optional
            The sides' columns, if they have other names than in training.
        advantage : bool or str, optional
            True if the left item always has it, False for neutral ground, or a column. By default, as in training.
        graded : bool
            For `GradedPairsFamily`: give a column for each grade of the left item's margin instead.
        draws, tolerance, random_seed
            As for `rank_marginals`.

        Returns
        -------
        DataFrame
            ``left``, ``tie`` and ``right``, with the fixtures' index. ``attrs["max_mcse"]`` is the largest Monte Carlo
            standard error.

        Examples
        --------
        >>> import pandas as pd, bayesdyad as bd
        >>> games = pd.DataFrame({"home": "a", "away": "b", "winner": ["a", "a", "draw", "b"]})
        >>> fit = bd.Model(bd.Rankings.from_pairs(games, "home", "away"), bd.Items()).fit("mle")
        >>> fit.outcome_probabilities(pd.DataFrame({"home": ["b"], "away": ["a"]})).round(2)
           left   tie  right
        0  0.25  0.25    0.5
        """
        listed = read_fixtures(self.set_builder, fixtures, left, right, advantage)
        return outcome_probabilities(self.posterior, listed, graded, (draws, tolerance, random_seed))

    def simulate_fixtures(
        self,
        fixtures: Any,
        n: int = 4000,
        *,
        left: Hashable = None,
        right: Hashable = None,
        advantage: Any = None,
        points: Sequence[float] = (3, 1, 0),
        start: Mapping[Any, float] | pd.Series | None = None,
        ci_prob: float | None = None,
        random_seed: Seed = None,
    ) -> Season:
        """Play a list of fixtures `n` times, and return the league tables.

        Each time, one posterior draw holds for every match. So a side that may be stronger than it seems wins many
        matches together, and the tables vary more than independent matches would make them.

        Parameters
        ----------
        fixtures, left, right, advantage
            As for `outcome_probabilities`.
        n : int
            A probability's Monte Carlo standard error is at most 0.5 / √n, apart from that of the draws themselves.
        points : (float, float, float)
            For a win, a tie and a loss.
        start : dict or Series, optional
            The points so far, by item.
        ci_prob : float, optional
            As for `summary`.
        random_seed : int or Generator, optional

        Examples
        --------
        >>> import bayesdyad as bd
        >>> fit = bd.Model(bd.Rankings.from_orderings([list("abc")] * 9 + [list("cba")]), bd.Items()).fit("map")
        >>> fit.simulate_fixtures([("a", "b"), ("b", "c")], start={"c": 7}, random_seed=0).table["p_first"].idxmax()
        'c'
        """
        listed = read_fixtures(self.set_builder, fixtures, left, right, advantage)
        return season(self.posterior, self.set_builder, listed, n, points, start, ci_prob, random_seed)

    def simulate_bracket(
        self, entrants: Any, n: int = 4000, *, time: Any = None, hosts: Any = None, random_seed: Seed = None
    ) -> Knockout:
        """Play a knockout competition `n` times, each with one posterior draw from the first round to the final.

        A tie is played again until one side wins.

        Parameters
        ----------
        entrants : list or DataFrame
            The items in the order of the draw: the first meets the second, and their winner meets that of the next two.
            None is a bye. A frame is indexed so, and holds each entrant's dyad features, and any context, context
            features or groups, which must be the same in every row.
        n : int
            As for `simulate_fixtures`.
        time : optional
            When it is played, or a list with a time for each round.
        hosts : list, optional
            The items that have the advantage over the others. By default, the ground is neutral.
        random_seed : int or Generator, optional

        Examples
        --------
        >>> import bayesdyad as bd
        >>> fit = bd.Model(bd.Rankings.from_orderings([list("abcd")] * 9 + [list("dcba")]), bd.Items()).fit("map")
        >>> fit.simulate_bracket(["a", "d", "b", "c"], random_seed=0).table["winner"].idxmax()
        'a'
        """
        return knockout(self.posterior, self.set_builder, entrants, n, time, hosts, random_seed)

    def score(self, data: Rankings) -> pd.Series:
        """Measure how well the fit predicts rankings, which may have new contexts and items.

        Returns
        -------
        Series
            ``log_likelihood``, the weighted sum over rankings of the log of the mean over draws, and
            ``mean_log_likelihood``; then the weighted means of the `bayesdyad.metrics` for `predict`'s order.
            Where those log-likelihoods are of margins, ``mean_outcome_log_likelihood`` is that of who won alone.

            The rankings of a new group share its unknown effects, and the log-likelihood is their joint one. The result
            then repeats it as ``mean_joint_log_likelihood``, beside ``mean_pointwise_log_likelihood``, which predicts
            each ranking without the group's others. Compare the latter with another tool's log loss.

        Examples
        --------
        >>> import bayesdyad as bd
        >>> fit = bd.Model(bd.datasets.load_travel_mode(), bd.Items() + bd.Linear()).fit("laplace", random_seed=0)
        >>> float(fit.score(fit.data)["top_1_accuracy"].round(1))
        0.7
        """
        data = self.set_builder.complete(data)
        self.set_builder.flag_unranked_items(data)
        return scoring.score(self.posterior, data, self.data)

    def diagnose(self) -> diagnosis.Diagnosis:
        """Say in words what is wrong with the computation, and what to try. For the model's fit, see `checks`.

        Examples
        --------
        >>> import bayesdyad as bd
        >>> fit = bd.Model(bd.datasets.load_travel_mode(), bd.Items() + bd.Linear()).fit("laplace", random_seed=0)
        >>> fit.diagnose().ok
        True
        """
        return diagnosis.diagnose(self.posterior, self.data)

    def loo(self, by: str | None = None, *, max_refits: int = 10, random_seed: Seed = None) -> Loo:
        """Estimate how well the model predicts what it has not seen, by leave-one-out importance sampling.

        Parameters
        ----------
        by : str, optional
            What is left out: a ``"ranking"`` (the default), a whole ``"context"``, or all of one of the data's groups.
            Of a row with a count, one ranking is left out, and not the row. Required for a model with `Drift`.
        max_refits : int
            Where importance sampling fails, the model is fitted again without that part, up to this many times. More
            parts than that are left out several at once, up to about a tenth of the data in each refit.
        random_seed : int or Generator, optional
            For the refits. Without it, every call gives the same result.

        Examples
        --------
        >>> import bayesdyad as bd
        >>> fit = bd.Model(bd.datasets.load_travel_mode(), bd.Items() + bd.Linear()).fit("laplace", random_seed=0)
        >>> round(fit.loo().elpd, -1)
        -190.0
        """
        require_count("max_refits", max_refits, 0)
        rng = generator(0 if random_seed is None else random_seed)
        by = resolve_loo_unit(by, reads_time=self.posterior.inputs.reads_time)
        refit = methods.build_refit_function(self.posterior, self.data, self._options, rng)
        result = loo.leave_one_out(self.posterior, self.data, by, refit, max_refits)
        if len(grades := self.posterior.family.win_grades) > 1:
            result.pointwise.attrs["grades"] = grades
        return result

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model, its training data and its draws as one netCDF file, whole or not at all. See `load`.

        Examples
        --------
        >>> import bayesdyad as bd
        >>> fit = bd.Model(bd.datasets.load_travel_mode(), bd.Items() + bd.Linear()).fit("laplace", random_seed=0)
        >>> fit.save("travel.nc")
        """
        fits.save(fits.Saved(self.posterior, self.data, self.coverage, self._options), path)

    def partial_fit(self, data: Rankings, *, random_seed: Seed = None) -> Fit:
        """Return the fit after more rankings, for a stream that is too long to keep.

        It takes one stochastic gradient step, scaled by the curvature of all the data so far. The encodings, the
        prior scales and the known ids stay those of the first fit, as does `data`. The first fit must be by ``"map"``
        or ``"laplace"``, of a linear model with normal priors.

        A model with `Drift` is instead fitted again, by any method, to its data and the new rankings together. New
        results revise the past too, and may bring new items.

        Examples
        --------
        >>> import bayesdyad as bd
        >>> data = bd.datasets.simulate(300, 4, random_seed=0).data
        >>> fit = bd.Model(data[:100], bd.Items()).fit("map").partial_fit(data[100:200]).partial_fit(data[200:])
        >>> fit.utility_ranks()["rankings"].tolist()
        [300.0, 300.0, 300.0, 300.0]
        """
        if self.posterior.inputs.reads_time:
            self.set_builder.complete(data)  # Refuses rankings that lack what the model reads.
            joined = Rankings.concat([self.data, data])
            posterior = methods.run_again(self.posterior, joined, self._options, random_seed)
            return Fit(posterior, joined, joined.describe().coverage, self._options)
        data = self.set_builder.complete(data)
        coverage = self.coverage + data.describe().coverage.reindex(self.coverage.index, fill_value=0.0)
        return Fit(streaming.update(self.posterior, data, random_seed), self.data, coverage)

    def without(self, *names: str) -> Fit:
        """Return the same draws with some terms left out of the utility, for predictions. Nothing is fitted again.

        Without a `Varying` term, predictions are for a typical group, whose deviation is zero; for the share of all
        groups, predict for a new one. Under a ``prior=`` that is not centred on zero, nobody need be like that.
        A term with ``signs=`` cannot be left out, as it holds the whole of those slopes.
        Without a `Linear` term for an advantage, they are for neutral ground.

        Parameters
        ----------
        *names : str
            The terms' names as a printed `Model` has them, such as ``"beta"`` or ``"by_prompt"``. A term of one feature
            may go by that, as in ``"advantage"``.

        Examples
        --------
        >>> import bayesdyad as bd
        >>> fit = bd.Model(bd.datasets.load_travel_mode(), bd.Items() + bd.Linear()).fit("laplace", random_seed=0)
        >>> fit.without("beta").utility_ranks().index.get_level_values("context").unique().tolist()
        ['all']
        """
        return fit_of(self.posterior.without(names), self.data, self.coverage)

    def _rows(self) -> dict[str, str]:
        chains, draws = self.posterior.draws.shape
        figures = ", ".join(
            f"{name} {value if isinstance(value, bool) else f'{value:.6g}'}"
            for name, value in self.posterior.draws.figures.items()
        )
        rows = {
            "family": repr(self.posterior.family),
            "data": f"{len(self.data):,} rankings, {len(self.data.items):,} items",
            "method": f"{self.method}, " + ("plug-in" if self.plug_in else f"{chains} × {draws:,} draws"),
            "diagnostics": figures,
        }
        rows |= {"without": ", ".join(self.posterior.draws.omitted)} if self.posterior.draws.omitted else {}
        rows |= {"notes": " ".join(self.posterior.draws.notes)} if self.posterior.draws.notes else {}
        return rows | ({"problems": " ".join(self.posterior.draws.problems)} if self.posterior.draws.problems else {})

    def __repr__(self) -> str:
        lines = (f"  {name}: {text}" for name, text in self._rows().items())
        return "\n".join([f"Fit: {self.posterior.title}", *lines])

    def _repr_html_(self) -> str:
        return html_table(f"Fit: {self.posterior.title}", self._rows(), summaries.format_brief_summary(self.posterior))


@singledispatch
def fit_of(posterior: Posterior, data: Rankings, coverage: pd.Series, options: Mapping[str, Any] | None = None) -> Fit:
    """Return a posterior in the class of `Fit` that is registered for its kind."""
    return Fit(posterior, data, coverage, options)
