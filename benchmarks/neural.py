"""Neural() at default settings: held-out log-likelihood and CPU seconds by each method, and interval coverage.

    python benchmarks/neural.py sets [SET ...] [--methods auto map] [--peer FILE]
    python benchmarks/neural.py coverage [--replications 24]

A quarter of each label ranking set is held out, of which at most 2,000 rankings are scored. The peer's file gives
``build(x, orderings)``, and ``sample(model, chains=, draws=)``, which returns its draws and its CPU seconds.
"""

import argparse
import runpy
import time

import numpy as np
import pandas as pd
from scipy import stats

import bayesdyad as bd

MAX_SCORED_RANKINGS = 2000
TRAIN_COUNT, TEST_COUNT, ITEM_COUNT, FEATURE_COUNT = 160, 40, 6, 4


def split_rankings(name: str) -> tuple[bd.Rankings, bd.Rankings]:
    data = bd.datasets.fetch_label_ranking(name)
    is_test = np.random.default_rng(2718).permutation(len(data)) % 4 == 0
    return data[~is_test], data[is_test][:MAX_SCORED_RANKINGS]


def time_peer(path: str, train: bd.Rankings) -> float:
    functions = runpy.run_path(path)
    features = stats.zscore(train.context_features.iloc[train.context_codes[train.offsets[:-1]]].to_numpy(float))
    model = functions["build"](features, train.item_codes.reshape(len(train), -1).astype(np.int64))
    return functions["sample"](model, chains=4, draws=1000)[1]


def score_sets(arguments: argparse.Namespace) -> None:
    for method in arguments.methods:  # Compiles.
        bd.Model(split_rankings("iris")[0], bd.Neural()).fit(method, draws=10, random_seed=0, progressbar=False)
    for name in arguments.sets or bd.datasets.LABEL_RANKING_SETS:
        train, test = split_rankings(name)
        for method in arguments.methods:
            start = time.process_time()
            fit = bd.Model(train, bd.Neural()).fit(method, random_seed=0, progressbar=False)
            seconds = time.process_time() - start
            score = fit.score(test)[["mean_log_likelihood", "kendall_tau"]].round(3).to_dict()
            chain_count = fit.posterior.draws.shape[0]
            print(f"{name}, {fit.method}: {score}, {chain_count} chain(s), {seconds:.0f} CPU s", flush=True)
        if arguments.peer:
            print(f"{name}, peer: {time_peer(arguments.peer, train):.0f} CPU s", flush=True)


def compute_coverage(seed: int) -> float:
    """Return the fraction of new contexts' centred utilities in their 90% intervals, for one draw from the prior."""
    rng = np.random.default_rng(seed)
    features = pd.DataFrame(rng.normal(size=(TRAIN_COUNT + TEST_COUNT, FEATURE_COUNT))).add_prefix("x")
    noise = rng.gumbel(size=(TRAIN_COUNT, ITEM_COUNT))

    def build_model(scores: np.ndarray) -> bd.Model:
        return bd.Model(bd.Rankings.from_scores(scores, context_features=features[:TRAIN_COUNT]), bd.Neural())

    utility = build_model(noise).sample_prior(1, random_seed=rng).utility(features).to_numpy()[0, 0]
    fit = build_model(utility[:TRAIN_COUNT] + noise).fit(random_seed=rng, progressbar=False)
    draws = fit.utility(features[TRAIN_COUNT:])
    lower, upper = (draws - draws.mean("item")).quantile([0.05, 0.95], ("chain", "draw")).to_numpy()
    expected = (utility - utility.mean(axis=1, keepdims=True))[TRAIN_COUNT:]
    return float(np.mean((lower < expected) & (expected < upper)))


def measure_coverage(arguments: argparse.Namespace) -> None:
    coverages = [compute_coverage(seed) for seed in range(arguments.replications)]
    print(f"90% intervals cover {np.mean(coverages):.3f} ± {stats.sem(coverages):.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(required=True)
    sets = commands.add_parser("sets")
    sets.add_argument("sets", nargs="*", help="by default, all")
    sets.add_argument("--methods", nargs="+", default=["auto", "map"])
    sets.add_argument("--peer", metavar="FILE")
    sets.set_defaults(run=score_sets)
    coverage = commands.add_parser("coverage")
    coverage.add_argument("--replications", type=int, default=24)
    coverage.set_defaults(run=measure_coverage)
    arguments = parser.parse_args()
    arguments.run(arguments)


if __name__ == "__main__":
    main()
