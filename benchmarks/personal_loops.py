"""How well a loop that starts from a fit learns a new respondent's order, against a loop that starts from nothing.

    python benchmarks/personal_loops.py [--sets game maxdiff electricity] [--people 100] [--seed 0]

Game: each held-out respondent answers pairs from their own ranking of six platforms, and the fit has the other four
fifths. MaxDiff and electricity: people are drawn from the posterior of a hierarchical fit to the whole study, and
answer with Gumbel noise; the fits that a loop starts from have 300 respondents. The figure is Kendall's τ between the
loop's standings and the respondent's own order.
"""

import argparse
import time
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import kendalltau

import bayesdyad as bd

CHECKPOINTS = (0, 5, 10)
TRAINING_RESPONDENTS = 300
FOLDS = 5


class Respondent(NamedTuple):
    utility: pd.Series
    noise_scale: float
    # By label, what makes a loop for this respondent from a seed.
    loops: dict[str, Callable[[int], bd.Elicitation]]


def fit(data: bd.Rankings, utility: object, method: str = "laplace") -> bd.Fit:
    return bd.Model(data, utility).fit(method, random_seed=0, progressbar=False)


def list_game_respondents(people: int, rng: np.random.Generator) -> Iterator[Respondent]:
    data = bd.datasets.fetch_game()
    folds = rng.permutation(len(data)) % FOLDS
    for fold in range(FOLDS):
        train = data[folds != fold]
        fits = {"pooled": fit(train, bd.Items()), "features": fit(train, bd.Linear() + bd.Bilinear())}
        for row in np.flatnonzero(folds == fold)[: people // FOLDS]:
            own = data[[row]]
            loops = {"nothing": lambda seed: bd.Elicitation(bd.Items(), items=data.items, random_seed=seed)}
            for label, start in fits.items():
                loops[label] = lambda seed, start=start, own=own: bd.Elicitation(start, dyads=own, random_seed=seed)
            yield Respondent(-own.to_wide().iloc[0], 0.0, loops)


def simulate_respondents(name: str, people: int, rng: np.random.Generator) -> Iterator[Respondent]:
    if name == "maxdiff":
        data = bd.datasets.fetch_political_maxdiff()
        [group] = data.groups.columns
        pooled, varying = bd.Items(), bd.Varying(group, correlated=True)
        items = pd.DataFrame(index=data.items)
    else:
        data = bd.datasets.fetch_electricity()
        group = "id"
        items = data.dyad_features.drop_duplicates().reset_index(drop=True).add_prefix("offer ", axis=0)
        pooled, varying = bd.Linear(), bd.Varying(group, list(items.columns), correlated=True)
    offer = items.rename_axis("item").reset_index().assign(**{group: "new"})
    draws = fit(data, pooled + varying).utility(dyads=offer).sel(item=items.index).to_numpy().reshape(-1, len(items))
    train = data[data.units(group) < TRAINING_RESPONDENTS]
    loops = {"nothing": lambda seed: bd.Elicitation(pooled, items=items, random_seed=seed)}
    for label, start in {"pooled": fit(train, pooled), "hierarchical": fit(train, pooled + varying)}.items():
        loops[label] = lambda seed, start=start: bd.Elicitation(start, items=items, random_seed=seed)
    for utility in rng.permutation(draws)[:people]:
        yield Respondent(pd.Series(utility, items.index), 1.0, loops)


def run_loop(loop: bd.Elicitation, respondent: Respondent, seed: int, seconds: list[float]) -> list[float]:
    rng = np.random.default_rng(seed)
    taus = []
    for count in range(max(CHECKPOINTS) + 1):
        start = time.process_time()
        query = loop.ask()
        seconds.append(time.process_time() - start)
        if count in CHECKPOINTS:
            estimate = loop.standings(query.context)["utility"]
            taus.append(kendalltau(estimate, respondent.utility[estimate.index]).statistic)
        noisy = respondent.utility[list(query.items)] + respondent.noise_scale * rng.gumbel(size=len(query.items))
        loop.tell(query, noisy.sort_values(ascending=False).index.tolist())
    return taus


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--sets", nargs="+", default=["game", "maxdiff", "electricity"])
    parser.add_argument("--people", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", bd.BayesDyadWarning)
    for name in arguments.sets:
        rng = np.random.default_rng(arguments.seed)
        if name == "game":
            respondents = list_game_respondents(arguments.people, rng)
        else:
            respondents = simulate_respondents(name, arguments.people, rng)
        taus, seconds = defaultdict(list), defaultdict(list)
        for seed, respondent in enumerate(respondents):
            for label, make_loop in respondent.loops.items():
                taus[label].append(run_loop(make_loop(seed), respondent, seed, seconds[label]))
        print(f"{name}, {len(taus['nothing'])} people: τ after {CHECKPOINTS} pairs; gain over nothing; s a question")
        for label, values in taus.items():
            gains = pd.DataFrame(np.subtract(values, taus["nothing"]))
            cells = [f"{gain:+.3f} ± {error:.3f}" for gain, error in zip(gains.mean(), gains.sem(), strict=True)]
            timing = f"median {np.median(seconds[label]):.3f}, 99% {np.quantile(seconds[label], 0.99):.3f}"
            print(f"  {label:13}", np.mean(values, axis=0).round(3), *cells[1:], timing, sep="  ", flush=True)


if __name__ == "__main__":
    main()
