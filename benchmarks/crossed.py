"""Votes with three correlated slopes by each rater and each prompt: the Laplace approximation beside R's glmmTMB.

    python benchmarks/crossed.py [--peer FILE.R]

The R file takes a CSV (left_wins, rater, prompt, and the differences x1 to x3) and a path for its estimates (mean,
rater_sd, prompt_sd), and prints its CPU seconds.
"""

import argparse
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import bayesdyad as bd

FEATURES = ["x1", "x2", "x3"]


def simulate_votes(vote_count: int, rater_count: int, prompt_count: int) -> pd.DataFrame:
    rng = np.random.default_rng(1)
    votes = pd.DataFrame(rng.normal(size=(vote_count, 3)), columns=FEATURES)
    slopes = np.tile([1.0, -0.5, 0.3], (vote_count, 1))
    for name, count, sd in (("rater", rater_count, 0.7), ("prompt", prompt_count, 0.4)):
        votes[name] = rng.integers(count, size=vote_count)
        slopes += rng.multivariate_normal(np.zeros(3), sd**2 * (0.6 * np.eye(3) + 0.4), count)[votes[name]]
    return votes.assign(left_wins=1 * (np.vecdot(slopes, votes[FEATURES].to_numpy()) > rng.logistic(size=vote_count)))


def fit_votes(votes: pd.DataFrame) -> bd.Fit:
    left = votes.assign(vote=votes.index, item="left", chosen=votes["left_wins"] == 1)
    right = left.assign(item="right", chosen=~left["chosen"], **dict.fromkeys(FEATURES, 0.0))
    table = pd.concat([left, right], ignore_index=True)
    data = bd.Rankings.from_choices(table, "vote", "item", groups=["rater", "prompt"], dyad_features=FEATURES)
    model = bd.Model(data, "0 + x1 + x2 + x3 + (x1 + x2 + x3 | rater) + (x1 + x2 + x3 | prompt)")
    return model.fit("laplace", random_seed=0, progressbar=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--peer", type=Path)
    peer = parser.parse_args().peer
    fit_votes(simulate_votes(1000, 40, 20))  # Compiles.
    votes = simulate_votes(30_000, 1000, 300)
    start = time.process_time()
    fit = fit_votes(votes)
    seconds = time.process_time() - start
    rows = [f"{name}[{feature}]" for name in ("beta", "by_rater_spread", "by_prompt_spread") for feature in FEATURES]
    table = fit.summary().loc[rows, ["mean", "sd"]]
    print(f"bayesdyad, {fit.method}: {seconds:.1f} CPU s", flush=True)
    if peer:
        with tempfile.TemporaryDirectory() as directory:
            votes_path, estimates_path = Path(directory, "votes.csv"), Path(directory, "estimates.csv")
            votes.to_csv(votes_path, index=False)
            peer_seconds = float(subprocess.check_output(["Rscript", peer, votes_path, estimates_path]).split()[-1])
            table["glmmTMB"] = pd.read_csv(estimates_path).to_numpy().T.ravel()
        table["gap in sd"] = (table["mean"] - table["glmmTMB"]) / table["sd"]
        print(f"glmmTMB: {peer_seconds:.1f} CPU s, {peer_seconds / seconds:.1f} times as long")
    print(table.round(3).to_string())


if __name__ == "__main__":
    main()
