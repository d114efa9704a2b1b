"""CPU time of this checkout beside that of another, in two processes that take turns.

    git archive 6dba254 --prefix=released/ | tar -x -C results
    python benchmarks/against_release.py results/released [CASE ...]

The last figure is the median ratio over pairs of runs, after one that compiles.
The cases use only names that were released.
"""

import argparse
import os
import subprocess
import sys
import time
import warnings
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path

import numpy as np
import pandas as pd
from workloads import pairs, rankings_of_ten

import bayesdyad as bd

QUIET = {"random_seed": 0, "progressbar": False}
# A case is repeated for about this long.
SECONDS = 3.0
FEWEST_RUNS = 3
Case = Callable[[], Callable[[], object]]


def fitting(make: Callable[[], bd.Rankings], utility: object, method: str, family: object = None) -> Case:
    def prepare() -> Callable[[], object]:
        data = make()
        return lambda: bd.Model(data[:] if len(data) < 1000 else data, utility, family).fit(method, **QUIET)

    return prepare


def choices() -> bd.Rankings:
    rng = np.random.default_rng(0)
    names = [f"x{number}" for number in range(8)]
    table = pd.DataFrame(rng.standard_normal((200_000, 8)), columns=names)
    noisy = (table.to_numpy() @ rng.normal(0, 0.5, 8) + rng.gumbel(size=len(table))).reshape(-1, 4)
    ranking, item = np.divmod(np.arange(len(table)), 4)
    table = table.assign(ranking=ranking, item=item, chosen=item == noisy.argmax(axis=1)[ranking])
    return bd.Rankings.from_choices(table, "ranking", "item", dyad_features=names)


def using(make: Callable[[], bd.Rankings], use: Callable[[bd.Fit], object]) -> Case:
    def prepare() -> Callable[[], object]:
        fit = bd.Model(make(), bd.Bilinear()).fit("laplace", 250, **QUIET)
        return lambda: use(fit)

    return prepare


def asking() -> Callable[[], object]:
    data = bd.datasets.fetch_ga_tsp()

    def run() -> None:
        loop = bd.Elicitation(bd.Bilinear(), data.context_features, data.item_features, random_seed=0)
        for _ in range(40):
            query = loop.ask()
            loop.tell(query, sorted(query.items, key=str))

    return run


def vowel() -> bd.Rankings:
    return bd.datasets.fetch_label_ranking("vowel")


def iris() -> bd.Rankings:
    return bd.datasets.fetch_label_ranking("iris")


def football() -> bd.Rankings:
    table = bd.datasets.fetch_football().query("date >= '1990'")
    return bd.Rankings.from_pairs(
        table, "home_team", "away_team", scores=("home_score", "away_score"), advantage=True, time="date"
    )


ELECTRICITY = bd.Linear() + bd.Varying("id", ["pf", "cl", "loc", "wk", "tod", "seas"], correlated=True)
CASES: dict[str, Case] = {
    "mle-travel": fitting(bd.datasets.load_travel_mode, bd.Linear(), "mle"),
    "mle-ga-tsp": fitting(bd.datasets.fetch_ga_tsp, bd.Items(), "mle"),
    "mle-50k-rankings": fitting(lambda: rankings_of_ten(50_000), bd.Items(), "mle"),
    "mle-50k-choices": fitting(choices, bd.Linear(), "mle"),
    "map-1m-pairs": fitting(lambda: pairs(10**6, 1000), bd.Items(), "map"),
    "map-1m-pairs-20k-items": fitting(lambda: pairs(10**6, 20_000), bd.Items(), "map"),
    "map-vowel": fitting(vowel, bd.Bilinear(), "map"),
    "map-neural-iris": fitting(iris, bd.Bilinear() + bd.Neural(), "map"),
    "map-lovasz": fitting(iris, bd.Bilinear(), "map", bd.LovaszMallowsFamily(bd.lovasz.DCG())),
    "laplace-2k-items": fitting(lambda: pairs(10**4, 2000), bd.Items(), "laplace"),
    "nuts-ga-tsp": fitting(bd.datasets.fetch_ga_tsp, bd.Bilinear(scale=2.5), "nuts"),
    "nuts-vowel": fitting(vowel, bd.Bilinear(scale=2.5), "nuts"),
    "nuts-nascar": fitting(bd.datasets.fetch_nascar, bd.Bilinear(scale=2.5), "nuts"),
    "nuts-5k-rankings": fitting(lambda: rankings_of_ten(5000), bd.Items(), "nuts"),
    "nuts-llmfao": fitting(bd.datasets.fetch_llmfao, bd.Items(), "nuts"),
    "laplace-travel": fitting(bd.datasets.load_travel_mode, bd.Items() + bd.Linear(), "laplace"),
    "laplace-ga-tsp": fitting(bd.datasets.fetch_ga_tsp, bd.Bilinear(scale=2.5), "laplace"),
    "laplace-electricity": fitting(bd.datasets.fetch_electricity, ELECTRICITY, "laplace"),
    "laplace-football-static": fitting(football, bd.Items() + bd.Linear(), "laplace"),
    "laplace-football": fitting(football, bd.Items() + bd.Linear() + bd.Drift(), "laplace"),
    "map-football": fitting(football, bd.Items() + bd.Linear() + bd.Drift(), "map"),
    "marginals": using(bd.datasets.fetch_ga_tsp, lambda fit: fit.rank_marginals(fit.data.contexts[:30], draws=50)),
    "score": using(vowel, lambda fit: fit.score(fit.data)),
    "loo": using(vowel, lambda fit: fit.loo(max_refits=0)),
    "elicit-ga-tsp": asking,
}


def serve() -> None:
    """Time one run of each case that is named on the standard input."""
    warnings.simplefilter("ignore", bd.BayesDyadWarning)
    prepared = lru_cache(1)(lambda name: CASES[name]())
    for line in sys.stdin:
        run = prepared(line.strip())
        start = time.process_time()
        run()
        print(time.process_time() - start, flush=True)


def seconds(worker: subprocess.Popen[str], name: str) -> float:
    print(name, file=worker.stdin, flush=True)
    return float(worker.stdout.readline())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("other", help="the other checkout")
    parser.add_argument("cases", nargs="*", default=list(CASES))
    arguments = parser.parse_args()
    if arguments.other == "-":
        serve()
        return
    workers = [
        subprocess.Popen(
            [sys.executable, __file__, "-"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=os.environ | {"PYTHONPATH": str(folder)},
        )
        for folder in (Path(arguments.other).resolve(), Path(__file__).resolve().parents[1])
    ]
    for name in arguments.cases:
        for worker in workers:
            seconds(worker, name)
        pairs_of_runs: list[list[float]] = []
        while len(pairs_of_runs) < FEWEST_RUNS or np.sum(pairs_of_runs) < SECONDS:
            pairs_of_runs.append([seconds(worker, name) for worker in workers])
        other, this = np.transpose(pairs_of_runs)
        print(
            f"{name}: {np.median(other):.4g} s there, {np.median(this):.4g} s here, {np.median(this / other):.2f}",
            flush=True,
        )
    for worker in workers:
        worker.communicate()


if __name__ == "__main__":
    main()
