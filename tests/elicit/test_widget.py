import pandas as pd
import pytest
from IPython.display import HTML
from matplotlib.figure import Figure

import bayesdyad as bd

pytest.importorskip("ipywidgets")


def buttons(box):
    found = [button for child in getattr(box, "children", ()) for button in buttons(child)]
    return [box] if hasattr(box, "click") else found


def button(box, label):
    return next(found for found in buttons(box) if found.description == label)


def test_clicks_become_answers():
    names = ["<b>a</b>", "b", "c"]
    loop = bd.Elicitation(bd.Items(), items=names, size=3, budget=2, random_seed=0)
    box = loop.widget()
    for label in ("c", "Undo", "b"):
        button(box, label).click()
    last = button(box, "c")
    last.click()
    last.click()
    button(box, "c").click()
    button(box, "Rest tie").click()
    assert loop.data.to_orderings() == [["b", "c", names[0]], ["c", {"b", names[0]}]]
    assert "Done: the budget is spent" in box.children[0].children[0].value
    assert "&lt;b&gt;a" in box.children[1].value
    button(box, "Undo").click()
    button(box, "Skip").click()
    assert loop.answers == 1


def test_a_refusal_is_shown():
    loop = bd.Elicitation(bd.Items(), items=list("abc"), family=bd.PlackettLuceFamily(tie_sizes=[]))
    button(box := loop.widget(), "Tie").click()
    assert "cannot take a tie" in box.children[0].children[-1].value


def test_keys_answer_only_the_question_on_show():
    loop = bd.Elicitation(bd.Items(), items=list("abcd"), budget=4, random_seed=0)
    box = loop.widget()
    keys = box.children[2].children[0]
    first, second = loop.ask().items
    keys.value = "x2111"
    assert loop.data.to_orderings() == [[second, first]]
    assert box.children[0].children[-2].value == 0.25
    keys.value = "x211"
    assert loop.answers == 1
    keys.value += "U"
    assert loop.answers == 0


def test_items_are_rendered_and_text_stays_text(tmp_path):
    Figure().savefig(tmp_path / "a.png")
    (tmp_path / "b.mp3").write_bytes(b"sound")
    render = {"a": tmp_path / "a.png", "b": tmp_path / "b.mp3", "c": "<i>c</i>", "d": HTML("<i>d</i>"), "e": Figure()}
    items = pd.DataFrame({"note": ["<script>", "x", "x", "y", "y"]}, list(render))
    loop = bd.Elicitation(bd.Items(), items=items, size=5, random_seed=0)

    def pictures(render):
        cards = loop.widget(render=render).children[0].children[1].children
        return {card.children[1].description: card.children[0] for card in cards}

    shown = pictures(render)
    assert bytes(shown["a"].value) == render["a"].read_bytes()
    assert (type(shown["b"]).__name__, shown["b"].autoplay) == ("Audio", False)
    assert "&lt;i&gt;c" in shown["c"].value
    assert shown["d"].outputs[0]["data"]["text/html"] == "<i>d</i>"
    assert bytes(shown["e"].value).startswith(b"\x89PNG")
    assert "&lt;script&gt;" in pictures("features")["a"].value
    with pytest.raises(bd.MissingFileError, match=r"no file .*\.jpg"):
        pictures(lambda item: tmp_path / f"{item}.jpg")


def test_a_respondent_undoes_only_their_own_answer(tmp_path):
    options = {"contexts": ["ann", "bob"], "items": list("abc"), "log": tmp_path / "log.jsonl"}
    with bd.Elicitation("(1 | context)", **options, random_seed=0) as loop:
        for person in options["contexts"]:
            loop.tell(query := loop.ask(person), query.items)
        button(loop.widget("ann"), "Undo").click()
    with bd.Elicitation("(1 | context)", **options) as resumed:
        assert resumed.history["context"].tolist() == loop.history["context"].tolist() == ["bob"]


def test_the_twelfth_item_has_a_key_of_its_own():
    loop = bd.Elicitation(bd.Items(), items=range(12), size=12, answer="best", random_seed=0)
    twelfth = loop.ask().items[-1]
    box = loop.widget()
    assert button(box, f"[c] {twelfth}")
    box.children[2].children[0].value = "c"
    assert loop.history["ordering"][0][0] == twelfth


def test_a_key_typed_before_the_end_of_the_box_picks_its_own_item():
    loop = bd.Elicitation(bd.Items(), items=list("abc"), random_seed=0)
    keys = loop.widget().children[2].children[0]
    keys.value = "2"
    query = loop.ask()
    keys.value = "12"
    assert loop.history["ordering"].iloc[-1] == list(query.items)
