"""The nouns of a study, inferred from its column names, and display labels for its features and items."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from bayesdyad.data import Rankings
from bayesdyad.data.pairs import ADVANTAGE
from bayesdyad.reporting.document import format_label

# Words in column names that are usable as nouns. Any other name, such as "alt" or "chid", may be an abbreviation.
_ITEM_NOUNS = (
    *("algorithm", "athlete", "brand", "candidate", "club", "driver", "fighter", "film", "horse", "issue", "message"),
    *("mode", "model", "movie", "party", "player", "product", "route", "solver", "statement", "team", "variety"),
)
_RANKING_NOUNS = ("ballot", "game", "heat", "match", "race", "trial", "vote")
_CONTEXT_NOUNS = ("customer", "dataset", "instance", "patient", "problem", "prompt", "query", "question", "user")
_PERSON_NOUNS = (
    *("annotator", "customer", "household", "judge", "participant", "rater", "respondent", "traveler", "traveller"),
    *("user", "voter", "worker"),
)
_RESPONDENT_WORDS = (
    *("caseid", "email", "individual", "person", "pid", "resp", "respid", "response", "subject", "uid", "uuid", "who"),
)
_SPORT_NOUNS = ("athlete", "club", "fighter", "player", "team")
_SPORT_WORDS = ("home", "away", "surface", "tournament", "season")
# Groups with these names describe a setting and not a person, so their labels may be shown.
_CATEGORY_NOUNS = (
    *("category", "competition", "country", "discipline", "division", "domain", "format", "genre", "language"),
    *("league", "map", "prompt", "region", "season", "segment", "surface", "task", "topic", "tournament", "track"),
)
_IRREGULAR_PLURALS = {"person": "people"}


def _split_words(name: Any) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+", str(name))]


def _find_noun(names: list[Any], nouns: tuple[str, ...]) -> str | None:
    return next((word for name in names for word in _split_words(name) if word in nouns), None)


def _is_respondent_id(name: Any) -> bool:
    """Whether a name denotes a person without being a usable noun, as "ID" and "sys_RespNum" do."""
    return _split_words(name) == ["id"] or _find_noun([name], _RESPONDENT_WORDS) is not None


def is_person_name(name: Any) -> bool:
    return _find_noun([name], _PERSON_NOUNS) is not None or _is_respondent_id(name)


def is_prompt_name(name: Any) -> bool:
    return _find_noun([name], ("instruction", "prompt", "question")) is not None


def is_category_name(name: Any) -> bool:
    """Whether a group's name is known to denote a setting. Any other group may identify people."""
    return _find_noun([name], _CATEGORY_NOUNS) is not None and not is_person_name(name)


class Noun(str):
    """A singular noun."""

    __slots__ = ()

    @property
    def plural(self) -> str:
        if self in _IRREGULAR_PLURALS:
            return _IRREGULAR_PLURALS[self]
        if re.search(r"[^aeiou]y$", self):
            return f"{self[:-1]}ies"
        return f"{self}es" if re.search(r"(s|x|ch|sh)$", self) else f"{self}s"

    def format_count(self, count: float) -> str:
        return f"{count:,.0f} {self if round(count) == 1 else self.plural}"


class Nouns(NamedTuple):
    item: str
    ranking: str
    context: str
    person: str


def infer_nouns(data: Rankings, study_type: str, *, has_pairs: bool, has_single_choices: bool) -> Nouns:
    columns = data.columns
    groups = list(data.groups.columns)
    item = _find_noun([columns["item"], columns.get("left")], _ITEM_NOUNS)
    context = _find_noun([columns.get("context"), columns["ranking"]], _CONTEXT_NOUNS)
    context = context or _find_noun([columns.get("context")], _CATEGORY_NOUNS)
    settings = [*groups, *data.context_features, columns.get("context")]
    person = _find_noun([*groups, columns["ranking"]], _PERSON_NOUNS)
    if study_type in ("conjoint", "maxdiff"):
        default = Nouns("option" if study_type == "conjoint" else "item", "task", "task", "respondent")
    elif study_type == "choice":
        default = Nouns("alternative", "choice" if has_single_choices else "ranking", "situation", "respondent")
    elif not has_pairs:
        ranking = _find_noun([columns["ranking"]], _RANKING_NOUNS) or ("choice" if has_single_choices else "ranking")
        default = Nouns("item", ranking, "case", "respondent")
    elif item == "model" or any(map(is_prompt_name, settings)):
        default = Nouns("model", "vote", "prompt", "rater")
    elif item in _SPORT_NOUNS or _find_noun([columns.get("left"), *settings], _SPORT_WORDS):
        default = Nouns(
            "player" if _find_noun(settings, ("surface",)) else "competitor",
            "match",
            "match",
            "judge",
        )
    else:
        default = Nouns("item", "comparison", "case", "rater")
    # The items of a conjoint task are its options, whatever their column is called.
    item = None if study_type == "conjoint" else item
    return Nouns(item or default.item, default.ranking, context or default.context, person or default.person)


@dataclass(frozen=True)
class Vocabulary:
    item: Noun
    ranking: Noun
    context: Noun
    person: Noun
    labels: Mapping[str, str]
    # By feature, in the plural.
    units: Mapping[str, str]

    @classmethod
    def from_nouns(cls, nouns: Nouns, labels: Mapping[Any, str], units: Mapping[str, str]) -> Self:
        """`labels` overrides a noun by its role, and any other name by itself."""
        labels = {str(name): label for name, label in labels.items()}
        item, ranking, context, person = (Noun(labels.get(role, noun)) for role, noun in nouns._asdict().items())
        advantage = "home advantage" if nouns.ranking == "match" else "being listed first"
        return cls(item, ranking, context, person, {ADVANTAGE: advantage, "item": item} | labels, units)

    def get_label(self, name: Any) -> str:
        """Return the display label of a feature, a group, an item or a level."""
        return self.labels.get(str(name), format_label(name))

    def get_labels(self, names: Any) -> list[str]:
        return [self.get_label(name) for name in names]

    def append_unit(self, amount: str, name: str | None) -> str:
        if name is None or name not in self.units:
            return amount
        return f"{amount} {self.get_singular_unit(name) if amount.lstrip('+') == '1' else self.units[name]}"

    def get_singular_unit(self, name: str) -> str:
        """Return "minute" for "minutes", and "cent per kWh" for "cents per kWh". A symbol such as "ms" is kept."""
        return re.sub(r"^(\w{3,})s\b", r"\1", self.units.get(name, "unit"))

    def get_label_with_unit(self, name: str) -> str:
        return self.get_label(name) + (f" ({self.units[name]})" if name in self.units else "")

    def get_group_noun(self, name: str) -> Noun:
        """Return the noun for one value of a group."""
        noun = _find_noun([name], (*_PERSON_NOUNS, *_CATEGORY_NOUNS))
        default = self.context if name == "context" else re.sub(r"[ _](?i:id)$", "", name)
        default = self.person if _is_respondent_id(name) else default
        return Noun(self.labels.get(name) or noun or default)
