"""Best-worst and top-k answers, from the choice of a question to its log."""

import io
import itertools

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from scipy.stats import entropy

import bayesdyad as bd
from bayesdyad.cli import main
from bayesdyad.elicit.candidates import Candidates
from bayesdyad.elicit.pool import Pool
from bayesdyad.elicit.posterior_samples import FitSamples
from tests.elicit.test_widget import button
from tests.oracles import ordering_logp

ITEMS = list("abcdefg")


@pytest.mark.parametrize(
    ("answer", "size", "places"),
    [
        ("best-worst", 4, [0, 3]),
        ("top-2", 4, [0, 1]),
        ("best-worst", 3, [0, 2]),
        ("top-9", 3, [0, 1]),
        ("top-3", 5, [0, 1, 2]),
        ("best-worst", 6, [0, 5]),
    ],
)
def test_the_entropy_of_an_answer_is_the_enumerated_one(answer, size, places, rng):
    data = bd.datasets.simulate(15, 7, random_seed=0).data
    fit = bd.Model(data, bd.Items()).fit("laplace", draws=8, chains=1, random_seed=0)
    pool = Pool.offered(fit.set_builder, None, None, None)
    question = pool.sample(np.array([0]), size, 1, rng)
    posterior_samples = FitSamples(fit.posterior.inputs, fit.posterior.family, lambda: fit.posterior)
    found = [Candidates(posterior_samples, pool, question, rng, answer=answer) for _ in range(30)]
    chances = {}
    for ordering in itertools.permutations(range(size)):
        chance = np.mean([np.exp(ordering_logp(utility, ordering)) for utility in found[0].utility[:, 0]])
        key = tuple(ordering[place] for place in places)
        chances[key] = chances.get(key, 0) + chance
    entropies = [own.entropy[0] for own in found]
    assert abs(np.mean(entropies) - entropy(list(chances.values()))) < 4 * np.std(entropies) / np.sqrt(30) + 1e-9


@pytest.mark.parametrize(
    ("answer", "family", "said", "kept"),
    [
        ("best-worst", None, ["c", "a"], ["c", bd.Unordered(["b", "d"]), "a"]),
        ("best-worst", bd.BestWorstFamily("sequential"), ["c", "a"], ["c", bd.Unordered(["b", "d"]), "a"]),
        ("top-2", None, ["c", "a"], ["c", "a", bd.Unordered(["b", "d"])]),
    ],
)
def test_the_loop_keeps_what_was_asked_for_and_resumes(answer, family, said, kept, tmp_path):
    options = {"items": ITEMS, "size": 4, "answer": answer, "family": family, "log": tmp_path / "log.jsonl"}
    with bd.Elicitation(bd.Items(), **options, random_seed=0) as loop:
        loop.tell(bd.elicit.Query("all", list("abcd")), said)
        assert len(loop.ask().items) == 4
    with bd.Elicitation(bd.Items(), **options) as loop:
        assert loop.data.to_orderings() == [kept]
        assert len(bd.suggest(loop.current_fit, 2, 4, answer=answer, random_seed=0)) == 2


def test_refusals():
    with pytest.raises(bd.ModelError, match="top-3"):
        bd.Elicitation(bd.Items(), items=ITEMS, answer="top-0")
    loop = bd.Elicitation(bd.Items(), items=ITEMS, size=5, answer="best-worst", random_seed=0)
    for count in (1, 3):
        with pytest.raises(bd.DataError, match="best and the worst"):
            loop.tell(query := loop.ask(), query.items[:count])


@pytest.mark.parametrize(("answer", "size", "second"), [("best-worst", 3, -1), ("best-worst", 4, -1), ("top-2", 4, 1)])
def test_two_clicks_or_two_numbers_make_an_answer(answer, size, second, tmp_path, monkeypatch):
    loop = bd.Elicitation(bd.Items(), items=ITEMS, size=size, answer=answer, random_seed=0)
    box = loop.widget()
    shown = loop.ask().items
    button(box, shown[1]).click()
    button(box, shown[0]).click()
    [ordering] = loop.data.to_orderings()
    assert (ordering[0], ordering[second]) == (shown[1], shown[0])

    (tmp_path / "items.csv").write_text("\n".join(["item", *ITEMS]))
    monkeypatch.setattr("sys.stdin", io.StringIO("2 1\n"))
    assert main(["elicit", str(tmp_path / "items.csv"), "--size", str(size), "--answer", answer]) == 0
    with bd.Elicitation(
        bd.Items(), items=ITEMS, size=size, answer=answer, log=tmp_path / "items.answers.jsonl"
    ) as loop:
        [(shown, ordering)] = loop.history[["items", "ordering"]].to_numpy()
    assert (ordering[0], ordering[second]) == (shown[1], shown[0])


@pytest.mark.parametrize("ties", [False, True])
def test_the_entropy_of_a_graded_answer_is_the_ordered_logits(ties, rng):
    margins = [2, 1, -1, 1, -2, 0 if ties else 1] * 3
    games = pd.DataFrame({"left": list("aab") * 6, "right": list("bcc") * 6, "margin": margins})
    model = bd.Model(bd.Rankings.from_pairs(games, margin="margin"), bd.Items(), bd.GradedPairsFamily())
    fit = model.fit("laplace", random_seed=0)
    pool = Pool.offered(fit.set_builder, None, None, None)
    posterior_samples = FitSamples(fit.posterior.inputs, fit.posterior.family, lambda: fit.posterior)
    found = Candidates(posterior_samples, pool, pool.sample(np.array([0]), 2, 3, rng), rng, answer="graded")
    cutpoints = posterior_samples.family.tables(posterior_samples.extras)[0].values
    ends = np.sort([*cutpoints, *-cutpoints, *[0] * (not ties)])
    chances = np.diff(expit(ends + np.diff(found.utility)), prepend=0, append=1)
    np.testing.assert_allclose(found.entropy, entropy(chances.mean(axis=0), axis=-1))
    assert len(bd.suggest(fit, 2, answer="graded", random_seed=0)) == 2


def test_a_loop_of_graded_answers_follows_its_fit_and_resumes(tmp_path, rng):
    options = {"items": range(6), "answer": "graded", "log": tmp_path / "log.jsonl", "budget": 60}
    with bd.Elicitation(bd.Items(), **options, random_seed=0) as loop:
        query = loop.ask()
        for margin in (None, 0, -1, "much", np.nan):
            with pytest.raises(bd.DataError, match="by how much"):
                loop.tell(query, query.items, margin)
        while query := loop.ask():
            lead = rng.logistic(query.items[0] - query.items[1])
            grade = int(np.searchsorted([0.5, 2], abs(lead)))
            loop.tell(query, query.items[:: int(np.sign(lead))] if grade else [set(query.items)], grade)
    with bd.Elicitation(bd.Items(), **options) as resumed:
        assert resumed.data.margins.tolist() == loop.history["margin"].tolist()
        assert set(resumed.data.margins) == {0, 1, 2}
    assert bd.elicit.read_log(options["log"]).margins.tolist() == loop.history["margin"].tolist()
    worths = loop.current_fit.summary().filter(like="worth[", axis=0)
    assert (np.abs(loop.standings()["utility"].sort_index().to_numpy() - worths["mean"]) < worths["sd"]).all()
    assert loop.standings().index[0] == 5


def test_a_margin_by_keys_and_at_the_terminal(tmp_path, monkeypatch):
    loop = bd.Elicitation(bd.Items(), items=ITEMS, answer="graded", random_seed=0)
    box = loop.widget()
    shown = loop.ask().items
    box.children[2].children[0].value = "2"
    button(box, "Much better").click()
    assert (loop.data.to_orderings(), loop.data.margins.tolist()) == ([[shown[1], shown[0]]], [2])

    (tmp_path / "items.csv").write_text("\n".join(["item", *ITEMS]))
    monkeypatch.setattr("sys.stdin", io.StringIO("2\n2\n=\n1\n7\n1\n1\n"))
    assert main(["elicit", str(tmp_path / "items.csv"), "--answer", "graded"]) == 0
    assert bd.elicit.read_log(tmp_path / "items.answers.jsonl").margins.tolist() == [2, 0, 1]


def test_margins_are_refused_where_they_would_be_lost():
    loop = bd.Elicitation(bd.Items(), items=ITEMS)
    with pytest.raises(bd.DataError, match="graded"):
        loop.tell(query := loop.ask(), query.items, 2)
    with pytest.raises(bd.ModelError, match="size= must be 2"):
        bd.Elicitation(bd.Items(), items=ITEMS, size=3, answer="graded")
    with pytest.raises(bd.ModelError, match="needs a model with GradedPairsFamily"):
        bd.Elicitation(bd.Items(), items=ITEMS, answer="graded", family=bd.PlackettLuceFamily())
