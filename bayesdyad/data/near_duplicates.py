"""Ids that differ only in spelling, case or type.

Spellings of one id differ in Unicode form, in spacing, or as ``12`` does from ``12.0``. They are merged. Ids that
differ only in case or in type may be one id or two, so they are refused unless both are declared.
"""

import itertools
import numbers
import re
import unicodedata
from collections import defaultdict
from collections.abc import Hashable, Mapping
from decimal import Decimal
from typing import Any

import pandas as pd

from bayesdyad.errors import DataError, listing, show

# Zero-width spaces and joiners, direction marks, the soft hyphen and the byte order mark.
_INVISIBLE = dict.fromkeys([0xAD, *range(0x200B, 0x2010), *range(0x202A, 0x202F), 0x2060, 0xFEFF])
# Fullwidth forms and the curly apostrophe. NFKC would also equate m² with m2.
_ASCII_FORMS = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)} | {0x2019: ord("'")}
_REPLACEMENTS = _INVISIBLE | _ASCII_FORMS
# Words of ASCII with single spaces between them, which are their own spelling.
_REGULAR = r"[!-~]+(?: [!-~]+)*"
_WHOLE_FLOAT = r"(-?[0-9]+)\.0+"
_NUMBER = re.compile(r"[+-]?[0-9]+(?:\.[0-9]*)?")


def normalize_spelling(text: str) -> str:
    text = " ".join(unicodedata.normalize("NFC", text.translate(_REPLACEMENTS)).split())
    return match[1] if (match := re.fullmatch(_WHOLE_FLOAT, text)) else text


def _compute_spelling_key(label: Hashable, *, among_numbers: bool) -> Hashable:
    if isinstance(label, tuple):
        return tuple(_compute_spelling_key(part, among_numbers=among_numbers) for part in label)
    text = normalize_spelling(label.decode(errors="backslashreplace") if isinstance(label, bytes) else str(label))
    # As text, "007" and "7" are two names. Beside the number 7, either may be what it was read from.
    if among_numbers and _NUMBER.fullmatch(text):
        return Decimal(text)
    return text.removesuffix(" 00:00:00")


def _find_irregular_labels(labels: pd.Index) -> list[Hashable]:
    """Return the labels that may have another spelling. Regular ids are skipped, for speed."""
    if labels.dtype.kind in "biufcmM":
        return []
    if pd.api.types.infer_dtype(labels) == "string":
        labels = labels.dropna().astype(object if labels.dtype == object else "str")
        irregular = labels[~labels.str.fullmatch(_REGULAR) | labels.str.endswith((".0", ".00", ":00"))].tolist()
        if not irregular:
            return []
        spellings = [_compute_spelling_key(label, among_numbers=False) for label in irregular]
        return list(dict.fromkeys([*labels[labels.isin(spellings)], *irregular]))
    listed = labels.tolist()
    if all(isinstance(label, tuple) for label in listed):
        parts = pd.Index(list(set(itertools.chain.from_iterable(listed))), tupleize_cols=False)
        return listed if listed and group_equivalent_labels(parts) else []
    return listed


def group_equivalent_labels(labels: pd.Index) -> list[list[Hashable]]:
    """Return the sets of distinct labels that look the same."""
    suspects = _find_irregular_labels(labels)
    parts = (part for label in suspects for part in (label if isinstance(label, tuple) else [label]))
    among_numbers = any(isinstance(part, numbers.Number) for part in parts)
    by_spelling = defaultdict(list)
    for label in suspects:
        by_spelling[_compute_spelling_key(label, among_numbers=among_numbers)].append(label)
    return [group for group in by_spelling.values() if len(group) > 1]


def match_near_duplicates(labels: pd.Index, known: pd.Index) -> dict[Hashable, Hashable]:
    """Map each label that is not known to the known one that it looks like, if there is one."""
    if labels.dtype.kind in "iuf" and known.dtype.kind in "iuf":
        return {}
    new = labels[~labels.isin(known)].unique()
    if len(new) == 0 or len(known) == 0:
        return {}
    matches: dict[Hashable, Hashable] = {}
    unknown = set(new)
    for group in group_equivalent_labels(pd.Index([*known.unique(), *new], dtype=object, tupleize_cols=False)):
        if originals := [label for label in group if label not in unknown]:
            matches |= {label: originals[0] for label in group if label in unknown}
    return matches


def difference(first: Hashable, second: Hashable) -> str:
    """Say in a sentence how two ids that look the same differ."""
    if isinstance(first, str) and isinstance(second, str):
        return f"{first!a} and {second!a} differ only in spaces, invisible characters or a trailing .0."
    if {isinstance(first, str), isinstance(second, str)} == {True, False} and any(
        isinstance(label, numbers.Number) for label in (first, second)
    ):
        return "One side has the id as text and the other as a number."
    return f"{show(first)} and {show(second)} differ only in type or in spaces."


def _group_spellings(labels: pd.Index) -> list[list[str]]:
    """Return the spellings of each id that has several. The normalized or else the shortest is first."""
    by_spelling = defaultdict(list)
    for label in _find_irregular_labels(labels):
        if isinstance(label, str):
            by_spelling[normalize_spelling(label)].append(label)
    return [
        sorted(group, key=lambda label: (label != spelling, len(label), label))
        for spelling, group in by_spelling.items()
        if len(group) > 1
    ]


def _replace_labels(labels: pd.Index, replacements: Mapping[Any, Any]) -> pd.Index:
    if not replacements:
        return labels
    return pd.Index([replacements.get(label, label) for label in labels], tupleize_cols=False)


def merge_spellings(labels: pd.Index) -> pd.Index:
    """Return the labels with one spelling for each id, which does not depend on their order."""
    if pd.api.types.is_numeric_dtype(labels):
        return labels
    groups = _group_spellings(pd.Index(labels.unique().to_numpy(), tupleize_cols=False))
    return _replace_labels(labels, {label: first for first, *others in groups for label in others})


def align_spellings(labels: pd.Index, known: pd.Index) -> pd.Index:
    """Replace each unknown label by the known spelling of the same id, if there is one."""
    if pd.api.types.is_numeric_dtype(labels) or pd.api.types.is_numeric_dtype(known) or labels.isin(known).all():
        return labels
    replacements: dict[str, str] = {}
    for group in _group_spellings(known.append(labels).unique()):
        if known_spellings := [label for label in group if label in known]:
            replacements |= {label: known_spellings[0] for label in group if label not in known}
    return _replace_labels(labels, replacements)


def merge_column_spellings(values: pd.Series) -> pd.Series:
    """Apply `merge_spellings` to a column, which is returned unchanged if no id has two spellings."""
    if pd.api.types.is_numeric_dtype(values):
        return values
    labels = pd.Index(values, tupleize_cols=False)
    merged = merge_spellings(labels)
    if merged is labels:
        return values
    column = pd.Series(merged, values.index, name=values.name)
    return column.astype("category") if isinstance(values.dtype, pd.CategoricalDtype) else column


def _fold_case(text: str) -> str:
    return normalize_spelling(text).casefold()


def _group_near_duplicates(labels: pd.Index) -> list[list[Hashable]]:
    groups = group_equivalent_labels(labels)
    if labels.inferred_type == "string":
        lowered = labels.str.lower().str.removesuffix(".")
        is_repeated = lowered.duplicated(keep=False)
        groups += [group.tolist() for group in labels[is_repeated].groupby(lowered[is_repeated]).values()]
    return groups


def find_near_duplicates(labels: pd.Index) -> pd.Index:
    """Return those of some distinct labels that differ from another only in spelling, case or type."""
    return labels[labels.isin([label for group in _group_near_duplicates(labels) for label in group])]


def require_distinct(labels: pd.Index, noun: str, hint: str, read_hint: str = "") -> None:
    """Refuse labels that differ only in case or in type. `hint` says how to declare that both are meant."""
    for group in _group_near_duplicates(labels):
        raise DataError(
            f"The {noun} {listing(group)} differ only in case, a final period or type. If they are the same, write "
            f"them the same way; if not, {hint}.",
            read_hint=read_hint,
        )


def refuse_respelt(labels: pd.Index, known: pd.Index, noun: str) -> None:
    """Refuse ids that would count as new only because their case or type differs from that in training."""
    reasons = {
        label: (original, difference(label, original))
        for label, original in match_near_duplicates(labels, known).items()
    }
    new_texts = [label for label in labels[~labels.isin(known)] if isinstance(label, str)]
    by_folded = {_fold_case(label): label for label in (known if new_texts else ()) if isinstance(label, str)}
    for text in new_texts:
        if _fold_case(text) in by_folded:
            reasons.setdefault(text, (by_folded[_fold_case(text)], "They differ only in case."))
    for label, (original, reason) in reasons.items():
        raise DataError(
            f"The {noun} {show(label)} would count as new, but the training data has {show(original)}. {reason} Write "
            f"it as in training, or give a new {noun} another id."
        )
