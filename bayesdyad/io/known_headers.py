"""The headers whose meaning is certain, as `sheet.key` writes them. Earlier groups win over later ones."""

import re

from bayesdyad.io.sheet import ORDINAL_WORDS, Sheet, key


def _add_id_forms(*nouns: str) -> tuple[str, ...]:
    return tuple(form for noun in nouns for form in (noun, f"{noun}_id", f"{noun}id"))


RESPONDENT_HEADERS = (
    *_add_id_forms("response", "respondent", "participant", "person", "subject", "judge", "voter", "assessor", "rater"),
    *_add_id_forms("user", "farmer", "traveller"),
    *("id", "resp_id", "respid", "sys_respnum", "case_id", "caseid"),
)
TASK_HEADERS = (
    *_add_id_forms("task", "set", "trial", "choice_set", "question", "scenario"),
    "chid",
    "choice_id",
    "screen",
    "block",
)
BALLOT_HEADERS = frozenset({*_add_id_forms("ballot", "voter"), "cast_vote_record", "cvr_id"})
AVAILABLE = ("available", "availability", "avail", "av", "is_available", "offered", "on_offer", "shown", "in_stock")
UNAVAILABLE = ("unavailable", "not_available", "sold_out", "out_of_stock")
COUNT_HEADERS = frozenset({"count", "counts", "votes", "voters", "frequency", "freq", "n"})
LIMESURVEY_HEADERS = ("submitdate", "lastpage", "startlanguage", "date_submitted", "last_page", "start_language")
# Stems of numbered headers: those that name the items on offer, those that may be places, and any that only count.
ITEM_STEMS = ("item", "option", "opt", "alternative", "alt", "concept", "product", "prod", "profile")
PLACE_STEMS = ("rank", "ranked", "ranking", "pos", "position", "pref", "top", "pick", "order", "vote")
COUNTERS = ("", "v", "x", "c", "r", "col", "column", "var", *PLACE_STEMS)

ROLES: dict[str, tuple[tuple[str, ...], ...]] = {
    "ranking": (
        _add_id_forms("ranking"),
        (
            *_add_id_forms("response", "respondent", "participant", "person", "subject", "judge", "voter", "ballot"),
            *_add_id_forms("assessor", "rater", "user", "farmer", "traveller", "race", "query", "task", "set", "trial"),
            *("id", "qid"),
        ),
        _add_id_forms("context"),
        ("resp_id", "respid", "sys_respnum", "case_id", "caseid", "chid", "choice_id", "cast_vote_record", "cvr_id"),
    ),
    "item": (
        ("item",),
        ("item_name", "alternative", "option", "candidate", "product"),
        ("item_id",),
        (*_add_id_forms("alt", "concept"), "alternative_id", "candidate_name", "candidate_id"),
    ),
    "rank": (("rank",), ("position", "place")),
    "score": (("score",), ("rating", "relevance")),
    "chosen": (("chosen",), ("choice", "selected", "picked", "chose", "is_chosen")),
    "context": (("context",),),
    "weight": (("weight",), ("count",)),
    "ordering": (("ordering",), ("order", "ranking", "preference", "preferences", "ballot")),
    "left": (("left",), ("model_a",), ("item_a", "player_a", "team_a", "home", "home_team")),
    "right": (("right",), ("model_b",), ("item_b", "player_b", "team_b", "away", "away_team")),
    "winner": (("winner",), ("result", "outcome"), ("ftr",)),
    "loser": (("loser",),),
    "best": (("best",), ("most",)),
    "worst": (("worst",), ("least",)),
    "available": (AVAILABLE + UNAVAILABLE,),
    "neutral": (("neutral", "neutral_venue", "neutral_site"),),
    # A column called "time" may as well be a duration, so it is used only if it is named.
    "time": (),
}
KNOWN_HEADERS = frozenset(name for groups in ROLES.values() for group in groups for name in group) | {"timestamp"}
# Headers that hold MaxDiff answers, if their cells are 1, 0 and -1.
BEST_WORST_HEADERS = (
    *("value", "answer", "response", "selection", "result", "bw", "best_worst", "bestworst", "maxdiff"),
    *("chosen", "choice", "selected", "picked", "y"),
)
_QUALTRICS_RECORDS = re.compile(
    r"status|progress|finished|duration.*|ipaddress|responseset|recipient\w+|external\w+|location\w+|emailaddress|name"
)


def is_qualtrics(sheet: Sheet) -> bool:
    """Whether the sheet is such an export, perhaps cut down to one header row."""
    if sheet.origin == "Qualtrics":
        return True
    return bool(sheet.called(["responseid"]) and sheet.called(["startdate", "recordeddate"]))


def find_metadata_columns(sheet: Sheet) -> list[str]:
    """Return the columns in which a survey tool records the response itself."""
    records = sheet.called(LIMESURVEY_HEADERS)
    if is_qualtrics(sheet):
        records += [column for column in sheet.columns if _QUALTRICS_RECORDS.fullmatch(key(column))]
    return records


def parse_position_header(header: str) -> int | None:
    """Return the place that a header such as ``1st``, ``second choice`` or ``place 3`` certainly names."""
    name = re.sub(r"^(ranked|rank|my)_|_(choice|place|preference|pick|favou?rite|best)$", "", key(header.split("(")[0]))
    if name in ORDINAL_WORDS:
        return ORDINAL_WORDS.index(name) + 1
    match = re.fullmatch(r"([0-9]{1,6})(?:st|nd|rd|th)|(?:choice|place|preference)_?([0-9]{1,6})", name)
    return int(match[1] or match[2]) if match else None


def is_item_stem(stem: str) -> bool:
    """Whether numbered headers with this stem, such as ``item1`` or ``prodID1``, name the items on offer."""
    return re.sub(r"_?(id|name|code|no)$", "", stem.strip("_")) in (*ITEM_STEMS, "sku")


def split_numbered_header(header: str) -> tuple[str, int] | None:
    """Split a header such as ``rank2``, ``V3`` or ``variety_b`` into its stem and its number."""
    if match := re.fullmatch(r"(.*?)_?([0-9]{1,6})", key(header)):
        return match[1], int(match[2])
    match = re.fullmatch(r"(?:(.+)_)?([a-z])", key(header))
    return (f"{match[1] or ''}_", ord(match[2]) - ord("a") + 1) if match else None
