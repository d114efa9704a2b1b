"""What the writers and the readers must agree on."""

# A spreadsheet runs a cell that starts like this as a formula, unless an apostrophe comes first.
FORMULA_START = r"'*[=+\-@]"

# The header with which the long writer marks a group or a feature: "context:age", "item:size:category".
MARKED = ("group", "context", "item", "dyad")
CATEGORY_MARK = ":category"
TIME_HEADER = "ranking:time"
# Fractional weights, which the reader must not take for a survey's and rescale.
WEIGHT_HEADER = "ranking:weight"
MARGIN_HEADER = "ranking:margin"

PREFLIB_SUFFIXES = (".soc", ".soi", ".toc", ".toi")
# Our own line in a PrefLib header, which records what the items missing from an order mean.
UNRANKED_KEY = "UNRANKED ALTERNATIVES"
