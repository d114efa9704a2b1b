"""From the flags of ``fit`` to a utility and a family."""

from argparse import Namespace
from typing import Any

import numpy as np

from bayesdyad import lovasz, terms
from bayesdyad.arena.leaderboards import build_group_terms
from bayesdyad.cli import random_effects
from bayesdyad.data import Rankings
from bayesdyad.data.source import as_names
from bayesdyad.errors import ModelError, holding_warnings, show, warn
from bayesdyad.families import (
    BestWorstFamily,
    Family,
    GradedPairsFamily,
    JudgeBias,
    LovaszMallowsFamily,
    PlackettLuceFamily,
)
from bayesdyad.io.reading import read
from bayesdyad.market.part_worths import real_items
from bayesdyad.reporting.vocabulary import is_prompt_name
from bayesdyad.terms.base import Sum, Term
from bayesdyad.terms.formula import as_utility, list_formula_groups

_ARENA_SIDES = ("model_a", "model_b")
# The options that each family takes.
_FAMILIES = {
    "plackett-luce": ("scale_by", "ties_by", "damping"),
    "graded": ("scale_by",),
    "lovasz-mallows": ("scale_by",),
    "best-worst": ("scale_by",),
}


def with_groups(options: dict[str, Any], arguments: Namespace) -> dict[str, Any]:
    """Return the options for reading, with the groups that other flags name."""
    named = [arguments.scale_by, arguments.ties_by, arguments.judge, *list_formula_groups(arguments.formula or "")]
    features = [name for side in ("context", "item", "dyad") for name in as_names(options.get(f"{side}_features"))]
    if arguments.by in features:  # Segments that are coded as numbers are not a trend.
        options = options | {"categories": list(dict.fromkeys([*as_names(options.get("categories")), arguments.by]))}
    else:
        named.append(arguments.by)
    groups = [name for name in named if name not in (None, "item", "context", *features)]
    if not groups:
        return options
    return options | {"groups": list(dict.fromkeys([*as_names(options.get("groups")), *groups]))}


def read_data(options: dict[str, Any], arguments: Namespace) -> Rankings:
    """For the default model of an arena log, read its prompts, raters, positions and style features too."""
    with holding_warnings() as held:
        data = read(arguments.file, **options)
    left_column = str(data.columns.get("left")).casefold()
    if left_column in (*_ARENA_SIDES, "left") and arguments.terms is None and arguments.formula is None:
        with holding_warnings() as held_with_controls:
            controlled = read(arguments.file, **options, controls=True)
        if left_column in _ARENA_SIDES or any(map(is_prompt_name, controlled.groups)):
            data, held = controlled, held_with_controls
    for warning in held:
        warn(str(warning), type(warning))
    return data


def _default_terms(data: Rankings) -> list[str]:
    has_context, has_item, has_dyad = (
        len(table.columns) > 0 for table in (data.context_features, data.item_features, data.dyad_features)
    )
    # An item that is only ever ranked once, as a document for one query is, has no worth apart from its features.
    items_recur = len(data.links) > 2 * len(data.items)
    wanted = {
        "items": not has_item and (items_recur or not has_dyad),
        "linear": has_item or has_dyad,
        "bilinear": has_context,
    }
    return [name for name, needed in wanted.items() if needed]


def _term(name: str) -> Term:
    return getattr(terms, name.capitalize())()


def _terms(data: Rankings, arguments: Namespace) -> list[Term]:
    if arguments.person is None:
        chosen = [_term(name) for name in dict.fromkeys(arguments.terms or _default_terms(data))]
        if arguments.terms is None and "items" in _default_terms(data) and (np.diff(data.offsets) == 2).all():
            # Bilinear has effects for repeated contexts already.
            has_bilinear = any(isinstance(term, terms.Bilinear) for term in chosen)
            chosen += build_group_terms(data, [arguments.judge, *["context"] * has_bilinear])
        return chosen
    # A person's traits belong to Varying.
    traits = random_effects.traits(arguments)
    others = [name for name in data.context_features.columns if name not in traits]
    # The numbered items of a conjoint task are only places on the screen.
    are_places = len(data.dyad_features.columns) > 0 and all(str(item).isdigit() for item in real_items(data))
    usual = _default_terms(data)
    wanted = {"items": "items" in usual and not are_places, "linear": "linear" in usual}
    names = dict.fromkeys(arguments.terms or [name for name, needed in wanted.items() if needed])
    chosen = [_term(name) for name in names if name != "bilinear"]
    if "bilinear" in names:
        chosen.append(terms.Bilinear(others or None))
    return [*chosen, random_effects.varying(data, arguments, has_worths="items" in names)]


def utility(data: Rankings, arguments: Namespace) -> Sum:
    """A formula takes the place of the default terms, and the other flags add to it."""
    if arguments.formula is None:
        chosen = _terms(data, arguments)
    elif arguments.person is not None:
        raise ModelError(f"With --formula, say what varies in the formula, as in (price | {arguments.person}).")
    else:
        chosen = [*as_utility(arguments.formula, data).terms, *map(_term, dict.fromkeys(arguments.terms or ()))]
    if arguments.members is not None and arguments.formula is None and arguments.terms is None:
        chosen = [term for term in chosen if not isinstance(term, terms.Items)]
    if arguments.drift is not None:
        chosen += [terms.Drift(of=name) for name in arguments.drift] or [terms.Drift()]
    chosen += [terms.Category(name) for name in arguments.category or ()]
    chosen += [] if arguments.members is None else [terms.Members("item", separator=arguments.members)]
    chosen += [terms.Offset(name) for name in arguments.offset or ()]
    if (arguments.judge is None) != (arguments.reference is None):
        raise ModelError("Pass --judge, the column that names the judges, together with --reference, the trusted one.")
    if arguments.judge is not None:
        by_text = {str(label): label for label in data.groups[arguments.judge].unique()}
        chosen.append(JudgeBias(arguments.judge, by_text.get(arguments.reference, arguments.reference)))
    return Sum(tuple(chosen))


def family(arguments: Namespace) -> Family | None:
    if arguments.best_worst is not None and arguments.family is not None:
        raise ModelError("--best-worst is a family already, so leave out --family.")
    name = "best-worst" if arguments.best_worst else arguments.family or "plackett-luce"
    options = {own: value for own in _FAMILIES["plackett-luce"] if (value := getattr(arguments, own)) is not None}
    for option in options.keys() - set(_FAMILIES[name]):
        raise ModelError(f"The family {show(name)} takes no --{option.replace('_', '-')}.")
    if name == "best-worst":
        return BestWorstFamily(arguments.best_worst, **options)
    if name == "graded":
        return GradedPairsFamily(**options)
    if name == "lovasz-mallows":
        return LovaszMallowsFamily(lovasz.DCG(), **options)
    return PlackettLuceFamily(**options) if options or arguments.family else None
