"""Stata and SPSS files, through ReadStat."""

import io
import re

from bayesdyad.errors import BayesDyadError, DataError
from bayesdyad.io.formats import qualtrics
from bayesdyad.io.formats.files import File
from bayesdyad.io.formats.headers import require_cells
from bayesdyad.io.formats.structured import build_typed_sheet
from bayesdyad.io.notes import note
from bayesdyad.io.sheet import Sheet

# Stata before version 13 starts with its format's number, a byte order and a 1.
_MAGIC_PATTERNS = {"Stata": rb"<stata_dta>|[\x68-\x73][\x01\x02]\x01", "SPSS": rb"\$FL[23]"}


def detect_program(file: File) -> str | None:
    return next((program for program, start in _MAGIC_PATTERNS.items() if re.match(start, file.content)), None)


def read_statistical(file: File, encoding: str | None, decimal: str | None) -> Sheet:
    """Keep the codes, with their value labels beside them: a label names an item, and a code is a rank."""
    import pyreadstat  # Slow to import, and only these files need it.

    program = detect_program(file)
    load = pyreadstat.read_dta if program == "Stata" else pyreadstat.read_sav
    try:
        _, metadata = load(io.BytesIO(file.content), metadataonly=True, encoding=encoding)
        require_cells(metadata.number_rows or 0, metadata.number_columns or 0)
        frame, metadata = load(io.BytesIO(file.content), encoding=encoding)
    except BayesDyadError:
        raise
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, ValueError, OverflowError) as error:
        raise DataError(f"The {program} file cannot be read: {error}. If it is not damaged, pass encoding=.") from error
    note(f"The file is from {program}.")
    # A column of whole numbers with a missing value comes as objects.
    sheet = build_typed_sheet(frame.infer_objects(), decimal)
    labels = {name: label for name, label in metadata.column_names_to_labels.items() if label and " - " in label}
    questions = qualtrics.group_questions(list(labels), list(labels.values()))
    return sheet.but(value_labels=metadata.variable_value_labels, questions=questions)
