"""The LETOR format of learning to rank: ``relevance qid:7 1:0.3 2:1.5 # comment``."""

import re
from array import array
from collections import Counter
from typing import Any

import numpy as np
import pandas as pd

from bayesdyad._typing import Array
from bayesdyad.data.rankings import Rankings
from bayesdyad.data.source import as_names
from bayesdyad.errors import DataError, show, warn
from bayesdyad.io.formats.headers import require_cells
from bayesdyad.io.notes import note
from bayesdyad.io.sheet import TEXT, Sheet


def looks_like_letor(text: str) -> bool:
    return re.search(r"^[ \t]*[-+\d.]+[ \t]+qid:", text[:4000], re.MULTILINE) is not None


def _flag_judged(grades: pd.Series, na_values: Any) -> Array:
    """Grade -1 marks an unjudged document among whole grades from 0, and an irrelevant one beside 1 alone."""
    if na_values is not None:
        return ~grades.isin(pd.to_numeric(as_names(na_values), errors="coerce")).to_numpy()
    is_marked = (grades == -1).to_numpy()
    others = grades[~is_marked]
    if is_marked.any() and ((others >= 0) & (others % 1 == 0)).all() and (others != 1).any():
        warn(f"Left out {is_marked.sum():,} unjudged document(s), of grade -1. To rank them last, pass na_values=[].")
        return ~is_marked
    if is_marked.any() and (others % 1 == 0).all() and (others != 1).any():
        raise DataError(
            "Grade -1 may mark unjudged documents or be a low grade, as other grades are negative too. Pass "
            "na_values=[-1] to omit those documents, or na_values=[] to rank them."
        )
    return np.ones(len(grades), bool)


def read_letor(text: str, options: dict[str, Any]) -> Rankings:
    """Documents with the same grade are unordered, a feature that is left out is 0, and ``docid`` names the item."""
    records, seen = [], Counter[str]()
    counts, numbers, values = array("q"), array("q"), array("d")
    for line, content in enumerate(text.split("\n"), start=1):
        body, _, comment = content.partition("#")
        if not (fields := body.split()):
            continue
        try:
            label, query = fields[1].split(":")
            pairs = [field.split(":") for field in fields[2:]]
            features = {int(number): float(value) for number, value in pairs}
            grade = float(fields[0])
            if (
                label != "qid"
                or not query
                or len(features) < len(pairs)
                or min(features, default=0) < 0
                or grade != grade
            ):
                raise ValueError(content)
            numbers.extend(features)
        except (ValueError, IndexError, OverflowError) as error:
            raise DataError(f"Line {line} is not of the form '2 qid:7 1:0.3 2:1.5': {show(content)}.") from error
        values.extend(features.values())
        counts.append(len(features))
        seen[query] += 1
        document = re.search(r"docid\s*[=:]\s*(\S+)", comment)
        records.append((line, query, document[1] if document else f"{query}-{seen[query]}", grade))
    table = pd.DataFrame(records, columns=["line", "query", "document", "relevance"]).set_index("line")
    table["query"] = Sheet(table.astype({"query": TEXT})).ids("query")
    codes, names = pd.factorize(np.asarray(numbers), sort=True)
    require_cells(len(table), len(names))
    matrix = np.zeros((len(table), len(names)))
    matrix[np.repeat(np.arange(len(table)), counts), codes] = values
    is_judged = _flag_judged(table["relevance"], options.pop("na_values", None))
    table = table[is_judged]
    note("Read as LETOR: a ranking for each query, with the numbered features as dyad features.")
    return Rankings.from_long(
        table,
        "query",
        "document",
        score="relevance",
        dyad_features=pd.DataFrame(matrix[is_judged], table.index, [f"f{name}" for name in names]),
        unordered=options.pop("unordered", True),
        **{name: options.pop(name) for name in ("items", "context_features", "item_features") if name in options},
    )
