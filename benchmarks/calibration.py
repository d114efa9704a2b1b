"""Coverage of 90% intervals for simulated truth: one table of every term by method, on plentiful and sparse data.

    python benchmarks/calibration.py [--replications 60] [--workers N | --scheduler ADDRESS] [TERM ...]

Each replication draws true utilities from the model's own prior, scales and all, and simulates rankings. Every method
fits them with two chains and otherwise its defaults. What is checked is each utility less its context's mean. A cell
gives the coverage of every fit that returned intervals, its standard error, and the fraction that returned none.
Finished replications are kept in results/, so an interrupted run resumes.
"""

import argparse
import json
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

import bayesdyad as bd
from bayesdyad.errors import holding_warnings
from bayesdyad.inference.tasks import run_tasks

CONTEXTS, ITEMS, CI_PROB = 20, 6, 0.9
# Rankings for each context, and the items in each.
DESIGNS = {"plentiful": (8, ITEMS), "sparse": (2, 2)}
METHODS = ("auto", "laplace", "map", "mle")
# Fewer fits than this do not estimate a coverage.
MIN_FIT_COUNT = 10
TERMS = {
    "Items()": lambda: bd.Items(),
    "Linear()": lambda: bd.Linear(["y0", "y1"]),
    "Bilinear()": lambda: bd.Bilinear(),
    "Bilinear(sparse=True)": lambda: bd.Bilinear(sparse=True),
    "Bilinear(rank=1)": lambda: bd.Bilinear(rank=1),
    "Kernel()": lambda: bd.Kernel(),
    "Multilinear()": lambda: bd.Multilinear([["x0"], ["y0", "y1"], ["x1"]]),
    "Varying()": lambda: bd.Items() + bd.Varying("context"),
    "Varying(correlated=True)": lambda: bd.Linear(["y0", "y1"]) + bd.Varying("context", ["y0", "y1"], correlated=True),
    "Latent(1)": lambda: bd.Latent(1),
    "Neural(4)": lambda: bd.Neural(4),
    "Members()": lambda: bd.Members(
        {item: [f"p{item}", f"p{(item + 1) % ITEMS}", f"q{item % 3}"] for item in range(ITEMS)}
    ),
    "Category()": lambda: bd.Items() + bd.Category("kind"),
    "Drift()": lambda: bd.Items() + bd.Drift(),
}


def simulate(
    name: str, design: str, rng: np.random.Generator, *, residuals: bool = True
) -> tuple[bd.Model, np.ndarray]:
    """Return a model of simulated rankings, and the true utilities that its `contrasts` estimate."""
    repeats, size = DESIGNS[design]
    x = pd.DataFrame(rng.normal(size=(CONTEXTS, 2)), columns=["x0", "x1"])
    y = pd.DataFrame(rng.normal(size=(ITEMS, 2)), columns=["y0", "y1"])
    if name == "Category()":
        y["kind"] = pd.Categorical(np.arange(ITEMS) % 3)
    ranking = np.repeat(np.arange(CONTEXTS * repeats), size)
    item = np.concatenate([rng.permutation(ITEMS)[:size] for _ in range(CONTEXTS * repeats)])
    table = pd.DataFrame({"ranking": ranking, "context": ranking // repeats, "item": item})

    term = TERMS[name]()
    if not residuals and hasattr(term, "residuals"):
        term = replace(term, residuals=False)

    # For Drift, each context is a time, and what is checked is the last.
    time = table["context"] if name == "Drift()" else None

    def model(utility: np.ndarray) -> bd.Model:
        scored = table.assign(score=utility + rng.gumbel(size=len(table)))
        features = {"context_features": x, "item_features": y}
        data = bd.Rankings.from_long(scored, score="score", context="context", time=time, **features)
        return bd.Model(data, term)

    def on_grid(fit: bd.Fit) -> np.ndarray:
        utility = fit.utility(contexts=range(CONTEXTS), items=range(ITEMS))
        return utility.sel(context=range(CONTEXTS), item=range(ITEMS)).to_numpy().reshape(CONTEXTS, ITEMS)

    truth = model(np.zeros(len(table))).sample_prior(1, random_seed=rng)
    utility = at_last = on_grid(truth)
    if time is not None:
        utility = np.array([on_grid(truth.at(context))[context] for context in range(CONTEXTS)])
    return model(utility[table["context"], table["item"]]), at_last - at_last.mean(axis=1, keepdims=True)


def measure_coverage(name: str, design: str, method: str, seed: int) -> dict:
    """Return the fraction of one replication's true utilities that their intervals hold, and whether the fit warned."""
    with holding_warnings():
        # The model that "mle" fits has no residual effects, so its truth has none.
        model, truth = simulate(name, design, np.random.default_rng(seed), residuals=method != "mle")
    row = {"term": name, "design": design, "method": method, "seed": seed}
    start = time.process_time()
    # "laplace" would repeat "auto", and the point estimates give no intervals.
    if method in METHODS[1:] and not model.specification.is_linear:
        return row | {"covered": np.nan, "warned": False}
    try:
        with holding_warnings() as held:
            fit = model.fit(method, chains=2, random_seed=seed, progressbar=False)
            intervals = fit.contrasts(contexts=range(CONTEXTS), items=range(ITEMS), ci_prob=CI_PROB)
    except bd.BayesDyadError:
        return row | {"covered": np.nan, "warned": True}
    true = truth[tuple(intervals.index.get_level_values(level).astype(int) for level in ("context", "item"))]
    is_covered = (intervals["lower"] <= true) & (true <= intervals["upper"])
    covered = is_covered.mean() if intervals["lower"].notna().all() else np.nan
    row |= {"seconds": time.process_time() - start, "ran": fit.method}
    return row | {"covered": covered, "warned": any(isinstance(warning, bd.ConvergenceWarning) for warning in held)}


def format_cell(rows: pd.DataFrame) -> str:
    covered = rows["covered"].dropna()
    if covered.empty:
        return "none"
    missing = f"{rows['covered'].isna().mean():.0%} none"
    if len(covered) < MIN_FIT_COUNT:
        return missing
    return f"{covered.mean():.2f} ± {covered.sem():.2f}".replace("0.", ".") + f", {missing}" * (
        len(covered) < len(rows)
    )


def main() -> None:
    import workers  # Beside this file, so on the path only when it is run as a script.

    sys.path.append(str(Path(__file__).parents[1] / "models"))
    from checkpoints import fingerprint

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("terms", nargs="*", default=list(TERMS))
    parser.add_argument("--replications", type=int, default=60)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    workers.add_options(parser)
    arguments = parser.parse_args()
    checkpoint_path = Path("results") / f"calibration-{fingerprint()}.jsonl"
    checkpoint_path.parent.mkdir(exist_ok=True)
    rows = [json.loads(line) for line in checkpoint_path.read_text().splitlines()] if checkpoint_path.exists() else []
    done = {(row["term"], row["design"], row["method"], row["seed"]) for row in rows}
    tasks = [
        (name, design, method, seed)
        for seed in range(arguments.replications)
        for name in arguments.terms
        for design in DESIGNS
        for method in arguments.methods
        if (name, design, method, seed) not in done
    ]
    with workers.connect(arguments) as client:
        for row in run_tasks(measure_coverage, tasks, client):
            rows.append(row)
            with checkpoint_path.open("a") as file:
                print(json.dumps(row), file=file)
    cells = (
        pd.DataFrame(rows).groupby(["term", "design", "method"], sort=False)[["covered", "warned"]].apply(format_cell)
    )
    print(cells.unstack(sort=False).to_string())


if __name__ == "__main__":
    main()
