import io

import pandas as pd
import pytest

import bayesdyad as bd
from bayesdyad.cli import main
from bayesdyad.cli.elicit_prompt import parse_reply
from bayesdyad.io.item_lists import read_items


@pytest.mark.parametrize(
    ("text", "ordering"),
    [("2 1 3", list("bac")), ("31", list("cab")), ("3 > 1=2", ["c", {"a", "b"}]), ("=", [set("abc")]), ("2", ["b"])],
)
def test_replies(text, ordering):
    assert parse_reply(text, bd.elicit.Query("all", list("abc"))) == ordering


@pytest.mark.parametrize(
    ("text", "names", "features"),
    [
        ("tea\ncoffee\n", ["tea", "coffee"], []),
        ("Name\r\ntea\r\ncoffee\r\n\r\n", ["tea", "coffee"], []),
        ("id;name;price;note\n1;tea;2,5;hot\n2;coffee;3;\n", ["tea", "coffee"], ["price"]),
        ("Our menu\n\nname,price\ntea,2\ncoffee,3\n", ["tea", "coffee"], ["price"]),
        (",name\n0,tea\n1,coffee\n", ["tea", "coffee"], []),
        ("id,film,year\n7,Up,2009\n9,Her,2013\n", ["Up", "Her"], ["year"]),
        ("no,film\n1,Up\n2,Her\n", ["Up", "Her"], []),
        ("Paris, Texas\nUp\nHer\n", ["Paris, Texas", "Up", "Her"], []),
        ("drink,price\ntea,2\ncoffee,3\n", ["tea", "coffee"], ["price"]),
        ("tea,2\ncoffee,3\n", ["tea", "coffee"], ["column 2"]),
    ],
)
def test_item_lists(tmp_path, text, names, features):
    (tmp_path / "items.csv").write_bytes(text.encode())
    table = read_items(tmp_path / "items.csv").table
    assert (table.index.tolist(), len(table.columns)) == (names, len(features))


def test_answers_at_the_prompt_are_kept_and_resumed(tmp_path, monkeypatch, capsys):
    (tmp_path / "items.csv").write_text("item\n=1+1\ntea\ncoffee\nmilk\n")

    def run(replies, *flags):
        monkeypatch.setattr("sys.stdin", io.StringIO(replies))
        assert main(["elicit", str(tmp_path / "items.csv"), *flags]) == 0
        return capsys.readouterr().out

    printed = run("u\n1\nwhat\n7\n2\nu\n=\ns\nr\n")
    assert all(text in printed for text in ("no answer to undo", "Type numbers", "numbered from 1 to 2", "P(best)"))
    printed = run("1\n", "--budget", "3", "--out", str(tmp_path / "ranking.csv"))
    assert "Resuming after 2" in printed
    assert "budget is spent" in printed
    assert len(bd.elicit.read_log(tmp_path / "items.answers.jsonl")) == 3
    assert "'=1+1" in pd.read_csv(tmp_path / "ranking.csv")["item"].tolist()
