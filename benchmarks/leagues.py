"""Whether the search for a drift's rate stays finite, on leagues of varied size, spread, drift and number of matches.

    python benchmarks/leagues.py [--count 200]

A fit diverges if it raises, or if its rate is 20 times both the truth and the prior's median. The Laplace approximation
is not allowed to fall back on NUTS, so that it answers for itself.
"""

import argparse

import numpy as np
import pandas as pd

import bayesdyad as bd
from bayesdyad.errors import holding_warnings

DAY_COUNT = 40


def simulate_league(rng: np.random.Generator) -> tuple[bd.Rankings, float]:
    """Return matches, and the true rate of drift."""
    team_count = int(np.exp(rng.uniform(np.log(3), np.log(30))))
    match_count = int(team_count * np.exp(rng.uniform(np.log(4), np.log(60))))
    rate = rng.choice([0.0, 0.05, 0.3])
    worths = rng.normal(0, rng.choice([0.3, 1.0, 3.0]), team_count)
    worths = worths + rng.normal(0, rate, (DAY_COUNT, team_count)).cumsum(axis=0)
    day = np.sort(rng.integers(DAY_COUNT, size=match_count))
    left, right = rng.random((match_count, team_count)).argsort()[:, :2].T
    winner = np.where(worths[day, left] - worths[day, right] > rng.logistic(size=match_count), "left", "right")
    table = pd.DataFrame({"left": left, "right": right, "winner": winner, "day": day})
    return bd.Rankings.from_pairs(table, time="day"), rate


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--count", type=int, default=200)
    bd.limits.SAMPLING_BUDGET = 0
    rows = []
    for seed in range(parser.parse_args().count):
        with holding_warnings():
            data, rate = simulate_league(np.random.default_rng(seed))
            model = bd.Model(data, bd.Items() + bd.Drift())
            reference = max(rate, model.specification.blocks[-1].prior.rate)
            for method in ("map", "laplace"):
                try:
                    draws = model.fit(method, 100, 2, random_seed=seed, progressbar=False).posterior.draws
                    ratio, has_problem = draws.variables["drift_scale"].mean() / reference, bool(draws.problems)
                except bd.BayesDyadError:
                    ratio, has_problem = np.inf, True
                rows.append({"method": method, "diverged": not ratio < 20, "failed check": has_problem, "ratio": ratio})
    print(pd.DataFrame(rows).groupby("method").agg({"diverged": "sum", "failed check": "sum", "ratio": "max"}))


if __name__ == "__main__":
    main()
