"""Average predictions, comparisons and slopes, as tables."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from numbers import Real
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from bayesdyad._guard import guarded
from bayesdyad._typing import Array
from bayesdyad.api import Fit
from bayesdyad.data import Rankings
from bayesdyad.data.features import is_categorical
from bayesdyad.data.outside_option import get_outside_option
from bayesdyad.data.source import as_names
from bayesdyad.errors import DataError, ModelError, closest, listing, require_choice, require_count, show
from bayesdyad.interpret.counterfactual import Options
from bayesdyad.interpret.weights import compute_population_weights
from bayesdyad.posterior.extrapolation import warn_of_extrapolation
from bayesdyad.posterior.group_effects import assign_reference_judge
from bayesdyad.posterior.summaries import Summariser
from bayesdyad.posterior.term_posterior import TermPosterior
from bayesdyad.priors.blocks import CONTEXT, ITEM
from bayesdyad.terms.base import SIDES, features_of
from bayesdyad.terms.derived import Source, get_factors, get_formula_levels, get_source_column
from bayesdyad.terms.encoding import row_weights
from bayesdyad.terms.expressions import Expression

_DEFAULT_DRAWS = 400
_GRID_SIZE = 9
# Of a feature's range, for a derivative.
_RELATIVE_STEP = 1e-4
_COLUMNS = ("term", "contrast", "value", "estimate", "sd", "lower", "upper")


class _Contrast(NamedTuple):
    # The names of the high and the low value, or one name for a step.
    names: tuple[str, ...]
    # One value for all the options, or one for each.
    low: Any
    high: Any
    # What the difference is divided by.
    unit: Any = 1.0


def levels_of(fit: Fit, source: Source) -> list[Any]:
    """Return those of a category, an indicator, or a number that a formula made a category. Other numbers have none."""
    values = features_of(fit.data, source[0])[source[1]]
    if is_categorical(values):
        return values.cat.categories.tolist()
    return get_formula_levels(fit.posterior, source) or ([0, 1] if set(values.unique()) == {0, 1} else [])


class _Feature:
    """One of the model's features, over the options."""

    def __init__(self, fit: Fit, data: Rankings, name: str, source: Source, options: Options) -> None:
        self.name = name
        self.source = source
        self.options = options
        self._fit = fit
        self.observed = get_source_column(data, source).iloc[options.entries]
        if not is_categorical(self.observed) and self.observed.hasnans:
            raise DataError(f"{show(name)} has missing values, which cannot be varied. Pass complete rows as newdata=.")
        self.levels = levels_of(fit, source)
        weights = row_weights(data, "dyad")[options.entries]
        self._weights = weights / weights.sum()

    def quantiles(self, *levels: float) -> Array:
        return np.quantile(self.observed, levels, weights=self._weights, method="inverted_cdf")

    def checked(self, values: Any) -> list[Any]:
        values = as_names(values)
        if is_categorical(self.observed):
            if unknown := [value for value in values if value not in self.levels]:
                raise DataError(f"{show(self.name)} has the levels {listing(self.levels)}, and not {listing(unknown)}.")
        elif not values or not all(isinstance(value, Real) and np.isfinite(float(value)) for value in values):
            raise DataError(f"{show(self.name)} is a number, so it cannot be set to {show(values)}.")
        else:
            side, name = self.source
            inputs = self._fit.posterior.inputs
            warn_of_extrapolation(inputs, self._fit.data, {side: pd.DataFrame({name: values}, dtype=float)})
        return values

    def contrasts(self, asked: Any) -> list[_Contrast]:
        if pd.api.types.is_list_like(asked):
            values = self.checked(asked)
            if len(values) != 2:
                raise ModelError(f"Compare two values of {show(self.name)}, low then high, and not {show(asked)}.")
            return [self._make_contrast(*values)]
        if is_categorical(self.observed) or (self.levels and asked is None):
            require_choice(f"variables[{self.name!r}]", asked, (None, "reference"))
            return [self._make_contrast(self.levels[0], level) for level in self.levels[1:]]
        if asked is None or isinstance(asked, Real):
            [step] = self.checked(1 if asked is None else asked)
            return [_Contrast((f"{step:+g}",), self.observed.to_numpy(), self.observed.to_numpy() + step)]
        require_choice(f"variables[{self.name!r}]", asked, ("sd", "2sd", "iqr", "minmax"))
        if asked in ("iqr", "minmax"):
            return [self._make_contrast(*self.quantiles(*(0.25, 0.75) if asked == "iqr" else (0, 1)))]
        mean = self._weights @ self.observed
        half_width = np.sqrt(self._weights @ (self.observed - mean) ** 2) * (0.5 if asked == "sd" else 1)
        return [self._make_contrast(mean - half_width, mean + half_width)]

    def _make_contrast(self, low: Any, high: Any) -> _Contrast:
        return _Contrast(
            tuple(str(end) if is_categorical(self.observed) else f"{end:.4g}" for end in (high, low)), low, high
        )

    def slopes(self) -> list[_Contrast]:
        if self.levels:
            return self.contrasts(None)
        has_forests = (
            isinstance(posterior := self._fit.posterior, TermPosterior) and posterior.specification.has_forests
        )
        if has_forests or any(
            Expression(value.text).has_steps for value in get_factors(self._fit.posterior, self.source)
        ):
            raise ModelError(
                f"The model moves in steps with {show(self.name)}, so it has no slope. Use avg_comparisons."
            )
        value = self.observed.to_numpy()
        step = _RELATIVE_STEP * (np.ptp(value) or 1.0)
        # At the lowest value a step down could leave a transform's domain, or a spline's.
        low = np.where(value - step < value.min(), value, value - step)
        high = np.where((value + step > value.max()) & (low < value), value, value + step)
        return [_Contrast(("dY/dX",), low, high, high - low)]


class _Request:
    def __init__(self, fit: Fit, by: Any, k: int, newdata: Any, draws: int | None, ci_prob: float | None) -> None:
        if not isinstance(fit, Fit):
            raise ModelError(f"This takes a Fit, as Model.fit returns, and not {show(type(fit).__name__)}.")
        require_count("k", k)
        if newdata is None and not len(fit.data):
            raise DataError("This fit does not keep its training rankings. Pass newdata= the sets to average over.")
        self._fit = fit
        if newdata is None:
            fit.set_builder.require_all_rankings(", or pass the sets to average over as newdata=")
        data = fit.data if newdata is None else fit.set_builder.build(None, None, newdata).sets
        if newdata is None and by is None:
            data = assign_reference_judge(fit.posterior, data)
        # The built sets keep only the features that the utility reads, which the survey weights are not among.
        weights = compute_population_weights(fit.posterior, newdata if isinstance(newdata, Rankings) else data)
        self._data = replace(data, weights=weights)
        self._summariser = Summariser.of(fit.posterior, draws, ci_prob)
        self._by = list(dict.fromkeys(map(str, as_names(by))))
        self._k = k
        if taken := set(self._by) & set(_COLUMNS):
            raise ModelError(f"The result has a column {listing(taken)} of its own. Rename that in the data.")

    def options(self, side: str | None) -> Options:
        """Over all the items a change in the whole set has no effect, so then the result is by item."""
        data = self._data
        is_shared = side is None or (side == CONTEXT and not data.context_varies)
        item_level_names = {ITEM, data.columns["item"], *data.item_features, *data.dyad_features}
        by = [*self._by, ITEM] if is_shared and not item_level_names & set(self._by) else self._by
        return Options(self._summariser, data, side, by, self._k)

    def features(self, variables: Any) -> Iterator[tuple[_Feature, Any]]:
        """Yield each with what was asked of it."""
        known = model_features(self._fit)
        named = list(variables) if isinstance(variables, Mapping) else as_names(variables)
        if traits := [name for name in named if name in self._fit.posterior.inputs.traits and name not in known]:
            raise ModelError(
                f"{listing(traits)} describes the respondents, whose own slopes stay if it changes. Pass it as by=, or "
                'see the "shift" in bayesdyad.survey.population.'
            )
        if not known:
            raise ModelError("The model reads no features. For the items' own chances, see top_k_probabilities.")
        if not isinstance(variables, Mapping):
            variables = dict.fromkeys(known if variables is None else as_names(variables))
        for name, asked in variables.items():
            if name not in known:
                raise ModelError(f"The model reads {listing(known)}, and not {show(name)}.{closest(name, known)}")
            yield _Feature(self._fit, self._data, name, known[name], self.options(known[name][0])), asked

    def table(self, parts: list[pd.DataFrame], quantity: str) -> pd.DataFrame:
        if not parts:
            raise ModelError("variables= names no feature.")
        table = pd.concat(parts, ignore_index=True)
        table = table[[*table.columns.difference(_COLUMNS[3:], sort=False), *_COLUMNS[3:]]]
        table.attrs = {**self._fit.posterior.provenance, "ci_prob": self._summariser.ci_prob, "quantity": quantity}
        return table


def model_features(fit: Fit) -> dict[str, Source]:
    """Return the features that the model reads, by the name that a formula has for them."""
    outside = get_outside_option(fit.data.columns)
    read = fit.posterior.inputs.features
    sources = [(side, name) for side in SIDES[::-1] for name in read[side] if outside is None or name != outside.role]
    names = [name for _, name in sources]
    return {name if names.count(name) == 1 else f"{side}_{name}": (side, name) for side, name in sources}


def _summarise_draws(options: Options, draws: Array, influence: Array, **labels: Any) -> pd.DataFrame:
    """Summarise (draw, cell) values. Where the options were sampled, their `influence` widens the intervals."""
    summary = options.summariser.frame(draws, options.labels.index, "")
    estimate = summary["mean"].to_numpy()
    sd = summary["sd"].to_numpy()
    total_sd = np.hypot(sd, options.sampling_errors(influence))
    factor = np.divide(total_sd, sd, out=np.ones(len(sd)), where=sd > 0)
    ends = {end: estimate + factor * (summary[end].to_numpy() - estimate) for end in ("lower", "upper")}
    table = pd.concat([pd.DataFrame(labels, options.labels.index), options.labels.astype(object)], axis=1)
    return table.assign(estimate=estimate, sd=total_sd, **ends)


def _evaluate_contrast(feature: _Feature, contrast: _Contrast, comparison: str) -> pd.DataFrame:
    options = feature.options
    low, high = (options.chances(feature.source, values, contrast.unit) for values in (contrast.low, contrast.high))
    if comparison == "difference":
        draws = high.by_cell - low.by_cell
        return _summarise_draws(
            options, draws, high.by_option - low.by_option, term=feature.name, contrast=" - ".join(contrast.names)
        )
    ratios = high.by_cell / low.by_cell
    excess = high.by_option - ratios.mean(axis=0)[options.cells] * low.by_option
    influence = excess / low.by_cell.mean(axis=0)[options.cells]
    return _summarise_draws(options, ratios, influence, term=feature.name, contrast=" / ".join(contrast.names))


@guarded
def avg_comparisons(
    fit: Fit,
    variables: Any = None,
    by: Any = None,
    *,
    k: int = 1,
    comparison: Literal["difference", "ratio"] = "difference",
    newdata: Any = None,
    draws: int | None = _DEFAULT_DRAWS,
    ci_prob: float | None = None,
) -> pd.DataFrame:
    """Return how an option's chance of winning, being chosen or making the top `k` changes with a feature.

    An item or dyad feature is changed for one option at a time, while its rivals stay as they were. A context feature
    changes for the whole set, so its effects come by item. Both are averaged over the options in the data. In pairs
    that can tie, a tie is not a win. On large data the options are sampled, and the intervals allow for that.

    Parameters
    ----------
    fit : Fit
    variables : str, list or dict, optional
        The features; by default all. A number rises by 1, and each level is compared with the first. A dict gives
        each feature another step, two values ``[low, high]``, or one of ``"sd"``, ``"2sd"``, ``"iqr"``, ``"minmax"``.
    by : str or list of str, optional
        ``"item"``, groups or features, within whose values to average.
    k : int
    comparison : {"difference", "ratio"}
        Of the two average probabilities.
    newdata : Rankings or DataFrame, optional
        Other sets to average over, as for ``dyads=`` in `Fit`.
    draws : int, optional
        How many posterior draws to use.
    ci_prob : float, optional
        As for `Fit.summary`.

    Returns
    -------
    DataFrame
        ``term``, ``contrast``, the columns of `by`, ``estimate``, ``sd``, ``lower`` and ``upper``.
        `bayesdyad.plots.effects` draws it.

    Examples
    --------
    >>> import bayesdyad as bd
    >>> fit = bd.Model(bd.datasets.load_travel_mode(), "cost + wait").fit("laplace", random_seed=0)
    >>> bd.interpret.avg_comparisons(fit, {"cost": 10})[["term", "contrast", "estimate"]].round(2)
       term contrast  estimate
    0  cost      +10     -0.02
    """
    require_choice("comparison", comparison, ("difference", "ratio"))
    request = _Request(fit, by, k, newdata, draws, ci_prob)
    parts = []
    quantity = ""
    ends = {}
    for feature, asked in request.features(variables):
        for contrast in feature.contrasts(asked):
            parts.append(_evaluate_contrast(feature, contrast, comparison))
            ends[parts[-1]["contrast"].iloc[0]] = contrast.names[::-1]
        quantity = feature.options.quantity.lower()
    table = request.table(parts, f"{'Change in' if comparison == 'difference' else 'Ratio of'} the {quantity}")
    table.attrs["contrast_ends"] = ends
    return table


@guarded
def avg_slopes(
    fit: Fit,
    variables: Any = None,
    by: Any = None,
    *,
    k: int = 1,
    newdata: Any = None,
    draws: int | None = _DEFAULT_DRAWS,
    ci_prob: float | None = None,
) -> pd.DataFrame:
    """Return the average marginal effects: the derivative of an option's chance in each feature.

    The arguments and the result are those of `avg_comparisons`, which is what a category or an indicator gets.

    Examples
    --------
    >>> import bayesdyad as bd
    >>> fit = bd.Model(bd.datasets.load_travel_mode(), "cost + wait").fit("laplace", random_seed=0)
    >>> bd.interpret.avg_slopes(fit, "wait", by="item")["item"].tolist()
    ['air', 'bus', 'car', 'train']
    """
    if isinstance(variables, Mapping):
        raise ModelError("A slope needs only the features' names. For a step of some size, use avg_comparisons.")
    request = _Request(fit, by, k, newdata, draws, ci_prob)
    parts = []
    quantity = ""
    for feature, _ in request.features(variables):
        parts += [_evaluate_contrast(feature, contrast, "difference") for contrast in feature.slopes()]
        quantity = feature.options.quantity.lower()
    return request.table(parts, f"Change in the {quantity}")


@guarded
def avg_predictions(
    fit: Fit,
    variables: Any = None,
    by: Any = None,
    *,
    k: int = 1,
    newdata: Any = None,
    draws: int | None = _DEFAULT_DRAWS,
    ci_prob: float | None = None,
) -> pd.DataFrame:
    """Return an option's average chance, with a feature set to each of some values.

    Parameters
    ----------
    fit, by, k, newdata, draws, ci_prob
        As for `avg_comparisons`.
    variables : str, list or dict, optional
        The features to set, one at a time: to each level, to nine values over their range, or to those in a dict. By
        default nothing is changed, and the result is by item.

    Returns
    -------
    DataFrame
        As for `avg_comparisons`, with ``value`` in place of ``contrast``.

    Examples
    --------
    >>> import bayesdyad as bd
    >>> fit = bd.Model(bd.datasets.load_travel_mode(), "cost + wait").fit("laplace", random_seed=0)
    >>> bd.interpret.avg_predictions(fit, {"cost": [50, 100, 150]})["estimate"].is_monotonic_decreasing
    True
    """
    request = _Request(fit, by, k, newdata, draws, ci_prob)
    if variables is None:
        options = request.options(None)
        return request.table([_summarise_draws(options, *options.chances())], options.quantity)
    parts = []
    quantity = ""
    for feature, asked in request.features(variables):
        values = feature.levels or np.linspace(feature.observed.min(), feature.observed.max(), _GRID_SIZE).tolist()
        for value in values if asked is None else feature.checked(asked):
            probabilities = feature.options.chances(feature.source, value)
            parts.append(_summarise_draws(feature.options, *probabilities, term=feature.name, value=value))
        quantity = feature.options.quantity
    return request.table(parts, quantity)
