"""From the report's flags to its options and its files."""

from argparse import Namespace
from dataclasses import replace
from typing import Any

import pandas as pd

from bayesdyad.api import Fit
from bayesdyad.cli.tables import show_results
from bayesdyad.data import Rankings
from bayesdyad.errors import ModelError, closest, listing, show
from bayesdyad.io.reading import read_frame
from bayesdyad.model.inputs import Inputs
from bayesdyad.reporting.document import Report
from bayesdyad.reporting.output import Outputs
from bayesdyad.reporting.results import Results
from bayesdyad.reporting.study import Study


def _parse_active(text: str | None) -> Any:
    if text is None or text == "all":
        return text and False
    number = pd.to_numeric(text, errors="coerce")
    return text if pd.isna(number) else float(number)


def _parse_assignments(words: list[str] | None, usage: str) -> dict[str, str]:
    if malformed := [word for word in words or () if "=" not in word]:
        raise ModelError(f"{usage}, not {listing(malformed)}.")
    return dict(word.split("=", 1) for word in words or ())


def read_options(arguments: Namespace, data: Rankings, inputs: Inputs) -> dict[str, Any]:
    """Return the arguments of `Study` other than `by`. This needs no fit, so that a mistake wastes none."""
    features = [*inputs.features["item"], *inputs.features["dyad"]]
    if arguments.price not in (None, *features):
        hint = closest(arguments.price, features)
        raise ModelError(f"--price names {show(arguments.price)}; the model reads {listing(features)}.{hint}")
    options = {
        "price": arguments.price,
        "active": _parse_active(arguments.active),
        "labels": _parse_assignments(arguments.labels, "--labels takes NAME=LABEL"),
        "units": _parse_assignments(arguments.units, "--units takes NAME=UNIT"),
        "requested_type": arguments.study,
        "show_ids": arguments.show_ids,
    }
    for name, side in (("scenarios", None), ("fixtures", None), ("new_items", "item")):
        if (path := getattr(arguments, name)) is not None:
            table = read_frame(path, data, side)
            options[name] = table if side else table.reset_index(drop=True)
    return options


def build_results(fit: Fit, options: dict[str, Any], by: str | None) -> Results:
    """``fit --by`` may name what the report cannot show, such as the respondent. It is then only printed."""
    study = Study(fit, **options)
    return Results(study if by is None or study.find_breakdown_error(by) else replace(study, by=by))


def write_report(results: Results, title: str | None, outputs: Outputs) -> Report:
    content = results.build_report(title)
    show_results(content.subtitle, [*content.findings, *content.reliability])
    outputs.write(content)
    for path in outputs.paths:
        print(f"Wrote {path}")
    return content
