"""The header rows of Qualtrics exports: tags, labels and import ids."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import zip_longest

from bayesdyad.io.sheet import Questions

IMPORT_ID = re.compile(r"""\{\s*["']ImportId["']\s*:\s*["']([^"']*)""", re.IGNORECASE)
# Display order, free text, and the list of a group's members stand beside a question's ranks.
_NOT_A_RANK = re.compile(r"[_-]DO([_-]|$)|[_-](TEXT|GROUP)$", re.IGNORECASE)
_PART_BY_ID = re.compile(r"(.*QID\d+(?:[_-]G\d+)?)[_-]x?\d+(?:[_-]RANK)?", re.IGNORECASE)
_PART_BY_TAG = re.compile(r"(.+)_\d+(?:_RANK)?", re.IGNORECASE)
_LEGACY_TAG = re.compile(r"V\d+", re.IGNORECASE)
_SEPARATOR = " - "


def _normalize_label(text: str) -> str:
    return re.sub(r"[\W_]", "", text.casefold())


def _is_legacy(tags: Sequence[str], labels: Sequence[str]) -> bool:
    pairs = zip(tags, labels, strict=False)
    return any(_LEGACY_TAG.fullmatch(tag) and _normalize_label(label) == "responseid" for tag, label in pairs)


def are_tags_and_labels(tags: Sequence[str], labels: Sequence[str]) -> bool:
    """Whether two rows head an Excel or a legacy export, which has no import ids."""
    pairs = [(tag, label) for tag, label in zip(tags, labels, strict=False) if tag != label]
    if any(_normalize_label(tag) == _normalize_label(label) in ("responseid", "startdate") for tag, label in pairs):
        return True
    parts = [label for tag, label in pairs if re.fullmatch(r"Q[\d.]+_\d+", tag, re.IGNORECASE)]
    return sum(_SEPARATOR in label for label in parts) > 1 or _is_legacy(tags, labels)


def get_column_names(tags: Sequence[str], labels: Sequence[str]) -> list[str]:
    """Name the columns by their tags, and the legacy V1, V2, … by their labels."""
    if not _is_legacy(tags, labels):
        return list(tags)
    pairs = zip_longest(tags, labels[: len(tags)], fillvalue="")
    return [label if _LEGACY_TAG.fullmatch(tag) else tag for tag, label in pairs]


def _split_labels(labels: dict[str, str]) -> tuple[str, dict[str, str]]:
    """Return the question and each column's item. Both may hold the separator, but only the question is shared."""
    shared = os.path.commonprefix(list(labels.values()))  # noqa: RUF071 (these are not paths)
    separator = _SEPARATOR if _SEPARATOR in shared else "-"  # Legacy exports have no spaces around it.
    question, matched_separator, _ = shared.rpartition(separator)
    return question, {
        column: label.removeprefix(question + matched_separator).strip() for column, label in labels.items()
    }


def group_questions(tags: Sequence[str], labels: Sequence[str], import_cells: Sequence[str] = ()) -> Questions:
    """Group the columns by question. Tags can be renamed, so import ids go first, and labels serve without either."""
    parts: Questions = defaultdict(dict)
    for tag, label, cell in zip(tags, labels, [*import_cells, *[""] * len(tags)], strict=False):
        import_id = id_match[1] if (id_match := IMPORT_ID.match(cell)) else ""
        if _NOT_A_RANK.search(tag) or _NOT_A_RANK.search(import_id):
            continue
        label = " ".join(label.split())
        if match := _PART_BY_ID.fullmatch(import_id) or _PART_BY_TAG.fullmatch(tag):
            parts[match[1]][tag] = label
        elif not import_id and _SEPARATOR in label:
            start = label.rpartition(_SEPARATOR)[0] + _SEPARATOR
            matching_groups = [
                group for group, group_labels in parts.items() if next(iter(group_labels.values())).startswith(start)
            ]
            parts[matching_groups[-1] if matching_groups else start][tag] = label
    questions = {}
    for group, group_labels in parts.items():
        question, items = _split_labels(group_labels)
        prefixes = [match[1] for tag in group_labels if (match := _PART_BY_TAG.fullmatch(tag))]
        name = f"{prefixes[0] if prefixes else ''}: {question}".strip(": ")
        questions[name if name not in questions else f"{group}: {question}"] = items
    return questions
