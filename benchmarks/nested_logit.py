"""A nested logit on Swissmetro by maximum likelihood, beside Biogeme and larch.

    python benchmarks/nested_logit.py swissmetro.dat [--biogeme PYTHON] [--larch PYTHON]

The file comes with Biogeme's examples. PYTHON is an interpreter that has that peer. Each time is the CPU time from the
prepared data to the estimates with their robust standard errors, for the first fit in a process and the best later one.
"""

import argparse
import json
import os
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import pandas as pd

MODES = {1: "TRAIN", 2: "SM", 3: "CAR"}
REPEATS = 4

type Estimator = Callable[[], dict[str, float]]


def read_wide_table(path: Path) -> pd.DataFrame:
    """Keep commuting and business trips. A season ticket (GA) makes rail free. Times and costs are in hundreds."""
    wide = pd.read_csv(path, sep="\t").query("PURPOSE in (1, 3) and CHOICE > 0").reset_index(drop=True)
    for mode in MODES.values():
        wide[f"{mode}_TT"] = wide[f"{mode}_TT"] / 100
        wide[f"{mode}_CO"] = wide[f"{mode}_CO"] * ((wide["GA"] == 0) | (mode == "CAR")) / 100
    return wide


def prepare_bayesdyad(wide: pd.DataFrame) -> Estimator:
    from bayesdyad import Model, NestedLogitFamily, Rankings

    tables = [
        wide.assign(mode=mode, chosen=wide["CHOICE"] == code, time=wide[f"{mode}_TT"], cost=wide[f"{mode}_CO"])
        for code, mode in MODES.items()
    ]
    table = pd.concat(own[own[f"{mode}_AV"] == 1] for own, mode in zip(tables, MODES.values(), strict=True))
    data = Rankings.from_choices(table.reset_index(names="task"), "task", "mode", dyad_features=["time", "cost"])

    def estimate() -> dict[str, float]:
        model = Model(data, "time + cost", NestedLogitFamily({"existing": ["TRAIN", "CAR"]}))
        result = model.fit("mle", progressbar=False).estimation_table("SM")
        values = result.coefficients["estimate"]
        return {
            "log_likelihood": result.statistics["log_likelihood"],
            **{name: values[f"beta[{name}]"] for name in ("time", "cost")},
            **{mode: values[f"worth[{mode}]"] for mode in ("TRAIN", "CAR")},
            "mu": 1 / values["dissimilarity[existing]"],
        }

    return estimate


def prepare_biogeme(wide: pd.DataFrame) -> Estimator:
    from biogeme import models
    from biogeme.biogeme import BIOGEME
    from biogeme.database import Database
    from biogeme.expressions import Beta, Variable
    from biogeme.nests import NestsForNestedLogit, OneNestForNestedLogit

    database = Database("swissmetro", wide)

    def estimate() -> dict[str, float]:
        betas = {name: Beta(name, 0, None, None, name == "SM") for name in ("time", "cost", *MODES.values())}
        utilities = {
            code: betas[mode] + betas["time"] * Variable(f"{mode}_TT") + betas["cost"] * Variable(f"{mode}_CO")
            for code, mode in MODES.items()
        }
        available = {code: Variable(f"{mode}_AV") for code, mode in MODES.items()}
        nests = NestsForNestedLogit(list(MODES), (OneNestForNestedLogit(Beta("mu", 1, 1, 10, 0), [1, 3], "existing"),))
        logp = models.lognested(utilities, available, nests, Variable("CHOICE"))
        result = BIOGEME(database, logp, generate_html=False, generate_yaml=False, save_iterations=False).estimate()
        return {"log_likelihood": result.final_log_likelihood, **result.get_beta_values()}

    return estimate


def prepare_larch(wide: pd.DataFrame) -> Estimator:
    import larch
    from larch import P, X

    dataset = larch.Dataset.construct.from_idco(wide.rename_axis("task"), alts=MODES)

    def estimate() -> dict[str, float]:
        model = larch.Model(dataset, compute_engine="numba")
        model.choice_co_code = "CHOICE"
        model.availability_co_vars = {code: f"{mode}_AV" for code, mode in MODES.items()}
        for code, mode in MODES.items():
            utility = P("time") * X(f"{mode}_TT") + P("cost") * X(f"{mode}_CO")
            model.utility_co[code] = utility if mode == "SM" else utility + P(mode)
        model.graph.new_node(parameter="existing", children=[1, 3], name="existing")
        model.set_cap(15)
        result = model.maximize_loglike(method="SLSQP", quiet=True)
        model.calculate_parameter_covariance(robust=True)
        values = dict(zip(map(str, model.pnames), model.pvals, strict=True))
        return {"log_likelihood": result.loglike, "mu": 1 / values.pop("existing"), **values}

    return estimate


PEERS = {"biogeme": prepare_biogeme, "larch": prepare_larch}


def measure(estimate: Estimator) -> dict[str, float]:
    seconds = []
    for _ in range(REPEATS):
        start = time.process_time()
        estimates = estimate()
        seconds.append(time.process_time() - start)
    return {"first_seconds": seconds[0], "later_seconds": min(seconds[1:]), **estimates}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("path", type=lambda text: Path(text).resolve())
    for peer in PEERS:
        parser.add_argument(f"--{peer}", metavar="PYTHON", type=os.path.abspath)
    parser.add_argument("--as-peer", choices=PEERS, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    wide = read_wide_table(arguments.path)
    if arguments.as_peer:
        print(json.dumps(measure(PEERS[arguments.as_peer](wide)), default=float))
        return
    results = {"bayesdyad": measure(prepare_bayesdyad(wide))}
    for peer in PEERS:
        if interpreter := getattr(arguments, peer):
            command = [interpreter, Path(__file__).resolve(), arguments.path, "--as-peer", peer]
            with tempfile.TemporaryDirectory() as output_directory:  # Biogeme writes its settings to the current one.
                process = subprocess.run(command, cwd=output_directory, stdout=subprocess.PIPE, text=True, check=True)
            results[peer] = json.loads(process.stdout.splitlines()[-1])
    print(pd.DataFrame(results).to_string(float_format="{:.4f}".format))


if __name__ == "__main__":
    main()
