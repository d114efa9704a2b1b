"""Time the Lovász-Mallows sums and whole fits in CPU seconds, and measure the approximation and the calibration.

python benchmarks/lovasz.py [kernels] [fits] [bethe] [calibration]
"""

import argparse
import time
import timeit
import warnings
from collections.abc import Callable
from functools import partial
from unittest import mock

import numpy as np
import pymc as pm

import bayesdyad as bd
from bayesdyad.kernels.mallows.scores import log_normalisers
from bayesdyad.lovasz import DCG, Cut, Submodular, TopK


def seconds(function: Callable[[], object]) -> float:
    function()
    timer = timeit.Timer(function, timer=time.process_time)
    number = timer.autorange()[0]
    return min(timer.repeat(3, number)) / number


def simulated(utility: np.ndarray, f: Submodular, count: int, rng: np.random.Generator) -> bd.Rankings:
    family, size = bd.LovaszMallowsFamily(f), len(utility)
    order = family.draw(np.tile(utility, count), size * np.arange(count + 1), [], rng, ties=False)[0]
    return bd.Rankings.from_orderings((order.reshape(count, size) % size).tolist(), items=list(range(size)))


def kernels(rng: np.random.Generator) -> None:
    print("Value and gradient")
    cases = [(f, size, 1, size) for size in (8, 12, 20) for f in (DCG(), Cut(rng.random((size, size)) / size))]
    cases += [(TopK(10), 1000, 1, 10), (TopK(10), 1000, 1, 1000), (TopK(50), 1000, 1, 50), (DCG(3), 1000, 1, 3)]
    for f, size, count, k in [*cases, (DCG(), 16, 1, 16), (DCG(), 16, 1000, 16)]:
        orderings = np.argsort(rng.random((count, size)))[:, :k].tolist()
        data = bd.Rankings.from_orderings(orderings, items=list(range(size)), unranked="below")
        likelihood = bd.LovaszMallowsFamily(f).resolve(data).likelihood(data)
        taken = seconds(partial(likelihood.evaluate, rng.normal(size=size)[data.item_codes], []))
        print(f"  {f!r:<15} {size:>5} items, {k:>4} places seen, {count:>4} ranking(s): {1e6 * taken:>10,.1f} µs")
    for size in (8, 12, 16):
        arguments = DCG().table(np.arange(size)), np.arange(size)[None], np.array([30.0]), np.array([4096])
        print(f"  scores, θ = 30 {size:>6} items: {1e3 * seconds(partial(log_normalisers, *arguments)):.2f} ms")


def fits(rng: np.random.Generator) -> None:
    print("Whole fits, 4 chains of 1,000 draws, after a short run that compiles")
    twelve, potatoes = simulated(np.linspace(8, -8, 12), DCG(), 200, rng), bd.datasets.fetch_potatoes()
    scores = pm.draw(bd.LovaszMallowsScores.dist(np.arange(12), 60.0, DCG(), size=8), random_seed=rng)

    def lovasz_mallows(f: Submodular | str, **options: int) -> bd.Fit:
        model = bd.Model(twelve, bd.Items(), bd.LovaszMallowsFamily(f))
        return model.fit(random_seed=0, progressbar=False, **options)

    for name, fit in {
        "Lovász-Mallows, DCG, 200 rankings of 12 items": partial(lovasz_mallows, DCG()),
        "the same with learned increments": partial(lovasz_mallows, "learn"),
        "Mallows, 12 rankings of 20 potatoes": partial(bd.aggregate.ranking_consensus, potatoes, random_seed=0),
        "consensus of 8 scorers on 12 items": partial(bd.aggregate.score_consensus, scores, random_seed=0),
    }.items():
        with warnings.catch_warnings(action="ignore", category=bd.ConvergenceWarning):
            fit(draws=10, tune=10, chains=1)
        start = time.process_time()
        result = fit()
        taken, summary = time.process_time() - start, result.summary()
        print(f"  {name}: {taken:.1f} s, R-hat {summary['r_hat'].max():.3f}, ESS {summary['ess_bulk'].min():.0f}")


def bethe(rng: np.random.Generator) -> None:
    print("The Bethe approximation against the exact value: the largest absolute error in 5 random utilities")
    print("  f          items  sd   log p  gradient  rank marginal  pairwise  draws' mean rank, in standard errors")
    cases = [(DCG(), size, spread) for size in (12, 18) for spread in (1, 5, 25)]
    for f, size, spread in [*cases, (DCG(3), 50, 1), (DCG(3), 50, 5)]:
        data, errors = bd.Rankings.from_orderings([list(range(size))]), []
        family = bd.LovaszMallowsFamily(f, "bethe").resolve(data)
        for utility in rng.normal(0, spread, (5, 1, size)):
            calls = [
                partial(lambda u, family, data: family.likelihood(data).evaluate(u[0], [])[:2], utility, family, data),
                partial(
                    lambda u, family: (family.rank_marginals(u, [], u.size), family.pairwise(u, [])), utility, family
                ),
            ]
            exact = [value for call in calls for value in call()]
            with mock.patch.object(bd.limits, "LATTICE_ITEMS", 2):
                approximate = [value for call in calls for value in call()]
                order = family.draw(np.tile(utility[0], 500), size * np.arange(501), [], rng, ties=False)[0]
            mean, square = (exact[2][0] @ np.arange(size) ** power for power in (1, 2))
            gap = np.abs(np.argsort(order.reshape(500, size)).mean(axis=0) - mean)
            error = np.sqrt(np.maximum(square - mean**2, 1 / 500) / 500)
            errors.append(
                [*(np.abs(a - b).max() for a, b in zip(exact, approximate, strict=True)), (gap / error).max()]
            )
        print(f"  {f!r:<10} {size:>4} {spread:>4}" + "".join(f"{error:>10.3f}" for error in np.max(errors, axis=0)))


def calibration(rng: np.random.Generator, runs: int = 100) -> None:
    quantiles = []
    for _ in range(runs):
        truth = rng.normal(0, 3, 6)
        with warnings.catch_warnings(action="ignore", category=bd.BayesDyadWarning):
            model = bd.Model(simulated(truth, DCG(), 40, rng), bd.Items(scale=3), bd.LovaszMallowsFamily(DCG()))
            fit = model.fit(draws=400, tune=100, chains=1, random_seed=rng, progressbar=False)
        quantiles.append((fit.utility().to_numpy().reshape(-1, 6) < truth - truth.mean()).mean(axis=0))
    print(f"Coverage of NUTS intervals in {runs} data sets of 40 rankings of 6 items, with worths from the prior")
    for level in (0.5, 0.9):
        covered = (np.abs(np.array(quantiles) - 0.5) < level / 2).mean(axis=1)
        print(f"  {level:.0%}: {covered.mean():.3f} ± {covered.std(ddof=1) / np.sqrt(runs):.3f}")


def main() -> None:
    parts = {part.__name__: part for part in (kernels, fits, bethe, calibration)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; by default all")
    names = parser.parse_args().parts or list(parts)
    if unknown := set(names) - set(parts):
        parser.error(f"no part is called {', '.join(unknown)}")
    for name in names:
        parts[name](np.random.default_rng(0))


if __name__ == "__main__":
    main()
