"""The flags of ``fit`` that let people differ."""

from argparse import Namespace
from pathlib import Path
from typing import Any

from bayesdyad.data import Rankings
from bayesdyad.data.source import as_names
from bayesdyad.errors import ModelError, show
from bayesdyad.terms import Varying

_SIGNS = {"-1": -1, "-": -1, "negative": -1, "1": 1, "+1": 1, "+": 1, "positive": 1}
_NEED_A_PERSON = ("varying", "correlated", "factors", "signs", "covariates", "survey_weights")
# What --varying calls the items' own worths.
_WORTHS = "items"


def _names(words: list[str] | None) -> list[str]:
    return [name for word in words or () for name in word.split(",")]


def traits(arguments: Namespace) -> list[str]:
    """Return the columns that describe a person."""
    return _names(arguments.covariates) + as_names(arguments.survey_weights)


def with_person(options: dict[str, Any], arguments: Namespace) -> dict[str, Any]:
    """Return the options for reading, with the person and their traits among them."""
    if arguments.person is None:
        for name in _NEED_A_PERSON:
            if getattr(arguments, name) is not None:
                raise ModelError(f"--{name.replace('_', '-')} needs --person, the column that names the respondent.")
        return options
    options = options | {"groups": list(dict.fromkeys([*as_names(options.get("groups")), arguments.person]))}
    given = options.get("context_features")
    # One name may be another file or a worksheet, which then holds the traits.
    is_table = isinstance(given, str) and (Path(given).exists() or arguments.file.lower().endswith(".xlsx"))
    if traits(arguments) and not is_table:
        options["context_features"] = list(dict.fromkeys([*as_names(given), *traits(arguments)]))
    return options


def _signs(words: list[str] | None) -> dict[str, int] | None:
    signs = {}
    for word in _names(words):
        name, _, sign = word.rpartition("=")
        if not name or sign not in _SIGNS:
            raise ModelError(f"--signs takes a feature and its sign, as in price=-1, not {show(word)}.")
        signs[name] = _SIGNS[sign]
    return signs or None


def varying(data: Rankings, arguments: Namespace, *, has_worths: bool) -> Varying:
    """By default every slope varies, and so do the worths if the model has any."""
    known = [*data.item_features.columns, *data.dyad_features.columns]
    features = _names(arguments.varying)
    if not features:
        features = known + [_WORTHS] * has_worths
    slopes = [name for name in features if name != _WORTHS or name in known]
    return Varying(
        arguments.person,
        slopes,
        ids=len(slopes) < len(features),
        correlated=bool(arguments.correlated),
        rank=arguments.factors,
        signs=_signs(arguments.signs),
        covariates=_names(arguments.covariates) or None,
        weights=arguments.survey_weights,
    )
