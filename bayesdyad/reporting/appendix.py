"""The description of the data and of the method."""

import re

import numpy as np

from bayesdyad.api import MixtureFit
from bayesdyad.data.counts import counts_of, has_counts
from bayesdyad.data.outside_option import is_outside
from bayesdyad.families import Family, PlackettLuceFamily
from bayesdyad.kernels import layout
from bayesdyad.market.respondents import trait
from bayesdyad.reporting.document import PROBABILITY, Column, Section, Table, capitalize, format_label, join_words
from bayesdyad.reporting.markets import compute_observed_shares
from bayesdyad.reporting.standings import list_group_terms
from bayesdyad.reporting.study import SURVEY_TYPES, Study
from bayesdyad.reporting.vocabulary import is_person_name

_METHODS = {
    "nuts": "Bayesian, by Markov chain Monte Carlo",
    "hmc": "Bayesian, by Markov chain Monte Carlo",
    "mcmc": "Bayesian, by Markov chain Monte Carlo",
    "mclmc": "Bayesian, by Langevin Monte Carlo",
    "laplace": "Bayesian, by the Laplace approximation",
    "approximate": "Bayesian, by an approximation",
    "map": "Penalised maximum likelihood",
    "mle": "Maximum likelihood",
    "prior": "None: simulated from the model's assumptions",
}
_FAMILIES = {
    "BestWorstFamily": "Best-worst logit",
    "GradedPairsFamily": "Ordered model of winning margins",
    "LovaszMallowsFamily": "Lovász-Mallows",
    "NestedLogitFamily": "Nested logit",
    "ThurstoneFamily": "Thurstone (probit)",
}
# Applied in order to the parts of a reader's note that are outside quotes.
_NOTE_REPLACEMENTS = {
    r"\bdyad features\b": "attributes",
    r"\bcontext features\b": "background variables",
    r"\b([a-z_]+)=": r"the setting “\1” ",
    r"  +": " ",
}
# A sentence or a clause that advises the analyst of an option.
_HINT = re.compile(r"(; see |(?<=\.) (To|Pass|If) )[^.]*\b[a-z_]+=.*")
_SELF_EVIDENT_ROLE = re.compile(r"\b(\w+) from '\1'")
_QUOTED = re.compile(r"('[^']*')")


def _format_range(low: object, high: object) -> str:
    return " to ".join(dict.fromkeys(map(format_label, (low, high))))


def describe_sample(study: Study) -> str:
    """Return the size of the study in its own terms."""
    data, words = study.fit.data, study.words
    rankings = words.ranking.format_count(counts_of(data).sum())
    item_count = len(np.unique(data.item_codes[~is_outside(data)]))
    items = words.item.format_count(item_count)
    sizes = _format_range(study.set_sizes.min(), study.set_sizes.max())
    if study.type in SURVEY_TYPES:
        subject = {
            "conjoint": f"{rankings}, each with {sizes} {words.item.plural}"
            + " and “none of these”" * ("none" in data.columns),
            "maxdiff": f"{rankings} about {items}",
            "choice": f"{rankings} among {items}",
        }[study.type]
        label_counts = data.groups.nunique().sort_values(ascending=False)
        if people := [name for name in label_counts.index if is_person_name(name)]:
            respondents = words.get_group_noun(people[0]).format_count(label_counts[people[0]])
            return f"{respondents} {'made' if study.type == 'choice' else 'completed'} {subject}."
        counts = [words.get_group_noun(name).format_count(count) for name, count in label_counts.items()]
        return subject + f", covering {join_words(counts)}" * bool(counts) + "."
    text = f"{rankings} {'between' if study.has_pairs else 'of'} {items}"
    if study.type == "selection" and not study.has_distinct_items:
        text = f"{rankings}, each of {sizes} {words.item.plural}"
    counts = [words.get_group_noun(name).format_count(labels.nunique()) for name, labels in data.groups.items()]
    if study.type == "selection" or ("context" in data.columns and words.context not in ("case", words.ranking)):
        counts.insert(0, words.context.format_count(len(np.unique(data.context_codes))))
    else:
        counts += [
            words.get_group_noun(name).format_count(trait(data, name).nunique())
            for name in study.categories
            if name not in data.groups
        ]
    text += f", covering {join_words(counts)}" * bool(counts)
    if data.times is not None:
        text += f", from {_format_range(data.times.min(), data.times.max())}"
    return f"{text}."


def _describe_family(study: Study) -> str:
    family = study.fit.posterior.family
    # Rater effects wrap the family that ranks.
    while isinstance(inner := getattr(family, "base", None), Family):
        family = inner

    name = next((_FAMILIES[base.__name__] for base in type(family).__mro__ if base.__name__ in _FAMILIES), None)
    if name is not None:
        return name
    is_survey = study.type in SURVEY_TYPES
    if not isinstance(family, PlackettLuceFamily):
        return "Probabilistic ranking model"
    if study.has_pairs and not is_survey:
        return "Bradley-Terry" + ", with ties" * bool(family.possible_ties)
    if study.has_single_choices:
        return "Mixed (hierarchical) logit" if study.fit.posterior.populations() else "Multinomial logit"
    return "Rank-ordered logit (Plackett-Luce)"


def build_method_section(study: Study) -> Section:
    fit, words = study.fit, study.words
    inputs = fit.posterior.inputs
    features = [name for names in inputs.features.values() for name in names if name not in ("none", "anchor")]
    traits = [name for name in inputs.traits if name not in fit.data.groups]
    varying: list[str] = [words.get_group_noun(group) for group in list_group_terms(fit).values()]
    varying += ["class"] * isinstance(fit, MixtureFit) + ["time"] * inputs.reads_time
    facts = {
        "Model": _describe_family(study),
        "Explanatory variables": join_words(words.get_labels([*features, *traits]), 20),
        "Results vary by": join_words(dict.fromkeys(varying)),
        "Estimation": _METHODS[fit.method],
    }
    return Section("Method", table=_build_fact_table("method", facts))


def _build_fact_table(name: str, facts: dict[str, str]) -> Table:
    facts = {label: text for label, text in facts.items() if text}
    return Table(name, [Column("Aspect", facts), Column("Description", facts.values())])


def _rewrite_note(note: str, hidden_ids: set[str]) -> str:
    """Remove the package's terms and option hints from a reader's note, and any quoted id."""
    parts = _QUOTED.split(_SELF_EVIDENT_ROLE.sub(r"'\1'", _HINT.sub("", note)))
    for index, part in enumerate(parts):
        if index % 2:
            parts[index] = "“…”" if part[1:-1] in hidden_ids else f"“{part[1:-1]}”"
            continue
        for pattern, replacement in _NOTE_REPLACEMENTS.items():
            parts[index] = re.sub(pattern, replacement, parts[index])
    return capitalize("".join(parts).removesuffix(".")) + "."


def build_data_section(study: Study) -> Section:
    data, words = study.fit.data, study.words
    facts = {"Sample": describe_sample(study).removesuffix(".")}
    if study.type != "conjoint" and study.has_distinct_items:
        ranked_items = data.items[np.unique(data.item_codes)]
        facts[capitalize(words.item.plural)] = join_words(study.get_item_labels(ranked_items), 15)
    has_tie = np.bincount(layout.owners(data.offsets), data.links == layout.TIED) > 0
    if has_tie.any():
        facts["Ties"] = (
            f"In {PROBABILITY.format(np.average(has_tie, weights=data.weights))} of the {words.ranking.plural}"
        )
    if "none" in data.columns:
        share = compute_observed_shares(study)["first"].get(data.columns["none"], 0.0)
        facts["None of these"] = f"Chosen in {PROBABILITY.format(share)} of the {words.ranking.plural}"
    if not has_counts(data):
        facts["Weights"] = f"The {words.ranking.plural} are weighted"
    hidden_ids: set[str] = set()
    if data.notes and not study.show_ids:
        id_columns = [data.ids, data.contexts, *(labels.unique() for _, labels in data.groups.items())]
        hidden_ids = {str(label) for labels in id_columns for label in labels}.difference(map(str, data.items))
    points = [_rewrite_note(note, hidden_ids) for note in data.notes]
    return Section("How the data was read", table=_build_fact_table("data", facts), points=points)
