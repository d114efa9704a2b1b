"""Cell values that are not data: missing values, ballot marks, result codes and totals. All are in lower case."""

import re

# "none" may also be an answer or an item.
NA_MARKERS = frozenset({"", "na", "n/a", "#n/a", "n.a.", "nan", "<na>", "null", "-", "--", "–", "—", ".", "?", "\\n"})
MISSING = NA_MARKERS | {"none"}
SPREADSHEET_ERRORS = frozenset({"#n/a", "#div/0!", "#ref!", "#value!", "#name?", "#num!", "#null!"})
OVERVOTE = "overvote"
# In place of a rank: the item was not in the ranking, or was in it and has no rank.
NON_STARTERS = frozenset({"dns", "dnp", "dnq", "dnpq", "dnc", "did not start", "did not play", "scr", "scratched"})
NON_FINISHERS = frozenset(
    {
        *("dnf", "dsq", "dq", "nc", "ret", "ret.", "wd", "w/d", "otl", "cut", "mc", "nr", "retired", "withdrawn"),
        *("disqualified", "did not finish", "unranked", "not ranked"),
    }
)
SUM_LABEL = re.compile(
    r"((grand|overall|row|column)[ _-]?|sub[ _-]?)?(totals?|sum)([ _](votes|ballots|score|points))?:?"
)
MEAN_LABEL = re.compile(r"(average|mean|avg)([ _](rank|score|rating))?:?")

# Voting systems add punctuation, as in $UNDERVOTE or (overvote).
_UNDERVOTE = re.compile(r"\W*(under[ _-]?voted?|skipped)\W*")
_OVERVOTE = re.compile(r"\W*over[ _-]?voted?\W*")
_WRITE_IN = re.compile(r"(?<![a-z])write[ _-]?ins?(?![a-z])|^\W*uwi$")


def is_undervote(text: str) -> bool:
    return _UNDERVOTE.fullmatch(text) is not None


def is_overvote(text: str) -> bool:
    return _OVERVOTE.fullmatch(text) is not None


def is_write_in(text: str) -> bool:
    return _WRITE_IN.search(text) is not None


def is_total(text: str) -> bool:
    return bool(SUM_LABEL.fullmatch(text) or MEAN_LABEL.fullmatch(text))
