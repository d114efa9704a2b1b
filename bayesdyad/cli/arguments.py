"""The commands' flags."""

import argparse
from typing import Any

import bayesdyad

_COLUMNS = {
    "item": "names the item",
    "rank": "holds ranks, 1 best",
    "score": "holds scores, higher better",
    "left": "names a pair's first item",
    "right": "names a pair's second item",
    "winner": "holds a pair's result",
    "loser": "names a pair's loser",
    "margin": "holds a pair's margin",
    "probability": "holds the probability that a pair's first item wins",
    "neutral": "flags matches on neutral ground",
    "available": "flags the items on offer",
    "dual_response": "holds the second answer of a dual response",
    "version": "holds each person's version of the design",
    "time": "holds each ranking's date or time",
    "context": "names the context",
    "weight": "holds counts or weights",
}
OPTIONAL_COLUMNS = ("item", "weight", "context", "winner", "available", "neutral")
LISTS = {
    "ranking": "the column, or columns together, that say which ranking a row belongs to",
    "ordering": "the column of whole orderings, such as b>a=c, or the places' columns, best first",
    "scores": "the columns of a pair's two scores, or one column of scores such as 2-1",
    "best": "the column that holds the best item; with --design, one for each task",
    "worst": "the same for the worst item",
    "chosen": "the column that marks or names the chosen item; with --design, one for each task",
    "na_values": "further codes for no rank; give no value if 0 is a rank",
    "categories": "columns whose values are labels",
    "offered": "the columns that name the items on offer",
    "groups": "columns of labels, such as respondent",
    "items": "every known item",
    "context_features": "columns, or one file or sheet, of context features",
    "item_features": "columns, or one file or sheet, of item features",
    "dyad_features": "columns of dyad features; for pairs, NAME for NAME_a and NAME_b, or NAME=LEFT,RIGHT",
}
MAPPINGS = {"outcomes": "what other values of the winner mean", "counts": "columns of totals, in place of a winner"}
_OTHERS = {
    "layout": "long, ballots, wide, scores, orderings, pairs, best_worst, choices, multilabel, "
    "preflib, blt, letor or dyralib",
    "design": "the file or sheet that lists a survey's sets",
    "answers": "whether answers are names or positions",
    "weight_type": "sampling rescales survey weights to a mean of 1; frequency keeps the weights",
    "blank_features": "for a missing feature value: omit or omit_ranking",
    "none": "the name of the none-of-these option",
    "anchor": "the name of MaxDiff's anchor",
    "overvotes": "skip, stop or tie",
    "gaps": "for skipped ranks on ballots: close, stop or stop_at_two",
    "repeats": "for a candidate ranked twice: first or stop",
    "write_ins": "keep or skip",
    "date_format": "such as %%d/%%m/%%Y",
    "question": "which ranking question of a survey export",
    "sheet": "which worksheet",
    "delimiter": "the character between cells",
    "decimal": "the decimal mark, . or ,",
    "encoding": "such as utf-8 or cp1250",
}
READ_OPTIONS = (
    *(*_COLUMNS, *LISTS, *MAPPINGS, *_OTHERS),
    *("header", "unranked", "unordered", "advantage", "exclude", "top", "quotes"),
)
_FIT_OPTIONS = ("method", "draws", "chains", "tune", "target_accept", "max_iterations")


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def format_flag_help(arguments: argparse.Namespace, parameters: dict[str, list[str]]) -> str:
    """Return a line for each flag of the current command that sets one of a message's parameters."""
    lines = []
    for action in arguments.actions:
        # --rank names a column, so the flag for Varying's rank= is --factors.
        is_varying_rank = getattr(arguments, "factors", None) is not None
        parameter = {"factors": "rank", "rank": None}.get(action.dest, action.dest) if is_varying_rank else action.dest
        if action.option_strings and parameter in parameters:
            value = " | ".join(parameters[parameter]) or action.metavar or " | ".join(action.choices or ())
            usage = f"{action.option_strings[0]} {value}".strip()
            lines.append(f"\n  {usage}: {action.help}".removesuffix(": None").replace("%%", "%"))
    return "".join(lines)


def _add_reading(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("reading (needed only where the file leaves doubt)")
    for name, meaning in _COLUMNS.items():
        suffix = ", or None" if name in OPTIONAL_COLUMNS else ""
        group.add_argument(_flag(name), metavar="COLUMN", help=f"the column that {meaning}{suffix}")
    for name, meaning in LISTS.items():
        group.add_argument(_flag(name), metavar="NAME", nargs="*" if name == "na_values" else "+", help=meaning)
    for name, meaning in MAPPINGS.items():
        group.add_argument(_flag(name), metavar="NAME=left|right|tie", nargs="+", help=meaning)
    for name, meaning in _OTHERS.items():
        group.add_argument(_flag(name), help=meaning)
    group.add_argument("--header", type=int, metavar="LINE", help="the header's line, or 0 if there is none")
    group.add_argument("--unranked", choices=["below", "omit"], help="whether unranked items came last, or were absent")
    switch: dict[str, Any] = {"action": "store_const", "const": True}
    group.add_argument("--unordered", help="equal ranks are an order that was not seen, and not ties", **switch)
    group.add_argument("--no-unordered", dest="unordered", action="store_const", const=False, help="they are ties")
    group.add_argument(
        "--no-quotes", dest="quotes", action="store_const", const=False, help="quotes are part of the text"
    )
    group.add_argument(
        "--exclude",
        metavar="COLUMN=VALUE",
        nargs="+",
        help="leave out the rows with these values; a column alone keeps all its rows",
    )
    group.add_argument("--top", type=int, metavar="K", help="keep only the first K places of each ranking")
    group.add_argument("--advantage", help="fit an advantage for the first item of each pair", **switch)


def _add_fitting(parser: argparse.ArgumentParser, plot: str | None) -> None:
    group = parser.add_argument_group("fitting and output")
    group.add_argument(
        "--method", choices=["auto", "nuts", "mclmc", "laplace", "map", "mle"], default="auto", help="default: auto"
    )
    group.add_argument("--draws", type=int, default=1000, help="for each chain; default: 1000")
    group.add_argument("--chains", type=int, default=4, help="default: 4")
    group.add_argument("--tune", type=int, help="warm-up steps of NUTS")
    group.add_argument("--target-accept", type=float, help="raise it towards 1 if NUTS diverges")
    group.add_argument("--max-iterations", type=int, help="of the optimiser")
    group.add_argument("--random-seed", type=int, default=0, help="default: 0")
    group.add_argument("--out", metavar="FILE", help="where to save the fit, for predict and report")
    group.add_argument("--plot", default=plot, metavar="FILE", help="where to write a picture of the rank marginals")


def _add_model(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("the model")
    group.add_argument("--formula", help='such as "price + log(size) + age:brand + (price | respondent)"')
    kinds = ["items", "linear", "bilinear", "kernel", "neural", "trees", "latent"]
    group.add_argument("--terms", nargs="+", choices=kinds, help="default: those that the features call for")
    group.add_argument(
        "--drift", metavar="FEATURE", nargs="*", help="the items, or these categories, change with --time"
    )
    group.add_argument("--category", metavar="FEATURE", nargs="+", help="a partially pooled effect for each level")
    group.add_argument("--members", metavar="SEPARATOR", help="items are teams, named by their members, as in ann+bob")
    group.add_argument("--offset", metavar="FEATURE", nargs="+", help="added to the utility as it is")
    group.add_argument(
        "--family",
        choices=["plackett-luce", "graded", "lovasz-mallows"],
        help="graded is for margins; default: the first",
    )
    group.add_argument("--scale-by", metavar="COLUMN", help="learn each rater's reliability")
    group.add_argument("--ties-by", metavar="COLUMN", help="learn each rater's rate of ties")
    group.add_argument("--judge", metavar="COLUMN", help="learn each judge's biases from those of --reference")
    group.add_argument("--reference", metavar="JUDGE", help="the trusted judge, whom the results are for")
    group.add_argument("--damping", action="store_const", const=True, help="later places are noisier")


def _add_survey(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("surveys (hierarchical Bayes for conjoint and MaxDiff)")
    group.add_argument("--person", metavar="COLUMN", help="the column that names the respondent; each gets own slopes")
    group.add_argument(
        "--varying", metavar="FEATURE", nargs="+", help="the slopes that differ, and 'items' for worths; default: all"
    )
    group.add_argument("--correlated", action="store_const", const=True, help="a person's slopes are correlated")
    group.add_argument("--factors", type=int, metavar="N", help="correlate them through N factors, if they are many")
    group.add_argument("--signs", metavar="FEATURE=-1|1", nargs="+", help="slopes with the same sign for everyone")
    group.add_argument("--covariates", metavar="COLUMN", nargs="+", help="traits that shift a person's slopes")
    group.add_argument("--survey-weights", metavar="COLUMN", help="how much of the population each person stands for")
    group.add_argument(
        "--best-worst", choices=["sequential", "paired"], help="the MaxDiff likelihood; default: a ranking's two ends"
    )
    group.add_argument("--tables", metavar="PATH", help="as --workbook, plus parameters and each respondent's results")


def _add_report(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("the report")
    group.add_argument("--title", help="default: the type of study")
    group.add_argument("--price", metavar="FEATURE", help="give willingness to pay in the units of this feature")
    group.add_argument("--scenarios", metavar="FILE", help="a table of products, or of changes, for each scenario")
    group.add_argument("--fixtures", metavar="FILE", help="a table of pairs to forecast")
    group.add_argument("--new-items", metavar="FILE", help="a table of ids and features of items to rank without data")
    group.add_argument("--by", metavar="COLUMN", help="also give the results for each value of a group or trait")
    group.add_argument("--active", metavar="DURATION", help="the longest absence on a board: 2, '90 days', or all")
    group.add_argument("--labels", metavar="NAME=LABEL", nargs="+", help="display names of features, items and levels")
    group.add_argument("--units", metavar="NAME=UNIT", nargs="+", help="the units of numeric features, in the plural")
    group.add_argument(
        "--study",
        choices=["conjoint", "choice", "maxdiff", "leaderboard", "selection"],
        help="default: inferred from the data and the model",
    )
    group.add_argument("--workbook", metavar="PATH", help="an .xlsx file, or a directory, for the report's tables")
    group.add_argument("--show-ids", action="store_true", help="show respondents' ids in the report")


def _add_elicit(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", help="a list of names, or a table with a row for each item and any features")
    parser.add_argument("--log", metavar="FILE", help="keeps every answer, and resumes; default: FILE.answers.jsonl")
    parser.add_argument("--out", metavar="FILE", help="a CSV file for the final standings")
    parser.add_argument("--size", type=int, default=2, help="items in each question; default: 2")
    parser.add_argument(
        "--answer", default="ranking", help="ranking (the default), best, best-worst, graded, or such as top-3"
    )
    parser.add_argument("--strategy", help="default: top_k with --k, and otherwise auto")
    parser.add_argument("--budget", type=int, help="stop after this many answers")
    parser.add_argument("--k", type=int, help="look for the best k items")
    parser.add_argument("--confidence", type=float, help="stop when the top k is settled with this probability")
    parser.add_argument("--repeats", action="store_true", help="allow a question again, as for several people")
    parser.add_argument("--random-seed", type=int, default=0, help="default: 0")
    parser.add_argument("--item", metavar="COLUMN", help="the column of names; default: item, name, or the first")
    parser.add_argument("--item-features", metavar="COLUMN", nargs="*", help="default: those that can be used")
    parser.add_argument("--header", type=int, metavar="LINE", help="the header's line, or 0 if there is none")
    for name in ("sheet", "delimiter", "decimal", "encoding"):
        parser.add_argument(_flag(name), help=_OTHERS[name])


def fit_options(arguments: argparse.Namespace) -> dict[str, Any]:
    return {name: getattr(arguments, name) for name in (*_FIT_OPTIONS, "random_seed")}


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="bayesdyad", description="Bayesian analysis of rankings.", allow_abbrev=False)
    parser.add_argument("--version", action="version", version=bayesdyad.__version__)
    commands = parser.add_subparsers(dest="command", required=True)
    _add_fitting(
        commands.add_parser("demo", help="fit the bundled travel mode data", allow_abbrev=False), "bayesdyad-demo.png"
    )
    fit = commands.add_parser("fit", help="fit the rankings in a file", allow_abbrev=False)
    fit.add_argument(
        "file", help="CSV, TSV, Excel, Parquet, JSON, JSON Lines, Stata, SPSS, PrefLib, BLT, LETOR or DyraLib"
    )
    _add_model(fit)
    _add_reading(fit)
    _add_survey(fit)
    _add_fitting(fit, None)

    fit.add_argument("--report", metavar="FILE", help="where to write the HTML report")
    predict = commands.add_parser("predict", help="rank items with a saved fit", allow_abbrev=False)
    report = commands.add_parser("report", help="write one HTML page about a saved fit", allow_abbrev=False)
    for command, result in ((predict, "a CSV file to write, in place of printing"), (report, "default: FIT.html")):
        command.add_argument("fit", help="a file from fit --out")
        command.add_argument("--out", metavar="FILE", help=result)
    for command in (fit, report):
        _add_report(command)
    predict.add_argument("--contexts", metavar="FILE", help="a table of contexts' ids and features; default: the known")
    predict.add_argument("--items", metavar="FILE", help="the same for items")
    predict.add_argument("--dyads", metavar="FILE", help="or a long table of the sets on offer")
    predict.add_argument("--max-rank", type=int, default=10, help="give probabilities up to this rank; default: 10")
    predict.add_argument("--tolerance", type=float, help="the largest Monte Carlo error to accept")
    _add_elicit(commands.add_parser("elicit", help="rank a list of items by answering questions", allow_abbrev=False))
    for command in commands.choices.values():
        command.set_defaults(actions=command._actions)
    return parser
