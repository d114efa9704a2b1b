"""Least bulk ESS a second of NUTS, beside hand-written PyMC and Stan models of the same posterior.

    python benchmarks/sampling.py [--pymc FILE.py] [--stan FILE.stan] [--workloads NAME ...] [--patience SECONDS]

All get two chains of 1,000 draws on two cores, in double precision, with their own default warm-up, the same encoded
features and a Normal(0, 2.5) prior. Warm-up counts and compilation is reported apart. Ours also counts building the
model, finding the mode and checking convergence. Results are kept in results/sampling.jsonl, so a run resumes.

The PyMC file has ``build(x, y, orderings, scale)``, which returns a model of u = x W yᵀ with a variable ``W``. The Stan
file takes a design Z (N × P), R rankings as T ``rows`` from ``start``, and the scale s; its parameter is ``beta``.
"""

import argparse
import importlib.util
import logging
import runpy
import statistics
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from shutil import copy
from typing import Any

import arviz as az
import numpy as np
import pandas as pd
import xarray as xr
from workloads import rankings_of_ten

import bayesdyad as bd
from bayesdyad.kernels.priors import zero_sum
from bayesdyad.terms.encoding import Encoding

sys.path.append(str(Path(__file__).parents[1] / "models"))
from checkpoints import Checkpoints

SCALE, CHAINS, DRAWS, SEEDS = 2.5, 2, 1000, 3
# ArviZ never reports more than this, which bounds the speed of a run that is cut short.
MOST_ESS = CHAINS * DRAWS * np.log10(CHAINS * DRAWS)
WORKLOADS: dict[str, Callable[[], bd.Rankings]] = {
    "GA-TSP": bd.datasets.fetch_ga_tsp,
    "vowel": partial(bd.datasets.fetch_label_ranking, "vowel"),
    "nascar": bd.datasets.fetch_nascar,
    "5,000 rankings": partial(rankings_of_ten, 5000),
}
# From a seed to (chain, draw, parameter) draws, or None if it ran out of patience; and the seconds taken.
Sampler = Callable[[int], tuple[np.ndarray | None, float]]


@dataclass
class Problem:
    data: bd.Rankings

    @cached_property
    def x(self) -> np.ndarray:
        features = self.data.context_features
        return Encoding.learn(self.data, "context", features.columns).encode(features, constant=True)

    @cached_property
    def y(self) -> np.ndarray:
        """Items without features get the sum-to-zero basis, so that the peers' posterior is identified as ours is."""
        features = self.data.item_features
        if features.columns.empty:
            return zero_sum.extend(np.eye(len(features) - 1)).T
        return Encoding.learn(self.data, "item", features.columns).encode(features)

    def ours(self) -> Sampler:
        def sample(seed: int) -> tuple[np.ndarray, float]:
            data, start = self.data[:], time.perf_counter()
            fit = bd.Model(data, bd.Bilinear(scale=SCALE)).fit("nuts", DRAWS, CHAINS, seed, False, cores=CHAINS)
            seconds, posterior = time.perf_counter() - start, fit.idata.posterior
            rows = [posterior["W_intercept_raw"].values[:, :, None]]
            matrix = np.concatenate(rows + ([posterior["W_raw"].values] if "W_raw" in posterior else []), axis=2)
            free = zero_sum.reduce(matrix) if self.data.item_features.columns.empty else matrix
            return free.reshape(CHAINS, DRAWS, -1), seconds

        bd.Model(self.data, bd.Bilinear(scale=SCALE)).fit("nuts", 200, 4, 0, False)
        return sample

    def pymc(self, file: Path, options: dict[str, Any]) -> Sampler:
        import nutpie

        orderings = self.data.item_codes.reshape(len(self.data), -1).astype(np.int64)
        x = self.x[self.data.context_codes[self.data.offsets[:-1]]]
        compiled = nutpie.compile_pymc_model(runpy.run_path(str(file))["build"](x, self.y, orderings, SCALE))

        def sample(seed: int) -> tuple[np.ndarray, float]:
            start = time.perf_counter()
            trace = nutpie.sample(
                compiled, draws=DRAWS, chains=CHAINS, cores=CHAINS, seed=seed + 1, progress_bar=False, **options
            )
            return trace.posterior["W"].values.reshape(CHAINS, DRAWS, -1), time.perf_counter() - start

        return sample

    def stan(self, file: Path, metric: str, patience: float) -> Sampler:
        import cmdstanpy

        logging.getLogger("cmdstanpy").disabled = True
        built = Path(tempfile.gettempdir()) / f"bayesdyad-{file.name}"
        model = cmdstanpy.CmdStanModel(
            stan_file=built if built.exists() and built.read_bytes() == file.read_bytes() else copy(file, built)
        )
        data, has_contexts = self.data, self.x.shape[1] > 1
        design = np.kron(self.x, self.y) if has_contexts else self.y
        rows = data.item_codes + has_contexts * len(self.y) * data.context_codes
        inputs = {"Z": design, "rows": rows + 1, "start": data.offsets + 1, "s": SCALE}
        inputs |= {"N": len(design), "P": design.shape[1], "R": len(data), "T": len(rows)}

        def sample(seed: int) -> tuple[np.ndarray | None, float]:
            start = time.perf_counter()
            try:
                options = {"chains": CHAINS, "parallel_chains": CHAINS, "timeout": patience, "show_progress": False}
                result = model.sample(inputs, metric=metric, seed=seed + 1, iter_sampling=DRAWS, **options)
            except TimeoutError:
                return None, patience
            seconds = time.perf_counter() - start
            return result.stan_variable("beta").reshape(CHAINS, DRAWS, -1), seconds

        return sample


def measure(prepare: Callable[[], Sampler]) -> dict[str, Any]:
    """Take the median over seeds; a run of over ten seconds is not repeated."""
    start, runs = time.perf_counter(), []
    sample, compiling = prepare(), time.perf_counter() - start
    for seed in range(SEEDS):
        draws, seconds = sample(seed)
        if draws is None:
            return {"bulk": MOST_ESS / seconds, "tail": np.nan, "compile": compiling, "cut short": True}
        dataset = xr.Dataset({"x": (("chain", "draw", "parameter"), draws)})
        bulk, tail = az.ess(dataset)["x"].values, az.ess(dataset, method="tail", prob=(0.05, 0.95))["x"].values
        runs.append((bulk.min() / seconds, tail.min() / seconds))
        if seconds > 10:
            break
    mean, sd = draws.mean(axis=(0, 1)), draws.std(axis=(0, 1))
    errors = {"mean": sd / np.sqrt(bulk), "sd": sd / np.sqrt(np.minimum(bulk, tail))}
    speeds = dict(zip(("bulk", "tail"), map(statistics.median, zip(*runs, strict=True)), strict=True))
    moments = {name: [values.tolist(), errors[name].tolist()] for name, values in (("mean", mean), ("sd", sd))}
    return speeds | moments | {"compile": compiling, "cut short": False}


def require_agreement(ours: dict[str, Any], theirs: dict[str, Any], label: str) -> None:
    for name in () if theirs["cut short"] else ("mean", "sd"):
        (a, a_error), (b, b_error) = np.array(ours[name]), np.array(theirs[name])
        if (gap := np.abs((a - b) / np.hypot(a_error, b_error)).max()) > 5:
            raise SystemExit(f"{label}: a posterior {name} differs from ours by {gap:.1f} Monte Carlo standard errors.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--pymc", type=Path)
    parser.add_argument("--stan", type=Path)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--patience", type=float, default=60, help="seconds after which Stan is cut short")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", bd.BayesDyadWarning)
    peers = [path and path.read_text() for path in (arguments.pymc, arguments.stan)]
    kept, results = Checkpoints("sampling", (arguments.patience, peers)), {}
    has_stan = arguments.stan is not None and importlib.util.find_spec("cmdstanpy") is not None
    for workload in arguments.workloads:
        problem = Problem(WORKLOADS[workload]())
        samplers = {
            "bayesdyad": problem.ours,
            "PyMC, low rank": arguments.pymc and partial(problem.pymc, arguments.pymc, {"adaptation": "low_rank"}),
            "PyMC, defaults": arguments.pymc and partial(problem.pymc, arguments.pymc, {}),
            "Stan, diagonal": has_stan and partial(problem.stan, arguments.stan, "diag_e", arguments.patience),
            "Stan, dense": has_stan and partial(problem.stan, arguments.stan, "dense_e", arguments.patience),
        }
        for name, prepare in samplers.items():
            label = f"{workload}, {name}"
            if not prepare:
                print(f"{label}: not run")
                continue
            result = results[workload, name] = kept.get(label, partial(measure, prepare))
            require_agreement(results[workload, "bayesdyad"], result, label)
            bulk = "under " * result["cut short"] + f"{result['bulk']:.1f}"
            print(f"{label}: {bulk} bulk, {result['tail']:.1f} tail; {result['compile']:.1f} s to prepare", flush=True)
    for kind in ("bulk", "tail"):
        speeds = pd.Series({key: result[kind] for key, result in results.items()}).unstack()
        ours = speeds.pop("bayesdyad")
        for name, peer in {"the best peer": speeds.max(axis=1), **speeds.filter(like="defaults")}.items():
            if peer.notna().all():
                ratios = ours / peer
                mean = statistics.geometric_mean(ratios)
                print(f"{kind}, against {name}: geometric mean {mean:.1f}, least {ratios.min():.1f}")


if __name__ == "__main__":
    main()
