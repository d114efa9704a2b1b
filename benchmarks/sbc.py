"""Simulation-based calibration of NUTS (Talts et al. 2018).

    python benchmarks/sbc.py [--replications 200] [--workers N | --scheduler ADDRESS] [CASE ...]

Each replication draws parameters and scales from the prior, rankings from the model, and then the posterior. If all is
right, the true value's rank among the posterior draws is uniform. That is tested, by χ² on ten bins, for a difference
in utility, the log-likelihood, each scale, the first of each kind of parameter that the family has, and the means and
correlations of a population of slopes. The case "wrong" fits data that is counted three times, and must fail.
"""

import argparse
import warnings
from collections import defaultdict
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

import bayesdyad as bd
from bayesdyad.inference.tasks import run_tasks

CASES = {
    "items": lambda: (bd.Items(), None),
    "bilinear": lambda: (bd.Bilinear(), None),
    "ties": lambda: (bd.Items(), bd.PlackettLuceFamily(tie_sizes=[2])),
    "varying": lambda: (bd.Items() + bd.Varying("who"), None),
    "correlated": lambda: (bd.Linear(scale=1) + bd.Varying("who", ["x0", "x1", "x2"], correlated=True), None),
    "lovasz-mallows": lambda: (bd.Items(), bd.LovaszMallowsFamily(bd.lovasz.DCG())),
    "reliability": lambda: (bd.Items(), bd.PlackettLuceFamily(scale_by="who")),
    "raters": lambda: (bd.Items(), bd.PlackettLuceFamily([2], scale_by="who", ties_by="who")),
    "damping": lambda: (bd.Items(), bd.PlackettLuceFamily(damping=True)),
    "nested-logit": lambda: (bd.Items(), bd.NestedLogitFamily({"first": [0, 1], "second": [2, 3]})),
    "thurstone": lambda: (bd.Items(), bd.ThurstoneFamily()),
    "drift": lambda: (bd.Items() + bd.Drift(), None),
    "wrong": lambda: (bd.Items(), None),
}
RANKINGS, ITEMS, KEPT, THINNING = 20, 4, 99, 4
# The survey of the case "correlated".
PEOPLE = 30
TASKS = 3


def quantities(fit: bd.Fit, data: bd.Rankings) -> dict[str, np.ndarray]:
    posterior = fit.posterior
    which, family = posterior.evenly_spaced(KEPT), posterior.family
    utility, extras, likelihood = posterior.utilities(data, which), posterior.extras(which), family.likelihood(data)
    first, second = np.argsort(data.item_codes[:ITEMS])[:2]
    return {
        "utility": utility[:, first] - utility[:, second],
        "log-likelihood": np.array(
            [likelihood.evaluate(u, [e[d] for e in extras])[0].sum() for d, u in enumerate(utility)]
        ),
        **{table.name: table.values.ravel()[which] for table in posterior.scales()},
        **{block.stem: extra[:, 0] for block, extra in zip(family.blocks, extras, strict=True)},
        **{name: values.ravel()[which] for name, values in population_quantities(fit).items()},
    }


def population_quantities(fit: bd.Fit) -> dict[str, np.ndarray]:
    if not fit.posterior.specification.has_joint_slopes:
        return {}
    population = fit.population()
    slopes = population["slope"].values
    means = {f"mean {slope}": population["mean"].sel(slope=slope).values for slope in slopes}
    correlations = {
        f"correlation {first} {second}": population["correlation"].sel(slope=first, other_slope=second).values
        for first, second in combinations(slopes, 2)
    }
    return means | correlations


def simulate(case: str, rng: np.random.Generator) -> tuple[bd.Fit, bd.Rankings]:
    """Return a draw from the prior, and rankings under it."""
    utility, family = CASES[case]()
    if case == "correlated":
        table = pd.MultiIndex.from_product([range(PEOPLE * TASKS), range(ITEMS)], names=["ranking", "item"]).to_frame(
            index=False
        )
        features = ["x0", "x1", "x2"]
        table[features] = rng.normal(size=(len(table), len(features)))
        table["who"] = table["ranking"] // TASKS
        columns = {"dyad_features": features, "groups": ["who"]}
        blank = bd.Rankings.from_long(table.assign(rank=table["item"] + 1), **columns)
        truth = bd.Model(blank, utility, family).sample_prior(1, random_seed=rng)
        ranks = truth.sample_rankings(dyads=blank, random_seed=rng).values.ravel()
        return truth, bd.Rankings.from_long(table.assign(rank=ranks), **columns)
    design = {"context_features": rng.normal(size=(RANKINGS, 1)), "groups": {"who": np.arange(RANKINGS) % 5}}
    if case == "drift":
        design["time"] = (np.arange(RANKINGS) // 2) ** 1.5
    blank = bd.Rankings.from_scores(rng.random((RANKINGS, ITEMS)), **design)
    truth = bd.Model(blank, utility, family).sample_prior(1, random_seed=rng)
    return truth, bd.Rankings.from_wide(truth.sample_rankings(dyads=blank, random_seed=rng)[0].to_pandas(), **design)


def replication(case: str, seed: int) -> dict[str, int]:
    """Return the rank of each true quantity, from 0 to 99."""
    rng = np.random.default_rng([seed, len(case)])
    utility, family = CASES[case]()
    truth, data = simulate(case, rng)
    fitted = replace(data, weights=3 * data.weights) if case == "wrong" else data
    fit = bd.Model(fitted, utility, family).fit("nuts", KEPT * THINNING, 1, rng, progressbar=False, target_accept=0.9)
    true, drawn = quantities(truth, data), quantities(fit, data)
    return {name: int((drawn[name] < true[name]).sum()) for name in true}


def p_values(case: str, replications: int, client: Any = None) -> pd.Series:
    ranks = defaultdict(list)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", bd.BayesDyadWarning)  # No replication is discarded, whatever it warns of.
        for found in run_tasks(replication, [(case, seed) for seed in range(replications)], client):
            for name, rank in found.items():
                ranks[name].append(rank // 10)
    return pd.Series({name: stats.chisquare(np.bincount(bins, minlength=10)).pvalue for name, bins in ranks.items()})


def main() -> None:
    import workers  # Beside this file, so on the path only when it is run as a script.

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--replications", type=int, default=200)
    workers.add_options(parser)
    arguments = parser.parse_args()
    with workers.connect(arguments) as client:
        for case in arguments.cases:
            found = p_values(case, arguments.replications, client)
            verdict = "uniform" if found.min() > 0.01 / len(found) else "NOT UNIFORM"
            print(f"{case}: {verdict}; p = {', '.join(f'{name} {p:.2g}' for name, p in found.items())}", flush=True)


if __name__ == "__main__":
    main()
