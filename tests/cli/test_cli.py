import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import bayesdyad as bd
from bayesdyad.cli import main


def test_demo(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(["demo"]) == 0
    printed = capsys.readouterr()
    assert all(text in printed.out for text in ("beta[wait]", "r_hat", "Rank marginals"))
    assert "warning" not in printed.err
    assert (tmp_path / "bayesdyad-demo.png").read_bytes().startswith(b"\x89PNG")


def test_fit_with_features(tmp_path, capsys):
    rows = [f"{r},{item},{1 + (r + i) % 3},{r % 4},{(r * i) % 5}" for r in range(12) for i, item in enumerate("abc")]
    (tmp_path / "a.csv").write_text("\n".join(["heat,boat,place,wind,lane", *rows]))
    flags = "--ranking heat --item boat --context-features wind --dyad-features lane --method laplace"
    assert main(["fit", str(tmp_path / "a.csv"), *flags.split()]) == 0
    printed = capsys.readouterr().out
    assert all(text in printed for text in ("worth[a]", "beta[lane]", "W[wind, a]"))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "--unranked below"),
        (["--unranked", "omit", "--method", "mle"], "--method laplace"),
        (["--item", "x"], "--item COLUMN"),
    ],
)
def test_errors_name_flags(tmp_path, capsys, flags, message):
    (tmp_path / "a.csv").write_text("ranking,item,rank\n1,a,1\n1,b,2\n1,c,\n")
    assert main(["fit", str(tmp_path / "a.csv"), *flags]) == 2
    assert message in capsys.readouterr().err


def test_names_cannot_drive_the_terminal(tmp_path, capsys):
    (tmp_path / "a.csv").write_text("left,right,winner\n\x1b[2J,[red]b,left\n\x1b[2J,[red]b,right\n")
    assert main(["fit", str(tmp_path / "a.csv"), "--method", "map"]) == 0
    printed = capsys.readouterr().out
    assert "\x1b" not in printed
    assert "[red]b" in printed


def test_importing_and_fitting_do_not_load_pymc():
    program = (
        "import sys, bayesdyad as bd, bayesdyad.cli; assert 'numpy' not in sys.modules;"
        "bd.Model(bd.datasets.load_travel_mode(), bd.Items()).fit('map').predict(); assert 'pymc' not in sys.modules"
    )
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0


def test_predicted_probabilities_stay_with_their_items(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    wins = {"tea": 6, "coffee": 1, "milk": 3}
    choices = [[first, bd.Unordered(wins.keys() - {first})] for first in wins]
    data = bd.Rankings.from_orderings(choices, items=list(wins), weight=list(wins.values()))
    bd.Model(data, bd.Items()).fit("mle").save("fit.nc")
    assert main(["predict", "fit.nc", "--out", "ranks.csv"]) == 0
    table = pd.read_csv("ranks.csv").set_index("item")
    assert table["rank"].to_dict() == {"tea": 1, "milk": 2, "coffee": 3}
    assert table["p_rank_1"].to_dict() == pytest.approx({"tea": 0.6, "coffee": 0.1, "milk": 0.3}, abs=1e-3)


def test_fit_then_predict_and_report(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = [f"{age},{1 + (age > 40)},{2 - (age > 40)}" for age in range(20, 60)]
    Path("a.csv").write_text("\n".join(["age,=cmd(),<script>alert(1)</script>", *rows]))
    Path("new.csv").write_text("Person;Age\nyoung;18,5\nold;70\n")
    assert main(["fit", "a.csv", "--context-features", "age", "--method", "laplace", "--out", "fit.nc"]) == 0
    assert main(["predict", "fit.nc", "--contexts", "new.csv", "--out", "ranks.csv"]) == 0
    ranks = pd.read_csv("ranks.csv").query("rank == 1")
    assert ranks[["context", "item"]].values.tolist() == [["young", "'=cmd()"], ["old", "<script>alert(1)</script>"]]
    assert main(["report", "fit.nc"]) == 0
    page = Path("fit.html").read_text(encoding="utf-8")
    assert ("<script" in page, "&lt;script&gt;" in page, "http:" in page or "https:" in page) == (False, True, False)
    assert main(["predict", "fit.nc", "--out", "fit.nc"]) == main(["report", "a.csv"]) == 2
