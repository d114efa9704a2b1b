"""A utility that no short polynomial fits: section 4.4.5 of Schäfer (2018).

    python models/landscape.py [--quick] [--plot FILE]

The truth is a network of 25 sigmoid units with weights uniform on ±15, over a grid of 20 contexts by 20 items. Each
ranking has five dyads from anywhere on the grid. The thesis's own network is not published, so its figures are for
another draw of the truth.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.special import expit

import bayesdyad as bd

GRID = np.linspace(-1, 1, 20)
MODELS = {
    "Neural": (bd.Neural(features=["x", "y"]), 0.944),
    "Kernel": (bd.Kernel(["x", "y"], length_scale=0.4), np.nan),
    "x·y": (bd.Linear(feature_map=lambda dyads: dyads["x"] * dyads["y"]), 0.380),
    "[x, 1] W [y, 1]": (bd.Bilinear(["x", "y"]), 0.644),
    "[x, x², 1] W [y, y², 1]": (bd.Bilinear(), 0.852),
}


def simulate(count: int, rng: np.random.Generator) -> tuple[np.ndarray, bd.Rankings]:
    x, y, bias, output = rng.uniform(-15, 15, (4, 25))
    truth = expit(GRID[:, None, None] * x + GRID[None, :, None] * y + bias) @ output
    cells = np.concatenate([rng.choice(truth.size, 5, replace=False) for _ in range(count)])
    table = pd.DataFrame({"ranking": np.arange(len(cells)) // 5, "context": cells // 20, "item": cells % 20})
    return truth, bd.Rankings.from_long(
        table.assign(score=truth.flat[cells] + rng.gumbel(size=len(cells))),
        score="score",
        context="context",
        context_features=pd.DataFrame({"x": GRID, "x²": GRID**2}),
        item_features=pd.DataFrame({"y": GRID, "y²": GRID**2}),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    parser.add_argument("--plot", type=Path)
    arguments = parser.parse_args()
    truth, data = simulate(150 if arguments.quick else 550, np.random.default_rng(0))
    surfaces, results = {"Truth": truth}, pd.DataFrame(columns=["τ", "thesis"], dtype=float)
    for name, (utility, thesis) in MODELS.items():
        fit = bd.Model(data[:-50], utility).fit("map", random_seed=0, progressbar=False)
        results.loc[name] = fit.score(data[-50:])["kendall_tau"], thesis
        surfaces[name] = fit.utility(data.context_features.sort_index()).mean(("chain", "draw")).to_numpy()
    print(results.round(3))
    if arguments.plot:
        figure = Figure(figsize=(9, 6), layout="constrained")
        for ax, (name, surface) in zip(figure.subplots(2, 3).flat, surfaces.items(), strict=True):
            ax.contourf(GRID, GRID, surface.T, 15)
            ax.set(
                title=name + (f", τ = {results.loc[name, 'τ']:.2f}" if name in MODELS else ""), xlabel="x", ylabel="y"
            )
        figure.savefig(arguments.plot, dpi=130)


if __name__ == "__main__":
    main()
