"""What item features are worth when rankings are few: the learning curves of section 7.1.1 of Schäfer (2018).

    python models/learning_curves.py [--quick] [--plot FILE]

The truth is bilinear, with weights drawn from Normal(1, 9), and 30% of the items are missing from each training
ranking.
"""

import argparse
import runpy
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from checkpoints import Checkpoints
from matplotlib.figure import Figure

import bayesdyad as bd

BASELINES = runpy.run_path(str(Path(__file__).parents[1] / "benchmarks" / "baselines.py"))
UTILITIES = {
    "Bilinear": bd.Bilinear(),
    "Bilinear, no item features": bd.Bilinear(["x1", "x2"]),
    "Neural": bd.Neural(),
}


def simulate(labels: int, training: int, seed: int) -> tuple[bd.Rankings, bd.Rankings]:
    rng = np.random.default_rng([labels, seed])
    items, W = pd.DataFrame(rng.normal(size=(labels, 4))).add_prefix("y"), rng.normal(1, 9, (3, 4))

    def rankings(count: int, missing: float) -> bd.Rankings:
        x = pd.DataFrame(rng.normal(size=(count, 2)), columns=["x1", "x2"])
        scores = np.column_stack([np.ones(count), x]) @ W @ items.to_numpy().T + rng.gumbel(size=(count, labels))
        scores[rng.random(scores.shape) < missing] = np.nan
        return bd.Rankings.from_scores(scores, context_features=x, item_features=items, unranked="omit")

    test = rankings(300, 0.0)
    return rankings(training, 0.3), test


def taus(labels: int, training: int, seed: int) -> dict[str, float]:
    train, test = simulate(labels, training, seed)
    fits = {name: bd.Model(train, u).fit("map", random_seed=0, progressbar=False) for name, u in UTILITIES.items()}
    ours = {name: fit.score(test)["kendall_tau"] for name, fit in fits.items()}
    return ours | {name: BASELINES["held_out_tau"](name, train, test) for name in ("RPC", "CC", "QRRLS")}


def draw(curves: pd.DataFrame, path: Path) -> None:
    figure = Figure(figsize=(9, 6.5), layout="constrained")
    for ax, (labels, curve) in zip(figure.subplots(2, 2, sharey=True).flat, curves.groupby("labels"), strict=False):
        for (name, values), marker in zip(curve.droplevel("labels").items(), "os^vDx", strict=True):
            ax.semilogx(values, marker=marker, label=name)
        ax.set(title=f"{labels} labels", xlabel="Training rankings", ylabel="Kendall's τ")
    figure.axes[0].legend(fontsize=8)
    figure.savefig(path, dpi=130)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repetitions", type=int, default=10)
    parser.add_argument("--quick", action="store_true")
    parser.add_argument("--plot", type=Path)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", bd.DataWarning)  # Five rankings leave many items unbeaten, as they are meant to.
    grid = (
        ([5], [10, 40], [0])
        if arguments.quick
        else ([5, 10, 20, 40], [5, 10, 20, 40, 80, 200, 400], range(arguments.repetitions))
    )
    runs = pd.MultiIndex.from_product(grid, names=["labels", "rankings", "seed"])
    done = Checkpoints(None if arguments.quick else "learning_curves")
    results = pd.DataFrame([done.get(" ".join(map(str, run)), partial(taus, *run)) for run in runs], runs)
    curves = results.groupby(["labels", "rankings"]).mean()
    print("Kendall's τ", curves.round(3).to_string(), sep="\n")
    if arguments.plot:
        draw(curves, arguments.plot)


if __name__ == "__main__":
    main()
