"""Time the likelihood kernels, against np.exp and on survey answers, and the fit of a tie model on long rankings.

python benchmarks/kernels.py [--skaters 00006-00000001.toc]
"""

import argparse
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

import bayesdyad as bd
from bayesdyad.kernels.layout import BELOW, TIED, UNORDERED
from bayesdyad.kernels.likelihoods.dispatch import LIKELIHOODS
from bayesdyad.kernels.likelihoods.plackett_luce import strict


def seconds(function: Callable[[], object], number: int) -> float:
    function()
    return min(timeit.repeat(function, number=number, repeat=7)) / number


def time_short_answers(count: int = 4500) -> None:
    def best_worst(size: int) -> list[int]:
        return [BELOW, BELOW, *[UNORDERED] * (size - 3), BELOW]

    cases = [("strict", [BELOW, BELOW, *[UNORDERED] * (size - 2)]) for size in (3, 4, 5)]
    cases += [(name, best_worst(size)) for name in ("unordered", "sequential", "paired") for size in (4, 6)]
    cases += [("ties", [BELOW, TIED])]
    print("likelihood  size   kernel ns")
    for name, pattern in cases:
        links = np.tile(np.array(pattern, np.int8), count)
        utility = np.random.default_rng(0).normal(size=len(links))
        design = np.arange(count + 1) * len(pattern), links, np.ones(count), np.array([-np.inf, 0.0, 0.0])
        each = seconds(partial(LIKELIHOODS[name], utility, *design), 50) / len(links)
        print(f"{name:<11} {len(pattern):>4} {1e9 * each:>11.1f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--skaters", type=Path, help="PrefLib's European Championships men's short programme")
    arguments = parser.parse_args()
    print("rankings × items   kernel ns   np.exp ns   ratio")
    for count, size in ((246, 72), (5000, 10), (50_000, 2)):
        utility = np.random.default_rng(0).normal(size=count * size)
        design = np.arange(count + 1) * size, np.zeros(count * size, np.int8), np.ones(count), np.zeros(0)
        ours, floor = (
            1e9 * seconds(f, 50) / len(utility) for f in (partial(strict, utility, *design), partial(np.exp, utility))
        )
        print(f"{count:>8} × {size:<5} {ours:>11.1f} {floor:>11.1f} {ours / floor:>7.1f}")
    time_short_answers()
    if arguments.skaters:
        data = bd.read(arguments.skaters)
        data = data.select(items=data.items.drop(data.describe().unbeaten))
        fit = seconds(lambda: bd.Model(data, bd.Items()).fit("mle").summary(ci_prob=0.95), 1)
        print(f"Skaters, with ties, maximum likelihood and standard errors: {fit:.3f} s")


if __name__ == "__main__":
    main()
