"""Hierarchical Bayes on surveys: speed beside R's bayesm, convergence, the Laplace approximation, and scale.

    python benchmarks/surveys.py [--bayesm FILE.R] [CASE ...]

ESS is the least over the population's means and spreads, and the time is that of the whole fit at default settings.
The R file takes a long CSV (id, task, chosen, the features) and a path for its draws of the means and then the
spreads, and prints its CPU seconds. A number as a case is that many simulated people, with 12 tasks and 15 slopes;
add "-laplace" for that method.
"""

import argparse
import resource
import subprocess
import tempfile
import time
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

import bayesdyad as bd
from bayesdyad.inference.convergence import compute_ess_and_r_hat

QUIET = {"random_seed": 0, "progressbar": False}


class Run(NamedTuple):
    # (chain, draw, quantity): the means and then the spreads.
    draws: np.ndarray
    cpu: float

    def speeds(self) -> pd.Series:
        return compute_ess_and_r_hat(self.draws)[["ess_bulk", "ess_tail"]].min() / self.cpu


def simulated(people: int, tasks: int = 12, slopes: int = 15, options: int = 3) -> bd.Rankings:
    """Slopes with a spread of 0.7 and correlations of 0.3, on features of ±1."""
    rng = np.random.default_rng(0)
    deviations = np.sqrt(0.3) * rng.normal(size=(people, 1)) + np.sqrt(0.7) * rng.normal(size=(people, slopes))
    own = rng.normal(0, 0.5, slopes) + 0.7 * deviations
    features = rng.choice([-1.0, 1.0], (people, tasks, options, slopes))
    noisy = np.einsum("ptok,pk->pto", features, own) + rng.gumbel(size=features.shape[:3])
    person, task, item = np.indices(noisy.shape).reshape(3, -1)
    names = [f"x{number}" for number in range(slopes)]
    table = pd.DataFrame(features.reshape(-1, slopes), columns=names)
    chosen = (noisy == noisy.max(axis=-1, keepdims=True)).ravel()
    table = table.assign(id=person, task=person * tasks + task, item=item, chosen=chosen)
    return bd.Rankings.from_choices(table, "task", "item", groups="id", dyad_features=names)


def with_slopes(data: bd.Rankings, *, correlated: bool = True) -> bd.Model:
    return bd.Model(data, bd.Linear() + bd.Varying("id", list(data.dyad_features), correlated=correlated))


MODELS = {
    "electricity": lambda: with_slopes(bd.datasets.fetch_electricity()),
    "electricity-independent": lambda: with_slopes(bd.datasets.fetch_electricity(), correlated=False),
    "maxdiff": lambda: bd.Model(bd.datasets.fetch_political_maxdiff(), bd.Items() + bd.Varying("id", correlated=True)),
    "llmfao": lambda: bd.Model(bd.datasets.fetch_llmfao(), bd.Items() + bd.Varying("worker")),
}


def timed(label: str, model: bd.Model, method: str) -> Run:
    wall = time.perf_counter()
    cpu = time.process_time()
    fit = model.fit(method, **QUIET)
    cpu = time.process_time() - cpu
    wall = time.perf_counter() - wall
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    population = fit.population()
    run = Run(np.concatenate([population["mean"], population["spread"]], axis=-1), cpu)
    figures = ", ".join(f"{name} {value:.4g}" for name, value in fit.diagnostics.items())
    print(f"{label}, {fit.method}: {wall:.1f} s, {cpu:.1f} CPU s, peak {peak:.2f} GiB; {figures}", flush=True)
    if method == "nuts":
        print("  ESS a CPU second: {:.3g} bulk, {:.3g} tail".format(*run.speeds()), flush=True)
    return run


def largest_gap(run: Run, reference: Run) -> float:
    gaps = run.draws.mean(axis=(0, 1)) - reference.draws.mean(axis=(0, 1))
    return float(np.abs(gaps / reference.draws.std(axis=(0, 1))).max())


def bayesm(file: Path, data: bd.Rankings) -> Run:
    table = data.to_long().sort_values(["id", "ranking", "item"])
    table = table.assign(chosen=1 * (table["rank"] == 1))[["id", "ranking", "chosen", *data.dyad_features]]
    with tempfile.TemporaryDirectory() as folder:
        choices = Path(folder, "choices.csv")
        draws = Path(folder, "draws.csv")
        table.to_csv(choices, index=False)
        seconds = float(subprocess.check_output(["Rscript", file, choices, draws]).split()[-1])
        return Run(pd.read_csv(draws).to_numpy()[None], seconds)


def held_out() -> None:
    train, test = next(bd.TaskSplit(1, by="id").split(bd.datasets.fetch_electricity()))
    for method in ("nuts", "laplace"):
        score = with_slopes(train).fit(method, **QUIET).score(test)
        print(
            f"Last tasks, {method}: hit rate {score['top_1_accuracy']:.3f}, {score['log_likelihood']:.1f}", flush=True
        )


def compare_methods(name: str, peer: Path | None) -> None:
    model = MODELS[name]()
    exact = timed(name, model, "nuts")
    approximate = timed(name, model, "laplace")
    ratios = approximate.draws.std(axis=(0, 1)) / exact.draws.std(axis=(0, 1))
    print(
        f"  largest gap {largest_gap(approximate, exact):.2f} sd; sds {ratios.min():.2f} to {ratios.max():.2f} × NUTS"
    )
    if peer and name == "electricity":
        theirs = bayesm(peer, model.data)
        print("bayesm: {:.1f} CPU s; {:.3g} bulk, {:.3g} tail".format(theirs.cpu, *theirs.speeds()))
        print("  ours is {:.1f} and {:.1f} times that".format(*exact.speeds() / theirs.speeds()))
        means = [Run(run.draws[..., : run.draws.shape[-1] // 2], run.cpu) for run in (exact, theirs)]
        print(f"  largest gap in the means, under its other prior: {largest_gap(*means):.2f} sd", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", default=[*MODELS, "held-out", "1000", "10000-laplace", "10000"])
    parser.add_argument("--bayesm", type=Path)
    arguments = parser.parse_args()
    with warnings.catch_warnings(action="ignore", category=bd.BayesDyadWarning):
        with_slopes(simulated(30, slopes=2)).fit(draws=10, tune=10, **QUIET)  # Compiles.
    for case in arguments.cases:
        if case in MODELS:
            compare_methods(case, arguments.bayesm)
        elif case == "held-out":
            held_out()
        else:
            people, _, method = case.partition("-")
            timed(f"{int(people):,} people", with_slopes(simulated(int(people))), method or "nuts")


if __name__ == "__main__":
    main()
