"""A leaderboard of 59 language models from the LLMFAO crowd votes, with ties, rank intervals and an Elo scale.

python models/llm_leaderboard.py [--quick] [--plot FILE]
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import bayesdyad as bd

# 400 Elo points are odds of ten to one, among the votes that are not ties.
ELO_PER_UTILITY, AVERAGE_ELO, CI_PROB = 400 / np.log(10), 1000, 0.95


def leaderboard(fit: bd.Fit) -> pd.DataFrame:
    ranks = fit.utility_ranks(ci_prob=CI_PROB).loc["all"]
    elo = AVERAGE_ELO + ELO_PER_UTILITY * fit.contrasts(ci_prob=CI_PROB).loc["all", ["mean", "lower", "upper"]]
    board = elo.loc[ranks.index].set_axis(["Elo", "Elo low", "Elo high"], axis=1).round().astype(int)
    board[["rank", "best rank", "worst rank", "votes"]] = ranks[["median", "lower", "upper", "rankings"]].astype(int)
    return board.assign(**{"P(best)": ranks["p_best"].round(3)}).rename_axis("model")


def draw(board: pd.DataFrame, path: Path) -> None:
    figure = Figure(figsize=(8, 11), layout="constrained")
    panels = figure.subplots(1, 2, sharey=True)
    columns = (("Elo", "Elo low", "Elo high"), ("rank", "best rank", "worst rank"))
    for ax, (middle, low, high) in zip(panels, columns, strict=True):
        ax.hlines(range(len(board)), board[low], board[high])
        ax.plot(board[middle], range(len(board)), "o", markersize=3)
        ax.set_xlabel(f"{middle}, with {CI_PROB:.0%} interval")
        ax.grid(alpha=0.2)
    panels[0].set_yticks(range(len(board)), board.index, fontsize=7, parse_math=False)
    panels[0].set_ylim(len(board), -1)
    figure.savefig(path, dpi=130)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="use the Laplace approximation")
    parser.add_argument("--plot", type=Path)
    arguments = parser.parse_args()
    fit = bd.Model(bd.datasets.fetch_llmfao(), bd.Items()).fit("laplace" if arguments.quick else "nuts", random_seed=0)
    board = leaderboard(fit)
    print(fit, board.to_string(), sep="\n")
    first, second = board.index[:2]
    tie = fit.pairwise_probabilities(items=[first, second], of="tie")[0, 0, 1].item()
    better = fit.pairwise_probabilities(items=[first, second], of="utility")[0, 0, 1].item()
    print(f"{first} is better than {second} with probability {better:.2f}; a vote between them ties with {tie:.2f}.")
    if arguments.plot:
        draw(board, arguments.plot)


if __name__ == "__main__":
    main()
