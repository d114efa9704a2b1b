"""The Swissmetro data, prepared as in Biogeme's examples."""

import pandas as pd

import bayesdyad as bd


def read_swissmetro(directory):
    wide = pd.read_csv(directory / "swissmetro.dat", sep="\t").query("PURPOSE in (1, 3) and CHOICE > 0")
    tables = [
        wide.assign(
            mode=mode,
            chosen=wide["CHOICE"] == code,
            time=wide[f"{mode}_TT"],
            cost=wide[f"{mode}_CO"] * ((wide["GA"] == 0) | (mode == "CAR")),
        ).query(f"{mode}_AV == 1")
        for code, mode in enumerate(["TRAIN", "SM", "CAR"], start=1)
    ]
    table = pd.concat(tables).reset_index(names="task")
    return bd.Rankings.from_choices(table, "task", "mode", groups="ID", dyad_features=["time", "cost"])
